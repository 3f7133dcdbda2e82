"""The ASGI application: `uvicorn app.main:app`."""

from functools import cache, partial
from http import HTTPStatus
from logging.config import dictConfig
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from . import __version__, logs
from .api.endpoint import Endpoint
from .api.endpoints import (
    columns,
    compare,
    fit,
    hypotheses,
    merge,
    posterior,
    power,
    predict,
    simulate,
    ttest,
)
from .api.http.observation import PROBLEM_CODE, Observer
from .api.http.replies import problem_reply
from .api.openapi import build_openapi
from .api.pages import add_pages
from .api.route import ComputeRoute, DirectDispatch
from .api.service import add_service_routes
from .errors import Problem
from .settings import settings

ENDPOINTS: list[Endpoint[Any, Any]] = [
    module.ENDPOINT
    for module in (
        fit,
        predict,
        simulate,
        hypotheses,
        ttest,
        compare,
        power,
        posterior,
        merge,
        columns,
    )
]

_DESCRIPTION = """\
A stateless service for linear models. `/simulate` draws data, `/fit` gives the coefficient table
and a `model` string that you keep, and the other endpoints take that string.

Every JSON answer has `warnings`, a value that does not exist is `null`, and every error is a
problem document (RFC 9457).
"""


def create_app() -> FastAPI:
    dictConfig(logs.CONFIGURATION)
    app = FastAPI(
        title="Leastwise",
        version=__version__,
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        # FastAPI's own traces would carry query strings, which may hold a formula or a model.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={Problem: _refuse, HTTPException: _refuse},
    )
    app.router.routes[:0] = routes = list(map(ComputeRoute, ENDPOINTS))
    app.add_middleware(DirectDispatch, routes=routes)
    add_service_routes(app)
    add_pages(app)
    app.openapi = cache(partial(build_openapi, app, ENDPOINTS))  # type: ignore[method-assign]
    if origins := settings().cors_origins:
        exposed = ["Leastwise-Warnings", "Retry-After", "X-Request-ID"]
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=exposed,
        )
    app.add_middleware(Observer)
    return app


async def _refuse(request: Request, error: Problem | HTTPException) -> Response:
    headers = {}
    if isinstance(error, HTTPException):
        status, headers = HTTPStatus(error.status_code), dict(error.headers or {})
        error = Problem(
            status.name.lower(),
            f"{status.phrase}. /docs lists the endpoints and their methods.",
            status.value,
        )
    request.scope[PROBLEM_CODE] = error.code
    reply = problem_reply(error)
    return Response(
        reply.pieces[0],
        reply.status,
        headers | {name.decode(): value.decode() for name, value in reply.headers},
    )


app = create_app()
