"""`<directory>.private/`: the state of a bot that must never be shared. It is a sibling of the bot's directory."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

# An empty file counts as a missing one.
DATA = "data.json"
CORRECTIONS = "taught.jsonl"
LOSSES = "losses.csv"
RESUME = "resume.json"
STATE = "resume.safetensors"
PRIVATE_FILES = (DATA, CORRECTIONS, LOSSES, RESUME, STATE)

# Earlier bots. Each is a bot directory with a private directory of its own.
PREVIOUS = "previous"
BEFORE_TEACH = "before-teach"

# Used while saving; see atomic.py.
LOCK, STAGING, NEXT = "lock", "staging", "next"

RUN = ".run"  # the private files of a staged bot, and of a bot in format 1 or 2, are in this subdirectory
GITIGNORE = ".gitignore"
GITIGNORE_CONTENT = b"# Private state of a chatling bot: its data and corrections. Do not share it.\n*\n"


def get_private_directory(directory: str | os.PathLike[str]) -> Path:
    path = Path(directory).expanduser()
    if path.name in ("", "..") or path.is_symlink():
        path = path.resolve()
    return path.parent / f"{path.name}.private"


def get_private_locations(directory: str | os.PathLike[str]) -> tuple[Path, Path]:
    """Where readers look for private state. They write nothing, so they also meet directories before migration."""
    return Path(directory).expanduser() / RUN, get_private_directory(directory)


def read_private_file(directory: str | os.PathLike[str], name: str) -> bytes:
    """The content as of the last committed save, or b"" if there is no such file."""
    for location in get_private_locations(directory):
        for path in (location / NEXT / RUN / name, location / name):
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                return path.read_bytes()
    return b""


def create_private_directory(directory: Path) -> Path:
    private = get_private_directory(directory)
    private.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (private / GITIGNORE).exists():
        (private / GITIGNORE).write_bytes(GITIGNORE_CONTENT)
    return private


def migrate_private_state(directory: Path) -> None:
    """Move the `.run/` of format 1 or 2 out of the bot directory. After an interruption, a second call completes it."""
    if (directory / RUN).is_dir():
        private = create_private_directory(directory)
        (directory / RUN / LOCK).unlink(missing_ok=True)
        for source in list((directory / RUN).iterdir()):
            target = private / source.name
            if target.exists():  # it belongs to a bot that had this name before
                target.rename(Path(tempfile.mkdtemp(prefix="replaced-", dir=private), source.name))
            shutil.move(source, target)
        (directory / RUN).rmdir()
    for name in (PREVIOUS, BEFORE_TEACH):
        if (backup := get_private_directory(directory) / name).is_dir():
            migrate_private_state(backup)
