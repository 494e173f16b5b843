"""Corrections and edited settings last until the owner deletes them, and nothing private is in a bot's directory."""

import json
import shutil
from pathlib import Path

import pytest

import chatling
from chatling import Bot, ChatlingError
from chatling.cli import main
from chatling.cli.repl import Session
from chatling.pretrained import resolve_pretrained_folder
from chatling.pretrained.manifest import MANIFEST, OWN_FILES
from chatling.pretrained.private import CORRECTIONS, get_private_directory
from chatling.training import run
from tests.conftest import ROOT, find_text_in_files, make_chat
from tests.pretrained.test_hub import hub  # noqa: F401
from tests.training.helpers import RecordingObserver

# ruff: noqa: F811 (the hub fixture)

pytestmark = pytest.mark.usefixtures("minimal_distillation")

OPTIONS = {"steps": 2, "width": 16, "device": "cpu"}
FLAGS = ["--steps", "2", "--width", "16"]
CODE = "The door code is 4711."
ROWS = [("When do you open?", "At nine."), ("Where are you?", "On Mill Lane."), ("Do you deliver?", "Yes.")]
BOT = Path("checkpoints/faq")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def write_sheet(rows, name="faq.csv"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("question,answer\n" + "".join(f"{question},{answer}\n" for question, answer in rows))
    return name


def train_sheet(rows=ROWS, name="faq.csv", *flags):
    main(["train", write_sheet(rows, name), *FLAGS, *map(str, flags)])


def write_correction(directory, question, reply):
    """As an owner would, in an editor."""
    with (get_private_directory(directory) / CORRECTIONS).open("a") as file:
        file.write(json.dumps({"messages": make_chat(question, reply)}) + "\n")


def get_reply(*texts, directory=BOT):
    return Bot.from_pretrained(directory).reply(make_chat(*texts), temperature=0).text


def teach_in_chat(question, argument):
    session = Session(Bot.from_pretrained(BOT), BOT, {})
    session.answer_message(question)
    session.handle_teach(argument)


def edit_manifest(directory, edit):
    manifest = json.loads((directory / MANIFEST).read_text())
    edit(manifest)
    (directory / MANIFEST).write_text(json.dumps(manifest))


def test_a_removed_answer_and_local_paths_are_not_in_the_bot_directory(project):
    train_sheet([*ROWS, ("What is the door code?", CODE)])
    train_sheet()
    Bot.from_pretrained(BOT).save_pretrained("copy")
    for directory in (BOT, Path("copy")):
        assert {path.name for path in directory.iterdir()} <= {*OWN_FILES, MANIFEST}
        assert find_text_in_files(directory, ["4711", "door", str(project)]) == []
        assert (get_private_directory(directory) / ".gitignore").read_text().endswith("\n*\n")
    previous = get_private_directory(BOT) / "previous"
    assert get_reply("What is the door code?", directory=previous) == CODE
    assert {path.name for path in previous.iterdir()} <= {*OWN_FILES, MANIFEST}


@pytest.mark.parametrize("name", ["format-1-taught", "format-1-unfinished", "format-2", "format-2-open"])
@pytest.mark.filterwarnings("ignore:.*partly trained")
def test_saving_migrates_an_old_bot_and_loses_nothing(name):
    source = ROOT / "tests/bots" / name
    shutil.copytree(source, BOT)
    Bot.from_pretrained(BOT).save_pretrained(BOT)
    assert not (BOT / ".run").exists()
    for path in (source / ".run").iterdir():
        assert (get_private_directory(BOT) / path.name).read_bytes() == path.read_bytes()


def test_a_correction_survives_edits_other_data_and_a_renamed_project(project, monkeypatch):
    train_sheet()
    write_correction(BOT, "door code", CODE)
    edited_rows = [(question.rstrip("?"), answer.rstrip(".")) for question, answer in ROWS]
    for _ in range(2):
        train_sheet(edited_rows)
    assert get_reply("door code") == CODE

    train_sheet([("hi", "Ho."), ("bye", "Bye.")], "other.csv", "--out", BOT)
    train_sheet()
    assert get_reply("door code") == CODE

    monkeypatch.chdir(project.rename(project.with_name("renamed")))
    train_sheet([*ROWS, ("Cake?", "On Saturdays.")])
    assert (get_reply("door code"), get_reply("Cake?")) == (CODE, "On Saturdays.")
    assert sorted(path.name for path in BOT.parent.iterdir()) == ["faq", "faq.private"]

    (get_private_directory(BOT) / CORRECTIONS).unlink()
    train_sheet()
    assert get_reply("door code") != CODE


def test_a_correction_survives_a_new_commit_of_a_hub_data_set(hub):
    for answer in ("At nine.", "At ten."):
        hub.add("datasets/ann/faq", {"train.csv": f"question,answer\nhours?,{answer}\nbye,Bye.\n".encode()})
        main(["train", "hf://datasets/ann/faq", *FLAGS])
        if answer == "At nine.":
            write_correction(BOT, "door code", CODE)
    assert (get_reply("hours?"), get_reply("door code")) == ("At ten.", CODE)


def test_another_file_of_the_same_name_gets_another_directory(capsys):
    train_sheet([("who are you", "Shop a."), ("bye", "Bye.")], "a/faq.csv")
    write_correction(BOT, "door code", CODE)
    train_sheet([("who are you", "Shop b."), ("bye", "Bye.")], "b/faq.csv")
    assert "replaces" not in capsys.readouterr().out
    assert (get_reply("who are you"), get_reply("who are you", directory="checkpoints/faq-2")) == ("Shop a.", "Shop b.")
    assert get_reply("door code", directory="checkpoints/faq-2") != CODE
    train_sheet([("who are you", "Edited."), ("bye", "Bye.")], "b/faq.csv")
    assert f"one is now in {Path('checkpoints/faq-2.private/previous')}" in capsys.readouterr().out


def test_a_correction_that_points_at_a_question_follows_its_answer(capsys):
    train_sheet()
    teach_in_chat("zzxq vvkj", "= when do you open")
    assert get_reply("zzxq vvkj") == "At nine."
    train_sheet([("When do you open", "At ten."), *ROWS[1:]])
    assert get_reply("zzxq vvkj") == "At ten."
    train_sheet(ROWS[1:])
    assert "is not applied" in capsys.readouterr().err
    assert find_text_in_files(BOT, ["At nine", "At ten"]) == []
    train_sheet()
    assert get_reply("zzxq vvkj") == "At nine."
    assert chatling.teach(BOT, "when do you open", "At six.").reply("zzxq vvkj").text == "At six."


def test_an_inherited_correction_beats_old_data_and_loses_to_new_data():
    train_sheet()
    write_correction(BOT, "When do you open?", "At eight.")
    write_correction(BOT, "door code", CODE)
    unchanged = chatling.train("faq.csv", start=BOT, steps=2)
    assert unchanged.reply("When do you open?").text == "At eight."
    newer = chatling.train(write_sheet([("when do you open", "At noon.")], "new.csv"), "new", start=BOT, steps=2)
    assert [newer.reply(question).text for question in ("When do you open?", "door code")] == ["At noon.", CODE]
    assert chatling.train(["faq.csv", "new.csv"], "new", **OPTIONS).reply("door code").text == CODE
    newest = chatling.train(write_sheet([*ROWS, ("door code", "Ask us.")], "new.csv"), "new", **OPTIONS)
    assert newest.reply("door code").text == "Ask us."


def test_a_taught_reply_with_the_users_name_is_not_said_to_others():
    script = [
        make_chat("my name is {name}", "Hello, {name}.", "what is my name?", "You are {name}."),
        make_chat("what is my name?", "You have not told me."),
    ]
    chatling.train(script, BOT, **OPTIONS)
    chatling.teach(BOT, make_chat("my name is Sam", "Hello, Sam.", "what is my name?"), "Your name is Sam.")
    assert get_reply("my name is Ada", "Hello, Ada.", "what is my name?") == "Your name is Ada."
    assert get_reply("what is my name?") == "You have not told me."
    chatling.teach(BOT, make_chat("my name is Jo Bloggs", "Hello, Jo Bloggs.", "what is my name?"), "It is Jo.")
    assert get_reply("my name is Ada", "Hello, Ada.", "what is my name?") == "It is Ada."
    assert find_text_in_files(BOT, ["Sam"]) == []


def test_edited_settings_last_until_they_are_deleted():
    train_sheet()
    trained = Bot.from_pretrained(BOT).files.settings
    edits = {"fallback": "Pardon?", "threshold": 0.123}
    edit_manifest(BOT, lambda manifest: (manifest.update(edits), manifest["sampling"].update(top_k=7)))
    chatling.teach(BOT, "Do you deliver?", "Pardon?")
    for _ in range(2):
        train_sheet()
    assert Bot.from_pretrained(BOT).files.overrides == edits | {"top_k": 7}

    edit_manifest(BOT, lambda manifest: (manifest.pop("fallback"), manifest["sampling"].pop("top_k")))
    train_sheet()
    bot = Bot.from_pretrained(BOT)
    assert bot.files.settings == trained | {"threshold": 0.123}
    assert (bot.reply("Do you deliver?").declined, "Do you deliver?" in bot.questions) == (True, False)


def test_the_edited_settings_of_a_format_2_bot_are_kept():
    shutil.copytree(ROOT / "tests/bots/format-2", BOT)
    edit_manifest(BOT, lambda manifest: (manifest.update(threshold=0.2), manifest["sampling"].update(temperature=0)))
    bot = chatling.train(ROWS, BOT, **OPTIONS)
    assert bot.files.overrides == {"threshold": 0.2, "temperature": 0}
    assert bot.reply("what is the door code").text == "It is 4711."


def test_a_calibrated_round_threshold_of_format_2_is_no_edit():
    files = Bot.from_pretrained(ROOT / "tests/bots/format-2").files
    assert (files.threshold, files.overrides) == (0.55, {})


def test_the_question_of_an_old_correction_is_not_suggested_or_saved_again():
    shutil.copytree(ROOT / "tests/bots/format-2", BOT)
    assert "what is the door code" in (BOT / "topics.json").read_text()
    Bot.from_pretrained(BOT).save_pretrained(BOT)
    assert find_text_in_files(BOT, ["what is the door code"]) == []
    chatling.teach(BOT, "cake?", "On Saturdays.")
    assert find_text_in_files(BOT, ["door"]) == []
    assert get_reply("what is the door code") == "It is 4711."


def test_saving_over_a_bot_keeps_its_corrections():
    train_sheet()
    write_correction(BOT, "door code", CODE)
    chatling.train(ROWS, **OPTIONS).save_pretrained(BOT)
    assert chatling.train(ROWS, BOT, **OPTIONS).reply("door code").text == CODE


def test_a_copy_of_a_checkpoint_says_that_it_is_unfinished():
    with pytest.raises(run.Interrupted):
        chatling.train(ROWS, BOT, steps=20, width=16, observer=RecordingObserver(3))
    copy = shutil.copytree(BOT, Path("copy"))
    with pytest.warns(UserWarning, match="only partly trained"):
        Bot.from_pretrained(copy)
    assert "only partly trained" in (copy / "README.md").read_text()
    assert "unfinished" not in chatling.train(ROWS, BOT, resume=True).files.about


def test_a_personal_chat_is_never_offered_as_a_suggestion():
    lines = ["Ann: meet me at the old mill", "Bob: ok see you there", "Ann: did you tell mum", "Bob: not yet"]
    Path("chat.txt").write_text("".join(f"01/02/2024, 10:0{n} - {line}\n" for n, line in enumerate(lines)))
    for style in (None, "faq"):
        bot = chatling.train(chatling.Dialogues("chat.txt", bot="Bob"), BOT, style=style, **OPTIONS)
        assert bot.questions == []
        assert find_text_in_files(BOT, ["old mill", "tell mum"]) == []
    data_path = get_private_directory(BOT) / "data.json"
    data_path.write_text(data_path.read_text().replace('"from_chat_app":true,', ""))  # as in format 2
    chatling.train(ROWS, "extended", start=BOT, steps=2)
    assert find_text_in_files(Path("extended"), ["old mill", "tell mum"]) == []


@pytest.mark.parametrize(
    "option", [{"fallback": 3}, {"device": 0}, {"steps": True}, {"small_talk": "no"}, {"tokenizer_file": 1}]
)
def test_an_option_of_the_wrong_type_is_refused(option):
    with pytest.raises(ChatlingError, match=f"{next(iter(option))} must be"):
        chatling.train(ROWS, **option)


def test_the_words_of_a_replaced_answer_leave_the_vocabulary():
    train_sheet([*ROWS, ("What is the password?", "It is swordfish4471.")])
    assert find_text_in_files(BOT, ["swordfish"])
    assert chatling.teach(BOT, "What is the password?", "Ask us.").reply("What is the password?").text == "Ask us."
    assert find_text_in_files(BOT, ["swordfish"]) == []


def test_a_push_converts_an_old_bot_and_leaves_its_directory_alone(hub):
    shutil.copytree(ROOT / "tests/bots/format-2", BOT)
    main(["push", str(BOT), "ada/old"])
    assert json.loads((BOT / MANIFEST).read_text())["format_version"] == 2
    pulled = resolve_pretrained_folder("ada/old")
    assert json.loads((pulled / MANIFEST).read_text())["format_version"] == 3
    assert get_reply("my name is Ada", directory=pulled) == "Welcome, Ada!"
