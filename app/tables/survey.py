"""Columns as they were read: a survey of a file's, and any column as JSON values."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ..errors import Notice
from .json_table import Values
from .labels import BOOLEANS
from .table import Categories, Column, ColumnSpec, Kind, Source

_MILLISECONDS_PER_DAY = 86_400_000
_EXAMPLES = 5
_LONGEST_EXAMPLE = 80
_SEARCHED_ROWS = 1_000


@dataclass
class ColumnSurvey:
    """One column of the file."""

    name: str
    """Its name. In a formula, one that holds spaces or symbols goes in backticks."""
    kind: Kind | Literal["unreadable"]
    """What it is read as. A date counts in days."""
    n_missing: int
    """How many of its cells are missing."""
    examples: list[float | str | bool]
    """Its first few distinct values, as they were read."""


class Survey(NamedTuple):
    n: int
    columns: list[ColumnSurvey]
    notices: list[Notice]
    sheet: str | None
    sheets: list[str] | None


def survey(source: Source) -> Survey:
    sheet = source.open(())
    table = sheet.read(dict.fromkeys(sheet.names, ColumnSpec(tolerant=True)))
    columns = [
        _column(name, column, name in table.unreadable) for name, column in table.columns.items()
    ]
    return Survey(
        table.n,
        columns,
        list(table.notices),
        *(getattr(sheet, name, None) for name in ("sheet", "sheets")),
    )


def _column(name: str, column: Column, is_refused: bool) -> ColumnSurvey:
    missing = column.missing()
    first = plain_values(column.take(np.flatnonzero(~missing)[:_SEARCHED_ROWS]))
    distinct = list(dict.fromkeys(first if isinstance(first, list) else first.tolist()))[:_EXAMPLES]
    examples = [value[:_LONGEST_EXAMPLE] if isinstance(value, str) else value for value in distinct]
    return ColumnSurvey(
        name, "unreadable" if is_refused else column.kind, int(missing.sum()), examples
    )


def plain_values(column: Column) -> Values:
    """The JSON values that would be read as the same column."""
    if isinstance(column, Categories):
        labels: list[str | bool | None] = [*column.labels, None]
        if all(label.lower() in BOOLEANS for label in column.labels):
            labels = [*(label.lower() == "true" for label in column.labels), None]
        return list(map(labels.__getitem__, column.codes.tolist()))
    if column.kind == "numeric":
        return column.values
    times = np.round(column.values * _MILLISECONDS_PER_DAY).astype("datetime64[ms]")
    texts = np.datetime_as_string(times, "ms" if (column.values % 1 > 0).any() else "D")
    return [None if text == "NaT" else text.removesuffix(".000") for text in texts.tolist()]
