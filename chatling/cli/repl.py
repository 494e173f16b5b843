"""The chat loop, and its slash commands."""

import itertools
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from chatling.cli.terminal import format_command, print_result, print_status
from chatling.common.atomic import replace_files
from chatling.common.errors import ChatlingError
from chatling.common.imports import translate_import_errors
from chatling.common.messages import Conversation, Message, to_json
from chatling.common.text import DECLINE, shorten_text
from chatling.inference.bot import Bot
from chatling.review.log import Entry, add_entries

HELP = """\
/reset          forget the conversation
/undo           take back the last exchange
/retry          answer the last message again
/teach REPLY    learn a better reply to the last message
/teach = OTHER  give it the reply of another question, or of a numbered suggestion
/unteach        take back what was last taught
/save [FILE]    add the conversation to a JSON Lines file that you can train on (default: chats.jsonl)
/quit           leave; so does Ctrl-D. Ctrl-C stops a reply. Start a message with // to send one /."""


class Session:
    def __init__(self, bot: Bot, model: str | Path, options: dict[str, Any], seed: int | None = None) -> None:
        self.bot, self.model, self.options = bot, model, options
        self.seeds = itertools.repeat(None) if seed is None else itertools.count(seed)
        self.history: list[Message] = []
        self.suggestions: list[str] = []  # offered with the last reply, to be chosen by number
        self.saved_conversation: Conversation = []  # as /save last wrote it
        self.declined: dict[int, Entry] = {}  # not yet saved, by the index of the question in the history
        self.interactive = sys.stdin.isatty() and sys.stdout.isatty()
        self.commands: dict[str, Callable[[str], None]] = {
            "/help": lambda _: print_status(HELP),
            "/reset": self.handle_reset,
            "/undo": self.handle_undo,
            "/retry": self.handle_retry,
            "/teach": self.handle_teach,
            "/unteach": self.handle_unteach,
            "/save": self.handle_save,
        }

    def get_next_options(self) -> dict[str, Any]:
        return self.options | {"seed": next(self.seeds)}

    def run_loop(self) -> None:
        if self.interactive:
            print_status(f"Chatting with {self.model}. /help lists the commands, and Ctrl-D leaves.")
            if self.bot.tokenizer.format.continues:
                print_status("It has learnt from plain text alone, so it continues what you type.")
        for line in _read_terminal_lines() if self.interactive else sys.stdin:
            line = line.removeprefix("\ufeff").strip()
            name, rest = [*line.split(maxsplit=1), "", ""][:2]
            if name.lower() in ("/quit", "/exit"):
                return
            try:
                if re.fullmatch(r"/[A-Za-z]+", name):
                    if name.lower() not in self.commands:
                        raise ChatlingError(f"There is no {name} command. /help lists them.")
                    with translate_import_errors():
                        self.commands[name.lower()](rest)
                elif line:
                    message = line.removeprefix("/") if line.startswith("//") else line
                    # Piped input is written before any suggestion is shown, so a number in it is only a number.
                    self.answer_message(self.resolve_suggestion(message) if self.interactive else message)
            except ChatlingError as error:
                print_status(str(error))
            except KeyboardInterrupt:
                if not self.interactive:
                    raise
                print_status(" (stopped)")

    def resolve_suggestion(self, typed: str) -> str:
        """The suggestion with this number, or else what was typed."""
        by_number = {str(number): question for number, question in enumerate(self.suggestions, 1)}
        return by_number.get(typed, typed)

    def answer_message(self, question: str) -> None:
        """Print the reply. One that Ctrl-C stops is left out of the history, with its question."""
        prompt = [*self.history, Message("user", question)]
        stream = self.bot.stream(prompt, **self.get_next_options())
        if self.interactive:
            print_result("bot> ", end="")
        for piece in stream:
            if self.interactive:
                print_result(piece.text, end="")
        # In a pipe, one line in gives one line out.
        print_result("" if self.interactive else " ".join(stream.reply.text.splitlines()))
        if not stream.reply.finished and not self.bot.tokenizer.format.continues:  # plain text has no end
            print_status("(cut off; --max-tokens allows longer replies)")
        self.declined.pop(len(self.history), None)
        if stream.reply.declined:
            self.declined[len(self.history)] = Entry.from_reply(question, stream.reply)
        self.history = [*prompt, Message("assistant", stream.reply.text)]
        self.suggestions = stream.reply.suggestions
        if self.suggestions:
            print_status("Did you mean one of these?" + (" Type its number." if self.interactive else ""))
        for number, suggestion in enumerate(self.suggestions, 1):
            print_status(f"  {number}. {shorten_text(suggestion, 100)}")

    def get_last_question(self) -> str:
        if not self.history:
            raise ChatlingError("Nothing has been said yet.")
        return self.history[-2].content

    def handle_reset(self, _: str) -> None:
        self.history, self.suggestions = [], []
        print_status("Starting a new conversation.")

    def handle_undo(self, _: str) -> None:
        print_status(f"Took back: {self.get_last_question()}")
        del self.history[-2:]
        self.suggestions = []

    def handle_retry(self, _: str) -> None:
        question = self.get_last_question()
        del self.history[-2:]
        self.answer_message(question)

    def handle_teach(self, reply: str) -> None:
        from chatling.training.faq.cases import normalize_reply
        from chatling.training.teaching import Example, teach_examples

        self.get_last_question()
        if not reply:
            raise ChatlingError("Type the better reply after /teach.")
        same_as = None
        if reply.startswith("= "):
            same_as = self.resolve_suggestion(reply[2:].strip())
            reply = self.find_taught_reply(same_as)
            print_status(f"Its reply will be: {shorten_text(reply)}")
        print_status("Learning...")
        self.bot = teach_examples(self.model, [Example(self.history[:-1], reply, same_as)])
        if reply == DECLINE:
            reply = self.bot.files.fallback
        learnt = (
            self.bot.reply(self.history[:-1], temperature=0).text.casefold()
            == normalize_reply(self.bot, reply).casefold()
        )
        print_status(
            "Learnt. /unteach takes it back."
            if learnt
            else "Recorded, but it does not say that yet. Teach it once more, or train again."
        )
        self.history[-1] = Message("assistant", reply)
        self.suggestions = []

    def find_taught_reply(self, question: str) -> str:
        files = self.bot.files
        if files.selector is None:
            raise ChatlingError("This bot generates its replies, so there is none to reference. Type the reply itself.")
        choice = files.selector.select_responses([Message("user", question)], files.threshold)
        if not choice.replies or choice.confidence < files.threshold:
            nearest = f' The nearest is "{shorten_text(choice.suggestions[0])}".' if choice.suggestions else ""
            raise ChatlingError(f'The bot has no reply to "{shorten_text(question)}", so nothing was taught.{nearest}')
        return choice.replies[0]

    def handle_unteach(self, _: str) -> None:
        from chatling.training.teaching import unteach

        self.bot = unteach(self.model)
        print_status("The bot is back as it was before it was last taught.")

    def handle_save(self, name: str) -> None:
        self.get_last_question()
        path = Path(name.strip("\"'") or "chats.jsonl").expanduser()
        if path.suffix.lower() != ".jsonl":  # a line of JSON would corrupt a file of another format
            raise ChatlingError("A conversation is saved as JSON Lines, so the name must end in .jsonl.")
        pairs = zip(self.history[::2], self.history[1::2], strict=True)
        answered = [message for pair in pairs if pair[1].content != self.bot.files.fallback for message in pair]
        if answered:
            self.save_conversation(path, answered)
        else:
            print_status("The bot has declined everything so far, so there is no conversation to learn from.")
        self.log_declined_questions(path.with_suffix(".declined.log"))

    def save_conversation(self, path: Path, answered: Conversation) -> None:
        try:
            old = path.read_bytes() if path.exists() else b""
            earlier = (to_json(self.saved_conversation) + "\n").encode()
            if (
                answered[: len(self.saved_conversation)] == self.saved_conversation
            ):  # it continues the saved conversation
                old = old.removesuffix(earlier)
            if old and not old.endswith(b"\n"):
                old += b"\n"
            replace_files({path: old + to_json(answered).encode() + b"\n"})
        except OSError as error:
            raise ChatlingError(f"Cannot write to {path}: {error.strerror}.") from error
        self.saved_conversation, declined = answered, (len(self.history) - len(answered)) // 2
        print_status(f"Saved in {path}" + (f", less the {declined} that the bot declined." if declined else "."))

    def log_declined_questions(self, log: Path) -> None:
        """Log the declined questions that have been neither taken back nor taught since."""
        replies = {index - 1: message.content for index, message in enumerate(self.history)}
        entries = [entry for index, entry in self.declined.items() if replies.get(index) == self.bot.files.fallback]
        if entries:
            add_entries(log, entries)
            print_status(f"To answer what it declined: {format_command('review', self.model, log)}")
        self.declined = {}


def _read_terminal_lines() -> Iterator[str]:
    from prompt_toolkit import PromptSession

    editor: PromptSession[str] = PromptSession([("bold", "you> ")])
    while True:
        try:
            yield editor.prompt()
        except KeyboardInterrupt:  # drops the line being typed
            continue
        except EOFError:
            return
