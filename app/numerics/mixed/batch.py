"""The linear model given Λ, at many values of Λ at once.

Given Λ, a mixed model is generalised least squares. All that its likelihood needs is log|V| and the
triangle of [X y] under V⁻¹. `Criterion` finds those for one Λ, but in a small model nearly all its
time goes on calls. Here each call serves a batch.

A *unit* is a level of one grouping with the levels that are nested in it, such as a school and its
classes. Each row is in one unit, so the effects can be eliminated one unit at a time. Let W hold
the other groupings' columns of Z, and then [X y]. Let R be a root of a unit's Z'Z, and R'T its Z'W.
Eliminating the units leaves the cross-product

    remainder + Σ T'(I + RΛΛ'R')⁻¹T

which is linear in those small inverses, and so is one matrix product for the whole batch. Units
that have the same R are of one *pattern*, and share an inverse: a balanced design needs only one.
With the other groupings' Λ and penalty put in, a dense Cholesky root does the rest.

R is `(depth, size)`, where `size` counts a unit's effects. W has `width` columns.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.sparse import block_array

from ...arrays import Floats, Integers
from ...parallel import spans
from . import blocks
from .bounds import enclosing_levels
from .criterion import Criterion
from .products import Products, by_level, runs

_WIDEST_W = 160
_MOST_NUMBERS = 2**22
"""With more columns in W, or more numbers in T or its products, one Λ at a time is as quick."""
_MOST_UNIT_EFFECTS = 32
"""A unit with more effects than this is too slow to invert elementwise."""
_CHUNK_NUMBERS = 2**16
"""A batch is taken in chunks whose arrays have about this many numbers, and stay in the cache."""
_RETRY_PARTS = 4
"""A chunk that fails is tried again in this many parts."""
_RANK_TOLERANCE = 1e-7
"""A direction of a unit's R that is this much shorter than the longest is taken for rounding."""
_PATTERN_DIGITS = 12
"""Units that agree to this many decimals have one pattern. The average level's Z'Z is I."""

# These count time in the operations of a matrix product, of which some 20 take a nanosecond.
_ELEMENTWISE_WORK = 100
"""The cost of one number in an elementwise operation."""
_STAGE_WORK = 5e6
"""The overhead of a `Criterion`'s calls, for each pair of stages."""


class GivenVariances(NamedTuple):
    """The linear model at each of `k` values of Λ, in the columns of `Products`."""

    log_determinants: Floats
    """log|V|, which is infinite where rounding has overwhelmed the equations: `(k,)`."""
    triangles: Floats
    """The upper triangular root of [X y]'V⁻¹[X y]: `(k, rank + 1, rank + 1)`."""


class _Units(NamedTuple):
    """One way to divide the rows into units."""

    columns: dict[int, slice]
    """For each grouping that is within the units, the columns of R that hold its effects."""
    effects: Integers
    """The column of Z that each column of R stands for, or -1 for padding: `(n_units, size)`."""
    r: Floats
    """The R of each pattern: `(n_patterns, depth, size)`."""
    patterns: Integers
    """Each unit's pattern: `(n_units,)`."""
    width: int
    """The number of columns in W."""

    @property
    def n_entries(self) -> int:
        """How many numbers the patterns' inverses have."""
        n_patterns, depth, _ = self.r.shape
        return int(n_patterns * depth**2)

    @property
    def work(self) -> float:
        """About how many operations one Λ takes, or infinity if a batch would be too large."""
        depth, n_entries, width = self.r.shape[1], self.n_entries, self.width
        n_numbers = max(n_entries * width**2, len(self.patterns) * depth * width)
        if width > _WIDEST_W or n_numbers > _MOST_NUMBERS:
            return math.inf
        inverting = _ELEMENTWISE_WORK * depth * n_entries
        return float(inverting + (2 * n_entries + width + 2 * _ELEMENTWISE_WORK) * width**2)


class BatchCriterion:
    """Finds `GivenVariances` by the cheapest division into units, or else one Λ at a time."""

    def __init__(self, products: Products) -> None:
        self.products = products
        z_products = _z_products(products) if len(products.groupings) > 1 else None
        self._units = units = min(_possible_units(products, z_products), key=lambda u: u.work)
        self._is_batched = units.work < math.inf
        self._chunk_size = max(_CHUNK_NUMBERS // max(units.n_entries, units.width**2), 1)
        self.work = units.work if self._is_batched else _unbatched_work(products)
        """About how many operations one Λ takes."""
        others = [index for index in range(len(products.groupings)) if index not in units.columns]
        sizes = [products.groupings[index].n_effects for index in others]
        self._other_columns = dict(zip(others, runs(sizes), strict=True))
        """For each grouping that is not within the units, its columns of W."""
        if self._is_batched:
            t, self._remainder = _split_w(products, units, z_products)
            self._t_products = _t_products(units, t)
            self._r_products = _r_products(products, units)

    def at(self, roots: Sequence[Floats]) -> GivenVariances:
        """`roots` has each grouping's block of Λ at every point: `(k, q, q)`."""
        return self._in_chunks(roots, self._chunk_size)

    def _in_chunks(self, roots: Sequence[Floats], size: int) -> GivenVariances:
        chunks = [
            self._chunk([root[points] for root in roots]) for points in spans(len(roots[0]), size)
        ]
        return GivenVariances(*map(np.concatenate, zip(*chunks, strict=True)))

    def _chunk(self, roots: Sequence[Floats]) -> GivenVariances:
        """A Λ that fails in a batch is tried alone. If it fails again, its log|V| is infinite."""
        count, size = len(roots[0]), len(self.products.remainder)
        if self._is_batched:
            with suppress(np.linalg.LinAlgError):
                return self._batched(roots)
            if count > 1:  # One extreme Λ is enough to spoil its chunk.
                return self._in_chunks(roots, math.ceil(count / _RETRY_PARTS))
        given = GivenVariances(np.full(count, math.inf), np.tile(np.eye(size), (count, 1, 1)))
        for point in range(count):
            with suppress(np.linalg.LinAlgError):
                criterion = Criterion(self.products, [root[point] for root in roots], reml=False)
                given.triangles[point] = np.linalg.inv(criterion.whitening)
                given.triangles[point, -1, -1] = math.sqrt(criterion.rss)
                given.log_determinants[point] = criterion.log_determinant
        return given

    def _batched(self, roots: Sequence[Floats]) -> GivenVariances:
        units, count, depth = self._units, len(roots[0]), self._units.r.shape[1]
        covariances = [(roots[i] @ roots[i].mT).reshape(count, -1) for i in units.columns]
        matrices = np.hstack(covariances) @ self._r_products
        matrices[:: depth + 1] += 1  # This makes I + RΛΛ'R': `(depth², count, n_patterns)`.
        pattern_log_determinants = _invert_in_place(matrices.reshape(depth, depth, count, -1))
        log_determinants = pattern_log_determinants @ np.bincount(units.patterns)
        sum_over_units = matrices.swapaxes(0, 1).reshape(count, -1) @ self._t_products
        equations = sum_over_units.reshape(count, units.width, units.width)
        equations += self._remainder
        for _ in range(2):  # Λ' goes on the left, and then on the left of the transpose.
            for index, rows in self._other_columns.items():
                root, band = roots[index], equations[:, rows]
                band[:] = (root.mT @ band.reshape(count, root.shape[1], -1)).reshape(band.shape)
            equations = equations.mT
        n_others = units.width - len(self.products.remainder)
        others = np.arange(n_others)
        equations[:, others, others] += 1
        lower = np.asarray(np.linalg.cholesky(equations))
        log_determinants += 2 * np.log(lower[:, others, others]).sum(axis=1)
        return GivenVariances(log_determinants, lower[:, n_others:, n_others:].mT.copy())


def _z_products(products: Products) -> blocks.Matrix:
    """Z'[Z X y] for all the groupings, as one sparse matrix."""
    z, xy = products.stack_z, len(products.stages)
    tiles = dict(products.cross_products)
    tiles[0, 0] = blocks.as_matrix(np.einsum("ral,rbl->abl", z, z))
    tiles[0, xy] = blocks.times(z.transpose(1, 0, 2), products.stack_xy)
    rows = [
        [tiles[row, column] if row <= column else tiles[column, row].T for column in range(xy + 1)]
        for row in range(xy)
    ]
    return block_array(rows, format="csr")


def _possible_units(products: Products, z_products: blocks.Matrix) -> Iterator[_Units]:
    """The levels of the first grouping, and of each grouping that it is nested in."""
    groupings, level_r = products.groupings, products.stack_z.transpose(2, 0, 1)
    z_columns = runs(grouping.n_effects for grouping in groupings)
    enclosing = [enclosing_levels(products, index) for index in range(len(groupings))]
    for outer in enclosing[0]:
        inner = [index for index, codes in enumerate(enclosing) if outer in codes]
        if outer == 0:
            inner = [0]
        by_grouping = [
            _effects_by_unit(z_columns[index], enclosing[index][outer]) for index in inner
        ]
        effects = np.hstack(by_grouping)
        if outer == 0:
            examples, patterns = _patterns(level_r)
            pattern_r = level_r[examples]
        elif effects.shape[1] <= _MOST_UNIT_EFFECTS:
            pattern_r, patterns = _unit_r(z_products, effects)
        else:
            continue
        n_others = z_columns[-1].stop - sum(groupings[index].n_effects for index in inner)
        yield _Units(
            columns=dict(zip(inner, runs(part.shape[1] for part in by_grouping), strict=True)),
            effects=effects,
            r=pattern_r,
            patterns=patterns,
            width=n_others + len(products.remainder),
        )


def _effects_by_unit(z_columns: slice, unit_of_level: Integers) -> Integers:
    """One grouping's part of `_Units.effects`, which runs over its effects and then its levels."""
    sizes = np.bincount(unit_of_level)
    by_effect = np.arange(z_columns.start, z_columns.stop).reshape(-1, len(unit_of_level))
    effects = np.full((len(by_effect), len(sizes), sizes.max()), -1)
    is_level = np.arange(sizes.max()) < sizes[:, None]
    effects[:, is_level] = by_effect[:, np.argsort(unit_of_level, kind="stable")]
    return np.hstack(list(effects))


def _patterns(matrices: Floats) -> tuple[Integers, Integers]:
    """The index of one example of each distinct matrix, and which of those each matrix equals."""
    rounded = matrices.reshape(len(matrices), -1).round(_PATTERN_DIGITS)
    _, examples, patterns = np.unique(rounded, return_index=True, return_inverse=True, axis=0)
    return examples, patterns


def _unit_r(z_products: blocks.Matrix, effects: Integers) -> tuple[Floats, Integers]:
    """`_Units.r` and `_Units.patterns`, from each unit's Z'Z."""
    rows, columns = np.broadcast_arrays(effects[:, :, None], effects[:, None])
    is_real = (rows >= 0) & (columns >= 0)
    squares = np.zeros(rows.shape)
    squares[is_real] = z_products[rows[is_real], columns[is_real]]
    examples, patterns = _patterns(squares)
    eigenvalues, axes = np.linalg.eigh(squares[examples])
    # An outer level's column is often the sum of its inner levels', so R needs fewer rows.
    eigenvalues[eigenvalues < _RANK_TOLERANCE**2 * eigenvalues[:, -1:]] = 0
    r = np.sqrt(eigenvalues)[:, :, None] * axes.mT
    return r[:, eigenvalues.any(axis=0)], patterns


def _split_w(products: Products, units: _Units, z_products: blocks.Matrix) -> tuple[Floats, Floats]:
    """Each unit's T, `(n_units, depth, width)`, and the remainder of W'W, `(width, width)`."""
    depth, _, n_levels = products.stack_z.shape
    stack_t = products.stack_xy.reshape(depth, n_levels, -1).swapaxes(0, 1)
    if z_products is None:
        return stack_t, products.remainder
    w_columns = np.setdiff1d(np.arange(z_products.shape[1]), units.effects)
    z_w, n_others = z_products[:, w_columns].toarray(), units.width - len(products.remainder)
    t = np.linalg.pinv(units.r.mT, _RANK_TOLERANCE)[units.patterns] @ z_w[units.effects]
    remainder = np.empty((units.width, units.width))
    remainder[:n_others] = z_w[w_columns[:n_others]]
    remainder[:, :n_others] = remainder[:n_others].T.copy()
    xy = slice(n_others, None)
    remainder[xy, xy] = products.remainder + products.stack_xy.T @ products.stack_xy
    remainder -= np.tensordot(t, t, ([0, 1], [0, 1]))
    if len(units.columns) == 1:  # The stack has these parts without a subtraction's loss of digits.
        t[:, :, xy], remainder[xy, xy] = stack_t, products.remainder
    return t, remainder


def _t_products(units: _Units, t: Floats) -> Floats:
    """Takes the entries of the patterns' inverses to the sum of T'(I + RΛΛ'R')⁻¹T, both flat."""
    (n_patterns, depth, _), flat = units.r.shape, t.reshape(len(t), -1)
    sums = by_level(flat, units.patterns, n_patterns).T @ flat
    sums = sums.reshape(depth, units.width, n_patterns, depth, units.width)
    return np.asarray(np.einsum("avpbw->abpvw", sums).reshape(units.n_entries, -1))


def _r_products(products: Products, units: _Units) -> Floats:
    """Takes the entries of each grouping's ΛΛ' to RΛΛ'R': `(depth², sum of q², n_patterns)`."""
    (n_patterns, depth, _), parts = units.r.shape, []
    for index, columns in units.columns.items():
        r = units.r[:, :, columns].reshape(n_patterns, depth, products.groupings[index].q, -1)
        parts.append(np.einsum("pael,pbfl->abefp", r, r).reshape(depth**2, -1, n_patterns))
    return np.concatenate(parts, axis=1)


def _invert_in_place(matrices: Floats) -> Floats:
    """Gauss-Jordan on positive definite `(size, size, ...)`. It gives their log determinants."""
    size = len(matrices)
    log_determinants = np.zeros(matrices.shape[2:])
    for index, row in enumerate(matrices):
        pivot = row[index].copy()
        if not pivot.min() > 0:
            raise np.linalg.LinAlgError
        log_determinants += np.log(pivot)  # The product of many pivots could overflow.
        row[index] = 1
        row /= pivot
        for other in [*range(index), *range(index + 1, size)]:
            multiplier = matrices[other, index].copy()
            matrices[other, index] = 0
            matrices[other] -= multiplier * row
    return log_determinants


def _unbatched_work(products: Products) -> float:
    """About how many operations a `Criterion` takes."""
    width, (depth, _, n_levels) = len(products.remainder), products.stack_z.shape
    work = _STAGE_WORK * len(products.stages) ** 2 + width**3
    work += _ELEMENTWISE_WORK * depth**3 * n_levels
    for stage in products.stages:
        n_effects = stage.effect_rows[-1].stop
        work += n_effects * (n_effects / stage.n_blocks) ** 2
        work += n_effects * width * (4 * width + _ELEMENTWISE_WORK)
    for (first, second), shared_rows in products.shared_rows.items():
        # Eliminating a level fills in an entry for each two later levels that share rows with it.
        fill_in = np.square(np.diff(shared_rows.indptr), dtype=float).sum()
        q_first, q_second = products.groupings[first].q, products.groupings[second].q
        work += _ELEMENTWISE_WORK * q_first * q_second**2 * fill_in
    return float(work)
