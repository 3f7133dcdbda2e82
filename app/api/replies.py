"""Answers and problem documents (RFC 9457) as bytes."""

import json
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson
from pydantic import Field

from .. import __version__
from ..errors import Notice, Problem
from .fields.base import Answer, Warnings
from .media import HTML, LATEX, PROBLEM, SVG

MESSAGES_HEADER = "leastwise-warning-messages"

_LONGEST_MESSAGES_BYTES = 2_500  # nginx takes 4 KiB of headers unless it is told otherwise.
_LONGEST_PROBLEM_BYTES = 4_000
_MARKUP_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_STATUS_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    408: {"connection": "close"},
    503: {"retry-after": "2"},
}


class FieldFault(Answer):
    """One field at fault."""

    pointer: str
    """Its place in the request, as a JSON Pointer."""
    detail: str
    """What is wrong with it."""
    column: str | None = None
    """The column in doubt, where this option would settle how to read it."""
    choices: list[str] | None = None
    """The values that the option can take, where they depend on the file."""


class ProblemDocument(Answer):
    """Why a request was refused (RFC 9457)."""

    title: str
    """The name of the HTTP status."""
    status: int
    """The HTTP status."""
    code: str
    """A stable name for the cause, such as `unknown_column`."""
    detail: str
    """The column, row, level or option at fault, and what to do about it."""
    errors: list[FieldFault] = Field(default_factory=list)
    """The fields at fault, or the option that would settle a doubt."""


class Health(Answer):
    """The service is up."""

    status: Literal["ok"]
    """Always `ok`."""
    version: str
    """The version of Leastwise."""
    warnings: Warnings


def healthy() -> Health:
    return Health(status="ok", version=__version__, warnings=[])


class Reply(NamedTuple):
    body: bytes
    headers: dict[str, str]


def to_json(answer: Answer) -> bytes:
    """An answer as JSON, written straight from its arrays. NaN becomes null."""
    return orjson.dumps(answer, _serializable, orjson.OPT_SERIALIZE_NUMPY)


def _serializable(value: Any) -> Any:
    """A stand-in for an array or a pydantic model that orjson cannot write. Unset fields go."""
    if isinstance(value, np.ndarray):  # Either its layout or its type is in the way.
        return value.tolist() if value.flags.c_contiguous else np.ascontiguousarray(value)
    fields = vars(value).copy()
    for name in fields.keys() - value.model_fields_set:
        del fields[name]
    return fields


def view_reply(body: bytes | str, media_type: str, notices: Iterable[Notice]) -> Reply:
    """An answer in a form other than JSON, with its warnings in headers."""
    is_text = media_type.startswith("text/") or media_type == LATEX
    content_type = f"{media_type}; charset=utf-8" if is_text else media_type
    headers = {"content-type": content_type, "x-content-type-options": "nosniff"}
    messages: dict[str, str] = {}
    for notice in notices:
        messages[notice.code] = f"{messages.get(notice.code, '')} {notice.message}".lstrip()
    if messages:
        headers["leastwise-warnings"] = ", ".join(messages)
        # Unlike orjson, json escapes all but printable ASCII, which is all that a header may hold.
        while len(json.dumps(messages)) > _LONGEST_MESSAGES_BYTES:
            del messages[max(messages, key=lambda code: len(messages[code]))]
        headers[MESSAGES_HEADER] = json.dumps(messages)
    if media_type in (SVG, HTML):
        headers["content-security-policy"] = _MARKUP_POLICY
    return Reply(body.encode() if isinstance(body, str) else body, headers)


def problem_reply(problem: Problem) -> Reply:
    """A refusal as a problem document, which is shortened if it is too long."""
    status = problem.status
    document = ProblemDocument(
        title=HTTPStatus(status).phrase, status=status, code=problem.code, detail=problem.detail
    )
    if problem.fields:
        document.errors = [
            FieldFault(pointer=pointer, detail=detail, **problem.about)
            for pointer, detail in problem.fields
        ]
    # The Python client needs the whole list of the columns to send.
    while problem.code != "cells_needed" and len(to_json(document)) > _LONGEST_PROBLEM_BYTES:
        if document.errors:
            document.errors.pop()
        else:
            document.detail = document.detail[: len(document.detail) * 3 // 4] + "…"
    return Reply(to_json(document), {"content-type": PROBLEM, **_STATUS_HEADERS.get(status, {})})
