"""Parquet and Arrow, whose columns bring their own types."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from app.budget import claim
from app.errors import enforce_limit
from app.tables import numerals
from app.tables.conventions import Conventions
from app.tables.footprints import MALFORMED, arrow, parquet
from app.tables.frames import claim_cells, to_table, unreadable_as
from app.tables.header import Names
from app.tables.table import Table, Wish


class ColumnarSheet(NamedTuple):
    frame: pl.LazyFrame
    columns: Names
    conventions: Conventions
    rows: range
    expanded_bytes: Mapping[str, int]

    @property
    def names(self) -> list[str]:
        return self.columns.names

    def read(self, wishes: Mapping[str, Wish]) -> Table:
        schema = self.frame.collect_schema()
        stored = schema.names()
        places = [self.columns.place(name) for name in wishes] or [0]
        claim_cells(len(self.rows), len(places))
        _claim_bytes(sum(self.expanded_bytes.get(stored[place], 0) for place in places))
        # A nested column is refused for its type alone, so its values are never expanded.
        selection = [
            pl.repeat(None, pl.len(), dtype=kind) if kind.is_nested() else pl.nth(place)
            for place, kind in ((place, schema[stored[place]]) for place in places)
        ]
        with unreadable_as("Parquet or Arrow"):
            part = self.frame.slice(self.rows.start, len(self.rows))
            frame = part.select(
                column.alias(str(k)) for k, column in enumerate(selection)
            ).collect()
        shown = numerals.marks_shown(frame.select(pl.col(pl.String)))

        def locate(row: int) -> str:
            return f"row {self.rows.start + row + 1}"

        return to_table(frame, wishes, locate, self.conventions._replace(marks_shown=shown))


def open_parquet(
    content: bytes, conventions: Conventions, needed: Sequence[str], optional: Sequence[str]
) -> ColumnarSheet:
    with unreadable_as("Parquet", *MALFORMED):
        footprint = parquet.measure(io.BytesIO(content))
    sheet = scan_parquet(content, range(sum(footprint.group_rows)), conventions, needed, optional)
    return sheet._replace(expanded_bytes=footprint.column_bytes)


def scan_parquet(
    file: bytes | Path,
    rows: range,
    conventions: Conventions,
    needed: Sequence[str],
    optional: Sequence[str],
) -> ColumnarSheet:
    with unreadable_as("Parquet"):
        frame = pl.scan_parquet(file, glob=False, hive_partitioning=False)
        columns = Names(frame.collect_schema().names(), needed, optional)
    return ColumnarSheet(frame, columns, conventions, rows, {})


def open_arrow(
    content: bytes, conventions: Conventions, needed: Sequence[str], optional: Sequence[str]
) -> ColumnarSheet:
    with unreadable_as("Arrow", *MALFORMED):
        footprint = arrow.measure(content)
        claim_cells(footprint.cells, 1)
        _claim_bytes(footprint.expanded_bytes)
        frame = pl.read_ipc_stream(footprint.stream)
    columns = Names(frame.columns, needed, optional)
    return ColumnarSheet(frame.lazy(), columns, conventions, range(frame.height), {})


def _claim_bytes(expanded: int) -> None:
    enforce_limit("max_body_bytes", expanded, "Bytes in the file once it is decompressed", 413)
    claim(memory=expanded)
