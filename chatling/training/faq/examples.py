"""The script: the data as training examples, each an exchange with the responses that preceded it."""

from dataclasses import dataclass
from functools import cached_property

from chatling.common.text import split_words
from chatling.inference.intents.templates import Template
from chatling.training.faq.stories import Story

MAX_HISTORY = 30  # earlier responses that a response may depend on


@dataclass(frozen=True)
class TrainingExample:
    utterance: Template
    response: Template
    history: tuple[Template, ...] = ()  # the earlier responses; empty if the utterance opens a conversation
    system: str = ""
    known_slots: frozenset[str] = frozenset()  # the slots that the user has set by then
    is_correction: bool = False
    is_private: bool = False  # the utterance must not be shown or saved as text

    @property
    def context(self) -> Template | None:
        return self.history[-1] if self.history else None


@dataclass(frozen=True)
class Script:
    stories: list[list[TrainingExample]]
    mined_values: dict[str, list[str]]  # by slot name, for the slots that were found without placeholders
    declined: frozenset[int] = frozenset()  # hashes of the utterances that a correction declines

    @cached_property
    def examples(self) -> list[TrainingExample]:
        return list(dict.fromkeys(example for story in self.stories for example in story))

    @cached_property
    def public_examples(self) -> list[TrainingExample]:
        """Those whose utterance may be saved as text: it is not private, and contains no mined value."""
        values = {tuple(split_words(value)) for values in self.mined_values.values() for value in values}
        lengths = set(map(len, values))

        def has_mined_value(utterance: Template) -> bool:
            words = tuple(split_words(utterance.masked)) if values else ()
            return any(words[start : start + length] in values for length in lengths for start in range(len(words)))

        return [example for example in self.examples if not (example.is_private or has_mined_value(example.utterance))]

    @cached_property
    def complete_stories(self) -> list[list[TrainingExample]]:
        """Without the remainders of stories whose opening was overridden."""
        return [story for story in self.stories if story[0].context is None]

    @cached_property
    def slot_names(self) -> list[str]:
        return list(dict.fromkeys(name for example in self.examples for name in example.utterance.slot_names))

    @cached_property
    def repeated_slot_count(self) -> int:
        """The number of slots that some response repeats."""
        return len({name for example in self.examples for name in example.response.slot_names})


def create_examples(story: Story) -> list[TrainingExample]:
    examples = []
    history: tuple[Template, ...] = ()
    known_slots: frozenset[str] = frozenset()
    for utterance, response in story.turns:
        known_slots = known_slots.union(utterance.slot_names)
        examples.append(TrainingExample(utterance, response, history, story.system, known_slots))
        history = (*history, response)[-MAX_HISTORY:]
    return examples
