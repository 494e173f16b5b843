"""From a log to the questions that need an answer, and the candidate answers for each."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from chatling.common.text import DECLINE, split_words
from chatling.inference.bot import Bot, Reply
from chatling.review.decisions import Decision, Decisions
from chatling.review.log import MAX_TEXT_LENGTH, Entry, get_question_key

REVIEW_THRESHOLD = 0.8  # an answer with less confidence than this is reviewed
MAX_CANDIDATES = 9  # one for each digit key


@dataclass(frozen=True)
class Question:
    text: str  # its most frequent spelling
    count: int
    chosen_suggestions: Counter[str]
    reply: Reply  # of the current bot


@dataclass(frozen=True)
class Candidate:
    answer: str
    question: str  # that gets this answer
    remark: str = ""


def is_truncated(entry: Entry) -> bool:
    return len(entry.question) > MAX_TEXT_LENGTH


def list_open_questions(bot: Bot, entries: Sequence[Entry], decisions: Decisions) -> list[Question]:
    """The questions that are still declined or answered with low confidence, most frequent first.

    A question stays open until the bot has been trained on the decision about it.
    """
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    chosen_suggestions: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in entries:
        if entry.chosen_for:
            chosen_suggestions[get_question_key(entry.chosen_for)][entry.question] += 1
        elif _needs_review(entry) and entry.question.strip() and not is_truncated(entry):
            spellings[get_question_key(entry.question)][entry.question] += 1

    questions = []
    for key, counts in spellings.items():
        [(text, _)] = counts.most_common(1)
        reply = bot.reply(text, temperature=0)
        if _is_open(bot, reply, decisions.find_decision(text)):
            questions.append(Question(text, counts.total(), chosen_suggestions[key], reply))
    return sorted(questions, key=lambda question: -question.count)


def _needs_review(reply: Entry | Reply) -> bool:
    return reply.declined or reply.confidence < REVIEW_THRESHOLD


def _is_open(bot: Bot, reply: Reply, decision: Decision | None) -> bool:
    if decision is None:
        return _needs_review(reply)
    if decision.state == "made":
        return bool(decision.answer)
    return reply.declined and decision.answer not in (DECLINE, bot.files.fallback)  # its correction has been deleted


def list_candidates(bot: Bot, question: Question, pending: Sequence[Decision]) -> list[Candidate]:
    """The suggestions that visitors chose, the bot's predictions, and this review's answers to similar questions."""
    candidates = [
        _create_candidate(bot, suggestion, f"chosen {count}×")
        for suggestion, count in question.chosen_suggestions.most_common()
    ]
    candidates += _predict_candidates(bot, question.text, question.reply)
    answers = {decision.utterance: decision.answer for decision in pending}
    for utterance in difflib.get_close_matches(question.text, answers, n=2, cutoff=0.5):
        candidates.append(Candidate(answers[utterance], utterance, "in this review"))
    return _deduplicate_candidates(bot, candidates)


def search_answers(bot: Bot, query: str, pending: Sequence[Decision]) -> list[Candidate]:
    """The answers whose question contains the words of `query`, and the bot's predictions for it."""
    query_words = split_words(query)

    def matches_query(text: str) -> bool:
        letters = "".join(split_words(text))  # so that "wifi" finds "Wi-Fi"
        return all(word in letters for word in query_words)

    candidates = [
        Candidate(decision.answer, decision.utterance)
        for decision in pending
        if matches_query(f"{decision.utterance} {decision.answer}")
    ]
    questions = list(filter(matches_query, bot.questions))
    candidates += [_create_candidate(bot, question) for question in questions[:MAX_CANDIDATES]]
    candidates += _predict_candidates(bot, query, bot.reply(query, temperature=0))
    return _deduplicate_candidates(bot, candidates)


def _predict_candidates(bot: Bot, question: str, reply: Reply) -> list[Candidate]:
    if not reply.declined:
        return [Candidate(reply.text, question, "the bot's own answer")]
    return [_create_candidate(bot, suggestion) for suggestion in reply.suggestions]


def _create_candidate(bot: Bot, taught_question: str, remark: str = "") -> Candidate:
    return Candidate(bot.reply(taught_question, temperature=0).text, taught_question, remark)


def _deduplicate_candidates(bot: Bot, candidates: Iterable[Candidate]) -> list[Candidate]:
    by_answer: dict[str, Candidate] = {}
    for candidate in candidates:
        if candidate.answer not in (DECLINE, bot.files.fallback):
            by_answer.setdefault(candidate.answer, candidate)
    return list(by_answer.values())[:MAX_CANDIDATES]
