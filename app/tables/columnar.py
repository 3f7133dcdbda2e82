"""Parquet and Arrow, whose columns bring their own types."""

import io
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from ..parallel import spans
from . import numerals
from .conventions import Conventions
from .footprints import MALFORMED, arrow, parquet
from .frames import to_table
from .guards import claim_cells, claim_expansion, unreadable_as
from .names import Names
from .table import ColumnSpec, Table

# Times are stored in UTC, so their zone is not needed. Polars would panic at one like +05:30.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")

_MOST_TURNS = 12

_is_pandas_index = re.compile(r"__index_level_[0-9]+__").fullmatch


class ColumnarSheet(NamedTuple):
    frame: pl.LazyFrame
    columns: Names
    conventions: Conventions
    rows: range
    expanded_bytes: Callable[[set[str]], int] | None = None
    """What the named columns will take, if the file came from a stranger and is yet to be read."""
    saves_memory: bool = False

    @property
    def names(self) -> list[str]:
        return self.columns.names

    def read(self, specs: Mapping[str, ColumnSpec]) -> Table:
        places = self.columns.places(specs)
        claim_cells(len(self.rows), len(places))
        with unreadable_as("Parquet or Arrow", *MALFORMED):
            stored = list(self.frame.collect_schema().items())
            if self.expanded_bytes:
                claim_expansion(self.expanded_bytes({stored[place][0] for place in places}))
            selection = [_values(place, stored[place][1]).alias(str(place)) for place in places]
            frame = self._collect(selection)
            # Rows share the text of a dictionary, until it is worked on.
            claim_expansion(sum(map(_text_bytes, frame)))
            conventions = numerals.with_marks_shown(self.conventions, frame)
            table = to_table(frame, specs, self._locate, conventions)
        return table if specs else table._replace(n=len(self.rows))

    def _collect(self, selection: list[pl.Expr]) -> pl.DataFrame:
        rows = self.frame.slice(self.rows.start, len(self.rows))
        if not self.saves_memory:
            return rows.select(selection).collect()
        # However few its rows, a slice holds its columns' whole row group while it is decoded.
        turns = spans(len(selection), len(selection) // _MOST_TURNS + 1)
        return pl.DataFrame(
            [series for turn in turns for series in rows.select(selection[turn]).collect()]
        )

    def _locate(self, row: int) -> str:
        return f"row {self.rows.start + row + 1}"


def open_parquet(
    content: bytes, conventions: Conventions, needed: Sequence[str], optional: Sequence[str]
) -> ColumnarSheet:
    with unreadable_as("Parquet", *MALFORMED):
        groups = parquet.row_groups(io.BytesIO(content))
    rows = range(sum(group.rows for group in groups))
    sheet = scan_parquet(content, rows, conventions, needed, optional)
    return sheet._replace(expanded_bytes=partial(parquet.expanded_bytes, content, groups))


def scan_parquet(
    file: bytes | Path,
    rows: range,
    conventions: Conventions,
    needed: Sequence[str],
    optional: Sequence[str],
) -> ColumnarSheet:
    with unreadable_as("Parquet", *MALFORMED):
        frame = pl.scan_parquet(file, glob=False, hive_partitioning=False)
        names = _names(frame, needed, optional)
    return ColumnarSheet(frame, names, conventions, rows, saves_memory=isinstance(file, Path))


def open_arrow(
    content: bytes, conventions: Conventions, needed: Sequence[str], optional: Sequence[str]
) -> ColumnarSheet:
    with unreadable_as("Arrow", *MALFORMED):
        footprint = arrow.measure(content)
        claim_cells(footprint.cells, 1)
        claim_expansion(footprint.expanded_bytes)
        frame = pl.read_ipc_stream(footprint.stream)
        names = _names(frame.lazy(), needed, optional)
    return ColumnarSheet(frame.lazy(), names, conventions, range(frame.height))


def _names(frame: pl.LazyFrame, needed: Sequence[str], optional: Sequence[str]) -> Names:
    stored = frame.collect_schema().names()
    return Names(["" if _is_pandas_index(name) else name for name in stored], needed, optional)


def _values(place: int, kind: pl.DataType) -> pl.Expr:
    if kind.is_nested() or kind == pl.Binary:  # refused for its type alone, so never expanded
        return pl.repeat(None, pl.len(), dtype=pl.Binary)
    return pl.nth(place)


def _text_bytes(series: pl.Series) -> int:
    if series.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return 0
    sizes = series.str.len_bytes() if series.dtype == pl.String else series.cat.len_bytes()
    return int(sizes.cast(pl.Int64).sum())
