"""Encoding and decoding text with a backend of any kind."""

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property

from tokenizers import Tokenizer as Backend

from chatling.common.errors import ChatlingError
from chatling.tokenizer import bpe
from chatling.tokenizer.chat import ChatIds
from chatling.tokenizer.kinds import CHAT_FORMATS
from chatling.tokenizer.template import SPECIAL_TOKENS

BYTE_TOKENS = {f"<0x{byte:02X}>": bytes([byte]) for byte in range(256)}


class Codec:
    """The part of a Tokenizer that converts between text and ids."""

    def __init__(self, backend: Backend, kind: str, model_file: bytes | None) -> None:
        self.backend, self.kind = backend, kind
        self.model_file = model_file  # sentencepiece's .model or tiktoken's rank file
        self.format = layout = CHAT_FORMATS[kind]
        self.vocab_size: int = backend.get_vocab_size()
        self.default_context = 1024 if kind == "byte" else None  # a text has about four times as many bytes as words

        special = {token.content: n for n, token in backend.get_added_tokens_decoder().items() if token.special}
        required = [*re.findall("<.+?>", layout.begin + layout.user + layout.bot), layout.pad, *layout.stops]
        if missing := [token for token in required if token not in special]:
            raise ChatlingError(f"This {kind} tokenizer lacks the special token {missing[0]}.")
        self.special_ids = frozenset(special.values())
        # The second name of each is the one that transformers uses.
        self.pad_id = self.pad_token_id = int(special[layout.pad])
        self.eos_id = self.eos_token_id = int(special[layout.end])
        self.unk_id = self.unk_token_id = special.get(backend.model.unk_token or "<unk>")
        self.bos_id = self.bos_token_id = special.get(layout.bos)
        self.stop_ids: tuple[int, ...] = tuple(special[token] for token in layout.stops)
        self.banned_ids = tuple(sorted(self.special_ids.difference(self.stop_ids)))  # never part of a reply

        backend.encode_special_tokens = False  # parse "<user>" as a marker
        begin, user, bot = (tuple(backend.encode(text).ids) for text in (layout.begin, layout.user, layout.bot))
        backend.encode_special_tokens = True  # from now on, "<user>" is plain text and markers are inserted by id
        self.chat = ChatIds(begin, user, bot, self.eos_id)
        self._marker_ids: dict[str, tuple[int, ...]] = {t: (special[t],) for t in SPECIAL_TOKENS if t in special}
        self._marker_ids |= {"<user>": user, "<bot>": bot, "<end>": (self.eos_id,)}

        self._is_byte_level = kind in ("word", "tiktoken", "byte")
        # Whether decode(encode(text)) == text for every text.
        self.lossless: bool = self._is_byte_level or (backend.normalizer is None and backend.model.byte_fallback)

    def __len__(self) -> int:
        return self.vocab_size

    @cached_property
    def id_to_token(self) -> dict[int, str]:
        return dict(enumerate(BYTE_TOKENS if self.kind == "byte" else bpe.list_tokens(self.backend)))

    @cached_property
    def token_to_id(self) -> dict[str, int]:
        return {token: n for n, token in self.id_to_token.items()}

    def encode(
        self, text: str, bos: bool = False, eos: bool = False, *, markers: bool = True, max_length: int | None = None
    ) -> list[int]:
        """The ids of `text`, in which `<user>`, `<bot>` and `<end>` are markers unless `markers` is false.

        `max_length` truncates the start of the text, at a character boundary.
        """
        if bos and self.bos_id is None:
            raise ChatlingError(f"The {self.kind} tokenizer has no begin token.")
        ids: list[int] = []
        for n, part in enumerate(split_at_markers(text, self._marker_ids) if markers else [text]):
            ids += self._marker_ids[part.lower()] if n % 2 else self.encode_texts([part])[0]
        if max_length is not None and (start := len(ids) + bos + eos - max_length) > 0:
            while start < len(ids) and 0x80 <= self.bytes_of(ids[start])[0] < 0xC0:  # a UTF-8 continuation byte
                start += 1
            ids = ids[start:]
        if bos and self.bos_id is not None:
            ids.insert(0, self.bos_id)
        # Llama-3 ends a document with "end of text", its first stop token, and a turn with `eos_id`.
        return [*ids, self.stop_ids[0]] if eos else ids

    def encode_batch(
        self,
        texts: Iterable[str],
        bos: bool = False,
        eos: bool = False,
        *,
        markers: bool = True,
        max_length: int | None = None,
        pad: bool = False,
    ) -> list[list[int]]:
        """`encode` each text. With `pad`, rows are padded on the right to the length of the longest."""
        rows = [self.encode(text, bos, eos, markers=markers, max_length=max_length) for text in texts]
        padded_length = max(map(len, rows), default=0) if pad else 0
        return [row + [self.pad_id] * (padded_length - len(row)) for row in rows]

    def encode_texts(self, texts: list[str]) -> list[list[int]]:
        """The ids of plain texts, in which nothing is a marker."""
        check_unicode(texts)
        with translate_backend_errors("The tokenizer's file"):
            if len(texts) == 1:  # avoids the overhead of the library's thread pool
                return [self.backend.encode(texts[0], add_special_tokens=False).ids]
            return [encoding.ids for encoding in self.backend.encode_batch_fast(texts, add_special_tokens=False)]

    def decode(self, ids: Iterable[int]) -> str:
        """The text of `ids`, without special tokens."""
        return str(self.backend.decode([self._check_id(n) for n in ids], skip_special_tokens=True))

    def decode_stream(self, ids: Iterable[int]) -> Iterator[str]:
        """`decode` incrementally: one string for each id, empty inside a character, and possibly one at the end."""
        utf8_decoder = codecs.getincrementaldecoder("utf-8")("replace")
        previous: list[int] = []  # the last decoded token, since a first token decodes without a leading space
        pending: list[int] = []  # sentencepiece's byte tokens, which must be decoded together

        def decode_pending() -> str:
            return self.decode(previous + pending)[len(self.decode(previous)) :]

        for token_id in map(self._check_id, ids):
            if token_id in self.special_ids:
                yield ""
            elif self._is_byte_level:
                yield utf8_decoder.decode(self.bytes_of(token_id))
            else:
                pending.append(token_id)
                if self.backend.id_to_token(token_id) in BYTE_TOKENS:
                    yield ""
                else:
                    yield decode_pending()
                    previous, pending = [token_id], []
        if remainder := utf8_decoder.decode(b"", final=True) + decode_pending():
            yield remainder

    def piece(self, token_id: int) -> str:
        """A token's text, for display. A byte of an incomplete character is escaped, as in `\\xe2`."""
        return self.bytes_of(self._check_id(token_id)).decode(errors="backslashreplace")

    def bytes_of(self, token_id: int) -> bytes:
        token = self.backend.id_to_token(token_id) or ""
        return bpe.unescape_token(token) if self._is_byte_level else BYTE_TOKENS.get(token) or token.encode()

    def _check_id(self, token_id: int) -> int:
        if not 0 <= token_id < self.vocab_size:
            raise ChatlingError(f"There is no token {token_id}: the vocabulary has {self.vocab_size:,} entries.")
        return int(token_id)


def split_at_markers(text: str, markers: Iterable[str]) -> list[str]:
    """Returns text, marker, text, ..., text. As in a dialogue file, markers are case-insensitive."""
    return re.split(f"({'|'.join(markers)})", text, flags=re.IGNORECASE | re.ASCII)


def check_unicode(texts: list[str]) -> None:
    try:
        "".join(texts).encode()
    except UnicodeEncodeError as error:
        excerpt = error.object[max(0, error.start - 20) : error.end]
        raise ChatlingError(f"The text holds a lone surrogate, or a byte that is not UTF-8: {excerpt!a}.") from error


@contextmanager
def translate_backend_errors(file_name: object) -> Iterator[None]:
    """Attribute a failure of the tokenizers library to a file. A Rust panic is a BaseException, not an Exception."""
    try:
        yield
    except KeyboardInterrupt, SystemExit, MemoryError:
        raise
    except BaseException as error:
        raise ChatlingError(f"{file_name} is damaged: {error}") from error
