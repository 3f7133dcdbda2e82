"""Cells that stand for a missing value.

A mark, such as NA, is missing in any file. A declared value is one that the request lists in
`missing_values`. A code, such as -999, is a number that only may stand for a missing value, so it
is kept, with a warning if it lies far from the rest.
"""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from itertools import compress
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..errors import Notice, quoted
from ..parallel import block_rows, map_parts, spans
from .labels import NumberLabels, by_value, is_plain_number, relabelled, spell, tidied
from .table import Categories, Column, ColumnSpec, Conventions, Numbers

MISSING_MARKS = frozenset(
    {"", "NA", "N/A", "n/a", "NaN", "nan", "NAN", "null", "NULL", "?", "."}
    | {"<NA>", "NaT", "\\N", "-nan"}  # These come from pandas, database dumps, and C.
    | {"#N/A", "#NV", "#N/D", "#N/B"}  # These are Excel's, in several languages.
)

NUMERIC_MISSING_MARK = (
    r"\.\.\.?|…|:(?: ?[a-z]{1,3})?|\.[a-z_]|#[^#a-z]{2,20}[!?]|#GETTING_DATA|#\u041d/Д|Err:[0-9]{3}"
)
"""The marks of the World Bank, Eurostat, Stata and spreadsheets. Among words they are labels."""

is_numeric_missing_mark = re.compile(NUMERIC_MISSING_MARK).fullmatch

_NEGATIVE_CODES = (-99, -99.9, -99.99, -999, -999.9, -9999, -9999.9, -99999)
_POSITIVE_CODES = (999, 999.9, 9999, 9999.9, 99999)
_USUAL_CODES = _NEGATIVE_CODES + _POSITIVE_CODES
# A code that was stored in single precision is rounded differently.
_CODES = frozenset([*map(float, _USUAL_CODES), *np.array(_USUAL_CODES, np.float32).tolist()])
_MOST_NOTICES = 10


def is_missing_mark(cell: str) -> bool:
    return cell in MISSING_MARKS or not cell.strip("*")


def without_marks(column: Categories, spec: ColumnSpec, conventions: Conventions) -> Categories:
    """A file's text, tidied, with declared values missing, and marks too unless they are levels."""
    labels = list(column.labels)
    joined = "\n".join(labels)
    is_tidy = joined.isascii() and list(map(str.strip, labels)) == labels and "\0" not in joined
    if not (is_tidy and MISSING_MARKS.isdisjoint(labels) and "*" not in joined):
        levels = set(spec.levels)
        cells = labels if is_tidy else map(tidied, labels)
        kept = (None if is_missing_mark(cell) and cell not in levels else cell for cell in cells)
        column = relabelled(column, kept)
    return without_declared_labels(column, conventions.missing_values)


def without_declared_labels(column: Categories, missing_values: Sequence[str]) -> Categories:
    if not missing_values:
        return column
    declared = set(map(by_value, missing_values))
    labels = (None if by_value(label) in declared else label for label in column.labels)
    has_stored_order = column.ordered and not isinstance(column.labels, NumberLabels)
    return relabelled(column, labels)._replace(ordered=has_stored_order)


def without_declared_numbers(column: Numbers, conventions: Conventions) -> Numbers:
    declared = []
    for text in conventions.missing_values:
        with_point = text.replace(conventions.mark or ".", ".")
        if column.kind == "date":
            with suppress(ValueError):
                declared.append(float((date.fromisoformat(text) - date(1970, 1, 1)).days))
        elif is_plain_number(with_point):
            declared.append(float(with_point))
    if not declared:
        return column
    with np.errstate(over="ignore"):
        as_stored = np.array(declared, np.float32 if column.is_single else np.float64)
    is_declared = np.isin(column.values, as_stored)
    is_complete = column.complete and not is_declared.any()
    values = np.where(is_declared, np.nan, column.values)
    return column._replace(values=values, complete=is_complete)


class Extremes(NamedTuple):
    """The codes at either end of a column's values, and the range of the others."""

    low: float = math.inf
    high: float = -math.inf
    codes: frozenset[float] = frozenset()

    def joined(self, later: "Extremes") -> "Extremes":
        """The extremes of two parts of one column."""
        low, high = min(self.low, later.low), max(self.high, later.high)
        return Extremes(low, high, self.codes | later.codes)


def extremes(columns: Mapping[str, Column]) -> dict[str, Extremes]:
    """The extremes of each numeric column."""
    return {
        name: _column_extremes(column)
        for name, column in columns.items()
        if isinstance(column, Numbers) and column.kind == "numeric"
    }


def _column_extremes(column: Numbers) -> Extremes:
    values, codes = np.ascontiguousarray(column.values), frozenset[float]()
    minimum, maximum = (np.minimum, np.maximum) if column.complete else (np.fmin, np.fmax)
    while len(values):
        low, high = float(minimum.reduce(values)), float(maximum.reduce(values))
        if _CODES.isdisjoint((low, high)):
            return Extremes() if math.isnan(low) else Extremes(low, high, codes)
        codes |= _CODES.intersection((low, high))
        values = values[~np.isin(values, list(codes))]
    return Extremes(codes=codes)


def notices(columns: Mapping[str, Extremes]) -> tuple[Notice, ...]:
    """A warning for each code that lies over their range from the others, or alone is negative."""
    warnings = []
    for name, (low, high, codes) in columns.items():
        for code in sorted(codes):
            is_far = max(low - code, code - high) > high - low or code < 0 <= low
            if is_far and low <= high:
                message = (
                    f"Column {quoted(name)} holds {spell(round(code, 2))}, far from its other "
                    "values. It is used as a number. If it stands for a missing value, list it in "
                    "`missing_values`."
                )
                warnings.append(Notice("possible_missing_code", message))
    return tuple(warnings[:_MOST_NOTICES])


def code_notices(columns: Mapping[str, Column], n: int) -> tuple[Notice, ...]:
    """The warnings about codes in a whole table. Quick tests first clear most of its columns."""
    if n < 2:
        return ()
    to_search, is_cleared = {}, {}
    for name, column in columns.items():
        if isinstance(column, Numbers):
            # The columns of a matrix are far quicker to search together.
            matrix = None if column.values.flags.contiguous else column.values.base
            if matrix is not None and id(matrix) not in is_cleared:
                is_cleared[id(matrix)] = _lies_between_codes(matrix.ravel("K"))
            if not is_cleared.get(id(matrix)):
                to_search[name] = column
    is_suspect = map_parts(_may_end_in_code, list(to_search.values()), n * len(to_search))
    if not any(is_suspect):
        return ()
    return notices(extremes(dict(compress(to_search.items(), is_suspect))))


def _lies_between_codes(values: Floats) -> bool:
    low, high = _NEGATIVE_CODES[0], _POSITIVE_CODES[0]
    runs = [values[rows] for rows in spans(len(values), block_rows(1))]
    return all(map_parts(lambda run: low < run.min() <= run.max() < high, runs, len(values)))


def _may_end_in_code(column: Numbers) -> bool:
    values = np.ascontiguousarray(column.values)
    ends = (
        values.item(values.argmin()),
        values.item(values.argmax()),
    )  # `min` is slower on few rows.
    return not (column.complete and _CODES.isdisjoint(ends))
