"""Group utterances into intents. Two utterances have the same intent if the data gives them the same response."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from chatling.inference.intents.templates import Template, normalize_utterance
from chatling.training.faq.examples import TrainingExample
from chatling.training.faq.utterances import is_sentence

MAX_MERGE_ATTEMPTS = 20  # per utterance, which keeps the cost linear when thousands of utterances all conflict

type Groups = dict[object, list[Template]]  # utterances, by what they have in common


@dataclass(eq=False)
class Intent:
    examples: list[TrainingExample] = field(default_factory=list)
    responses: dict[Template | None, set[Template]] = field(default_factory=dict)  # by context; None opens a story

    @property
    def utterances(self) -> list[Template]:
        return list(dict.fromkeys(example.utterance for example in self.examples))

    def add_examples(self, examples: Iterable[TrainingExample]) -> None:
        for example in examples:
            self.examples.append(example)
            self.responses.setdefault(example.context, set()).add(example.response)

    def conflicts_in_context(self, other: Intent) -> bool:
        """Whether the two get different responses in some context, as "yes" and "no" do."""
        shared_contexts = (self.responses.keys() & other.responses.keys()) - {None}
        return any(self.responses[context].isdisjoint(other.responses[context]) for context in shared_contexts)

    def conflicts_with(self, other: Intent) -> bool:
        both_open_stories = None in self.responses and None in other.responses
        return (both_open_stories and self.responses[None] != other.responses[None]) or self.conflicts_in_context(other)


def group_intents(examples: Iterable[TrainingExample]) -> list[Intent]:
    """Start with one intent per utterance, and merge those that have something in common and do not conflict."""
    intent_of: dict[Template, Intent] = defaultdict(Intent)
    for example in examples:
        intent_of[example.utterance].add_examples([example])

    by_spelling: Groups = defaultdict(list)
    by_follow_up: Groups = defaultdict(list)
    by_response: Groups = defaultdict(list)
    for utterance, intent in intent_of.items():
        by_spelling[normalize_utterance(utterance)].append(utterance)
        has_one_response = len({example.response for example in intent.examples}) == 1
        for example in intent.examples:
            if example.context is not None:
                by_follow_up[example.context, example.response].append(utterance)
            # "no" and "bye" may both get a goodbye, but only a sentence has the same meaning in every context.
            if example.context is None or (has_one_response and (is_sentence(utterance) or utterance.slot_names)):
                by_response[example.response].append(utterance)
    for groups in (by_spelling, by_follow_up, by_response):  # the strongest evidence first
        for utterances in groups.values():
            _merge_intents(utterances, intent_of)
    return list(dict.fromkeys(intent_of.values()))


def _merge_intents(utterances: list[Template], intent_of: dict[Template, Intent]) -> None:
    merged: list[Intent] = []
    for intent in dict.fromkeys(intent_of[utterance] for utterance in utterances):
        target = next((other for other in merged[:MAX_MERGE_ATTEMPTS] if not other.conflicts_with(intent)), None)
        if target is None:
            merged.append(intent)
        else:
            target.add_examples(intent.examples)
            intent_of.update(dict.fromkeys(intent.utterances, target))
