"""Response selection at chat time: history -> dialogue state -> intent and slots -> allowed responses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from chatling.common.messages import Message
from chatling.inference.intents.classifier import IntentClassifier, IntentScores
from chatling.inference.intents.policy import DialoguePolicy, DialogueState
from chatling.inference.intents.slots import MAX_MESSAGE_LENGTH, mask_slots
from chatling.inference.intents.templates import Template
from chatling.inference.intents.tracker import StateTracker, hash_utterance

RECENT_EXCHANGES = 16  # in the transformer's prompt, beside the older ones that the state depends on
MAX_SUGGESTIONS = 3


class Selection(NamedTuple):
    replies: list[str]  # the transformer generates one of these
    confidence: float  # the bot declines if this is below its threshold
    messages: list[Message]  # the transformer's prompt
    suggestions: list[str]  # utterances to offer if the bot declines


class ParsedMessage(NamedTuple):
    intent: int
    confidence: float
    slots: dict[str, str]
    scores: IntentScores | None = None  # None for an utterance of the training data, which needs no classifier


@dataclass(frozen=True)
class ResponseSelector:
    classifier: IntentClassifier
    policy: DialoguePolicy
    tracker: StateTracker
    titles: Sequence[str]  # by intent: the utterance to show as a suggestion, or "" if none may be shown
    declined: frozenset[int] = frozenset()  # hashes of the utterances that a correction declines
    history_intents: frozenset[int] = frozenset()  # format 1 has no rules, and marks the intents that need the history

    @cached_property
    def questions(self) -> list[str]:
        """The titles of the intents that can open a conversation."""
        return self._get_titles(range(len(self.titles)), DialogueState())

    def select_responses(self, messages: list[Message], threshold: float) -> Selection:
        """`messages` is the whole conversation, and ends with the user's turn."""
        system = messages[:1] if messages[0].role == "system" else []
        history, text = messages[len(system) : -1], messages[-1].content
        state = self.tracker.compute_state(history)
        if self.declined and not self.declined.isdisjoint(hash_utterance(Template([text]))):
            return Selection([], 0.0, [], [])
        intent, confidence, slots, scores = self.parse_message(text, state, threshold)
        responses = self.policy.get_responses(intent, state, slots)
        if not responses:  # such as "yes" when nothing was asked. A bot that must not decline takes the next intent.
            confidence = 0.0
            ranking = np.argsort(-(scores or self._score_intents(text)).scores[0]).tolist()
            responses = next(filter(None, (self.policy.get_responses(other, state, slots) for other in ranking)), [])
        replies = [self.policy.responses[response].fill({**state.slots, **slots}) for response in responses]
        suggestions = []
        if scores and confidence < threshold:
            suggestions = self._get_titles(self.classifier.suggest_intents(scores), state)[:MAX_SUGGESTIONS]
        needs_history = intent in self.history_intents or not self.policy.is_stateless(intent)
        prompt = [*system, *(self._shorten_history(history, state) if needs_history else []), messages[-1]]
        return Selection(replies, confidence, prompt, suggestions)

    def parse_message(self, text: str, state: DialogueState, threshold: float) -> ParsedMessage:
        """An utterance of the training data keeps its intent and has no slots, so "I'm cold" sets no name."""
        if (intent := self.tracker.look_up_intent(Template([text]))) is not None:
            return ParsedMessage(intent, 1.0, {})
        matches = self.tracker.extract_slots(text, state)
        if any(match.is_ambiguous for match in matches):
            unmasked = self._classify_message(text, {})
            if unmasked.confidence >= threshold and unmasked.intent not in self.tracker.slot_intents:
                return unmasked
        slots = {name: value for match in matches for name, value in match.slots.items()}
        utterance = mask_slots(text, matches)
        if matches and (intent := self.tracker.look_up_intent(utterance)) is not None:
            return ParsedMessage(intent, 1.0, slots)
        return self._classify_message(utterance.masked, slots)

    def _classify_message(self, text: str, slots: dict[str, str]) -> ParsedMessage:
        scores = self._score_intents(text)
        intent = int(scores.scores[0].argmax())
        if intent not in self.tracker.slot_intents:  # "I'm leaving, see you later" sets no name
            slots = {}
        return ParsedMessage(intent, float(scores.confidences[0, intent]), slots, scores)

    def _score_intents(self, text: str) -> IntentScores:
        return self.classifier.score_texts([text[-MAX_MESSAGE_LENGTH:]])

    def _get_titles(self, intents: Sequence[int], state: DialogueState) -> list[str]:
        allowed_intents = (intent for intent in intents if self.policy.get_responses(intent, state))
        return [self.titles[intent] for intent in allowed_intents if self.titles[intent]]

    def _shorten_history(self, history: list[Message], state: DialogueState) -> list[Message]:
        """Keep the recent exchanges, and those that set a slot or a persistent context."""
        turns = {*range(state.turn_count)[-RECENT_EXCHANGES:], *state.slot_turns.values()}
        turns |= {
            turn for response, turn in state.response_turns.items() if response in self.policy.persistent_responses
        }
        return [message for turn in sorted(turns) for message in history[2 * turn : 2 * turn + 2]]
