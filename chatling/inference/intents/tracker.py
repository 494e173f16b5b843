"""The dialogue state tracker: replays a conversation's exchanges to compute its state."""

from collections.abc import Iterable, Mapping

from chatling.common.errors import ChatlingError
from chatling.common.messages import Message
from chatling.common.text import hash_text
from chatling.inference.intents.policy import DialoguePolicy, DialogueState
from chatling.inference.intents.slots import SlotExtractor, SlotMatch
from chatling.inference.intents.templates import Slots, Template, normalize_utterance

MAX_HISTORY_LENGTH = 5_000_000  # characters
CACHE_SIZE = 16  # histories


class StateTracker:
    """Each exchange costs a lookup of its reply. The message is searched for slots only if that reply follows one."""

    def __init__(self, policy: DialoguePolicy, extractor: SlotExtractor, utterance_intents: Mapping[int, int]) -> None:
        self.policy, self.extractor, self.utterance_intents = policy, extractor, utterance_intents
        self.slot_intents = {pattern.intent for pattern in extractor.patterns}
        self._slot_responses = {rule.response for intent in self.slot_intents for rule in policy.rules[intent]}
        self._plain_responses: dict[str, int] = {}
        self._templated_responses: list[tuple[int, list[str]]] = []
        for response, template in enumerate(policy.responses):
            if template.slot_names:
                self._templated_responses.append((response, list(map(normalize_response, template.texts))))
            else:
                self._plain_responses[normalize_response(template[0])] = response
        # Recent histories with their lengths in characters and their states, so that a next turn replays one exchange.
        self._cache: list[tuple[list[Message], int, DialogueState]] = []

    def compute_state(self, history: list[Message]) -> DialogueState:
        """`history` holds complete exchanges, without a system message."""
        longest_first = sorted(self._cache, key=lambda entry: -len(entry[0]))
        prefixes = (entry for entry in longest_first if history[: len(entry[0])] == entry[0])
        replayed, length, state = next(prefixes, ([], 0, DialogueState()))
        remaining = history[len(replayed) :]
        length += sum(len(message.content) for message in remaining)
        if length > MAX_HISTORY_LENGTH:
            raise ChatlingError(
                f"The conversation has {length:,} characters, and the limit is {MAX_HISTORY_LENGTH:,}. Start a new one."
            )
        for message, reply in zip(remaining[::2], remaining[1::2], strict=True):
            state = state.advance(*self._identify_exchange(message.content, reply.content, state))
        if remaining:  # a new list, since other threads may be reading the old one
            self._cache = [(list(history), length, state), *self._cache][:CACHE_SIZE]
        return state

    def _identify_exchange(self, message: str, reply: str, state: DialogueState) -> tuple[int | None, Slots]:
        """Return the response that `reply` renders, if any, and the slots that `message` set."""
        key = normalize_response(reply)
        if (response := self._plain_responses.get(key)) is not None:
            return response, self._get_new_slots(message, response, state)
        for response, texts in self._templated_responses:
            if key.startswith(texts[0]) and key.endswith(texts[-1]):
                template, new_slots = self.policy.responses[response], self._get_new_slots(message, response, state)
                slots = {**state.slots, **new_slots}
                if slots.keys() >= set(template.slot_names) and normalize_response(template.fill(slots)) == key:
                    return response, new_slots
        return None, {}

    def _get_new_slots(self, message: str, response: int, state: DialogueState) -> Slots:
        if response not in self._slot_responses or self.look_up_intent(Template([message])) is not None:
            return {}
        return {name: value for match in self.extract_slots(message, state) for name, value in match.slots.items()}

    def extract_slots(self, message: str, state: DialogueState) -> list[SlotMatch]:
        recent = (response for response in state.recent_responses if response is not None)
        active_contexts = [response for response in recent if self.policy.is_context_active(response, state)]
        return self.extractor.extract_slots(message, active_contexts, state.slots)

    def look_up_intent(self, utterance: Template) -> int | None:
        """Return the intent of an utterance that is in the training data."""
        intents = map(self.utterance_intents.get, hash_utterance(utterance))
        return next((intent for intent in intents if intent is not None), None)


def build_utterance_index(utterances_by_intent: Iterable[Iterable[Template]]) -> dict[int, int]:
    """Map utterance hashes to intents. A hash that two intents share is omitted, so "US" and "us" stay distinct."""
    index: dict[int, int] = {}
    shared_keys = set()
    for intent, utterances in enumerate(utterances_by_intent):
        for key in (key for utterance in utterances for key in hash_utterance(utterance)):
            if index.setdefault(key, intent) != intent:
                shared_keys.add(key)
    return {key: intent for key, intent in index.items() if key not in shared_keys}


def hash_utterance(utterance: Template) -> tuple[int, int]:
    """Return the hashes of the exact and the normalized form."""
    return hash_text("=" + " ".join(utterance.masked.split())), hash_text("~" + normalize_utterance(utterance))


def normalize_response(text: str) -> str:
    """Return a key that ignores spacing and letter case, which a client or a lossy tokenizer may change."""
    return "".join(text.lower().split())
