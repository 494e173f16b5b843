"""Data sampling in a run of less than an epoch."""

import random
from string import ascii_lowercase

import numpy as np
import pytest

import chatling
from chatling.training.open.data_sampling import sample_windows
from chatling.training.run import Interrupted
from tests.conftest import make_chat
from tests.training.helpers import RecordingObserver, read_weights

SMALL_MODEL = {"width": 32, "batch_tokens": 256, "device": "cpu", "style": "open"}


def make_bookings(count=1500):
    """Every tenth is for a rare town."""
    rng = random.Random(0)
    towns = ["".join(rng.choices(ascii_lowercase, k=9)) if n % 10 == 0 else "Oslo" for n in range(count)]
    return [
        make_chat(f"table {n} please", f"Your table in {town} is booked for tonight.") for n, town in enumerate(towns)
    ]


def make_varied_chats(count=1500):
    rng = random.Random(0)
    words = ["".join(rng.choices(ascii_lowercase, k=5)) for _ in range(3000)]
    return [make_chat(*(" ".join(rng.choices(words, k=6)) for _ in range(2))) for _ in range(count)]


def build_corpus(data, **options):
    with pytest.raises(Interrupted):
        chatling.train(data, observer=(observer := RecordingObserver(1)), **SMALL_MODEL | options)
    return observer.recipe.rows


def test_windows_with_rare_tokens_are_sampled_most_but_any_can_be():
    counts = np.array([10_000, 100, 1], np.float32)
    windows = [np.full(20, n % 3) for n in range(3000)]
    indices = sample_windows(windows, counts, 0.25, np.random.default_rng(0))
    common, medium, rare = np.bincount(indices % 3)
    assert len(set(indices)) == 750
    assert 0 < common < medium < rare


def test_a_short_run_on_repetitive_data_favours_its_rare_conversations():
    corpus = build_corpus(make_bookings(), steps=20)
    texts = [corpus.tokenizer.decode(row.ids.tolist()) for row in corpus.generate_shard(0)]
    assert sum("Oslo" not in text for text in texts) / len(texts) > 0.2


@pytest.mark.parametrize(
    ("data", "steps"), [(make_bookings(), 2000), (make_varied_chats(), 10)], ids=["long run", "varied data"]
)
def test_otherwise_an_epoch_has_every_conversation(data, steps):
    corpus = build_corpus(data, steps=steps, batch_tokens=2048)
    assert corpus.sampling.sampled_fraction == 1
    assert len(corpus.generate_shard(0)) == len(corpus.windows)


def test_user_tokens_unlike_the_bots_are_targets_only_early_in_a_short_run():
    corpus = build_corpus(make_bookings(), steps=100)
    early, late = (np.concatenate([row.loss_mask for row in corpus.generate_shard(index)]) for index in (0, 1))
    assert ((early > 0) & (early < 1)).any()
    assert set(late) == {0, 1}


def test_a_short_run_resumes_bit_for_bit(tmp_path):
    data, options = make_bookings(4000), SMALL_MODEL | {"steps": 120}
    chatling.train(data, tmp_path / "uninterrupted", **options)
    with pytest.raises(Interrupted):
        chatling.train(data, tmp_path / "resumed", observer=RecordingObserver(90), **options)
    chatling.train(data, tmp_path / "resumed", resume=True)
    assert read_weights(tmp_path / "uninterrupted") == read_weights(tmp_path / "resumed")
