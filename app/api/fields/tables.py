"""The tables in an answer, as a caller of the Python client turns them into data frames.

A table is a list of entries, an answer whose fields are columns, or a dict of columns. The client
calls `mark_tables` on each answer, which finds them by their types, so an endpoint needs no code
for it. pyarrow loads at first use, and pandas only in `to_pandas`.
"""

from collections.abc import Iterator, KeysView, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, Generic, SupportsIndex, TypeVar, get_args, get_type_hints, overload

from pydantic import BaseModel, GetCoreSchemaHandler
from pydantic_core import CoreSchema

from ...errors import listing, quoted
from .base import Answer

Entry = TypeVar("Entry")

_SCALARS = frozenset((float, int, bool, str, type(None)))


class CallerColumn(list[Any]):
    """A column that has a value for each of the caller's rows.

    Like the lists that it stands for, it can be compared, copied and pickled.
    """

    pandas_index: Any = None
    """The index of the caller's rows, if they came from pandas."""
    pandas_array: Any = None
    """For a kept column from pandas: its values in their own dtype."""


class Tabular:
    """A table that pandas, polars and pyarrow can take."""

    def flat_columns(self) -> dict[str, Any]:
        """The columns by name. A field that is an object gives one for each key, such as `at.x`."""
        raise NotImplementedError

    def to_pandas(self) -> Any:
        """The table as a pandas DataFrame, with your index if it has a row for each of yours."""
        columns = self.flat_columns()
        frame = _arrow_table(columns).to_pandas()
        for name, values in columns.items():
            if isinstance(values, CallerColumn):
                if values.pandas_array is not None:
                    frame[name] = values.pandas_array
                if values.pandas_index is not None:
                    frame.index = values.pandas_index.copy()
        return frame

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return _arrow_table(self.flat_columns()).__arrow_c_stream__(requested_schema)


class Entries(Tabular, Generic[Entry]):
    """Entries in order, which are also found by name: `fit.coefficients["x"]`.

    An entry's name is the first of its fields that holds text. This is no subclass of list or of
    Sequence, since pyarrow and polars would then pass over its Arrow stream.
    """

    def __init__(self, entries: list[Entry], field_names: Sequence[str] = ()) -> None:
        """`field_names` are the columns to give if there is no entry."""
        self._entries, self._field_names = entries, field_names

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        """To pydantic it is a plain list, so that a server does no more work for it."""
        return handler.generate_schema(list[get_args(source)])  # type: ignore[misc]

    def as_list(self) -> list[Entry]:
        return list(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries)

    def __eq__(self, entries: object) -> bool:
        return self._entries == entries

    def __repr__(self) -> str:
        return repr(self._entries)

    def __contains__(self, item: object) -> bool:
        return item in (map(_name_of, self) if isinstance(item, str) else self._entries)

    @overload
    def __getitem__(self, key: SupportsIndex | str) -> Entry: ...
    @overload
    def __getitem__(self, key: slice) -> "Entries[Entry]": ...
    def __getitem__(self, key: SupportsIndex | str | slice) -> "Entry | Entries[Entry]":
        if isinstance(key, slice):
            return Entries(self._entries[key], self._field_names)
        if not isinstance(key, str):
            return self._entries[key]
        names = list(map(_name_of, self))
        if key not in names:
            raise KeyError(f"No entry is named {quoted(key)}. The names are: {listing(names)}.")
        if names.count(key) > 1:
            raise KeyError(f"Several entries are named {quoted(key)}. Pick one by its position.")
        return self._entries[names.index(key)]

    def flat_columns(self) -> dict[str, Any]:
        rows: list[dict[str, Any]] = []
        for entry in self:
            rows += entry if isinstance(entry, ColumnTable) else [_flattened(_plain(entry))]
        names = dict.fromkeys(() if rows else self._field_names)
        for row in rows:
            names |= dict.fromkeys(row)
        return {name: [row.get(name) for row in rows] for name in names}


class Columns(Tabular, dict[str, Any]):
    """A dict of columns."""

    def flat_columns(self) -> dict[str, Any]:
        return self


class SquareMatrix(Entries[list[float | None]]):
    """The rows of a matrix that has a row and a column for each of `names`."""

    def __init__(self, rows: list[list[float | None]], names: Sequence[str]) -> None:
        super().__init__(rows)
        self.names = names

    def flat_columns(self) -> dict[str, Any]:
        return dict(zip(self.names, zip(*self, strict=True), strict=True))

    def to_pandas(self) -> Any:
        """The matrix as a pandas DataFrame, with the names as its index too."""
        return super().to_pandas().set_axis(self.names)


class ColumnTable(Tabular, Answer):
    """An answer whose fields are columns. A single value stands for the same in every row."""

    def flat_columns(self) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if value is not None}
        columns = _flattened(given)
        n = max(len(values) for values in columns.values() if not isinstance(values, str))
        return {
            name: [values] * n if isinstance(values, str) else values
            for name, values in columns.items()
        }

    def __iter__(self) -> Iterator[dict[str, Any]]:  # type: ignore[override]
        """The rows, as dicts. `pd.DataFrame()` takes whatever it iterates over for rows."""
        columns = self.flat_columns()
        for cells in zip(*columns.values(), strict=True):
            yield dict(zip(columns, cells, strict=True))

    def keys(self) -> KeysView[str]:
        """The names of the fields. With `__getitem__`, this lets `dict()` give the columns."""
        return vars(self).keys()

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


def mark_tables(record: Any) -> None:
    """Turns the lists of entries and dicts of columns in a record into tables, at any depth."""
    for name, value in vars(record).items():
        # Warnings are read and joined as a list, and make no table.
        if type(value) in _SCALARS or name == "warnings":
            continue
        if isinstance(value, dict):
            if set(map(type, value.values())) == {list}:
                vars(record)[name] = Columns(value)
        elif isinstance(value, list) and value and _is_record(value[0]):
            for entry in value:
                mark_tables(entry)
            vars(record)[name] = Entries(value)
        elif isinstance(value, list) and not value:
            vars(record)[name] = _empty_list(type(record), name)
        elif _is_record(value):
            mark_tables(value)


def _empty_list(record_type: type, name: str) -> Entries[Any] | list[Any]:
    """A field's empty list, which is a table without rows if the field holds entries."""
    if issubclass(record_type, BaseModel):
        annotations = [record_type.model_fields[name].annotation]
    else:
        annotations = [get_type_hints(record_type)[name]]
    while annotations:
        annotation = annotations.pop()
        if is_dataclass(annotation):
            return Entries([], [field.name for field in fields(annotation)])
        annotations += get_args(annotation)
    return []


def _is_record(value: object) -> bool:
    return isinstance(value, BaseModel) or is_dataclass(value)


def _plain(value: Any) -> Any:
    """The value with dicts for its records and lists for its entries. `asdict` is far slower."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, BaseModel):
        return value.model_dump()
    if is_dataclass(value):
        return {name: _plain(field) for name, field in vars(value).items()}
    return list(map(_plain, value)) if isinstance(value, Entries) else value


def _name_of(entry: Any) -> str:
    return next((value for value in vars(entry).values() if isinstance(value, str)), "")


def _flattened(record: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat


def _arrow_table(columns: Mapping[str, Any]) -> Any:
    import pyarrow as pa

    arrays = {}
    for name, values in columns.items():
        try:
            array = pa.array(values)
        except (pa.ArrowException, OverflowError):  # The values share no type.
            array = pa.array([None if value is None else str(value) for value in values])
        # A column in which every figure is missing is still one of numbers.
        arrays[name] = array.cast(pa.float64()) if pa.types.is_null(array.type) else array
    return pa.table(arrays)
