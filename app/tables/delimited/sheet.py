"""Reads the wanted-for columns of a delimited file: as numbers where it can, or else as text."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import polars as pl

from ...arrays import Integers
from ...errors import Problem
from .. import numerals
from ..conventions import MISSING_MARKS, Conventions
from ..frames import blank_rows, to_table_without_totals
from ..guards import READ_ERRORS, check_cells, unreadable_as
from ..labels import is_plain_number
from ..names import Names
from ..table import ColumnSpec, Table
from .dialect import Dialect, as_utf8, find_dialect
from .rows import RowText

_TRIED_CELLS = 200
_SPARE_FIELDS = ("spare 1", "spare 2")
_OVERFULL = pl.coalesce(_SPARE_FIELDS).alias("overfull")
# Polars would take text that starts so, as a column named x^2 does, for a zlib stream.
_ZLIB_STARTS = (b"x\x01", b"x^", b"x\xda")


class DelimitedSheet(NamedTuple):
    content: bytes
    dialect: Dialect
    columns: Names
    conventions: Conventions
    lines_before: int = 0
    """Lines of the file that precede `content`, when it is one part of a large file."""
    ends_file: bool = True

    @property
    def names(self) -> list[str]:
        return self.columns.names

    def read(self, specs: Mapping[str, ColumnSpec]) -> Table:
        places = self.columns.places(specs)
        text = RowText(self.content, self.dialect, self.lines_before + self.dialect.lines_above + 1)
        text, last_row = text.without_notes() if self.ends_file else (text, ())
        check_cells(text.line_count, len(places))
        numeric = self._plain_places(text, dict(zip(places, specs.values(), strict=True)))
        frame, text = _parse(text, places or [0], numeric, self.conventions.has_decimal_commas)
        conventions = numerals.with_marks_shown(self.conventions, frame)
        if numeric and conventions.has_decimal_commas != self.conventions.has_decimal_commas:
            return self._replace(conventions=conventions).read(specs)  # its dots may be thousands
        notices = text.swallowed_rows() if frame.height < text.line_count else ()
        kept = _filled_rows(frame, text)
        table = to_table_without_totals(
            frame if kept is None else frame[kept],
            specs,
            text.locate if kept is None else lambda row: text.locate(kept[row]),
            conventions,
            last_row,
            is_whole=not self.lines_before,
        )
        return table._replace(notices=table.notices + notices)

    def _plain_places(self, text: RowText, specs: Mapping[int, ColumnSpec]) -> dict[int, str]:
        """The columns to try as numbers, each with its mark for a missing value.

        This is only a guess at the quickest way. One cell that does not fit means reading text.
        """
        has_commas = self.conventions.has_decimal_commas
        if has_commas and text.holds(b"."):
            return {}  # polars would take 1.234 for a fraction
        # Looking for a mark slows the parse by more than this search does.
        found, usual_mark = {}, "NA" if text.holds(b"N") else ""
        for place, spec in specs.items():
            cells = set(self.dialect.sampled(place)[:_TRIED_CELLS]) - {""}
            marks = cells & MISSING_MARKS
            figures = (cell.replace(",", ".") if has_commas else cell for cell in cells - marks)
            if spec.kind in (None, "numeric") and all(map(is_plain_number, figures)):
                found[place] = min(marks, default=usual_mark)
        return found


def open_delimited(
    content: bytes, conventions: Conventions, needed: Sequence[str], optional: Sequence[str]
) -> DelimitedSheet:
    content = as_utf8(content)
    dialect = find_dialect(content, needed)
    columns = Names(dialect.header, needed, optional)
    if any("," in "".join(row) for row in dialect.sample):
        sample = [dialect.sampled(place) for place in range(len(dialect.header))]
        conventions = conventions._replace(marks_shown=numerals.marks_shown(sample))
    return DelimitedSheet(content, dialect, columns, conventions)


def _parse(
    text: RowText, places: Sequence[int], numeric: Mapping[int, str], decimal_comma: bool
) -> tuple[pl.DataFrame, RowText]:
    """The columns, and the text that they came from, which is mended if it had to be."""
    frame = None
    with suppress(*READ_ERRORS):
        frame = _columns(text, places, numeric, decimal_comma)
    if frame is None or len(_overfull(frame)) or not text.is_regular(frame.height):
        text, original = text.mended(), text
        if text is not original:
            frame = None
            with suppress(*READ_ERRORS):
                frame = _columns(text, places, numeric, decimal_comma)
    if frame is None:
        with unreadable_as("delimited text"):
            frame = _columns(text, places, {}, False)
    if len(overfull := _overfull(frame)):
        separator, header, *_ = text.dialect
        detail = f"There are more than the header's {len(header)} fields on"
        advice = f"Quote any cell that holds {separator!r}."
        raise Problem("ragged_row", f"{detail} {text.locate(overfull[0])}. {advice}")
    frame.drop_in_place("overfull")
    return frame, text


def _columns(
    text: RowText, places: Collection[int], numeric: Mapping[int, str], decimal_comma: bool
) -> pl.DataFrame:
    separator, header, lines_above, _ = text.dialect
    schema = {
        str(place): pl.Float64 if place in numeric else pl.String for place in range(len(header))
    }
    guard = b"\n" * text.content.startswith(_ZLIB_STARTS)
    scan = pl.scan_csv(
        guard + text.content,
        has_header=False,
        separator=separator,
        skip_lines=lines_above + len(guard),
        schema=schema | dict.fromkeys(_SPARE_FIELDS, pl.String),
        null_values={str(place): mark for place, mark in numeric.items() if mark} or None,
        decimal_comma=decimal_comma,
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
        raise_if_empty=False,
    )
    return scan.select(*map(str, places), _OVERFULL).collect()


def _overfull(frame: pl.DataFrame) -> pl.Series:
    """The rows that have more cells than the header has."""
    extra = frame.get_column("overfull")
    if extra.null_count() == len(extra):
        return extra.clear()
    return (extra.str.strip_chars() != "").arg_true()


def _filled_rows(frame: pl.DataFrame, text: RowText) -> Integers | None:
    """The rows that are not empty in every column of the file. None if that is all of them."""
    if any(series.dtype == pl.Float64 and not series.has_nulls() for series in frame):
        return None
    suspects = np.flatnonzero(blank_rows(frame))
    if not len(suspects) or not len(blank := text.blank_among(suspects)):
        return None
    return np.delete(np.arange(frame.height), blank)
