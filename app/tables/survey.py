"""Columns as they were read: a survey of a file's, and any column as JSON values."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from ..errors import Notice, listing, unknown_name
from .files import File
from .header import named_twice
from .json_table import Values
from .labels import BOOLEANS, SimilarLabels, as_categories, encoded, folded
from .table import Categories, Column, ColumnSpec, Kind

_MILLISECONDS_PER_DAY = 86_400_000
_EXAMPLES = 5
_LONGEST_EXAMPLE = 80
_SEARCHED_ROWS = 1_000
_MOST_SPELLINGS = 10_000
_YEARS = range(1800, 2200)

_is_value = re.compile(r"[-+($€£]*[.,]?[0-9][-+0-9.,:/ eETZ%)€]*").fullmatch
_is_address = re.compile(r"[^@\s]+@[\w-]+\.[\w.-]+").fullmatch
_is_date = re.compile(r"[0-9]+[-/][0-9]|[0-9]{1,2}[.][0-9]{1,2}[.][0-9]{4}").match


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
    spellings: dict[str, list[list[str]]]
    notices: list[Notice]
    sheet: str | None
    sheets: list[str] | None


def survey(file: File, categories: Sequence[str] = ()) -> Survey:
    """`categories` are the columns to read as labels, whatever they hold."""
    sheet = file.open(())
    known = {folded(name): name for name in sheet.names}
    for name in categories:
        if folded(name) not in known:
            raise unknown_name("column", name, sheet.names)
    labelled, repeated = set(map(folded, categories)), sheet.columns.repeated
    specs = {
        name: ColumnSpec("category" if folded(name) in labelled else None, tolerant=True)
        for name in sheet.names
        if name not in repeated
    }
    if not specs and repeated:
        raise named_twice(min(repeated))
    table = sheet.read(specs)
    columns, spellings, notices = [], {}, list(table.notices)
    for name in sheet.names:
        column = table.columns.get(name, encoded([]))
        problem = named_twice(name) if name in repeated else table.unreadable.get(name)
        columns.append(_column(name, column, problem is not None))
        if isinstance(problem, SimilarLabels) and len(problem.spellings) <= _MOST_SPELLINGS:
            spellings[name] = _commonest_first(problem.spellings, as_categories(column))
            notices.append(Notice(problem.code, problem.detail))
        elif problem is not None:
            notices.append(Notice("unreadable_column", problem.detail))
    return Survey(
        table.n,
        columns,
        spellings,
        _header_notices(sheet.names, table.columns) + notices,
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


def _commonest_first(spellings: list[list[str]], column: Categories) -> list[list[str]]:
    counts, rows = np.bincount(column.codes + 1, minlength=len(column.labels) + 1), Counter[str]()
    for label, count in zip(column.labels, counts[1:].tolist(), strict=True):
        rows[label] += count
    return [sorted(labels, key=lambda label: -rows[label]) for labels in spellings]


def _shape(text: str) -> str:
    return "name@host" if _is_address(text) else re.sub("[0-9]+", "#", text)


def _could_be_cell(name: str, column: Column | None) -> bool | None:
    """Whether a name is like the cells below it. None where that shows nothing."""
    if column is None:  # a repeated name
        return bool(_is_value(name)) or None
    if isinstance(column, Categories):
        # An id such as P001 is like P002 below it, though no other row has it.
        shapes = [_shape(label) for label in islice(column.labels, _SEARCHED_ROWS)]
        is_id = _shape(name) != name and 2 * shapes.count(_shape(name)) > len(shapes)
        return is_id or name in column.labels or None
    if column.kind == "date":
        return bool(_is_value(name))
    # A wide table has a year or a date over each column of amounts.
    if len(name) == 4 and name.isdecimal() and int(name) in _YEARS:
        return not ((column.values < _YEARS.start) | (column.values >= _YEARS.stop)).any()
    return bool(_is_value(name)) and not _is_date(name)


def _header_notices(names: Sequence[str], columns: Mapping[str, Column]) -> list[Notice]:
    verdicts = {name: _could_be_cell(name, columns.get(name)) for name in names}
    values = [name for name in verdicts if verdicts[name]]
    if len(values) <= list(verdicts.values()).count(False):
        return []
    message = (
        f"The first row gave the columns their names, but looks like data: {listing(values, 3)}."
        " If it is, add a row of names above it."
    )
    return [Notice("no_header", message)]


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
