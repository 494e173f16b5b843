"""A trained bot: its files, and the path from a message to a reply. Start reading at bot.py."""
