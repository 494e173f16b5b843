"""The command line. Each command is a module here with `add_arguments(parser)` and `run_command(args)`."""

import argparse
import atexit
import errno
import gc
import importlib
import io
import os
import sys
import time
from collections.abc import Sequence

from chatling import __version__
from chatling.cli.terminal import escape_controls
from chatling.common.errors import ChatlingError
from chatling.common.imports import translate_import_errors

START_TIME = time.monotonic()  # --seconds counts from here

COMMANDS = {
    "train": "train a bot on dialogue files",
    "chat": "talk to a bot",
    "data": "show what a bot would learn from dialogue files",
    "eval": "score a bot's replies on dialogue files",
    "inspect": "show a message's tokens, the next-token probabilities and the attention",
    "push": "upload a bot to the Hugging Face Hub",
    "export": "write a bot as GGUF, for llama.cpp and Ollama",
    "serve": "serve a chat page and an OpenAI-style API",
    "review": "teach a bot the answers to logged questions that it could not answer",
}


def main(argv: Sequence[str] | None = None) -> None:
    """Run one command. A user's mistake ends it with one message and no traceback."""
    if sys.version_info < (3, 15):  # noqa: UP036 (a checkout can be run without installing it)
        sys.exit(f"chatling needs Python 3.15, but {sys.executable} is Python {sys.version.split()[0]}.")
    argv = sys.argv[1:] if argv is None else argv
    gc.set_threshold(200_000)  # importing torch and reading dialogues make many objects and next to no garbage
    atexit.register(_skip_final_collection)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # a reply's products are too small for numpy to split
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # whatever the locale says, text is UTF-8
            stream.reconfigure(encoding="utf-8", errors="replace")
    try:
        with translate_import_errors():
            args = _parse_arguments(argv)
            args.run(args)
        sys.stdout.flush()
    except ChatlingError as error:
        sys.exit(escape_controls(f"error: {error}"))
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        is_closed_pipe = error.errno == errno.EPIPE or (error.errno == errno.EINVAL and os.name == "nt")
        if not is_closed_pipe or error.filename:
            sys.exit(escape_controls(f"error: {error}"))
        # The pipe on stdout is closed. Keep Python from flushing into the pipe again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


def _parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="chatling", description="Train a small chatbot from scratch, and talk to it.")
    parser.add_argument("--version", action="version", version=f"chatling {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:  # only the chosen command is imported
            module = importlib.import_module(f"chatling.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run_command, arguments=argv[1:])
    return parser.parse_args(argv)


def _skip_final_collection() -> None:
    """Exit sooner, unless transformers imported triton, which reports every uncollected object as a leak."""
    if "triton" not in sys.modules:
        gc.freeze()
