"""Build the slot extractor from the words that a script's utterances have around their slots."""

from collections import Counter
from itertools import pairwise

from chatling.common.text import hash_text
from chatling.inference.intents.policy import DialoguePolicy
from chatling.inference.intents.slots import END, OTHER_SLOT, START, SlotExtractor, SlotPattern, tokenize
from chatling.inference.intents.templates import Template
from chatling.training.faq.examples import Script
from chatling.training.faq.intents import Intent


def build_slot_extractor(script: Script, intents: list[Intent], policy: DialoguePolicy) -> SlotExtractor:
    """The pattern of "call me {name} please" has ("me", "call", START) before its slot and ("please", END) after."""
    if not script.slot_names:
        return SlotExtractor([], {}, frozenset())
    utterances = {example.utterance for example in script.examples if not example.is_private}
    plain_keys = [_get_keys(utterance[0]) for utterance in utterances if not utterance.slot_names]
    prefix_counts = Counter(keys[:length] for keys in plain_keys for length in (1, 2) if len(keys) > length)
    response_indices = {response: index for index, response in enumerate(policy.responses)}
    patterns = []
    for index, intent in enumerate(intents):
        for example in (example for example in intent.examples if example.utterance.slot_names):
            context = None if example.context is None else response_indices[example.context]
            keys = list(map(_get_keys, example.utterance.texts))
            last = len(keys) - 1
            # A pattern spans the slots from one text that has words to the next.
            for left, right in pairwise([0, *(inner for inner in range(1, last) if keys[inner]), last]):
                before = (START if left == 0 else OTHER_SLOT, *keys[left])[::-1][:3]
                after = (*keys[right], END if right == last else OTHER_SLOT)[:2]
                template = Template(["", *example.utterance[2 * left + 1 : 2 * right], ""])
                conflict_count = prefix_counts[keys[left]] if left == 0 and after == (END,) else 0
                patterns.append(SlotPattern(before, after, template, index, context, conflict_count))
    known_values = {name: frozenset(map(hash_text, values)) for name, values in script.mined_values.items()}
    known_words = frozenset(key for utterance in utterances for text in utterance.texts for key in _get_keys(text))
    return SlotExtractor(list(dict.fromkeys(patterns)), known_values, known_words)


def _get_keys(text: str) -> tuple[int, ...]:
    return tuple(token.key for token in tokenize(text))
