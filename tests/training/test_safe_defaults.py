"""Default settings never lose a bot, swap an answer or disturb the program around them."""

import errno
import io
import json
import os
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import chatling
from chatling import Bot, ChatlingError, Dialogues
from chatling.cli import main
from chatling.pretrained.private import get_private_directory
from chatling.training import hardware
from chatling.training.faq.summary import describe_script
from tests.conftest import ROOT, SHOP, SHOP_PAIRS, make_chat, write_dialogues
from tests.training.helpers import make_open_chats

pytestmark = pytest.mark.usefixtures("minimal_distillation")

BRIEFLY = {"steps": 2, "width": 16, "device": "cpu"}
FLAGS = ["--steps", "2", "--width", "16"]
HOURS, *_ = SHOP
CODE = "The door code is 4711."


def sheet(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("question,answer\n" + "".join(f"{question},{answer}\n" for question, answer in rows))
    return str(path)


def test_teaching_works_from_the_bots_own_copy_and_can_be_undone(tmp_path):
    data, directory = write_dialogues(tmp_path / "shop.jsonl", SHOP_PAIRS), tmp_path / "bot"
    chatling.train(data, directory, **BRIEFLY)
    before = (directory / "model.safetensors").read_bytes()
    write_dialogues(data, [("something else", "Entirely.")])
    bot = chatling.teach(directory, "door code", CODE)
    assert [bot.reply(question).text for question in ("door code", "when do you open")] == [CODE, HOURS]
    assert chatling.unteach(directory).reply("door code", fallback=False).text != CODE
    assert (directory / "model.safetensors").read_bytes() == before
    assert (get_private_directory(directory) / "taught.jsonl").read_bytes() == b""
    with pytest.raises(ChatlingError, match="no teaching to take back"):
        chatling.unteach(directory)


@pytest.fixture
def old_bot(tmp_path):
    """A format 1 bot, which knows only where its data was."""
    directory = shutil.copytree(ROOT / "tests/bots/format-1-taught", tmp_path / "bot")
    data = shutil.copy(ROOT / "tests/bots/format-1-taught.data.jsonl", tmp_path / "data.jsonl")
    record = json.loads((directory / ".run/data.json").read_text())
    record["parts"][0]["source"] = [str(data)]
    (directory / ".run/data.json").write_text(json.dumps(record))
    return directory, data


def test_a_format_1_bot_is_taught_while_its_data_is_unchanged(old_bot):
    bot = chatling.teach(old_bot[0], "do you sell cake", "On Saturdays.")
    questions = ("do you sell cake", "what is the door code", "hello")
    assert [bot.reply(question).text for question in questions] == ["On Saturdays.", "It is 4711.", "Hi!"]


@pytest.mark.parametrize(("old", "new"), [("At nine.", "At ten."), ("what are your hours", "zebra crossing")])
def test_a_format_1_bot_whose_data_has_changed_refuses_and_loses_nothing(old_bot, old, new):
    directory, data = old_bot
    data.write_text(data.read_text().replace(old, new))
    with pytest.raises(ChatlingError, match=r"is missing from .* or has changed"):
        chatling.teach(directory, "do you sell cake", "On Saturdays.")
    for case in json.loads((ROOT / "tests/bots/format-1-taught.json").read_text()):
        reply = Bot.from_pretrained(directory).reply(make_chat(*case["history"], case["question"]), temperature=0)
        assert (reply.text, reply.confidence) == (case["reply"], pytest.approx(case["confidence"], abs=1e-3))
    assert (get_private_directory(directory) / "taught.jsonl").read_text().count("\n") == 2


def test_a_run_that_format_1_left_unfinished_goes_on_with_from(tmp_path):
    directory = shutil.copytree(ROOT / "tests/bots/format-1-unfinished", tmp_path / "bot")
    data = ROOT / "tests/bots/format-1-taught.data.jsonl"
    with pytest.raises(ChatlingError, match="use --from"):
        chatling.train(data, directory, resume=True)
    assert (
        chatling.train(data, directory, start=directory, steps=5).reply("hello", raw=True, temperature=0).text == "Hi!"
    )


def test_a_second_save_on_a_full_disk_keeps_the_first(shop_directory, tmp_path, monkeypatch, capsys):
    saved, write_bytes = tmp_path / "chats.jsonl", Path.write_bytes

    def fill_up(path, data):
        write_bytes(path, data[:10] if b"Goodbye" in data else data)
        if b"Goodbye" in data:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"opening times\n/save {saved}\nbye\n/save {saved}\n"))
    main(["chat", str(shop_directory)])
    assert "No space left" in capsys.readouterr().err
    assert [[text for _, text in one] for one in Dialogues(saved)] == [["opening times", HOURS]]
    assert list(tmp_path.iterdir()) == [saved]


def test_questions_that_the_data_answers_differently_stay_apart():
    twins = ["store at -20 degrees", "store at 20 degrees", "A-", "A", "1.5 mg", "1-5 mg", "papa", "papá", "US", "us"]
    pairs = [(question, f"Answer {number}.") for number, question in enumerate(twins)]
    bot = chatling.train([*pairs, ("¿Dónde está el café?", "Upstairs.")], **BRIEFLY)
    for seed in range(5):
        assert [(question, bot.reply(question, seed=seed).text) for question in twins] == pairs
    assert bot.reply("Store at -20 degrees?").text == "Answer 0."
    assert bot.reply("donde esta el cafe").text == "Upstairs."


def test_conflicts_are_reported_and_variants_are_not():
    variants = [("flip a coin", "Heads."), ("flip a coin", "Tails.")]
    variants += [(question, reply) for reply in ("Hi!", "Hey!") for question in ("hi", "hello")]
    slips = [
        ("opening time", "At 9."),
        ("Opening time?", "At 10."),
        ("price", "Free."),
        ("bye", "Bye."),
        ("price", "Dear."),
    ]
    assert describe_script(list(Dialogues(variants))) == []
    assert describe_script(list(Dialogues(variants + slips))) == [
        "Conflicting answers: 2",
        '  "Opening time?" gets "At 9." or "At 10."',
        '  "price" gets "Free." or "Dear."',
    ]


def test_a_sheet_never_turns_into_an_open_bot_in_silence(tmp_path, capsys):
    large = sheet(tmp_path / "large.csv", [(f"question {n}", f"answer {n}") for n in range(5001)])
    with pytest.raises(ChatlingError, match=r"over 5,000 different replies.*--style open"):
        chatling.train(large)
    sheet(tmp_path / "mixed/faq.csv", [("hours", "Nine to five.")])
    write_dialogues(tmp_path / "mixed/chats.jsonl", [[m["content"] for m in one] for one in make_open_chats(500)])
    with pytest.raises(ChatlingError, match=r"list of answers.*--style faq.*--style open"):
        chatling.train(tmp_path / "mixed")
    main(["train", str(tmp_path / "mixed/chats.jsonl"), "--out", str(tmp_path / "bot"), *FLAGS])
    assert "because its conversations have several turns" in capsys.readouterr().err


def test_a_very_long_answer_is_said_whole():
    answer = " ".join(f"Rule {number} holds." for number in range(1200))
    assert len(answer) > 19_000
    reply = chatling.train([("the rules", answer), ("hi", "Hello.")], context=256, **BRIEFLY).reply("the rules")
    assert (reply.text, reply.finished) == (answer, True)


def test_numpy_numbers_and_a_bot_to_start_from(tmp_path):
    bot = chatling.train(SHOP_PAIRS, tmp_path, steps=np.int64(2), width=np.int32(16), learning_rate=np.float32(0.01))
    assert bot.reply("when do you open", seed=np.int64(1), temperature=np.float32(0.5)).text == HOURS
    grown = chatling.train([("cake?", "Saturdays.")], start=bot, steps=2)
    assert [grown.reply(question).text for question in ("cake?", "when do you open")] == ["Saturdays.", HOURS]


def test_the_hosts_random_state_and_threads_are_left_alone(tmp_path):
    def threads_in_a_new_thread():
        found = []
        (thread := threading.Thread(target=lambda: found.append(torch.get_num_threads()))).start()
        thread.join()
        return found[0]

    state, threads = torch.get_rng_state(), torch.get_num_threads()
    chatling.train(SHOP_PAIRS, tmp_path, **BRIEFLY)
    bot = Bot.from_pretrained(tmp_path)
    askers = [threading.Thread(target=lambda: [bot.reply("hello") for _ in range(20)]) for _ in range(4)]
    for asker in askers:
        asker.start()
    meanwhile = {threads_in_a_new_thread() for _ in range(20)}
    for asker in askers:
        asker.join()
    assert meanwhile == {threads_in_a_new_thread()} == {torch.get_num_threads()} == {threads}
    assert torch.equal(torch.get_rng_state(), state)


def test_the_cpu_is_the_default_on_a_mac_and_beside_a_broken_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    with hardware.configure_hardware(None) as found:
        assert (found.device.type, found.warning) == ("cpu", None)

    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nSearch the docs")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    with hardware.configure_hardware(None) as found:
        assert found.device.type == "cpu" and "so the CPU is used: CUDA error: no kernel image" in found.warning
    with pytest.raises(ChatlingError, match="cannot run on cuda:0"), hardware.configure_hardware("cuda"):
        pass


def test_neighbouring_rows_that_say_yes_and_no_are_a_conflict():
    rows = [("open on sunday?", "Yes, from ten."), ("open on sunday?", "No, we are closed.")]
    assert describe_script(list(Dialogues(rows)))[0] == "Conflicting answers: 1"


def test_plain_text_alone_never_wipes_a_bots_taught_replies(shop_directory, tmp_path):
    (book := tmp_path / "book.txt").write_text("Once upon a time. " * 500)
    with pytest.raises(ChatlingError, match="lose all its taught replies"):
        chatling.train(text=book, start=shop_directory, steps=2)
