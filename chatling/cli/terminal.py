"""Writing to the terminal: results to standard output, progress to standard error."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escape_controls(text: str) -> str:
    """`text` with the characters that could drive a terminal replaced. Newlines and tabs stay."""
    return _CONTROL_CHARACTERS.sub("\ufffd", text.replace("\r", ""))


def print_result(text: str = "", end: str = "\n") -> None:
    """Print a result."""
    print(escape_controls(text), end=end, flush=True)


def print_status(text: str = "") -> None:
    """Print progress, or anything else that is not the command's result."""
    print(escape_controls(text), file=sys.stderr, flush=True)


def format_command(name: str, *arguments: object) -> str:
    """A chatling command to type next, in the form that the user typed this one."""
    python = Path(sys.executable)
    words = [os.path.relpath(python) if python.is_relative_to(Path.cwd()) else "python"]
    if Path(sys.argv[0]).name == "chatling":
        words = ["chatling", name]
    elif Path(sys.argv[0]).name in ("train.py", "chat.py") and name in ("train", "chat"):
        words.append(str(Path(sys.argv[0]).with_name(f"{name}.py")))
    else:
        words += ["-m", "chatling", name]
    return join_shell_words(*words, *arguments)


def join_shell_words(*arguments: object) -> str:
    """A command line for this system's shell."""
    words = list(map(str, arguments))
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
