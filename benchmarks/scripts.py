"""How well a bot follows a script, in chatling and by its weights alone."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.common import Bench, print_table
from chatling import Bot

type Case = tuple[list[dict[str, str]], list[str], list[str]]  # (prompt, accepted replies, rejected replies)


def benchmark_scripts(bench: Bench) -> None:
    print_table(
        "Per cent of a script's checks passed",
        ["Set", "Seconds", "Checks", "chatling", "Weights alone"],
        _measure_rows(bench),
    )


def _measure_rows(bench: Bench) -> Iterator[list[str]]:
    from transformers import pipeline

    for train in sorted(bench.data.glob("*/train.*")):
        checks = [path for path in sorted(train.parent.glob("*.jsonl")) if path != train]
        if not checks or (train.parent / "test.jsonl").exists():
            continue
        directory, elapsed = bench.train(train.parent.name, train)
        bot = Bot.from_pretrained(directory)
        stock_pipeline: Any = pipeline("text-generation", str(directory))
        for path in checks:
            cases = list(_read_cases(path))
            bot_replies = [bot.reply(list(prompt), seed=0).text for prompt, _, _ in cases]
            outputs = (stock_pipeline(prompt, do_sample=False, max_new_tokens=200) for prompt, _, _ in cases)
            pipeline_replies = [output[0]["generated_text"][-1]["content"].strip() for output in outputs]
            yield [
                train.parent.name,
                f"{elapsed:.0f}",
                path.stem,
                _format_pass_rate(cases, bot_replies),
                _format_pass_rate(cases, pipeline_replies),
            ]


def _read_cases(path: Path) -> Iterator[Case]:
    for line in path.read_text(encoding="utf-8").splitlines():
        record = json.loads(line)
        messages = record["messages"]
        if messages[-1]["role"] == "user":
            yield messages, record.get("right", []), record.get("never", [])
            continue
        for index, message in enumerate(messages):
            if message["role"] == "assistant":
                yield messages[:index], [message["content"]], []


def _format_pass_rate(cases: list[Case], replies: list[str]) -> str:
    pass_count = 0
    for (_, accepted, rejected), reply in zip(cases, replies, strict=True):
        if reply not in rejected and (reply in accepted or not accepted):
            pass_count += 1
    return f"{100 * pass_count / len(cases):.1f}"
