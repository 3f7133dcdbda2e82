"""Excel workbooks."""

import io
from collections.abc import Mapping, Sequence
from typing import Literal
from zipfile import BadZipFile, ZipFile

import fastexcel
import numpy as np
import polars as pl

from ..errors import Problem, listing, unknown_name
from . import numerals
from .conventions import Conventions
from .footer import count_notes
from .frames import blank_rows, is_missing_mark, to_table_without_totals
from .guards import check_cells, check_expansion, unreadable_as
from .header import SAMPLE_ROWS, find_header
from .labels import folded
from .names import Names
from .table import ColumnSpec, Table

_ERRORS = (fastexcel.FastExcelError, BadZipFile, ValueError, RuntimeError, EOFError)


class WorkbookSheet:
    def __init__(
        self,
        content: bytes,
        conventions: Conventions,
        needed: Sequence[str],
        optional: Sequence[str],
    ) -> None:
        self._conventions = conventions
        with unreadable_as("an xlsx workbook", *_ERRORS):
            _check_archive(content)
            self._book = fastexcel.read_excel(content)
        sheets = self._book.sheet_names
        self._sheet = _sheet_name(sheets, conventions.sheet)
        self._text = self._load("string")
        try:
            header = find_header(_as_rows(self._text.head(SAMPLE_ROWS)), needed)
            if header is None:
                raise Problem("no_rows", "The sheet is empty.")
            self._columns = Names(header.cells, needed, optional)
        except Problem as problem:
            if len(sheets) == 1:
                raise
            detail = f"{problem.detail} Set `sheet` to read another of {listing(sheets)}."
            raise Problem(problem.code, detail) from None
        self._first_row = header.row + 1
        self.names = self._columns.names

    def read(self, specs: Mapping[str, ColumnSpec]) -> Table:
        places = self._columns.places(specs)
        last_rows = _as_rows(self._text[self._first_row :].tail(SAMPLE_ROWS))
        end = self._text.height - count_notes(reversed(last_rows), len(self.names))
        rows = self._first_row + np.flatnonzero(~blank_rows(self._text[self._first_row : end]))
        text = self._text[rows]
        # As text a number keeps only nine decimals, so its value comes from a second reading.
        figures = self._load("float")[rows]
        columns = [
            _merged(text.to_series(place), figures.to_series(place), spec)
            for place, spec in zip(places, specs.values(), strict=True)
        ]
        frame = pl.DataFrame(columns) if columns else text
        return to_table_without_totals(
            frame,
            specs,
            lambda row: f"row {rows[row] + 1}",
            numerals.with_marks_shown(self._conventions, frame),
            _as_rows(text.tail(1))[0] if len(rows) else (),
        )

    def _load(self, kind: Literal["string", "float"]) -> pl.DataFrame:
        with unreadable_as("an xlsx workbook", *_ERRORS):
            sheet = self._book.load_sheet(self._sheet, header_row=None, skip_rows=0, dtypes=kind)
            check_cells(sheet.height, sheet.width)
            return sheet.to_polars()


def _check_archive(content: bytes) -> None:
    with ZipFile(io.BytesIO(content)) as archive:
        check_expansion(sum(member.file_size for member in archive.infolist()))
        if {"mimetype", "xl/workbook.bin"}.intersection(archive.namelist()):
            detail = "This is an OpenDocument or binary workbook. Save it as xlsx or CSV."
            raise Problem("unreadable_file", detail, 400)


def _sheet_name(names: list[str], wanted: str | None) -> str:
    for name in names:
        if wanted is None or folded(name) == folded(wanted):
            return name
    raise unknown_name("sheet", wanted or "1", names)


def _as_rows(text: pl.DataFrame) -> list[tuple[str, ...]]:
    return text.fill_null("").rows()


def _merged(text: pl.Series, figures: pl.Series, spec: ColumnSpec) -> pl.Series:
    """Numbers if every cell is one, or else text in which the numbers have all their digits."""
    rounded = text.cast(pl.Float64, strict=False)
    is_number = rounded.is_not_null() & figures.is_not_null()
    if spec.kind != "category" and is_missing_mark(text.filter(~is_number)).all():
        return figures.alias(text.name)
    exact = figures.cast(pl.String).zip_with(is_number & (rounded != figures), text)
    return exact.str.strip_suffix(" 00:00:00").alias(text.name)
