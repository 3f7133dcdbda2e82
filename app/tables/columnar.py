"""Parquet and Arrow, whose columns bring their own types.

pyarrow reads both. It opens no file that has integers of 128 bits, which polars writes, so polars
reads those files and hands on the used columns as Arrow.
"""

import json
import re
from base64 import b64decode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..errors import Problem
from ..forks import require_polars
from .header import ColumnNames
from .labels import relabelled, spell
from .reading import Cells
from .sheets import (
    MOST_LABEL_COLUMNS,
    FileSheet,
    RawColumn,
    check_cells,
    check_expansion,
    to_cells,
    unreadable_as,
)
from .table import IN_MEMORY_MARK, NAMES_ONLY, Categories, ColumnSpec, Conventions, row_number

Key = TypeVar("Key", int, str)
"""Arrow's reader picks columns by index, and Parquet's by name."""

_ERRORS = (pa.ArrowException, ValueError)
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_PLAIN_TYPE_TESTS = (
    pa.types.is_boolean,
    pa.types.is_integer,
    pa.types.is_float32,
    pa.types.is_float64,
    pa.types.is_date,
    pa.types.is_timestamp,
)
_ARROW_FILE_MAGIC = b"ARROW1"  # Without it, the content is an Arrow stream.
_INTERVAL_TYPE_NAMES = (b"pandas.interval", b"pandas_interval")
_BUFFER_BYTES = 2**20  # With a buffer, a long row group of a local file is not read whole.
_is_pandas_index = re.compile(r"__index_level_[0-9]+__").fullmatch


@dataclass(kw_only=True)
class ParquetSheet(FileSheet):
    source: bytes | Path
    header: ColumnNames
    conventions: Conventions
    schema: Any
    has_int128: bool
    group_rows: list[int]
    """The number of rows in each row group of the file."""
    groups: range
    """The row groups to read."""
    batch_rows: int = 0
    """How many rows of a local file to decode at a time, or 0 for all, within the limits."""

    def cells(self, specs: Mapping[str, ColumnSpec]) -> Iterator[Cells]:
        used = [self.schema.field(index).name for index in self.header.indices(specs)]
        labels = [self.schema.field(index).name for index in _label_indices(self.schema)]
        names = list(dict.fromkeys(used + labels))
        first_row = sum(self.group_rows[: self.groups.start])
        if not self.batch_rows:
            check_cells(sum(self.group_rows), len(used))
        with unreadable_as("Parquet", *_ERRORS):
            for arrays, n in self._batches(names, used):
                yield _cells(specs, arrays, used, labels, n, first_row, self.conventions)
                first_row += n

    def as_stored(self, names: Sequence[str]) -> dict[str, Any]:
        if self.has_int128:
            return {}
        stored_names = [self.schema.field(index).name for index in self.header.indices(names)]
        check_cells(sum(self.group_rows), len(names))
        with unreadable_as("Parquet", *_ERRORS):
            ((arrays, _),) = self._batches(stored_names, stored_names)
            return _plain_arrays(names, [arrays[name] for name in stored_names])

    def _batches(self, names: list[str], used: list[str]) -> Iterator[tuple[dict[str, Any], int]]:
        """The named columns of each batch of rows, and its number of rows."""
        if self.has_int128:
            table = _without_int128(
                pl.scan_parquet(self.source, glob=False).select(names).collect()
            )
            if not self.batch_rows:
                check_expansion(table.nbytes)
            yield dict(zip(names, _arrays(table), strict=True)), sum(self.group_rows)
            return
        with _parquet_file(self.source) as file:
            tables: Iterable[Any]
            if self.batch_rows and any(self.group_rows):
                batches = file.iter_batches(self.batch_rows, self.groups, names)
                tables = (pa.Table.from_batches([batch]) for batch in batches)
            else:
                check_expansion(_uncompressed_bytes(file.metadata, set(used)))
                tables = [file.read(names)]
            # Parquet gives back a dictionary of numbers as plain numbers.
            dictionaries = _dictionary_columns(file.metadata).intersection(used)
            for table in tables:
                arrays = dict(zip(table.column_names, _arrays(table), strict=True))
                arrays |= {name: arrays[name].dictionary_encode() for name in dictionaries}
                yield arrays, table.num_rows


@dataclass(kw_only=True)
class ArrowSheet(FileSheet):
    content: bytes
    header: ColumnNames
    conventions: Conventions
    schema: Any
    has_int128: bool

    def cells(self, specs: Mapping[str, ColumnSpec]) -> Iterator[Cells]:
        used = self.header.indices(specs)
        labels = [] if self.conventions.origin == "memory" else _label_indices(self.schema)
        indices = sorted({*used, *labels})
        with unreadable_as("Arrow", *_ERRORS):
            if self.has_int128:
                check_cells(_count_rows_with_polars(self.content), len(used))
                table = _without_int128(_read_with_polars(self.content, indices or [0]))
            else:
                table = _arrow_reader(self.content, indices).read_all()
                check_cells(table.num_rows, len(used))
            check_expansion(table.nbytes)
            arrays = dict(zip(indices, _arrays(table), strict=False))  # No indices means all.
            yield _cells(specs, arrays, used, labels, table.num_rows, 0, self.conventions)

    def as_stored(self, names: Sequence[str]) -> dict[str, Any]:
        if self.has_int128:
            return {}
        indices = self.header.indices(names)
        with unreadable_as("Arrow", *_ERRORS):
            table = _arrow_reader(self.content, sorted(set(indices))).read_all()
            check_cells(table.num_rows, len(names))
            check_expansion(table.nbytes)
            arrays = dict(zip(sorted(set(indices)), _arrays(table), strict=True))
            return _plain_arrays(names, [arrays[index] for index in indices])


@dataclass
class NamesOnlySheet(FileSheet):
    """A table without its cells. Reading it is refused, with the columns that would be needed."""

    header: ColumnNames
    conventions: Conventions
    mentioned: Sequence[str]
    """The names that the request speaks of, whether or not it reads their cells."""

    def cells(self, specs: Mapping[str, ColumnSpec]) -> Iterator[Cells]:
        present = set(self.mentioned).intersection(self.names) - self.header.repeated
        needs = dict.fromkeys(self.header.indices(present), "name")
        needs |= dict.fromkeys(self.header.indices(specs), "cells")
        fields = [(f"/file/{index}", need) for index, need in needs.items()]
        raise Problem("cells_needed", "The table holds only its columns' names.", fields=fields)


def open_parquet(
    source: bytes | Path, conventions: Conventions, needed: Sequence[str], optional: Sequence[str]
) -> ParquetSheet:
    with unreadable_as("Parquet", *_ERRORS):
        try:
            with _parquet_file(source) as file:
                schema, has_int128 = file.schema_arrow, False
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                group_rows = [group.num_rows for group in groups]
        except NotImplementedError as error:
            _raise_unless_int128(error)
            scan = pl.scan_parquet(source, glob=False)
            schema, has_int128 = _without_int128(scan.collect_schema().to_frame()).schema, True
            group_rows = [scan.select(pl.len()).collect().item()]
        return ParquetSheet(
            source=source,
            header=_header(schema, needed, optional),
            conventions=conventions._replace(origin="typed"),
            schema=schema,
            has_int128=has_int128,
            group_rows=group_rows,
            groups=range(len(group_rows)),
        )


def open_arrow(
    content: bytes, conventions: Conventions, needed: Sequence[str], optional: Sequence[str]
) -> FileSheet:
    with unreadable_as("Arrow", *_ERRORS):
        content = _without_interval_type(content)
        try:
            schema, has_int128 = _arrow_reader(content).schema, False
        except NotImplementedError as error:
            _raise_unless_int128(error)
            require_polars()
            schema, has_int128 = _without_int128(_no_rows_with_polars(content)).schema, True
        header = _header(schema, needed, optional)
    client_mark = (schema.metadata or {}).get(IN_MEMORY_MARK)
    if client_mark == NAMES_ONLY:
        return NamesOnlySheet(header, conventions, [*needed, *optional])
    if client_mark is None:
        require_polars()
    return ArrowSheet(
        content=content,
        header=header,
        conventions=conventions._replace(origin="typed" if client_mark is None else "memory"),
        schema=schema,
        has_int128=has_int128,
    )


def _header(schema: Any, needed: Sequence[str], optional: Sequence[str]) -> ColumnNames:
    names = ["" if _is_pandas_index(name) else name for name in schema.names]
    return ColumnNames(names, needed, optional)


def _parquet_file(source: bytes | Path) -> Any:
    if isinstance(source, bytes):
        return pq.ParquetFile(pa.BufferReader(source), pre_buffer=False)
    return pq.ParquetFile(source, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def _uncompressed_bytes(metadata: Any, names: set[str]) -> int:
    n_bytes = 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            if chunk.path_in_schema in names:
                n_bytes += chunk.total_uncompressed_size
    return n_bytes


def _dictionary_columns(metadata: Any) -> set[str]:
    """The names of the columns that were dictionaries when the Parquet file was written."""
    stored_schema = (metadata.metadata or {}).get(b"ARROW:schema")
    if not stored_schema:
        return set()
    schema = pa.ipc.read_schema(pa.py_buffer(b64decode(stored_schema)))
    return {field.name for field in schema if pa.types.is_dictionary(field.type)}


def _arrow_reader(content: bytes, indices: list[int] | None = None) -> Any:
    open_reader = pa.ipc.open_file if content.startswith(_ARROW_FILE_MAGIC) else pa.ipc.open_stream
    return open_reader(content, options=pa.ipc.IpcReadOptions(included_fields=indices))


def _without_interval_type(content: bytes) -> bytes:
    """The content, with the type of a `pd.cut` column renamed if pyarrow would fail on it.

    It fails once pandas has registered that type. Under another name of the same length the type
    is unknown, as it is on a server without pandas.
    """
    try:
        with suppress(NotImplementedError):  # The caller deals with integers of 128 bits.
            _arrow_reader(content)
    except TypeError:
        return content.replace(*_INTERVAL_TYPE_NAMES)
    return content


def _raise_unless_int128(error: NotImplementedError) -> None:
    if "more than 64 bits" not in str(error):
        raise error


def _read_with_polars(content: bytes, indices: list[int]) -> pl.DataFrame:
    read = pl.read_ipc if content.startswith(_ARROW_FILE_MAGIC) else pl.read_ipc_stream
    return read(content, columns=indices)


def _no_rows_with_polars(content: bytes) -> pl.DataFrame:
    if content.startswith(_ARROW_FILE_MAGIC):
        return pl.scan_ipc(content).collect_schema().to_frame()
    return pl.read_ipc_stream(pa.ipc.read_message(content).serialize().to_pybytes())


def _count_rows_with_polars(content: bytes) -> int:
    if content.startswith(_ARROW_FILE_MAGIC):
        return int(pl.scan_ipc(content).select(pl.len()).collect().item())
    return _read_with_polars(content, [0]).height  # polars cannot count a stream's rows unread.


def _without_int128(frame: pl.DataFrame) -> Any:
    """The frame as an Arrow table, with such integers as text, which keeps their digits."""
    # A nested column may hold them too. No model can use one, so its contents do not matter.
    nested = (name for name, dtype in frame.schema.items() if dtype.is_nested())
    frame = frame.with_columns(pl.lit(None, pl.Binary).alias(name) for name in nested)
    return frame.cast({pl.Int128: pl.String, pl.UInt128: pl.String}).to_arrow()


def _label_indices(schema: Any) -> list[int]:
    """The first few columns of text, which may label a row of totals."""
    indices = []
    for index, field in enumerate(schema):
        cell_type = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if cell_type in _TEXT_TYPES and len(schema.get_all_field_indices(field.name)) == 1:
            indices.append(index)
    return indices[:MOST_LABEL_COLUMNS]


def _arrays(table: Any) -> list[Any]:
    """The table's columns, without the types that only pandas knows."""
    arrays = []
    for field, array in zip(table.schema, table.columns, strict=True):
        metadata = field.metadata or {}
        is_interval = metadata.get(b"ARROW:extension:name") in _INTERVAL_TYPE_NAMES
        if _is_pandas_period(field):  # Its count of some unit must not pass for a number.
            array = pa.nulls(len(array), pa.binary())  # Bytes are refused if they are used.
        elif is_interval and pa.types.is_dictionary(field.type):
            with suppress(KeyError, TypeError):  # Other contents are refused if they are used.
                closed = json.loads(metadata[b"ARROW:extension:metadata"])["closed"]
                array = _interval_labels(array, closed)
        arrays.append(array)
    return arrays


def _interval_labels(array: Any, closed: str) -> Any:
    """The categories of a `pd.cut` column, named by their ends as pandas names them."""
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    array = array.combine_chunks()
    intervals = array.dictionary.to_pylist()
    labels = [f"{opening}{ends['left']}, {ends['right']}{closing}" for ends in intervals]
    return pa.chunked_array([pa.DictionaryArray.from_arrays(array.indices, labels, ordered=True)])


def _plain_arrays(names: Sequence[str], arrays: Sequence[Any]) -> dict[str, Any]:
    """By name, the arrays whose values every form of an answer can hold."""
    plain = {}
    for name, array in zip(names, arrays, strict=True):
        dtype = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
        if dtype in _TEXT_TYPES or any(is_type(dtype) for is_type in _PLAIN_TYPE_TESTS):
            array.validate(full=True)
            # Python refuses a date that databases call infinity, and an unknown time zone.
            with suppress(OverflowError, ValueError):
                if pa.types.is_temporal(dtype):
                    pc.min_max(array.cast(dtype)).as_py()
                plain[name] = array
    return plain


def _is_pandas_period(field: Any) -> bool:
    return b"pandas.period" in (field.metadata or {}).values() or "pandas.period" in str(field.type)


def _cells(
    specs: Mapping[str, ColumnSpec],
    arrays: Mapping[Key, Any],
    used: Sequence[Key],
    labels: Sequence[Key],
    n: int,
    first_row: int,
    conventions: Conventions,
) -> Cells:
    columns = {key: _raw_column(arrays[key]) for key in used}
    label_columns = []
    for key in labels:
        with suppress(pa.ArrowInvalid):  # A column that is not used never causes a refusal.
            column = columns.get(key)
            label_columns.append(column if isinstance(column, pl.Series) else _as_text(arrays[key]))
    return to_cells(
        specs,
        used=list(columns.values()),
        label_columns=label_columns,
        n=n,
        locate=lambda row: row_number(first_row + row),
        conventions=conventions,
        follows_header=first_row == 0,
    )


def _as_text(array: Any) -> pl.Series:
    array.validate(full=True)
    if pa.types.is_dictionary(array.type):  # Arrow cannot decode a dictionary of string views.
        array = array.cast(pa.dictionary(array.type.index_type, pa.large_string()))
        array = array.cast(pa.large_string())
    return pl.Series(array)


def _raw_column(array: Any) -> RawColumn:
    """An Arrow column in a type that polars takes. One that no model can use becomes bytes."""
    array.validate(full=True)
    dtype = array.type
    if dtype == pa.uuid():
        return pl.Series([value and str(value) for value in array.to_pylist()], dtype=pl.String)
    if isinstance(dtype, pa.BaseExtensionType):
        return _raw_column(array.cast(dtype.storage_type))
    if pa.types.is_dictionary(dtype) and not pa.types.is_nested(dtype.value_type):
        return _categories(array.unify_dictionaries().combine_chunks())
    if pa.types.is_run_end_encoded(dtype):
        return _raw_column(pa.chunked_array([pa.array(array.to_pylist(), dtype.value_type)]))
    if pa.types.is_nested(dtype) or pa.types.is_interval(dtype) or pa.types.is_dictionary(dtype):
        return pl.repeat(None, len(array), dtype=pl.Binary, eager=True)
    if pa.types.is_timestamp(dtype):  # It is stored in UTC, so its zone is not needed.
        array = array.cast(pa.timestamp(dtype.unit))
    elif pa.types.is_decimal256(dtype):
        array = array.cast(pa.float64())
    return pl.Series(array)


def _categories(array: Any) -> Categories:
    codes = np.asarray(array.indices.cast(pa.int64()).fill_null(-1))
    labels = map(_label, array.dictionary.to_pylist())
    column = relabelled(Categories(codes, [], complete=not array.null_count), labels)
    return column._replace(ordered=array.type.ordered)


def _label(value: Any) -> str | None:
    if value is None or value != value:  # NaN is unequal to itself.
        return None
    return spell(value) if isinstance(value, float | int) else str(value)
