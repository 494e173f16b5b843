"""Encode a whole data set quickly, by encoding each unique word once."""

from array import array
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from chatling.tokenizer.chat import ChatIds

type Ids = NDArray[np.int32]


def encode_exchanges(
    texts: Sequence[str],
    chat: ChatIds,
    split_text: Callable[[str], list[str]],
    encode: Callable[[list[str]], list[list[int]]],
) -> tuple[Ids, Ids, Ids]:
    """`texts` is question, reply, question, ...; `split_text` splits one at the spaces that no token spans."""
    # Ids are packed as int32 bytes, since joining bytes is much faster than concatenating many small arrays.
    encode_first_word = cache(lambda word: _pack_ids(encode([word])[0]))
    encode_later_word = cache(lambda word: _pack_ids(encode([" " + word])[0]))
    question_markers, reply_markers = (_pack_ids(chat.user), _pack_ids(chat.bot)), (b"", _pack_ids([chat.end]))
    parts = []
    for index, text in enumerate(texts):
        first_word, *later_words = split_text(text)
        prefix, suffix = reply_markers if index % 2 else question_markers
        parts.append(b"".join([prefix, encode_first_word(first_word), *map(encode_later_word, later_words), suffix]))
    lengths = np.fromiter(map(len, parts), np.int32) // 4
    return np.frombuffer(bytearray().join(parts), np.int32), lengths[::2], lengths[1::2]


def _pack_ids(ids: Sequence[int]) -> bytes:
    return array("i", ids).tobytes()
