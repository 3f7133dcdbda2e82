"""The program that a worker process runs: it reads a request's body and answers it."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from ..errors import Problem
from ..limits import Allowance
from ..server.worker import read_exactly, read_pieces, serve
from ..tables.json_text import RUN_BYTES, Runs, read_ahead
from . import examples, media
from .exchange import Envelope, respond
from .replies import Reply

_LONG_BODY_BYTES = 2**23  # A shorter body has all arrived before much of it could be parsed.


def _answer(fields: dict[str, Any], stream: IO[bytes], size: int, allowance: Allowance) -> Reply:
    envelope = Envelope(**fields)
    if envelope.body_type != media.JSON or envelope.is_gzipped or size < _LONG_BODY_BYTES:
        return respond(envelope, read_exactly(stream, size), allowance)
    body, runs = _parse_while_reading(stream, size)
    return respond(envelope, body, allowance, runs)


def _parse_while_reading(stream: IO[bytes], size: int) -> tuple[bytes, Runs]:
    """A JSON body and its lists of numbers, which take about as long to parse as to arrive."""
    body = io.BytesIO()

    def pieces() -> Iterator[bytes]:
        for piece in read_pieces(stream, size, RUN_BYTES):
            body.write(piece)
            yield piece

    runs = read_ahead(pieces())
    return body.getvalue(), runs


def _warm_up() -> None:
    """Fits a small file, so that the first upload finds the readers loaded."""
    with suppress(Problem):  # The limits may be set too low even for this.
        respond(Envelope("/fit", media.CSV, query="formula=mass~flipper"), examples.CSV.encode())


if __name__ == "__main__":
    serve(_answer, _warm_up)
