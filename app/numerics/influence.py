"""How each row bears on the fit (Belsley, Kuh and Welsch; Cook)."""

import numpy as np

from ..arrays import Floats
from .covariance import LEVERAGE_ONE
from .solution import Solution
from .triangle import Weighting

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


def influence(
    solution: Solution, whitened: Floats, response: Floats, weighting: Weighting
) -> Floats:
    """One row for each of `MEASURES`. A row with a frequency is measured as one of its copies."""
    residual = whitened[:, -1]
    weighted = weighting.whitened(whitened)
    leverage = np.einsum("ij,ij->i", weighted[:, :-1], weighted[:, :-1])
    leverage[leverage > LEVERAGE_ONE] = 1
    free = np.where(leverage < 1, 1 - leverage, np.nan)
    sigma = np.nan if solution.is_perfect else solution.sigma
    standardized = weighted[:, -1] / (sigma * np.sqrt(free))
    df = solution.residual_df
    left = df - standardized**2
    left[left < _LEAST_LEFT * df] = np.nan
    studentized = standardized * np.sqrt((df - 1 or np.nan) / left)
    cooks = standardized**2 * leverage / (free * solution.rank)
    return np.array([response - residual, residual, leverage, standardized, studentized, cooks])
