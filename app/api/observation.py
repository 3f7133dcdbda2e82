"""Metrics and logs. Neither ever holds data, a formula, a model or a query string."""

import itertools
import logging
import os
import re
import secrets
import time
from collections.abc import Awaitable
from functools import cache
from pathlib import Path

import psutil
from prometheus_client import REGISTRY, CollectorRegistry, Histogram, generate_latest, multiprocess
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..errors import Problem
from ..settings import settings
from .bodies import PROBLEM_CODE, ProblemResponse

_SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"

_METHODS = frozenset(("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"))

_log = logging.getLogger("leastwise")
_is_safe_id = re.compile(rb"[\w.:-]{1,64}").fullmatch
_DURATION = Histogram(
    "leastwise_request_duration_seconds",
    "Time from a request's first byte to its answer's last.",
    ["path", "status"],
    buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60),
)


class Observer:
    """Middleware that gives each request an id, times it, and logs it if it failed or was slow."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        process_tag = secrets.token_hex(6).encode()
        self._id_format, self._numbers = process_tag + b"-%x", itertools.count()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status, failure = time.perf_counter(), 0, None
        request_id = dict(scope["headers"]).get(b"x-request-id")
        if not (request_id and _is_safe_id(request_id)):
            request_id = self._id_format % next(self._numbers)

        def observed_send(message: Message) -> Awaitable[None]:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
            return send(message)

        try:
            await self._app(scope, receive, observed_send)
        except Exception as error:
            failure = error
            if not status:
                detail = "This is a fault of ours. Report it with the X-Request-ID."
                response = ProblemResponse(Problem("internal_error", detail, 500))
                await response(scope, receive, observed_send)
        seconds = time.perf_counter() - started
        path = scope["route"].path if "route" in scope else "other"
        _series(path, status).observe(seconds)
        if failure:
            level = logging.ERROR
        elif status >= 400 or seconds > settings().slow_seconds:
            level = logging.WARNING
        elif settings().access_log:
            level = logging.INFO
        else:
            return
        entry = {
            "request_id": request_id.decode(),
            "method": scope["method"] if scope["method"] in _METHODS else "other",
            "path": path,
            "status": status,
            "seconds": round(seconds, 6),
            "code": scope.get(PROBLEM_CODE),
        }
        _log.log(level, entry, exc_info=failure)


def metrics_text() -> bytes:
    """The metrics in Prometheus's format. Several server processes share theirs through files."""
    if _SHARED_FOLDER not in os.environ:
        return generate_latest(REGISTRY)
    for file in Path(os.environ[_SHARED_FOLDER]).glob("gauge_live*.db"):
        pid = int(file.stem.rpartition("_")[2])
        if not psutil.pid_exists(pid):
            multiprocess.mark_process_dead(pid)  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)


@cache
def _series(path: str, status: int) -> Histogram:
    return _DURATION.labels(path, status)
