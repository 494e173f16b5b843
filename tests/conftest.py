"""A small FAQ, and one bot trained on it for all the tests that only need some bot."""

import gc
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

# The test workers already use every core. A test of several threads sets its own count, and those must not spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
gc.set_threshold(200_000)  # as the command line does: importing torch creates many objects and little garbage

ROOT = Path(__file__).parent.parent

SHOP = {
    "We open at 9:00 and close at 17:30.": [
        "when do you open",
        "what are your hours?",
        "opening times",
        "when do you close",
    ],
    "We are at 12 Mill Lane, by the café.": [
        "where are you",
        "what is your address?",
        "how do I find the shop",
        "directions",
    ],
    "A loaf costs $4.50.": ["how much is a loaf", "what does bread cost?", "price of bread", "is the bread expensive"],
    "Yes, we deliver on Fridays. 🚲": [
        "do you deliver",
        "can you bring it to my house?",
        "delivery options",
        "home delivery",
    ],
    "Hello! Welcome to the bakery.": ["hello", "hi there", "good morning", "hey"],
    "Goodbye, and come again!": ["bye", "see you later", "goodbye", "I have to go"],
    "Two kinds:\n- rye\n- spelt": ["what bread do you have", "which kinds do you bake?", "list your loaves", "menu"],
    "我们早上九点开门。": ["几点开门", "你们什么时候开门？", "营业时间", "早上开门吗"],
}
SHOP_PAIRS = [(question, reply) for reply, questions in SHOP.items() for question in questions]


def find_program(name):
    """Debian installs nginx in /usr/sbin, and other systems have other names for Chromium."""
    names = [name, "chromium-browser", "google-chrome"] if name == "chromium" else [name]
    search_path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    return next(filter(None, (shutil.which(name, path=search_path) for name in names)), None)


@pytest.hookimpl(tryfirst=True)  # before the fixtures that start the program
def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs_program"):
        (name,) = marker.args
        if find_program(name) is None:
            stop = pytest.fail if os.environ.get("CHATLING_REQUIRE_PROGRAMS") else pytest.skip
            stop(f"{name} is not on PATH")


def make_chat(*texts):
    """Messages that start with the user's and take turns."""
    return [{"role": "assistant" if n % 2 else "user", "content": text} for n, text in enumerate(texts)]


def write_dialogues(path, conversations):
    path.write_text(
        "".join(json.dumps({"messages": make_chat(*texts)}) + "\n" for texts in conversations), encoding="utf-8"
    )
    return path


def read_texts(source, **options):
    """The conversations in some data, as lists of texts."""
    from chatling.dialogues import Dialogues

    return [[message.content for message in conversation] for conversation in Dialogues(source, **options)]


@pytest.fixture
def save(tmp_path):
    """Write a text, or any other value as JSON, to a file in `tmp_path`."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((content if isinstance(content, str) else json.dumps(content, indent=1)).encode())
        return path

    return write


def copy_bot(source, target):
    """Copy a bot with its private directory."""
    shutil.copytree(f"{source}.private", f"{target}.private")
    return shutil.copytree(source, target)


def find_text_in_files(directory, texts):
    """(file name, text) for each of the texts that a file in the directory contains."""
    files = [path for path in directory.rglob("*") if path.is_file()]
    return [(path.name, text) for path in files for text in texts if text.encode() in path.read_bytes()]


@pytest.fixture
def minimal_distillation(monkeypatch):
    """For tests of an FAQ's replies, which the classifier decides. The transformer then gets little data."""
    monkeypatch.setattr("chatling.training.faq.rows.UTTERANCES_PER_DRAW", 100)
    monkeypatch.setattr("chatling.training.faq.rows.TOKENS_PER_DRAW", 2000)
    monkeypatch.setattr("chatling.training.faq.hyperparameters.TEACHING_STEPS", 2)


def run_cli(*arguments, stdin="", **options):
    command = [sys.executable, "-m", "chatling", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", cwd=ROOT, **options)


@pytest.fixture(scope="session")
def shop_file(tmp_path_factory):
    return write_dialogues(tmp_path_factory.mktemp("data") / "shop.jsonl", SHOP_PAIRS)


@pytest.fixture(scope="session")
def shop_directory(tmp_path_factory, shop_file):
    """Shared between tests, so copy it before changing it."""
    import chatling

    directory = tmp_path_factory.mktemp("bots") / "shop"
    chatling.train(shop_file, directory, steps=150, batch_tokens=512, device="cpu")
    return directory
