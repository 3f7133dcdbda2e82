"""Parquet and Arrow, whose columns bring their own types."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from . import numerals
from .conventions import Conventions
from .frames import to_table
from .guards import check_cells, check_expansion, unreadable_as
from .names import Names
from .table import ColumnSpec, Table, row_number

_ERRORS = (pa.ArrowException, ValueError)
_is_pandas_index = re.compile(r"__index_level_[0-9]+__").fullmatch


class ParquetSheet(NamedTuple):
    file: bytes | Path
    columns: Names
    conventions: Conventions
    group_rows: list[int]
    groups: range

    @property
    def names(self) -> list[str]:
        return self.columns.names

    def read(self, specs: Mapping[str, ColumnSpec]) -> Table:
        places = self.columns.places(specs)
        with unreadable_as("Parquet", *_ERRORS), _parquet(self.file) as file:
            names = [file.schema_arrow.names[place] for place in places]
            if isinstance(self.file, bytes):
                check_cells(sum(self.group_rows), len(places))
                groups = map(file.metadata.row_group, self.groups)
                chunks = (group.column(k) for group in groups for k in range(group.num_columns))
                used = set(names)
                check_expansion(
                    sum(c.total_uncompressed_size for c in chunks if c.path_in_schema in used)
                )
            table = file.read_row_groups(self.groups, names).select(names)
            return _table(table, specs, self.conventions, sum(self.group_rows[: self.groups.start]))


class ArrowSheet(NamedTuple):
    content: bytes
    columns: Names
    conventions: Conventions

    @property
    def names(self) -> list[str]:
        return self.columns.names

    def read(self, specs: Mapping[str, ColumnSpec]) -> Table:
        places = self.columns.places(specs)
        with unreadable_as("Arrow", *_ERRORS):
            table = _arrow(self.content, sorted(places)).read_all()
            check_cells(table.num_rows, len(places))
            check_expansion(table.get_total_buffer_size())
            table = table.select([sorted(places).index(place) for place in places])
            return _table(table, specs, self.conventions, 0)


def open_parquet(
    source: bytes | Path, conventions: Conventions, needed: Sequence[str], optional: Sequence[str]
) -> ParquetSheet:
    with unreadable_as("Parquet", *_ERRORS), _parquet(source) as file:
        names, groups = _names(file.schema_arrow, needed, optional), range(file.num_row_groups)
        rows = [file.metadata.row_group(group).num_rows for group in groups]
    return ParquetSheet(source, names, conventions, rows, groups)


def open_arrow(
    content: bytes, conventions: Conventions, needed: Sequence[str], optional: Sequence[str]
) -> ArrowSheet:
    with unreadable_as("Arrow", *_ERRORS):
        return ArrowSheet(content, _names(_arrow(content).schema, needed, optional), conventions)


def _parquet(source: bytes | Path) -> Any:
    return pq.ParquetFile(pa.BufferReader(source) if isinstance(source, bytes) else source)


def _arrow(content: bytes, places: list[int] | None = None) -> Any:
    open_reader = pa.ipc.open_file if content.startswith(b"ARROW1") else pa.ipc.open_stream
    return open_reader(content, options=pa.ipc.IpcReadOptions(included_fields=places))


def _names(schema: Any, needed: Sequence[str], optional: Sequence[str]) -> Names:
    return Names(
        ["" if _is_pandas_index(name) else name for name in schema.names], needed, optional
    )


def _table(
    table: Any, specs: Mapping[str, ColumnSpec], conventions: Conventions, rows_before: int
) -> Table:
    table.validate(full=True)
    frame = pl.DataFrame({str(k): _series(array) for k, array in enumerate(table.columns)})
    conventions = numerals.with_marks_shown(conventions, frame)
    found = to_table(frame, specs, lambda row: row_number(rows_before + row), conventions)
    return found._replace(n=table.num_rows)


def _series(array: Any) -> pl.Series:
    if pa.types.is_nested(array.type):  # refused for its type alone
        return pl.repeat(None, len(array), dtype=pl.Binary, eager=True)
    if pa.types.is_timestamp(array.type):  # it is stored in UTC, so its zone is not needed
        array = array.cast(pa.timestamp(array.type.unit))
    return pl.Series(array)
