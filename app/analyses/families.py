"""Comparisons among means, in families whose p-values and intervals allow for one another.

The means come in runs of equal length, one run for each combination of `by`. The comparisons
within a run are a family, and are in the order b - a, c - a, c - b. As in emmeans, a comparison
that cannot be estimated still counts in its family.
"""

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
FamilyAdjustment = Literal["tukey", Adjustment]

_MOST_COMPARISONS = 50_000
_MOST_COMPARISONS_ON_EVENT_LOOP = 200


class RelativeChanges(NamedTuple):
    """Each difference over its earlier mean, and the ends of that ratio's interval."""

    relative: Floats
    relative_low: Floats
    relative_high: Floats


class Families(NamedTuple):
    """All the comparisons of an answer, family after family. Each is one mean less another."""

    later: Integers
    """For each comparison, the index of the mean that is subtracted from."""
    earlier: Integers
    """For each comparison, the index of the mean that is subtracted."""
    means_per_family: int
    comparisons_per_family: int
    adjustment: FamilyAdjustment

    def differences(self, values: Floats) -> Floats:
        """The later less the earlier: from `(n_means, ...)` to `(n_comparisons, ...)`."""
        columns = np.ascontiguousarray(values.T)  # Models read their contrasts column by column.
        differences = columns.take(self.later, axis=-1)
        differences -= columns.take(self.earlier, axis=-1)
        return differences.T

    def adjusted_p_values(self, statistics: Floats, p_values: Floats, df: Floats | float) -> Floats:
        if self.adjustment == "tukey":
            return tukey_tail(statistics, self.means_per_family, df).clip(min=p_values)
        by_family = np.nan_to_num(p_values, nan=1).reshape(-1, self.comparisons_per_family)
        adjusted_p_values = np.hstack([adjusted(family, self.adjustment) for family in by_family])
        return np.where(np.isnan(p_values), np.nan, adjusted_p_values)

    def intervals(self, differences: Estimates, level: float) -> tuple[Floats, Floats]:
        """Simultaneous intervals within each family: Tukey's, or else Bonferroni's."""
        if self.adjustment == "none":
            return differences.interval(level)
        if self.adjustment != "tukey":
            return differences.interval(1 - (1 - level) / self.comparisons_per_family)
        quantile = tukey_quantile(1 - level, self.means_per_family, differences.df)
        if isinstance(quantile, np.ndarray):
            margin = quantile * differences.std_error
            return differences.value - margin, differences.value + margin
        # The quantile is turned into a level, so that a posterior can give a credible interval.
        return differences.interval(1 - 2 * float(stdtr(float(differences.df), -quantile)))

    def relative_changes(
        self, means: Estimates, differences: Estimates, level: float
    ) -> RelativeChanges:
        """The intervals are Fieller's, at the quantile that the differences' intervals have."""
        earlier = Estimates(means.value[self.earlier], means.std_error[self.earlier], math.nan)
        errors = differences.std_error
        low, high = self.intervals(differences, level)
        quantile = np.where(errors == 0, 0, (high - low) / 2 / errors)
        # The later mean is the earlier plus the difference, so its variance gives their covariance.
        covariance = (self.differences(means.std_error**2) - errors**2) / 2
        ratios = differences.value / np.where(earlier.value == 0, np.nan, earlier.value)
        ratio_low, ratio_high = ratio_interval(differences, earlier, covariance, quantile)
        return RelativeChanges(ratios, ratio_low, ratio_high)


def families_of(
    n_means: int, means_per_family: int, compare: Compare, adjustment: FamilyAdjustment
) -> Families:
    # A mean among the first `n_baselines` of a family is subtracted from every mean after it.
    n_baselines = {"pairs": means_per_family, "reference": 1, "none": 0}[compare]
    per_family = math.comb(means_per_family, 2) - math.comb(means_per_family - n_baselines, 2)
    n_comparisons = n_means // means_per_family * per_family
    if n_comparisons > _MOST_COMPARISONS:
        raise Problem(
            "over_limit",
            f"Comparisons: {n_comparisons:,}, and the limit is {_MOST_COMPARISONS:,}."
            " Set `compare` to reference or none.",
        )
    if n_comparisons > _MOST_COMPARISONS_ON_EVENT_LOOP:
        require_worker()
    earlier, later = np.nonzero(np.arange(n_baselines)[:, None] < np.arange(means_per_family))
    family_starts = np.arange(0, n_means, means_per_family)[:, None]
    return Families(
        later=(family_starts + later).ravel(),
        earlier=(family_starts + earlier).ravel(),
        means_per_family=means_per_family,
        comparisons_per_family=per_family,
        adjustment=adjustment if per_family > 1 else "none",
    )
