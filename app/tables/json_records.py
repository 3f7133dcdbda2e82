"""A long list of JSON records as columns, read by Arrow without a Python object for each number.

Arrow reads records that stand on lines of their own, so the commas between them become line breaks.
If one was within a text, the result is no longer JSON, and so cannot be misread.
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.json

from ..parallel import ordered_map
from .json_table import ParsedRecords, Values

_SAMPLE_BYTES, _RUN_BYTES = 2**15, 2**19
_FEWEST_BYTES_PER_CELL = 4
_TYPES = {float: pa.float64(), int: pa.float64(), str: pa.string(), bool: pa.bool_()}
_next_comma = re.compile(rb"\},(?=\s*\{)").search


def as_columns(text: memoryview) -> ParsedRecords | None:
    """`text` lacks the list's brackets. None unless the first records show every key and type."""
    try:
        schema = _schema(orjson.loads(b"[%b]" % bytes(next(_runs(text, _SAMPLE_BYTES)))))
        runs = ordered_map(partial(_read, schema), list(_runs(text, _RUN_BYTES)))
        table = pa.concat_tables(runs)
        return ParsedRecords(zip(schema.names, map(_values, table.columns), strict=True))
    except (ValueError, pa.ArrowException):
        return None


def _runs(text: memoryview, size: int) -> Iterator[memoryview]:
    start = 0
    while comma := _next_comma(text, start + size):
        yield text[start : comma.start() + 1]
        start = comma.end()
    yield text[start:]


def _schema(records: list[Any]) -> Any:
    types: dict[str, Any] = {}
    for record in records:
        if not (isinstance(record, dict) and record):
            raise ValueError
        for name, value in record.items():
            types[name] = types.get(name) or _TYPES.get(type(value))
    return pa.schema({name: kind or pa.float64() for name, kind in types.items()})


def _read(schema: Any, run: memoryview) -> Any:
    lines = np.append(np.frombuffer(run, np.uint8), np.uint8(ord("\n")))
    after_records = np.flatnonzero(lines == ord("}")) + 1
    commas = after_records[lines[after_records] == ord(",")]
    lines[commas] = ord("\n")
    if _FEWEST_BYTES_PER_CELL * len(commas) * len(schema) > len(run):  # most cells would be empty
        raise ValueError
    table = pyarrow.json.read_json(
        pa.BufferReader(lines.data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines)),
        pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error"),
    )
    table.validate(full=True)
    if table.num_rows != len(commas) + 1:  # Arrow does not mind a missing comma
        raise ValueError
    return table


def _values(column: Any) -> Values:
    values = column.to_numpy()
    if column.type != pa.float64():
        return list(values.tolist())
    # Arrow also reads NaN and Infinity, and large whole numbers may be ids that need every digit.
    if np.count_nonzero(abs(values) < 2**53) + column.null_count < len(values):
        raise ValueError
    return np.asarray(values)
