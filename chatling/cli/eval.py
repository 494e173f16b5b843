"""`chatling eval`: score one bot, compare several, or list one bot's replies to questions that have no answers."""

__lazy_modules__ = ["chatling.evaluation", "chatling.inference.bot", "tqdm"]

import argparse
import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from tqdm import tqdm

from chatling.cli.chat import serialize_reply
from chatling.cli.data import add_data_arguments, format_summary, open_data
from chatling.cli.flags import add_model_arguments, get_model_argument
from chatling.cli.terminal import print_result, print_status
from chatling.common.errors import ChatlingError
from chatling.common.text import shorten_text
from chatling.dialogues.context import NotDialoguesError, ReadContext
from chatling.dialogues.formats import select_reader
from chatling.evaluation import Miss, Scores, evaluate
from chatling.inference.bot import Bot
from chatling.pretrained.atomic import has_bot
from chatling.pretrained.hub import REPO_ID

MAX_LISTED = 20  # missed questions of each kind, unless --all is given


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    data_help = (
        "dialogue files or directories with the right replies, or text files with one question a line; "
        "more bots may come first, to compare them"
    )
    parser.add_argument("data", nargs="+", metavar="DATA", help=data_help)
    parser.add_argument("--questions", action="store_true", help="each line of DATA is a question, whatever it holds")
    parser.add_argument("--all", action="store_true", help=f"list every missed question, not only {MAX_LISTED}")
    parser.add_argument("--json", action="store_true", help="print the scores and the missed questions as JSON")
    add_data_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    other_models = []
    while args.data and _is_bot(args.data[0]):
        other_models.append(args.data.pop(0))
    if not args.data:
        raise ChatlingError("All of these are bots. After them, name the dialogues to score them on.")
    if other_models and (args.revision or args.questions):
        raise ChatlingError("--revision and --questions are for one bot at a time.")
    paths = [Path(name).expanduser() for name in args.data]
    needs_dialogues = other_models or args.bot or args.columns or args.alternate
    if args.questions or (not needs_dialogues and all(map(_is_question_list, paths))):
        _list_replies([question for path in paths for question in _read_questions(path)], args)
    else:
        _score_bots(other_models, args)


def _is_bot(name: str) -> bool:
    path = Path(name).expanduser()
    is_hub_id = REPO_ID.fullmatch(name) and not path.parent.is_dir() and not path.suffix[1:].isalpha()
    return has_bot(path) or bool(is_hub_id)


def _is_question_list(path: Path) -> bool:
    """Whether `path` is a text file in none of the dialogue formats."""
    if path.suffix.lower() != ".txt" or not path.is_file():
        return False
    try:
        select_reader(ReadContext(path))  # reads only the start of the file
    except ChatlingError as error:  # any other error is reported when the file is read as dialogues
        return isinstance(error, NotDialoguesError)
    return False


def _read_questions(path: Path) -> list[str]:
    context = ReadContext(path)
    try:
        questions = [line.strip() for line in context.read_lines() if line.strip()]
    except ChatlingError as error:
        raise ChatlingError(f"{context.get_location()}: {error}") from error
    if not questions:
        raise ChatlingError(f"{path}: the file is empty.")
    return questions


def _list_replies(questions: list[str], args: argparse.Namespace) -> None:
    bot = Bot.from_pretrained(get_model_argument(args), args.revision)
    print_status(f"Read {len(questions):,} questions, one a line. They have no answers, so judge the replies yourself.")
    replies = [(question, bot.reply(question, seed=0)) for question in _track_progress(questions)]
    answered = [(question, reply) for question, reply in replies if not reply.declined]
    declined = [(question, reply) for question, reply in replies if reply.declined]
    if args.json:
        records = [{"question": question, **serialize_reply(reply)} for question, reply in replies]
        counts = {"questions": len(replies), "answered": len(answered), "declined": len(declined)}
        print(json.dumps({**counts, "replies": records}))
        return
    _print_counts({"Answered": len(answered), "Declined": len(declined)})
    if answered:
        print_result("\nAnswered, the least sure first:")
    for question, reply in sorted(answered, key=lambda pair: pair[1].confidence):
        print_result(f"  {shorten_text(question)}\n    {reply.confidence:4.0%}  {shorten_text(reply.text)}")
    if declined:
        print_result("\nDeclined:")
    for question, reply in declined:
        print_result(f"  {shorten_text(question)}")
        if reply.suggestions:
            print_result(f"    nearest: {shorten_text(reply.suggestions[0])}")


def _score_bots(other_models: list[str], args: argparse.Namespace) -> None:
    dialogues = open_data(args)
    models = [str(get_model_argument(args)), *other_models]
    bots = [Bot.from_pretrained(model, args.revision) for model in models]  # a wrong name fails before any evaluation
    results = [evaluate(bot, dialogues, _track_progress) for bot in bots]
    print_status(format_summary(dialogues))
    if args.json:
        for model, scores in zip(models, results, strict=True):
            print(json.dumps(({"model": model} if other_models else {}) | asdict(scores)))
        return
    if other_models:
        _print_comparison(models, results)
    else:
        _print_counts({"Right": results[0].right, "Declined": results[0].declined, "Wrong": results[0].wrong})
        print_result(f"Bits per byte: {results[0].bits_per_byte:.3f} (lower is better)")
    if any(bot.files.selector is None for bot in bots):
        print_result("An open conversation has many good replies, so go by the bits per byte. Lower is better.")
    elif not other_models:
        _print_errors(results[0], results[0].exchanges if args.all else MAX_LISTED)


def _print_comparison(models: list[str], results: list[Scores]) -> None:
    columns = [["", "Right", "Declined", "Wrong", "Bits per byte"]]
    for model, scores in zip(models, results, strict=True):
        counts = (scores.right, scores.declined, scores.wrong)
        cells = [f"{count:,}  {count / scores.exchanges:6.1%}" for count in counts]
        columns.append([model, *cells, f"{scores.bits_per_byte:.3f}"])
    widths = [max(map(len, column)) for column in columns]
    for label, *cells in zip(*columns, strict=True):
        print_result("   ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=True)]))


def _print_counts(counts: dict[str, int]) -> None:
    for name, count in counts.items():
        print_result(f"{name:<9}{count:>8,}  {count / sum(counts.values()):6.1%}")


def _print_errors(scores: Scores, limit: int) -> None:
    _print_misses("Declined", [miss for miss in scores.misses if miss.declined], limit)
    _print_misses("Wrong, the surest first", [miss for miss in scores.misses if not miss.declined], limit)
    if confusions := [confusion for confusion in scores.confused[:5] if confusion.count > 1]:
        print_result("\nMost confused:")
    for confusion in confusions:
        print_result(f"{confusion.count:>5} × such as: {shorten_text(confusion.example)}")
        print_result(f"        expected: {shorten_text(confusion.expected)}")
        print_result(f"        said:     {shorten_text(confusion.said)}")


def _print_misses(title: str, misses: list[Miss], limit: int) -> None:
    if misses:
        print_result(f"\n{title}:")
    for miss in misses[:limit]:
        print_result(f"  {shorten_text(miss.question)}\n    expected: {shorten_text(miss.expected)}")
        if not miss.declined:
            print_result(f"    said:     {shorten_text(miss.said)} ({miss.confidence:.0%})")
    if len(misses) > limit:
        print_result(f"  and {len(misses) - limit:,} more, which --all lists")


def _track_progress[T](items: list[T]) -> Iterable[T]:
    return tqdm(items, "Asking", leave=False, disable=None)
