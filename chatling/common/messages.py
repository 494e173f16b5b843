"""Messages and conversations, and their normal form: an optional system message, then whole exchanges."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from chatling.common.errors import ChatlingError


class Message(NamedTuple):
    role: str  # "system", "user" or "assistant"
    content: str


Conversation = list[Message]
Turns = Sequence[tuple[str, str]]  # (role, text) as a reader found them, before the clean-up pass

MAX_MESSAGE_LENGTH = 1_000_000  # characters

_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can encode a lone surrogate, which UTF-8 cannot


def clean_conversation(turns: Turns, left_out: Counter[str]) -> Conversation:
    """Return the normal form, or an empty list if there is no exchange. Count what is dropped in `left_out`."""
    system, body = _merge_turns(turns, left_out)
    if not body:
        left_out["conversation with no exchange"] += 1
    if body and body[0].role == "assistant":
        left_out["opening line of the bot, with no question before it"] += 1
        del body[0]
    if len(body) % 2:
        left_out["last question, with no reply"] += 1
        del body[-1]
    kept = _drop_empty_exchanges(body, left_out)
    if any(len(message.content) > MAX_MESSAGE_LENGTH for message in system + kept):
        raise ChatlingError(f"a message is over the limit of {MAX_MESSAGE_LENGTH:,} characters. Split or remove it.")
    return system + kept if kept else []


def _merge_turns(turns: Turns, left_out: Counter[str]) -> tuple[list[Message], list[Message]]:
    """Return the system message, if any, and the stripped turns, with consecutive turns of one role merged."""
    system: list[str] = []
    runs: list[tuple[str, list[str]]] = []
    for role, text in turns:
        if not text.isascii() and _SURROGATE.search(text):
            left_out["lone surrogate (half of a character)"] += 1
            text = _SURROGATE.sub("", text)
        texts = [text] if (text := text.strip()) else []
        if runs and role == runs[-1][0]:
            runs[-1][1].extend(texts)
        elif role in ("user", "assistant"):
            runs.append((role, texts))
        elif role == "system" and not runs:
            system += texts
        else:
            left_out[f"{role} message inside a conversation"] += 1
    body = [Message(role, "\n".join(texts)) for role, texts in runs]
    return [Message("system", "\n".join(system))] if system else [], body


def _drop_empty_exchanges(body: list[Message], left_out: Counter[str]) -> list[Message]:
    kept: list[Message] = []
    for question, reply in zip(body[::2], body[1::2], strict=True):
        if question.content and reply.content:
            kept += question, reply
        else:
            left_out["exchange with an empty side"] += 1
    return kept


def split_exchanges(messages: Sequence[Message]) -> list[tuple[str, str]]:
    """Return (question, reply) pairs. A system message joins the first question; an unanswered one has the reply ""."""
    texts = [message[1] for message in messages]
    if messages and messages[0][0] == "system":
        texts[:2] = [prepend_system_message(*texts[:2])]
    return list(zip(texts[::2], [*texts[1::2], ""], strict=False))


def format_preview(conversation: Sequence[Message]) -> str:
    """Format the first exchange, truncated, on one line."""
    body = [" ".join(message.content[:500].split()) for message in conversation if message.role != "system"]
    question, reply = (text if len(text) <= 70 else text[:70] + "…" for text in body[:2])
    return f'user: "{question}" → bot: "{reply}"'


def prepend_system_message(system: str, question: str = "") -> str:
    """Return the first question as the model sees it."""
    return f"{system}\n\n{question}"


def parse_prompt(value: Any) -> list[Message]:
    """Parse a string, or messages in OpenAI's format, into a prompt that ends with the user's turn."""
    if isinstance(value, str):
        value = [Message("user", value)]
    if not isinstance(value, list | tuple):
        raise ChatlingError('A prompt is a string, or a list of messages like {"role": "user", "content": "hello"}.')
    if messages := _parse_normal_prompt(value):
        return messages
    turns = [_parse_message(message, number) for number, message in enumerate(value, 1)]
    if not turns or turns[-1][0] != "user":
        raise ChatlingError('The last message must have the role "user": it is the one that the bot answers.')
    ignored: Counter[str] = Counter()
    system, body = _merge_turns(sorted(turns, key=lambda turn: turn[0] != "system"), ignored)
    start = int(body[0].role == "assistant")
    return [*system, *_drop_empty_exchanges(body[start:-1], ignored), body[-1]]


def _parse_normal_prompt(value: Sequence[Any]) -> list[Message] | None:
    """The fast path for a prompt that needs no clean-up. A chat passes its whole history at every turn."""
    try:
        messages = [item if isinstance(item, Message) else Message(item["role"], item["content"]) for item in value]
        roles, texts = [message[0] for message in messages], [message[1] for message in messages]
        "".join(texts).encode()
    except TypeError, KeyError, UnicodeEncodeError:
        return None
    system_roles = ["system"] if roles[:1] == ["system"] else []
    expected_roles = system_roles + ["user", "assistant"] * ((len(roles) - 1) // 2) + ["user"]
    return messages if roles == expected_roles and all(texts) and list(map(str.strip, texts)) == texts else None


def _parse_message(message: Any, number: int) -> tuple[str, str]:
    if isinstance(message, Message):
        message = message._asdict()
    if not isinstance(message, dict) or "content" not in message:
        raise ChatlingError(f'Message {number} needs a "role" and a "content".')
    role, content = message.get("role"), message["content"]
    if role not in ("system", "developer", "user", "assistant"):
        raise ChatlingError(f'The role of message {number} must be "system", "user" or "assistant".')
    parts = [get_part_text(part) for part in (content if isinstance(content, list) else [content])]
    if None in parts:
        raise ChatlingError(f"The content of message {number} must be text, or a list of text parts.")
    return "system" if role == "developer" else role, "\n".join(filter(None, parts))


def get_part_text(part: Any) -> str | None:
    """Return the text of one part of a message's content, or None for an image, a tool call and the like."""
    text = part
    if isinstance(part, dict) and not part.get("thought"):  # Gemini's mark for reasoning
        is_text = part.get("type", "text") == "text"
        text = part.get("text", part.get("value", part.get("content")) if is_text else None)
    return text if isinstance(text, str) else None


def to_json(conversation: Iterable[Message]) -> str:
    """Encode one line of JSON Lines. Control characters are escaped, so it is safe to print and to split."""
    line = json.dumps({"messages": [message._asdict() for message in conversation]}, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", line)
