"""Atomic, durable file writes."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

BUSY_RETRIES, BUSY_RETRY_SECONDS = 50, 0.1


def replace_files(contents: Mapping[Path, bytes]) -> None:
    """Write every file under a temporary name, then rename each into place. A failed write changes no file."""
    staged_paths: dict[Path, Path] = {}
    try:
        for path, data in contents.items():
            target = path.resolve()
            staged_paths[target] = staged = target.with_name(f".{target.name}.{os.getpid()}.saving")
            staged.touch()
            if target.exists():
                shutil.copymode(target, staged)
            staged.write_bytes(data)
            flush_to_disk(staged)
        for target, staged in staged_paths.items():
            retry_while_busy(staged.replace, target)
    finally:
        for staged in staged_paths.values():
            with suppress(OSError):
                staged.unlink()


def flush_to_disk(*paths: Path) -> None:
    """Block until these files and directories are durable, so that a power failure cannot reorder later steps."""
    for path in paths:
        if path.is_dir():
            with suppress(OSError):  # Windows and some network file systems cannot flush a directory
                _flush_path(path, os.O_RDONLY)
        else:
            _flush_path(path, os.O_RDWR)


def _flush_path(path: Path, open_flags: int) -> None:
    descriptor = os.open(path, open_flags)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # there, fsync stops at the drive's write cache
            import fcntl

            with suppress(OSError):  # network file systems do not support it
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


def retry_while_busy[T](operation: Callable[[T], object], argument: T) -> None:
    """Windows refuses to rename or delete a file while a reader or a virus scanner has it open."""
    for _ in range(BUSY_RETRIES):
        with suppress(PermissionError):
            operation(argument)
            return
        time.sleep(BUSY_RETRY_SECONDS)
    operation(argument)
