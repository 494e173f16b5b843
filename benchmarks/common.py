"""Shared by the benchmarks: running commands, finding data sets, and printing tables."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from chatling import Dialogues

ROOT = Path(__file__).resolve().parent.parent


def run_python(*arguments: object, stdin: str = "", env: dict[str, str] | None = None) -> str:
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(
        command, input=stdin, capture_output=True, encoding="utf-8", cwd=ROOT, env=os.environ | (env or {})
    )
    if result.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{result.stderr}")
    return result.stdout


def measure_seconds(action: Callable[[], object], repeats: int = 1) -> float:
    """Return the minimum over `repeats` runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, each row as soon as it is measured."""
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


@dataclass
class Bench:
    data: Path  # each directory in it with a train.jsonl and a test.jsonl is a set
    temp_directory: Path

    def find_datasets(self, is_faq: bool) -> list[Path]:
        """A set is an FAQ if every reply in its test file is in its training file."""

        def read_replies(path: Path) -> set[str]:
            return {chat[-1].content for chat in Dialogues(path)}

        directories = sorted(path.parent for path in self.data.glob("*/test.jsonl"))
        datasets = [
            f for f in directories if (read_replies(f / "test.jsonl") <= read_replies(f / "train.jsonl")) == is_faq
        ]
        if not datasets:
            raise SystemExit(f"{self.data} has no {'FAQ' if is_faq else 'conversation'} set. See docs/benchmarks.md.")
        return datasets

    @cached_property
    def corpus(self) -> Path:
        """The largest set of open conversation."""
        return max(self.find_datasets(is_faq=False), key=lambda directory: (directory / "train.jsonl").stat().st_size)

    def train(self, name: str, *arguments: object, env: dict[str, str] | None = None) -> tuple[Path, float]:
        """Return the bot directory, and the duration of the whole command."""
        output_directory = self.temp_directory / name
        seconds = measure_seconds(lambda: run_python("train.py", *arguments, "--out", output_directory, env=env))
        return output_directory, seconds

    @cached_property
    def open_bot(self) -> Path:
        """A briefly trained open bot, for timing."""
        return self.train("open_bot", self.corpus / "train.jsonl", "--steps", 300)[0]

    def write_corpus_sample(self, fraction: float) -> Path:
        """Write `fraction` of the corpus to a file. Above 1, it is the number of copies."""
        lines = (self.corpus / "train.jsonl").read_bytes().splitlines(keepends=True)
        path = self.temp_directory / f"part-{fraction}.jsonl"
        with path.open("wb") as file:
            for _ in range(max(1, int(fraction))):
                file.writelines(lines[: int(len(lines) * fraction)])
        return path
