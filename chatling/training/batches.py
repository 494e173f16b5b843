"""Collate rows of token ids into the tensors of a training step."""

from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from chatling.common.arrays import Floats, Ints
from chatling.training.sampled_softmax import Vocabulary


class Row(NamedTuple):
    """One training sequence, no longer than the context."""

    ids: Ints
    loss_mask: Floats  # each id's weight in the loss
    extra: Any = None  # labels for the recipe's auxiliary loss


class RowSource(Protocol):
    token_counts: Floats  # (vocabulary,) each token's frequency as a target
    used_ids: Ints  # the tokens that occur in the data

    def generate_shard(self, shard_index: int) -> list[Row]:
        """Return the rows for a few dozen steps. They depend only on `shard_index`, so that a run can be resumed."""


class Batch(NamedTuple):
    ids: Tensor  # (B, T)
    output_indices: Tensor  # (N,) the positions, of B × T, that have a target
    targets: Tensor  # (N,) their next tokens, as indices into `candidates`
    loss_mask: Tensor  # (N,) their weights in the loss
    candidates: Tensor  # (M,) the tokens in the sampled softmax
    logit_offsets: Tensor  # (M,) the sampling correction for their logits


def bucket_by_length(rows: list[Row], token_count: int, rng: np.random.Generator) -> list[list[Row]]:
    """Group rows of similar length, to minimize padding, into shuffled buckets of about `token_count` tokens."""
    rows = sorted(rows, key=lambda row: -len(row.ids))
    buckets, start = [], 0
    while start < len(rows):
        row_count = max(1, round(token_count / _get_padded_length([rows[start]])))
        buckets.append(rows[start : start + row_count])
        start += row_count
    return [buckets[index] for index in rng.permutation(len(buckets))]


def make_batch(
    rows: list[Row], vocabulary: Vocabulary, candidate_count: int, token_dropout: float, rng: np.random.Generator
) -> Batch:
    B, T = len(rows), _get_padded_length(rows)
    ids = np.zeros((B, T + 1), np.int64)
    loss_mask = np.zeros((B, T + 1), np.float32)
    for index, row in enumerate(rows):
        ids[index, : len(row.ids)] = row.ids
        loss_mask[index, : len(row.ids)] = row.loss_mask
    ids = vocabulary.trained_ids[ids]

    # The targets are the inputs, shifted by one position.
    inputs = ids[:, :-1].copy()
    targets, target_weights = ids[:, 1:].ravel(), loss_mask[:, 1:].ravel()
    if token_dropout:
        inputs[rng.random((B, T)) < token_dropout] = vocabulary.pad_id

    positions = np.flatnonzero(target_weights)
    candidates, logit_offsets = vocabulary.sample_candidates(targets[positions], candidate_count, rng)
    return Batch(
        ids=torch.from_numpy(inputs),
        output_indices=pad_to_multiple(positions, 64),
        targets=pad_to_multiple(candidates.searchsorted(targets[positions]), 64),
        loss_mask=pad_to_multiple(target_weights[positions], 64),  # the padding has weight 0
        candidates=torch.from_numpy(candidates),
        logit_offsets=torch.from_numpy(logit_offsets),
    )


def _get_padded_length(rows: list[Row]) -> int:
    """Sizes are rounded up so that shapes recur: the CPU's matrix library compiles a kernel for each new shape."""
    length = max(len(row.ids) for row in rows) - 1
    return round_up(length, 1 if length < 12 else 4 if length < 48 else 16)


def pad_to_multiple(array: NDArray[Any], multiple: int) -> Tensor:
    padded = np.zeros((round_up(len(array), multiple), *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return torch.from_numpy(padded)


def round_up(number: int, multiple: int) -> int:
    return (number + multiple - 1) // multiple * multiple
