"""Every kind of run on the default device, which is CUDA where it works, and that device's speed beside the CPU's."""

import signal
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

import chatling
from benchmarks.common import ROOT, Bench, print_table, run_python
from chatling import Bot, Dialogues
from chatling.evaluation import compute_bits_per_byte
from chatling.training.data import collect_pairs
from chatling.training.loop import Progress
from chatling.training.run import Interrupted, Observer

CHECK_STEPS = 300
TIME_BUDGETS = (8, 12, 20)  # seconds
CPU_TIME_BUDGET = 12
THREAD_COUNTS = (1, 2, 4, 8, 16)


class InterruptingObserver(Observer):
    def stepped(self, progress: Progress) -> None:
        if progress.step == CHECK_STEPS // 2:
            signal.raise_signal(signal.SIGINT)


def check_runs(bench: Bench) -> Iterator[list[object]]:
    """Train a bot in each way, then chat with it and teach it through the command line."""
    faq = bench.find_datasets(is_faq=True)[0] / "train.jsonl"
    dialogues = bench.write_corpus_sample(0.2)
    text = bench.temp_directory / "text.txt"
    text.write_text("\n".join(reply for _, reply in collect_pairs(Dialogues(dialogues))), encoding="utf-8")
    with suppress(Interrupted):
        chatling.train(dialogues, bench.temp_directory / "resume", steps=CHECK_STEPS, observer=InterruptingObserver())
    runs: dict[str, dict[str, Any]] = {
        "faq": {"data": faq, "steps": CHECK_STEPS},
        "script": {"data": ROOT / "examples/ferry.txt", "steps": CHECK_STEPS},
        "open": {"data": dialogues, "steps": CHECK_STEPS},
        "resume": {"resume": True},
        "from": {"data": bench.write_corpus_sample(0.3), "start": bench.temp_directory / "open", "steps": CHECK_STEPS},
        "text": {"text": text, "steps": CHECK_STEPS},
        "text-then-open": {"data": dialogues, "text": text, "steps": CHECK_STEPS},
    }
    for name, options in runs.items():
        directory = bench.temp_directory / name
        about = chatling.train(out=directory, **options).files.about
        is_taught = name in ("faq", "open")
        messages = "hello\n/teach Ahoy there.\n/reset\nhello\n" if is_taught else "hello\n"
        output = run_python("chat.py", directory, "--temperature", 0, stdin=messages)
        if not output.strip() or (name == "faq" and "Ahoy there." not in output):
            raise SystemExit(f"Unexpected chat output from the {name!r} bot: {output!r}")
        scores = "; ".join(f"{metric}: {value}" for metric, value in about["scores"].items())
        yield [name, about["device"], about["steps"], about["seconds"], scores, output.splitlines()[-1][:40]]


def measure_command(bench: Bench, corpus: Path, *flags: object, env: dict[str, str] | None = None) -> list[object]:
    directory, elapsed = bench.train("timed", corpus / "train.jsonl", *flags, env=env)
    bot = Bot.from_pretrained(directory)
    config, about = bot.model.config, bot.files.about
    bits = compute_bits_per_byte(bot, Dialogues(corpus / "test.jsonl"))
    size = f"{config.layers} × {config.width}"
    return [corpus.name, about["device"], f"{elapsed:.1f}", size, about["steps"], f"{bits:.3f}"]


def measure_commands(bench: Bench) -> Iterator[list[object]]:
    for corpus in bench.find_datasets(is_faq=False):
        for budget in TIME_BUDGETS:
            yield measure_command(bench, corpus, "--seconds", budget)
    for thread_count in THREAD_COUNTS:
        if thread_count <= psutil.cpu_count():
            env = {"OMP_NUM_THREADS": str(thread_count)}
            yield measure_command(bench, bench.corpus, "--seconds", CPU_TIME_BUDGET, "--device", "cpu", env=env)


def benchmark_gpu(bench: Bench) -> None:
    print_table("Each kind of run", ["Run", "Device", "Steps", "Seconds", "Scores", "Last reply"], check_runs(bench))
    header = ["Set", "Device", "Seconds", "Layers × width", "Steps", "Bits per byte"]
    print_table("The whole command, by device", header, measure_commands(bench))
