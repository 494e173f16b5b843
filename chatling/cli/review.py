"""`chatling review`: go through the questions that a bot could not answer, and teach it the answers."""

__lazy_modules__ = ["chatling.training.teaching"]

import argparse
from pathlib import Path

from chatling.cli.review_session import ReviewSession, sanitize_line
from chatling.cli.terminal import format_command, print_result, print_status
from chatling.common.errors import ChatlingError
from chatling.common.text import DECLINE
from chatling.inference.bot import Bot
from chatling.review.decisions import Decisions
from chatling.review.log import MAX_TEXT_LENGTH, read_log
from chatling.review.questions import is_truncated, list_open_questions
from chatling.training.faq.cases import normalize_reply
from chatling.training.teaching import Example, teach_examples


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="the directory of the bot to teach")
    parser.add_argument("file", type=Path, metavar="FILE", help="a log from `chatling serve --log`, or from /save")
    parser.add_argument("--list", action="store_true", help="only list the questions, with how often each was asked")


def run_command(args: argparse.Namespace) -> None:
    directory, log_path = args.model.expanduser(), args.file.expanduser()
    if not directory.is_dir():
        raise ChatlingError(f"There is no directory {directory}. Only a bot in a local directory can be taught.")
    entries, damaged_count = read_log(log_path)
    decisions = Decisions(log_path)
    bot = Bot.from_pretrained(directory)
    questions = list_open_questions(bot, entries, decisions)
    print_status(
        f"Questions logged: {len(entries):,}. Different ones that the bot declines or is unsure of: {len(questions):,}."
    )
    if damaged_count:
        print_status(f"Lines left out as damaged: {damaged_count:,}.")
    if truncated_count := sum(map(is_truncated, entries)):
        print_status(f"Questions left out as longer than {MAX_TEXT_LENGTH:,} characters: {truncated_count:,}.")
    if args.list:
        for question in questions:
            outcome = "declined" if question.reply.declined else "unsure"
            print_result(f"{question.count}\t{outcome}\t{sanitize_line(question.text)}")
        return

    try:
        ReviewSession(bot, questions, decisions).review_questions()
        _teach_decisions(directory, decisions)
    except KeyboardInterrupt, ChatlingError:
        if decisions.list_pending_decisions():
            print_status(f"Your decisions are kept. To continue: {format_command('review', directory, log_path)}")
        raise


def _teach_decisions(directory: Path, decisions: Decisions) -> None:
    pending = decisions.list_pending_decisions()
    if not pending:
        print_status("Nothing to learn.")
        return
    print_status("Learning...")
    examples = []
    for decision in pending:
        if decision.utterance != decision.question:
            examples.append(Example(decision.utterance, decision.answer, decision.same_as, author="owner"))
        examples.append(Example(decision.question, decision.answer, decision.same_as, author="visitor"))
    bot = teach_examples(directory, examples)
    decisions.mark_decisions_trained(pending)
    failed_questions = []
    for decision in pending:
        reply = bot.reply(decision.question, temperature=0)
        if not (reply.declined if decision.answer == DECLINE else reply.text == normalize_reply(bot, decision.answer)):
            failed_questions.append(decision.question)
    learnt_count = len(pending) - len(failed_questions)
    print_status(f"Learnt {learnt_count} of {len(pending)}. A running server answers with the new bot at once.")
    for question in failed_questions:
        print_status(f"Recorded for the next training, but not said yet: the answer to “{sanitize_line(question)}”")
