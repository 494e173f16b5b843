"""The interface between the training loop and a recipe: a `Job` is its input, and a `TrainingRecipe` its output."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from chatling.common.errors import ChatlingError
from chatling.common.messages import Conversation
from chatling.common.options import Training
from chatling.common.progress import SILENT, ProgressReporter
from chatling.common.text import FALLBACK
from chatling.dialogues.plain_text import TextData
from chatling.inference.bot import Bot
from chatling.inference.bot_files import BotFiles
from chatling.inference.intents.selector import ResponseSelector
from chatling.model.module import TinyGPT
from chatling.model.weights import MAX_CACHE_BYTES
from chatling.tokenizer import Tokenizer
from chatling.training.batches import Batch, Row, RowSource
from chatling.training.data import Data
from chatling.training.hardware import Hardware
from chatling.training.hyperparameters import Hyperparameters
from chatling.training.provenance import Dataset
from chatling.training.sampled_softmax import Vocabulary

MAX_PARAMETERS = 10**9


@dataclass(frozen=True)
class ResumedRun:
    """What a resumed run takes from its checkpoint, even if this version of chatling would choose differently."""

    bot: BotFiles  # for the style, the tokenizer and the model's sizes
    steps: int | None
    batch_tokens: int | None


@dataclass(frozen=True)
class Job:
    data: Data
    dataset: Dataset  # the provenance of `data`
    options: Training
    corrections: list[Conversation] = field(default_factory=list)  # they override the data
    start: BotFiles | None = None  # the starting bot of a warm start
    inherited: list[Dataset] = field(default_factory=list)  # that bot's training data, newest first
    resumed: ResumedRun | None = None  # if it is a warm start, `start` is the checkpoint's bot too
    teaching: bool = False  # a short fine-tuning run on the corrections
    text: TextData | None = None  # with plain text, `data` may be empty
    reporter: ProgressReporter = SILENT
    private_utterances: frozenset[str] = frozenset()  # questions of corrections that must not be saved as text

    @property
    def correction_pairs(self) -> list[tuple[str, str]]:
        """The corrections as (question, reply), to build a vocabulary from. Private text is omitted."""
        pairs = [(conversation[-2].content, conversation[-1].content) for conversation in self.corrections]
        return [("?" if question in self.private_utterances else question, reply) for question, reply in pairs]

    @property
    def fallback(self) -> str:
        return self.options.fallback or (self.start.fallback if self.start else FALLBACK)


@dataclass(frozen=True)
class Validation:
    """The validation split."""

    name: str  # "replies" or "text"
    rows: list[Row]
    byte_count: int  # of the target tokens' text
    start_bits: float | None = None  # the starting bot's bits per byte on it, with that bot's own tokenizer

    @property
    def token_count(self) -> float:
        return sum(float(row.loss_mask.sum()) for row in self.rows)

    def to_bits_per_byte(self, loss: float) -> float:
        """Convert from nats per token to a unit that does not depend on the tokenizer."""
        return loss * self.token_count / math.log(2) / self.byte_count


@dataclass(frozen=True)
class CheckResults:
    """The results of the checks at the end of a run."""

    lines: list[str] = field(default_factory=list)  # for the console
    scores: dict[str, float] = field(default_factory=dict)  # for the model card


class AuxiliaryLoss(Protocol):
    """A loss that is added to the next-token loss. Its parameters are trained with the model's, but not saved."""

    def create_parameters(self, width: int) -> dict[str, Tensor]: ...
    def make_targets(self, rows: list[Row], batch: Batch) -> list[Tensor]: ...
    def __call__(self, features: Tensor, parameters: dict[str, Tensor], targets: list[Tensor]) -> Tensor: ...


type Augmentation = Callable[[list[Row], float, np.random.Generator], list[Row]]  # (rows, strength, rng)
type Initializer = Callable[[TinyGPT, Vocabulary, torch.Generator], None]


@dataclass(frozen=True)
class TrainingRecipe:
    name: str  # "faq", "open" or "text"
    summary: str  # one line, for the console
    tokenizer: Tokenizer
    hyperparameters: Hyperparameters
    rows: RowSource
    datasets: list[Dataset]  # saved in the private directory, for /teach and --from
    example_prompts: list[str]  # the report shows their replies
    notes: list[str] = field(default_factory=list)
    validation: Validation | None = None
    no_validation_reason: str = "every exchange is to be memorized, so none is held out"
    pretraining_rows: RowSource | None = None
    augment: Augmentation | None = None
    start_model: TinyGPT | None = None  # replaces the starting bot's model, if the recipe has extended it
    initialize: Initializer | None = None  # modifies a new model's random weights
    auxiliary_loss: AuxiliaryLoss | None = None
    check: Callable[[Bot, float], CheckResults] | None = None  # (the trained bot, a time limit in seconds)
    selector: ResponseSelector | None = None
    threshold: float = 0.0


type RecipeBuilder = Callable[[Job, Hardware], TrainingRecipe]


def apply_options(hyperparameters: Hyperparameters, job: Job, tokenizer: Tokenizer) -> Hyperparameters:
    """Validate the sizes, and override a recipe's values with the user's options and a resumed run's checkpoint."""
    options, config, chat = job.options, hyperparameters.config, tokenizer.chat
    if config.parameters > MAX_PARAMETERS or config.cache_bytes > MAX_CACHE_BYTES:
        raise ChatlingError(
            f"A model of {config.parameters:,} parameters with a context of {config.context:,} is too large for "
            "chatling. Choose smaller sizes."
        )
    if config.context < 2 * len(chat.begin + chat.user + chat.bot) + 8:
        raise ChatlingError(f"A context of {config.context} tokens is too short for this tokenizer's chat format.")
    if options.learning_rate is not None:
        hyperparameters = hyperparameters.scale_learning_rates(options.learning_rate / hyperparameters.learning_rate)
    steps, batch_tokens = options.steps or hyperparameters.steps, hyperparameters.batch_tokens
    if job.resumed:
        config = job.resumed.bot.weights.config
        steps, batch_tokens = job.resumed.steps or steps, job.resumed.batch_tokens or batch_tokens
    return replace(hyperparameters, config=config, steps=steps, batch_tokens=batch_tokens)
