"""The equations of the random effects, in the stages in which they are eliminated.

A parameter is one variance or covariance. Its direction E is the symmetric matrix that it adds to
the covariance of a level's effects: 1 at its two places, or 2 on the diagonal.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise, product
from typing import NamedTuple

import numpy as np
from scipy.sparse import vstack

from ...arrays import Floats
from .blocks import Matrix, times

ByPair = dict[tuple[int, int], Matrix]
"""A matrix for each two stages, or each two factors."""


class Factor(NamedTuple):
    """A grouping factor and its random effects."""

    group: tuple[str, ...]
    """The names of its columns."""
    n_levels: int
    terms: Sequence[Sequence[int]]
    """For each set of correlated effects, its columns in a block. The constant is column 0."""

    @property
    def name(self) -> str:
        return ":".join(self.group)

    @property
    def width(self) -> int:
        return sum(map(len, self.terms))

    @property
    def n_effects(self) -> int:
        return self.width * self.n_levels


class Stage:
    """Factors whose effects are eliminated together: one that is nested, or all that are crossed.

    Its equations are a block for each level of the nested factor, or one block of all the effects.
    """

    def __init__(self, factors: Sequence[Factor], is_nested: bool) -> None:
        self.factors = factors
        self.levels = factors[0].n_levels if is_nested else 1
        self.rows = runs(factor.n_effects for factor in factors)
        """Where each factor's effects lie."""
        self.effects = runs(factor.n_levels for factor in factors for _ in range(factor.width))
        """Where each effect lies, at all the levels."""
        self.pairs = lower_places([term for factor in factors for term in factor.terms])
        """The two effects of each parameter."""
        self._directions = list(map(_directions, factors))
        self._parameters = runs(map(len, self._directions))

    def by_effect(self, matrix: Matrix) -> list[Matrix]:
        return [matrix[rows] for rows in self.effects] if self.effects[1:] else [matrix]

    def own(self, blocks: Floats, place: int) -> Floats:
        """A factor's block for each of its levels."""
        part = self._part(blocks, place, place).diagonal(0, 2, 3)
        return part.reshape(len(part), len(part), -1)

    def moved(self, modes: Floats) -> Floats:
        """E times the modes, as a column for each parameter."""
        moved, effects = np.zeros((len(self.pairs), len(modes))), self.effects
        for row, (first, second) in zip(moved, self.pairs, strict=True):
            row[effects[first]] = modes[effects[second]]
            row[effects[second]] += modes[effects[first]]
        return moved.T

    def changes(self, left: Sequence[Matrix], right: Sequence[Matrix]) -> list[Matrix]:
        """left' E right for each parameter, from the two matrices `by_effect`."""
        found = []
        for first, second in self.pairs:
            change = left[first].T @ right[second]
            found.append(change + (change if first == second else left[second].T @ right[first]))
        return found

    def traces(self, blocks: Floats) -> Floats:
        """tr(E blocks) for each parameter."""
        sums = (self.own(blocks, place).sum(axis=2).ravel() for place in range(len(self.factors)))
        return np.concatenate(list(map(np.dot, self._directions, sums)))

    def pair_traces(self, left: Floats, right: Floats) -> Floats:
        """tr(E left E' right) for each two parameters."""
        found = np.empty((len(self.pairs), len(self.pairs)))
        for first, second in product(range(len(self.factors)), repeat=2):
            one, other = self._part(left, first, second), self._part(right, first, second)
            height, width = one.shape[:2]
            sums = one.reshape(height * width, -1) @ other.reshape(height * width, -1).T
            sums = sums.reshape(height, width, height, width).swapaxes(1, 2).reshape(height**2, -1)
            places = self._parameters[first], self._parameters[second]
            found[places] = self._directions[first] @ sums @ self._directions[second].T
        return found

    def scaled(self, roots: Sequence[Floats], matrix: Matrix) -> Matrix:
        """Λ' times the matrix, given the Λ of each of the stage's factors."""
        parts = []
        for root, factor, rows in zip(roots, self.factors, self.rows, strict=True):
            blocks = root.T[:, :, None].repeat(factor.n_levels, axis=2)
            if len(roots) == 1:
                return times(blocks, matrix)
            parts.append(times(blocks, matrix[rows]))
        return np.vstack(parts) if isinstance(matrix, np.ndarray) else vstack(parts)

    def _part(self, blocks: Floats, first: int, second: int) -> Floats:
        """The entries for two factors: by effect of each, by level of each, and by block."""
        one, other, levels = self.rows[first], self.rows[second], self.levels
        part = blocks[one.start // levels : one.stop // levels]
        part = part[:, other.start // levels : other.stop // levels]
        height, width = self.factors[first].width, self.factors[second].width
        return part.reshape(height, len(part) // height, width, -1, levels).swapaxes(1, 2)


class Products(NamedTuple):
    """All that the likelihood needs of the rows."""

    n: int
    factors: Sequence[Factor]
    """In the order of the stages."""
    stages: list[Stage]
    roots: Floats
    """The first factor's columns in its levels' triangles, as blocks."""
    heads: Floats
    """[X y] in the same rows."""
    within: Floats
    """The cross-product of what those rows leave of [X y]."""
    crossings: ByPair
    """The cross-products of one stage with itself or a later one. [X y] counts as the last."""
    meetings: ByPair
    """For each two factors, how many rows their levels share."""
    to_effects: list[Floats]
    """For each factor, from coefficients on its orthonormal columns to effects on the user's."""
    to_ordinary: Floats
    """[X y] in terms of the whitened columns and the residual of the ordinary fit."""

    def scaled_crossings(self, roots: Sequence[Floats]) -> ByPair:
        """The cross-products of ZΛ, from those of Z."""
        found, stages = {}, self.stages
        own = [roots[run] for run in runs(len(stage.factors) for stage in stages)]
        for (first, second), matrix in self.crossings.items():
            if second < len(stages):
                matrix = stages[second].scaled(own[second], matrix.T).T
            found[first, second] = stages[first].scaled(own[first], matrix)
        return found


def runs(sizes: Iterable[int]) -> list[slice]:
    """Slices of these sizes, end to end."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def lower_places(terms: Sequence[Sequence[int]]) -> list[tuple[int, int]]:
    """The row and column of each parameter, in a covariance matrix with a block for each term."""
    return [
        (row, column)
        for run in runs(map(len, terms))
        for row in range(run.start, run.stop)
        for column in range(run.start, row + 1)
    ]


def _directions(factor: Factor) -> Floats:
    """Each parameter's E, flattened to a row."""
    places = lower_places(factor.terms)
    directions = np.zeros((len(places), factor.width, factor.width))
    for direction, (row, column) in zip(directions, places, strict=True):
        direction[row, column] = direction[column, row] = 1 + (row == column)
    return directions.reshape(len(places), -1)
