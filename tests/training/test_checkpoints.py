"""Resuming across versions. The format-2-interrupted bots were stopped at step 50 of 80: never regenerate them."""

import json
import shutil

import pytest

import chatling
from chatling import Bot, ChatlingError
from chatling.inference.bot_files import load_bot
from chatling.training.open import hyperparameters, recipe
from chatling.training.run import Interrupted
from tests.conftest import ROOT
from tests.training.helpers import RecordingObserver, make_open_chats


def copy_interrupted_run(style, tmp_path):
    """Return a copy of the bot directory, and the conversations that its run was given in memory."""
    directory = shutil.copytree(ROOT / f"tests/bots/format-2-interrupted-{style}", tmp_path / "bot")
    (dataset,) = json.loads((directory / ".run/data.json").read_text(encoding="utf-8"))["parts"]
    conversations = [
        [{"role": role, "content": content} for role, content in conversation]
        for conversation in dataset["conversations"]
    ]
    return directory, conversations


@pytest.mark.parametrize("style", ["faq", "open"])
def test_a_version_1_checkpoint_resumes_with_its_tokenizer_sizes_and_weights(style, tmp_path):
    directory, conversations = copy_interrupted_run(style, tmp_path)
    interrupted = load_bot(directory)
    chatling.train(conversations, directory, resume=True, observer=(observer := RecordingObserver()))

    bot = Bot.from_pretrained(directory)
    assert (bot.files.about["kind"], bot.files.about["steps"]) == (style, 80)
    assert bot.tokenizer.token_to_id == interrupted.tokenizer.token_to_id
    assert bot.model.config == interrupted.model.config
    losses = dict(observer.progress.losses)
    assert losses[60] < losses[20]  # so it did not restart from random weights


def test_a_version_1_checkpoint_keeps_its_corrections_and_refuses_changed_data(tmp_path):
    directory, conversations = copy_interrupted_run("faq", tmp_path)
    with pytest.raises(ChatlingError, match="dialogues have changed"):
        chatling.train(conversations[1:], directory, resume=True)
    bot = chatling.train(conversations, directory, resume=True)
    assert bot.reply("do you sell cake").text == "On Saturdays."
    assert bot.reply("where are you").text == "On Mill Lane."


def test_a_checkpoint_from_a_newer_version_is_refused(tmp_path):
    directory, conversations = copy_interrupted_run("faq", tmp_path)
    path = directory / ".run/resume.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    with pytest.raises(ChatlingError, match="newer chatling"):
        chatling.train(conversations, directory, resume=True)


def test_a_run_resumes_after_the_default_sizes_and_schedule_have_changed(monkeypatch, tmp_path):
    monkeypatch.setattr(hyperparameters, "SIZES", [(16, 1)])
    monkeypatch.setattr(hyperparameters, "MAX_EPOCHS", 1)
    with pytest.raises(Interrupted):
        chatling.train(
            make_open_chats(500), tmp_path / "bot", observer=(observer := RecordingObserver(5)), device="cpu"
        )
    interrupted = load_bot(tmp_path / "bot")
    expected_steps = round(5 / observer.progress.fraction)

    monkeypatch.setattr(hyperparameters, "SIZES", [(32, 2)])
    monkeypatch.setattr(hyperparameters, "MAX_EPOCHS", 2)
    monkeypatch.setattr(recipe, "choose_vocab_size", lambda *_: 280)
    bot = chatling.train(make_open_chats(500), tmp_path / "bot", resume=True)
    assert bot.model.config == interrupted.model.config
    assert bot.files.about["steps"] == expected_steps
