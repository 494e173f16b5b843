"""The log of questions, and `chatling review`."""

import io
import json
import os
import sys
from contextlib import contextmanager

import pytest
from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput

from chatling import Bot, ChatlingError, Message, Reply
from chatling.cli import keys, main, review_session
from chatling.cli.repl import Session
from chatling.pretrained.private import RESUME, get_private_directory
from chatling.review import log as log_module
from chatling.review.decisions import Decision, Decisions
from chatling.review.log import MAX_TEXT_LENGTH, Entry, QuestionLog, add_entries, read_log
from chatling.review.questions import list_candidates, list_open_questions
from chatling.server.app import make_app
from tests.conftest import copy_bot, find_text_in_files, make_chat
from tests.server.test_api import HOURS, bot, near_miss, send_request, serve_app  # noqa: F401

# ruff: noqa: F811 (fixtures from test_server)

pytestmark = pytest.mark.usefixtures("minimal_distillation")

HOSTILE = 'zzxq\x1b]0;title\x07\x9b2J\u202e\n  [1] fake\u2028{"declined": false} 図'
DECLINED = Reply("Sorry.", 0.1, declined=True)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and limits")


@pytest.fixture
def log(tmp_path):
    return tmp_path / "questions.log"


@pytest.fixture
def directory(shop_directory, tmp_path):
    return copy_bot(shop_directory, tmp_path / "shop")


@pytest.fixture
def review(directory, log, monkeypatch, capsys):
    """Runs the command with piped input. Returns what it printed."""

    def run(typed="", *flags):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        main(["review", str(directory), str(log), *flags])
        return capsys.readouterr()

    return run


def log_declined(log, *questions):
    add_entries(log, [Entry.from_reply(question, DECLINED) for question in questions])


@contextmanager
def limit_file_size(size):
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_the_log_has_each_exchange_and_the_suggestion_that_was_chosen(bot, log, near_miss):
    miss = bot.reply(near_miss)
    unoffered = next(question for question in bot.questions if question not in miss.suggestions)
    conversations = [[near_miss], [near_miss, miss.text, miss.suggestions[0]], [near_miss, miss.text, unoffered]]
    with serve_app(make_app(bot, "shop", log=log)) as address:
        for streamed, texts in zip([True, False, True], conversations, strict=True):
            assert send_request(address, {"messages": make_chat(*texts), "stream": streamed})[0] == 200
    first, second, third = map(json.loads, log.read_text(encoding="utf-8").splitlines())
    assert first == {
        "time": first["time"],
        "question": near_miss,
        "reply": miss.text,
        "confidence": round(miss.confidence, 3),
        "declined": True,
        "suggestions": miss.suggestions,
        "chosen_for": None,
    }
    assert (second["question"], second["chosen_for"], third["chosen_for"]) == (miss.suggestions[0], near_miss, None)

    [question] = [one for one in list_open_questions(bot, read_log(log)[0], Decisions(log)) if one.text == near_miss]
    best = list_candidates(bot, question, [])[0]
    assert best.answer == second["reply"] and "chosen 1×" in best.remark


def test_a_visitors_text_stays_text(log, review):
    log_declined(log, HOSTILE)
    [line] = log.read_text(encoding="utf-8").splitlines()
    assert line.isprintable() and "図" in line and json.loads(line)["question"] == HOSTILE
    for flags in ([], ["--list"]):
        shown = review("s\n", *flags).out.replace("\t", " ").split("\n")
        assert all(map(str.isprintable, shown))
        [only] = [line for line in shown if "fake" in line]
        assert "zzxq" in only and "図" in only


@posix_only
def test_the_files_are_private(log, tmp_path):
    touched = tmp_path / "touched.log"
    touched.touch(0o644)
    QuestionLog(log), QuestionLog(touched)
    decisions = Decisions(log)
    decisions.record_decisions([Decision("a", "a", "b")])
    assert {path.stat().st_mode & 0o777 for path in (log, touched, decisions.path)} == {0o600}


def test_a_wrong_file_is_refused_at_once_and_left_alone(tmp_path, shop_file):
    before = shop_file.read_bytes()
    for path, message in [(shop_file, "not a log"), (tmp_path, "Cannot"), (tmp_path / "no/such.log", "Cannot")]:
        for use in (QuestionLog, read_log):
            with pytest.raises(ChatlingError, match=message):
                use(path)
    assert shop_file.read_bytes() == before


@posix_only
def test_a_full_disk_is_told_of_and_spoils_nothing(log, caplog):
    questions = QuestionLog(log)

    def request_completion(text):
        questions.record_exchange([Message("user", text)], DECLINED)

    request_completion("first")
    before = log.read_bytes()
    with limit_file_size(len(before) + 20):
        request_completion("second"), request_completion("third")
    assert log.read_bytes() == before and caplog.text.count("Cannot write") == 1
    request_completion("fourth")
    assert "missing from it: 2" in caplog.text
    assert [entry.question for entry in read_log(log)[0]] == ["first", "fourth"]


def test_the_chat_goes_on_without_its_log_and_the_log_can_be_moved(bot, log, caplog):
    with serve_app(make_app(bot, "shop", log=log)) as address:
        log.unlink()
        log.mkdir()
        assert HOURS in send_request(address, {"messages": make_chat("when do you open")})[2].decode()
        assert "is not logged" in caplog.text
        log.rmdir()
        send_request(address, {"messages": make_chat("hello")})
    assert [entry.question for entry in read_log(log)[0]] == ["hello"]


def test_questions_are_grouped_and_what_is_left_out_is_counted(log, review):
    log_declined(log, "zzxq", "Vvkj qqj?", "vvkj qqj", "when do you open", "x" * (MAX_TEXT_LENGTH + 1))
    with log.open("a") as file:
        file.write('{"time": "cut off by a power c')
    log_declined(log, "vvkj qqj")
    shown = review("", "--list")
    assert shown.out == "3\tdeclined\tvvkj qqj\n1\tdeclined\tzzxq\n"  # the bot knows its hours by now
    assert "damaged: 1" in shown.err and "characters: 1" in shown.err


def test_questions_that_may_differ_in_meaning_stay_apart(log, review):
    log_declined(log, "zzxq -20", "zzxq 20")
    assert len(review("", "--list").out.splitlines()) == 2


def test_save_keeps_declined_questions_for_the_review(bot, directory, tmp_path, capsys):
    saved = tmp_path / "chats.jsonl"
    session = Session(bot, directory, {})
    for question in ("zzxq", "vvkj"):
        session.answer_message(question)
    session.handle_undo("")
    session.handle_save(str(saved))
    assert not saved.exists() and "review" in capsys.readouterr().err
    for question in ("hello", "qqjj"):
        session.answer_message(question)
    session.handle_save(str(saved))
    assert "qqjj" not in saved.read_text()
    capsys.readouterr()
    main(["review", str(directory), str(tmp_path / "chats.declined.log"), "--list"])
    assert capsys.readouterr().out == "1\tdeclined\tzzxq\n1\tdeclined\tqqjj\n"


def test_every_kind_of_decision_is_learnt_in_one_go(bot, directory, log, review, near_miss):
    suggested = bot.reply(bot.reply(near_miss).suggestions[0]).text
    log_declined(log, near_miss, "zzxq", "wifi password, asks Ann", "vvkj", "qqjj", "kkvz")
    Decisions(log).record_decisions([Decision(near_miss, near_miss, "From a review that was interrupted.")])
    shown = review("b\n1\nd\ne wifi password\nw It is crumbs.\nw\nA slip.\nb\ns\nf loaves bake\nf open\n1\nq\n")
    assert "Learnt 4 of 4" in shown.err
    taught = Bot.from_pretrained(directory)
    expected = {near_miss: suggested, "wifi password": "It is crumbs.", "qqjj": HOURS, "when do you open": HOURS}
    expected["wifi password, asks Ann"] = "It is crumbs."
    assert {question: taught.reply(question).text for question in expected} == expected
    assert "Nothing to learn" in review().err
    assert set(taught.questions) - set(bot.questions) == {"wifi password"}
    assert review("", "--list").out == "1\tdeclined\tvvkj\n1\tdeclined\tkkvz\n"


def test_stopping_half_way_or_failing_to_learn_loses_nothing(directory, log, review, capsys):
    log_declined(log, "zzxq", "vvkj")
    with pytest.raises(SystemExit, match="not one of the keys"):
        review("w First.\nx\nw Second.\n")
    assert "decisions are kept" in capsys.readouterr().err
    (get_private_directory(directory) / RESUME).write_text("{}")  # a bot whose run has not ended cannot be taught
    with pytest.raises(SystemExit, match="interrupted"):
        review("w Second.\n")
    assert "zzxq" not in capsys.readouterr().out
    assert Decisions(log).list_pending_decisions() == [
        Decision("zzxq", "zzxq", "First."),
        Decision("vvkj", "vvkj", "Second."),
    ]


def test_keys_act_without_enter_and_ctrl_c_keeps_the_decisions(log, review, monkeypatch):
    log_declined(log, "zzxq", "vvkj", "qqjj")
    monkeypatch.setattr(review_session, "open_input", keys.Keyboard)
    with create_pipe_input() as keyboard, create_app_session(keyboard, DummyOutput()), pytest.raises(SystemExit):
        paste = "\x1b[200~did we\x1b[201~"
        keyboard.send_text(f"x\r{paste}SwNever mind\x03wYes.\rWill it rain?\r\x03")
        review()
    assert Decisions(log).list_pending_decisions() == [Decision("vvkj", "Will it rain?", "Yes.")]
    assert Decisions(log).find_decision("zzxq") is None


def test_a_visitors_words_are_never_shown_or_saved_with_the_bot(bot, directory, log, review, shop_file):
    private_message = "my name is Dora Quill and I owe 900 on account 55"
    log_declined(log, private_message)
    review("w Please call our office.\n")
    for _ in range(2):  # as taught, then as retrained
        taught = Bot.from_pretrained(directory)
        assert taught.reply(private_message).text == "Please call our office."
        assert taught.questions == bot.questions
        assert find_text_in_files(directory, ["Dora", "Quill", "dora", "quill", "account"]) == []
        main(["train", str(shop_file), "--out", str(directory), "--steps", "2"])


def test_braces_in_a_logged_question_are_not_a_slot(directory, log, review):
    log_declined(log, "{query}")
    review("w That is a template.\n")
    taught = Bot.from_pretrained(directory)
    assert taught.reply("{query}").text == "That is a template."
    assert all(taught.reply(message).text != "That is a template." for message in ("zzxq", "Ann", "rye loaves"))


def test_declining_affects_only_that_question(bot, directory, log, review):
    unwanted = "do you deliver flowers"
    Decisions(log).record_decisions([Decision(unwanted, unwanted, "{fallback}")])
    log_declined(log, unwanted)
    assert "Learnt 1 of 1" in review("q\n").err
    taught = Bot.from_pretrained(directory)
    assert taught.reply("Do you deliver flowers?").declined
    assert taught.questions == bot.questions
    for neighbour in ("do you deliver bread", "can you deliver", "do you deliver today"):
        assert taught.reply(neighbour).confidence == pytest.approx(bot.reply(neighbour).confidence, abs=0.01)
    assert review("", "--list").out == ""


def test_a_declined_question_stays_declined_beside_taught_neighbours(directory, log, review):
    log_declined(log, "zzxq vvkj monday", "zzxq vvkj tuesday", "zzxq vvkj friday")
    review("d\nw Yes.\nw Yes.\n")
    taught = Bot.from_pretrained(directory)
    assert (taught.reply("zzxq vvkj monday").declined, taught.reply("zzxq vvkj friday").text) == (True, "Yes.")


def test_the_log_is_rotated_and_both_files_are_reviewed(log, monkeypatch, caplog):
    monkeypatch.setattr(log_module, "MAX_LOG_BYTES", 1000)
    question_log = QuestionLog(log)
    for number in range(30):
        question_log.record_exchange([Message("user", f"question {number:02}")], DECLINED)
    assert sum(path.stat().st_size for path in log.parent.iterdir()) < 2400
    questions = [entry.question for entry in read_log(log)[0]]
    deleted_count = sum(record.args[-1] for record in caplog.records)
    assert deleted_count > 0 and questions == [f"question {number:02}" for number in range(deleted_count, 30)]
