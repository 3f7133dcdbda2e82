"""A JSON body as values, with its long lists of numbers going straight into arrays.

Most of the cost of parsing is in making a Python float for each cell. So those lists are cut out
and read by simdjson, which makes none, and orjson reads the rest. Where simdjson is not
installed, orjson reads the lists too.
"""

import json
import re
import secrets
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import count, pairwise
from operator import attrgetter
from threading import local
from typing import Any

import numpy as np
import orjson

from ..arrays import Floats
from ..errors import Problem, quoted
from ..parallel import count_byte

try:
    import simdjson
except ImportError:
    simdjson = None  # type: ignore[assignment]

_ARRAY_FIELDS = frozenset(("X", "x", "y", "weights", "frequencies", "cluster"))
_SHORTEST_LIST_BYTES = 256
# A parser's index is several times the size of its text, so a long list is parsed in runs.
RUN_BYTES = 2**17
_MANY_RECORDS_BYTES = 2**20
_EXACT_WHOLES = 2.0**53
_NULL_STAND_IN = 1e308
_PLACEHOLDER = secrets.token_hex()

_NEXT_COMMA = {True: re.compile(rb"\]\s*,").search, False: re.compile(rb",").search}
"""By whether the list is of rows."""
_start_of_records = re.compile(rb'"data"\s*:\s*\[(?=\s*\{)').search
_end_of_records = re.compile(rb"(.*\})[ \t\r\n]*\]", re.DOTALL).match
_parsers = local()

# In a body's outline, digits and minus signs are zeros, and what may precede a value is a comma.
_OUTLINE = bytes.maketrans(b"123456789-\t\r\n :[", b"0000000000,,,,,,")
_LONG_WHOLE = b"," + b"0" * 20


Runs = Mapping[tuple[int, int, bool], Floats]
"""Parts of lists, by the commas that they lie between and whether they are of rows."""
NO_RUNS: Runs = {}


def read_json(body: bytes, read_already: Runs = NO_RUNS) -> Any:
    if len(body) > _MANY_RECORDS_BYTES and (fields := _with_records_as_columns(body)):
        return fields
    if spans := list(_number_lists(body)):
        with suppress(Problem):  # a fault is reported at its place in the body itself
            return _with_arrays(body, spans, read_already)
    return _parse(body)


def read_ahead(pieces: Iterable[bytes]) -> Runs:
    """Parses what looks like numbers in a body that is still arriving, in pieces of `RUN_BYTES`.

    A wrong guess does no harm, as `read_json` takes only the runs that it would have made.
    """
    runs = {}
    for start, (piece, following) in zip(count(0, RUN_BYTES), pairwise(pieces)):
        has_rows = b"[" in piece
        first, last = map(_NEXT_COMMA[has_rows], (piece, following))
        if first and last and b'"' not in piece:
            text = b"[%b%b]" % (piece[first.end() :], following[: last.end() - 1])
            # The server counts only the body's own size until it has all arrived.
            if (run := _run(text, has_rows)) is not None and run.nbytes <= len(text):
                runs[start + first.end() - 1, start + RUN_BYTES + last.end() - 1, has_rows] = run
    return runs


def _with_records_as_columns(body: bytes) -> dict[str, Any] | None:
    """None unless `data` is a list of regular records, which starts early in the body."""
    start = _start_of_records(body, 0, RUN_BYTES // 8)
    if not (start and (end := _end_of_records(body, start.end()))):
        return None
    from .json_records import as_columns  # it loads pyarrow, which other JSON never needs

    with suppress(Problem):  # a fault is reported at its place in the body itself
        fields = _parse(
            b'%b"%b"%b' % (body[: start.end() - 1], _PLACEHOLDER.encode(), body[end.end() :])
        )
        if isinstance(fields, dict) and fields.get("data") == _PLACEHOLDER:
            columns = as_columns(memoryview(body)[start.end() : end.end(1)])
            return fields | {"data": columns} if columns else None
    return None


def _number_lists(body: bytes) -> Iterator[slice]:
    """Where a long list seems to have no text in it."""
    stop = 0
    while (start := body.find(b"[", stop)) >= 0:
        stop = body.find(b'"', start) % (len(body) + 1)
        if (end := body.rfind(b"]", start, stop) + 1) - start > _SHORTEST_LIST_BYTES:
            yield slice(start, end)


def _with_arrays(body: bytes, spans: list[slice], read_already: Runs) -> Any:
    """Each list leaves a placeholder that no sender can guess, which shows where it stood."""
    lists = {f"{_PLACEHOLDER}{span.start}": span for span in spans}
    rest, end = [], 0
    for placeholder, span in lists.items():
        rest += [body[end : span.start], f'"{placeholder}"'.encode()]
        end = span.stop
    fields = _parse(b"".join([*rest, body[end:]]))
    if not isinstance(fields, dict):
        return _parse(body)
    places = [(fields, name) for name in _ARRAY_FIELDS.intersection(fields)]
    if isinstance(data := fields.get("data"), dict):
        places += [(data, name) for name in data]
    found = []
    for holder, name in places:
        if isinstance(value := holder[name], str) and value in lists:
            found.append((holder, name, lists[value]))
    if len(found) < len(lists):
        spans = sorted((span for _, _, span in found), key=attrgetter("start"))
        return _with_arrays(body, spans, read_already)
    for holder, name, span in found:
        # Outside `data`, an array stands for a list with no null.
        may_be_array = holder is data or body.find(b"n", span.start, span.stop) < 0
        array = _array(body, span, read_already) if may_be_array else None
        holder[name] = _parse(body[span]) if array is None else array
    return fields


def _array(body: bytes, span: slice, read_already: Runs) -> Floats | None:
    """None unless it is a list of numbers and nulls, or of equal rows of them."""
    start, stop = span.start, span.stop
    has_rows = body[start + 1 : start + 100].lstrip().startswith(b"[")
    if stop - start < RUN_BYTES:
        return _run(body[span], has_rows)
    runs: list[Floats] = []
    while start < stop - 1:
        comma = _NEXT_COMMA[has_rows](body, (start // RUN_BYTES + 1) * RUN_BYTES, stop)
        end = comma.end() - 1 if comma else stop - 1
        if (run := read_already.get((start, end, has_rows))) is None:
            run = _run(b"[%b]" % body[start + 1 : end], has_rows)
        if run is None or (runs and run.shape[1:] != runs[0].shape[1:]):
            return None
        runs.append(run)
        start = end
    return np.concatenate(runs)


def _run(text: bytes, has_rows: bool) -> Floats | None:
    # simdjson gives a buffer only of numbers, so a number stands in for null. It is a byte longer.
    filled = text.replace(b"null", b"1e308") if b"n" in text else text
    nulls = len(filled) - len(text)
    try:
        values = _numbers(filled, has_rows)
    except (ValueError, TypeError, RuntimeError):
        return None
    known = values[values != _NULL_STAND_IN] if nulls else values
    # Large whole numbers may be ids, which must keep all their digits.
    is_small = np.vdot(known, known) < _EXACT_WHOLES**2 or abs(known).max() < _EXACT_WHOLES
    if not (values.size and is_small and known.size + nulls == values.size):
        return None
    return np.where(values == _NULL_STAND_IN, np.nan, values) if nulls else values


def _numbers(text: bytes, has_rows: bool) -> Floats:
    if simdjson is None:
        rows: Any = orjson.loads(text)
        values = np.array(rows, float)
        if b"t" in text or b"f" in text or values.ndim != 1 + has_rows:
            raise TypeError
        return values
    if not hasattr(_parsers, "parser"):
        _parsers.parser = simdjson.Parser()
    # A parser keeps its buffers, so only short texts share one.
    rows = (_parsers.parser if len(text) < 2 * RUN_BYTES else simdjson.Parser()).parse(text)
    try:
        # simdjson flattens nested lists in silence, so every bracket is accounted for.
        values = np.frombuffer(rows.as_buffer(of_type="d"))
        if not has_rows and text.find(b"[", 1) < 0:
            return values
        (width,) = set(map(len, rows))
        if not has_rows or count_byte(text, b"[") != len(rows) + 1:
            raise TypeError
        return values.reshape(len(rows), width)
    finally:
        del rows  # a parser cannot be used again while its document lives


def _parse(body: bytes) -> Any:
    try:
        value = orjson.loads(body.removeprefix(BOM_UTF8))
    except orjson.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        detail = f"The body is not JSON: {error.msg} at {place}."
        if error.doc[error.pos :].lstrip("-").startswith(("NaN", "Infinity")):
            detail += " Send a missing number as null."
        elif body.startswith(b"\x1f\x8b"):
            detail = "The body is not JSON but gzip. Send the header Content-Encoding: gzip."
        raise Problem("bad_json", detail, 400) from None
    # orjson keeps the last of two equal keys, and rounds a whole number past 64 bits.
    # The standard parser, which is slower, reads a body that may have either.
    try:
        if _has_long_whole(body) or _may_repeat_keys(body, _count_members(value)):
            return json.loads(body.decode("utf-8-sig"), object_pairs_hook=_distinct)
    except RecursionError:
        raise Problem("bad_json", "The body is nested too deeply.", 400) from None
    return value


def _has_long_whole(body: bytes) -> bool:
    for start in range(0, len(body), RUN_BYTES):
        if _LONG_WHOLE in body[start : start + RUN_BYTES + 20].translate(_OUTLINE):
            return True
    return False


def _may_repeat_keys(body: bytes, members: int) -> bool:
    """Each member has a colon, which follows a quote or a space. Few colons in text do."""
    if count_byte(body, b":") == members:
        return False
    view = np.frombuffer(body, np.uint8)
    return int((view[:-1][view[1:] == ord(":")] <= ord('"')).sum()) > members


def _count_members(value: Any) -> int:
    """At least so many. Records are not searched for objects within them."""
    if isinstance(value, dict):
        return len(value) + sum(_count_members(v) for v in value.values() if type(v) is not str)
    if isinstance(value, list) and value and type(value[0]) is dict:
        return sum(map(len, value)) if set(map(type, value)) == {dict} else 0
    return 0


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, value in pairs:
        if name in members:
            raise Problem("duplicate_name", f"The name {quoted(name)} appears twice in one object.")
        members[name] = value
    return members
