"""Saving a bot so that a crash, a full disk or a concurrent run never leaves half of one.

1. The new bot and its private files are written to `staging` in the private directory. A failure changes nothing.
2. One rename to `next` commits both. While `next` exists, it is the bot, and readers use it.
3. Its files are linked into the bot directory, and `next` is deleted. After an interruption, the next writer does so.

Swapping the bot directory itself would take two renames, would move the user's own files, and fails on Windows while
a terminal is open in it.
"""

import errno
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from chatling.common.atomic import flush_to_disk, retry_while_busy
from chatling.common.errors import ChatlingError
from chatling.pretrained.manifest import (
    CARD,
    CLASSIFIER,
    CONFIG,
    INTENTS,
    MANIFEST,
    WEIGHTS,
    compute_checksum,
    get_saved_checksums,
    is_card_edited,
    read_manifest,
    write_manifest,
)
from chatling.pretrained.private import (
    BEFORE_TEACH,
    GITIGNORE,
    LOCK,
    NEXT,
    PREVIOUS,
    PRIVATE_FILES,
    RESUME,
    RUN,
    STAGING,
    create_private_directory,
    get_private_directory,
    get_private_locations,
    migrate_private_state,
    read_private_file,
)

PARTIAL_FILE = ".saving"  # in the bot directory: a file's name until it is complete
IGNORED_FILES = {".DS_Store", ".gitkeep", "Thumbs.db", "desktop.ini"}  # a directory with only these counts as empty


@dataclass
class _Writer:
    backup_name: str | None  # where the next save keeps the bot that it replaces
    mutex: threading.Lock = field(default_factory=threading.Lock)


_writers: dict[Path, _Writer] = {}  # by the directory that each has locked


def get_committed_directory(directory: Path) -> Path:
    """The directory that holds the complete bot right now."""
    pending = (location / NEXT for location in get_private_locations(directory))
    return next((path for path in pending if path.is_dir()), directory)


def read_consistently[T](directory: Path, read: Callable[[Path], T]) -> T:
    """Call `read` on the committed bot, and again if a save overlapped it. Takes no lock and writes nothing."""

    def get_version() -> tuple[Path, tuple[int, int, bytes] | None]:
        committed = get_committed_directory(directory)
        try:
            stat = (committed / MANIFEST).stat()
            with (committed / MANIFEST).open("rb") as file:  # some file systems have no stable inodes or exact times
                return committed, (stat.st_ino, stat.st_mtime_ns, file.read(2**16))
        except OSError:
            return committed, None

    while True:
        version = get_version()
        try:
            result = read(version[0])
        except ChatlingError, OSError:
            if get_version() == version:
                raise
        else:
            if get_version() == version:
                return result


def has_bot(directory: Path) -> bool:
    return (get_committed_directory(directory.expanduser()) / MANIFEST).is_file()


def is_unfinished(directory: str | os.PathLike[str]) -> bool:
    """Whether the bot is the checkpoint of an interrupted run. Before format 3, only its resume state shows that."""
    with suppress(ChatlingError, AttributeError):  # loading the bot reports a missing or damaged manifest
        if read_consistently(Path(directory).expanduser(), read_manifest).get("about", {}).get("unfinished"):
            return True
    return bool(read_private_file(directory, RESUME))


@contextmanager
def lock_directory(directory: str | os.PathLike[str], backup: str | None = PREVIOUS) -> Iterator[None]:
    """Reserve `directory` for one run, which may save any number of times.

    The run's first save keeps the replaced bot in the private directory under the name `backup`, unless that is None.
    """
    from filelock import FileLock, Timeout

    directory = Path(directory).expanduser()
    with ExitStack() as cleanup:
        with translate_write_errors(directory):
            read_consistently(directory, _check_is_bot_or_empty)
            _check_private_directory(directory)
            for created in reversed([path for path in (directory, *directory.parents) if not path.exists()]):
                cleanup.callback(_ignore_os_error, created.rmdir)  # succeeds only if nothing was saved
            directory.mkdir(parents=True, exist_ok=True)
            if not os.access(directory, os.W_OK):
                raise PermissionError("Permission denied")
        with translate_write_errors(get_private_directory(directory)):
            private = create_private_directory(directory)
            cleanup.callback(_ignore_os_error, lambda: _remove_if_unused(private))
            try:
                cleanup.enter_context(FileLock(private / LOCK, timeout=0))
            except Timeout:
                raise ChatlingError(f"Another run is using {directory}. Wait for it, or choose another.") from None
            cleanup.callback(_ignore_os_error, (private / LOCK).unlink)
            migrate_private_state(directory)
            _publish_committed_bot(directory)
        if is_unfinished(directory) and (private / PREVIOUS).exists():
            backup = None  # a checkpoint must not displace a finished bot
        key = directory.resolve()
        _writers[key] = _Writer(backup)
        cleanup.callback(_writers.pop, key)
        yield


@contextmanager
def stage_save(
    directory: str | os.PathLike[str], settings: Mapping[str, Any] = {}, private_files: Mapping[str, bytes] = {}
) -> Iterator[Path]:
    """Yield an empty directory for a bot's files. They replace the bot in `directory` atomically.

    `settings` go into chatling.json and `private_files` into the private directory, in the same commit.
    """
    directory = Path(directory).expanduser()
    private = get_private_directory(directory)
    if unknown := private_files.keys() - PRIVATE_FILES:
        raise ChatlingError(f"{unknown.pop()!r} cannot be the name of a private file.")
    with ExitStack() as stack:
        if directory.resolve() not in _writers:
            stack.enter_context(lock_directory(directory))
        writer = _writers[directory.resolve()]
        stack.enter_context(writer.mutex)
        stack.enter_context(translate_write_errors(directory))
        stack.callback(shutil.rmtree, private / STAGING, ignore_errors=True)
        _publish_committed_bot(directory)
        stage = private / STAGING / "bot"
        (stage / RUN).mkdir(parents=True)
        yield stage
        for name, data in private_files.items():
            (stage / RUN / name).write_bytes(data)
        write_manifest(stage, dict(settings))
        flush_to_disk(stage, *stage.rglob("*"))
        _check_no_user_file_is_overwritten(directory, stage)
        if writer.backup_name and (directory / MANIFEST).exists():
            _back_up_bot(directory, private / writer.backup_name)
        if writer.backup_name != BEFORE_TEACH:  # that backup belongs to the replaced bot
            _discard_backup(private / BEFORE_TEACH)
        writer.backup_name = None  # this run's own checkpoints must not displace the backup
        retry_while_busy(stage.rename, private / NEXT)  # the commit
        flush_to_disk(private)
        _publish_committed_bot(directory)


@contextmanager
def translate_write_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "its file system does not support file locks" if error.errno == errno.ENOLCK else error.strerror
        raise ChatlingError(
            f"Cannot write to {directory}: {cause or error}. Fix that or choose another directory; "
            "no saved bot was lost."
        ) from error


def _check_is_bot_or_empty(directory: Path) -> None:
    if (directory / MANIFEST).exists():
        try:
            read_manifest(directory)
        except ChatlingError as error:
            raise ChatlingError(f"{error} To leave that directory as it is, choose another.") from error
    elif directory.exists():
        paths = {path.relative_to(directory) for path in (*directory.iterdir(), *directory.glob(f"{RUN}/*"))}
        paths -= {Path(RUN), Path(RUN, LOCK), Path(RUN, STAGING)}
        if foreign := sorted(path for path in paths if path.name not in IGNORED_FILES):
            raise ChatlingError(f"{directory} holds {foreign[0]} and no bot. Choose a new or empty directory.")


def _check_private_directory(directory: Path) -> None:
    private = get_private_directory(directory)
    if private.is_dir() and any(private.iterdir()) and not (private / GITIGNORE).exists() and not has_bot(directory):
        raise ChatlingError(f"chatling did not create {private}, which it needs. Rename it, or choose another name.")


def _check_no_user_file_is_overwritten(directory: Path, stage: Path) -> None:
    old_checksums = get_saved_checksums(directory)
    for name, checksum in get_saved_checksums(stage).items():
        path = directory / name
        if name not in (CARD, *old_checksums) and path.exists() and compute_checksum(path) != checksum:
            raise ChatlingError(f"Saving would overwrite {path}, which chatling did not write. Move it away.")


def _back_up_bot(directory: Path, backup: Path) -> None:
    """Copy the bot and its private files to `backup`. An older backup is discarded only once the copy is complete."""
    private = get_private_directory(directory)
    copy = private / STAGING / "backup"
    copy.mkdir()
    copy_private = create_private_directory(copy)
    for name in (*get_saved_checksums(directory), MANIFEST):
        if (directory / name).is_file():
            _link_or_copy(directory / name, copy / name)
    for name in PRIVATE_FILES:
        if (private / name).is_file():
            flush_to_disk((private / name).copy_into(copy_private))  # no link, since the owner may edit these in place
    flush_to_disk(copy, copy_private)
    _discard_backup(backup)
    retry_while_busy(copy_private.rename, get_private_directory(backup))
    retry_while_busy(copy.rename, backup)


def _discard_backup(backup: Path) -> None:
    """A rename into the staging directory is atomic, unlike a recursive deletion."""
    for path in (backup, get_private_directory(backup)):
        if path.exists():
            retry_while_busy(path.rename, path.parent / STAGING / path.name)


def _publish_committed_bot(directory: Path) -> None:
    """Move a committed bot into `directory`, and delete the staging directory. This is idempotent."""
    private = get_private_directory(directory)
    committed = private / NEXT
    _delete_staging(private)
    if not committed.exists():
        return
    old, new = get_saved_checksums(directory), get_saved_checksums(committed)
    incoming = sorted(new.keys() - ({CARD} if is_card_edited(directory) else set()), key=lambda name: name == CONFIG)
    # transformers reads neither `next` nor checksums, so it must never find files of two bots. Unless only the weights
    # change for it, all old files are deleted first. config.json, which it requires, is deleted first and added last.
    changed = {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
    outgoing = [] if changed <= {WEIGHTS, CLASSIFIER, INTENTS, CARD} else incoming[::-1]
    for name in (*outgoing, *old.keys() - new.keys()):
        retry_while_busy((directory / name).unlink, True)
    for path in list((committed / RUN).iterdir()):
        retry_while_busy(path.replace, private / path.name)
    for name in (*incoming, MANIFEST):
        (directory / PARTIAL_FILE).unlink(missing_ok=True)
        _link_or_copy(committed / name, directory / PARTIAL_FILE)
        retry_while_busy((directory / PARTIAL_FILE).replace, directory / name)
    (directory / PARTIAL_FILE).unlink(missing_ok=True)  # a rename between two links to one file keeps both
    flush_to_disk(directory, private)
    retry_while_busy(committed.rename, private / STAGING)
    _delete_staging(private)


def _delete_staging(private: Path) -> None:
    if (private / STAGING).exists():
        retry_while_busy(shutil.rmtree, private / STAGING)


def _remove_if_unused(private: Path) -> None:
    if [path.name for path in private.iterdir()] == [GITIGNORE]:
        (private / GITIGNORE).unlink()
        private.rmdir()


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source.resolve(), target)
    except OSError:  # FAT and some network file systems have no hard links, and no link crosses a mount point
        flush_to_disk(shutil.copyfile(source, target))


def _ignore_os_error(operation: Callable[[], object]) -> None:
    with suppress(OSError):
        operation()
