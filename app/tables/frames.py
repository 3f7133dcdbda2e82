"""The columns that polars has read from any file, as a typed table."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import polars as pl

from app.budget import checkpoint, claim
from app.errors import Notice, Problem, enforce_limit, quoted
from app.tables.conventions import MISSING_MARKS, Conventions
from app.tables.dates import MICROSECONDS_PER_DAY
from app.tables.kinds import Cells, from_labels, from_numbers, from_text
from app.tables.table import Categories, Column, Locator, Numbers, Table, Wish, numbers

READ_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)

_is_total = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt)\s*:?", re.IGNORECASE).fullmatch


def claim_cells(rows: int, columns: int, cell_bytes: int = 16) -> None:
    enforce_limit("max_cells", rows * columns, "Cells to read from the file")
    claim(memory=cell_bytes * rows * columns)


@contextmanager
def unreadable_as(kind: str, *errors: type[Exception]) -> Iterator[None]:
    """The libraries' own messages may quote the data, so they are not passed on."""
    failures: tuple[type[BaseException], ...] = READ_ERRORS + errors
    try:
        yield
    except failures:
        detail = f"The file cannot be read as {kind}: it is damaged, cut short or of another type."
        raise Problem("unreadable_file", detail, 400) from None


def to_table(
    frame: pl.DataFrame, wishes: Mapping[str, Wish], locate: Locator, conventions: Conventions
) -> Table:
    """`frame` holds the wished-for columns in the order of the wishes."""
    columns, refusals = {}, {}
    for (name, wish), series in zip(wishes.items(), frame, strict=False):
        checkpoint()
        try:
            columns[name] = _column(series, Cells(name, wish, locate, conventions))
        except Problem as problem:
            if not wish.tolerant or problem.code not in ("bad_cell", "bad_column"):
                raise
            refusals[name] = Notice("unreadable_column", problem.detail)
            is_text = series.dtype == pl.String or series.dtype.is_numeric()
            columns[name] = _encode(
                series.cast(pl.String)
                if is_text
                else pl.Series([None] * len(series), dtype=pl.String)
            )
    return Table(columns, frame.height, locate, True, tuple(refusals.values()), frozenset(refusals))


def without_totals(table: Table, last_row: Sequence[str], is_whole: bool = True) -> Table:
    """Leaves out a last row named as a total. With all rows here, it must add up a column."""
    if table.n < (3 if is_whole else 1) or not any(_is_total(cell.strip()) for cell in last_row):
        return table
    figures = [column.values for column in table.columns.values() if isinstance(column, Numbers)]
    if is_whole and not any(
        np.isclose(np.nansum(values[:-1]), values[-1], 1e-3, 0) for values in figures
    ):
        return table
    columns = {name: column.take(slice(-1)) for name, column in table.columns.items()}
    notice = Notice("totals_row", f"Left out {table.locate(table.n - 1)}, a row of totals.")
    return table._replace(columns=columns, n=table.n - 1, notices=(*table.notices, notice))


def _column(series: pl.Series, cells: Cells) -> Column:
    kind, as_labels = series.dtype, cells.wish.kind == "category"
    if kind == pl.String:
        plain = None if as_labels else _plain_numbers(series, cells.conventions)
        return from_text(cells, _encode(series)) if plain is None else _figures(plain, cells)
    if kind in (pl.Boolean, pl.Categorical, pl.Enum, pl.Time) or (
        as_labels and (kind.is_integer() or kind in (pl.Date, pl.Float32))
    ):
        return from_labels(cells, _encode(series.cast(pl.String)))
    if kind in (pl.Date, pl.Datetime):
        if as_labels:
            return _encode(series.dt.to_string("iso:strict"))
        microseconds = series.cast(pl.Datetime("us")).to_physical().cast(pl.Float64)
        return from_numbers(cells, numbers(microseconds.to_numpy() / MICROSECONDS_PER_DAY, "date"))
    if kind == pl.Duration:
        return _figures(series.dt.total_days(fractional=True), cells)
    if kind.is_numeric() or kind == pl.Null:
        return _figures(series.cast(pl.Float64), cells)
    detail = f"Column {quoted(cells.name)} is of type {kind.base_type()}, which no model can use."
    raise Problem("bad_column", detail)


def _plain_numbers(text: pl.Series, conventions: Conventions | None) -> pl.Series | None:
    """The short way for numbers that are only padded or marked missing."""
    assert conventions is not None
    if conventions.decimal == "," or (not conventions.decimal and "," in conventions.marks_shown):
        return None
    for sample in (text.head(100), text):
        stripped = sample.str.strip_chars()
        parsed = stripped.cast(pl.Float64, strict=False)
        others = stripped.filter(parsed.is_null()).drop_nulls().str.strip_chars("*")
        if not others.is_in(list(MISSING_MARKS)).all():
            return None
    return parsed


def _figures(series: pl.Series, cells: Cells) -> Column:
    values = series.to_numpy()
    finite = np.isfinite(np.vdot(values, values))
    if not finite and (infinite := np.isinf(values)).any():
        raise cells.refusal(int(infinite.argmax()), "the number is infinite. Correct or empty it.")
    return from_numbers(cells, Numbers(values, True) if finite else numbers(values))


def _encode(text: pl.Series) -> Categories:
    labels = text.drop_nulls().unique(maintain_order=True)
    codes = text.cast(pl.Enum(labels)).to_physical().cast(pl.Int64).fill_null(-1)
    return Categories(codes.to_numpy(), labels.to_list(), not text.has_nulls())
