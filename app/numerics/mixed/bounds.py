"""Upper bounds on a known level's error, from numbers that tell nothing of that level's rows.

The exact error needs two things that a model string must not give away. One is each level's shifts,
which are its means of the design columns in disguise. The other is the covariance of two groupings'
effects at each pair of levels that share a row, which lists who met whom.

If every level had the same means, a level's shifts would be M R: one matrix M for all the levels,
times the level's reliability R. So M is fitted to the shifts by least squares, and of what is left
only the greatest size is kept. Of the covariances, only the range of their correlations is kept.
The bounds hold for any new row, and are exact in a design whose levels are all alike.

A column that is constant within levels, such as a school's treatment, is bounded like any other. A
new row may ask about the treatment that its school did not get, and the string cannot tell.
"""

from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Integers, Mask
from ..triangle import norms
from .blocks import as_matrix, dense, times
from .criterion import Criterion
from .products import Products

_RIDGE = 1e-12
"""The share of its trace that is added to a singular matrix's diagonal, so that it has a root."""
_COLLINEAR = 1e-10
"""A singular value of the reliabilities counts as zero below this share of the largest."""


class ShiftBounds(NamedTuple):
    """What stands in for a grouping's shifts, which say how its modes fall as coefficients rise."""

    reliabilities: Floats
    """How each level's u would rise if the true u rose by 1 at every level: `(q, q, n_levels)`."""
    common: Floats
    """M, which takes those reliabilities to the part of the shifts that they share: `(rank, q)`."""
    spread: Floats
    """At no level is the rest of the shifts longer than this, along any loadings: `(q, q)`."""

    def at(self, codes: Integers, loadings: Floats) -> tuple[Floats, Floats]:
        """The shared shift of each row, `(n, rank)`, and the greatest norm of the rest, `(n,)`.

        `loadings` is `(q, n)`.
        """
        reliable = np.einsum("abn,bn->na", self.reliabilities.take(codes, 2), loadings)
        return reliable @ self.common.T, norms(loadings.T @ self.spread, 1)


def bound_shifts(shifts: Floats, reliabilities: Floats) -> ShiftBounds:
    """`shifts` is `(rank, q, n_levels)`. Both arrays have zeros for an effect of no variance."""
    rank, q, n_levels = shifts.shape
    predictors = reliabilities.reshape(q, q * n_levels)
    common = shifts.reshape(rank, q * n_levels) @ np.linalg.pinv(predictors, rtol=_COLLINEAR)
    rest = shifts - (common @ predictors).reshape(shifts.shape)
    return ShiftBounds(reliabilities, common, _spread(rest))


def _spread(rest: Floats) -> Floats:
    """The root of the average level's ellipsoid, enlarged until it holds that of every level."""
    _, q, n_levels = rest.shape
    average = np.einsum("cal,cbl->ab", rest, rest) / n_levels
    root = np.linalg.cholesky(average + (_RIDGE * average.trace() or 1) * np.eye(q))
    relative = np.linalg.inv(root) @ rest
    ellipsoids = np.einsum("cal,cbl->abl", relative, relative)
    # The Frobenius norm is never below the greatest eigenvalue, and is far quicker to find.
    return np.asarray(root * np.sqrt(np.linalg.norm(ellipsoids, axis=(0, 1)).max()))


def level_reliabilities(criterion: Criterion, index: int, member: int) -> Floats:
    """`ShiftBounds.reliabilities` for one grouping of a stage, with the coefficients held fixed."""
    stage = criterion.stages[index]
    grouping, rows = stage.groupings[member], stage.grouping_rows[member]
    rises = np.zeros((stage.grouping_rows[-1].stop, grouping.q))
    rises[rows] = np.eye(grouping.q).repeat(grouping.n_levels, axis=0)
    return np.asarray(revealed(criterion, index, rises)[rows].T.reshape(grouping.q, grouping.q, -1))


def revealed(criterion: Criterion, index: int, rises: Floats) -> Floats:
    """F'V⁻¹F times each column of `rises`, all on the rows of one stage."""
    product = times(criterion.reliabilities[index], rises)
    for later in range(index + 1, criterion.xy):
        regression = criterion.regressions[index, later]
        product = product - regression @ times(criterion.inverses[later], regression.T @ rises)
    return np.asarray(product)


def stage_rows(products: Products) -> list[tuple[int, slice]]:
    """For each grouping, the index of its stage and its rows there."""
    stages = enumerate(products.stages)
    return [(index, rows) for index, stage in stages for rows in stage.grouping_rows]


def enclosing_levels(products: Products, inner: int) -> dict[int, Integers]:
    """For a grouping and each that it is nested in, the level there of each of its own levels."""
    n_levels = products.groupings[inner].n_levels
    enclosing = {inner: np.arange(n_levels)}
    for pair, shared in products.shared_rows.items():
        if inner in pair and shared.nnz == n_levels:
            side, codes = pair.index(inner), shared.tocoo().coords
            enclosing[pair[1 - side]] = codes[1 - side][np.argsort(codes[side])]
    return enclosing


def correlation_range(
    products: Products, first: int, second: int, correlations: Floats, levels: slice = slice(None)
) -> Floats:
    """The least and greatest, `(2, q, q)`, of two groupings' `(q, q, n_levels, n_levels)`.

    The correlations may be for only some `levels` of the second.
    Levels of `a:b` and `a:c` count only if they have the same `a`, since no row can mix two.
    """
    groupings = products.groupings
    common_columns = set(groupings[first].group) & set(groupings[second].group)
    left, right = enclosing_levels(products, first), enclosing_levels(products, second)
    can_meet: Mask | bool = True
    for outer, grouping in enumerate(groupings):
        if set(grouping.group) <= common_columns:
            can_meet = can_meet & (left[outer][:, None] == right[outer][levels])
    least = correlations.min(axis=(2, 3), where=can_meet, initial=1)
    return np.array([least, correlations.max(axis=(2, 3), where=can_meet, initial=-1)])


def covariance_block(
    criterion: Criterion, first: int, rows: slice, second: int, columns: slice
) -> Floats:
    """The block of (F'F + I)⁻¹ at some rows of one stage, and columns of it or a later one."""
    regressions = criterion.regressions
    inverse_columns = as_matrix(criterion.inverses[second])[:, columns]
    if first == second:
        block = dense(inverse_columns[rows])
    else:
        block = -dense(regressions[first, second][rows] @ inverse_columns)
    for later in range(second + 1, criterion.xy):
        solved = times(criterion.inverses[later], regressions[second, later][columns].T)
        block = block + dense(regressions[first, later][rows] @ solved)
    return block
