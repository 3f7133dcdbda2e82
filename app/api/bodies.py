"""Receives bodies and sends answers, within their limits of size and time."""

import asyncio
import time
from contextlib import suppress

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from ..errors import Problem
from ..settings import settings, variable
from .exchange import check_body_size
from .replies import problem_reply
from .scheduler import scheduler
from .tickets import SMALL_BYTES, Ticket

PROBLEM_CODE = "leastwise.problem"

_BODY_ENDED = "leastwise.body_ended"
_LEAST_PIECE_BYTES = 2**12  # smaller pieces are joined, as each costs memory to keep
_PAUSE_SECONDS = 0.01
_DRAIN_SECONDS = 3


class StreamedRequest(Request):
    """FastAPI's first step is to parse the declared body, into a Python float for every cell.

    This tells it that there is none. The endpoint reads it, after the dependencies have agreed.
    """

    _was_asked = False

    async def body(self) -> bytes:
        if not self._was_asked:
            self._was_asked = True
            return b""
        body = await super().body()  # a host's dependency wants it
        self.scope[_BODY_ENDED] = True
        return body


async def receive_body(request: Request, ticket: Ticket) -> None:
    if _BODY_ENDED in request.scope:
        ticket.body.write(await request.body())
        check_body_size(ticket.memory)
        return
    check_body_size(stated := ticket.stated_bytes)
    next_check, passing = 0, None
    while True:
        ticket.body.write(await _next_piece(request, ticket))
        if (size := ticket.memory) > stated:
            check_body_size(size)
        if _BODY_ENDED in request.scope:
            break
        if size >= next_check:
            next_check = size + min(size, SMALL_BYTES)
            scheduler.admit(ticket)
            await _wait_for_room(ticket)
            if passing:
                await asyncio.wrap_future(passing)
            passing = scheduler.pass_on_early(ticket) if SMALL_BYTES < size < stated else None
    if passing:
        await asyncio.wrap_future(passing)


async def _next_piece(request: Request, ticket: Ticket) -> bytes:
    piece, limits = b"", settings()
    while len(piece) < _LEAST_PIECE_BYTES:
        if time.monotonic() - ticket.since > limits.deadline_seconds:
            raise _late(request, "deadline_seconds")
        try:
            async with asyncio.timeout(limits.stall_seconds):
                message = await request.receive()
        except TimeoutError:
            raise _late(request, "stall_seconds") from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        piece += message.get("body", b"")
        if not message.get("more_body"):
            request.scope[_BODY_ENDED] = True
            break
    return piece


async def _wait_for_room(ticket: Ticket) -> None:
    if not scheduler.may_receive(ticket):
        seconds_sending = time.monotonic() - ticket.since
        ticket.enter("paused")
        while not scheduler.may_receive(ticket):
            await asyncio.sleep(_PAUSE_SECONDS)
        ticket.enter("upload")
        ticket.since -= seconds_sending  # the pause does not count against the sender


def _late(request: Request, setting: str) -> Problem:
    request.scope[_BODY_ENDED] = True  # there is no point in waiting for the rest
    detail = f"The body did not arrive in {getattr(settings(), setting):g} s ({variable(setting)})."
    return Problem("upload_timeout", detail, 408)


class SpooledResponse(Response):
    """A long answer, which counts against the budget until its reader has taken it."""

    def __init__(self, ticket: Ticket, headers: dict[str, str]) -> None:
        super().__init__(headers=headers | {"content-length": str(ticket.answer.size)})
        self._ticket = ticket

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            with suppress(TimeoutError):
                async with asyncio.timeout(settings().deadline_seconds):
                    for piece in self._ticket.answer.pieces():
                        await send(_more(bytes(piece)))
                        await asyncio.sleep(0)  # a quick reader never makes the sending wait
                    await send({"type": "http.response.body"})
        finally:
            scheduler.release(self._ticket)
        if self.background:
            await self.background()


class ProblemResponse(Response):
    """A refusal. Closing on a client that is still sending would lose it this answer."""

    def __init__(self, problem: Problem) -> None:
        body, headers = problem_reply(problem)
        super().__init__(body, problem.status, headers)
        self._code = problem.code

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[PROBLEM_CODE] = self._code
        status = self.status_code
        await send({"type": "http.response.start", "status": status, "headers": self.raw_headers})
        await send(_more(bytes(self.body)))
        until, has_more = time.monotonic() + settings().deadline_seconds, _BODY_ENDED not in scope
        with suppress(TimeoutError):
            while has_more and time.monotonic() < until:
                async with asyncio.timeout(_DRAIN_SECONDS):
                    has_more = (await receive()).get("more_body", False)
        await send({"type": "http.response.body"})


def _more(body: bytes) -> Message:
    return {"type": "http.response.body", "body": body, "more_body": True}
