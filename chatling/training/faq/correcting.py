"""Turn a correction that was made in one conversation into one that holds for every conversation."""

import re

from chatling.common.messages import Conversation, Message
from chatling.common.text import require_word_boundaries
from chatling.inference.intents.selector import ResponseSelector
from chatling.inference.intents.templates import Template
from chatling.inference.intents.tracker import normalize_response
from chatling.training.faq.utterances import is_sentence

MAX_CHECKED_QUESTIONS = 2000


def generalize_correction(
    selector: ResponseSelector, prompt: list[Message], reply: str, threshold: float
) -> Conversation:
    """The messages to record. Slot values become placeholders, so that no other user is told this user's name.

    A follow-up such as "why?" is corrected only after the response that it followed, and any other question everywhere.
    """
    *history, question = (message for message in prompt if message.role != "system")
    policy, state = selector.policy, selector.tracker.compute_state(history)
    intent, confidence, slots, _ = selector.parse_message(question.content, state, threshold)
    last_response = state.recent_responses[-1] if state.recent_responses else None
    is_short = not is_sentence(Template([question.content]))
    if confidence < threshold:  # a new utterance depends on the last response only as a short answer to a question
        trigger = last_response if is_short and last_response in policy.questions else None
    else:
        all_triggers = [rule.context for rule in policy.rules[intent] if rule.context is not None]
        active_triggers = [
            rule.context for rule in policy.match_rules(intent, state, slots) if rule.context is not None
        ]
        is_follow_up = intent in selector.history_intents or (all_triggers and (is_short or len(all_triggers) > 2))
        trigger = active_triggers[0] if active_triggers else last_response if is_follow_up else None

    template = _insert_placeholders(reply, {**state.slots, **slots})
    repeated_slots = {name: value for name, value in slots.items() if f"{{{name}}}" in template}
    exchange = [Message("user", _insert_placeholders(question.content, repeated_slots)), Message("assistant", template)]
    if trigger is None:
        return exchange
    return [history[2 * state.response_turns[trigger]], Message("assistant", str(policy.responses[trigger])), *exchange]


def _insert_placeholders(text: str, slots: dict[str, str]) -> str:
    for name, value in slots.items():
        capitalized_words = [word for word in value.split() if word.istitle()]  # "Jo" stands for "Jo Bloggs"
        variants = "|".join([f"(?i:{re.escape(value)})", *map(re.escape, capitalized_words)])
        text = f"{{{name}}}".join(re.split(require_word_boundaries(variants), text))
    return text


def is_trained_on(selector: ResponseSelector, conversations: list[Conversation], threshold: float) -> bool:
    """Whether these conversations have all of the bot's responses, and almost no question that is new to it."""
    texts = {normalize_response(message.content) for conversation in conversations for message in conversation}
    questions = [text for conversation in conversations for role, text in conversation if role == "user"]
    is_known = selector.classifier.score_texts(questions[:MAX_CHECKED_QUESTIONS]).confidences.max(1) >= threshold
    return all(normalize_response(str(response)) in texts for response in selector.policy.responses) and bool(
        is_known.mean() >= 0.99
    )
