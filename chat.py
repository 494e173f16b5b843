"""Talk to a trained bot: `python chat.py [MODEL]`. The same as `chatling chat`."""

import sys

from chatling.cli import main

if __name__ == "__main__":
    main(["chat", *sys.argv[1:]])
