"""Turns a table in memory into Arrow, which keeps its types, its nulls and its order of categories.

A table may come from pandas, polars, pyarrow or numpy, or be a dict of columns or a list of
records. pandas is never imported here, since a caller may not have it.
"""

import io
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..errors import Problem, quoted
from ..tables.labels import spell
from ..tables.table import IN_MEMORY_MARK

_CONVERSION_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)
_NUMERIC_DTYPE_KINDS = "biuf"  # numpy's letters for booleans, integers and floats


class NamedValues(NamedTuple):
    """A column as the caller holds it. In a dict, `values` may be a generator or a single value."""

    name: str
    values: Any


def has_method(value: object, name: str) -> bool:
    """Whether `value` has this method. `hasattr` would also find a pandas column of that name."""
    return callable(getattr(value, name, None))


def is_vector(value: object) -> bool:
    """Whether `value` is a sequence, or an array of one dimension."""
    if isinstance(value, str | bytes):
        return False
    if hasattr(value, "__array__"):
        # pyarrow's arrays have no shape, and always have one dimension.
        return not hasattr(value, "shape") or len(value.shape) == 1
    return isinstance(value, Sequence)


def columns_of(data: Any) -> list[NamedValues]:
    """The columns of any table in memory, not yet converted.

    A pandas index is left out, since `y ~ .` would take it for a predictor.
    """
    pairs: Iterable[tuple[object, Any]]
    if isinstance(data, Mapping) or is_pandas(data, "DataFrame"):
        pairs = data.items()
    elif has_method(data, "get_columns"):  # polars
        pairs = ((series.name, series) for series in data.get_columns())
    elif isinstance(data, np.ndarray) and data.dtype.names:
        pairs = ((name, data[name]) for name in data.dtype.names)
    elif isinstance(data, Sequence) and all(isinstance(record, Mapping) for record in data):
        pairs = _columns_of_records(data).items()
    elif has_method(data, "__arrow_c_stream__") and not is_vector(data):
        table = pa.table(data)
        pairs = zip(table.column_names, table.columns, strict=True)
    else:
        raise TypeError(
            "`data` must be a data frame, a dict of columns, a list of records, a path or a file,"
            f" not {type(data).__name__}."
        )
    return [NamedValues(str(name), values) for name, values in pairs]


def _columns_of_records(records: Sequence[Mapping[Any, Any]]) -> dict[Any, list[Any]]:
    columns = {}
    for name in dict.fromkeys(chain.from_iterable(records)):
        columns[name] = [record.get(name) for record in records]
    return columns


def common_length(columns: Sequence[NamedValues]) -> int | None:
    """The number of rows, or None unless all the columns are vectors of one length."""
    if not all(is_vector(column.values) for column in columns):
        return None
    lengths = {len(column.values) for column in columns}
    return lengths.pop() if len(lengths) == 1 else None


def shared_index(columns: Iterable[NamedValues]) -> Any:
    """The index of the pandas objects among these, or None. Refuses indexes that differ.

    The service matches rows by position, where the caller may expect pandas to match them by label.
    """
    indexed = [column for column in columns if is_pandas(column.values, "Series", "DataFrame")]
    for column in indexed[1:]:
        if not column.values.index.equals(indexed[0].values.index):
            detail = (
                f"{quoted(column.name)} and {quoted(indexed[0].name)} have different indexes."
                " To match their rows by label, put them in one DataFrame."
                " To match them by position, use .to_numpy()."
            )
            raise Problem("indexes_differ", detail)
    return indexed[0].values.index if indexed else None


def arrow_stream(names: Sequence[str], arrays: Sequence[Any], mark: bytes = b"") -> bytes:
    """The bytes of these Arrow arrays, marked so that the service takes every row for data."""
    table = pa.table(arrays, names, metadata={IN_MEMORY_MARK: mark})
    sink = io.BytesIO()  # unlike Arrow's own buffer, it gives up its bytes without a copy
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def arrow_array(values: Any) -> Any:
    """A vector as an Arrow array, in which NaN, NaT and NA are null.

    Values that share no Arrow type, such as numbers among words, become text.
    """
    if is_pandas(values, "Series", "Index", "Categorical"):
        values = _from_pandas(values)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    with suppress(*_CONVERSION_ERRORS):
        return values.to_arrow() if hasattr(values, "to_arrow") else _with_inferred_type(values)
    # As Python's objects, a big-endian or sparse array converts, and so do decimals among floats.
    cells = values.tolist() if hasattr(values, "tolist") else list(values)
    with suppress(*_CONVERSION_ERRORS):
        return _with_inferred_type([float(c) if isinstance(c, Decimal) else c for c in cells])
    return pa.array(map(_as_text, cells), pa.string())


def arrow_array_as_held(values: Any) -> Any:
    """A copy of a vector as an Arrow array, in which unordered categories stay unordered."""
    array = arrow_array(values)
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    array = pa.concat_arrays([array])  # Otherwise it would change with the caller's own array.
    if is_pandas(getattr(values, "dtype", None), "CategoricalDtype") and not values.dtype.ordered:
        return pa.DictionaryArray.from_arrays(array.indices, array.dictionary)
    return array


def _with_inferred_type(values: Any) -> Any:
    array = pa.array(values, from_pandas=True)
    if pa.types.is_date(array.type) and any(isinstance(cell, datetime) for cell in values):
        raise TypeError("Among dates, Arrow would drop a time of day.")
    return array


def is_pandas(value: object, *class_names: str) -> bool:
    pandas = sys.modules.get("pandas")
    if pandas is None:
        return False
    return isinstance(value, tuple(getattr(pandas, name) for name in class_names))


def _from_pandas(column: Any) -> Any:
    """A pandas column, with the types that only pandas knows replaced by ones that Arrow has."""
    values = getattr(column, "array", column)
    if is_pandas(values, "Categorical"):
        categories = values.categories
        if categories.dtype.kind not in _NUMERIC_DTYPE_KINDS:
            categories = categories.astype(str)
        codes = pa.array(values.codes, mask=values.codes < 0)
        # The categories' order is that of the levels, whether or not pandas calls them ordered.
        return pa.DictionaryArray.from_arrays(codes, pa.array(categories.tolist()), ordered=True)
    if is_pandas(values.dtype, "PeriodDtype"):
        return values.to_timestamp()
    if is_pandas(values.dtype, "IntervalDtype"):
        return [_as_text(interval) for interval in values]
    return column


def _as_text(cell: Any) -> str | None:
    """Any cell as text, or None if it is a missing value."""
    if isinstance(cell, np.generic):
        cell = cell.item()
    with suppress(*_CONVERSION_ERRORS):
        if not pa.scalar(cell, from_pandas=True).is_valid:
            return None
    text = spell(cell) if isinstance(cell, int | float) else str(cell)
    return text.encode(errors="backslashreplace").decode()  # Arrow refuses half of an emoji
