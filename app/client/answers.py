"""Turns a reply into an answer whose tables line up with the caller's own rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import orjson
import pyarrow as pa

from ..api.fields.base import Answer
from ..api.fields.tables import CallerColumn, ColumnTable, SquareMatrix, mark_tables
from .frames import arrow_array_as_held, is_pandas

A = TypeVar("A", bound=Answer)

_ROW_TABLES = ("rows", "predictions", "kept", "solutions", "dataset")
"""The fields that have a row for each row sent. Another table may be as long only by chance."""


class CallerRows(NamedTuple):
    """What the answer takes from the rows as the caller holds them, since JSON cannot carry it."""

    pandas_index: Any = None
    kept: Mapping[str, Any] = {}
    """The columns that `keep` lists."""


def read_answer(answer_type: type[A], body: bytes, rows: CallerRows) -> A:
    # Not model_validate_json, which would check every cell of a long list.
    answer = answer_type.model_validate(orjson.loads(body))
    mark_tables(answer)
    fields = vars(answer)
    if fields.get("vcov") is not None:
        terms = [coefficient.term for coefficient in fields["coefficients"]]
        fields["vcov"] = SquareMatrix(fields["vcov"], terms)
    if rows.pandas_index is not None:
        for name in _ROW_TABLES:
            _attach_index(fields.get(name), rows.pandas_index)
    for name, values in rows.kept.items():
        fields["kept"][name] = _kept_column(values, rows.pandas_index)
    return answer


def read_table(body: bytes, rows: CallerRows) -> Any:
    table = pa.ipc.open_stream(body).read_all()
    for name, values in rows.kept.items():
        table = table.set_column(table.column_names.index(name), name, arrow_array_as_held(values))
    return table


def _attach_index(table: Any, index: Any) -> None:
    """Gives the index to each column of a table, or of a dict within it."""
    columns = vars(table) if isinstance(table, ColumnTable) else table
    if not isinstance(columns, dict):
        return
    for name, values in columns.items():
        if isinstance(values, list) and len(values) == len(index):
            columns[name] = CallerColumn(values)
            columns[name].pandas_index = index
        else:
            _attach_index(values, index)


class _KeptValues(CallerColumn):
    """A kept column as Python's values, which Arrow and pandas take in their own types."""

    arrow_array: Any

    def __arrow_array__(self, type: Any = None) -> Any:
        return self.arrow_array if type is None else self.arrow_array.cast(type)


def _kept_column(values: Any, index: Any) -> CallerColumn:
    array = arrow_array_as_held(values)
    # numpy makes Python's dates several times as fast as Arrow does.
    is_quick = array.type in (pa.date32(), pa.timestamp("us"))
    cells = array.to_numpy(zero_copy_only=False).tolist() if is_quick else array.to_pylist()
    column = _KeptValues(cells)
    column.arrow_array, column.pandas_index = array, index
    if is_pandas(values, "Series"):
        column.pandas_array = values.array.copy()
    return column
