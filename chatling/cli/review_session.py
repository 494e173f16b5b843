"""The interactive part of `chatling review`: one question at a time, and one key for each action."""

import shutil
import unicodedata

from chatling.cli.keys import Keyboard, open_input
from chatling.cli.terminal import print_result
from chatling.common.text import DECLINE, shorten_text
from chatling.inference.bot import Bot
from chatling.review.decisions import Decision, Decisions
from chatling.review.log import MAX_TEXT_LENGTH
from chatling.review.questions import Candidate, Question, list_candidates, search_answers

KEYS = {
    "w": "write an answer",
    "f": "find an answer",
    "e": "enter a public question",
    "d": "decline it for good",
    "s": "skip",
    "b": "back",
    "q": "quit and learn",
}
BIDI_CONTROLS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def sanitize_line(text: str, width: int = MAX_TEXT_LENGTH) -> str:
    """Untrusted text on one line, without the bidirectional controls that could reorder the rest of that line."""
    line = shorten_text(text, width)
    return "".join("\ufffd" if unicodedata.bidirectional(symbol) in BIDI_CONTROLS else symbol for symbol in line)


class ReviewSession:
    def __init__(self, bot: Bot, questions: list[Question], decisions: Decisions) -> None:
        self.bot, self.decisions = bot, decisions
        self.input = open_input()
        # The questions that an interrupted review decided come first, so that "back" reaches them.
        pending = {decision.question for decision in decisions.list_pending_decisions()}
        decided = [question for question in questions if question.text in pending]
        self.questions = decided + [question for question in questions if question.text not in pending]
        self.index = len(decided)

    def review_questions(self) -> None:
        """Returns when the owner is done. The decisions are then on disk, and the bot is not yet trained on them."""
        if pending_count := len(self.decisions.list_pending_decisions()):
            print_result(f"Answers kept from an earlier review, and not learnt yet: {pending_count}.")
        try:
            while (key := self._review_question() if self.index < len(self.questions) else self._confirm_end()) != "q":
                if key == "b":
                    self.index = max(0, self.index - 1)
                    self.decisions.undo_decision(self.questions[self.index].text)
                else:
                    self.index += 1
        except EOFError:
            return

    def _confirm_end(self) -> str:
        if not (isinstance(self.input, Keyboard) and self.questions and self.decisions.list_pending_decisions()):
            return "q"
        print_result("\nThat was the last one.   [Enter] learn  [b] back")
        return self.input.read_key(["", "q", "b"]) or "q"

    def _review_question(self) -> str:
        """Show the current question and handle keys until one of them leaves it. Returns that key."""
        question = self.questions[self.index]
        utterance = question.text
        candidates = list_candidates(self.bot, question, self.decisions.list_pending_decisions())
        while True:
            self._print_question(question, utterance, candidates)
            candidates_by_key = {str(number): candidate for number, candidate in enumerate(candidates, 1)}
            key = self.input.read_key([*candidates_by_key, *KEYS])
            if key in ("s", "b", "q"):
                return key
            if key == "f":
                candidates = self._search_answers() or candidates
            elif key == "e":
                utterance = self._read_public_question() or utterance
            elif key == "d":
                self._record_decision(Decision(question.text, question.text, DECLINE), "to be declined")
                return key
            elif candidate := candidates_by_key.get(key):
                decision = Decision(question.text, utterance, candidate.answer, same_as=candidate.question)
                self._record_decision(decision, candidate.answer)
                return key
            elif answer := self.input.read_line("answer"):
                if utterance == question.text and isinstance(self.input, Keyboard):
                    utterance = self._read_public_question() or utterance
                self._record_decision(Decision(question.text, utterance, answer), answer)
                return key

    def _read_public_question(self) -> str:
        """The input starts empty, so that no part of the visitor's text is published by oversight."""
        print_result("Type a question that the bot may show to all visitors, or press Enter for none.")
        return self.input.read_line("question")

    def _record_decision(self, decision: Decision, summary: str) -> None:
        self.decisions.record_decisions([decision])
        print_result(f"→ {sanitize_line(summary, _get_terminal_width() - 4)}")

    def _search_answers(self) -> list[Candidate]:
        query = self.input.read_line("words to look for")
        candidates = search_answers(self.bot, query, self.decisions.list_pending_decisions()) if query else []
        if query and not candidates:
            print_result("No answer has those words.")
        return candidates

    def _print_question(self, question: Question, utterance: str, candidates: list[Candidate]) -> None:
        times = "once" if question.count == 1 else f"{question.count:,} times"
        outcome = "declined" if question.reply.declined else f"answered, but only {question.reply.confidence:.0%} sure"
        print_result(f"\n── {self.index + 1} of {len(self.questions)} · asked {times} · {outcome}")
        print_result(f"“{sanitize_line(utterance)}”\n")
        width = _get_terminal_width() - 8
        for number, candidate in enumerate(candidates, 1):
            title = f"{candidate.question} ({candidate.remark})" if candidate.remark else candidate.question
            print_result(f"  [{number}] {sanitize_line(title, width)}\n      {sanitize_line(candidate.answer, width)}")
        keys = [f"[{key}] {action}" for key, action in KEYS.items()]
        print_result("  " + "  ".join(keys[:3]))
        print_result("  " + "  ".join(keys[3:]))


def _get_terminal_width() -> int:
    return max(40, shutil.get_terminal_size((200, 24)).columns)
