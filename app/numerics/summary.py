"""The statistics of a fit as a whole, such as R², F and the likelihood, and sample quantiles."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..arrays import Floats
from .covariance import Covariance, CovarianceType
from .solution import Solution
from .triangle import Triangle
from .wald import f_test, overall_restriction

_LOG_2_PI_E = math.log(2 * math.pi) + 1

VarianceMethod = Literal["reml", "ml"]

_Sample = Sequence[tuple[Floats, Floats | None]]
"""For each block, some values and their frequencies, which are None if all are 1."""


@dataclass
class Summary:
    """The fit as a whole."""

    n: int
    """Rows fitted, counting frequencies and leaving out zero weights."""
    n_dropped: int
    """Rows dropped for a missing value."""
    rank: int
    """Coefficients estimated: the design columns that are not aliased, and absorbed effects."""
    df_residual: int
    """Residual degrees of freedom: `n - rank`."""
    sigma: float | None
    """Residual standard error, of a row of weight 1."""
    rss: float
    """Weighted residual sum of squares. A mixed model's includes the penalty on its effects."""
    baseline: Literal["mean", "zero"]
    """What R² and F compare the model with: the mean whenever the design spans a constant."""
    r_squared: float | None
    """Share of the variation about the baseline that the model, or its fixed part, explains."""
    adj_r_squared: float | None
    """R² adjusted for the number of coefficients. Null for a mixed model."""
    f_statistic: float | None
    """F against the baseline. With a robust covariance, the Wald test under it."""
    f_df: list[int | float | None] | None
    """Numerator and denominator degrees of freedom of F. Null for a model of the mean alone."""
    f_p_value: float | None
    """The p-value of F."""
    log_likelihood: float | None
    """Normal log likelihood at its maximum."""
    aic: float | None
    """Akaike's criterion, counting sigma and any other variances as parameters."""
    bic: float | None
    """Schwarz's criterion, counting the same parameters."""
    residual_quantiles: list[float] | None
    """Minimum, quartiles and maximum of the weighted residuals."""
    covariance: CovarianceType
    """The estimator behind every standard error. `cluster` is CR2."""
    level: float
    """The level of the intervals and of `significant`."""
    method: VarianceMethod | None = None
    """For a mixed model: how the variances were estimated, and so which likelihood is given."""
    conditional_r_squared: float | None = None
    """For a mixed model: the share that the fixed and random effects explain together."""
    within_r_squared: float | None = None
    """With absorbed effects: the share of what they leave that the slopes explain."""
    cluster: str | None = None
    """The clusters of a clustered covariance, whether they were asked for or are the default."""
    rival_cluster: str | None = None
    """A panel's other default clusters. Each coefficient gets the wider of the two intervals."""


def summarise(
    triangle: Triangle,
    solution: Solution,
    covariance: Covariance,
    n_dropped: int,
    quantiles: list[float] | None = None,
    level: float = 0.95,
) -> Summary:
    """The summary of a least-squares fit. A statistic that does not exist is NaN."""
    n, df = solution.n, solution.residual_df
    overall = overall_restriction(solution, triangle.centre.item(-1))
    model_df = solution.rank - 1 if solution.spans_constant else solution.rank
    # A panel's F is that of its first factor. Two ways to cluster have no first.
    is_two_way = any(rival.is_two_way for rival in covariance.rivals)
    is_panel = covariance.rivals and not is_two_way
    test = f_test(solution, covariance._replace(rivals=()) if is_panel else covariance, overall)

    # Norms stand in for sums of squares, which could overflow.
    explained_norm = math.hypot(*overall.gaps.tolist())
    total_norm = math.hypot(explained_norm, solution.residual_norm)
    r_squared = adj_r_squared = log_likelihood = math.nan
    if total_norm and not solution.is_constant:
        r_squared = (explained_norm / total_norm) ** 2
        if df:
            adj_r_squared = r_squared - (solution.residual_norm / total_norm) ** 2 * model_df / df

    if not solution.is_perfect:
        log_variance = 2 * math.log(solution.residual_norm) - math.log(n)
        log_likelihood = (triangle.log_precision - n * (_LOG_2_PI_E + log_variance)) / 2
    rank = solution.rank + solution.absorbed_rank
    n_parameters = rank + 1  # sigma counts too
    return Summary(
        n=n,
        n_dropped=n_dropped,
        rank=rank,
        df_residual=df,
        sigma=solution.sigma,
        rss=solution.rss,
        baseline="mean" if solution.spans_constant else "zero",
        r_squared=r_squared,
        adj_r_squared=adj_r_squared,
        f_statistic=test.statistic,
        f_df=[model_df, test.df_denominator] if model_df else None,
        f_p_value=test.p_value,
        log_likelihood=log_likelihood,
        aic=2 * n_parameters - 2 * log_likelihood,
        bic=math.log(n) * n_parameters - 2 * log_likelihood,
        residual_quantiles=quantiles,
        covariance="cluster" if covariance.rivals else covariance.kind,
        cluster=covariance.cluster,
        rival_cluster=covariance.rivals[0].cluster if is_panel else None,
        level=level,
    )


def five_numbers(sample: _Sample) -> list[float]:
    """The minimum, the three quartiles and the maximum."""
    return even_quantiles(sample, 4)


def even_quantiles(sample: _Sample, steps: int) -> list[float]:
    """The quantiles at 0, 1 / `steps`, ... 1, by R's default rule. May sort the values in place."""
    values, frequencies = sample[0]
    if len(sample) > 1:
        values = np.concatenate([block_values for block_values, _ in sample])
    if frequencies is None:
        values.sort()
        return _interpolated_quantiles(values.item, len(values), steps)
    order = values.argsort()
    frequencies = np.concatenate([counts for _, counts in sample if counts is not None])
    cumulative = frequencies[order].cumsum()

    def order_statistic(index: int) -> float:
        return values.item(order[cumulative.searchsorted(index, "right")])

    return _interpolated_quantiles(order_statistic, int(cumulative[-1]), steps)


def _interpolated_quantiles(
    order_statistic: Callable[[int], float], n: int, steps: int
) -> list[float]:
    """Even quantiles of n values, where `order_statistic(0)` is the least of the values."""
    quantiles = []
    for step in range(steps + 1):
        index, remainder = divmod(step * (n - 1), steps)
        quantile = order_statistic(index)
        if remainder:
            quantile += (order_statistic(index + 1) - quantile) * (remainder / steps)
        quantiles.append(quantile)
    return quantiles
