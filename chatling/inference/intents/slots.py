"""Slot extraction: find slot values in a message by the words that the script has around them, as in "call me ___".

The extractor holds words and values only as hashes, so a saved bot does not contain what users wrote.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from chatling.common.text import SLOT_TOKEN, count_common_prefix, count_pretokens, hash_text, normalize_question
from chatling.inference.intents.templates import Slots, Template

START, END, OTHER_SLOT = map(hash_text, "^$*")  # in a pattern: the two ends of the message, and a neighbouring slot
MAX_MESSAGE_LENGTH = 2000  # characters; a longer message is not searched
MAX_PATTERN_MATCHES = 2  # positions at which one pattern is tried, which keeps the search linear in the message length
MAX_VALUE_LENGTH = 100  # characters
MAX_VALUE_WORDS = 6
MAX_BARE_VALUE_WORDS = 4  # if the value is the whole message
MAX_NAME_WORDS = 12  # if most words are capitalized or numbers, as in an address
MANY_CONFLICTS = 8

# Punctuation that ends a clause. That of "3.5", "10:30" or "Dr. Who" does not.
_CLAUSE_END = re.compile(
    r"[!?;¡¿\"“”«»…。，、！？：؟،]|[,:](?!\w)|\.$"
    r"|(?<!\b[A-Z])(?<!\b[DMS][rst])(?<!\bMrs)(?<!\bSra)(?<!\bProf)(?<!\bCapt)(?<!\bJr)\.(?!\w)"
)


class Token(NamedTuple):
    word: str  # without letter case, accents or apostrophes
    key: int  # the hash of `word`
    start: int  # character offsets
    end: int
    is_capitalized: bool
    punctuation: str = ""  # what follows the token, if that ends a clause


class SlotPattern(NamedTuple):
    before: tuple[int, ...]  # up to three token keys, nearest first
    after: tuple[int, ...]  # up to two
    template: Template  # one slot, or several with no word between them
    intent: int
    context: int | None  # the response that preceded the utterance in the script
    conflict_count: int  # utterances without slots that start with the same words, as "I'm cold" does for "I'm {name}"

    @property
    def is_bare(self) -> bool:
        """Whether the value is the whole message."""
        return self.before == (START,) and self.after == (END,)


class SlotMatch(NamedTuple):
    start: int  # character offsets
    end: int
    template: Template
    slots: dict[str, str]
    score: int = 0
    is_ambiguous: bool = False  # the value contains words that the script uses outside slots


def tokenize(text: str) -> list[Token]:
    tokens: list[Token] = []
    for match in SLOT_TOKEN.finditer(text):
        typed = match[0]
        if typed.isalpha() or not _CLAUSE_END.match(text, match.start()):
            tokens.append(Token(*_normalize_token(typed), *match.span(), typed[0].isupper()))
        elif tokens:
            tokens[-1] = tokens[-1]._replace(punctuation=typed)
    return tokens


@lru_cache(4096)
def _normalize_token(typed: str) -> tuple[str, int]:
    word = normalize_question(typed)
    return word, hash_text(word)


@dataclass(frozen=True)
class SlotExtractor:
    patterns: Sequence[SlotPattern]
    known_values: Mapping[str, frozenset[int]]  # slot name -> hashes of the values that were mined from the data
    known_words: frozenset[int]  # keys of the words that the script's utterances have outside slots

    def extract_slots(self, text: str, active_contexts: Collection[int], earlier_slots: Slots) -> list[SlotMatch]:
        """Return the highest-scoring matches that do not overlap, in the order of `text`."""
        if not self.patterns or len(text) > MAX_MESSAGE_LENGTH:
            return []
        tokens = tokenize(text)
        candidates = []
        for pattern, start in self._find_starts(tokens):
            is_requested = pattern.context in active_contexts
            match = self._match_pattern(pattern, text, tokens, start, is_requested)
            if match and (is_requested or not self._lacks_capital(match, pattern, earlier_slots)):
                candidates.append(match)
        selected: list[SlotMatch] = []
        for match in sorted(candidates, key=lambda match: (-match.score, match.start)):
            if all(_are_disjoint(match, other) for other in selected):
                selected.append(match)
        return sorted(selected, key=lambda match: match.start) or self._match_reordered(text, tokens)

    def _find_starts(self, tokens: list[Token]) -> Iterator[tuple[SlotPattern, int]]:
        """Yield each pattern with the token indices that directly follow its preceding words."""
        keys = [START, *(token.key for token in tokens[:-1])]  # keys[index] precedes tokens[index]
        indices_after = defaultdict(list)
        for index, key in enumerate(keys[: len(tokens)]):
            indices_after[key].append(index)
        for pattern in self.patterns:
            if pattern.before[0] in indices_after:
                words = [key for key in reversed(pattern.before) if key not in (START, OTHER_SLOT)]
                starts = (
                    index
                    for index in indices_after[pattern.before[0]]
                    if keys[max(0, index + 1 - len(words)) : index + 1] == words
                )
                yield from ((pattern, start) for start in islice(starts, MAX_PATTERN_MATCHES))

    def _match_pattern(
        self, pattern: SlotPattern, text: str, tokens: list[Token], start: int, is_requested: bool
    ) -> SlotMatch | None:
        """Match a value that starts at `tokens[start]`. `is_requested` says that the bot has just asked for it."""
        if pattern.is_bare and (not (is_requested or pattern.context is None) or text.endswith(("?", "？", "؟"))):
            return None
        end = _find_value_end(pattern, tokens, start)
        matched_before = _count_matches(pattern.before, tokens[max(0, start - 3) : start][::-1], START)
        matched_after = _count_matches(pattern.after, tokens[end : end + 2], END)
        if pattern.before == (START,) and not pattern.is_bare and not matched_after:  # no word marks the value
            return None
        span = self._trim_to_name(tokens[start:end], pattern.is_bare)
        value = text[span[0].start : span[-1].end]
        if not (slots := _split_value(value, pattern.template)):
            return None
        is_known_value = all(self._is_known_value(name, value) for name, value in slots.items())
        if not is_known_value and not self._is_plausible(value, span, pattern):
            return None

        known_word_count = 0 if is_known_value else sum(map(self._is_known_word, span))
        score = matched_before + matched_after - known_word_count
        if is_requested:
            score += 2
        return SlotMatch(span[0].start, span[-1].end, pattern.template, slots, score, known_word_count > 0)

    def _is_plausible(self, value: str, span: list[Token], pattern: SlotPattern) -> bool:
        if len(value) > MAX_VALUE_LENGTH:
            return False
        max_words = MAX_BARE_VALUE_WORDS if pattern.is_bare else MAX_VALUE_WORDS
        if 2 * sum(token.is_capitalized or token.word.isdigit() for token in span) >= len(span):
            max_words = MAX_NAME_WORDS
        word_count = count_pretokens(value)
        if not 0 < word_count <= max_words * len(pattern.template.slot_names):
            return False
        if word_count >= 3 and 2 * sum(map(self._is_known_word, span)) >= len(span):  # "I'm looking for a horse"
            return False
        return not (len(span) > 1 and self._is_known_word(span[0]) and span[-1].is_capitalized)  # "I'm from London"

    def _lacks_capital(self, match: SlotMatch, pattern: SlotPattern, earlier_slots: Slots) -> bool:
        """Reject "I'm hungry" if the script has many such utterances, or has some and this user capitalizes names."""
        name, value = next(iter(match.slots.items()))
        if not pattern.conflict_count or not value.islower() or self._is_known_value(name, value):
            return False
        return pattern.conflict_count >= MANY_CONFLICTS or earlier_slots.get(name, "")[:1].isupper()

    def _trim_to_name(self, span: list[Token], is_bare: bool) -> list[Token]:
        """Remove the words around a proper name: "it's Ana", "Ana please", "Ana and I need a room"."""
        name_indices = [index for index, token in enumerate(span) if self._is_name(token)]
        if not name_indices:
            return span
        first = name_indices[0] if is_bare and not span[0].word.isdigit() else 0
        last = name_indices[0]
        for index in name_indices:
            if index <= last + 3:  # "Jean de la Fontaine"
                last = index
        following = span[last + 1 : last + 4]
        starts_new_word = following and not following[0].is_capitalized and following[0].start > span[last].end
        if starts_new_word and all(token.key in self.known_words for token in following):
            return span[first : last + 1]
        return span[first:]

    def _match_reordered(self, text: str, tokens: list[Token]) -> list[SlotMatch]:
        """Find a proper name among the words of a pattern in another order, as in "Ana is my name"."""
        name_indices = [index for index, token in enumerate(tokens) if self._is_name(token)]
        if not name_indices:
            return []
        first, last = name_indices[0], name_indices[-1]
        other_keys = {token.key for token in tokens[:first] + tokens[last + 1 :]}
        start, end = tokens[first].start, tokens[last].end
        if last - first >= min(len(name_indices), MAX_NAME_WORDS) or end - start > MAX_VALUE_LENGTH:
            return []
        for before, after, template, *_ in self.patterns:
            if len(template.slot_names) == 1 and len(other_keys) > 1 and other_keys <= {*before, *after}:
                return [SlotMatch(start, end, template, {template.slot_names[0]: text[start:end]})]
        return []

    def _is_name(self, token: Token) -> bool:
        if not token.is_capitalized or token.key in self.known_words or token.word == "i":
            return False
        has_apostrophe = token.end - token.start > len(token.word)
        return not (has_apostrophe and token.word.endswith(("s", "m")))  # "It's", "I'm"

    def _is_known_word(self, token: Token) -> bool:
        return token.key in self.known_words and token.word.isalpha() and not token.is_capitalized

    def _is_known_value(self, name: str, value: str) -> bool:
        return name in self.known_values and hash_text(value) in self.known_values[name]


def mask_slots(text: str, matches: list[SlotMatch]) -> Template:
    """Return `text` with slots in place of the matched values."""
    parts, offset = [], 0
    for match in matches:
        parts += [text[offset : match.start], *match.template[1:-1]]
        offset = match.end
    return Template([*parts, text[offset:]])


def _find_value_end(pattern: SlotPattern, tokens: list[Token], start: int) -> int:
    """Return the index of the first token after the value: the pattern's next word, or the start of a new clause."""
    has_one_slot = len(pattern.template.slot_names) == 1
    max_end = min(len(tokens), start + MAX_VALUE_LENGTH + 1)
    for end in range(start + 1, max_end):
        punctuation, token = tokens[end - 1].punctuation, tokens[end]
        if token.key == pattern.after[0]:
            return end
        if punctuation and has_one_slot:
            # "12 Mill Lane, Oxford" continues after its comma, and "Ana, if you like" does not.
            is_name_part = token.word.isdigit() or (token.is_capitalized and token.word not in ("i", "im"))
            if punctuation != "," or not is_name_part:
                return end
    return max_end


def _count_matches(expected_keys: Sequence[int], tokens: list[Token], boundary: int) -> int:
    """Count the leading `expected_keys` that `tokens` match. OTHER_SLOT matches any token."""
    keys = [token.key for token in tokens]
    if OTHER_SLOT in expected_keys[: len(keys)]:
        keys[expected_keys.index(OTHER_SLOT)] = OTHER_SLOT
    return count_common_prefix([expected_keys, [*keys, boundary]])


def _split_value(value: str, template: Template) -> dict[str, str] | None:
    """Give each slot a part of `value`. In "{size} {topping}", only the last slot gets several words."""
    slots = {}
    for name, separator in zip(template.slot_names[:-1], template.texts[1:-1], strict=True):
        first, _, value = (part.strip() for part in value.partition(separator.strip() or " "))
        if not (first and value):
            return None
        slots[name] = first
    return slots | {template.slot_names[-1]: value}


def _are_disjoint(first: SlotMatch, second: SlotMatch) -> bool:
    return (first.end <= second.start or second.end <= first.start) and first.slots.keys().isdisjoint(second.slots)
