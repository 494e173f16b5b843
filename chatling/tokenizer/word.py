"""The default kind: whole words, then pieces for the words that it lacks, then bytes for anything else."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from tokenizers import Tokenizer as Backend

from chatling.common.errors import ChatlingError
from chatling.common.text import UNSPACED
from chatling.tokenizer import bpe
from chatling.tokenizer.template import SPECIAL_TOKENS, ChatFormat

# A word's token includes its leading space. A question gets one too, so its first word is the same token as elsewhere.
FORMAT = ChatFormat(before_question=" ")
DEFAULT_SIZE = 8192
MAX_WORD_LENGTH = 48
PIECES_ONLY = range(100, 1500)  # with this many free entries, pieces alone scored 1 to 3% better than words and pieces
PIECE_FRACTION = 1 / 3  # when not every word fits; 0.3 to 0.4 gave the fewest tokens on held-out chats

UNSPACED_RUN = f"([{UNSPACED}]+)"  # compiling it takes milliseconds, which chat startup should not pay


def build_backend(texts: Sequence[str], vocab_size: int | None) -> Backend:
    size = DEFAULT_SIZE if vocab_size is None else vocab_size
    tokens = dict.fromkeys([*SPECIAL_TOKENS, *bpe.BYTES])  # an ordered set
    if size < len(tokens):
        raise ChatlingError(f"A word vocabulary needs at least {len(tokens)} entries (bytes and markers), not {size}.")
    words, unspaced_runs = _count_words(texts)

    # Characters come first, so that BPE completes each one before merging it with the next.
    tokens |= _select_characters(words + unspaced_runs, tokens, (size - len(tokens)) * 7 // 8)

    # A run of an unspaced script is a clause, not a word. Only its frequent short substrings recur in new text.
    unspaced_fraction = _count_bytes(unspaced_runs) / max(1, _count_bytes(unspaced_runs) + _count_bytes(words))
    parts = bpe.learn_pieces(unspaced_runs, int((size - len(tokens)) * unspaced_fraction), min_count=8, max_length=4)
    tokens |= _escape_texts(parts)

    words = Counter({word: n for word, n in words.items() if _escape_text(word) not in tokens})
    free_count = size - len(tokens)
    if len(words) <= free_count * 7 // 8:  # every word fits: learn the stems and endings that different words share
        pieces = bpe.learn_pieces(dict.fromkeys(words, 1), free_count - len(words))
    elif free_count in PIECES_ONLY:  # plain BPE, with damped counts, which favours pieces that many words share
        pieces = bpe.learn_pieces({word: round(count**0.6) for word, count in words.items()}, free_count)
    else:  # the most frequent words get their own tokens, so pieces are learnt from the rest
        limit = int(free_count * PIECE_FRACTION)
        pieces = bpe.learn_pieces(dict(words.most_common()[free_count - limit :]), limit)
    tokens |= _escape_texts(pieces)
    tokens |= _escape_texts(_select_words(words, list(tokens), size - len(tokens)))
    return bpe.build_byte_level_backend(list(tokens), SPECIAL_TOKENS)


def add_words(old_tokens: list[str], texts: Sequence[str], limit: int) -> Backend:
    tokens = dict.fromkeys(old_tokens)
    size = len(tokens) + limit
    words, unspaced_runs = _count_words(texts)
    tokens |= _select_characters(unspaced_runs, tokens, limit)
    tokens |= _escape_texts(_select_words(words, list(tokens), size - len(tokens)))
    return bpe.build_byte_level_backend(list(tokens), SPECIAL_TOKENS)


def remove_words(old_tokens: list[str], words: Iterable[str]) -> Backend:
    removed = _escape_texts(prefix + word for word in words for prefix in ("", " ")).keys() - set(bpe.BYTES)
    tokens = [_escape_text(f"\0{index}") if token in removed else token for index, token in enumerate(old_tokens)]
    return bpe.build_byte_level_backend(tokens, SPECIAL_TOKENS)


def _count_words(texts: Sequence[str]) -> tuple[Counter[str], Counter[str]]:
    """Count the words, and the runs of scripts that have no spaces."""
    words: Counter[str] = Counter()
    unspaced_runs: Counter[str] = Counter()
    split_runs = re.compile(UNSPACED_RUN).split
    for segment, count in bpe.count_pretokens(texts).items():
        for n, part in enumerate(split_runs(segment)):
            if n % 2:
                unspaced_runs[part] += count
            elif 0 < len(part) <= MAX_WORD_LENGTH:
                words[part] += count
    return words, unspaced_runs


def _select_characters(counts: Counter[str], known: dict[str, None], limit: int) -> dict[str, None]:
    """Up to `limit` tokens that build the most frequent multi-byte characters, one byte at a time."""
    character_counts: Counter[str] = Counter()
    for text, count in counts.items():
        if not text.isascii():
            for character in text:
                character_counts[character] += count
    tokens: dict[str, None] = {}
    for character, _ in character_counts.most_common():
        escaped = _escape_text(character)
        prefixes = [escaped[:length] for length in range(2, len(escaped) + 1)]
        prefixes = [prefix for prefix in prefixes if prefix not in known and prefix not in tokens]
        if len(tokens) + len(prefixes) <= limit:
            tokens |= dict.fromkeys(prefixes)
    return tokens


def _select_words(words: Counter[str], tokens: list[str], limit: int) -> list[str]:
    """The `limit` words that save the most tokens when each is one token."""
    encodings = bpe.build_byte_level_backend(tokens, SPECIAL_TOKENS).encode_batch_fast(list(words))
    savings = Counter({word: n * (len(ids) - 1) for (word, n), ids in zip(words.items(), encodings, strict=True)})
    known = set(tokens)
    return [word for word, _ in savings.most_common() if _escape_text(word) not in known][:limit]


def _count_bytes(counts: Counter[str]) -> int:
    return sum(len(text.encode()) * count for text, count in counts.items())


def _escape_text(text: str) -> str:
    return bpe.escape_bytes(text.encode())


def _escape_texts(texts: Iterable[str]) -> dict[str, None]:
    return dict.fromkeys(map(_escape_text, texts))
