"""Excel workbooks."""

from collections.abc import Mapping, Sequence
from typing import Literal
from zipfile import BadZipFile

import fastexcel
import numpy as np
import polars as pl

from app.errors import Problem, unknown_name
from app.tables.conventions import MISSING_MARKS, Conventions
from app.tables.footprints.xlsx import check_workbook
from app.tables.frames import to_table, unreadable_as, without_totals
from app.tables.header import SAMPLE_ROWS, Names, find_header
from app.tables.labels import folded
from app.tables.table import Table, Wish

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
            check_workbook(content)
            self._book = fastexcel.read_excel(content)
            self._sheet = _sheet_name(self._book.sheet_names, conventions.sheet)
        self._text = self._load("string")
        rows = self._text.head(SAMPLE_ROWS).fill_null("").rows()
        if (header := find_header(rows, needed, may_name_rows=False)) is None:
            raise Problem("no_rows", "The sheet is empty. Name another with `sheet`.")
        self._first_row = header.row + 1
        self._columns = Names(header.cells, needed, optional)
        self.names = self._columns.names

    def read(self, wishes: Mapping[str, Wish]) -> Table:
        places = [self._columns.place(name) for name in wishes]
        filled = pl.any_horizontal(pl.all().str.strip_chars().fill_null("") != "")
        rows = np.flatnonzero(self._text.select(filled).to_series().to_numpy())
        rows = rows[rows >= self._first_row]
        text = self._text[rows]
        # As text a number keeps only nine decimals, so its value comes from a second reading.
        figures = self._load("float")[rows]
        columns = [
            _merged(text.to_series(place), figures.to_series(place), wish).alias(str(place))
            for place, wish in zip(places, wishes.values(), strict=True)
        ]
        frame = pl.DataFrame(columns) if columns else text
        table = to_table(frame, wishes, lambda row: f"row {rows[row] + 1}", self._conventions)
        return without_totals(table, text.fill_null("").row(-1) if len(rows) else [])

    def _load(self, kind: Literal["string", "float"]) -> pl.DataFrame:
        with unreadable_as("an xlsx workbook", *_ERRORS):
            sheet = self._book.load_sheet(self._sheet, header_row=None, skip_rows=0, dtypes=kind)
            return sheet.to_polars()


def _sheet_name(names: list[str], wanted: str | None) -> str:
    for name in names:
        if wanted is None or folded(name) == folded(wanted):
            return name
    raise unknown_name("sheet", wanted or "1", names)


def _merged(text: pl.Series, figures: pl.Series, wish: Wish) -> pl.Series:
    rounded = text.cast(pl.Float64, strict=False)
    is_number = rounded.is_not_null() & figures.is_not_null()
    others = text.filter(~is_number).drop_nulls().str.strip_chars()
    if wish.kind != "category" and others.is_in(list(MISSING_MARKS)).all():
        return figures
    exact = figures.cast(pl.String).zip_with(is_number & (rounded != figures), text)
    return exact.str.strip_suffix(" 00:00:00")
