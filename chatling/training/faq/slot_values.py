"""Random slot values. A model that rarely sees a value twice has to learn to copy it."""

import re
from collections.abc import Iterable, Sequence
from random import Random
from string import ascii_lowercase

from chatling.common.text import WORD

MINED_VALUE_RATE = 0.4  # how often a slot with mined values gets one of those

_ONSETS = [*"bcdfghjklmnpqrstvwxyz", *"bdlmnrst", "", "", "br", "ch", "cr", "gr", "ph", "sh", "st", "th", "tr", "wr"]
_VOWELS = [*"aeiouaeiouaeiy", "ai", "ea", "ee", "ia", "ie", "oo", "ou"]
_CODAS = [*[""] * 12, *"dklmnnrrstx", "ck", "ll", "nd", "ng", "nn", "rt", "th"]
_SHAPE_WEIGHTS = {"Name": 58, "name": 20, "Two Words": 11, "two words": 3, "Two-Part": 2, "12345": 6}
_ACCENTED = "áàâäãåçčéèêëíïłñóôöøõšúüýžÉÁÖØŁ"


def list_syllable_tokens() -> list[str]:
    """Extra tokens for responses with several slots, whose values the model confuses if they are spelled by letter."""
    pairs = [consonant + vowel for consonant in "bcdfghjklmnprstvwz" for vowel in "aeiou"]
    endings = [vowel + consonant for vowel in "aeiou" for consonant in "lnrs"]
    starts = [*ascii_lowercase, *pairs]
    return [*pairs, *endings, *(f" {start}" for start in starts), *(f" {start.capitalize()}" for start in starts)]


def generate_name(rng: Random, mined_values: Sequence[str]) -> str:
    """Return a value for evaluation. Its last letter makes it unlikely to be a word of the data."""
    name = _generate_syllable(rng) + _generate_syllable(rng) + rng.choice("kqxz")
    return name if mined_values and mined_values[0].islower() else name.capitalize()


class SlotValueGenerator:
    def __init__(self, texts: Iterable[str], tokens: Sequence[str]) -> None:
        """Values also use the words of `texts` and the vocabulary's `tokens`, as users' values will."""
        text = " ".join(texts)
        self.words: list[str] = [word for word in dict.fromkeys(WORD.findall(text)) if word.isalnum()] or ["a"]
        self.pieces = [token for token in tokens if token.isalpha()] or self.words
        self.word_starts = [token[1:] for token in tokens if token[:1] == " " and token[1:].isalpha()] or self.words
        letters = [letter for letter in text if letter.isalpha()]
        non_latin = [letter for letter in letters if ord(letter) > 0x2FF]
        self.alphabet = list(dict.fromkeys(non_latin)) if len(non_latin) > len(letters) / 4 else []

    def generate_value(self, rng: Random, mined_values: Sequence[str]) -> str:
        """A new value has the word count and letter case of a mined value, or of a common shape."""
        if mined_values and rng.random() < MINED_VALUE_RATE:
            return rng.choice(mined_values)
        shape = rng.choice(mined_values or rng.choices(list(_SHAPE_WEIGHTS), list(_SHAPE_WEIGHTS.values())))
        return re.sub(r"\w+", lambda word: self._imitate_word(word[0], rng), shape)

    def _imitate_word(self, model: str, rng: Random) -> str:
        if model.isdigit():
            return str(rng.randrange(10 ** rng.randint(1, len(model) + 1)))
        word = self._generate_word(rng)
        return word[0].upper() + word[1:] if model[0].isupper() else word.lower()

    def _generate_word(self, rng: Random) -> str:
        if self.alphabet and rng.random() < 0.6:
            return "".join(self._generate_letter(rng) for _ in range(rng.randint(2, 4)))
        kind = rng.random()
        if kind < 0.08:
            return rng.choice(self.words)
        if kind < 0.35:
            return rng.choice(self.word_starts if rng.random() < 0.5 else self.pieces) + rng.choice(self.pieces)
        word = "".join(_generate_syllable(rng) for _ in range(rng.choice((1, 2, 2, 2, 3))))
        if kind > 0.9:
            index = rng.randrange(len(word))
            return word[:index] + rng.choice(_ACCENTED) + word[index + 1 :]
        return word + str(rng.randrange(100)) if kind > 0.87 else word

    def _generate_letter(self, rng: Random) -> str:
        letter = rng.choice(self.alphabet)
        is_chinese = "\u4e00" <= letter <= "\u9fff"
        return chr(rng.randrange(0x4E00, 0xA000)) if is_chinese and rng.random() < 0.6 else letter


def _generate_syllable(rng: Random) -> str:
    return rng.choice(_ONSETS) + rng.choice(_VOWELS) + rng.choice(_CODAS)
