"""Uvicorn's HTTP connection, with the rules for what an ASGI application never gets to see."""

from asyncio import AbstractEventLoop, TimerHandle, Transport
from http import HTTPStatus
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..errors import Problem
from ..settings import settings

_MOST_HEAD_BYTES = 2**16 - 1  # The parser itself fails on an address that is any longer.
_READER_STALLS = 4  # A reader may pause this many times as long as a sender.
# A call meets a reset if it is sent just as the server closes an idle connection. Clients and
# proxies mostly close theirs after 5, 15, 30 or 60 s, so the server waits longer than those.
_LEAST_KEEP_ALIVE_SECONDS = 75


class _JoiningTransport:
    """A transport that sends together all that is written in one turn of the event loop.

    Uvicorn writes an answer's head and its body apart, which makes a small request a tenth slower.
    """

    def __init__(self, transport: Transport, loop: AbstractEventLoop) -> None:
        self._transport, self._loop = transport, loop
        self._pieces: list[bytes] = []
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        self.flush()  # Closing must come after what was written.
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
    """A connection that stays with HTTP/1.1 when a client offers to upgrade.

    It is closed if a request's head is too long or too slow, or if its reader has stopped.
    """

    _head_bytes = 0
    _is_refused = False
    _head_alarm: TimerHandle | None = None
    _reader_alarm: TimerHandle | None = None

    def connection_made(self, transport: Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(Transport, _JoiningTransport(transport, self.loop)))
        self.timeout_keep_alive = max(self.timeout_keep_alive, _LEAST_KEEP_ALIVE_SECONDS)
        self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for alarm in filter(None, (self._head_alarm, self._reader_alarm)):
            alarm.cancel()

    def eof_received(self) -> None:
        """A client may end its side and still read. The transport closes itself after this."""
        cast(_JoiningTransport, self.transport).flush()

    def data_received(self, data: bytes) -> None:
        if self._is_refused:
            return
        self._unset_keepalive_if_required()
        self._head_bytes += len(data)  # `on_body` resets this if the bytes prove to be a body.
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self._refuse()
        if self._head_bytes > _MOST_HEAD_BYTES and not self._is_refused:
            self._refuse()
        if self._is_between_requests():
            self._await_head()

    def _parse(self, data: bytes) -> None:
        """httptools stops at an offer to upgrade, so a new parser gets the request without it."""
        while True:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as offer:
                if self._should_upgrade():  # A host application has a use for WebSockets.
                    self.handle_websocket_upgrade()
                    return
                data = self._head_without_upgrade() + data[offer.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn

    def _head_without_upgrade(self) -> bytes:
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":  # It upgrades by its method, whatever its headers.
            raise httptools.HttpParserError
        lines = [b"%b %b HTTP/%b" % (method, self.url, version)]
        lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join([*lines, b"", b""])

    def on_headers_complete(self) -> None:
        self._head_bytes = len(self.url) + sum(len(name) + len(text) for name, text in self.headers)
        if self._head_bytes > _MOST_HEAD_BYTES:
            raise ValueError  # The parser turns this into an `HttpParserError`.
        self._head_bytes = 0
        if self._head_alarm:
            self._head_alarm.cancel()
            self._head_alarm = None
        if not self.parser.should_upgrade() or self._should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        seconds = _READER_STALLS * settings().stall_seconds
        self._reader_alarm = self.loop.call_later(seconds, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._reader_alarm:
            self._reader_alarm.cancel()

    def _refuse(self) -> None:
        from .replies import problem_reply  # This loads numpy, which must wait for BLAS's settings.

        self._is_refused = True
        if not self._is_between_requests():
            self.transport.close()
            return
        problem = Problem("bad_http", "The request is not valid HTTP.", 400)
        if self._head_bytes > _MOST_HEAD_BYTES:
            detail = "The address and headers are over 64 KiB. Send long options in a form."
            problem = Problem("headers_too_large", detail, 431)
        self.logger.warning(problem.detail)
        body, headers = problem_reply(problem)
        headers |= {"content-length": str(len(body)), "connection": "close"}
        lines = [f"HTTP/1.1 {problem.status} {HTTPStatus(problem.status).phrase}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        # It stays open until the alarm, or a client that is still sending would lose the answer.
        self.transport.write("\r\n".join([*lines, "", ""]).encode() + body)
        if self.transport.can_write_eof():
            self.transport.write_eof()

    def _is_between_requests(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _await_head(self) -> None:
        if self._head_alarm is None:
            self._head_alarm = self.loop.call_later(settings().stall_seconds, self.transport.close)
