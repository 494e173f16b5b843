"""Near copies: messages that repeat a training utterance, but for the word that matters.

"Are you open on Monday?" scores almost like "Are you open on Sunday?", with or without an encoder. So training records
the pattern "are you open on ?" (training/faq/contrasts.py). A message has that pattern once each word that is new to
the intent is replaced by "?", and is then no longer answered with confidence.

The index is one sorted array of hashes, so it holds no text. For each intent it has three kinds of entry:
"form" for its words, "pattern", and "rival" for a thesaurus sense that contradicts one of its words.
"""

import re
from collections.abc import Iterable
from itertools import groupby
from zlib import crc32

import numpy as np

from chatling.common.arrays import Ints
from chatling.common.text import UNSPACED, split_words
from chatling.inference.intents.english import STOP_WORDS
from chatling.inference.intents.thesaurus import SENSES

GAP = "?"  # split_words never returns it beside another word
PREPOSITION = "in"  # stands for any of the prepositions
MAX_PATTERN_WORDS = 20  # a longer utterance is unlikely to be repeated word for word
MAX_GAP_WORDS = 2  # and one more in a script where each character is a word

is_unspaced = re.compile(f"[{UNSPACED}]").match

_FUNCTION_WORDS = STOP_WORDS.union(split_words("get take make give go use offer provide accept need want know tell"))
# English function words that a near copy may vary.
_REWRITES = {
    **{word: [] for word in split_words("a an the my your our any some all this that please hi hello hey")},
    **{word: ["do"] for word in split_words("does can could will would may")},
    **{word: [PREPOSITION] for word in split_words("on at to by with for from")},
    **{"are": ["is"], "whats": ["what", "is"], "wheres": ["where", "is"]},
}


def is_near_copy(text: str, intent: int, index: Ints, is_english: bool) -> bool:
    def has_entry(kind: str, value: object) -> bool:
        key = intent * 2**32 + hash_entry(kind, value)
        return bool(index[min(int(np.searchsorted(index, key)), len(index) - 1)] == key)

    words = split_pattern_words(text, is_english)
    if is_english and any(has_entry("rival", sense) for sense in map(SENSES.get, words) if sense):
        return True
    if len(words) > MAX_PATTERN_WORDS:
        return False
    masked = [
        word
        if is_function_word(word, is_english) or any(has_entry("form", form) for form in list_forms(word, is_english))
        else GAP
        for word in words
    ]
    return masked.count(GAP) <= get_max_gap(words) and has_entry("pattern", make_pattern(masked, is_english))


def hash_entry(kind: str, value: object) -> int:
    """The index has this in the low 32 bits of a key, and the intent in the high bits."""
    return crc32(f"{kind} {value}".encode())


def split_pattern_words(text: str, is_english: bool) -> list[str]:
    words = split_words(re.sub(r"\b([^\W\d])-\b", r"\1", text))  # "e-mail" is one word
    return [part for word in words for part in _REWRITES.get(word, [word])] if is_english else words


def make_pattern(words: Iterable[str], is_english: bool) -> str:
    """Adjacent gaps count as one."""
    return " ".join(term for term, _ in groupby(get_term(word, is_english) for word in words))


def get_term(word: str, is_english: bool) -> str:
    """Return what stands for `word` in a pattern: its thesaurus sense, or else its stem."""
    if is_function_word(word, is_english):
        return word if is_english else "_"
    if is_english and (sense := SENSES.get(word)):
        return str(sense)
    return word.removesuffix("s")[:4] if word.isalpha() else word


def list_forms(word: str, is_english: bool) -> set[str]:
    """Two words count as the same if they share a form: they are synonyms, or differ by an ending or a typo."""
    forms = {word}
    if word.isalpha():
        stems = {word, word.removesuffix("s")} | {word[:-cut] for cut in (1, 2, 3) if len(word) - cut >= 4}
        forms |= {f"{stem}-" for stem in stems}
    if word.isalpha() and 5 < len(word) < 20:
        forms |= {word[:index] + word[index + 1 :] for index in range(1, len(word))}
    if is_english and (sense := SENSES.get(word)):
        forms.add(str(sense))
    return forms


def is_function_word(word: str, is_english: bool) -> bool:
    """Other languages have no list, but their words of one or two letters are mostly function words."""
    return word in _FUNCTION_WORDS if is_english else len(word) <= 2 and word.isalpha() and not is_unspaced(word)


def get_max_gap(words: list[str]) -> int:
    return MAX_GAP_WORDS + any(map(is_unspaced, words))
