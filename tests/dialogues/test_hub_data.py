"""Data sets from the Hub, with the real client, against the stand-in in hub_server.py."""

# ruff: noqa: F811  (`hub` is a fixture)

import json
import shutil
import socket
from types import SimpleNamespace

import pytest
from huggingface_hub import constants, get_session

from chatling.cli import main
from chatling.common.errors import ChatlingError
from chatling.dialogues import Dialogues
from chatling.dialogues.hub_data import parse_address, select_files
from chatling.pretrained import hub as hub_module
from tests.conftest import make_chat
from tests.pretrained.test_hub import hub  # noqa: F401

NAME, ADDRESS = "datasets/ada/chats", "hf://datasets/ada/chats"


def encode_chats(*replies):
    return "".join(json.dumps({"messages": make_chat("hello", reply)}) + "\n" for reply in replies).encode()


FILES = {
    "README.md": b"# Chats",
    "chats.py": b"raise SystemExit('a loading script ran')",
    "dataset_infos.json": b"{}",
    "data/train-00000-of-00002.jsonl": encode_chats("one", "two"),
    "data/train-00001-of-00002.jsonl": encode_chats("three"),
    "data/test-00000-of-00001.jsonl": encode_chats("secret"),
}


def read_replies(dialogues):
    return [conversation[-1].content for conversation in dialogues]


def list_downloads(hub):
    names = [request.rpartition("/")[2] for request in hub.requests if request.startswith("GET /datasets")]
    return sorted(name for name in names if name not in ("README.md", ".gitattributes"))


def test_only_the_training_split_is_fetched_and_its_size_comes_first(hub):
    hub.add(NAME, FILES)
    announcements = []
    dialogues = Dialogues(ADDRESS, announce=lambda text: announcements.append((text, list_downloads(hub))))
    assert read_replies(dialogues) == ["one", "two", "three"] and dialogues.name == "chats"
    assert list_downloads(hub) == ["train-00000-of-00002.jsonl", "train-00001-of-00002.jsonl"]
    [(text, earlier_downloads)] = announcements
    assert "2 of its 3 data files" in text and "Downloading 0.3 kB" in text and not earlier_downloads

    Dialogues(ADDRESS, announce=announcements.append)
    assert "Found in the cache" in announcements[-1] and len(list_downloads(hub)) == 2


def test_the_recorded_paths_read_the_same_again_without_the_hub(hub):
    hub.add(NAME, FILES)
    roots = Dialogues(ADDRESS).roots
    hub.broken["."] = 500
    assert read_replies(Dialogues(Dialogues(roots).roots)) == ["one", "two", "three"]


@pytest.mark.parametrize("failure", [429, 503, "offline"])
def test_a_cached_data_set_works_without_the_hub(hub, monkeypatch, failure):
    hub.add(NAME, FILES)
    Dialogues(ADDRESS)
    hub.broken["."] = failure
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", failure == "offline")
    dialogues = Dialogues(ADDRESS)
    assert read_replies(dialogues) == ["one", "two", "three"] and dialogues.sources == [ADDRESS]
    with pytest.raises(ChatlingError, match=r"Cannot reach|rate limit"):
        Dialogues(f"{ADDRESS}/data/test*")


def test_every_page_of_the_file_list_is_read(hub):
    hub.add(NAME, {f"train-{index}.jsonl": encode_chats(str(index)) for index in range(8)})
    assert read_replies(Dialogues(ADDRESS)) == list("01234567")
    assert sum("/tree/" in request for request in hub.requests) == 3


CARD = b"""---
configs:
- config_name: english
  default: true
  data_files:
  - {split: train, path: [parts/a*.jsonl]}
  - {split: test, path: parts/train-holdout.jsonl}
- config_name: french
  data_files: fr.jsonl
---
"""


@pytest.mark.parametrize(
    ("path", "expected"),
    [("", "a"), ("parts", "a"), ("english", "a"), ("french", "fr"), ("english/test", "holdout")],
)
def test_the_card_defines_subsets_and_splits(hub, path, expected):
    files = {
        "parts/a.jsonl": encode_chats("a"),
        "parts/train-holdout.jsonl": encode_chats("holdout"),
        "fr.jsonl": encode_chats("fr"),
    }
    hub.add(NAME, {"README.md": CARD, **files})
    assert read_replies(Dialogues(f"{ADDRESS}/{path}")) == [expected]


@pytest.mark.parametrize("configs", [[], [{"data_files": [{"split": "test", "path": "*.csv"}]}]])
def test_a_test_split_is_used_only_if_it_is_named(configs):
    files = {"all.csv" if configs else "test.csv": 1}
    with pytest.raises(ChatlingError, match="only test or validation data") as error:
        select_files(files, parse_address(ADDRESS), configs)
    assert select_files(files, parse_address(str(error.value).split('"')[1]), configs) == files


@pytest.mark.parametrize(
    ("request_pattern", "status", "message"),
    [(".", 403, "forbids access"), ("/resolve/", 403, "forbids access"), (".", 429, "rate limit")],
)
def test_each_refusal_has_its_own_cause(hub, request_pattern, status, message):
    hub.add(NAME, FILES)
    hub.broken[request_pattern] = status
    with pytest.raises(ChatlingError, match=message):
        Dialogues(ADDRESS)


def test_a_request_with_no_timeout_gets_one(hub, monkeypatch):
    monkeypatch.setattr(hub_module, "REQUEST_TIMEOUT", 0.05)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent_server,
        pytest.raises(ChatlingError, match=r"Cannot reach.*timed out"),
        hub_module.translate_hub_errors(NAME),
    ):
        get_session().get(f"http://127.0.0.1:{silent_server.getsockname()[1]}", timeout=None)


def test_a_path_and_a_revision(hub):
    first = hub.add(NAME, FILES)
    hub.repos[NAME].commit({"train.jsonl": encode_chats("new")})
    assert read_replies(Dialogues(ADDRESS)) == ["new"]
    assert read_replies(Dialogues(f"{ADDRESS}@{first}/data/test-00000-of-00001.jsonl")) == ["secret"]


def test_the_data_command(hub, capsys):
    hub.add(NAME, {"faq.csv": b"Question,Answer\nhi,Hello!\n"})
    main(["data", ADDRESS])
    output = capsys.readouterr()
    assert "from faq.csv" in output.out and "Downloading" in output.err


@pytest.mark.parametrize(
    ("names", "path", "expected"),
    [
        (["a.txt", "books/b.txt", "LICENSE.txt", ".hidden/c.txt"], "", ["a.txt", "books/b.txt"]),
        (["all.csv", "test.csv"], "", ["all.csv"]),
        (["Stories-train.txt", "Stories-valid.txt"], "", ["Stories-train.txt"]),
        (["train/a.txt", "train/b.txt", "dev/a.txt"], "", ["train/a.txt", "train/b.txt"]),
        (["en/train.json", "en/test.json", "fr/train.json"], "en", ["en/train.json"]),
        (["train_a-0-of-1.parquet", "train_b-0-of-1.parquet"], "train_b*.parquet", ["train_b-0-of-1.parquet"]),
        (["train-0-of-2-9f3c.parquet", "train-1-of-2-0a1b.parquet"], "", None),
        (["test.jsonl"], "test*", None),
        (["constraints.json", "latest.json"], "", None),
    ],
)
def test_file_selection(names, path, expected):
    assert list(select_files(dict.fromkeys(names, 1), parse_address(f"{ADDRESS}/{path}"), [])) == (expected or names)


def test_each_address_that_is_offered_for_several_subsets_works():
    files = {"en/train-0-of-2.parquet": 10**9, "en/train-1-of-2.parquet": 10**9, "fr/train.parquet": 5, "fr/val.csv": 1}
    with pytest.raises(ChatlingError, match=r"(?s)several sets.*2\.0 GB") as error:
        select_files(files, parse_address(ADDRESS), [])
    offered = str(error.value).split('"')[1::2]
    assert [len(select_files(files, parse_address(address), [])) for address in offered] == [2, 1]


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://ada/chats", "Write hf://datasets/OWNER/NAME"),
        ("hf://datasets/", "Write hf://datasets/OWNER/NAME"),
        ("hf://datasets/ada/other", "no repository datasets/ada/other"),
        (f"{ADDRESS}@v2", "no branch, tag or commit named v2"),
        (f"{ADDRESS}/nowhere", "no such file or directory"),
        (f"{ADDRESS}/chats.py", "runs no loading script"),
        ("hf://datasets/ada/gated", "is gated"),
    ],
)
def test_a_wrong_address_names_its_cause(hub, address, message):
    hub.add(NAME, FILES)
    hub.add("datasets/ada/gated", FILES, gated=True)
    with pytest.raises(ChatlingError, match=message):
        Dialogues(address)


def test_a_download_that_cannot_fit_is_not_started(hub, monkeypatch):
    hub.add(NAME, FILES)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=100))
    with pytest.raises(ChatlingError, match=r"0\.1 kB free\. Name one of its files"):
        Dialogues(ADDRESS)
    assert not list_downloads(hub)


@pytest.mark.parametrize(
    "names",
    [
        ["training_data/train.jsonl", "training_data/test.jsonl"],
        ["dev/train.jsonl", "dev/test.jsonl"],
        ["trainset.csv", "testset.csv"],
        ["TinyStoriesTrain.txt", "TinyStoriesValid.txt"],
    ],
)
def test_the_test_split_is_excluded_under_any_name(names):
    assert list(select_files(dict.fromkeys(names, 1), parse_address(ADDRESS), [])) == names[:1]
