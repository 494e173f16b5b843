"""The embedding model, which `--encoder` adds: two classifiers on the embeddings of a sentence encoder."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from chatling.common.arrays import Floats
from chatling.inference.intents.word_model import get_tensor

KERNEL_SHARPNESS = 1.2


@dataclass(frozen=True)
class EmbeddingModel:
    """The fields' names are the keys of the saved tensors."""

    centre: Floats  # (width,) the mean embedding of unrelated questions
    centroids: Floats  # (intents, width)
    anchors: Floats  # (anchors, width) embeddings of training texts
    coefficients: Floats  # (anchors, intents)

    def score_embeddings(self, embeddings: Floats) -> tuple[Floats, Floats]:
        """(texts, intents) twice: the cosine with each centroid, and the score of a kernel ridge regression."""
        embeddings = normalize_rows(embeddings - self.centre)
        return embeddings @ self.centroids.T, compute_kernel(embeddings, self.anchors) @ self.coefficients

    @classmethod
    def load(cls, tensors: Mapping[str, NDArray[Any]], intent_count: int, width: int) -> Self:
        anchors = get_tensor(tensors, "anchors", np.float32, (None, width))
        return cls(
            get_tensor(tensors, "centre", np.float32, (width,)),
            get_tensor(tensors, "centroids", np.float32, (intent_count, width)),
            anchors,
            get_tensor(tensors, "coefficients", np.float32, (len(anchors), intent_count)),
        )


def compute_kernel(embeddings: Floats, anchors: Floats) -> Floats:
    """An exponential kernel, which is 0 for orthogonal embeddings and 1 for equal ones."""
    kernel: Floats = np.expm1(KERNEL_SHARPNESS * (embeddings @ anchors.T)) / np.float32(np.expm1(KERNEL_SHARPNESS))
    return kernel


def normalize_rows(vectors: Floats) -> Floats:
    normalized: Floats = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)
    return normalized
