"""Uvicorn's HTTP connection, with limits on what the application never gets to see."""

from asyncio import AbstractEventLoop, TimerHandle, Transport
from http import HTTPStatus
from itertools import chain
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..errors import Problem
from ..settings import settings

_MOST_HEAD_BYTES = 2**16 - 1  # the parser itself fails on an address that is any longer
_READER_STALLS = 4  # a reader may pause this many times as long as a sender


class _Gathering:
    """A transport that sends together all that is written in one turn of the event loop.

    Uvicorn writes an answer's head and its body apart, which would make two packets of one.
    """

    def __init__(self, transport: Transport, loop: AbstractEventLoop) -> None:
        self._transport, self._loop = transport, loop
        self._pieces: list[bytes] = []
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        self.flush()  # so that closing comes after what was written
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._pieces:
            self._loop.call_soon(self.flush)
        self._pieces.append(data)

    def flush(self) -> None:
        pieces, self._pieces = self._pieces, []
        if pieces and not self.is_closing():
            self._transport.write(b"".join(pieces))


class Connection(HttpToolsProtocol):
    """It is closed if a request's head is too long or too slow, or if its reader has stopped."""

    _head_bytes = 0
    _is_refused = False
    _head_alarm: TimerHandle | None = None
    _reader_alarm: TimerHandle | None = None

    def connection_made(self, transport: Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(Transport, _Gathering(transport, self.loop)))
        self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for alarm in filter(None, (self._head_alarm, self._reader_alarm)):
            alarm.cancel()

    def eof_received(self) -> None:
        """A client may end its side and still read. The transport closes itself after this."""
        cast(_Gathering, self.transport).flush()

    def data_received(self, data: bytes) -> None:
        if self._is_refused:
            return
        self._head_bytes += len(data)  # `on_body` resets this if the bytes prove to be a body
        super().data_received(data)
        if self._head_bytes > _MOST_HEAD_BYTES and not self._is_refused:
            self.send_400_response("")
        if self._is_between_requests():
            self._await_head()

    def on_headers_complete(self) -> None:
        self._head_bytes = sum(map(len, chain(*self.headers)), len(self.url))
        if self._head_bytes > _MOST_HEAD_BYTES:
            raise ValueError  # the parser stops, and `send_400_response` follows
        super().on_headers_complete()
        self._head_bytes = 0
        if self._head_alarm:
            self._head_alarm.cancel()
            self._head_alarm = None

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def send_400_response(self, msg: str) -> None:
        from .replies import problem_reply  # late, so that numpy loads after BLAS is set up

        self._is_refused = True
        if not self._is_between_requests():
            self.transport.close()
            return
        problem = Problem("bad_http", "The request is not valid HTTP.", 400)
        if self._head_bytes > _MOST_HEAD_BYTES:
            detail = "The address and headers are over 64 KiB. Send long options in a form."
            problem = Problem("headers_too_large", detail, 431)
        body, headers = problem_reply(problem)
        headers |= {"content-length": str(len(body)), "connection": "close"}
        lines = [f"HTTP/1.1 {problem.status} {HTTPStatus(problem.status).phrase}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        # It stays open until the alarm, or a client that is still sending would lose the answer.
        self.transport.write("\r\n".join([*lines, "", ""]).encode() + body)
        if self.transport.can_write_eof():
            self.transport.write_eof()

    def pause_writing(self) -> None:
        super().pause_writing()
        seconds = _READER_STALLS * settings().stall_seconds
        self._reader_alarm = self.loop.call_later(seconds, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._reader_alarm:
            self._reader_alarm.cancel()

    def _is_between_requests(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _await_head(self) -> None:
        if self._head_alarm is None:
            self._head_alarm = self.loop.call_later(settings().stall_seconds, self.transport.close)
