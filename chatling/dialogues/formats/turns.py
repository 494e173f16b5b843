"""One conversation from a list of messages, from a list of alternating texts, or from a rendered chat template."""

import re
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

from chatling.common.errors import ChatlingError
from chatling.common.messages import Message, Turns, get_part_text
from chatling.dialogues.context import ReadContext
from chatling.dialogues.formats.unsupported import check_keys
from chatling.dialogues.schema import ROLES, Schema, infer_schema, normalize_key
from chatling.dialogues.speakers import Post, split_conversations

_ROLE = r"(system|user|human|prompter|instruction|input|assistant|bot|gpt|model|response)"
_TEMPLATES = (  # each matches what starts a turn, and captures its role
    rf"(?:<\|im_start\|>|<start_of_turn>|<\|start_header_id\|>){_ROLE}(?:<\|end_header_id\|>|\s)",
    rf"<\|?{_ROLE}\|?>:?",
    r"(?:<s> ?)?\[(/?INST|system)\]",
    rf"### ?{_ROLE}:",
    rf"(?m)^{_ROLE}:",
    r"\b(?-i:(USER|ASSISTANT)):",
)
_LLAMA_SYSTEM = re.compile(r"(?s)\A(?:<s>)?\s*\[INST\]\s*<<SYS>>(.*?)<</SYS>>")
_TEMPLATE_ROLES = ROLES | {"inst": "user", "/inst": "assistant"}


def is_nested(value: Any) -> bool:
    """Whether `value` is a map, or a list that holds a list or a map."""
    if isinstance(value, list | tuple):
        return any(isinstance(item, dict | list | tuple) for item in value)
    return isinstance(value, dict)


def are_messages(value: Any, context: ReadContext) -> bool:
    """Whether `value` is a list whose items name their speakers."""
    first = value[0] if isinstance(value, list | tuple) and value else None
    if not isinstance(first, dict):
        return isinstance(first, Message)
    has_speaker = "role" in first or "from" in first or infer_schema(tuple(first), context.columns).is_turn
    return has_speaker or all(map(_is_keyed_by_role, value))


def are_texts(value: Any, context: ReadContext) -> bool:
    is_list = isinstance(value, list | tuple) and bool(value) and not isinstance(value, Message)
    return is_list and not is_nested([_restore_colon(item, context) for item in value])


def read_texts(items: Sequence[Any], context: ReadContext) -> Turns:
    context.format = context.format or "lists of turns"
    texts = [context.consume_text(_restore_colon(item, context)) for item in items]
    return list(zip(cycle(("user", "assistant")), texts))


def read_messages(items: Sequence[Any], context: ReadContext) -> Iterator[Turns]:
    posts: list[Post] = []
    for item in items:
        message = item._asdict() if isinstance(item, Message) else item
        if _is_keyed_by_role(message):
            ((role, content),) = message.items()
            message = {"role": role, "content": content}
        if isinstance(message, dict) and message.keys() & {"tool_calls", "function_call"}:
            message = {"content": None, **message}
        if not isinstance(message, dict) or not (schema := infer_schema(tuple(message))).is_turn:
            raise ChatlingError(f'each message needs a "role" and a "content", but one is {str(item)[:80]}')
        if not posts:
            check_keys(message)
        posts.append(make_post(message, schema, context))
        context.format = context.format or ("ShareGPT" if schema.speaker == "from" else "messages")
    return split_conversations(posts, context, split_at_gaps=False)


def make_post(message: dict[Any, Any], schema: Schema, context: ReadContext) -> Post:
    speaker = message[schema.speaker]
    if isinstance(speaker, dict):
        speaker = speaker.get("role") or speaker.get("name") or speaker.get("username")
    if not (speaker := context.consume_text(speaker).strip()):
        raise ChatlingError(f'a message has an empty "{schema.speaker}".')
    # Claude's export has both "text", which includes any reasoning, and "content" in parts.
    parts = message.get("content")
    prefers_parts = isinstance(parts, list) and (not message[schema.text] or None in map(get_part_text, parts))
    text = context.consume_text(parts if prefers_parts else message[schema.text])
    if message.get("weight") in (0, "0", "0.0") and ROLES.get(speaker.casefold()) == "assistant":
        context.count_skipped("reply with a weight of 0")  # OpenAI's mark for a reply that is not to be learnt
        text = ""
    timestamp, thread = (context.consume_text(str(message.get(key) or "")) for key in (schema.time, schema.thread))
    return Post(speaker, text, timestamp, thread)


def parse_template(text: Any, context: ReadContext) -> Turns | None:
    """Split a conversation that was rendered as one string, such as ChatML or "### Human:". Return None for others."""
    for template in _TEMPLATES if isinstance(text, str) else ():
        preamble, *pieces = re.split(template, _LLAMA_SYSTEM.sub(r"[system]\1[INST]", text), flags=re.IGNORECASE)
        roles = [_TEMPLATE_ROLES[role.lower()] for role in pieces[::2]]
        if {"user", "assistant"} <= set(roles):
            context.format = context.format or "chat template"
            context.consume_text(text)
            context.count_skipped("text before the first turn", bool(re.sub(r"<[^<>]*>|\s", "", preamble)))
            return list(zip(roles, pieces[1::2], strict=True))
    return None


def _is_keyed_by_role(item: Any) -> bool:
    """Whether `item` is like `{"user": "hello"}`."""
    return isinstance(item, dict) and len(item) == 1 and normalize_key(next(iter(item))) in ROLES


def _restore_colon(item: Any, context: ReadContext) -> Any:
    """YAML parses an unquoted line with a colon as a map."""
    if context.suffix in (".yml", ".yaml") and isinstance(item, dict) and len(item) == 1:
        ((key, value),) = item.items()
        return f"{key}: {context.consume_text(value)}" if isinstance(value, str) else item
    return item
