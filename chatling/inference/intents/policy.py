"""The dialogue state, and the policy that maps an intent and a state to the allowed responses.

Intents and responses are identified by index. training/faq/rules.py derives the rules from example conversations.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from chatling.inference.intents.templates import Slots, Template

MAX_DIGRESSIONS = 2  # unrelated exchanges between a response and its follow-up


class DialogueState(NamedTuple):
    """All that the policy needs from a conversation. Its size does not grow with the number of turns."""

    turn_count: int = 0
    recent_responses: tuple[int | None, ...] = ()  # oldest first; None is a reply that is not one of the responses
    response_turns: Mapping[int, int] = {}  # response -> the last turn in which the bot gave it
    slots: Mapping[str, str] = {}
    slot_turns: Mapping[str, int] = {}  # slot name -> the last turn in which the user set it

    def advance(self, response: int | None, slots: Slots) -> DialogueState:
        """Return the state after an exchange in which the user set `slots` and the bot gave `response`."""
        turn = self.turn_count
        return DialogueState(
            turn_count=turn + 1,
            recent_responses=(*self.recent_responses[-MAX_DIGRESSIONS:], response),
            response_turns=self.response_turns if response is None else {**self.response_turns, response: turn},
            slots={**self.slots, **slots},
            slot_turns={**self.slot_turns, **dict.fromkeys(slots, turn)},
        )


class ResponseRule(NamedTuple):
    """The conditions under which an intent gets `response`."""

    response: int
    context: int | None = None  # the response that it follows; None makes it a default response of the intent
    is_persistent: bool = False  # `context` stays active for the rest of the conversation
    precondition: int | None = None  # another response that must have been given


@dataclass(frozen=True)
class DialoguePolicy:
    responses: list[Template]
    rules: list[list[ResponseRule]]  # by intent
    questions: frozenset[int]  # the responses that ask the user something
    echoed_slots: list[frozenset[str]]  # by response: the slots that the current message itself must set

    @cached_property
    def follow_ups(self) -> dict[int, set[int]]:
        """Context -> the responses that follow it."""
        follow_ups: dict[int, set[int]] = {}
        for rule in (rule for rules in self.rules for rule in rules):
            if rule.context is not None:
                follow_ups.setdefault(rule.context, set()).add(rule.response)
        return follow_ups

    @cached_property
    def persistent_responses(self) -> set[int | None]:
        """The responses that affect the policy however long ago they were given."""
        all_rules = [rule for rules in self.rules for rule in rules]
        return {rule.context for rule in all_rules if rule.is_persistent} | {rule.precondition for rule in all_rules}

    def is_stateless(self, intent: int) -> bool:
        """Whether `intent` gets the same responses in every state."""
        return all(rule.context is None and not self.responses[rule.response].slot_names for rule in self.rules[intent])

    def get_responses(self, intent: int, state: DialogueState, new_slots: Collection[str] = ()) -> list[int]:
        """Return the allowed responses, possibly none, to a message that has `intent` and sets `new_slots`."""
        return [rule.response for rule in self.match_rules(intent, state, new_slots)]

    def match_rules(self, intent: int, state: DialogueState, new_slots: Collection[str]) -> list[ResponseRule]:
        """Return the satisfied rules that have the highest priority."""

        def get_priority(rule: ResponseRule) -> tuple[int, bool, bool]:
            """The latest context wins, then the more specific rule: "Bye, {name}" over "Bye, stranger"."""
            context_turn = -1 if rule.context is None else state.response_turns[rule.context]
            return context_turn, rule.precondition is not None, bool(self.responses[rule.response].slot_names)

        rules = [rule for rule in self.rules[intent] if self._is_satisfied(rule, state, new_slots)]
        highest_priority = max(map(get_priority, rules), default=None)
        return [rule for rule in rules if get_priority(rule) == highest_priority]

    def _is_satisfied(self, rule: ResponseRule, state: DialogueState, new_slots: Collection[str]) -> bool:
        for name in self.responses[rule.response].slot_names:
            if name not in new_slots and (name in self.echoed_slots[rule.response] or name not in state.slots):
                return False
        if rule.precondition is not None and rule.precondition not in state.response_turns:
            return False
        if rule.context is None:
            return True
        if rule.is_persistent:
            return rule.context in state.response_turns
        return self.is_context_active(rule.context, state, rule.response)

    def is_context_active(self, context: int, state: DialogueState, follow_up: int | None = None) -> bool:
        """Whether `context` is the last response, or only digressions have followed it."""
        if context not in state.recent_responses:
            return False
        newest_first = state.recent_responses[::-1]
        later_responses = newest_first[: newest_first.index(context)]
        if context in self.questions:  # a question is closed by its answer, or by another question
            answers = self.follow_ups.get(context, ())
            return not any(response in self.questions or response in answers for response in later_responses)
        return follow_up is None or follow_up not in later_responses
