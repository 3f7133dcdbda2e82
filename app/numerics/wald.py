"""Joint tests. A set of linear restrictions is a subspace of the whitened coordinates."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular

from ..arrays import Floats, identity
from .covariance import Covariance, rests_on_unknown, rounding_floor
from .distributions import FTest
from .precise import precise_product
from .rank import independent_rows
from .solution import Solution, coordinates, violations
from .triangle import upper_factor

_MOST_EXCESS = 1 - 1e-10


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


def nested_restrictions(
    solution: Solution, rows: Floats, groups: Sequence[slice]
) -> list[Restriction]:
    """For each group of rows, what it adds to all the rows before it, where that is estimable."""
    places = np.arange(len(rows))
    if solution.aliased:
        # A row that cannot be estimated is spent on making the later rows estimable.
        gaps = violations(solution, rows)
        gaps /= np.abs(gaps).max(axis=0).clip(min=1e-300)
        spent = independent_rows(gaps, 1e-9)
        places = np.delete(places, spent)
        rows = rows[places] - np.linalg.lstsq(gaps[spent].T, gaps[places].T)[0].T @ rows[spent]
    whole = (
        restrict(solution, rows) if len(rows) else Restriction(rows[:, : solution.rank], rows[:, 0])
    )
    spans = (slice(*places.searchsorted([group.start, group.stop])) for group in groups)
    return [Restriction(whole.directions[span], whole.gaps[span]) for span in spans]


def fitted_coordinates(solution: Solution, response_centre: float) -> Floats:
    """The fitted values in whitened coordinates."""
    return np.asarray(solution.projections[:, -1] + response_centre * solution.projections[:, 0])


def _explained(solution: Solution, response_centre: float) -> Floats:
    """The fitted values in whitened coordinates, less the baseline: their mean, or else zero."""
    response = solution.projections[:, -1]
    if solution.has_intercept:
        return response[1:]
    if solution.spans_constant:
        return _beside_constant(solution) @ response
    return fitted_coordinates(solution, response_centre)


def overall_restriction(solution: Solution, response_centre: float) -> Restriction:
    directions = _beside_constant(solution) if solution.spans_constant else identity(solution.rank)
    return Restriction(directions, _explained(solution, response_centre))


def f_test(solution: Solution, covariance: Covariance, restriction: Restriction) -> FTest:
    """The statistic is NaN if the covariance along the restrictions has no inverse."""
    directions, gaps = restriction
    size, df = len(gaps), covariance.df
    statistic = math.nan
    is_unknown = (
        covariance.leverage_one is not None and rests_on_unknown(covariance, directions).any()
    )
    if size and not (solution.is_perfect or is_unknown):
        statistic = _chi_squared(solution, covariance, restriction) / size
    if covariance.cluster_df is None:
        return FTest(statistic, size, df, float(gaps.dot(gaps)))
    has_test = size < covariance.cluster_df.n_clusters and not math.isnan(statistic)
    wishart_df = covariance.cluster_df.of_all(directions) if has_test else math.nan
    denominator = wishart_df - size + 1 if wishart_df > size - 1 else math.nan
    return FTest(statistic * denominator / wishart_df, size, denominator, float(gaps.dot(gaps)))


def _chi_squared(solution: Solution, covariance: Covariance, restriction: Restriction) -> float:
    directions, gaps = restriction
    if covariance.root is None:
        return (math.hypot(*gaps.tolist()) / solution.sigma) ** 2
    _, scales, axes = np.linalg.svd(covariance.root @ directions.T, full_matrices=False)
    if scales.min() < rounding_floor(solution):
        return math.nan
    standardised = axes @ gaps / scales
    if covariance.overlap_root is not None:
        _, shares, axes = np.linalg.svd(covariance.overlap_root @ directions.T @ axes.T / scales)
        if shares.max() > _MOST_EXCESS:
            return math.nan
        standardised = axes @ standardised / np.sqrt(1 - shares**2)
    return float(standardised @ standardised)


def _beside_constant(solution: Solution) -> Floats:
    if solution.has_intercept:
        return identity(solution.rank)[1:]
    return np.asarray(qr(solution.projections[:, :1], check_finite=False)[0].T[1:])
