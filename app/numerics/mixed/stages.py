"""The order in which the random effects are eliminated, and where each effect and parameter lies.

A stage is a set of effects that are eliminated from F'F + I together. The grouping with the most
effects is the first. Each large grouping in which the one before is nested, as pupils are in
classes and classes in schools, is a further stage. The equations of these are a small block for
each level. All the other groupings are crossed, and share a last stage of one dense block.

A parameter is one variance or covariance of the spherical effects u. Its direction E is the
symmetric matrix that it adds to their covariance at every level: 1 at its two positions, or 2 on
the diagonal. So along parameter i, V changes by V_i = F E_i F'.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise, product
from typing import NamedTuple

import numpy as np
from scipy.sparse import vstack

from ...arrays import Floats
from .blocks import Matrix, times

ByPair = dict[tuple[int, int], Matrix]
"""A matrix for each two stages, or for each two groupings, by their indices."""


class Factor(NamedTuple):
    """A grouping's size, and where the columns of its random effects lie in a block of rows."""

    group: tuple[str, ...]
    """The names of the columns that define the levels."""
    n_levels: int
    terms: Sequence[Sequence[int]]
    """The columns of each set of correlated effects. The constant is column 0."""

    @property
    def name(self) -> str:
        return ":".join(self.group)

    @property
    def q(self) -> int:
        """The number of effects that each level has."""
        return sum(map(len, self.terms))

    @property
    def n_effects(self) -> int:
        return self.q * self.n_levels

    @property
    def term_spans(self) -> list[slice]:
        """Where each set of correlated effects lies among a level's effects."""
        return runs(map(len, self.terms))


class Stage:
    """Groupings that are eliminated together: one that is nested, or all that are crossed.

    The stage's rows run over its groupings, then their effects, then the levels. A square matrix on
    those rows is held as `n_blocks` diagonal blocks: one for each level if nested, or else one.
    """

    def __init__(self, groupings: Sequence[Factor], *, is_nested: bool) -> None:
        self.groupings = groupings
        self.n_blocks = groupings[0].n_levels if is_nested else 1
        self.grouping_rows = runs(grouping.n_effects for grouping in groupings)
        self.effect_rows = runs(
            grouping.n_levels for grouping in groupings for _ in range(grouping.q)
        )
        terms = [term for grouping in groupings for term in grouping.terms]
        self.parameters = parameter_positions(terms)
        """The two effects whose covariance each parameter is."""
        self._directions = list(map(_directions, groupings))
        self._parameter_spans = runs(map(len, self._directions))

    def by_effect(self, matrix: Matrix) -> list[Matrix]:
        """The matrix's rows, split into `(n_levels, n_columns)` for each effect."""
        if len(self.effect_rows) == 1:  # Even a slice of all its rows would copy a sparse matrix.
            return [matrix]
        return [matrix[rows] for rows in self.effect_rows]

    def level_blocks(self, blocks: Floats, index: int) -> Floats:
        """The entries among each level's own effects, for one grouping: `(q, q, n_levels)`."""
        entries = self._between(blocks, index, index).diagonal(0, 2, 3)
        return entries.reshape(len(entries), len(entries), -1)

    def directions_times(self, modes: Floats) -> Floats:
        """E_i u for each parameter: `(n_effects, n_parameters)`."""
        products, rows = np.zeros((len(self.parameters), len(modes))), self.effect_rows
        for vector, (first, second) in zip(products, self.parameters, strict=True):
            vector[rows[first]] = modes[rows[second]]
            vector[rows[second]] += modes[rows[first]]
        return products.T

    def bilinear_forms(self, left: Sequence[Matrix], right: Sequence[Matrix]) -> list[Matrix]:
        """left' E_i right for each parameter, from two matrices that are split `by_effect`."""
        forms = []
        for first, second in self.parameters:
            half = left[first].T @ right[second]
            mirrored = half if first == second else left[second].T @ right[first]
            forms.append(half + mirrored)
        return forms

    def traces(self, blocks: Floats) -> Floats:
        """tr(E_i blocks) for each parameter."""
        traces = [
            directions.dot(self.level_blocks(blocks, index).sum(axis=2).ravel())
            for index, directions in enumerate(self._directions)
        ]
        return np.concatenate(traces)

    def pair_traces(self, left: Floats, right: Floats) -> Floats:
        """tr(E_i left E_j right), for symmetric blocks: `(n_parameters, n_parameters)`."""
        traces = np.empty((len(self.parameters), len(self.parameters)))
        for first, second in product(range(len(self.groupings)), repeat=2):
            of_left = self._between(left, first, second)
            of_right = self._between(right, first, second)
            height, width = of_left.shape[:2]
            # These are the sums over levels of left[a, b] right[c, d], by (a, c) and (b, d).
            sums = of_left.reshape(height * width, -1) @ of_right.reshape(height * width, -1).T
            sums = sums.reshape(height, width, height, width).swapaxes(1, 2).reshape(height**2, -1)
            rows, columns = self._parameter_spans[first], self._parameter_spans[second]
            traces[rows, columns] = self._directions[first] @ sums @ self._directions[second].T
        return traces

    def scaled(self, roots: Sequence[Floats], matrix: Matrix) -> Matrix:
        """Λ' times the matrix, given the `(q, q)` block of Λ for each of the stage's groupings."""
        bands = []
        for root, grouping, rows in zip(roots, self.groupings, self.grouping_rows, strict=True):
            blocks = root.T[:, :, None].repeat(grouping.n_levels, axis=2)
            if len(roots) == 1:
                return times(blocks, matrix)
            bands.append(times(blocks, matrix[rows]))
        return np.vstack(bands) if isinstance(matrix, np.ndarray) else vstack(bands)

    def _between(self, blocks: Floats, first: int, second: int) -> Floats:
        """The entries for two groupings, as `(q_first, q_second, m_first, m_second, n_blocks)`.

        Each m is the number of that grouping's levels in one block.
        """
        rows, columns, n = self.grouping_rows[first], self.grouping_rows[second], self.n_blocks
        entries = blocks[rows.start // n : rows.stop // n, columns.start // n : columns.stop // n]
        q_first, q_second = self.groupings[first].q, self.groupings[second].q
        return entries.reshape(q_first, len(entries) // q_first, q_second, -1, n).swapaxes(1, 2)


class Products(NamedTuple):
    """All that the likelihood needs of the rows. Z, X and y are in the columns of `Bases`."""

    n: int
    factors: Sequence[Factor]
    """The groupings, in the order of the stages."""
    stages: list[Stage]
    stack_z: Floats
    """The first grouping's columns of Z in its levels' triangles: `(depth, q, n_levels)`."""
    stack_xy: Floats
    """[X y] in the same rows: `(depth * n_levels, rank + 1)`."""
    remainder: Floats
    """The cross-product of what those rows leave of [X y]: `(rank + 1, rank + 1)`."""
    cross_products: ByPair
    """Z'Z for each stage with itself or a later one, and Z'[X y] as if [X y] were the last.

    The first stage lacks those with itself and with [X y], which its triangles hold.
    """
    shared_rows: ByPair
    """For each two groupings, how many rows each pair of their levels shares. Each is sparse."""
    to_effects: list[Floats]
    to_ordinary: Floats
    """This and `to_effects` are as in `Bases`."""

    def scaled_cross_products(self, roots: Sequence[Floats]) -> ByPair:
        """`cross_products` with F = ZΛ in place of Z, given each grouping's block of Λ."""
        scaled, stages = {}, self.stages
        stage_roots = [roots[span] for span in runs(len(stage.groupings) for stage in stages)]
        for (first, second), matrix in self.cross_products.items():
            if second < len(stages):
                matrix = stages[second].scaled(stage_roots[second], matrix.T).T
            scaled[first, second] = stages[first].scaled(stage_roots[first], matrix)
        return scaled


def runs(sizes: Iterable[int]) -> list[slice]:
    """Slices of these sizes, end to end."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def parameter_positions(terms: Sequence[Sequence[int]]) -> list[tuple[int, int]]:
    """The lower triangle's positions, in a covariance matrix that has a block for each term."""
    positions = []
    for span in runs(map(len, terms)):
        for row in range(span.start, span.stop):
            positions += [(row, column) for column in range(span.start, row + 1)]
    return positions


def _directions(grouping: Factor) -> Floats:
    """Each parameter's E at one level, flattened: `(n_parameters, q * q)`."""
    positions = parameter_positions(grouping.terms)
    directions = np.zeros((len(positions), grouping.q, grouping.q))
    for direction, (row, column) in zip(directions, positions, strict=True):
        direction[row, column] += 1
        direction[column, row] += 1
    return directions.reshape(len(positions), -1)
