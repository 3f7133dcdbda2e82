"""The rows reduced to all that the likelihood needs of them.

The factor with the most effects is reduced to a small triangle for each level. The other factors
need only their cross-products, which are sparse. Each term's columns are first made orthonormal,
so that nothing later depends on their units or origin.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...arrays import Floats, Integers
from ...errors import Problem, quoted
from ..solution import Solution, solve
from ..stack import Stack
from ..triangle import Triangle, scaled_rows, select_columns
from .blocks import Matrix, dense

_FEW_EFFECTS = 150
"""So few that a dense matrix of them is quicker than using their nesting."""
_FEW_CELLS = 2**15


class Factor(NamedTuple):
    """A grouping factor and its random effects."""

    name: str
    n_levels: int
    terms: Sequence[Sequence[int]]
    """For each set of correlated effects, its columns in a block. The constant is column 0."""

    @property
    def width(self) -> int:
        return sum(map(len, self.terms))

    @property
    def n_effects(self) -> int:
        return self.width * self.n_levels


class Bases(NamedTuple):
    """Takes a block's columns, less `centre`, to the columns that the fit works with."""

    centre: Floats
    fixed: Floats
    """To orthonormal design columns, and last a residual of the response."""
    random: list[Floats]
    """For each factor, to columns that are orthonormal in its average level."""
    to_effects: list[Floats]
    """For each factor, from coefficients on those columns to effects on the user's."""
    to_ordinary: Floats
    """`fixed` in terms of the whitened columns and the residual of the ordinary fit."""


class Crossings(NamedTuple):
    """Sums over rows, with the factors' effects side by side and the first factor's left out."""

    random: Matrix
    """Z'Z, with rows for the first factor too."""
    fixed: Floats
    """Z'[X y]."""
    meetings: Matrix
    """How many rows each pair of levels shares."""

    def plus(self, other: "Crossings") -> "Crossings":
        return Crossings(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


class Stage:
    """Factors whose effects are eliminated together: one that is nested, or all that are crossed.

    Its equations are a block for each level of the nested factor, or one block of all the effects.
    """

    def __init__(self, factors: Sequence[Factor], members: Sequence[int], nested: bool) -> None:
        self.members = list(members)
        self.factors = [factors[member] for member in members]
        self.levels = self.factors[0].n_levels if nested else 1
        ends = [0, *accumulate(factor.n_effects for factor in self.factors)]
        self.rows = [slice(*ends[place : place + 2]) for place in range(len(members))]
        """Where each factor's effects lie."""

    @cached_property
    def pairs(self) -> list[tuple[slice, slice]]:
        """For each variance or covariance, the rows of its two effects at every level."""
        return [
            (_run(rows.start, factor.n_levels, first), _run(rows.start, factor.n_levels, second))
            for factor, rows in zip(self.factors, self.rows, strict=True)
            for first, second in lower_places(factor.terms)
        ]

    @cached_property
    def directions(self) -> list[Floats]:
        """For each factor and each of its parameters, the flattened symmetric matrix it moves."""
        found = []
        for factor in self.factors:
            first, second = np.eye(factor.width)[np.array(lower_places(factor.terms)).T]
            outer = first[:, :, None] * second[:, None, :]
            found.append((outer + outer.transpose(0, 2, 1)).reshape(len(outer), -1))
        return found

    def part(self, blocks: Floats, first: int, second: int) -> Floats:
        """The entries for two of the factors: by effect and level of each, and then by block."""
        one, other, levels = self.rows[first], self.rows[second], self.levels
        part = blocks[one.start // levels : one.stop // levels]
        part = part[:, other.start // levels : other.stop // levels]
        height, width = self.factors[first].width, self.factors[second].width
        return part.reshape(height, len(part) // height, width, -1, levels)

    def own(self, blocks: Floats, place: int) -> Floats:
        """A factor's block for each of its levels."""
        width = self.factors[place].width
        found: Floats = np.einsum("anbnl->abnl", self.part(blocks, place, place))
        return found.reshape(width, width, -1)


class Products(NamedTuple):
    n: int
    factors: Sequence[Factor]
    stages: list[Stage]
    roots: Floats
    """The first factor's columns in its levels' triangles, as blocks."""
    heads: Floats
    """[X y] in the same rows."""
    within: Floats
    """The cross-product of what those rows leave of [X y]."""
    crossings: dict[tuple[int, int], Matrix]
    """The cross-products of one stage with itself or a later one. [X y] counts as the last."""
    meetings: dict[tuple[int, int], Matrix]
    """For each two factors, the rows that their levels share."""


def lower_places(terms: Sequence[Sequence[int]]) -> list[tuple[int, int]]:
    """The row and column of each parameter, in a covariance matrix with a block for each term."""
    starts = accumulate(map(len, terms), initial=0)
    return [
        (start + row, start + column)
        for start, term in zip(starts, terms, strict=False)
        for row in range(len(term))
        for column in range(row + 1)
    ]


def choose_bases(
    stack: Stack, pooled: Triangle, factors: Sequence[Factor], ordinary: Solution
) -> Bases:
    """`ordinary` is the least-squares fit of the block's last columns, after the constant."""
    width = len(pooled.centre)
    whitening = _on_block(ordinary, pooled, [0, *range(width - len(ordinary.centre) + 1, width)])
    to_ordinary = _separating(stack.remainder @ whitening[len(stack.factor) :], ordinary)
    random, to_effects = [], []
    for factor in factors:
        basis, effects = np.zeros((width, factor.width)), np.zeros((factor.width, factor.width))
        for term, end in zip(factor.terms, accumulate(map(len, factor.terms)), strict=True):
            places, own = [0, *filter(None, term), width - 1], slice(end - len(term), end)
            solution = solve(select_columns(pooled, places), 0 in term)
            if solution.aliased:
                raise Problem(
                    "bad_random_effects",
                    f"A random slope for {quoted(factor.name)} is constant, or follows from the "
                    "other effects of its term. Leave it out.",
                )
            basis[:, own] = _on_block(solution, pooled, places)[:, :-1]
            effects[own, own] = solution.loadings[solution.design, :-1]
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
    columns = _by_level([block @ basis for basis in bases.random], codes, factors)
    members = _by_level([np.ones((len(block), 1))] * len(codes), codes, factors)
    others = columns[:, factors[0].n_effects :]
    return Crossings(
        csr_array(columns.T @ others),
        others.T @ (block @ bases.fixed),
        csr_array(members.T @ members[:, factors[0].n_levels :]),
    )


def plan_stages(factors: Sequence[Factor], crossings: Crossings | None) -> list[Stage]:
    """The order of elimination, for factors that come with the most effects first.

    A chain such as pupils in classes in schools gets a stage each. The rest share the last stage.
    """
    chain, crossed = [0], list[int]()
    meetings = _meetings(factors, crossings)
    for place, factor in enumerate(factors[1:], 1):
        is_nested = meetings[chain[-1], place].nnz == factors[chain[-1]].n_levels
        (chain if is_nested and factor.n_effects > _FEW_EFFECTS else crossed).append(place)
    stages = [Stage(factors, [place], nested=True) for place in chain]
    return [*stages, Stage(factors, crossed, nested=False)] if crossed else stages


def assemble(
    stack: Stack,
    factors: Sequence[Factor],
    bases: Bases,
    stages: list[Stage],
    crossings: Crossings | None,
) -> Products:
    triangles, depth = stack.about(bases.centre), len(stack.factor)
    roots = bases.random[0].T @ triangles
    heads = np.hstack(list(bases.fixed.T @ triangles)).T
    left = stack.remainder @ bases.fixed[depth:]
    found = {} if crossings is None else _by_stage(crossings, factors, stages)
    n, meetings = int(stack.counts.sum()), _meetings(factors, crossings)
    return Products(n, factors, stages, roots, heads, left.T @ left, found, meetings)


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
    rank, length = ordinary.rank, ordinary.residual_length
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


def _by_level(
    values: Sequence[Floats], codes: Sequence[Integers], factors: Sequence[Factor]
) -> Matrix:
    """Each factor's values, moved to the columns of their row's level."""
    places, start = [], 0
    for own, code, factor in zip(values, codes, factors, strict=True):
        places.append(start + code[:, None] + factor.n_levels * np.arange(own.shape[1]))
        start += factor.n_levels * own.shape[1]
    cells = np.hstack(values)
    starts = np.arange(0, cells.size + 1, cells.shape[1])
    return csr_array((cells.ravel(), np.hstack(places).ravel(), starts), (len(cells), start))


def _meetings(
    factors: Sequence[Factor], crossings: Crossings | None
) -> dict[tuple[int, int], Matrix]:
    if crossings is None:
        return {}
    starts = [0, *accumulate(factor.n_levels for factor in factors)]
    return {
        (first, second): crossings.meetings[
            starts[first] : starts[first + 1],
            starts[second] - starts[1] : starts[second + 1] - starts[1],
        ].sorted_indices()
        for first, second in combinations(range(len(factors)), 2)
    }


def _by_stage(
    crossings: Crossings, factors: Sequence[Factor], stages: Sequence[Stage]
) -> dict[tuple[int, int], Matrix]:
    starts = [0, *accumulate(factor.n_effects for factor in factors)]
    rows = [
        np.concatenate([np.arange(starts[member], starts[member + 1]) for member in stage.members])
        for stage in stages
    ]
    found = {}
    for first, second in combinations_with_replacement(range(len(stages)), 2):
        if second:
            matrix = crossings.random[rows[first]][:, rows[second] - starts[1]]
            cells = math.prod(matrix.shape)
            crossed = stages[second].levels == 1
            full = crossed and (cells < _FEW_CELLS or cells < 8 * matrix.nnz)
            found[first, second] = dense(matrix) if full else matrix
            found[second, len(stages)] = crossings.fixed[rows[second] - starts[1]]
    return found


def _run(start: int, length: int, skipped: int) -> slice:
    return slice(start + skipped * length, start + (skipped + 1) * length)
