"""The memory, work and threads that one worker has handed out to requests in flight."""

import time
from collections.abc import Iterator
from threading import Lock
from typing import NamedTuple

from prometheus_client import Gauge

from ...errors import Problem
from ...settings import settings

THREADS = 8

_LIGHT_WORK = 1e10
_POLL_SECONDS = 0.01

_RESERVED = Gauge(
    "leastwise_reserved_bytes",
    "Memory reserved by the requests in flight.",
    multiprocess_mode="livesum",
)


class Share(NamedTuple):
    memory: int = 0
    work: int = 0
    threads: int = 0


class Capacity:
    def __init__(self) -> None:
        self._lock = Lock()
        self._shares: dict[object, Share] = {}
        self._waiting = 0

    def admit(self, holder: object) -> None:
        with self._lock:
            self._shares.setdefault(holder, Share())

    def release(self, holder: object) -> None:
        with self._lock:
            self._shares.pop(holder, None)
            _RESERVED.set(sum(share.memory for share in self._shares.values()))

    def pauses(self, holder: object, wanted: Share) -> Iterator[float]:
        """Makes the holder's share `wanted`, yielding each wait that this takes, in seconds.

        The event loop and the threads sleep in their own ways. Past the queue, it is a 503.
        """
        if self._exchange(holder, wanted):
            return
        until = time.monotonic() + settings().queue_seconds
        try:
            has_place = self._queue(+1) <= settings().queue_length
            while has_place and time.monotonic() < until:
                yield _POLL_SECONDS
                if self._exchange(holder, wanted):
                    return
        finally:
            self._queue(-1)
        raise Problem("busy", "The service is at capacity. Send the request again shortly.", 503)

    def _queue(self, change: int) -> int:
        with self._lock:
            self._waiting += change
            return self._waiting

    def _exchange(self, holder: object, wanted: Share) -> bool:
        limits = settings()
        with self._lock:
            if (held := self._shares.get(holder)) is None:
                return True  # a block that outlives its request takes nothing more
            shares = self._shares | {holder: wanted}
            total = Share(*map(sum, zip(*shares.values(), strict=True)))
            if (
                (wanted.memory > held.memory and total.memory > limits.memory_budget_bytes)
                or (wanted.work > max(held.work, _LIGHT_WORK) and total.work > limits.max_work)
                or total.threads > THREADS
            ):
                return False
            self._shares = shares
            _RESERVED.set(total.memory)
        return True
