"""How each column of a file is read."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ..errors import Notice
from .plain import plain_values
from .table import Column, ColumnSpec, Kind, Source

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


def survey(source: Source) -> Survey:
    sheet = source.open(())
    table = sheet.read(dict.fromkeys(sheet.names, ColumnSpec(tolerant=True)))
    columns = [
        _column(name, column, name in table.unreadable) for name, column in table.columns.items()
    ]
    return Survey(table.n, columns, list(table.notices))


def _column(name: str, column: Column, is_refused: bool) -> ColumnSurvey:
    missing = column.missing()
    first = plain_values(column.take(np.flatnonzero(~missing)[:_SEARCHED_ROWS]))
    distinct = list(dict.fromkeys(first if isinstance(first, list) else first.tolist()))[:_EXAMPLES]
    examples = [value[:_LONGEST_EXAMPLE] if isinstance(value, str) else value for value in distinct]
    return ColumnSurvey(
        name, "unreadable" if is_refused else column.kind, int(missing.sum()), examples
    )
