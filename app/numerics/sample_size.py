"""The power of the coefficients' t-tests: exact, and by refitting simulated responses.

An effect of δ standard errors makes t noncentral: (Z + δ) / S, where Z is standard normal and S² is
a chi-squared over its df. With n rows, δ is the effect of one row times the root of the
information, counted in rows. For a fixed design the information is n. Random predictors lose some
of it to chance correlations and make it vary, so their power is an average over its distribution.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtr, chdtri, nctdtr, ndtri

from ..arrays import Floats, Integers, Mask
from ..parallel import ordered_map, spans
from .distributions import Alternative, critical_value
from .triangle import norms

MOST_ROWS = 2.0**50
"""The largest sample that is tried. A float64 still counts single rows there."""
_LEAST_INFORMATION = 1e-9
"""Stands for no information, so that it can be divided by."""
_FAR = 9
"""A standard normal never strays this far, to the precision of a float64."""
_HUGE_EFFECT = 100
"""Past this many standard errors, scipy's noncentral t becomes slow, and then fails."""
_SPARE_ROWS = 50
"""Added to the normal approximation of a sample size, so that it is nearly always enough."""
_VALUES_AT_ONCE = 2**17
"""The simulated responses of one task hold about this many numbers, so that they fit a cache."""
_REPLICATES_AT_ONCE = 64
"""A wide design refits up to this many replicates together, however many numbers they hold."""
# Gauss-Hermite quadrature, for an average over a standard normal.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


class PlannedTest(NamedTuple):
    """The t-test that a study will make of each coefficient. Effects are in standard errors."""

    level: float
    alternative: Alternative

    def critical_value(self, df: Floats | float) -> Floats | float:
        return critical_value(df, self.level, 2 if self.alternative == "two-sided" else 1)

    def oriented(self, values: Floats) -> Floats:
        """How far each value lies from zero, in a direction in which the test looks."""
        if self.alternative == "two-sided":
            return np.abs(values)
        return values if self.alternative == "greater" else -values

    def power(self, effects: Floats, df: Floats) -> Floats:
        """The probability that the test rejects zero. The arguments are broadcast together."""
        critical = np.reshape(self.critical_value(df.ravel()), df.shape)
        power = _chance_above(critical, self.oriented(effects), df)
        if self.alternative == "two-sided":
            power += _chance_above(critical, -self.oriented(effects), df)
        return power.clip(0, 1)

    def detectable_effects(self, df: Floats, target: float) -> Floats:
        """For each df, the size of the least effect that has the target power."""
        from scipy.optimize import brentq  # It is slow to load, and few requests need it.

        def shortfall(size: float, df: Floats) -> float:
            return target - self.power(self.oriented(np.array([size])), df).item()

        sizes = np.full(len(df), np.nan)
        for distinct in np.unique(df[df > 0])[:, None]:
            if shortfall(0, distinct) <= 0:
                sizes[df == distinct] = 0
                continue
            # This effect is missed only if Z or S is in a tail, and both together are too rare.
            tail = (1 - target) / 3
            large_s = np.sqrt(chdtri(distinct, tail) / distinct)
            enough = (abs(self.critical_value(distinct)) * large_s - ndtri(tail)).item()
            if shortfall(enough, distinct) <= 0:  # Otherwise the target is within rounding of 1.
                sizes[df == distinct] = brentq(shortfall, 0, enough, (distinct,))
        return sizes


def _chance_above(critical: Floats, effects: Floats, df: Floats) -> Floats:
    """The probability that a noncentral t exceeds the critical value."""
    critical, effects, df = np.broadcast_arrays(critical, effects, df)
    # A negative critical value is the mirror image of a positive one.
    is_mirrored = critical < 0
    critical, effects = np.abs(critical), np.where(is_mirrored, -effects, effects)
    chance = np.where(np.isnan(critical + effects), np.nan, 0)

    usual = (effects > -_FAR) & (effects <= _HUGE_EFFECT) & (df > 0)
    exact = nctdtr(df[usual], -effects[usual], -critical[usual])
    # scipy gives NaN for some chances that are within rounding of 0 or 1.
    chance[usual] = np.where(np.isnan(exact), effects[usual] > critical[usual], exact)

    # Beside a huge effect Z is small, so the chance that S is small enough is smooth in it.
    huge = effects > _HUGE_EFFECT
    if huge.any():
        largest_s = np.add.outer(_NODES, effects[huge]) / critical[huge]
        chance[huge] = _WEIGHTS @ chdtr(df[huge], df[huge] * largest_s**2)
    return np.where(is_mirrored, 1 - chance, chance)


@dataclass(frozen=True, eq=False)
class PowerCurves(ABC):
    """How each coefficient's power grows with the size of a study, in rows or in groups."""

    test: PlannedTest
    coefficients: Floats
    """`(p,)`: the means of the estimates, with NaN for an aliased column."""
    untestable_size: int
    """A size at which no test can be made."""

    @abstractmethod
    def select(self, indices: list[int]) -> Self:
        """The curves of some of the coefficients."""

    @abstractmethod
    def precision_at(self, sizes: Floats) -> tuple[Floats, Floats]:
        """The standard errors and df at these sizes. Each broadcasts to `(..., p)`."""

    @abstractmethod
    def _bracket(self, target: float) -> tuple[Floats, Floats]:
        """For each coefficient, a size that is too small, and the size to search up to."""

    @property
    def has_effect(self) -> Mask:
        return self.test.oriented(self.coefficients) > 0

    def at(self, sizes: Floats) -> Floats:
        """The power at these sizes, `(..., p)`."""
        std_errors, df = self.precision_at(sizes)
        return self.test.power(self.coefficients / std_errors, df)

    def sizes_for(self, target: float) -> Floats:
        """The least size that reaches the target power, by bisection, or NaN if none does."""
        too_few, enough = self._bracket(target)
        is_reachable = self.has_effect & (self.at(enough) >= target)
        too_few = np.where(is_reachable, too_few, enough)
        while (enough - too_few > 1).any():
            middle = np.ceil((too_few + enough) / 2)
            is_enough = self.at(middle) >= target
            too_few = np.where(is_enough, too_few, middle)
            enough = np.where(is_enough, middle, enough)
        return np.where(is_reachable, enough, np.nan)


@dataclass(frozen=True, eq=False)
class RowCurves(PowerCurves):
    """Power by the number of rows. `untestable_size` is the rank, and the arrays are `(p,)`."""

    unit_errors: Floats
    """The standard errors that one row's information would give."""
    lost: Floats
    """The information, counted in rows, that chance correlations between predictors cost."""
    variability: Floats
    """The variance of the information that one row brings, which is 1 on average."""

    def select(self, indices: list[int]) -> Self:
        return replace(
            self,
            coefficients=self.coefficients[indices],
            unit_errors=self.unit_errors[indices],
            lost=self.lost[indices],
            variability=self.variability[indices],
        )

    def precision_at(self, sizes: Floats) -> tuple[Floats, Floats]:
        return self.unit_errors / np.sqrt(self._information(sizes)), sizes - self.untestable_size

    def at(self, sizes: Floats) -> Floats:
        if not self.variability.any():
            return super().at(sizes)
        # The information is nearly a gamma variable, whose cube root is nearly normal, with this
        # variance and a mean of 1 less it (Wilson and Hilferty).
        variance = self.variability / (9 * self._information(sizes))
        cube_roots = 1 - variance + np.multiply.outer(_NODES, np.sqrt(variance))
        std_errors, df = self.precision_at(sizes)
        effects = self.coefficients / std_errors * np.sqrt(cube_roots.clip(min=0) ** 3)
        return np.tensordot(_WEIGHTS, self.test.power(effects, df), 1)

    def _information(self, sizes: Floats) -> Floats:
        return np.maximum(sizes - self.lost, _LEAST_INFORMATION)

    def _bracket(self, target: float) -> tuple[Floats, Floats]:
        sure_effect = np.abs(self.test.critical_value(np.inf)) + _FAR
        guess = (sure_effect * self.unit_errors / self.coefficients) ** 2
        guess = np.ceil(np.fmin(guess + self.untestable_size + _SPARE_ROWS, MOST_ROWS))
        enough = np.where(self.at(guess) >= target, guess, MOST_ROWS)
        return np.full(len(enough), float(self.untestable_size)), enough


def information_moments(
    whitened: Floats, directions: Floats, strata: Iterable[Integers]
) -> tuple[Floats, Floats]:
    """The `lost` and `variability` of `RowCurves`, for rows drawn at random from a population.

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
    """Some refits of simulated responses. Both arrays are `(n_refits, rank)`."""

    errors: Floats
    """How far each estimate is from its mean. This depends on the noise alone."""
    margins: Floats
    """How far its confidence interval reaches."""


class Tally(NamedTuple):
    """What all the refits show of each coefficient. Every array is `(rank,)`."""

    n_refits: int
    rejection_rate: Floats
    coverage: Floats
    mean: Floats
    sd: Floats


def linear_refits(
    whitened: Floats, loadings: Floats, test: PlannedTest, replicates: int, seed: int
) -> Iterator[Refits]:
    """Least-squares refits on the orthonormal design `whitened`, which is `(n, rank)`.

    `loadings`, `(rank, rank)`, take the projection of standard normal noise to the errors.
    """
    n, rank = whitened.shape
    unit_margins = test.critical_value(n - rank) * norms(loadings, 1)

    def refit(batch: slice) -> Refits:
        random = np.random.default_rng([seed, batch.start])
        noise = random.standard_normal((batch.stop - batch.start, n))
        projected = noise @ whitened
        rss = np.einsum("ij,ij->i", noise, noise) - np.einsum("ij,ij->i", projected, projected)
        margins = np.outer(np.sqrt(np.maximum(rss, 0) / (n - rank)), unit_margins)
        return Refits(projected @ loadings.T, margins)

    batches = spans(replicates, max(_VALUES_AT_ONCE // n, min(rank, _REPLICATES_AT_ONCE)))
    return ordered_map(refit, batches)


def tally(
    refits: Iterable[Refits], test: PlannedTest, expected: Floats, truth: Floats, scale: Floats
) -> Tally:
    """The tally of estimates whose means are `expected`, and whose sds are about `scale`.

    An interval covers if it holds `truth`, which differs from `expected` when the fitted formula is
    not the true one.
    """
    n_refits, totals = 0, np.zeros((4, len(truth)))
    for errors, margins in refits:
        is_rejected = test.oriented(errors + expected) > margins
        is_covered = test.oriented(errors + (expected - truth)) <= margins
        outcomes = is_rejected, is_covered, errors, (errors / scale) ** 2
        totals += [outcome.sum(axis=0) for outcome in outcomes]
        n_refits += len(errors)
    rejection_rate, coverage, bias, mean_square = totals / n_refits
    bessel = n_refits / (n_refits - 1) if n_refits > 1 else math.nan
    return Tally(
        n_refits=n_refits,
        rejection_rate=rejection_rate,
        coverage=coverage,
        mean=expected + bias,
        sd=scale * np.sqrt((mean_square - (bias / scale) ** 2) * bessel),
    )
