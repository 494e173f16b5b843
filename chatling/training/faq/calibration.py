"""Calibration: cross-validate the classifier, to fit its stacking weights and the threshold below which it declines.

Each fold fits the classifier without some utterances, which stand in for visitors' messages, and without some whole
intents, whose utterances stand in for off-topic messages.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any, NamedTuple

import numpy as np

from chatling.common.arrays import Floats, Ints
from chatling.inference.intents.classifier import IntentClassifier
from chatling.inference.intents.stacking import (
    PRIOR_WEIGHTS,
    TOP_K,
    compute_offset,
    compute_row_mixture,
    softmax_with_none,
)
from chatling.training.faq.kernel_ridge import Examples
from chatling.training.faq.models import IntentTexts, ModelFitter, count_utterances

type JobRunner = Callable[[Sequence[Callable[[], Any]]], list[Any]]

INTENT_FOLDS = 8  # a fold holds out one intent in this many,
UTTERANCE_FOLDS = 10  # and one utterance in this many
MAX_FOLD_INTENTS = 800  # the cost of a fit grows with the square of their number
MAX_FOLD_TRIALS = 400  # of each of the two kinds

OFF_TOPIC_WEIGHT = 0.12  # of all off-topic trials together, relative to the others
PRIOR_STRENGTH = 2.0  # the L2 penalty on the distance from PRIOR_WEIGHTS
NEWTON_STEPS = 12

# The fraction of off-topic trials to decline, by the classifier's accuracy. Real off-topic messages are easier.
ACCURACIES, DECLINE_RATES = (0.4, 0.5, 0.75, 0.85), (0.79, 0.76, 0.62, 0.49)
MIN_THRESHOLD, MAX_THRESHOLD = 0.3, 0.6
PRIOR_THRESHOLD, PRIOR_INTENTS = 0.5, 10  # the prior counts as much as this many intents


@dataclass(frozen=True)
class Calibration:
    threshold: float  # decline below this confidence
    held_out_count: int = 0  # held-out utterances of trained intents
    correct_count: int = 0  # those that were classified correctly
    answered_count: int = 0  # those of them with a confidence of at least `threshold`
    mistakes: Sequence[tuple[str, str]] = ()  # an utterance and the wrong response that it got, most confident first


class Trial(NamedTuple):
    """A held-out utterance, and the signals of its best intents in a fold's classifier."""

    text: str
    intent: int
    is_off_topic: bool
    candidates: Ints  # (candidates,)
    inputs: Floats  # (candidates, weights): the signals, once for each row of the stacking weights
    offset: float
    max_confidence: float


class Prediction(NamedTuple):
    confidence: float
    intent: int
    trial: Trial


def calibrate_classifier(
    classifier: IntentClassifier, intents: Sequence[IntentTexts], fitter: ModelFitter, folds: int, run_jobs: JobRunner
) -> tuple[IntentClassifier, Calibration]:
    jobs = [partial(_run_fold, intents, fitter, fold) for fold in range(folds)]
    trials: list[Trial] = [trial for fold in run_jobs(jobs) for trial in fold]
    coverage = float(np.mean(count_utterances(intents) > 1))  # the fraction of intents with an utterance to hold out
    weights = PRIOR_WEIGHTS[classifier.encoder is not None]
    if not all(trial.is_off_topic for trial in trials):
        weights = _fit_stacking_weights(weights, trials, coverage)
    classifier = replace(classifier, stacking_weights=weights)

    predictions = sorted((_predict_intent(trial, weights) for trial in trials), key=lambda one: -one.confidence)
    on_topic = [one for one in predictions if not one.trial.is_off_topic]
    right = [one for one in on_topic if one.intent == one.trial.intent]
    accuracy = coverage * len(right) / max(1, len(on_topic)) + (1 - coverage) * 0.5  # about half, with one utterance
    threshold = _choose_threshold([one for one in predictions if one.trial.is_off_topic], accuracy, intents)
    if coverage < 0.5:  # then the held-out utterances say little about the bot as a whole
        return classifier, Calibration(threshold)
    answered = sum(one.confidence >= threshold for one in right)
    mistakes = [
        (one.trial.text, intents[one.intent].responses[0]) for one in on_topic if one.intent != one.trial.intent
    ]
    return classifier, Calibration(threshold, len(on_topic), len(right), answered, mistakes)


def _run_fold(intents: Sequence[IntentTexts], fitter: ModelFitter, fold: int) -> list[Trial]:
    kept, *held_out = _split_fold(intents, fold)
    rng = Random(fold)
    examples = [example for kind in held_out for example in rng.sample(kind, min(len(kind), MAX_FOLD_TRIALS))]
    if not examples:
        return []
    classifier = fitter.fit_models(list(kept.values()))
    texts = [text for text, _ in examples]
    embeddings = np.stack([fitter.embeddings[text] for text in texts]) if fitter.encoder else None
    signals, _, max_confidences = classifier.compute_signals(texts, embeddings)

    kept_intents = np.array(list(kept))
    mixture = compute_row_mixture(classifier.utterance_counts)
    offset = compute_offset(len(kept), classifier.encoder is not None)
    trials = []
    for row, (text, intent) in enumerate(examples):
        best = np.argsort(-(signals[row] * classifier.intent_weights).sum(1))[:TOP_K]
        inputs = np.einsum("cr,cs->crs", mixture[best], signals[row, best]).reshape(len(best), -1)
        trials.append(Trial(text, intent, intent not in kept, kept_intents[best], inputs, offset, max_confidences[row]))
    return trials


def _split_fold(intents: Sequence[IntentTexts], fold: int) -> tuple[dict[int, IntentTexts], Examples, Examples]:
    """Return the intents to fit on, by index, then the held-out utterances of those and of the other intents."""
    ranks = np.random.default_rng(0).permutation(len(intents))
    kept, on_topic, off_topic = {}, [], []
    for index in np.flatnonzero(ranks < MAX_FOLD_INTENTS).tolist():
        intent = intents[index]
        if ranks[index] % INTENT_FOLDS == fold and len(intents) > 1:
            off_topic += [(text, index) for text in intent.utterances]
            continue
        utterances = list(intent.utterances)
        held_out = slice(1 + (fold - index) % UTTERANCE_FOLDS, None, UTTERANCE_FOLDS)  # the first is in the exchange
        on_topic += [(text, index) for text in utterances[held_out]]
        del utterances[held_out]
        kept[index] = replace(intent, utterances=utterances)
    return kept, on_topic, off_topic


def _fit_stacking_weights(prior: Floats, trials: Sequence[Trial], coverage: float) -> Floats:
    """Softmax regression by Newton's method, with an L2 penalty toward `prior`, so that few trials change it little."""
    count = min(len(trial.candidates) for trial in trials)  # folds of very few intents differ in this
    inputs = np.stack([trial.inputs[:count] for trial in trials], dtype=np.float64)  # (trials, candidates, weights)
    targets = np.stack([trial.candidates[:count] == trial.intent for trial in trials])  # (trials, candidates)
    offsets = np.array([[trial.offset] for trial in trials])
    is_off_topic = np.array([trial.is_off_topic for trial in trials])
    off_topic_weight = OFF_TOPIC_WEIGHT * int((~is_off_topic).sum()) / max(1, int(is_off_topic.sum()))
    trial_weights = coverage * np.where(is_off_topic, off_topic_weight, 1)

    weights = prior.ravel().astype(np.float64)
    for _ in range(NEWTON_STEPS):
        probabilities = softmax_with_none(inputs @ weights + offsets)
        gradient = np.einsum("n,nc,ncw->w", trial_weights, probabilities - targets, inputs)
        gradient += PRIOR_STRENGTH * (weights - prior.ravel())
        means = np.einsum("nc,ncw->nw", probabilities, inputs)
        hessian = np.einsum("nc,ncv,ncw->vw", trial_weights[:, None] * probabilities, inputs, inputs)
        hessian -= np.einsum("n,nv,nw->vw", trial_weights, means, means)
        step = np.linalg.solve(hessian + PRIOR_STRENGTH * np.eye(len(weights)), gradient)
        weights -= step / max(1, np.abs(step).max())  # a long step may overshoot
    return weights.reshape(prior.shape).astype(np.float32)


def _predict_intent(trial: Trial, weights: Floats) -> Prediction:
    confidences = trial.max_confidence * softmax_with_none(trial.inputs @ weights.ravel() + trial.offset)
    return Prediction(float(confidences.max()), int(trial.candidates[confidences.argmax()]), trial)


def _choose_threshold(off_topic: Sequence[Prediction], accuracy: float, intents: Sequence[IntentTexts]) -> float:
    if not off_topic:
        return PRIOR_THRESHOLD
    confidences = [one.confidence for one in off_topic]
    weights = [1 / len(intents[one.trial.intent].utterances) for one in off_topic]  # so that intents count alike
    decline_rate = np.interp(accuracy, ACCURACIES, DECLINE_RATES)
    quantile = np.quantile(confidences, decline_rate, weights=weights, method="inverted_cdf")
    threshold = float(np.clip(quantile, MIN_THRESHOLD, MAX_THRESHOLD))
    return (len(intents) * threshold + PRIOR_INTENTS * PRIOR_THRESHOLD) / (len(intents) + PRIOR_INTENTS)
