"""Predicates on the surface form of an utterance or a response."""

import re

from chatling.common.text import count_pretokens, split_words
from chatling.inference.intents.templates import Template

YES_OR_NO = {"yes", "no", "si", "oui", "non", "ja", "nein", "nee", "sim", "nao", "да", "нет", "是", "不"}

_QUESTION_END = re.compile(r"(?:[?？؟]|[ά-ώ];)(?:\W|\(.{0,20}\))*$")  # the Greek question mark is a semicolon


def is_question(response: Template) -> bool:
    return bool(_QUESTION_END.search(response[-1][-100:]))


def is_yes_or_no(utterance: Template, context: Template) -> bool:
    """Whether `utterance` is only a yes or no, or starts with one and `context` contains a question mark."""
    first, *rest = split_words(utterance.masked)
    return first in YES_OR_NO and (not rest or any(mark in str(context) for mark in "?？"))


def is_sentence(utterance: Template) -> bool:
    """Whether `utterance` has a meaning without context, as "I killed the rats" does and "another one" does not."""
    return count_pretokens(utterance.masked) >= 3
