"""Find the small changes that alter an utterance's meaning: its twins, and the patterns of its near copies."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from chatling.common.arrays import Ints
from chatling.common.text import normalize_question, split_words
from chatling.inference.intents import near_copies
from chatling.inference.intents.near_copies import GAP, PREPOSITION, get_term, hash_entry, is_function_word, is_unspaced
from chatling.inference.intents.thesaurus import SENSES, Sense
from chatling.inference.intents.twins import Twins, extract_spellings, hash_twins
from chatling.training.faq.models import IntentTexts

_SPECIFIC_SENSES = {sense for sense in SENSES.values() if sense.number}
_DAY_GROUPS = {"weekday", "weekend"}  # the senses of either contradict those of the other too


def find_twins(intents: Sequence[IntentTexts]) -> Twins:
    """The marks of a number always matter. Those of a word matter where two utterances differ in nothing else."""
    parsed = [(index, text, extract_spellings(text)) for index, one in enumerate(intents) for text in one.utterances]
    marked_words = {word for _, _, spellings in parsed for word, spelling in spellings.items() if spelling != word}
    intents_by_spelling: dict[tuple[str, str], dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for index, text, spellings in parsed:
        context = normalize_question(text) if marked_words & spellings.keys() else ""
        for word in marked_words & spellings.keys():
            intents_by_spelling[word, "" if any(map(str.isdigit, word)) else context][spellings[word]].add(index)

    twins: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for (word, _), variants in sorted(intents_by_spelling.items()):
        if len({frozenset(indices) for indices in variants.values()}) > 1:
            for spelling, indices in variants.items():
                twins[word][spelling] += indices
    return hash_twins(twins)


def build_near_copy_index(intents: Sequence[IntentTexts], is_english: bool) -> Ints:
    """Return the sorted hashes that `near_copies.is_near_copy` searches."""
    split = [[near_copies.split_pattern_words(text, is_english) for text in intent.utterances] for intent in intents]
    intent_counts = Counter(word for utterances in split for word in set().union(*utterances))
    # Without a list of stop words, a word is no keyword if it is short or many intents have it.
    max_intents = max(2, 0.03 * len(intents))
    common_words = {
        word
        for word, count in intent_counts.items()
        if not is_english and (count > max_intents or (len(word) <= 3 and word.isalpha() and not is_unspaced(word)))
    }
    hash_forms = cache(lambda word: [hash_entry("form", form) for form in near_copies.list_forms(word, is_english)])
    keys = [np.array([-1])]  # so that the index is never empty
    for index, (intent, utterances) in enumerate(zip(intents, split, strict=True)):
        words = set[str]().union(*utterances)
        slots = {word for word in words if word.startswith("_")}  # any value may replace one
        keywords = _find_keywords(utterances, is_english) - common_words - slots
        patterns = {pattern for one in utterances for pattern in _list_patterns(one, keywords, is_english)}
        patterns -= {near_copies.make_pattern(one, is_english) for one in utterances}
        # A response that mentions the new word, as in "Yes, but not on Monday", answers the near copy too.
        known_words = words | {word for word in split_words(intent.responses[0]) if len(word) > 3 or word in SENSES}
        hashes = {hash_entry("pattern", pattern) for pattern in patterns}.union(*map(hash_forms, known_words))
        if is_english:
            # A general sense covers the specific ones: "dog" is no new word for an intent about pets.
            covered = _list_specific_senses({one.group for one in map(SENSES.get, words) if one and not one.number})
            key_groups = {SENSES[word].group for word in keywords & SENSES.keys()}
            if key_groups & _DAY_GROUPS:
                key_groups |= _DAY_GROUPS
            rivals = _list_specific_senses(key_groups) - covered - set(map(SENSES.get, known_words))
            hashes |= {hash_entry("form", sense) for sense in covered} | {hash_entry("rival", one) for one in rivals}
        keys.append(index * 2**32 + np.sort(np.fromiter(hashes, np.int64)))
    return np.concatenate(keys)


def _find_keywords(utterances: list[list[str]], is_english: bool) -> set[str]:
    """Return the words that matter: those in at least half of the utterances, function words but prepositions aside."""
    terms = {word: get_term(word, is_english) for words in utterances for word in words}
    counts = Counter(term for words in utterances for term in {terms[word] for word in words})
    return {word for word in terms if 2 * counts[terms[word]] >= len(utterances) and _is_content(word, is_english)}


def _list_patterns(words: list[str], keywords: set[str], is_english: bool) -> Iterator[str]:
    """Yield the patterns of `words` with a short span that has a keyword replaced, or removed if it is a modifier."""
    if len(words) > near_copies.MAX_PATTERN_WORDS:
        return
    for size in range(1, near_copies.get_max_gap(words) + 1):
        for start in range(len(words) - size + 1):
            before, span, after = words[:start], words[start : start + size], words[start + size :]
            if keywords.isdisjoint(span) or not all(_is_content(word, is_english) for word in span):
                continue
            if len(before + after) < (size if is_unspaced(span[0]) else 2 * size - 1):  # too little would be copied
                continue
            yield near_copies.make_pattern([*before, GAP, *after], is_english)
            if before and _is_modifier(before, span, after, is_english):
                yield near_copies.make_pattern(before + after, is_english)
                if not after and is_function_word(before[-1], is_english):  # "dirección de correo"
                    yield near_copies.make_pattern(before[:-1], is_english)


def _is_modifier(before: list[str], span: list[str], after: list[str], is_english: bool) -> bool:
    """Return whether `span` narrows the utterance's last noun, as "e-mail" does in "What is your e-mail address?"."""
    if not is_english:
        return bool(after) if is_unspaced(span[0]) else len(after) == 1 or (not after and len(before) > 2)
    if not 1 <= len(after) <= 2 or any(is_function_word(word, True) for word in span + after):
        return False
    span_sense, noun_sense = SENSES.get(span[0]), SENSES.get(after[0])
    is_redundant = span_sense and noun_sense and span_sense.group == noun_sense.group  # "opening hours"
    return is_function_word(before[-1], True) and not is_redundant


def _is_content(word: str, is_english: bool) -> bool:
    """A preposition counts, for "check in" and "check out"."""
    return not is_function_word(word, is_english) or (is_english and word == PREPOSITION)


def _list_specific_senses(groups: set[str]) -> set[Sense]:
    return {sense for sense in _SPECIFIC_SENSES if sense.group in groups}
