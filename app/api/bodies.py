"""Receives bodies and sends answers, within their limits of size, time and memory."""

import asyncio
import time
from contextlib import suppress

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from ..errors import Problem
from ..server.jobs import SMALL_BYTES, Job
from ..server.scheduler import Scheduler
from ..settings import settings, variable
from .exchange import check_body_size
from .replies import problem_reply

# These are keys of a request's ASGI scope.
PROBLEM_CODE = "leastwise.problem"
_BODY_ENDED = "leastwise.body_ended"

_LEAST_PIECE_BYTES = 2**12  # Smaller pieces are joined, as each costs memory to keep.
_PAUSE_SECONDS = 0.01
_DRAIN_SECONDS = 3  # A refused client that is silent for so long has stopped sending.

scheduler = Scheduler(program=f"{__package__}.work")


class StreamedRequest(Request):
    """A request whose body the endpoint reads itself, after the dependencies have agreed.

    FastAPI's first step is to parse the declared body, into a Python float for every cell. So the
    first call of `body` says that there is none. A later one comes from a host's dependency.
    """

    _was_asked = False

    async def body(self) -> bytes:
        if not self._was_asked:
            self._was_asked = True
            return b""
        body = await super().body()
        self.scope[_BODY_ENDED] = True
        return body


async def receive_body(request: Request, job: Job) -> None:
    """Fills `job.body`. A body that comes in one piece never meets the scheduler."""
    if _BODY_ENDED in request.scope:
        job.body.write(await request.body())
        check_body_size(job.body.size)
        return
    check_body_size(job.stated_bytes)
    next_check_bytes = 0
    while True:
        job.body.write(await _next_piece(request, job))
        received = job.body.bytes_written
        if received > job.stated_bytes:
            check_body_size(received)
        if _BODY_ENDED in request.scope:
            break
        if received >= next_check_bytes:
            next_check_bytes = received + min(received, SMALL_BYTES)
            await _wait_for_room(job)
    if not received and any(name == b"upgrade" for name, _ in request.scope["headers"]):
        detail = "No body came with the offer to upgrade. Send the request as plain HTTP/1.1."
        raise Problem("bad_http", detail, 400)  # Uvicorn's own connection drops such a body.


async def _next_piece(request: Request, job: Job) -> bytes:
    piece, limits = b"", settings()
    while len(piece) < _LEAST_PIECE_BYTES:
        if job.seconds_in_stage > limits.deadline_seconds:
            raise _upload_timeout(request, "deadline_seconds")
        try:
            async with asyncio.timeout(limits.stall_seconds):
                message = await request.receive()
        except TimeoutError:
            raise _upload_timeout(request, "stall_seconds") from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        piece += message.get("body", b"")
        if not message.get("more_body"):
            request.scope[_BODY_ENDED] = True
            break
    return piece


async def _wait_for_room(job: Job) -> None:
    if scheduler.may_receive(job):
        return
    seconds_sending = job.seconds_in_stage
    job.enter("paused")
    while not scheduler.may_receive(job):
        await asyncio.sleep(_PAUSE_SECONDS)
    job.enter("upload")
    job.stage_began -= seconds_sending  # Only the pause is not counted against the sender.


def _upload_timeout(request: Request, setting: str) -> Problem:
    request.scope[_BODY_ENDED] = True  # There is no point in waiting for the rest.
    detail = f"The body did not arrive in {getattr(settings(), setting):g} s ({variable(setting)})."
    return Problem("upload_timeout", detail, 408)


class JobResponse(Response):
    """A job's answer, which counts against the budget until its reader has taken it."""

    def __init__(self, job: Job, headers: dict[str, str]) -> None:
        super().__init__(headers=headers | {"content-length": str(job.answer.size)})
        self._job, self._answer = job, job.answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            with suppress(TimeoutError):
                async with asyncio.timeout(settings().deadline_seconds):
                    for piece in self._answer.take(self._answer.size):
                        await send(_piece_message(piece))
                        await asyncio.sleep(0)  # A quick reader would otherwise hold the loop.
                    await send({"type": "http.response.body"})
        finally:
            scheduler.release(self._job)
        if self.background:
            await self.background()


class ProblemResponse(Response):
    """A refusal. It reads the rest of the body, or a client that is sending would never see it."""

    def __init__(self, problem: Problem) -> None:
        body, headers = problem_reply(problem)
        super().__init__(body, problem.status, headers)
        self._code = problem.code

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[PROBLEM_CODE] = self._code
        status = self.status_code
        await send({"type": "http.response.start", "status": status, "headers": self.raw_headers})
        await send(_piece_message(bytes(self.body)))
        deadline = time.monotonic() + settings().deadline_seconds
        has_more = _BODY_ENDED not in scope
        with suppress(TimeoutError):
            while has_more and time.monotonic() < deadline:
                async with asyncio.timeout(_DRAIN_SECONDS):
                    has_more = (await receive()).get("more_body", False)
        await send({"type": "http.response.body"})


def _piece_message(piece: bytes) -> Message:
    return {"type": "http.response.body", "body": piece, "more_body": True}
