"""The linear model given Λ, at many values of Λ at once.

Given Λ, a mixed model is generalised least squares. All that its likelihood needs is log|V| and the
triangle of [X y] under V⁻¹. `Criterion` finds those for one Λ, but in a small model nearly all its
time goes on calls. Here each call serves a batch.

Let W hold the later groupings' columns of Z, and then [X y]. At each level of the first grouping,
let R and T be that level's triangle in the columns of Z and of W. Eliminating the first grouping
leaves the cross-product

    remainder + Σ T'(I + RΛΛ'R')⁻¹T

which is linear in those small inverses, and so is one matrix product for the whole batch. With the
later groupings' Λ and penalty put in, a dense Cholesky root does the rest.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...arrays import Floats
from ...parallel import spans
from . import blocks
from .criterion import Criterion
from .products import Products, runs

_WIDEST = 160
_MOST_PRODUCTS = 2**22
"""With more columns in W, or more products of two entries of T, one Λ at a time is as quick."""
_CHUNK_CELLS = 2**16
"""A batch is taken in chunks whose arrays have about this many numbers, and stay in the cache."""
_PARTS = 4
"""A chunk that fails is tried again in this many parts."""
_NO_EXTENT = 1e-7
"""A direction of a level's R that is this much shorter than the longest is taken for rounding."""

# These count time in the operations of a matrix product, of which some 20 take a nanosecond.
_ELEMENTWISE_WORK = 100
_STAGE_WORK = 5e6


class GivenVariances(NamedTuple):
    """The linear model at each of `k` values of Λ, in the columns of `Products`."""

    log_determinants: Floats
    """log|V|, which is infinite where rounding has overwhelmed the equations: `(k,)`."""
    triangles: Floats
    """The upper triangular root of [X y]'V⁻¹[X y]: `(k, rank + 1, rank + 1)`."""


class BatchCriterion:
    def __init__(self, products: Products) -> None:
        self.products = products
        depth, _, n_levels = products.stack_z.shape
        self._later_rows = runs(grouping.n_effects for grouping in products.groupings[1:])
        self._n_later = sum(grouping.n_effects for grouping in products.groupings[1:])
        self._width = width = self._n_later + len(products.remainder)
        n_entries = depth**2 * n_levels
        self._is_batched = width <= _WIDEST and n_entries * width**2 <= _MOST_PRODUCTS
        self._chunk_size = max(_CHUNK_CELLS // max(n_entries, width**2), 1)
        self.work = _ELEMENTWISE_WORK * depth * n_entries + 0.0
        """About how many operations one Λ takes."""
        if self._is_batched:
            self.work += (2 * n_entries + width + 2 * _ELEMENTWISE_WORK) * width**2
            self._prepare()
        else:
            self.work += _work_alone(products)

    def at(self, roots: Sequence[Floats]) -> GivenVariances:
        """`roots` has each grouping's block of Λ at every point: `(k, q, q)`."""
        return self._in_chunks(roots, self._chunk_size)

    def _in_chunks(self, roots: Sequence[Floats], size: int) -> GivenVariances:
        chunks = [
            self._chunk([root[points] for root in roots]) for points in spans(len(roots[0]), size)
        ]
        return GivenVariances(*map(np.concatenate, zip(*chunks, strict=True)))

    def _prepare(self) -> None:
        """Finds the remainder, and the products of each level's rows of R and of T."""
        products, n_later, xy = self.products, self._n_later, len(self.products.stages)
        r = products.stack_z
        depth, q, n_levels = r.shape
        t = products.stack_xy.reshape(depth, n_levels, -1)
        self._remainder = np.zeros((self._width, self._width))
        if n_later:
            crossed = {pair: blocks.dense(block) for pair, block in products.cross_products.items()}
            with_first = np.hstack([crossed[0, stage] for stage in range(1, xy)])
            # Only what lies in the span of R is shrunk, and R'T is the known cross-product.
            inverses = np.linalg.pinv(r.T, rcond=_NO_EXTENT)
            later = np.einsum("lae,elw->alw", inverses, with_first.reshape(q, n_levels, -1))
            t = np.concatenate([later, t], axis=2)
            sizes = [stage.effect_rows[-1].stop for stage in products.stages[1:]]
            rows = dict(enumerate(runs([*sizes, len(products.remainder)]), 1))
            for (first, second), block in crossed.items():
                if first > 0:
                    self._remainder[rows[first], rows[second]] = block
                    self._remainder[rows[second], rows[first]] = block.T
            self._remainder -= np.tensordot(t, t, ([0, 1], [0, 1]))
        self._remainder[n_later:, n_later:] = products.remainder
        self._r_products = np.einsum("ael,bfl->abefl", r, r).reshape(depth**2, q**2, n_levels)
        self._t_products = np.einsum("alv,blw->ablvw", t, t).reshape(depth**2, n_levels, -1)

    def _chunk(self, roots: Sequence[Floats]) -> GivenVariances:
        count, size = len(roots[0]), len(self.products.remainder)
        if self._is_batched:
            with suppress(np.linalg.LinAlgError):
                return self._together(roots)
            if count > 1:  # One far Λ is enough to spoil its chunk.
                return self._in_chunks(roots, math.ceil(count / _PARTS))
        given = GivenVariances(np.full(count, math.inf), np.tile(np.eye(size), (count, 1, 1)))
        for point in range(count):
            with suppress(np.linalg.LinAlgError):
                criterion = Criterion(self.products, [root[point] for root in roots], reml=False)
                given.triangles[point] = np.linalg.inv(criterion.whitening)
                given.triangles[point, -1, -1] = math.sqrt(criterion.rss)
                given.log_determinants[point] = criterion.log_determinant
        return given

    def _together(self, roots: Sequence[Floats]) -> GivenVariances:
        count, depth, n_later = len(roots[0]), len(self.products.stack_z), self._n_later
        covariances = (roots[0] @ roots[0].mT).reshape(count, -1)
        level_blocks = covariances @ self._r_products
        level_blocks[:: depth + 1] += 1
        log_determinants = _invert(level_blocks.reshape(depth, depth, count, -1)).sum(axis=1)
        shrunk = sum(map(np.matmul, level_blocks, self._t_products), self._remainder.ravel())
        equations = shrunk.reshape(count, self._width, self._width)
        for _ in range(2):  # Λ' goes on the left, and then on the left of the transpose.
            for root, rows in zip(roots[1:], self._later_rows, strict=True):
                band = equations[:, rows]
                band[:] = (root.mT @ band.reshape(count, root.shape[1], -1)).reshape(band.shape)
            equations = equations.mT
        effects = np.arange(n_later)
        equations[:, effects, effects] += 1
        lower = np.linalg.cholesky(equations)
        log_determinants += 2 * np.log(lower[:, effects, effects]).sum(axis=1)
        return GivenVariances(log_determinants, lower[:, n_later:, n_later:].mT.copy())


def _invert(matrices: Floats) -> Floats:
    """Inverts positive definite `(size, size, ...)` in place, and gives their log determinants."""
    size = len(matrices)
    determinants = np.ones(matrices.shape[2:])
    for index, row in enumerate(matrices):
        pivot = row[index].copy()
        if not pivot.min() > 0:
            raise np.linalg.LinAlgError
        determinants *= pivot
        row[index] = 1
        row /= pivot
        for other in [*range(index), *range(index + 1, size)]:
            multiplier = matrices[other, index].copy()
            matrices[other, index] = 0
            matrices[other] -= multiplier * row
    return np.log(determinants)


def _work_alone(products: Products) -> float:
    """About how many operations a `Criterion` takes, besides inverting the first stage."""
    width = len(products.remainder)
    work = _STAGE_WORK * len(products.stages) ** 2 + width**3
    for stage in products.stages:
        n_effects = stage.effect_rows[-1].stop
        work += n_effects * (n_effects / stage.n_blocks) ** 2
        work += n_effects * width * (4 * width + _ELEMENTWISE_WORK)
    for (first, second), shared_rows in products.shared_rows.items():
        # Each two levels that meet one level of the earlier grouping get an entry in common.
        meetings = np.square(np.diff(shared_rows.indptr), dtype=float).sum()
        q_first, q_second = products.groupings[first].q, products.groupings[second].q
        work += _ELEMENTWISE_WORK * q_first * q_second**2 * meetings
    return float(work)
