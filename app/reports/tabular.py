"""Columns as CSV and as an Arrow stream."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from ..forks import require_polars
from ..tables.kept import KeptColumn
from ..tables.labels import PLAIN_NUMBER, spell

_ARROW_ARRAYS = (pa.Array, pa.ChunkedArray)
_FORMULA_START = r"^\s*[=+\-@]|^[\t\r]"
_EXACT_INTEGERS = 2**53  # A float would round larger ones, so they are sent as text.


def as_csv(columns: Mapping[str, Any]) -> bytes:
    buffer = io.BytesIO()
    buffer.write(lines_as_csv([list(columns)]))
    # The columns are numbered, since polars reads a name like ^a.*$ as a pattern.
    series = [_series(values).alias(str(index)) for index, values in enumerate(columns.values())]
    _write_csv(pl.DataFrame(series), buffer)
    return buffer.getvalue()


def lines_as_csv(lines: Sequence[Sequence[str]]) -> bytes:
    require_polars()
    buffer = io.BytesIO()
    _write_csv(pl.DataFrame(lines, orient="row"), buffer)
    return buffer.getvalue()


def _write_csv(frame: pl.DataFrame, buffer: io.BytesIO) -> None:
    """Puts an apostrophe before any text that a spreadsheet would run as a formula."""
    cells = pl.col(pl.String)
    is_formula = cells.str.contains(_FORMULA_START) & ~cells.str.contains(f"^{PLAIN_NUMBER}$")
    as_text = pl.when(is_formula).then(cells.str.replace("^", "'")).otherwise(cells)
    frame.with_columns(as_text).write_csv(buffer, include_header=False)


def as_arrow(columns: Mapping[str, Any]) -> bytes:
    require_polars()
    arrays = {}
    for name, values in columns.items():
        if not isinstance(values, _ARROW_ARRAYS):
            values = _series(values).to_arrow(compat_level=pl.CompatLevel.oldest())
        arrays[name] = values
    table = pa.table(arrays)
    buffer = io.BytesIO()
    with pa.ipc.new_stream(buffer, table.schema) as writer:
        writer.write_table(table)
    return buffer.getvalue()


def _series(values: Any) -> pl.Series:
    if isinstance(values, _ARROW_ARRAYS):
        # Labels must be plain text to be escaped, and times are spelt as they are in JSON.
        if pa.types.is_dictionary(values.type) or pa.types.is_timestamp(values.type):
            values = KeptColumn(values).as_json()
        return pl.Series(values)
    if isinstance(values, np.ndarray):
        return pl.Series(values, nan_to_null=True)
    types = set(map(type, values)) - {type(None)}
    if types == {bool}:
        return pl.Series(values, dtype=pl.Boolean)
    integers = (value for value in values if type(value) is int)
    if types <= {float, int, np.float64} and all(
        abs(value) < _EXACT_INTEGERS for value in integers
    ):
        return pl.Series(np.array(values, float), nan_to_null=True)
    return pl.Series([None if value is None else spell(value) for value in values], dtype=pl.String)
