"""Rows that summarise others. They are left out on proof, asked about in doubt, and otherwise data.

A row with a mark (`marks.py`) may be a summary. The proof is that the totals add up to a whole
multiple of the other rows, or that each mean is that of the rows above it, in figures long enough
to rule out chance. A figure's `odds` measure that length: its size over the precision with which it
agrees, so 45 has odds of 45, and 90.5 beside a true 90.4 has about 450. Columns multiply.

Any mark may also be on ordinary rows, as a blank label often is, so each choice of marks is tried.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Mask
from ..errors import Problem, counted
from .ledger import SINGLE_ROWS, Ledger
from .marks import (
    BLANK,
    LOOSE_TOTAL,
    MEAN,
    N_LABEL_COLUMNS,
    STATISTIC,
    TOTAL,
    TOTAL_OR_MEAN,
    in_column,
    statistics_with,
)
from .table import LARGEST_EXACT_INTEGER, Locator, SummaryRows

NO_ROWS = np.zeros(0, np.intp)

_PROOF_ODDS, _DOUBT_ODDS = 10_000, 1_000  # Four digits that agree are proof, and three a doubt.
_TWO_DIGITS = 10  # Single digits add up too often to ask about, unless a label names a total.
_PLAIN_LABEL_ODDS = 20  # The word Total is itself evidence.
_FINER_DIGITS_ODDS = 100  # So is a mean with more decimals than any of its rows.
_MINORITY_ODDS = 10  # Toward a doubt, so is a minority of rows that outweighs the rest.
_ROWS_PER_TOTAL = 1.5  # Totals that cover fewer on average are as large as ordinary rows.
_MOST_MULTIPLE = 15  # The totals of a cube of four groupings count each row so many times.
_MOST_NESTING = 3  # So many levels of headings are sought in a pivot table.
_MOST_ROUNDING = 0.02  # Rounding explains no more than this share of a total.
_SINGLE_PRECISION = 1e-7
_SAMPLE_ROWS = 200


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
        detail = f"The figures on {first} may be a total or another summary of other rows"
        if n_more:
            last = locate(int(self.doubtful[-1]))
            detail += f", and so may {counted(n_more, 'more row')}, as far as {last}"
        advice = "Set `summary_rows` to drop to leave such rows out, or to keep if they are data."
        if self.is_partial:
            advice = "Not all can be found, so remove them, or set `summary_rows` to keep."
        return Problem("summary_rows", f"{detail}. {advice}").settled_by("summary_rows")


class _Ordinary(NamedTuple):
    """What the ordinary figures of each column are like, as the first rows show."""

    resolution: Floats
    """The place of their last digit, as 0.1 for 4.5 and 100 for 200 and 500."""
    spread: Floats
    net_share: Floats
    """The share of their sum that does not cancel. Sums of both signs meet by chance."""


class _Agreement(NamedTuple):
    """How well some rows agree with the others."""

    odds: float
    """The odds of all their figures, or 0 if any disagrees."""
    column_odds: float = 0
    """The odds of the best column alone, since a ratio or a year never adds up."""


@np.errstate(all="ignore")
def judge(ledger: Ledger) -> Verdict:
    proven, doubtful = NO_ROWS, NO_ROWS
    is_proven = True
    while is_proven and (ledger.marks & ~STATISTIC).any():  # Once some are out, others may add up.
        is_summary, is_proven = _best_choice(ledger, _ordinary(ledger))
        if is_proven:
            proven = np.union1d(proven, ledger.rows[is_summary])
        else:
            doubtful = ledger.rows[is_summary]
        ledger = ledger.take(~is_summary)
    headings, is_partial = _pivot_headings(ledger)
    return Verdict(proven, np.union1d(doubtful, headings), is_partial)


def _ordinary(ledger: Ledger) -> _Ordinary:
    is_sampled = ledger.marks[:_SAMPLE_ROWS] & ~BLANK == 0
    if is_sampled.sum() < 2:  # Nearly every label has a mark, so the marked rows must do.
        is_sampled[:] = True
    first = ledger.take(np.flatnonzero(is_sampled))
    filled = np.where(first.counts == 1, first.sums, np.nan)
    values = np.nan_to_num(filled)
    resolution = np.where(values == 0, 1, _resolutions(values)).min(axis=0)
    integers = values.clip(-LARGEST_EXACT_INTEGER, LARGEST_EXACT_INTEGER).astype(np.int64)
    return _Ordinary(
        resolution=np.where(resolution == 1, np.gcd.reduce(integers).clip(min=1), resolution),
        spread=np.nan_to_num(np.fmax.reduce(filled) - np.fmin.reduce(filled)),
        net_share=np.nan_to_num(abs(values.sum(axis=0)) / abs(values).sum(axis=0), nan=1),
    )


def _best_choice(ledger: Ledger, ordinary: _Ordinary) -> tuple[Mask, bool]:
    """The entries that are proven to be summaries, and True, or else those in doubt, and False."""
    is_named_total = ledger.bearing(TOTAL)
    best, best_rank = np.zeros_like(is_named_total), (0.0, 0, 0)
    is_suspect = np.zeros_like(is_named_total)
    for is_total, is_mean, is_beside in _choices(ledger):
        is_chosen = is_total | is_mean | is_beside
        totals = means = _Agreement(1)
        if is_total.any():
            totals = _as_totals(ledger, is_total, ~is_chosen, ordinary)
        if is_mean.any() and totals.odds:
            means = _as_means(ledger, is_mean, ~is_chosen, ordinary)
        odds = totals.odds * means.odds
        if odds and is_total.any() and is_named_total[is_total].all():
            odds *= _PLAIN_LABEL_ODDS
        # A row of zeros changes no sum, so a tie goes to the fewest totals.
        rank = (odds, -is_total.sum(), is_beside.sum())
        if rank > best_rank:
            best, best_rank = is_chosen, rank
        # Odds of 1 are no agreement at all: any 0 or 1 is the rounded mean of some others.
        is_named = (ledger.marks[is_chosen] & TOTAL_OR_MEAN).any()
        agrees = odds > 1 if is_named else odds >= _TWO_DIGITS
        partly_agrees = max(totals.column_odds, means.column_odds) >= _DOUBT_ODDS
        if (agrees or partly_agrees) and is_chosen.sum() > is_suspect.sum():
            is_suspect = is_chosen
    if best_rank[0] >= _PROOF_ODDS:
        return best, True
    if not is_suspect.any():
        is_suspect = _suspects_without_agreement(ledger, ordinary)
    is_suspect |= is_named_total
    is_suspect[1:] |= is_suspect[:-1] & ledger.bearing(MEAN)[1:]  # A mean may follow its total.
    return is_suspect | _statistics_beside(ledger, is_suspect)[-1], False


def _choices(ledger: Ledger) -> Iterator[tuple[Mask, Mask, Mask]]:
    """Each way to take marked rows for totals, for means, and for the statistics beside those."""
    present = int(np.bitwise_or.reduce(ledger.marks))
    blanks = [in_column(BLANK, index) for index in range(N_LABEL_COLUMNS)]
    options = [(0, mark) for mark in (TOTAL, LOOSE_TOTAL, MEAN, *blanks) if present & mark]
    has_figure = ledger.counts.any(axis=1)
    for choice in map(sum, product(*options)):
        is_chosen = (ledger.marks & choice != 0) & has_figure
        if is_chosen.any():
            is_mean = is_chosen & (ledger.marks & choice & MEAN != 0)
            for is_beside in _statistics_beside(ledger, is_chosen):
                yield is_chosen & ~is_mean & ~is_beside, is_mean & ~is_beside, is_beside


def _statistics_beside(ledger: Ledger, is_chosen: Mask) -> list[Mask]:
    """Each way to take the rows such as SD beside the chosen rows, from none of them to all."""
    names = int(np.bitwise_or.reduce(ledger.marks[is_chosen])) & TOTAL_OR_MEAN
    is_statistic = ledger.marks & statistics_with(names) != 0
    if not is_statistic.any():
        return [is_statistic]
    # Each statistic looks for the nearest entry that is none. Past either end, that is not chosen.
    others = np.flatnonzero(~is_statistic)
    is_anchor = np.append(is_chosen[others], False)
    following = others.searchsorted(np.arange(len(is_chosen)))
    below, above = is_statistic & is_anchor[following - 1], is_statistic & is_anchor[following]
    ways = [runs for runs in (below, above, below | above) if runs.any()]
    return [np.zeros_like(is_statistic), *ways]


def _suspects_without_agreement(ledger: Ledger, ordinary: _Ordinary) -> Mask:
    """The rows that agree in no choice of marks, and are still too like summaries to be data."""
    is_marked = ledger.bearing(TOTAL_OR_MEAN | BLANK)
    if not is_marked.any():
        return is_marked
    if _as_means(ledger, is_marked, ~is_marked, ordinary).odds >= _PROOF_ODDS:
        return is_marked  # A pivot table of means names them Total or All.
    means = int(np.bitwise_or.reduce(ledger.marks)) & MEAN
    is_suspect = ledger.bearing(statistics_with(means))
    if is_suspect.any():
        is_suspect |= ledger.bearing(MEAN)
    # The largest may be the sum of all the others, though ordinary rows have its mark too.
    figures = ledger.sums[is_marked]
    may_be_sum = (abs(figures) == abs(figures).max(axis=0)) & (~is_marked @ ledger.counts >= 2)
    for others in (ledger.sums.sum(axis=0) - figures, ~is_marked @ ledger.sums):
        odds = _odds(figures * ordinary.net_share, abs(figures - others), ordinary.resolution)
        is_suspect[is_marked] |= ((odds >= _DOUBT_ODDS) & may_be_sum).any(axis=1)
    return is_suspect


def _as_totals(ledger: Ledger, is_total: Mask, is_data: Mask, ordinary: _Ordinary) -> _Agreement:
    """Whether the totals add up to a whole multiple of the data, in each column that they fill."""
    total, n_totals = is_total @ ledger.sums, is_total @ ledger.counts
    data, n_rows = is_data @ ledger.sums, is_data @ ledger.counts
    multiple = np.nan_to_num(total / data).round().clip(1, n_totals.clip(1, _MOST_MULTIPLE))
    gaps = abs(total - multiple * data)
    is_near = gaps <= _MOST_ROUNDING * abs(total) + _SINGLE_PRECISION * ordinary.spread
    is_evidence = is_near & (total != 0) & (multiple * n_rows >= _ROWS_PER_TOTAL * n_totals)
    if not is_evidence.any():
        return _Agreement(0)
    figures = ledger.sums[is_total]
    # Roundings are independent, so their squares add. Each is allowed a whole digit, or 3.5 sd.
    of_totals = (_resolutions(figures) ** 2).sum(axis=0)
    tolerance = np.sqrt(of_totals + n_rows * (multiple * ordinary.resolution) ** 2)
    agrees = (is_near & (gaps <= tolerance + _SINGLE_PRECISION * abs(total))) | (n_totals == 0)
    sizes = np.minimum(abs(figures).max(axis=0), abs(data)) * ordinary.net_share
    is_evidence &= agrees
    odds = np.where(is_evidence, _odds(sizes, gaps, ordinary.resolution), 1)
    column_odds = np.where(n_totals <= n_rows, odds * _MINORITY_ODDS, odds).max()
    return _Agreement(odds.prod() if agrees.all() and is_evidence.any() else 0, column_odds)


def _as_means(ledger: Ledger, is_mean: Mask, is_data: Mask, ordinary: _Ordinary) -> _Agreement:
    """Whether each mean is that of the run of data above it, or of all the data."""
    starts_run = is_data & ~np.append(False, is_data[:-1])
    starts_run[0] = True
    run_of_mean, starts = starts_run.cumsum()[is_mean] - 1, np.flatnonzero(starts_run)
    sums = np.add.reduceat(ledger.sums * is_data[:, None], starts)
    counts = np.add.reduceat(ledger.counts * is_data[:, None], starts)
    figures, is_empty = ledger.sums[is_mean], ledger.counts[is_mean] == 0
    run_gaps = abs(figures - (sums / counts)[run_of_mean])
    gaps = np.fmin(run_gaps, abs(figures - sums.sum(axis=0) / counts.sum(axis=0)))
    is_copy = (gaps == run_gaps) & (counts[run_of_mean] < 2)  # It only repeats the row above.

    resolutions = np.where(figures == 0, ordinary.resolution, _resolutions(figures))
    rounding_of_rows = np.minimum(ordinary.resolution / 2, _MOST_ROUNDING * ordinary.spread)
    agrees = gaps <= resolutions / 2 + rounding_of_rows + _SINGLE_PRECISION * abs(figures)
    is_evidence = agrees & ~is_empty & ~is_copy
    # Ordinary rows lie near their mean, so its size is measured by their spread.
    odds = _odds(ordinary.spread, gaps, np.minimum(resolutions, ordinary.resolution))
    odds[(resolutions < ordinary.resolution / 2) & (gaps <= resolutions)] *= _FINER_DIGITS_ODDS
    odds[~is_evidence] = 1
    # A level such as Average may have one score throughout, so rows do not multiply their odds.
    all_agree = (agrees | is_empty).all() and is_evidence.any()
    return _Agreement(odds.prod(axis=1).max() if all_agree else 0, np.median(odds, axis=0).max())


class _Group(NamedTuple):
    """The rows below a heading of a pivot table, whose sum it is."""

    next_heading: int
    """How many rows further down the next heading is. That is 1 if groups are nested."""
    column_odds: Floats
    """The heading's odds in each column, or 0 where it does not agree."""


def _pivot_headings(ledger: Ledger) -> tuple[Integers, bool]:
    """The rows that each sum the group below them, from the first row on, and whether more may."""
    values = ledger.sums[:SINGLE_ROWS]
    # A heading is larger than the next two rows in some column.
    if len(values) < 3 or not (abs(values[0]) > abs(values[1:3])).all(axis=0).any():
        return NO_ROWS, False
    group = _group_below(ledger, 0, np.zeros(values.shape[1], bool))
    if group is None:
        return NO_ROWS, False
    columns = group.column_odds > 0  # A ratio never adds up, so the first group shows which do.
    if not columns.all() and group.column_odds.max() < _TWO_DIGITS:
        return NO_ROWS, False
    headings, start, odds = [], 0, 1.0
    while group is not None:
        headings.append(start)
        start, odds = start + group.next_heading, odds * group.column_odds[columns].prod()
        group = _group_below(ledger, start, columns) if start < len(values) - 1 else None
    reaches_end, are_several = start == len(ledger.rows), len(headings) > 1
    is_likely = odds >= (_DOUBT_ODDS if reaches_end else _PROOF_ODDS)
    if is_likely and (reaches_end or are_several or columns.all()):
        return ledger.rows[headings], are_several and not reaches_end
    return NO_ROWS, False


def _group_below(ledger: Ledger, start: int, columns: Mask) -> _Group | None:
    """The run of rows that best adds up to the row at `start`, in `columns` at least."""
    heading, below = ledger.sums[start], ledger.sums[start + 1 : SINGLE_ROWS]
    sums, lengths = below.cumsum(axis=0), np.arange(1, len(below) + 1)[:, None]
    # Each level of headings nested below counts the rows once more.
    multiple = np.where(heading == 0, 1, (sums / heading).round().clip(1, _MOST_NESTING))
    gaps = abs(sums - multiple * heading)
    # Only a later group may be a single row, which is then no evidence.
    shortest = multiple if start else 2 * multiple
    agrees = (gaps <= _MOST_ROUNDING * abs(heading)) & (lengths >= shortest)
    if not agrees.any():
        return None
    resolution = _ordinary(ledger).resolution
    agrees &= gaps <= resolution * np.sqrt(lengths + 1)
    sizes = heading * abs(sums) / abs(below).cumsum(axis=0)
    odds = np.where(agrees & (lengths > multiple), _odds(sizes, gaps, resolution), 1)
    ends = np.flatnonzero(agrees[:, columns].all(axis=1) & agrees.any(axis=1))[::-1]
    if not len(ends):
        return None
    end = int(ends[odds[ends].prod(axis=1).argmax()])  # A tie takes in any rows of zeros.
    is_nested = multiple[end, (odds[end] * agrees[end]).argmax()] > 1
    return _Group(1 if is_nested else end + 2, np.where(agrees[end], odds[end], 0))


def _odds(sizes: Floats, gaps: Floats, resolutions: Floats) -> Floats:
    """Roughly the odds against figures of these sizes agreeing so closely by chance."""
    return np.asarray(np.fmax(abs(sizes) / np.maximum(resolutions, 2 * gaps), 1))


def _resolutions(figures: Floats) -> Floats:
    """The place of each figure's last digit, from 1 down to single precision."""
    resolutions = _SINGLE_PRECISION * abs(figures)
    for decimals in range(9, -1, -1):
        is_round = abs(figures.round(decimals) - figures) <= _SINGLE_PRECISION * abs(figures)
        resolutions[is_round] = 10.0**-decimals
    return np.where(figures == 0, 0, resolutions)
