"""Sweeps the effects of factors out of columns, so that the slopes can be fitted on what is left.

Effects come from sums, which lose digits. So the swept rows are summed again: that measures the
error, and gives a correction if one is needed. What error remains is at right angles to the swept
columns, and reaches the slopes only as its square.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from ..arrays import Floats, Integers
from ..parallel import block_rows, spans
from .precise import two_sum
from .schur import NotConverged, Schur
from .triangle import Triangle, norms

Effects = Sequence[Floats]
"""For each factor, an array by column and level."""

_MOST_ROUNDS = 8
_MOST_ERROR = 1e-11
"""Of the length of a swept column."""
_MOST_CANCELLATION = 1e4
_LEAST_PIVOT = 1e-14
_MOST_CACHED = 2**25


class Sums(NamedTuple):
    """What a pass measures of some columns."""

    by_level: Sequence[Floats]
    """For each factor, the weighted sums by column and level."""
    triangle: Triangle

    @property
    def norms(self) -> Floats:
        """Of the weighted columns, about zero."""
        factor, centre = self.triangle.r, self.triangle.centre
        return np.asarray(np.hypot(norms(factor[1:]), factor[0] + factor[0, 0] * centre)[1:])


def sweep(columns: Floats, codes: Sequence[Integers], rounds: Sequence[Effects]) -> Floats | None:
    """Takes each round's effects from the columns.

    Several rounds mean that digits are at stake. Then it also gives what it had to round off.
    """
    lost = np.zeros_like(columns) if len(rounds) > 1 else None
    for place, column in enumerate(columns):
        for effects in rounds:
            for values, places in zip(effects, codes, strict=True):
                if lost is None:
                    column -= values[place].take(places)
                else:
                    column[:], error = two_sum(column, -values[place].take(places))
                    lost[place] += error
    if lost is not None:
        columns[:], lost = two_sum(columns, lost)
    return lost


def absorb(
    schur: Schur, raw: Sums, noise: Floats, measure: Callable[[list[Effects]], Sums]
) -> tuple[list[Effects], Effects, Triangle]:
    """The rounds of effects to sweep, a correction too small to be needed, and the swept triangle.

    `measure` sums the rows from which some rounds have been swept. `noise` is each column's own
    rounding, and the error must be below it for rank to be judged.
    """
    rounds = [_effects(schur, raw, noise / 4)[0]]
    before = np.full_like(noise, np.inf)
    for _ in range(_MOST_ROUNDS):
        left = measure(rounds)
        is_explained = left.norms <= noise
        allowed = np.minimum(noise, _MOST_ERROR * left.norms)
        correction, error = _effects(schur, left, np.where(is_explained, np.inf, allowed / 2))
        # Rounding can stop the error from shrinking just short of the aim, which is near enough.
        has_stalled = (error > before / 4) & (error <= 10 * _MOST_ERROR * left.norms)
        # Effects that dwarf what they leave need a second round, which sweeps more precisely.
        is_rounded = (len(rounds) == 1) & (raw.norms > _MOST_CANCELLATION * left.norms)
        if (is_explained | (((error <= allowed) | has_stalled) & ~is_rounded)).all():
            return rounds, correction, left.triangle
        rounds.append(correction)
        before = error
    raise NotConverged


def _effects(schur: Schur, given: Sums, tolerances: Floats) -> tuple[Effects, Floats]:
    """The effects that explain these sums, and the length of what they explain of each column."""
    units = np.where(given.norms > 0, given.norms, 1)  # so that no square can overflow
    first, *others = (given.by_level[factor].T / units for factor in schur.order)
    means = first / schur.largest_mass[:, None]
    left = np.concatenate([first[:0], *others]) - schur.totals(means)
    rest = schur.solve(left, tolerances / units)
    explained = np.einsum("ij,ij->j", first, means) + np.abs(np.einsum("ij,ij->j", left, rest))
    effects = _by_factor(schur, means - schur.means(rest), rest)
    effects = [np.multiply(one.T, units[:, None], order="C") for one in effects]
    return effects, units * np.sqrt(explained)


def _by_factor(schur: Schur, first: Floats, rest: Floats) -> list[Floats]:
    found = dict(zip(schur.order, [first, *(rest[span] for span in schur.spans)], strict=True))
    return [found[factor] for factor in sorted(found)]


def null_effects(schur: Schur) -> list[Floats]:
    """Effects that add up to zero on the fitted rows, and only on rows that those determine."""
    if schur.rank == sum(schur.crossing.sizes) - len(schur.others) and schur.is_rank_exact:
        return [np.zeros(size) for size in schur.crossing.sizes]
    if len(schur.others) == 1:
        first, second = schur.crossing.connected_sets(0, 1)
        return [first.astype(float), 0.0 - second]
    # What the rows cannot see of some arbitrary effects lies along every dependence at once.
    rest = np.random.default_rng(0).uniform(-1e3, 1e3, len(schur.mass))
    tolerance = np.array([1e-10 * np.sqrt(schur.mass.sum())])
    for _ in range(2):
        rest -= schur.solve(schur.times(rest)[:, None], tolerance)[:, 0]
    return _by_factor(schur, -schur.means(rest), rest)


def anchored(schur: Schur, effects: Sequence[Floats]) -> list[Floats]:
    """The same sums, as dummies give them: in each set, a later factor's first level is zero."""
    first, *later = effects
    moved = []
    for factor, values in enumerate(later, 1):
        own, sets = schur.crossing.connected_sets(0, factor)
        shifts = values[..., np.unique(sets, return_index=True)[1]]
        first = first + shifts[..., own]
        moved.append(values - shifts[..., sets])
    return [first, *moved]


class Basis:
    """Orthonormal columns for what some factors add to the span of others. They have few levels."""

    def __init__(self, schur: Schur, given: Sequence[int]) -> None:
        inner = schur.of(schur.crossing.by_size(given))
        added = [factor for factor in schur.order if factor not in given]
        outer = schur.of([*inner.order, *added])
        self._root = np.zeros((len(outer.mass), 0))
        if rank := schur.rank - inner.rank:
            self._root = _added_root(inner, outer, rank)
        self.width = self._root.shape[1]
        self._order, self._spans, self._tables = outer.order, outer.spans, outer.tables
        self._mass = outer.largest_mass

    @cached_property
    def _means(self) -> Floats | None:
        """Of the columns in each level of the largest factor, unless they are too many to keep."""
        if len(self._mass) * self.width > _MOST_CACHED:
            return None
        total = np.zeros((len(self._mass), self.width))
        for span, table in zip(self._spans, self._tables, strict=True):
            total += table @ self._root[span]
        return total / self._mass[:, None]

    def rows(self, codes: Sequence[Integers]) -> Floats:
        """Before weighting."""
        first, *others = (codes[factor] for factor in self._order)
        rows = np.zeros((len(first), self.width)) if self._means is None else -self._means[first]
        for places, span, table in zip(others, self._spans, self._tables, strict=True):
            rows += self._root[span][places]
            if self._means is None:
                rows -= table[first] @ self._root[span] / self._mass[first, None]
        return rows

    def leverage(self, codes: Sequence[Integers]) -> Floats:
        """Of all the effects on a row of weight 1, if only the largest factor was given."""
        leverage: Floats = 1 / self._mass[codes[self._order[0]]]
        for span in spans(len(leverage), block_rows(self.width + 1)):
            rows = self.rows([places[span] for places in codes])
            leverage[span] += np.einsum("ij,ij->i", rows, rows)
        return leverage


def _added_root(inner: Schur, outer: Schur, rank: int) -> Floats:
    known = len(inner.mass)
    scale = 1 / np.sqrt(outer.mass[known:])
    columns = outer.whole[:, known:].toarray() * scale
    explained = inner.solve(columns[:known], np.full(len(scale), 1e-14))
    left = columns[known:] * scale[:, None] - columns[:known].T @ explained
    factor, pivots, found, _ = dpstrf(left, _LEAST_PIVOT)
    rank = min(rank, found)
    kept = np.vstack([-explained, np.diag(scale)])[:, pivots[:rank] - 1]
    return np.ascontiguousarray(solve_triangular(factor[:rank, :rank], kept.T, trans="T").T)
