"""`chatling chat`."""

import argparse
import json
import sys
from typing import TYPE_CHECKING, Any

from chatling.cli.flags import add_model_arguments, add_options, get_given_options, get_model_argument
from chatling.common.errors import ChatlingError
from chatling.common.options import Sampling

if TYPE_CHECKING:
    from chatling.inference.bot import Reply


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, optional=True)
    parser.add_argument("--seed", type=int, metavar="N", help="the same seed gives the same replies")
    parser.add_argument("--no-fallback", action="store_true", help="always give the best guess")
    parser.add_argument("--raw", action="store_true", help="use the weights alone, as transformers would")
    parser.add_argument("--jsonl", action="store_true", help='answer one {"messages": [...]} a line, in JSON')
    add_options(parser, Sampling, "sampling (the defaults are saved with the bot)")


def serialize_reply(reply: Reply) -> dict[str, Any]:
    """A reply as JSON."""
    return {
        "reply": reply.text,
        "declined": reply.declined,
        "confidence": reply.confidence,
        "suggestions": reply.suggestions,
    }


def run_command(args: argparse.Namespace) -> None:
    sampling = get_given_options(args, Sampling)
    Sampling(**sampling)  # a bad value shows before the bot loads
    model = get_model_argument(args)

    from chatling.cli.repl import Session
    from chatling.inference.bot import Bot

    options = sampling | {"fallback": not args.no_fallback, "raw": args.raw}
    session = Session(Bot.from_pretrained(model, args.revision), model, options, args.seed)
    if not args.jsonl:
        session.run_loop()
        return
    for number, line in enumerate(sys.stdin, 1):
        if not line.strip():
            continue
        try:
            reply = session.bot.reply(json.loads(line.removeprefix("\ufeff"))["messages"], **session.get_next_options())
        except (ValueError, KeyError, TypeError, RecursionError, ChatlingError) as error:
            problem = error if isinstance(error, ChatlingError) else 'It must be JSON of the form {"messages": [...]}.'
            raise ChatlingError(f"Input line {number}: {problem}") from error
        print(json.dumps(serialize_reply(reply)), flush=True)
