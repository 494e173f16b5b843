"""Hyperparameters for open conversation and plain text: the largest model that the time and the data can train."""

from dataclasses import dataclass, replace

import numpy as np

from chatling.common.options import Sampling
from chatling.model.config import Config
from chatling.tokenizer import Tokenizer
from chatling.training.hardware import Hardware
from chatling.training.hyperparameters import (
    WORK_PER_SECOND,
    Hyperparameters,
    Stage,
    estimate_work_per_token,
    make_config,
)
from chatling.training.recipe import Job, apply_options

DEFAULT_SECONDS = 45
STARTUP_SECONDS = 3  # before the first step
SIZES = [(96, 2), (128, 2), (128, 4), (192, 3), (256, 3), (256, 4), (384, 6), (512, 8), (768, 12)]  # width, layers
LEARNING_RATE = 0.025
MAX_EPOCHS = 24  # 48 scored no better on 100,000 characters
MAX_VALIDATION_CHARACTERS = 40_000
FINE_TUNING_EPOCHS = 2, 10  # for data that the starting bot already predicts well, and for novel data
UNVALIDATED_EPOCHS = 4  # of fine-tuning, when no validation split can detect overfitting
EPOCHS_AFTER_TEXT = 4  # over the dialogues; 10 scored 2% worse


@dataclass(frozen=True)
class CorpusStatistics:
    text_tokens: float = 0
    dialogue_tokens: float = 0
    validation_tokens: float = 0
    mean_exchange_tokens: float = 0
    max_reply_tokens: int = 0
    novelty: float = 1  # of the data to the starting bot, from 0 to 1

    @property
    def total_tokens(self) -> float:
        return self.text_tokens + self.dialogue_tokens


def choose_vocab_size(character_count: int, sample: list[tuple[str, str]]) -> int:
    """The vocabulary grows with the data's size and variety, and with its number of non-ASCII characters."""
    texts = [text for pair in sample for text in pair]
    alphabet = set("".join(text for text in texts if not text.isascii()))
    megabytes = character_count / 1e6
    word_tokens = 256 * round(max(3, 6 * megabytes**0.7, 7 * megabytes - 1))  # 1,536 for a megabyte
    character_tokens = 256 * (2 * len(alphabet) // 256)
    unique_word_count = len(set(" ".join(texts).split()))
    max_size = min(max(4096, 512 * round(unique_word_count / 3 / 512)), 8192)
    return min(max_size, word_tokens + character_tokens)


def choose_validation_fraction(job: Job, character_count: int) -> float:
    """Fine-tuning selects its weights by the validation loss, so it needs a larger split."""
    if job.teaching:
        return 0
    is_fine_tuning = job.start is not None or (job.text is not None and job.data.conversation_count > 0)
    fraction = min(0.15, max(0.04, 8000 / character_count)) if is_fine_tuning else 0.02
    return min(fraction, MAX_VALIDATION_CHARACTERS / character_count)


def make_hyperparameters(
    job: Job, corpus: CorpusStatistics, tokenizer: Tokenizer, hardware: Hardware
) -> Hyperparameters:
    options = job.options
    seconds = options.seconds or DEFAULT_SECONDS
    work_budget = max(seconds - STARTUP_SECONDS, seconds / 2) * hardware.speed * WORK_PER_SECOND
    config = _choose_config(job, corpus, tokenizer, work_budget)
    max_tokens = _compute_max_tokens(job, corpus)
    tokens = min(_compute_token_budget(job, config, work_budget), max_tokens)
    # A longer run benefits from a larger batch, as long as an epoch still has many steps.
    ideal_batch_tokens = min(1.8 * tokens**0.5, 10 * corpus.total_tokens**0.5)
    batch_tokens = options.batch_tokens or 512 * max(2, round(ideal_batch_tokens / 512))
    if options.steps:
        tokens = options.steps * batch_tokens
    epochs = tokens / corpus.total_tokens
    # The fraction by which a weight shrinks in a step. The shorter an epoch, the more is needed against overfitting.
    decay = min(0.02, 0.085 * (batch_tokens / corpus.total_tokens) ** 0.6) * min(1, epochs / 4)
    stages = _make_stages(job, corpus, tokens, batch_tokens)
    is_fine_tuning = job.start is not None or len(stages) > 1
    affordable_validations = int(tokens / (40 * corpus.validation_tokens + 1))  # they take 1% of the time
    max_reply_tokens = max(200, min(corpus.max_reply_tokens, config.context)) if corpus.dialogue_tokens else 100
    hyperparameters = Hyperparameters(
        config=config,
        steps=max(10, int((max_tokens if options.seconds else tokens) / batch_tokens)),
        batch_tokens=batch_tokens,
        softmax_candidates=640 if hardware.device.type == "cpu" else 16384,
        learning_rate=LEARNING_RATE,
        weight_decay=decay / LEARNING_RATE,
        adam_learning_rates={"embedding": 0.06, "head": float(np.interp(epochs, [1, 6], [0.02, 0.01]))},
        adam_decay=decay,
        seed=options.seed,
        sampling=Sampling(temperature=0.7, top_p=0.9, repetition_penalty=1.1, max_tokens=max_reply_tokens),
        epochs=epochs,
        token_dropout=0.15,
        stages=stages,
        validation_count=min(20, max(12 if is_fine_tuning else 3, affordable_validations)),
        keep_best=is_fine_tuning or epochs > 8,
    )
    if job.teaching:
        hyperparameters = _adapt_to_teaching(hyperparameters)
    elif job.start:
        hyperparameters = hyperparameters.scale_learning_rates(_compute_fine_tuning_scale(corpus.total_tokens))
    return hardware.broadcast(apply_options(hyperparameters, job, tokenizer))


def _adapt_to_teaching(hyperparameters: Hyperparameters) -> Hyperparameters:
    """The corrections' tokens have large gradients. With a large eps, the rows of all other tokens barely change."""
    return replace(
        hyperparameters,
        steps=64,
        batch_tokens=1536,
        learning_rate=0.0025,
        adam_learning_rates={"embedding": 0.058, "head": 0.014},
        adam_eps=3e-4,
        weight_decay=0,
        adam_decay=0,
        stages=(Stage(regularization=0),),
        keep_best=False,
    )


def _choose_config(job: Job, corpus: CorpusStatistics, tokenizer: Tokenizer, work_budget: float) -> Config:
    if job.start:
        return replace(job.start.weights.config, vocab_size=tokenizer.vocab_size)

    def has_enough_tokens(config: Config) -> bool:
        """A small model is compute-optimal at about 10 training tokens per parameter, and a large one at 20."""
        parameter_count = estimate_work_per_token(config)
        has_time = _compute_token_budget(job, config, work_budget) >= parameter_count * min(20, parameter_count / 5e4)
        has_data = corpus.total_tokens >= parameter_count * min(1, parameter_count / 1e7)
        return has_time and has_data

    context = tokenizer.default_context or (256 if corpus.mean_exchange_tokens < 100 else 512)
    configs = [Config(tokenizer.vocab_size, context, width, layers, 2, 2 * width) for width, layers in SIZES]
    return make_config(job.options, next(filter(has_enough_tokens, reversed(configs)), configs[0]))


def _compute_token_budget(job: Job, config: Config, work_budget: float) -> float:
    return max(work_budget / estimate_work_per_token(config), (job.options.steps or 0) * 4096)


def _compute_max_tokens(job: Job, corpus: CorpusStatistics) -> float:
    """Return the number of training tokens beyond which more epochs do not help."""
    if job.start:
        novelty = max(corpus.novelty, corpus.total_tokens / 2e6)  # a large corpus always has something to teach
        epochs = np.interp(novelty, [0, 1], FINE_TUNING_EPOCHS) if corpus.validation_tokens else UNVALIDATED_EPOCHS
        return float(epochs * corpus.total_tokens)
    if corpus.text_tokens:
        return MAX_EPOCHS * corpus.text_tokens + EPOCHS_AFTER_TEXT * corpus.dialogue_tokens
    return MAX_EPOCHS * corpus.dialogue_tokens


def _compute_fine_tuning_scale(token_count: float) -> float:
    """Return a factor for the learning rates. The less new data there is, the less the weights should change."""
    return float(min(0.8, 0.21 * (token_count / 5000) ** 0.2))


def _compute_regularization(epochs: float) -> float:
    """The first three epochs need none."""
    return float(np.interp(epochs, [3, 18], [0, 1]))


def _make_stages(job: Job, corpus: CorpusStatistics, tokens: float, batch_tokens: int) -> tuple[Stage, ...]:
    """With both kinds of data, the text comes first. The dialogues get EPOCHS_AFTER_TEXT, up to a maximum fraction."""
    if not (corpus.text_tokens and corpus.dialogue_tokens):
        return (Stage(regularization=_compute_regularization(tokens / corpus.total_tokens)),)
    max_fraction = max(0.4, min(0.9, corpus.dialogue_tokens / corpus.total_tokens))
    dialogue_fraction = min(max_fraction, max(EPOCHS_AFTER_TEXT * corpus.dialogue_tokens, 30 * batch_tokens) / tokens)
    text_epochs = (1 - dialogue_fraction) * tokens / corpus.text_tokens
    dialogue_epochs = dialogue_fraction * tokens / corpus.dialogue_tokens
    lr_scale = _compute_fine_tuning_scale(corpus.dialogue_tokens)
    if job.start:  # the whole run is scaled already
        lr_scale /= _compute_fine_tuning_scale(corpus.total_tokens)
    return (
        Stage(end=1 - dialogue_fraction, regularization=_compute_regularization(text_epochs)),
        Stage(lr_scale=lr_scale, regularization=_compute_regularization(dialogue_epochs)),
    )
