"""Placeholders that nothing will fill, such as `<HUMAN>`. The bot would say them as they are written."""

import re
from collections.abc import Iterator

from chatling.common.messages import Conversation
from chatling.common.text import PLACEHOLDER

_FOREIGN_PLACEHOLDER = re.compile(
    r"\{\{[^{}\n]{1,40}\}\}|\$\{\w{1,40}\}|%%?[A-Za-z_]{3,40}%%?|%\(\w{1,40}\)s|(?<![\w$])\$[A-Za-z_]{3,40}\b|"
    r"<[A-Z][A-Z_ ]{2,40}>|<(?:[a-z]+_[a-z_]+|\w{0,10}name|human|city|date|place)>|"
    r"\[(?:[A-Z][A-Z_ ]{2,40}|(?:[Yy]our|[Ii]nsert) [^\[\]\n]{1,30}|[Nn]ame)\](?!\()"
)


def find_unfilled_placeholders(conversation: Conversation) -> Iterator[str]:
    """Search the replies. Only a `{slot}` is ever filled, and only after a user's turn with the same slot."""
    filled_slots: set[str] = set()
    for role, text in conversation:
        if role == "user":
            filled_slots.update(PLACEHOLDER.findall(text))
        elif role == "assistant" and any(char in text for char in "{<[%$"):
            yield from _FOREIGN_PLACEHOLDER.findall(text)
            slots = PLACEHOLDER.findall(_FOREIGN_PLACEHOLDER.sub("", text))
            yield from (f"{{{slot}}}" for slot in slots if slot not in filled_slots)
