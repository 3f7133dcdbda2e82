"""Excel and OpenDocument workbooks. calamine reads a sheet whole, as rows of Python values."""

import io
import zlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any
from xml.parsers import expat
from zipfile import BadZipFile, ZipFile

import polars as pl
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from ..errors import Problem, listing, unknown_name
from .header import SAMPLE_ROWS, ColumnNames, Header, count_notes, find_header
from .labels import folded, spell
from .missing import is_missing_mark
from .reading import Cells
from .sheets import (
    MOST_LABEL_COLUMNS,
    FileSheet,
    check_cells,
    check_expansion,
    to_cells,
    unreadable_as,
)
from .table import ColumnSpec, Conventions

_ARCHIVE_ERRORS = (BadZipFile, zlib.error, expat.ExpatError, EOFError)
_ERRORS = (*_ARCHIVE_ERRORS, CalamineError, ValueError, RuntimeError, OverflowError)
_DAY_ZERO = datetime(1899, 12, 31)  # Excel's day 1 is the first of 1900.

_Range = tuple[tuple[int, int], tuple[int, int]]
"""The row and column of a merged cell's top left corner, and of its bottom right."""


class WorkbookSheet(FileSheet):
    def __init__(
        self,
        content: bytes,
        conventions: Conventions,
        needed: Sequence[str],
        optional: Sequence[str],
    ) -> None:
        self.conventions = conventions._replace(origin="text")
        with unreadable_as("a workbook", *_ERRORS, advice="If it has a password, remove that."):
            _check_archive(content)
            book = CalamineWorkbook.from_filelike(io.BytesIO(content))
            self.sheet_names = book.sheet_names
            self.sheet_name = _sheet_name(book, conventions.sheet)
            rows, merged = _load(book, self.sheet_name, content)
        try:
            header = _header(rows, merged, needed)
            self.header = ColumnNames(header.names, needed, optional)
        except Problem as problem:
            if len(self.sheet_names) == 1:
                raise
            advice = f"Set `sheet` to read another of {listing(self.sheet_names)}."
            problem = Problem(problem.code, f"{problem.detail} {advice}")
            raise problem.settled_by("sheet", choices=self.sheet_names) from None
        start = header.row + 1
        stop = len(rows) - count_notes(map(_as_text, reversed(rows[start:])), len(self.names))
        self._data_rows = [row for row in range(start, stop) if any(map(_is_filled, rows[row]))]
        # Merged cells are filled last, so that a title or a note does not look like a row.
        for (top, left), (bottom, right) in merged:
            if start <= top < stop:
                _fill_merged(rows[top : min(bottom + 1, stop)], left, right)
        columns = list(zip(*(rows[row] for row in self._data_rows), strict=True))
        self._columns = columns or [()] * len(header.names)

    def cells(self, specs: Mapping[str, ColumnSpec]) -> Iterator[Cells]:
        used = {
            index: _series(self._columns[index], as_labels=spec.kind == "category")
            for index, spec in zip(self.header.indices(specs), specs.values(), strict=True)
        }
        labels = (
            used[index] if index in used else _series(self._columns[index], as_labels=True)
            for index in self._label_indices()
        )
        yield to_cells(
            specs,
            used=list(used.values()),
            label_columns=[series for series in labels if series.dtype == pl.String],
            n=len(self._data_rows),
            locate=lambda row: f"row {self._data_rows[row] + 1}",
            conventions=self.conventions,
        )

    def _label_indices(self) -> list[int]:
        """The columns that may label a row of totals: the first filled one, and those of words."""
        filled = [index for index, cells in enumerate(self._columns) if any(cells)]
        with_words = [index for index in filled[1:] if _has_words(self._columns[index])]
        return [*filled[:1], *with_words][:MOST_LABEL_COLUMNS]


def _check_archive(content: bytes) -> None:
    if content.startswith(b"PK"):
        with ZipFile(io.BytesIO(content)) as archive:
            check_expansion(sum(member.file_size for member in archive.infolist()))


def _sheet_name(book: CalamineWorkbook, requested: str | None) -> str:
    """The name of the requested sheet, whatever its case, or else of the first visible one."""
    names = book.sheet_names
    if requested is not None:
        for name in names:
            if folded(name) == folded(requested):
                return name
        raise unknown_name("sheet", requested, names).settled_by("sheet", choices=names)
    for sheet in book.sheets_metadata:
        if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet:
            return sheet.name
    detail = f"Every sheet is hidden. Set `sheet` to read one of {listing(names)}."
    raise Problem("no_rows", detail).settled_by("sheet", choices=names)


def _load(
    book: CalamineWorkbook, name: str, content: bytes
) -> tuple[list[list[Any]], list[_Range]]:
    """A sheet's rows from its first cell on, and its merged cells within their columns."""
    try:
        try:
            sheet = book.get_sheet_by_name(name, load_merged_cells=True)
            ranges = sheet.merged_cell_ranges
        except MergedCellsNotSupported:  # The library gives none for OpenDocument.
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            ranges = _merged_in_ods(content, name)
    except CalamineError as error:
        if "Cell limit" not in str(error):
            raise
        detail = "The sheet spans too many cells. Delete any stray cell far from the table."
        raise Problem("over_limit", detail) from None
    last_row, last_column = sheet.end or (0, 0)
    check_cells(last_row + 1, last_column + 1)
    merged = [
        ((top, left), (bottom, min(right, last_column)))
        for (top, left), (bottom, right) in ranges
        if left <= last_column
    ]
    return sheet.to_python(skip_empty_area=False), merged


def _merged_in_ods(content: bytes, sheet_name: str) -> list[_Range]:
    with ZipFile(io.BytesIO(content)) as archive:
        xml = archive.read("content.xml")
    if b"table:covered-table-cell" not in xml:
        return []
    ranges: list[_Range] = []
    is_chosen, row, next_row, column = False, 0, 0, 0

    def on_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal is_chosen, row, next_row, column

        def number(what: str) -> int:
            return int(attributes.get(f"table:number-{what}", 1))

        if tag == "table:table":
            is_chosen, next_row = attributes.get("table:name") == sheet_name, 0
        elif tag == "table:table-row":
            row, next_row, column = next_row, next_row + number("rows-repeated"), 0
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            corner = row + number("rows-spanned") - 1, column + number("columns-spanned") - 1
            if is_chosen and corner > (row, column):
                ranges.append(((row, column), corner))
            column += number("columns-repeated")

    parser = expat.ParserCreate()
    parser.StartElementHandler = on_element
    parser.Parse(xml, True)
    return ranges


def _header(rows: list[list[Any]], merged: Sequence[_Range], needed: Sequence[str]) -> Header:
    first_rows = [_as_text(row) for row in rows[:SAMPLE_ROWS]]
    for (top, left), (bottom, _) in merged:  # A name may span both rows of a header.
        if top < bottom < len(first_rows):
            first_rows[bottom][left] = first_rows[top][left]
    header = find_header(first_rows, needed)
    if header is None:
        raise Problem("no_rows", "The sheet is empty.")
    return header


def _fill_merged(rows: list[list[Any]], left: int, right: int) -> None:
    """Copies a merged cell's value over its range, unless it is a heading alone on its row."""
    value = rows[0][left]
    if len(rows) > 1 or not isinstance(value, str) or len(list(filter(_is_filled, rows[0]))) > 1:
        for row in rows:
            row[left : right + 1] = [value] * (right + 1 - left)


def _is_filled(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def _has_words(cells: Sequence[Any]) -> bool:
    return any(isinstance(cell, str) and not is_missing_mark(cell) for cell in set(cells))


def _series(cells: Sequence[Any], *, as_labels: bool) -> pl.Series:
    """The column as numbers if every cell is one, or else as text that keeps all their digits."""
    if not {time, timedelta}.isdisjoint(map(type, cells)):
        cells = list(map(_duration_in_days, cells))
    if as_labels:
        return pl.Series(_as_text(cells), dtype=pl.String)
    values = [None if cell == "" else cell for cell in cells]
    if set(map(type, values)) <= {float, int, type(None)}:
        return pl.Series(values, dtype=pl.Float64)
    # A fourth decimal shows that the dot of a stored 1.234 does not group thousands.
    texts = [
        f"{text}0" if text[-4:-3] == "." and isinstance(cell, float) else text
        for cell, text in zip(cells, _as_text(cells), strict=True)
    ]
    return pl.Series(texts, dtype=pl.String)


def _duration_in_days(cell: Any) -> Any:
    """A duration or a time of day as a number of days. Any other cell stays as it is."""
    if isinstance(cell, time):
        cell = datetime.combine(_DAY_ZERO, cell)
    # If it is shown as h:mm, a duration of 24 hours or more comes as a date early in 1900.
    if isinstance(cell, date) and cell.year <= 1900:
        moment = cell if isinstance(cell, datetime) else datetime.combine(cell, time())
        cell = moment - _DAY_ZERO
    return cell / timedelta(days=1) if isinstance(cell, timedelta) else cell


def _as_text(cells: Sequence[Any]) -> list[str]:
    return [
        spell(cell) if isinstance(cell, str | float | int) else str(cell).removesuffix(" 00:00:00")
        for cell in cells
    ]
