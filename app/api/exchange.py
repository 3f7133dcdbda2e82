"""From a request's bytes to its reply's: fields, a validated request, a result, bytes.

It knows no server, so it runs alike on the event loop, in a worker and in a caller's own process.
"""

import gzip
import io
import zlib
from contextvars import copy_context
from typing import Any, NamedTuple

from ..errors import Problem
from ..limits import NO_LOWER_LIMITS, Allowance, begin_request, enforce_limit
from ..numerics.floating import compute
from ..tables.json_text import NO_RUNS, Runs, read_json
from . import forms, media
from .catalog import ENDPOINTS
from .replies import Reply, to_json, view_reply
from .validation import validate

_PIECE_BYTES = 2**20


class Envelope(NamedTuple):
    """All that a request says outside its body."""

    path: str
    body_type: str = media.JSON
    answer_type: str = media.JSON
    query: str = ""
    content_type: str = ""
    """The header as it came, which holds a form's boundary or a file's charset."""
    is_gzipped: bool = False


def respond(
    envelope: Envelope, body: bytes, allowance: Allowance = NO_LOWER_LIMITS, runs: Runs = NO_RUNS
) -> Reply:
    """Raises `Problem` to refuse, and `PastAllowance` if the request outgrows `allowance`.

    `runs` are the parts of a JSON body that were read while it arrived.
    """
    return copy_context().run(compute, _respond, envelope, body, allowance, runs)


def check_body_size(size: int) -> None:
    what = "Bytes in the body after any decompression, at least"
    enforce_limit("max_body_bytes", size, what, 413)


def _respond(envelope: Envelope, body: bytes, allowance: Allowance, runs: Runs) -> Reply:
    begin_request(allowance)
    endpoint = ENDPOINTS[envelope.path]
    fields, file = _contents(envelope, _gunzip(body) if envelope.is_gzipped else body, runs)
    request = validate(endpoint.request, fields)
    outcome = endpoint.compute(request, file)
    if (wanted := envelope.answer_type) == media.JSON:
        return Reply(to_json(endpoint.answer(request, outcome)), {"content-type": wanted})
    return view_reply(endpoint.views[wanted](request, outcome), wanted, outcome.notices)


def _contents(envelope: Envelope, body: bytes, runs: Runs) -> tuple[dict[str, Any], bytes | None]:
    """The request's fields, wherever they were written, and its file if it has one."""
    pairs = forms.query_pairs(envelope.query) if envelope.query else []
    fields, file, file_type = {}, None, None
    if envelope.body_type == media.JSON:
        if not isinstance(fields := read_json(body, runs), dict):
            raise Problem("invalid_request", "The body must be a JSON object.")
    elif envelope.body_type == media.FORM:
        form_pairs, file, file_type = forms.read_form(body, envelope.content_type)
        pairs += form_pairs
    else:
        file, file_type = body, envelope.content_type
    if pairs:
        for name, value in forms.typed_options(pairs, ENDPOINTS[envelope.path].request).items():
            if name in fields:
                raise forms.given_twice(name)
            fields[name] = value
    if file_type and (charset := forms.charset_of(file_type)):
        fields.setdefault("encoding", charset)
    return fields, file


def _gunzip(body: bytes) -> bytes:
    buffer = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(body)) as stream:
            while piece := stream.read(_PIECE_BYTES):
                check_body_size(buffer.tell() + len(piece))
                buffer.write(piece)
    except (OSError, EOFError, zlib.error):
        raise Problem("bad_gzip", "The body is not valid gzip, or is cut short.", 400) from None
    return buffer.getvalue()
