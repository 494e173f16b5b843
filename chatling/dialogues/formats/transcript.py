"""Transcripts: plain text in which a label, such as "User:", "Q:" or a name, starts each turn."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from chatling.common.messages import Turns
from chatling.dialogues import heuristics
from chatling.dialogues.context import ReadContext
from chatling.dialogues.heuristics import compute_fraction, has_personal_word, is_question
from chatling.dialogues.schema import QA_LABELS, ROLES
from chatling.dialogues.speakers import Post, normalize_speaker, split_conversations

_LABEL = re.compile(  # "Bot:", also written as "**Bot:**", "### Bot:", "- Bot:", "1. Bot:" or "[9:30] Bot:"
    r"\A[\s\ufeff#>*-]{0,12}(?:(?:\d+[.)]|\[[\d: ]+\])\s{0,3}\*{0,2})?"
    r"([^\W\d][^\s:：*,?!|]{0,24}(?: [^\s:：*,?!|]{1,24}){0,2})\*{0,2} {0,3}[:：](?!//)(?:\*\*(?=\s|$))?"
)
_LOOSE_LABEL = re.compile(  # "Q. ", "A1) ", "[User] ", "<human>: " or "Bot - "
    rf"^ *[\[<]?((?:{'|'.join(ROLES)})\d*)(?:[.)\]>]:?| ?[-–])(?: |$)", re.IGNORECASE | re.MULTILINE
)
_BEFORE_INLINE_REPLY = re.compile(r"(?<=\S)[ \t|]{1,9}(?=(?:bot|ai|assistant|a|answer):\s)", re.IGNORECASE)
_EMPHASIZED_TURN = re.compile(r"(?m)^ *([*_]{1,3})(\w{1,12} ?[:：][^*\n]+?)\1[ \t]*$")
_INLINE_END_OF_TEXT = re.compile(r"(?m)(?<=.)(?=<\|endoftext\|>$)")
_DIVIDER = re.compile(
    r"(?i)[-=*_]{3,}|#+ .*|\W{0,9}(?:conversation|dialog(?:ue)?|chat|example) #?\d+\W{0,9}|<\|\w+\|>|</s>|<eos>"
)


def normalize_labels(text: str) -> list[str]:
    """Split `text` into lines. If it takes that to find both roles, rewrite loose, inline or missing labels."""
    text = _INLINE_END_OF_TEXT.sub("\n", _EMPHASIZED_TURN.sub(r"\2", text))
    for rewrite in (str, partial(_BEFORE_INLINE_REPLY.sub, "\n"), partial(_LOOSE_LABEL.sub, r"\1: "), _add_labels):
        if _has_both_roles(find_labels(lines := rewrite(text).split("\n"))):
            return lines
    return text.split("\n")


def _add_labels(text: str) -> str:
    """Complete an FAQ that labels only its questions, or only its answers."""
    lines = _LOOSE_LABEL.sub(r"\1: ", text).split("\n")
    labels = find_labels(lines)
    roles = [ROLES[label.casefold()] if label.casefold() in QA_LABELS else None for label in labels]
    added_count = 0
    for first, second in pairwise(index for index, line in enumerate(lines) if line.strip()):
        if roles[first] == "user" and not labels[second] and _LABEL.sub("", lines[first]).strip():
            lines[second] = f"A: {lines[second]}"
        elif roles[second] == "assistant" and not labels[first] and lines[first].lstrip()[0] not in "#*":
            lines[first] = re.sub(r"^\s*(?:\d+[.)] )?", "Q: ", lines[first])
        else:
            continue
        added_count += 1
    is_faq = added_count > max(1, sum(map(bool, roles)) / 2) and "B" not in labels
    return "\n".join(lines) if is_faq else text


def find_labels(lines: list[str]) -> list[str]:
    """Return the label that starts each line, or "". "Q1" and "Q2" are both "Q"."""
    labels = [match[1] if (match := _LABEL.match(line)) else "" for line in lines]
    return [stem if (stem := label.rstrip("0123456789 ")).casefold() in QA_LABELS else label for label in labels]


def _has_both_roles(labels: list[str]) -> bool:
    """Whether the labels are roles. In a long play a "Doctor" may meet a "Player", and "A" may talk to "B"."""
    roles = [ROLES.get(label.casefold()) for label in labels if label]
    are_prominent = any(roles[:10]) or sum(map(bool, roles)) * 4 >= len(roles)
    return {"user", "assistant"} <= set(roles) and are_prominent and "B" not in labels[:3]


def find_first_turn(lines: list[str], labels: list[str]) -> int | None:
    """Return the index of the first turn if both roles speak, and not only in an example inside another document."""
    turns = [index for index, label in enumerate(labels) if label.casefold() in ROLES]
    if _has_both_roles(labels) and (_count_lines(lines[: turns[0]]) <= 10 or len(turns) * 10 >= _count_lines(lines)):
        return turns[0]
    return None


def has_named_speakers(lines: list[str], labels: list[str], context: ReadContext) -> bool:
    """Whether the labels are the names of people who take turns, and not the field names of settings or notes."""
    counts = Counter(normalize_speaker(label) for label in labels if label)
    if len(counts) < 2 or counts.total() * 4 <= _count_lines(lines):
        return False
    if normalize_speaker(context.bot or "") in counts:
        return True
    texts = [_LABEL.sub("", line) for line in lines]
    if compute_fraction(heuristics.is_identifier, texts) >= 0.3:
        return False
    repeated_fraction = sum(count for count in counts.values() if count > 1) / counts.total()
    if compute_fraction(is_question, texts):
        return repeated_fraction >= 0.5 or (counts.total() == 2 and not context.in_directory)
    return repeated_fraction >= 0.9 and (not context.in_directory or compute_fraction(has_personal_word, texts) > 0)


def _count_lines(lines: list[str]) -> int:
    return sum(bool(line.strip()) for line in lines)


def read_transcript(context: ReadContext) -> Iterator[Turns]:
    """A blank line or a divider after a reply starts a new conversation."""
    context.format = "transcript"
    lines = normalize_labels("\n".join(context.read_trimmed_lines()))
    labels = find_labels(lines)
    posts, gaps = [], []  # a gap is the number of blank lines after a turn
    for start, end in pairwise([*_find_turn_starts(lines, labels, context), len(lines)]):
        body, gap = lines[start:end], 0.0
        next_label = labels[end].casefold() if end < len(lines) else ""
        while len(body) > 1 and (not body[-1] or _DIVIDER.fullmatch(body[-1]) or _ends_in_title(body, next_label)):
            gap += math.inf if body.pop() else 1
        posts.append(Post(labels[start], _LABEL.sub("", "\n".join(context.consume_texts(body)))))
        gaps.append(gap)
    context.count_unused(lines)
    return split_conversations(list(_assign_threads(posts, gaps[:-1], context)), context)


def _ends_in_title(body: list[str], next_label: str) -> bool:
    """Whether a reply's last paragraph is a section title: a line in capitals or, before "Q:", any short name."""
    if len(body) < 3 or body[-2] or ROLES.get(next_label) != "user" or not _LABEL.sub("", body[0]) + body[1]:
        return False
    title = body[-1].strip("*_=-[]: ")
    if next_label in QA_LABELS and heuristics.is_short_name(title):
        return title[0].isupper() and not any(map(str.isdecimal, title))
    return title.isupper() and 3 < len(title) <= 40 and title[-1].isalpha()


def _find_turn_starts(lines: list[str], labels: list[str], context: ReadContext) -> list[int]:
    """Return the indices of the lines that start a turn. Directly after "Bot:", "Model: X2" does not."""
    has_roles, bot = _has_both_roles(labels), normalize_speaker(context.bot or "")
    labels = list(map(normalize_speaker, labels))
    speakers = {bot} | (_find_role_labels(labels) if has_roles else _find_name_labels(lines, labels, bot))
    starts, previous = [], ""
    for index, label in enumerate(labels):
        may_continue = has_roles and previous and label not in (previous, bot) and lines[index - 1]
        if label and label in speakers and not (may_continue and ROLES.get(label) in (ROLES.get(previous), "system")):
            starts.append(index)
            previous = label
    return starts


def _find_role_labels(labels: list[str]) -> set[str]:
    """Return the labels that are speakers. Between "User:" and "Bot:", "Answer:" is part of a turn."""
    known = [label for label in dict.fromkeys(labels) if ROLES.get(label, "tool") != "tool"]
    first_labels = {next((label for label in known if ROLES[label] == role), "") for role in ("user", "assistant")}
    return {label for label in known if label not in QA_LABELS or first_labels & QA_LABELS}


def _find_name_labels(lines: list[str], labels: list[str], bot: str) -> set[str]:
    """Return the labels that are speakers. A field such as "Hours:" always follows one speaker, and is no utterance."""
    names = list(filter(None, labels))
    counts = Counter(names)
    speakers = {*list(counts)[:2], bot} | {name for name, following in pairwise(names) if following == bot} - {"note"}
    predecessors, conversational_labels, previous = defaultdict(set), set(), ""
    for line, label in zip(lines, labels, strict=True):
        previous = label if label and label in speakers else previous
        predecessors[label].add(previous)
        text = _LABEL.sub("", line).strip()
        if not re.match(r"(step|tip)\b", label) and (not text or is_question(text) or has_personal_word(text)):
            conversational_labels.add(label)
    repeated = {name for name, count in counts.items() if count > 1} - {"note"}
    return speakers | {name for name in repeated if name in conversational_labels or len(predecessors[name]) > 1}


def _assign_threads(posts: list[Post], gaps: list[float], context: ReadContext) -> Iterator[Post]:
    bot = normalize_speaker(context.bot or "")
    speakers = [normalize_speaker(post.speaker) for post in posts]
    roles = ["assistant" if speaker == bot else ROLES.get(speaker) for speaker in speakers]
    if "assistant" not in roles:
        roles = ["assistant" if role == "system" else role for role in roles]
    usual_gap = min(gaps) if len(set(gaps)) > 1 else 0  # in a double-spaced file, only the wider gaps divide
    thread = 0
    for post, speaker, role, previous, gap in zip(posts, speakers, roles, [None, *roles], [0, *gaps], strict=False):
        continues = previous == "system" or (role == "assistant" and previous != "assistant")
        is_next_question = previous == "assistant" and role == "user" and speaker in QA_LABELS
        thread += is_next_question or (gap > usual_gap and not continues)
        yield post._replace(thread=thread)
