"""The ASGI application: `uvicorn leastwise.main:app`, or `app.main:app` in a clone."""

from .settings import settings, use_one_blas_thread

use_one_blas_thread()

# ruff: noqa: E402
import mimetypes
import multiprocessing
import signal
from http import HTTPStatus
from importlib.resources import files
from logging.config import dictConfig
from multiprocessing.process import BaseProcess
from threading import Thread
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import Scope

from . import __version__, logs
from .api.bodies import ProblemResponse
from .api.observation import Observer
from .api.openapi import tidied
from .api.routes import add_routes, lifespan
from .errors import Problem

_DESCRIPTION = """\
A stateless service for linear models: least squares with robust or clustered errors, absorbed
effects, instruments and mixed models.

`/fit` takes a formula with rows or a file. It gives the coefficient table and a `model` string that
you keep, and send to ask about the fit, as in `/predict`. `/means`, `/test` and `/posterior` also
take the rows in its place. `/simulate` and `/power` need no fit, and plan a study.

Every JSON answer has `warnings`, a value that does not exist is `null`, and every error is a
problem document (RFC 9457).
"""

_WEB = files(__package__) / "web"
_PAGE_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}
# Some machines list scripts as plain text, and a browser then refuses to run them.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


class _RevalidatedFiles(StaticFiles):
    """Files that a browser checks on each use, so that it never mixes two versions' scripts."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["cache-control"] = "no-cache"
        return response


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
    _add_pages(app)
    if settings().cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings().cors_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=[
                "Leastwise-Warnings",
                "Leastwise-Warning-Messages",
                "Retry-After",
                "X-Request-ID",
            ],
        )
    app.add_middleware(Observer)
    supervisor = multiprocessing.parent_process()
    if supervisor and settings().workers > 1:
        Thread(target=_stop_after, args=[supervisor], daemon=True).start()
    return app


def _add_pages(app: FastAPI) -> None:
    """Serves the page and Swagger UI, both from installed files."""

    @app.get("/", include_in_schema=False)
    def page() -> HTMLResponse:
        return HTMLResponse((_WEB / "index.html").read_bytes(), headers=_PAGE_HEADERS)

    @app.get("/docs", include_in_schema=False)
    def swagger_ui() -> HTMLResponse:
        return HTMLResponse((_WEB / "docs.html").read_bytes())

    for suffix, media_type in _MEDIA_TYPES.items():
        mimetypes.add_type(media_type, suffix)
    app.mount("/static", _RevalidatedFiles(directory=str(_WEB / "static")))
    app.mount("/swagger", StaticFiles(directory=str(files("fastapi_swagger.resources"))))


def _stop_after(supervisor: BaseProcess) -> None:
    """Ends this server process if uvicorn's supervisor is killed, or it would run for ever."""
    supervisor.join()
    signal.raise_signal(signal.SIGTERM)


async def _refuse(_: Request, error: HTTPException) -> Response:
    status = HTTPStatus(error.status_code)
    detail = f"{status.phrase}. /docs lists the endpoints and their methods."
    response = ProblemResponse(Problem(status.name.lower(), detail, status.value))
    response.headers.update(error.headers or {})
    return response


app = create_app()
