"""`Dialogues`: files, directories or conversations in memory, read lazily, with a count of what was left out."""

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from chatling.common.errors import ChatlingError
from chatling.common.messages import Conversation, format_preview
from chatling.dialogues.cleanup import CHAT_APPS, clean_turns
from chatling.dialogues.context import (
    Fragment,
    MissingOptionError,
    NotDialoguesError,
    ReadContext,
    Reader,
    format_names,
)
from chatling.dialogues.files import DataFiles
from chatling.dialogues.formats import read_file
from chatling.dialogues.formats.frames import convert_python_data, read_python_data
from chatling.dialogues.formats.intents import expand_intents
from chatling.dialogues.hub_data import Announce
from chatling.dialogues.speakers import make_speaker_error

type Source = str | os.PathLike[str] | Iterable[Any] | None


def get_default_data_path() -> Path:
    """Return the directory of the bundled dialogues: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / "data" if (package / "data").is_dir() else package.parent / "data"


@dataclass(frozen=True)
class _Job:
    """One input of a reader: a file, the data in memory, or data that spans `files`."""

    path: Path
    read: Reader
    files: list[Path]
    in_directory: bool = False


@dataclass
class _Totals:
    """The findings of the pass in progress."""

    formats: dict[Path, str] = field(default_factory=dict)
    left_out: Counter[str] = field(default_factory=Counter)
    fallbacks: dict[bool, str] = field(default_factory=dict)
    fragments: dict[object, list[tuple[Fragment, _Job]]] = field(default_factory=dict)
    example: Conversation = field(default_factory=list)
    conversations: int = 0
    exchanges: int = 0
    sheet_exchanges: int = 0
    used_columns: bool = False


class Dialogues(DataFiles):
    """Iterate for clean conversations, as often as needed. Each pass reads the files again.

    `bot` is the speaker to imitate in a chat between named people. `columns` names the question and the answer
    column, by heading or by number from 1. `alternate` reads unlabelled lines as the user's and the bot's in turn.
    `keep_private` keeps e-mail addresses and phone, card and account numbers in exports of personal chats.
    """

    def __init__(
        self,
        source: Source = None,
        *,
        bot: str | None = None,
        columns: str | Sequence[str | int] | None = None,
        alternate: bool = False,
        announce: Announce | None = None,
        keep_private: bool = False,
    ) -> None:
        self.bot, self.alternate, self.keep_private = bot, alternate, keep_private
        column_names = columns.split(",") if isinstance(columns, str) else columns or ()
        self.columns = tuple(str(column).strip() for column in column_names)
        if self.columns and not len(self.columns) == len(set(self.columns)) == 2:
            raise ChatlingError("--columns takes two different columns, as in --columns Question,Answer or 2,3.")
        data = convert_python_data(get_default_data_path() if source is None else source)
        items = data if isinstance(data, list) else []
        names = [item for item in items if isinstance(item, str | os.PathLike)]
        if (names and len(names) < len(items)) or "" in names:
            raise ChatlingError("Give either the names of files and directories, or conversations.")
        super().__init__(names, announce)
        self._data = None if names else data
        self.paths = list(self._files)
        if source is None:
            self.name = "pip"
        self._publish_totals(_Totals())

    def _publish_totals(self, totals: _Totals) -> None:
        """Set the attributes that describe the last complete pass."""
        self.formats, self.left_out = totals.formats, totals.left_out
        self.conversations, self.exchanges = totals.conversations, totals.exchanges
        self.example = totals.example  # the first conversation
        self.fallback = totals.fallbacks.get(True) or totals.fallbacks.get(False)
        self.sheet_exchanges = totals.sheet_exchanges  # from a table, an intents file or another list of answers
        self.from_sheet = totals.sheet_exchanges > 0
        self.from_chat_app = any(name in CHAT_APPS for name in totals.formats.values())

    @property
    def options(self) -> dict[str, Any]:
        """The reading options, serializable as JSON. `Dialogues(roots, **options)` reads the same again."""
        options = {"bot": self.bot, "columns": list(self.columns), "alternate": self.alternate}
        return options | {"keep_private": self.keep_private}

    def __iter__(self) -> Iterator[Conversation]:
        totals = _Totals()
        for job in self._list_jobs(totals):
            yield from self._run_job(job, totals)
        if not totals.conversations:
            reasons = "".join(f"\n  {reason}" for reason in list(totals.left_out)[:10])
            raise ChatlingError(f"{self._title}: there are no dialogue files in it.{reasons}")
        if self.columns and not totals.used_columns:
            raise ChatlingError(f"{self._title}: no table or record has the columns {format_names(self.columns)}.")
        self._publish_totals(totals)

    def _list_jobs(self, totals: _Totals) -> Iterator[_Job]:
        """Yield the files, and then what they were fragments of: Rasa projects, and chats in several files."""
        if self._data is not None:
            yield _Job(Path(self._title), partial(read_python_data, self._data), [])
        named = set(self._named)
        for resolved, path in self._files.items():
            yield _Job(path, read_file, [resolved], in_directory=path not in named)
        for group in totals.fragments.values():
            fragments, jobs = zip(*group, strict=True)
            read = partial(fragments[0].read, [fragment.content for fragment in fragments])
            path = jobs[0].path if len(jobs) == 1 else fragments[0].directory
            yield _Job(path, read, [file for job in jobs for file in job.files], all(job.in_directory for job in jobs))

    def _run_job(self, job: _Job, totals: _Totals) -> Iterator[Conversation]:
        context, exchange_count = self._make_context(job), 0
        try:
            for conversation in self._read_job(job, context):
                totals.example = totals.example or conversation
                totals.conversations += 1
                totals.sheet_exchanges += len(conversation) // 2 if context.is_sheet else 0
                exchange_count += len(conversation) // 2
                yield conversation
            if not exchange_count and not context.fragments:
                raise _make_empty_error(context)
        except (ChatlingError, OSError, RecursionError) as error:
            if isinstance(error, MissingOptionError):
                error.args = (f"{error} {self._suggest_option(error, job)}".strip(),)
            context.report_error(error, totals.left_out, has_output=exchange_count > 0)
            return
        totals.exchanges += exchange_count
        totals.left_out.update(context.collect_left_out())
        totals.used_columns |= context.used_columns
        totals.fallbacks = context.fallbacks | totals.fallbacks
        totals.formats.update(dict.fromkeys(job.files if exchange_count else (), context.format))
        for fragment in context.fragments:
            totals.fragments.setdefault((fragment.read, fragment.directory, fragment.name), []).append((fragment, job))

    def _make_context(self, job: _Job, **overrides: Any) -> ReadContext:
        options = {"bot": self.bot, "columns": self.columns, "alternate": self.alternate, **overrides}
        return ReadContext(job.path, **options, in_directory=job.in_directory, in_memory=self._data is not None)

    def _read_job(self, job: _Job, context: ReadContext) -> Iterator[Conversation]:
        for read in (job.read, expand_intents):
            for turns in read(context):
                if conversation := clean_turns(turns, context, self.keep_private):
                    yield conversation

    def _suggest_option(self, error: MissingOptionError, job: _Job) -> str:
        """Try the error's candidate options. Return the first that works, with the exchange that it gives."""
        for options in error.candidates:
            with suppress(ChatlingError, OSError, RecursionError):
                for conversation in self._read_job(job, self._make_context(job, **options)):
                    return f"With {_format_flag(options)} it would start: {format_preview(conversation)}"
        return error.hint


def _format_flag(options: dict[str, Any]) -> str:
    ((name, value),) = options.items()
    if value is True:
        return f"--{name}"
    word = value if isinstance(value, str) else ",".join(value)
    if not word.replace(",", "").isalnum():  # double quotes work in every shell, but do not escape these characters
        word = shlex.quote(word) if set(word) & set('"$`\\!') else f'"{word}"'
    return f"--{name} {word}"


def _make_empty_error(context: ReadContext) -> NotDialoguesError:
    context.position = 0
    if context.speakers:
        return make_speaker_error(context.speakers, context.bot)
    reasons = "; ".join(f"{reason} ({count:,})" for reason, count in context.collect_left_out().most_common())
    suffix = f" Left out: {reasons}." if reasons else ""
    return NotDialoguesError(f"there is no question with a reply in it.{suffix}")
