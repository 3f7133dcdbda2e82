"""The profiled deviance of a mixed model at one Λ, and its first two derivatives.

The effects are Λu, their columns are Z, and F = ZΛ. The rows' covariance is σ²V, with V = I + FF'.
Given Λ, the modes u and the coefficients β minimise |y - Xβ - Fu|² + |u|², whose least value is the
penalised `rss`. The equations of that problem are the cross-product of [F X y], with I added to
F'F. They are eliminated a stage at a time, and [X y] counts as one more stage. That leaves

    D_k     the equations of stage k, once the earlier stages are eliminated
    B_jk    the rows for stage j of the penalised regression of stage k on all the stages before it

D_k is block diagonal, and its *blocks* are held as one array, `(size, size, n_blocks)`.
The determinants of the D multiply to |V|, and for X to |X'V⁻¹X|. With β and sigma profiled out,

    deviance = log|V| + log|X'V⁻¹X| + df log(rss) + constant

where df is n - rank under REML. Under ML it is n, and the second term is absent.

`Criterion` is only that elimination: a function of the products and Λ, which knows no search. It
gives all that is needed of one point, which is the two terms of the deviance and the linear model
given Λ. The derivatives are a separate step, which is taken only when they are asked for.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from ...arrays import Floats
from . import blocks
from .blocks import Matrix, dense, inner, product_traces, times
from .products import ByPair, Products

_ROUNDING = 2e-15
"""The relative error that a few sums of floats leave."""


class Derivatives(NamedTuple):
    """The parts of the deviance's gradient and Hessian, for parameters i and j.

    V_i is the change in V along parameter i, and P is V⁻¹ with X projected out. Under ML the traces
    have V⁻¹ in place of P.
    """

    traces: Floats
    """tr(P V_i): `(n_parameters,)`."""
    quadratics: Floats
    """y'P V_i P y: `(n_parameters,)`."""
    pair_traces: Floats
    """tr(P V_i P V_j): `(n_parameters, n_parameters)`."""
    pair_quadratics: Floats
    """y'P V_i P V_j P y: `(n_parameters, n_parameters)`."""
    information_decreases: Floats
    """-M⁻¹ times each derivative of the information M = X'V⁻¹X: `(n_parameters, rank, rank)`."""
    added_variances: ByPair
    """The blocks of B_jk D_k⁻¹ B_jk', which the uncertainty of stage k adds to that of stage j."""


class Criterion:
    """The eliminated equations at one Λ, which `roots` gives as a `(q, q)` block per grouping.

    It raises LinAlgError where rounding has overwhelmed the equations.
    """

    def __init__(self, products: Products, roots: Sequence[Floats], *, reml: bool) -> None:
        self.stages, self.reml = products.stages, reml
        self.xy = xy = len(self.stages)
        """The index of [X y] as a stage."""
        self.inverses: list[Floats] = []
        """The blocks of each D_k⁻¹. The last is (X'V⁻¹X)⁻¹, with a border of zeros for y."""
        self.reliabilities: list[Floats] = []
        """The blocks of each I - D_k⁻¹: the share of the effects' variance that the data reveal."""
        self.regressions: ByPair = {}
        """Each B_jk."""
        self.log_determinant = 0.0
        """log|V|, and under REML also log|X'V⁻¹X|."""

        equations = products.scaled_cross_products(roots)
        self._eliminate_stack(products, roots[0], equations)
        # The later stages and X reduce this to `rss` by subtraction.
        first_stage_sum_sq = equations[xy, xy].item(-1)
        for index, stage in enumerate(self.stages[1:], 1):
            diagonal = blocks.diagonal_blocks(equations.pop((index, index)), stage.n_blocks)
            self._eliminate(index, diagonal, equations)

        triangle = np.linalg.cholesky(equations[xy, xy]).T
        self.rss = triangle.item(-1) ** 2
        triangle[-1, -1] = 1
        self.whitening: Floats = dtrtri(triangle)[0]
        """Takes [X y] to columns that are orthonormal under V⁻¹, and last to y - Xβ."""
        vcov_root = self.whitening[:, :-1]
        self.inverses.append((vcov_root @ vcov_root.T)[:, :, None])
        self.df = products.n
        if reml:
            self.df -= vcov_root.shape[1]
            self.log_determinant += 2 * float(np.log(triangle.diagonal()).sum())
        self.deviance = self.log_determinant + self.df * math.log(self.rss)
        """The profiled deviance, less its constant."""
        largest_variance = max((float(np.square(root).sum()) for root in roots[1:]), default=0)
        self.rounding = _ROUNDING * (self.df * first_stage_sum_sq / self.rss + largest_variance)
        """The deviance's error. It grows with what the later stages remove by subtraction."""

    @cached_property
    def derivatives(self) -> Derivatives:
        return _Differentiation(self).run()

    def _eliminate_stack(self, products: Products, root: Floats, equations: ByPair) -> None:
        """Eliminates the first stage, whose equations come from its levels' triangles."""
        xy, stack_f = self.xy, root.T @ products.stack_z
        equations[0, xy] = times(stack_f.transpose(1, 0, 2), products.stack_xy)
        self._eliminate(0, np.einsum("ral,rbl->abl", stack_f, stack_f), equations)
        # Subtracting the effects' part from [X y]'[X y] would lose digits to a large variance.
        # Adding up the squares of the residuals and the penalty gives the same, and loses none.
        modes = self.regressions[0, xy]
        residuals = times(stack_f, modes)
        residuals -= products.stack_xy
        equations[xy, xy] = products.remainder + residuals.T @ residuals + modes.T @ modes

    def _eliminate(self, index: int, diagonal: Floats, equations: ByPair) -> None:
        """Removes a stage from the later `equations`. `diagonal` has the blocks of its D less I."""
        inverse, log_determinant = blocks.invert(diagonal, ridge=1)
        effects, reliability = np.arange(len(diagonal)), -inverse
        # Subtracting the inverse's diagonal from 1 would lose a variance near zero.
        reliability[effects, effects] = np.einsum("abl,abl->al", inverse, diagonal)
        self.inverses.append(inverse)
        self.reliabilities.append(reliability)
        self.log_determinant += log_determinant
        for later in range(index + 1, self.xy + 1):
            regression = times(inverse, equations[index, later])
            if index > 0 and later == self.xy:
                # Multiplying by an inverse loses digits, which a step of refinement wins back.
                error = equations[index, later] - regression - times(diagonal, regression)
                regression += times(inverse, error)
            self.regressions[index, later] = regression
            for between in range(index + 1, later + 1):
                if (between, later) in equations:
                    explained = blocks.transposed(equations[index, between]) @ regression
                    if between < self.xy and self.stages[between].is_crossed:
                        # These equations fill up, and sparse subtraction would be far slower.
                        equations[between, later] = dense(equations[between, later])
                        explained = dense(explained)
                    equations[between, later] -= explained
            for earlier in range(index):
                self.regressions[earlier, later] -= self.regressions[earlier, index] @ regression


class _Differentiation:
    """The running sums that make `Derivatives`, taken a stage at a time.

    Parameter i is a variance or covariance of u, and adds the symmetric E_i to u's covariance. So V
    changes by V_i = F E_i F'. Let C be the effects' part of the inverse of the equations. Then
    F'Py = u and F'PF = I - C, so

        tr(P V_i) = tr(E_i (I - C))         tr(P V_i P V_j) = tr(E_i (I - C) E_j (I - C))
        y'P V_i P y = u'E_i u               y'P V_i P V_j P y = u'E_i (I - C) E_j u

    C is dense, and is never formed. It is the sum over stages k of W_k D_k⁻¹ W_k', where W_k has
    -B_jk in the rows of each earlier stage j, and I in those of k. So each stage adds the terms of
    its own parameters, and its part in the terms of earlier stages' parameters.
    """

    def __init__(self, criterion: Criterion) -> None:
        self.stages, self.xy, self.reml = criterion.stages, criterion.xy, criterion.reml
        self.inverses, self.reliabilities = criterion.inverses, criterion.reliabilities
        self.regressions, self.to_residual = criterion.regressions, criterion.whitening[:, -1]
        self.n_traced = self.xy + 1 if self.reml else self.xy
        """The number of stages that count in the traces, where ML leaves out X."""
        count = sum(len(stage.parameters) for stage in self.stages)
        self.traces, self.quadratics = np.empty((2, count))
        self.pair_traces, self.pair_quadratics = np.zeros((2, count, count))
        self.added_variances: ByPair = {}
        self.decreases: dict[tuple[int, int], list[Matrix]] = {}
        """For stages k and l, D_k⁻¹ B_jk' E_i B_jl for each parameter i of each stage j so far.

        Where l is k, that is the relative decrease in D_k along the parameter.
        """
        self.right_sides: dict[int, Floats] = {}
        """For stage k, a column B_jk' E_i u for each parameter i of each stage j so far."""

    def run(self) -> Derivatives:
        start = 0
        for index, stage in enumerate(self.stages):
            parameters = slice(start, start + len(stage.parameters))
            modes = self.regressions[index, self.xy] @ self.to_residual
            e_times_modes = stage.directions_times(modes)
            self.quadratics[parameters] = modes @ e_times_modes
            self._add_own_terms(index, parameters, e_times_modes)
            if index > 0:
                self._add_earlier_traces(index, parameters)
                self._add_earlier_quadratics(index, parameters, e_times_modes)
            start = parameters.stop
        decreases = np.array(self.decreases[self.xy, self.xy])
        right_sides = self.right_sides[self.xy]
        if self.reml:
            self.pair_traces += np.einsum("iab,jba->ij", decreases, decreases)
        self.pair_quadratics -= right_sides.T @ times(self.inverses[self.xy], right_sides)
        return Derivatives(
            traces=self.traces,
            quadratics=self.quadratics,
            pair_traces=self.pair_traces,
            pair_quadratics=self.pair_quadratics,
            information_decreases=decreases[:, :-1, :-1],
            added_variances=self.added_variances,
        )

    def _add_own_terms(self, index: int, parameters: slice, e_times_modes: Floats) -> None:
        """Adds the terms among one stage's parameters. `e_times_modes` has E_i u for each."""
        stage, reliability = self.stages[index], self.reliabilities[index]
        net_reliability = reliability  # This becomes the stage's blocks of I - C.
        for later in range(index + 1, self.xy + 1):
            self._record_for_later(index, later)
            if later < self.n_traced:
                net_reliability = net_reliability - self.added_variances[index, later]
            right_sides = self.regressions[index, later].T @ e_times_modes
            if index > 0:
                right_sides = np.hstack([self.right_sides[later], right_sides])
            self.right_sides[later] = right_sides
        self.traces[parameters] = stage.traces(net_reliability)
        # The square of the added variance is left for later stages, which have it in `decreases`.
        square = parameters, parameters
        self.pair_traces[square] = stage.pair_traces(reliability, 2 * net_reliability - reliability)
        self.pair_quadratics[square] = e_times_modes.T @ times(reliability, e_times_modes)

    def _record_for_later(self, index: int, later: int) -> None:
        """Records the `decreases` and the added variance that need B D⁻¹ of two stages.

        That product may be too large to hold, so it is made once, a strip of columns at a time.
        A partner is a stage l that is paired with the later stage k in `decreases`.
        """
        stage, regression = self.stages[index], self.regressions[index, later]
        partners = range(index + 1, self.n_traced) if later < self.n_traced else [later]
        rights = [stage.by_effect(self.regressions[index, partner]) for partner in partners]
        by_column = blocks.by_column(regression)

        def step(strip: Matrix, columns: slice) -> tuple[Floats, list[list[Matrix]]]:
            left = stage.by_effect(strip)
            forms = [stage.bilinear_forms(left, right) for right in rights]
            return blocks.outer_blocks(strip, by_column[:, columns], stage.n_blocks), forms

        strips = iter(blocks.map_strips(regression, self.inverses[later], step))
        variance, forms = next(strips)
        forms_by_strip = [forms]
        for strip_variance, forms in strips:
            variance += strip_variance
            forms_by_strip.append(forms)
        self.added_variances[index, later] = variance
        for position, partner in enumerate(partners):
            decreases = self.decreases.setdefault((later, partner), [])
            for bands in zip(*[forms[position] for forms in forms_by_strip], strict=True):
                decreases.append(bands[0] if len(bands) == 1 else np.vstack(bands))

    def _add_earlier_traces(self, index: int, parameters: slice) -> None:
        """Adds a stage's part in the pair traces that involve an earlier stage's parameter."""
        stage, own_decreases = self.stages[index], self.decreases.pop((index, index))
        inverse = stage.by_effect(blocks.as_matrix(self.inverses[index]))
        among_earlier = product_traces(own_decreases, own_decreases)
        with_own = np.empty((parameters.start, len(stage.parameters)))
        for row, decrease in zip(with_own, map(stage.by_effect, own_decreases), strict=True):
            for column, (a, b) in enumerate(stage.parameters):
                half = inner(decrease[a], inverse[b])
                row[column] = half + (half if a == b else inner(decrease[b], inverse[a]))
        for later in range(index + 1, self.n_traced):
            decreases = self.decreases.pop((index, later))
            regression = self.regressions[index, later]
            among_earlier += 2 * product_traces(decreases, self.decreases.pop((later, index)))
            for row, decrease in zip(with_own, decreases, strict=True):
                product = blocks.sandwich(
                    decrease, self.inverses[later], regression, stage.n_blocks
                )
                row -= 2 * stage.traces(product)
        _extend(self.pair_traces, parameters, among_earlier, with_own)

    def _add_earlier_quadratics(self, index: int, parameters: slice, e_times_modes: Floats) -> None:
        """Adds a stage's part in the pair quadratics that involve an earlier stage's parameter."""
        right_sides = self.right_sides[index]
        solved = times(self.inverses[index], right_sides)
        _extend(self.pair_quadratics, parameters, -right_sides.T @ solved, solved.T @ e_times_modes)


def _extend(matrix: Floats, parameters: slice, among_earlier: Floats, with_own: Floats) -> None:
    """Adds to a symmetric matrix's entries before `parameters`, and sets those beside them."""
    earlier = slice(parameters.start)
    matrix[earlier, earlier] += among_earlier
    matrix[earlier, parameters], matrix[parameters, earlier] = with_own, with_own.T
