"""The least-squares solution, read from a triangle.

Everything later works in whitened coordinates, in which the kept design columns are orthonormal.
There a standard error is a length and a test is a projection, whatever the offsets and units.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtrs

from ..arrays import Floats, Mask, identity
from ..errors import OutOfRange
from .precise import precise_product
from .rank import INPUT_ROUNDING, column_rounding, independent_columns
from .triangle import Triangle, norms, positive_diagonal, upper_factor

_RSS_RANGE = (1e-300, 1e300)


class Refinement(NamedTuple):
    """A better basis for ill-conditioned rows, and their factor in it. See `refinement`."""

    basis: Floats
    r: Floats


class Solution(NamedTuple):
    """A row is laid out as a block's is: the constant, the design columns, the response."""

    n: int
    has_intercept: bool
    kept: Sequence[int]
    """The places in a row of the columns that are not aliased."""
    centre: Floats
    transform: Floats
    """Takes a row's `coordinates` to its whitened coordinates, followed by its residual."""
    loadings: Floats
    """The same, starting from the raw row. Its last column holds the coefficients, negated."""
    projections: Floats
    """Each shifted column of the data, the response's last, in whitened coordinates."""
    residual_norm: float
    centred_norms: Floats
    rounding: Floats
    residual_rounding: float
    spans_constant: bool
    rounding_share: float = math.inf
    """Bounds the share of any whitened column that could be rounding."""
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
        """The places in a row that have a coefficient."""
        return slice(0 if self.has_intercept else 1, len(self.centre) - 1)

    @property
    def aliased(self) -> list[int]:
        if len(self.kept) == len(self.centre) - 2 + self.has_intercept:
            return []
        return sorted(set(range(len(self.centre))[self.coefficient_columns]) - set(self.kept))

    @property
    def aliased_coefficients(self) -> list[int]:
        """The same, as places among the coefficients."""
        return [place - self.coefficient_columns.start for place in self.aliased]

    @property
    def coefficients(self) -> Floats:
        """With zero for an aliased column."""
        return 0.0 - self.loadings[self.coefficient_columns, -1]

    @property
    def sigma(self) -> float:
        df = self.residual_df
        return self.residual_norm / math.sqrt(df) if df else math.nan

    @property
    def rss(self) -> float:
        return self.residual_norm * self.residual_norm

    @property
    def is_constant(self) -> bool:
        return self.spans_constant and self.centred_norms.item(-1) <= self.rounding.item(-1)

    @property
    def is_perfect(self) -> bool:
        """Whether the residuals are no more than rounding, so that nothing can be tested."""
        return self.residual_norm <= self.residual_rounding or not self.residual_df


def solve(triangle: Triangle, intercept: bool, kept: Sequence[int] | None = None) -> Solution:
    """`kept` replays an earlier judgement of rank."""
    factor, centre = triangle.r, triangle.centre
    width = len(centre)
    spread = norms(factor[1:])
    noise = column_rounding(triangle, spread)
    if intercept and (kept is None or len(kept) == width - 1):
        transform = _inverse(factor)
        *column_reach, residual_rounding = noise.dot(np.abs(transform)).tolist()
        # The same test as `independent_columns` makes, for every column at once.
        reach = math.hypot(*column_reach)
        if kept is not None or (triangle.n >= width - 1 and reach < 1):
            return Solution(
                n=triangle.n,
                has_intercept=True,
                kept=range(width - 1),
                centre=centre,
                transform=transform,
                loadings=_loadings(transform, centre),
                projections=factor[:-1],
                residual_norm=abs(factor.item(-1)) if triangle.n >= width else 0.0,
                centred_norms=spread,
                rounding=noise,
                residual_rounding=residual_rounding,
                spans_constant=True,
                rounding_share=reach,
            )
    return _solve_selected(triangle, intercept, kept, spread, noise)


def _solve_selected(
    triangle: Triangle, intercept: bool, kept: Sequence[int] | None, spread: Floats, noise: Floats
) -> Solution:
    """The general case: some columns are aliased, or the constant is not one of them."""
    if not np.isfinite(triangle.r).all():
        raise OutOfRange("The weighted design columns or response")
    centre = triangle.centre if intercept else np.zeros_like(triangle.centre)
    columns = triangle.r.copy()
    columns[0] += columns[0, 0] * (triangle.centre - centre)
    first = 0 if intercept else 1
    if not intercept:
        noise = noise + INPUT_ROUNDING * np.abs(columns[0])
    if kept is None:
        found = independent_columns(columns[:, first:-1][:-1].copy(), noise[first:], triangle.n)
        kept = [first + place for place in found]
        if len(kept) == len(centre) - 1:
            return solve(triangle, intercept, kept)
    rank = len(kept)
    reduced = _triangularised(
        np.hstack([columns[:, [*kept, -1]], columns[:, :-1], triangle.r[:, -1:]])
    )
    transform = np.zeros((len(centre), rank + 1))
    transform[[*kept, -1]] = _inverse(reduced[: rank + 1, : rank + 1])
    projections = reduced[:rank, rank + 1 :]
    constant_reach = noise[0] + noise @ np.abs(transform[:, :-1] @ projections[:, 0])
    return Solution(
        n=triangle.n,
        has_intercept=intercept,
        kept=kept,
        centre=centre,
        transform=transform,
        loadings=_loadings(transform, centre),
        projections=projections,
        residual_norm=abs(reduced.item(rank, rank)) if triangle.n > rank else 0.0,
        centred_norms=spread,
        rounding=noise,
        residual_rounding=float(noise @ np.abs(transform[:, -1])),
        spans_constant=intercept or math.hypot(*reduced[rank:, rank + 1]) <= float(constant_reach),
    )


def checked(solution: Solution) -> Solution:
    least, most = _RSS_RANGE
    if not math.isfinite(solution.residual_rounding):
        raise OutOfRange("The coefficients")
    if not solution.rss < most or (solution.rss < least and not solution.is_perfect):
        raise OutOfRange("The response's weighted sums of squares")
    return solution


def with_refinement(solution: Solution, refinement: Refinement) -> Solution:
    rank = solution.rank
    transform = _inverse(refinement.r[:, : rank + 1])
    return solution._replace(
        transform=transform,
        loadings=refinement.basis @ transform,
        projections=refinement.r[:rank, rank + 1 :],
        residual_norm=abs(refinement.r.item(rank, rank)) if solution.residual_df else 0.0,
        refinement=refinement,
    )


def coordinates(solution: Solution, rows: Floats) -> Floats:
    """Rows, or combinations of coefficients, in the basis that `transform` starts from."""
    if solution.refinement is not None:
        return precise_product(rows, solution.refinement.basis)[0]
    return (rows.T - solution.centre[:, None] * rows[:, 0]).T


def whiten(solution: Solution, block: Floats) -> Floats:
    """Observed rows as whitened coordinates and a last column of residuals. Overwrites `block`."""
    return (solution.transform.T @ _observed(solution, block).T).T


def residuals(solution: Solution, block: Floats) -> Floats:
    """Overwrites `block`."""
    return np.asarray(_observed(solution, block).dot(solution.transform[:, -1]))


def estimable(solution: Solution, rows: Floats) -> Mask:
    """Whether each row keeps the relations that held among the fitted columns."""
    if not solution.aliased:
        return np.ones(len(rows), bool)
    return np.asarray(~violations(solution, rows).any(axis=1))


def violations(solution: Solution, rows: Floats) -> Floats:
    """The rows' `departures`, with zero for each that rounding could explain."""
    aliased = solution.aliased
    whitened = coordinates(solution, rows) @ solution.transform[:, :-1]
    relations = solution.projections[:, aliased]
    gaps = departures(solution, rows, whitened)
    noise = solution.rounding[aliased] + solution.rounding @ np.abs(
        solution.loadings[:, :-1] @ relations
    )
    allowed = 4 * np.outer(norms(whitened, 1), noise) + INPUT_ROUNDING * np.abs(rows[:, aliased])
    return np.where(np.abs(gaps) <= allowed, 0, gaps)


def departures(solution: Solution, rows: Floats, whitened: Floats) -> Floats:
    """How far each aliased column of each row lies from what its kept columns imply."""
    aliased = solution.aliased
    shifted = rows[:, aliased] - rows[:, :1] * solution.centre[aliased]
    return np.asarray(shifted - whitened @ solution.projections[:, aliased])


def _observed(solution: Solution, block: Floats) -> Floats:
    if solution.refinement is not None:
        return coordinates(solution, block)
    block -= solution.centre
    return block


def _triangularised(matrix: Floats) -> Floats:
    return positive_diagonal(upper_factor(matrix, square=False))


def _inverse(factor: Floats) -> Floats:
    """The inverse of the factor with a last pivot of 1. Its last column is (-coefficients, 1)."""
    pivoted = factor.copy("F")
    pivoted[-1, -1] = 1
    inverse: Floats
    inverse, singular = dtrtrs(pivoted, identity(len(factor)))
    return np.full_like(inverse, np.nan) if singular else inverse


def _loadings(transform: Floats, centre: Floats) -> Floats:
    loadings = transform.copy()
    loadings[0] = transform[0] - centre.dot(transform)
    return loadings
