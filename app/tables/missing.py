"""Cells that stand for a missing value: marks, `missing_values`, and codes such as -999."""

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
    | {"<NA>", "NaT", "\\N", "-nan"}  # pandas, database dumps, and C
    | {"#N/A", "#NV", "#N/D", "#N/B"}  # Excel, in several languages
)

GAP = (
    r"\.\.\.?|…|:(?: ?[a-z]{1,3})?|\.[a-z_]|#[^#a-z]{2,20}[!?]|#GETTING_DATA|#\u041d/Д|Err:[0-9]{3}"
)
"""Missing only among numbers: the marks of the World Bank, Eurostat, Stata and spreadsheets."""

is_gap = re.compile(GAP).fullmatch

_USUAL_CODES = (-99, -99.9, -99.99, 999, 9999, 99999, 999.9, 9999.9)
_CODES = frozenset(
    float(stored(signed))
    for code in _USUAL_CODES
    for signed in (code, -abs(code))
    for stored in (np.float64, np.float32)
)


def is_missing_mark(cell: str) -> bool:
    return cell in MISSING_MARKS or not cell.strip("*")


def without_marks(text: Categories, spec: ColumnSpec, conventions: Conventions) -> Categories:
    """A file's text, tidied, with its marks missing unless they are listed as levels."""
    labels = list(text.labels)
    joined = "\n".join(labels)
    is_tidy = joined.isascii() and list(map(str.strip, labels)) == labels and "\0" not in joined
    if not (is_tidy and MISSING_MARKS.isdisjoint(labels) and "*" not in joined):
        listed, cells = set(spec.levels), labels if is_tidy else map(tidied, labels)
        text = relabelled(
            text, (None if is_missing_mark(cell) and cell not in listed else cell for cell in cells)
        )
    return without_labels(text, conventions.missing_values)


def without_labels(column: Categories, declared: Sequence[str]) -> Categories:
    if not declared:
        return column
    marks = set(map(by_value, declared))
    labels = (None if by_value(label) in marks else label for label in column.labels)
    is_stored_order = column.ordered and not isinstance(column.labels, NumberLabels)
    return relabelled(column, labels)._replace(ordered=is_stored_order)


def without(column: Numbers, conventions: Conventions) -> Numbers:
    codes = []
    for text in conventions.missing_values:
        if column.kind == "date":
            with suppress(ValueError):
                codes.append(float((date.fromisoformat(text) - date(1970, 1, 1)).days))
        elif is_plain_number(number := text.replace(conventions.mark or ".", ".")):
            codes.append(float(number))
    if not codes:
        return column
    with np.errstate(over="ignore"):
        is_code = np.isin(column.values, np.array(codes, "f4" if column.is_single else "f8"))
    is_complete = column.complete and not is_code.any()
    return column._replace(values=np.where(is_code, np.nan, column.values), complete=is_complete)


class Extremes(NamedTuple):
    """The usual codes that a column holds, and the range of its other values."""

    low: float = math.inf
    high: float = -math.inf
    codes: frozenset[float] = frozenset()

    def joined(self, other: "Extremes") -> "Extremes":
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Extremes(low, high, self.codes | other.codes)


def extremes(columns: Mapping[str, Column]) -> dict[str, Extremes]:
    found = {}
    for name, column in columns.items():
        if isinstance(column, Numbers) and column.kind == "numeric":
            values, codes = np.ascontiguousarray(column.values), frozenset[float]()
            least, most = (np.minimum, np.maximum) if column.complete else (np.fmin, np.fmax)
            while len(values):
                ends = float(least.reduce(values)), float(most.reduce(values))
                if _CODES.isdisjoint(ends):
                    found[name] = Extremes(*ends, codes) if ends[0] <= ends[1] else Extremes()
                    break
                codes |= _CODES.intersection(ends)
                values = values[~np.isin(values, list(codes))]
                found[name] = Extremes(codes=codes)
    return found


def code_notices(columns: Mapping[str, Column], n: int) -> tuple[Notice, ...]:
    """The `notices` of the `extremes`, for the few columns that a quick look cannot clear."""
    if n < 2:
        return ()
    unclear, is_modest = {}, {}
    for name, column in columns.items():
        if isinstance(column, Numbers):
            # The columns of a matrix are far quicker to search together.
            matrix = None if column.values.flags.contiguous else column.values.base
            if matrix is not None and id(matrix) not in is_modest:
                is_modest[id(matrix)] = _is_modest(matrix.ravel("K"))
            if not is_modest.get(id(matrix)):
                unclear[name] = column
    verdicts = map_parts(_may_end_in_code, list(unclear.values()), n * len(unclear))
    return notices(extremes(dict(compress(unclear.items(), verdicts)))) if any(verdicts) else ()


def _is_modest(values: Floats) -> bool:
    runs = [values[run] for run in spans(len(values), block_rows(1))]
    return all(map_parts(lambda run: -99 < run.min() <= run.max() < 999, runs, len(values)))


def _may_end_in_code(column: Numbers) -> bool:
    values = np.ascontiguousarray(column.values)
    ends = values.item(values.argmin()), values.item(values.argmax())
    return not (column.complete and _CODES.isdisjoint(ends))


def notices(columns: Mapping[str, Extremes]) -> tuple[Notice, ...]:
    """A code is far if it lies more than their range from the others, or alone is negative."""
    suspects = [
        (name, code)
        for name, (low, high, codes) in columns.items()
        for code in sorted(codes)
        if low <= high and (max(low - code, code - high) > high - low or code < 0 <= low)
    ]
    return tuple(
        Notice(
            "possible_missing_code",
            f"Column {quoted(name)} holds {spell(round(code, 2))}, far from its other values. It "
            "is used as a number. If it stands for a missing value, list it in `missing_values`.",
        )
        for name, code in suspects[:10]
    )
