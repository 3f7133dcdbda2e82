"""A second pass in extended precision, for the fits that would lose digits without it.

The first solution gives a basis in which the design is almost orthonormal and the response is
almost its own residual. Rows are carried into that basis by a precise product, after which
ordinary arithmetic loses nothing. Only the residual's cross-products, which all but cancel,
are summed precisely too.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from ..arrays import Floats
from .precise import precise_product, two_sum
from .rank import INPUT_ROUNDING
from .solution import Refinement, Solution
from .triangle import (
    Triangle,
    Weighting,
    joint_factor,
    norms,
    positive_diagonal,
    scaled_rows,
    upper_factor,
)

# The most that cancellation may magnify rounding while 12 digits are still safe.
COLUMN_GROWTH = 200
RESPONSE_GROWTH = 2_000


class Rebased(NamedTuple):
    factor: Floats
    gradient: Floats
    gradient_error: Floats


def loses_digits(solution: Solution, triangle: Triangle) -> bool:
    if not solution.rank:
        return False
    root_mass = abs(triangle.r.item(0))
    # A constant response has no digits to lose, though the columns' relations still have.
    residual_norm = math.inf if solution.is_constant else solution.residual_norm
    # An intercept near zero is the small difference of two large means.
    scale = max(abs(solution.loadings.item(0, -1)), residual_norm / root_mass)
    if abs(solution.centre.item(-1)) > COLUMN_GROWTH * scale:
        return True
    # The judgement of rank has already bounded the growth, which usually settles it.
    if _is_modest(
        solution.rounding_share / INPUT_ROUNDING,
        solution.residual_rounding / INPUT_ROUNDING,
        residual_norm,
    ):
        return False
    sizes = solution.centred_norms
    if not solution.has_intercept:
        sizes = np.hypot(sizes, root_mass * triangle.centre)
    *column_growth, cancelled = norms(solution.transform * sizes[:, None]).tolist()
    return not _is_modest(max(column_growth), cancelled, residual_norm)


def _is_modest(column_growth: float, cancelled: float, residual_norm: float) -> bool:
    return column_growth <= COLUMN_GROWTH and cancelled <= RESPONSE_GROWTH * residual_norm


def rebase(
    solution: Solution,
    response_centre: float,
    block: Floats,
    weighting: Weighting,
    lost: Floats | None = None,
) -> Rebased:
    """`lost` is what was rounded off each column after the constant, if it is known."""
    mass = weighting.weights()
    high, low = precise_product(block, solution.loadings)
    if lost is not None:
        high, low = two_sum(high, low + lost.T @ solution.loadings[1:])
    residual, residual_low = (part[:, -1] * (1 if mass is None else mass) for part in (high, low))
    gradient, error = (part[:, 0] for part in precise_product(high.T[:-1], residual[:, None]))
    error += low.T[:-1] @ residual + high.T[:-1] @ residual_low
    block -= np.append(solution.centre[:-1], response_centre)
    rows = np.vstack([high.T, block.T]).T
    return Rebased(upper_factor(scaled_rows(rows, mass)), gradient, error)


def refine(solution: Solution, parts: Iterable[Rebased]) -> Refinement:
    rank = solution.rank
    factor, gradient, error = None, np.zeros(rank), np.zeros(rank)
    for part in parts:
        factor = joint_factor(factor, part.factor)
        gradient, lost = two_sum(gradient, part.gradient)
        error += lost + part.gradient_error
    assert factor is not None
    factor = positive_diagonal(factor[: rank + 1])
    factor[:rank, rank] = solve_triangular(
        factor[:rank, :rank], gradient + error, trans="T", check_finite=False
    )
    return Refinement(solution.loadings, factor)


def refine_merged(
    solution: Solution, centre: Floats, shards: Iterable[tuple[Triangle, Solution]]
) -> Refinement:
    """The same from the triangles of some shards, whose rows are gone. `centre` is the merge's."""
    factor, shift = None, np.append(solution.centre[:-1], centre[-1])
    for triangle, own in shards:
        rows, origin, missed = triangle.r, triangle.centre, np.zeros(1)
        if own.refinement is not None:
            # The factor in the shard's own basis has the digits that its plain columns lost.
            basis, places = own.refinement.basis, [*own.kept, -1]
            exact, rows = np.hsplit(own.refinement.r, [len(places)])
            origin = np.append(own.centre[:-1], origin[-1])
            change = solve_triangular(basis[places], solution.loadings[places], check_finite=False)
            missed = (exact - _in_basis(rows, origin, basis)) @ change
        rebased = _in_basis(rows, origin, solution.loadings) + missed
        shifted = rows + np.outer(rows[:, 0], origin - shift)
        factor = joint_factor(factor, upper_factor(np.hstack([rebased, shifted])))
    assert factor is not None
    return Refinement(solution.loadings, positive_diagonal(factor[: solution.rank + 1]))


def _in_basis(rows: Floats, origin: Floats, basis: Floats) -> Floats:
    """For rows that were shifted by `origin`, and a basis that starts from raw rows."""
    at_origin = precise_product(np.append(1, origin[1:])[None], basis)
    return precise_product(np.hstack([rows[:, :1], rows]), np.vstack([*at_origin, basis[1:]]))[0]
