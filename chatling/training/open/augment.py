"""Subword regularization: split random tokens in two, so that each epoch has a different segmentation.

This also teaches the model how words are spelled, which helps with unseen words.
"""

import numpy as np

from chatling.tokenizer import Tokenizer, bpe
from chatling.training.batches import Row
from chatling.training.sampled_softmax import LARGE_VOCAB_SIZE

NO_SPLIT = -1


def create_token_splitter(tokenizer: Tokenizer, is_fine_tuning: bool) -> TokenSplitter | None:
    # The classic tokenizer has no subwords, and in a large vocabulary those that the data lacks are not trained.
    if tokenizer.kind == "classic" or tokenizer.vocab_size > LARGE_VOCAB_SIZE:
        return None
    return TokenSplitter(tokenizer, probability=0.15 if is_fine_tuning else 0.3)


class TokenSplitter:
    def __init__(self, tokenizer: Tokenizer, probability: float) -> None:
        self.probability = probability
        # For each token, two that spell it. Of several pairs, the one with the lowest ids, which are the most frequent.
        self.halves = np.full((tokenizer.vocab_size, 2), NO_SPLIT, np.int64)
        ids = {token: index for token, index in tokenizer.token_to_id.items() if index not in tokenizer.special_ids}
        merges = sorted(bpe.find_merges(list(ids)), key=lambda pair: max(ids[pair[0]], ids[pair[1]]))
        for left, right in reversed(merges):
            self.halves[ids[left + right]] = ids[left], ids[right]

    def __call__(self, rows: list[Row], strength: float, rng: np.random.Generator) -> list[Row]:
        split_rows = [self._split_row(row, self.probability * strength, rng) for row in rows]
        # Rows are padded to the longest. Truncating them to their mean length avoids most of that padding.
        mean_length = sum(len(row.ids) for row in split_rows) // len(split_rows)
        length = max(mean_length, *(len(row.ids) for row in rows))
        return [Row(row.ids[:length], row.loss_mask[:length]) for row in split_rows]

    def _split_row(self, row: Row, probability: float, rng: np.random.Generator) -> Row:
        halves = self.halves[row.ids]
        is_split = (rng.random(len(row.ids)) < probability) & (halves[:, 0] != NO_SPLIT)
        repeats = np.where(is_split, 2, 1)
        ids = np.repeat(row.ids, repeats)
        ids[np.repeat(is_split, repeats)] = halves[is_split].ravel()
        return Row(ids, np.repeat(row.loss_mask, repeats))
