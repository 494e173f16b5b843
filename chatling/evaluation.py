"""Evaluate a bot on dialogues: the accuracy of its replies, and its loss on the expected ones."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from chatling.common.messages import Conversation
from chatling.dialogues import Dialogues, Source
from chatling.inference.bot import Bot
from chatling.training.faq.cases import EvaluationCase, create_cases
from chatling.training.faq.slot_mining import mine_slots
from chatling.training.faq.stories import parse_stories


@dataclass(frozen=True)
class Miss:
    question: str
    expected: str
    said: str
    confidence: float
    declined: bool


@dataclass(frozen=True)
class Confusion:
    expected: str
    said: str
    count: int
    example: str  # one of the questions


@dataclass(frozen=True)
class Scores:
    exchanges: int
    right: int  # the reply is one that the data gives to that question after that history
    declined: int
    wrong: int
    bits_per_byte: float
    confused: list[Confusion]  # the most frequent first
    misses: list[Miss]  # every question that was declined or answered wrongly, the most confident first


def evaluate(
    bot: Bot, data: Source | Dialogues, track: Callable[[list[EvaluationCase]], Iterable[EvaluationCase]] = iter
) -> Scores:
    """Ask every question in `data` after its own history. `track` may wrap the list of cases in a progress bar.

    A bot with taught replies gets new slot values wherever the data repeats what the user said.
    """
    selector = bot.files.selector
    dialogues = data if isinstance(data, Dialogues) else Dialogues(data)
    stories = parse_stories(dialogues, placeholders=selector is not None)
    mined_values = mine_slots(stories) if selector and selector.tracker.extractor.known_values else {}
    cases = create_cases(stories, mined_values)
    misses = []
    for case in track(cases):
        reply = bot.reply(case.prompt, seed=0)
        if not case.is_correct(bot, reply.text):
            misses.append(Miss(case.prompt[-1].content, case.expected, reply.text, reply.confidence, reply.declined))
    errors = [miss for miss in misses if not miss.declined]
    first_questions = {(miss.expected, miss.said): miss.question for miss in reversed(errors)}
    confusion_counts = Counter((miss.expected, miss.said) for miss in errors).most_common(10)
    return Scores(
        exchanges=len(cases),
        right=len(cases) - len(misses),
        declined=len(misses) - len(errors),
        wrong=len(errors),
        bits_per_byte=_score_cases(bot, cases),
        confused=[Confusion(*pair, count, first_questions[pair]) for pair, count in confusion_counts],
        misses=sorted(misses, key=lambda miss: -miss.confidence),
    )


def compute_bits_per_byte(bot: Bot, conversations: Iterable[Conversation]) -> float:
    """Return the model's cross-entropy on the replies. An end marker counts as one byte."""
    return _score_cases(bot, create_cases(parse_stories(conversations, placeholders=bot.files.selector is not None)))


def _score_cases(bot: Bot, cases: list[EvaluationCase]) -> float:
    """Return the bits per byte of the expected replies. Of one longer than the context, only the start is scored."""
    context, tokenizer, decoder = bot.files.weights.config.context, bot.tokenizer, bot.files.create_decoder()
    loss, byte_count = 0.0, 0
    for case in cases:
        reply_ids = tokenizer.chat.wrap_reply(tokenizer.encode_replies([case.expected])[0])
        targets = reply_ids[:context]
        inputs = (
            decoder.reuse_prefix(bot.encode_prompt(case.prompt, room=min(len(reply_ids), context // 2))) + targets[:-1]
        )
        logits = decoder.compute_logits(inputs, last=len(targets))  # (targets, vocabulary)
        logits -= logits.max(1, keepdims=True)
        loss += float((np.log(np.exp(logits).sum(1)) - logits[np.arange(len(targets)), targets]).sum())
        is_complete = targets == reply_ids
        byte_count += len(case.expected.encode()) + 1 if is_complete else len(tokenizer.decode(targets).encode())
    return loss / math.log(2) / byte_count
