"""Append-only JSON Lines files that only their owner can read."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

OWNER_ONLY = 0o600


def append_records(path: Path, records: Sequence[object]) -> None:
    """Append all the records, or raise OSError and leave the file unchanged. With none, only create the file."""
    data = "".join(map(_encode_line, records)).encode()
    with open(path, "a+b", buffering=0, opener=lambda name, flags: os.open(name, flags, OWNER_ONLY)) as file:
        size = file.seek(0, os.SEEK_END)
        if size == 0 and path.is_file():
            with suppress(PermissionError):  # another user's file keeps its mode
                path.chmod(OWNER_ONLY)
        elif size and data:
            file.seek(size - 1)
            if file.read(1) != b"\n":  # after a power failure, or an editor
                data = b"\n" + data
        try:
            while data:
                data = data[file.write(data) :]  # a full disk accepts a partial write before it fails
        except OSError:
            file.truncate(size)
            raise


def read_records[T](path: Path, record_type: type[T]) -> Iterator[T | None]:
    """Each line's record, or None for a line that does not match `record_type`."""
    with path.open("rb") as file:
        for line in filter(bytes.strip, file):
            try:
                yield msgspec.json.decode(line.removeprefix(b"\xef\xbb\xbf"), type=record_type)
            except ValueError, RecursionError:
                yield None


def _encode_line(record: object) -> str:
    """Non-ASCII text stays readable. Control characters, line separators and bidirectional controls are escaped."""
    line = json.dumps(msgspec.to_builtins(record), ensure_ascii=False)
    return "".join(character if character.isprintable() else json.dumps(character)[1:-1] for character in line) + "\n"
