"""Comparisons among means, in families whose p-values and intervals allow for one another.

The means come in runs of equal length, one run for each fit and combination of `by`. Means are
compared within a run, in the order b - a, c - a, c - b. For Tukey's method each run is a family.
For the others, all the comparisons of an answer are one. As in emmeans, a comparison that cannot
be estimated still counts, but a run that has no estimate at all does not.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtr

from ..arrays import Floats, Integers, Mask
from ..errors import Problem
from ..limits import require_worker
from ..numerics.distributions import Adjustment, Estimates, adjusted, ratio_interval
from ..numerics.tukey import tukey_quantile, tukey_tail
from .subject import check_entries

Compare = Literal["pairs", "reference", "none"]
FamilyAdjustment = Literal["tukey", Adjustment]

_MOST_COMPARISONS = 50_000
_MOST_COMPARISONS_ON_EVENT_LOOP = 200


class Families(NamedTuple):
    """All the comparisons of an answer, run after run. Each is one mean less another."""

    later: Integers
    """For each comparison, the index of the mean that is subtracted from."""
    earlier: Integers
    """For each comparison, the index of the mean that is subtracted."""
    means_per_run: int
    comparisons_per_run: int
    adjustment: FamilyAdjustment

    def differences(self, values: Floats) -> Floats:
        """The later less the earlier: from `(n_means, ...)` to `(n_comparisons, ...)`."""
        columns = np.ascontiguousarray(values.T)  # Models read their contrasts column by column.
        differences = columns.take(self.later, axis=-1)
        differences -= columns.take(self.earlier, axis=-1)
        return differences.T

    def adjusted_p_values(self, differences: Estimates, tests: tuple[Floats, Floats]) -> Floats:
        statistics, p_values = tests
        if self.adjustment == "tukey":
            return tukey_tail(statistics, self.means_per_run, differences.df).clip(min=p_values)
        family = np.where(self._is_in_family(differences), np.nan_to_num(p_values, nan=1), np.nan)
        return np.where(np.isnan(p_values), np.nan, adjusted(family, self.adjustment))

    def _is_in_family(self, differences: Estimates) -> Mask:
        """Whether each comparison counts in the one family of the whole answer."""
        has_value = ~np.isnan(differences.value).reshape(-1, self.comparisons_per_run)
        return np.repeat(has_value.any(axis=1), self.comparisons_per_run)

    def intervals(self, differences: Estimates, level: float) -> tuple[Floats, Floats]:
        """Simultaneous intervals within each family: Tukey's, or else Bonferroni's."""
        if self.adjustment == "none":
            return differences.interval(level)
        if self.adjustment != "tukey":
            family_size = max(self._is_in_family(differences).sum(), 1)
            return differences.interval(1 - (1 - level) / family_size)
        quantile = tukey_quantile(1 - level, self.means_per_run, differences.df)
        if isinstance(quantile, np.ndarray):
            margin = quantile * differences.std_error
            return differences.value - margin, differences.value + margin
        # The quantile is turned into a level, so that a posterior can give a credible interval.
        return differences.interval(1 - 2 * float(stdtr(float(differences.df), -quantile)))

    def relative_changes(self, means: Estimates, differences: Estimates, level: float) -> Floats:
        """`(3, n_comparisons)`: each difference over the size of its earlier mean, and two ends.

        The intervals are Fieller's, at the quantile that the differences' intervals have.
        """
        earlier, errors = means.value[self.earlier], differences.std_error
        sizes = Estimates(np.abs(earlier), means.std_error[self.earlier], math.nan)
        low, high = self.intervals(differences, level)
        quantile = np.where(errors == 0, 0, (high - low) / 2 / errors)
        # The later mean is the earlier plus the difference, so its variance gives their covariance.
        covariance = np.sign(earlier) * (self.differences(means.std_error**2) - errors**2) / 2
        ratios = differences.value / np.where(earlier == 0, np.nan, sizes.value)
        return np.array([ratios, *ratio_interval(differences, sizes, covariance, quantile)])


def families_of(
    n_means: int, means_per_run: int, n_fits: int, compare: Compare, adjustment: FamilyAdjustment
) -> Families:
    """`n_means` counts the means of one fit."""
    # A mean among the first `n_baselines` of a run is subtracted from every mean after it.
    n_baselines = {"pairs": means_per_run, "reference": 1, "none": 0}[compare]
    per_run = math.comb(means_per_run, 2) - math.comb(means_per_run - n_baselines, 2)
    n_comparisons = n_means // means_per_run * per_run
    if n_comparisons > _MOST_COMPARISONS:
        raise Problem(
            "over_limit",
            f"Comparisons: {n_comparisons:,}, and the limit is {_MOST_COMPARISONS:,}."
            " Set `compare` to reference or none.",
        )
    check_entries(n_fits * (n_means + n_comparisons))
    if n_fits * n_comparisons > _MOST_COMPARISONS_ON_EVENT_LOOP:
        require_worker()
    earlier, later = np.nonzero(np.arange(n_baselines)[:, None] < np.arange(means_per_run))
    run_starts = np.arange(0, n_fits * n_means, means_per_run)[:, None]
    return Families(
        later=(run_starts + later).ravel(),
        earlier=(run_starts + earlier).ravel(),
        means_per_run=means_per_run,
        comparisons_per_run=per_run,
        adjustment="none" if adjustment == "tukey" and per_run <= 1 else adjustment,
    )
