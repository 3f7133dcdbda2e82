"""Student's t and F: tests, quantiles, intervals, and p-values adjusted for being one of many."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev
from scipy.special import fdtrc, stdtr, stdtrit

from ..arrays import Floats

Alternative = Literal["two-sided", "less", "greater"]
Adjustment = Literal["none", "holm", "bonferroni", "fdr"]

_DEGREE = 24


@dataclass
class Estimates:
    """Several quantities, each known up to a t distribution. NaN is a value that does not exist."""

    value: Floats
    std_error: Floats
    df: Floats | float
    """One for each, or one for all."""
    is_testable: bool = True
    """False for a perfect fit, whose standard errors are only rounding."""

    def interval(
        self, level: float, alternative: Alternative = "two-sided"
    ) -> tuple[Floats, Floats]:
        """An open end is NaN."""
        sides = 2 if alternative == "two-sided" else 1
        margin = self.std_error * critical_value(self.df, level, sides)
        low, high = self.value - margin, self.value + margin
        if sides == 1:
            (low if alternative == "less" else high).fill(np.nan)
        return low, high

    def test(self, alternative: Alternative = "two-sided") -> tuple[Floats, Floats]:
        """The t statistics for a true value of zero, and their p-values."""
        statistic = self.value / (self.std_error if self.is_testable else np.nan)
        if alternative == "two-sided":
            return statistic, 2 * stdtr(self.df, -np.abs(statistic))
        return statistic, stdtr(self.df, statistic if alternative == "less" else -statistic)

    def plus_noise(self, deviation: Floats | float) -> "Estimates":
        return Estimates(self.value, np.hypot(self.std_error, deviation), self.df, self.is_testable)

    def lacks_error(self) -> bool:
        """Whether some quantity has a value but no standard error."""
        is_whole = not math.isnan(self.std_error.dot(self.std_error))
        return not is_whole and bool((np.isnan(self.std_error) & ~np.isnan(self.value)).any())

    def each_df(self) -> list[float]:
        return self.df.tolist() if isinstance(self.df, np.ndarray) else [self.df] * len(self.value)


class FTest(NamedTuple):
    statistic: float
    df: int
    df_denominator: float
    sum_sq: float
    """How much the hypothesis would add to the residual sum of squares."""

    @property
    def p_value(self) -> float:
        return float(fdtrc(float(self.df), float(self.df_denominator), self.statistic))


def critical_value(df: Floats | float, level: float, sides: int = 2) -> Floats | float:
    # From the lower tail, which keeps its digits when the level is close to 1.
    tail = (1 - level) / sides
    if not isinstance(df, np.ndarray):
        return -_quantile(df, tail)
    return -at_each_df(lambda some: stdtrit(some, tail), df, 1e-13)


def at_each_df(quantile: Callable[[Floats], Floats], df: Floats, tolerance: float) -> Floats:
    """A quantile is slow to find, but smooth in 1 / df. So among many df it is interpolated."""
    if len(df) > 10 * _DEGREE:
        ends = np.fmin.reduce(1 / df), np.fmax.reduce(1 / df)
        if 0 < ends[0] < ends[1] < math.inf:
            curve = Chebyshev.interpolate(lambda inverse: quantile(1 / inverse), _DEGREE, ends)
            if np.abs(curve.coef[-3:]).max() < tolerance * abs(curve(ends[0])):
                return np.asarray(curve(1 / df))
    distinct, places = np.unique(df, return_inverse=True)
    return quantile(distinct)[places]


def find_quantile(
    function: Callable[[Floats], Floats],
    slope: Callable[[Floats], Floats],
    target: Floats | float,
    low: Floats,
    high: Floats,
    start: Floats,
) -> Floats:
    """Where each rising function reaches a target: by Newton, or bisecting if that overshoots."""
    points = start
    for _ in range(200):
        excess = function(points) - target
        low, high = np.where(excess < 0, points, low), np.where(excess > 0, points, high)
        newton = points - excess / slope(points)
        moved = np.where((newton >= low) & (newton <= high), newton, (low + high) / 2)
        # The step just taken doubles the digits that the test sees.
        if not ((np.abs(excess) > 1e-7 * np.abs(target)) & (moved != points)).any():
            return np.where(np.isnan(excess), np.nan, np.where(moved == newton, moved, points))
        points = moved
    return points


def adjusted(p_values: Floats, adjustment: Adjustment) -> Floats:
    """As R's p.adjust. A NaN is not one of the family."""
    count = np.count_nonzero(~np.isnan(p_values))
    if adjustment in ("none", "bonferroni"):
        return p_values if adjustment == "none" else (count * p_values).clip(max=1)
    order, ranks = np.argsort(p_values)[:count], np.arange(1, count + 1)
    found = np.full(len(p_values), math.nan)
    if adjustment == "holm":
        found[order] = np.maximum.accumulate(p_values[order] * ranks[::-1])
    else:
        found[order[::-1]] = np.minimum.accumulate((p_values[order] * count / ranks)[::-1])
    return found.clip(max=1)


def ratio_interval(
    top: Estimates, bottom: Estimates, covariance: Floats, quantile: Floats
) -> tuple[Floats, Floats]:
    """Fieller's: each r for which top - r * bottom is within `quantile` errors of zero.

    The ends are NaN if the bottom could be zero, since the ratio could then be of any size.
    """
    ratio, reach = top.value / bottom.value, quantile / bottom.value
    doubt, shared = (reach * bottom.std_error) ** 2, reach**2 * covariance
    own = (reach * top.std_error) ** 2
    # Solved for the distance from the ratio, so that a narrow interval keeps its digits.
    tilt, spread = ratio * doubt - shared, own - 2 * ratio * shared + ratio**2 * doubt
    sure = np.where(doubt < 1, 1 - doubt, np.nan)
    root = np.sqrt(tilt**2 + sure * spread.clip(0))
    return ratio + (tilt - root) / sure, ratio + (tilt + root) / sure


@lru_cache(maxsize=256)
def _quantile(df: float, tail: float) -> float:
    return float(stdtrit(float(df), tail))
