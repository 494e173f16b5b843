"""Augmentation for scripts: sample new conversations from the script's stories, with random slot values."""

from collections import defaultdict
from random import Random

from chatling.inference.intents.policy import DialoguePolicy, DialogueState
from chatling.inference.intents.slots import tokenize
from chatling.inference.intents.templates import Template
from chatling.training.faq.augment import restyle_text
from chatling.training.faq.examples import Script, TrainingExample
from chatling.training.faq.intents import Intent
from chatling.training.faq.slot_values import SlotValueGenerator

EXCHANGE_COUNTS = (2, 3, 3, 4, 4, 5, 5, 6, 7, 8, 10, 12, 16, 24)  # of a recombined conversation
DIGRESSION_RATE = 0.12


class StorySampler:
    def __init__(
        self, script: Script, intents: list[Intent], policy: DialoguePolicy, value_generator: SlotValueGenerator
    ) -> None:
        self.script, self.policy, self.value_generator = script, policy, value_generator
        self.intent_of = {utterance: index for index, intent in enumerate(intents) for utterance in intent.utterances}
        self.response_indices = {response: index for index, response in enumerate(policy.responses)}
        self.bare_utterances = {
            utterance for utterance in self.intent_of if utterance.slot_names and not tokenize("".join(utterance.texts))
        }
        # Utterances are interchangeable if they have the same intent and slots.
        groups: dict[object, list[Template]] = defaultdict(list)
        self.paraphrases: dict[Template, list[Template]] = {}
        for utterance, intent in self.intent_of.items():
            group = groups[intent, frozenset(utterance.slot_names), utterance in self.bare_utterances]
            group.append(utterance)
            self.paraphrases[utterance] = group
        self.stateful_examples = list(filter(self._is_stateful, script.examples))
        self.stateful_stories = [story for story in script.stories if any(map(self._is_stateful, story))]
        self.slot_examples = list(filter(_has_slots, script.examples))
        self.slot_stories = [story for story in script.stories if any(map(_has_slots, story))]
        # Where the policy allows several responses, only the script's own stories show the correct one.
        self.recombination_rate = max(0.15, 0.95 - 2 * self._measure_ambiguity())

    def sample_conversation(self, rng: Random, fallback: str | None) -> tuple[str, list[tuple[str, str]]]:
        """Return a system message and exchanges. A message with no allowed response gets `fallback`, or is dropped."""
        is_recombined = rng.random() < self.recombination_rate
        examples = self._recombine_examples(rng) if is_recombined else rng.choice(self.stateful_stories)
        state, exchanges = DialogueState(), []
        for example in examples:
            utterance = rng.choice(self.paraphrases[example.utterance])
            slots = {
                name: self.value_generator.generate_value(rng, self.script.mined_values.get(name, ()))
                for name in utterance.slot_names
            }
            message = _render_utterance(utterance, slots, rng)
            if (response := self._choose_response(example, state, rng)) is not None:
                state = state.advance(response, slots)
                exchanges.append((message, self.policy.responses[response].fill(state.slots)))
            elif fallback and rng.random() < 0.5:
                state = state.advance(None, {})
                exchanges.append((message, fallback))
        return examples[0].system, exchanges

    def _recombine_examples(self, rng: Random) -> list[TrainingExample]:
        """Repeatedly append any example, a stateful example out of its context, or the start of a story."""
        focuses_on_slots = bool(self.slot_stories) and rng.random() < 0.5
        examples: list[TrainingExample] = []
        exchange_count, unrelated_rate = rng.choice(EXCHANGE_COUNTS), rng.random() * 0.7
        while len(examples) < exchange_count:
            if examples and rng.random() < unrelated_rate:
                examples.append(rng.choice(self.script.examples))
            elif rng.random() < 0.5:
                examples.append(rng.choice(self.slot_examples if focuses_on_slots else self.stateful_examples))
            else:
                stories = self.slot_stories if focuses_on_slots and rng.random() < 0.7 else self.stateful_stories
                story = rng.choice(stories)
                for example in story[: rng.randint(2, len(story) + 2)]:
                    examples.append(example)
                    if rng.random() < DIGRESSION_RATE:
                        examples.append(rng.choice(self.script.examples))
        return [example for example in examples if example.system == examples[0].system]

    def _choose_response(self, example: TrainingExample, state: DialogueState, rng: Random) -> int | None:
        needs_context = example.utterance in self.bare_utterances
        context = self.response_indices[example.context] if example.context else None
        if needs_context and context is not None and not self.policy.is_context_active(context, state):
            return None
        responses = self._get_responses(example, state)
        if (own_response := self.response_indices[example.response]) in responses:
            return own_response
        return rng.choice(responses) if responses else None

    def _measure_ambiguity(self) -> float:
        """Return the fraction of the stateful stories' turns in which the policy allows several follow-ups."""
        ambiguous_count = 0
        for story in self.stateful_stories:
            state = DialogueState()
            for example in story:
                ambiguous_count += example.context is not None and len(self._get_responses(example, state)) > 1
                slots = dict.fromkeys(example.utterance.slot_names, "")
                state = state.advance(self.response_indices[example.response], slots)
        return ambiguous_count / max(1, sum(map(len, self.stateful_stories)))

    def _get_responses(self, example: TrainingExample, state: DialogueState) -> list[int]:
        return self.policy.get_responses(self.intent_of[example.utterance], state, example.utterance.slot_names)

    def _is_stateful(self, example: TrainingExample) -> bool:
        return _has_slots(example) or not self.policy.is_stateless(self.intent_of[example.utterance])


def _has_slots(example: TrainingExample) -> bool:
    return bool(example.utterance.slot_names or example.response.slot_names)


def _render_utterance(utterance: Template, slots: dict[str, str], rng: Random) -> str:
    """Fill in `slots`, and sometimes vary the letter case and punctuation around them."""
    if rng.random() < 0.75:
        return utterance.fill(slots)
    if not slots:
        return restyle_text(utterance[0], rng)
    start = rng.choice([utterance[0].lower(), utterance[0][:1].upper() + utterance[0][1:]])
    return Template([start, *utterance[1:]]).fill(slots) + rng.choice(["", "", ".", "!"])
