"""The commands, as a user runs them."""

import io
import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from chatling import Bot
from chatling.cli import COMMANDS, main
from tests.conftest import ROOT, SHOP, make_chat, run_cli

HOURS, ADDRESS, PRICE, DELIVERY, HELLO, BYE, KINDS, CHINESE = SHOP


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run a command in this process, which saves importing torch each time."""

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        main(list(map(str, arguments)))
        return capsys.readouterr()

    return run


def test_train_reports_and_chat_finds_the_newest_bot(cli, shop_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    out, err = cli("train", shop_file, "--steps", 40, "--batch-tokens", 512)
    assert all(part in err for part in ("Read 32 conversations", "declining is on", "vocabulary", "100%"))
    assert all(part in out for part in ("loss │", "you> ", "Taught replies reproduced", "New wordings", "Next:"))
    assert (tmp_path / "checkpoints/shop/model.safetensors").exists()
    assert cli("chat", stdin="hello\n").out == HELLO + "\n"


def test_piped_chat_gives_one_line_for_each_message(cli, shop_directory):
    out, err = cli("chat", shop_directory, stdin="\ufeffhello\r\n\n  \nmenu\n" + "word " * 10_000 + "\nbye")
    fallback = Bot.from_pretrained(shop_directory).files.fallback
    assert (out.splitlines(), err) == ([HELLO, "Two kinds: - rye - spelt", fallback, BYE], "")


def test_slash_commands(cli, shop_directory, tmp_path):
    saved = tmp_path / "chats.jsonl"
    typed = [
        "/undo",
        "hey",
        "/reset",
        "hello",
        "bye",
        "/undo",
        "/retry",
        f"/save {saved}",
        "directions",
        f"/save {saved}",
    ]
    typed += ["/reset", "zxqv", "bye", f"/save {saved}"]
    typed += [f"/save {tmp_path / 'notes.txt'}", "/help", "/nope", "/teach", "/quit", "hello"]
    out, err = cli("chat", shop_directory, stdin="\n".join(typed))
    assert out.splitlines() == [
        HELLO,
        HELLO,
        BYE,
        HELLO,
        ADDRESS,
        Bot.from_pretrained(shop_directory).files.fallback,
        BYE,
    ]
    assert all(
        part in err for part in ("Nothing has been said", "must end in .jsonl", "/teach REPLY", "no /nope command")
    )
    conversations = [json.loads(line)["messages"] for line in saved.read_text(encoding="utf-8").splitlines()]
    assert conversations == [make_chat("hello", HELLO, "directions", ADDRESS), make_chat("bye", BYE)]


def test_jsonl(cli, shop_directory):
    lines = "".join(json.dumps({"messages": make_chat(question)}) + "\n" for question in ("menu", "zxqv"))
    known, unknown = map(json.loads, cli("chat", shop_directory, "--jsonl", stdin=lines).out.splitlines())
    assert (known["reply"], known["declined"], unknown["declined"]) == (KINDS, False, True)
    assert known["confidence"] > unknown["confidence"]
    assert "true" not in cli("chat", shop_directory, "--jsonl", "--no-fallback", stdin=lines).out
    with pytest.raises(SystemExit, match="line 3"):
        cli("chat", shop_directory, "--jsonl", stdin=lines + "[1]\n")


def test_eval(cli, shop_directory, shop_file):
    scores = json.loads(cli("eval", shop_directory, shop_file, "--json").out)
    assert (scores["right"], scores["declined"], scores["wrong"]) == (32, 0, 0)
    assert "100.0%" in cli("eval", shop_directory, shop_file).out


def test_a_reply_cannot_drive_the_terminal(cli, shop_directory, tmp_path):
    Bot(replace(Bot.from_pretrained(shop_directory).files, fallback="\x1b[2Jgone\x07\x9b")).save_pretrained(
        tmp_path / "bot"
    )
    assert cli("chat", tmp_path / "bot", stdin="zxqv").out == "\ufffd[2Jgone\ufffd\ufffd\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["chat", "checkpoints/nope"], "checkpoints/nope"),
        (["chat", "--temperature", "-1"], "temperature must be"),
        (["train", "nope.csv"], "nope.csv: there is no such file"),
        (["train", "--public"], "only has a meaning with --push"),
    ],
)
def test_mistakes_get_one_message(cli, arguments, message, monkeypatch):
    monkeypatch.chdir(ROOT)
    with pytest.raises(SystemExit, match=message):
        cli(*arguments)


def test_help_data_and_eval_never_import_torch():
    script = f"""
import contextlib, sys
from chatling.cli import main
main(["eval", "tests/bots/format-2", "examples/tea.txt"])
for arguments in [["--help"], ["data"], *([name, "--help"] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main(arguments)
print("torch" in sys.modules)"""
    out = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, encoding="utf-8")
    assert out.count("usage:") == len(COMMANDS) + 1 and out.endswith("False\n")


def test_a_locale_that_is_not_utf8(shop_directory):
    env = os.environ | {"LC_ALL": "C", "PYTHONIOENCODING": "cp1252", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert run_cli("chat", shop_directory, stdin="几点开门\n", env=env).stdout == CHINESE + "\n"


def test_a_closed_pipe_ends_the_chat_quietly(shop_directory):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "chat.py", shop_directory], cwd=ROOT, **pipes) as process:
        process.stdout.close()
        process.stdin.write(b"hello\n" * 500)
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
