"""What counts as a word, and when two questions are the same."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence

# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no spaces between words.
UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u31f0-\u31ff"
    "\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"
)
FALLBACK = "Sorry, I don't know about that yet. Could you put it another way?"
DECLINE = "{fallback}"  # as a whole reply: decline the message, with whatever the fallback line is then
PLACEHOLDER = re.compile(r"\{([^\W\d][^\s{}:\"',;=()]{0,30}(?: [^\s{}:\"',;=()]{1,30}){0,2})\}")  # {name} or {order id}
_INDIC = "\u0900-\u0963\u0970-\u0dff"  # Python's \w leaves out their vowel marks
_IGNORED = re.compile("['’\u0300-\u036f\u0591-\u05c7\u064b-\u065f\ufe0f]")  # apostrophes, accents, vowel points
_WORD_CHARACTER = rf"(?:[^\W{UNSPACED}]|[{_INDIC}])"
_LETTER = rf"[^\s\d!-@\[-`{{-~¡¿«»‘-”…、-】！-／：-？،؟{UNSPACED}]"  # anything but white space, digits and punctuation

# A word as it was typed, with its inner punctuation: "10:30", "o'clock". An unspaced character is a word.
WORD = re.compile(rf"([{UNSPACED}]|{_WORD_CHARACTER}(?:[^\s{UNSPACED}]*{_WORD_CHARACTER})?)")
# Saved bots hold hashes of what the next two patterns match, so neither can change.
SLOT_TOKEN = re.compile(rf"[{UNSPACED}]|{_LETTER}+(?:['’]{_LETTER}+)*|\d+|\S")
_NORMALIZED_WORD = re.compile(rf"[{UNSPACED}]|{_WORD_CHARACTER}+|[^\s.,!?;:¿¡\"“”«»。、।،؟-]")
_UNSPACED_CHARACTER = re.compile(f"[{UNSPACED}]")


def split_words(text: str) -> list[str]:
    """Words and symbols, without letter case, accents or sentence punctuation. An unspaced character is a word."""
    normalized = _IGNORED.sub("", unicodedata.normalize("NFKD", text.casefold()))
    return _NORMALIZED_WORD.findall(normalized) or [text.strip()[:1]]


def count_pretokens(text: str) -> float:
    """An unspaced character counts as half a word, since words in Chinese and similar scripts have about two."""
    return sum(0.5 if _UNSPACED_CHARACTER.match(word) else 1 for word in WORD.findall(text))


def hash_text(text: str) -> int:
    """Return a signed 64-bit hash that is the same in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little", signed=True)


def normalize_question(text: str) -> str:
    """The same for questions that differ only in what `split_words` ignores."""
    return " ".join(split_words(text))


def count_common_prefix(sequences: Sequence[Sequence[object]]) -> int:
    """How many first items they all have in common."""
    for count, items in enumerate(zip(*sequences, strict=False)):
        if len(set(items)) > 1:
            return count
    return min(map(len, sequences))


def require_word_boundaries(pattern: str) -> str:
    """The regular expression `pattern`, matching only whole words. In an unspaced script, each character is one."""
    letter = rf"[^\W{UNSPACED}]"
    return rf"(?<!{letter})(?:{pattern})(?!{letter})"


def shorten_text(text: str, width: int = 100) -> str:
    """The start of a text, on one line."""
    start = " ".join(text[:width].split())
    return f"{start}…" if len(text) > width else start
