"""The rows of open conversation: windows of consecutive exchanges that fit the context."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import numpy as np

from chatling.common.arrays import Ints
from chatling.common.messages import split_exchanges
from chatling.tokenizer import Tokenizer
from chatling.tokenizer.batch import Ids
from chatling.tokenizer.chat import Exchange
from chatling.training.batches import Row
from chatling.training.data import MAX_CACHED_CHARACTERS
from chatling.training.hyperparameters import Hyperparameters
from chatling.training.open.data_sampling import DataSamplingConfig, sample_windows
from chatling.training.open.holdout import Pairs, count_characters
from chatling.training.open.token_file import SHARD_STEPS, chunk_by_size, store_tokens
from chatling.training.recipe import Job

MAX_PROCESSES = 6  # one reading process cannot supply more
CHUNK_EXCHANGES = 150_000  # large, since each distinct word is encoded once per chunk
PARALLEL_CHUNK_EXCHANGES = 15_000


class Corpus:
    def __init__(
        self,
        job: Job,
        segments: Iterable[Pairs],
        tokenizer: Tokenizer,
        hyperparameters: Hyperparameters,
        sampling: DataSamplingConfig,
    ) -> None:
        """`segments` is the training split of the job's data."""
        self.tokenizer, self.hyperparameters, self.sampling = tokenizer, hyperparameters, sampling
        self.correction_interval = 1 if job.teaching else 50  # rows
        self.max_window_tokens = hyperparameters.config.context - len(tokenizer.chat.begin)
        is_parallel = job.data.character_count > MAX_CACHED_CHARACTERS  # for less, starting processes costs more
        exchange_counts: list[int] = []  # per segment
        turn_lengths: list[Ids] = []

        def iterate_chunks() -> Iterator[Pairs]:
            all_segments = chain(segments, map(split_exchanges, job.corrections))
            chunk_size = PARALLEL_CHUNK_EXCHANGES if is_parallel else CHUNK_EXCHANGES
            for chunk in chunk_by_size(all_segments, lambda s: len(s) + count_characters(s) // 200, chunk_size):
                exchange_counts.extend(map(len, chunk))
                yield [pair for segment in chunk for pair in segment]

        def iterate_ids() -> Iterator[Ids]:
            for ids, prompt_lengths, reply_lengths in _encode_chunks(tokenizer, iterate_chunks(), is_parallel):
                turn_lengths.append(np.stack([prompt_lengths, reply_lengths], 1))
                yield ids

        self.tokens, self.token_counts = store_tokens(iterate_ids(), tokenizer.vocab_size)
        self.used_ids = np.union1d(np.flatnonzero(self.token_counts), np.array(tokenizer.chat.begin, np.int64))
        # Exchange n is tokens[offsets[2n] : offsets[2n + 2]], and its reply starts at offsets[2n + 1].
        self.offsets = np.concatenate([[0], np.cumsum(np.concatenate(turn_lengths), dtype=np.int64)])
        windows, segment_indices = self._find_windows(np.cumsum([0, *exchange_counts]))
        is_correction = segment_indices >= len(exchange_counts) - len(job.corrections)
        self.windows, self.correction_windows = windows[~is_correction], windows[is_correction]
        self.split_count = int((np.bincount(segment_indices) > 1).sum())
        self.truncated_count = int((np.diff(self.offsets[::2]) > self.max_window_tokens).sum())

    def _find_windows(self, segment_bounds: Ints) -> tuple[Ints, Ints]:
        """Return each window's (first exchange, last exchange + 1), and the index of its segment."""
        exchange_offsets = np.ascontiguousarray(self.offsets[::2])
        windows = []
        indices, starts = np.arange(len(segment_bounds) - 1), segment_bounds[:-1]
        while len(indices):  # each iteration takes the next window of every unfinished segment
            segment_ends = segment_bounds[indices + 1]
            ends = np.searchsorted(exchange_offsets, exchange_offsets[starts] + self.max_window_tokens, "right") - 1
            ends = ends.clip(starts + 1, segment_ends)
            windows.append(np.stack([starts, ends, indices], 1))
            indices, starts = indices[ends < segment_ends], ends[ends < segment_ends]
        table = np.concatenate(windows)
        return table[:, :2], table[:, 2]

    def get_exchanges(self, window: Ints) -> list[Exchange]:
        start, end = window
        turns = [self.tokens[a:b] for a, b in pairwise(self.offsets[2 * start : 2 * end + 1].tolist())]
        return list(map(Exchange, turns[::2], turns[1::2], strict=True))

    def make_row(self, exchanges: list[Exchange], user_weight: float) -> Row:
        chat = self.tokenizer.chat
        return Row(*chat.render_exchanges(chat.truncate(exchanges, self.hyperparameters.config.context), user_weight))

    def generate_shard(self, shard_index: int) -> list[Row]:
        """Each epoch shuffles the windows, and partitions them into shards."""
        seed, sampled_fraction = self.hyperparameters.seed, self.sampling.sampled_fraction
        shard_tokens = SHARD_STEPS * self.hyperparameters.batch_tokens
        shard_count = max(1, int(sampled_fraction * len(self.tokens) / shard_tokens))
        epoch, index_in_epoch = divmod(shard_index, shard_count)
        order = np.random.default_rng([seed, epoch]).permutation(len(self.windows))
        windows = self.windows[order[index_in_epoch::shard_count]]
        rng = np.random.default_rng([seed, shard_index])
        if sampled_fraction < 1:
            window_ids = [self.tokens[start:end] for start, end in self.offsets[2 * windows]]
            windows = windows[sample_windows(window_ids, self.token_counts, sampled_fraction, rng)]
        conversations = [self.get_exchanges(window) for window in windows]
        if len(self.correction_windows):
            for exchanges in conversations[:: self.correction_interval]:
                self._insert_correction(exchanges, rng)
        elapsed_epochs = sampled_fraction * shard_index / shard_count
        user_weight = self.sampling.user_weight if elapsed_epochs < self.sampling.user_epochs else 0
        return [self.make_row(exchanges, user_weight) for exchanges in conversations]

    def _insert_correction(self, exchanges: list[Exchange], rng: np.random.Generator) -> None:
        """Insert one at the start or at a random index, and drop the later exchanges that no longer fit."""
        correction = self.get_exchanges(rng.choice(self.correction_windows))
        index = int(rng.integers(len(exchanges) + 1)) if rng.random() < 0.5 else 0
        exchanges[index:index] = correction
        while len(exchanges) > index + len(correction) and sum(e.size for e in exchanges) > self.max_window_tokens:
            exchanges.pop()


def _encode_chunks(tokenizer: Tokenizer, chunks: Iterator[Pairs], is_parallel: bool) -> Iterator[tuple[Ids, Ids, Ids]]:
    """With `is_parallel`, worker processes tokenize while this one reads."""
    if not is_parallel:
        yield from map(tokenizer.encode_exchanges, chunks)
        return
    from joblib import Parallel, cpu_count, delayed

    pool = Parallel(min(cpu_count(), MAX_PROCESSES), return_as="generator", batch_size=1, idle_worker_timeout=5)
    yield from pool(map(delayed(tokenizer.encode_exchanges), chunks))
