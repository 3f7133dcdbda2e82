"""The API's routes. Each receives a body, and answers it on the event loop or through a worker."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import partial
from hmac import compare_digest
from inspect import cleandoc
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.routing import APIRoute
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import ClientDisconnect

from ..errors import Problem
from ..limits import PastAllowance, inline_allowance
from ..server.jobs import Job
from ..settings import settings
from . import media, openapi
from .bodies import JobResponse, ProblemResponse, StreamedRequest, receive_body, scheduler
from .catalog import ENDPOINTS
from .endpoint import Endpoint
from .exchange import Envelope, respond
from .observation import metrics_text
from .replies import Health, Reply, healthy

_INLINE_BYTES = 2**18  # A longer body or answer would hold up the event loop.
_CLIENT_LEFT = 499  # This is nginx's status for it.
_GRACE_SECONDS = 0.5  # Finishing a brief request for nobody costs less than starting a new worker.

_bearer = HTTPBearer(scheme_name="key", auto_error=False)


class _Route(APIRoute):
    """A route that answers a `Problem` with its document, unless the host has a handler for it."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle(request: Request) -> Response:
            try:
                return await handler(StreamedRequest(request.scope, request.receive))
            except ClientDisconnect:
                return Response(status_code=_CLIENT_LEFT)
            except Problem as problem:
                if Problem in request.app.exception_handlers:
                    raise
                return ProblemResponse(problem)

        return handle


async def _serve(endpoint: Endpoint[Any, Any], request: Request) -> Response:
    headers = {name: value.decode("latin-1") for name, value in request.scope["headers"]}
    content_type = headers.get(b"content-type", "")
    envelope = Envelope(
        path=endpoint.path,
        body_type=media.body_type(
            content_type, takes_json=endpoint.takes_json, takes_files=endpoint.takes_files
        ),
        answer_type=media.negotiate(headers.get(b"accept", ""), endpoint.offers),
        query=request.scope["query_string"].decode(errors="replace"),
        content_type=content_type,
        is_gzipped=media.is_gzipped(headers.get(b"content-encoding", "")),
    )
    job = Job(envelope, stated_bytes=int(headers.get(b"content-length", 0)))
    try:
        await receive_body(request, job)
        reply = _answer_on_loop(envelope, job)
        if reply is None:
            answer_headers = await _answer_in_worker(job, request)
        elif len(reply.body) <= _INLINE_BYTES:
            scheduler.release(job)
            return Response(reply.body, headers=reply.headers)
        else:
            job.answer.write(reply.body)
            answer_headers = reply.headers
    except BaseException:
        scheduler.release(job)
        raise
    job.enter("reply")
    scheduler.admit(job)
    return JobResponse(job, answer_headers)


def _answer_on_loop(envelope: Envelope, job: Job) -> Reply | None:
    """The reply to a plainly small request, whose time a worker would double. Otherwise None."""
    size = job.body.bytes_written + len(envelope.query)
    is_plain = envelope.body_type == media.JSON and envelope.answer_type in (media.JSON, media.TEXT)
    if not is_plain or envelope.is_gzipped or size > _INLINE_BYTES:
        return None
    body = job.body.take_all()
    try:
        return respond(envelope, body, inline_allowance(size))
    except PastAllowance:
        job.body.put_back(body)
        return None


async def _answer_in_worker(job: Job, request: Request) -> dict[str, str]:
    """Fills `job.answer` and returns its headers, unless the client leaves first."""
    scheduler.submit(job)
    work = asyncio.wrap_future(job.finished)
    # Otherwise asyncio would log the refusal of a client that has left, which may quote its data.
    work.add_done_callback(lambda _: work.exception())
    departure = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait((work, departure), return_when=asyncio.FIRST_COMPLETED)
        if not work.done():
            if job.may_be_brief and job.worker:
                await asyncio.wait([work], timeout=_GRACE_SECONDS)
            raise ClientDisconnect
        return work.result()
    finally:
        departure.cancel()


async def _check_key(
    sent: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)],
) -> None:
    key = settings().api_key
    token = sent.credentials.strip().encode("latin-1") if sent else b""
    if key and not compare_digest(token, key.get_secret_value().encode()):
        detail = "Send the API key in the header `Authorization: Bearer KEY`."
        raise Problem("unauthorized", detail, 401)


async def health() -> Health:
    """Answers while the server is up and has a worker, or can start one. It needs no API key."""
    scheduler.check_health()
    return healthy()


def metrics() -> Response:
    """Prometheus metrics, summed over the server's processes."""
    return Response(metrics_text(), media_type=CONTENT_TYPE_LATEST)


@asynccontextmanager
async def lifespan(_: object) -> AsyncIterator[None]:
    # glibc asks the system afresh for every large block until it has once freed a larger one. Doing
    # that here lets it reuse the memory of an upload's pieces, which saves a tenth of the time.
    bytes(2**23)
    scheduler.start()
    yield
    scheduler.stop()


def create_router() -> APIRouter:
    """The API as a router, for a host application to include."""
    router = APIRouter(lifespan=lifespan)
    add_routes(router)
    return router


def add_routes(router: APIRouter) -> None:
    add = partial(router.add_api_route, route_class_override=_Route)
    guard = [Depends(_check_key)] if settings().api_key else []
    for path, endpoint in ENDPOINTS.items():
        add(
            path,
            _operation(endpoint),
            methods=["POST"],
            summary=endpoint.summary,
            description=cleandoc(endpoint.compute.__doc__ or ""),
            operation_id=path.strip("/"),
            tags=["models"],
            dependencies=guard,
            response_model=endpoint.answer,
            responses=openapi.responses(endpoint),
            openapi_extra=openapi.request_forms(endpoint),
        )
    add(
        "/health",
        health,
        summary="Check health",
        operation_id="health",
        tags=["service"],
        responses=openapi.refusals(503),
    )
    add(
        "/metrics",
        metrics,
        summary="Read metrics",
        operation_id="metrics",
        tags=["service"],
        dependencies=guard,
        response_class=PlainTextResponse,
        responses=openapi.refusals(401),
    )


def _operation(endpoint: Endpoint[Any, Any]) -> Callable[..., Any]:
    """The function that FastAPI calls. It declares the body only for the sake of the schema."""
    schema = endpoint.request if endpoint.takes_json else bytes
    media_type = media.JSON if endpoint.takes_json else media.BYTES
    declared: Any = Annotated[schema, Body(media_type=media_type)]

    async def serve(request: Request, body: declared = None) -> Response:
        return await _serve(endpoint, request)

    return serve
