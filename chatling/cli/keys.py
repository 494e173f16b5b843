"""Reading a key or a line: from the keyboard in a terminal, and a line at a time from a pipe."""

import sys
from collections.abc import Collection

from chatling.common.errors import ChatlingError
from chatling.common.text import shorten_text


class Keyboard:
    """A key acts at once. Ctrl-D raises EOFError, and Ctrl-C KeyboardInterrupt."""

    def read_key(self, allowed: Collection[str]) -> str:
        """Waits for one of the allowed keys. Enter is the empty string."""
        from prompt_toolkit import PromptSession
        from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

        bindings = KeyBindings()

        @bindings.add("<any>")
        @bindings.add("enter")
        @bindings.add("<bracketed-paste>")
        def handle_key(event: KeyPressEvent) -> None:
            key = event.data.strip("\r\n").lower()
            if key in allowed:
                event.app.exit(result=key)

        return PromptSession[str]("> ", key_bindings=bindings, erase_when_done=True).prompt()

    def read_line(self, label: str) -> str:
        """Empty if the user cancels with Ctrl-C or Ctrl-D."""
        from prompt_toolkit import PromptSession

        try:
            return PromptSession[str]([("bold", f"{label}> ")]).prompt().strip()
        except KeyboardInterrupt, EOFError:
            return ""


class Pipe:
    """Each line holds a key. The text that a key needs follows it after a space, or on the next line."""

    def __init__(self) -> None:
        self._rest = ""

    def read_key(self, allowed: Collection[str]) -> str:
        if self._rest:
            raise ChatlingError(f"The last key takes no text, but “{shorten_text(self._rest)}” follows it.")
        line = ""
        while not line:
            line = self._read_input()
        key, _, self._rest = line.partition(" ")
        if key.lower() not in allowed:  # continuing would apply the later keys to the wrong questions
            raise ChatlingError(f"“{shorten_text(line)}” is not one of the keys here: {' '.join(allowed)}.")
        return key.lower()

    def read_line(self, label: str) -> str:
        text, self._rest = self._rest.strip(), ""
        return text or self._read_input()

    def _read_input(self) -> str:
        line = sys.stdin.readline()
        if not line:
            raise EOFError
        return line.removeprefix("\ufeff").strip()


def open_input() -> Keyboard | Pipe:
    return Keyboard() if sys.stdin.isatty() and sys.stdout.isatty() else Pipe()
