"""The directory that a run saves to when `--out` is not given."""

from itertools import count
from pathlib import Path

from chatling.cli.terminal import print_status
from chatling.common.errors import ChatlingError
from chatling.dialogues import Dialogues
from chatling.dialogues.plain_text import PlainText
from chatling.pretrained.atomic import has_bot
from chatling.pretrained.locate import CHECKPOINTS
from chatling.pretrained.private import CORRECTIONS, DATA, PREVIOUS, get_private_directory, read_private_file
from chatling.training.provenance import Dataset, Provenance


def choose_output_directory(source: Dialogues | PlainText) -> Path:
    """The directory of an earlier bot of the same sources, or else the first unused one of faq, faq-2, faq-3, ..."""
    dataset, name = Dataset.from_source(source), source.name
    numbered = [path for path in CHECKPOINTS.glob("*-*") if path.name.removeprefix(f"{name}-").isdigit()]
    for directory in [CHECKPOINTS / name, *sorted(numbered)]:
        if _has_same_sources(directory, dataset):
            return directory
    if _has_same_sources(get_private_directory(CHECKPOINTS / name) / PREVIOUS, dataset):
        return CHECKPOINTS / name  # other data was trained into it with --out, and the corrections are still there
    if read_private_file(CHECKPOINTS / name, CORRECTIONS):
        print_status(
            f"{CHECKPOINTS / name} has corrections, but other sources. To use them, give --out {CHECKPOINTS / name}"
        )
    directories = (CHECKPOINTS / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in directories if not (has_bot(path) or get_private_directory(path).exists()))


def _has_same_sources(directory: Path, dataset: Dataset) -> bool:
    try:
        datasets = Provenance.from_files({DATA: read_private_file(directory, DATA)}, directory).datasets
    except ChatlingError:  # its records are damaged, so it is left alone
        return False
    return bool(datasets) and dataset.includes_sources(datasets[0])
