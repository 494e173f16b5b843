"""The model's sizes and the run's schedules. Each recipe derives the values in its own hyperparameters.py."""

import math
from dataclasses import dataclass, replace

from chatling.common.options import Sampling, Training
from chatling.model.config import Config
from chatling.tokenizer import Tokenizer
from chatling.training.induction import ROPE_THETA

WORK_PER_SECOND = 5e10  # tokens × active parameters, at a `Hardware.speed` of 1


@dataclass(frozen=True)
class Stage:
    """A part of a run, with its own learning rate schedule."""

    end: float = 1.0  # as a fraction of the run
    lr_scale: float = 1.0
    regularization: float = 1.0  # scales token dropout and augmentation


@dataclass(frozen=True)
class Hyperparameters:
    config: Config
    steps: int  # the time budget may end the run sooner
    batch_tokens: int
    softmax_candidates: int  # the size of the sampled softmax
    learning_rate: float  # Muon's, for the blocks
    weight_decay: float  # Muon's
    adam_learning_rates: dict[str, float]  # by parameter name, such as "embedding" and "head"
    adam_decay: float  # the fraction by which those parameters shrink in a step, at the peak learning rate
    seed: int
    sampling: Sampling  # the bot's defaults
    epochs: float = math.inf  # the number that is expected to fit in the run
    adam_eps: float = 1e-10
    token_dropout: float = 0.0  # the probability that an input token is replaced by padding
    validation_count: int = 1  # per stage, evenly spaced, with the last at its end
    keep_best: bool = False  # save the weights with the lowest validation loss, including the initial ones
    stages: tuple[Stage, ...] = (Stage(),)  # of two, the first trains on the recipe's `pretraining_rows`

    def get_stage(self, run_fraction: float) -> tuple[Stage, float]:
        """Return the stage at `run_fraction`, and the completed fraction of that stage."""
        first, last = self.stages[0], self.stages[-1]
        if first is last or run_fraction < first.end:
            return first, run_fraction / first.end
        return last, (run_fraction - first.end) / (1 - first.end)

    def get_lr_scale(self, step: int, run_fraction: float) -> float:
        """The learning rate schedule: a short warmup, a constant phase, and a linear decay to 0."""
        stage, fraction = self.get_stage(run_fraction)
        warmup = step / min(10, self.steps / 5)
        decay = (1 - fraction) / 0.7
        return stage.lr_scale * min(warmup, 1, decay)

    def get_regularization(self, run_fraction: float) -> float:
        """The strength of token dropout and augmentation. It decays to 0, so that a stage ends on clean data."""
        stage, fraction = self.get_stage(run_fraction)
        return stage.regularization * min(1, max(0, (0.925 - fraction) / 0.375))

    def scale_learning_rates(self, factor: float) -> Hyperparameters:
        return replace(
            self,
            learning_rate=self.learning_rate * factor,
            adam_learning_rates={name: rate * factor for name, rate in self.adam_learning_rates.items()},
            adam_decay=self.adam_decay * factor,
        )


@dataclass(frozen=True)
class Lengths:
    """Length statistics of exchanges, in tokens."""

    per_character: float
    mean_exchange: float
    mean_question: float
    max_exchange: int
    max_reply: int


def measure_lengths(pairs: list[tuple[str, str]], tokenizer: Tokenizer) -> Lengths:
    ids, prompt_lengths, reply_lengths = tokenizer.encode_exchanges(pairs)
    return Lengths(
        per_character=len(ids) / sum(len(question) + len(reply) + 2 for question, reply in pairs),
        mean_exchange=len(ids) / len(pairs),
        mean_question=float(prompt_lengths.mean()),
        max_exchange=int((prompt_lengths + reply_lengths).max()),
        max_reply=int(reply_lengths.max()),
    )


def make_config(options: Training, default: Config) -> Config:
    """Take the sizes that are set in `options`, and the others from `default`."""
    width = options.width or default.width
    # At least two heads, of about 64 features each. RoPE needs an even head size.
    head_counts = [count for count in range(1, max(2, width // 64) + 1) if width % (2 * count) == 0]
    return Config(
        vocab_size=default.vocab_size,
        context=options.context or default.context,
        width=width,
        layers=options.layers or default.layers,
        heads=options.heads or max(head_counts, default=1),
        hidden=options.hidden or default.hidden * width // default.width,
        rope_theta=ROPE_THETA,
    )


def estimate_work_per_token(config: Config) -> int:
    """Count the parameters that are active for a token in training: the blocks', and a sample of the head's."""
    return replace(config, vocab_size=512).parameters
