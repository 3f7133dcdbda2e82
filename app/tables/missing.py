"""Cells that stand for a missing value.

A missing mark, such as NA, is missing in any file. A declared value is one that the request lists
in `missing_values`. A sentinel, such as -999, is a number that only may stand for a missing value.
One that lies far from the rest is a doubt in a file, and otherwise gets a warning.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..errors import Notice, Problem, quoted
from ..parallel import block_rows, map_parts, spans
from .labels import NumberLabels, is_plain_number, relabelled, spell, standard_spelling, tidied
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

_SURVEY_SENTINELS = "-7 -8 -9 66 77 88 96 97 98 666 777 888 996 997 998 6666 7777 8888 9996 9997"
_LOGGER_SENTINELS = "99.9 99.99 99.999 999.25 999.9 999.99 999.999 9999.9 9999.99 9998 99998 999998"
_NEGATIVE_ONLY = "-0.99 -9.9 -9.99 -9.999"  # Without the sign, these are prices.
_RUNS_OF_NINES = [10**digits - 1 for digits in range(1, 13)]
_LISTED = f"{_SURVEY_SENTINELS} {_LOGGER_SENTINELS} {_NEGATIVE_ONLY}".split()
_AS_WRITTEN = np.array(_LISTED + _RUNS_OF_NINES, float)
# A sentinel that was stored in single precision is rounded differently.
_AS_STORED = np.append(_AS_WRITTEN, _AS_WRITTEN.astype(np.float32))
_SENTINELS = frozenset([*_AS_STORED.tolist(), *(-_AS_STORED[_AS_STORED > 0]).tolist()])
_CLEAR_RANGE = (-7, 66)  # A whole matrix within this range is not searched column by column.
_FEWEST_VARIED = 5  # With fewer distinct values, the rest may be the levels of a designed study.
_SEVERAL_TIMES = 3  # Beside so few values, a sentinel has two digits and is this much larger.
_TWO_NINES = 99  # A shorter sentinel that is not far from the rest is likelier a measurement.
_SAMPLE_ROWS = 200
_N_EXTREMES = 16  # So many distinct values at each end hold any sentinels, and enough of the rest.
_MOST_NOTICES = 10


def is_missing_mark(cell: str) -> bool:
    return cell in MISSING_MARKS or not cell.strip("*")


def without_missing_marks(
    column: Categories, spec: ColumnSpec, conventions: Conventions
) -> Categories:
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


def without_declared_labels(column: Categories, missing_values: Sequence[str] | None) -> Categories:
    if not missing_values:
        return column
    declared = set(map(standard_spelling, missing_values))
    labels = (None if standard_spelling(label) in declared else label for label in column.labels)
    has_stored_order = column.ordered and not isinstance(column.labels, NumberLabels)
    return relabelled(column, labels)._replace(ordered=has_stored_order)


def without_declared_numbers(column: Numbers, conventions: Conventions) -> Numbers:
    declared = []
    for text in conventions.missing_values or ():
        with_point = text.replace(conventions.decimal_mark or ".", ".")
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


class Sentinels(NamedTuple):
    """The values of a column that may stand for a missing value."""

    values: list[float]
    are_likely: bool
    """Whether the signs are strong enough for a doubt."""


def extremes(values: Floats) -> Floats:
    """A few of the values, in order, from which `find_sentinels` finds what it would find in all.

    They are distinct, except that the least comes twice if it recurs. The extremes of a column are
    those of its parts' extremes.
    """
    ends = [np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan)]
    distinct = np.unique(np.append(values[:_SAMPLE_ROWS], ends))
    distinct = distinct[~np.isnan(distinct)]
    # Further values only bring the rest nearer to a sentinel, so most columns need no full sort.
    if len(distinct) and _outlying(distinct.tolist(), least_recurs=True)[0]:
        distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) > 2 * _N_EXTREMES:
        distinct = np.append(distinct[:_N_EXTREMES], distinct[-_N_EXTREMES:])
    if ends[0] < 0 and ends[0] % 1 == 0 and np.count_nonzero(values == ends[0]) > 1:
        return np.append(ends[0], distinct)
    return distinct


def _outlying(distinct: list[float], *, least_recurs: bool) -> tuple[list[float], list[float]]:
    """The sentinels at either end of some ordered values that stand apart, and the other values."""
    start, stop = 0, len(distinct)  # The other values are `distinct[start:stop]`.
    if least_recurs and distinct[0] < 0 and distinct[0] % 1 == 0:
        start = 1
        while start < stop and distinct[0] > -10 and distinct[start] in range(-9, 0):
            start += 1  # Surveys number their reasons for no answer -1, -2, -3 and so on.
    while start < stop and distinct[start] in _SENTINELS:
        start += 1
    while start < stop and distinct[stop - 1] in _SENTINELS:
        stop -= 1
    while start < stop:  # A sentinel near the rest joins them, which may bring the next one near.
        low, high = distinct[start], distinct[stop - 1]
        is_lone_negative = start and distinct[start - 1] <= -_TWO_NINES and low >= 0
        if start and low - distinct[start - 1] <= high - low and not is_lone_negative:
            start -= 1
        elif stop < len(distinct) and distinct[stop] - high <= high - low:
            stop += 1
        else:
            break
    return distinct[:start] + distinct[stop:], distinct[start:stop]


def find_sentinels(extreme_values: Floats) -> Sentinels:
    distinct = np.unique(extreme_values).tolist()
    sentinels, rest = _outlying(distinct, least_recurs=len(distinct) < len(extreme_values))
    if not rest:
        return Sentinels([], are_likely=False)
    low, high = rest[0], rest[-1]
    far = [abs(value) for value in sentinels if max(low - value, value - high) > high - low]
    dwarfs_rest = max(far, default=0) >= max(10, _SEVERAL_TIMES * max(-low, high))
    if far and (len(rest) >= _FEWEST_VARIED or (len(rest) > 1 and dwarfs_rest)):
        return Sentinels(sentinels, are_likely=True)
    # The weaker signs count only for -99, 999 and longer sentinels.
    long = [value for value in sentinels if value <= -_TWO_NINES or value >= _TWO_NINES + 1]
    weak = [value for value in long if value in _SENTINELS]
    return Sentinels(weak, are_likely=False)


def sentinels_in(columns: Mapping[str, Column], n: int) -> dict[str, Sentinels]:
    """The sentinels in a whole table, by column. Quick tests first clear most of its columns."""
    to_search, is_cleared = {}, {}
    for name, column in columns.items():
        if n > 1 and isinstance(column, Numbers) and column.kind == "numeric":
            # The columns of a matrix are far quicker to search together.
            matrix = None if column.values.flags.contiguous else column.values.base
            if matrix is not None and id(matrix) not in is_cleared:
                is_cleared[id(matrix)] = _lies_between_sentinels(matrix.ravel("K"))
            if not is_cleared.get(id(matrix)):
                to_search[name] = column
    found = map_parts(_column_sentinels, list(to_search.values()), n * len(to_search))
    return {name: sentinels for name, sentinels in zip(to_search, found, strict=True) if sentinels}


def _lies_between_sentinels(values: Floats) -> bool:
    low, high = _CLEAR_RANGE
    runs = [values[rows] for rows in spans(len(values), block_rows(1))]
    return all(map_parts(lambda run: low < run.min() <= run.max() < high, runs, len(values)))


def _column_sentinels(column: Numbers) -> Sentinels | None:
    values = np.ascontiguousarray(column.values)
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    may_have_sentinel = low in _SENTINELS or high in _SENTINELS or (low < 0 and low % 1 == 0)
    return find_sentinels(extremes(values)) if may_have_sentinel else None


def sentinel_notices(
    columns: Mapping[str, Sentinels], conventions: Conventions, *, may_refuse: bool
) -> tuple[Notice, ...]:
    """A warning for each column with sentinels. In a file, likely ones are a doubt."""
    if not columns or conventions.missing_values == ():
        return ()
    findings = {}
    for name, sentinels in columns.items():
        if sentinels.values:
            shown = " and ".join(spell(round(sentinel, 3)) for sentinel in sentinels.values)
            findings[name] = f"Column {quoted(name)} holds {shown}, far from its other values."
    likely = [name for name in findings if columns[name].are_likely][:_MOST_NOTICES]
    advice = "List any code for a missing value in `missing_values`"
    if likely and may_refuse and conventions.origin in ("typed", "text"):
        detail = " ".join(findings[name] for name in likely)
        problem = Problem("missing_code", f"{detail} {advice}, or give [] to keep every number.")
        raise problem.settled_by("missing_values", column=likely[0])
    messages = list(findings.values())[:_MOST_NOTICES]
    return tuple(Notice("possible_missing_code", f"{text} {advice}.") for text in messages)
