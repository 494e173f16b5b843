"""`chatling train`."""

import argparse
from pathlib import Path

from chatling.cli import START_TIME
from chatling.cli.data import add_data_arguments, open_data
from chatling.cli.flags import add_options, get_given_options, warn_about_bot
from chatling.cli.output_directory import choose_output_directory
from chatling.cli.push import describe_audience
from chatling.cli.terminal import format_command, print_result, print_status
from chatling.common.errors import ChatlingError
from chatling.common.options import Training
from chatling.dialogues.plain_text import PlainText
from chatling.inference.upload import check_push, push_bot
from chatling.pretrained.atomic import has_bot
from chatling.pretrained.private import PREVIOUS, get_private_directory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="*", metavar="DATA", help="dialogue files or directories (default: data/)")
    parser.add_argument(
        "--text", action="append", metavar="FILE", help="plain text to learn the language from, alone or before DATA"
    )
    parser.add_argument("--out", metavar="DIR", help="where to save the bot (default: checkpoints/, named after DATA)")
    parser.add_argument("--resume", action="store_true", help="finish the run that was stopped in that directory")
    parser.add_argument("--from", dest="start", metavar="MODEL", help="start from this bot")
    parser.add_argument("--chat", action="store_true", help="talk to the bot afterwards")
    parser.add_argument("--push", metavar="REPO", help="upload the bot to the Hugging Face Hub afterwards")
    parser.add_argument("--public", action="store_true", help="with --push, make the repository public")
    add_data_arguments(parser)
    add_options(parser, Training, "training (what you leave out is derived from the data)")


def run_command(args: argparse.Namespace) -> None:
    if args.encoder and Path(args.encoder).is_file():  # an encoder is never a file, so this is `--encoder DATA`
        args.data, args.encoder = [args.encoder, *args.data], "auto"
    text = PlainText(args.text, announce=print_status) if args.text else None
    source = text if text and not args.data else open_data(args)
    out = Path(args.out) if args.out else choose_output_directory(source)
    replaces = has_bot(out) and not args.resume
    previous = get_private_directory(out) / PREVIOUS
    if args.start:
        warn_about_bot(args.start)
    if args.public and not args.push:
        raise ChatlingError("--public only has a meaning with --push REPO.")
    if args.push:
        check_push(args.push, args.public)
        print_status(describe_audience(args.public))

    from chatling.cli.advice import recommend_flags
    from chatling.cli.progress import ConsoleReporter
    from chatling.training.run import Interrupted, train

    data = None if isinstance(source, PlainText) or (args.resume and not args.data) else source
    reporter, options = ConsoleReporter(), get_given_options(args, Training)
    try:
        bot = train(
            data,
            out,
            text=text,
            resume=args.resume,
            start=args.start,
            observer=reporter,
            start_time=START_TIME,
            **options,
        )
    except Interrupted:
        reporter.close()
        if reporter.is_main_process:
            print_status(
                f"Stopped. The bot so far is saved in {out}. To continue:"
                f"\n  {format_command('train', '--resume', '--out', out)}"
            )
            if previous.exists():
                print_status(f"The bot from before is in {previous}.")
        raise
    finally:
        reporter.close()
    if not reporter.is_main_process:
        return
    if suggested := recommend_flags(bot, args.arguments):
        print_result("\n" + "\n".join(suggested))
    print_result(f"\nSaved in {out}.")
    if replaces:
        print_result(f"It replaces the bot that was there. The last finished one is now in {previous}.")
    if not args.chat:
        print_result(f"Next:\n  {format_command('chat', out)}")
    if args.push:
        try:
            print_result(push_bot(out, args.push, args.public))
        except ChatlingError as error:
            again = format_command("push", out, args.push, *(["--public"] if args.public else []))
            raise ChatlingError(f"{error}\nThe bot is safe in {out}. To try again:\n  {again}") from error
    if args.chat:
        from chatling.cli.repl import Session

        Session(bot, out, {}).run_loop()
