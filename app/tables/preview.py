"""The preview that `/columns` gives: each column of a file as it is read."""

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
from .json_table import as_json_values
from .labels import SimilarLabels, as_categories, encoded, folded
from .table import Categories, Column, ColumnSpec, Kind

_N_EXAMPLES = 5
_LONGEST_EXAMPLE = 80
_SEARCHED_ROWS = 1_000  # Examples and patterns of ids are sought only so far down.
_MOST_SPELLINGS = 10_000  # A column with more sets of similar labels is reported as unreadable.
_LIKELY_YEARS = range(1800, 2200)

_is_number_or_date = re.compile(r"[-+($€£]*[.,]?[0-9][-+0-9.,:/ eETZ%)€]*").fullmatch
_is_email_address = re.compile(r"[^@\s]+@[\w-]+\.[\w.-]+").fullmatch
_starts_as_date = re.compile(r"[0-9]+[-/][0-9]|[0-9]{1,2}[.][0-9]{1,2}[.][0-9]{4}").match


@dataclass
class ColumnSurvey:  # Generated clients know it by this name.
    """One column of the file."""

    name: str
    """Its name. In a formula, one that holds spaces or symbols goes in backticks."""
    kind: Kind | Literal["unreadable"]
    """What it is read as. A date counts in days."""
    n_missing: int
    """How many of its cells are missing."""
    examples: list[float | str | bool]
    """Its first few distinct values, as they were read."""


class Preview(NamedTuple):
    n: int
    columns: list[ColumnSurvey]
    spellings: dict[str, list[list[str]]]
    """By column, each set of labels that are spelt alike, with the commonest first."""
    notices: list[Notice]
    sheet: str | None
    sheets: list[str] | None


def preview(file: File, categories: Sequence[str] = ()) -> Preview:
    """Reads every column. Those named in `categories` are read as labels, whatever they hold."""
    sheet = file.open(())
    folded_names = set(map(folded, sheet.names))
    for name in categories:
        if folded(name) not in folded_names:
            raise unknown_name("column", name, sheet.names)
    as_labels, repeated = set(map(folded, categories)), sheet.header.repeated
    specs = {
        name: ColumnSpec("category" if folded(name) in as_labels else None, tolerant=True)
        for name in sheet.names
        if name not in repeated
    }
    if not specs and repeated:
        raise named_twice(min(repeated))
    table = sheet.read(specs)
    columns, spellings = [], {}
    notices = [*_header_notices(sheet.names, table.columns), *table.notices]
    for name in sheet.names:
        column = table.columns.get(name, encoded([]))
        problem = named_twice(name) if name in repeated else table.unreadable.get(name)
        columns.append(_described(name, column, is_refused=problem is not None))
        if isinstance(problem, SimilarLabels) and len(problem.spellings) <= _MOST_SPELLINGS:
            spellings[name] = _commonest_first(problem.spellings, as_categories(column))
            notices.append(Notice(problem.code, problem.detail))
        elif problem is not None:
            notices.append(Notice("unreadable_column", problem.detail))
    return Preview(
        n=table.n,
        columns=columns,
        spellings=spellings,
        notices=notices,
        sheet=sheet.sheet_name,
        sheets=sheet.sheet_names,
    )


def _described(name: str, column: Column, *, is_refused: bool) -> ColumnSurvey:
    is_missing = column.missing()
    values = as_json_values(column.take(np.flatnonzero(~is_missing)[:_SEARCHED_ROWS]))
    distinct = dict.fromkeys(values if isinstance(values, list) else values.tolist())
    examples = [
        value[:_LONGEST_EXAMPLE] if isinstance(value, str) else value
        for value in islice(distinct, _N_EXAMPLES)
    ]
    kind: Kind | Literal["unreadable"] = "unreadable" if is_refused else column.kind
    return ColumnSurvey(name=name, kind=kind, n_missing=int(is_missing.sum()), examples=examples)


def _commonest_first(spellings: list[list[str]], column: Categories) -> list[list[str]]:
    counts = np.bincount(column.codes[~column.missing()], minlength=len(column.labels))
    n_rows = Counter[str]()
    for label, count in zip(column.labels, counts.tolist(), strict=True):
        n_rows[label] += count
    return [sorted(labels, key=lambda label: -n_rows[label]) for labels in spellings]


def _header_notices(names: Sequence[str], columns: Mapping[str, Column]) -> list[Notice]:
    """A warning if more of the names look like data than plainly do not."""
    verdicts = [_looks_like_data(name, columns.get(name)) for name in names]
    if verdicts.count(True) <= verdicts.count(False):
        return []
    suspects = [name for name, verdict in zip(names, verdicts, strict=True) if verdict]
    message = (
        f"The first row gave the columns their names, but looks like data: {listing(suspects, 3)}."
        " If it is, add a row of names above it."
    )
    return [Notice("no_header", message)]


def _looks_like_data(name: str, column: Column | None) -> bool | None:
    """Whether a name is like the cells below it, or None if they cannot tell."""
    is_value = bool(_is_number_or_date(name))
    if column is None:  # The name is repeated, so its column was not read.
        return True if is_value else None
    if isinstance(column, Categories):
        # An id such as P001 is like P002 below it, though no other row has it.
        patterns = [_id_pattern(label) for label in islice(column.labels, _SEARCHED_ROWS)]
        is_id = _id_pattern(name) != name and 2 * patterns.count(_id_pattern(name)) > len(patterns)
        return True if is_id or name in column.labels else None
    if column.kind == "date":
        return is_value
    # A wide table has a year or a date over each column of amounts.
    if len(name) == 4 and name.isdecimal() and int(name) in _LIKELY_YEARS:
        is_no_year = (column.values < _LIKELY_YEARS.start) | (column.values >= _LIKELY_YEARS.stop)
        return not is_no_year.any()
    return is_value and not _starts_as_date(name)


def _id_pattern(text: str) -> str:
    """What ids of one series have in common: P001 and P002 both give P#."""
    return "name@host" if _is_email_address(text) else re.sub("[0-9]+", "#", text)
