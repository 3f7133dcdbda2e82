"""Receives a body within its limits of size and time."""

import asyncio
import gzip
import io
import time
import zlib
from collections.abc import Awaitable
from contextlib import suppress

from starlette.types import Message, Receive

from ...budget import claim
from ...errors import Problem, enforce_limit
from ...settings import settings, variable
from .admission import ClientLeft, Ticket
from .buffers import LARGE_BYTES, enlarged

SMALL_BYTES = 2**18

_MEMORY_PER_BYTE = 4.5  # the body, what the parser holds, and the columns
_PROMPT_BYTES_PER_SECOND = 2**20
_EARNEST_SHARE = 1 / 16
_GRACE_SECONDS = 1
_LATE = "late"
_PIECE_BYTES = 2**20


class Upload:
    def __init__(self, receive: Receive, stated_length: bytes | None) -> None:
        self._receive = receive
        self._stated = int(stated_length or 0)
        self.is_complete = False

    async def read(self, ticket: Ticket) -> bytes:
        if self._stated > settings().max_body_bytes:
            _check_size(self._stated)
        first = b""
        if self._stated <= SMALL_BYTES:
            first = await self._next(settings().stall_seconds)
            if self.is_complete and len(first) <= min(SMALL_BYTES, settings().max_body_bytes):
                return first
        return await self._read_rest(first, ticket)

    async def drain(self) -> None:
        """Discards the rest. Closing on a client that is still sending would lose it the answer."""
        until = time.monotonic() + settings().deadline_seconds
        with suppress(ClientLeft, Problem):
            while not self.is_complete and time.monotonic() < until:
                await self._next(min(settings().stall_seconds, 3 * _GRACE_SECONDS))

    async def _read_rest(self, first: bytes, ticket: Ticket) -> bytes:
        limits, buffer = settings(), io.BytesIO()
        _check_size(buffer.write(first))
        started = heard = time.monotonic()
        tick = min(_GRACE_SECONDS, limits.stall_seconds)
        while not self.is_complete:
            if piece := await self._next(tick, is_patient=True):
                _check_size(buffer.tell() + len(piece))
                buffer.write(piece)
                heard = time.monotonic()
            now = time.monotonic()
            if now - heard >= limits.stall_seconds or now - started > limits.deadline_seconds:
                raise self._timed_out("deadline_seconds" if piece else "stall_seconds")
            if (share := int(self._share(buffer.tell(), now - started))) != ticket.memory:
                await ticket.reserve(share)
            if share > self._stated > max(len(buffer.getbuffer()), LARGE_BYTES):
                buffer = enlarged(buffer, self._stated)
            queued = time.monotonic() - now  # the sender is not to blame for that
            started, heard = started + queued, heard + queued
        return buffer.getvalue()

    def _share(self, received: int, seconds: float) -> float:
        """Room for the whole job is set aside only for a sender that is keeping its promise."""
        if self.is_complete:
            return _MEMORY_PER_BYTE * received if received > SMALL_BYTES else 0
        is_prompt = received > (seconds - _GRACE_SECONDS) * _PROMPT_BYTES_PER_SECOND
        if is_prompt and self._stated and received > _EARNEST_SHARE * self._stated:
            return _MEMORY_PER_BYTE * self._stated
        return received

    async def _next(self, seconds: float, is_patient: bool = False) -> bytes:
        message = await _unless_late(self._receive(), seconds)
        if message is None:
            if is_patient:
                return b""
            raise self._timed_out("stall_seconds")
        self.is_complete = not message.get("more_body", False)
        if message["type"] == "http.disconnect":
            raise ClientLeft
        return bytes(message.get("body", b""))

    def _timed_out(self, setting: str) -> Problem:
        self.is_complete = True  # there is no point in waiting for the rest
        detail = (
            f"The body did not arrive in {getattr(settings(), setting):g} s ({variable(setting)})."
        )
        return Problem("upload_timeout", detail, 408)


async def _unless_late(receiving: Awaitable[Message], seconds: float) -> Message | None:
    """As `asyncio.timeout`, which alone would add 4% to a small request."""
    task = asyncio.current_task()
    assert task is not None
    alarm = task.get_loop().call_later(seconds, task.cancel, _LATE)
    try:
        return await receiving
    except asyncio.CancelledError as cancellation:
        if cancellation.args != (_LATE,) or task.uncancel():
            raise
        return None
    finally:
        alarm.cancel()


def is_gzipped(content_encoding: bytes) -> bool:
    encoding = content_encoding.strip().lower()
    if encoding not in (b"", b"identity", b"gzip", b"x-gzip"):
        raise Problem("unsupported_media_type", "Content-Encoding may be gzip or identity.", 415)
    return encoding.endswith(b"gzip")


def gunzip(body: bytes) -> bytes:
    buffer = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(body)) as stream:
            while piece := stream.read(_PIECE_BYTES):
                _check_size(buffer.tell() + len(piece))
                claim(memory=len(piece))
                buffer.write(piece)
    except (OSError, EOFError, zlib.error):
        raise Problem("bad_gzip", "The body is not valid gzip, or is cut short.", 400) from None
    return buffer.getvalue()


def _check_size(size: int) -> None:
    enforce_limit(
        "max_body_bytes", size, "Bytes in the body after any decompression, at least", 413
    )
