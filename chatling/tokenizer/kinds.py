"""The five kinds of tokenizer. Each is a way to build one backend: a Tokenizer of the tokenizers library."""

from pathlib import Path

from tokenizers import Tokenizer as Backend
from tokenizers import decoders, models

from chatling.common.errors import ChatlingError
from chatling.tokenizer import bpe, classic, sentencepiece, tiktoken, word
from chatling.tokenizer.template import ChatFormat

KINDS = ("word", "classic", "sentencepiece", "tiktoken", "byte")
FILE_KINDS = ("sentencepiece", "tiktoken")  # these are converted from a model file
CHAT_FORMATS = dict.fromkeys(KINDS, ChatFormat()) | {"word": word.FORMAT, "tiktoken": tiktoken.FORMAT}


def build_backend(texts: list[str], kind: str, size: int | None, file: Path | None) -> tuple[Backend, bytes | None]:
    """Build a backend from `texts` or from `file`. Returns it with its model file, if the kind has one."""
    if kind not in KINDS:
        raise ChatlingError(f"There is no tokenizer called {kind!r}. Choose from: {', '.join(KINDS)}.")
    if file is not None and kind not in FILE_KINDS:
        raise ChatlingError(f"The {kind} tokenizer takes no file. Add --tokenizer sentencepiece or tiktoken.")
    if kind == "word":
        return word.build_backend(texts, size), None
    if kind == "classic":
        return classic.build_backend(texts, size), None
    if kind == "byte":  # a token's id is its byte, and the special tokens replace 0xFC to 0xFF, which UTF-8 never uses
        special_tokens = ["<pad>", "<user>", "<bot>", "<end>"]
        return bpe.build_byte_level_backend(bpe.BYTES[:0xFC] + special_tokens, special_tokens), None
    module = sentencepiece if kind == "sentencepiece" else tiktoken
    try:
        model_file = module.train_model(texts, size) if file is None else file.read_bytes()
    except OSError as error:
        raise ChatlingError(f"Cannot read {file}: {error.strerror}.") from error
    return module.convert_model(model_file, str(file or "The trained model")), model_file


def is_of_kind(backend: Backend, kind: str) -> bool:
    """Whether a loaded backend has the properties that encoding and decoding assume for `kind`."""
    model, tokens = backend.model, bpe.list_tokens(backend)
    if "" in tokens or backend.padding or backend.truncation or getattr(model, "dropout", None):
        return False
    if not isinstance(model, models.WordLevel if kind == "classic" else models.BPE):
        return False
    if kind in ("classic", "sentencepiece"):
        return isinstance(backend.decoder, decoders.Sequence) and model.token_to_id(model.unk_token or "") is not None
    is_byte_level = isinstance(backend.decoder, decoders.ByteLevel) and set("".join(tokens)) <= set(bpe.BYTES)
    return is_byte_level and (len(tokens) == 256) == (kind == "byte")
