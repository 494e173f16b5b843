"""The Llama-3 tokenizer, from a tiktoken rank file: a base64 token and its rank on each line."""

import base64
from collections.abc import Sequence

from tokenizers import Tokenizer as Backend

from chatling.common.errors import ChatlingError
from chatling.tokenizer import bpe
from chatling.tokenizer.template import ChatFormat

DEFAULT_SIZE = 4096
MAX_TOKEN_BYTES = 1024  # Llama-3's longest has 128, and finding a token's merges is quadratic in its length
SPECIAL = [
    "<|begin_of_text|>",
    "<|end_of_text|>",
    "<|reserved_special_token_0|>",
    "<|reserved_special_token_1|>",
    "<|finetune_right_pad_id|>",
    "<|step_id|>",
    "<|start_header_id|>",
    "<|end_header_id|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|python_tag|>",
    *(f"<|reserved_special_token_{n}|>" for n in range(2, 247)),
]
FORMAT = ChatFormat(
    begin="<|begin_of_text|>",
    user="<|start_header_id|>user<|end_header_id|>\n\n",
    bot="<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
    end="<|eot_id|>",
    trim=True,  # as Llama-3 does: a leading line break would merge with the header's
    pad="<|finetune_right_pad_id|>",
    bos="<|begin_of_text|>",
    stops=("<|end_of_text|>", "<|eom_id|>", "<|eot_id|>"),
)


def train_model(texts: Sequence[str], vocab_size: int | None) -> bytes:
    """Learn ranks from the texts, and return them as a rank file. The special tokens count towards the size."""
    size = DEFAULT_SIZE if vocab_size is None else vocab_size
    min_size = len(bpe.BYTES) + len(SPECIAL)
    if size < min_size:
        raise ChatlingError(f"A tiktoken vocabulary needs at least {min_size} entries (bytes and markers), not {size}.")
    words = bpe.count_pretokens(texts)
    words.update(dict.fromkeys(["user", "assistant", "\n\n"], len(texts)))  # every exchange has them in its headers
    escaped_words = {bpe.escape_bytes(word.encode()): n for word, n in words.items()}
    pieces = bpe.learn_pieces(escaped_words, size - min_size, max_length=48)
    return b"".join(b"%s %d\n" % (base64.b64encode(bpe.unescape_token(t)), n) for n, t in enumerate(bpe.BYTES + pieces))


def convert_model(rank_file: bytes, name: str) -> Backend:
    tokens: dict[int, str] = {}
    seen = set(SPECIAL)
    for number, line in enumerate(rank_file.removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        if not line.strip():
            continue
        try:
            text, digits = line.split()
            token, rank = bpe.escape_bytes(base64.b64decode(text, validate=True)), int(digits)
        except ValueError:
            token, rank = "", -1
        if not token or rank < 0:
            raise ChatlingError(f"{name}, line {number}: expected a base64 token and its rank, such as 'aGk= 300'.")
        if len(token) > MAX_TOKEN_BYTES:
            raise ChatlingError(f"{name}, line {number}: a token may have at most {MAX_TOKEN_BYTES} bytes.")
        if rank in tokens or token in seen:
            raise ChatlingError(f"{name}, line {number}: this {'rank' if rank in tokens else 'token'} is a duplicate.")
        tokens[rank] = token
        seen.add(token)
    if gaps := [rank for rank in range(len(tokens)) if rank not in tokens]:
        raise ChatlingError(f"{name} has no token of rank {gaps[0]}. Ranks must count up from 0 without a gap.")
    if missing := [byte for byte, token in enumerate(bpe.BYTES) if token not in seen]:
        raise ChatlingError(f"{name} has no token for the byte 0x{missing[0]:02X}. A rank file needs all 256.")
    return bpe.build_byte_level_backend([tokens[rank] for rank in range(len(tokens))], SPECIAL)
