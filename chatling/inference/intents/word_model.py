"""The word model, which every classifier has: a linear model on the TF-IDF values of hashed features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from chatling.common.arrays import Floats, Ints
from chatling.inference.intents.features import Features, extract_features

MAX_WEIGHTS = 40_000_000  # buckets × intents
UNKNOWN_IDF_OFFSET = 0.7  # the IDF of an unknown feature exceeds the highest known one by this much


class WordScores(NamedTuple):
    scores: Floats  # (texts, intents)
    overlaps: Floats  # (texts, intents) the sum of the relative IDFs of the terms that both have
    unknown_fractions: Floats  # (texts,) the fraction of its terms that no intent has


@dataclass(frozen=True)
class WordModel:
    hashes: Ints  # (features,) those of the training texts, sorted
    idf: Floats  # (features,)
    weights: Floats  # (buckets, intents). Feature n is in bucket n % buckets, so several may share one to save memory.
    stop_weight: float | None  # see extract_features

    @property
    def is_english(self) -> bool:
        return self.stop_weight is not None

    def score_texts(self, texts: Sequence[str]) -> WordScores:
        features, terms = extract_features(texts, self.stop_weight)
        scores = _sum_rows(self.weights, *self.compute_tfidf(features), features.offsets)

        indices, is_known = self._find_features(terms)
        values = terms.weights * np.where(is_known, self.idf[indices] / self.idf.max(), 0)
        buckets, inverse = np.unique(indices % len(self.weights), return_inverse=True)
        has_term = self.weights[buckets] > 0  # an intent has a positive weight for every feature of its texts
        overlaps = _sum_rows(has_term.astype(np.float32), inverse, values.astype(np.float32), terms.offsets)
        unknown_fractions = np.bincount(terms.rows, terms.weights * ~is_known) / np.bincount(terms.rows, terms.weights)
        return WordScores(scores, overlaps, unknown_fractions.astype(np.float32))

    def compute_tfidf(self, features: Features) -> tuple[Ints, Floats]:
        """Return each feature's bucket and value, with each text's values L2-normalized.

        An unknown feature has the value 0 but adds to the norm, so a text with many unknown words scores low.
        """
        indices, is_known = self._find_features(features)
        values = features.weights * np.where(is_known, self.idf[indices], self.idf.max() + UNKNOWN_IDF_OFFSET)
        norms = np.sqrt(np.bincount(features.rows, values**2))
        return indices % len(self.weights), np.where(is_known, values / norms[features.rows], 0).astype(np.float32)

    def _find_features(self, features: Features) -> tuple[Ints, NDArray[np.bool_]]:
        """Return each feature's index in `self.hashes`, and whether it is there."""
        distinct, inverse = np.unique(features.hashes, return_inverse=True)  # searching for sorted keys is much faster
        indices = np.searchsorted(self.hashes, distinct).clip(max=len(self.hashes) - 1)[inverse]
        return indices, self.hashes[indices] == features.hashes

    def to_tensors(self) -> dict[str, NDArray[Any]]:
        """Most weights are 0, so they are saved in the compressed sparse row (CSR) format."""
        buckets, intents = np.nonzero(self.weights)
        return {
            "hashes": self.hashes,
            "rarity": self.idf,
            "starts": np.searchsorted(buckets, np.arange(len(self.weights) + 1)),
            "topics": intents.astype(np.int32),
            "weights": self.weights[buckets, intents].astype(np.float16),
        }

    @classmethod
    def load(cls, tensors: Mapping[str, NDArray[Any]], stop_weight: float | None, intent_count: int) -> Self:
        hashes = get_tensor(tensors, "hashes", np.integer, (None,))
        idf = get_tensor(tensors, "rarity", np.floating, hashes.shape)
        offsets = get_tensor(tensors, "starts", np.integer, (None,))
        columns = get_tensor(tensors, "topics", np.integer, (None,))
        values = get_tensor(tensors, "weights", np.floating, columns.shape)
        sizes = np.diff(offsets)
        offsets_valid = offsets[0] == 0 and offsets[-1] == len(values) and sizes.min() >= 0
        columns_valid = columns.min() >= 0 and columns.max() < intent_count
        if not (offsets_valid and columns_valid and idf.min() > 0 and len(sizes) * intent_count <= MAX_WEIGHTS):
            raise ValueError("its tensors do not match each other or the number of intents")
        weights = np.zeros((len(sizes), intent_count), np.float32)
        weights[np.repeat(np.arange(len(sizes)), sizes), columns] = values
        return cls(hashes, idf, weights, stop_weight)


def _sum_rows(table: Floats, indices: Ints, values: Floats, offsets: Ints) -> Floats:
    """Multiply the CSR matrix (`values`, `indices`, `offsets`) by `table`."""
    return np.stack([values[start:end] @ table[indices[start:end]] for start, end in pairwise(offsets.tolist())])


def get_tensor(
    tensors: Mapping[str, NDArray[Any]], name: str, dtype: type, shape: Sequence[int | None]
) -> NDArray[Any]:
    """Return a tensor from a file, or raise ValueError unless it has `dtype` and `shape`. None matches any size."""
    tensor = tensors[name]
    if not tensor.size or not np.issubdtype(tensor.dtype, dtype) or not np.isfinite(tensor).all():
        raise ValueError(f"its tensor {name} is empty, not finite or of the wrong dtype")
    sizes = zip(shape, tensor.shape, strict=False)
    if tensor.ndim != len(shape) or any(expected not in (None, actual) for expected, actual in sizes):
        raise ValueError(f"its tensor {name} has the shape {tensor.shape}, which does not match the others")
    return tensor
