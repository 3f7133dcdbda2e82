"""Reads the used columns of a delimited file: as numbers where it can, or else as text."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import filterfalse, islice, zip_longest
from typing import NamedTuple

import numpy as np
import polars as pl

from ...arrays import Integers
from ...errors import Problem
from ...parallel import map_parts
from .. import numerals
from ..frames import (
    LABEL_COLUMNS,
    MARKS,
    MOST_UNIT_ROWS,
    READ_ERRORS,
    FileSheet,
    blank_cells,
    check_cells,
    to_cells,
    unreadable_as,
)
from ..header import Names, Row
from ..kinds import FIRST_ROWS
from ..labels import PLAIN_NUMBER, starts_as_number
from ..missing import MISSING_MARKS
from ..reading import Cells
from ..summaries import statistic_of, total_labels
from ..table import ColumnSpec, Conventions
from .dialect import Dialect, as_utf8, find_dialect, with_tabs
from .rows import RowText

_SPARE_FIELDS = ("spare 1", "spare 2")
_OVERFULL = pl.coalesce(_SPARE_FIELDS).alias("overfull")
# Polars would take text that starts so, as a column named x^2 does, for a zlib stream.
_ZLIB_STARTS = (b"x\x01", b"x^", b"x\xda")
_ENCODING_ADVICE = "If its letters look wrong, set `encoding`."

_are_plain = re.compile(rf"(?:\n(?!0[0-9]){PLAIN_NUMBER})*+\n?").fullmatch


class _Plain(NamedTuple):
    """A column to try as numbers, and its mark for a missing value."""

    kind: type[pl.DataType]
    missing: str


@dataclass
class DelimitedSheet(FileSheet):
    content: bytes
    dialect: Dialect
    columns: Names
    conventions: Conventions
    lines_before: int = 0
    """Lines of the file that precede `content`, when it is one part of a large file."""
    ends_file: bool = True

    def cells(self, specs: Mapping[str, ColumnSpec]) -> Iterator[Cells]:
        dialect, places = self.dialect, self.columns.places(specs)
        content = with_tabs(self.content, dialect.gap) if dialect.gap else self.content
        text = RowText(content, dialect, self.lines_before + dialect.lines_above + 1)
        text, last_rows = text.without_notes() if self.ends_file else (text, [])
        check_cells(text.line_count, len(places))
        labels = self._label_places(last_rows)
        plain = self._plain_places(text, dict(zip(places, specs.values(), strict=True)), last_rows)
        # An empty cell leaves no trace between aligned columns, but its row then ends early.
        last = [len(dialect.header) - 1] if dialect.gap else []
        read = list(dict.fromkeys(places + labels + last))
        frame, text = _parse(text, read, plain, self.conventions.mark == ",")
        notices = text.swallowed_rows() if frame.height < text.line_count else ()
        kept = _filled_rows(frame, text)
        # Joining the chunks of all columns at once uses every core.
        columns = dict(zip(read, (frame if kept is None else frame[kept]).rechunk(), strict=True))

        def locate(row: int) -> str:
            return text.locate(row if kept is None else kept[row])

        if last and len(short := columns[last[0]].is_null().arg_true()):
            detail = f"The columns are aligned with spaces, but {locate(short[0])} has too few."
            raise Problem("ragged_row", f"{detail} Write NA for a missing value.")
        cells = to_cells(
            [columns[place] for place in places],
            [columns[k] for k in labels if k not in places or columns[k].dtype == pl.String],
            frame.height if kept is None else len(kept),
            specs,
            locate,
            self.conventions,
            follows_header=not self.lines_before,
        )
        yield cells._replace(notices=cells.notices + notices)

    def _label_places(self, last_rows: Sequence[Row]) -> list[int]:
        """The first column, those of words, and any that says total at the foot of the table."""
        width = len(self.dialect.header)
        columns = zip_longest(*self.dialect.sample[:20], fillvalue="")
        worded = (
            place
            for place, cells in zip(range(width), columns, strict=False)
            if place and not all(map(starts_as_number, set(cells) - MISSING_MARKS))
        )
        places = [0, *islice(worded, LABEL_COLUMNS - 1)]
        for row in last_rows:
            names = list(filterfalse(starts_as_number, row[:width]))
            places += map(row.index, [*total_labels(names), *filter(statistic_of, names)])
        return list(dict.fromkeys(places))

    def _plain_places(
        self, text: RowText, specs: Mapping[int, ColumnSpec], last_rows: Sequence[Row]
    ) -> dict[int, _Plain]:
        """The columns to try as numbers, because nothing would be learned from their text.

        This is only a guess at the quickest way. A column with a cell that does not fit is text.
        """
        mark, found = self.conventions.mark, {}
        takes_fractions = mark == "." or not text.holds(b".")  # elsewhere a dot may group thousands
        # Looking for a mark slows the parse by more than this search does.
        usual_mark = "NA" if text.holds(b"N") else ""
        has_zeros = cache(text.may_have_leading_zeros)
        # The sample is of the file's start, whose rows of units say nothing of a later part.
        first = MOST_UNIT_ROWS if self.lines_before else 0
        rows = [*self.dialect.sample[first:FIRST_ROWS], *last_rows]
        for place, spec in specs.items():
            cells = {row[place] for row in rows if place < len(row)} - {""}
            marks = cells & MISSING_MARKS
            joined = "\n" + "\n".join(cells - marks)
            joined = joined.replace(",", ".") if mark == "," else joined
            if spec.kind == "date" or not _are_plain(joined):
                continue
            is_whole = "." not in joined and "e" not in joined.lower()
            as_labels, missing = spec.kind == "category", min(marks, default=usual_mark)
            if as_labels and (spec.levels or not is_whole):
                continue
            if is_whole and (as_labels or spec.use == "bare") and has_zeros():
                continue
            if takes_fractions and not as_labels:
                found[place] = _Plain(pl.Float64, missing)
            elif is_whole:
                found[place] = _Plain(pl.Int64, missing)
        return found


def open_delimited(
    content: bytes, conventions: Conventions, needed: Sequence[str], optional: Sequence[str]
) -> DelimitedSheet:
    content = as_utf8(content, conventions.encoding)
    dialect = find_dialect(content, needed)
    try:
        columns = Names(dialect.header, needed, optional)
    except Problem as problem:
        if problem.code != "unknown_column":
            raise
        raise Problem(problem.code, f"{problem.detail} {_ENCODING_ADVICE}") from None
    names_euros = dialect.separator != "," and "€" in "".join(dialect.header)
    conventions = conventions._replace(
        origin="text",
        marks_shown=numerals.marks_shown(dialect.sample),
        may_group_by_dots=dialect.separator == ";" or names_euros,
    )
    return DelimitedSheet(content, dialect, columns, conventions)


def _parse(
    text: RowText, places: Sequence[int], plain: Mapping[int, _Plain], decimal_comma: bool
) -> tuple[pl.DataFrame, RowText]:
    """The columns, and the text that they came from, which is mended if it had to be."""

    def typed() -> pl.DataFrame | None:
        with suppress(*READ_ERRORS):
            return _columns(text, places, plain, decimal_comma)
        return None

    frame = typed()
    is_sound = frame is not None and not len(_overfull(frame)) and text.is_regular(frame.height)
    if not is_sound and (mended := text.mended()) is not text:
        text = mended
        frame = typed()
    if frame is None:
        with unreadable_as("delimited text", advice=_ENCODING_ADVICE):
            frame = _columns(text, places, {}, False)
        frame = _with_numbers(frame, plain, decimal_comma)
    if len(overfull := _overfull(frame)):
        separator, header, *_ = text.dialect
        detail = f"There are more than the header's {len(header)} fields on"
        advice = f"Quote any cell that holds {' ' if text.dialect.gap else separator!r}."
        raise Problem("ragged_row", f"{detail} {text.locate(overfull[0])}. {advice}")
    frame.drop_in_place("overfull")
    return frame, text


def _columns(
    text: RowText, places: Collection[int], plain: Mapping[int, _Plain], decimal_comma: bool
) -> pl.DataFrame:
    separator, header, lines_above, *_ = text.dialect
    schema = {
        str(place): plain[place].kind if place in plain else pl.String
        for place in range(len(header))
    }
    guard = b"\n" if text.content.startswith(_ZLIB_STARTS) else b""
    scan = pl.scan_csv(
        guard + text.content,
        has_header=False,
        separator=separator,
        skip_lines=lines_above + len(guard),
        schema=schema | dict.fromkeys(_SPARE_FIELDS, pl.String),
        null_values={str(place): mark for place, (_, mark) in plain.items() if mark} or None,
        decimal_comma=decimal_comma,
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
        raise_if_empty=False,
    )
    return scan.select(*map(str, places), _OVERFULL).collect()


def _with_numbers(
    frame: pl.DataFrame, plain: Mapping[int, _Plain], decimal_comma: bool
) -> pl.DataFrame:
    """A cell that does not fit leaves its own column as text, and not all the others."""

    def typed(place: int) -> pl.Series:
        text = frame.get_column(str(place))
        pointed = text.str.replace(",", ".", literal=True) if decimal_comma else text
        figures = pointed.cast(plain[place].kind, strict=False)
        return figures if text.filter(figures.is_null()).is_in(MARKS).all() else text

    return frame.with_columns(map_parts(typed, list(plain), frame.height * len(plain)))


def _overfull(frame: pl.DataFrame) -> pl.Series:
    """The rows that have more cells than the header has."""
    extra = frame.get_column("overfull")
    if extra.null_count() == len(extra):
        return extra.clear()
    return (extra.str.strip_chars() != "").arg_true()


def _filled_rows(frame: pl.DataFrame, text: RowText) -> Integers | None:
    """The rows that are not empty in every column of the file. None if that is all of them."""
    if any(series.dtype != pl.String and not series.has_nulls() for series in frame):
        return None
    is_blank = np.ones(frame.height, bool)
    for series in frame:
        if not (is_blank := is_blank & blank_cells(series)).any():
            return None
    if not len(blank := text.blank_among(np.flatnonzero(is_blank))):
        return None
    return np.delete(np.arange(frame.height), blank)
