"""The rows reduced to all that the likelihood needs of them, so that the search never reads one.

The grouping with the most effects is reduced to a stack: a small triangle of [Z X y] for each
level. The other groupings need only their cross-products, which are sparse. X and each term's
columns of Z are first made orthonormal, so that nothing later depends on their units or origin.
"""

import math
from collections.abc import Sequence
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.sparse import block_array, csr_array

from ...arrays import Floats, Integers
from ...errors import Problem, quoted
from ..solution import Solution, solve
from ..stack import Stack
from ..triangle import Triangle, scaled_rows, select_columns
from .blocks import Matrix, dense
from .stages import ByPair, Factor, Products, Stage

_FEW_EFFECTS = 150
"""With no more effects than this, a dense matrix of them is quicker than using their nesting."""
_FEW_CELLS = 2**15
_CELLS_PER_NONZERO = 8
"""A cross-product is held dense if it has fewer cells than either of these two allows."""


class Bases(NamedTuple):
    """The matrices that take a block's columns, less `centre`, to those that the fit works with.

    Here a block has `width` columns: the constant, the random slopes, the design and the response.
    """

    centre: Floats
    fixed: Floats
    """Gives orthonormal design columns, and last a residual of y: `(width, rank + 1)`."""
    random: list[Floats]
    """Gives each grouping columns that are orthonormal in its average level: `(width, q)`."""
    to_effects: list[Floats]
    """Takes coefficients on those columns to effects on the user's columns: `(q, q)`."""
    to_ordinary: Floats
    """`fixed`, in the ordinary fit's whitened columns and residual: `(rank + 1, rank + 1)`."""


class Crossings(NamedTuple):
    """Sums over rows for each grouping with itself or a later one. One grouping needs none."""

    cross_products: ByPair
    """Z'Z, and Z'[X y] as if [X y] were the last grouping. Those that the stack has are absent."""
    meetings: ByPair
    """How many rows each pair of levels shares."""

    def plus(self, other: "Crossings") -> "Crossings":
        def added(left: ByPair, right: ByPair) -> ByPair:
            return {pair: left[pair] + right[pair] for pair in left}

        cross_products = added(self.cross_products, other.cross_products)
        return Crossings(cross_products, added(self.meetings, other.meetings))


def choose_bases(
    stack: Stack, pooled: Triangle, groupings: Sequence[Factor], ordinary: Solution
) -> Bases:
    """The bases for these rows. `ordinary` is the least-squares fit of the fixed terms alone."""
    width = len(pooled.centre)
    fixed_columns = [0, *range(width - len(ordinary.centre) + 1, width)]
    whitening = _block_transform(ordinary, pooled, fixed_columns)
    random = [_random_basis(pooled, grouping) for grouping in groupings]
    stack_basis, _ = random[0]
    within = _within_levels(stack, pooled.centre, stack_basis) @ whitening
    to_ordinary = _within_and_between(within, ordinary)
    return Bases(
        centre=pooled.centre,
        fixed=whitening @ to_ordinary,
        random=[basis for basis, _ in random],
        to_effects=[to_effects for _, to_effects in random],
        to_ordinary=to_ordinary,
    )


def _random_basis(pooled: Triangle, grouping: Factor) -> tuple[Floats, Floats]:
    """One grouping's entries in `Bases.random` and `Bases.to_effects`."""
    width = len(pooled.centre)
    basis, to_effects = np.zeros((width, grouping.q)), np.zeros((grouping.q, grouping.q))
    for term, span in zip(grouping.terms, grouping.term_spans, strict=True):
        slopes = [column for column in term if column != 0]
        columns = [0, *slopes, width - 1]
        # A fit of the response on the term's columns whitens them, and judges their rank.
        solution = solve(select_columns(pooled, columns), 0 in term)
        if solution.aliased:
            raise Problem(
                "bad_random_effects",
                f"A random slope for {quoted(grouping.name)} is constant, or follows from the "
                "other effects of its term. Leave it out.",
            )
        basis[:, span] = _block_transform(solution, pooled, columns)[:, :-1]
        to_effects[span, span] = solution.loadings[solution.coefficient_columns, :-1]
    scale = math.sqrt(grouping.n_levels)
    return basis * scale, to_effects * scale


def _block_transform(solution: Solution, pooled: Triangle, columns: Sequence[int]) -> Floats:
    """The transform of a fit to some columns, for whole blocks less the pooled centre."""
    transform = np.zeros((len(pooled.centre), solution.rank + 1))
    transform[columns] = solution.transform
    transform[0] += (pooled.centre[columns] - solution.centre) @ solution.transform
    return transform


def _within_levels(stack: Stack, centre: Floats, random_basis: Floats) -> Floats:
    """A root, `(k, width)`, of the cross-product that the stack's random effects cannot explain."""
    depth, q = len(stack.r), random_basis.shape[1]
    within = np.hstack([np.zeros((len(stack.remainder), depth)), stack.remainder])
    if depth <= q:
        return within
    # A level's triangle has a row for the constant even without a random intercept. So some
    # combination of its rows is orthogonal to its random columns, and belongs here too.
    triangles = stack.about(centre).transpose(2, 0, 1)
    orthogonal = np.linalg.qr(triangles @ random_basis, mode="complete").Q[:, :, q:]
    return np.vstack([within, (orthogonal.mT @ triangles).reshape(-1, len(centre))])


def _within_and_between(within: Floats, ordinary: Solution) -> Floats:
    """A basis for the whitened [X y] that keeps variation within levels apart from that between.

    A large variance shrinks the variation between levels far below that within them, so in a column
    that mixed the two it would be lost. `within` is a root of the cross-product within levels.
    """
    rank, residual_norm = ordinary.rank, ordinary.residual_norm
    within = np.vstack([within, np.zeros(rank + 1)])  # The extra row ensures a full set of axes.
    left, singular_values, rotation = np.linalg.svd(within[:, :-1], full_matrices=False)
    response = left.T @ within[:, -1] / residual_norm
    # The response loses its slopes within levels, except those too ill-determined to help.
    is_determined = np.abs(response) < singular_values
    slopes = np.divide(response, singular_values, out=np.zeros_like(response), where=is_determined)
    basis = np.zeros((rank + 1, rank + 1))
    basis[:rank, :rank] = rotation.T
    basis[:rank, rank] = -slopes @ rotation
    basis[rank, rank] = 1 / residual_norm
    return basis


def cross_rows(
    block: Floats,
    codes: Sequence[Integers],
    weights: Floats | None,
    groupings: Sequence[Factor],
    bases: Bases,
) -> Crossings:
    """The sums over one block of rows, which is overwritten. `codes` has each grouping's."""
    block -= bases.centre
    block = scaled_rows(block, weights)
    xy, ones, n_groupings = block @ bases.fixed, np.ones((len(block), 1)), len(groupings)
    z, dummies = [], []
    for basis, level_codes, grouping in zip(bases.random, codes, groupings, strict=True):
        z.append(_by_level(block @ basis, level_codes, grouping.n_levels))
        dummies.append(_by_level(ones, level_codes, grouping.n_levels))
    cross_products, shared_rows = {}, {}
    for first in range(n_groupings):
        transposed = z[first].T.tocsr()
        for second in range(max(first, 1), n_groupings):
            cross_products[first, second] = transposed @ z[second]
        if first > 0:
            cross_products[first, n_groupings] = z[first].T @ xy
    for first, second in combinations(range(n_groupings), 2):
        shared_rows[first, second] = dummies[first].T.tocsr() @ dummies[second]
    return Crossings(cross_products, shared_rows)


def _by_level(values: Floats, codes: Integers, n_levels: int) -> Matrix:
    """Each row's q values, moved to the columns of its level: sparse, `(n, q * n_levels)`."""
    n, q = values.shape
    columns = codes[:, None] + n_levels * np.arange(q)
    row_starts = np.arange(0, values.size + 1, q)
    return csr_array((values.ravel(), columns.ravel(), row_starts), (n, q * n_levels))


def plan_stages(groupings: Sequence[Factor], shared_rows: ByPair) -> tuple[list[int], list[int]]:
    """The indices of the groupings that get a stage each, and of those that share the last.

    The groupings must come in order of their number of effects, with the most first.
    """
    nested: list[int] = [0]
    crossed: list[int] = []
    for index, grouping in enumerate(groupings[1:], 1):
        # A grouping is nested in this one if each of its levels meets just one level here.
        contains_previous = shared_rows[nested[-1], index].nnz == groupings[nested[-1]].n_levels
        if contains_previous and grouping.n_effects > _FEW_EFFECTS:
            nested.append(index)
        else:
            crossed.append(index)
    return nested, crossed


def assemble(
    stack: Stack,
    groupings: Sequence[Factor],
    bases: Bases,
    sums: Crossings,
    nested: list[int],
    crossed: list[int],
) -> Products:
    """The stack and the sums, in the bases' columns and in the order that `plan_stages` gave."""
    order, members = nested + crossed, [[index] for index in nested]
    stages = [Stage([groupings[index]], is_nested=True) for index in nested]
    if crossed:
        members.append(crossed)
        stages.append(Stage([groupings[index] for index in crossed], is_nested=False))
    shared_rows = {
        (first, second): _lookup(sums.meetings, order[first], order[second]).sorted_indices()
        for first, second in combinations(range(len(order)), 2)
    }
    triangles = stack.about(bases.centre)
    remainder = stack.remainder @ bases.fixed[len(triangles) :]
    return Products(
        n=int(stack.counts.sum()),
        factors=[groupings[index] for index in order],
        stages=stages,
        stack_z=bases.random[0].T @ triangles,
        stack_xy=np.hstack(list(bases.fixed.T @ triangles)).T,
        remainder=remainder.T @ remainder,
        cross_products=_by_stage(sums.cross_products, members, stages),
        shared_rows=shared_rows,
        to_effects=[bases.to_effects[index] for index in order],
        to_ordinary=bases.to_ordinary,
    )


def _lookup(sums: ByPair, first: int, second: int) -> Matrix:
    """The matrix for two groupings in either order, though only one order is held."""
    return sums[first, second] if first <= second else sums[second, first].T.tocsr()


def _by_stage(sums: ByPair, members: Sequence[Sequence[int]], stages: Sequence[Stage]) -> ByPair:
    """The cross-products of stages, from those of groupings. `members` lists each stage's."""
    joined, xy_index = {}, sum(map(len, members))
    for first, second in combinations_with_replacement(range(len(stages)), 2):
        if second == 0:
            continue
        tiles = []
        for row in members[first]:
            tiles.append([_lookup(sums, row, column) for column in members[second]])
        matrix = block_array(tiles, format="csr")
        is_full = math.prod(matrix.shape) < max(_FEW_CELLS, _CELLS_PER_NONZERO * matrix.nnz)
        is_crossed = stages[second].n_blocks == 1
        joined[first, second] = dense(matrix) if is_full and is_crossed else matrix
        joined[second, len(stages)] = np.vstack([sums[row, xy_index] for row in members[second]])
    return joined
