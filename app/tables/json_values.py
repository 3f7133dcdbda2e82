"""JSON text to values, with lists of numbers going straight into arrays.

Parsing is the main cost of a large request, and most of that is making a Python float per cell.
simdjson makes none. Whatever it declines takes the general path, which gives plain lists.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from threading import local
from typing import Any

import numpy as np
import orjson
import simdjson

from ..arrays import Floats, count_byte
from ..budget import claim
from ..errors import Problem, quoted

ARRAY_FIELDS = frozenset(("X", "x", "y", "weights", "frequencies", "cluster"))
_EXACT_WHOLES = 2**53
_MOST_MEMBERS = 4_000
SMALL_BYTES = 2**18
_HEAD_BYTES = 2**14

_has_records = re.compile(rb'"data"\s*:\s*\[').search


class _PerThread(local):
    def __init__(self) -> None:
        self.parser = simdjson.Parser()


_reused = _PerThread()


def read_whole(body: bytes) -> Any:
    # orjson makes records faster, since it shares their keys.
    if len(body) > _HEAD_BYTES and _has_records(body, 0, _HEAD_BYTES):
        return _general(body)
    # A parser keeps its buffers, so only small texts share one.
    parser = _reused.parser if len(body) <= SMALL_BYTES else simdjson.Parser()
    try:
        document = parser.parse(body)
    except (ValueError, RuntimeError):  # it refuses integers past 64 bits, which JavaScript writes
        return _general(body)
    if not isinstance(document, simdjson.Object):
        return _general(body)
    reader = _Reader(body)
    try:
        fields = reader.fields(document)
    except (_Declined, KeyError):  # simdjson cannot look up a key that holds a NUL
        return _general(body)
    return fields if reader.was_faithful() else _general(body)


def read_array(text: bytes) -> Floats | None:
    """None unless the text is a list of numbers, or of equal rows of them."""
    reader = _Reader(text)
    try:
        array = reader.array(_reused.parser.parse(text))
    except (ValueError, RuntimeError):
        return None
    return array if array is not None and reader.was_faithful() else None


class _Declined(Exception):
    pass


class _Reader:
    def __init__(self, body: bytes) -> None:
        self._body = body
        self._has_claimed = False
        self._brackets = self._lists = 0
        self._others: list[Any] = []

    def fields(self, document: simdjson.Object) -> dict[str, Any]:
        fields = {}
        for name, value in _members(document):
            if name == "data" and isinstance(value, simdjson.Object):
                self._others += value.keys()
                fields[name] = {key: self._value(cells, True) for key, cells in _members(value)}
            else:
                fields[name] = self._value(value, name in ARRAY_FIELDS)
        return fields

    def was_faithful(self) -> bool:
        """simdjson flattens over-nested lists in silence, so account for every bracket."""
        body = self._body
        if self._brackets == self._lists:  # nothing was flattened
            return True
        surplus = count_byte(body, b"[") - self._brackets
        if not surplus:
            return True
        if b"\\" in body and b"\\u005" in body:  # an escaped bracket would upset the count
            return False
        try:
            elsewhere = orjson.dumps(self._others).count(b"[") - 1 - self._lists
        except orjson.JSONEncodeError:
            return False
        return surplus == elsewhere

    def _value(self, value: Any, may_be_array: bool) -> Any:
        if isinstance(value, simdjson.Array):
            if may_be_array and (array := self.array(value)) is not None:
                return array
            self._claim()
            self._brackets += 1
            self._lists += 1
            value = value.as_list()
        elif isinstance(value, simdjson.Object):
            self._claim()
            value = value.as_dict()
        self._others.append(value)
        return value

    def _claim(self) -> None:
        if not self._has_claimed:
            self._has_claimed = True
            _claim_objects(self._body)

    def array(self, source: Any) -> Floats | None:
        count = len(source)
        first = source[0] if count else None
        if not isinstance(first, float | int | simdjson.Array):
            return None
        try:
            array = np.frombuffer(source.as_buffer(of_type="d"))
            widths = set(map(len, source)) if isinstance(first, simdjson.Array) else None
        except TypeError:
            return None
        if widths is None:
            if array.size != count or (type(first) is int and abs(array).max() >= _EXACT_WHOLES):
                return None  # long ids must keep their digits
            self._brackets += 1
            return array
        if len(widths) > 1 or array.size != count * widths.pop() or not array.size:
            return None
        self._brackets += count + 1
        return array.reshape(count, -1)


def _members(document: simdjson.Object) -> Iterator[tuple[str, Any]]:
    if len(document) > _MOST_MEMBERS:
        raise _Declined  # each lookup is a scan, so many members would take quadratic time
    seen: set[str] = set()
    for name in document.keys():  # noqa: SIM118 (simdjson's own iteration copies the values)
        if name in seen:
            raise Problem("duplicate_name", f"The name {quoted(name)} appears twice in one object.")
        seen.add(name)
        yield name, document[name]


def _claim_objects(body: bytes) -> None:
    """Python's own numbers, lists and objects take several times the room of their text."""
    if len(body) > SMALL_BYTES:
        containers = count_byte(body, b"[") + count_byte(body, b"{")
        claim(memory=len(body) + 60 * count_byte(body, b",") + 150 * containers)


def _general(body: bytes) -> Any:
    _claim_objects(body)
    try:
        return orjson.loads(body.removeprefix(BOM_UTF8))
    except orjson.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        detail = f"The body is not JSON: {error.msg} at {place}."
        if error.doc[error.pos :].lstrip("-").startswith(("NaN", "Infinity")):
            detail += " Send a missing number as null."
        elif body.startswith(b"\x1f\x8b"):
            detail = "The body is not JSON but gzip. Send the header Content-Encoding: gzip."
        raise Problem("bad_json", detail, 400) from None
