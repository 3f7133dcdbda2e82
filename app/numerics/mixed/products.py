"""The rows reduced to all that the likelihood needs of them, so that the search never reads one.

The grouping with the most effects is reduced to a stack: a small triangle of [Z X y] for each
level. The other groupings need only their cross-products, which are sparse. X and each term's
columns of Z are first made orthonormal, so that nothing later depends on their units or origin.

A stage is a set of effects that are eliminated from F'F + I together. The grouping with the most
effects is the first. Each large grouping in which the one before is nested, as pupils are in
classes and classes in schools, is a further stage. The equations of these are a small block for
each level. All the other groupings are crossed, and share a last stage of one dense block.

A parameter is one variance or covariance of the spherical effects u. Its direction E is the
symmetric matrix that it adds to their covariance at every level: 1 at its two positions, or 2 on
the diagonal. So along parameter i, V changes by V_i = F E_i F'.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, combinations, combinations_with_replacement, pairwise, product
from typing import NamedTuple

import numpy as np
from scipy.sparse import block_array, csr_array, vstack

from ...arrays import Floats, Integers
from ...errors import Problem, quoted
from ..solution import Solution, solve
from ..stack import Stack, present_levels
from ..triangle import Triangle, join_rows, scaled_rows, select_columns
from .blocks import Matrix, times

_FEW_EFFECTS = 150
"""With no more effects than this, a dense matrix of them is quicker than using their nesting."""
_FEW_ENTRIES = 4
"""So many entries of a level's block are multiplied by as many others without BLAS."""
_SMALL_MATRIX_ENTRIES = 2**15
_ENTRIES_PER_NONZERO = 8
"""A cross-product is held dense if it has fewer entries than either of these two allows."""

ByPair = dict[tuple[int, int], Matrix]
"""A matrix for each two stages, or for each two groupings, by their indices."""


class GroupingLayout(NamedTuple):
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

    def __init__(self, groupings: Sequence[GroupingLayout], *, is_crossed: bool) -> None:
        self.groupings, self.is_crossed = groupings, is_crossed
        self.n_blocks = 1 if is_crossed else groupings[0].n_levels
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
            # Optimising copies the entries for BLAS, which pays only with many effects.
            are_many = height * width > _FEW_ENTRIES
            sums = np.einsum("abijl,cdijl->acbd", of_left, of_right, optimize=are_many)
            sums = sums.reshape(height**2, width**2)
            rows, columns = self._parameter_spans[first], self._parameter_spans[second]
            traces[rows, columns] = self._directions[first] @ sums @ self._directions[second].T
        return traces

    def scaled(self, roots: Sequence[Floats], matrix: Matrix) -> Matrix:
        """Λ' times the matrix, given the `(q, q)` block of Λ for each of the stage's groupings."""
        bands = []
        for root, grouping, rows in zip(roots, self.groupings, self.grouping_rows, strict=True):
            band = matrix if len(roots) == 1 else matrix[rows]
            if grouping.q == 1:
                bands.append(root.item() * band)
            else:
                bands.append(times(root.T[:, :, None].repeat(grouping.n_levels, axis=2), band))
        if len(bands) == 1:
            return bands[0]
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
    groupings: Sequence[GroupingLayout]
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
    reach: float = 1.0
    """The greatest ratio of a random slope's sd over the rows to its typical deviation."""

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


def _directions(grouping: GroupingLayout) -> Floats:
    """Each parameter's E at one level, flattened: `(n_parameters, q * q)`."""
    positions = parameter_positions(grouping.terms)
    directions = np.zeros((len(positions), grouping.q, grouping.q))
    for direction, (row, column) in zip(directions, positions, strict=True):
        direction[row, column] += 1
        direction[column, row] += 1
    return directions.reshape(len(positions), -1)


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


class GroupingSums(NamedTuple):
    """Sums over rows for each grouping with itself or a later one. One grouping needs none."""

    cross_products: ByPair
    """Z'Z, and Z'[X y] as if [X y] were the last grouping. Those that the stack has are absent."""
    shared_rows: ByPair
    """How many rows each pair of levels shares."""

    def plus(self, other: "GroupingSums") -> "GroupingSums":
        def added(left: ByPair, right: ByPair) -> ByPair:
            return {pair: left[pair] + right[pair] for pair in left}

        cross_products = added(self.cross_products, other.cross_products)
        return GroupingSums(cross_products, added(self.shared_rows, other.shared_rows))


def choose_bases(
    stack: Stack, pooled: Triangle, groupings: Sequence[GroupingLayout], ordinary: Solution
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


def _random_basis(pooled: Triangle, grouping: GroupingLayout) -> tuple[Floats, Floats]:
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
    groupings: Sequence[GroupingLayout],
    bases: Bases,
) -> GroupingSums:
    """The sums over one block of rows, which is overwritten. `codes` has each grouping's."""
    block -= bases.centre
    block = scaled_rows(block, weights)
    xy, z = block @ bases.fixed, [basis.T @ block.T for basis in bases.random]
    sizes = [grouping.n_levels for grouping in groupings]
    cross_products, shared_rows = {}, {}
    for second in range(1, len(groupings)):
        cross_products[second, len(groupings)] = (
            by_level(z[second].T, codes[second], sizes[second]).T @ xy
        )
        for first in range(second + 1):
            cells = _cells(codes[first], codes[second], (sizes[first], sizes[second]))
            sums = [[cells.sums(left * right) for right in z[second]] for left in z[first]]
            cross_products[first, second] = cells.matrix(np.array(sums))
            if first < second:
                shared_rows[first, second] = cells.matrix(cells.sums(None)[None, None])
    return GroupingSums(cross_products, shared_rows)


class _Cells(NamedTuple):
    """The pairs of levels of two groupings that have rows."""

    shape: tuple[int, int]
    """Each grouping's number of levels."""
    first_codes: Integers
    second_codes: Integers
    cell_of_row: Integers

    def sums(self, values: Floats | None) -> Floats:
        """Each cell's sum of the rows' values, or with None its number of rows."""
        return np.bincount(self.cell_of_row, values).astype(float, copy=False)

    def matrix(self, entries: Floats) -> Matrix:
        """The sparse matrix that has these entries, `(q_first, q_second, n_cells)`."""
        (q_first, q_second, _), (n_first, n_second) = entries.shape, self.shape
        rows, columns = np.broadcast_arrays(
            self.first_codes + n_first * np.arange(q_first)[:, None, None],
            self.second_codes + n_second * np.arange(q_second)[:, None],
        )
        shape = q_first * n_first, q_second * n_second
        return csr_array((entries.ravel(), (rows.ravel(), columns.ravel())), shape)


def _cells(first: Integers, second: Integers, shape: tuple[int, int]) -> _Cells:
    """The cells of rows that have these codes in two groupings."""
    partners = np.empty(shape[0], np.intp)
    partners[first] = second
    if (partners.take(first) == second).all():  # The first is nested, which saves a sort.
        levels, cell_of_row = present_levels(first)
        return _Cells(shape, levels, partners[levels], cell_of_row)
    pairs, cell_of_row = present_levels(first * shape[1] + second)
    first_codes, second_codes = np.divmod(pairs, shape[1])
    return _Cells(shape, first_codes, second_codes, cell_of_row)


def by_level(values: Floats, codes: Integers, n_levels: int) -> Matrix:
    """Each row's q values, moved to the columns of its level: sparse, `(n, q * n_levels)`."""
    n, q = values.shape
    columns = codes[:, None] + n_levels * np.arange(q)
    row_starts = np.arange(0, values.size + 1, q)
    return csr_array((values.ravel(), columns.ravel(), row_starts), (n, q * n_levels))


def plan_stages(
    groupings: Sequence[GroupingLayout], shared_rows: ByPair
) -> tuple[list[int], list[int]]:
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
    groupings: Sequence[GroupingLayout],
    bases: Bases,
    sums: GroupingSums,
    nested: list[int],
    crossed: list[int],
) -> Products:
    """The stack and the sums, in the bases' columns and in the order that `plan_stages` gave."""
    order, members = nested + crossed, [[index] for index in nested]
    stages = [Stage([groupings[index]], is_crossed=False) for index in nested]
    if crossed:
        members.append(crossed)
        stages.append(Stage([groupings[index] for index in crossed], is_crossed=True))
    shared_rows = {
        (first, second): _lookup(sums.shared_rows, order[first], order[second]).sorted_indices()
        for first, second in combinations(range(len(order)), 2)
    }
    triangles = stack.about(bases.centre)
    remainder = stack.remainder @ bases.fixed[len(triangles) :]
    return Products(
        n=int(stack.counts.sum()),
        groupings=[groupings[index] for index in order],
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
        most_entries = max(_SMALL_MATRIX_ENTRIES, _ENTRIES_PER_NONZERO * matrix.nnz)
        is_full = math.prod(matrix.shape) < most_entries
        # Dense ones are stored by column, since `times` runs along the levels.
        is_dense = is_full and stages[second].is_crossed
        joined[first, second] = matrix.toarray(order="F") if is_dense else matrix
        joined[second, len(stages)] = join_rows([sums[row, xy_index] for row in members[second]])
    return joined
