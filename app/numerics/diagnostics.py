"""How each row bears on the fit, and checks of the assumptions, from the weighted residuals.

The measures of influence are those of Belsley, Kuh and Welsch, and Cook's distance. The checks
need only sums, which are made for each block and then merged.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from ..arrays import Floats
from .rank import LEVERAGE_ONE
from .solution import Solution, solve
from .triangle import Triangle, Weighting, merge, norms, reduce_rows

_LEAST_RSS_SHARE = 1e-5
"""If deleting a row leaves less of the RSS than this, too few digits are left to studentize it."""
_LEAST_VARIATION = 1e-10
"""Scaled residuals, or their squares, that vary by less than this are taken to be constant."""

MEASURES = (
    "fitted",
    "residual",
    "leverage",
    "standardized_residual",
    "studentized_residual",
    "cooks_distance",
)


@dataclass
class ChiSquaredTest:
    """A test whose statistic is chi-squared when the assumption holds."""

    statistic: float | None
    """The statistic."""
    df: int
    """Its degrees of freedom."""
    p_value: float | None
    """Small when the data speak against the assumption."""


class ResidualSums(NamedTuple):
    """What the checks need of some consecutive rows. A residual here is weighted, over sigma."""

    squares_triangle: Triangle
    """The triangle for a regression of the squared residuals on the design."""
    power_sums: Floats
    """`(4,)`: the sums of the residuals' first four powers."""
    squared_differences: float
    """The sum of (e[i + 1] - e[i])². NaN with frequencies, which give the copies no order."""
    first_residual: float
    last_residual: float


def influence(
    solution: Solution,
    whitened: Floats,
    response: Floats,
    weighting: Weighting,
    absorbed_leverage: Floats | float = 0.0,
) -> Floats:
    """The `MEASURES` of each row, `(6, n_rows)`. A row with a frequency is measured as one copy.

    `whitened`, `(n_rows, rank + 1)`, holds each row's whitened coordinates and its residual.
    """
    residual = whitened[:, -1]
    weighted = weighting.equalised(whitened)
    leverage = np.einsum("ij,ij->i", weighted[:, :-1], weighted[:, :-1]) + absorbed_leverage
    leverage[leverage > LEVERAGE_ONE] = 1
    one_minus_leverage = np.where(leverage < 1, 1 - leverage, np.nan)
    sigma = np.nan if solution.is_perfect else solution.sigma
    standardized = weighted[:, -1] / (sigma * np.sqrt(one_minus_leverage))

    # These are the df and the RSS, in units of sigma squared, of a fit without the row.
    df = solution.residual_df
    deleted_df = np.nan if df == 1 else df - 1
    deleted_rss = df - standardized**2
    deleted_rss[deleted_rss < _LEAST_RSS_SHARE * df] = np.nan
    studentized = standardized * np.sqrt(deleted_df / deleted_rss)

    rank = solution.rank + solution.absorbed_rank
    cooks = standardized**2 * leverage / (one_minus_leverage * rank)
    return np.array([response - residual, residual, leverage, standardized, studentized, cooks])


def residual_sums(residuals: Floats, block: Floats, weighting: Weighting) -> ResidualSums:
    """The sums of one block, from its weighted residuals over sigma. Overwrites `block`."""
    squares = residuals**2
    block[:, -1] = squares
    powers = (residuals, squares, squares * residuals, squares**2)
    differences = np.diff(residuals) if weighting.frequencies is None else np.full(1, np.nan)
    return ResidualSums(
        squares_triangle=reduce_rows(block, Weighting(frequencies=weighting.frequencies)),
        power_sums=np.array([weighting.total(power) for power in powers]),
        squared_differences=float(differences @ differences),
        first_residual=residuals[0],
        last_residual=residuals[-1],
    )


def joined(before: ResidualSums, after: ResidualSums) -> ResidualSums:
    """The sums of two runs of rows, of which the second directly follows the first."""
    across_join = (after.first_residual - before.last_residual) ** 2
    return ResidualSums(
        squares_triangle=merge([before.squares_triangle, after.squares_triangle]),
        power_sums=before.power_sums + after.power_sums,
        squared_differences=before.squared_differences + across_join + after.squared_differences,
        first_residual=before.first_residual,
        last_residual=after.last_residual,
    )


def breusch_pagan(sums: ResidualSums) -> ChiSquaredTest:
    """The test of even noise, in Koenker's form: n R² of the squared residuals on the design."""
    fit = solve(sums.squares_triangle, intercept=True)
    total_norm, df = fit.centred_norms[-1], fit.rank - 1
    if not df or total_norm < _LEAST_VARIATION * math.sqrt(fit.n):
        return chi_squared_test(math.nan, df)
    r_squared = float(np.square(fit.projections[1:, -1] / total_norm).sum())
    return chi_squared_test(fit.n * r_squared, df)


def jarque_bera(sums: ResidualSums) -> ChiSquaredTest:
    """The test of normal noise, from the residuals' skewness and kurtosis."""
    n = sums.squares_triangle.n
    mean, second, third, fourth = sums.power_sums / n  # the moments about zero
    variance = second - mean**2
    if variance < _LEAST_VARIATION * second:
        return chi_squared_test(math.nan, df=2)
    skewness = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
    kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2
    return chi_squared_test(float(n / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4)), df=2)


def durbin_watson(sums: ResidualSums) -> float:
    """The statistic for serial correlation, which is near 2 if there is none."""
    return float(sums.squared_differences / sums.power_sums[1])


def collinearity(triangle: Triangle, solution: Solution) -> tuple[Floats, float]:
    """The variance inflation factor of each column after the constant, and the condition number.

    Both describe the design columns once they are centred and scaled to a norm of 1.
    """
    centred = solution if solution.has_intercept else solve(triangle, intercept=True)
    # This is a root of the inverse of the columns' correlation matrix.
    inverse_root = centred.loadings[1:-1, 1:-1] * centred.centred_norms[1:-1, None]
    inflation = norms(inverse_root, axis=1) ** 2
    inflation[[column - 1 for column in centred.aliased]] = np.nan  # The constant has no entry.
    if not inverse_root.size:
        return inflation, math.nan
    singular_values = np.linalg.svd(inverse_root, compute_uv=False)
    return inflation, float(singular_values[0] / singular_values[-1])


def chi_squared_test(statistic: float, df: int) -> ChiSquaredTest:
    return ChiSquaredTest(statistic, df, float(chdtrc(df, statistic)))
