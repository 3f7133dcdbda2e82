"""The route of every endpoint that computes: it checks, receives, admits and replies."""

import asyncio
from collections.abc import Awaitable, Iterable
from inspect import cleandoc
from typing import Any, get_type_hints

from fastapi.routing import APIRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from ..budget import Budget
from ..errors import Problem
from ..model.arithmetic import compute
from ..settings import settings
from .endpoint import Endpoint
from .exchange import Received, respond
from .http import media
from .http.access import check_key
from .http.admission import ClientLeft, Inline, Ticket, TooLargeForInline
from .http.bodies import SMALL_BYTES, Upload, is_gzipped
from .http.observation import PROBLEM_CODE
from .http.replies import Reply, problem_reply

_PIECE_BYTES = 2**22


class ComputeRoute(APIRoute):
    """Reads and writes bodies itself, since FastAPI's usual way makes a Python float per cell."""

    def __init__(self, endpoint: Endpoint[Any, Any]) -> None:
        super().__init__(
            endpoint.path,
            lambda: None,
            methods=["POST"],
            summary=endpoint.summary,
            description=cleandoc(endpoint.compute.__doc__ or ""),
            operation_id=endpoint.path.strip("/"),
            response_model=get_type_hints(endpoint.answer)["return"],
            response_description="The result.",
            tags=["models"],
        )
        self.definition = endpoint
        self.app = self._serve

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        upload, ticket = Upload(receive, headers.get(b"content-length")), Ticket()
        try:
            try:
                reply = await self._reply(scope, headers, upload, ticket, receive)
            except Problem as problem:
                scope[PROBLEM_CODE], reply = problem.code, problem_reply(problem)
                ticket.release()
            await send(reply.start())
            body, *more = reply.pieces
            if upload.is_complete and not more and len(body) <= _PIECE_BYTES:
                await send({"type": "http.response.body", "body": body})
            else:
                await _send_in_pieces(reply.pieces, send, upload)
        except ClientLeft:
            pass
        finally:
            ticket.release()

    async def _reply(
        self,
        scope: Scope,
        headers: dict[bytes, bytes],
        upload: Upload,
        ticket: Ticket,
        receive: Receive,
    ) -> Reply:
        endpoint = self.definition
        check_key(headers.get(b"authorization", b""))
        content_type = headers.get(b"content-type", b"").decode("latin-1")
        given = media.body_type(content_type, endpoint.takes_json, endpoint.takes_files)
        wanted = media.negotiate(headers.get(b"accept", b"").decode("latin-1"), endpoint.offers)
        zipped = b"content-encoding" in headers and is_gzipped(headers[b"content-encoding"])
        body = await upload.read(ticket)
        received = Received(body, zipped, given, content_type, scope["query_string"], wanted)
        is_light = given == media.JSON and wanted in (media.JSON, media.TEXT) and not zipped
        if is_light and len(body) <= SMALL_BYTES:
            try:
                return compute(respond, endpoint, received, False, budget=Inline())
            except TooLargeForInline:
                pass

        def job(budget: Budget) -> Reply:
            return compute(respond, endpoint, received, True, budget=budget)

        return await ticket.run(job, len(body), receive)


class DirectDispatch:
    """Hands a POST straight to its route, which needs nothing from the layers in between.

    They would add a tenth to a small request. Anything else goes through them as usual.
    """

    def __init__(self, app: ASGIApp, routes: Iterable[ComputeRoute]) -> None:
        self._app, self._routes = app, {("POST", route.path): route for route in routes}

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if (route := self._routes.get((scope.get("method", ""), scope.get("path", "")))) is None:
            return self._app(scope, receive, send)
        scope["route"] = route
        return route.app(scope, receive, send)


async def _send_in_pieces(pieces: list[bytes], send: Send, upload: Upload) -> None:
    """A long answer stays under the request's share until the client has read it."""
    try:
        for piece in pieces:
            for start in range(0, len(piece), _PIECE_BYTES):
                body = piece[start : start + _PIECE_BYTES]
                async with asyncio.timeout(4 * settings().stall_seconds):
                    await send({"type": "http.response.body", "body": body, "more_body": True})
                await asyncio.sleep(0)  # a quick reader never makes the sending wait
    except TimeoutError:
        raise ClientLeft from None
    await upload.drain()
    await send({"type": "http.response.body"})
