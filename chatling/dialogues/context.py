"""`ReadContext`: one pass over one file. It opens the file, and tracks which of its text the reader consumed."""

import datetime
import importlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Number
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

from chatling.common.errors import ChatlingError
from chatling.common.messages import Turns, get_part_text

MAX_LINE_LENGTH = 20_000_000  # characters in a line of a streamed file
MAX_FILE_SIZE = 500_000_000  # bytes in a file that is read whole
MAX_UNPACKED_SIZE = 100_000_000  # characters that YAML aliases or a zipped workbook may expand to
MAX_DEPTH = 100  # nested lists and maps
COMPRESSION_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd"}
TOO_DEEP = f"lists and maps are nested deeper than the limit of {MAX_DEPTH}."
_NOT_UTF8 = 'this is not UTF-8 text. Save it again as "CSV UTF-8" in Excel, or with the encoding UTF-8 in an editor.'

type Reader = Callable[[ReadContext], Iterator[Turns]]


class NotDialoguesError(ChatlingError):
    """The file holds no dialogues. In a directory it is reported, and the other files are still read."""


class MissingOptionError(NotDialoguesError):
    """One of `candidates`, each a set of options, may make the file readable. `hint` is the advice if none does."""

    def __init__(self, problem: str, candidates: Sequence[dict[str, Any]], hint: str = "", is_fatal: bool = False):
        super().__init__(problem)
        self.candidates, self.hint = candidates, hint
        self.is_fatal = is_fatal  # the file certainly holds dialogues, so its directory is not read without it


class Fragment(NamedTuple):
    """One file's part of data that spans files. Fragments with the same `read`, `directory` and `name` are merged."""

    read: Callable[[list[Any], ReadContext], Iterator[Turns]]
    directory: Path
    name: str
    content: Any


@dataclass
class ReadContext:
    """The options, state and findings of a reader. Its errors omit the location, which `get_location` supplies."""

    path: Path
    bot: str | None = None
    columns: tuple[str, ...] = ()
    alternate: bool = False
    in_directory: bool = False  # the user did not name the file, so reading it takes more evidence
    in_memory: bool = False
    unit: str = "line"
    position: int = 0  # the line or row being read; 0 is the whole file
    record: Any = None  # the record being read, to find its line after an error
    format: str = ""
    is_sheet: bool = False  # the file is a plain list of answers
    has_legacy_markers: bool = False  # its completions start with a space, as in OpenAI's first fine-tuning format
    used_columns: bool = False
    fallbacks: dict[bool, str] = field(default_factory=dict)  # keyed by whether the intent is named as a fallback
    speakers: Counter[str] = field(default_factory=Counter)  # of the chats that lack the bot
    intents: list[Any] = field(default_factory=list)  # deferred to the end of the file
    fragments: list[Fragment] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    unused_fields: Counter[str] = field(default_factory=Counter)
    consumed: set[object] = field(default_factory=set)  # strings, and the ids of wholly consumed containers

    @cached_property
    def suffix(self) -> str:
        return get_format_suffix(self.path.name)

    def get_location(self) -> str:
        return f"{self.path}, {self.unit} {self.position}" if self.position else str(self.path)

    def read_lines(self, max_length: int = MAX_LINE_LENGTH) -> Iterator[str]:
        """Stream the file's lines, each with its newline."""
        self.position = 0
        module = importlib.import_module(COMPRESSION_MODULES.get(self.path.suffix.lower(), "io"))
        with module.open(self.path, "rt", encoding="utf-8-sig") as file:
            try:
                for self.position, line in enumerate(iter(partial(file.readline, max_length), ""), 1):
                    if "\0" in line:  # UTF-16 can be valid UTF-8
                        raise ChatlingError(f"it has a NUL character, so {_NOT_UTF8}")
                    if len(line) == max_length:
                        raise ChatlingError(f"the line is longer than the limit of {max_length:,} characters.")
                    yield line
            except UnicodeDecodeError as error:
                self.position += error.object.count(b"\n", 0, error.start) + 1
                raise ChatlingError(_NOT_UTF8) from None
            except ChatlingError:
                raise
            except Exception as error:  # the decompressors share no exception class
                raise ChatlingError(f"the file is damaged or incomplete ({error}).") from None

    def read_text(self) -> str:
        lines, size, stored_size = [], 0, self.path.stat().st_size
        for line in self.read_lines(MAX_FILE_SIZE):
            lines.append(line)
            size += len(line)
            if max(size, stored_size) > MAX_FILE_SIZE:
                raise ChatlingError(
                    f"the file is over {MAX_FILE_SIZE // 10**6} MB, the limit for one that has to be read whole. "
                    "Split it, or save it as JSON Lines (.jsonl) with one whole record on each line."
                )
        self.position = 0
        return "".join(lines)

    def read_trimmed_lines(self) -> list[str]:
        return [line.rstrip() for line in self.read_text().split("\n")]

    def count_skipped(self, reason: str, count: int = 1) -> None:
        if count:
            self.left_out[reason] += count

    def add_fallback(self, replies: Sequence[str], is_named: bool) -> None:
        if reply := next(filter(None, map(str.strip, replies)), None):
            self.fallbacks.setdefault(is_named, reply.encode(errors="ignore").decode())

    def consume_text(self, value: Any) -> str:
        """Return the text of a field of any type, and mark it as used. Of content in parts, return the text parts."""
        if isinstance(value, str):
            self.consumed.add(value)
            return str(value)
        if isinstance(value, list):
            return "\n".join(self.consume_text(part) for part in value if get_part_text(part) is not None)
        if isinstance(value, dict) and (text := get_part_text(value)) is not None:
            self.consumed.add(str(value.get("type")))
            return self.consume_text(text)
        if value is None or (isinstance(value, float) and value != value):  # NaN
            return ""
        if isinstance(value, Number | datetime.date | datetime.time | UUID):
            return str(value).lower() if isinstance(value, bool) else str(value)
        raise NotDialoguesError(f"text was expected, but there is {str(value)[:80]}")

    def consume_texts(self, value: Any) -> list[str]:
        """Return the alternatives in a field that holds one text or a list of them."""
        return [self.consume_text(item) for item in (value if isinstance(value, list) else [value])]

    def track[T](self, values: Iterable[T]) -> Iterator[T]:
        """Yield each parsed value. When the reader is done with it, count the text in it that was not consumed."""
        for value in values:
            yield value
            self.count_unused(value)
            self.consumed.clear()

    def count_unused(self, value: Any, path: tuple[Any, ...] = (), depth: int = 0) -> None:
        """Count each unconsumed string that has a letter, under the keys that lead to it. A line has no keys."""
        if isinstance(value, str | bytes):
            if value not in self.consumed and any(map(str.isalpha, str(value))):
                names = [key for key in map(str, path) if not any(map(str.isdecimal, key))]  # the others are ids
                self.unused_fields[".".join(names or map(str, path))] += 1
        elif depth > MAX_DEPTH:
            raise ChatlingError(TOO_DEEP)
        elif isinstance(value, dict):
            for key, item in value.items():
                if not isinstance(item, str) or item not in self.consumed:  # the usual case needs no call
                    self.count_unused(item, (*path, key), depth + 1)
        elif isinstance(value, list | tuple) and id(value) not in self.consumed:
            for item in value:
                self.count_unused(item, path, depth + 1)

    def collect_left_out(self) -> Counter[str]:
        """Return what the reader left out on purpose, and all the text that it never consumed."""
        self.count_skipped("line outside the conversations", self.unused_fields.pop("", 0))
        names = format_names(list(self.unused_fields), max_count=30)
        self.count_skipped(f"text in unused fields or columns: {names}", self.unused_fields.total())
        return self.left_out

    def report_error(self, error: Exception, left_out: Counter[str], has_output: bool) -> None:
        """Raise `error` with its location. If it only rules out one file of a directory, count it in `left_out`."""
        problem = TOO_DEEP if isinstance(error, RecursionError) else getattr(error, "strerror", None) or str(error)
        is_fatal = not isinstance(error, NotDialoguesError) or getattr(error, "is_fatal", False)
        if is_fatal or has_output or not self.in_directory:
            raise ChatlingError(f"{self.get_location()}: {problem}") from None
        is_about_suffix = problem.startswith(".")  # all photos share one line of the report
        left_out[f"file: {problem}" if is_about_suffix else f"file {self.get_location()}: {problem}"] += 1


def get_format_suffix(name: str) -> str:
    """Return the suffix that names a file's format: ".csv" for "faq.CSV.gz"."""
    path = Path(name.lower())
    return Path(path.stem).suffix if path.suffix in COMPRESSION_MODULES else path.suffix


def format_names(names: Sequence[object], max_count: int = 12) -> str:
    """Quote and truncate names for a message."""
    shown = ", ".join(f'"{str(name)[:60]}"' for name in names[:max_count])
    return shown + (f" and {len(names) - max_count:,} more" if len(names) > max_count else "")
