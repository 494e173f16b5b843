"""From each intent's texts to a calibrated classifier, within the limits of memory and time."""

import math
import os
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace

from chatling.common.options import Training
from chatling.common.progress import SILENT, ProgressReporter
from chatling.inference.intents.classifier import IntentClassifier
from chatling.inference.intents.encoder import ENGLISH_ENCODER, MULTILINGUAL_ENCODER, Encoder, open_encoder
from chatling.inference.intents.english import is_english
from chatling.training.faq.calibration import MAX_FOLD_INTENTS, Calibration, JobRunner, calibrate_classifier
from chatling.training.faq.contrasts import build_near_copy_index, find_twins
from chatling.training.faq.models import IntentTexts, ModelFitter, count_utterances, embed_examples, join_responses

# In all utterances. A fit takes about 300 bytes of memory for each, and two folds are fitted at once.
MAX_CHARACTERS, MAX_FOLD_CHARACTERS = 2_500_000, 700_000
MAX_UTTERANCE_LENGTH = 2000  # characters
TYPICAL_LENGTH = 45  # characters. A shorter text takes as long to fit.


def fit_classifier(
    intents: Sequence[IntentTexts],
    options: Training,
    run_jobs: JobRunner,
    previous: IntentClassifier | None = None,
    kept_threshold: float | None = None,
    reporter: ProgressReporter = SILENT,
) -> tuple[IntentClassifier, Calibration]:
    """`previous` is the classifier of the bot that training starts from, which passes on its encoder.

    /teach also gives that bot's threshold. Its calibration is then kept, so that other messages score as they did.
    """
    max_characters = MAX_CHARACTERS
    if options.seconds:  # as many as two epochs cover in a seventh of the time
        seconds_per_character = 2 * _estimate_epoch_seconds(1, len(intents)) + 1.5e-6
        max_characters = min(max_characters, int(options.seconds / 7 / seconds_per_character))
    intents = join_responses(_truncate_utterances(intents, reporter))
    sample = _sample_utterances(intents, max_characters)
    if (used := count_utterances(sample).sum()) < (total := count_utterances(intents).sum()):
        reporter.note(
            f"To save {'memory' if max_characters == MAX_CHARACTERS else 'time'}, the intent classifier learns from "
            f"{used:,} of the {total:,} questions. All of them still get their replies."
        )

    epochs, folds = _choose_epochs_and_folds(sample, options)
    english_utterances = is_english(text for intent in sample for text in intent.utterances)
    english = english_utterances or is_english(intent.responses[0] for intent in sample)  # keywords have no language
    encoder = _choose_encoder(options, previous, english_utterances)
    embeddings = embed_examples(sample, encoder.encode, reporter) if encoder else {}
    fitter = ModelFitter(epochs, english, encoder, embeddings, reporter)
    near_copy_index = build_near_copy_index(sample, english)
    classifier = replace(fitter.fit_models(sample), twins=find_twins(intents), near_copy_index=near_copy_index)

    if kept_threshold is not None and previous is not None and previous.stacking_weights is not None:
        return replace(classifier, stacking_weights=previous.stacking_weights), Calibration(kept_threshold)
    fold_sample = _sample_utterances(sample, MAX_FOLD_CHARACTERS * max(1, len(intents) // MAX_FOLD_INTENTS))
    return calibrate_classifier(classifier, fold_sample, replace(fitter, epochs=min(epochs, 10)), folds, run_jobs)


def _truncate_utterances(intents: Sequence[IntentTexts], reporter: ProgressReporter) -> list[IntentTexts]:
    length = min(MAX_UTTERANCE_LENGTH, MAX_CHARACTERS // len(intents))  # so one utterance of each intent always fits
    if count := sum(len(text) > length for intent in intents for text in intent.utterances):
        reporter.note(
            f"To save memory, the intent classifier reads only the first {length:,} characters of a question. "
            f"Longer ones: {count:,}. They still get their replies."
        )
    return [
        IntentTexts(
            [text[:length] for text in one.utterances], one.responses, [text[:length] for text in one.corrections]
        )
        for one in intents
    ]


def _sample_utterances(intents: Sequence[IntentTexts], max_characters: int) -> list[IntentTexts]:
    """Thin out the intents with the most utterances, until about `max_characters` remain. Corrections are kept."""

    def limit_utterances(count: int) -> list[IntentTexts]:
        limited = []
        for intent in intents:
            sample = intent.utterances[:: math.ceil(len(intent.utterances) / count)]
            limited.append(replace(intent, utterances=list(dict.fromkeys(sample + intent.corrections))))
        return limited

    def count_characters(count: int) -> int:
        return sum(len(text) for intent in limit_utterances(count) for text in intent.utterances)

    counts = range(1, int(count_utterances(intents).max()) + 1)
    return limit_utterances(max(1, bisect_right(counts, max_characters, key=count_characters)))


def _choose_epochs_and_folds(intents: Sequence[IntentTexts], options: Training) -> tuple[int, int]:
    lengths = [len(text) for intent in intents for text in intent.utterances + intent.responses]
    epoch_seconds = _estimate_epoch_seconds(max(TYPICAL_LENGTH * len(lengths), sum(lengths)), len(intents))
    total_epochs = int((options.seconds or 60) / 5 / epoch_seconds)  # that fit in a fifth of the time
    return min(16, max(2, total_epochs // 2)), min(8, max(2, total_epochs // 14 * 2))


def _estimate_epoch_seconds(character_count: int, intent_count: int) -> float:
    """On one core. It is not measured, so that every run gives the same classifier."""
    return character_count / TYPICAL_LENGTH * (intent_count + 60) * 1.3e-7


def _choose_encoder(options: Training, previous: IntentClassifier | None, english: bool) -> Encoder | None:
    if options.encoder is None:
        return previous.encoder if previous else None
    if options.encoder == "auto":
        return open_encoder(ENGLISH_ENCODER if english else MULTILINGUAL_ENCODER)
    return None if options.encoder == "none" else open_encoder(os.fspath(options.encoder))
