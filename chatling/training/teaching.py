"""Correct a saved bot's replies with a short fine-tuning run, and undo that."""

import time
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Literal, NamedTuple

from chatling.common.errors import ChatlingError
from chatling.common.messages import Message, parse_prompt
from chatling.common.options import Training
from chatling.inference.bot import Bot, Prompt
from chatling.inference.bot_files import BotFiles, save_bot
from chatling.pretrained.atomic import is_unfinished, lock_directory
from chatling.pretrained.private import BEFORE_TEACH, get_private_directory
from chatling.training.corrections import (
    Correction,
    decouple_from_fallback,
    find_source_question,
    index_replies,
    merge_corrections,
)
from chatling.training.data import scan_conversations
from chatling.training.faq.correcting import generalize_correction, is_trained_on
from chatling.training.hardware import configure_hardware
from chatling.training.provenance import Dataset, Provenance, list_conversations
from chatling.training.recipe import Job
from chatling.training.recipe_selection import get_recipe_builder
from chatling.training.request import add_corrections
from chatling.training.run import make_trainer, snapshot_bot


class Example(NamedTuple):
    prompt: Prompt
    reply: str
    same_as: str | None = None  # the question that `reply` was taken from. The correction follows its reply.
    author: Literal["owner", "visitor"] = "owner"  # of the prompt


def teach(folder: str | PathLike[str], prompt: Prompt, reply: str) -> Bot:
    """Make the bot in `folder` answer `prompt` with `reply`, and return it. The data files stay as they are."""
    return teach_examples(folder, [Example(prompt, reply)])


def teach_examples(directory: str | PathLike[str], examples: Iterable[Example]) -> Bot:
    directory = _check_is_local(directory)
    with lock_directory(directory, BEFORE_TEACH):
        if is_unfinished(directory):
            raise ChatlingError("This bot's training was interrupted. Finish it with --resume, then teach it.")
        bot = Bot.from_pretrained(directory)
        if bot.tokenizer.format.continues:
            raise ChatlingError("This bot only continues text, so it has no replies. Use --from with dialogues.")
        saved = Provenance.from_files(bot.private_files, directory)
        datasets = _load_training_data(bot.files, saved)
        corrections = saved.corrections
        for example in examples:
            correction = _create_correction(bot.files, example)
            if example.same_as is not None and datasets:
                # Small talk has no sources, and its replies never change.
                editable_datasets = [datasets[0], *(dataset for dataset in datasets[1:] if dataset.sources)]
                replies = index_replies(list_conversations(editable_datasets), corrections)
                correction.same_as = find_source_question(replies, example.reply, example.same_as)
            corrections = merge_corrections(corrections, [correction])
        corrections = decouple_from_fallback(corrections, bot.files.fallback)
        if datasets is None:
            save_bot(directory, bot.files, Provenance(saved.datasets, corrections).to_files(directory))
            raise ChatlingError(
                f"This bot's data is missing from {get_private_directory(directory)} or has changed, and without it "
                f"the bot would forget its replies. The correction is saved for the next training into {directory}."
            )
        files = _fine_tune_bot(bot.files, datasets, corrections)
        private_files = Provenance(datasets, corrections).to_files(directory)
        save_bot(directory, files, private_files)
    return Bot(files, private_files)


def unteach(folder: str | PathLike[str]) -> Bot:
    """Restore the bot in `folder` as it was before it was last taught, and return it. Edited settings stay."""
    directory = _check_is_local(folder)
    with lock_directory(directory, backup=None):
        backup = get_private_directory(directory) / BEFORE_TEACH
        if not backup.is_dir():
            raise ChatlingError("There is no teaching to take back. Only the last one can be, until the next training.")
        earlier = Bot.from_pretrained(backup)
        bot = Bot(earlier.files.apply_overrides(Bot.from_pretrained(directory).files.overrides), earlier.private_files)
        save_bot(directory, bot.files, bot.private_files)
    return bot


def _check_is_local(directory: str | PathLike[str]) -> Path:
    path = Path(directory).expanduser()
    if not path.is_dir():
        raise ChatlingError(f"{path} is not a local directory, so its data is not available and it cannot be taught.")
    return path


def _create_correction(files: BotFiles, example: Example) -> Correction:
    prompt, reply = parse_prompt(example.prompt), example.reply.strip()
    if not (reply and prompt[-1].content):
        raise ChatlingError("Teaching needs a question and a reply.")
    messages = [prompt[-1], Message("assistant", reply)]
    if files.selector and example.author == "owner":
        messages = generalize_correction(files.selector, prompt, reply, files.threshold)
    if prompt[0].role == "system" and files.tokenizer.format.reads_system:
        messages.insert(0, prompt[0])
    return Correction([message._asdict() for message in messages], example.author)


def _load_training_data(files: BotFiles, provenance: Provenance) -> list[Dataset] | None:
    """The bot's copy of its data. Format 1 has only the sources, so those must still hold what it was trained on."""
    if provenance.datasets and all(dataset.conversations for dataset in provenance.datasets):
        return provenance.datasets
    try:
        datasets = [loaded for dataset in provenance.datasets if (loaded := dataset.load_conversations())]
    except ChatlingError:
        return None
    if not datasets or len(datasets) < len(provenance.datasets):
        return None
    conversations = list_conversations(datasets)
    if len(datasets) == 1 and sum(len(chat) // 2 for chat in conversations) != files.about.get("exchanges"):
        return None
    conversations += [correction.conversation for correction in provenance.corrections]
    if files.selector and not is_trained_on(files.selector, conversations, files.threshold):
        return None
    return datasets


def _fine_tune_bot(files: BotFiles, datasets: list[Dataset], corrections: list[Correction]) -> BotFiles:
    """A short run from the bot's own weights. Its data is replayed, so that it is not forgotten."""
    dataset, *inherited = datasets
    data = scan_conversations(dataset.conversations or [])
    job = add_corrections(Job(data, dataset, Training(), start=files, inherited=inherited, teaching=True), corrections)
    build_recipe = get_recipe_builder(str(files.about.get("kind")), memorize=files.selector is not None)
    with configure_hardware("cpu") as hardware:
        trainer = make_trainer(job, build_recipe(job, hardware), hardware)
        for _ in trainer.run_steps():
            pass
    taught = snapshot_bot(trainer, job, time.monotonic())
    defaults = files.defaults | {"max_tokens": max(files.defaults["max_tokens"], taught.sampling.max_tokens)}
    if "threshold" not in files.overrides:
        defaults["threshold"] = taught.threshold
    return replace(taught, about=files.about, overridden_defaults=defaults).apply_overrides(files.overrides)
