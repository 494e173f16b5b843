"""Fit the word model: softmax regression with a margin, by stochastic dual coordinate ascent."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from chatling.common.arrays import Floats, Ints
from chatling.common.progress import ProgressReporter
from chatling.inference.intents.features import Features, extract_features
from chatling.inference.intents.word_model import MAX_WEIGHTS, WordModel

MARGIN = 7.0  # by which the right intent's score must exceed the others
LEARNING_RATE = 1.5
L2_PENALTY = 0.02
CENTROID_WEIGHT = 12.0  # what an intent gains for a text that has all the features of its examples
MIN_WEIGHT = 0.15  # a smaller weight is set to 0


class Batch(NamedTuple):
    """Some examples as a sparse matrix of shape (buckets, examples)."""

    rows: slice
    indices: Tensor  # (2, entries): bucket and example, sorted by example
    values: Tensor  # (entries,)
    offsets: Tensor  # (examples,) each one's first entry


def fit_word_model(
    examples: Sequence[tuple[str, int]],
    ignored_parts: Mapping[str, str],
    is_english: bool,
    epochs: int,
    reporter: ProgressReporter,
) -> WordModel:
    """`examples` are texts and their intents. `ignored_parts` maps a text to words whose features it does not get."""
    shuffled = [examples[index] for index in np.random.default_rng(0).permutation(len(examples)).tolist()]
    # The fewer examples there are, the less the fit can find out by itself that stop words are uninformative.
    stop_weight = min(1.0, 0.12 * len(examples) ** 0.3) if is_english else None
    features = _extract_kept_features([text for text, _ in shuffled], ignored_parts, stop_weight)
    labels = np.array([intent for _, intent in shuffled])
    intent_count = int(labels.max()) + 1
    hashes, idf = _compute_idf(features, labels, intent_count)
    weights = torch.zeros(min(len(hashes), MAX_WEIGHTS // intent_count), intent_count)
    model = WordModel(hashes, idf, weights.numpy(), stop_weight)
    buckets, values = model.compute_tfidf(features)

    # The weights are a sum of the examples, each times its dual variables. Only the L2 penalty needs those stored.
    # A fit too large for that gets few epochs, in which the penalty would change little.
    duals = torch.zeros(len(labels), intent_count) if len(labels) * intent_count <= MAX_WEIGHTS else None
    steps = list(product(range(epochs), _make_batches(features, buckets, values, intent_count)))
    for _, batch in reporter.track(steps, "Fitting the intent classifier"):
        targets = F.one_hot(torch.from_numpy(labels[batch.rows]), intent_count).float()  # (B, intents)
        scores = F.embedding_bag(batch.indices[0], weights, batch.offsets, mode="sum", per_sample_weights=batch.values)
        # An extra class, "none", always scores 0, which makes the scores of different texts comparable.
        probabilities = F.pad(scores - MARGIN * targets, (0, 1)).softmax(1)[:, :-1]
        update = LEARNING_RATE * (targets - probabilities)
        if duals is not None:
            update -= LEARNING_RATE * L2_PENALTY * duals[batch.rows]
            duals[batch.rows] += update
        shape = (len(weights), len(targets))
        weights.addmm_(torch.sparse_coo_tensor(batch.indices, batch.values, shape, check_invariants=False), update)

    # Those weights rely on the few features that separate the examples. A little for every feature of an intent helps
    # with new texts.
    pair_buckets, pair_intents, _ = _count_pairs(buckets, labels[features.rows], intent_count)
    model.weights[pair_buckets, pair_intents] += CENTROID_WEIGHT / np.sqrt(np.bincount(pair_intents)[pair_intents])
    # Round and prune now, so that the saved model gives the same scores.
    pruned = F.hardshrink(weights.half(), min(MIN_WEIGHT, float(weights.max()) / 2))
    return replace(model, weights=pruned.float().numpy())


def _extract_kept_features(
    texts: Sequence[str], ignored_parts: Mapping[str, str], stop_weight: float | None
) -> Features:
    features, _ = extract_features(texts, stop_weight)
    offsets = features.offsets
    is_kept = np.ones(len(features.rows), bool)
    for row, text in enumerate(texts):
        if text in ignored_parts:
            span = slice(offsets[row], offsets[row + 1])
            ignored, _ = extract_features([ignored_parts[text]], stop_weight)
            is_kept[span] = ~np.isin(features.hashes[span], ignored.hashes)
    return features.select_entries(np.flatnonzero(is_kept))


def _compute_idf(features: Features, labels: Ints, intent_count: int) -> tuple[Ints, Floats]:
    """Return the distinct hashes and their IDF, which falls with the entropy of a feature's distribution of intents."""
    hashes, inverse, totals = np.unique(features.hashes, return_inverse=True, return_counts=True)
    pair_features, _, counts = _count_pairs(inverse, labels[features.rows], intent_count)
    fractions = counts / totals[pair_features]
    entropy = np.bincount(pair_features, -fractions * np.log(fractions))
    # The fewer examples an intent has, the less the fit can learn which features matter, so the more the IDF counts.
    exponent = 1 + 0.4 * (intent_count / len(labels)) ** 0.5
    return hashes, ((np.log(intent_count) - entropy + 1) ** exponent).astype(np.float32)


def _count_pairs(indices: Ints, labels: Ints, intent_count: int) -> tuple[Ints, Ints, Ints]:
    """Return each distinct pair of an index and a label, and its count."""
    pairs, counts = np.unique(indices * intent_count + labels, return_counts=True)
    return pairs // intent_count, pairs % intent_count, counts


def _make_batches(features: Features, buckets: Ints, values: Floats, intent_count: int) -> list[Batch]:
    offsets = features.offsets
    example_count = len(offsets) - 1
    cache_limit = max(8, 20_000 // intent_count)  # so that a batch's scores fit in the CPU's cache
    batch_size = max(1, min(example_count // 12, 48, cache_limit))
    batches = []
    for start in range(0, example_count, batch_size):
        end = min(start + batch_size, example_count)
        span = slice(offsets[start], offsets[end])
        indices = np.stack([buckets[span], features.rows[span] - start])
        arrays = indices, values[span], offsets[start:end] - offsets[start]
        batches.append(Batch(slice(start, end), *map(torch.from_numpy, arrays)))
    return batches
