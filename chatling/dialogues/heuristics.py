"""Predicates that tell an utterance from a setting, a label or a heading."""

import re
from collections.abc import Callable, Sequence

from chatling.common.text import UNSPACED

_QUESTION_START = re.compile(  # in English, for a question with no question mark
    r"(?:(?:what|when|where|which|who|why|how(?: long| many| much| often)?) (?:am|are|can|do|does|is|should|will)"
    r"|(?:am|are|can|could|do|does|is|may|should|will) (?:i|it|my|there|we|you)) ",
    re.IGNORECASE,
)
_QUESTION_MARK = re.compile(r"[?？؟][^\w,]{0,4}$")
_UNSPACED = re.compile(f"[{UNSPACED}]")

is_greeting = re.compile(r"(?i)(?:hi|hello|hey|good morning|hola|hallo|bonjour|salut|ciao|olá|oi|привет|你好)\b").match
has_personal_word = re.compile(r"(?i)\b(?:i|me|my|you|thanks?|(?:good)?bye|good (?:night|evening|afternoon))\b").search
is_identifier = re.compile(  # or a number, a date or an address: 8080, default.v1, bot_token
    r"[-+]?\d[\d.,:/ -]*|true|false|[a-z]+[A-Z][A-Za-z\d]*|[!-~]{0,200}?(?:_|\w[.:/\\@=]+\w|[A-Za-z]-?\d\d\d)[!-~]*"
).fullmatch


def is_question(text: str) -> bool:
    return bool(_QUESTION_MARK.search(text[-5:]) or _QUESTION_START.match(" ".join(text[:40].split())))


def is_sentence(text: str) -> bool:
    return text.endswith(tuple(".!?…。！？؟।"))


def is_utterance(text: str) -> bool:
    return is_sentence(text) or is_question(text) or bool(is_greeting(text))


def is_phrase(text: str) -> bool:
    """Whether `text` is several words, or one word with sentence punctuation."""
    if is_identifier(text) or not any(map(str.isalpha, text)):
        return False
    return len(text.split(maxsplit=1)) > 1 or is_sentence(text) or bool(_UNSPACED.search(text))


def is_short_name(text: str) -> bool:
    """Whether `text` could be the heading of a column or a section."""
    is_short = len(text) <= (6 if _UNSPACED.search(text) else 30) and len(text.split()) <= 3
    return is_short and not is_sentence(text) and any(map(str.isalpha, text))


def compute_fraction(predicate: Callable[[str], object], texts: Sequence[str]) -> float:
    """Return the fraction of the non-empty texts among the first 500 that satisfy `predicate`."""
    sample = [text.strip() for text in texts[:500] if text.strip()]
    return len(list(filter(predicate, sample))) / len(sample) if sample else 0.0


def are_labels(texts: Sequence[str]) -> bool:
    """Whether `texts` are ids, or a few lowercase words that repeat, as in a column of intent names."""
    word_fraction = compute_fraction(lambda text: text.islower() and not is_phrase(text), texts)
    return compute_fraction(is_identifier, texts) > 0.5 or (len(set(texts)) * 2 <= len(texts) and word_fraction > 0.8)
