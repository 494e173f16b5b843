"""Thread counts, time budgets and memory limits."""

from itertools import product

import pytest
import torch

import chatling
from chatling.cli import progress
from chatling.training import hardware as hardware_module
from chatling.training import run
from chatling.training.faq import fit, hyperparameters
from chatling.training.hardware import configure_hardware
from chatling.training.open.hyperparameters import choose_vocab_size
from tests.conftest import SHOP_PAIRS
from tests.training.helpers import RecordingObserver, build_recipe, make_open_chats, read_weights


@pytest.fixture
def set_thread_count(monkeypatch, tmp_path):
    original_count = torch.get_num_threads()
    monkeypatch.setattr(hardware_module, "CGROUP_ROOT", tmp_path)
    yield torch.set_num_threads
    torch.set_num_threads(original_count)


@pytest.mark.parametrize(
    ("thread_count", "worker_count", "micro_batch_count"), [(1, 1, 2), (2, 2, 2), (6, 6, 6), (12, 6, 6), (16, 8, 8)]
)
def test_each_worker_gets_a_micro_batch_of_a_large_batch(
    set_thread_count, thread_count, worker_count, micro_batch_count
):
    set_thread_count(thread_count)
    with configure_hardware("cpu") as hardware:
        assert (hardware.worker_count, hardware.count_micro_batches(8192)) == (worker_count, micro_batch_count)
        assert hardware.run_parallel([torch.get_num_threads]) == [thread_count // worker_count]
        assert hardware.count_micro_batches(512) == 2
    assert torch.get_num_threads() == thread_count


@pytest.mark.parametrize(
    ("files", "omp_num_threads", "expected_count"),
    [
        ({"cpu.max": "250000 100000\n"}, None, 3),
        ({"cpu.max": "50000 100000\n"}, None, 1),
        ({"cpu.max": "6400000 100000\n"}, None, 8),
        ({"cpu.max": "max 100000\n"}, None, 8),
        ({"cpu.max": "200000 100000\n"}, "8", 8),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, None, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None, 8),
    ],
)
def test_a_cgroup_quota_limits_the_threads(set_thread_count, save, monkeypatch, files, omp_num_threads, expected_count):
    for name, content in files.items():
        save(name, content)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    if omp_num_threads:
        monkeypatch.setenv("OMP_NUM_THREADS", omp_num_threads)
    set_thread_count(8)
    with configure_hardware("cpu") as hardware:
        assert hardware.thread_count == hardware.worker_count == expected_count
        assert hardware.run_parallel([torch.get_num_threads]) == [1]
    assert torch.get_num_threads() == 8


@pytest.mark.parametrize("data", [SHOP_PAIRS, make_open_chats(500)], ids=["faq", "open"])
def test_four_workers_give_the_same_weights_every_time(set_thread_count, data, tmp_path):
    set_thread_count(4)
    for name in ("one", "two"):
        chatling.train(data, tmp_path / name, steps=8, batch_tokens=2048, width=32, device="cpu")
    assert read_weights(tmp_path / "one") == read_weights(tmp_path / "two")


def get_hyperparameters(speed, monkeypatch, out, stop_step=1, **options):
    """Return those of a run that is stopped early, on a machine whose measured speed is `speed`."""
    monkeypatch.setattr(run, "measure_speed", lambda hardware: speed)
    with pytest.raises(run.Interrupted):
        chatling.train(
            make_open_chats(1000), out, observer=(observer := RecordingObserver(stop_step)), device="cpu", **options
        )
    return observer.recipe.hyperparameters


def test_with_a_budget_the_measured_speed_sizes_the_model_and_resuming_keeps_it(monkeypatch, tmp_path):
    slow = get_hyperparameters(0.1, monkeypatch, tmp_path / "slow", seconds=60)
    fast = get_hyperparameters(3.0, monkeypatch, tmp_path / "fast", seconds=60)
    assert slow.config.width < fast.config.width
    assert get_hyperparameters(3.0, monkeypatch, tmp_path / "slow", resume=True, stop_step=2) == slow


def test_without_a_budget_the_hyperparameters_do_not_depend_on_a_measurement(monkeypatch, tmp_path):
    assert get_hyperparameters(0.1, monkeypatch, tmp_path / "slow") == get_hyperparameters(
        3.0, monkeypatch, tmp_path / "fast"
    )


def test_a_smaller_faq_gets_a_smaller_model_and_fewer_steps():
    small, large = (
        build_recipe([(f"item {n}", f"Aisle {n} is on floor {n % 7}.") for n in range(k)]) for k in (40, 600)
    )
    assert small.hyperparameters.config.width < large.hyperparameters.config.width
    assert small.hyperparameters.steps < large.hyperparameters.steps


def test_varied_text_gets_a_larger_vocabulary_than_repetitive_text():
    words = ["".join(letters) for letters in product("abcdefghijklm", repeat=4)]
    varied, repetitive = [("", " ".join(words))], [("", " ".join(words[:500] * 40))]
    assert (choose_vocab_size(10**7, varied), choose_vocab_size(10**7, repetitive)) == (8192, 4096)
    assert choose_vocab_size(10**6, varied) == 1536


@pytest.mark.usefixtures("minimal_distillation")
def test_a_classifier_that_learns_from_a_sample_says_so_and_every_utterance_keeps_its_reply(monkeypatch):
    monkeypatch.setattr(fit, "MAX_CHARACTERS", 600)
    pairs = [(f"{thing} number {n}", f"Ask at the {thing} desk.") for thing in ("hat", "map", "key") for n in range(50)]
    bot = chatling.train(pairs, steps=2, observer=(observer := RecordingObserver()))
    assert any("To save memory" in note and "of the 150 questions" in note for note in observer.notes)
    assert [bot.reply(question).text for question, _ in pairs] == [reply for _, reply in pairs]


@pytest.mark.usefixtures("minimal_distillation")
def test_a_classifier_that_reads_only_the_start_of_a_question_says_so(monkeypatch):
    monkeypatch.setattr(fit, "MAX_CHARACTERS", 600)
    pairs = [("where is the hat " + "and the coat " * 40, "On the hook."), ("where is the key", "In the door.")]
    bot = chatling.train(pairs, steps=2, style="faq", observer=(observer := RecordingObserver()))
    assert any("first 300 characters" in note and "Longer ones: 1." in note for note in observer.notes)
    assert [bot.reply(question).text for question, _ in pairs] == [reply for _, reply in pairs]


@pytest.mark.parametrize(("slowdown", "answer_count"), [(0.5, 4000), (2, 40)])
def test_an_faq_that_will_exceed_its_time_budget_warns_before_preprocessing(monkeypatch, slowdown, answer_count):
    class AbortingObserver(RecordingObserver):
        def note(self, text):
            raise KeyboardInterrupt(text)

    monkeypatch.setattr(hyperparameters, "measure_python_slowdown", lambda: slowdown)
    with pytest.raises(KeyboardInterrupt, match="cannot keep to 3 seconds"):
        chatling.train(
            [(f"item {n}", f"Aisle {n}.") for n in range(answer_count)],
            seconds=3,
            observer=(observer := AbortingObserver()),
        )
    assert observer.tracked_labels == ["Reading conversations"]


def test_a_small_faq_on_a_fast_machine_gets_no_time_budget_warning(monkeypatch):
    monkeypatch.setattr(hyperparameters, "measure_python_slowdown", lambda: 0.5)
    chatling.train(SHOP_PAIRS, seconds=3, observer=(observer := RecordingObserver()))
    assert not any("cannot keep" in note for note in observer.notes)


def test_a_progress_bar_appears_only_after_the_delay(monkeypatch, capsys):
    assert list(progress.ConsoleReporter().track([1, 2, 3], "Counting")) == [1, 2, 3]
    assert "Counting" not in capsys.readouterr().err
    monkeypatch.setattr(progress, "BAR_DELAY_SECONDS", 0)
    assert list(progress.ConsoleReporter().track([1, 2, 3], "Counting")) == [1, 2, 3]
    assert "Counting   0% |" in capsys.readouterr().err
