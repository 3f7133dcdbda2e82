"""The equations that are left for the other factors' effects once the largest is eliminated.

The largest factor's effects are only means, so they can be eliminated exactly. What remains is
the Schur complement, with a row for each level of the other factors. If it is small it is
factored densely. If few rows join its levels, as when workers seldom move, it has a sparse
factor. If many do, that factor would fill up, but conjugate gradients then converge quickly.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate, combinations_with_replacement, pairwise

import numpy as np
from scipy.linalg import cho_solve
from scipy.linalg.lapack import dpotrf, dpstrf
from scipy.sparse import block_array, csr_array, diags_array, eye_array, issparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import LinearOperator, cg, splu

from ..arrays import Floats, Integers, Mask
from ..errors import Problem
from ..parallel import ordered_map
from .crossing import Crossing, Table

_MOST_DENSE = 1_500
_LEAST_PIVOT = 1e-11
"""Of a level's count of rows. A smaller pivot is the rounding of a zero."""
_MOST_GROWTH = 4
_FLOPS_PER_ENTRY = 2_000
"""A sparse factor is chosen if it costs no more than this, which is some hundreds of iterations."""
_FEW_ITERATIONS = 100
_MOST_ITERATIONS = 2_000


class NotConverged(Problem):
    def __init__(self) -> None:
        detail = "The absorbed effects cannot be found to 9 digits, because some of their levels"
        advice = "Check for weights of very different sizes, or absorb fewer factors."
        super().__init__("not_converged", f"{detail} are all but unconnected. {advice}")


class Schur:
    """A vector holds the levels of the other factors, one factor after another."""

    def __init__(
        self, crossing: Crossing, order: Sequence[int], unweighted: Crossing | None = None
    ) -> None:
        """Rank is judged on `unweighted` rows, where a light row cannot be mistaken for none."""
        self.crossing, self.order, self._unweighted = crossing, order, unweighted
        self.largest, *self.others = order
        edges = [0, *accumulate(crossing.sizes[factor] for factor in self.others)]
        self.spans = [slice(*span) for span in pairwise(edges)]
        self.largest_mass = crossing.masses[self.largest]
        self.mass = np.concatenate([[], *(crossing.masses[factor] for factor in self.others)])
        self.tables = [crossing.table(self.largest, factor) for factor in self.others]
        self._methods = [Schur._dense, Schur._unformed, Schur._formed, Schur._sparse]

    def of(self, order: Sequence[int]) -> "Schur":
        """The same for some of the factors, or for another order."""
        return self if order == self.order else Schur(self.crossing, order, self._unweighted)

    @cached_property
    def free(self) -> Mask:
        """The levels whose effects are not held at zero."""
        free = np.ones(len(self.mass), bool)
        for place, (factor, span) in enumerate(zip(self.others, self.spans, strict=True), 1):
            free[span] = self.crossing.free_levels(factor, self.order[:place])
        if len(self.others) < 2 or not 0 < free.sum() <= _MOST_DENSE:
            return free
        if self._unweighted is not None:
            return Schur(self._unweighted, self.order).free
        # Three factors can be dependent though no two are, as age, period and cohort are.
        matrix = self._dense_matrix(free)
        _, pivots, rank, _ = dpstrf(matrix, _LEAST_PIVOT)
        # LAPACK takes the first pivot however small it is.
        free[np.flatnonzero(free)[pivots[rank * (matrix.max() > _LEAST_PIVOT) :] - 1]] = False
        return free

    @property
    def rank(self) -> int:
        """Never too small."""
        return len(self.largest_mass) + int(self.free.sum())

    @property
    def is_rank_exact(self) -> bool:
        return len(self.others) < 2 or len(self.mass) <= _MOST_DENSE

    def means(self, effects: Floats) -> Floats:
        """The mean of the other factors' effects in each level of the largest."""
        total = np.zeros((len(self.largest_mass), *effects.shape[1:]))
        for table, span in zip(self.tables, self.spans, strict=True):
            total += table @ effects[span]
        return np.asarray((total.T / self.largest_mass).T)

    def totals(self, effects: Floats) -> Floats:
        """The sum of the largest factor's effects over the rows of each other level."""
        return np.concatenate([effects[:0], *(table.T @ effects for table in self.tables)])

    def times(self, effects: Floats) -> Floats:
        """The complement times one vector, without forming it."""
        product: Floats = self.mass * effects - self.totals(self.means(effects))
        for factor, span in zip(self.others, self.spans, strict=True):
            for other, columns in zip(self.others, self.spans, strict=True):
                if other != factor:
                    product[span] += self.crossing.table(factor, other) @ effects[columns]
        return product

    def solve(self, sums: Floats, tolerances: Floats) -> Floats:
        """The effects for each column of sums. Iterations stop within its tolerance."""
        effects = np.zeros_like(sums)
        if not self.free.any():
            return effects
        scaled = sums[self.free] * self._scale[:, None]
        while (found := self._methods[0](self, scaled, tolerances)) is None:
            del self._methods[0]
        effects[self.free] = found * self._scale[:, None]
        return effects

    def _dense_matrix(self, levels: Mask) -> Floats:
        """The complement for these levels, in units in which each level's mass is 1."""
        scale = 1 / np.sqrt(self.mass[levels])
        return np.asarray(self.whole[levels][:, levels].toarray() * np.outer(scale, scale))

    @cached_property
    def _scale(self) -> Floats:
        return np.asarray(1 / np.sqrt(self.mass[self.free]))

    @cached_property
    def whole(self) -> csr_array:
        count = len(self.others)
        blocks: list[list[Table]] = [[None] * count for _ in range(count)]
        shares = [diags_array(1 / self.largest_mass) @ table for table in self.tables]
        for row, column in combinations_with_replacement(range(count), 2):
            met = csr_array(self.tables[row].T @ shares[column])
            if row == column:
                # Each row sums to zero, which gives the diagonal without any cancellation.
                met -= diags_array(met.diagonal())
                blocks[row][row] = diags_array(met.sum(axis=1)) - met
            else:
                direct = csr_array(self.crossing.table(self.others[row], self.others[column]))
                blocks[row][column] = block = direct - met
                blocks[column][row] = block.T.tocsr()
        return block_array(blocks, format="csr")

    @cached_property
    def _matrix(self) -> csr_array:
        scale = diags_array(self._scale)
        return scale @ self.whole[self.free][:, self.free] @ scale

    @cached_property
    def _cholesky(self) -> Floats:
        factor: Floats
        factor, failed = dpotrf(self._dense_matrix(self.free))
        if failed:
            raise NotConverged
        return factor

    @cached_property
    def _is_costly(self) -> bool:
        """Whether forming the complement could cost far more than a product with the tables."""
        if not issparse(table := self.tables[0]):
            return True
        return bool(np.square(np.diff(table.indptr), dtype=float).sum() > _MOST_GROWTH * table.nnz)

    @cached_property
    def _thin_order(self) -> Integers | None:
        """Any order of the free levels in which a sparse factor is sure to be cheap.

        The second factor's levels form a band, and those of any later ones a border.
        """
        count = int(self.free[self.spans[0]].sum())
        if not count:
            return None
        graph = self._matrix[:count, :count] + eye_array(count)
        order = reverse_cuthill_mckee(graph, symmetric_mode=True)
        places = np.argsort(order)
        band = places - np.minimum.reduceat(places[graph.indices], graph.indptr[:-1])
        border = len(self._scale) - count
        flops = np.square(band + border, dtype=float).sum() + border**3
        is_cheap = flops < _FLOPS_PER_ENTRY * self._matrix.nnz
        return np.r_[order, count : count + border] if is_cheap else None

    @cached_property
    def _sparse_solve(self) -> Callable[[Floats], Floats]:
        # A dependence among three factors leaves a zero pivot. Refinement undoes the shift.
        matrix = self._matrix + _LEAST_PIVOT * (len(self.others) > 1) * eye_array(len(self._scale))
        order, method = self._thin_order, "NATURAL"
        if order is None:
            order, method = np.arange(len(self._scale)), "MMD_AT_PLUS_A"
        try:
            factor = splu(
                matrix[order][:, order].tocsc(), method, 0, options={"SymmetricMode": True}
            )
        except RuntimeError:
            raise NotConverged from None
        places = np.argsort(order)
        return lambda sums: factor.solve(sums[order])[places]

    # The methods, in the order in which they are tried. Each gives None if it does not suit.

    def _dense(self, sums: Floats, _: Floats) -> Floats | None:
        if len(sums) > _MOST_DENSE:
            return None
        return np.asarray(cho_solve((self._cholesky, False), sums, check_finite=False))

    def _unformed(self, sums: Floats, tolerances: Floats) -> Floats | None:
        if not self._is_costly:
            return None
        # Products are quickest when they run along the few long columns.
        self.tables = [table.tocsc() if issparse(table) else table for table in self.tables]
        matrix = LinearOperator((len(sums),) * 2, self._scaled_times, dtype=float)
        return _conjugate_gradients(matrix, None, sums, tolerances, _FEW_ITERATIONS)

    def _formed(self, sums: Floats, tolerances: Floats) -> Floats | None:
        if self._thin_order is not None:
            return None
        jacobi = diags_array(1 / np.maximum(self._matrix.diagonal(), _LEAST_PIVOT))
        return _conjugate_gradients(self._matrix, jacobi, sums, tolerances, _MOST_ITERATIONS)

    def _sparse(self, sums: Floats, tolerances: Floats) -> Floats | None:
        effects = np.zeros_like(sums)
        for _ in range(3):
            left = sums - self._matrix @ effects
            effects += (step := self._sparse_solve(left))
            if (np.einsum("ij,ij->j", step, left) <= tolerances**2).all():
                break
        return effects

    def _scaled_times(self, values: Floats) -> Floats:
        effects = np.zeros(len(self.mass))
        effects[self.free] = values * self._scale
        return self.times(effects)[self.free] * self._scale


def _conjugate_gradients(
    matrix: Table, jacobi: Table, sums: Floats, tolerances: Floats, most: int
) -> Floats | None:
    def solve(place: int) -> tuple[Floats, int]:
        effects, failed = cg(
            matrix, sums[:, place], rtol=0, atol=tolerances[place], maxiter=most, M=jacobi
        )
        return effects, failed

    found = []
    for effects, failed in ordered_map(solve, range(sums.shape[1])):
        if failed:
            return None
        found.append(effects)
    return np.array(found).T
