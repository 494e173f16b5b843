"""Hyperparameters for the FAQ recipe, from the tokens that each of its objectives needs."""

import math
from dataclasses import dataclass, replace

from chatling.common.options import Sampling
from chatling.inference.intents.policy import DialoguePolicy
from chatling.inference.intents.slots import MAX_VALUE_LENGTH
from chatling.model.config import Config
from chatling.tokenizer import Tokenizer
from chatling.training.batches import round_up
from chatling.training.data import Data
from chatling.training.faq.examples import Script
from chatling.training.hardware import Hardware
from chatling.training.hyperparameters import (
    WORK_PER_SECOND,
    Hyperparameters,
    estimate_work_per_token,
    make_config,
    measure_lengths,
)
from chatling.training.recipe import Job, apply_options
from chatling.training.speed import measure_python_slowdown

TEACHING_STEPS = 90
VOCAB_SIZE = 8192  # enough for every word, since a response is memorized sooner as whole words
MAX_NEW_WORDS = 4096  # that a warm start adds to the vocabulary
# Model width -> its capacity in response tokens and in utterances.
CAPACITIES = {64: (2000, 300), 96: (10_000, 5000), 128: (20_000, math.inf), 192: (60_000, math.inf)}
MAX_WIDTH = 256
MAX_DEFAULT_SECONDS = 120  # on two cores
COPYING_TOKENS = (0, 1_600_000, 3_000_000, 3_300_000, 3_600_000)  # in total, to learn to copy 0, 1, 2 ... slots


@dataclass(frozen=True)
class DataMixture:
    conversation_fraction: float  # of the tokens are in sampled conversations, and the rest in augmented utterances
    full_reply_fraction: float  # of those utterances have their whole reply, and the rest only its prefix
    correction_fraction: float  # of those utterances are corrections
    exchange_tokens: float  # the mean


def estimate_setup_seconds(data: Data) -> float:
    """Estimate the duration of the whole command without its training steps."""
    seconds = 2.7 + 1.1e-4 * data.exchange_count + 1.05e-6 * data.character_count + 3.2e-7 * data.unique_reply_count**2
    return seconds * measure_python_slowdown()


def make_hyperparameters(
    job: Job, script: Script, policy: DialoguePolicy, tokenizer: Tokenizer, hardware: Hardware, has_encoder: bool
) -> tuple[Hyperparameters, DataMixture]:
    options, examples, copied_slots = job.options, script.examples, script.repeated_slot_count
    lengths = measure_lengths([(str(example.utterance), str(example.response)) for example in examples], tokenizer)
    response_tokens = sum(len(str(response)) for response in policy.responses) * lengths.per_character
    utterance_count = len({example.utterance for example in examples if not example.utterance.slot_names})
    branch_count = sum(rule.context is not None for rules in policy.rules for rule in rules)

    # Memorization sees every response 50 times. Classification sees an utterance and the first tokens of its response.
    memorization_tokens = 50 * (response_tokens + len(policy.responses) * lengths.mean_question)
    classification_tokens = 2200 * utterance_count**0.52 * (lengths.mean_question + 4)
    if has_encoder:  # synonyms are learned too
        classification_tokens *= 1.6
    dialogue_tokens = 6000 * branch_count**0.25 * lengths.mean_exchange
    if copied_slots:
        classification_tokens *= 0.7  # the many conversations also train classification
        missing_tokens = COPYING_TOKENS[min(copied_slots, 4)] - memorization_tokens - classification_tokens
        dialogue_tokens = max(dialogue_tokens, missing_tokens, COPYING_TOKENS[1] / 4)
    elif script.slot_names:  # no slot is copied, so only their utterances have to be learned
        dialogue_tokens += 20_000 * lengths.mean_exchange
    total_tokens = memorization_tokens + classification_tokens + dialogue_tokens

    if job.start:
        config = replace(job.start.model.config, vocab_size=tokenizer.vocab_size)
    else:
        width = _choose_width(response_tokens, utterance_count, copied_slots)
        min_context = tokenizer.default_context or (512 if script.slot_names else 256)
        context = min(max(min_context, round_up(3 * lengths.max_exchange, 64)), 2048)  # to fit a follow-up
        config = make_config(options, Config(tokenizer.vocab_size, context, width, layers=2, hidden=width))
        if copied_slots > 1 and not options.heads and config.width % 8 == 0:
            config = replace(config, heads=max(4, config.heads))  # some copy a value, and some find the next one
    tokens_per_process = 1024 if total_tokens > 2e6 or copied_slots else 768
    batch_tokens = options.batch_tokens or tokens_per_process * max(2, hardware.world_size)
    max_tokens = MAX_DEFAULT_SECONDS * WORK_PER_SECOND * max(1, hardware.speed) / estimate_work_per_token(config)
    training_tokens = min(total_tokens, max_tokens)
    if options.seconds:  # then the time limit ends the run, unless it is generous
        training_tokens *= 4
    value_tokens = 4 * MAX_VALUE_LENGTH * max(len(response.slot_names) for response in policy.responses)  # in UTF-8
    hyperparameters = Hyperparameters(
        config=config,
        steps=max(120, int(training_tokens / batch_tokens)),
        batch_tokens=batch_tokens,
        softmax_candidates=512 if hardware.device.type == "cpu" else 16384,
        learning_rate=0.02 if copied_slots > 1 else 0.014,
        weight_decay=0.1,
        adam_learning_rates={"embedding": 0.1 if copied_slots > 1 else 0.04, "head": 0.01, "probe": 0.04},
        adam_decay=0.002,
        seed=options.seed,
        sampling=Sampling(temperature=0.5, max_tokens=max(200, lengths.max_reply + 20) + value_tokens),
    )
    if job.teaching:  # a correction is learned mostly by the embedding and the head, so the blocks barely change
        adam_learning_rates = {"embedding": 0.024, "head": 0.006, "probe": 0.024}
        hyperparameters = replace(
            hyperparameters.scale_learning_rates(0.15),
            steps=TEACHING_STEPS,
            batch_tokens=1024,
            adam_learning_rates=adam_learning_rates,
        )
    elif job.start:
        hyperparameters = replace(
            hyperparameters, learning_rate=0.01, adam_learning_rates={"embedding": 0.05, "head": 0.01, "probe": 0.04}
        )
    full_rows = memorization_tokens / lengths.mean_exchange
    prefix_rows = classification_tokens / (lengths.mean_question + 4)
    mixture = DataMixture(
        conversation_fraction=dialogue_tokens / total_tokens,
        full_reply_fraction=max(0.1, full_rows / (full_rows + prefix_rows)),
        correction_fraction=1 / 8 if job.teaching else 1 / 50,
        exchange_tokens=lengths.mean_exchange,
    )
    return hardware.broadcast((apply_options(hyperparameters, job, tokenizer), mixture))


def _choose_width(response_tokens: float, utterance_count: int, copied_slots: int) -> int:
    """Return the smallest width with enough capacity. Copying slots needs capacity too."""
    widths = [
        width
        for width, (max_tokens, max_utterances) in CAPACITIES.items()
        if response_tokens < max_tokens and utterance_count < max_utterances
    ]
    return max(min(widths, default=MAX_WIDTH), 64 + 32 * min(copied_slots, 2))
