"""What one request holds in the server: its bytes, its worker and its place in line."""

import mmap
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from ..errors import Problem
from ..settings import settings, variable

if TYPE_CHECKING:
    from .worker import Worker

_PIECE_BYTES = 2**20
_PLAIN_BYTES = 2**21  # past this, a spool maps memory of its own
_BLOCK_BYTES = 2**24
_PROMPT_BYTES_PER_SECOND = 20e6


class Spool:
    """A body or an answer in the server's memory, which goes back to the system as it is sent."""

    def __init__(self) -> None:
        self.size = 0
        self._pieces: deque[memoryview] = deque()
        self._spare = memoryview(b"")

    def write(self, data: bytes) -> None:
        if self.size > _PLAIN_BYTES:
            self._extend(len(data))[:] = data
        else:
            self._pieces.append(memoryview(data))
            self.size += len(data)

    def read_from(self, stream: Any, size: int) -> None:
        for start in range(0, size, _PIECE_BYTES):
            piece = self._extend(min(_PIECE_BYTES, size - start))
            if stream.readinto(piece) < len(piece):
                raise EOFError

    def pieces(self, keep: bool = False) -> Iterator[memoryview]:
        if keep:
            yield from self._pieces
            return
        self._spare = memoryview(b"")
        while self._pieces:
            yield self._pieces[0]
            self.size -= len(self._pieces.popleft())

    def _extend(self, size: int) -> memoryview:
        if self.size + size <= _PLAIN_BYTES:
            self._spare = memoryview(bytearray(size))
        elif size > len(self._spare):
            block = mmap.mmap(-1, max(size, _BLOCK_BYTES), access=mmap.ACCESS_COPY)
            with suppress(AttributeError, OSError):  # only Linux has huge pages
                block.madvise(mmap.MADV_HUGEPAGE)
            self._spare = memoryview(block)
        piece, self._spare = self._spare[:size], self._spare[size:]
        self._pieces.append(piece)
        self.size += size
        return piece


@dataclass(eq=False)
class Ticket:
    """What one request holds, from the first byte of its body to the last of its answer."""

    stated_bytes: int
    body: Spool = field(default_factory=Spool)
    answer: Spool = field(default_factory=Spool)
    stage: Literal["upload", "paused", "queue", "work", "reply"] = "upload"
    since: float = field(default_factory=time.monotonic)
    """When the stage began."""
    may_be_brief: bool = False
    is_brief: bool = False
    must_run_alone: bool = False
    can_restart: bool = False
    worker: "Worker | None" = None
    """It has one while it works, and may be lent one during its upload."""
    worker_bytes: int = 0
    refusal: Problem | None = None

    @property
    def memory(self) -> int:
        return self.body.size + self.worker_bytes + self.answer.size

    def enter(self, stage: Literal["queue", "work", "reply"]) -> None:
        self.stage, self.since = stage, time.monotonic()

    def is_advancing(self) -> bool:
        """False for a slow sender, for whom nobody waits, and for a reader."""
        if self.stage == "upload":
            return self.memory > (time.monotonic() - self.since) * _PROMPT_BYTES_PER_SECOND
        return self.stage != "reply"


def busy() -> Problem:
    return Problem("busy", "The service is at capacity. Send the request again shortly.", 503)


def over_budget() -> Problem:
    budget = f"{settings().memory_budget_bytes:,} bytes ({variable('memory_budget_bytes')})"
    return Problem("over_limit", f"The request needs more memory than the budget of {budget}.")
