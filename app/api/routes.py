"""The API as a router, for the service or for a host application to include."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from hmac import compare_digest
from inspect import cleandoc
from typing import Annotated, Any, Literal, get_type_hints

from fastapi import APIRouter, Body, Depends, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.routing import APIRoute
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import ClientDisconnect

from .. import __version__
from ..errors import Problem
from ..limits import PastAllowance, inline_allowance
from ..settings import settings
from . import media, openapi
from .bodies import ProblemResponse, SpooledResponse, StreamedRequest, receive_body
from .catalog import ENDPOINTS
from .endpoint import Endpoint
from .exchange import Envelope, respond
from .fields.base import Answer, Warnings
from .observation import metrics_text
from .pool import SMALL_BYTES, Ticket, pool
from .worker import Spool

_INLINE_BYTES = 2**18
_CLIENT_LEFT = 499

# A request has a thread while it waits for a worker, and while it works.
_threads = ThreadPoolExecutor(settings().queue_length + 32, thread_name_prefix="request")
_bearer = HTTPBearer(scheme_name="key", auto_error=False)


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle(request: Request) -> Response:
            try:
                return await handler(StreamedRequest(request))
            except ClientDisconnect:
                return Response(status_code=_CLIENT_LEFT)
            except Problem as problem:
                if Problem in request.app.exception_handlers:  # a host answers in its own way
                    raise
                return ProblemResponse(problem)

        return handle


async def _serve(endpoint: Endpoint[Any, Any], request: Request) -> Response:
    headers = {name: value.decode("latin-1") for name, value in request.scope["headers"]}
    content_type = headers.get(b"content-type", "")
    envelope = Envelope(
        endpoint.path,
        media.body_type(content_type, endpoint.takes_json, endpoint.takes_files),
        media.negotiate(headers.get(b"accept", ""), endpoint.offers),
        request.scope["query_string"].decode(errors="replace"),
        content_type,
        media.is_gzipped(headers.get(b"content-encoding", "")),
    )
    ticket = Ticket(int(headers.get(b"content-length", 0)))
    try:
        await receive_body(request, ticket)
        answer_headers = _inline(envelope, ticket) or await _in_worker(envelope, ticket, request)
    except BaseException:
        pool.release(ticket)
        raise
    if ticket.answer.size <= _INLINE_BYTES:
        answer = b"".join(ticket.answer.pieces())
        pool.release(ticket)
        return Response(answer, headers=answer_headers)
    ticket.body = Spool()
    ticket.enter("reply")
    pool.admit(ticket)
    return SpooledResponse(ticket, answer_headers)


def _inline(envelope: Envelope, ticket: Ticket) -> dict[str, str] | None:
    """Answers a plainly small request on the event loop, since a worker would double its time."""
    if (
        envelope.body_type == media.JSON
        and envelope.answer_type in (media.JSON, media.TEXT)
        and not envelope.is_gzipped
        and (size := ticket.body.size + len(envelope.query)) <= _INLINE_BYTES
    ):
        body = b"".join(ticket.body.pieces(keep=True))
        with suppress(PastAllowance):
            reply = respond(envelope, body, inline_allowance(size))
            ticket.answer.write(reply.body)
            return reply.headers
    return None


async def _in_worker(envelope: Envelope, ticket: Ticket, request: Request) -> dict[str, str]:
    ticket.may_be_brief = ticket.body.size <= SMALL_BYTES
    ticket.enter("queue")
    pool.admit(ticket)
    work = asyncio.wrap_future(_threads.submit(pool.run, ticket, envelope))
    departure = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait((work, departure), return_when=asyncio.FIRST_COMPLETED)
        if not work.done():
            raise ClientDisconnect
        return work.result()
    finally:
        work.cancel()
        departure.cancel()


async def _check_key(
    sent: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)],
) -> None:
    key = settings().api_key
    token = sent.credentials.strip().encode("latin-1") if sent else b""
    if key and not compare_digest(token, key.get_secret_value().encode()):
        detail = "Send the API key in the header `Authorization: Bearer KEY`."
        raise Problem("unauthorized", detail, 401)


@asynccontextmanager
async def _lifespan(_: object) -> AsyncIterator[None]:
    pool.start()
    yield
    pool.stop()


router = APIRouter(route_class=_Route, lifespan=_lifespan)
_GUARD = [Depends(_check_key)] if settings().api_key else []


def _add_route(endpoint: Endpoint[Any, Any]) -> None:
    # An endpoint that takes only files has its options described in `openapi_extra` alone.
    schema, form = (endpoint.request, media.JSON) if endpoint.takes_json else (str, media.CSV)
    declared: Any = Annotated[schema, Body(media_type=form)]

    async def serve(request: Request, body: declared = None) -> Response:
        return await _serve(endpoint, request)

    router.post(
        endpoint.path,
        summary=endpoint.summary,
        description=cleandoc(endpoint.compute.__doc__ or ""),
        operation_id=endpoint.path.strip("/"),
        tags=["models"],
        dependencies=_GUARD,
        response_model=get_type_hints(endpoint.answer)["return"],
        response_description="The result.",
        responses=openapi.responses(endpoint),
        openapi_extra=openapi.request_forms(endpoint),
    )(serve)


for _endpoint in ENDPOINTS.values():
    _add_route(_endpoint)


class Health(Answer):
    """The service is up."""

    status: Literal["ok"]
    """Always `ok`."""
    version: str
    """The version of Leastwise."""
    warnings: Warnings


@router.get("/health", summary="Check health", operation_id="health", tags=["service"])
async def health() -> Health:
    """Answers while the server is up. It needs no API key."""
    return Health(status="ok", version=__version__, warnings=[])


@router.get(
    "/metrics",
    summary="Read metrics",
    operation_id="metrics",
    tags=["service"],
    dependencies=_GUARD,
    response_class=PlainTextResponse,
    responses=openapi.refusals(401),
)
def metrics() -> Response:
    """Prometheus metrics, summed over the server's processes."""
    return Response(metrics_text(), media_type=CONTENT_TYPE_LATEST)
