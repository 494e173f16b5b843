"""How often an FAQ bot finds the right answer, compared with an SVM and with nearest-neighbor search."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from benchmarks.common import ROOT, Bench, print_table
from chatling import Bot, Dialogues
from chatling.common.messages import Conversation, Message
from chatling.dialogues import get_default_data_path
from chatling.inference.intents.encoder import Encoder
from chatling.inference.intents.selector import ResponseSelector

FLAG_VARIANTS: tuple[tuple[str, ...], ...] = ((), ("--encoder",))


@dataclass(frozen=True)
class FaqSet:
    name: str
    train: Path
    training: list[Conversation]
    test: list[Conversation]
    out_of_scope: list[str]


def _load_datasets(bench: Bench) -> Iterator[FaqSet]:
    files = [
        (directory.name, directory / "train.jsonl", directory / "test.jsonl")
        for directory in bench.find_datasets(is_faq=True)
    ]
    for name, train, test in [*files, ("default data", get_default_data_path(), ROOT / "benchmarks/newcomer.jsonl")]:
        out_of_scope_path = test.with_name("offtopic.txt")
        out_of_scope = out_of_scope_path.read_text(encoding="utf-8").splitlines() if out_of_scope_path.exists() else []
        yield FaqSet(name, train, list(Dialogues(train)), list(Dialogues(test)), out_of_scope)


def benchmark_classifier(bench: Bench) -> None:
    """The classifier decides these figures alone, so the transformer gets only one step."""
    header = ["Set", "Reworded", "Peer", "Answered", "Helped", "Declined", "Miscalibrated"]
    rows = (_measure_classifier(bench, faq, flags) for faq in _load_datasets(bench) for flags in FLAG_VARIANTS)
    print_table("Per cent of new wordings that find their answer", header, rows)


def benchmark_weights(bench: Bench) -> None:
    header = ["Set", "Seconds", "Taught", "Mid-chat", "Weights alone"]
    rows = (_measure_weights(bench, faq, flags) for faq in _load_datasets(bench) for flags in FLAG_VARIANTS)
    print_table("Per cent of questions answered right, after a whole run", header, rows)


def _measure_classifier(bench: Bench, faq: FaqSet, flags: Sequence[str]) -> list[str]:
    files = Bot.from_pretrained(bench.train(faq.name, faq.train, "--steps", 1, *flags)[0]).files
    assert isinstance(files.selector, ResponseSelector)
    answer_by_question = {chat[0].content: chat[1].content for chat in reversed(faq.training)}

    correct = answered = suggested = 0
    predictions: list[tuple[float, bool]] = []  # the confidence of each reply that was given, and whether it was right
    for *prompt, expected in faq.test:
        selection = files.selector.select_responses(prompt, files.threshold)
        is_correct = expected.content in selection.replies
        correct += is_correct
        if selection.confidence >= files.threshold:
            answered += is_correct
            predictions.append((selection.confidence, is_correct))
        else:
            suggested += expected.content in map(answer_by_question.get, selection.suggestions)
    out_of_scope_confidences = [
        files.selector.select_responses([Message("user", text)], files.threshold).confidence
        for text in faq.out_of_scope
    ]
    predictions += [(confidence, False) for confidence in out_of_scope_confidences if confidence >= files.threshold]

    single_turn = [chat for chat in faq.training if len(chat) == 2]
    encoder = files.selector.classifier.encoder
    baseline = _score_nearest_neighbor(encoder, single_turn, faq.test) if encoder else _score_svm(single_turn, faq.test)
    fractions = [correct / len(faq.test), baseline, answered / len(faq.test), (answered + suggested) / len(faq.test)]
    if out_of_scope_confidences:
        fractions += [
            float(np.mean(np.array(out_of_scope_confidences) < files.threshold)),
            _compute_calibration_error(predictions),
        ]
    return [" ".join([faq.name, *flags]), *_format_percentages(fractions), "", ""][:7]


def _group_reply_variants(training: list[Conversation]) -> dict[str, set[str]]:
    """Map each opening reply to all replies that the data gives to the same question."""
    by_question: dict[str, set[str]] = {}
    for question, reply, *_ in training:
        by_question.setdefault(question.content, set()).add(reply.content)
    return {reply: replies for replies in by_question.values() for reply in replies}


def _compute_calibration_error(predictions: list[tuple[float, bool]]) -> float:
    """Return the expected calibration error, over five bins."""
    confidences, is_correct = np.array(predictions).T
    bins = np.minimum(4, (5 * confidences).astype(int))
    return float(np.abs(np.bincount(bins, confidences - is_correct)).sum() / len(predictions))


def _measure_weights(bench: Bench, faq: FaqSet, flags: Sequence[str]) -> list[str]:
    directory, elapsed = bench.train(faq.name, faq.train, *flags)
    bot, rng = Bot.from_pretrained(directory), Random(0)
    variants = _group_reply_variants(faq.training)

    def measure_accuracy(chats: Sequence[Conversation], **options: Any) -> float:
        replies = ((bot.reply(chat[:-1], seed=0, **options).text, chat[-1].content) for chat in chats)
        return sum(actual in variants.get(expected, {expected}) for actual, expected in replies) / len(chats)

    # Utterances with slots are excluded, since no user types "{name}".
    single_turn = [chat for chat in faq.training if len(chat) == 2 and "{" not in chat[0].content]
    mid_chat = [[message for before in rng.sample(single_turn, 3) for message in before] + chat for chat in faq.test]
    fractions = [
        measure_accuracy(single_turn),
        measure_accuracy(mid_chat, fallback=False),
        measure_accuracy(faq.test, raw=True, temperature=0),
    ]
    return [" ".join([faq.name, *flags]), f"{elapsed:.0f}", *_format_percentages(fractions)]


def _format_percentages(fractions: Sequence[float]) -> list[str]:
    return [f"{100 * fraction:.1f}" for fraction in fractions]


def _score_nearest_neighbor(encoder: Encoder, training: list[Conversation], test: list[Conversation]) -> float:
    """The nearest text by the same encoder: among the taught questions or, if that is better, their answers too."""
    queries = encoder.encode([chat[0].content for chat in test])
    to_questions = queries @ encoder.encode([question.content for question, _ in training]).T
    to_answers = queries @ encoder.encode([answer.content for _, answer in training]).T
    answers = np.array([answer.content for _, answer in training])
    expected = np.array([chat[1].content for chat in test])
    searches = (to_questions, np.maximum(to_questions, to_answers))
    return max(float(np.mean(answers[cosines.argmax(1)] == expected)) for cosines in searches)


def _score_svm(training: list[Conversation], test: list[Conversation]) -> float:
    """A linear SVM on TF-IDF of word and character n-grams."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    warnings.filterwarnings("ignore", "The number of unique classes")  # expected with one utterance per intent
    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 5), sublinear_tf=True),
    )
    model = make_pipeline(features, LinearSVC())
    model.fit([chat[0].content for chat in training], [chat[1].content for chat in training])
    return float(model.score([chat[0].content for chat in test], [chat[1].content for chat in test]))
