"""The power of the coefficients' t-tests: exact, and by refitting simulated responses.

An effect of δ standard errors makes t² a noncentral F with noncentrality δ², which gives the exact
power. With n rows, δ is the effect of one row times the root of the information, counted in rows.
For a fixed design the information is n. Random predictors lose some of it to chance correlations
and make it vary, so their power is an average over its distribution.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import chdtr, ncfdtr, stdtrit

from ..arrays import Floats, Integers
from ..parallel import ordered_map, spans
from .distributions import critical_value
from .triangle import norms

_MOST_ROWS = 2.0**50
"""The largest sample that is tried. A float64 still counts single rows there."""
_LEAST_INFORMATION = 1e-9
"""Stands for no information, so that it can be divided by."""
_TINY_EFFECT, _HUGE_EFFECT = 1e-100, 1e4
"""The effects, in standard errors, between which scipy's noncentral F is reliable."""
_SPARE_ERRORS, _SPARE_ROWS = 9, 50
"""Added to the normal approximation of a sample size, so that it is nearly always enough."""
_VALUES_AT_ONCE = 2**17
"""The simulated responses of one task hold about this many numbers, so that they fit a cache."""
_REPLICATES_AT_ONCE = 64
"""A wide design refits up to this many replicates together, however many numbers they hold."""
# Gauss-Hermite quadrature, for an average over a standard normal.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


def exact_power(effects: Floats, df: Floats | int, level: float) -> Floats:
    """The power of a two-sided t-test, for effects that are given in standard errors."""
    critical_f = stdtrit(df, (1 - level) / 2) ** 2
    size = np.abs(effects)
    power = 1 - ncfdtr(1, df, np.clip(size, _TINY_EFFECT, _HUGE_EFFECT) ** 2, critical_f)
    # Beside a huge effect the estimate's error is nothing, and only that of sigma matters.
    limit = chdtr(df, df * size**2 / critical_f)
    return np.asarray(np.where((size > _HUGE_EFFECT) | np.isnan(power), limit, power))


class PowerCurves(NamedTuple):
    """How each coefficient's power grows with the number of rows. Every array is `(p,)`."""

    effects: Floats
    """Each coefficient over the standard error that one row's information would give it."""
    rank: int
    lost: Floats
    """The information, counted in rows, that chance correlations between predictors cost."""
    variability: Floats
    """The variance of the information that one row brings, which is 1 on average."""

    def select(self, indices: list[int]) -> "PowerCurves":
        return self._replace(
            effects=self.effects[indices],
            lost=self.lost[indices],
            variability=self.variability[indices],
        )

    def at(self, rows: Floats, level: float) -> Floats:
        """The power with these numbers of rows. Both are `(..., p)`."""
        information, df = np.maximum(rows - self.lost, _LEAST_INFORMATION), rows - self.rank
        if not self.variability.any():
            return exact_power(self.effects * np.sqrt(information), df, level)
        # The information is nearly a gamma variable, whose cube root is nearly normal, with this
        # variance and a mean of 1 less it (Wilson and Hilferty).
        variance = self.variability / (9 * information)
        cube_roots = 1 - variance + np.multiply.outer(_NODES, np.sqrt(variance))
        effects = self.effects * np.sqrt(information * cube_roots.clip(min=0) ** 3)
        return np.tensordot(_WEIGHTS, exact_power(effects, df, level), 1)

    def rows_for(self, target: float, level: float) -> Floats:
        """The fewest rows that reach the target power, by bisection, or NaN if no number does."""
        guess = ((critical_value(np.inf, level) + _SPARE_ERRORS) / self.effects) ** 2
        guess = np.ceil(np.minimum(guess + self.rank + _SPARE_ROWS, _MOST_ROWS))
        enough = np.where(self.at(guess, level) >= target, guess, _MOST_ROWS)
        is_reachable = (self.effects != 0) & (self.at(enough, level) >= target)
        too_few = np.where(is_reachable, self.rank, enough)
        while (enough - too_few > 1).any():
            middle = np.ceil((too_few + enough) / 2)
            is_enough = self.at(middle, level) >= target
            too_few = np.where(is_enough, too_few, middle)
            enough = np.where(is_enough, middle, enough)
        return np.where(is_reachable, enough, np.nan)


def chance_in_design(
    whitened: Floats, directions: Floats, strata: Iterable[Integers]
) -> tuple[Floats, Floats]:
    """The `lost` and `variability` of `PowerCurves`, for rows drawn at random from a population.

    `whitened` is the population's design, `(n, rank)`, and `directions` has each coefficient's unit
    vector in those coordinates, `(rank, rank)`. Each of `strata` has the codes of a factor whose
    levels keep fixed shares of a sample. Both results are fourth moments of the rows, from
    expanding the inverse of a sample's X'X about its mean.
    """
    n = len(whitened)
    rows = whitened * math.sqrt(n)
    information = (rows @ directions.T) ** 2  # Each row's, for each coefficient.
    inflation = np.einsum("ij,ij->i", rows, rows) @ information / n - 1
    variability = np.mean(np.square(information), axis=0) - 1
    # Fixed shares take away the variation between the strata.
    for codes in strata:
        for members in np.split(codes.argsort(), np.bincount(codes).cumsum()[:-1]):
            stratum, share = rows[members], len(members) / n
            shift = (stratum @ directions.T).T @ stratum / max(len(members), 1) - directions
            inflation -= (shift**2).sum(axis=1) * share
            variability -= (shift * directions).sum(axis=1) ** 2 * share
    return (inflation - variability).clip(min=0), variability.clip(min=0)


class Refits(NamedTuple):
    """What refitting simulated responses shows of each coefficient. Every array is `(rank,)`."""

    rejection_rate: Floats
    coverage: Floats
    mean: Floats
    sd: Floats


def sample_estimates(
    whitened: Floats,
    loadings: Floats,
    expected: Floats,
    truth: Floats,
    replicates: int,
    level: float,
    seed: int,
) -> Refits:
    """Refits simulated responses on the orthonormal design `whitened`, which is `(n, rank)`.

    A refit's estimates are `expected` plus an error that depends on its noise alone. `loadings`,
    `(rank, rank)`, take the projection of standard normal noise to that error. An interval covers
    if it holds `truth`, which differs from `expected` when the fitted formula is not the true one.
    """
    n, rank = whitened.shape
    std_errors = norms(loadings, 1)
    unit_margins = critical_value(n - rank, level) * std_errors

    def tally(batch: slice) -> Floats:
        random = np.random.default_rng([seed, batch.start])
        noise = random.standard_normal((batch.stop - batch.start, n))
        projected = noise @ whitened
        rss = np.einsum("ij,ij->i", noise, noise) - np.einsum("ij,ij->i", projected, projected)
        margins = np.outer(np.sqrt(np.maximum(rss, 0) / (n - rank)), unit_margins)
        errors = projected @ loadings.T
        is_rejected = np.abs(errors + expected) > margins
        is_covered = np.abs(errors + (expected - truth)) <= margins
        outcomes = is_rejected, is_covered, errors, (errors / std_errors) ** 2
        return np.array([outcome.sum(axis=0) for outcome in outcomes])

    batches = spans(replicates, max(_VALUES_AT_ONCE // n, min(rank, _REPLICATES_AT_ONCE)))
    totals = sum(ordered_map(tally, batches), np.zeros(()))
    rejection_rate, coverage, bias, mean_square = totals / replicates
    bessel = replicates / (replicates - 1) if replicates > 1 else math.nan
    sd = std_errors * np.sqrt((mean_square - (bias / std_errors) ** 2) * bessel)
    return Refits(rejection_rate=rejection_rate, coverage=coverage, mean=expected + bias, sd=sd)
