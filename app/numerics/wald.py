"""Wald tests of several linear restrictions at once.

In whitened coordinates, q restrictions span a subspace. Let D hold an orthonormal basis of it in
its rows, and let g be how far the fit lies from the hypothesis along each of them. Imposing the
restrictions would add g'g to the RSS. If V is the covariance in whitened coordinates, then

    F = g' (D V D')^-1 g / q,

which is g'g / (q sigma^2) for the classical covariance.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular

from ..arrays import Floats, identity
from .covariance import Covariance, most_cautious, rests_on_leverage_one, rounding_floor, widest
from .distributions import FTest
from .floating import TINY, precise_product
from .rank import independent_rows
from .solution import Solution, coordinates, violations
from .triangle import norms, qr_triangle

AMPLE_DF = 100
"""With so many df, any more would narrow a 95% interval by about 1% at most."""

_MOST_OVERLAP = 1 - 1e-10
"""A two-way covariance is not positive if what it subtracts is more than this share of it."""
_VIOLATION_TOLERANCE = 1e-9
"""The share of a contrast's violations that must be new for them to count as independent."""


class Restriction(NamedTuple):
    """A hypothesis of q restrictions, in whitened coordinates."""

    directions: Floats
    """`(q, rank)`: D. For every k, its first k rows span the first k restrictions."""
    gaps: Floats
    """`(q,)`: g, the fit less the hypothesis along each direction."""


def restrict(solution: Solution, contrasts: Floats) -> Restriction:
    """The hypothesis that some independent, estimable contrasts, `(q, width)`, are all zero."""
    centred = coordinates(solution, contrasts)
    # With offset data the intercept and a slope are all but parallel. Making the contrasts roughly
    # orthonormal by a precise product, before they are whitened, keeps the digits that differ.
    rough_r = qr_triangle((centred @ solution.transform[:, :-1]).T)
    separating = solve_triangular(rough_r, np.eye(len(contrasts)), check_finite=False)
    whitened = precise_product(separating.T, centred)[0] @ solution.transform
    directions, r = qr(whitened[:, :-1].T, mode="economic", check_finite=False)
    # The last column is a residual: the hypothesis less the fit.
    gaps = solve_triangular(r, -whitened[:, -1], trans="T", check_finite=False)
    return Restriction(directions.T, gaps)


def nested_restrictions(
    solution: Solution, contrasts: Floats, groups: Sequence[slice]
) -> list[Restriction]:
    """For each group of contrasts, the estimable part of what it adds to all those before it."""
    indices = np.arange(len(contrasts))
    if solution.aliased:
        # A contrast is estimable if it keeps to each aliased column's relation to the others. The
        # first to break one in a new way is dropped, and subtracted from those that do the same.
        breaches = violations(solution, contrasts)
        breaches /= np.abs(breaches).max(axis=0).clip(min=TINY)
        dropped = independent_rows(breaches, _VIOLATION_TOLERANCE)
        indices = np.delete(indices, dropped)
        multiples = np.linalg.lstsq(breaches[dropped].T, breaches[indices].T)[0].T
        contrasts = contrasts[indices] - multiples @ contrasts[dropped]
    directions, gaps = np.empty((0, solution.rank)), np.empty(0)
    if len(contrasts):
        directions, gaps = restrict(solution, contrasts)
    restrictions = []
    for group in groups:
        start, stop = indices.searchsorted([group.start, group.stop])
        restrictions.append(Restriction(directions[start:stop], gaps[start:stop]))
    return restrictions


def overall_restriction(solution: Solution, response_centre: float) -> Restriction:
    """The hypothesis that the fitted values are constant, or zero if they cannot be constant."""
    constant, response = solution.projections[:, 0], solution.projections[:, -1]
    if solution.has_intercept:
        return Restriction(identity(solution.rank)[1:], response[1:])
    if solution.spans_constant:
        orthogonal_to_constant = qr(constant[:, None], check_finite=False)[0].T[1:]
        return Restriction(orthogonal_to_constant, orthogonal_to_constant @ response)
    return Restriction(identity(solution.rank), response + response_centre * constant)


def table_directions(solution: Solution, covariance: Covariance) -> tuple[Floats, Floats]:
    """The directions of each coefficient's t-test, `(p, rank)`, and of the overall F-test.

    A model string keeps CR2's exact df for these.
    """
    whitened = solution.loadings[solution.coefficient_columns, :-1]
    sizes = norms(whitened, axis=1)
    overall = overall_restriction(solution, response_centre=0).directions
    if len(overall) > covariance.df or rests_on_leverage_one(covariance, overall).any():
        overall = overall[:0]  # that F is null, so it needs no df
    return whitened / np.where(sizes > 0, sizes, 1)[:, None], overall


def f_test(solution: Solution, covariance: Covariance, restriction: Restriction) -> FTest:
    """The test of a hypothesis. Its statistic is NaN if D V D' is singular or is not known.

    Among rivals, one restriction is tested as its t-test is, and more get the largest p-value.
    """
    if not covariance.rivals:
        return _f_test(solution, covariance, restriction)
    candidates = covariance.candidates
    tests = [_f_test(solution, candidate, restriction) for candidate in candidates]
    if len(restriction.gaps) == 1 and restriction.gaps.item():
        relative_errors = np.array([[test.statistic] for test in tests]) ** -0.5
        df = np.array([[test.df_denominator] for test in tests], float)
        return tests[widest(candidates, relative_errors, df).item()]
    return tests[most_cautious(candidates, np.array([[test.p_value] for test in tests])).item()]


def _f_test(solution: Solution, covariance: Covariance, restriction: Restriction) -> FTest:
    directions, gaps = restriction
    q = len(gaps)
    is_testable = q > 0 and not solution.is_perfect
    if is_testable and covariance.leverage_one is not None:
        is_testable = not rests_on_leverage_one(covariance, directions).any()
    statistic = _chi_squared(solution, covariance, restriction) / q if is_testable else math.nan
    sum_of_squares = float(gaps.dot(gaps))
    if covariance.cluster_df is None:
        return FTest(statistic, q, covariance.df, sum_of_squares)

    # Under CR2 the statistic is taken for Hotelling's T squared: Tipton and Pustejovsky's HTZ test.
    has_df = q < covariance.cluster_df.n_clusters and not math.isnan(statistic)
    wishart_df = covariance.cluster_df.joint_eta(directions) if has_df else math.nan
    denominator_df = wishart_df - q + 1 if wishart_df > q - 1 else math.nan
    df_is_bound = has_df and q > 1 and not covariance.cluster_df.is_exact_for_joint_test(directions)
    return FTest(
        statistic=statistic * denominator_df / wishart_df,
        df=q,
        df_denominator=denominator_df,
        sum_sq=sum_of_squares,
        has_approximate_df=df_is_bound and not denominator_df >= AMPLE_DF,
    )


def _chi_squared(solution: Solution, covariance: Covariance, restriction: Restriction) -> float:
    """g' (D V D')^-1 g, found along the principal axes of D V D'."""
    directions, gaps = restriction
    if covariance.root is None:
        return (math.hypot(*gaps.tolist()) / solution.sigma) ** 2
    _, errors, axes = np.linalg.svd(covariance.root @ directions.T, full_matrices=False)
    if errors.min() < rounding_floor(solution):
        return math.nan
    standardised = axes @ gaps / errors
    if covariance.overlap_root is not None:
        # In these units the covariance is the identity less the overlap's cross-product.
        overlap = covariance.overlap_root @ directions.T @ axes.T / errors
        _, overlap_shares, overlap_axes = np.linalg.svd(overlap)
        if overlap_shares.max() > _MOST_OVERLAP:
            return math.nan
        standardised = overlap_axes @ standardised / np.sqrt(1 - overlap_shares**2)
    return float(standardised @ standardised)
