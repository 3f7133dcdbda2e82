"""The ASGI application: `uvicorn leastwise.main:app`, or `app.main:app` in a clone."""

from .settings import settings, use_one_blas_thread

use_one_blas_thread()

# ruff: noqa: E402
import multiprocessing
import signal
from http import HTTPStatus
from logging.config import dictConfig
from multiprocessing.process import BaseProcess
from threading import Thread
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from . import __version__, logs
from .api.bodies import ProblemResponse
from .api.observation import Observer
from .api.openapi import tidied
from .api.pages import add_pages
from .api.routes import add_routes, lifespan
from .errors import Problem

_DESCRIPTION = """\
A stateless service for linear models. `/simulate` draws data, `/fit` gives the coefficient table
and a `model` string that you keep, and the other endpoints take that string.

Every JSON answer has `warnings`, a value that does not exist is `null`, and every error is a
problem document (RFC 9457).
"""


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        return self.openapi_schema or tidied(super().openapi())


def create_app() -> FastAPI:
    dictConfig(logs.CONFIGURATION)
    app = _Application(
        title="Leastwise",
        version=__version__,
        description=_DESCRIPTION,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        # FastAPI's own traces would carry query strings, which may hold a formula or a model.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={HTTPException: _refuse},
    )
    add_routes(app.router)
    add_pages(app)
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
    if settings().workers > 1 and (supervisor := multiprocessing.parent_process()):
        Thread(target=_stop_after, args=[supervisor], daemon=True).start()
    return app


def _stop_after(supervisor: BaseProcess) -> None:
    """If uvicorn's supervisor is killed, its server processes would otherwise run for ever."""
    supervisor.join()
    signal.raise_signal(signal.SIGTERM)


async def _refuse(_: Request, error: HTTPException) -> Response:
    status = HTTPStatus(error.status_code)
    detail = f"{status.phrase}. /docs lists the endpoints and their methods."
    response = ProblemResponse(Problem(status.name.lower(), detail, status.value))
    response.headers.update(error.headers or {})
    return response


app = create_app()
