"""Excel workbooks."""

import io
import zlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any
from zipfile import BadZipFile, ZipFile

import polars as pl
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from ..errors import Problem, listing, unknown_name
from .frames import LABEL_COLUMNS, FileSheet, check_cells, check_expansion, to_cells, unreadable_as
from .header import SAMPLE_ROWS, Names, count_notes, find_header
from .labels import folded, spell
from .missing import is_missing_mark
from .reading import Cells
from .table import ColumnSpec, Conventions

_ERRORS = (CalamineError, BadZipFile, zlib.error, ValueError, RuntimeError, EOFError, OverflowError)
_DAY_ZERO = datetime(1899, 12, 31)


class WorkbookSheet(FileSheet):
    def __init__(
        self,
        content: bytes,
        conventions: Conventions,
        needed: Sequence[str],
        optional: Sequence[str],
    ) -> None:
        self.conventions = conventions._replace(origin="text")
        with unreadable_as("an xlsx workbook", *_ERRORS):
            _check_archive(content)
            book = CalamineWorkbook.from_filelike(io.BytesIO(content))
            self.sheets, self.sheet = book.sheet_names, _sheet_name(book, conventions.sheet)
            sheet = _load(book, self.sheet)
            last_row, last_column = sheet.end or (0, 0)
            check_cells(last_row + 1, last_column + 1)
            rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
        merged = sheet.merged_cell_ranges or ()
        first_rows = [_texts(row) for row in rows[:SAMPLE_ROWS]]
        for (top, left), (bottom, _) in merged:  # a name may span both rows of a header
            if top < bottom < len(first_rows) and left <= last_column:
                first_rows[bottom][left] = first_rows[top][left]
        try:
            header = find_header(first_rows, needed)
            if header is None:
                raise Problem("no_rows", "The sheet is empty.")
            self.columns = Names(header.cells, needed, optional)
        except Problem as problem:
            if len(self.sheets) == 1:
                raise
            detail = f"{problem.detail} Set `sheet` to read another of {listing(self.sheets)}."
            raise Problem(problem.code, detail).settled_by("sheet", choices=self.sheets) from None
        start = header.row + 1
        stop = len(rows) - count_notes(map(_texts, reversed(rows[start:])), len(self.names))
        # Merged cells are filled last, so that a title or a note does not look like a row.
        self._places = [at for at in range(start, stop) if any(map(_is_filled, rows[at]))]
        for (top, left), (bottom, right) in merged:
            if start <= top < stop and left <= last_column:
                _fill(rows[top : min(bottom + 1, stop)], left, min(right, last_column))
        self._grid = list(zip(*(rows[at] for at in self._places), strict=True))
        self._grid = self._grid or [()] * len(header.cells)

    def cells(self, specs: Mapping[str, ColumnSpec]) -> Iterator[Cells]:
        places = self.columns.places(specs)
        used = {
            place: _series(self._grid[place], spec.kind == "category")
            for place, spec in zip(places, specs.values(), strict=True)
        }
        filled = [place for place, cells in enumerate(self._grid) if any(cells)]
        worded = [k for k in filled if k == filled[0] or _has_words(self._grid[k])][:LABEL_COLUMNS]
        labels = [used[k] if k in used else _series(self._grid[k], True) for k in worded]
        labels = [series for series in labels if series.dtype == pl.String]
        n, conventions = len(self._places), self.conventions
        yield to_cells(list(used.values()), labels, n, specs, self._locate, conventions)

    def _locate(self, row: int) -> str:
        return f"row {self._places[row] + 1}"


def _load(book: CalamineWorkbook, name: str) -> CalamineSheet:
    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except CalamineError as error:
        if "Cell limit" not in str(error):
            raise
        detail = "The sheet spans too many cells. Delete any stray cell far from the table."
        raise Problem("over_limit", detail) from None


def _check_archive(content: bytes) -> None:
    with ZipFile(io.BytesIO(content)) as archive:
        check_expansion(sum(member.file_size for member in archive.infolist()))
        if {"mimetype", "xl/workbook.bin"}.intersection(archive.namelist()):
            detail = "This is an OpenDocument or binary workbook. Save it as xlsx or CSV."
            raise Problem("unreadable_file", detail, 400)


def _sheet_name(book: CalamineWorkbook, wanted: str | None) -> str:
    for sheet in book.sheets_metadata:
        is_shown = (
            sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        )
        if is_shown if wanted is None else folded(sheet.name) == folded(wanted):
            return sheet.name
    if wanted is None:
        detail = f"Every sheet is hidden. Set `sheet` to read one of {listing(book.sheet_names)}."
        raise Problem("no_rows", detail).settled_by("sheet", choices=book.sheet_names)
    raise unknown_name("sheet", wanted, book.sheet_names).settled_by(
        "sheet", choices=book.sheet_names
    )


def _fill(rows: list[list[Any]], left: int, right: int) -> None:
    """A heading that has its row to itself is not spread over the columns of numbers."""
    value = rows[0][left]
    if len(rows) > 1 or not isinstance(value, str) or sum(map(_is_filled, rows[0])) > 1:
        for row in rows:
            row[left : right + 1] = [value] * (right + 1 - left)


def _is_filled(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def _has_words(cells: Sequence[Any]) -> bool:
    return any(isinstance(cell, str) and not is_missing_mark(cell) for cell in set(cells))


def _series(cells: Sequence[Any], as_labels: bool) -> pl.Series:
    """Numbers if every cell is one, or else text in which the numbers have all their digits."""
    if not {time, timedelta}.isdisjoint(map(type, cells)):
        cells = list(map(_in_days, cells))
    figures = [None if cell == "" else cell for cell in cells]
    if not as_labels and set(map(type, figures)) <= {float, int, type(None)}:
        return pl.Series(figures, dtype=pl.Float64)
    texts = _texts(cells)
    if not as_labels:  # a fourth decimal shows that the dot of a stored 1.234 is a decimal point
        texts = [
            f"{text}0" if text[-4:-3] == "." and isinstance(cell, float) else text
            for cell, text in zip(cells, texts, strict=True)
        ]
    return pl.Series(texts, dtype=pl.String)


def _in_days(cell: Any) -> Any:
    """Shown as h:mm, a time of 24 hours or more comes as a date early in 1900."""
    if isinstance(cell, time):
        cell = datetime.combine(_DAY_ZERO, cell)
    if isinstance(cell, date) and cell.year <= 1900:
        cell = (cell if isinstance(cell, datetime) else datetime.combine(cell, time())) - _DAY_ZERO
    return cell / timedelta(days=1) if isinstance(cell, timedelta) else cell


def _texts(cells: Sequence[Any]) -> list[str]:
    return [
        spell(cell) if isinstance(cell, str | float | int) else str(cell).removesuffix(" 00:00:00")
        for cell in cells
    ]
