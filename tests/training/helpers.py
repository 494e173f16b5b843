"""Data, recipes and an observer that the training tests share."""

import random
import signal
from itertools import product

from chatling.training.hardware import configure_hardware
from chatling.training.recipe_selection import select_recipe
from chatling.training.request import create_request
from chatling.training.run import Observer
from tests.conftest import make_chat


class RecordingObserver(Observer):
    """Records what a run reports, and raises `signal_number` after step `stop_step`."""

    def __init__(self, stop_step=None, signal_number=signal.SIGINT):
        self.stop_step, self.signal_number = stop_step, signal_number
        self.notes, self.tracked_labels = [], []

    def note(self, text):
        self.notes.append(text)

    def track(self, items, label, total=None):
        self.tracked_labels.append(label)
        return items

    def planned(self, recipe, reason, hardware):
        self.recipe = recipe

    def stepped(self, progress):
        self.progress = progress
        if progress.step == self.stop_step:
            signal.raise_signal(self.signal_number)

    def finished(self, report):
        self.report_text = "\n".join(report.findings.lines)


def make_open_chats(count):
    """Return synthetic conversations in which every reply is unique, and repeats a word of its question."""
    rng = random.Random(0)
    words = ["".join(letters) for letters in product("bdgk", "aeiou", "lmnr")]
    conversations = []
    for _ in range(count):
        pairs = [(f"I like {word}", f"Why {word}, in {rng.random():.5f}?") for word in rng.sample(words, 4)]
        conversations.append(make_chat(*(text for pair in pairs for text in pair)))
    return conversations


def create_job(data, **options):
    return create_request(data, None, None, options).create_job()[0]


def build_recipe(data, **options):
    request = create_request(data, None, None, options)
    job, _ = request.create_job()
    builder, _ = select_recipe(job, request.dialogues)
    with configure_hardware("cpu") as hardware:
        return builder(job, hardware)


def read_weights(directory):
    return (directory / "model.safetensors").read_bytes()
