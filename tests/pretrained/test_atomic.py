"""Saves under crashes, full disks and rivals. The bots here are a few bytes of text, so nothing allocations torch."""

import errno
import os
import random
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from chatling.common.errors import ChatlingError
from chatling.pretrained import resolve_pretrained_folder
from chatling.pretrained.atomic import lock_directory, read_consistently, stage_save
from chatling.pretrained.locate import find_newest_bot
from chatling.pretrained.manifest import CARD, CLASSIFIER, CONFIG, OWN_FILES, REQUIRED, WEIGHTS, verify_checksums
from chatling.pretrained.private import CORRECTIONS, STATE, get_private_directory, read_private_file
from tests.conftest import ROOT, copy_bot

# The trainer of a child process, and `save` for this one. Even bots have a classifier, so files come and go.
TRAINER = """
import itertools, os, sys
from chatling.pretrained.atomic import lock_directory, stage_save
from chatling.pretrained.manifest import CARD, CLASSIFIER, REQUIRED, WEIGHTS

def save_bot_number(directory, number, same_shape=False):
    with stage_save(directory, {"number": number}, {"resume.safetensors": b"%d" % number}) as stage:
        for name in {CARD, *REQUIRED, *[CLASSIFIER] * (number % 2 == 0)}:
            (stage / name).write_bytes(b"%d" % (0 if same_shape and name not in (WEIGHTS, CLASSIFIER) else number))

if __name__ == "__main__":
    os.fsync = lambda descriptor: None  # as in `no_flush`; a save would be nearly all waiting
    with lock_directory(sys.argv[1]):
        print(flush=True)
        for number in itertools.count(int(sys.argv[2])):
            save_bot_number(sys.argv[1], number)
"""
exec(TRAINER, trainer := {"__name__": "trainer"})
save_bot_number = trainer["save_bot_number"]


@contextmanager
def start_trainer(directory, first):
    command = [sys.executable, "-c", TRAINER, directory, str(first)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline()
            yield child
            assert child.poll() is None
        finally:
            child.kill()


def get_bot_number(directory):
    """Which bot chatling finds in the directory, having checked that it is whole. None if there is no bot."""
    try:
        return read_consistently(directory, verify_checksums)["number"]
    except ChatlingError as error:
        assert "has no chatling.json" in str(error)
        return None


def assert_no_mix(directory):
    """What transformers sees: files of one bot only, and all of them if config.json is there."""
    seen = {name: (directory / name).read_bytes() for name in REQUIRED if (directory / name).exists()}
    assert len(set(seen.values())) <= 1
    assert CONFIG not in seen or seen.keys() == REQUIRED


def read_tree(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


FILE_EVENTS = {"open", "os.mkdir", "os.rename", "os.link", "os.remove", "os.rmdir"}
audit_hooks = []


def audit(event, args):
    if audit_hooks and event in FILE_EVENTS:
        hook = audit_hooks.pop()  # so that it does not watch itself
        try:
            hook(event, args)
        finally:
            audit_hooks.append(hook)


@pytest.fixture(scope="module")
def audited():
    sys.addaudithook(audit)


@pytest.fixture(autouse=True)
def no_flush(monkeypatch):
    """Only a power cut could tell the difference."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def before_each_step(audited):
    """Call a function before every file operation, whichever library makes it."""

    @contextmanager
    def watch(hook):
        audit_hooks.append(hook)
        try:
            yield
        finally:
            audit_hooks.clear()

    return watch


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "project/bot"


def capture_crash_states(directory, before_each_step, action, min_count=30):
    """A copy of the directory in each state that it passes through: all that a kill during `action` could leave."""
    copies, states = [], []

    project = directory.parent

    def keep(*_):
        if project.exists() and (state := (sorted(project.rglob("*")), read_tree(project))) not in states[-1:]:
            states.append(state)
            copies.append(shutil.copytree(project, project.with_name(f"crash-{len(copies)}")) / directory.name)

    with before_each_step(keep):
        action()
    assert len(copies) > min_count
    return copies


@pytest.mark.parametrize("old", [None, 2])
def test_a_crash_at_any_step_leaves_the_old_bot_or_the_new(directory, before_each_step, old):
    if old:
        save_bot_number(directory, 1)
        save_bot_number(directory, old)
    found = []
    for copy in capture_crash_states(directory, before_each_step, lambda: save_bot_number(directory, 3)):
        found.append(number := get_bot_number(copy))
        assert read_private_file(copy, STATE) == (b"%d" % number if number else b"")
        assert_no_mix(copy)
        if number == 3:
            assert get_bot_number(get_private_directory(copy) / "previous") == old
            assert (resolve_pretrained_folder(copy) / WEIGHTS).read_bytes() == b"3"
        with lock_directory(copy):  # the next run tidies up
            pass
        if number:
            assert verify_checksums(copy)["number"] == number
            assert (copy / CLASSIFIER).exists() == (number == 2)
            assert {path.name for path in get_private_directory(copy).iterdir()} <= {
                ".gitignore",
                STATE,
                "previous",
                "previous.private",
            }
            assert {path.name for path in copy.iterdir()} <= {*OWN_FILES, "chatling.json"}
    assert found == [old] * found.count(old) + [3] * found.count(3)
    assert old in found and 3 in found


def test_transformers_sees_a_whole_bot_throughout_a_checkpoint(directory, before_each_step):
    with lock_directory(directory):
        save_bot_number(directory, 1, same_shape=True)
        for copy in capture_crash_states(
            directory, before_each_step, lambda: save_bot_number(directory, 3, same_shape=True)
        ):
            assert all((copy / name).exists() for name in REQUIRED)


def test_a_disk_that_fills_at_any_step_loses_nothing(tmp_path, before_each_step):
    save_bot_number(start := tmp_path / "start", 1)
    save_bot_number(start, 2)
    (get_private_directory(start) / CORRECTIONS).write_bytes(b"kept")
    for allowed_count in range(1000):
        directory, allocations = copy_bot(start, tmp_path / str(allowed_count)), []

        def fill(event, args, allowed_count=allowed_count, allocations=allocations):
            if event in ("os.mkdir", "os.link", "os.rename") or (event == "open" and args[2] & os.O_CREAT):
                allocations.append(event)
                if len(allocations) > allowed_count:
                    raise OSError(errno.ENOSPC, "No space left on device")

        try:
            with before_each_step(fill):
                save_bot_number(directory, 3)
            break
        except ChatlingError as error:
            assert "No space left" in str(error)
        assert (get_bot_number(directory), read_private_file(directory, STATE)) in [(2, b"2"), (3, b"3")]
        assert read_private_file(directory, CORRECTIONS) == b"kept"
        assert not (get_private_directory(directory) / "staging").exists()
        assert_no_mix(directory)
    assert allowed_count > 30 and get_bot_number(directory) == 3


def test_sigkill_at_random_moments(directory):
    rng, before = random.Random(0), None
    for first in range(1000, 51_000, 1000):
        with start_trainer(directory, first):
            time.sleep(rng.uniform(0, 0.04))
        number = get_bot_number(directory)
        assert number == before or number >= first
        assert read_private_file(directory, STATE) == (b"%d" % number if number else b"")
        assert number == before or get_bot_number(get_private_directory(directory) / "previous") == before
        assert_no_mix(directory)
        before = number
    assert before is not None
    save_bot_number(directory, 1)
    assert verify_checksums(directory)["number"] == 1


def test_a_start_trainer_admits_readers_and_no_rival(directory):
    save_bot_number(directory, 1)
    seen = set()
    with start_trainer(directory, 2) as child:
        while len(seen) < 15 and child.poll() is None:
            seen.add(get_bot_number(directory))
        for _ in range(10):
            with pytest.raises(ChatlingError, match="Another run is using"):
                save_bot_number(directory, 0)
    assert None not in seen


def test_a_reader_starts_again_when_a_save_overtakes_it(directory):
    save_bot_number(directory, 1)

    def read(committed):
        first = (committed / CONFIG).read_bytes()
        if first == b"1":
            save_bot_number(directory, 2)
        return first, (committed / WEIGHTS).read_bytes()

    assert read_consistently(directory, read) == (b"2", b"2")


def test_a_second_lock_in_one_process_is_refused(directory):
    with lock_directory(directory):
        with pytest.raises(ChatlingError, match="Another run"), lock_directory(directory / ".." / "bot"):
            pass
        save_bot_number(directory, 1)
    assert get_bot_number(directory) == 1


def test_checkpoints_and_resumed_runs_do_not_displace_the_previous_bot(directory):
    save_bot_number(directory, 1)
    with lock_directory(directory):
        save_bot_number(directory, 2)
        save_bot_number(directory, 3)
    with lock_directory(directory, backup=None):
        save_bot_number(directory, 4)
    with lock_directory(directory):  # a run that never saves
        pass
    previous = get_private_directory(directory) / "previous"
    assert (get_bot_number(directory), get_bot_number(previous), read_private_file(previous, STATE)) == (4, 1, b"1")


def test_a_run_that_fails_before_saving_leaves_no_files(tmp_path):
    with suppress(KeyboardInterrupt), lock_directory(tmp_path / "a/b/bot"), stage_save(tmp_path / "a/b/bot") as stage:
        (stage / CONFIG).touch()
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_the_users_own_files_stay(directory):
    save_bot_number(directory, 2)
    own = {
        "notes.txt": b"mine",
        "art/logo.png": b"png",
        CARD: b"My words",
        "tokenizer.model": b"x",
    }
    (directory / "art").mkdir()
    for name, data in own.items():
        (directory / name).write_bytes(data)
    for number in (3, 4, 5):
        save_bot_number(directory, number)
        assert own.items() <= read_tree(directory).items()
    assert not (directory / CLASSIFIER).exists()


def test_an_unedited_card_is_renewed(directory):
    save_bot_number(directory, 1)
    save_bot_number(directory, 2)
    assert (directory / CARD).read_bytes() == b"2"


def test_a_users_file_with_one_of_our_names_is_not_overwritten(directory):
    save_bot_number(directory, 1)
    (directory / CLASSIFIER).write_bytes(b"mine")
    before = read_tree(directory)
    with pytest.raises(ChatlingError, match=CLASSIFIER):
        save_bot_number(directory, 2)
    assert read_tree(directory) == before


@pytest.mark.parametrize("name", ["essay.txt", CARD, CONFIG, "chatling.json", ".run/tests.run.xml", ".git/HEAD"])
def test_a_foreign_directory_is_refused_untouched(directory, name):
    (directory / name).parent.mkdir(parents=True)
    (directory / name).write_bytes(b"{}")
    with pytest.raises(ChatlingError, match=r"(?i)choose"):
        save_bot_number(directory, 1)
    assert read_tree(directory) == {name: b"{}"}


def test_a_directory_that_only_looks_empty_is_taken(directory):
    directory.mkdir(parents=True)
    (directory / ".DS_Store").touch()
    save_bot_number(directory, 2)
    assert {path.name for path in directory.iterdir()} <= {*OWN_FILES, "chatling.json", ".DS_Store"}
    assert get_bot_number(directory) == 2


@pytest.mark.parametrize("out", ["file", "file/bot"])
def test_an_unwritable_directory_shows_when_locking(tmp_path, out):
    (tmp_path / "file").touch()
    with pytest.raises(ChatlingError, match="Cannot write to"), lock_directory(tmp_path / out):
        pass


@pytest.mark.parametrize("name", ["../config.json", "lock", "previous", "a/b", "", ".."])
def test_private_files_have_plain_names(directory, name):
    with pytest.raises(ChatlingError, match="cannot be the name"), stage_save(directory, private_files={name: b""}):
        pass


def test_a_disk_without_hard_links_and_a_file_that_is_briefly_busy(directory, before_each_step):
    busy = [PermissionError(errno.EACCES, "in use")]

    def like_windows(event, args):
        if event == "os.link":
            raise OSError(errno.EPERM, "no hard links")
        if event == "os.rename" and busy and Path(args[1]).name == WEIGHTS:
            raise busy.pop()

    with before_each_step(like_windows):
        save_bot_number(directory, 1)
    assert not busy and verify_checksums(directory)["number"] == 1


def test_newest_bot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ChatlingError, match="Train one"):
        find_newest_bot()
    for age, name in enumerate("bca"):
        save_bot_number(Path("checkpoints", name), 1)
        os.utime(f"checkpoints/{name}/chatling.json", (0, 10**9 - age))
    Path("checkpoints/.gitkeep").touch()
    Path("checkpoints/empty").mkdir()
    assert find_newest_bot() == Path("checkpoints/b")


def test_a_foreign_private_directory_is_refused_untouched(directory):
    (private := get_private_directory(directory)).mkdir(parents=True)
    (private / "data.json").write_bytes(b"mine")
    with pytest.raises(ChatlingError, match="did not create"):
        save_bot_number(directory, 1)
    assert read_tree(directory.parent) == {"bot.private/data.json": b"mine"}


def test_a_crash_during_migration_loses_no_private_file(directory, before_each_step):
    save_bot_number(directory, 1)
    save_bot_number(directory, 2)
    private = get_private_directory(directory)
    (private / CORRECTIONS).write_bytes(b"taught")
    (private / "previous.private").rename(private / "previous/.run")
    private.rename(directory / ".run")
    for path in directory.rglob(".gitignore"):
        path.unlink()

    def migrate():
        with lock_directory(directory):
            pass

    for copy in capture_crash_states(directory, before_each_step, migrate, min_count=8):
        assert (get_bot_number(copy), read_private_file(copy, CORRECTIONS)) == (2, b"taught")
        with lock_directory(copy):
            previous = get_private_directory(copy) / "previous"
        assert (get_bot_number(previous), read_private_file(previous, STATE)) == (1, b"1")
        assert read_private_file(copy, CORRECTIONS) == b"taught"
        assert not list(copy.parent.rglob(".run"))


def test_a_file_system_without_locks_is_named_as_the_cause(directory, monkeypatch):
    fcntl = pytest.importorskip("fcntl")

    def refuse_lock(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "flock", refuse_lock)
    with pytest.raises(ChatlingError, match="does not support file locks"):
        save_bot_number(directory, 1)
