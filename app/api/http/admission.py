"""Bounds the work in flight by its memory and its cost, so that one caller cannot starve the rest.

A request starts inline, on the event loop. If it turns out to be more than a moment's work, it
starts again on a thread, where each claim must fit in what the other requests have left.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from typing import TypeVar

from ...budget import Budget
from ...errors import Problem, enforce_limit
from ...settings import settings, variable
from .capacity import THREADS, Capacity, Share

T = TypeVar("T")

_INLINE_MEMORY = 16 * 2**20
_INLINE_WORK = 5e7
_LARGEST_SHARE = 0.9
_FREE_WORK = 0.2
_BYTES_FOR_ALL_WORK = 10**6

_capacity = Capacity()
_pool = ThreadPoolExecutor(THREADS, thread_name_prefix="request")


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


class Ticket:
    """One request's share of the worker, from its upload until its answer is sent."""

    memory: int | None = None

    async def reserve(self, memory: float, threads: int = 0) -> None:
        if self.memory is None:
            _capacity.admit(self)
        self.memory = _capped(memory)
        for pause in _capacity.pauses(self, Share(self.memory, 0, threads)):
            await asyncio.sleep(pause)

    async def run(
        self,
        job: Callable[[Budget], T],
        body_bytes: int,
        departure: Callable[[], Awaitable[object]],
    ) -> T:
        """Runs the job on a thread, and tells it to stop if `departure` returns first."""
        await self.reserve(max(self.memory or 0, body_bytes), threads=1)
        budget = _OnThread(self, body_bytes)
        watch = asyncio.ensure_future(departure())
        watch.add_done_callback(budget.abandon)
        try:
            result = await asyncio.wrap_future(_pool.submit(job, budget))
        finally:
            watch.cancel()
        await self.reserve(self.memory or 0)
        return result

    def release(self) -> None:
        if self.memory is not None:
            _capacity.release(self)


class _OnThread:
    """The budget of a request on a thread. Its blocks claim from several threads at once."""

    def __init__(self, ticket: Ticket, body_bytes: int) -> None:
        self._ticket, self._body_bytes = ticket, body_bytes
        self._memory, self._work = float(body_bytes), 0.0
        self._deadline = time.monotonic() + settings().deadline_seconds
        self._is_abandoned = False
        self._lock = Lock()

    def claim(self, memory: float, work: float) -> None:
        self._check_wanted()
        if not (memory or work):
            return
        with self._lock:
            self._memory += memory
            self._work += work
            self._check_work()
            ticket = self._ticket
            ticket.memory = max(ticket.memory or 0, _capped(self._memory))
            for pause in _capacity.pauses(ticket, Share(ticket.memory, int(self._work), 1)):
                time.sleep(pause)
                self._check_wanted()

    def abandon(self, _: object) -> None:
        self._is_abandoned = True

    def _check_work(self) -> None:
        """A tiny request cannot buy a huge computation."""
        what = "Multiply-adds (about rows times columns squared)"
        enforce_limit("max_work", self._work, what)
        allowed = settings().max_work * (_FREE_WORK + self._body_bytes / _BYTES_FOR_ALL_WORK)
        if self._work > allowed:
            detail = f"{what}: {self._work:.2g}, and a body this small may ask for {allowed:.2g}"
            raise Problem("over_limit", f"{detail} (a share of {variable('max_work')}).")

    def _check_wanted(self) -> None:
        if self._is_abandoned:
            raise ClientLeft
        if time.monotonic() > self._deadline:
            detail = f"The work passed its deadline of {settings().deadline_seconds:g} s"
            raise Problem("deadline_passed", f"{detail} ({variable('deadline_seconds')}).", 503)


def _capped(memory: float) -> int:
    """A request within the limits but larger than the budget is served when it is all but alone."""
    return int(min(memory, _LARGEST_SHARE * settings().memory_budget_bytes))
