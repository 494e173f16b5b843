"""Which conversations a run samples, and the loss weight of the user's tokens.

A short run sees only part of a large corpus. In repetitive data, such as bookings, conversations with rare tokens are
the most informative part. In varied data, uniform sampling is as good.
"""

import bz2
import math
from dataclasses import dataclass

import numpy as np

from chatling.common.arrays import Floats, Ints
from chatling.tokenizer import Tokenizer
from chatling.tokenizer.batch import Ids
from chatling.training.open.holdout import Pairs
from chatling.training.recipe import Job

SHORT_RUN_EPOCHS = 1.4
REPETITIVE_BITS_PER_BYTE = 2.3  # after compression. Task dialogues have about 1.9, and free conversation 2.7.
MIN_SAMPLED_FRACTION = 0.25


@dataclass(frozen=True)
class DataSamplingConfig:
    user_weight: float  # the loss weight of the user's tokens. The bot's have 1.
    user_epochs: float = math.inf  # after this many, that weight is 0
    sampled_fraction: float = 1.0  # of each shard's windows


def configure_data_sampling(job: Job, epochs: float, pairs: Pairs, tokenizer: Tokenizer) -> DataSamplingConfig:
    """The more the user's tokens resemble the bot's, the higher their weight."""
    user_weight = max(0.05, min(1, _compute_speaker_overlap(pairs, tokenizer) / 0.8) ** 5)
    if epochs >= SHORT_RUN_EPOCHS or job.start or job.text:
        return DataSamplingConfig(user_weight)
    is_repetitive = measure_compressed_bits(pairs) < REPETITIVE_BITS_PER_BYTE
    return DataSamplingConfig(
        user_weight,
        # With a low weight they help only early in the run, and omitting them saves a tenth of a step.
        user_epochs=epochs / 3 if user_weight < 0.3 else math.inf,
        sampled_fraction=max(epochs / SHORT_RUN_EPOCHS, MIN_SAMPLED_FRACTION) if is_repetitive else 1,
    )


def sample_windows(windows: list[Ids], token_counts: Floats, fraction: float, rng: np.random.Generator) -> Ints:
    """Return the indices of `fraction` of the windows, sampled with a preference for rare tokens."""
    idf = (token_counts + 5) ** -0.5
    scores = np.array([idf[ids].sum() / (len(ids) + 50) for ids in windows])  # the 50 penalizes short windows
    weights = (scores.argsort().argsort() + 1.0) ** 3  # by rank, since garbled text has unbounded scores
    return rng.choice(len(windows), max(1, round(fraction * len(windows))), replace=False, p=weights / weights.sum())


def measure_compressed_bits(pairs: Pairs) -> float:
    """Return the bits per byte of the replies under bzip2."""
    replies = "\n".join(reply for _, reply in pairs).encode()[:1_000_000]
    return 8 * len(bz2.compress(replies)) / len(replies)


def _compute_speaker_overlap(pairs: Pairs, tokenizer: Tokenizer) -> float:
    """Return the overlap of the user's and the bot's token distributions, from 0 to 1. Two peers have about 0.8."""
    ids, prompt_lengths, reply_lengths = tokenizer.encode_exchanges(pairs)
    turn_lengths = np.stack([prompt_lengths, reply_lengths], 1).ravel()
    is_reply = np.repeat(np.tile([False, True], len(pairs)), turn_lengths)
    distributions = []
    for speaker_ids in (ids[~is_reply], ids[is_reply]):
        counts = np.bincount(speaker_ids, minlength=tokenizer.vocab_size)
        counts[list(tokenizer.special_ids)] = 0
        distributions.append(counts / max(1, int(counts.sum())))
    return float(np.minimum(*distributions).sum())
