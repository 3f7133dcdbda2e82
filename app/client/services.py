"""The two places where a request can be answered: this process, and a server."""

import os
from contextlib import suppress
from email.utils import parsedate_to_datetime
from io import BytesIO
from ipaddress import ip_address
from time import sleep, time
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import httpx
from pydantic import ValidationError

from ..api import media
from ..api.exchange import Envelope, respond
from ..api.replies import ProblemDocument, Reply, healthy, to_json
from ..errors import Problem, printable

# Longer than a server's default deadline, so that the server's own refusal arrives first.
_TIMEOUT = httpx.Timeout(330, connect=10)
_LEAST_WAIT_SECONDS = 0.1  # so that a `Retry-After` of 0 does not make a tight loop
_BUSY_STATUSES = (httpx.codes.SERVICE_UNAVAILABLE, httpx.codes.TOO_MANY_REQUESTS)
_DROPPED_CONNECTION = (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError)


class Call(NamedTuple):
    """A request that is ready to be sent."""

    path: str
    body: bytes
    options: tuple[tuple[str, str], ...] | None
    """The name and text of each option if the body is a file, and None if the body is JSON."""


class InProcess:
    """Answers with the code that a server runs, in the caller's own process."""

    def post(self, call: Call, accept: str) -> Reply:
        if call.options is None:
            return respond(Envelope(call.path, media.JSON, accept), call.body)
        query = urlencode(call.options, quote_via=quote)
        return respond(Envelope(call.path, media.BYTES, accept, query), call.body)

    def get(self, path: str, accept: str) -> Reply:
        if path != "/health":
            detail = f"Only a server has {path}. Give the client an address."
            raise Problem("not_found", detail, 404)
        return Reply(to_json(healthy()), {})

    def close(self) -> None:
        pass


class Server:
    """Asks a server over HTTP. The service keeps no state, so any request can be sent again."""

    def __init__(self, url: str, api_key: str | None, max_wait: float, **http_options: Any) -> None:
        self._api_key, self._max_wait = api_key, max_wait
        self._http_options = {"base_url": url, "timeout": _TIMEOUT, **http_options}
        host = httpx.URL(url).host
        if _is_this_machine(host) and http_options.get("proxy") is None:
            # httpx would send even these requests, with their data and key, to HTTP_PROXY.
            pattern = f"all://[{host}]" if ":" in host else f"all://{host}"
            self._http_options["mounts"] = {pattern: None, **(http_options.get("mounts") or {})}
        self._open_pool()

    def post(self, call: Call, accept: str) -> Reply:
        if call.options is None:
            headers = {"accept": accept, "content-type": media.JSON}
            return self._send("POST", call.path, headers, content=call.body)
        # A form keeps the options out of the URL, which proxies log and a model would not fit in.
        # httpx sends a file in pieces. Given bytes, it would copy all that is left after each.
        form = {"data": dict(call.options), "files": {"file": BytesIO(call.body)}}
        return self._send("POST", call.path, {"accept": accept}, **form)

    def get(self, path: str, accept: str) -> Reply:
        return self._send("GET", path, {"accept": accept})

    def close(self) -> None:
        self._http.close()

    def _open_pool(self) -> None:
        self._http, self._pid = httpx.Client(**self._http_options), os.getpid()
        if self._api_key is not None:
            self._http.headers["authorization"] = f"Bearer {self._api_key}"

    def _send(self, method: str, path: str, headers: dict[str, str], **body: Any) -> Reply:
        """The reply to a request, which is sent again to a busy server for up to `max_wait`."""
        total_wait = 0.0
        while True:
            response = self._request(method, path, headers=headers, **body)
            if response.is_success:
                _check_media_type(response, headers["accept"])
                return Reply(response.content, dict(response.headers))
            wait = _retry_after(response)
            if wait is None or total_wait + wait > self._max_wait:
                raise _problem(response)
            total_wait += wait
            sleep(wait)

    def _request(self, method: str, path: str, **request: Any) -> httpx.Response:
        if os.getpid() != self._pid:
            # A forked child shares its parent's connections, and could read another's answer.
            self._open_pool()
        try:
            return self._http.request(method, path, **request)
        except _DROPPED_CONNECTION:
            # A server or proxy may close an idle connection just as a request sets out on it.
            return self._http.request(method, path, **request)


Service = InProcess | Server


def _is_this_machine(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def _retry_after(response: httpx.Response) -> float | None:
    """The seconds that a busy server asks to wait. Some proxies give a date instead."""
    if response.status_code in _BUSY_STATUSES:
        text = response.headers.get("retry-after", "")
        with suppress(ValueError):
            return max(_LEAST_WAIT_SECONDS, float(text))
        with suppress(ValueError):
            return max(_LEAST_WAIT_SECONDS, parsedate_to_datetime(text).timestamp() - time())
    return None


def _check_media_type(response: httpx.Response, expected: str) -> None:
    """Refuses a success that is not the answer, such as a proxy's page for logging in."""
    if not response.headers.get("content-type", "").startswith(expected):
        raise _foreign_answer(response)


def _problem(response: httpx.Response) -> Problem:
    """The refusal in a response, as the same request would raise it in this process."""
    try:
        document = ProblemDocument.model_validate_json(response.content)
    except ValidationError:
        return _foreign_answer(response)
    faults = [(fault.pointer, fault.detail) for fault in document.errors]
    about: dict[str, Any] = {}  # such as the `column` in doubt
    for fault in document.errors:
        about |= fault.model_dump(exclude={"pointer", "detail"}, exclude_none=True)
    return Problem(document.code, document.detail, response.status_code, faults, about)


def _foreign_answer(response: httpx.Response) -> Problem:
    status = f"{response.status_code} {response.reason_phrase}".strip()
    media_type = response.headers.get("content-type", "no content type").partition(";")[0]
    detail = (
        f"The answer was {status} ({media_type}), from a proxy or a server that is not Leastwise."
    )
    return Problem("http_error", printable(detail), response.status_code)
