"""How each row bears on the fit, and checks of the assumptions, from the weighted residuals."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from ..arrays import Floats
from .rank import LEVERAGE_ONE
from .solution import Solution, solve
from .triangle import Triangle, Weighting, merge, norms, reduce_rows

_LEAST_LEFT = 1e-5
"""Of the RSS once a row's share is taken away. Below that, too few digits are left."""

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
    """What the checks need of some consecutive rows."""

    squares_fit: Triangle
    powers: Floats
    steps: float
    """The squared differences between neighbours. Rows with frequencies have no neighbours."""
    first: float
    last: float


def influence(
    solution: Solution,
    whitened: Floats,
    response: Floats,
    weighting: Weighting,
    absorbed: Floats | float = 0.0,
) -> Floats:
    """One row for each of `MEASURES`. A row with a frequency is measured as one of its copies."""
    residual = whitened[:, -1]
    weighted = weighting.whitened(whitened)
    leverage = np.einsum("ij,ij->i", weighted[:, :-1], weighted[:, :-1]) + absorbed
    leverage[leverage > LEVERAGE_ONE] = 1
    free = np.where(leverage < 1, 1 - leverage, np.nan)
    sigma = np.nan if solution.is_perfect else solution.sigma
    standardized = weighted[:, -1] / (sigma * np.sqrt(free))
    df = solution.residual_df
    left = df - standardized**2
    left[left < _LEAST_LEFT * df] = np.nan
    studentized = standardized * np.sqrt((df - 1 or np.nan) / left)
    cooks = standardized**2 * leverage / (free * (solution.rank + solution.absorbed_rank))
    return np.array([response - residual, residual, leverage, standardized, studentized, cooks])


def residual_sums(errors: Floats, block: Floats, weighting: Weighting) -> ResidualSums:
    """`errors` are the block's weighted residuals over sigma. Overwrites `block`."""
    block[:, -1] = squares = errors**2
    powers = [weighting.total(power) for power in (errors, squares, squares * errors, squares**2)]
    steps = np.diff(errors) if weighting.frequencies is None else np.full(1, np.nan)
    squares_fit = reduce_rows(block, Weighting(None, weighting.frequencies))
    return ResidualSums(squares_fit, np.array(powers), float(steps @ steps), errors[0], errors[-1])


def joined(before: ResidualSums, after: ResidualSums) -> ResidualSums:
    steps = before.steps + (after.first - before.last) ** 2 + after.steps
    squares_fit = merge([before.squares_fit, after.squares_fit])
    return ResidualSums(squares_fit, before.powers + after.powers, steps, before.first, after.last)


def breusch_pagan(sums: ResidualSums) -> ChiSquaredTest:
    """Koenker's studentized form: n R² of the squared residuals on the design."""
    fit = solve(sums.squares_fit, intercept=True)
    spread = fit.centred_norms[-1]
    if fit.rank == 1 or spread < 1e-10 * math.sqrt(fit.n):
        return _test(math.nan, fit.rank - 1)
    return _test(fit.n * float(np.square(fit.projections[1:, -1] / spread).sum()), fit.rank - 1)


def jarque_bera(sums: ResidualSums) -> ChiSquaredTest:
    n = sums.squares_fit.n
    mean, second, third, fourth = sums.powers / n
    variance = second - mean**2
    if variance < 1e-10 * second:
        return _test(math.nan, 2)
    skewness = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
    kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2
    return _test(float(n / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4)), 2)


def durbin_watson(sums: ResidualSums) -> float:
    return float(sums.steps / sums.powers[1])


def collinearity(triangle: Triangle, solution: Solution) -> tuple[Floats, float]:
    """Variance inflation of each column after the constant, and the condition number."""
    centred = solution if solution.has_intercept else solve(triangle, intercept=True)
    inverse = centred.loadings[1:-1, 1:-1] * centred.centred_norms[1:-1, None]
    inflation = norms(inverse, 1) ** 2
    inflation[[place - 1 for place in centred.aliased]] = np.nan
    if not inverse.size:
        return inflation, math.nan
    singular_values = np.linalg.svd(inverse, compute_uv=False)
    return inflation, float(singular_values[0] / singular_values[-1])


def _test(statistic: float, df: int) -> ChiSquaredTest:
    return ChiSquaredTest(statistic, df, float(chdtrc(df, statistic)))
