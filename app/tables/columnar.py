"""Parquet and Arrow, whose columns bring their own types."""

import re
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import Problem
from ..forks import require_polars
from .frames import (
    LABEL_COLUMNS,
    FileSheet,
    check_cells,
    check_expansion,
    to_cells,
    unreadable_as,
)
from .header import Names
from .labels import relabelled, spell
from .reading import Cells
from .table import IN_MEMORY_MARK, NAMES_ONLY, Categories, ColumnSpec, Conventions, row_number

_ERRORS = (pa.ArrowException, ValueError)
_TEXTS = (pa.string(), pa.large_string(), pa.string_view())
_is_pandas_index = re.compile(r"__index_level_[0-9]+__").fullmatch


@dataclass
class ParquetSheet(FileSheet):
    source: bytes | Path
    columns: Names
    conventions: Conventions
    group_rows: list[int]
    groups: range
    batch_rows: int = 0
    """How many rows of a local file to decode at a time."""

    def cells(self, specs: Mapping[str, ColumnSpec]) -> Iterator[Cells]:
        places, start = self.columns.places(specs), sum(self.group_rows[: self.groups.start])
        with unreadable_as("Parquet", *_ERRORS), _parquet(self.source) as file:
            schema = file.schema_arrow
            used = [schema.field(place).name for place in places]
            labels = [schema.field(place).name for place in _label_places(schema)]
            dictionaries = _dictionaries(file)
            for table in self._tables(file, list(dict.fromkeys(used + labels)), len(used)):
                arrays = dict(zip(table.column_names, _arrays(table), strict=True))
                # Parquet gives back a dictionary of numbers as plain numbers.
                arrays |= {
                    name: arrays[name].dictionary_encode() for name in dictionaries & {*used}
                }
                yield _cells(arrays, used, labels, table.num_rows, specs, self.conventions, start)
                start += table.num_rows

    def _tables(self, file: Any, names: list[str], n_used: int) -> Iterator[Any]:
        if not (self.batch_rows and any(self.group_rows)):
            check_cells(sum(self.group_rows), n_used)
            groups, used = map(file.metadata.row_group, self.groups), set(names[:n_used])
            chunks = (group.column(k) for group in groups for k in range(group.num_columns))
            check_expansion(
                sum(c.total_uncompressed_size for c in chunks if c.path_in_schema in used)
            )
            yield file.read(names)
            return
        for batch in file.iter_batches(self.batch_rows, self.groups, names):
            yield pa.Table.from_batches([batch])


@dataclass
class ArrowSheet(FileSheet):
    content: bytes
    columns: Names
    conventions: Conventions

    def cells(self, specs: Mapping[str, ColumnSpec]) -> Iterator[Cells]:
        used = self.columns.places(specs)
        with unreadable_as("Arrow", *_ERRORS):
            is_in_memory = self.conventions.origin == "memory"
            labels = [] if is_in_memory else _label_places(_arrow(self.content).schema)
            table = _arrow(self.content, places := sorted({*used, *labels})).read_all()
            check_cells(table.num_rows, len(used))
            check_expansion(table.nbytes)
            arrays = dict(zip(places, _arrays(table), strict=False))
            yield _cells(arrays, used, labels, table.num_rows, specs, self.conventions, 0)


@dataclass
class NamesOnlySheet(FileSheet):
    """A table without its cells. Reading it is refused, with the columns that would be needed."""

    columns: Names
    conventions: Conventions
    mentioned: Sequence[str]
    """The names that the request speaks of, whether or not it reads their cells."""

    def cells(self, specs: Mapping[str, ColumnSpec]) -> Iterator[Cells]:
        present = set(self.mentioned).intersection(self.names) - self.columns.repeated
        needs = dict.fromkeys(self.columns.places(present), "name")
        needs |= dict.fromkeys(self.columns.places(specs), "cells")
        fields = [(f"/file/{index}", need) for index, need in needs.items()]
        raise Problem("cells_needed", "The table holds only its columns' names.", fields=fields)


def open_parquet(
    source: bytes | Path, conventions: Conventions, needed: Sequence[str], optional: Sequence[str]
) -> ParquetSheet:
    with unreadable_as("Parquet", *_ERRORS):
        if _has_wide_integers(lambda: _parquet(source).close()):
            _narrowed(pl.read_parquet(source, glob=False)).write_parquet(buffer := BytesIO())
            source = buffer.getvalue()
        with _parquet(source) as file:
            names, groups = _names(file.schema_arrow, needed, optional), range(file.num_row_groups)
            rows = [file.metadata.row_group(group).num_rows for group in groups]
    return ParquetSheet(source, names, conventions._replace(origin="typed"), rows, groups)


def open_arrow(
    content: bytes, conventions: Conventions, needed: Sequence[str], optional: Sequence[str]
) -> FileSheet:
    with unreadable_as("Arrow", *_ERRORS):
        content = _without_interval_type(content)
        if _has_wide_integers(lambda: _arrow(content)):
            require_polars()
            read = pl.read_ipc if content.startswith(b"ARROW1") else pl.read_ipc_stream
            content = _narrowed(read(content)).write_ipc_stream(None).getvalue()
        schema = _arrow(content).schema
        names = _names(schema, needed, optional)
    mark = (schema.metadata or {}).get(IN_MEMORY_MARK)
    if mark == NAMES_ONLY:
        return NamesOnlySheet(names, conventions, [*needed, *optional])
    if mark is not None:
        return ArrowSheet(content, names, conventions._replace(origin="memory"))
    require_polars()
    return ArrowSheet(content, names, conventions._replace(origin="typed"))


def _without_interval_type(content: bytes) -> bytes:
    """Once pandas has registered its type for intervals, pyarrow opens no file with `pd.cut`'s.

    Under a name of the same length the type is unknown, as it is on a server without pandas.
    """
    try:
        with suppress(NotImplementedError):  # `_has_wide_integers` deals with this one
            _arrow(content)
    except TypeError:
        return content.replace(b"pandas.interval", b"pandas_interval")
    return content


def _has_wide_integers(open_file: Callable[[], object]) -> bool:
    """polars writes integers of 128 bits, and pyarrow opens no file that has any."""
    try:
        open_file()
    except NotImplementedError as error:
        return "more than 64 bits" in str(error)
    return False


def _narrowed(frame: pl.DataFrame) -> pl.DataFrame:
    """Such integers become text, which keeps their digits. No model can use a nested column."""
    nested = (name for name, kind in frame.schema.items() if kind.is_nested())
    frame = frame.with_columns(pl.lit(None, pl.Binary).alias(name) for name in nested)
    return frame.cast({pl.Int128: pl.String, pl.UInt128: pl.String})


def _parquet(source: bytes | Path) -> Any:
    if isinstance(source, bytes):
        return pq.ParquetFile(pa.BufferReader(source), pre_buffer=False)
    return pq.ParquetFile(source, buffer_size=2**20, pre_buffer=False)


def _arrow(content: bytes, places: list[int] | None = None) -> Any:
    open_reader = pa.ipc.open_file if content.startswith(b"ARROW1") else pa.ipc.open_stream
    return open_reader(content, options=pa.ipc.IpcReadOptions(included_fields=places))


def _names(schema: Any, needed: Sequence[str], optional: Sequence[str]) -> Names:
    return Names(
        ["" if _is_pandas_index(name) else name for name in schema.names], needed, optional
    )


def _dictionaries(file: Any) -> set[str]:
    if not (stored := (file.metadata.metadata or {}).get(b"ARROW:schema")):
        return set()
    schema = pa.ipc.read_schema(pa.py_buffer(b64decode(stored)))
    return {field.name for field in schema if pa.types.is_dictionary(field.type)}


def _arrays(table: Any) -> list[Any]:
    """A period of pandas is stored as a count of some unit, which must not pass for a number."""
    return [
        pa.nulls(len(array), pa.binary())
        if b"pandas.period" in (field.metadata or {}).values() or "pandas.period" in str(field.type)
        else array
        for field, array in zip(table.schema, table.columns, strict=True)
    ]


def _label_places(schema: Any) -> list[int]:
    places = [
        place
        for place, field in enumerate(schema)
        if (field.type.value_type if pa.types.is_dictionary(field.type) else field.type) in _TEXTS
        and len(schema.get_all_field_indices(field.name)) == 1
    ]
    return places[:LABEL_COLUMNS]


def _cells(
    arrays: Mapping[Any, Any],
    used: Sequence[Any],
    labels: Sequence[Any],
    n: int,
    specs: Mapping[str, ColumnSpec],
    conventions: Conventions,
    start: int,
) -> Cells:
    columns = {key: _column(arrays[key]) for key in used}
    texts = []
    for key in labels:
        with suppress(pa.ArrowInvalid):  # a column that is not used never causes a refusal
            own = columns.get(key)
            texts.append(own if isinstance(own, pl.Series) else _as_text(arrays[key]))
    return to_cells(
        list(columns.values()),
        texts,
        n,
        specs,
        lambda row: row_number(start + row),
        conventions,
        not start,
    )


def _as_text(array: Any) -> pl.Series:
    array.validate(full=True)
    if pa.types.is_dictionary(array.type):  # Arrow cannot decode a dictionary of views
        array = array.cast(pa.dictionary(array.type.index_type, pa.large_string()))
        array = array.cast(pa.large_string())
    return pl.Series(array)


def _column(array: Any) -> pl.Series | Categories:
    array.validate(full=True)
    kind = array.type
    if kind == pa.uuid():
        return pl.Series([value and str(value) for value in array.to_pylist()], dtype=pl.String)
    if isinstance(kind, pa.BaseExtensionType):
        return _column(array.cast(kind.storage_type))
    if pa.types.is_dictionary(kind) and not pa.types.is_nested(kind.value_type):
        return _categories(array.unify_dictionaries().combine_chunks())
    if pa.types.is_run_end_encoded(kind):
        return _column(pa.chunked_array([pa.array(array.to_pylist(), kind.value_type)]))
    if pa.types.is_timestamp(kind):  # it is stored in UTC, so its zone is not needed
        array = array.cast(pa.timestamp(kind.unit))
    elif pa.types.is_decimal256(kind):
        array = array.cast(pa.float64())
    elif pa.types.is_nested(kind) or pa.types.is_interval(kind) or pa.types.is_dictionary(kind):
        return pl.repeat(None, len(array), dtype=pl.Binary, eager=True)  # refused for its type
    return pl.Series(array)


def _categories(array: Any) -> Categories:
    codes = np.asarray(array.indices.cast(pa.int64()).fill_null(-1))
    labels = map(_label, array.dictionary.to_pylist())
    column = relabelled(Categories(codes, [], not array.null_count), labels)
    return column._replace(ordered=array.type.ordered)


def _label(value: Any) -> str | None:
    if value is None or value != value:  # NaN is unequal to itself
        return None
    return spell(value) if isinstance(value, float | int) else str(value)
