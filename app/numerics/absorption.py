"""Sweeps the effects of absorbed factors out of columns, so that slopes can be fitted to the rest.

By the theorem of Frisch, Waugh and Lovell, the slopes and residuals of a fit with the factors'
dummies are those of the swept response on the swept design columns. Each column's effects solve
the normal equations of `schur.py`, which need only the column's sums by level.

Normal equations lose digits. So the swept rows are summed again, which would give zeros if the
effects were exact. That measures their error, and gives a further round of effects to sweep if
one is needed. What error remains is at right angles to the swept columns, and so reaches the
slopes only as its square.

Here the columns are those of a block after the constant, so `n_columns` is `width - 1`.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from ..arrays import Floats, Integers
from ..parallel import block_rows, spans
from .floating import two_sum
from .schur import NotConverged, Schur
from .triangle import Triangle, norms

ColumnEffects = Sequence[Floats]
"""For each factor, the effect of each of its levels on each column: `(n_columns, n_levels)`."""

_MOST_ROUNDS = 8
_MOST_ERROR = 1e-11
"""The error that is aimed at, as a share of a swept column's norm."""
_MOST_STALLED_ERROR = 10 * _MOST_ERROR
"""The error that is accepted once a round fails to cut it to a quarter, because of rounding."""
_MOST_CANCELLATION = 1e4
"""A column that sweeping shrinks by more than this is swept in extended precision."""
_NULL_EFFECT_SIZE, _NULL_EFFECT_ERROR = 1e3, 1e-10
"""The size of the arbitrary effects that reveal dependences, and the error allowed in a row."""
_BASIS_ROUNDING = 1e-14
"""The rounding of a dummy whose norm is 1, for which solutions aim and below which pivots are 0."""
_MOST_CACHED_NUMBERS = 2**25
"""A `DummyBasis` keeps its means up to this many. Past it, they are found for each block."""


class ColumnSums(NamedTuple):
    """What a pass measures of the columns, raw or swept."""

    by_level: Sequence[Floats]
    """For each factor, the weighted sums, `(n_columns, n_levels)`."""
    triangle: Triangle

    @property
    def norms(self) -> Floats:
        """`(n_columns,)`: the norm of each weighted column, about zero."""
        r, centre = self.triangle.r, self.triangle.centre
        return np.asarray(np.hypot(norms(r[1:]), r[0] + r[0, 0] * centre)[1:])


def sweep(
    columns: Floats, codes: Sequence[Integers], rounds: Sequence[ColumnEffects]
) -> Floats | None:
    """Subtracts each round's effects from `columns`, `(n_columns, n_rows)`, in place.

    Several rounds mean that digits are at stake. The subtraction is then in extended precision,
    and what had to be rounded off the columns is returned.
    """
    if len(rounds) == 1:
        for index, column in enumerate(columns):
            for factor_effects, factor_codes in zip(rounds[0], codes, strict=True):
                column -= factor_effects[index].take(factor_codes)
        return None
    low = np.zeros_like(columns)  # Each exact value is the sum of `columns` and `low`.
    for index, column in enumerate(columns):
        for effects in rounds:
            for factor_effects, factor_codes in zip(effects, codes, strict=True):
                column[:], rounded_off = two_sum(column, -factor_effects[index].take(factor_codes))
                low[index] += rounded_off
    columns[:], low = two_sum(columns, low)
    return low


def absorb(
    schur: Schur,
    raw: ColumnSums,
    rounding: Floats,
    measure: Callable[[list[ColumnEffects]], ColumnSums],
) -> tuple[list[ColumnEffects], ColumnEffects, Triangle]:
    """Finds the columns' effects by iterative refinement, a round at a time.

    It gives the rounds to sweep, a further one too small to be needed, and the swept triangle.

    `measure` makes a pass that sweeps some rounds and sums what is left. The error must be below
    each raw column's `rounding`, `(n_columns,)`, so that it cannot change the judgement of rank.
    """
    # Each solution aims somewhat below the error that its round will be allowed.
    effects, _ = _solve_effects(schur, raw, tolerances=rounding / 4)
    rounds = [effects]
    previous_error = np.full_like(rounding, np.inf)
    for _round in range(_MOST_ROUNDS):
        swept = measure(rounds)
        is_swept_away = swept.norms <= rounding
        allowed = np.minimum(rounding, _MOST_ERROR * swept.norms)
        tolerances = np.where(is_swept_away, np.inf, allowed / 2)
        correction, error = _solve_effects(schur, swept, tolerances)
        has_stalled = (error > previous_error / 4) & (error <= _MOST_STALLED_ERROR * swept.norms)
        is_accurate = (error <= allowed) | has_stalled
        if len(rounds) == 1:
            # Effects that dwarf what they leave need a second round, which sweeps more precisely.
            is_accurate &= raw.norms <= _MOST_CANCELLATION * swept.norms
        if (is_swept_away | is_accurate).all():
            return rounds, correction, swept.triangle
        rounds.append(correction)
        previous_error = error
    raise NotConverged


def _solve_effects(
    schur: Schur, sums: ColumnSums, tolerances: Floats
) -> tuple[ColumnEffects, Floats]:
    """The effects that explain these sums, and the norm of what they explain of each column.

    If the columns are already swept, that norm is the error of the sweep.
    """
    scales = np.where(sums.norms > 0, sums.norms, 1)  # so that no square can overflow
    largest_sums, *other_sums = [sums.by_level[factor].T / scales for factor in schur.order]
    means = largest_sums / schur.largest_weights[:, None]
    right_side = np.concatenate(other_sums) if other_sums else means[:0]
    right_side = right_side - schur.totals_in_others(means)
    other_effects = schur.solve(right_side, tolerances / scales)
    largest_effects = means - schur.means_in_largest(other_effects)
    effects = [
        np.multiply(factor_effects.T, scales[:, None], order="C")
        for factor_effects in _by_factor(schur, largest_effects, other_effects)
    ]
    largest_squares = np.einsum("ij,ij->j", largest_sums, means)
    other_squares = np.abs(np.einsum("ij,ij->j", right_side, other_effects))
    return effects, scales * np.sqrt(largest_squares + other_squares)


def _by_factor(schur: Schur, largest_effects: Floats, other_effects: Floats) -> list[Floats]:
    """The effects as one array for each factor, in the order of the formula."""
    effects = {schur.largest: largest_effects}
    for factor, span in zip(schur.others, schur.spans, strict=True):
        effects[factor] = other_effects[span]
    return [effects[factor] for factor in sorted(effects)]


def null_effects(schur: Schur) -> list[Floats]:
    """Effects, `(n_levels,)` for each factor, that show which new rows can be predicted.

    They add up to zero for a combination of levels if the fitted rows determine it, and only then.
    """
    sizes = schur.crossing.sizes
    if schur.rank == sum(sizes) - len(schur.others) and schur.is_rank_exact:
        # The only dependence is the constant that the factors share, so every row is determined.
        return [np.zeros(size) for size in sizes]
    if len(schur.others) == 1:
        first_sets, second_sets = schur.crossing.connected_sets(0, 1)
        return [first_sets.astype(float), 0.0 - second_sets]
    # Arbitrary effects, less their fit, lie in the null space of S, along every dependence at once.
    random = np.random.default_rng(0)
    null_vector = random.uniform(-_NULL_EFFECT_SIZE, _NULL_EFFECT_SIZE, len(schur.other_weights))
    tolerance = np.array([_NULL_EFFECT_ERROR * np.sqrt(schur.other_weights.sum())])
    for _ in range(2):  # the second round takes away the error of the first
        null_vector -= schur.solve(schur.times(null_vector)[:, None], tolerance)[:, 0]
    return _by_factor(schur, -schur.means_in_largest(null_vector), null_vector)


def anchored(schur: Schur, effects: Sequence[Floats]) -> list[Floats]:
    """Effects with the same sum on every fitted row, in the form that dummies would give.

    In each connected set, the first level of each factor but the first has an effect of zero.
    """
    first_effects, later_effects = effects[0], []
    for factor in range(1, len(effects)):
        first_sets, sets = schur.crossing.connected_sets(0, factor)
        _, reference_levels = np.unique(sets, return_index=True)
        reference_effects = effects[factor][..., reference_levels]
        first_effects = first_effects + reference_effects[..., first_sets]
        later_effects.append(effects[factor] - reference_effects[..., sets])
    return [first_effects, *later_effects]


class DummyBasis:
    """Orthonormal columns for what the other factors' dummies add to those of some given factors.

    Leverage and CR2 need them. They are dense, so the other factors must have few levels. Each
    column is a combination of dummies, less its mean in each level of the largest given factor.
    """

    def __init__(self, schur: Schur, given: Sequence[int]) -> None:
        of_given = schur.with_factors(schur.crossing.by_size(given))
        added = [factor for factor in schur.order if factor not in given]
        of_all = schur.with_factors([*of_given.order, *added])
        added_rank = schur.rank - of_given.rank
        self._combinations = np.zeros((len(of_all.other_weights), 0))
        if added_rank:
            self._combinations = _orthonormal_combinations(of_given, of_all, added_rank)
        self.width = self._combinations.shape[1]
        # Only these are kept, so that the complement's decompositions can be freed.
        self._order, self._spans, self._tables = of_all.order, of_all.spans, of_all.tables
        self.largest, self.largest_weights = of_all.largest, of_all.largest_weights

    @cached_property
    def _means(self) -> Floats | None:
        """`(n_levels, width)`: the means in the largest factor, or None if they are too many."""
        n_levels = len(self.largest_weights)
        if n_levels * self.width > _MOST_CACHED_NUMBERS:
            return None
        totals = np.zeros((n_levels, self.width))
        for span, table in zip(self._spans, self._tables, strict=True):
            totals += table @ self._combinations[span]
        return totals / self.largest_weights[:, None]

    def rows(self, codes: Sequence[Integers]) -> Floats:
        """The unweighted columns, `(n_rows, width)`, on rows with these codes of each factor."""
        largest, *others = [codes[factor] for factor in self._order]
        means = self._means
        rows = np.zeros((len(largest), self.width)) if means is None else -means[largest]
        for factor_codes, span, table in zip(others, self._spans, self._tables, strict=True):
            combinations = self._combinations[span]
            rows += combinations[factor_codes]
            if means is None:
                rows -= table[largest] @ combinations / self.largest_weights[largest, None]
        return rows

    def leverage(self, codes: Sequence[Integers]) -> Floats:
        """The leverage that all the effects add to each row, per unit of its weight.

        The largest factor must have been the only one given.
        """
        leverage: Floats = 1 / self.largest_weights[codes[self.largest]]
        for span in spans(len(leverage), block_rows(self.width + 1)):
            rows = self.rows([factor_codes[span] for factor_codes in codes])
            leverage[span] += np.einsum("ij,ij->i", rows, rows)
        return leverage


def _orthonormal_combinations(of_given: Schur, of_all: Schur, rank: int) -> Floats:
    """The combinations, `(n_others, rank)`, of the dummies that make a `DummyBasis`.

    The added dummies are scaled to a norm of 1 and regressed on the given ones. A pivoted Cholesky
    decomposition of their residuals' cross-product then picks some, and makes them orthonormal.
    The two complements are of the given factors and of all, and `n_others` is that of the second.
    """
    n_given = len(of_given.other_weights)
    scale = 1 / np.sqrt(of_all.other_weights[n_given:])
    products = of_all.matrix[:, n_given:].toarray() * scale
    with_given, with_added = products[:n_given], products[n_given:] * scale[:, None]
    coefficients = of_given.solve(with_given, np.full(len(scale), _BASIS_ROUNDING))
    r, pivots, pivoted_rank, _ = dpstrf(with_added - with_given.T @ coefficients, _BASIS_ROUNDING)
    rank = min(rank, pivoted_rank)
    picked = pivots[:rank] - 1  # LAPACK counts from 1
    residuals = np.vstack([-coefficients, np.diag(scale)])[:, picked]
    return np.ascontiguousarray(solve_triangular(r[:rank, :rank], residuals.T, trans="T").T)
