"""Answers and problem documents (RFC 9457) as bytes."""

from collections.abc import Iterable
from http import HTTPStatus
from typing import NamedTuple

from pydantic import Field
from starlette.types import Message

from ...errors import Notice, Problem
from ..fields.base import Answer
from .json_writing import json_pieces, to_json
from .media import JSON, PROBLEM, SVG

Header = tuple[bytes, bytes]

_JSON_HEADER = (b"content-type", JSON.encode())
_LONGEST_PROBLEM = 4_000
_STATUS_HEADERS: dict[int, list[Header]] = {
    401: [(b"www-authenticate", b"Bearer")],
    408: [(b"connection", b"close")],
    503: [(b"retry-after", b"2")],
}


class FieldFault(Answer):
    """One field at fault."""

    pointer: str
    """Its place in the request, as a JSON Pointer."""
    detail: str
    """What is wrong with it."""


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
    """The fields at fault, where the request's own shape is wrong."""


class Reply(NamedTuple):
    pieces: list[bytes]
    headers: list[Header]
    status: int = 200

    def start(self) -> Message:
        headers = [*self.headers, (b"content-length", b"%d" % sum(map(len, self.pieces)))]
        return {"type": "http.response.start", "status": self.status, "headers": headers}


def json_reply(answer: Answer, may_be_long: bool) -> Reply:
    return Reply(json_pieces(answer) if may_be_long else [to_json(answer)], [_JSON_HEADER])


def view_reply(body: bytes, media: str, notices: Iterable[Notice]) -> Reply:
    content_type = f"{media}; charset=utf-8" if media.startswith("text/") else media
    headers = [(b"content-type", content_type.encode()), (b"x-content-type-options", b"nosniff")]
    if codes := dict.fromkeys(notice.code for notice in notices):
        headers.append((b"leastwise-warnings", ", ".join(codes).encode()))
    if media == SVG:
        headers.append(
            (
                b"content-security-policy",
                b"default-src 'none'; style-src 'unsafe-inline'; img-src data:",
            )
        )
    return Reply([body], headers)


def problem_reply(problem: Problem) -> Reply:
    status = problem.status
    document = ProblemDocument(
        title=HTTPStatus(status).phrase, status=status, code=problem.code, detail=problem.detail
    )
    if problem.fields:
        document.errors = [
            FieldFault(pointer=pointer, detail=detail) for pointer, detail in problem.fields
        ]
    while len(body := to_json(document)) > _LONGEST_PROBLEM:
        if document.errors:
            document.errors.pop()
        else:
            document.detail = document.detail[: len(document.detail) * 3 // 4] + "…"
    return Reply(
        [body], [(b"content-type", PROBLEM.encode()), *_STATUS_HEADERS.get(status, [])], status
    )
