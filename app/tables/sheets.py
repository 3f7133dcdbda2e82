"""What the readers of all file formats share.

A reader is a `FileSheet`. It gets the used columns from its library as polars series, and
`to_cells` does the rest: it skips rows of units, converts each stored type, and marks the rows
whose labels suggest summaries.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import polars as pl

from ..arrays import Integers, Mask
from ..errors import Notice, Problem, counted, quoted
from ..forks import polars_can_run, require_polars
from ..limits import enforce_limit
from . import dates, missing, numerals
from .header import BODY_ROWS, ColumnNames
from .labels import NumberLabels, encoded, encoded_numbers, is_plain_number, tidied
from .marks import BLANK, in_column, labels_by_mark
from .missing import MISSING_MARKS, is_missing_mark, is_numeric_missing_mark
from .reading import INFINITE_NUMBER, Cells, StoredColumn, TextColumn, read_table
from .table import (
    Categories,
    ColumnSpec,
    Conventions,
    Locator,
    Numbers,
    Table,
    is_complete,
    numbers,
)

RawColumn = pl.Series | Categories
"""A column as a reader gives it. One that the file stores as a dictionary comes as categories."""

POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
MISSING_MARK_LIST = list(MISSING_MARKS)  # A Series would start polars' threads on import.
MOST_UNIT_ROWS = 3
"""How many rows under the header may hold units or descriptions."""
MOST_LABEL_COLUMNS = 4
"""How many columns of text are searched for the labels of totals, besides the used ones."""

_FEW_CELLS = 1_000  # Python handles so many cells sooner than polars starts.
_ROWS_PER_LABEL = 8  # With fewer rows for each, tidying the labels in Python is the slower way.
_SAMPLE_CELLS = 100  # So many cells show whether a column is mostly of numbers.
_NEEDS_TIDYING = "[\0\ufeff\u200b\u00a0\u202f\u0300-\u036f]"  # `tidied` changes these characters.
_TICKS_PER_DAY = {"day": 1, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}
_END_OF_YEAR_9999 = 2_932_898  # This is in days since 1970, with one to spare for a time zone.


class FileSheet(ABC):
    header: ColumnNames
    conventions: Conventions
    sheet_name: str | None = None
    sheet_names: list[str] | None = None
    """Only a workbook has sheets with names."""

    @property
    def names(self) -> list[str]:
        return self.header.names

    @abstractmethod
    def cells(self, specs: Mapping[str, ColumnSpec]) -> Iterator[Cells]:
        """The used columns. They come in one run of rows, except from a local Parquet file."""

    def as_stored(self, names: Sequence[str]) -> dict[str, Any]:
        """Those of the named columns that the file holds in a plain Arrow type, untouched."""
        return {}

    def read(self, specs: Mapping[str, ColumnSpec]) -> Table:
        (cells,) = self.cells(specs)
        return read_table(cells, specs)


def check_cells(n_rows: int, n_columns: int) -> None:
    enforce_limit("max_cells", n_rows * max(n_columns, 1), "Cells to read from the file")


def check_expansion(n_bytes: int) -> None:
    enforce_limit("max_body_bytes", n_bytes, "Bytes in the file once it is decompressed", 413)


@contextmanager
def unreadable_as(form: str, *errors: type[Exception], advice: str = "") -> Iterator[None]:
    """Turns a library's error into a refusal. Its message may quote the data, so it is left out."""
    failures: tuple[type[BaseException], ...] = (*POLARS_ERRORS, OSError, *errors)
    try:
        yield
    except MemoryError:
        raise
    except NotImplementedError as error:  # This message names a type or a feature, and no cell.
        detail = f"The file holds what the {form} reader does not support: {quoted(str(error))}."
        raise Problem("unreadable_file", f"{detail} Save it without that.", 400) from None
    except failures:
        detail = f"The file cannot be read as {form}: it is damaged, cut short or of another type."
        raise Problem("unreadable_file", f"{detail} {advice}".strip(), 400) from None


def to_cells(
    specs: Mapping[str, ColumnSpec],
    *,
    used: Sequence[RawColumn],
    label_columns: Sequence[pl.Series],
    n: int,
    locate: Locator,
    conventions: Conventions,
    follows_header: bool = True,
) -> Cells:
    """The cells of `n` rows. `used` has a column for each spec. `label_columns` may name totals."""
    is_file = conventions.origin != "memory"  # Only a file has rows of units.
    n_units = _count_unit_rows(used, specs, conventions) if is_file and follows_header else 0
    cells = Cells(columns={}, n=n, locate=locate, conventions=conventions)
    if n_units:
        below = slice(n_units, None)
        used = [raw.take(below) if isinstance(raw, Categories) else raw[below] for raw in used]
        label_columns = [series[below] for series in label_columns]
        skipped = f"{counted(n_units, 'row')} of words under the header, from {locate(0)} on"
        cells = cells._replace(
            n=n - n_units,
            locate=lambda row: locate(row + n_units),
            notices=(Notice("rows_skipped", f"Left out {skipped}."),),
        )
    for (name, spec), raw in zip(specs.items(), used, strict=True):
        cells.columns[name] = _stored(raw, name, spec, cells)
    if not conventions.may_have_summaries:
        return cells
    return cells._replace(marks=_marks(cells, used, label_columns))


def encoded_series(cells: pl.Series | list[str | None]) -> Categories:
    """The cells' text as categories. This is `labels.encoded`, made quick for a long column."""
    text = pl.Series(cells, dtype=pl.String) if isinstance(cells, list) else cells.cast(pl.String)
    if len(text) <= _FEW_CELLS:
        return encoded(text.to_list())
    # Arrow does it in one pass, where polars takes two.
    coded = text.to_arrow(compat_level=pl.CompatLevel.newest()).dictionary_encode()
    codes = pl.Series(coded.indices.fill_null(-1)).cast(pl.Int64).to_numpy()
    return Categories(codes, pl.Series(coded.dictionary).to_list(), complete=not text.has_nulls())


def blank_cells(series: pl.Series) -> Mask:
    if series.dtype != pl.String:
        return series.is_null().to_numpy()
    # Only text that is empty or starts with a space sorts before "!", and stripping is slow.
    is_blank = (series < "!").fill_null(True)
    if is_blank.sum() > series.null_count():
        is_blank = (series.str.strip_chars() == "").fill_null(True)
    return is_blank.to_numpy()


def _stored(raw: RawColumn, name: str, spec: ColumnSpec, cells: Cells) -> StoredColumn:
    """A column of any stored type as numbers, categories, text or a refusal."""
    conventions, as_labels = cells.conventions, spec.kind == "category"
    if isinstance(raw, Categories):
        column = missing.without_declared_labels(raw, conventions.missing_values)
        return column if as_labels or spec.kind is None else TextColumn(column, spec, conventions)
    dtype = raw.dtype
    if dtype == pl.String:
        return TextColumn(_tidied_text(raw, spec, conventions), spec, conventions)
    if as_labels and dtype.is_integer():
        is_null = raw.is_null().to_numpy() if raw.has_nulls() else None
        filled = raw if is_null is None else raw.fill_null(0)
        return _stored(encoded_numbers(filled.to_numpy(), is_null), name, spec, cells)
    if dtype in (pl.Boolean, pl.Time) or (as_labels and dtype in (pl.Float32, pl.Decimal)):
        return _stored(encoded_series(raw), name, spec, cells)
    if dtype in (pl.Date, pl.Datetime):
        return _stored_dates(raw, name, spec, cells)
    if dtype == pl.Duration:
        return _stored_numbers(raw.dt.total_days(fractional=True), name, cells)
    if dtype.is_numeric() or dtype == pl.Null:
        return _stored_numbers(raw, name, cells)
    detail = f"Column {quoted(name)} holds lists, records, intervals, periods or bytes."
    return Problem("bad_column", f"{detail} No model can use them.")


def _stored_dates(series: pl.Series, name: str, spec: ColumnSpec, cells: Cells) -> StoredColumn:
    ticks_per_day = _TICKS_PER_DAY[getattr(series.dtype, "time_unit", "day")]
    days = series.cast(pl.Float64).to_numpy() / ticks_per_day
    is_out_of_range = abs(days) > _END_OF_YEAR_9999  # Databases store 'infinity' so.
    if is_out_of_range.any():
        reason = "the date is infinite, or past the year 9999. Correct or empty it."
        return cells.refusal(name, int(is_out_of_range.argmax()), reason)
    if spec.kind != "category":
        return numbers(days, "date")
    require_polars()
    text = series.cast(pl.Datetime("us")).dt.to_string("%F %T%.f").str.strip_suffix(" 00:00:00")
    return _stored(encoded_series(text), name, spec, cells)


def _stored_numbers(series: pl.Series, name: str, cells: Cells) -> Numbers | Problem:
    values = (series if series.dtype == pl.Float64 else series.cast(pl.Float64)).to_numpy()
    # A finite sum of squares shows at once that no value is missing or infinite.
    is_finite = bool(np.isfinite(np.vdot(values, values)))
    if not is_finite and np.isinf(values).any():
        return cells.refusal(name, int(np.isinf(values).argmax()), INFINITE_NUMBER)
    return Numbers(values, is_finite or is_complete(values), is_single=series.dtype == pl.Float32)


def _tidied_text(series: pl.Series, spec: ColumnSpec, conventions: Conventions) -> Categories:
    """The text as categories, without padding, and with the marks of missing values missing."""
    if spec.kind != "category" and not conventions.missing_values and _has_many_values(series):
        # Amounts and times are too many to tidy in Python, so each cell is a label, left in polars.
        stripped = series.str.strip_chars()
        if not numerals.matches(stripped, _NEEDS_TIDYING).any():
            is_mark = stripped.str.strip_chars("*").is_in(MISSING_MARK_LIST)
            is_filled = (~is_mark).fill_null(False).to_numpy()
            codes = np.where(is_filled, is_filled.cumsum() - 1, -1)
            labels = cast(Sequence[str], stripped.filter(is_filled))
            return Categories(codes, labels, complete=bool(is_filled.all()))
    return missing.without_missing_marks(encoded_series(series), spec, conventions)


def _has_many_values(series: pl.Series) -> bool:
    """Whether the cells seldom repeat, and most hold digits."""
    if len(series) <= _FEW_CELLS or not polars_can_run():
        return False
    if cast(int, series.approx_n_unique()) <= len(series) / _ROWS_PER_LABEL + _FEW_CELLS:
        return False
    return bool(numerals.matches(series.drop_nulls().head(_SAMPLE_CELLS), "[0-9]").mean() > 0.5)


def _count_unit_rows(
    used: Sequence[RawColumn], specs: Mapping[str, ColumnSpec], conventions: Conventions
) -> int:
    """How many rows under the header hold words, and no value, in the used numeric columns."""
    heads = []
    for raw, spec in zip(used, specs.values(), strict=True):
        if spec.kind == "category" or isinstance(raw, Categories) or len(raw) < 2:
            continue
        if raw.dtype == pl.String and not is_plain_number(raw[0] or ""):
            heads.append([tidied(cell or "") for cell in raw.head(MOST_UNIT_ROWS + BODY_ROWS)])
        elif raw.dtype != pl.Boolean and raw[0] is not None:
            return 0  # The first row holds a value.
        elif raw.dtype.is_numeric():
            heads.append(["" if cell is None else "0" for cell in raw.head(MOST_UNIT_ROWS + 1)])
    top_values, top_words = [], []
    for head in heads:
        is_value, is_word = _values_and_words(head, conventions)
        latest_start = min(MOST_UNIT_ROWS, len(head) - 1)  # The data starts here or above.
        if is_value[latest_start:].sum() > is_word[latest_start:].sum():
            top_values.append(is_value[: latest_start + 1])
            top_words.append(is_word[: latest_start + 1])
    if not top_values:
        return 0
    first_with_value = int(np.any(top_values, axis=0).argmax())
    return first_with_value if np.any(top_words, axis=0)[:first_with_value].all() else 0


def _values_and_words(cells: list[str], conventions: Conventions) -> tuple[Mask, Mask]:
    """Which cells are numbers, limits or dates, and which are words. The rest are missing."""
    text = pl.Series(cells)
    is_number = numerals.matches(text, numerals.ANY_NUMBER + "|^[<>≤≥]")
    is_value = is_number | dates.is_date(text, only_iso=False)
    declared = conventions.missing_values or ()
    is_missing = [
        bool(is_missing_mark(cell) or is_numeric_missing_mark(cell) or cell in declared)
        for cell in cells
    ]
    return is_value, ~(is_value | is_missing)


def _marks(
    cells: Cells, used: Sequence[RawColumn], label_columns: Sequence[pl.Series]
) -> Integers | None:
    """Each row's marks, or None if no label is blank or names a summary."""
    marked: list[tuple[int, Mask]] = []
    for index, stored in enumerate(cells.columns.values(), len(label_columns)):
        column = stored.cells if isinstance(stored, TextColumn) else stored
        if isinstance(column, Categories) and not isinstance(column.labels, NumberLabels):
            for mark, labels in labels_by_mark(column.labels).items():
                is_label = pl.Series(column.labels, dtype=pl.String).is_in(labels).to_numpy()
                marked.append((in_column(mark, index), np.append(is_label, False)[column.codes]))
    for index, series in enumerate(label_columns):
        distinct = _distinct_if_repeated(series)
        if _lacks_label(distinct).any():
            marked.append((in_column(BLANK, index), _lacks_label(series)))
        if series.dtype == pl.String and not any(series is raw for raw in used):
            for mark, labels in labels_by_mark(distinct).items():
                is_label = series.is_in(labels).fill_null(False).to_numpy()
                marked.append((in_column(mark, index), is_label))
    if not marked:
        return None
    marks = np.zeros(cells.n, np.intp)
    for mark, bears_mark in marked:
        marks |= mark * bears_mark
    return marks


def _distinct_if_repeated(series: pl.Series) -> pl.Series:
    """The cells to search. Finding the distinct ones pays only if over a tenth are repeats."""
    is_repeated = len(series) > _FEW_CELLS and series.head(_FEW_CELLS).n_unique() < 0.9 * _FEW_CELLS
    return series.unique() if is_repeated else series


def _lacks_label(series: pl.Series) -> Mask:
    """Which cells are blank, or hold what SQL and R write where a rollup has no label."""
    if series.dtype != pl.String:
        return blank_cells(series)
    is_null_word: Mask = ((series == "NULL") | (series == "NA")).fill_null(False).to_numpy()
    return blank_cells(series) | is_null_word
