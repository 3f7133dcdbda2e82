"""The columns that polars holds of any file, as cells to be judged."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import polars as pl

from ..arrays import Mask
from ..errors import Notice, Problem, counted, quoted
from ..forks import polars_can_run, require_polars
from ..limits import enforce_limit
from . import dates, missing, numerals
from .header import Names
from .labels import NumberLabels, encoded, is_plain_number, numbered, tidied
from .missing import MISSING_MARKS, is_gap, is_missing_mark
from .reading import Cells, Stored, Text, read_whole
from .summaries import LONGEST_FOOT, Labelled, statistics_named, total_labels
from .table import Categories, ColumnSpec, Conventions, Locator, Numbers, Table, numbers
from .totals import MOST_ALIKE

READ_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
MARKS = list(MISSING_MARKS)  # not a Series, which would start polars' threads on import
MOST_UNIT_ROWS = 3
LABEL_COLUMNS = 4
"""How many columns of text are searched for the labels of totals, besides the used ones."""

_FEW_CELLS = 1_000
_TICKS_PER_DAY = {"day": 1, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}
_LAST_DAY = 2_932_898


class FileSheet(ABC):
    columns: Names
    conventions: Conventions

    @property
    def names(self) -> list[str]:
        return self.columns.names

    @abstractmethod
    def cells(self, specs: Mapping[str, ColumnSpec]) -> Iterator[Cells]:
        """All the rows at once, except in a long row group of a local Parquet file."""

    def read(self, specs: Mapping[str, ColumnSpec]) -> Table:
        (cells,) = self.cells(specs)
        return read_whole(cells, specs)


def to_cells(
    used: Sequence[pl.Series | Categories],
    labels: Sequence[pl.Series],
    n: int,
    specs: Mapping[str, ColumnSpec],
    locate: Locator,
    conventions: Conventions,
    follows_header: bool = True,
) -> Cells:
    """`used` holds the columns of the specs. `labels` are those that may name or number a row."""
    is_file = conventions.origin != "memory"  # only a file has rows of units or totals
    if is_file and follows_header and (units := _count_unit_rows(used, specs, conventions)):
        rest = slice(units, None)
        used = [cut.take(rest) if isinstance(cut, Categories) else cut[rest] for cut in used]
        labels = [series[rest] for series in labels]
        cells = to_cells(
            used, labels, n - units, specs, lambda row: locate(row + units), conventions, False
        )
        message = (
            f"Left out {counted(units, 'row')} of words under the header, from {locate(0)} on."
        )
        return cells._replace(notices=(Notice("rows_skipped", message),))
    cells = Cells({}, n, locate, conventions)
    for (name, spec), column in zip(specs.items(), used, strict=True):
        cells.columns[name] = _stored(column, name, spec, cells)
    return cells._replace(labelled=_labelled(cells, used, labels)) if is_file else cells


def encode(cells: pl.Series | list[str | None]) -> Categories:
    text = pl.Series(cells, dtype=pl.String) if isinstance(cells, list) else cells.cast(pl.String)
    if len(text) <= _FEW_CELLS:
        return encoded(text.to_list())
    # Arrow does it in one pass, where polars takes two.
    coded = text.to_arrow(compat_level=pl.CompatLevel.newest()).dictionary_encode()
    codes = pl.Series(coded.indices.fill_null(-1)).cast(pl.Int64).to_numpy()
    return Categories(codes, pl.Series(coded.dictionary).to_list(), not text.has_nulls())


def _spelt_out(column: Categories | pl.Series) -> pl.Series:
    if isinstance(column, pl.Series):
        return column
    labels = pl.Series(column.labels, dtype=pl.String)
    return labels.gather(pl.Series(column.codes).replace(-1, None))


def blank_cells(series: pl.Series) -> Mask:
    if series.dtype != pl.String:
        return series.is_null().to_numpy()
    # Only text that is empty or starts with a space sorts before "!", and stripping is slow.
    is_blank = (series < "!").fill_null(True)
    if is_blank.sum() > series.null_count():
        is_blank = (series.str.strip_chars() == "").fill_null(True)
    return is_blank.to_numpy()


def check_cells(rows: int, columns: int) -> None:
    enforce_limit("max_cells", rows * max(columns, 1), "Cells to read from the file")


def check_expansion(size: int) -> None:
    enforce_limit("max_body_bytes", size, "Bytes in the file once it is decompressed", 413)


@contextmanager
def unreadable_as(kind: str, *errors: type[Exception], advice: str = "") -> Iterator[None]:
    """The libraries' own messages may quote the data, so they are not passed on."""
    failures: tuple[type[BaseException], ...] = (*READ_ERRORS, OSError, *errors)
    try:
        yield
    except MemoryError:
        raise
    except NotImplementedError as error:  # its text names a type or a feature, and no cell
        detail = f"The file holds what the {kind} reader does not support: {quoted(str(error))}."
        raise Problem("unreadable_file", f"{detail} Save it without that.", 400) from None
    except failures:
        detail = f"The file cannot be read as {kind}: it is damaged, cut short or of another type."
        raise Problem("unreadable_file", f"{detail} {advice}".strip(), 400) from None


def _stored(series: pl.Series | Categories, name: str, spec: ColumnSpec, cells: Cells) -> Stored:
    conventions, as_labels = cells.conventions, spec.kind == "category"
    if isinstance(series, Categories):
        labelled = missing.without_labels(series, conventions.missing_values)
        return labelled if as_labels or spec.kind is None else Text(labelled, spec, conventions)
    kind = series.dtype
    if kind == pl.String:
        return Text(_text(series, spec, conventions), spec, conventions)
    if as_labels and kind.is_integer():
        nulls = series.is_null().to_numpy() if series.has_nulls() else None
        filled = series if nulls is None else series.fill_null(0)
        return _stored(numbered(filled.to_numpy(), nulls), name, spec, cells)
    if kind in (pl.Boolean, pl.Time) or (as_labels and kind in (pl.Float32, pl.Decimal)):
        return _stored(encode(series), name, spec, cells)
    if kind in (pl.Date, pl.Datetime):
        per_day = _TICKS_PER_DAY[getattr(kind, "time_unit", "day")]
        days = series.cast(pl.Float64).to_numpy() / per_day
        if (endless := abs(days) > _LAST_DAY).any():  # as databases store 'infinity'
            reason = "the date is infinite, or past the year 9999. Correct or empty it."
            return cells.refusal(name, int(endless.argmax()), reason)
        if not as_labels:
            return numbers(days, "date")
        require_polars()
        text = series.cast(pl.Datetime("us")).dt.to_string("%F %T%.f").str.strip_suffix(" 00:00:00")
        return _stored(encode(text), name, spec, cells)
    if kind == pl.Duration:
        series = series.dt.total_days(fractional=True)
    elif not (kind.is_numeric() or kind == pl.Null):
        detail = f"Column {quoted(name)} holds lists, records, intervals, periods or bytes."
        return Problem("bad_column", f"{detail} No model can use them.")
    values = (series if kind == pl.Float64 else series.cast(pl.Float64)).to_numpy()
    is_finite = bool(np.isfinite(np.vdot(values, values)))
    if not is_finite and (infinite := np.isinf(values)).any():
        reason = "the number is infinite. Correct or empty it."
        return cells.refusal(name, int(infinite.argmax()), reason)
    column = Numbers(values, True) if is_finite else numbers(values)
    return column._replace(is_single=True) if kind == pl.Float32 else column


def _text(series: pl.Series, spec: ColumnSpec, conventions: Conventions) -> Categories:
    """Amounts and times are too many to tidy one at a time, so their labels stay in polars."""
    is_long = len(series) > _FEW_CELLS and polars_can_run()
    if is_long and spec.kind != "category" and not conventions.missing_values:
        is_varied = 8 * series.approx_n_unique() > len(series) + 8 * _FEW_CELLS  # type: ignore[operator]
        if is_varied and numerals.matches(series.drop_nulls().head(100), "[0-9]").mean() > 0.5:
            tidy = series.str.strip_chars()
            if not numerals.matches(tidy, "[\0\ufeff\u200b\u00a0\u202f\u0300-\u036f]").any():
                is_filled = (~tidy.str.strip_chars("*").is_in(MARKS)).fill_null(False).to_numpy()
                codes = np.where(is_filled, is_filled.cumsum() - 1, -1)
                return Categories(codes, tidy.filter(is_filled), bool(is_filled.all()))  # type: ignore[arg-type]
    return missing.without_marks(encode(series), spec, conventions)


def _count_unit_rows(
    used: Sequence[pl.Series | Categories],
    specs: Mapping[str, ColumnSpec],
    conventions: Conventions,
) -> int:
    """How many rows under the header hold words, or nothing, in every used numeric column."""
    heads = []
    for series, spec in zip(used, specs.values(), strict=True):
        if spec.kind == "category" or not isinstance(series, pl.Series) or len(series) < 2:
            continue
        if series.dtype == pl.String and not is_plain_number(series[0] or ""):
            heads.append([tidied(cell or "") for cell in series.head(20 + MOST_UNIT_ROWS)])
        elif series.dtype != pl.Boolean and series[0] is not None:
            return 0
        elif series.dtype.is_numeric():
            heads.append(["" if cell is None else "0" for cell in series.head(MOST_UNIT_ROWS + 1)])
    numeric = []
    for cells in heads:
        text = pl.Series(cells)
        is_value = numerals.matches(text, numerals.ANY_NUMBER + "|^[<>≤≥]")
        is_value = is_value | dates.recognised(text, False)
        declared = conventions.missing_values
        is_empty = [
            bool(is_missing_mark(cell) or is_gap(cell) or cell in declared) for cell in cells
        ]
        is_word = ~(is_value | is_empty)
        below = min(MOST_UNIT_ROWS, len(cells) - 1)
        if is_value[below:].sum() > is_word[below:].sum():
            numeric.append((is_value[: below + 1], is_word[: below + 1]))
    if not numeric:
        return 0
    has_values, has_words = np.any(numeric, axis=0)
    units = int(has_values.argmax())
    return units if has_words[:units].all() else 0


def _labelled(cells: Cells, used: Sequence[object], labels: Sequence[pl.Series]) -> Labelled | None:
    """The rows whose label says total or another statistic, or is blank."""
    stored = (own.cells if isinstance(own, Text) else own for own in cells.columns.values())
    texts: list[tuple[Categories | pl.Series, Sequence[str] | pl.Series]] = [
        (column, column.labels)
        for column in stored
        if isinstance(column, Categories) and not isinstance(column.labels, NumberLabels)
    ]
    blanks = []
    for series in labels:
        distinct = _distinct(series)
        blanks.append(_lacking(series) if _lacking(distinct).any() else False)
        if series.dtype == pl.String and not any(series is column for column in used):
            texts.append((series, distinct))
    found = _blank_patterns(blanks)
    for column, own in texts:
        if named := total_labels(own):
            text = _spelt_out(column)
            places = text.is_in(named).arg_true()
            spelt = text.gather(places).str.strip_chars().str.to_lowercase()
            found.update(zip(places.to_list(), spelt.to_list(), strict=True))
    foot = max((_foot(column) for column, _ in texts), key=len, default=[])
    if not (found or foot):
        return None
    rows = sorted(found)
    return Labelled(np.array(rows, np.intp), [found[row] for row in rows], foot)


def _distinct(series: pl.Series) -> pl.Series:
    """Searching each label once repays finding them only if they repeat."""
    is_repeated = len(series) > _FEW_CELLS and series.head(_FEW_CELLS).n_unique() < 0.9 * _FEW_CELLS
    return series.unique() if is_repeated else series


def _lacking(labels: pl.Series) -> Mask:
    """SQL and R write a word where a rollup has no label."""
    if labels.dtype != pl.String:
        return blank_cells(labels)
    is_word: Mask = ((labels == "NULL") | (labels == "NA")).fill_null(False).to_numpy()
    return blank_cells(labels) | is_word


def _blank_patterns(blanks: Sequence[Mask | bool]) -> dict[int, str | int]:
    """For each row that lacks a label, a number with a bit set for each one that it lacks."""
    bits = np.atleast_1d(sum(blank * 2**place for place, blank in enumerate(blanks)))
    found: dict[int, str | int] = {}
    for pattern in filter(None, np.flatnonzero(np.bincount(bits)).tolist()):
        # Past MOST_ALIKE rows, a pattern of blanks is ordinary data, so no more are needed.
        found |= dict.fromkeys(np.flatnonzero(bits == pattern)[: MOST_ALIKE + 1].tolist(), pattern)
    return found


def _foot(column: Categories | pl.Series) -> list[str]:
    """The statistics that the last labels name, unless those are ordinary categories."""
    if isinstance(column, Categories):
        last = [column.labels[k] if k >= 0 else None for k in column.codes[-LONGEST_FOOT:].tolist()]
    else:
        last = column.tail(LONGEST_FOOT).to_list()
    if not (statistics := statistics_named(last)):
        return []
    named = set(last[-len(statistics) :])
    return statistics if _spelt_out(column).is_in(named).sum() < 2 * len(named) else []
