"""Save and restore the state of an unfinished run."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from chatling.common.errors import ChatlingError
from chatling.common.options import Training
from chatling.pretrained.private import RESUME, STATE, get_private_directory, read_private_file
from chatling.training.loop import Progress, Trainer
from chatling.training.recipe import Job

NO_CHECKPOINT = {RESUME: b"", STATE: b""}  # saving these private files removes a checkpoint
CHECKPOINT_VERSION = 2
RESTART_HINT = "Leave out --resume to start again, or use --from to go on from its weights."


@dataclass(frozen=True)
class Checkpoint:
    """The state that resuming needs besides the saved bot, which supplies the tokenizer and the model's sizes.

    The field names are the keys of resume.json. To change one, raise CHECKPOINT_VERSION and convert the older record.
    """

    options: Training
    start: str | None  # the name of the bot that a warm start began from
    text: list[str]  # the paths of the plain text
    data_fingerprint: str
    speed: float  # the `Hardware.speed` that the hyperparameters were derived from
    progress: Progress
    state: dict[str, Tensor]  # the optimizer state and the best weights, in resume.safetensors
    steps: int | None = None  # version 1 stored neither of these two
    batch_tokens: int | None = None
    version: int = 1

    @classmethod
    def from_trainer(cls, trainer: Trainer, job: Job, start: str | None) -> Checkpoint:
        state = {name: tensor.cpu() for name, tensor in trainer.optimizer.state.items()}
        state |= {f"best.{name}": tensor for name, tensor in trainer.best_weights.items()}
        return cls(
            options=job.options,
            start=start,
            text=[str(path) for path in job.text.passages.roots] if job.text else [],
            data_fingerprint=_compute_data_fingerprint(job, CHECKPOINT_VERSION),
            speed=trainer.hardware.speed,
            progress=trainer.progress,
            state=state,
            steps=trainer.hyperparameters.steps,
            batch_tokens=trainer.hyperparameters.batch_tokens,
            version=CHECKPOINT_VERSION,
        )

    def to_files(self) -> dict[str, bytes]:
        record = msgspec.to_builtins(replace(self, state={}), enc_hook=str)
        return {RESUME: json.dumps(record).encode(), STATE: save(self.state)}

    @classmethod
    def from_directory(cls, directory: Path) -> Checkpoint:
        if not (contents := read_private_file(directory, RESUME)):
            raise ChatlingError(f"There is no unfinished run in {directory}. To fine-tune a finished bot, use --from.")
        try:
            record = json.loads(contents)
            if "speed" not in record:
                raise ChatlingError(f"An older chatling began this run, so it cannot be resumed. {RESTART_HINT}")
            if record.get("version", 1) > CHECKPOINT_VERSION:
                raise ChatlingError("A newer chatling began this run. Upgrade chatling to resume it.")
            record["options"] = options = Training(**record["options"])
            record["progress"] = progress = msgspec.convert(record["progress"], Progress)
            record["state"] = load(read_private_file(directory, STATE) or b"")
            if record.pop("plan_fingerprint", None) and not options.seconds:  # version 1
                record["steps"] = round(progress.step / progress.fraction)
            return cls(**record)
        except (ValueError, KeyError, TypeError, ZeroDivisionError, SafetensorError) as error:
            private = get_private_directory(directory)
            raise ChatlingError(f"{private / RESUME} or {STATE} is damaged. {RESTART_HINT}") from error

    def restore_trainer(self, trainer: Trainer, job: Job) -> None:
        if _compute_data_fingerprint(job, self.version) != self.data_fingerprint:
            changed = "text or the dialogues" if job.text else "dialogues"
            raise ChatlingError(
                f"The {changed} have changed since the run stopped, so it cannot be resumed. {RESTART_HINT}"
            )
        trainer.optimizer.load_state(self.state)
        trainer.best_weights = {
            name.removeprefix("best."): tensor for name, tensor in self.state.items() if name.startswith("best.")
        }
        trainer.progress = self.progress


def _compute_data_fingerprint(job: Job, version: int) -> str:
    """Hash the dialogues and the plain text. Version 1 also hashed the corrections, in the form of their repr."""
    text_fingerprint = job.text.fingerprint if job.text else None
    corrections = [
        ", ".join(f"Message(role={message.role!r}, content={message.content!r})" for message in correction)
        for correction in (job.corrections if version == 1 else [])
    ]
    corrections_repr = ", ".join(f"[{correction}]" for correction in corrections)
    hashed_text = f"({job.data.fingerprint!r}, [{corrections_repr}], {text_fingerprint!r})"
    return hashlib.sha256(hashed_text.encode()).hexdigest()
