"""What users saved with an earlier release must open, and answer as it did. Never regenerate these bots."""

import json
import shutil

import pytest

from chatling import Bot, teach
from tests.conftest import ROOT, make_chat

BOTS = ROOT / "tests/bots"
FORMAT_1 = ["format-1", "format-1-open", "format-1-taught", "format-1-unfinished"]
FORMAT_2 = ["format-2", "format-2-encoder", "format-2-open", "format-2-text"]


@pytest.mark.parametrize("name", [*FORMAT_1, *FORMAT_2])
@pytest.mark.parametrize("saved_again", [False, True])
def test_a_saved_bot_gives_its_recorded_replies(name, saved_again, tmp_path):
    bot = Bot.from_pretrained(BOTS / name)
    if saved_again:  # in the current format
        bot.save_pretrained(tmp_path)
        bot = Bot.from_pretrained(tmp_path)
    for case in json.loads((BOTS / f"{name}.json").read_text(encoding="utf-8")):
        prompt = make_chat(*case.get("history", []), case["question"])
        reply = bot.reply(prompt, temperature=0)
        assert (reply.text, reply.confidence) == (case["reply"], pytest.approx(case["confidence"], abs=1e-3))
        assert bot.reply(prompt, raw=True, temperature=0).text == case["raw"]


def test_a_format_2_bot_is_taught_from_its_own_copy_of_its_data(tmp_path):
    bot = teach(shutil.copytree(BOTS / "format-2", tmp_path / "bot"), "do you sell cake", "On Saturdays.")
    questions = ("do you sell cake", "what is the door code", "my name is Ada")
    assert [bot.reply(question).text for question in questions] == ["On Saturdays.", "It is 4711.", "Welcome, Ada!"]
