"""Stacking: weights for the classifier's signals, such that a softmax of the scores is a calibrated probability."""

import numpy as np

from chatling.common.arrays import Floats, Ints

# The weights that calibration starts from, without and with an encoder. They were fitted on model-written sheets and on
# parts of the benchmarks' training files, with a fifth of the questions off-topic.
# Rows: for an intent with one utterance, and with very many. Columns: bias, word score, overlap, cosine, kernel ridge.
PRIOR_WEIGHTS = {
    False: np.array([[-2.3, 3.4, 3.7], [-4.5, 7.9, 0.1]], np.float32),
    True: np.array([[-5.6, 0.5, 0.9, 8.5, 9.6], [-6.0, 2.0, 0.1, 2.9, 7.4]], np.float32),
}
INTENT_COUNT_PENALTY = 0.47  # among more intents, one is more likely to share words with a text by chance
TOP_K = 8  # intents in the softmax's denominator. Thousands of unlikely ones would dominate it.


def compute_row_mixture(utterance_counts: Ints) -> Floats:
    """(intents, 2): each intent's coefficients for the two rows of weights."""
    sparsity = (utterance_counts**-0.5).astype(np.float32)
    return np.stack([sparsity, 1 - sparsity], axis=1)


def compute_offset(intent_count: int, has_encoder: bool) -> float:
    """Return the constant that is added to every intent's score."""
    return 0.0 if has_encoder else -INTENT_COUNT_PENALTY * float(np.log(intent_count))


def compute_intent_weights(weights: Floats, utterance_counts: Ints, has_encoder: bool) -> Floats:
    """(intents, signals): each intent's own weights, with the offset in its bias."""
    intent_weights: Floats = compute_row_mixture(utterance_counts) @ weights
    intent_weights[:, 0] += compute_offset(len(utterance_counts), has_encoder)
    return intent_weights


def softmax_with_none(scores: Floats) -> Floats:
    """Softmax along the last axis, in which the TOP_K best compete with a class "none" that always scores 0."""
    max_scores = np.maximum(scores.max(-1, keepdims=True), 0)
    odds = np.exp(scores - max_scores)
    probabilities: Floats = odds / (np.sort(odds)[..., -TOP_K:].sum(-1, keepdims=True) + np.exp(-max_scores))
    return probabilities
