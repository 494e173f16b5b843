"""Fit the embedding model: a centroid for each intent, and a kernel ridge regression."""

from collections.abc import Mapping

import numpy as np

from chatling.common.arrays import Floats, Ints
from chatling.inference.intents.embedding_model import EmbeddingModel, compute_kernel, normalize_rows

type Examples = list[tuple[str, int]]  # texts and their intents

L2_PENALTY = 0.3
RESPONSE_WEIGHT = 1.5  # of a fully relevant response, relative to an utterance
MAX_ANCHORS = 2048
CHUNK_SIZE = 4096  # rows of the kernel matrix in memory at once

# Their mean embedding is what an encoder gives to any question, so it is subtracted from every embedding. Unrelated
# texts then have a cosine near 0, with any encoder.
_UNRELATED = """How deep is the Atlantic? | who painted this ceiling | Can I freeze cooked rice?
| When did the Romans leave Britain? | is there a word for that smell | Where do swallows go in winter? | knit a scarf
| What does a notary do? | i need new brake pads | Do tomatoes like shade? | why is my bread flat | the offside rule
| How much does an elephant weigh? | name a prime number | Should I repaint the fence? | the baby won't sleep
| Which planet has rings? | tell me about jazz | Are you any good at chess? | we missed the ferry | what a long day
| How do magnets work? | convert miles to kilometres | my violin is out of tune"""
UNRELATED_QUESTIONS = [question.strip() for question in _UNRELATED.split("|")]


def fit_embedding_model(
    utterances: Examples, exchanges: Examples, responses: Examples, embeddings: Mapping[str, Floats]
) -> EmbeddingModel:
    """An exchange is an utterance joined to its response. `embeddings` has every text, and UNRELATED_QUESTIONS."""
    centre = np.mean([embeddings[text] for text in UNRELATED_QUESTIONS], axis=0)
    examples = [*utterances, *exchanges, *responses]
    inputs = normalize_rows(np.stack([embeddings[text] for text, _ in examples]) - centre)
    labels = np.array([intent for _, intent in examples])
    count = len(utterances)

    weights = np.ones(len(examples), np.float32)
    utterance_centroids = normalize_rows(_sum_by_intent(inputs[:count], labels[:count]))
    weights[count:] = RESPONSE_WEIGHT * _measure_relevance(utterance_centroids, inputs[-len(responses) :])
    centroids = normalize_rows(_sum_by_intent(inputs * weights[:, None], labels))

    anchors = inputs
    if len(inputs) > MAX_ANCHORS:
        anchors = np.random.default_rng(0).choice(inputs, MAX_ANCHORS, replace=False, p=weights / weights.sum())
    return EmbeddingModel(centre, centroids, anchors, _fit_kernel_ridge(inputs, labels, weights, anchors))


def _measure_relevance(centroids: Floats, responses: Floats) -> float:
    """Return 1 if each intent's response is nearest to its own centroid, and about 0 if responses lie anywhere."""
    if len(centroids) < 4:
        return 0.8  # too few to measure, but most responses are relevant
    cosines = responses @ centroids.T  # (intents, intents)
    auc = (cosines.diagonal()[:, None] > cosines).sum(1).mean() / (len(centroids) - 1)
    return max(0.05, 2 * float(auc) - 1)


def _fit_kernel_ridge(inputs: Floats, labels: Ints, weights: Floats, anchors: Floats) -> Floats:
    """Solve the normal equations of the Nyström approximation for one-hot targets. `weights` scale the residuals."""
    gram = L2_PENALTY * (compute_kernel(anchors, anchors) + 0.01 * np.eye(len(anchors)))  # float64
    targets = np.zeros((int(labels.max()) + 1, len(anchors)))
    for start in range(0, len(inputs), CHUNK_SIZE):
        rows = slice(start, start + CHUNK_SIZE)
        weighted = compute_kernel(inputs[rows], anchors).astype(np.float64) * weights[rows, None]
        gram += weighted.T @ weighted
        np.add.at(targets, labels[rows], weighted * weights[rows, None])
    return np.linalg.solve(gram, targets.T).astype(np.float32)


def _sum_by_intent(vectors: Floats, labels: Ints) -> Floats:
    sums = np.zeros((int(labels.max()) + 1, vectors.shape[1]), np.float32)
    np.add.at(sums, labels, vectors)
    return sums
