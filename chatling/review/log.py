"""The question log: one line of JSON for each exchange, with nothing that identifies the client."""

import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path

from chatling.common.errors import ChatlingError
from chatling.common.messages import Message
from chatling.inference.bot import Reply
from chatling.inference.intents.templates import Template, normalize_utterance
from chatling.review.json_lines import append_records, read_records

logger = logging.getLogger(__name__)

MAX_TEXT_LENGTH = 1000  # characters logged of a question, a reply or a suggestion
MAX_LOG_BYTES = 10_000_000  # a log of this size is rotated
MAX_PENDING_SUGGESTIONS = 1000  # declined questions whose suggestions may still be chosen


@dataclass(frozen=True)
class Entry:
    time: str
    question: str
    reply: str
    confidence: float
    declined: bool
    suggestions: list[str] = field(default_factory=list)
    chosen_for: str | None = None  # if `question` is a chosen suggestion: the question that it was offered for

    @classmethod
    def from_reply(cls, question: str, reply: Reply, chosen_for: str | None = None) -> Entry:
        return cls(
            time=datetime.now(UTC).isoformat(timespec="seconds"),
            question=_truncate_text(question),
            reply=_truncate_text(reply.text),
            confidence=round(reply.confidence, 3),
            declined=reply.declined,
            suggestions=list(map(_truncate_text, reply.suggestions)),
            chosen_for=chosen_for,
        )


def get_question_key(question: str) -> str:
    """Equal for the spellings that a bot treats as one question. "-20" and "20" differ."""
    return normalize_utterance(Template([question]))


def _truncate_text(text: str) -> str:
    text = text if len(text) <= MAX_TEXT_LENGTH else text[:MAX_TEXT_LENGTH] + "…"
    return text.encode(errors="replace").decode()  # a lone surrogate is not valid in JSON Lines


def get_rotated_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.1")


def add_entries(path: Path, entries: Sequence[Entry]) -> None:
    """Append to a log, or create one. A file of another format is refused."""
    try:
        for log_path in (path, get_rotated_path(path)):
            if log_path.is_file() and log_path.stat().st_size and not any(read_records(log_path, Entry)):
                raise ChatlingError(f"{log_path} is not a log of questions, and would be damaged. Name a new file.")
        append_records(path, entries)
    except OSError as error:
        raise ChatlingError(f"Cannot write to {path}: {error.strerror or error}.") from error


def read_log(path: Path) -> tuple[list[Entry], int]:
    """The entries of a log and of its rotated file, and the number of lines that are not entries."""
    rotated_path = get_rotated_path(path)
    try:
        records = list(read_records(rotated_path, Entry)) if rotated_path.is_file() else []
        records += read_records(path, Entry)
    except OSError as error:
        raise ChatlingError(f"Cannot read {path}: {error.strerror or error}.") from error
    entries = [entry for entry in records if entry]
    if records and not entries:
        raise ChatlingError(f"{path} is not a log of questions. `chatling serve --log FILE` writes one.")
    return entries, len(records) - len(entries)


class QuestionLog:
    """A server's log. The file is opened for each line, so it can be moved or deleted while the server runs."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.lost_count = 0  # exchanges since the last successful write
        self._offers: deque[Entry] = deque(maxlen=MAX_PENDING_SUGGESTIONS)
        add_entries(self.path, [])  # so that a wrong path fails now, and not at the first question

    def record_exchange(self, messages: Sequence[Message], reply: Reply) -> None:
        """Log the reply to the last message. A failed write is reported, and the chat continues."""
        entry = Entry.from_reply(messages[-1].content, reply, self._find_suggestion_source(messages))
        if entry.suggestions:
            self._offers.append(entry)
        try:
            self._rotate_if_full()
            append_records(self.path, [entry])
        except OSError as error:
            if not self.lost_count:
                reason = error.strerror or error
                logger.warning("Cannot write to %s: %s. The chat goes on, but is not logged.", self.path, reason)
            self.lost_count += 1
        else:
            if self.lost_count:
                logger.warning("%s can be written again. Questions missing from it: %d.", self.path, self.lost_count)
            self.lost_count = 0

    def _rotate_if_full(self) -> None:
        if not self.path.is_file() or self.path.stat().st_size < MAX_LOG_BYTES:
            return
        rotated_path = get_rotated_path(self.path)
        dropped_count = rotated_path.read_bytes().count(b"\n") if rotated_path.exists() else 0
        self.path.replace(rotated_path)
        logger.warning("Rotated %s to %s. Older exchanges deleted: %d.", self.path, rotated_path, dropped_count)

    def _find_suggestion_source(self, messages: Sequence[Message]) -> str | None:
        """The previous question, if the last one is among the suggestions that it got."""
        if len(messages) < 3:
            return None
        previous, question = messages[-3].content, messages[-1].content
        was_offered = any(offer.question == previous and question in offer.suggestions for offer in self._offers)
        return previous if was_offered else None
