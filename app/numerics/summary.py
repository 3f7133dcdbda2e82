"""The statistics of a fit as a whole."""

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

Method = Literal["reml", "ml"]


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
    method: Method | None = None
    """For a mixed model: how the variances were estimated, and so which likelihood is given."""
    conditional_r_squared: float | None = None
    """For a mixed model: the share that the fixed and random effects explain together."""
    within_r_squared: float | None = None
    """With absorbed effects: the share of what they leave that the slopes explain."""


def summarise(
    triangle: Triangle,
    solution: Solution,
    covariance: Covariance,
    n_dropped: int,
    quantiles: list[float] | None = None,
    level: float = 0.95,
) -> Summary:
    n, rank, df = solution.n, solution.rank, solution.residual_df
    model_df = rank - solution.spans_constant
    overall = overall_restriction(solution, triangle.centre.item(-1))
    explained_norm = math.hypot(*overall.gaps.tolist())
    total_length = math.hypot(explained_norm, solution.residual_norm)
    r_squared = adjusted = log_likelihood = math.nan
    if total_length and not solution.is_constant:
        r_squared = (explained_norm / total_length) ** 2
        if df:
            adjusted = r_squared - (solution.residual_norm / total_length) ** 2 * model_df / df
    if not solution.is_perfect:
        log_variance = 2 * math.log(solution.residual_norm) - math.log(n)
        log_likelihood = (triangle.log_precision - n * (_LOG_2_PI_E + log_variance)) / 2
    rank += solution.absorbed_rank
    test = f_test(solution, covariance, overall)
    return Summary(
        n=n,
        n_dropped=n_dropped,
        rank=rank,
        df_residual=df,
        sigma=solution.sigma,
        rss=solution.rss,
        baseline="mean" if solution.spans_constant else "zero",
        r_squared=r_squared,
        adj_r_squared=adjusted,
        f_statistic=test.statistic,
        f_df=[model_df, test.df_denominator] if model_df else None,
        f_p_value=test.p_value,
        log_likelihood=log_likelihood,
        aic=2 * (rank + 1) - 2 * log_likelihood,
        bic=math.log(n) * (rank + 1) - 2 * log_likelihood,
        residual_quantiles=quantiles,
        covariance=covariance.kind,
        level=level,
    )


def five_numbers(parts: Sequence[tuple[Floats, Floats | None]]) -> list[float]:
    return even_quantiles(parts, 4)


def even_quantiles(parts: Sequence[tuple[Floats, Floats | None]], steps: int) -> list[float]:
    """R's default quantiles at 0, 1 / `steps`, ... 1, of values and frequencies in parts."""
    values = parts[0][0] if len(parts) == 1 else np.concatenate([part[0] for part in parts])
    if parts[0][1] is None:
        values.sort()
        return _interpolated(values.item, len(values) - 1, steps)
    order = values.argsort()
    ends = np.concatenate([counts for _, counts in parts if counts is not None])[order].cumsum()
    return _interpolated(
        lambda rank: values.item(order[ends.searchsorted(rank, "right")]), int(ends[-1]) - 1, steps
    )


def _interpolated(ranked: Callable[[int], float], last: int, steps: int) -> list[float]:
    quantiles = [ranked(0)]
    for step in range(1, steps):
        rank, part = divmod(step * last, steps)
        below = ranked(rank)
        quantiles.append(below + (ranked(rank + (part > 0)) - below) * (part / steps))
    return [*quantiles, ranked(last)]
