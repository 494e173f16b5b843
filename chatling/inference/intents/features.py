"""Hashed features of a text: its words, stems, character n-grams, word pairs and thesaurus groups."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

import numpy as np

from chatling.common.arrays import Floats, Ints
from chatling.common.text import split_words
from chatling.inference.intents.english import STOP_WORDS
from chatling.inference.intents.thesaurus import SENSES

# The weight of each kind of feature. Saved classifiers depend on them.
WORD_WEIGHT = 0.6
STEM_WEIGHT = 0.7  # the first four characters of a word
NGRAM_WEIGHT = 0.5  # two, three or four characters
BIGRAM_WEIGHT = 0.65  # two adjacent words
SKIPGRAM_WEIGHT = 0.4  # two stems, in either order, at most MAX_SKIP words apart
GROUP_WEIGHT = 1.5  # a thesaurus group
STOP_TERM_WEIGHT = 0.1  # a stop word among the terms

MAX_SKIP = 4
BOUNDARY = 1  # the hash of the word before a text's first, and of the word after its last
MAX_WORD_LENGTH = 32  # n-grams come from this many characters, and longer words are not cached


class Features(NamedTuple):
    """A sparse matrix: text `rows[n]` has the feature `hashes[n]`. Rows are sorted, and every text has a feature."""

    rows: Ints
    hashes: Ints
    weights: Floats

    @property
    def offsets(self) -> Ints:
        """The features of text n are offsets[n]:offsets[n + 1]."""
        return np.searchsorted(self.rows, np.arange(self.rows[-1] + 2))

    def select_entries(self, indices: Ints) -> Features:
        return Features(self.rows[indices], self.hashes[indices], self.weights[indices])


def extract_features(texts: Sequence[str], stop_weight: float | None) -> tuple[Features, Features]:
    """Return all the features of `texts`, and their terms: for each word, its thesaurus group or else its stem.

    `stop_weight` scales the features of a stop word. None turns off the English stop words and the thesaurus.
    """
    words_by_text = [split_words(text) for text in texts]
    rows = np.repeat(np.arange(len(texts)), [len(words) for words in words_by_text])  # (words,)
    all_words = [word for words in words_by_text for word in words]
    is_stop_word = np.array([word in STOP_WORDS for word in all_words])
    scales = np.where(is_stop_word, stop_weight or 1, 1).astype(np.float32)

    # The features within each word. The first two are the word and its stem.
    hashes_by_word = [
        _hash_short_word(word) if len(word) <= MAX_WORD_LENGTH else _hash_word(word) for word in all_words
    ]
    sizes = np.array([len(hashes) for hashes in hashes_by_word])
    hashes = np.concatenate(hashes_by_word)
    starts = np.cumsum(sizes) - sizes
    weights = np.full(len(hashes), NGRAM_WEIGHT, np.float32)
    weights[starts] = WORD_WEIGHT
    weights[starts + 1] = STEM_WEIGHT
    subwords = Features(np.repeat(rows, sizes), hashes, weights * np.repeat(scales, sizes))

    stems = Features(rows, hashes[starts + 1], scales)
    parts = [subwords, *_make_bigrams(Features(rows, hashes[starts], scales)), *_make_skipgrams(stems)]
    if stop_weight is None:
        return _merge_features(parts), _merge_features([stems])

    groups = np.array([crc32(f"group {SENSES[word].group}".encode()) if word in SENSES else 0 for word in all_words])
    parts.append(Features(rows, groups, GROUP_WEIGHT * scales).select_entries(np.flatnonzero(groups)))
    term_weights = np.where(is_stop_word, STOP_TERM_WEIGHT, np.float32(1))
    terms = Features(rows, np.where(groups, groups, stems.hashes), term_weights)
    return _merge_features(parts), _merge_features([terms])


def _hash_word(word: str) -> Ints:
    """Hash the word, its stem and its character n-grams. A typo leaves most of the n-grams intact."""
    padded = f" {word} "[:MAX_WORD_LENGTH]
    ngrams = [padded[start : start + size] for size in (2, 3, 4) for start in range(len(padded) - size + 1)]
    return np.array([crc32(name.encode()) for name in (f"word {word}", f"stem {word[:4]}", *ngrams)])


_hash_short_word = lru_cache(maxsize=2**15)(_hash_word)


def _make_bigrams(words: Features) -> list[Features]:
    """Pair each word with the previous one, and each text's last word with the boundary."""
    is_first = np.diff(words.rows, prepend=-1) != 0
    previous_hashes = np.where(is_first, BOUNDARY, np.roll(words.hashes, 1))
    previous = Features(words.rows, previous_hashes, np.where(is_first, 1, np.roll(words.weights, 1)))
    last = words.select_entries(np.flatnonzero(np.roll(is_first, -1)))
    end = Features(last.rows, np.full_like(last.hashes, BOUNDARY), np.ones_like(last.weights))
    return [_pair_features(previous, words, BIGRAM_WEIGHT), _pair_features(last, end, BIGRAM_WEIGHT)]


def _make_skipgrams(stems: Features) -> list[Features]:
    skipgrams = []
    for skip in range(1, MAX_SKIP + 1):
        indices = np.flatnonzero(stems.rows[skip:] == stems.rows[:-skip])  # both words are in the same text
        left, right = stems.select_entries(indices), stems.select_entries(indices + skip)
        lower = left._replace(hashes=np.minimum(left.hashes, right.hashes))
        higher = right._replace(hashes=np.maximum(left.hashes, right.hashes))
        skipgrams.append(_pair_features(lower, higher, SKIPGRAM_WEIGHT))
    return skipgrams


def _pair_features(first: Features, second: Features, weight: float) -> Features:
    hashes = (first.hashes * 1_000_003 + second.hashes * 7919) % 2**32
    return Features(first.rows, hashes, weight * np.sqrt(first.weights * second.weights))


def _merge_features(parts: Sequence[Features]) -> Features:
    """Concatenate `parts`, sort them by row, and keep each feature once in a row."""
    merged = Features(*map(np.concatenate, zip(*parts, strict=True)))
    _, indices = np.unique(merged.rows * 2**32 + merged.hashes, return_index=True)
    return merged.select_entries(indices)
