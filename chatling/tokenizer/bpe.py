"""Byte-pair encoding (BPE): what the word, sentencepiece, tiktoken and byte kinds have in common.

BPE starts from single symbols and repeatedly merges the adjacent pair that forms the lowest-ranked token.
So a ranked list of tokens defines a tokenizer, and the kinds differ in how they produce that list.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from tokenizers import AddedToken, Regex, decoders, models, pre_tokenizers, trainers
from tokenizers import Tokenizer as Backend

# Llama-3's pre-tokenizer splits text into words, numbers of up to three digits, punctuation and white space.
# No token spans two matches. llama.cpp accepts no custom pattern, and has this one built in as "llama-bpe".
PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

_SPACE_AFTER_TEXT = re.compile(r" (?<=\S )")

# tokenizer.json escapes each byte as one printable character: itself if it is printable, else the next from U+0100.
_INVISIBLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_ESCAPES = {byte: 0x100 + n for n, byte in enumerate(_INVISIBLE)}
_UNESCAPES = {letter: byte for byte, letter in _ESCAPES.items()}


def escape_bytes(data: bytes) -> str:
    return data.decode("latin-1").translate(_ESCAPES)


def unescape_token(token: str) -> bytes:
    return token.translate(_UNESCAPES).encode("latin-1")


BYTES = [escape_bytes(bytes([byte])) for byte in range(256)]


def count_pretokens(texts: Iterable[str]) -> Counter[str]:
    """Count the matches of PATTERN."""
    split = pre_tokenizers.Split(Regex(PATTERN), "isolated").pre_tokenize_str
    chunks: Counter[str] = Counter()
    for text in texts:
        first, *rest = split_at_spaces(text)
        chunks.update([first, *map(" ".__add__, rest)])
    words: Counter[str] = Counter()
    for chunk, count in chunks.items():
        for word, _ in split(chunk):
            words[word] += count
    return words


def split_at_spaces(text: str) -> list[str]:
    """Split at spaces that no token can span, so that a repeated word is processed once."""
    if text.isprintable() and "  " not in text:  # no white space but single spaces: the common case
        return text.split(" ")
    return _SPACE_AFTER_TEXT.split(text)


def learn_pieces(counts: Mapping[str, int], limit: int, min_count: int = 2, max_length: int = 16) -> list[str]:
    """Up to `limit` pieces of these words, learnt by repeatedly merging the most frequent adjacent pair."""
    alphabet_size = len(set("".join(counts)))
    trainer = trainers.BpeTrainer(
        vocab_size=alphabet_size + limit, min_frequency=min_count, max_token_length=max_length + 1, show_progress=False
    )
    learner = Backend(models.BPE())
    # The trainer accepts only text, so each word is repeated `count` times. NUL is too rare to need pieces.
    # Its time is quadratic in a word's length, so long words are truncated.
    learner.pre_tokenizer = pre_tokenizers.CharDelimiterSplit("\0")
    learner.train_from_iterator([(word[:1000] + "\0") * count for word, count in counts.items()], trainer)
    return [token for token in list_tokens(learner) if len(token) > 1][:limit]


def find_merges(tokens: Sequence[str]) -> list[tuple[str, str]]:
    """Every pair of tokens that concatenates to another token, in order of that token's rank."""
    rank = {token: n for n, token in enumerate(tokens)}
    merges = []
    for token in tokens:
        halves = [(token[:n], token[n:]) for n in range(1, len(token)) if token[:n] in rank and token[n:] in rank]
        merges += sorted(halves, key=lambda pair: rank[pair[0]]) if len(halves) > 1 else halves
    return merges


def build_byte_level_backend(tokens: Sequence[str], special: Sequence[str]) -> Backend:
    """A tokenizer over UTF-8 bytes, which can encode any text. Special tokens not in `tokens` come last."""
    vocab = {token: n for n, token in enumerate(tokens)}
    merges = find_merges([token for token in tokens if token not in special] if special[0] in vocab else tokens)
    # ignore_merges: a word that is in the list is one token, even if no chain of merges leads to it.
    backend = Backend(models.BPE(vocab, merges, ignore_merges=True))
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(PATTERN), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    backend.decoder = decoders.ByteLevel()
    return register_special_tokens(backend, special)


def register_special_tokens(backend: Backend, special: Iterable[str]) -> Backend:
    backend.add_special_tokens([AddedToken(token, special=True, normalized=False) for token in special])
    return backend


def list_tokens(backend: Backend) -> list[str]:
    """The tokens in order of id, with "" for an id that is missing from a damaged file."""
    return [backend.id_to_token(n) or "" for n in range(backend.get_vocab_size())]
