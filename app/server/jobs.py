"""What a request holds in the server, and the rules that keep all of them within the budget.

Memory is measured, never estimated. A job is too large only by what it takes itself. When jobs fit
alone but not together, uploads pause, and as a last resort the latest job gets a 503.
"""

import time
from collections.abc import Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Literal

from ..errors import Problem
from ..settings import settings, variable
from .worker import Headers, Worker

Stage = Literal["upload", "paused", "queue", "work", "reply"]

SMALL_BYTES = 2**20
"""A body up to this size may be a brief request, and is received even when large ones must wait."""

# These are shares of the memory budget.
MOST_FOR_ONE_JOB = 0.85
MOST_FOR_ALL_JOBS = 0.95  # The rest is for what workers can take between two measurements.
MOST_LEFT_IN_A_WORKER = 1 - MOST_FOR_ONE_JOB
NEGLIGIBLE = 0.05  # Less than this is not worth waiting for, or ending a worker for.
_KEPT_FOR_WORK = 0.25  # Uploads leave this much free, and the bodies that wait take no more.

_FAST_SENDER_BYTES_PER_SECOND = 20e6


class Buffer:
    """A body or an answer in pieces, each freed as it is taken. Two threads may share it."""

    def __init__(self) -> None:
        self._pieces: SimpleQueue[bytes | None] = SimpleQueue()
        self.bytes_written = self._bytes_taken = 0

    @property
    def size(self) -> int:
        return self.bytes_written - self._bytes_taken

    def write(self, piece: bytes) -> None:
        self.bytes_written += len(piece)
        self._pieces.put(piece)

    def take(self, size: int) -> Iterator[bytes]:
        """The next `size` bytes, waiting for any that are not yet written."""
        while size > 0:
            piece = self._pieces.get()
            if piece is None:
                raise EOFError
            yield piece[:size]
            size -= len(piece)
            self._bytes_taken += len(piece)

    def take_all(self) -> bytes:
        return b"".join(self.take(self.size))

    def put_back(self, content: bytes) -> None:
        """Undoes `take_all`, for a request that must start again elsewhere."""
        self._bytes_taken -= len(content)
        self._pieces.put(content)

    def abandon(self) -> None:
        """Makes `take` raise `EOFError` rather than wait."""
        self._pieces.put(None)


class Job:
    """One request, from the first byte of its body to the last of its answer."""

    stage: Stage = "upload"
    may_be_brief = False
    """Whether its body is small, and it has not outgrown the limits for brief requests."""
    is_brief = False
    """Whether it works under those limits, and so takes no lane."""
    is_streamed = False
    """Whether its body goes to a worker as it arrives."""
    worker: Worker | None = None
    worker_bytes = 0
    leftover_bytes = 0
    """The part of `worker_bytes` that earlier jobs had left in the worker."""
    finished: Future[Headers]
    """Ends with the answer's headers, or with the refusal. It exists once the job is admitted."""

    def __init__(self, envelope: Any, stated_bytes: int) -> None:
        """`envelope` is a named tuple for the worker. `stated_bytes` is 0 if no size was stated."""
        self.envelope, self.stated_bytes = envelope, stated_bytes
        self.body, self.answer = Buffer(), Buffer()
        self.stage_began = time.monotonic()

    @property
    def memory(self) -> int:
        return self.body.size + self.worker_bytes + self.answer.size

    @property
    def expected_bytes(self) -> int:
        """The size that its body will have when all of it has arrived."""
        return max(self.body.bytes_written, self.stated_bytes)

    @property
    def seconds_in_stage(self) -> float:
        return time.monotonic() - self.stage_began

    def enter(self, stage: Stage) -> None:
        self.stage, self.stage_began = stage, time.monotonic()

    def refuse(self, error: Exception) -> None:
        """Stops any work on it. The first reason that is given stands."""
        if self.worker:
            self.worker.kill()
            self.body.abandon()
        if not self.finished.done():
            self.finished.set_exception(error)

    def has_slow_sender(self) -> bool:
        fast_sender_bytes = self.seconds_in_stage * _FAST_SENDER_BYTES_PER_SECOND
        return self.stage == "upload" and self.body.bytes_written < fast_sender_bytes


def exceeds(size: int, share: float) -> bool:
    """Whether so many bytes are more than that share of the memory budget."""
    return size > share * settings().memory_budget_bytes


def over_budget() -> Problem:
    budget = f"{settings().memory_budget_bytes:,} bytes ({variable('memory_budget_bytes')})"
    return Problem("over_limit", f"The request needs more memory than the budget of {budget}.")


def has_room_to_upload(job: Job, jobs: list[Job]) -> bool:
    """Whether to read more of a job's body now. What is left unread waits with its sender."""
    used = sum(admitted.memory for admitted in jobs)
    if job.body.bytes_written <= SMALL_BYTES:
        return not exceeds(used, 1)
    bytes_ahead = sum(
        earlier.expected_bytes
        for earlier in jobs[: jobs.index(job)]
        if earlier.stage in ("upload", "paused", "queue")
        and earlier.body.bytes_written > SMALL_BYTES
        and not earlier.has_slow_sender()
    )
    if bytes_ahead and exceeds(bytes_ahead + job.expected_bytes, _KEPT_FOR_WORK):
        return False
    is_alone = not exceeds(used - job.memory, NEGLIGIBLE)
    return is_alone or not exceeds(used, 1 - _KEPT_FOR_WORK)
