"""Pushing and pulling with the real Hub client, against the stand-in in hub_server.py."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from huggingface_hub import ModelCard, constants, hf_api

from chatling.cli import main
from chatling.common.errors import ChatlingError
from chatling.inference.bot_files import load_bot, save_bot
from chatling.inference.upload import check_push, push_bot
from chatling.model.module import TinyGPT
from chatling.pretrained import resolve_pretrained_folder
from chatling.pretrained.manifest import CARD, CLASSIFIER, MANIFEST, REQUIRED, WEIGHTS
from chatling.tokenizer import Tokenizer
from tests.conftest import ROOT
from tests.hub_server import READ_TOKEN, Hub
from tests.inference.test_bot_files import have_equal_weights, make_bot

REPO = "ada/bot"


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """The stand-in, with the client pointed at it. The client reads most of its environment once, on import."""
    hub, home = Hub(), tmp_path / "hf"
    for name, value in hub.environment(home).items():
        monkeypatch.setenv(name, value)
    settings = {
        "ENDPOINT": hub.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_TOKEN_PATH": str(home / "token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(hf_api.api, "endpoint", hub.url)
    monkeypatch.delenv("HUGGING_FACE_HUB_TOKEN", raising=False)
    monkeypatch.chdir(tmp_path)
    yield hub
    hub.stop()


@pytest.fixture(scope="module")
def bot():
    return make_bot()


@pytest.fixture
def directory(bot, tmp_path):
    save_bot(tmp_path / "bot", bot, {"resume.safetensors": b"optimizer", "data.json": str(tmp_path).encode()})
    return tmp_path / "bot"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_push_sends_the_bots_files_alone_privately_in_one_commit(hub, bot, directory):
    (directory / "dialogues.txt").write_bytes(b"private")
    (directory / "tokenizer.model").write_bytes(b"a stray file with one of our names")
    assert push_bot(directory, REPO) == f"{hub.url}/{REPO}"
    repo = hub.repos[REPO]
    assert repo.private and len(repo.commits) == 2  # the Hub's own first commit, and ours
    assert repo.files.keys() == {*REQUIRED, MANIFEST, CARD, ".gitattributes"}
    assert list(hub.lfs.values()) == [(directory / WEIGHTS).read_bytes()]
    assert not any(directory.parent.name.encode() in data for data in repo.files.values())
    assert have_equal_weights(load_bot(REPO).model, bot.model) and have_equal_weights(
        TinyGPT.from_pretrained(REPO), bot.model
    )
    assert Tokenizer.from_pretrained(REPO).token_to_id == bot.tokenizer.token_to_id


def test_pull_fetches_the_bots_files_alone(hub, directory):
    hub.add(REPO, read_files(directory) | {"model.py": b"raise SystemExit", "big.bin": b"0", ".run/state": b"0"})
    assert read_files(resolve_pretrained_folder(REPO)).keys() == {*REQUIRED, MANIFEST}


def test_revisions_and_the_cache(hub, bot, directory, monkeypatch):
    push_bot(directory, REPO)
    first = hub.repos[REPO].head
    assert have_equal_weights(load_bot(REPO).model, bot.model)
    save_bot(directory, newer := make_bot(1, "other words"))
    push_bot(directory, REPO)
    assert have_equal_weights(load_bot(REPO).model, newer.model)
    assert have_equal_weights(load_bot(REPO, first).model, bot.model)
    hub.stop()
    for offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
        assert have_equal_weights(load_bot(REPO).model, newer.model)
        assert have_equal_weights(load_bot(REPO, first).model, bot.model)


def test_a_broken_download_leaves_the_cached_bot_usable(hub, bot, directory):
    push_bot(directory, REPO)
    load_bot(REPO)
    save_bot(directory, make_bot(1))
    push_bot(directory, REPO)
    hub.broken = {WEIGHTS: 400}
    with pytest.raises(ChatlingError, match=REPO):
        load_bot(REPO)
    hub.broken = {"": 503}
    assert have_equal_weights(load_bot(REPO).model, bot.model)


def test_a_push_removes_the_last_bots_leftovers_and_nothing_else(hub, directory):
    hub.add(REPO, read_files(directory) | {CLASSIFIER: b"old", "LICENSE": b"MIT"}, private=True)
    push_bot(directory, REPO)
    assert CLASSIFIER not in hub.repos[REPO].files and "LICENSE" in hub.repos[REPO].files


@pytest.mark.parametrize(
    ("repo", "revision", "message"),
    [
        ("ada/nothing", None, "no directory ada/nothing.*no repository ada/nothing"),
        ("ada/gated", None, "is gated"),
        (REPO, "v9", "no branch, tag or commit named v9"),
        ("ada/other", None, "not a chatling bot"),
        ("ada/newer", None, "Upgrade chatling"),
        ("ada/huge", None, "the limit is"),
        ("ada/a--b", None, "not a valid Hub id"),
    ],
)
def test_each_failed_pull_has_its_message(hub, directory, repo, revision, message):
    hub.add(REPO, read_files(directory))
    hub.add("ada/gated", read_files(directory), gated=True)
    hub.add("ada/other", {"config.json": b"{}", WEIGHTS: b"weights"})
    hub.add("ada/newer", read_files(directory) | {MANIFEST: b'{"format_version": 4}'})
    hub.add("ada/huge", read_files(directory) | {"config.json": b" " * 2**21})
    with pytest.raises(ChatlingError, match=message) as refusal:
        load_bot(repo, revision)
    assert "\n" not in str(refusal.value)
    assert not any(WEIGHTS in request for request in hub.requests)


def test_a_private_bot_needs_a_token(directory, monkeypatch):
    push_bot(directory, REPO)
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(ChatlingError, match=r"private.*hf auth login"):
        load_bot(REPO)


def test_no_network(hub, directory, monkeypatch):
    hub.stop()
    for offline, message in [(False, "Check the network"), (True, "HF_HUB_OFFLINE is set")]:
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
        for attempt in (lambda: load_bot(REPO), lambda: check_push(REPO), lambda: push_bot(directory, REPO)):
            with pytest.raises(ChatlingError, match=f"Cannot reach the Hub.*{message}"):
                attempt()


@pytest.mark.parametrize("name", ["bto", "bot/x", "./a/b", "a/b/c", "../a", "checkpoints/x", "a/b/", "my bots/x"])
def test_a_mistyped_path_is_a_missing_directory_and_stays_off_the_network(hub, directory, name):
    with pytest.raises(ChatlingError, match=f"^There is no directory {re.escape(name)}.$"):
        resolve_pretrained_folder(name)
    assert not hub.requests


def test_other_wrong_names(directory):
    shutil.copytree(directory, "checkpoints/faq")
    for args, message in [
        (["faq"], "Did you mean checkpoints.faq"),
        ([directory / WEIGHTS], "is a file"),
        ([directory, "v1"], "local directory"),
        ([""], "empty"),
    ]:
        with pytest.raises(ChatlingError, match=message):
            resolve_pretrained_folder(*args)


@pytest.mark.parametrize(
    ("token", "repo", "public", "message"),
    [
        ("", REPO, False, "none was found"),
        ("hf_made_up_wrong", REPO, False, "does not accept your token"),
        (READ_TOKEN, REPO, False, "token that may write"),
        (None, "bob/bot", False, "only under ada/|no permission for bob/bot"),
        (None, "bot", False, "as in user/bot"),
        (None, "ada/public", False, "recite.*--public"),
        (None, "ada/private", True, "earlier commits"),
        (None, "ada/other", False, "overwrite its config.json"),
    ],
)
def test_a_refused_push_shows_beforehand_and_uploads_nothing(hub, directory, monkeypatch, token, repo, public, message):
    hub.add("ada/public", {})
    hub.add("ada/private", {}, private=True)
    hub.add("ada/other", {"config.json": b"{}"}, private=True)
    if token is not None:
        monkeypatch.setenv("HF_TOKEN", token)
    for attempt in (lambda: check_push(repo, public), lambda: push_bot(directory, repo, public)):
        with pytest.raises(ChatlingError, match=message):
            attempt()
    assert not hub.lfs and [len(repo.commits) for repo in hub.repos.values()] == [1, 1, 1]


def test_the_check_changes_nothing(hub):
    check_push(REPO)
    assert not hub.repos and "GET /api/whoami-v2" in hub.requests


@pytest.mark.parametrize("step", ["PUT /lfs", "/commit/"])
def test_a_failed_upload_leaves_the_bot_on_disk(hub, bot, directory, step):
    hub.broken = {step: 400}
    with pytest.raises(ChatlingError, match="transfer of ada/bot failed"):
        push_bot(directory, REPO)
    assert len(hub.repos[REPO].commits) == 1 and have_equal_weights(load_bot(directory).model, bot.model)


def test_a_damaged_bot_is_not_pushed(hub, directory):
    (directory / WEIGHTS).write_bytes(b"")
    with pytest.raises(ChatlingError, match=WEIGHTS):
        push_bot(directory, REPO)
    assert not hub.requests


def test_the_command_prints_the_address_and_says_what_public_means(hub, directory, capsys):
    main(["push", str(directory), REPO, "--public"])
    out, err = capsys.readouterr()
    assert out == f"{hub.url}/{REPO}\n" and "recite" in err
    assert not hub.repos[REPO].private


def test_the_card_has_valid_metadata_and_no_dialogue(hub, tmp_path):
    about = {"kind": "faq", "exchanges": 1200, "device": "<b>x</b>\n# y", "scores": {"a | [b](c)": 0.98765}}
    save_bot(tmp_path / "bot", make_bot(about=about))
    push_bot(tmp_path / "bot", REPO)
    card = ModelCard(hub.repos[REPO].files[CARD].decode())
    assert card.data.pipeline_tag == "text-generation" and "chatling" in card.data.tags
    for row in ("| Exchanges | 1,200 |", r"| Device | \<b\>x\</b\> \# y |", r"| a \| \[b\](c) | 0.988 |"):
        assert row in card.text
    assert "marzipan" not in card.text and "Qué" not in card.text


def test_a_card_that_the_user_wrote_goes_up_as_it_is(hub, directory):
    (directory / CARD).write_bytes(b"My words")
    push_bot(directory, REPO)
    assert hub.repos[REPO].files[CARD] == b"My words"


def test_the_cards_snippets_run(hub, directory):
    push_bot(directory, REPO)
    snippets = re.findall(r"```python\n(.*?)```", hub.repos[REPO].files[CARD].decode(), re.DOTALL)
    assert len(snippets) == 2 and all(f'"{REPO}"' in snippet for snippet in snippets)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"}
    script = "\nprint('===')\n".join(snippets)
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    assert all(reply.strip() for reply in done.stdout.split("===\n"))
