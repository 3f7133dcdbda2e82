"""The rows reduced to all that the likelihood needs of them.

The factor with the most effects is reduced to a small triangle for each level. The other factors
need only their cross-products, which are sparse. Each term's columns are first made orthonormal,
so that nothing later depends on their units or origin.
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
from .stages import ByPair, Factor, Products, Stage, runs

_FEW_EFFECTS = 150
"""So few that a dense matrix of them is quicker than using their nesting."""
_FEW_CELLS = 2**15


class Bases(NamedTuple):
    """Takes a block's columns, less `centre`, to the columns that the fit works with."""

    centre: Floats
    fixed: Floats
    """To orthonormal design columns, and last a residual of the response."""
    random: list[Floats]
    """For each factor, to columns that are orthonormal in its average level."""
    to_effects: list[Floats]
    to_ordinary: Floats
    """Both as in `Products`."""


class Crossings(NamedTuple):
    """Sums over rows, for each factor and those after it. With one factor there are none."""

    products: ByPair
    """Z'Z, but for the first factor's with itself. [X y] counts as the last factor."""
    meetings: ByPair
    """How many rows each pair of levels shares."""

    def plus(self, other: "Crossings") -> "Crossings":
        both = zip(self, other, strict=True)
        return Crossings(*({key: one[key] + two[key] for key in one} for one, two in both))


def choose_bases(
    stack: Stack, pooled: Triangle, factors: Sequence[Factor], ordinary: Solution
) -> Bases:
    """`ordinary` is the least-squares fit of the block's last columns, after the constant."""
    width = len(pooled.centre)
    whitening = _on_block(ordinary, pooled, [0, *range(width - len(ordinary.centre) + 1, width)])
    to_ordinary = _separating(stack.remainder @ whitening[len(stack.r) :], ordinary)
    random, to_effects = [], []
    for factor in factors:
        basis, effects = np.zeros((width, factor.width)), np.zeros((factor.width, factor.width))
        for term, own in zip(factor.terms, runs(map(len, factor.terms)), strict=True):
            places = [0, *filter(None, term), width - 1]
            solution = solve(select_columns(pooled, places), 0 in term)
            if solution.aliased:
                raise Problem(
                    "bad_random_effects",
                    f"A random slope for {quoted(factor.name)} is constant, or follows from the "
                    "other effects of its term. Leave it out.",
                )
            basis[:, own] = _on_block(solution, pooled, places)[:, :-1]
            effects[own, own] = solution.loadings[solution.coefficient_columns, :-1]
        random.append(basis * math.sqrt(factor.n_levels))
        to_effects.append(effects * math.sqrt(factor.n_levels))
    return Bases(pooled.centre, whitening @ to_ordinary, random, to_effects, to_ordinary)


def cross_rows(
    block: Floats,
    codes: Sequence[Integers],
    mass: Floats | None,
    factors: Sequence[Factor],
    bases: Bases,
) -> Crossings:
    """The sums over one block of rows, which it overwrites."""
    block -= bases.centre
    block = scaled_rows(block, mass)
    fixed, ones, count = block @ bases.fixed, np.ones((len(block), 1)), len(factors)
    columns = list(map(_by_level, (block @ basis for basis in bases.random), codes, factors))
    members = list(map(_by_level, [ones] * count, codes, factors))
    found = Crossings({}, {})
    for first in range(count):
        turned = columns[first].T.tocsr()
        for second in range(max(first, 1), count):
            found.products[first, second] = turned @ columns[second]
        if first:
            found.products[first, count] = columns[first].T @ fixed
    for first, second in combinations(range(count), 2):
        found.meetings[first, second] = members[first].T.tocsr() @ members[second]
    return found


def plan_stages(factors: Sequence[Factor], meetings: ByPair) -> tuple[list[int], list[int]]:
    """The places of the nested factors and of the crossed ones. They come largest first.

    A chain such as pupils in classes in schools gets a stage each. The rest share the last stage.
    """
    chain, crossed = [0], list[int]()
    for place, factor in enumerate(factors[1:], 1):
        is_nested = meetings[chain[-1], place].nnz == factors[chain[-1]].n_levels
        (chain if is_nested and factor.n_effects > _FEW_EFFECTS else crossed).append(place)
    return chain, crossed


def assemble(
    stack: Stack,
    factors: Sequence[Factor],
    bases: Bases,
    crossings: Crossings,
    chain: list[int],
    crossed: list[int],
) -> Products:
    order, members = chain + crossed, [[place] for place in chain]
    stages = [Stage([factors[place]], is_nested=True) for place in chain]
    if crossed:
        members.append(crossed)
        stages.append(Stage([factors[place] for place in crossed], is_nested=False))
    meetings = {
        (first, second): _between(crossings.meetings, order[first], order[second]).sorted_indices()
        for first, second in combinations(range(len(order)), 2)
    }
    triangles = stack.about(bases.centre)
    left = stack.remainder @ bases.fixed[len(triangles) :]
    return Products(
        int(stack.counts.sum()),
        [factors[place] for place in order],
        stages,
        bases.random[0].T @ triangles,
        np.hstack(list(bases.fixed.T @ triangles)).T,
        left.T @ left,
        _by_stage(crossings.products, members, stages),
        meetings,
        [bases.to_effects[place] for place in order],
        bases.to_ordinary,
    )


def _on_block(solution: Solution, pooled: Triangle, places: Sequence[int]) -> Floats:
    """The solution's transform, for the shifted columns of a whole block."""
    transform = np.zeros((len(pooled.centre), solution.rank + 1))
    transform[places] = solution.transform
    transform[0] += (pooled.centre[places] - solution.centre) @ solution.transform
    return transform


def _separating(within: Floats, ordinary: Solution) -> Floats:
    """Columns that keep variation within levels apart from variation between them.

    A large variance shrinks the second far below the first, and in a mixture it would be lost.
    """
    rank, length = ordinary.rank, ordinary.residual_norm
    basis = np.zeros((rank + 1, rank + 1))
    basis[rank, rank] = 1 / length
    within = np.vstack([within, np.zeros(rank + 1)])  # so that no axis is lacking
    axes, sizes, rotation = np.linalg.svd(within[:, :-1], full_matrices=False)
    response = axes.T @ within[:, -1] / length
    # The response loses its slopes within levels, but for those too ill-determined to help.
    slopes = np.divide(response, sizes, out=np.zeros_like(sizes), where=np.abs(response) < sizes)
    basis[:rank, :rank] = rotation.T
    basis[:rank, rank] = -slopes @ rotation
    return basis


def _by_level(values: Floats, codes: Integers, factor: Factor) -> Matrix:
    """Each row's values, moved to the columns of its level."""
    rows, width = values.shape
    places = codes[:, None] + factor.n_levels * np.arange(width)
    starts = np.arange(0, values.size + 1, width)
    return csr_array((values.ravel(), places.ravel(), starts), (rows, width * factor.n_levels))


def _between(sums: ByPair, first: int, second: int) -> Matrix:
    return sums[first, second] if first <= second else sums[second, first].T.tocsr()


def _by_stage(sums: ByPair, members: Sequence[Sequence[int]], stages: Sequence[Stage]) -> ByPair:
    """The sums for factors, joined into those for stages."""
    found, fixed = {}, sum(map(len, members))
    for first, second in combinations_with_replacement(range(len(stages)), 2):
        if second:
            parts = [[_between(sums, a, b) for b in members[second]] for a in members[first]]
            matrix = block_array(parts, format="csr")
            is_full = math.prod(matrix.shape) < max(_FEW_CELLS, 8 * matrix.nnz)
            is_crossed = stages[second].levels == 1
            found[first, second] = dense(matrix) if is_full and is_crossed else matrix
            found[second, len(stages)] = np.vstack([sums[a, fixed] for a in members[second]])
    return found
