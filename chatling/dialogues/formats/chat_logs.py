"""The text exports of WhatsApp, from Android and iOS, and of Discord. Each message starts with a timestamp."""

import re
from collections.abc import Iterator

from chatling.common.messages import Turns
from chatling.dialogues.cleanup import NOTICE
from chatling.dialogues.context import ReadContext
from chatling.dialogues.speakers import Post, split_conversations
from chatling.dialogues.timestamps import TIMESTAMP

_MARKS = "\u200e\u200f\u202a\u202b\u202c\u2066\u2067\u2068\u2069\ufeff"  # invisible; they set the text's direction
_DELETE_MARKS = dict.fromkeys(map(ord, _MARKS))
_BRACKET_HEADER = rf"^[{_MARKS} ]*\[({TIMESTAMP})\] ?(?:- )?"
_ANDROID_HEADER = rf"^[{_MARKS} ]*({TIMESTAMP})(?:\s[-–]|:)(?:\s|$)"
WHATSAPP_SIGNATURE = f"{_BRACKET_HEADER}|{_ANDROID_HEADER}"
DISCORD_SIGNATURE = r"^={20,}\s*\nGuild: "

_QUOTES = '"“”„«「‘'
_SPEAKER = re.compile(
    rf"(?![^:\n]*\s'[^'\n]*:[^\n]*')"  # a notice may quote a group name that has a colon
    rf"(?:([^:\n{_QUOTES}]{{1,80}}):(?:\s|$)|"
    rf"((?:[^\s:{_QUOTES}]{{1,25}} ){{0,3}}[^\s:{_QUOTES}]{{1,25}}):(?!//)|"  # some tools write no space after it
    rf"([^\n{_QUOTES}]{{1,40}}?):(?:\s|$)|"  # a name with a colon, as in "Ann :)"
    rf"([^:\n{_QUOTES}]{{0,30}}[{_QUOTES}][^:\n{_QUOTES}]{{1,20}}[{_QUOTES}»][^:\n{_QUOTES}]{{0,20}}):\s)"  # a nickname
)
_EDITED = re.compile(r" ?<[^<>\n]{0,40}(?:edit[eóa]|bearbeitet|modifi|bewerkt|изменено)[^<>\n]{0,20}>$")
_DISCORD_SECTION = re.compile(r"\{(?:Attachments|Embed|Stickers|Reactions|Components|Forwarded Message)\}|={20,}")


def read_whatsapp(context: ReadContext) -> Iterator[Turns]:
    context.format = "WhatsApp"
    posts = []
    for timestamp, lines in _split_entries(context):
        entry = "\n".join(context.consume_texts(lines))
        if match := _SPEAKER.match(entry):
            speaker = match[match.lastindex or 1].translate(_DELETE_MARKS).strip()
            posts.append(Post(speaker, _remove_ios_text(entry[match.end() :].strip(), context), timestamp))
        else:
            context.count_skipped(NOTICE)
    return split_conversations(posts, context)


def read_discord_text(context: ReadContext) -> Iterator[Turns]:
    context.format = "Discord"
    posts = []
    for timestamp, lines in _split_entries(context):
        end = next((index for index, line in enumerate(lines) if index and _DISCORD_SECTION.fullmatch(line)), None)
        author, *body = context.consume_texts(lines[:end])
        posts.append(Post(author.strip().removesuffix(" (pinned)"), "\n".join(body), timestamp))
    return split_conversations(posts, context)


def _split_entries(context: ReadContext) -> Iterator[tuple[str, list[str]]]:
    """Yield each message's timestamp and lines."""
    lines = context.read_trimmed_lines()
    matches = list(map(re.compile(WHATSAPP_SIGNATURE).match, lines))
    # A style is (header alternative, count of numbers). Between headers of the first style, another one was pasted.
    styles = {
        index: (match.lastindex, len(re.findall(r"\d+", match[0]))) for index, match in enumerate(matches) if match
    }
    first_style = next(iter(styles.values()), (0, 0))
    last_index = max((index for index, style in styles.items() if style == first_style), default=0)
    entries: list[tuple[str, list[str]]] = [("", [])]  # the first holds the lines before any message
    for index, (line, match) in enumerate(zip(lines, matches, strict=True)):
        if match and (styles[index] == first_style or (index > last_index and match.lastindex == first_style[0])):
            entries.append((match[match.lastindex or 1], [line[match.end() :]]))
        else:
            entries[-1][1].append(line)
    yield from entries[1:]
    context.count_unused([entry_lines for _, entry_lines in entries])


def _remove_ios_text(text: str, context: ReadContext) -> str:
    """Return what the person typed. An iPhone starts its own text, in any language, with a left-to-right mark."""
    first_line, _, rest = text.partition("\n")
    caption = None
    if (text.startswith("\u200e") and "\u2068" not in text[:4]) or first_line == "POLL:":
        caption = rest if first_line.endswith((">", "omitted")) else ""
    elif attachment := re.search(r" \u200e(?:<[^<>\n]{1,200}>|[^\W\d]+(?: [^\W\d]+){1,2})$", text):
        caption = text[: attachment.start()]
        if re.fullmatch(r"[^\n•]+\.\w{3,4}(?: • .*)?", caption) and "://" not in caption:  # a document's name
            caption = ""
    context.count_skipped(NOTICE, bool(caption))  # a message that ends up empty is counted by the clean-up pass
    return _EDITED.sub("", (text if caption is None else caption).translate(_DELETE_MARKS).strip())
