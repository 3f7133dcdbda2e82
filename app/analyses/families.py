"""Comparisons among means, in families whose p-values and intervals allow for one another."""

import math
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtr

from ..arrays import Floats, Integers
from ..errors import Problem
from ..limits import require_worker
from ..numerics.distributions import Adjustment, Estimates, adjusted, ratio_interval
from ..numerics.tukey import tukey_quantile, tukey_tail

Compare = Literal["pairs", "reference", "none"]
Control = Literal["tukey", Adjustment]

_MOST_COMPARISONS = 50_000
_INLINE_COMPARISONS = 200


class Families(NamedTuple):
    """The places of the two means in each comparison, family after family.

    As in emmeans, a comparison that cannot be estimated still counts in its family.
    """

    later: Integers
    earlier: Integers
    n_means: int
    n_pairs: int
    """Of one family, as is `n_means`."""
    control: Control

    def gaps(self, values: Floats) -> Floats:
        """From a value or a row for each mean, one for each comparison."""
        columns = np.ascontiguousarray(values.T)  # models read their contrasts column by column
        gaps = columns.take(self.later, -1)
        gaps -= columns.take(self.earlier, -1)
        return gaps.T

    def adjusted(self, differences: Estimates) -> Floats:
        statistics, p_values = differences.test()
        if self.control == "tukey":
            return tukey_tail(statistics, self.n_means, differences.df).clip(min=p_values)
        each = np.nan_to_num(p_values, nan=1).reshape(-1, self.n_pairs)
        found = np.hstack([adjusted(family, self.control) for family in each])
        return np.where(np.isnan(p_values), np.nan, found)

    def intervals(self, differences: Estimates, level: float) -> tuple[Floats, Floats]:
        """Wide enough for those of a family to hold together."""
        if self.control == "none":
            return differences.interval(level)
        if self.control != "tukey":
            return differences.interval(1 - (1 - level) / self.n_pairs)
        quantile = tukey_quantile(1 - level, self.n_means, differences.df)
        if isinstance(quantile, np.ndarray):
            margin = quantile * differences.std_error
            return differences.value - margin, differences.value + margin
        # By its level, so that a posterior can give its own kind of interval.
        return differences.interval(1 - 2 * float(stdtr(float(differences.df), -quantile)))

    def lifts(self, means: Estimates, differences: Estimates, level: float) -> list[Floats]:
        """Each difference over the earlier mean, and the ends of that ratio's interval."""
        base = Estimates(means.value[self.earlier], means.std_error[self.earlier], math.nan)
        errors, (low, high) = differences.std_error, self.intervals(differences, level)
        # The later mean is the sum of these two, so its variance tells their covariance.
        covariance = (self.gaps(means.std_error**2) - errors**2) / 2
        quantile = np.where(errors == 0, 0, (high - low) / 2 / errors)
        lifts = differences.value / np.where(base.value == 0, np.nan, base.value)
        return [lifts, *ratio_interval(differences, base, covariance, quantile)]


def families_of(n_means: int, size: int, compare: Compare, control: Control) -> Families:
    """Each run of `size` means is a family, compared in the order b - a, c - a, c - b."""
    pairs = {"pairs": math.comb(size, 2), "reference": size - 1, "none": 0}[compare]
    if (count := n_means // size * pairs) > _MOST_COMPARISONS:
        detail = f"Comparisons: {count:,}, and the limit is {_MOST_COMPARISONS:,}."
        raise Problem("over_limit", f"{detail} Set `compare` to reference or none.")
    if count > _INLINE_COMPARISONS:
        require_worker()
    bases = {"pairs": size, "reference": 1, "none": 0}[compare]
    earlier, later = np.nonzero(np.arange(bases)[:, None] < np.arange(size))
    starts = np.arange(0, n_means, size)[:, None]
    places = (starts + later).ravel(), (starts + earlier).ravel()
    return Families(*places, size, pairs, control if pairs > 1 else "none")
