"""A finished run's scores, sample replies and loss history."""

from dataclasses import dataclass

from chatling.inference.bot import Bot
from chatling.pretrained.private import LOSSES
from chatling.training.loop import Progress, Trainer
from chatling.training.recipe import CheckResults, Job


@dataclass(frozen=True)
class Report:
    progress: Progress
    samples: list[tuple[str, str]]  # (prompt, the trained bot's reply)
    findings: CheckResults


def build_report(bot: Bot, trainer: Trainer, job: Job, check_seconds: float) -> Report:
    recipe, progress, validation = trainer.recipe, trainer.progress, trainer.recipe.validation
    findings = recipe.check(bot, check_seconds) if recipe.check else CheckResults()
    report = Report(progress, [(prompt, bot.reply(prompt, seed=0).text) for prompt in recipe.example_prompts], findings)
    if validation is None:
        findings.lines.append(f"No held-out loss: {recipe.no_validation_reason}.")
        return report

    losses = dict(progress.validation_losses)
    saved_step = min(losses, key=losses.__getitem__) if recipe.hyperparameters.keep_best else progress.step
    bits_per_byte = validation.to_bits_per_byte(losses[saved_step])
    findings.scores[f"Bits per byte on held-out {validation.name}"] = round(bits_per_byte, 3)
    findings.lines.append(f"Held-out {validation.name}: {bits_per_byte:.3f} bits per byte (lower is better).")
    if job.start and 0 in losses:
        start_bits = validation.start_bits or validation.to_bits_per_byte(losses[0])
        findings.lines.append(f"Before this run: {start_bits:.3f}.")
    if saved_step == 0:
        findings.lines.append("Training did not improve on that, so the weights that it started from are saved.")
    elif saved_step < progress.step:
        findings.lines.append(f"The weights of step {saved_step:,} scored best, and are the ones saved.")
    return report


def format_loss_file(progress: Progress) -> dict[str, bytes]:
    """Return the private CSV file of losses, in nats per token."""
    columns = dict(progress.losses), dict(progress.validation_losses)
    lines = ["step,training_loss,held_out_loss"]
    for step in sorted(columns[0] | columns[1]):
        cells = [f"{column[step]:.4f}" if step in column else "" for column in columns]
        lines.append(",".join([str(step), *cells]))
    return {LOSSES: "".join(line + "\n" for line in lines).encode()}
