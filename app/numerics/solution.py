"""The least-squares solution, read from a triangle.

Take the triangle of the kept design columns and the response, and set its last pivot to 1. Its
inverse is called the transform:

    | Rxx  rxy |^-1     | Rxx^-1  -b |
    |  0    1  |     =  |   0      1 |        where b holds the coefficients.

A centred row (x, y) times the transform is (x Rxx^-1, y - xb): the row's whitened coordinates,
followed by its residual. In those coordinates the kept columns are orthonormal. So the classical
standard error of xb is sigma times a norm, and a test is a projection, whatever the offsets and
units of the data. X'X is never formed or inverted.

A contrast is laid out as a row is, so the same functions serve both.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtrs

from ..arrays import Floats, Mask, identity
from ..errors import OutOfRange
from .floating import precise_product
from .rank import INPUT_ROUNDING, column_rounding, independent_columns
from .triangle import Triangle, norms, positive_diagonal, qr_triangle

ESTIMABLE_MARGIN = 4
"""A row may break an aliased column's relation by this many times what rounding could explain."""

_RSS_RANGE = (1e-300, 1e300)
"""Outside this range, variances would underflow or overflow."""


class Refinement(NamedTuple):
    """The triangle of ill-conditioned rows in a better basis. `refinement.py` has the method."""

    basis: Floats
    """`(width, k)`: the `rank + 1` loadings of the first solution, and one for each aliased column.

    Strings of formats 1 and 2 have none for the aliased columns.
    """
    r: Floats
    """`(k, k + width)`: the top of the R of `[block @ basis, shifted block]`."""


class Solution(NamedTuple):
    """A least-squares fit. Its columns are a block's: the constant, the design, the response."""

    n: int
    has_intercept: bool
    kept: Sequence[int]
    """The indices in a block of the design columns that are not aliased."""
    centre: Floats
    """`(width,)`: the shift of each column. Without an intercept it is zero."""
    transform: Floats
    """`(width, rank + 1)`: takes a row's `coordinates` to whitened ones and its residual.

    In a refined solution it has a row for each column of the refinement's basis.
    """
    loadings: Floats
    """`(width, rank + 1)`: the same for a raw row. The last column is (-coefficients, 1)."""
    projections: Floats
    """`(rank, width)`: each shifted column of the data, projected on the whitened columns."""
    residual_norm: float
    centred_norms: Floats
    """`(width,)`: the weighted norm of each column about its mean."""
    rounding: Floats
    """`(width,)`: the norm of a change that rounding alone could have made to each column."""
    residual_rounding: float
    """The largest norm of residuals that rounding alone could have made."""
    spans_constant: bool
    """Whether some combination of the kept columns is constant, as a full set of dummies is."""
    rounding_share: float = math.inf
    """A bound on the share of any whitened column that could be rounding."""
    refinement: Refinement | None = None
    absorbed_rank: int = 0
    """The rank of the effects that were swept out of the rows beforehand."""

    @property
    def rank(self) -> int:
        return len(self.kept)

    @property
    def residual_df(self) -> int:
        return self.n - len(self.kept) - self.absorbed_rank

    @property
    def coefficient_columns(self) -> slice:
        """The columns of a block that have a coefficient."""
        return slice(0 if self.has_intercept else 1, len(self.centre) - 1)

    @property
    def aliased(self) -> list[int]:
        """The indices in a block of the aliased columns."""
        columns = range(0 if self.has_intercept else 1, len(self.centre) - 1)
        if len(self.kept) == len(columns):
            return []
        return sorted(set(columns) - set(self.kept))

    @property
    def aliased_coefficients(self) -> list[int]:
        """The indices among the coefficients of the aliased columns."""
        return [column - self.coefficient_columns.start for column in self.aliased]

    @property
    def coefficients(self) -> Floats:
        """The estimates, `(p,)`, with zero for an aliased column."""
        return 0.0 - self.loadings[self.coefficient_columns, -1]  # negating would give -0.0

    @property
    def sigma(self) -> float:
        df = self.residual_df
        return self.residual_norm / math.sqrt(df) if df else math.nan

    @property
    def rss(self) -> float:
        return self.residual_norm * self.residual_norm

    @property
    def is_constant(self) -> bool:
        """Whether the response varies by no more than rounding, about a mean that is fitted."""
        return self.spans_constant and self.centred_norms.item(-1) <= self.rounding.item(-1)

    @property
    def is_perfect(self) -> bool:
        """Whether the residuals are no more than rounding, so that nothing can be tested."""
        return self.residual_norm <= self.residual_rounding or not self.residual_df


def solve(triangle: Triangle, intercept: bool, kept: Sequence[int] | None = None) -> Solution:
    """Least squares of the last column on the others.

    `kept` repeats an earlier judgement of rank, so that a stored model opens alike everywhere.
    """
    r, centre = triangle.r, triangle.centre
    width = len(centre)
    centred_norms = norms(r[1:])
    rounding = column_rounding(triangle, centred_norms)
    # Most fits have an intercept and no aliased column, and need only the inverse of the triangle.
    if intercept and (kept is None or len(kept) == width - 1):
        transform = _transform(r)
        *whitened_rounding, residual_rounding = rounding.dot(np.abs(transform)).tolist()
        # Below 1, this passes the test of `independent_columns` for every column at once.
        rounding_share = math.hypot(*whitened_rounding)
        if kept is not None or (triangle.n >= width - 1 and rounding_share < 1):
            return Solution(
                n=triangle.n,
                has_intercept=True,
                kept=range(width - 1),
                centre=centre,
                transform=transform,
                loadings=_loadings(transform, centre),
                projections=r[:-1],
                residual_norm=abs(r.item(-1)) if triangle.n >= width else 0.0,
                centred_norms=centred_norms,
                rounding=rounding,
                residual_rounding=residual_rounding,
                spans_constant=True,
                rounding_share=rounding_share,
            )
    return _solve_on_kept_columns(triangle, intercept, kept, centred_norms, rounding)


def _solve_on_kept_columns(
    triangle: Triangle,
    intercept: bool,
    kept: Sequence[int] | None,
    centred_norms: Floats,
    rounding: Floats,
) -> Solution:
    """The solution when some columns may be aliased, or when there is no intercept."""
    if not np.isfinite(triangle.r).all():
        raise OutOfRange("The weighted design columns or response")
    # Without an intercept a shift would change the model, so it is undone.
    centre = triangle.centre if intercept else np.zeros_like(triangle.centre)
    width = len(centre)
    r = triangle.r.copy()
    r[0] += r[0, 0] * (triangle.centre - centre)
    if not intercept:
        rounding = rounding + INPUT_ROUNDING * np.abs(r[0])
    if kept is None:
        first = 0 if intercept else 1
        independent = independent_columns(r[:-1, first:-1].copy(), rounding[first:], triangle.n)
        kept = [first + index for index in independent]
        if len(kept) == width - 1:
            return solve(triangle, intercept, kept)

    # One QR gives the triangle of the kept columns and the response, and to its right the
    # projections of the constant, of every design column and of the centred response.
    rank, fitted_columns = len(kept), [*kept, -1]
    side_by_side = np.hstack([r[:, fitted_columns], r[:, :-1], triangle.r[:, -1:]])
    reduced = positive_diagonal(qr_triangle(side_by_side, square=False))
    transform = np.zeros((width, rank + 1))
    transform[fitted_columns] = _transform(reduced[: rank + 1, : rank + 1])
    projections = reduced[:rank, rank + 1 :]

    # The kept columns span the constant if it would be aliased, were it to follow them.
    constant_residual_norm = math.hypot(*reduced[rank:, rank + 1])
    constant_tolerance = rounding[0] + rounding @ np.abs(transform[:, :-1] @ projections[:, 0])
    return Solution(
        n=triangle.n,
        has_intercept=intercept,
        kept=kept,
        centre=centre,
        transform=transform,
        loadings=_loadings(transform, centre),
        projections=projections,
        residual_norm=abs(reduced.item(rank, rank)) if triangle.n > rank else 0.0,
        centred_norms=centred_norms,
        rounding=rounding,
        residual_rounding=float(rounding @ np.abs(transform[:, -1])),
        spans_constant=intercept or constant_residual_norm <= float(constant_tolerance),
    )


def checked(solution: Solution) -> Solution:
    """The same solution, unless its numbers are too large or too small to be reported."""
    least, most = _RSS_RANGE
    if not math.isfinite(solution.residual_rounding):
        raise OutOfRange("The coefficients")
    if not solution.rss < most or (solution.rss < least and not solution.is_perfect):
        raise OutOfRange("The response's weighted sums of squares")
    return solution


def with_refinement(solution: Solution, refinement: Refinement) -> Solution:
    """The solution read again from the refined triangle, with the same kept columns."""
    rank, k = solution.rank, len(refinement.r)
    transform = np.zeros((k, rank + 1))
    transform[: rank + 1] = _transform(refinement.r[: rank + 1, : rank + 1])
    return solution._replace(
        transform=transform,
        loadings=refinement.basis @ transform,
        projections=refinement.r[:rank, k:],
        residual_norm=abs(refinement.r.item(rank, rank)) if solution.residual_df else 0.0,
        refinement=refinement,
    )


def coordinates(solution: Solution, rows: Floats) -> Floats:
    """Rows or contrasts, `(k, width)`, made ready for the transform: centred, or else rebased."""
    if solution.refinement is not None:
        return precise_product(rows, solution.refinement.basis)[0]
    # The shift is scaled by the constant's entry, which in a contrast need not be 1.
    return (rows.T - solution.centre[:, None] * rows[:, 0]).T


def whiten(solution: Solution, block: Floats) -> Floats:
    """Each row's whitened coordinates and residual, `(n_rows, rank + 1)`. Overwrites `block`."""
    return (solution.transform.T @ _coordinates_in_place(solution, block).T).T


def residuals(solution: Solution, block: Floats) -> Floats:
    """The unweighted residuals, `(n_rows,)`. Overwrites `block`."""
    return np.asarray(_coordinates_in_place(solution, block).dot(solution.transform[:, -1]))


def estimable(solution: Solution, rows: Floats) -> Mask:
    """Whether each row or contrast keeps the linear relations that held among the fit's columns."""
    if not solution.aliased:
        return np.ones(len(rows), bool)
    return np.asarray(~violations(solution, rows).any(axis=1))


def violations(solution: Solution, rows: Floats) -> Floats:
    """The rows' `departures`, `(k, n_aliased)`, with zero for each that rounding could explain."""
    aliased = solution.aliased
    whitened = coordinates(solution, rows) @ solution.transform[:, :-1]
    gaps = departures(solution, rows, whitened)
    # An aliased column's relation is its regression on the kept columns.
    relations = solution.loadings[:, :-1] @ solution.projections[:, aliased]
    relation_rounding = solution.rounding[aliased] + solution.rounding @ np.abs(relations)
    allowed = ESTIMABLE_MARGIN * np.outer(norms(whitened, axis=1), relation_rounding)
    allowed += INPUT_ROUNDING * np.abs(rows[:, aliased])
    return np.where(np.abs(gaps) <= allowed, 0, gaps)


def departures(solution: Solution, rows: Floats, whitened: Floats) -> Floats:
    """How far each row's aliased columns lie from what its kept ones imply, `(k, n_aliased)`.

    `whitened` holds the rows' whitened coordinates, `(k, rank)`.
    """
    aliased = solution.aliased
    shifted = rows[:, aliased] - rows[:, :1] * solution.centre[aliased]
    return np.asarray(shifted - whitened @ solution.projections[:, aliased])


def _coordinates_in_place(solution: Solution, block: Floats) -> Floats:
    """The `coordinates` of observed rows, whose constant is 1. Overwrites `block`."""
    if solution.refinement is not None:
        return coordinates(solution, block)
    block -= solution.centre
    return block


def _transform(r: Floats) -> Floats:
    """The inverse of R after its last pivot is set to 1, or NaN if that is singular."""
    with_unit_pivot = r.copy("F")
    with_unit_pivot[-1, -1] = 1
    inverse: Floats
    inverse, is_singular = dtrtrs(with_unit_pivot, identity(len(r)))
    return np.full_like(inverse, np.nan) if is_singular else inverse


def _loadings(transform: Floats, centre: Floats) -> Floats:
    """The transform with the centring folded into the constant's row."""
    loadings = transform.copy()
    loadings[0] = transform[0] - centre.dot(transform)
    return loadings
