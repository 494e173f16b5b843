"""YAML files. Every scalar stays text: `No`, `off` and `11:45` are replies."""

__lazy_modules__ = ["yaml"]

import re
from collections.abc import Iterator
from typing import Any

import yaml

from chatling.common.errors import ChatlingError
from chatling.common.messages import Turns
from chatling.dialogues.context import MAX_DEPTH, MAX_UNPACKED_SIZE, TOO_DEEP, ReadContext
from chatling.dialogues.formats import rasa
from chatling.dialogues.formats.records import build_map, read_value

_COMMENT = re.compile(r"(?m)^[ \t]*#")


def read_yaml(context: ReadContext) -> Iterator[Turns]:
    lines: dict[int, int] = {}  # the line of each value, by its id
    try:
        documents = _parse_documents(context, lines)
    except yaml.YAMLError as error:
        mark = getattr(error, "context_mark" if "quoted" in str(error) else "problem_mark", None)
        context.position = mark.line + 1 if mark else 0
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise ChatlingError(f"this is not valid YAML: {problem}. Check the indentation and the quotes.") from None
    context.position = 0
    try:
        for document in context.track(item for item in documents if item and not rasa.add_fragment(item, context)):
            yield from read_value(document, context)
    except ChatlingError:
        context.position = lines.get(id(context.record), 0)
        raise


def _parse_documents(context: ReadContext, lines: dict[int, int]) -> list[Any]:
    """Build values from the parser's events, so that depth and alias expansion are limited before they cost memory."""
    stack: list[tuple[list[Any], Any, int]] = [([], None, 0)]  # items, start event and size at the start
    anchors: dict[str | None, tuple[Any, int]] = {}
    text, size = context.read_text(), 0
    comment_count = len(_COMMENT.findall(text))
    event: Any
    value: Any
    for event in yaml.parse(text, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
        context.position, start_size = event.start_mark.line + 1, size
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append(([], event, size))
            if len(stack) > MAX_DEPTH:
                raise ChatlingError(TOO_DEEP)
            continue
        if isinstance(event, yaml.ScalarEvent):
            value, size = event.value, size + len(event.value) + 20  # so that many short values count too
            comment_count -= len(_COMMENT.findall(value)) if event.style in ("|", ">") else 0
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise ChatlingError("a text that starts with * needs quotes around it.")
            value, size = anchors[event.anchor][0], size + anchors[event.anchor][1]
        elif isinstance(event, yaml.CollectionEndEvent):
            (value, event, start_size), size = stack.pop(), size + 20
            if isinstance(event, yaml.MappingStartEvent):
                if not all(isinstance(key, str) for key in value[::2]):
                    raise ChatlingError("a text that starts with { or [ needs quotes around it.")
                value = build_map(context, list(zip(value[::2], value[1::2], strict=True)))
        else:
            continue
        if size > MAX_UNPACKED_SIZE:
            raise ChatlingError(f"with its aliases expanded, it is over the limit of {MAX_UNPACKED_SIZE:,} characters.")
        lines[id(value)] = event.start_mark.line + 1
        anchors[event.anchor] = value, size - start_size
        stack[-1][0].append(value)
    context.count_skipped("comment", max(comment_count, 0))
    return stack[0][0]
