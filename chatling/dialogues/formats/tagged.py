"""The streamed text formats: `<user>` and `<bot>` tags, `__eou__` lines, and alternating lines."""

import re
from collections.abc import Iterator
from itertools import cycle, groupby

from chatling.common.errors import ChatlingError
from chatling.common.messages import Turns
from chatling.dialogues.context import ReadContext

_TAG = re.compile(r"<(user|bot|end)>", re.IGNORECASE)
_LABEL_COLUMNS = re.compile(  # an id before the first turn, and any columns after the last
    r"^\d+\t|(?<=__eou__) ?\d+(?: \d+)+$|(?:(?<=__eou__) {0,3}|(?<![\t_]))\t(?:(?!__eou__).){0,2000}$", re.IGNORECASE
)


def read_tagged(context: ReadContext) -> Iterator[Turns]:
    """A blank line after a reply starts a new conversation."""
    context.format = "tagged"
    turns: list[tuple[str, list[str]]] = []
    in_turn = after_blank = False
    untagged_line_number = 0  # the line of some text that is outside any turn
    for line in context.read_lines():
        after_blank = after_blank or line.isspace()
        pieces = _TAG.split(line.lstrip("\ufeff").rstrip() + "\n")
        for tag, text in zip(["", *map(str.lower, pieces[1::2])], pieces[::2], strict=True):
            if tag == "bot" and untagged_line_number:
                context.position = untagged_line_number
                raise ChatlingError("this text comes before a reply, but has no <user> in front of it.")
            if tag == "end":
                in_turn = after_blank = False
            elif tag:
                if turns and after_blank and (not in_turn or (tag == "user" and turns[-1][0] == "assistant")):
                    yield [(role, "".join(parts)) for role, parts in turns]
                    turns = []
                turns.append(("user" if tag == "user" else "assistant", []))
                in_turn, after_blank, untagged_line_number = True, False, 0
            if in_turn:
                turns[-1][1].append(text)
                after_blank = after_blank and not text.strip()
            elif text.strip():
                context.count_skipped("line outside the tags")
                untagged_line_number = 0 if text.lstrip().startswith("#") else context.position
    yield [(role, "".join(parts)) for role, parts in turns]


def read_eou(context: ReadContext) -> Iterator[Turns]:
    """One conversation a line, with `__eou__` after each turn."""
    context.format = "__eou__ lines"
    for line in filter(str.strip, context.read_lines()):
        line, label_count = _LABEL_COLUMNS.subn("", line.rstrip())
        context.count_skipped("label columns of a line", label_count)
        texts = re.split("(?i)__eou__", line)
        yield list(zip(cycle(("user", "assistant")), texts if texts[-1].strip() else texts[:-1]))


def read_alternating(context: ReadContext) -> Iterator[Turns]:
    """The user and the bot take a line each. A blank line starts a new conversation."""
    context.format = "alternating lines"
    for is_blank, lines in groupby(context.read_lines(), str.isspace):
        if not is_blank:
            yield list(zip(cycle(("user", "assistant")), lines))
