"""OpenAI's chat completions, made from a bot's replies. This file knows the JSON, and nothing of HTTP."""

import math
import time
import uuid
from collections.abc import Generator
from typing import Any

import numpy as np

from chatling.common.arrays import Floats
from chatling.common.errors import ChatlingError
from chatling.common.messages import parse_prompt
from chatling.inference.bot import Bot, Piece
from chatling.review.log import QuestionLog

Json = dict[str, Any]

# The parameters that are supported, by their JSON types. The bot checks its own options' ranges, and the messages.
TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "a number": ((int, float), "temperature top_p repetition_penalty"),
    "a whole number": ((int,), "top_k max_tokens max_completion_tokens seed top_logprobs"),
    "true or false": ((bool,), "stream logprobs fallback raw"),
    "a string": ((str,), "model"),
    "a string or a list": ((str, list), "stop"),
    "a list": ((list,), "messages"),
    "an object": ((dict,), "stream_options"),
}
SUPPORTED = {name: (types, expected) for expected, (types, names) in TYPES.items() for name in names.split()}
BOT_OPTIONS = {"temperature", "top_p", "top_k", "repetition_penalty", "max_tokens", "seed", "fallback", "raw"}
# These never change a reply. A model may always leave tools unused, unless `tool_choice` demands one.
IGNORED = {
    *("tools", "functions"),
    *("user", "metadata", "store", "service_tier", "safety_identifier", "parallel_tool_calls", "prediction"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
}
# Many clients always send these. They are accepted with the values that ask for nothing.
NO_OP_VALUES: dict[str, list[Any]] = {
    "n": [1],
    "frequency_penalty": [0],
    "presence_penalty": [0],
    "logit_bias": [{}],
    "tool_choice": ["none", "auto"],
    "function_call": ["none", "auto"],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
}
MAX_STOPS, MAX_ALTERNATIVES = 4, 20  # as at OpenAI


class InvalidParameter(ChatlingError):
    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"{name} {problem}.")
        self.name = name


def validate_request(body: Any) -> Json:
    """A request without its nulls, with `stop` as a list, and with one name for `max_tokens`."""
    if not isinstance(body, dict):
        raise ChatlingError('The request must be a JSON object, such as {"messages": [...]}.')
    request = {name: value for name, value in body.items() if value is not None}
    for name, value in request.items():
        if name in SUPPORTED:
            types, expected = SUPPORTED[name]
            if type(value) not in types:
                raise InvalidParameter(name, f"must be {expected}")
        elif name not in IGNORED and value not in NO_OP_VALUES.get(name, []):
            raise InvalidParameter(name, "is not supported by chatling. Leave it out")
    if "messages" not in request:
        raise InvalidParameter("messages", 'is missing. It is a list such as [{"role": "user", "content": "hello"}]')
    if isinstance(stops := request.setdefault("stop", []), str):
        stops = request["stop"] = [stops]
    if len(stops) > MAX_STOPS or not all(isinstance(stop, str) and stop for stop in stops):
        raise InvalidParameter("stop", f"takes up to {MAX_STOPS} strings, none of them empty")
    if not 0 <= request.setdefault("top_logprobs", 0) <= MAX_ALTERNATIVES:
        raise InvalidParameter("top_logprobs", f"must be from 0 to {MAX_ALTERNATIVES}")
    if request["top_logprobs"] and not request.get("logprobs"):
        raise InvalidParameter("top_logprobs", 'needs "logprobs": true')
    if (limit := request.get("max_completion_tokens")) is not None and request.setdefault("max_tokens", limit) != limit:
        raise InvalidParameter("max_completion_tokens", "and max_tokens differ. Give one of them")
    return request


def move_question_last(messages: list[Any]) -> list[Any]:
    """Some clients put a system message after the question. It means the same before it."""
    for index in reversed(range(len(messages))):
        message = messages[index]
        if not isinstance(message, dict) or message.get("role") not in ("system", "developer"):
            return [*messages[:index], *messages[index + 1 :], message]
    return messages


class Completion:
    """One request's reply. The constructor validates the request, and `generate_deltas` runs the model."""

    def __init__(self, bot: Bot, name: str, body: Any, log: QuestionLog | None = None) -> None:
        self.request = request = validate_request(body)
        self.tokenizer = bot.tokenizer
        self.log = log
        self.messages = parse_prompt(move_question_last(request["messages"]))
        self.stream = bot.stream(self.messages, **{key: request[key] for key in BOT_OPTIONS & request.keys()})
        self.common_fields = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": name}
        self.text = ""  # what the deltas have held so far
        self.entries: list[Json] = []  # and their logprobs
        self.token_count = 0
        self.stopped = False  # by one of the request's stop strings

    def generate_deltas(self) -> Generator[tuple[str, list[Json]]]:
        """At each step of the model, the text that is now certain, if any, and its tokens' logprobs.

        Spaces wait until something follows them, and so does text that a stop string might still remove.
        """
        stops = self.request["stop"]
        held_back_length = max(map(len, stops), default=1) - 1
        text = ""
        pending: list[tuple[int, Piece]] = []  # with where each starts in the text

        def release_text(certain: str) -> tuple[str, list[Json]]:
            new, self.text = certain[len(self.text) :], certain
            entries = []
            while pending and pending[0][0] < len(certain):
                entries += self._get_logprobs(pending.pop(0)[1])
            self.entries += entries
            return new, entries

        for piece in self.stream:
            if self.stopped:  # the bot only gives its confidence at the end of its reply
                yield "", []
                continue
            self.token_count += piece.token is not None
            pending.append((len(text), piece))
            text = (text + piece.text).lstrip()
            if cuts := [text.index(stop) for stop in stops if stop in text]:
                self.stopped = True
                yield release_text(text[: min(cuts)])
            else:
                yield release_text(text[: max(0, len(text) - held_back_length)].rstrip())
        if self.log:
            self.log.record_exchange(self.messages, self.stream.reply)
        if not self.stopped:
            yield release_text(text.rstrip())

    def get_response(self) -> Json:
        """The response without streaming, once `generate_deltas` has run to its end."""
        message = {"role": "assistant", "content": self.text, "refusal": None}
        choices = self._make_choices({"message": message}, self.entries, self._get_finish_reason())
        return (
            self.common_fields
            | {"object": "chat.completion", "choices": choices, "usage": self._get_usage()}
            | self._get_extra_fields()
        )

    def generate_chunks(self) -> Generator[Json | None]:
        """The streamed response, with None for each step of the model that gives nothing to send."""
        common_fields = self.common_fields | {"object": "chat.completion.chunk"}
        yield common_fields | {"choices": self._make_choices({"delta": {"role": "assistant", "content": ""}}, [])}
        for text, entries in self.generate_deltas():
            yield (
                common_fields | {"choices": self._make_choices({"delta": {"content": text}}, entries)} if text else None
            )
        yield (
            common_fields
            | {"choices": self._make_choices({"delta": {}}, [], self._get_finish_reason())}
            | self._get_extra_fields()
        )
        if self.request.get("stream_options", {}).get("include_usage"):
            yield common_fields | {"choices": [], "usage": self._get_usage()}

    def _make_choices(self, content: Json, entries: list[Json], finish_reason: str | None = None) -> list[Json]:
        logprobs = {"content": entries, "refusal": None} if self.request.get("logprobs") else None
        return [{"index": 0, **content, "logprobs": logprobs, "finish_reason": finish_reason}]

    def _get_finish_reason(self) -> str:
        return "stop" if self.stopped or self.stream.reply.finished else "length"

    def _get_extra_fields(self) -> Json:
        reply = self.stream.reply
        return {"confidence": reply.confidence, "declined": reply.declined, "suggestions": reply.suggestions}

    def _get_usage(self) -> Json:
        prompt = self.stream.reply.prompt_tokens
        return {
            "prompt_tokens": prompt,
            "completion_tokens": self.token_count,
            "total_tokens": prompt + self.token_count,
        }

    def _get_logprobs(self, piece: Piece) -> list[Json]:
        """A piece's entry, if it is a token of the reply's text."""
        token, probabilities = piece.token, piece.probabilities
        if (
            not self.request.get("logprobs")
            or token is None
            or probabilities is None
            or token in self.tokenizer.stop_ids
        ):
            return []
        count = min(self.request["top_logprobs"], len(probabilities))
        best = np.argpartition(-probabilities, count - 1)[:count].tolist() if count else []
        top = [
            self._describe_token(other, probabilities)
            for other in sorted(best, key=lambda other: -probabilities[other])
        ]
        return [self._describe_token(token, probabilities) | {"top_logprobs": top}]

    def _describe_token(self, token: int, probabilities: Floats) -> Json:
        token_bytes = self.tokenizer.bytes_of(token)
        if self.tokenizer.kind == "sentencepiece":
            token_bytes = token_bytes.replace("▁".encode(), b" ")
        logprob = (
            math.log(probabilities[token]) if probabilities[token] else -9999.0
        )  # as at OpenAI: JSON has no infinity
        return {"token": token_bytes.decode(errors="backslashreplace"), "logprob": logprob, "bytes": list(token_bytes)}
