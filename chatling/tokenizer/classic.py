"""The simplest kind: lowercase words and punctuation marks, and <unk> for everything else."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated

import msgspec
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers
from tokenizers import Tokenizer as Backend

from chatling.common.errors import ChatlingError
from chatling.tokenizer import bpe
from chatling.tokenizer.template import SPECIAL_TOKENS

_WORD = re.compile(r"\w+|[^\w\s]")
_TOKEN = re.compile("|".join([*SPECIAL_TOKENS, _WORD.pattern]))

# The tokenizers library defines \w and \s differently from Python, and its lowercasing ignores Greek's final sigma.
_BACKEND_WORD = r"[\p{L}\p{N}_]+|[^\p{L}\p{N}_\s\x1c-\x1f]"
_LAST_SIGMA = r"[\p{Cased}&&\P{Case_Ignorable}]\p{Case_Ignorable}*\KΣ(?!\p{Case_Ignorable}*+\p{Cased})"


def tokenize(text: str) -> list[str]:
    """Lowercase the text and split it into special tokens, words and single punctuation marks."""
    return _TOKEN.findall(text.lower())


def build_backend(texts: Sequence[str], vocab_size: int | None) -> Backend:
    if vocab_size is not None and vocab_size <= len(SPECIAL_TOKENS):
        raise ChatlingError(f"A classic vocabulary needs at least {len(SPECIAL_TOKENS) + 1} entries, not {vocab_size}.")
    return add_words(SPECIAL_TOKENS, texts, None if vocab_size is None else vocab_size - len(SPECIAL_TOKENS))


def add_words(tokens: list[str], texts: Sequence[str], limit: int | None) -> Backend:
    """A backend with `tokens`, then the `limit` most frequent new words in order of first appearance."""
    counts = Counter(_WORD.findall("\n".join(texts).lower()))
    for token in tokens:
        del counts[token]
    kept = dict(counts.most_common(limit))
    return convert_vocabulary({token: n for n, token in enumerate(tokens + [word for word in counts if word in kept])})


def convert_vocabulary(token_to_id: Mapping[str, int]) -> Backend:
    if missing := [token for token in SPECIAL_TOKENS if token not in token_to_id]:
        raise ChatlingError(f"The vocabulary lacks {', '.join(missing)}.")
    try:
        ids = msgspec.convert(dict(token_to_id), dict[Annotated[str, msgspec.Meta(min_length=1)], int]).values()
    except msgspec.ValidationError as error:
        raise ChatlingError(f"The vocabulary must map non-empty strings to ids: {error}.") from error
    if sorted(ids) != list(range(len(ids))):
        raise ChatlingError(f"The vocabulary's ids must be the numbers 0 to {len(ids) - 1}, each used once.")
    backend = Backend(models.WordLevel(dict(token_to_id), unk_token="<unk>"))
    backend.normalizer = normalizers.Sequence([normalizers.Replace(Regex(_LAST_SIGMA), "ς"), normalizers.Lowercase()])
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(_BACKEND_WORD), "removed", invert=True)
    # WordPiece puts a space before each token but the first, unless it starts with the prefix; none does.
    spaces = decoders.WordPiece(prefix=" ", cleanup=False)
    backend.decoder = decoders.Sequence([spaces, decoders.Replace(Regex(r" (?=[.,!?;:])"), "")])
    return bpe.register_special_tokens(backend, SPECIAL_TOKENS)
