"""From a received request to its reply: fields, a validated request, a result, bytes."""

from typing import Any, NamedTuple

from ..errors import Problem
from ..tables.json_text import read_json
from .endpoint import Endpoint
from .http import forms, media
from .http.bodies import gunzip
from .http.replies import Reply, json_reply, view_reply
from .http.validation import validate


class Received(NamedTuple):
    body: bytes
    is_gzipped: bool
    body_type: str
    content_type: str
    """The header as it came, which holds a form's boundary."""
    query: bytes
    answer_type: str


def respond(endpoint: Endpoint[Any, Any], received: Received, may_be_long: bool) -> Reply:
    fields, file = _contents(endpoint, received)
    request = validate(endpoint.request, fields)
    outcome = endpoint.compute(request, file)
    if (wanted := received.answer_type) == media.JSON:
        return json_reply(endpoint.answer(request, outcome), may_be_long)
    return view_reply(endpoint.views[wanted](request, outcome), wanted, outcome.notices)


def _contents(
    endpoint: Endpoint[Any, Any], received: Received
) -> tuple[dict[str, Any], bytes | None]:
    """The request's fields, wherever they were written, and its file if it has one."""
    body = gunzip(received.body) if received.is_gzipped else received.body
    pairs = forms.query_pairs(received.query) if received.query else []
    fields, file = {}, None
    if received.body_type == media.JSON:
        if not isinstance(fields := read_json(body), dict):
            raise Problem("invalid_request", "The body must be a JSON object.")
    elif received.body_type == media.FORM:
        form_pairs, file = forms.read_form(body, received.content_type)
        pairs += form_pairs
    else:
        file = body
    if pairs:
        for name, value in forms.typed_options(pairs, endpoint.request).items():
            if name in fields:
                raise forms.given_twice(name)
            fields[name] = value
    return fields, file
