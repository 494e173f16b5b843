"""Mine slots from stories that have no `{placeholders}`, but whose responses repeat the user's words.

"api_call thai paris" and "api_call french rome" are one response with two slots, if the user said those words first.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from chatling.common.text import WORD, count_common_prefix, require_word_boundaries
from chatling.inference.intents.templates import Template
from chatling.training.faq.stories import Story, Turn

MIN_DISTINCT_VALUES = 3
MIN_REPEAT_RATE = 0.6  # of a word's uses in responses must follow a use by the user
MAX_RESPONSE_LENGTH = 300  # characters


class Candidate(NamedTuple):
    """A response that repeats the user's words."""

    story_index: int
    turn_index: int
    parts: list[str]  # alternating text and repeated values


def mine_slots(stories: list[Story]) -> dict[str, list[str]]:
    """Insert slots into `stories`, in place, and return the values that each slot replaced."""
    if all(len(story.turns) == 1 for story in stories):  # in a list of answers, "Yes, we sell rye" holds only for rye
        return {}
    groups: dict[tuple[str, ...], list[Candidate]] = defaultdict(list)
    for candidate in _find_candidates(stories):
        groups[tuple(candidate.parts[::2])].append(candidate)
    mined_values: dict[str, list[str]] = {}
    for group in map(_trim_common_words, groups.values()):
        if _has_slots(group, stories):
            slot_names = _assign_slot_names(group, mined_values)
            for candidate in group:
                _insert_slots(stories[candidate.story_index].turns, candidate, slot_names)

    # A story may end before its value is repeated. The same utterance with a slot elsewhere identifies that value.
    templates = {turn.utterance for story in stories for turn in story.turns if turn.utterance.slot_names}
    all_values = [(name, value) for name, values in mined_values.items() for value in values]
    for story in stories:
        for index, (utterance, response) in enumerate(story.turns):
            if utterance not in templates and (masked := _mask_values(utterance, all_values)) in templates:
                story.turns[index] = Turn(masked, response)
    return mined_values


def _find_candidates(stories: list[Story]) -> list[Candidate]:
    use_counts, repeat_counts = Counter[str](), Counter[str]()
    repeats = []
    for story_index, story in enumerate(stories):
        user_words: set[str] = set()
        for turn_index, (utterance, response) in enumerate(story.turns):
            user_words.update(WORD.findall(str(utterance)))
            if not response.slot_names and len(response[0]) <= MAX_RESPONSE_LENGTH:
                words = set(WORD.findall(response[0]))
                use_counts.update(words)
                repeat_counts.update(words & user_words)
                repeats.append((story_index, turn_index, words & user_words))
    value_words = {word for word, count in repeat_counts.items() if count >= MIN_REPEAT_RATE * use_counts[word]}
    return [
        Candidate(story_index, turn_index, _split_response(stories[story_index].turns[: turn_index + 1], words))
        for story_index, turn_index, repeated_words in repeats
        if (words := repeated_words & value_words)
    ]


def _split_response(turns: list[Turn], value_words: set[str]) -> list[str]:
    """Split the last response at `value_words`. Adjacent ones are one value if the user wrote them together."""
    first, *rest = WORD.split(turns[-1].response[0])
    parts = [first]
    for word, separator in zip(rest[::2], rest[1::2], strict=True):
        joined = "".join(parts[-2:]) + word
        if word not in value_words:
            parts[-1] += word + separator
        elif len(parts) > 1 and not parts[-1].strip() and any(joined in str(turn.utterance) for turn in turns):
            parts[-2:] = [joined, separator]
        else:
            parts += [word, separator]
    return parts


def _trim_common_words(group: list[Candidate]) -> list[Candidate]:
    """Move the words that all of a slot's values start or end with into the surrounding text."""
    all_parts = [candidate.parts for candidate in group]
    for index in reversed(range(1, len(all_parts[0]), 2)):
        values = [WORD.split(parts[index]) for parts in all_parts]
        prefix_length = count_common_prefix(values)
        suffix_length = count_common_prefix([value[prefix_length:][::-1] for value in values])
        is_constant = all(value == values[0] for value in values)
        for parts, value in zip(all_parts, values, strict=True):
            end = len(value) - suffix_length
            before = parts[index - 1] + "".join(value[:prefix_length])
            after = "".join(value[end:]) + parts[index + 1]
            trimmed = [before + after] if is_constant else [before, "".join(value[prefix_length:end]), after]
            parts[index - 1 : index + 2] = trimmed
    return [candidate for candidate in group if all(map(WORD.search, candidate.parts[1::2]))]


def _has_slots(group: list[Candidate], stories: list[Story]) -> bool:
    story_indices = {candidate.story_index for candidate in group}
    if min(len({tuple(candidate.parts) for candidate in group}), len(story_indices)) < MIN_DISTINCT_VALUES:
        return False
    if not WORD.search("".join(group[0].parts[::2])):
        return False
    # The answer to "do you sell rye?" may hold only for rye. A slot value is stated, or comes from an earlier turn.
    utterances = [str(stories[story_index].turns[turn_index].utterance) for story_index, turn_index, _ in group]
    for candidate, utterance in zip(group, utterances, strict=True):
        if any(value not in utterance for value in candidate.parts[1::2]):
            return True
    is_asked = any(utterance.endswith(("?", "？")) for utterance in utterances)
    return not is_asked and any(len(stories[index].turns) > 1 for index in story_indices)


def _assign_slot_names(group: list[Candidate], mined_values: dict[str, list[str]]) -> list[str]:
    """Name each slot, and add its values to `mined_values`. It reuses a name with which it shares half its values."""
    slot_names: list[str] = []
    for index in range(1, len(group[0].parts), 2):
        values = list(dict.fromkeys(candidate.parts[index] for candidate in group))
        similar_names = (
            name
            for name, known in mined_values.items()
            if name not in slot_names and 2 * len(set(values) & set(known)) >= min(len(values), len(known))
        )
        name = next(similar_names, f"value{len(mined_values) + 1}")
        mined_values[name] = list(dict.fromkeys(mined_values.get(name, []) + values))
        slot_names.append(name)
    return slot_names


def _insert_slots(turns: list[Turn], candidate: Candidate, slot_names: list[str]) -> None:
    """Insert the slots into the response, and each into the latest utterance with its value: all slots or none."""
    updated = turns[: candidate.turn_index + 1]
    for name, value in zip(slot_names, candidate.parts[1::2], strict=True):
        for index in reversed(range(len(updated))):
            updated[index] = Turn(_mask_values(updated[index].utterance, [(name, value)]), updated[index].response)
            if name in updated[index].utterance.slot_names:
                break
        else:
            return
    parts = list(candidate.parts)
    parts[1::2] = slot_names
    turns[: len(updated)] = [*updated[:-1], Turn(updated[-1].utterance, Template(parts))]


def _mask_values(template: Template, slots: Iterable[tuple[str, str]]) -> Template:
    """Replace the first occurrence of each value by its slot, unless `template` already has that slot."""
    parts = list(template)
    for name, value in slots:
        for index in range(0, len(parts), 2):
            if value not in parts[index] or name in parts[1::2]:
                continue
            if match := re.search(require_word_boundaries(re.escape(value)), parts[index]):
                parts[index : index + 1] = [parts[index][: match.start()], name, parts[index][match.end() :]]
                break
    return Template(parts)
