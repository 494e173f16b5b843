"""The Tokenizer: building, loading and saving one, and encoding chats. It inherits `encode` and `decode` from codec.py.

tokenizer = Tokenizer.build("<user> hello there <bot> Hi! <end>")
tokenizer.decode(tokenizer.encode("Hi there!"))  # "Hi there!"
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer as Backend

from chatling.common.errors import ChatlingError
from chatling.common.messages import Message, split_exchanges
from chatling.pretrained import resolve_pretrained_folder
from chatling.tokenizer import batch, bpe, classic, files, word
from chatling.tokenizer.chat import Exchange
from chatling.tokenizer.codec import Codec, check_unicode, split_at_markers
from chatling.tokenizer.kinds import CHAT_FORMATS, build_backend
from chatling.tokenizer.template import SPECIAL_TOKENS, ChatFormat

type Pairs = Iterable[tuple[str, str]]  # (question, reply)
type AnyPath = str | os.PathLike[str]


class Tokenizer(Codec):
    """Converts text and chats to token ids, and ids to text. It is immutable, so threads can share one."""

    def __init__(
        self, token_to_id: Mapping[str, int] | Backend, kind: str = "classic", model_file: bytes | None = None
    ) -> None:
        """`Tokenizer(token_to_id)` is a classic tokenizer. `build` and `from_pretrained` create every kind."""
        backend = classic.convert_vocabulary(token_to_id) if isinstance(token_to_id, Mapping) else token_to_id
        super().__init__(backend, kind, model_file)
        self.notes: list[str] = []  # warnings from `build`, for the user

    @classmethod
    def build(
        cls, text: str | Iterable[str], kind: str = "word", vocab_size: int | None = None, file: AnyPath | None = None
    ) -> Tokenizer:
        """Learn a vocabulary of at most `vocab_size` from a dialogue file's text, or from a list of messages.

        With `file`, a sentencepiece .model or a tiktoken rank file, the vocabulary is that file's.
        """
        texts = split_at_markers(text, SPECIAL_TOKENS)[::2] if isinstance(text, str) else list(text)
        if isinstance(text, str) and kind == "word":  # a reply's first word has a leading space only in the file
            first_words = [first for part in texts for first in part.split()[:1]]
            texts += [first for first in first_words if not re.search(word.UNSPACED_RUN, first)]
        check_unicode(texts)
        backend, model_file = build_backend(texts, kind, vocab_size, None if file is None else Path(file))
        tokenizer = cls(backend, kind, model_file)
        size = tokenizer.vocab_size
        if vocab_size not in (None, size):
            if file is not None or kind == "byte":
                tokenizer.notes.append(f"This vocabulary is fixed at {size:,} entries, not {vocab_size:,}.")
            elif model_file is not None:
                tokenizer.notes.append(f"The data fills only {size:,} of the {vocab_size:,} vocabulary entries.")
        if kind == "sentencepiece" and not tokenizer.lossless:
            tokenizer.notes.append(f"{file} normalises text or has no byte fallback, so it may alter some text.")
        return tokenizer

    @classmethod
    def build_for(
        cls, pairs: Pairs, kind: str = "word", vocab_size: int | None = None, file: AnyPath | None = None
    ) -> Tokenizer:
        """`build` from (question, reply) pairs, formatted as in a chat."""
        return cls.build(CHAT_FORMATS.get(kind, ChatFormat()).format_pairs(pairs), kind, vocab_size, file)

    def grow(self, pairs: Pairs, limit: int) -> Tokenizer:
        """A tokenizer with the same ids and up to `limit` new words. Only the word and classic kinds grow."""
        if self.kind not in ("word", "classic") or limit <= 0:
            return self
        texts = self.format.format_pairs(pairs)
        check_unicode(texts)
        backend = (word if self.kind == "word" else classic).add_words(bpe.list_tokens(self.backend), texts, limit)
        return type(self)(backend, self.kind).replace_format(reads_system=self.format.reads_system)

    def remove_words(self, words: Collection[str]) -> Tokenizer:
        """A tokenizer with the same ids, in which the whole-word tokens of `words` have unreachable texts."""
        if self.kind != "word" or not words:
            return self
        backend = word.remove_words(bpe.list_tokens(self.backend), words)
        return type(self)(backend, self.kind).replace_format(reads_system=self.format.reads_system)

    def replace_format(self, **changes: Any) -> Tokenizer:
        """A copy with other values for ChatFormat's `reads_system` or `continues`. It shares the backend."""
        tokenizer = object.__new__(type(self))
        vars(tokenizer).update(vars(self), format=replace(self.format, **changes))
        return tokenizer

    def save_pretrained(self, folder: AnyPath) -> None:
        files.write_tokenizer(self, Path(folder))

    @classmethod
    def from_pretrained(cls, folder_or_repo: AnyPath, revision: str | None = None) -> Tokenizer:
        """Load a tokenizer of any kind from a directory, or from a repository on the Hugging Face Hub."""
        directory = resolve_pretrained_folder(folder_or_repo, revision)
        config = files.read_config(directory)
        backend, model_file = files.read_backend(directory, config)
        try:
            tokenizer = cls(backend, config.kind or "classic", model_file)
        except ChatlingError as error:
            raise ChatlingError(f"Cannot use {directory / 'tokenizer.json'}. {error}") from error
        return tokenizer.replace_format(reads_system=config.reads_system, continues=config.continues)

    def __reduce__(self) -> tuple[Callable[..., Tokenizer], tuple[str, str, bytes | None, ChatFormat]]:
        """The backend's own pickle omits `encode_special_tokens`."""
        return _unpickle_tokenizer, (self.backend.to_str(), self.kind, self.model_file, self.format)

    # Chats. A message is always encoded as plain text, so a user cannot inject a marker.

    def encode_questions(self, texts: Iterable[str]) -> list[list[int]]:
        return self.encode_texts([self.format.format_question(text) for text in texts])

    def encode_replies(self, texts: Iterable[str]) -> list[list[int]]:
        return self.encode_texts([self.format.format_reply(text) for text in texts])

    def encode_chat(self, messages: Sequence[Message]) -> tuple[list[int], list[bool]]:
        """A chat's ids, and a mask of the bot's. If the user speaks last, the ids end where the reply starts."""
        system, turns = self._split_system_message(messages)
        ids, loss_mask = self.chat.render_exchanges(self._encode_turns([*system, *turns]))
        return ids.tolist(), (loss_mask > 0).tolist()

    def encode_prompt(self, messages: Sequence[Message], context: int, room: int) -> list[int]:
        """A chat's ids, with the oldest exchanges dropped until `room` tokens of `context` are free for the reply."""
        limit = context - room
        if self.format.continues:
            return [self.eos_id, *self.encode(messages[-1].content, markers=False, max_length=limit - 1)]
        system, turns = self._split_system_message(messages)
        max_exchanges = limit // 5  # each has at least five tokens, so older ones need not be encoded
        turns = turns[-2 * max_exchanges - 1 :]
        exchanges = self.chat.truncate(self._encode_turns(turns), limit)
        if system:  # it is never dropped: count the exchanges that fit with it, and encode those again after it
            (last_with_system,) = self._encode_turns([*system, turns[-1]])
            system_size = last_with_system.size - exchanges[-1].size
            exchange_count = len(self.chat.truncate(exchanges, limit - system_size))
            turns = turns[-(2 * exchange_count - 1) :]  # the last exchange has no reply
            exchanges = self.chat.truncate(self._encode_turns([*system, *turns]), limit)
        ids: list[int] = self.chat.render_exchanges(exchanges)[0].tolist()
        return ids

    def encode_exchanges(self, pairs: Pairs) -> tuple[batch.Ids, batch.Ids, batch.Ids]:
        """For training: all exchanges' ids concatenated, without `chat.begin`, then the prompt and reply lengths.

        A prompt runs from the user marker to the bot marker, and a reply includes its end marker.
        """
        splits_at_spaces = self.kind != "sentencepiece" or (self.lossless and self.backend.pre_tokenizer is not None)
        split_text = bpe.split_at_spaces if splits_at_spaces else lambda text: [text]
        return batch.encode_exchanges(self.format.format_pairs(pairs), self.chat, split_text, self.encode_texts)

    def _split_system_message(self, messages: Sequence[Message]) -> tuple[Sequence[Message], Sequence[Message]]:
        if not messages or messages[0].role != "system":
            return [], messages
        return messages[:1] if self.format.reads_system else [], messages[1:]

    def _encode_turns(self, messages: Sequence[Message]) -> list[Exchange]:
        exchanges = []
        for question, reply in split_exchanges(messages):
            prompt = self.chat.wrap_question(self.encode_questions([question])[0])
            exchanges.append(Exchange(prompt, self.chat.wrap_reply(self.encode_replies([reply])[0])))
        if messages and messages[-1].role == "user":
            exchanges[-1] = Exchange(exchanges[-1].prompt, [])
        return exchanges


@lru_cache(maxsize=1)  # a worker receives the same one with every job, and the library never frees a copy's word cache
def _unpickle_tokenizer(definition: str, kind: str, model_file: bytes | None, chat_format: ChatFormat) -> Tokenizer:
    return Tokenizer(Backend.from_str(definition), kind, model_file).replace_format(**vars(chat_format))
