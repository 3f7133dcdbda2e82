"""CSV and its dialects."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl

from app.arrays import Integers, count_byte
from app.budget import checkpoint, claim
from app.errors import Problem
from app.tables import numerals
from app.tables.conventions import MISSING_MARKS, Conventions
from app.tables.dialect import Dialect, as_utf8, find_dialect, records, text_lines
from app.tables.frames import READ_ERRORS, claim_cells, to_table, unreadable_as, without_totals
from app.tables.header import Names
from app.tables.labels import PLAIN_NUMBER
from app.tables.table import Table, Wish

_TAIL_BYTES = 2**16
_SPARE_FIELDS = ("spare 1", "spare 2")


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

    def read(self, wishes: Mapping[str, Wish]) -> Table:
        places = [self.columns.place(name) for name in wishes]
        sheet = self._replace(content=_without_notes(self.content, self.dialect))
        claim_cells(
            count_byte(sheet.content, b"\n") + 1 - self.dialect.lines_above, max(len(places), 1)
        )
        numeric = {
            place
            for place, wish in zip(places, wishes.values(), strict=True)
            if wish.kind != "category" and sheet._looks_plain(place)
        }
        frame, sheet = sheet._frame(places, numeric)
        shown = numerals.marks_shown(frame.select(pl.col(pl.String).exclude(_SPARE_FIELDS)))
        conventions = self.conventions._replace(marks_shown=self.conventions.marks_shown | shown)
        if numeric and "," in shown - self.conventions.marks_shown:
            return self._replace(conventions=conventions).read(wishes)  # its dots may be thousands
        sheet._check_width(frame)
        kept = sheet._filled_rows(frame)

        def locate(row: int) -> str:
            return self._locate(row if kept is None else int(kept[row]))

        table = to_table(frame if kept is None else frame[kept], wishes, locate, conventions)
        if not self.ends_file:
            return table
        return without_totals(table, sheet._last_row(), is_whole=not self.lines_before)

    def _looks_plain(self, place: int) -> bool:
        """Whether to try the column as numbers. One cell that is not means starting over."""
        cells = [row[place] for row in self.dialect.sample[:50] if place < len(row)]
        pattern = PLAIN_NUMBER
        if self._has_decimal_commas():
            pattern = pattern.replace(r"\.", ",")
            if self.content.find(b".", self._data_start()) >= 0:
                return False  # polars would take 1.234 for a fraction
        return all(cell in MISSING_MARKS or re.fullmatch(pattern, cell) for cell in cells)

    def _has_decimal_commas(self) -> bool:
        decimal = self.conventions.decimal
        return decimal == "," if decimal else "," in self.conventions.marks_shown

    def _frame(self, places: list[int], numeric: set[int]) -> tuple[pl.DataFrame, "DelimitedSheet"]:
        """Reads the fast way, then as text, then with its quoting mended."""
        wanted = [*map(str, places), *_SPARE_FIELDS]
        for typed in [numeric, set()] if numeric else [numeric]:
            try:
                return self._scan(typed).select(wanted).collect(), self
            except READ_ERRORS:
                claim(memory=2 * len(self.content))
        mended = self._requoted()
        with unreadable_as("delimited text"):
            return mended._scan(set()).select(wanted).collect(), mended

    def _scan(self, numeric: set[int]) -> pl.LazyFrame:
        fields = range(len(self.dialect.header))
        schema = {str(place): pl.Float64 if place in numeric else pl.String for place in fields}
        return pl.scan_csv(
            self.content,
            has_header=False,
            separator=self.dialect.separator,
            skip_lines=self.dialect.lines_above,
            schema=schema | dict.fromkeys(_SPARE_FIELDS, pl.String),
            null_values={str(place): mark for place in numeric if (mark := self._mark(place))}
            or None,
            decimal_comma=bool(numeric) and self._has_decimal_commas(),
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
            raise_if_empty=False,
        )

    def _mark(self, place: int) -> str | None:
        cells = (row[place] for row in self.dialect.sample if place < len(row))
        return next((cell for cell in cells if cell and cell in MISSING_MARKS), None)

    def _requoted(self) -> "DelimitedSheet":
        """Polars refuses a quote inside a bare field (5" pipe) or after a space."""
        mended = io.StringIO()
        writer = csv.writer(mended, delimiter=self.dialect.separator, lineterminator="\n")
        for line, row in self._records():
            if any(cell.count("\n") > 50 for cell in row):
                raise self._unclosed_quote(line)
            writer.writerow(row)
        if row and row[-1].endswith("\n") and not self.content.rstrip().endswith(b'"'):
            raise self._unclosed_quote(line)
        dialect = self.dialect._replace(lines_above=0)
        return self._replace(content=mended.getvalue().encode(), dialect=dialect)

    def _unclosed_quote(self, line: int) -> Problem:
        detail = f"A quote that opens on line {line} is never closed."
        return Problem("unreadable_file", detail, 400)

    def _check_width(self, frame: pl.DataFrame) -> None:
        if frame.select(_SPARE_FIELDS).null_count().row(0) == (frame.height,) * 2:
            return
        overfull = frame.select(~_all_blank(_SPARE_FIELDS)).to_series().arg_true()
        if len(overfull):
            width, separator = len(self.dialect.header), self.dialect.separator
            detail = (
                f"There are more than the header's {width} fields on {self._locate(overfull[0])}."
            )
            raise Problem("ragged_row", f"{detail} Quote any cell that holds {separator!r}.")

    def _filled_rows(self, frame: pl.DataFrame) -> Integers | None:
        """The rows that are not empty in every column of the file. None if that is all of them."""
        if any(series.dtype == pl.Float64 and not series.has_nulls() for series in frame):
            return None
        if not frame.cast(pl.String).select(_all_blank(frame.columns).any()).item():
            return None
        scan = self._scan(set())
        with unreadable_as("delimited text"):
            blank = scan.select(_all_blank(scan.collect_schema().names())).collect(
                engine="streaming"
            )
        return np.flatnonzero(~blank.to_series().to_numpy())

    def _last_row(self) -> list[str]:
        line = self.content[-_TAIL_BYTES:].rstrip(b"\r\n ,;\t|").rpartition(b"\n")[2]
        return line.decode(errors="ignore").replace('"', "").split(self.dialect.separator)

    def _data_start(self) -> int:
        return sum(map(len, islice(io.BytesIO(self.content), self.dialect.lines_above)))

    def _locate(self, row: int) -> str:
        line = self.lines_before + self.dialect.lines_above + row + 1
        if b'"' in self.content:  # a quoted cell may hold line breaks
            line = next(islice(self._records(), row, None), (line, None))[0]
        return f"line {line}"

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row of data, with the line that it starts on."""
        above = self.dialect.lines_above
        reader = records(islice(text_lines(self.content), above, None), self.dialect.separator)
        line = first = self.lines_before + above + 1
        try:
            for row in reader:
                yield line, row
                line = first + reader.line_num
                if reader.line_num % 10_000 == 0:
                    checkpoint()
        except csv.Error:
            raise self._unclosed_quote(line) from None


def open_delimited(
    content: bytes, conventions: Conventions, needed: Sequence[str], optional: Sequence[str]
) -> DelimitedSheet:
    content = as_utf8(content)
    dialect = find_dialect(content, needed)
    columns = Names(dialect.header, needed, optional)
    if any("," in cell for row in dialect.sample for cell in row):
        by_column = [
            [row[place].strip() for row in dialect.sample if place < len(row)]
            for place in range(len(dialect.header))
        ]
        conventions = conventions._replace(marks_shown=numerals.marks_shown(by_column))
    return DelimitedSheet(content, dialect, columns, conventions)


def _all_blank(names: Sequence[str]) -> pl.Expr:
    return pl.all_horizontal(pl.col(names).str.strip_chars().fill_null("") == "")


def _without_notes(content: bytes, dialect: Dialect) -> bytes:
    """Cuts comments, and one-cell notes that a blank line sets apart, from below the table."""
    if len(dialect.header) < 2:
        return content
    lines = content[-_TAIL_BYTES:].splitlines(keepends=True)[1:]
    separator, cut, notes = dialect.separator.encode(), 0, 0
    for line in reversed(lines):
        cells = line.strip().rstrip(separator)
        is_comment = cells.startswith((b"# ", b"```"))
        if separator in cells and not is_comment:
            break
        notes += len(line)
        if is_comment or not cells:
            cut = notes
    return content[:-cut] if content[len(content) - cut :].strip(b"\r\n" + separator) else content
