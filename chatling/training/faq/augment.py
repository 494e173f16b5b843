"""Data augmentation: noisy variants of utterances, built from the data's own words so that any language works."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from random import Random

from chatling.common.text import UNSPACED, WORD

# Probabilities per utterance.
CROSSOVER_RATE = 0.4
RESTYLE_RATE = 0.3
# Probabilities per word.
DELETION_RATE = 0.22
INSERTION_RATE = 0.18
TYPO_RATE = 0.05
SYNONYM_RATE = 0.3

_WORD_AND_PUNCTUATION = re.compile(rf"{WORD.pattern}[^\w\s]*")
_SPACE_IN_UNSPACED_TEXT = re.compile(rf" (?=[{UNSPACED}])|(?<=[{UNSPACED}，。？！]) ")
_ACCENTS = re.compile("[\u0300-\u036f]")
_PUNCTUATION = re.compile(r"[!?;¿¡'’。，？！]|[.,:](?!\d)")  # but not the point of "1.5"


class Augmenter:
    def __init__(self, utterances: Iterable[str], synonyms: Mapping[str, list[str]]) -> None:
        self.synonyms = synonyms
        self.words_of = {
            text: [match[0] for match in _WORD_AND_PUNCTUATION.finditer(text)] or [text] for text in utterances
        }
        self.split_utterances = list(self.words_of.values())
        self.all_words = [word for words in self.split_utterances for word in words]
        self.vocabulary = list(dict.fromkeys(self.all_words))

    def augment_utterance(self, utterance: str, rng: Random) -> str:
        """The result may have another intent than `utterance`, so it needs a new label."""
        words = self.words_of[utterance]
        if rng.random() < CROSSOVER_RATE:  # the start of one utterance and the end of another
            start, end = rng.sample([words, rng.choice(self.split_utterances)], 2)
            words = start[: rng.randint(0, len(start))] + end[rng.randint(0, len(end)) :] or words
        strength = 2 * rng.random()
        augmented = []
        for word in words:
            if rng.random() < strength * INSERTION_RATE:
                augmented.append(self._sample_word(rng))
            if rng.random() > strength * DELETION_RATE:
                augmented.append(self._perturb_word(word, rng))
        text = _join_words(augmented or words)
        return restyle_text(text, rng) if rng.random() < RESTYLE_RATE else text

    def generate_nonsense(self, rng: Random) -> str:
        words = [
            self._generate_unknown_word(rng) if rng.random() < 0.6 else rng.choice(self.all_words)
            for _ in range(rng.randint(1, 8))
        ]
        return _join_words(words)

    def _perturb_word(self, word: str, rng: Random) -> str:
        if self.synonyms and rng.random() < SYNONYM_RATE:
            return rng.choice(self.synonyms.get(word.lower().rstrip(".,!?"), [word]))
        if len(word) < 3 or rng.random() > TYPO_RATE:
            return word
        index = rng.randrange(1, len(word))
        other_ending = word[: max(3, index)] + rng.choice(self.vocabulary)[-rng.randint(1, 3) :]
        transposition = word[: index - 1] + word[index] + word[index - 1] + word[index + 1 :]
        substitution = word[:index] + rng.choice(word) + word[index + 1 :]
        deletion = word[:index] + word[index + 1 :]
        return rng.choice([other_ending, transposition, substitution, deletion])

    def _sample_word(self, rng: Random) -> str:
        kind = rng.random()
        if kind < 0.3:
            return self._generate_unknown_word(rng)
        return rng.choice(self.all_words if kind < 0.8 else self.vocabulary)  # by frequency, or uniformly

    def _generate_unknown_word(self, rng: Random) -> str:
        start = rng.choice(self.vocabulary)
        if "\u4e00" <= start[0] <= "\u9fff":
            return chr(rng.randrange(0x4E00, 0xA000))
        return start[: rng.randint(1, 4)] + rng.choice(self.vocabulary)[-rng.randint(2, 4) :]


def restyle_text(text: str, rng: Random) -> str:
    """Vary the letter case, punctuation and accents of `text`."""
    if rng.random() < 0.5:
        text = _PUNCTUATION.sub("", text).strip() or text
    if rng.random() < 0.3 and not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", text))) or text
    (text,) = rng.choices([text.lower(), text.capitalize(), text.upper()], weights=[55, 40, 5])
    return text + rng.choice("?.!") if rng.random() < 0.3 else text


def _join_words(words: list[str]) -> str:
    text = " ".join(words)
    return text if text.isascii() else _SPACE_IN_UNSPACED_TEXT.sub("", text)
