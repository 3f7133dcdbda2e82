"""Student's t and F: tests, intervals, and p-values adjusted for being one of many."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, NamedTuple, Self

import numpy as np
from scipy.special import fdtrc, stdtr, stdtrit

from ..arrays import Floats

Alternative = Literal["two-sided", "less", "greater"]
Adjustment = Literal["none", "holm", "bonferroni", "fdr"]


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

    def plus_noise(self, deviation: Floats | float) -> Self:
        return replace(self, std_error=np.hypot(self.std_error, deviation))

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
    distinct, places = np.unique(df, return_inverse=True)  # a quantile costs more than a sort
    return np.asarray(-stdtrit(distinct, tail)[places])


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
