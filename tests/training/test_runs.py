"""Signals, resuming, divergence and several processes."""

import os
import signal
import subprocess
import sys

import pytest

import chatling
from chatling import Bot, ChatlingError
from chatling.common.messages import to_json
from chatling.dialogues import Dialogues
from chatling.pretrained.private import get_private_directory
from chatling.training import run
from tests.conftest import ROOT, SHOP_PAIRS, copy_bot
from tests.training.helpers import RecordingObserver, make_open_chats, read_weights

OPTIONS = {"steps": 40, "batch_tokens": 256, "width": 32, "device": "cpu"}


@pytest.mark.parametrize(
    ("data", "signal_number"),
    [(SHOP_PAIRS, signal.SIGINT), (make_open_chats(500), signal.SIGTERM)],
    ids=["faq", "open"],
)
def test_a_resumed_run_equals_an_uninterrupted_one(data, signal_number, tmp_path):
    uninterrupted, resumed = tmp_path / "uninterrupted", tmp_path / "resumed"
    chatling.train(data, uninterrupted, **OPTIONS)
    with pytest.raises(run.Interrupted):
        chatling.train(data, resumed, observer=RecordingObserver(13, signal_number), **OPTIONS)
    with pytest.warns(UserWarning, match="only partly trained"):
        assert Bot.from_pretrained(resumed).reply("hello").text
    assert read_weights(resumed) != read_weights(uninterrupted)

    with pytest.raises(ChatlingError, match="has steps = 40, not 50"):
        chatling.train(data, resumed, resume=True, steps=50)
    with pytest.raises(ChatlingError, match="dialogues have changed"):
        chatling.train(data[1:], resumed, resume=True)
    with pytest.raises(run.Interrupted):
        chatling.train(data, resumed, resume=True, observer=RecordingObserver(20, signal_number))
    chatling.train(data, resumed, resume=True)
    assert read_weights(resumed) == read_weights(uninterrupted)
    with pytest.raises(ChatlingError, match="no unfinished run"):
        chatling.train(data, resumed, resume=True)


def test_a_warm_start_from_the_output_directory_resumes(shop_directory, shop_file, tmp_path):
    uninterrupted, resumed = (copy_bot(shop_directory, tmp_path / name) for name in ("uninterrupted", "resumed"))
    chatling.train(shop_file, uninterrupted, start=uninterrupted, steps=10, batch_tokens=256)
    with pytest.raises(run.Interrupted):
        chatling.train(shop_file, resumed, start=resumed, steps=10, batch_tokens=256, observer=RecordingObserver(4))
    chatling.train(out=resumed, resume=True)
    assert read_weights(resumed) == read_weights(uninterrupted)
    assert read_weights(get_private_directory(resumed) / "previous") == read_weights(shop_directory)


def test_a_crash_resumes_from_the_last_checkpoint(tmp_path, monkeypatch):
    class CrashingObserver(run.Observer):
        def stepped(self, progress):
            if progress.step == 30:
                raise MemoryError

    monkeypatch.setattr(run, "CHECKPOINT_INTERVAL", 0)
    chatling.train(SHOP_PAIRS, tmp_path / "uninterrupted", **OPTIONS)
    with pytest.raises(MemoryError):
        chatling.train(SHOP_PAIRS, tmp_path / "resumed", observer=CrashingObserver(), **OPTIONS)
    chatling.train(SHOP_PAIRS, tmp_path / "resumed", resume=True)
    assert read_weights(tmp_path / "resumed") == read_weights(tmp_path / "uninterrupted")


def test_a_diverged_run_leaves_the_old_bot(shop_directory, shop_file, tmp_path):
    directory = copy_bot(shop_directory, tmp_path / "bot")
    with pytest.raises(ChatlingError, match="diverged"):
        chatling.train(shop_file, directory, learning_rate=1e20, **OPTIONS)
    assert read_weights(directory) == read_weights(shop_directory)


def test_a_foreign_directory_is_refused_before_training(tmp_path):
    (tmp_path / "essay.txt").write_text("mine")
    with pytest.raises(ChatlingError, match=r"holds essay\.txt and no bot"):
        chatling.train(SHOP_PAIRS, tmp_path, observer=RecordingObserver(1))
    assert [path.name for path in tmp_path.iterdir()] == ["essay.txt"]


@pytest.mark.skipif(sys.platform != "linux", reason="the test pins gloo to Linux's loopback interface")
def test_two_processes_reach_the_score_of_one(tmp_path):
    data = tmp_path / "chats.jsonl"
    data.write_text("".join(to_json(chat) + "\n" for chat in Dialogues(make_open_chats(500))))
    single_process = chatling.train(data, **OPTIONS)

    def run_torchrun(*flags):
        command = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node", "2", "--rdzv-backend", "c10d"]
        command += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1", "train.py", data, "--device", "cpu"]
        env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        result = subprocess.run([*command, *flags], cwd=ROOT, env=env, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr
        assert result.stdout.count("Saved in") == result.stderr.count("Schedule") == 1

    run_torchrun("--out", tmp_path / "two", "--steps", "40", "--batch-tokens", "256", "--width", "32")
    distributed = Bot.from_pretrained(tmp_path / "two")
    assert distributed.files.about["device"].startswith("2 × cpu")
    assert distributed.files.about["scores"] == pytest.approx(single_process.files.about["scores"], rel=0.01)
    run_torchrun("--out", tmp_path / "timed", "--seconds", "3")  # it would hang if the two disagreed on the last step
    assert Bot.from_pretrained(tmp_path / "timed").files.about["steps"] > 0


def test_an_unfinished_bot_never_replaces_the_backup_of_a_finished_one(shop_directory, shop_file, tmp_path):
    directory = copy_bot(shop_directory, tmp_path / "bot")
    for _ in range(2):
        with pytest.raises(run.Interrupted):
            chatling.train(shop_file, directory, observer=RecordingObserver(2), **OPTIONS)
    assert read_weights(get_private_directory(directory) / "previous") == read_weights(shop_directory)


def test_ctrl_c_in_the_last_step_saves_and_still_stops_the_caller(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        chatling.train(SHOP_PAIRS, tmp_path / "bot", observer=RecordingObserver(40), **OPTIONS)
    assert Bot.from_pretrained(tmp_path / "bot").files.about["steps"] == 40
