"""A chat-only installation, simulated by a subprocess in which the training dependencies cannot be imported."""

import json
import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT, SHOP, copy_bot
from tests.hub_server import Hub

HOURS = next(iter(SHOP))
INSTALL_ERROR = r"This needs the full installation, with torch \(.*\)\. .* pip install -e \.\n"
BLOCKED_MODULES = ["torch", "transformers", "joblib", "markdown_it", "openpyxl", "phonenumbers"]


def run_without_torch(code, *arguments, stdin=""):
    setup = f"import sys; sys.modules.update(dict.fromkeys({BLOCKED_MODULES}))\n"
    command = [sys.executable, "-c", setup + code, *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", cwd=ROOT)


def run_cli_without_torch(*arguments, stdin=""):
    return run_without_torch("from chatling.cli import main; main()", *arguments, stdin=stdin)


@pytest.mark.parametrize("name", ["format-1", "format-1-open", "format-2", "format-2-text"])
def test_a_released_bot_loads_saves_and_replies(name, tmp_path):
    case = json.loads((ROOT / f"tests/bots/{name}.json").read_text(encoding="utf-8"))[0]
    code = (
        "from chatling import Bot\n"
        "Bot.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[2])\n"
        "print(ascii(Bot.from_pretrained(sys.argv[2]).reply(sys.argv[3], temperature=0).text))"
    )
    result = run_without_torch(code, ROOT / "tests/bots" / name, tmp_path / "bot", case["question"])
    assert result.stdout == ascii(case["reply"]) + "\n", result.stderr


def test_chat_replies_and_teach_names_the_install_command(shop_directory, tmp_path):
    directory = copy_bot(shop_directory, tmp_path / "bot")
    result = run_cli_without_torch("chat", directory, stdin="opening times\n/teach Never.\nopening times\n")
    assert (result.returncode, result.stdout) == (0, f"{HOURS}\n{HOURS}\n")
    assert re.fullmatch(INSTALL_ERROR, result.stderr)


def test_train_names_the_install_command(shop_file, tmp_path):
    result = run_cli_without_torch("train", shop_file, "--out", tmp_path / "bot")
    assert re.fullmatch(f"error: {INSTALL_ERROR}", result.stderr)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "expression", ["chatling.train(sys.argv[1])", "chatling.Bot.from_pretrained(sys.argv[1]).model"]
)
def test_the_python_api_names_the_install_command(shop_directory, expression):
    result = run_without_torch(f"import chatling; {expression}", shop_directory)
    assert re.search(f"ChatlingError: {INSTALL_ERROR}$", result.stderr)


def test_export_inspect_and_the_server_work(shop_directory, tmp_path):
    assert run_cli_without_torch("export", shop_directory, "--gguf", tmp_path / "bot.gguf").returncode == 0
    assert "Layer 0, head 0" in run_cli_without_torch("inspect", shop_directory, "hello").stdout
    code = (
        "from starlette.testclient import TestClient\n"
        "from chatling import Bot\n"
        "from chatling.server.app import make_app\n"
        "client = TestClient(make_app(Bot.from_pretrained(sys.argv[1]), 'shop', ['testserver']))\n"
        "body = {'model': 'shop', 'messages': [{'role': 'user', 'content': 'opening times'}]}\n"
        "print(client.post('/v1/chat/completions', json=body).json()['choices'][0]['message']['content'])"
    )
    result = run_without_torch(code, shop_directory)
    assert result.stdout == f"{HOURS}\n", result.stderr


def test_push_and_download_work(shop_directory, tmp_path, monkeypatch):
    hub = Hub()
    try:
        for name, value in hub.environment(tmp_path).items():
            monkeypatch.setenv(name, value)
        assert run_cli_without_torch("push", shop_directory, "ada/shop").returncode == 0
        assert run_cli_without_torch("chat", "ada/shop", stdin="opening times\n").stdout == f"{HOURS}\n"
    finally:
        hub.stop()


def test_the_chat_requirements_are_a_subset_of_the_full_ones():
    full, chat = ((ROOT / name).read_text().splitlines()[1:] for name in ("requirements.txt", "requirements-chat.txt"))
    assert set(chat) < set(full)
