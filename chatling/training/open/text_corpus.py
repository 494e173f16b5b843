"""The rows of plain text: windows of one token stream, in which an end marker precedes each document."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from chatling.common.arrays import Ints
from chatling.common.errors import ChatlingError
from chatling.dialogues.plain_text import Passage
from chatling.tokenizer import Tokenizer
from chatling.tokenizer.batch import Ids
from chatling.training.batches import Row
from chatling.training.hyperparameters import Hyperparameters
from chatling.training.open.token_file import SHARD_STEPS, chunk_by_size, store_tokens

CHUNK_CHARACTERS = 1_000_000
SENTENCE_ENDS = tuple(end.encode() for end in ".!?。！？")


class TextCorpus:
    def __init__(
        self, passages: Iterable[Passage], tokenizer: Tokenizer, hyperparameters: Hyperparameters, held_out: float = 0
    ) -> None:
        """`held_out` is the fraction of the tokens that goes to `validation_rows`."""
        self.tokenizer, self.hyperparameters = tokenizer, hyperparameters
        self.context = hyperparameters.config.context
        self.validation_rows: list[Row] = []
        chunks = _encode_passages(passages, tokenizer)
        training_chunks = self._hold_out_blocks(chunks, held_out) if held_out else chunks
        self.tokens, self.token_counts = store_tokens(training_chunks, tokenizer.vocab_size)
        if len(self.tokens) < 2 * self.context:
            raise ChatlingError(
                f"The text has only {len(self.tokens):,} tokens, and at least {2 * self.context:,} are needed. "
                "To learn a language takes about 100,000 characters."
            )
        self.used_ids = np.flatnonzero(self.token_counts)
        token_bytes = [tokenizer.bytes_of(token) for token in range(tokenizer.vocab_size)]
        self.is_line_end = np.array([token.endswith(b"\n") for token in token_bytes])
        self.is_line_end[tokenizer.eos_id] = True
        self.is_sentence_end = np.array([token.endswith(SENTENCE_ENDS) for token in token_bytes])

    def _hold_out_blocks(self, chunks: Iterator[Ids], fraction: float) -> Iterator[Ids]:
        """Move evenly spaced blocks of `context` tokens to the validation split, and yield the rest."""
        interval, offset = round(1 / fraction), 0
        for ids in chunks:
            blocks = (offset + np.arange(len(ids))) // self.context
            is_held_out = blocks % interval == min(interval - 1, 10)
            self.validation_rows += [self._make_row(ids[blocks == block]) for block in np.unique(blocks[is_held_out])]
            offset += len(ids)
            yield ids[~is_held_out]

    def generate_shard(self, shard_index: int) -> list[Row]:
        """Each epoch cuts the text at a random offset, shuffles the windows, and partitions them into shards."""
        shard_count = max(1, len(self.tokens) // (SHARD_STEPS * self.hyperparameters.batch_tokens))
        epoch, index_in_epoch = divmod(shard_index, shard_count)
        rng = np.random.default_rng([self.hyperparameters.seed, epoch])
        window_indices = rng.permutation(len(self.tokens) // self.context + 1)[index_in_epoch::shard_count]
        starts = map(self._align_start, (window_indices * self.context - rng.integers(self.context)).tolist())
        return [self._make_row(self.tokens[start : start + self.context]) for start in starts]

    def _align_start(self, start: int) -> int:
        """Move back to the start of a line or else of a sentence, where a prompt would begin, if there is one near."""
        start = min(max(start, 1), len(self.tokens) - self.context)
        lookback_start = max(0, start - self.context // 2)
        for is_end in (self.is_line_end, self.is_sentence_end):
            if len(end_indices := np.flatnonzero(is_end[self.tokens[lookback_start:start]])):
                return int(lookback_start + end_indices[-1] + 1)
        return start

    def _make_row(self, ids: Ids | Ints) -> Row:
        """Every row starts with the end marker, as a document and a prompt do."""
        loss_mask = np.ones(len(ids) + 1, np.float32)
        loss_mask[0] = 0
        return Row(np.concatenate([[self.tokenizer.eos_id], ids], dtype=np.int64), loss_mask)


def _encode_passages(passages: Iterable[Passage], tokenizer: Tokenizer) -> Iterator[Ids]:
    for chunk in chunk_by_size(passages, lambda passage: len(passage.text), CHUNK_CHARACTERS):
        parts: list[list[int]] = []
        for passage, ids in zip(chunk, tokenizer.encode_texts([passage.text for passage in chunk]), strict=True):
            parts += [[tokenizer.eos_id], ids] if passage.starts_document else [ids]
        yield np.fromiter(chain.from_iterable(parts), np.int32)
