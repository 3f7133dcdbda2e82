"""A JSON body as Python values, with its bulk going straight into arrays.

Most of the cost of parsing is in making a Python object for each cell. So the bulk is cut out of
the body, and a placeholder is left where it stood. orjson reads what remains. simdjson reads each
long list of numbers, and Arrow reads a long list of records, without making any such object.
Whatever those two cannot read exactly as orjson would is left to orjson, which also reports every
fault, so that its line and column are those of the body itself.
"""

import json
import re
import secrets
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import count, pairwise
from operator import attrgetter
from threading import local
from typing import Any

import numpy as np
import orjson

from ..arrays import Floats
from ..errors import Problem, quoted
from ..parallel import count_byte, ordered_map
from .json_table import ParsedRecords, Values
from .table import LARGEST_EXACT_INTEGER

try:
    import simdjson
except ImportError:  # It has no release for the newest Pythons.
    simdjson = None  # type: ignore[assignment]

RUN_BYTES = 2**17
"""A run is a stretch of a list's items. A parser takes several times the memory of its text, so a
long list is parsed in runs of about this size."""

Runs = Mapping[tuple[int, int, bool], Floats]
"""Parsed runs, by the offsets of the commas around each and whether it is a run of rows."""
NO_RUNS: Runs = {}

_PLACEHOLDER = secrets.token_hex()  # No sender can guess it, so no text of theirs is taken for it.

_PER_ROW_FIELDS = frozenset(("X", "x", "y", "weights", "frequencies", "within_sd", "cluster"))
_SHORTEST_LIST_BYTES = 256  # A shorter list is not worth cutting out.
_NULL_STAND_IN = 1e308
_next_comma = re.compile(rb",").search
_next_comma_between_rows = re.compile(rb"\]\s*,").search
_starts_with_row = re.compile(rb"\[\s*\[").match
_thread_state = local()

_FEWEST_BYTES_FOR_ARROW = 2**20
_MOST_BYTES_BEFORE_RECORDS = 2**14
_RECORD_SAMPLE_BYTES = 2**15  # The records in so many bytes must show every key and its type.
_RECORD_RUN_BYTES = 2**19
_FEWEST_BYTES_PER_CELL = 4  # With fewer, most cells of the table would be empty.
_ARROW_TYPES = {float: "float64", int: "float64", str: "string", bool: "bool"}
_start_of_records = re.compile(rb'"data"\s*:\s*\[(?=\s*\{)').search
_end_of_records = re.compile(rb"(.*\})[ \t\r\n]*\]", re.DOTALL).match
_next_comma_between_records = re.compile(rb"\},(?=\s*\{)").search

# In a body's outline, digits and minus signs are zeros, and what may precede a value is a comma.
_OUTLINE = bytes.maketrans(b"123456789-\t\r\n :[", b"0000000000,,,,,,")
_OUTLINE_OF_LONG_INTEGER = b"," + b"0" * 20


def read_json(body: bytes, read_already: Runs = NO_RUNS) -> Any:
    with suppress(Problem):  # The fault is reported below, from the body as it was sent.
        fields = _parse_with_records(body) if len(body) > _FEWEST_BYTES_FOR_ARROW else None
        if fields is not None:
            return fields
    spans = list(_number_lists(body))
    if spans:
        with suppress(Problem):
            return _parse_with_arrays(body, spans, read_already)
    return _parse(body)


def read_ahead(pieces: Iterable[bytes]) -> Runs:
    """Parses what looks like numbers in a body that is still arriving, in pieces of `RUN_BYTES`.

    A wrong guess does no harm, as `read_json` takes only the runs that it would have made.
    """
    runs = {}
    for offset, (piece, following) in zip(count(0, RUN_BYTES), pairwise(pieces)):
        has_rows = b"[" in piece
        next_comma = _next_comma_between_rows if has_rows else _next_comma
        first, last = next_comma(piece), next_comma(following)
        if first and last and b'"' not in piece:
            text = b"[%b%b]" % (piece[first.end() :], following[: last.end() - 1])
            run = _parse_run(text, has_rows=has_rows)
            # The server budgets for the text alone so far, so an array must be no larger.
            if run is not None and run.nbytes <= len(text):
                runs[offset + first.end() - 1, offset + RUN_BYTES + last.end() - 1, has_rows] = run
    return runs


def _parse(body: bytes) -> Any:
    try:
        value = orjson.loads(body.removeprefix(BOM_UTF8))
    except orjson.JSONDecodeError as error:
        detail = f"The body is not JSON: {error.msg} at line {error.lineno}, column {error.colno}."
        if error.doc[error.pos :].lstrip("-").startswith(("NaN", "Infinity")):
            detail += " Send a missing number as null."
        elif body.startswith(b"\x1f\x8b"):
            detail = "The body is not JSON but gzip. Send the header Content-Encoding: gzip."
        raise Problem("bad_json", detail, 400) from None
    # orjson keeps the last of two equal keys, and rounds an integer past 64 bits.
    # The standard parser, which is slower, reads a body that may have either.
    try:
        if _may_have_long_integer(body) or _may_repeat_keys(body, _count_members(value)):
            return json.loads(body.decode("utf-8-sig"), object_pairs_hook=_with_distinct_keys)
    except RecursionError:
        raise Problem("bad_json", "The body is nested too deeply.", 400) from None
    return value


def _may_have_long_integer(body: bytes) -> bool:
    length = RUN_BYTES + len(_OUTLINE_OF_LONG_INTEGER)  # The runs overlap, so none is cut in two.
    for start in range(0, len(body), RUN_BYTES):
        if _OUTLINE_OF_LONG_INTEGER in body[start : start + length].translate(_OUTLINE):
            return True
    return False


def _may_repeat_keys(body: bytes, n_members: int) -> bool:
    """Whether the body has more colons that may follow a key than its objects have members."""
    if count_byte(body, b":") == n_members:
        return False
    view = np.frombuffer(body, np.uint8)
    before_colons = view[:-1][view[1:] == ord(":")]
    # A key's colon follows a quote or white space, which come first in ASCII. Few in text do.
    return int(np.count_nonzero(before_colons <= ord('"'))) > n_members


def _count_members(value: Any) -> int:
    """A lower bound on the members of all the objects. Records are not searched for objects."""
    if isinstance(value, dict):
        inner = (_count_members(member) for member in value.values() if type(member) is not str)
        return len(value) + sum(inner)
    if isinstance(value, list) and value and type(value[0]) is dict:
        return sum(map(len, value)) if set(map(type, value)) == {dict} else 0
    return 0


def _with_distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, value in pairs:
        if name in members:
            raise Problem("duplicate_name", f"The name {quoted(name)} appears twice in one object.")
        members[name] = value
    return members


def _number_lists(body: bytes) -> Iterator[slice]:
    """The span of each long list that seems to have no text in it."""
    start = body.find(b"[")
    while start >= 0:
        next_quote = body.find(b'"', start)
        if next_quote < 0:
            next_quote = len(body)
        stop = body.rfind(b"]", start, next_quote) + 1
        if stop - start > _SHORTEST_LIST_BYTES:
            yield slice(start, stop)
        start = body.find(b"[", next_quote)


def _parse_with_arrays(body: bytes, spans: list[slice], read_already: Runs) -> Any:
    """The body, with an array for each of these lists that is a column of the rows."""
    span_of = {f"{_PLACEHOLDER}{span.start}": span for span in spans}
    remainder, done = [], 0
    for placeholder, span in span_of.items():
        remainder += [body[done : span.start], f'"{placeholder}"'.encode()]
        done = span.stop
    fields = _parse(b"".join([*remainder, body[done:]]))
    if not isinstance(fields, dict):
        return _parse(body)
    members = [(fields, name) for name in _PER_ROW_FIELDS.intersection(fields)]
    data = fields.get("data")
    if isinstance(data, dict):
        members += [(data, name) for name in data]
    cut_out = [
        (parent, name, span_of[parent[name]])
        for parent, name in members
        if isinstance(parent[name], str) and parent[name] in span_of
    ]
    if len(cut_out) < len(spans):  # Some list stood elsewhere, so it must be left in.
        spans = sorted((span for _, _, span in cut_out), key=attrgetter("start"))
        return _parse_with_arrays(body, spans, read_already)
    for parent, name, span in cut_out:
        # Outside `data`, an array stands for a list with no null.
        may_be_array = parent is data or body.find(b"n", span.start, span.stop) < 0
        array = _parse_list(body, span, read_already) if may_be_array else None
        parent[name] = _parse(body[span]) if array is None else array
    return fields


def _parse_list(body: bytes, span: slice, read_already: Runs) -> Floats | None:
    """The list as an array, or None unless it holds numbers and nulls, or equal rows of them."""
    start, stop = span.start, span.stop
    has_rows = bool(_starts_with_row(body, start))
    if stop - start < RUN_BYTES:
        return _parse_run(body[span], has_rows=has_rows)
    next_comma = _next_comma_between_rows if has_rows else _next_comma
    runs: list[Floats] = []
    while start < stop - 1:
        # A run ends at the first comma past a multiple of RUN_BYTES, as in `read_ahead`.
        comma = next_comma(body, (start // RUN_BYTES + 1) * RUN_BYTES, stop)
        end = comma.end() - 1 if comma else stop - 1
        run = read_already.get((start, end, has_rows))
        if run is None:
            run = _parse_run(b"[%b]" % body[start + 1 : end], has_rows=has_rows)
        if run is None or (runs and run.shape[1:] != runs[0].shape[1:]):
            return None
        runs.append(run)
        start = end
    return np.concatenate(runs)


def _parse_run(text: bytes, *, has_rows: bool) -> Floats | None:
    """A list as an array with NaN for null, or None if an array would not hold it exactly."""
    # simdjson gives a buffer only of numbers, so a number stands in for null. It is a byte longer.
    without_nulls = text.replace(b"null", b"1e308") if b"n" in text else text
    n_nulls = len(without_nulls) - len(text)
    try:
        values = _parse_numbers(without_nulls, has_rows=has_rows)
    except (ValueError, TypeError, RuntimeError):
        return None
    filled = values[values != _NULL_STAND_IN] if n_nulls else values
    if not values.size or filled.size + n_nulls != values.size:
        return None
    # Large integers may be ids, which must keep all their digits. The first test is the quicker.
    limit = float(LARGEST_EXACT_INTEGER)
    if not (np.vdot(filled, filled) < limit**2 or abs(filled).max() < limit):
        return None
    return np.where(values == _NULL_STAND_IN, np.nan, values) if n_nulls else values


def _parse_numbers(text: bytes, *, has_rows: bool) -> Floats:
    """A list of numbers, or of equal rows of them. Any other list raises an error."""
    if simdjson is None:
        values = np.array(orjson.loads(text), float)
        has_booleans = b"true" in text or b"false" in text
        if has_booleans or values.ndim != (2 if has_rows else 1):
            raise TypeError
        return values
    if not hasattr(_thread_state, "parser"):
        _thread_state.parser = simdjson.Parser()
    # A parser keeps its buffers, so only short texts share one.
    parser = _thread_state.parser if len(text) < 2 * RUN_BYTES else simdjson.Parser()
    document: Any = parser.parse(text)
    try:
        # simdjson flattens nested lists in silence, so every bracket is accounted for.
        values = np.frombuffer(document.as_buffer(of_type="d"))
        if not has_rows and text.find(b"[", 1) < 0:
            return values
        (width,) = set(map(len, document))
        if not has_rows or count_byte(text, b"[") != len(document) + 1:
            raise TypeError
        return values.reshape(len(document), width)
    finally:
        del document  # A parser cannot be used again while its document lives.


def _parse_with_records(body: bytes) -> dict[str, Any] | None:
    """The body, or None unless `data` is a list of regular records that starts early in it."""
    opening = _start_of_records(body, 0, _MOST_BYTES_BEFORE_RECORDS)
    closing = opening and _end_of_records(body, opening.end())
    if not (opening and closing):
        return None
    before, after = body[: opening.end() - 1], body[closing.end() :]
    fields = _parse(b'%b"%b"%b' % (before, _PLACEHOLDER.encode(), after))
    if not isinstance(fields, dict) or fields.get("data") != _PLACEHOLDER:
        return None
    records = _parse_records(memoryview(body)[opening.end() : closing.end(1)])
    return None if records is None else fields | {"data": records}


def _parse_records(text: memoryview) -> ParsedRecords | None:
    """The records between a list's brackets, or None unless the first show every key and type."""
    import pyarrow as pa  # It is slow to load, and other JSON never needs it.

    try:
        sample = next(_runs_of_records(text, _RECORD_SAMPLE_BYTES))
        schema = pa.schema(_arrow_types(orjson.loads(b"[%b]" % bytes(sample))))
        runs = list(_runs_of_records(text, _RECORD_RUN_BYTES))
        table = pa.concat_tables(ordered_map(partial(_parse_run_of_records, schema), runs))
        columns = dict(zip(schema.names, map(_column_values, table.columns), strict=True))
    except (ValueError, pa.ArrowException):
        return None
    return ParsedRecords(columns, table.num_rows)


def _runs_of_records(text: memoryview, n_bytes: int) -> Iterator[memoryview]:
    start = 0
    while comma := _next_comma_between_records(text, start + n_bytes):
        yield text[start : comma.start() + 1]
        start = comma.end()
    yield text[start:]


def _arrow_types(records: list[Any]) -> dict[str, str]:
    """The Arrow type of each key's first plain value. A key with none is taken for numbers."""
    types: dict[str, str | None] = {}
    for record in records:
        if not (isinstance(record, dict) and record):
            raise ValueError("not a record")
        for name, value in record.items():
            types[name] = types.get(name) or _ARROW_TYPES.get(type(value))
    return {name: arrow_type or "float64" for name, arrow_type in types.items()}


def _parse_run_of_records(schema: Any, run: memoryview) -> Any:
    """The records as an Arrow table.

    Arrow reads records that stand on lines of their own, so the commas between them become line
    breaks. If such a comma was within a text, the result is no longer JSON, and cannot be misread.
    """
    import pyarrow.json

    lines = np.append(np.frombuffer(run, np.uint8), np.uint8(ord("\n")))
    after_braces = np.flatnonzero(lines == ord("}")) + 1
    commas = after_braces[lines[after_braces] == ord(",")]
    lines[commas] = ord("\n")
    if _FEWEST_BYTES_PER_CELL * len(commas) * len(schema) > len(run):
        raise ValueError("sparse records")
    table = pyarrow.json.read_json(
        pyarrow.BufferReader(lines.data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines)),
        pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error"),
    )
    table.validate(full=True)
    if table.num_rows != len(commas) + 1:  # Arrow does not mind a missing comma.
        raise ValueError("a missing comma")
    return table


def _column_values(column: Any) -> Values:
    values = column.to_numpy()
    if column.type != "float64":
        return list(values.tolist())
    # Arrow also reads NaN and Infinity, and large integers may be ids that need every digit.
    if np.count_nonzero(abs(values) < LARGEST_EXACT_INTEGER) + column.null_count < len(values):
        raise ValueError("not exact")
    return np.asarray(values)
