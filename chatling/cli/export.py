"""`chatling export`: write a bot as GGUF, for llama.cpp and Ollama."""

import argparse
import os
import re
from pathlib import Path

from chatling.cli.flags import add_model_arguments, get_model_argument
from chatling.cli.terminal import format_command, join_shell_words, print_result, print_status
from chatling.export.gguf import export_gguf
from chatling.inference.bot import Bot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--gguf", metavar="FILE", required=True, help="the file to write; a Modelfile goes beside it")


def run_command(args: argparse.Namespace) -> None:
    path = Path(args.gguf).expanduser()
    files = Bot.from_pretrained(get_model_argument(args), args.revision).files
    replacing = ", in place of an earlier export" * os.path.lexists(path)
    modelfile = export_gguf(files, path)

    name = re.sub("[^a-z0-9]+", "-", path.stem.lower())[:60].strip("-") or "bot"  # Ollama restricts model names
    print_result(f"Wrote {path} and {modelfile}{replacing}.")
    print_result(f"\nIn llama.cpp (type /clear when a chat outgrows {files.weights.config.context:,} tokens):")
    print_result(f"  {join_shell_words('llama-cli', '-m', path)} -n {files.sampling.max_tokens}")
    print_result(f"\nIn Ollama:\n  {join_shell_words('ollama', 'create', name, '-f', modelfile)}\n  ollama run {name}")
    revision = ["--revision", args.revision] if args.revision else []
    print_status(
        "\nThe export holds the weights alone. With no intent classifier it has no confidence threshold,"
        f"\nso it seldom declines. It replies as this does: {format_command('chat', args.model, *revision, '--raw')}"
    )
