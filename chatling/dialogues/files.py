"""`DataFiles`: the files behind the paths and Hub addresses that the user named."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from chatling.common.errors import ChatlingError
from chatling.dialogues.context import COMPRESSION_MODULES
from chatling.dialogues.hub_data import Announce, download_dataset, parse_address

_IGNORED_NAME = re.compile(
    r"\..*|~\$.*|__MACOSX|_?ipynb_checkpoints|(readme|licen[cs]e)([.-].*)?|thumbs\.db|desktop\.ini", re.IGNORECASE
)


class DataFiles:
    """An `hf://datasets/...` address is downloaded at once, after `announce` has been called with its size."""

    def __init__(self, names: Sequence[str | os.PathLike[str]], announce: Announce | None) -> None:
        self.sources: list[str] = []  # absolute paths, and Hub addresses as they were written
        self.ignored: list[Path] = []  # what the directories hold that is never opened
        self._named: list[Path] = []
        short_names = []
        for name in names:
            if isinstance(name, str) and name.startswith("hf://"):
                address = parse_address(name)
                self._named += download_dataset(address, announce)
                self.sources.append(name)
                short_names.append(address.repo.rpartition("/")[2])
            else:
                path = Path(name).expanduser()
                self._named.append(path)
                self.sources.append(str(_resolve_path(path)))
                unpacked = path.with_suffix("") if path.suffix in COMPRESSION_MODULES else path
                short_names.append(path.resolve().name if path.is_dir() else unpacked.stem)
        self.name = next(iter(short_names), "") or "bot"  # the default name of a bot that is trained on the data
        self.roots = [_resolve_path(path) for path in self._named]
        self._files = {_resolve_path(file): file for path in self._named for file in self._list_files(path)}
        self._title = ", ".join(map(str, self._named)) or "the data"

    def _list_files(self, path: Path) -> Iterator[Path]:
        if path.is_file():
            yield path
            return
        if not path.is_dir():
            problem = "a pipe or a device cannot be read twice. Save the dialogues to a file."
            raise ChatlingError(f"{path}: {problem if path.exists() else 'there is no such file or directory.'}")
        try:
            children = sorted(path.iterdir(), key=lambda child: child.name)
        except OSError as error:
            raise ChatlingError(f"{path}: {error.strerror}") from None
        for child in children:
            is_loop = child.is_symlink() and child.resolve() in [parent.resolve() for parent in child.parents]
            # A bot's directory, or its private state, which holds copies of the data.
            is_bot = child.suffix == ".private" or (child / "chatling.json").is_file() or (child / ".run").is_dir()
            if is_loop or (is_bot and child.is_dir()) or _IGNORED_NAME.fullmatch(child.name):
                self.ignored.append(child)
            else:
                yield from self._list_files(child)


def _resolve_path(path: Path) -> Path:
    """Resolve `path`, but keep a link's own name if its target has another suffix, as in the Hub's cache."""
    target = path.resolve()
    return target if target.suffix == path.suffix or path.is_dir() else path.parent.resolve() / path.name
