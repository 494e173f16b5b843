"""`chatling push`: upload a bot to the Hugging Face Hub."""

import argparse

from chatling.cli.flags import get_model_argument
from chatling.cli.terminal import print_result, print_status
from chatling.inference.upload import PUBLIC_WARNING, push_bot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the bot's directory")
    parser.add_argument("repo", metavar="REPO", help="the repository on the Hub, such as user/bot")
    parser.add_argument("--public", action="store_true", help=f"make it public: {PUBLIC_WARNING}")


def describe_audience(public: bool) -> str:
    audience = "public: anyone" if public else "private: whoever you give access"
    return (
        f"This push is {audience} can download the bot and make it recite its dialogues and taught replies, "
        "with the names, places and anything else personal in them."
    )


def run_command(args: argparse.Namespace) -> None:
    print_status(describe_audience(args.public))
    print_result(push_bot(get_model_argument(args), args.repo, args.public))
    print_status(f"Chat with it{'' if args.public else ', once logged in (it is private)'}: chatling chat {args.repo}")
