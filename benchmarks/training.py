"""Training benchmarks: time to a target loss, throughput, constrained machines and large files."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch

import chatling
from benchmarks.common import ROOT, Bench, measure_seconds, print_table, run_python
from benchmarks.peer import train_peer
from chatling import Bot, Dialogues
from chatling.evaluation import compute_bits_per_byte
from chatling.tokenizer import KINDS
from chatling.training.data import collect_pairs
from chatling.training.loop import Progress
from chatling.training.run import Observer

type Rows = Iterator[list[object]]
PEER_STEPS = 2400


def _score_bot(bot: Bot | Path, directory: Path) -> float:
    return compute_bits_per_byte(
        bot if isinstance(bot, Bot) else Bot.from_pretrained(bot), Dialogues(directory / "test.jsonl")
    )


def benchmark_race(bench: Bench) -> None:
    def measure_rows() -> Rows:
        for directory in bench.find_datasets(is_faq=False):
            peer, peer_elapsed, _ = train_peer(directory / "train.jsonl", PEER_STEPS)
            target_bits = _score_bot(peer, directory)
            for budget in (4, 5, 6, 7, 8, 10, 12, 15, 20, 30, 45, 60, 90):  # until one reaches the target
                bot, elapsed = bench.train("race", directory / "train.jsonl", "--seconds", budget)
                if (bits := _score_bot(bot, directory)) <= target_bits:
                    break
            ratio = f"{peer_elapsed / elapsed:.1f}" if bits <= target_bits else "not reached"
            yield [directory.name, f"{target_bits:.3f}", f"{peer_elapsed:.0f}", f"{bits:.3f}", f"{elapsed:.0f}", ratio]

    print_table(
        "Time to equal bits per byte",
        ["Set", "Trainer", "Seconds", "chatling", "Seconds", "Times sooner"],
        measure_rows(),
    )


def benchmark_budgets(bench: Bench) -> None:
    def measure_rows() -> Rows:
        for fraction in (0.01, 0.1, 1):
            data = bench.write_corpus_sample(fraction)
            size = sum(len(text) for pair in collect_pairs(Dialogues(data)) for text in pair)
            runs = (bench.train("budget", data, "--seconds", budget) for budget in (10, 60, 600))
            yield [
                f"{size / 1e6:.1f} MB",
                *(f"{_score_bot(bot, bench.corpus):.3f} ({elapsed:.0f} s)" for bot, elapsed in runs),
            ]

    print_table(f"Bits per byte by budget, on {bench.corpus.name}", ["Text", "10 s", "60 s", "600 s"], measure_rows())


class _ThroughputObserver(Observer):
    """Measures tokens per second, excluding the first fifth of the steps as warmup."""

    def __init__(self) -> None:
        self.samples: list[tuple[float, int]] = []

    def stepped(self, progress: Progress) -> None:
        self.samples.append((time.perf_counter(), progress.token_count))

    @property
    def speed(self) -> float:
        (start, first), (end, last) = self.samples[len(self.samples) // 5], self.samples[-1]
        return (last - first) / (end - start)


def measure_throughput(data: str | Path, steps: int = 400, **options: Any) -> float:
    chatling.train(data, steps=steps, observer=(observer := _ThroughputObserver()), **options)
    return observer.speed


def benchmark_throughput(bench: Bench) -> None:
    def measure_rows() -> Rows:
        data = bench.corpus / "train.jsonl"
        has_gpu = torch.cuda.is_available()
        for width, layers in [(128, 2), (384, 5), (1024, 9)] if has_gpu else [(128, 2)]:
            batch_size = 128 if has_gpu else 16
            peer, elapsed, tokens = train_peer(data, 300, batch_size=batch_size, width=width, layers=layers)
            tokens_per_second = measure_throughput(
                data, 300, width=width, layers=layers, batch_tokens=int(tokens / 300)
            )
            size = f"{peer.model.config.parameters / 1e6:.1f}M"
            yield [
                size,
                f"{tokens / elapsed:,.0f}",
                f"{tokens_per_second:,.0f}",
                f"{tokens_per_second * elapsed / tokens:.1f}",
            ]

    print_table(
        "Training tokens a second, at the same size and batch",
        ["Parameters", "Trainer", "chatling", "Ratio"],
        measure_rows(),
    )


def benchmark_constrained_machine(bench: Bench) -> None:
    script = "import sys, benchmarks.training as module; print(module.measure_throughput(sys.argv[1], device='cpu'))"

    def measure_machine(**env: str) -> tuple[float, float]:
        data = bench.corpus / "train.jsonl"
        bot, _ = bench.train("hardship", data, "--seconds", 22, "--device", "cpu", env=env)
        return float(run_python("-c", script, data, env=env)), _score_bot(bot, bench.corpus)

    results = {"Idle": measure_machine(), "One thread": measure_machine(OMP_NUM_THREADS="1")}
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
        try:
            results["One core busy"] = measure_machine()
        finally:
            busy_process.kill()
    results["AVX2 only"] = measure_machine(
        ATEN_CPU_CAPABILITY="avx2", ONEDNN_MAX_CPU_ISA="AVX2", MKL_ENABLE_INSTRUCTIONS="AVX2"
    )
    idle, _ = results["Idle"]
    rows = ([name, f"{speed:,.0f}", f"{idle / speed:.2f}", f"{bits:.3f}"] for name, (speed, bits) in results.items())
    print_table(
        "Training on a lesser machine", ["Machine", "Tokens a second", "Times slower", "Bits per byte in 22 s"], rows
    )


def benchmark_scale(bench: Bench) -> None:
    def measure_rows() -> Rows:
        for size in (1e8, 1e9):
            data = bench.write_corpus_sample(round(size / (bench.corpus / "train.jsonl").stat().st_size))
            output_directory = bench.temp_directory / "large"
            command = [sys.executable, "train.py", str(data), "--steps", "50", "--out", str(output_directory)]
            start, before, peak = time.perf_counter(), psutil.cpu_times(), 0
            process = psutil.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            while process.poll() is None:
                with suppress(psutil.Error):  # a process may exit during the query
                    peak = max(peak, sum(child.memory_info().rss for child in [process, *process.children(True)]))
                time.sleep(0.1)
            if process.returncode:
                raise SystemExit(f"{' '.join(command)} failed.")
            elapsed, after = time.perf_counter() - start, psutil.cpu_times()
            cores = (after.user + after.system - before.user - before.system) / elapsed
            yield [f"{data.stat().st_size / 1e6:,.0f} MB", f"{elapsed:.0f}", f"{cores:.1f}", f"{peak / 1e6:,.0f} MB"]
            data.unlink()

    print_table(
        "Reading, tokenizing and 50 steps",
        ["File", "Seconds", "Cores used", "Peak memory, all processes"],
        measure_rows(),
    )


def benchmark_tokenizers(bench: Bench) -> None:
    def measure_rows() -> Rows:
        pairs = collect_pairs(Dialogues(bench.corpus / "train.jsonl"))
        size = sum(len(text.encode()) for pair in pairs for text in pair)
        for kind in KINDS:
            bot = Bot.from_pretrained(
                bench.train(kind, bench.corpus / "train.jsonl", "--tokenizer", kind, "--seconds", 20)[0]
            )
            encode = partial(bot.tokenizer.encode_exchanges, pairs)
            bits = f"{_score_bot(bot, bench.corpus):.3f}" if bot.tokenizer.lossless else "lossy"
            yield [
                kind,
                f"{len(bot.tokenizer):,}",
                f"{len(encode()[0]) / size:.3f}",
                f"{size / 1e6 / measure_seconds(encode):.0f}",
                bits,
            ]

    header = ["Kind", "Vocabulary", "Tokens per byte", "Encoding, MB/s", "Bits per byte after 20 s"]
    print_table(f"Tokenizers on {bench.corpus.name}", header, measure_rows())
