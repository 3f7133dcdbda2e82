"""A second pass in extended precision, for the fits that would lose digits without it.

A result loses digits when it is a small difference of large terms. The ratio of the terms to the
result is called its growth here, since relative rounding grows by that much. Where fewer than
about 12 digits would be left, the rows are read again, in a form of iterative refinement.

The first solution's loadings B serve as a basis. In `block @ B`, the design columns are almost
orthonormal and the response is almost its own residual. That one product is made in extended
precision, after which an ordinary QR loses nothing. The exception is the gradient, the
cross-product of those columns with the residual. It all but cancels, so it is summed in extended
precision too.

A column that is aliased in some rows need not be once they are merged with others. So the basis
also has what the kept columns leave of each aliased one, which keeps the digits of its relation.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.linalg import solve_triangular

from ..arrays import Floats, Mask
from .floating import precise_product, two_sum
from .rank import INPUT_ROUNDING
from .solution import Refinement, Solution
from .triangle import (
    Triangle,
    Weighting,
    joint_triangle,
    norms,
    positive_diagonal,
    qr_triangle,
    scaled_rows,
)

# With no more growth than this, in a whitened column and in the residuals, 12 digits are safe.
_MOST_COLUMN_GROWTH = 200
_MOST_RESIDUAL_GROWTH = 2_000

_PerFit = TypeVar("_PerFit", float, Floats)
"""A number of one fit, or an array with that number for each fit of a batch."""


class Rebased(NamedTuple):
    """What the second pass makes of one block."""

    r: Floats
    """The square R of `[block @ basis, shifted block]`."""
    gradient: Floats
    """`(rank,)`: the weighted cross-product of each rebased design column with the residual."""
    gradient_low: Floats
    """`(rank,)`: what rounding left out of the gradient."""


def is_growth_modest(
    column_growth: _PerFit, residual_terms: _PerFit, residual_norm: _PerFit
) -> bool | Mask:
    """Whether 12 digits are safe. `residual_terms` is the norm of what cancels in the residuals."""
    are_residuals_safe = residual_terms <= _MOST_RESIDUAL_GROWTH * residual_norm
    return (column_growth <= _MOST_COLUMN_GROWTH) & are_residuals_safe


def intercept_cancels(
    response_mean: _PerFit, intercept: _PerFit, residual_rms: _PerFit
) -> bool | Mask:
    """Whether the intercept is a small difference of large means, with little noise to hide it."""
    least_safe = abs(response_mean) / _MOST_COLUMN_GROWTH
    return (abs(intercept) < least_safe) & (residual_rms < least_safe)


def loses_digits(solution: Solution, triangle: Triangle) -> bool:
    """Whether a fit needs the second pass."""
    if not solution.rank:
        return False
    root_weight = abs(triangle.r.item(0))
    # A constant response has no digits to lose, though the columns' relations still have.
    residual_norm = math.inf if solution.is_constant else solution.residual_norm
    intercept = solution.loadings.item(0, -1)
    if intercept_cancels(solution.centre.item(-1), intercept, residual_norm / root_weight):
        return True
    # The judgement of rank has already bounded the growth, which usually settles it.
    growth_bound = solution.rounding_share / INPUT_ROUNDING
    if is_growth_modest(growth_bound, solution.residual_rounding / INPUT_ROUNDING, residual_norm):
        return False
    column_norms = solution.centred_norms
    if not solution.has_intercept:
        column_norms = np.hypot(column_norms, root_weight * triangle.centre)
    *column_growth, residual_terms = norms(solution.transform * column_norms[:, None]).tolist()
    return not is_growth_modest(max(column_growth), residual_terms, residual_norm)


def merge_may_lose_digits(solution: Solution, triangle: Triangle, *, is_shard: bool) -> bool:
    """Whether a later merge may need more digits of an aliased column's relation than QR gave.

    Most fits are never merged. They count only if the column is far from 0, as a power of years is.
    A dummy never counts: a shard often lacks a level, and dummies are seldom nearly collinear.
    """
    aliased = solution.aliased
    if not aliased:
        return False
    means, sds = triangle.centre[aliased], solution.centred_norms[aliased] / abs(triangle.r.item(0))
    is_far = np.abs(means) > _MOST_COLUMN_GROWTH * sds
    is_dummy = np.isclose(sds * sds, means * (1 - means), atol=0)
    varies = solution.centred_norms[aliased] > solution.rounding[aliased]
    return bool((varies & ~is_dummy & (is_far | is_shard)).any())


def _basis(solution: Solution) -> Floats:
    """`(width, k)`: the loadings, and then those of each aliased column less its relation."""
    aliased = solution.aliased
    departures = -solution.loadings[:, :-1] @ solution.projections[:, aliased]
    departures[0] -= solution.centre[aliased]
    departures[aliased] = np.eye(len(aliased))
    return np.hstack([solution.loadings, departures])


def _refinement(solution: Solution, r: Floats) -> Refinement:
    """The refinement, from the R of `[block @ basis, shifted block]`."""
    basis = _basis(solution)
    k = basis.shape[1]
    r = positive_diagonal(r[:k])
    r[solution.rank + 1 :, k:] = 0  # These hold rounding, or else a part of some row of the data.
    return Refinement(basis, r)


def rebase(
    solution: Solution,
    response_centre: float,
    block: Floats,
    weighting: Weighting,
    block_low: Floats | None = None,
) -> Rebased:
    """One block's share of the second pass, after the first `solution`. Overwrites `block`.

    `block_low`, `(width - 1, n_rows)`, is what was rounded off the columns after the constant.
    """
    weights = weighting.weights()
    basis, rank = _basis(solution), solution.rank
    high, low = precise_product(block, basis)
    if block_low is not None:
        high, low = two_sum(high, low + block_low.T @ basis[1:])

    design, design_low = high.T[:rank], low.T[:rank]
    row_weights = 1 if weights is None else weights
    residual, residual_low = high[:, rank] * row_weights, low[:, rank] * row_weights
    gradient, gradient_low = precise_product(design, residual[:, None])
    gradient_low[:, 0] += design_low @ residual + design @ residual_low

    block -= np.append(solution.centre[:-1], response_centre)
    side_by_side = np.vstack([high.T, block.T]).T
    r = qr_triangle(scaled_rows(side_by_side, weights))
    return Rebased(r, gradient[:, 0], gradient_low[:, 0])


def refine(solution: Solution, blocks: Iterable[Rebased]) -> Refinement:
    """The refinement of a solution, from all its rebased blocks."""
    rank = solution.rank
    r, gradient, gradient_low = None, np.zeros(rank), np.zeros(rank)
    for block in blocks:
        r = joint_triangle(r, block.r)
        gradient, rounded_off = two_sum(gradient, block.gradient)
        gradient_low += rounded_off + block.gradient_low
    assert r is not None
    basis, r = _refinement(solution, r)
    # The residual's column of R solves Rxx' rxy = gradient, which has more digits than the QR's.
    r[:rank, rank] = solve_triangular(
        r[:rank, :rank], gradient + gradient_low, trans="T", check_finite=False
    )
    return Refinement(basis, r)


def refine_merged(
    solution: Solution, centre: Floats, shards: Iterable[tuple[Triangle, Solution]]
) -> Refinement:
    """The refinement of a merge of fits, whose rows are gone. `centre` is the merged triangle's.

    The rows of each shard's triangle stand for the shard's own rows.
    """
    basis = _basis(solution)
    merged_centre = np.append(solution.centre[:-1], centre[-1])
    r = None
    for triangle, shard in shards:
        rows, shard_centre, lost_digits = triangle.r, triangle.centre, np.zeros(1)
        if shard.refinement is not None:
            # A refined shard has its rows twice: plain, and with more digits in its own basis.
            # The difference between the two is carried over to the merge's basis.
            shard_basis = shard.refinement.basis
            columns = [*shard.kept, -1, *shard.aliased][: shard_basis.shape[1]]
            precise_rows, rows = np.hsplit(shard.refinement.r, [len(columns)])
            shard_centre = np.append(shard.centre[:-1], triangle.centre[-1])
            to_basis = solve_triangular(shard_basis[columns], basis[columns], check_finite=False)
            lost_digits = (precise_rows - _in_basis(rows, shard_centre, shard_basis)) @ to_basis
        rebased = _in_basis(rows, shard_centre, basis) + lost_digits
        shifted = rows + np.outer(rows[:, 0], shard_centre - merged_centre)
        r = joint_triangle(r, qr_triangle(np.hstack([rebased, shifted])))
    assert r is not None
    return _refinement(solution, r)


def _in_basis(shifted_rows: Floats, centre: Floats, basis: Floats) -> Floats:
    """`rows @ basis`, given only the rows less their centre. Adding it back would lose digits."""
    centre_high, centre_low = precise_product(np.append(1, centre[1:])[None], basis)
    # The constant comes twice, to multiply both halves of the centre's image.
    two_constants = np.hstack([shifted_rows[:, :1], shifted_rows])
    return precise_product(two_constants, np.vstack([centre_high, centre_low, basis[1:]]))[0]
