"""The sums by which summary rows are judged, in a form that joins across the parts of a file.

A ledger has an entry for each of the first rows and for each marked row. Every run of rows between
those is a single entry, so a ledger stays small and no row is read twice.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Mask
from ..errors import Problem
from .marks import TOTAL

SINGLE_ROWS = 2_000
"""How many of the first rows have an entry each, so that a pivot table can be found among them."""

_MOST_ALIKE = 10_000  # A mark that more rows bear is a category, unless it plainly names a total.
_MOST_ENTRIES = 2_000_000  # This bounds the command line's memory.


class Ledger(NamedTuple):
    rows: Integers
    """The index of each entry's first row."""
    marks: Integers
    sums: Floats
    """`(n_entries, n_columns)`, for the used numeric columns."""
    counts: Floats
    """How many values each sum has."""
    too_common: int = 0
    """The marks that were taken off, since too many rows bear them."""

    def take(self, entries: Mask | Integers) -> "Ledger":
        return self._replace(
            rows=self.rows[entries],
            marks=self.marks[entries],
            sums=self.sums[entries],
            counts=self.counts[entries],
        )

    def joined(self, later: "Ledger") -> "Ledger":
        rows = np.append(self.rows, later.rows)
        if len(rows) > _MOST_ENTRIES:
            detail = "Too many rows are named as totals to check. Set `summary_rows` to keep."
            raise Problem("over_limit", detail)
        marks = np.append(self.marks, later.marks)
        starts, marks, too_common = _entries(marks, self.too_common | later.too_common)
        return Ledger(
            rows=rows[starts],
            marks=marks,
            sums=np.add.reduceat(np.vstack([self.sums, later.sums]), starts),
            counts=np.add.reduceat(np.vstack([self.counts, later.counts]), starts),
            too_common=too_common,
        )

    def bearing(self, marks: int) -> Mask:
        """Which entries are rows with any of these marks, and with a figure to judge them by."""
        return np.asarray((self.marks & marks != 0) & self.counts.any(axis=1))


def ledger_of(columns: Sequence[Floats], marks: Integers | None, n: int) -> Ledger:
    """The ledger of the first `n` rows of some numeric columns. `marks` has one entry a row."""
    starts, too_common = np.arange(min(n, SINGLE_ROWS + 1)), 0
    if marks is None:
        marks = np.zeros_like(starts)
    else:
        starts, marks, too_common = _entries(marks, too_common)
    sums, counts = np.empty((2, len(columns), len(starts)))
    for index, column in enumerate(columns):
        sums[index], counts[index] = np.add.reduceat(column[:n], starts), np.diff(starts, append=n)
        if np.isnan(sums[index]).any():
            is_filled = ~np.isnan(column[:n])
            sums[index] = np.add.reduceat(np.where(is_filled, column[:n], 0), starts)
            counts[index] = np.add.reduceat(is_filled, starts)
    return Ledger(rows=starts, marks=marks, sums=sums.T, counts=counts.T, too_common=too_common)


def _entries(marks: Integers, too_common: int) -> tuple[Integers, Integers, int]:
    """Where each entry starts, its marks, and the marks that are now too common to keep."""
    present = int(np.bitwise_or.reduce(marks)) & ~TOTAL
    for bit in (1 << position for position in range(present.bit_length())):
        if present & bit and np.count_nonzero(marks & bit) > _MOST_ALIKE:
            too_common |= bit
    marks = marks & ~too_common
    stands_alone = marks != 0
    stands_alone[:SINGLE_ROWS] = True
    starts = np.flatnonzero(stands_alone | np.append(True, stands_alone[:-1]))
    return starts, marks[starts], too_common
