"""What one request holds in the server: its bytes, its worker and its place in line."""

import mmap
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

from .exchange import Envelope

if TYPE_CHECKING:
    from .worker import Worker

Stage = Literal["upload", "paused", "queue", "work", "reply"]

SMALL_BYTES = 2**20
"""A body up to this size may be brief work, and is received even when large ones must wait."""

_PIECE_BYTES = 2**20
_PLAIN_BYTES = 2**21  # past this a spool maps its own memory, as an allocator may not return it
_BLOCK_BYTES = 2**24
_PROMPT_BYTES_PER_SECOND = 20e6


class Spool:
    """A body or an answer in the server's memory, which goes back to the system as it is sent."""

    size = 0
    _spare = memoryview(b"")

    def __init__(self) -> None:
        self._pieces: deque[memoryview] = deque()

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
            yield (piece := self._pieces.popleft())
            self.size -= len(piece)

    def clear(self) -> None:
        self.size, self._pieces, self._spare = 0, deque(), memoryview(b"")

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


class Ticket:
    """What one request holds, from the first byte of its body to the last of its answer."""

    stage: Stage = "upload"
    may_be_brief = False
    """Its body is small, and it has not outgrown the limits for brief work."""
    is_brief = False
    """It works under those limits, outside the lanes."""
    can_restart = False
    """Its body is kept while it works."""
    must_run_alone = False
    """It has been stopped because memory was full."""
    worker: "Worker | None" = None
    worker_bytes = 0
    inherited_bytes = 0
    """What earlier requests had left in the worker."""
    outcome: Future[dict[str, str]]
    """Once it is admitted: the answer's headers, or the refusal."""

    def __init__(self, envelope: Envelope, stated_bytes: int) -> None:
        """`stated_bytes` is its Content-Length, or 0 if it has none."""
        self.envelope, self.stated_bytes = envelope, stated_bytes
        self.body, self.answer = Spool(), Spool()
        self.since = time.monotonic()  # when the stage began

    @property
    def memory(self) -> int:
        return self.body.size + self.worker_bytes + self.answer.size

    @property
    def own_bytes(self) -> int:
        """What it would hold at work if the server had no other requests."""
        return self.memory - self.inherited_bytes - (self.body.size if self.can_restart else 0)

    @property
    def expected_bytes(self) -> int:
        """What it will hold once its body has arrived."""
        return max(self.memory, self.stated_bytes)

    def enter(self, stage: Stage) -> None:
        self.stage, self.since = stage, time.monotonic()

    def refuse(self, error: Exception) -> None:
        """Stops any work on it. The first reason that is given stands."""
        if self.worker:
            self.worker.kill()
        if not self.outcome.done():
            self.outcome.set_exception(error)

    def is_worth_waiting_for(self) -> bool:
        """Nobody waits for a slow sender, or for a reader."""
        if self.stage == "upload":
            return self.memory > (time.monotonic() - self.since) * _PROMPT_BYTES_PER_SECOND
        return self.stage != "reply"
