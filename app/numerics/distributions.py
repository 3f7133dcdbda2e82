"""Student's t and F: tests, quantiles, intervals, and p-values adjusted for being one of many."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev
from scipy.special import fdtrc, stdtr, stdtrit

from ..arrays import Floats, Mask

Alternative = Literal["two-sided", "less", "greater"]
Adjustment = Literal["none", "holm", "bonferroni", "fdr"]

_CHEBYSHEV_DEGREE = 24
_MANY_DF = 10 * _CHEBYSHEV_DEGREE
"""With more df than this, interpolating a quantile is quicker than finding each."""
_MOST_NEWTON_STEPS = 200
_HALF_THE_DIGITS = 1e-7
"""A relative error that one more Newton step takes down to rounding."""


@dataclass
class Estimates:
    """Several quantities, each known up to a t distribution. NaN is a value that does not exist."""

    value: Floats
    std_error: Floats
    df: Floats | float
    """The df of each quantity, or one number for them all."""
    is_testable: bool | Mask = True
    """False for a perfect fit, whose standard errors are only rounding."""

    def interval(
        self, level: float, alternative: Alternative = "two-sided"
    ) -> tuple[Floats, Floats]:
        """The lower and upper ends of the confidence intervals. An open end is NaN."""
        sides = 2 if alternative == "two-sided" else 1
        margin = self.std_error * critical_value(self.df, level, sides)
        low, high = self.value - margin, self.value + margin
        if alternative == "less":
            low.fill(np.nan)
        elif alternative == "greater":
            high.fill(np.nan)
        return low, high

    def test(self, alternative: Alternative = "two-sided") -> tuple[Floats, Floats]:
        """The t statistics for a true value of zero, and their p-values."""
        statistic = self.value / np.where(self.is_testable, self.std_error, np.nan)
        if alternative == "two-sided":
            return statistic, 2 * stdtr(self.df, -np.abs(statistic))
        return statistic, stdtr(self.df, statistic if alternative == "less" else -statistic)

    def plus_noise(self, deviation: Floats | float) -> "Estimates":
        """The estimates of new observations, whose noise has this standard deviation."""
        return Estimates(self.value, np.hypot(self.std_error, deviation), self.df, self.is_testable)

    def lacks_error(self) -> bool:
        """Whether some quantity has a value but no standard error."""
        # A dot product is the quickest test for any NaN, and nearly always settles the matter.
        if not math.isnan(self.std_error.dot(self.std_error)):
            return False
        return bool((np.isnan(self.std_error) & ~np.isnan(self.value)).any())

    def each_df(self) -> list[float]:
        return self.df.tolist() if isinstance(self.df, np.ndarray) else [self.df] * len(self.value)


class FTest(NamedTuple):
    statistic: float
    df: int
    df_denominator: float
    sum_sq: float
    """How much the hypothesis would add to the residual sum of squares."""
    has_approximate_df: bool = False
    """Whether `df_denominator` may be too low by enough to matter."""

    @property
    def p_value(self) -> float:
        return float(fdtrc(float(self.df), float(self.df_denominator), self.statistic))


def critical_value(df: Floats | float, level: float, sides: int = 2) -> Floats | float:
    """The multiple of a standard error that a confidence interval reaches from its estimate."""
    # The lower tail keeps its digits when the level is close to 1.
    tail = (1 - level) / sides
    if not isinstance(df, np.ndarray):
        return -_t_quantile(df, tail)
    return -at_each_df(lambda dfs: stdtrit(dfs, tail), df, tolerance=1e-13)


@lru_cache(maxsize=256)
def _t_quantile(df: float, tail: float) -> float:
    return float(stdtrit(float(df), tail))


def at_each_df(quantile: Callable[[Floats], Floats], df: Floats, tolerance: float) -> Floats:
    """The values of `quantile` at each df, to within a relative `tolerance`.

    A quantile is slow to find, but smooth in 1 / df, so among many df it is interpolated.
    """
    if len(df) > _MANY_DF:
        least, most = np.fmin.reduce(1 / df), np.fmax.reduce(1 / df)
        if 0 < least < most < math.inf:
            series = Chebyshev.interpolate(
                lambda inverse: quantile(1 / inverse), _CHEBYSHEV_DEGREE, (least, most)
            )
            # The last coefficients of a Chebyshev series show the size of its error.
            if np.abs(series.coef[-3:]).max() < tolerance * abs(series(least)):
                return np.asarray(series(1 / df))
    distinct, indices = np.unique(df, return_inverse=True)
    return quantile(distinct)[indices]


def find_quantile(
    cdf: Callable[[Floats], Floats],
    pdf: Callable[[Floats], Floats],
    target: Floats | float,
    low: Floats,
    high: Floats,
    start: Floats,
) -> Floats:
    """The points from `low` to `high` at which each of some rising functions reaches its target.

    This is Newton's method, with a bisection in place of any step that would leave the bracket.
    `pdf` is the derivative of `cdf`, and is always called just after it, at the same points.
    """
    points = start
    for _ in range(_MOST_NEWTON_STEPS):
        excess = cdf(points) - target
        low, high = np.where(excess < 0, points, low), np.where(excess > 0, points, high)
        newton = points - excess / pdf(points)
        is_bracketed = (newton >= low) & (newton <= high)
        next_points = np.where(is_bracketed, newton, (low + high) / 2)
        is_far = np.abs(excess) > _HALF_THE_DIGITS * np.abs(target)
        if not (is_far & (next_points != points)).any():
            return np.where(np.isnan(excess), np.nan, np.where(is_bracketed, newton, points))
        points = next_points
    return points


def adjusted(p_values: Floats, adjustment: Adjustment) -> Floats:
    """The p-values of a family, adjusted as by R's p.adjust. A NaN is not one of the family."""
    if adjustment == "none":
        return p_values
    n_tests = np.count_nonzero(~np.isnan(p_values))
    if adjustment == "bonferroni":
        return (n_tests * p_values).clip(max=1)
    order, ranks = np.argsort(p_values)[:n_tests], np.arange(1, n_tests + 1)
    adjusted_p = np.full(len(p_values), math.nan)
    if adjustment == "holm":
        adjusted_p[order] = np.maximum.accumulate(p_values[order] * ranks[::-1])
    else:
        adjusted_p[order[::-1]] = np.minimum.accumulate((p_values[order] * n_tests / ranks)[::-1])
    return adjusted_p.clip(max=1)


def ratio_interval(
    numerator: Estimates, denominator: Estimates, covariance: Floats, quantile: Floats
) -> tuple[Floats, Floats]:
    """Fieller's interval for a / b: each r for which a - rb is within `quantile` errors of zero.

    The ends are NaN if the denominator could be zero, since the ratio could then be of any size.
    """
    ratio, scale = numerator.value / denominator.value, quantile / denominator.value
    # The covariance of a and b, times (quantile / b)². Fieller calls the last entry g.
    v_aa = (scale * numerator.std_error) ** 2
    v_ab = scale**2 * covariance
    v_bb = (scale * denominator.std_error) ** 2
    # The quadratic is in d = r - a / b, so that a narrow interval keeps its digits:
    # quadratic d² - 2 linear d - constant = 0.
    quadratic = np.where(v_bb < 1, 1 - v_bb, np.nan)
    linear = ratio * v_bb - v_ab
    constant = (v_aa - 2 * ratio * v_ab + ratio**2 * v_bb).clip(0)
    radical = np.sqrt(linear**2 + quadratic * constant)
    return ratio + (linear - radical) / quadratic, ratio + (linear + radical) / quadratic
