"""Bounds the work in flight by its memory and its cost, so that one caller cannot starve the rest.

A request starts inline, on the event loop. If it turns out to be more than a moment's work, it
starts again on a thread, where each claim must fit in what the other requests have left.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Lock
from typing import NamedTuple, TypeVar

from prometheus_client import Gauge

from app.errors import Problem, enforce_limit
from app.settings import settings, variable

T = TypeVar("T")

_INLINE_MEMORY = 16 * 2**20
_INLINE_WORK = 5e7
_LIGHT_WORK = 1e10
_FREE_SHARE = 0.2
_FULL_ALLOWANCE_BYTES = 10**6
_THREADS = 8
_POLL_SECONDS = 0.01
_LARGEST_SHARE = 0.9

_RESERVED = Gauge(
    "leastwise_reserved_bytes",
    "Memory reserved by the requests in flight.",
    multiprocess_mode="livesum",
)


class Share(NamedTuple):
    memory: int = 0
    work: int = 0
    threads: int = 0


_NOTHING = Share()


class TooLargeForInline(Exception):
    pass


class ClientLeft(Exception):
    pass


class Inline:
    """The budget of a request on the event loop."""

    memory = work = 0.0

    def claim(self, memory: float, work: float) -> None:
        self.memory += memory
        self.work += work
        if self.memory > _INLINE_MEMORY or self.work > _INLINE_WORK:
            raise TooLargeForInline


class _Capacity:
    """What this worker has handed out."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="request")
        self._lock = Lock()
        self._taken = Share()
        self._waiting = 0

    def exchange(self, held: Share, wanted: Share) -> bool:
        limits = settings()
        with self._lock:
            total = Share(
                *(
                    all_ - old + new
                    for all_, old, new in zip(self._taken, held, wanted, strict=True)
                )
            )
            if (
                (wanted.memory > held.memory and total.memory > limits.memory_budget_bytes)
                or (wanted.work > max(held.work, _LIGHT_WORK) and total.work > limits.max_work)
                or total.threads > _THREADS
            ):
                return False
            self._taken = total
            _RESERVED.set(total.memory)
        return True

    @contextmanager
    def queue(self) -> Iterator[float]:
        """A place among the waiting, and the time at which its holder must give up."""
        with self._lock:
            if self._waiting >= settings().queue_length:
                raise _busy()
            self._waiting += 1
        try:
            yield time.monotonic() + settings().queue_seconds
        finally:
            with self._lock:
                self._waiting -= 1


_capacity = _Capacity()


class Ticket:
    """One request's share of the worker, and its budget once it is on a thread."""

    _held = _NOTHING
    _memory = _work = 0.0
    _deadline = float("inf")
    _is_abandoned = False

    async def reserve(self, memory: float, threads: int = 0) -> None:
        wanted = Share(_capped(memory), 0, threads)
        if wanted != self._held and not self._take(wanted):
            with _capacity.queue() as until:
                while not self._take(wanted, until):
                    await asyncio.sleep(_POLL_SECONDS)

    async def run(
        self, job: Callable[[], T], body_bytes: int, departure: Callable[[], Awaitable[object]]
    ) -> T:
        """Runs the job on a thread, and tells it to stop if `departure` returns first."""
        await self.reserve(max(self._held.memory, body_bytes), threads=1)
        self._memory = self._body_bytes = body_bytes
        self._claiming = Lock()
        self._deadline = time.monotonic() + settings().deadline_seconds
        watch = asyncio.ensure_future(departure())
        watch.add_done_callback(self._abandon)
        try:
            return await asyncio.wrap_future(_capacity.pool.submit(job))
        finally:
            watch.cancel()
            self._take(Share(self._held.memory))

    def claim(self, memory: float, work: float) -> None:
        self._check_wanted()
        if not (memory or work):
            return
        with self._claiming:
            self._memory += memory
            self._work += work
            self._check_work()
            wanted = Share(
                max(self._held.memory, _capped(self._memory)), int(self._work), self._held.threads
            )
            if not self._take(wanted):
                with _capacity.queue() as until:
                    while not self._take(wanted, until):
                        time.sleep(_POLL_SECONDS)
                        self._check_wanted()

    def release(self) -> None:
        if self._held is not _NOTHING:
            self._take(_NOTHING)

    def _take(self, wanted: Share, until: float = float("inf")) -> bool:
        if _capacity.exchange(self._held, wanted):
            self._held = wanted
            return True
        if time.monotonic() > until:
            raise _busy()
        return False

    def _check_work(self) -> None:
        what = "Multiply-adds (about rows times columns squared)"
        enforce_limit("max_work", self._work, what)
        allowed = settings().max_work * (_FREE_SHARE + self._body_bytes / _FULL_ALLOWANCE_BYTES)
        if self._work > allowed:
            detail = f"{what}: {self._work:.2g}, and a body this small may ask for {allowed:.2g}"
            raise Problem("over_limit", f"{detail} (a share of {variable('max_work')}).")

    def _check_wanted(self) -> None:
        if self._is_abandoned:
            raise ClientLeft
        if time.monotonic() > self._deadline:
            detail = f"The work passed its deadline of {settings().deadline_seconds:g} s"
            raise Problem("deadline_passed", f"{detail} ({variable('deadline_seconds')}).", 503)

    def _abandon(self, _: object) -> None:
        self._is_abandoned = True


def _capped(memory: float) -> int:
    """A request within the limits but larger than the budget is served when it is all but alone."""
    return int(min(memory, _LARGEST_SHARE * settings().memory_budget_bytes))


def _busy() -> Problem:
    return Problem("busy", "The service is at capacity. Send the request again shortly.", 503)
