"""Flags that several commands share, and those made from the fields of an options dataclass."""

import argparse
import warnings
from dataclasses import fields
from pathlib import Path
from typing import Any

from chatling.cli.terminal import format_command, print_status
from chatling.common.options import get_value_type
from chatling.pretrained.atomic import is_unfinished
from chatling.pretrained.locate import find_newest_bot
from chatling.pretrained.private import RUN, get_private_directory


def add_options(parser: argparse.ArgumentParser, options: Any, title: str) -> None:
    group = parser.add_argument_group(title)
    for option in fields(options):
        value_type, choices = get_value_type(option.type)
        flag, help_text = "--" + option.name.replace("_", "-"), option.metadata["help"]
        if value_type is bool:
            group.add_argument(flag, action="store_true", default=None, help=help_text)
            continue
        if "bare" in option.metadata:  # its value may be left out
            group.add_argument(flag, nargs="?", const=option.metadata["bare"], metavar="MODEL", help=help_text)
            continue
        metavar = None if choices else {int: "N", float: "X"}.get(value_type, option.name.split("_")[-1].upper())
        group.add_argument(flag, type=value_type, choices=choices, metavar=metavar, help=help_text)


def get_given_options(args: argparse.Namespace, options: Any) -> dict[str, Any]:
    """The values of an options dataclass that the user set."""
    return {option.name: value for option in fields(options) if (value := getattr(args, option.name)) is not None}


def add_model_arguments(parser: argparse.ArgumentParser, optional: bool = False) -> None:
    help_text = "a bot's directory or Hub id" + optional * " (default: the newest bot in checkpoints/)"
    parser.add_argument("model", metavar="MODEL", nargs="?" if optional else None, help=help_text)
    parser.add_argument("--revision", metavar="REV", help="the branch, tag or commit of a bot on the Hub")


def get_model_argument(args: argparse.Namespace) -> str | Path:
    model = find_newest_bot() if args.model is None else str(args.model)
    warn_about_bot(model)
    return model


def warn_about_bot(model: str | Path) -> None:
    if is_unfinished(model):
        print_status(
            f"This bot is only partly trained. To finish it: {format_command('train', '--resume', '--out', model)}"
        )
        warnings.filterwarnings("ignore", ".* is only partly trained")
    if (old_private := Path(model).expanduser() / RUN).is_dir():
        print_status(
            f"{old_private} holds a copy of the data. The next save moves it to {get_private_directory(model)}; "
            "until then, leave it out when you copy the bot."
        )
