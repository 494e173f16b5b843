"""A text plot of a run's training and validation losses."""

from collections import defaultdict
from statistics import fmean

type Losses = list[tuple[int, float]]  # (step, loss)

WIDTH, HEIGHT = 50, 8
TRAINING_MARKER, VALIDATION_MARKER = "·", "o"


def plot_losses(training: Losses, validation: Losses) -> str:
    last_step, last_loss = training[-1]
    curves = {TRAINING_MARKER: _bin_losses(training, last_step), VALIDATION_MARKER: _bin_losses(validation, last_step)}
    points = [point for curve in curves.values() for point in curve.items()]
    # The first losses are outliers that would flatten the rest, so they are clipped to the top row.
    max_loss = max(loss for column, loss in points if column >= WIDTH // 20)
    min_loss = min(loss for _, loss in points)

    grid = [[" "] * WIDTH for _ in range(HEIGHT)]
    for marker, curve in curves.items():
        for column, loss in curve.items():
            row_fraction = (max_loss - loss) / (max_loss - min_loss) if max_loss > min_loss else 1
            grid[max(0, round(row_fraction * (HEIGHT - 1)))][column] = marker
    labels = {0: f"{max_loss:.2f}", HEIGHT // 2: "loss", HEIGHT - 1: f"{min_loss:.2f}"}
    lines = [f"{labels.get(index, ''):>5} │{''.join(row)}".rstrip() for index, row in enumerate(grid)]
    legend = f"{TRAINING_MARKER} training {last_loss:.2f}"
    if validation:
        legend += f"   {VALIDATION_MARKER} held out {validation[-1][1]:.2f}"
    return "\n".join([*lines, f"{'':>5} └{'─' * WIDTH} step {last_step:,}", f"{'':>7}{legend}"])


def _bin_losses(losses: Losses, last_step: int) -> dict[int, float]:
    """Return the mean loss in each column."""
    columns = defaultdict(list)
    for step, loss in losses:
        columns[step * (WIDTH - 1) // last_step].append(loss)
    return {column: fmean(values) for column, values in columns.items()}
