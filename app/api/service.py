"""The routes that compute nothing: health and metrics."""

from typing import Literal

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.responses import PlainTextResponse

from .. import __version__
from .fields.base import Answer, Warnings
from .http.access import check_key
from .http.observation import metrics_text
from .openapi import problem_responses


class Health(Answer):
    """The service is up."""

    status: Literal["ok"]
    """Always `ok`."""
    version: str
    """The version of Leastwise."""
    warnings: Warnings


async def health() -> Health:
    """Answers while the worker is up. It needs no API key."""
    return Health(status="ok", version=__version__, warnings=[])


def metrics(request: Request) -> Response:
    """Prometheus metrics, summed over the workers."""
    check_key(request.headers.get("authorization", "").encode("latin-1"))
    return Response(metrics_text(), media_type=CONTENT_TYPE_LATEST)


def add_service_routes(app: FastAPI) -> None:
    app.get("/health", summary="Check health", operation_id="health", tags=["service"])(health)
    app.get(
        "/metrics",
        summary="Read metrics",
        operation_id="metrics",
        tags=["service"],
        response_class=PlainTextResponse,
        openapi_extra={"responses": problem_responses("401")},
    )(metrics)
