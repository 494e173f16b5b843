"""Sampled softmax: compute the logits of a subset of the vocabulary. All of them would take half of a step."""

import numpy as np

from chatling.common.arrays import Floats, Ints

LARGE_VOCAB_SIZE = 12_000


class Vocabulary:
    """The tokens that have a row in the embedding and the head during training.

    In a large vocabulary, such as Llama 3's, all tokens that the data lacks share one row. The model is then trained
    on `trained_ids`, which differ from the tokenizer's ids.
    """

    def __init__(self, token_counts: Floats, used_ids: Ints, pad_id: int) -> None:
        all_ids = np.arange(len(token_counts))
        unused_ids = np.setdiff1d(all_ids, used_ids) if len(all_ids) > LARGE_VOCAB_SIZE else all_ids[:0]
        shared_id, merged_ids = unused_ids[:1], unused_ids[1:]
        self.token_ids = np.setdiff1d(all_ids, merged_ids)  # trained id -> tokenizer id
        self.trained_ids = np.searchsorted(self.token_ids, all_ids)  # tokenizer id -> trained id
        self.trained_ids[merged_ids] = self.trained_ids[shared_id]
        self.multiplicities = np.bincount(self.trained_ids)  # trained id -> the number of tokens that share it
        self.pad_id = self.trained_ids[pad_id]
        self.set_counts(token_counts)

    def __len__(self) -> int:
        return len(self.token_ids)

    def set_counts(self, token_counts: Floats) -> None:
        smoothed_counts = token_counts[self.token_ids] + 0.1
        self.frequencies = smoothed_counts / smoothed_counts.sum()
        self.sampling_weights = np.sqrt(smoothed_counts * self.multiplicities)

    def sample_candidates(self, targets: Ints, size: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Return about `size` sorted ids, which are all `targets` and sampled negatives, and their logit offsets.

        An offset is −log of the id's inclusion probability, so that the softmax's denominator is unbiased.
        """
        if size < len(self):  # allow for the targets and 129 to 256 negatives, in a multiple of 128
            size = max(size, len(np.unique(targets)) // 128 * 128 + 256)
        if size >= len(self):
            return np.arange(len(self)), np.log(self.multiplicities).astype(np.float32)
        # Priority sampling: each token draws a key, and those below the (size + 1)th smallest key are sampled.
        keys = rng.random(len(self)) / self.sampling_weights
        keys[targets] = 0
        order = np.argpartition(keys, size)
        candidates = np.sort(order[:size])
        # A token is included if it is sampled, or if it is a target.
        sampled_probabilities = np.minimum(1, keys[order[size]] * self.sampling_weights[candidates])
        no_target_probabilities = np.exp(-len(targets) * self.frequencies[candidates])
        inclusion_probabilities = 1 - no_target_probabilities * (1 - sampled_probabilities)
        return candidates, np.log(self.multiplicities[candidates] / inclusion_probabilities).astype(np.float32)
