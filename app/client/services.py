"""Where a request is answered: in this process, or by a server."""

from contextlib import suppress
from email.utils import parsedate_to_datetime
from io import BytesIO
from time import sleep, time
from typing import Any
from urllib.parse import urlencode

import httpx
from pydantic import ValidationError

from ..api import media
from ..api.exchange import Envelope, respond
from ..api.replies import ProblemDocument, Reply, healthy, to_json
from ..errors import Problem
from .calls import Call

# Longer than a server's default deadline, so that its own refusal arrives first.
_TIMEOUT = httpx.Timeout(330, connect=10)
_LEAST_WAIT_SECONDS = 0.1


class InProcess:
    def post(self, call: Call, accept: str) -> Reply:
        if call.options is None:
            return respond(Envelope(call.path, media.JSON, accept), call.body)
        return respond(Envelope(call.path, media.BYTES, accept, urlencode(call.options)), call.body)

    def get(self, path: str) -> Reply:
        if path != "/health":
            raise Problem(
                "not_found", f"Only a server has {path}. Give the client an address.", 404
            )
        return Reply(to_json(healthy()), {})

    def close(self) -> None:
        pass


class Server:
    def __init__(self, url: str, api_key: str | None, max_wait: float, **options: Any) -> None:
        self._http = httpx.Client(base_url=url, **{"timeout": _TIMEOUT, **options})
        if api_key is not None:
            self._http.headers["authorization"] = f"Bearer {api_key}"
        self._max_wait = max_wait

    def post(self, call: Call, accept: str) -> Reply:
        if call.options is None:
            headers = {"accept": accept, "content-type": media.JSON}
            return self._send("POST", call.path, headers=headers, content=call.body)
        # A form keeps the options out of the URL, which proxies log and a model would not fit in.
        # httpx sends a file in pieces. Given bytes, it would copy all that is left after each.
        form = {"data": call.options, "files": {"file": BytesIO(call.body)}}
        return self._send("POST", call.path, headers={"accept": accept}, **form)

    def get(self, path: str) -> Reply:
        return self._send("GET", path)

    def close(self) -> None:
        self._http.close()

    def _send(self, method: str, path: str, **request: Any) -> Reply:
        """The service keeps no state, so any request can be sent again."""
        waited = 0.0
        while not (response := self._http.request(method, path, **request)).is_success:
            wait = _retry_after(response)
            if wait is None or (waited := waited + wait) > self._max_wait:
                raise _problem(response)
            sleep(wait)
        return Reply(response.content, dict(response.headers))


def _retry_after(response: httpx.Response) -> float | None:
    """The header is a number of seconds or, from some proxies, a date."""
    if response.status_code in (httpx.codes.SERVICE_UNAVAILABLE, httpx.codes.TOO_MANY_REQUESTS):
        text = response.headers.get("retry-after", "")
        with suppress(ValueError):
            return max(_LEAST_WAIT_SECONDS, float(text))
        with suppress(ValueError):
            return max(_LEAST_WAIT_SECONDS, parsedate_to_datetime(text).timestamp() - time())
    return None


def _problem(response: httpx.Response) -> Problem:
    try:
        document = ProblemDocument.model_validate_json(response.content)
    except ValidationError:
        status = f"{response.status_code} {response.reason_phrase}".strip()
        detail = f"The answer was {status}, from a proxy or a server that is not Leastwise."
        return Problem("http_error", detail, response.status_code)
    faults = [(fault.pointer, fault.detail) for fault in document.errors]
    about: dict[str, Any] = {}
    for fault in document.errors:
        about |= fault.model_dump(exclude={"pointer", "detail"}, exclude_none=True)
    return Problem(document.code, document.detail, response.status_code, faults, about)
