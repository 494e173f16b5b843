"""The JSON exports of Telegram, Discord, Messenger, Instagram, ChatGPT and Claude."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from chatling.common.errors import ChatlingError
from chatling.common.messages import Turns
from chatling.dialogues.context import Fragment, ReadContext
from chatling.dialogues.speakers import Post, split_conversations

_META_KEYS = (  # the sender, time and text in a download, an encrypted chat, and an old Instagram export
    ("sender_name", "timestamp_ms", "content"),
    ("senderName", "timestamp", "text"),
    ("sender", "created_at", "text"),
)
_META_EVENT_TYPES = ("Call", "Subscribe", "Unsubscribe", "placeholder")
_META_MEDIA_KEYS = ("photos", "videos", "audio_files", "gifs", "files", "sticker", "share", "media")
# ChatGPT writes a citation, a link or a name as its kind and its arguments, between private-use characters.
_CHATGPT_SPAN = re.compile("( ?)\ue200([^\ue200\ue201]*)(?:\ue201|\\Z)")
_CHATGPT_MARK = re.compile("[\ue200-\ue20f]| ?【[^【】†]{0,40}†[^【】]{0,200}】")


def read_export(record: dict[str, Any], context: ReadContext) -> list[Turns] | None:
    """Return the conversations in an export, or None if `record` is not one."""
    messages: Any = record.get("messages", record.get("conversation") if "participants" in record else None)
    first = messages[0] if isinstance(messages, list) and messages and isinstance(messages[0], dict) else {}
    meta_formats = _META_KEYS[:2] if "messages" in record else _META_KEYS[2:]
    if "chat_messages" in record and "uuid" in record:  # read as any list of messages, but scrubbed
        context.format = "Claude"
    try:
        if keys := next((keys for keys in meta_formats if keys[0] in first and keys[1] in first), None):
            _add_meta_fragment(record, messages, keys, context)
            return []
        if isinstance(nodes := record.get("mapping"), dict) and ("current_node" in record or _has_messages(nodes)):
            return [_read_chatgpt(record, context)]
        if "messages" in record and "guild" in record:
            return list(_read_discord(messages, context))
        if isinstance(record.get("chats"), dict) and "list" in record["chats"]:
            return list(_read_telegram(record["chats"]["list"] + record.get("left_chats", {}).get("list", []), context))
        if first.get("type") in ("message", "service") and "date" in first:
            return list(_read_telegram([record], context))
    except (AttributeError, KeyError, TypeError) as error:  # a program wrote the file, so its structure is fixed
        raise ChatlingError(f"this {context.format} export is damaged ({error!r}). Export it again.") from None
    return None


def _read_telegram(chats: list[Any], context: ReadContext) -> Iterator[Turns]:
    context.format = "Telegram"
    posts = []
    for index, chat in enumerate(chats):
        for message in chat["messages"]:
            speaker, kind, date = context.consume_texts([message.get("from"), message["type"], message["date"]])
            text = "".join(context.consume_texts(message.get("text")))
            if "forwarded_from" in message:
                context.count_skipped("forwarded message")
            else:
                posts.append(Post(speaker or "Deleted Account", text if kind == "message" else "", date, index))
    return split_conversations(posts, context)


def _read_discord(messages: list[Any], context: ReadContext) -> Iterator[Turns]:
    context.format = "Discord"
    posts = []
    for message in messages:
        name, nickname = context.consume_texts([message["author"]["name"], message["author"].get("nickname")])
        kind, text, time = context.consume_texts([message.get("type"), message["content"], message["timestamp"]])
        speaker = nickname if context.bot and nickname.casefold() == context.bot.casefold() else name
        is_typed = kind in ("", "Default", "Reply", "0", "19", "20", "23")
        posts.append(Post(speaker.strip(), text if is_typed else "", time))
    return split_conversations(posts, context)


def _add_meta_fragment(
    record: dict[str, Any], messages: list[Any], keys: tuple[str, ...], context: ReadContext
) -> None:
    """Defer a Messenger or Instagram file until the chat's other files are read."""
    posts = []
    for message in messages if keys == _META_KEYS[1] else reversed(messages):
        sender, time, text = context.consume_texts([message.get(keys[0]), message[keys[1]], message.get(keys[2])])
        if keys == _META_KEYS[0]:
            sender, text = _decode_mojibake(sender), _decode_mojibake(text)
        has_media = any(message.get(key) for key in _META_MEDIA_KEYS)
        describes_media = has_media and text.split()[:1] == sender.split()[:1] and text.endswith(".")  # in any language
        is_event = "call_duration" in message or "users" in message or message.get("type") in _META_EVENT_TYPES
        is_notice = describes_media or is_event or message.get("is_unsent") or message.get("isUnsent")
        posts.append(Post(sender.strip() or "Unknown", "" if is_notice else text.removesuffix(" (edited)"), time))
    chat = record.get("thread_path") or record.get("threadName") or record.get("participants")
    context.fragments.append(Fragment(_read_meta_chat, context.path.parent, context.consume_text(str(chat)), posts))


def _read_meta_chat(files: list[list[Post]], context: ReadContext) -> Iterator[Turns]:
    context.format = "Messenger or Instagram"
    posts = [post for posts in reversed(files) for post in posts]  # the first file has the newest messages
    return split_conversations(sorted(posts, key=lambda post: (len(post.timestamp), post.timestamp)), context)


def _decode_mojibake(text: str) -> str:
    """The export writes each UTF-8 byte as a character. Text that was already repaired is returned unchanged."""
    with suppress(UnicodeError):
        return text.encode("latin-1").decode()
    return text


def _has_messages(nodes: dict[str, Any]) -> bool:
    return any(isinstance(node, dict) and "message" in node for node in nodes.values())


def _read_chatgpt(record: dict[str, Any], context: ReadContext) -> Turns:
    """Edits and retries make a conversation a tree. Return the branch that was last on screen."""
    context.format = "ChatGPT"
    nodes = dict(record["mapping"])
    key = record.get("current_node") or next(reversed(nodes), None)
    context.consumed.update(nodes)
    turns = []
    while node := nodes.pop(key, None):
        key = node.get("parent")
        if not (message := node.get("message")):
            continue
        role = context.consume_text(message["author"]["role"])
        text = context.consume_text(list(filter(None, message["content"].get("parts") or [])))
        is_hidden = (message.get("metadata") or {}).get("is_visually_hidden_from_conversation")
        is_visible = message.get("recipient", "all") == "all" and not is_hidden
        if text and is_visible and role in ("system", "user", "assistant"):
            turns.append((role, _CHATGPT_MARK.sub("", _CHATGPT_SPAN.sub(_render_span, text))))
        elif text or role != "system":
            context.count_skipped("tool call, reasoning, image or hidden message")
    context.count_skipped(
        "message that was edited or retried", sum(bool(node.get("message")) for node in nodes.values())
    )
    return turns[::-1]


def _render_span(span: re.Match[str]) -> str:
    """Return the words that a span shows in its sentence. Citations, images and widgets have none."""
    space, (kind, *arguments) = span[1], span[2].split("\ue202")
    if arguments and kind in ("url", "link_title", "video"):
        return space + arguments[0]
    if arguments and kind.endswith("entity"):
        with suppress(ValueError, LookupError, TypeError):
            return f"{space}{json.loads(arguments[0])[1]}"
    return ""
