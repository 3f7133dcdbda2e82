"""A supply of worker processes: it starts them, keeps the idle ones, and replaces the dead."""

import logging
import time
from collections.abc import Callable
from threading import RLock, Thread

from .worker import Worker

_MOST_STARTING = 2
_RETRY_SECONDS = 1


class Pool:
    """Its methods are called with `lock` held. `on_failure` hears of a worker that cannot start."""

    def __init__(self, lock: RLock, on_failure: Callable[[], None]) -> None:
        self._lock, self._on_failure = lock, on_failure
        self._idle: list[Worker] = []
        self._next_start = 0.0
        self.starting: list[Worker] = []

    def idle(self) -> list[Worker]:
        workers, self._idle = self._idle, []
        for worker in workers:
            self.put_back(worker)
        return self._idle

    def take(self) -> Worker:
        """The idle worker that was used last, whose caches are the warmest."""
        return self._idle.pop()

    def put_back(self, worker: Worker) -> None:
        if worker.is_alive():
            self._idle.append(worker)
        else:  # a large process takes a while to end, and nobody should wait for that
            Thread(target=worker.close, daemon=True).start()

    def top_up(self, wanted: int) -> None:
        """Starts a worker in the background, if fewer than `wanted` are idle or starting."""
        is_short = len(self.idle()) + len(self.starting) < wanted
        if is_short and len(self.starting) < _MOST_STARTING and time.monotonic() > self._next_start:
            try:
                self.starting.append(worker := Worker())
            except OSError:  # the system has no room for a process just now
                self._next_start = time.monotonic() + _RETRY_SECONDS
            else:
                Thread(target=self._await_start, args=[worker], daemon=True).start()

    def stop(self) -> None:
        for worker in self.starting + self._idle:
            worker.kill()
        while self._idle:
            self._idle.pop().close()

    def _await_start(self, worker: Worker) -> None:
        exit_code = worker.wait_until_ready()
        with self._lock:
            self.starting.remove(worker)
            if exit_code is None:
                self._idle.insert(0, worker)
            elif exit_code > 0:  # it was not killed, so the next one will fail too
                self._next_start = time.monotonic() + _RETRY_SECONDS
                logging.getLogger("leastwise").error("A worker cannot start: code %d", exit_code)
                self._on_failure()
