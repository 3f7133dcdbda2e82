"""A JSON body of any size as values. Long lists of numbers are read a piece at a time.

One parse of a large body would hold the interpreter throughout, and its index would take more
memory than the body. Pieces stay in cache, and other requests get their turn between them.
"""

import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from threading import Lock
from typing import Any

import numpy as np

from ..arrays import Floats
from ..budget import checkpoint, claim
from ..errors import Problem
from .json_values import ARRAY_FIELDS, SMALL_BYTES, read_array, read_whole

_PIECE_BYTES = 2**17

_opens_list = re.compile(rb"\s*:\s*\[\s*").match
_follows_row = re.compile(rb"\]\s*,").search
_follows_number = re.compile(rb",").search

# Taking turns leaves gaps in which small requests are answered.
_one_large_parse = Lock()


def read_json(body: bytes) -> Any:
    if len(body) <= SMALL_BYTES:
        return read_whole(body)
    # Each list that is read in pieces leaves a placeholder that no sender can guess.
    arrays: dict[str, Floats] = {}
    kept, end = [], 0
    for start, stop in _long_lists(body):
        if (array := _in_pieces(body, start, stop)) is not None:
            arrays[placeholder := secrets.token_hex()] = array
            kept += [body[end:start], f'"{placeholder}"'.encode()]
            end = stop
    if arrays:
        with suppress(Problem):  # a fault is reported at its place in the body itself
            fields = _read_large(b"".join([*kept, body[end:]]))
            if isinstance(fields, dict) and _restore(fields, arrays):
                return fields
    return _read_large(body)


def _long_lists(body: bytes) -> Iterator[tuple[int, int]]:
    """Where a member's value seems to be a long list with no text in it."""
    probe = _PIECE_BYTES
    while probe < len(body):
        start, stop = body.rfind(b'"', 0, probe) + 1, body.find(b'"', probe) % (len(body) + 1)
        if _opens_list(body, start, stop) and stop - start > _PIECE_BYTES:
            yield body.find(b"[", start), body.rfind(b"]", start, stop) + 1
        probe = stop + _PIECE_BYTES


def _in_pieces(body: bytes, start: int, stop: int) -> Floats | None:
    """None unless it is a list of numbers, or of equal rows of them."""
    has_rows = body[start + 1 : start + 100].lstrip().startswith(b"[")
    next_comma = _follows_row if has_rows else _follows_number
    pieces: list[Floats] = []
    while start < stop - 1:
        checkpoint()
        comma = next_comma(body, start + _PIECE_BYTES, stop)
        end = comma.end() - 1 if comma else stop - 1
        if end - start > 8 * _PIECE_BYTES:
            return None
        piece = read_array(b"[%b]" % body[start + 1 : end])
        if piece is None or (pieces and piece.shape[1:] != pieces[0].shape[1:]):
            return None
        claim(memory=2 * piece.nbytes)
        pieces.append(piece)
        start = end
    return np.concatenate(pieces) if pieces else None


def _restore(fields: dict[str, Any], arrays: dict[str, Floats]) -> bool:
    """Whether every placeholder stood where an array may."""
    places = [(fields, name) for name in ARRAY_FIELDS.intersection(fields)]
    if isinstance(data := fields.get("data"), dict):
        places += [(data, name) for name in data]
    for holder, name in places:
        if isinstance(value := holder[name], str):
            holder[name] = arrays.pop(value, value)
    return not arrays


def _read_large(body: bytes) -> Any:
    if len(body) <= SMALL_BYTES:
        return read_whole(body)
    sample = body[:: len(body) // 50_000]
    values_per_byte = (sample.count(b",") + sample.count(b"[")) / len(sample)
    claim(memory=len(body) * (1 + 36 * values_per_byte))
    with _one_large_parse:
        return read_whole(body)
