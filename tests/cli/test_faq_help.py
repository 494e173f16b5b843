"""What helps an FAQ's owner and its visitors: suggestions, small talk, advice and lists of missed questions."""

import json

import pytest

import chatling
from chatling import Bot
from chatling.cli import repl
from chatling.training.faq.small_talk import SMALL_TALK
from tests.cli.test_cli import cli as cli
from tests.conftest import copy_bot, make_chat, write_dialogues
from tests.inference.intents.test_classifier import FAST_OPTIONS, PAIRS, SHEET

pytestmark = pytest.mark.usefixtures("minimal_distillation")

HOURS, DRINKS, CANCEL, PAYMENT, PARKING, PASSWORD, CAFE = SHEET
AMBIGUOUS = "my cousin in Peru wonders about parking fines on foreign motorways"


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sheet") / "bot"
    chatling.train(PAIRS, directory, **FAST_OPTIONS)
    return directory


def test_jsonl_has_suggestions_and_nonsense_gets_none(cli, sheet):
    lines = "".join(
        json.dumps({"messages": make_chat(question)}) + "\n" for question in (AMBIGUOUS, "qzxv", "is there parking")
    )
    ambiguous, nonsense, taught = map(json.loads, cli("chat", sheet, "--jsonl", stdin=lines).out.splitlines())
    assert ambiguous["declined"] and ambiguous["suggestions"][0] == "Is there parking?"
    assert nonsense["declined"] and nonsense["suggestions"] == taught["suggestions"] == []


def test_a_suggestion_is_chosen_by_its_number_only_in_a_terminal(cli, sheet, monkeypatch, capsys):
    bot = Bot.from_pretrained(sheet)
    out, err = cli("chat", sheet, stdin=f"{AMBIGUOUS}\n1\n")
    assert out.splitlines() == [bot.files.fallback] * 2 and "1. Is there parking?" in err

    monkeypatch.setattr(repl, "_read_terminal_lines", lambda: [AMBIGUOUS, "1", "1"])
    session = repl.Session(bot, sheet, {})
    session.interactive = True
    session.run_loop()
    expected = [bot.files.fallback, PARKING, bot.files.fallback]
    assert capsys.readouterr().out.splitlines() == [f"bot> {reply}" for reply in expected]


def test_teach_can_refer_to_an_existing_response(cli, sheet, tmp_path):
    directory = copy_bot(sheet, tmp_path / "bot")
    out, err = cli("chat", directory, stdin=f"{AMBIGUOUS}\n/teach = qzxv\n/teach = 1\n{AMBIGUOUS}\n")
    assert "nothing was taught" in err and out.splitlines()[-1] == PARKING
    assert Bot.from_pretrained(directory).files.threshold == Bot.from_pretrained(sheet).files.threshold


def test_eval_lists_missed_questions_and_takes_a_plain_list(cli, sheet, tmp_path):
    tests = write_dialogues(tmp_path / "tests.jsonl", [(AMBIGUOUS, PARKING), ("opening hours", CAFE), PAIRS[0]])
    declined, wrong = cli("eval", sheet, tests).out.split("Declined:")[1].split("Wrong")
    assert AMBIGUOUS in declined and "opening hours" in wrong and HOURS in wrong

    (plain := tmp_path / "questions.txt").write_text(f"\ufeffopening hours\n\n{AMBIGUOUS}\n", encoding="utf-8")
    answered, declined = cli("eval", sheet, plain).out.split("Declined:")
    assert HOURS in answered and AMBIGUOUS in declined and "Is there parking?" in declined
    plain.write_text("hi, opening hours\nhello, is there parking\n", encoding="utf-8")  # this could be a table
    assert json.loads(cli("eval", sheet, plain, "--questions", "--json").out)["questions"] == 2


def test_user_data_overrides_small_talk_which_is_kept_by_a_warm_start():
    _, welcome, goodbye, _ = SMALL_TALK
    bot = chatling.train([*PAIRS, ("Hello!", "Ahoy."), ("cheers", "To you!")], small_talk=True, **FAST_OPTIONS)
    bot = chatling.train([("thanks", "Any time.")], start=bot, **FAST_OPTIONS)
    asked = ["hello", "hi there", "cheers", "Thanks!", "bye for now", "can you help me reset my password"]
    assert [bot.reply(text).text for text in asked] == ["Ahoy.", "Ahoy.", "To you!", "Any time.", goodbye, PASSWORD]
    assert chatling.train(PAIRS, small_talk=True, **FAST_OPTIONS).reply("thank you so much").text == welcome


def test_small_talk_does_not_reuse_a_response_that_repeats_its_utterance():
    hello, *_ = SMALL_TALK
    bot = chatling.train([*PAIRS, ("good morning", "Good morning!")], small_talk=True, **FAST_OPTIONS)
    assert [bot.reply(text).text for text in ("good morning", "good evening")] == ["Good morning!", hello]


def test_training_advises_only_the_flags_that_would_help(cli, shop_file, tmp_path):
    quick = ["--steps", 2, "--batch-tokens", 256, "--out", tmp_path / "bot"]
    data = write_dialogues(tmp_path / "sheet.jsonl", PAIRS)
    assert (
        f"{data} --steps 2 --batch-tokens 256 --out {quick[-1]} --small-talk --encoder\n"
        in cli("train", data, *quick).out
    )
    assert "--small-talk --encoder" in (out := cli("train", data, *quick, "--small-talk").out) and "greeting" not in out
    assert "--" not in cli("train", shop_file, *quick).out.split("Taught replies")[1]
