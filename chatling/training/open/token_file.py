"""Tokenize in chunks into a memory-mapped temporary file, so that a corpus can be larger than memory."""

import tempfile
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from chatling.common.arrays import Floats
from chatling.common.errors import ChatlingError
from chatling.tokenizer.batch import Ids

SHARD_STEPS = 50  # a corpus generates the rows for this many steps at once


def chunk_by_size[T](items: Iterable[T], get_size: Callable[[T], int], chunk_size: int) -> Iterator[list[T]]:
    chunk, size = [], 0
    for item in items:
        chunk.append(item)
        size += get_size(item)
        if size >= chunk_size:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def store_tokens(chunks: Iterable[Ids], vocab_size: int) -> tuple[Ids, Floats]:
    """Return the concatenated ids, and each token's count."""
    token_counts = np.zeros(vocab_size, np.float32)
    try:
        with tempfile.TemporaryFile() as file:
            for ids in chunks:
                file.write(ids.data)
                token_counts += np.bincount(ids, minlength=vocab_size)
            file.flush()
            return np.asarray(np.memmap(file, np.int32, "r")), token_counts  # the mapping outlives the descriptor
    except OSError as error:
        raise ChatlingError(
            f"Cannot store the tokens in {tempfile.gettempdir()}: {error.strerror}. Free some space, or set TMPDIR."
        ) from error
