"""The speed of a trained bot, and of each feature through each interface."""

import json
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import torch
from threadpoolctl import threadpool_limits

import chatling
from benchmarks.common import ROOT, Bench, measure_seconds, print_table, run_python
from chatling import Bot, Dialogues
from chatling.common.messages import to_json
from chatling.export.gguf import export_gguf
from chatling.pretrained.private import get_private_directory

type Post = Callable[[str, dict[str, Any]], Any]


@contextmanager
def _run_server(command: list[object], health_path: str) -> Iterator[Post]:
    """Run a server on a free loopback port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address, opener = f"http://127.0.0.1:{port}", build_opener(ProxyHandler({}))

    def post(path: str, body: dict[str, Any]) -> Any:
        return json.load(
            opener.open(Request(address + path, json.dumps(body).encode(), {"Content-Type": "application/json"}))
        )

    arguments = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(arguments, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(300):
                with suppress(OSError), opener.open(address + health_path):
                    break
                time.sleep(0.1)
            yield post
        finally:
            server.terminate()


def benchmark_decode(bench: Bench) -> None:
    """Greedy replies to the same questions, on one thread, prompts included."""
    from transformers import AutoModelForCausalLM

    bot = Bot.from_pretrained(bench.open_bot)
    llama: Any = AutoModelForCausalLM.from_pretrained(bench.open_bot)
    chats = [chat[:1] for chat in Dialogues(bench.corpus / "test.jsonl")][:100]
    prompts = [bot.tokenizer.encode_chat(chat)[0] for chat in chats]

    def measure_speed(reply: Callable[[Any], int], inputs: list[Any]) -> float:
        counts: list[int] = []
        with threadpool_limits(1):
            elapsed = measure_seconds(lambda: counts.append(sum(map(reply, inputs))), 3)
        return counts[0] / elapsed

    def generate(ids: list[int]) -> int:
        return int(llama.generate(torch.tensor([ids]), do_sample=False).shape[1]) - len(ids)

    speeds = {
        "chatling": measure_speed(lambda chat: bot.reply(chat, raw=True, temperature=0).reply_tokens, chats),
        "transformers": measure_speed(generate, prompts),
    }
    if program := shutil.which("llama-server"):
        export_gguf(bot.files, gguf := bench.temp_directory / "open_bot.gguf")
        with _run_server([program, "-m", gguf, "-t", 1], "/health") as post:
            parameters = {"temperature": 0, "n_predict": 200}
            timings = [post("/completion", parameters | {"prompt": ids})["timings"] for ids in prompts]
        elapsed_ms = sum(timing["prompt_ms"] + timing["predicted_ms"] for timing in timings)  # excludes HTTP
        speeds["llama.cpp"] = 1000 * sum(timing["predicted_n"] for timing in timings) / elapsed_ms
    else:
        print("llama-server is not on PATH, so llama.cpp is left out.")
    rows = ([name, f"{value:,.0f}", f"{speeds['chatling'] / value:.2f}"] for name, value in speeds.items())
    print_table("Decoding", ["Program", "Tokens a second", "chatling's ratio"], rows)

    commands = [
        partial(run_python, "-c", "import torch"),
        partial(run_python, "chat.py", bench.open_bot, stdin="hello\n"),
    ]
    interleaved_seconds = [[measure_seconds(command) for command in commands] for _ in range(7)]
    import_seconds, chat_seconds = map(median, zip(*interleaved_seconds, strict=True))
    print_table(
        "Start-up",
        ["import torch", "chat.py, one reply", "Ratio"],
        [[f"{import_seconds:.2f} s", f"{chat_seconds:.2f} s", f"{chat_seconds / import_seconds:.2f}"]],
    )


def benchmark_features(bench: Bench) -> None:
    faq_files = [directory / "train.jsonl" for directory in bench.find_datasets(is_faq=True)]
    small = min(faq_files, key=lambda path: path.stat().st_size)
    directories = {"small": bench.train("small", small)[0], "large": bench.open_bot}
    data = {"small": small, "large": bench.corpus / "train.jsonl"}
    rows = (row for size in directories for row in _measure_features(bench, size, directories[size], data[size]))
    print_table("Seconds for each feature", ["Feature", "Input", "Python", "Command line", "Server"], rows)


def _measure_features(bench: Bench, size: str, directory: Path, data: Path) -> Iterator[list[str]]:
    bot, chats = Bot.from_pretrained(directory), list(Dialogues(data))[:100]
    prompts = [to_json(chat[:-1]) for chat in chats]
    sample, gguf = bench.temp_directory / "sample.jsonl", bench.temp_directory / f"{size}.gguf"
    sample.write_text("\n".join(map(to_json, chats)), encoding="utf-8")
    taught_directory = shutil.copytree(directory, bench.temp_directory / f"taught-{size}")
    shutil.copytree(get_private_directory(directory), get_private_directory(taught_directory))
    make_command = partial(partial, run_python, "-m", "chatling")
    with _run_server([sys.executable, "-m", "chatling", "serve", directory], "/v1/models") as post:
        actions_by_feature: dict[str, list[Callable[[], object]]] = {
            "read": [lambda: sum(1 for _ in Dialogues(data)), make_command("data", data)],
            "train 50 steps": [
                partial(chatling.train, data, bench.temp_directory / "timed", steps=50),
                make_command("train", data, "--steps", 50, "--out", bench.temp_directory / "timed"),
            ],
            "100 replies": [
                lambda: [bot.reply(chat[:-1]) for chat in chats],
                make_command("chat", directory, "--jsonl", stdin="\n".join(prompts)),
                lambda: [post("/v1/chat/completions", {"model": "bot"} | json.loads(prompt)) for prompt in prompts],
            ],
            "eval 100 chats": [partial(chatling.evaluate, bot, sample), make_command("eval", directory, sample)],
            "teach": [
                partial(chatling.teach, taught_directory, "hi", "Ahoy!"),
                make_command("chat", taught_directory, stdin="hi\n/teach Hullo!\n"),
            ],
            "export": [partial(export_gguf, bot.files, gguf), make_command("export", directory, "--gguf", gguf)],
        }
        for name, actions in actions_by_feature.items():
            yield [name, size, *(f"{measure_seconds(action):.2f}" for action in actions), ""][:5]
