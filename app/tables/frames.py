"""The columns that polars has read from any file, as a typed table."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import polars as pl

from ..arrays import Mask
from ..errors import Notice, Problem, quoted
from .conventions import MISSING_MARKS, Conventions
from .dates import MICROSECONDS_PER_DAY
from .footer import adds_up, is_named_total
from .header import Row
from .kinds import Cells, by_majority, from_labels, from_numbers, from_text
from .labels import encoded, numbered
from .table import Categories, Column, ColumnSpec, Locator, Numbers, Table, numbers

_FEW_CELLS = 1_000
_MOSTLY_DISTINCT = 0.99
_MARKS = pl.Series(list(MISSING_MARKS)).implode()


def to_table(
    frame: pl.DataFrame, specs: Mapping[str, ColumnSpec], locate: Locator, conventions: Conventions
) -> Table:
    """`frame` holds the wanted-for columns in the order of the specs."""
    columns, refusals = {}, {}
    # Joining the chunks of all columns at once uses every core.
    for (name, spec), series in zip(specs.items(), frame.rechunk(), strict=False):
        try:
            columns[name] = _column(series, Cells(name, spec, locate, conventions))
        except Problem as problem:
            if not spec.tolerant or problem.code not in ("bad_cell", "bad_column"):
                raise
            refusals[name] = Notice("unreadable_column", problem.detail)
            has_text = series.dtype == pl.String or series.dtype.is_numeric()
            columns[name] = _encode(series) if has_text else encoded([None] * len(series))
    return Table(columns, frame.height, locate, True, tuple(refusals.values()), frozenset(refusals))


def to_table_without_totals(
    frame: pl.DataFrame,
    specs: Mapping[str, ColumnSpec],
    locate: Locator,
    conventions: Conventions,
    last_row: Row,
    is_whole: bool = True,
) -> Table:
    """Leaves out a last row that is named as a total and adds up one of the columns."""
    if frame.height > (2 if is_whole else 0) and is_named_total(last_row):
        table = to_table(frame.head(-1), specs, locate, conventions)
        lenient = dict.fromkeys(specs, ColumnSpec("numeric", tolerant=True))
        totals = to_table(frame.tail(1), lenient, locate, conventions).columns
        if any(adds_up(table.columns[name], totals[name], is_whole) for name in specs):
            notice = Notice("totals_row", f"Left out {locate(table.n)}, a row of totals.")
            return table._replace(notices=(*table.notices, notice))
    return to_table(frame, specs, locate, conventions)


def blank_rows(frame: pl.DataFrame) -> Mask:
    blank = np.ones(frame.height, bool)
    for series in frame:
        is_text = series.dtype == pl.String
        blank &= (
            series.str.strip_chars().eq("").fill_null(True) if is_text else series.is_null()
        ).to_numpy()
        if not blank.any():
            break
    return blank


def is_missing_mark(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().str.strip_chars("*").is_in(_MARKS)


def _column(series: pl.Series, cells: Cells) -> Column:
    kind, as_labels = series.dtype, cells.spec.kind == "category"
    if kind == pl.String:
        quick = None if as_labels else _plain_numbers(series, cells) or _many_values(series, cells)
        return quick or from_text(cells, _encode(series))
    if as_labels and kind.is_integer():
        missing = series.is_null().to_numpy() if series.has_nulls() else None
        return numbered(series.fill_null(0).to_numpy(), missing)
    if kind in (pl.Boolean, pl.Categorical, pl.Enum, pl.Time) or (
        as_labels and kind in (pl.Float32, pl.Decimal)
    ):
        return from_labels(cells, _encode(series))
    if kind in (pl.Date, pl.Datetime):
        in_utc = series.cast(pl.Datetime("us"))
        if as_labels:
            return _encode(in_utc.dt.to_string("%F %T%.f").str.strip_suffix(" 00:00:00"))
        days = in_utc.cast(pl.Float64).to_numpy() / MICROSECONDS_PER_DAY
        return from_numbers(cells, numbers(days, "date"))
    if kind == pl.Duration:
        return _figures(series.dt.total_days(fractional=True), cells)
    if kind.is_numeric() or kind == pl.Null:
        return _figures(series if kind == pl.Float64 else series.cast(pl.Float64), cells)
    detail = f"Column {quoted(cells.name)} holds lists, records or bytes, which no model can use."
    raise Problem("bad_column", detail)


def _plain_numbers(text: pl.Series, cells: Cells) -> Column | None:
    """The short way for numbers that are at most padded, marked missing or with a comma."""
    assert cells.conventions is not None
    if len(text) > _FEW_CELLS and not _plain_numbers(text.head(100), cells):
        return None
    if cells.conventions.has_decimal_commas:
        if "." in cells.conventions.marks_shown or text.str.contains(".", literal=True).any():
            return None
        text = text.str.replace(",", ".", literal=True)
    parsed = text.cast(pl.Float64, strict=False)
    if parsed.null_count() > text.null_count():
        places = (parsed.is_null() & text.is_not_null()).arg_true()
        others = text.gather(places)
        padded = others.str.strip_chars().cast(pl.Float64, strict=False)
        if not (padded.is_not_null() | is_missing_mark(others)).all():
            return None
        parsed = parsed.scatter(places, padded)
    return _figures(parsed, cells)


def _many_values(text: pl.Series, cells: Cells) -> Column | None:
    """The short way for amounts and times, which are too many to tidy one at a time."""
    if len(text) <= _FEW_CELLS:
        return None
    sample = text.head(_FEW_CELLS).filter(~is_missing_mark(text.head(_FEW_CELLS)))
    if sample.n_unique() <= _MOSTLY_DISTINCT * len(sample):
        return None
    tidy = text.str.strip_chars().fill_null("")
    labels = tidy.set(tidy.is_in(_MARKS), "")
    with suppress(Problem):  # the long way may yet read it, or else says why not
        column = by_majority(cells, Categories(np.arange(len(text)), labels, True))  # type: ignore[arg-type]
        if isinstance(column, Numbers):
            return column
    return None


def _figures(series: pl.Series, cells: Cells) -> Column:
    values = series.to_numpy()
    finite = np.isfinite(np.vdot(values, values))
    if not finite and (infinite := np.isinf(values)).any():
        raise cells.refusal(int(infinite.argmax()), "the number is infinite. Correct or empty it.")
    return from_numbers(cells, Numbers(values, True) if finite else numbers(values))


def _encode(series: pl.Series) -> Categories:
    text = series.cast(pl.String)
    if len(text) <= _FEW_CELLS:
        return encoded(text.to_list())
    labels = text.drop_nulls().unique(maintain_order=True)
    codes = text.cast(pl.Enum(labels)).to_physical().cast(pl.Int64).fill_null(-1)
    return Categories(codes.to_numpy(), labels.to_list(), not text.has_nulls())
