"""A training run: read the data, select a recipe, train, evaluate and save."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from chatling.common.messages import Conversation
from chatling.common.progress import ProgressReporter
from chatling.dialogues import Dialogues, Source
from chatling.dialogues.plain_text import PlainText
from chatling.inference.bot import Bot
from chatling.inference.bot_files import BotFiles, save_bot
from chatling.pretrained.atomic import lock_directory
from chatling.pretrained.manifest import MANIFEST
from chatling.training.checkpoints import NO_CHECKPOINT, Checkpoint
from chatling.training.hardware import Hardware, configure_hardware
from chatling.training.loop import Progress, Trainer
from chatling.training.model_state import create_model, extract_model
from chatling.training.provenance import Provenance
from chatling.training.recipe import Job, TrainingRecipe
from chatling.training.recipe_selection import select_recipe
from chatling.training.report import Report, build_report, format_loss_file
from chatling.training.request import Request, Start, Text, create_request, create_resume_request
from chatling.training.sampled_softmax import Vocabulary
from chatling.training.speed import measure_speed
from chatling.training.time_budget import TimeBudget, catch_stop_signals

CHECKPOINT_INTERVAL = 15  # seconds, or longer where saving would take over 1% of the time


class Observer(ProgressReporter):
    """Callbacks for the events of a run. These do nothing; the command line's subclass prints."""

    def read(self, dialogues: Dialogues) -> None: ...
    def read_text(self, text: PlainText) -> None: ...
    def corrected(self, corrections: list[Conversation], directory: Path | None) -> None: ...
    def planned(self, recipe: TrainingRecipe, reason: str, hardware: Hardware) -> None: ...
    def stepped(self, progress: Progress) -> None: ...
    def finished(self, report: Report) -> None: ...


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped a run, after its checkpoint was saved."""


def train(
    data: Source | Dialogues = None,
    out: str | PathLike[str] | None = None,
    *,
    text: Text = None,
    resume: bool = False,
    start: Start = None,
    observer: Observer | None = None,
    start_time: float | None = None,
    **options: Any,
) -> Bot:
    """Train a bot on files, directories or conversations in memory, and save it in `out` if that is given.

    `text` names files or directories of plain text, to learn from alone or before the dialogues. `start` is a bot to
    fine-tune, and `resume` finishes the run that was stopped in `out`. The other keywords are the fields of `Training`.
    `start_time` is the `time.monotonic()` from which `seconds` count, if not now.
    """
    start_time, observer = start_time or time.monotonic(), observer or Observer()
    directory = None if out is None else Path(out).expanduser()
    request = (create_resume_request if resume else create_request)(data, directory, start, options, text)
    with ExitStack() as stack:
        hardware = stack.enter_context(configure_hardware(request.options.device))
        if hardware.rank > 0:  # under torchrun, only the first process reports and saves
            directory, observer = None, Observer()
        if directory:
            stack.enter_context(lock_directory(directory, None) if resume else lock_directory(directory))

        job, corrections = request.create_job(observer)
        _report_inputs(observer, request, job, directory)
        if hardware.warning:
            observer.note(hardware.warning)

        if job.options.seconds or request.checkpoint:
            speed = request.checkpoint.speed if request.checkpoint else measure_speed(hardware)
            hardware = replace(hardware, speed=speed)
        build_recipe, reason = select_recipe(job, request.dialogues)
        recipe = build_recipe(job, hardware)
        observer.planned(recipe, reason, hardware)
        trainer = make_trainer(job, recipe, hardware)
        if request.checkpoint:
            request.checkpoint.restore_trainer(trainer, job)
        private_files = Provenance(recipe.datasets, corrections).to_files(directory)

        def snapshot_with_settings() -> BotFiles:
            files = replace(
                snapshot_bot(trainer, job, start_time), overridden_defaults={"fallback": request.default_fallback}
            )
            return files.apply_overrides(request.overrides)

        def save_checkpoint() -> None:
            if directory:
                checkpoint = Checkpoint.from_trainer(trainer, job, request.start_name)
                save_bot(
                    directory,
                    snapshot_with_settings(),
                    private_files | format_loss_file(trainer.progress) | checkpoint.to_files(),
                )

        time_budget = TimeBudget(job.options.seconds, start_time, trainer.progress.fraction)
        if time_budget.is_overrun:
            observer.note("Preprocessing used most of --seconds, so this run will be short and exceed it.")
        stop = stack.enter_context(catch_stop_signals())
        _run_training_loop(trainer, time_budget, observer, stop, save_checkpoint)

        files = snapshot_with_settings()
        report = build_report(Bot(files), trainer, job, time_budget.check_seconds)
        files = replace(files, about=files.about | {"scores": report.findings.scores})
        private_files |= format_loss_file(trainer.progress)
        if directory:
            save_bot(directory, files, private_files | NO_CHECKPOINT)
    observer.finished(report)
    if stop.is_set():  # the run was complete by then, but the caller should still stop
        raise KeyboardInterrupt
    return Bot(files, private_files)


def _report_inputs(observer: Observer, request: Request, job: Job, directory: Path | None) -> None:
    if request.text:
        observer.read_text(request.text)
    if request.dialogues:
        observer.read(request.dialogues)
    if request.overrides:
        settings = ", ".join(f"{name} = {value!r}" for name, value in request.overrides.items())
        observer.note(f"Your settings: {settings}. To reset one, delete it from {MANIFEST}.")
    if job.corrections:
        observer.corrected(job.corrections, directory)


def make_trainer(job: Job, recipe: TrainingRecipe, hardware: Hardware) -> Trainer:
    used = np.union1d(recipe.rows.used_ids, (recipe.pretraining_rows or recipe.rows).used_ids)
    vocabulary = Vocabulary(recipe.rows.token_counts, used, recipe.tokenizer.pad_id)
    source_bot = job.resumed.bot if job.resumed else job.start
    model = create_model(recipe, vocabulary, recipe.start_model or (source_bot.model if source_bot else None))
    return Trainer(model, recipe, vocabulary, hardware)


def snapshot_bot(trainer: Trainer, job: Job, start_time: float) -> BotFiles:
    recipe = trainer.recipe
    model = extract_model(trainer, job.start.model if job.start else None)
    about = {
        "kind": recipe.name,
        "conversations": job.data.conversation_count or None,
        "exchanges": job.data.exchange_count or None,
        "characters of plain text": job.text.characters if job.text else None,
        "start_bits": recipe.validation.start_bits if recipe.validation else None,
        "steps": trainer.progress.step,
        "seconds": round(time.monotonic() - start_time, 1),
        "device": str(trainer.hardware),
        "unfinished": True if trainer.progress.fraction < 1 else None,
    }
    about = {name: value for name, value in about.items() if value is not None}
    return BotFiles(
        model.to_weights(),
        recipe.tokenizer,
        recipe.hyperparameters.sampling,
        recipe.selector,
        job.fallback,
        recipe.threshold,
        about,
    )


def _run_training_loop(
    trainer: Trainer,
    time_budget: TimeBudget,
    observer: Observer,
    stop: threading.Event,
    save_checkpoint: Callable[[], None],
) -> None:
    checkpoint_deadline = time.monotonic() + CHECKPOINT_INTERVAL
    for _ in trainer.run_steps(time_budget.get_elapsed_fraction):
        observer.stepped(trainer.progress)
        should_stop = trainer.hardware.broadcast(stop.is_set())
        now = time.monotonic()
        if trainer.progress.fraction < 1 and (should_stop or now > checkpoint_deadline):
            save_checkpoint()
            if should_stop:
                raise Interrupted
            save_duration = time.monotonic() - now
            checkpoint_deadline = time.monotonic() + max(CHECKPOINT_INTERVAL, 100 * save_duration)
