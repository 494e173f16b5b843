"""Twins: utterances that differ only in a sign, a decimal point or an accent, such as "-20" and "20".

The features ignore those marks, so that careless typing does no harm. Where the data makes one matter, the spelling in
a message excludes the intents that were trained only with another.
"""

import re
import unicodedata
from collections.abc import Mapping
from zlib import crc32

from chatling.common.text import UNSPACED, normalize_question

type Twins = dict[int, list[int]]  # the hash of a spelling -> the intents that it excludes

_LETTERS = rf"[^\W{UNSPACED}]+"
_SPELLING = re.compile(rf"[{UNSPACED}]|(?:-|\.(?=\d))?{_LETTERS}(?:[-.,:']{_LETTERS})*-?")
_ASCII_MARKS = str.maketrans("−–’", "--'")


def find_excluded_intents(text: str, twins: Twins) -> list[int]:
    spellings = extract_spellings(text).values() if twins else ()
    return sorted({intent for spelling in spellings for intent in twins.get(crc32(spelling.encode()), ())})


def hash_twins(intents_by_spelling_by_word: Mapping[str, Mapping[str, list[int]]]) -> Twins:
    twins = {}
    for intents_by_spelling in intents_by_spelling_by_word.values():
        all_intents = {intent for intents in intents_by_spelling.values() for intent in intents}
        for spelling, intents in intents_by_spelling.items():
            twins[crc32(spelling.encode())] = sorted(all_intents.difference(intents))
    return twins


def extract_spellings(text: str) -> dict[str, str]:
    """Map each word without its marks to its spelling. In "a bag of A- blood", the spelling with more marks wins."""
    spellings = _SPELLING.findall(unicodedata.normalize("NFC", text.casefold().translate(_ASCII_MARKS)))
    spellings.sort(key=lambda spelling: len(spelling.encode()))
    return {one if one.isascii() and one.isalnum() else normalize_question(one): one for one in spellings}
