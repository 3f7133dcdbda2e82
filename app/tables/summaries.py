"""Rows that summarise others. They are left out on proof, asked about in doubt, and otherwise data.

A row with a mark (`marks.py`) may be a summary. The proof is that the totals add up to a whole
multiple of the other rows, or that each mean is that of the rows above it, in figures long enough
to rule out chance. A figure's `odds` measure that length: its size over the precision with which it
agrees, so 45 has odds of 45, and 90.5 beside a true 90.4 has about 450. Columns multiply.

Any mark may also be on ordinary rows, as a blank label often is, so each choice of marks is tried.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Mask
from ..errors import Problem
from .marks import BLANK, LOOSE_TOTAL, MEAN, STATISTIC, TOTAL, in_column
from .table import Locator, SummaryRows

FIRST_ROWS = 2_000
"""How many rows a ledger keeps singly, to show a column's digits and to find a pivot table."""
NO_ROWS = np.zeros(0, np.intp)

_MOST_ALIKE = 10_000  # A mark that more rows bear is a category, unless it plainly names a total.
_MOST_ENTRIES = 2_000_000  # This bounds the command line's memory.
_PROOF_ODDS, _DOUBT_ODDS = 10_000, 1_000
_TWO_DIGITS = 10  # Single digits beside a blank label add up too often to ask about.
_PLAIN_LABEL_ODDS = 20  # The word Total is itself evidence.
_FINER_DIGITS_ODDS = 100  # So is a mean with more decimals than any of its rows.
_ROWS_PER_TOTAL = 1.5  # Totals that cover fewer on average are as large as ordinary rows.
_MOST_LAYERS = 15  # A cube of four groupings has so many layers of totals.
_MOST_PIVOT_LAYERS = 3
_MOST_ROUNDING = 0.02  # Rounding explains no more than this share of a total.
_SINGLE_PRECISION = 1e-7
_ROWS_FOR_DIGITS = 100


class Ledger(NamedTuple):
    """Rows in order, in which each run of unmarked rows past the first ones is a single entry.

    The ledgers of a file's parts join into that of the file, so no row is read twice.
    """

    rows: Integers
    """The index of each entry's first row."""
    marks: Integers
    sums: Floats
    """`(n_entries, n_columns)`, for the used numeric columns."""
    counts: Floats
    """How many values each sum has."""
    common: int = 0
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
        starts, marks, common = _entries(marks, self.common | later.common)
        return Ledger(
            rows=rows[starts],
            marks=marks,
            sums=np.add.reduceat(np.vstack([self.sums, later.sums]), starts),
            counts=np.add.reduceat(np.vstack([self.counts, later.counts]), starts),
            common=common,
        )

    def bearing(self, marks: int) -> Mask:
        """Which entries are rows with any of these marks, and with a figure to judge them by."""
        return np.asarray((self.marks & marks != 0) & self.counts.any(axis=1))


def ledger_of(columns: Sequence[Floats], marks: Integers | None, n: int) -> Ledger:
    """The ledger of the first `n` rows of some numeric columns."""
    starts, common = np.arange(min(n, FIRST_ROWS + 1)), 0
    if marks is None:
        marks = np.zeros_like(starts)
    else:
        starts, marks, common = _entries(marks, common)
    sums, counts = np.empty((2, len(columns), len(starts)))
    for index, column in enumerate(columns):
        sums[index], counts[index] = np.add.reduceat(column[:n], starts), np.diff(starts, append=n)
        if np.isnan(sums[index]).any():
            is_filled = ~np.isnan(column[:n])
            sums[index] = np.add.reduceat(np.where(is_filled, column[:n], 0), starts)
            counts[index] = np.add.reduceat(is_filled, starts)
    return Ledger(rows=starts, marks=marks, sums=sums.T, counts=counts.T, common=common)


def _entries(marks: Integers, common: int) -> tuple[Integers, Integers, int]:
    """Where each entry starts, its marks, and the marks that are now too common to keep."""
    present = int(np.bitwise_or.reduce(marks)) & ~TOTAL
    for bit in (1 << position for position in range(present.bit_length())):
        if present & bit and np.count_nonzero(marks & bit) > _MOST_ALIKE:
            common |= bit
    marks = marks & ~common
    is_single = marks != 0
    is_single[:FIRST_ROWS] = True
    starts = np.flatnonzero(is_single | np.append(True, is_single[:-1]))
    return starts, marks[starts], common


class Verdict(NamedTuple):
    """The indices of the rows that are proven to be summaries, and of those in doubt."""

    proven: Integers = NO_ROWS
    doubtful: Integers = NO_ROWS
    is_partial: bool = False
    """Whether a pivot table has further totals, which could not be found."""

    def is_open(self, option: SummaryRows | None) -> bool:
        """Whether the request leaves a doubt unsettled."""
        return len(self.doubtful) > 0 and (option != "drop" or self.is_partial)

    def left_out(self) -> Integers:
        return np.union1d(self.proven, self.doubtful)

    def doubt(self, locate: Locator) -> Problem:
        first, n_more = locate(int(self.doubtful[0])), len(self.doubtful) - 1
        detail = f"The row on {first} may be a total or another summary of other rows"
        if n_more:
            detail += f", and so may {n_more:,} more, as far as {locate(int(self.doubtful[-1]))}"
        advice = "Set `summary_rows` to drop to leave such rows out, or to keep if they are data."
        if self.is_partial:
            advice = "Not all can be found, so remove them, or set `summary_rows` to keep."
        return Problem("summary_rows", f"{detail}. {advice}").settled_by("summary_rows")


@np.errstate(all="ignore")
def judge(ledger: Ledger) -> Verdict:
    proven, doubtful = NO_ROWS, NO_ROWS
    while ledger.marks.any():  # Once some summaries are out, others may add up.
        is_summary, is_proven = _summaries(ledger)
        if not is_proven:
            doubtful = ledger.rows[is_summary]
            ledger = ledger.take(~is_summary)
            break
        proven = np.union1d(proven, ledger.rows[is_summary])
        ledger = ledger.take(~is_summary)
    headings, is_partial = _pivot_headings(ledger)
    return Verdict(proven, np.union1d(doubtful, headings), is_partial)


class _Agreement(NamedTuple):
    """How well some rows agree with the others."""

    odds: float
    """The odds of all their figures, or 0 if any disagrees."""
    column_odds: float = 0
    """The odds of the best column alone, since a ratio or a year never adds up."""


def _summaries(ledger: Ledger) -> tuple[Mask, bool]:
    """The entries that are proven to be summaries, and True, or else those in doubt, and False."""
    is_plain = ledger.bearing(TOTAL)
    best, best_rank = np.zeros_like(is_plain), (0.0, 0, 0)
    suspects = best
    for is_total, is_mean, is_beside in _choices(ledger):
        is_chosen = is_total | is_mean | is_beside
        totals = _as_totals(ledger, is_total, ~is_chosen) if is_total.any() else _Agreement(1)
        means = _Agreement(1)
        if is_mean.any() and totals.odds:
            means = _as_means(ledger, is_mean, ~is_chosen)
        odds = totals.odds * means.odds
        if is_total.any() and is_plain[is_total].all():
            odds *= _PLAIN_LABEL_ODDS
        # A row of zeros changes no sum, so a tie goes to the fewest totals.
        rank = (odds, -is_total.sum(), is_beside.sum())
        is_named = (ledger.marks[is_chosen] & (TOTAL | LOOSE_TOTAL | MEAN)).any()
        if odds >= (1 if is_named else _TWO_DIGITS) and rank > best_rank:
            best, best_rank = is_chosen, rank
        is_likely = max(totals.column_odds, means.column_odds) >= _DOUBT_ODDS
        if is_likely and is_chosen.sum() > suspects.sum():
            suspects = is_chosen
    if best_rank[0] >= _PROOF_ODDS:
        return best, True
    if best.any() or suspects.any():
        return max(best, suspects, key=np.count_nonzero) | is_plain, False
    return _unproven(ledger), False


def _choices(ledger: Ledger) -> Iterator[tuple[Mask, Mask, Mask]]:
    """Each way to take marked rows for totals, for means, and for the statistics beside those."""
    present = int(np.bitwise_or.reduce(ledger.marks))
    blanks = [in_column(BLANK, index) for index in range(8)]
    options = [(0, mark) for mark in (TOTAL, LOOSE_TOTAL, MEAN, *blanks) if present & mark]
    has_figure = ledger.counts.any(axis=1)
    for choice in map(sum, product(*options)):
        is_chosen = (ledger.marks & choice != 0) & has_figure
        if is_chosen.any():
            for is_beside in _statistics_beside(ledger, is_chosen, choice):
                is_mean = is_chosen & (ledger.marks & choice & MEAN != 0) & ~is_beside
                yield is_chosen & ~is_mean & ~is_beside, is_mean, is_beside


def _statistics_beside(ledger: Ledger, is_chosen: Mask, choice: int) -> list[Mask]:
    """The runs of rows such as SD next to the chosen rows: none, those below, above, and both."""
    is_statistic = (ledger.marks & STATISTIC != 0) & (ledger.marks & choice & MEAN == 0)
    none = np.zeros_like(is_statistic)
    if not (is_statistic.any() and choice & ~BLANK):
        return [none]
    # Each statistic looks for the nearest entry that is none. Past either end, that is not chosen.
    others = np.flatnonzero(~is_statistic)
    is_anchor = np.append(is_chosen[others], False)
    following = others.searchsorted(np.arange(len(none)))
    below, above = is_statistic & is_anchor[following - 1], is_statistic & is_anchor[following]
    return [none, *(runs for runs in (below, above, below | above) if runs.any())]


def _unproven(ledger: Ledger) -> Mask:
    """The rows that agree in no choice of marks, and are still too like summaries to be data."""
    is_suspect = ledger.bearing(TOTAL)
    for index in range(8):
        is_mean = ledger.bearing(in_column(MEAN, index))
        if is_mean.any() and ledger.bearing(in_column(STATISTIC, index)).any():
            is_suspect |= is_mean
    is_marked = ledger.bearing(~STATISTIC)
    if is_marked.any():
        if _as_means(ledger, is_marked, ~is_marked).odds >= _PROOF_ODDS:
            return is_marked  # A pivot table of means names them Total or All.
        # One row may be the sum of all the others, though ordinary rows have its mark too.
        figures = ledger.sums[is_marked]
        for others in (ledger.sums.sum(axis=0) - figures, ledger.sums[~is_marked].sum(axis=0)):
            odds = _odds(figures, abs(figures - others), _finest_units(ledger.sums))
            is_sum = (odds * _one_sidedness(ledger.sums) >= _DOUBT_ODDS).any(axis=1)
            is_suspect[is_marked] |= is_sum
    return is_suspect | _statistics_beside(ledger, is_suspect, MEAN)[-1]


def _as_totals(ledger: Ledger, is_total: Mask, is_data: Mask) -> _Agreement:
    """Whether the totals add up to a whole multiple of the data, in each column that they fill."""
    total, n_totals = is_total @ ledger.sums, is_total @ ledger.counts
    data, n_rows = is_data @ ledger.sums, is_data @ ledger.counts
    layers = np.nan_to_num(total / data).round().clip(1, n_totals.clip(1, _MOST_LAYERS))
    misses = abs(total - layers * data)
    is_near = misses <= _MOST_ROUNDING * abs(total) + _SINGLE_PRECISION * abs(ledger.sums[0])
    is_telling = is_near & (total != 0) & (layers * n_rows >= _ROWS_PER_TOTAL * n_totals)
    if not is_telling.any():
        return _Agreement(0)
    figures, rows = ledger.sums[is_total], ledger.sums[:FIRST_ROWS][is_data[:FIRST_ROWS]]
    unit = _finest_units(rows)
    # Roundings are independent, so their squares add. A whole unit is over three sd of one.
    slack = np.sqrt((_units(figures) ** 2).sum(axis=0) + n_rows * (layers * unit) ** 2)
    agrees = (is_near & (misses <= slack + _SINGLE_PRECISION * abs(total))) | (n_totals == 0)
    sizes = np.minimum(abs(figures).max(axis=0), abs(data)) * _one_sidedness(rows)
    odds = np.where(agrees & is_telling, _odds(sizes, misses, unit), 1)
    return _Agreement(odds.prod() if agrees.all() else 0, odds.max())


def _as_means(ledger: Ledger, is_mean: Mask, is_data: Mask) -> _Agreement:
    """Whether each mean is that of the run of data above it, or of all the data."""
    rows = ledger.take(np.flatnonzero(is_data[:FIRST_ROWS]))
    if len(rows.rows) < 2:
        return _Agreement(0)
    run_of_entry = np.cumsum(is_data & ~np.append(False, is_data[:-1]))
    starts = np.flatnonzero(np.diff(run_of_entry, prepend=-1))
    run_of_mean = run_of_entry[is_mean] - run_of_entry[0]
    sums = np.add.reduceat(ledger.sums * is_data[:, None], starts)
    counts = np.add.reduceat(ledger.counts * is_data[:, None], starts)
    figures, is_empty = ledger.sums[is_mean], ledger.counts[is_mean] == 0
    run_misses = abs(figures - (sums / counts)[run_of_mean])
    misses = np.fmin(run_misses, abs(figures - sums.sum(axis=0) / counts.sum(axis=0)))
    is_copy = (misses == run_misses) & (counts[run_of_mean] < 2)

    # Ordinary rows lie near their mean, so its size is measured by their range.
    values = np.where(rows.counts == 1, rows.sums, np.nan)
    spread = np.nan_to_num(np.fmax.reduce(values) - np.fmin.reduce(values))
    unit, figure_units = _finest_units(rows.sums), _units(figures)
    rounding_of_rows = np.minimum(unit / 2, _MOST_ROUNDING * spread)
    agrees = misses <= figure_units / 2 + rounding_of_rows + _SINGLE_PRECISION * abs(figures)
    is_telling = agrees & ~is_empty & ~is_copy
    odds = _odds(spread, misses, np.minimum(unit, np.where(figures == 0, unit, figure_units)))
    odds = np.where((figures != 0) & (figure_units < unit / 2), odds * _FINER_DIGITS_ODDS, odds)
    odds = np.where(is_telling, odds, 1)
    # A level such as Average may have one score throughout, so rows do not multiply their odds.
    all_agree = (agrees | is_empty).all() and is_telling.any()
    return _Agreement(odds.prod(axis=1).max() if all_agree else 0, np.median(odds, axis=0).max())


def _pivot_headings(ledger: Ledger) -> tuple[Integers, bool]:
    """The rows that each sum the group below them, from the first row on, and whether more may."""
    values = ledger.sums[:FIRST_ROWS]
    if len(values) < 3 or not (abs(values[0]) > abs(values[1:3])).all(axis=0).any():
        return NO_ROWS, False
    headings: list[int] = []
    start, columns, odds = 0, np.ones(values.shape[1], bool), 1.0
    while start < len(values) - 1:
        heading, below = values[start], values[start + 1 :]
        sums, lengths = below.cumsum(axis=0), np.arange(1, len(below) + 1)[:, None]
        layers = (sums / heading).round().clip(1, _MOST_PIVOT_LAYERS)  # Groups may be nested.
        misses = abs(sums - layers * heading)
        is_near = (misses <= _MOST_ROUNDING * abs(heading)) | (sums == heading)
        is_near &= lengths >= (2 * layers - 1 if headings else 2 * layers)
        if not is_near.any():
            break
        if not headings:
            unit = _finest_units(values)
        agrees = (is_near & (misses <= unit * np.sqrt(lengths + 1))) | (sums == 0) & (heading == 0)
        sizes = heading * abs(sums) / abs(below).cumsum(axis=0)
        column_odds = np.where(agrees, _odds(sizes, misses, unit), 1)
        group_odds = column_odds.prod(axis=1)
        if headings:
            group_odds *= agrees[:, columns].all(axis=1)
        last = len(group_odds) - 1 - int(group_odds[::-1].argmax())
        if not headings:  # A ratio never adds up, so the first group shows which columns do.
            columns, best_column_odds = agrees[last], column_odds[last].max()
            if not columns.all() and best_column_odds < _DOUBT_ODDS:
                break
        if not group_odds[last]:
            break
        headings.append(start)
        odds *= group_odds[last] if last else 1
        is_nested = layers[last, column_odds[last].argmax()] > 1
        start += 1 if is_nested else last + 2
    is_whole = start >= len(ledger.rows)
    if odds < (_DOUBT_ODDS if is_whole else _PROOF_ODDS) or not (
        is_whole or columns.all() or len(headings) > 1
    ):
        return NO_ROWS, False
    return ledger.rows[headings], len(headings) > 1 and not is_whole


def _odds(sizes: Floats, misses: Floats, units: Floats) -> Floats:
    return np.asarray(np.fmax(abs(sizes) / np.maximum(units, 2 * misses), 1))


def _one_sidedness(values: Floats) -> Floats:
    """The share of each column's sum that does not cancel. Sums of both signs meet by chance."""
    return np.asarray(np.nan_to_num(abs(values.sum(axis=0)) / abs(values).sum(axis=0)))


def _units(figures: Floats) -> Floats:
    """The place of each figure's last digit, from 1 down to single precision."""
    units = _SINGLE_PRECISION * abs(figures)
    for decimals in range(9, -1, -1):
        is_round = abs(figures.round(decimals) - figures) <= _SINGLE_PRECISION * abs(figures)
        units[is_round] = 10.0**-decimals
    return np.where(figures == 0, 0, units)


def _finest_units(values: Floats) -> Floats:
    """The place of the last digit that each column uses at its top, as 100 in 200 and 500."""
    first = values[:_ROWS_FOR_DIGITS]
    units = np.where(first == 0, np.inf, _units(first)).min(axis=0, initial=1)
    steps = np.gcd.reduce(first.clip(-(2**53), 2**53).astype(np.int64), axis=0)
    return np.asarray(np.where(units == 1, np.maximum(steps, 1), units))
