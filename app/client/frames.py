"""Tables in memory as an Arrow stream, which keeps their types, nulls and order of categories."""

import io
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from ..tables.labels import spell

_NOT_ARROW = (pa.ArrowException, TypeError, ValueError, OverflowError)


def has_method(value: object, name: str) -> bool:
    """`hasattr` would take a pandas column of that name for one."""
    return callable(getattr(value, name, None))


def is_column(value: object) -> bool:
    if isinstance(value, str | bytes):
        return False
    if hasattr(value, "__array__"):
        return len(getattr(value, "shape", [None])) == 1  # pyarrow's arrays have no shape
    return isinstance(value, Sequence)


def arrow_table(data: Any, may_use: Callable[[str], bool]) -> Any:
    """None for columns that are not yet a table: generators, single values or unequal lengths."""
    columns = [(str(name), values) for name, values in _columns(data)]
    if isinstance(data, Mapping | Sequence):
        lengths = {len(values) if is_column(values) else None for _, values in columns}
        if len(lengths) != 1 or None in lengths:
            return None
    arrays = [(arrow_column if may_use(name) else _unused)(values) for name, values in columns]
    return pa.table(arrays, [name for name, _ in columns])


def _columns(data: Any) -> Iterable[tuple[object, Any]]:
    # A pandas index is left out, since `y ~ .` would take it for a predictor.
    if isinstance(data, Mapping) or _is_pandas(data, "DataFrame"):
        return list(data.items())
    if has_method(data, "get_columns"):  # polars
        return [(series.name, series) for series in data.get_columns()]
    if isinstance(data, np.ndarray) and data.dtype.names:
        return [(name, data[name]) for name in data.dtype.names]
    if isinstance(data, Sequence) and all(isinstance(record, Mapping) for record in data):
        names = dict.fromkeys(chain.from_iterable(data))
        return [(name, [record.get(name) for record in data]) for name in names]
    if has_method(data, "__arrow_c_stream__") and not is_column(data):
        table = pa.table(data)
        return zip(table.column_names, table.columns, strict=True)
    raise TypeError(
        "`data` must be a data frame, a dict of columns, a list of records, a path or a file,"
        f" not {type(data).__name__}."
    )


def _unused(values: Any) -> Any:
    """Nulls, which take no room. Text is kept, because it may label a row of totals."""
    is_numeric = getattr(getattr(values, "dtype", None), "kind", "O") in "biuf"
    if is_numeric or pa.types.is_primitive((values := arrow_column(values)).type):
        return pa.nulls(len(values))
    return values


def arrow_column(values: Any) -> Any:
    """NaN, NaT and NA are null. A column that has no Arrow type is text, as it may go unused."""
    if _is_pandas(values, "Series", "Index", "Categorical"):
        values = _from_pandas(values)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    with suppress(*_NOT_ARROW):
        return values.to_arrow() if hasattr(values, "to_arrow") else _inferred(values)
    cells = values.tolist() if hasattr(values, "tolist") else list(values)
    with suppress(*_NOT_ARROW):
        return _inferred([float(cell) if isinstance(cell, Decimal) else cell for cell in cells])
    return pa.array(map(_text, cells), pa.string())


def _inferred(values: Any) -> Any:
    array = pa.array(values, from_pandas=True)
    if pa.types.is_date(array.type) and any(isinstance(cell, datetime) for cell in values):
        raise TypeError("Among dates, Arrow would drop a time of day.")
    return array


def stream(table: Any) -> bytes:
    sink = io.BytesIO()  # which gives up its bytes without a copy
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def _is_pandas(value: object, *types: str) -> bool:
    """Without importing pandas, which a caller may not have."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, tuple(getattr(pandas, name) for name in types))


def _from_pandas(column: Any) -> Any:
    values = getattr(column, "array", column)
    if _is_pandas(values, "Categorical"):
        # The categories' order is that of the levels, whether or not pandas calls them ordered.
        codes, labels = pa.array(values.codes, mask=values.codes < 0), values.categories
        labels = labels.tolist() if labels.dtype.kind in "biuf" else labels.astype(str).tolist()
        return pa.DictionaryArray.from_arrays(codes, pa.array(labels), ordered=True)
    if _is_pandas(values.dtype, "PeriodDtype"):
        return values.to_timestamp()
    if _is_pandas(values.dtype, "IntervalDtype"):
        return list(map(_text, values))
    return column


def _text(cell: Any) -> str | None:
    cell = cell.item() if isinstance(cell, np.generic) else cell
    with suppress(*_NOT_ARROW):
        if not pa.scalar(cell, from_pandas=True).is_valid:
            return None
    text = spell(cell) if isinstance(cell, int | float) else str(cell)
    return text.encode(errors="backslashreplace").decode()  # Arrow refuses half of an emoji
