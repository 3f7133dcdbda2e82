"""Joint tests. A set of linear restrictions is a subspace of the whitened coordinates."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular

from ..arrays import Floats
from .covariance import Covariance, rests_on_unknown, rounding_floor
from .precise import precise_product
from .solution import Solution, coordinates
from .triangle import upper_factor


class Restriction(NamedTuple):
    directions: Floats
    """Orthonormal rows. The first k span the first k restrictions."""
    gaps: Floats
    """How far the fit lies from the restrictions along each. Their squares add to the RSS."""


def restrict(solution: Solution, rows: Floats) -> Restriction:
    """Each row holds independent weights on the coefficients, and last the value of their sum."""
    start = coordinates(solution, rows)
    rough = upper_factor((start @ solution.transform[:, :-1]).T)
    # With offset data the intercept and a slope are all but parallel. Separating them
    # by a precise product, before they are whitened, keeps the digits that tell them apart.
    mixing = solve_triangular(rough, np.eye(len(rows)), check_finite=False)
    whitened = precise_product(mixing.T, start)[0] @ solution.transform
    directions, factor = qr(whitened[:, :-1].T, mode="economic", check_finite=False)
    gaps = solve_triangular(factor, whitened[:, -1], trans="T", check_finite=False)
    return Restriction(directions.T, gaps)


def explained(solution: Solution, response_centre: float) -> Floats:
    """The fitted values in whitened coordinates, less the baseline: their mean, or else zero."""
    constant, response = solution.projections[:, 0], solution.projections[:, -1]
    if solution.intercept:
        return response[1:]
    if solution.spans_constant:
        return _beside_constant(solution) @ response
    return response + response_centre * constant


def overall_restriction(solution: Solution, response_centre: float) -> Restriction:
    directions = _beside_constant(solution) if solution.spans_constant else np.eye(solution.rank)
    return Restriction(directions, explained(solution, response_centre))


def wald_statistic(solution: Solution, covariance: Covariance, restriction: Restriction) -> float:
    """The chi-squared form. NaN if the covariance along the restrictions has no inverse."""
    directions, gaps = restriction
    if solution.is_perfect or rests_on_unknown(covariance, directions).any():
        return math.nan
    if covariance.factor is None:
        return float(np.square(gaps / solution.sigma).sum())
    _, scales, axes = np.linalg.svd(covariance.factor @ directions.T, full_matrices=False)
    if scales.min(initial=math.inf) < rounding_floor(solution):
        return math.nan
    return float(np.square(axes @ gaps / scales).sum())


def _beside_constant(solution: Solution) -> Floats:
    if solution.intercept:
        return np.eye(solution.rank)[1:]
    return np.asarray(qr(solution.projections[:, :1], check_finite=False)[0].T[1:])
