"""Corrections from /teach and `chatling review`. They belong to a bot's directory until the owner deletes them."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from chatling.common.errors import ChatlingError
from chatling.common.messages import Conversation, Message, parse_prompt
from chatling.common.text import DECLINE, PLACEHOLDER, normalize_question
from chatling.inference.intents.templates import Template, normalize_utterance


class _Reply(msgspec.Struct):
    role: Literal["assistant"]
    content: Annotated[str, msgspec.Meta(pattern=r"\S")]


class Correction(msgspec.Struct, omit_defaults=True):
    """One line of taught.jsonl."""

    messages: list[Any]  # as in a dialogue file. The last two are the question and its new reply.
    author: Literal["owner", "visitor"] | None = None  # of the question. Formats 1 and 2 did not record it.
    same_as: str | None = None  # a question of the data, whose current reply replaces the recorded one
    inherited: bool = False  # it came with the bot of --from

    @property
    def conversation(self) -> Conversation:
        *prompt, reply = self.messages
        return [*parse_prompt(prompt), Message("assistant", msgspec.convert(reply, _Reply).content.strip())]

    @property
    def key(self) -> tuple[object, ...]:
        """A newer correction with the same key replaces an older one."""
        return *self.conversation[:-1], self.has_slots

    @property
    def is_private(self) -> bool:
        """Whether the question may be a visitor's. Then it is never shown, and its braces are plain text."""
        return not self.has_slots if self.author is None else self.author == "visitor"

    @property
    def has_slots(self) -> bool:
        reply = self.conversation[-1].content
        return reply != DECLINE and bool(PLACEHOLDER.search(reply))


def parse_corrections(content: bytes, path: Path) -> list[Correction]:
    corrections = []
    for line_number, line in enumerate(content.removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        if line.strip():
            try:
                correction = msgspec.json.decode(line, type=Correction)
                corrections.append(replace_reply(correction, correction.conversation[-1].content))
            except (ValueError, ChatlingError) as error:
                raise ChatlingError(f"{path} is damaged in line {line_number}. Repair or delete that line.") from error
    return corrections


def encode_corrections(corrections: Iterable[Correction]) -> bytes:
    return b"".join(msgspec.json.encode(correction) + b"\n" for correction in corrections)


def replace_reply(correction: Correction, reply: str) -> Correction:
    conversation = [*correction.conversation[:-1], Message("assistant", reply)]
    return msgspec.structs.replace(correction, messages=[message._asdict() for message in conversation])


def decouple_from_fallback(corrections: Iterable[Correction], fallback: str) -> list[Correction]:
    """Teaching the fallback line means "decline", which must still hold after that line is changed."""
    return [
        replace_reply(correction, DECLINE) if correction.conversation[-1].content == fallback else correction
        for correction in corrections
    ]


def merge_corrections(older: Iterable[Correction], newer: Iterable[Correction]) -> list[Correction]:
    newer_by_key = {correction.key: correction for correction in newer}
    return [*(correction for correction in older if correction.key not in newer_by_key), *newer_by_key.values()]


def resolve_corrections(
    corrections: Sequence[Correction], data: Iterable[Conversation], fallback: str
) -> tuple[list[Conversation], list[Correction]]:
    """The conversations to train on, with current replies, and the corrections whose reply has left the data.

    A correction with `same_as` records its current reply, by which it survives a rewording of that question.
    """
    replies = index_replies(data, corrections) if any(correction.same_as for correction in corrections) else {}
    replies_by_key = {normalize_question(question): reply for question, reply in replies.items()}
    conversations, unresolved = [], []
    for correction in corrections:
        *prompt, (_, reply) = correction.conversation
        if (question := correction.same_as) is not None:
            current_reply = replies.get(question) or replies_by_key.get(normalize_question(question))
            if current_reply is None and reply not in replies.values():
                unresolved.append(correction)
                continue
            reply = current_reply or reply
            correction.messages = replace_reply(correction, reply).messages
        conversations.append([*prompt, Message("assistant", fallback if reply == DECLINE else reply)])
    return conversations, unresolved


def find_source_question(replies: dict[str, str], reply: str, question: str) -> str | None:
    """Of the questions that get `reply`, the one most like `question`. Several may share a reply such as "Yes"."""
    candidates = [candidate for candidate in replies if replies[candidate] == reply]
    return next(iter(get_close_matches(question, candidates, n=1, cutoff=0)), None)


def index_replies(data: Iterable[Conversation], corrections: Iterable[Correction]) -> dict[str, str]:
    """The reply to each question. A correction takes precedence, then an exchange that opens a conversation."""
    opening_replies: dict[str, str] = {}
    later_replies: dict[str, str] = {}
    for conversation in data:
        texts = [message.content for message in conversation if message.role != "system"]
        opening_replies.setdefault(texts[0], texts[1])
        later_replies.update(zip(texts[2::2], texts[3::2], strict=True))
    corrected = [correction.conversation for correction in corrections if correction.same_as is None]
    replies = later_replies | opening_replies | {chat[-2].content: chat[-1].content for chat in corrected}
    # A correction also holds for the other spellings of its question.
    new_replies = {normalize_utterance(Template([chat[-2].content])): chat[-1].content for chat in corrected}
    return {text: new_replies.get(normalize_utterance(Template([text])), reply) for text, reply in replies.items()}
