"""The deviance of a mixed model, and its first two derivatives.

In units of the residual variance the random effects have covariance ΛΛ', so with F = ZΛ the
response has I + FF'. The stages' effects are eliminated in turn from the equations I + F'F, and
then the coefficients. They and sigma are profiled out. docs/methods.md gives the formulas.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from ...arrays import Floats
from . import blocks
from .blocks import Matrix, inner, product_traces, times
from .stages import ByPair, Products

_Falls = dict[tuple[int, int], list[Matrix]]
"""For two stages and each earlier parameter: how fast their equations fall along it, solved."""


class Derivatives(NamedTuple):
    """Along each parameter, where V_i is the change that it makes in I + FF'.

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
    inherited: ByPair
    """The variance that a stage's effects inherit from the uncertainty of a later stage."""


class Criterion:
    """At one Λ for each factor. Raises LinAlgError where rounding has overwhelmed the equations.

    The columns [X y] count as one more stage, whose number is `last`.
    """

    def __init__(self, products: Products, roots: Sequence[Floats], reml: bool) -> None:
        self.stages = stages = products.stages
        self.last = last = len(stages)
        self.counted = last + reml
        """The stages whose determinants count. REML adds that of the coefficients."""
        self.inverses: list[Floats] = []
        """For each stage, the inverse of its equations once the earlier stages are eliminated."""
        self.shares: list[Floats] = []
        """The identity less that inverse: how much of each effect the data reveal."""
        self.links: ByPair = {}
        """The effects of one stage that would be predicted from each column of a later one."""
        first = roots[0].T @ products.roots
        equations = products.scaled_crossings(roots)
        equations[0, last] = times(first.transpose(1, 0, 2), products.heads)
        log_determinant = self._eliminate(0, np.einsum("ral,rbl->abl", first, first), equations)
        # Subtracting the effects' part from [X y]'[X y] would lose digits to a large variance.
        # Adding up the squares of what is left gives the same matrix, and loses none.
        modes = self.links[0, last]
        left = times(first, modes)
        left -= products.heads
        equations[last, last] = products.within + left.T @ left + modes.T @ modes
        rss_before = equations[last, last].item(-1)
        for index, stage in enumerate(stages[1:], 1):
            own = blocks.diagonal_blocks(equations.pop((index, index)), stage.levels)
            log_determinant += self._eliminate(index, own, equations)
        root = np.linalg.cholesky(equations[last, last]).T
        self.rss = root.item(-1) ** 2
        root[-1, -1] = 1
        self.whitening: Floats = dtrtri(root)[0]
        """Takes [X y] to columns that are orthonormal under the fit, and last its residual."""
        design = self.whitening[:, :-1]
        self.inverses.append((design @ design.T)[:, :, None])
        self.df = products.n - reml * design.shape[1]
        if reml:
            log_determinant += 2 * float(np.log(root.diagonal()).sum())
        self.value = log_determinant + self.df * math.log(self.rss)
        """The deviance, less a constant."""
        largest = max((float(np.square(root).sum()) for root in roots[1:]), default=0)
        self.rounding = 2e-15 * (self.df * rss_before / self.rss + largest)
        """The error in `value`. Later factors are removed by subtraction, which adds to it."""

    def _eliminate(self, index: int, own: Floats, equations: ByPair) -> float:
        """Removes a stage's effects from the later `equations`, and gives its log determinant."""
        diagonal, shifted = np.arange(len(own)), own.copy()
        shifted[diagonal, diagonal] += 1
        inverse, log_determinant = blocks.invert(shifted)
        share = -inverse
        # Subtracting the diagonal from 1 would lose a variance near zero.
        share[diagonal, diagonal] = np.einsum("abl,abl->al", inverse, own)
        self.inverses.append(inverse)
        self.shares.append(share)
        for later in range(index + 1, self.last + 1):
            link = self.links[index, later] = times(inverse, equations[index, later])
            if index and later == self.last:
                # Multiplying by an inverse loses digits, which a step of refinement wins back.
                link += times(inverse, equations[index, later] - link - times(own, link))
            for between in range(index + 1, later + 1):
                if (between, later) in equations:
                    equations[between, later] -= equations[index, between].T @ link
            for earlier in range(index):
                self.links[earlier, later] -= self.links[earlier, index] @ link
        return log_determinant

    @cached_property
    def derivatives(self) -> Derivatives:
        """Each stage adds the terms of its own parameters, and its part in earlier ones'."""
        count, last = sum(len(stage.pairs) for stage in self.stages), self.last
        traces, squares = np.empty((2, count))
        pair_traces, pair_squares = np.zeros((2, count, count))
        inherited: ByPair = {}
        falls: _Falls = {}
        pulls: dict[int, Floats] = {}  # the same as `falls`, for the equations' right-hand sides
        start = 0
        for index, stage in enumerate(self.stages):
            own, earlier = slice(start, start + len(stage.pairs)), slice(start)
            modes = self.links[index, last] @ self.whitening[:, -1]
            moved = stage.moved(modes)
            share = net_share = self.shares[index]
            for later in range(index + 1, last + 1):
                inherited[index, later] = self._pass_on(index, later, falls)
                if later < self.counted:
                    net_share = net_share - inherited[index, later]
                pull = self.links[index, later].T @ moved
                pulls[later] = np.hstack([pulls[later], pull]) if start else pull
            traces[own], squares[own] = stage.traces(net_share), modes @ moved
            pair_traces[own, own] = stage.pair_traces(share, 2 * net_share - share)
            pair_squares[own, own] = moved.T @ times(share, moved)
            if start:
                among, across = self._traces_of_earlier(index, falls)
                pair_traces[earlier, earlier] += among
                pair_traces[earlier, own], pair_traces[own, earlier] = across, across.T
                solved = times(self.inverses[index], pulls[index])
                pair_squares[earlier, earlier] -= pulls[index].T @ solved
                across = solved.T @ moved
                pair_squares[earlier, own], pair_squares[own, earlier] = across, across.T
            start = own.stop
        fixed = np.array(falls[last, last])
        if self.counted > last:
            pair_traces += np.einsum("iab,jba->ij", fixed, fixed)
        pair_squares -= pulls[last].T @ times(self.inverses[last], pulls[last])
        return Derivatives(traces, squares, pair_traces, pair_squares, fixed, inherited)

    def _pass_on(self, index: int, later: int, falls: _Falls) -> Floats:
        """Adds to `falls` a later stage's rows, for each of this stage's parameters.

        The same product of their link and that stage's inverse gives the inherited variance.
        """
        stage, link = self.stages[index], self.links[index, later]
        others = range(index + 1, self.counted) if later < self.counted else [later]
        rights = [stage.by_effect(self.links[index, other]) for other in others]
        columns = blocks.by_column(link)

        def step(solved: Matrix, run: slice) -> tuple[Floats, list[list[Matrix]]]:
            lefts = stage.by_effect(solved)
            rows = [stage.changes(lefts, right) for right in rights]
            return blocks.outer_blocks(solved, columns[:, run], stage.levels), rows

        variance, parts = np.zeros(self.shares[index].shape), []
        for part, rows in blocks.in_parts(link, self.inverses[later], step):
            variance += part
            parts.append(rows)
        for other, first, *more in zip(others, *parts, strict=True):
            whole = map(np.vstack, zip(first, *more, strict=True)) if more else first
            falls.setdefault((later, other), []).extend(whole)
        return variance

    def _traces_of_earlier(self, index: int, falls: _Falls) -> tuple[Floats, Floats]:
        """The stage's part in earlier parameters' pair traces: together, and with its own."""
        stage, square = self.stages[index], falls.pop((index, index))
        inverse = stage.by_effect(blocks.as_matrix(self.inverses[index]))
        among = product_traces(square, square)
        across = np.array(
            [
                [inner(rows[a], inverse[b]) + inner(rows[b], inverse[a]) for a, b in stage.pairs]
                for rows in map(stage.by_effect, square)
            ]
        )
        for later in range(index + 1, self.counted):
            beside, link = falls.pop((index, later)), self.links[index, later]
            among += 2 * product_traces(beside, falls.pop((later, index)))
            for row, fall in zip(across, beside, strict=True):
                shared = blocks.sandwich(fall, self.inverses[later], link, stage.levels)
                row -= 2 * stage.traces(shared)
        return among, across
