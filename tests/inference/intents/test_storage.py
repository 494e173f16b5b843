"""What a saved response selector holds as text, and what loading it refuses."""

import json
import shutil

import pytest

import chatling
from chatling import Bot, ChatlingError
from chatling.pretrained.manifest import INTENTS, MANIFEST, compute_checksum
from tests.conftest import ROOT, make_chat

MINIMAL_TRAINING = {"steps": 2, "width": 16, "device": "cpu"}
NAMES = ["Quillfeather", "Zabriskie", "Oyelaran", "Vandersloot"]
# The data of tests/bots/format-2-mined.
STORIES = [make_chat(f"kindly call me {name}", f"Welcome, {name}!", "who am I", f"You are {name}.") for name in NAMES]
STORIES += [make_chat("when do you open", "At nine."), make_chat("what are your hours", "At nine.")]


def read_all_files(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file()).lower()


def assert_hides_user_text_and_extracts_slots(directory):
    contents = read_all_files(directory)
    assert [name for name in NAMES if name.lower().encode() in contents] == []
    assert [word for word in ("kindly", "hours") if word in (directory / INTENTS).read_text(encoding="utf-8")] == []
    bot = Bot.from_pretrained(directory)
    for name in ("Ada", NAMES[0]):
        assert (
            bot.reply(make_chat(f"kindly call me {name}", f"Welcome, {name}!", "who am I")).text == f"You are {name}."
        )


def test_mined_values_and_the_words_of_utterances_are_saved_as_hashes(tmp_path):
    unmasked = make_chat(f"is {NAMES[1]} on the list", "Ask at the desk.")
    chatling.train([*STORIES, unmasked], tmp_path / "bot", style="faq", **MINIMAL_TRAINING)
    assert_hides_user_text_and_extracts_slots(tmp_path / "bot")


def test_a_format_2_bot_loses_its_user_text_when_it_is_saved_again(tmp_path):
    original = ROOT / "tests/bots/format-2-mined"
    assert NAMES[0] in (original / "vocab.json").read_text(encoding="utf-8")
    Bot.from_pretrained(original).save_pretrained(tmp_path / "bot")
    assert_hides_user_text_and_extracts_slots(tmp_path / "bot")


def test_a_replaced_response_is_not_saved(tmp_path):
    data = [
        make_chat("the code", "It is 4711?", "thanks", "Any time."),
        make_chat("hello", "Hi."),
        make_chat("bye", "Bye."),
    ]
    first = chatling.train(data, **MINIMAL_TRAINING)
    chatling.train([("the code", "Ask the staff.")], tmp_path / "bot", start=first, steps=2)
    assert "It is 4711" not in (tmp_path / "bot" / INTENTS).read_text(encoding="utf-8")


@pytest.mark.parametrize("style", [None, "faq"])
def test_a_chat_export_offers_no_questions(tmp_path, style):
    texts = ["are you seeing the doctor today", "at four", "did the results come", "not yet", "call me after", "sure"]
    lines = [f"1/2/24, 10:0{index} - {('Ana', 'Bo')[index % 2]}: {text}\n" for index, text in enumerate(texts)]
    (export := tmp_path / "chat.txt").write_text("".join(lines), encoding="utf-8")
    bot = chatling.train(chatling.Dialogues(export, bot="Bo"), tmp_path / "bot", style=style, **MINIMAL_TRAINING)
    assert bot.reply(texts[0]).text == texts[1]
    assert bot.questions == [] and texts[0].encode() not in read_all_files(tmp_path / "bot")


def test_an_open_format_2_bot_offers_no_questions(tmp_path):
    directory = shutil.copytree(ROOT / "tests/bots/format-2-mined", tmp_path / "bot")
    assert "when do you open" in Bot.from_pretrained(directory).questions
    manifest = json.loads((directory / MANIFEST).read_bytes())
    manifest["about"]["kind"] = "open"
    (directory / MANIFEST).write_text(json.dumps(manifest))
    bot = Bot.from_pretrained(directory)
    bot.save_pretrained(tmp_path / "copy")
    assert bot.questions == [] and b"when do you open" not in read_all_files(tmp_path / "copy")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lines": [{"parts": [3]}]}, r"Expected `str`.*lines\[0\]"),
        ({"lines": [{"parts": ["Hi ", "name"]}] * 9}, "needs an odd number"),
        ({"topics": [{"question": "", "places": [[-1, None, False, None]], "follows_up": False}]}, "index -1"),
        ({"values": {"frames": [[[], ["$"], ["", "name", ""], 0, None, 0]]}}, "length >= 1"),
        ({"values": {"frames": [[["^"], ["$"], ["", "name", ""], 99, None, 0]]}}, "index 99"),
        ({"lines": [{"parts": ["\ud800"]}]}, "JSON is malformed|truncated"),
    ],
)
def test_a_damaged_file_is_refused_by_name(tmp_path, change, message):
    directory = shutil.copytree(ROOT / "tests/bots/format-2-mined", tmp_path / "bot")
    (directory / INTENTS).write_text(json.dumps(json.loads((directory / INTENTS).read_bytes()) | change))
    manifest = json.loads((directory / MANIFEST).read_bytes())
    manifest["files"][INTENTS] = compute_checksum(directory / INTENTS)
    (directory / MANIFEST).write_text(json.dumps(manifest))
    with pytest.raises(ChatlingError, match=f"{INTENTS}.*({message})"):
        Bot.from_pretrained(directory)
