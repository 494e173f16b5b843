"""The console output of a run: its hyperparameters, progress bars, the loss plot and the report."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from chatling.cli.data import format_summary
from chatling.cli.plot import plot_losses
from chatling.cli.terminal import print_result, print_status
from chatling.common.messages import Conversation
from chatling.common.text import shorten_text
from chatling.dialogues import Dialogues
from chatling.dialogues.plain_text import PlainText
from chatling.pretrained.private import CORRECTIONS, get_private_directory
from chatling.training.hardware import Hardware
from chatling.training.loop import Progress
from chatling.training.recipe import TrainingRecipe
from chatling.training.report import Report
from chatling.training.run import Observer

BAR_DELAY_SECONDS = 1  # shorter work gets no progress bar


def _get_refresh_interval() -> float:
    """Return the seconds between redraws of a bar. A log file keeps every redraw."""
    return 0.2 if sys.stderr.isatty() else 5


class ConsoleReporter(Observer):
    def __init__(self) -> None:
        self.bar: Any = None
        self.is_main_process = False  # under torchrun, only rank 0 calls the reporter

    def note(self, text: str) -> None:
        print_status(text)

    def track[T](self, items: Iterable[T], what: str, total: int | None = None) -> Iterable[T]:
        """In a terminal, the bar is cleared afterwards."""
        total = len(items) if isinstance(items, Sequence) else total
        bar_format = (
            "{desc} {percentage:3.0f}% |{bar:30}| {elapsed}<{remaining}" if total else "{desc}: {n:,} [{elapsed}]"
        )
        bar: Iterable[T] = tqdm(
            iter(items),
            what,
            total,
            leave=False,
            delay=BAR_DELAY_SECONDS,
            bar_format=bar_format,
            mininterval=_get_refresh_interval(),
        )
        return bar

    def read(self, dialogues: Dialogues) -> None:
        self.is_main_process = True
        print_status(format_summary(dialogues))

    def read_text(self, text: PlainText) -> None:
        self.is_main_process = True
        source = text.files[0].name if len(text.files) == 1 else f"{len(text.files):,} files"
        documents = f", in {text.documents:,} documents" if text.documents > 1 else ""
        print_status(f"Read {text.characters:,} characters of plain text from {source}{documents}.")
        for reason, count in text.left_out.most_common():
            print_status(f"  Left out: {count:,} × {reason}")

    def corrected(self, corrections: list[Conversation], directory: Path | None) -> None:
        path = get_private_directory(directory or "") / CORRECTIONS
        print_status(f"Corrections: {len(corrections):,}. They overrule the data until you delete them from {path}")
        for *_, question, reply in corrections[-5:]:
            print_status(f"  {shorten_text(question.content, 45)} -> {shorten_text(reply.content, 60)}")

    def planned(self, recipe: TrainingRecipe, reason: str, hardware: Hardware) -> None:
        hyperparameters, config = recipe.hyperparameters, recipe.hyperparameters.config
        print_status(f"Style     {recipe.summary}\n          because {reason}")
        print_status(f"Tokens    {recipe.tokenizer.kind}, vocabulary {config.vocab_size:,}, context {config.context:,}")
        print_status(
            f"Model     {config.layers} layers, width {config.width}, {config.heads} heads, "
            f"{config.parameters / 1e6:.1f}M parameters"
        )
        print_status(
            f"Schedule  up to {hyperparameters.steps:,} steps of {hyperparameters.batch_tokens:,} tokens on {hardware}"
        )
        for text in (*recipe.notes, *recipe.tokenizer.notes):
            print_status(text)

    def stepped(self, progress: Progress) -> None:
        if self.bar is None:
            self.bar = tqdm(
                total=1000,
                initial=int(1000 * progress.fraction),
                bar_format="Training {percentage:3.0f}% |{bar:30}| {elapsed}<{remaining}{postfix}",
                mininterval=_get_refresh_interval(),
            )
        loss = f", loss {progress.losses[-1][1]:.3f}" if progress.losses else ""
        self.bar.set_postfix_str(f"step {progress.step:,}{loss}", refresh=False)
        self.bar.update(int(1000 * progress.fraction) - self.bar.n)
        if progress.fraction == 1:
            self.close()

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def finished(self, report: Report) -> None:
        print_result(f"\n{plot_losses(report.progress.losses, report.progress.validation_losses)}\n")
        for question, reply in report.samples:
            print_result(f"you> {shorten_text(question)}\nbot> {shorten_text(reply, 200)}")
        print_result()
        for line in report.findings.lines:
            print_result(line)
