"""`chatling data`: what a bot would learn from dialogue files."""

import argparse
import textwrap
from collections import Counter

from chatling.cli.terminal import print_result, print_status
from chatling.common.messages import Conversation, format_preview, split_exchanges, to_json
from chatling.common.text import shorten_text
from chatling.dialogues import Dialogues
from chatling.dialogues.context import format_names
from chatling.dialogues.placeholders import find_unfilled_placeholders
from chatling.training.faq.summary import describe_script

MAX_REPLIES, MAX_CONVERSATIONS = 5000, 100_000  # larger data is not searched for slots, branches and conflicts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="*", metavar="DATA", help="dialogue files or directories (default: data/)")
    add_data_arguments(parser)
    parser.add_argument("--jsonl", action="store_true", help="print the conversations as read, one a line")


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that say how to read DATA."""
    group = parser.add_argument_group("reading the data")
    group.add_argument("--bot", metavar="NAME", help="in a chat between named people, the one to imitate")
    group.add_argument("--columns", metavar="Q,A", help="the question and answer columns, by heading or number")
    group.add_argument("--alternate", action="store_true", help="unlabelled lines are the user's and the bot's in turn")
    group.add_argument(
        "--keep-private", action="store_true", help="keep the e-mail addresses and long numbers in personal chats"
    )


def open_data(args: argparse.Namespace) -> Dialogues:
    return Dialogues(
        args.data or None,
        bot=args.bot,
        columns=args.columns,
        alternate=args.alternate,
        keep_private=args.keep_private,
        announce=print_status,
    )


def run_command(args: argparse.Namespace) -> None:
    dialogues = open_data(args)
    if not args.jsonl:
        print_result(build_report(dialogues))
        return
    for conversation in dialogues:
        print(to_json(conversation))
    print_status(format_summary(dialogues))


def format_summary(dialogues: Dialogues) -> str:
    """Describe what the last pass read and left out, with the first exchange as a check."""
    line = f"Read {_format_count(dialogues.conversations, 'conversation')}"
    line += f", {_format_count(dialogues.exchanges, 'exchange')}"
    if files := list(dialogues.formats):
        source = files[0].name if len(files) == 1 else _format_count(len(files), "file")
        line += f" from {source} ({', '.join(dict.fromkeys(dialogues.formats.values()))})"
    reasons = [f"{count:>7,} × {reason}" for reason, count in dialogues.left_out.most_common()]
    example = [f"  {format_preview(dialogues.example)}"] if dialogues.example else []
    return "\n".join([f"{line}.", *example, *(["Left out:", *reasons] if reasons else [])])


def build_report(dialogues: Dialogues) -> str:
    """Read the dialogues and describe them. Only hashes of the texts are kept, so a large file fits in memory."""
    lengths: dict[str, Counter[int]] = {"Questions": Counter(), "Replies": Counter()}
    seen: set[int] = set()
    replies: set[int] = set()
    unfilled: Counter[str] = Counter()
    script: list[Conversation] | None = []  # all the conversations, while they are within the limits
    for conversation in dialogues:
        seen.add(hash(tuple(conversation)))
        unfilled.update(find_unfilled_placeholders(conversation))
        for question, reply in split_exchanges(conversation):
            lengths["Questions"][len(question)] += 1
            lengths["Replies"][len(reply)] += 1
        if script is not None:
            script.append(conversation)
            replies.update(hash(message.content) for message in conversation if message.role == "assistant")
            if len(replies) > MAX_REPLIES or len(script) > MAX_CONVERSATIONS:
                script = None

    lines = [format_summary(dialogues)]
    if dialogues.ignored:
        lines.append(f"Not opened: {format_names([path.name for path in dialogues.ignored], max_count=30)}")
    if not dialogues.left_out:
        lines.append("Nothing else was left out." if dialogues.ignored else "Nothing was left out.")
    lines.append("")
    if len(dialogues.formats) > 1:
        lines += [*(f"  {path.name}: {name}" for path, name in dialogues.formats.items()), ""]
    for side, counts in lengths.items():
        lines.append(f"{side}: {min(counts):,} to {max(counts):,} characters, median {_compute_median(counts):,}")
    lines.append(f"Duplicates: {_format_count(dialogues.conversations - len(seen), 'conversation')}")
    if dialogues.fallback:
        lines.append(f"Fallback: {shorten_text(dialogues.fallback, 100)}")
    if script and not _is_open_conversation(dialogues, len(replies)):
        lines += describe_script(script)
    return "\n".join([*lines, *_format_placeholders(unfilled), "", *_format_example(dialogues.example)])


def _is_open_conversation(dialogues: Dialogues, reply_count: int) -> bool:
    """Many long conversations whose replies seldom repeat are no script: every turn would count as a branch."""
    are_long = dialogues.exchanges >= 2 * dialogues.conversations and dialogues.conversations >= 100
    return dialogues.from_chat_app or (are_long and 2 * reply_count > dialogues.exchanges)


def _format_placeholders(unfilled: Counter[str]) -> list[str]:
    if not unfilled:
        return []
    return [
        f"Placeholders that nothing will fill: {len(unfilled):,}",
        *(f"  {text} ({_format_count(count, 'time')})" for text, count in unfilled.most_common(8)),
        "  The bot would say them as written. To repeat the user, write {name} in the user's turn and in the reply.",
    ]


def _format_example(example: Conversation) -> list[str]:
    lines = ["The first conversation, as read:"]
    for role, content in example[:6]:
        shown = textwrap.indent(content if len(content) <= 300 else f"{content[:300]}…", " " * 10).lstrip()
        lines.append(f"  {'bot' if role == 'assistant' else role:>6}: {shown}")
    if len(example) > 6:
        lines.append(f"  and {_format_count(len(example) - 6, 'more message')}")
    return lines


def _format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _compute_median(counts: Counter[int]) -> int:
    remaining = counts.total() / 2
    return next(length for length in sorted(counts) if (remaining := remaining - counts[length]) <= 0)
