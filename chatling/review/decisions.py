"""The owner's decisions about logged questions. Each is written to disk as soon as it is made."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from chatling.common.errors import ChatlingError
from chatling.review.json_lines import append_records, read_records
from chatling.review.log import get_question_key


class Decision(msgspec.Struct, frozen=True):
    question: str  # the visitor's text, which is never shown to other visitors
    utterance: str = msgspec.field(name="wording")  # the owner's text for it, or `question` if there is none
    answer: str  # in a file of an earlier release, empty for a question that was left declined
    state: Literal["made", "learnt", "undone"] = "made"
    same_as: str | None = None  # the taught question that `answer` was taken from


class Decisions:
    """An append-only file beside the log. The last line about a question is the one in effect."""

    def __init__(self, log_path: Path) -> None:
        self.path = log_path.with_name(f"{log_path.name}.review")
        self._latest: dict[str, Decision] = {}
        for line_number, decision in enumerate(read_records(self.path, Decision) if self.path.exists() else [], 1):
            if decision is None:
                raise ChatlingError(f"Line {line_number} of {self.path} is not a decision. Repair or delete it.")
            self._latest[get_question_key(decision.question)] = decision

    def find_decision(self, question: str) -> Decision | None:
        decision = self._latest.get(get_question_key(question))
        return decision if decision and decision.state != "undone" else None

    def list_pending_decisions(self) -> list[Decision]:
        """The answers that the bot has not been trained on yet."""
        return [decision for decision in self._latest.values() if decision.state == "made" and decision.answer]

    def undo_decision(self, question: str) -> None:
        decision = self.find_decision(question)
        if decision and decision.state == "made":
            self.record_decisions([msgspec.structs.replace(decision, state="undone")])

    def mark_decisions_trained(self, decisions: Sequence[Decision]) -> None:
        self.record_decisions([msgspec.structs.replace(decision, state="learnt") for decision in decisions])

    def record_decisions(self, decisions: Sequence[Decision]) -> None:
        try:
            append_records(self.path, decisions)
        except OSError as error:
            raise ChatlingError(
                f"Cannot write to {self.path}: {error.strerror or error}. The decisions before this one are kept."
            ) from error
        for decision in decisions:
            self._latest[get_question_key(decision.question)] = decision
