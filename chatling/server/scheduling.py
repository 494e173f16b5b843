"""Round-robin scheduling of clients. All the requests of one client share its time slice."""

import asyncio
import ipaddress
import time
from collections.abc import AsyncIterator, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field

TIME_SLICE = 0.01  # seconds that one client may run the model before it yields
LONG_TIME_SLICE = 0.05  # a step cannot be preempted, and encoding a huge message is one step
MAX_REQUESTS = 64  # that one client may have open at a time


@dataclass
class Client:
    open_request_count: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def run_time_sliced[T](self, steps: Generator[T]) -> AsyncIterator[list[T]]:
        """Run the model on the event loop, one slice at a time. That avoids a thread switch for each token."""
        with closing(steps):  # a cancelled reply frees its memory at once
            finished = False
            while not finished:
                results, finished = await self._run_slice(steps)
                yield results

    async def _run_slice[T](self, steps: Iterator[T]) -> tuple[list[T], bool]:
        await self.lock.acquire()
        start_time = time.perf_counter()
        try:
            return _run_steps_until(start_time + TIME_SLICE, steps)
        finally:
            # Other clients run next. After a long slice, they get the same duration.
            duration = time.perf_counter() - start_time
            asyncio.get_running_loop().call_later(duration if duration > LONG_TIME_SLICE else 0, self._release_lock)

    def _release_lock(self) -> None:
        self.lock.release()  # the timer holds this bound method, which keeps the client alive until then


def _run_steps_until[T](deadline: float, steps: Iterator[T]) -> tuple[list[T], bool]:
    """At least one step's result, and whether the steps have run out."""
    results = []
    for step in steps:
        results.append(step)
        if time.perf_counter() >= deadline:
            return results, False
    return results, True


def get_client_key(host: str) -> str:
    """The same for all the addresses of one client. With IPv6, a household has a whole /64 network to choose from."""
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
