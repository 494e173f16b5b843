"""The conditions that stop a run early: its time budget, and signals."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

SAVE_SECONDS = 0.3
MAX_CHECK_SECONDS = 0.5


class TimeBudget:
    """Gives the training steps what remains of `seconds`, minus a reserve for the final check and save."""

    def __init__(self, seconds: float | None, run_start_time: float, initial_fraction: float) -> None:
        """`run_start_time` is a `time.monotonic()`. `initial_fraction` is the progress of a resumed run."""
        self.start_time, self.initial_fraction = time.monotonic(), initial_fraction
        self.check_seconds = min(MAX_CHECK_SECONDS, 0.02 * seconds) if seconds else MAX_CHECK_SECONDS
        self.training_seconds, self.is_overrun = math.inf, False
        if seconds:
            budget = seconds * (1 - initial_fraction)
            remaining = budget - (self.start_time - run_start_time) - self.check_seconds - SAVE_SECONDS
            self.is_overrun = remaining < 0.1 * budget
            self.training_seconds = max(remaining, 0.1 * budget)

    def get_elapsed_fraction(self) -> float:
        elapsed_fraction = (time.monotonic() - self.start_time) / self.training_seconds
        return self.initial_fraction + (1 - self.initial_fraction) * elapsed_fraction


@contextmanager
def catch_stop_signals() -> Iterator[threading.Event]:
    """Turn SIGINT and SIGTERM into an event, so that a run stops between steps and not inside one."""
    stop_event = threading.Event()
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                previous_handler = signal.signal(signal_number, lambda *_: stop_event.set())
                stack.callback(signal.signal, signal_number, previous_handler)
        yield stop_event
