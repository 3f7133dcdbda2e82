"""Answers as JSON, straight from their arrays. NaN is written as null."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson

from ...arrays import Floats
from ...budget import checkpoint
from ...parallel import spans
from ..fields.base import Answer

_PIECE_VALUES = 2**16
_GAP = b"\0"  # never part of JSON text


def to_json(answer: Answer | Floats) -> bytes:
    return orjson.dumps(answer, _plain, orjson.OPT_SERIALIZE_NUMPY)


def json_pieces(answer: Answer) -> list[bytes]:
    """The same text, in pieces. One call for a gigabyte would hold the interpreter for seconds."""
    long_arrays: list[Floats] = []

    def set_aside(value: Any) -> Any:
        if isinstance(value, Answer):
            return _plain(value)
        if value.size <= _PIECE_VALUES:
            return orjson.Fragment(to_json(value))
        long_arrays.append(value)
        return orjson.Fragment(_GAP)

    first, *others = orjson.dumps(answer, set_aside).split(_GAP)
    pieces = [first]
    for array, text in zip(long_arrays, others, strict=True):
        pieces += [*_array_pieces(array), text]
    return pieces


def _array_pieces(array: Floats) -> Iterator[bytes]:
    row_size = array[0].size
    for rows in spans(len(array), max(_PIECE_VALUES // row_size, 1)):
        checkpoint()
        opening = b"," if rows.start else b"["
        if row_size > _PIECE_VALUES:
            yield from (opening, *_array_pieces(array[rows.start]))
        else:
            yield opening + to_json(array[rows])[1:-1]
    yield b"]"


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist() if value.flags.c_contiguous else np.ascontiguousarray(value)
    sent = value.model_fields_set
    return {name: field for name, field in vars(value).items() if name in sent}
