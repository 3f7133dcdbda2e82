"""Rows of totals and means, which are left out on two signs: their label, and their numbers.

A row with the label is a candidate. Each part of a file gives its candidates, with the running sums
of the rows before each, so the sum between any two is a difference and no row is read again.
A total mostly covers the rows as far as another candidate or an end of the file. One that starts
anywhere else is found by trying each run of rows next to it.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import compress, product
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Mask
from .summaries import LONGEST_RUN, Labelled, count_foot, half_unit, says_mean, says_sum, sums_of

MOST_ALIKE = 10_000
"""A label that more rows bear is a category."""
_MOST_PAIRS = 50_000
_DEEPEST_NESTING = 8
_USUAL_MEANS = 4  # an ordinary score is seldom more than this many times the mean
_FOLLOWS, _HEADS = -1, 1
"""The side on which the rows of a total lie."""


_Entry = tuple[int, str | int | None, Floats, Floats]
"""A candidate's row, label, values and the sums before it. No label marks the end of a file."""


class Candidates(NamedTuple):
    """What one part of a file tells the ledger."""

    rows: Integers
    labels: list[str | int]
    values: Floats
    before: Floats
    """The sum and the count of each column before each candidate, and last in the whole part."""
    n: int
    common: frozenset[str | int]
    """The labels that too many rows bear."""
    sums_of_runs: Integers
    head: Floats
    tail: Floats
    """The part's first and last rows, as `_sums_of_runs` takes them, since a run may span parts."""
    foot: Sequence[str]


def candidates(labelled: Labelled | None, columns: Sequence[Floats], n: int) -> Candidates:
    rows, labels, foot = labelled = labelled or Labelled(np.zeros(0, np.intp), [])
    common = frozenset(label for label, count in Counter(labels).items() if count > MOST_ALIKE)
    rare = np.array([label not in common for label in labels], bool)
    values = (
        np.array([column[rows[rare]] for column in columns]).reshape(len(columns), rare.sum()).T
    )
    has_numbers = ~np.isnan(values).all(axis=1)
    kept = np.flatnonzero(rare)[has_numbers]
    before = np.zeros((len(kept) + 1, 2, len(columns)))
    for place, column in enumerate(columns):
        if not len(kept) and not np.isnan(whole := column.sum()):
            before[-1, :, place] = whole, n
            continue
        is_filled = ~np.isnan(column)
        for side, terms in enumerate((np.where(is_filled, column, 0), is_filled)):
            before[:-1, side, place] = terms.cumsum()[rows[kept]] - terms[rows[kept]]
            before[-1, side, place] = terms.sum()
    is_named, is_near = np.zeros((2, n), bool)
    is_named[named := labelled.named_sums()] = True
    for row in named.tolist():
        is_near[max(row - LONGEST_RUN, 0) : row + LONGEST_RUN + 1] = True

    def stacked(span: slice | Mask) -> Floats:
        return np.column_stack([column[span] for column in (is_named, *columns)])

    return Candidates(
        rows[kept],
        [labels[k] for k in kept],
        values[has_numbers],
        before,
        n,
        common,
        np.flatnonzero(is_near)[_sums_of_runs(stacked(is_near))],
        stacked(slice(LONGEST_RUN)),
        stacked(slice(-LONGEST_RUN, None)),
        foot,
    )


def _sums_of_runs(rows: Floats) -> Integers:
    """The named rows that sum a run of rows just above or below. Column 0 says which are named."""
    if not len(named := np.flatnonzero(rows[:, 0])):
        return named
    values, found = rows[named, 1:], []
    slack = half_unit(values) + 1e-9 * abs(values)
    # One small number is often the sum of the two before it.
    fewest = np.array([math.inf, 3, 2])[(abs(values) > 0).sum(axis=1).clip(max=2)]
    before = np.nancumsum(np.vstack([0 * slack[:1], rows[:, 1:]]), axis=0)
    for side in (_FOLLOWS, _HEADS):
        # Each other row is tried as the far end of a run, for the nearest named row.
        far = np.flatnonzero(rows[:, 0] == 0)
        own = named.searchsorted(far) - (side == _HEADS)
        far, own = (part[(own >= 0) & (own < len(named))] for part in (far, own))
        length = abs(named[own] - far)
        start = np.minimum(far, named[own] + 1)
        is_off = abs(before[start + length] - before[start] - values[own]) > slack[own]
        found.append(own[~is_off.any(axis=1) & (fewest[own] <= length) & (length <= LONGEST_RUN)])
    return named.take(np.concatenate(found))


class Ledger:
    """Gathers the candidates of each part of each file, in order."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self._n, self._sums = 0, np.zeros((2, 1))
        self._counts, self._common = Counter[str | int](), set[str | int]()
        self._sums_of_runs: list[int] = []
        self._tail: Floats | None = None
        self._foot: list[str] = []
        self._foot_rows: list[int] = []
        self._file_start = self._n, self._sums

    def add(self, part: Candidates) -> None:
        tail = part.tail[:0] if self._tail is None else self._tail
        across = _sums_of_runs(np.vstack([tail, part.head])) - len(tail)
        self._sums_of_runs += (self._n + np.append(across, part.sums_of_runs)).tolist()
        self._tail = np.vstack([tail, part.tail])[-LONGEST_RUN:]
        self._foot = [*self._foot, *part.foot] if len(part.foot) == part.n else list(part.foot)
        self._counts.update(part.labels)
        self._common |= part.common | {k for k in part.labels if self._counts[k] > MOST_ALIKE}
        entries = zip(
            self._n + part.rows, part.labels, part.values, self._sums + part.before, strict=False
        )
        self._entries += (entry for entry in entries if entry[1] not in self._common)
        self._n, self._sums = self._n + part.n, self._sums + part.before[-1]

    def end_file(self) -> None:
        if self._foot and self._tail is not None:
            start, before = self._file_start
            rows = self._tail[start - self._n :, 1:]
            if found := count_foot(self._foot, rows, self._sums - before):
                self._foot_rows += range(self._n - found, self._n)
                self._entries = [entry for entry in self._entries if entry[0] < self._n - found]
                self._sums = self._sums - sums_of(rows[-found:])
        self._foot, self._file_start = [], (self._n, self._sums)
        self._entries.append((self._n, None, np.full(self._sums.shape[1], np.nan), self._sums))

    def totals(self) -> Integers:
        """The rows of totals, counted through all the files."""
        entries = [entry for entry in self._entries if entry[1] not in self._common]
        families: dict[str | int, list[int]] = {}
        for place, (_, label, _, _) in enumerate(entries, 1):
            if label is not None:
                families.setdefault(label if isinstance(label, int) else "named", []).append(place)
        foot_rows = np.array(self._foot_rows, np.intp)
        if not families:
            return foot_rows
        start = (0, None, entries[-1][2], 0 * self._sums)
        sums = _Sums([start, *entries], self._sums_of_runs)
        # Twice, since a total of one kind or side may cover totals of another.
        for _, family, side in product(range(2), families.values(), (_FOLLOWS, _HEADS)):
            if len(places := np.array(family)[~sums.is_total[family]]):
                sums.is_total[_believed(sums, places, side)] = True
        return np.union1d(sums.rows[sums.is_total], foot_rows)


class _Sums:
    """The entries of all the files as arrays. A place is an index into them."""

    def __init__(self, entries: Sequence[_Entry], sums_of_runs: list[int]) -> None:
        rows, self.labels, values, before = zip(*entries, strict=True)
        self.rows, self.values, self._before = np.array(rows), np.array(values), np.array(before)
        self.is_total = np.zeros(len(rows), bool)
        self.is_file_end = np.array([label is None for label in self.labels])
        self.is_named = np.array([isinstance(label, str) for label in self.labels])
        self._blanks = np.array([label if isinstance(label, int) else 0 for label in self.labels])
        self.is_sum_of_run = self.is_named & np.isin(self.rows, sums_of_runs)
        self._own = np.stack([np.nan_to_num(self.values), ~np.isnan(self.values)], axis=1)

    def between(self, first: Integers, second: Integers, is_total: Mask) -> tuple[Floats, Floats]:
        """The sums and counts of the rows between two entries, without the totals among them."""
        totals = self._own * is_total[:, None, None]
        before = self._before - (totals.cumsum(axis=0) - totals)
        upper, lower = np.minimum(first, second), np.maximum(first, second)
        window = before[lower] - (before + self._own - totals)[upper]
        return window[:, 0], window[:, 1].clip(0)

    def lack_more_than(self, place: int) -> Mask:
        """The blanks that lack this one's labels and more, as the outer totals of a rollup do."""
        own = self._blanks[place]
        return np.asarray((self._blanks & own == own) & (self._blanks > own) & (own > 0))

    def look_like_scores(self, places: Integers) -> bool:
        """Whether they hold only single digits of the usual size, which often add up by chance."""
        (total, count), figures = self._before[-1], abs(self._own[places, 0])
        is_usual = figures * count <= _USUAL_MEANS * abs(total)
        return bool((np.isin(figures, range(10)) & is_usual).all())

    def reaches_an_end(self, places: Integers, side: int, is_total: Mask) -> bool:
        """Whether only totals lie between one of these and the end of its file, or the start."""
        ends = np.flatnonzero(self.is_file_end)
        nearest = ends[ends.searchsorted(places) - (side == _HEADS)]
        return bool((self.between(places, nearest, is_total)[1] == 0).all(axis=1).any())


def _believed(sums: _Sums, places: Integers, side: int) -> Integers:
    """Of the rows that add up, those for which that is unlikely to be chance."""
    borne = Counter(sums.labels)
    is_unique = np.array([borne[label] == 1 for label in sums.labels])
    # One small whole number is often near a mean, or the sum of its neighbours.
    figures, first = sums.values[places], str(sums.labels[places[0]])
    figures = figures[np.isfinite(figures)]
    is_slight = len(figures) == 1 and figures[0] % 1 == 0 and abs(figures[0]) < 100
    may_round_means = not is_slight or bool(says_mean(first))
    is_total, is_sum = _adding_up(sums, places, side, is_unique, may_round_means)
    if not len(found := places[is_total[places]]):
        return found
    borne = Counter(sums.labels[place] for place in places)
    labels = [sums.labels[place] for place in found]
    added, summed = Counter(labels), Counter(compress(labels, is_sum[found]))
    # Many an ordinary row is near a mean, so means count only as the layout of the whole table.
    # A grand total may stand beyond the subtotals, and adds up only once they are left out.
    may_be_total = is_total | sums.lack_more_than(places[0]) | (is_unique & sums.is_named)
    may_be_total[places] = is_total[places]
    is_layout = 2 * len(found) > len(places) and sums.reaches_an_end(found, side, may_be_total)
    if is_slight and not (is_layout or (is_sum[found].all() and says_sum(first))):
        return found[:0]
    # A blank says less than a word, and one small number is often the sum of those before it.
    are_sums = is_sum[found].all() and (np.isfinite(sums.values[found]).sum(axis=1) > 1).all()
    are_scores = sums.look_like_scores(found)

    def is_believed(place: int, label: str | int | None) -> bool:
        is_always = added[label] == borne[label]
        if not isinstance(label, str):
            return is_always and (is_layout or bool(are_sums)) and not are_scores
        if is_sum[place] and 2 * summed[label] > borne[label]:
            return True
        is_named_mean = len(found) == len(places) and borne[label] == 1 and says_mean(label)
        return is_always and (is_layout or bool(is_named_mean))

    return found[[is_believed(*pair) for pair in zip(found, labels, strict=True)]]


def _adding_up(
    sums: _Sums, places: Integers, side: int, is_unique: Mask, may_round_means: bool
) -> tuple[Mask, Mask]:
    """Which entries are totals, and which are sums rather than means.

    The innermost are found first. Once they are left out, those around them add up.
    """
    is_sum = np.zeros_like(sums.is_total)
    is_sum[places] = sums.is_sum_of_run[places]
    is_total, has_several = sums.is_total | is_sum, is_sum.any()
    # The entries at which the rows of a total may stop.
    stops = is_total | sums.is_file_end | sums.is_named | sums.lack_more_than(places[0])
    anchors = np.union1d(places, np.flatnonzero(stops))
    for _ in range(_DEEPEST_NESTING):
        if not len(places := places[~is_total[places]]):
            break
        nearest = anchors[anchors.searchsorted(places) + side]
        if len(places) * len(anchors) <= _MOST_PAIRS:
            bounds = np.tile(anchors[:, None], len(places))
        else:  # too many pairs, so try the nearest anchor, the next that is no total, and the end
            rest = np.concatenate([anchors[:1], places, anchors[-1:]])
            end = np.full_like(places, anchors[0 if side == _FOLLOWS else -1])
            bounds = np.array([nearest, rest[1 + side :][: len(places)], end])
        which = np.nonzero((bounds - places) * side > 0)
        bound, own, nearest = bounds[which], places[which[1]], nearest[which[1]]
        totals, counts = sums.between(own, bound, is_total)
        values = sums.values[own]
        slack = half_unit(sums.values[places])[which[1]] + 1e-9 * abs(values)
        # The rows may be rounded too, which adds slack, but at most 2% of the total.
        spread = np.minimum(slack * np.minimum(counts, 2 * np.sqrt(counts)), 0.02 * abs(values))
        as_sum = abs(values - totals) <= slack + spread
        leeway = slack * counts + spread if may_round_means else 1e-9
        as_mean = (abs(values * counts - totals) <= leeway) & (counts > 0)
        is_telling = (abs(values) > 0) & (counts > 0)
        has_sum = (is_telling & as_sum).any(axis=1)
        # Means match by chance, so one with a repeated label covers only the rows up to the next
        # candidate, unless it touches that one, as a grand mean touches the last group's.
        may_be_mean = (
            (bound == nearest) | is_unique[own] | (sums.rows[own] + side == sums.rows[nearest])
        )
        fits = (np.isnan(values) | as_sum | as_mean).all(axis=1)
        fits &= has_sum | (may_be_mean & is_telling.any(axis=1))
        is_total[own[fits]] = is_sum[own[fits & has_sum]] = True
        has_several |= bool((counts[fits] > 1).any())
        if not fits.any():
            break
    # A row that only repeats its neighbour is a total only among others.
    return (is_total if has_several or sums.is_total.any() else sums.is_total), is_sum
