"""From a request's bytes to its reply's: fields, a validated request, a result, bytes.

It knows no server, so it runs alike on the event loop, in a worker and in a caller's own process.
"""

import gzip
import io
import zlib
from contextvars import copy_context
from difflib import get_close_matches
from itertools import islice
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ..errors import Problem, printable
from ..limits import NO_LOWER_LIMITS, Allowance, begin_request, enforce_limit
from ..numerics.floating import compute
from ..tables.json_text import NO_RUNS, Runs, read_json
from . import forms, media
from .catalog import ENDPOINTS
from .fields.base import Request
from .replies import Reply, to_json, view_reply

_PIECE_BYTES = 2**20
_MOST_FIELDS = 100  # No request has as many, and each unknown one costs an error.
_MOST_FAULTS_COMPARED, _MOST_FAULTS_SHOWN = 200, 5
_LONGEST_KEY, _LONGEST_REASON = 60, 200  # A refusal must not echo the data.
_TYPE_NOUNS = {
    "bool_type": "true, false",
    "dict_type": "an object",
    "float_type": "a number",
    "int_type": "a whole number",
    "list_type": "a list",
    "model_type": "an object",
    "string_type": "text",
}
"""What a field takes, by pydantic's name for the fault of being something else."""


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
    """The reply to a request. `runs` are the parts of a JSON body that were read as it arrived.

    Raises `Problem` to refuse, and `PastAllowance` if the request outgrows `allowance`.
    """
    return copy_context().run(compute, _respond, envelope, body, allowance, runs)


def check_body_size(size: int) -> None:
    what = "Bytes in the body after any decompression, at least"
    enforce_limit("max_body_bytes", size, what, 413)


def _respond(envelope: Envelope, body: bytes, allowance: Allowance, runs: Runs) -> Reply:
    begin_request(allowance)
    endpoint = ENDPOINTS[envelope.path]
    if envelope.is_gzipped:
        body = _gunzip(body)
    fields, file = _contents(envelope, body, runs)
    del body  # The text of a gzipped body can be freed before the work.
    request = _validate(endpoint.request, fields)
    try:
        result = endpoint.compute(request, file)
    except Problem as problem:
        if problem.code == "bad_formula" and _may_have_lost_plus(envelope.query):
            raise Problem(problem.code, f"{problem.detail} In a URL, + is written %2B.") from None
        raise
    wanted = envelope.answer_type
    if wanted == media.JSON:
        return Reply(to_json(endpoint.answer_to(request, result)), {"content-type": wanted})
    return view_reply(endpoint.views[wanted](request, result), wanted, result.notices)


def _may_have_lost_plus(query: str) -> bool:
    """Whether a query string has a formula with a bare +, which there stands for a space."""
    return any(pair.startswith("formula") and "+" in pair for pair in query.split("&"))


def _contents(envelope: Envelope, body: bytes, runs: Runs) -> tuple[dict[str, Any], bytes | None]:
    """The request's fields, wherever they were written, and its file if it has one."""
    pairs = forms.query_pairs(envelope.query) if envelope.query else []
    fields, file, file_type = {}, None, None
    if envelope.body_type == media.JSON:
        fields = read_json(body, runs)
        if not isinstance(fields, dict):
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
    charset = forms.charset_of(file_type) if file_type else None
    if charset:
        fields.setdefault("encoding", charset)
    return fields, file


def _gunzip(body: bytes) -> bytes:
    buffer = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(body)) as stream:
            for piece in iter(lambda: stream.read(_PIECE_BYTES), b""):
                check_body_size(buffer.tell() + len(piece))
                buffer.write(piece)
    except (OSError, EOFError, zlib.error):
        raise Problem("bad_gzip", "The body is not valid gzip, or is cut short.", 400) from None
    return buffer.getvalue()


def _validate(request: type[Request], fields: dict[str, Any]) -> Request:
    """The fields as a pydantic model. A refusal points at each field that is at fault."""
    if len(fields) > _MOST_FIELDS:
        fields = dict(islice(fields.items(), _MOST_FIELDS))
    try:
        return request.model_validate(fields)
    except ValidationError as error:
        faults = error.errors(include_url=False, include_input=False)[:_MOST_FAULTS_COMPARED]
    with_lists = _with_single_names_listed(request, fields)
    if with_lists is not None:
        return _validate(request, with_lists)
    faults_by_keys: dict[tuple[str, ...], list[ErrorDetails]] = {}
    for fault in faults:
        faults_by_keys.setdefault(_keys_to(fault, fields), []).append(fault)
    reasons = {keys: _union_reason(faults, request) for keys, faults in faults_by_keys.items()}
    # Of the faults that a union's members find, the deepest is the one that the caller meant.
    ancestors: set[tuple[str, ...]] = set()
    for keys in reasons:
        ancestors.update(keys[:depth] for depth in range(len(keys)))
    shown = [keys for keys in reasons if keys not in ancestors][:_MOST_FAULTS_SHOWN]
    detail = " ".join(f"`{'.'.join(keys)}`: {reasons[keys]}" for keys in shown)
    pointers = [(_json_pointer(keys), reasons[keys]) for keys in shown]
    raise Problem("invalid_request", detail, fields=pointers)


def _with_single_names_listed(
    request: type[Request], fields: dict[str, Any]
) -> dict[str, Any] | None:
    """The fields with a list around each single value where texts are wanted, if there is one."""
    lists = {}
    for name, syntax in forms.option_syntaxes(request).items():
        if syntax in ("words", "texts") and isinstance(fields.get(name), str | int | float):
            lists[name] = [fields[name]]
    return fields | lists if lists else None


def _keys_to(fault: ErrorDetails, value: Any) -> tuple[str, ...]:
    """The keys that lead to a fault, without the names that pydantic gives a union's members."""
    keys = []
    for depth, key in enumerate(fault["loc"], 1):
        is_absent = fault["type"] == "missing" and depth == len(fault["loc"])
        is_member = isinstance(value, dict) and key in value
        is_item = isinstance(value, list) and isinstance(key, int)
        if is_absent or is_member or is_item:
            keys.append(printable(str(key)[:_LONGEST_KEY]))
            value = None if is_absent else value[key]
    return tuple(keys)


def _union_reason(faults: list[ErrorDetails], request: type[Request]) -> str:
    """The reason to give for one value, in which each member of a union has found a fault."""
    for fault in faults:
        if fault["type"] not in _TYPE_NOUNS:  # This member takes values of the type that was sent.
            return _reason(fault, request)
    if len(faults) == 1:
        return _reason(faults[0], request)
    nouns = list(dict.fromkeys(_TYPE_NOUNS[fault["type"]] for fault in faults))
    if _TYPE_NOUNS["float_type"] in nouns and _TYPE_NOUNS["int_type"] in nouns:
        nouns.remove(_TYPE_NOUNS["int_type"])
    listed = ", ".join(nouns)
    return f"it must be {' or '.join(listed.rsplit(', ', 1))}."


def _reason(fault: ErrorDetails, request: type[Request]) -> str:
    if fault["type"] == "extra_forbidden":
        name = str(fault["loc"][0])[:_LONGEST_KEY]
        nearest = get_close_matches(name, request.model_fields, n=1, cutoff=0.7)
        hint = f" Did you mean `{nearest[0]}`?" if nearest and len(fault["loc"]) == 1 else ""
        return f"there is no such field.{hint}"
    if fault["type"] == "missing":
        return "this field is required."
    if fault["type"] == "union_tag_invalid":
        return f"its kind must be one of {fault['ctx']['expected_tags']}."
    message = fault["msg"].removeprefix("Value error, ")[:_LONGEST_REASON]
    return f"{message[0].lower()}{message[1:]}."


def _json_pointer(keys: tuple[str, ...]) -> str:
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)
