"""The deviance of a mixed model, and its first two derivatives.

In units of the residual variance the random effects have covariance ΛΛ', so with F = ZΛ the
response has I + FF'. The stages' effects are eliminated in turn from the equations I + F'F, and
then the coefficients. They and sigma are profiled out. docs/methods.md gives the formulas.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri
from scipy.sparse import block_diag, eye_array, kron

from ...arrays import Floats
from ..triangle import upper_mask
from .blocks import (
    Matrix,
    as_matrix,
    dense,
    diagonal_blocks,
    inner,
    invert,
    product_traces,
    sandwich,
    times,
)
from .products import Products, Stage


class Derivatives(NamedTuple):
    """Along each parameter: the change V_i that it makes in I + FF'.

    P is the inverse of I + FF' with the fixed columns projected out. Under ML the traces have the
    plain inverse.
    """

    traces: Floats
    """tr(P V_i)"""
    squares: Floats
    """y'P V_i P y"""
    pair_traces: Floats
    """tr(P V_i P V_j)"""
    pair_squares: Floats
    """y'P V_i P V_j P y"""
    precisions: Floats
    """The fall in the precision of the coefficients, relative to that precision."""


class Criterion:
    """At one Λ for each factor. Raises LinAlgError where rounding has overwhelmed the equations."""

    def __init__(self, products: Products, roots: Sequence[Floats], reml: bool) -> None:
        self.stages = stages = products.stages
        self.last = last = len(stages)
        self.inverses: list[Floats] = []
        """For each stage, the inverse of its equations once the earlier stages are eliminated."""
        self.shares: list[Floats] = []
        """The identity less that inverse: how much of each effect the data reveal."""
        self.links: dict[tuple[int, int], Matrix] = {}
        """The effects of one stage that would be predicted from each column of a later one."""
        first = roots[0].T @ products.roots
        turned = first.transpose(1, 0, 2)
        equations = _scaled(products, roots)
        equations[0, last] = times(turned, products.heads)
        log_determinant = self._eliminate(0, np.einsum("ral,rbl->abl", first, first), equations)
        # Subtracting the effects' part from [X y]'[X y] would lose digits to a large variance.
        # Adding up the squares of what is left gives the same matrix, and loses none.
        modes = self.links[0, last]
        left = times(first, modes)
        left -= products.heads
        equations[last, last] = products.within + left.T @ left + modes.T @ modes
        before = equations[last, last].item(-1)
        for index, stage in enumerate(stages[1:], 1):
            blocks = diagonal_blocks(equations.pop((index, index)), stage.levels)
            log_determinant += self._eliminate(index, blocks, equations)
        root = np.linalg.cholesky(equations[last, last]).T
        self.rss = root.item(-1) ** 2
        root[-1, -1] = 1
        self.whitening: Floats = dtrtri(root)[0]
        """Takes [X y] to columns that are orthonormal under the fit, and last its residual."""
        design = self.whitening[:, :-1]
        self.inverses.append((design @ design.T)[:, :, None])
        self.df = products.n - reml * design.shape[1]
        self.counted = last + reml
        """The stages whose determinants count. REML adds that of the coefficients."""
        if reml:
            log_determinant += 2 * float(np.log(root.diagonal()).sum())
        self.value = log_determinant + self.df * math.log(self.rss)
        """The deviance, less a constant."""
        largest = max((float(np.square(root).sum()) for root in roots[1:]), default=0)
        self.rounding = 2e-15 * (self.df * before / self.rss + largest)
        """The error in `value`. Later factors are removed by subtraction, which adds to it."""

    def _eliminate(
        self, index: int, blocks: Floats, equations: dict[tuple[int, int], Matrix]
    ) -> float:
        """Removes a stage's effects from the later `equations`, and gives its log determinant."""
        diagonal = np.arange(len(blocks))
        shifted = blocks.copy()
        shifted[diagonal, diagonal] += 1
        inverse, log_determinant = invert(shifted)
        # Subtracting the diagonal from 1 would lose a variance near zero.
        share = -inverse
        share[diagonal, diagonal] = np.einsum("abl,abl->al", inverse, blocks)
        self.inverses.append(inverse)
        self.shares.append(share)
        for later in range(index + 1, self.last + 1):
            link = self.links[index, later] = times(inverse, equations[index, later])
            if index and later == self.last:
                # Multiplying by an inverse loses digits, which a step of refinement wins back.
                link += times(inverse, equations[index, later] - link - times(blocks, link))
            for between in range(index + 1, later + 1):
                if (between, later) in equations:
                    equations[between, later] -= equations[index, between].T @ link
            for earlier in range(index):
                self.links[earlier, later] -= self.links[earlier, index] @ link
        return log_determinant

    @cached_property
    def doubts(self) -> dict[tuple[int, int], Floats]:
        """What the uncertainty of a later stage adds to the variance of a stage's effects."""
        return {
            (index, later): sandwich(link, self.inverses[later], link, self.stages[index].levels)
            for (index, later), link in self.links.items()
            if later < self.counted
        }

    @cached_property
    def derivatives(self) -> Derivatives:
        count = sum(len(stage.pairs) for stage in self.stages)
        traces, squares = np.empty((2, count))
        pair_traces, pair_squares = np.zeros((2, count, count))
        # For each parameter so far, how fast the equations of the later stages fall along it.
        changes: dict[tuple[int, int], list[Matrix]] = {}
        pulls: dict[int, Floats] = {}
        start = 0
        for index, stage in enumerate(self.stages):
            own, later_stages = slice(start, start + len(stage.pairs)), self._after(index)
            share = self.shares[index]
            doubt = sum(
                (self.doubts[index, later] for later in range(index + 1, self.counted)), 0 * share
            )
            modes = self.links[index, self.last] @ self.whitening[:, -1]
            moved = _moved(stage, modes)
            traces[own], squares[own] = _traces(stage, share - doubt), modes @ moved
            pair_traces[own, own] = _pair_traces(stage, share, share - 2 * doubt)
            pair_squares[own, own] = moved.T @ times(share, moved)
            if start:
                pair_traces[:start, own] = self._meeting(index, changes, pair_traces)
                pull = pulls.pop(index)
                solved = times(self.inverses[index], pull)
                pair_squares[:start, :start] -= pull.T @ solved
                pair_squares[:start, own] = solved.T @ moved
            for later in later_stages:
                pull = self.links[index, later].T @ moved
                pulls[later] = np.hstack([pulls[later], pull]) if start else pull
            for one, other in product(later_stages, repeat=2):
                if max(one, other) < self.counted or one == other:
                    changes.setdefault((one, other), []).extend(self._changes(index, one, other))
            start = own.stop
        fixed = changes[self.last, self.last]
        if self.counted > self.last:
            pair_traces += product_traces(fixed, fixed)
        pair_squares -= pulls[self.last].T @ times(self.inverses[-1], pulls[self.last])
        return Derivatives(
            traces, squares, _mirrored(pair_traces), _mirrored(pair_squares), np.array(fixed)
        )

    def _after(self, index: int) -> range:
        return range(index + 1, self.last + 1)

    def _changes(self, index: int, one: int, other: int) -> list[Matrix]:
        """For each parameter of a stage: a block of the fall in the equations, solved."""
        left, right = self.links[index, one], self.links[index, other]
        found = []
        for first, second in self.stages[index].pairs:
            change = left[first].T @ right[second]
            change = change + (change if first == second else left[second].T @ right[first])
            inverse = self.inverses[one]
            found.append(times(inverse, dense(change) if inverse.shape[2] == 1 else change))
        return found

    def _meeting(
        self, index: int, changes: dict[tuple[int, int], list[Matrix]], pair_traces: Floats
    ) -> Floats:
        """This stage's part in the pair traces of earlier parameters.

        It is added to those of two earlier ones, and returned for those with one of its own.
        """
        stage, inverse = self.stages[index], as_matrix(self.inverses[index])
        square = changes.pop((index, index))
        count = len(square)
        pair_traces[:count, :count] += product_traces(square, square)
        found = np.array(
            [
                [
                    inner(change[a], inverse[b]) + inner(change[b], inverse[a])
                    for a, b in stage.pairs
                ]
                for change in square
            ]
        )
        for later in range(index + 1, self.counted):
            across, link = changes.pop((index, later)), self.links[index, later]
            pair_traces[:count, :count] += 2 * product_traces(across, changes.pop((later, index)))
            for row, change in zip(found, across, strict=True):
                row -= 2 * _traces(
                    stage, sandwich(change, self.inverses[later], link, stage.levels)
                )
        return found


def _scaled(products: Products, roots: Sequence[Floats]) -> dict[tuple[int, int], Matrix]:
    """The cross-products of ZΛ, from those of Z."""
    if not products.crossings:
        return {}
    scalings = [
        block_diag(
            [
                kron(roots[member], eye_array(factor.n_levels))
                for member, factor in zip(stage.members, stage.factors, strict=True)
            ],
            "csr",
        )
        for stage in products.stages
    ]
    return {
        (first, second): scalings[first].T
        @ (matrix @ scalings[second] if second < len(scalings) else matrix)
        for (first, second), matrix in products.crossings.items()
    }


def _moved(stage: Stage, modes: Floats) -> Floats:
    """A column for each parameter: the matrix of `Stage.directions` times the modes."""
    moved = np.zeros((len(stage.pairs), len(modes)))
    for row, (first, second) in zip(moved, stage.pairs, strict=True):
        row[first] = modes[second]
        row[second] += modes[first]
    return moved.T


def _traces(stage: Stage, blocks: Floats) -> Floats:
    """The trace of each parameter's direction times the blocks."""
    return np.concatenate(
        [
            directions @ stage.own(blocks, place).sum(axis=2).ravel()
            for place, directions in enumerate(stage.directions)
        ]
    )


def _pair_traces(stage: Stage, left: Floats, right: Floats) -> Floats:
    """tr(E left E' right) for each two directions E and E' of the stage."""
    rows = []
    for first, directions in enumerate(stage.directions):
        row = []
        for second, others in enumerate(stage.directions):
            one, other = stage.part(left, first, second), stage.part(right, first, second)
            sums = np.einsum("ancml,bndml->abcd", one, other).reshape(len(one) ** 2, -1)
            row.append(directions @ sums @ others.T)
        rows.append(np.concatenate(row, axis=1))
    return np.concatenate(rows)


def _mirrored(upper: Floats) -> Floats:
    return np.where(upper_mask(len(upper)), upper, upper.T)
