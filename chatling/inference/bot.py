"""A trained bot: give it a message or a conversation, and get a reply."""

__lazy_modules__ = ["chatling.inference.upload"]

import math
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import tee
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from chatling.common.arrays import Floats
from chatling.common.errors import ChatlingError
from chatling.common.messages import Message, parse_prompt
from chatling.common.options import Sampling, convert_numpy_scalar, override_options
from chatling.inference.bot_files import BotFiles, load_bot, save_bot
from chatling.inference.sampling import LogitsHook, generate_tokens, restrict_to_replies, softmax
from chatling.inference.upload import push_bot
from chatling.pretrained.private import CORRECTIONS, PRIVATE_FILES, RESUME, read_private_file

if TYPE_CHECKING:
    from chatling.model import TinyGPT

type Prompt = str | Sequence[Message | dict[str, Any]]


@dataclass(frozen=True)
class Reply:
    text: str
    confidence: float  # from 0 to 1
    declined: bool = False  # the confidence is below the threshold, and `text` is the fallback
    finished: bool = True  # false if the reply was truncated at `max_tokens`
    prompt_tokens: int = 0
    reply_tokens: int = 0
    suggestions: list[str] = field(default_factory=list, hash=False)  # if declined: questions that it can answer


@dataclass(frozen=True)
class Piece:
    """A fragment of a streamed reply. The text is empty while a character is incomplete, and for the end marker."""

    text: str
    token: int | None = None  # None for text that is not one token's, such as the fallback
    logits: Floats | None = None  # the model's logits at this position

    @property
    def probabilities(self) -> Floats | None:
        return None if self.logits is None else softmax(self.logits)


class Stream:
    """A reply being generated. Iterate for its pieces; after the last one, `reply` is set."""

    reply: Reply

    def __init__(self, pieces: Generator[Piece, None, Reply]) -> None:
        self._pieces = pieces

    def __iter__(self) -> Iterator[Piece]:
        reply = yield from self._pieces
        if reply is not None:  # None if the stream was already exhausted
            self.reply = reply


class Bot:
    """A stateless chatbot: pass it the whole conversation so far. Threads can share one."""

    def __init__(self, files: BotFiles, private_files: Mapping[str, bytes] = {}) -> None:
        self.files = files
        self.private_files = private_files  # its data and its corrections, so that a saved copy can be taught
        self.tokenizer = files.tokenizer
        self._idle_decoders = [files.create_decoder()]  # the next turn of a conversation reuses the last KV cache

    @property
    def model(self) -> TinyGPT:
        """The torch module. Replying does not need it, and the first access imports torch."""
        return self.files.model

    @classmethod
    def from_pretrained(cls, folder_or_repo: str | PathLike[str], revision: str | None = None) -> Bot:
        files = load_bot(folder_or_repo, revision)
        private_files = {name: read_private_file(folder_or_repo, name) for name in PRIVATE_FILES}
        if files.about.get("unfinished") or private_files[RESUME]:
            files = replace(files, about=files.about | {"unfinished": True})
            warnings.warn(f"{folder_or_repo} is only partly trained: its run was interrupted.", stacklevel=2)
        return cls(files, private_files)

    def save_pretrained(self, folder: str | PathLike[str]) -> None:
        """The data and corrections go beside the bot, into `<folder>.private`. Corrections that are there stay."""
        # Every private file is written, so that none is left over from the replaced bot.
        private_files = {name: self.private_files.get(name, b"") for name in PRIVATE_FILES}
        own_lines = private_files[CORRECTIONS].splitlines()
        own_keys = {line.replace(b" ", b"") for line in own_lines}  # releases differ in the spacing of JSON
        saved_lines = read_private_file(folder, CORRECTIONS).splitlines()
        other_lines = [line for line in saved_lines if line.replace(b" ", b"") not in own_keys]
        private_files[CORRECTIONS] = b"".join(line + b"\n" for line in other_lines + own_lines)
        save_bot(folder, self.files, private_files)

    def push_to_hub(self, repo: str, public: bool = False) -> str:
        """Upload the bot and return its URL. A new repository is private unless `public`."""
        with TemporaryDirectory() as temporary_directory:
            save_bot(Path(temporary_directory) / "bot", self.files)
            return push_bot(Path(temporary_directory) / "bot", repo, public)

    @property
    def questions(self) -> list[str]:
        """Taught questions that a conversation can open with. An open bot has none."""
        return self.files.selector.questions if self.files.selector else []

    def reply(self, prompt: Prompt, **options: Any) -> Reply:
        """The whole reply. The options are those of `stream`."""
        stream = self.stream(prompt, **options)
        for _ in stream:
            pass
        return stream.reply

    def stream(
        self, prompt: Prompt, *, fallback: bool = True, raw: bool = False, seed: int | None = None, **sampling: Any
    ) -> Stream:
        """Start a reply. `sampling` overrides the bot's own `Sampling` values.

        With `fallback=False` there is no threshold. `raw` uses only the language model, as transformers does.
        """
        seed = convert_numpy_scalar(seed)
        if seed is not None and not isinstance(seed, int):
            raise ChatlingError(f"seed must be an integer, not {seed!r}.")
        rng = np.random.default_rng(None if seed is None else seed % 2**64)
        messages = parse_prompt(prompt)
        if raw:
            defaults = replace(self.files.sampling, repetition_penalty=1.0)
            return Stream(self._generate_reply(messages, override_options(defaults, sampling), rng))
        return Stream(self._select_reply(messages, override_options(self.files.sampling, sampling), rng, fallback))

    def _select_reply(
        self, messages: list[Message], sampling: Sampling, rng: np.random.Generator, may_decline: bool
    ) -> Generator[Piece, None, Reply]:
        files = self.files
        if files.selector is None:
            reply = yield from self._generate_reply(messages, sampling, rng)
        else:  # an FAQ bot: the classifier selects the intent, and the model decodes one of its responses
            selection = files.selector.select_responses(messages, files.threshold)
            if not selection.replies or (may_decline and selection.confidence < files.threshold):
                yield Piece(files.fallback)
                return Reply(files.fallback, selection.confidence, declined=True, suggestions=selection.suggestions)
            allowed = [self.tokenizer.chat.wrap_reply(ids) for ids in self.tokenizer.encode_replies(selection.replies)]
            reply = yield from self._generate_reply(selection.messages, sampling, rng, restrict_to_replies(allowed))
            reply = replace(reply, confidence=selection.confidence)
        if may_decline and not reply.text:
            yield Piece(files.fallback)
            reply = replace(reply, text=files.fallback)
        return replace(reply, declined=reply.text == files.fallback)  # a taught reply may equal the fallback

    def _generate_reply(
        self, messages: list[Message], sampling: Sampling, rng: np.random.Generator, hook: LogitsHook | None = None
    ) -> Generator[Piece, None, Reply]:
        """The model's reply. Its confidence is the geometric mean of its tokens' probabilities."""
        config, tokenizer = self.files.weights.config, self.tokenizer
        prompt = self.encode_prompt(messages, room=min(sampling.max_tokens, config.context // 4))
        if hook is None:  # an unconstrained reply may never end
            sampling = replace(sampling, max_tokens=min(sampling.max_tokens, config.positions - len(prompt)))
        try:
            decoder = self._idle_decoders.pop()
        except IndexError:  # another thread has it, or the last stream was abandoned
            decoder = self.files.create_decoder()

        banned_ids = () if hook else tokenizer.banned_ids  # a taught reply may contain the classic tokenizer's <unk>
        generated = generate_tokens(decoder, prompt, sampling, rng, tokenizer.stop_ids, banned_ids, hook)
        steps, steps_to_decode = tee(generated)
        text, tokens, log_probability = "", [], 0.0
        for piece_text in tokenizer.decode_stream(token for token, _ in steps_to_decode):
            piece = Piece(piece_text, *next(steps, ()))  # the final text may have no token
            text += piece.text
            if piece.token is not None and (probabilities := piece.probabilities) is not None:
                tokens.append(piece.token)
                log_probability += math.log(float(probabilities[piece.token]) + 1e-30)
            yield piece
        self._idle_decoders = [decoder]
        return Reply(
            text.strip(),
            confidence=math.exp(log_probability / len(tokens)),
            finished=tokens[-1] in tokenizer.stop_ids,
            prompt_tokens=len(prompt),
            reply_tokens=len(tokens),
        )

    def encode_prompt(self, messages: list[Message], room: int) -> list[int]:
        """A chat's ids, with the oldest exchanges dropped until `room` tokens of the context are free."""
        return self.tokenizer.encode_prompt(messages, self.files.weights.config.context, room)
