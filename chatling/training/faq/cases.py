"""Turn stories into evaluation cases: each utterance after its real history, with new slot values."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from random import Random

from chatling.common.messages import Conversation, Message
from chatling.inference.bot import Bot
from chatling.inference.intents.templates import Template, normalize_utterance
from chatling.training.faq.slot_values import generate_name
from chatling.training.faq.stories import Story

MAX_HISTORY_MESSAGES = 400


@dataclass(frozen=True)
class EvaluationCase:
    conversation: Conversation
    message_index: int  # of the user's message
    correct_responses: set[Template]  # all that the data gives to that message after the same history
    slots: dict[str, str]

    @property
    def prompt(self) -> list[Message]:
        system = self.conversation[:1] if self.conversation[0].role == "system" else []
        start = max(len(system), self.message_index - MAX_HISTORY_MESSAGES)
        return system + self.conversation[start : self.message_index + 1]

    @property
    def expected(self) -> str:
        return self.conversation[self.message_index + 1].content

    def is_correct(self, bot: Bot, reply: str) -> bool:
        fillable = (response for response in self.correct_responses if self.slots.keys() >= set(response.slot_names))
        return any(reply == normalize_reply(bot, response.fill(self.slots)) for response in fillable)


def create_cases(stories: list[Story], mined_values: Mapping[str, list[str]] = {}) -> list[EvaluationCase]:
    rng = Random(0)
    # The variants of an opening response are correct wherever one of them is.
    opening_responses: dict[object, set[Template]] = defaultdict(set)
    for story in stories:
        opening_responses[story.system, story.turns[0].utterance].add(story.turns[0].response)
    responses_by_prompt: dict[object, set[Template]] = defaultdict(set)
    cases = []
    for story in stories:
        conversation = [Message("system", story.system)] if story.system else []
        slots: dict[str, str] = {}
        history_hash = hash(story.system)
        for utterance, response in story.turns:
            slots = slots | {name: generate_name(rng, mined_values.get(name, ())) for name in utterance.slot_names}
            if not slots.keys() >= set(response.slot_names):  # a correction can use a slot that its story never sets
                break
            correct = opening_responses.get((story.system, utterance), set())
            if response not in correct:
                correct = responses_by_prompt[history_hash, normalize_utterance(utterance), frozenset(slots)]
                correct.add(response)
            cases.append(EvaluationCase(conversation, len(conversation), correct, slots))
            conversation += [Message("user", utterance.fill(slots)), Message("assistant", response.fill(slots))]
            history_hash = hash((history_hash, response))
    return cases


def normalize_reply(bot: Bot, reply: str) -> str:
    """Return `reply` as `bot` would generate it, which differs only if its tokenizer drops letter case or spacing."""
    tokenizer = bot.tokenizer
    return reply if tokenizer.lossless else tokenizer.decode(tokenizer.encode_replies([reply])[0]).strip()
