"""A supply of worker processes: it starts them, keeps the idle ones, and clears away the dead."""

import logging
import time
from threading import RLock, Thread

from .worker import CannotStart, Worker

_FAILURES_TO_GIVE_UP = 3  # Fewer could be bad luck, such as a kill that met a starting worker.
_RETRY_SECONDS = 5


class Pool:
    """Workers that run the module `program`. The methods are called with `lock` held."""

    def __init__(self, program: str, lock: RLock) -> None:
        self._program, self._lock = program, lock
        self._idle: list[Worker] = []
        self._failures_in_a_row = 0
        self._last_failure_time = 0.0
        self.starting: Worker | None = None

    @property
    def has_given_up(self) -> bool:
        """Whether so many starts have failed that the next will probably fail too."""
        return self._failures_in_a_row >= _FAILURES_TO_GIVE_UP

    def idle(self) -> list[Worker]:
        """The idle workers that are alive, with the most recently used last."""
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
        else:  # A large process takes a while to end, and nobody should wait for that.
            Thread(target=worker.close, daemon=True).start()

    def top_up(self, wanted: int) -> None:
        """Starts a worker in the background, if fewer than `wanted` are idle.

        They start one at a time, so that the first is ready sooner.
        """
        is_too_soon = time.monotonic() < self._last_failure_time + _RETRY_SECONDS
        if self.starting or len(self.idle()) >= wanted or (self.has_given_up and is_too_soon):
            return
        try:
            worker = Worker(self._program)
        except OSError as error:
            self._note_failure(error)
        else:
            self.starting = worker
            Thread(target=self._await_start, args=[worker], daemon=True).start()

    def stop(self) -> None:
        for worker in filter(None, [self.starting, *self._idle]):
            worker.kill()
        self.starting = None
        while self._idle:
            self._idle.pop().close()

    def _await_start(self, worker: Worker) -> None:
        failure = None
        try:
            worker.wait_until_ready()
        except CannotStart as error:
            failure = error
        with self._lock:
            if worker is not self.starting:  # The pool was stopped meanwhile.
                worker.close()
                return
            self.starting = None
            if failure:
                self._note_failure(failure)
            else:
                self._failures_in_a_row = 0
                self._idle.insert(0, worker)

    def _note_failure(self, cause: Exception) -> None:
        self._failures_in_a_row += 1
        self._last_failure_time = time.monotonic()
        logging.getLogger("leastwise").error("A worker cannot start. %s", cause)
