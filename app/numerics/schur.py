"""The normal equations of absorbed effects, solved without ever building their dummies.

Let D hold the dummies of the factor with the most levels, E those of all the other factors, and
W the weights. The effects a and b that best explain a column y solve

    | D'WD  D'WE | | a |   | D'Wy |
    | E'WD  E'WE | | b | = | E'Wy |.

Each block of that matrix holds the levels' weights on a diagonal, or a table of the weight in each
pair of levels. So it takes memory for the distinct pairs, and none for the rows. A `Crossing`
gathers those blocks. Since D'WD is diagonal, a is only a set of means and can be eliminated
exactly. That leaves S b = E'Wy - E'WD (D'WD)^-1 D'Wy, where S is the Schur complement

    S = E'WE - E'WD (D'WD)^-1 D'WE.

If S is small it gets a dense Cholesky decomposition. If few rows join its levels, as when workers
seldom move between firms, it has a sparse LU decomposition. If many do, that would fill up, but
conjugate gradients then converge quickly.

S is singular, because a constant can move from one factor's effects to another's. So some levels'
effects are held at zero, and the rest are called free.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate, combinations, combinations_with_replacement, pairwise
from typing import Any

import numpy as np
from scipy.linalg import cho_solve
from scipy.linalg.lapack import dpotrf, dpstrf
from scipy.sparse import block_array, coo_array, csr_array, diags_array, eye_array, issparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import LinearOperator, cg, splu

from ..arrays import Floats, Integers, Mask
from ..errors import Problem
from ..parallel import map_parts, ordered_map

_Matrix = Any
"""A numpy array, or one of scipy's sparse arrays or linear operators, which have no types."""

_LEAST_PENDING_ROWS = 2**20
"""So many rows may wait before they are tabulated, and more if the tables are larger."""
_SMALL_TABLE, _DENSE_ENTRIES_PER_ROW = 2**12, 4
"""A table is dense if it is small, or has only a few entries for each row of data."""
_WIDEST_DENSE_GRAPH = 500
"""For more levels than this, connected sets are found more quickly from a sparse table."""
_MOST_DENSE_LEVELS = 1_500
"""S is decomposed densely up to this size."""
_LEAST_PIVOT = 1e-11
"""A pivot below this share of its level's weight is the rounding of a zero."""
_MOST_FORMING_COST = 4
"""S is cheap to form if that takes at most this many multiply-adds for each entry of a table."""
_MOST_FLOPS_PER_ENTRY = 2_000
"""Sparse LU is chosen if it costs less than this for each entry of S.

That is the cost of some hundreds of steps of conjugate gradients.
"""
_FEW_ITERATIONS, _MOST_ITERATIONS = 100, 2_000
"""The steps of conjugate gradients that are tried before S is formed, and after."""
_MOST_LU_ROUNDS = 3
"""The rounds of iterative refinement with a sparse LU decomposition."""


class NotConverged(Problem):
    def __init__(self) -> None:
        super().__init__(
            "not_converged",
            "The absorbed effects cannot be found to 9 digits, because some of their levels are all"
            " but unconnected. Check for weights of very different sizes, or absorb fewer factors.",
        )


class Crossing:
    """How the levels of several factors meet in the rows. A factor is known by its index."""

    def __init__(self, sizes: Sequence[int]) -> None:
        """`sizes` has the number of levels of each factor."""
        self.sizes = sizes
        self.level_weights = [np.zeros(size) for size in sizes]
        self._tables: dict[tuple[int, int], _Matrix] = {}
        self._sets: dict[tuple[int, int], tuple[Integers, Integers]] = {}
        self._pending: list[tuple[Sequence[Integers], Floats | None]] = []
        self._rows_until_flush = _LEAST_PENDING_ROWS

    def add(self, codes: Sequence[Integers], weights: Floats | None) -> None:
        """Takes a block's rows, which wait until there are enough to be worth tabulating."""
        self._pending.append((codes, weights))
        self._rows_until_flush -= len(codes[0])
        if self._rows_until_flush < 0:
            self.flush()

    def flush(self) -> None:
        """Tabulates the rows that are waiting. It must be called after the last block."""
        if not self._pending:
            return
        block_codes, block_weights = zip(*self._pending, strict=True)
        codes = [np.concatenate(pieces) for pieces in zip(*block_codes, strict=True)]
        weights = None if block_weights[0] is None else np.concatenate(block_weights)
        for totals, factor_codes in zip(self.level_weights, codes, strict=True):
            totals += np.bincount(factor_codes, weights, len(totals))

        def tabulate(pair: tuple[int, int]) -> None:
            first, second = pair
            shape = (self.sizes[first], self.sizes[second])
            table = _cross_tabulate(codes[first], codes[second], weights, shape)
            self._tables[pair] = self._tables[pair] + table if pair in self._tables else table

        map_parts(tabulate, list(combinations(self.by_size(), 2)), len(codes[0]))
        self._pending = []
        table_sizes = [table.size for table in self._tables.values()]
        self._rows_until_flush = max(_LEAST_PENDING_ROWS, *self.sizes, *table_sizes)

    def by_size(self, factors: Sequence[int] | None = None) -> list[int]:
        """The factors, or some of them, from the most levels to the fewest."""
        chosen = range(len(self.sizes)) if factors is None else sorted(factors)
        return sorted(chosen, key=lambda factor: -self.sizes[factor])

    def table(self, first: int, second: int) -> _Matrix:
        """The weight in each pair of levels, with a row for each level of the first factor."""
        tables = self._tables
        return tables[first, second] if (first, second) in tables else tables[second, first].T

    def connected_sets(self, first: int, second: int) -> tuple[Integers, Integers]:
        """For each of two factors, each level's set. Chains of rows join the levels of one set."""
        if (first, second) not in self._tables:
            return self.connected_sets(second, first)[::-1]
        if (first, second) not in self._sets:
            self._sets[first, second] = _connected_sets(self._tables[first, second])
        return self._sets[first, second]

    def free_levels(self, factor: int, earlier_factors: Sequence[int]) -> Mask:
        """All the factor's levels but one in each connected set.

        A set's effects can rise in one factor and fall in the other without changing any row. The
        sets are those with whichever earlier factor makes the most. The level that is held at zero
        is the heaviest, which conditions the rest best.
        """
        partitions = [self.connected_sets(earlier, factor)[1] for earlier in earlier_factors]
        sets = max(partitions, key=np.max)  # Sets are numbered from 0, so this has the most.
        heavy_first = np.argsort(-self.level_weights[factor], kind="stable")
        _, first_of_each_set = np.unique(sets[heavy_first], return_index=True)
        free = np.ones(len(sets), bool)
        free[heavy_first[first_of_each_set]] = False
        return free


class Schur:
    """The Schur complement S, and the solutions of its equations.

    `largest` is the factor that is eliminated. A vector such as b has an entry for each of the
    `n_others` levels of the `others`, one factor after another, and `spans` has each one's slice.
    """

    def __init__(
        self, crossing: Crossing, order: Sequence[int], unweighted: Crossing | None = None
    ) -> None:
        """The first factor in `order` is eliminated.

        Rank is judged on the `unweighted` crossing, where a light row cannot be mistaken for none.
        """
        self.crossing, self.order, self._unweighted = crossing, order, unweighted
        self.largest, *self.others = order
        edges = [0, *accumulate(crossing.sizes[factor] for factor in self.others)]
        self.spans = [slice(start, stop) for start, stop in pairwise(edges)]
        self.largest_weights = crossing.level_weights[self.largest]
        weights = [crossing.level_weights[factor] for factor in self.others]
        self.other_weights = np.concatenate(weights) if weights else np.empty(0)
        self.tables = [crossing.table(self.largest, factor) for factor in self.others]
        """D'WE, as a table for each of the others."""
        self._may_iterate_unformed = self._may_iterate_formed = True
        """Whether conjugate gradients are still worth trying: without forming S, and on S."""

    def with_factors(self, order: Sequence[int]) -> "Schur":
        """The complement for some of the same factors, or for another order of them."""
        return self if order == self.order else Schur(self.crossing, order, self._unweighted)

    @cached_property
    def free(self) -> Mask:
        """`(n_others,)`: whether each level's effect is free, and not held at zero."""
        free = np.ones(len(self.other_weights), bool)
        for index, (factor, span) in enumerate(zip(self.others, self.spans, strict=True)):
            free[span] = self.crossing.free_levels(factor, self.order[: index + 1])
        if len(self.others) < 2 or not 0 < free.sum() <= _MOST_DENSE_LEVELS:
            return free
        if self._unweighted is not None:
            return Schur(self._unweighted, self.order).free
        # Three factors can be dependent though no two are, as age, period and cohort are.
        # A pivoted Cholesky decomposition finds that.
        matrix = self._dense_scaled(free)
        _, pivots, rank, _ = dpstrf(matrix, _LEAST_PIVOT)
        if not matrix.max() > _LEAST_PIVOT:
            rank = 0  # LAPACK takes the first pivot however small it is
        dependent = pivots[rank:] - 1  # and counts from 1
        free[np.flatnonzero(free)[dependent]] = False
        return free

    @property
    def rank(self) -> int:
        """The rank of all the dummies. Unless `is_rank_exact`, it may be too high."""
        return len(self.largest_weights) + int(self.free.sum())

    @property
    def is_rank_exact(self) -> bool:
        return len(self.others) < 2 or len(self.other_weights) <= _MOST_DENSE_LEVELS

    @cached_property
    def matrix(self) -> csr_array:
        """`(n_others, n_others)`: S itself."""
        n_factors = len(self.others)
        blocks: list[list[_Matrix]] = [[None] * n_factors for _ in range(n_factors)]
        shares = [diags_array(1 / self.largest_weights) @ table for table in self.tables]
        for row, column in combinations_with_replacement(range(n_factors), 2):
            through_largest = csr_array(self.tables[row].T @ shares[column])
            if row == column:
                # Each row sums to zero, which gives the diagonal without any cancellation.
                off_diagonal = through_largest - diags_array(through_largest.diagonal())
                blocks[row][row] = diags_array(off_diagonal.sum(axis=1)) - off_diagonal
            else:
                direct = csr_array(self.crossing.table(self.others[row], self.others[column]))
                blocks[row][column] = direct - through_largest
                blocks[column][row] = blocks[row][column].T.tocsr()
        return block_array(blocks, format="csr")

    def means_in_largest(self, effects: Floats) -> Floats:
        """(D'WD)^-1 D'WE b: the mean of the others' effects in each level of the largest."""
        totals = np.zeros((len(self.largest_weights), *effects.shape[1:]))
        for table, span in zip(self.tables, self.spans, strict=True):
            totals += table @ effects[span]
        return np.asarray((totals.T / self.largest_weights).T)

    def totals_in_others(self, effects: Floats) -> Floats:
        """E'WD a: the weighted sum of the largest factor's effects in each other level."""
        totals = [table.T @ effects for table in self.tables]
        return np.concatenate(totals) if totals else effects[:0]

    def times(self, effects: Floats) -> Floats:
        """S times one vector, without forming S."""
        through_largest = self.totals_in_others(self.means_in_largest(effects))
        product: Floats = self.other_weights * effects - through_largest
        for row_factor, rows in zip(self.others, self.spans, strict=True):
            for column_factor, columns in zip(self.others, self.spans, strict=True):
                if column_factor != row_factor:
                    table = self.crossing.table(row_factor, column_factor)
                    product[rows] += table @ effects[columns]
        return product

    def solve(self, sums: Floats, tolerances: Floats) -> Floats:
        """The b that solves S b = sums, `(n_others, k)`. Each of the k has its own tolerance."""
        effects = np.zeros_like(sums)
        if self.free.any():
            scale = self._scale[:, None]
            effects[self.free] = self._solve_scaled(sums[self.free] * scale, tolerances) * scale
        return effects

    # What follows works on the free levels alone, in units in which each level's weight is 1.

    def _solve_scaled(self, sums: Floats, tolerances: Floats) -> Floats:
        if len(sums) <= _MOST_DENSE_LEVELS:
            return np.asarray(cho_solve((self._cholesky, False), sums, check_finite=False))
        # An iterative method gives None if it does not suit, and is then not tried again.
        if self._may_iterate_unformed:
            effects = self._iterate_unformed(sums, tolerances)
            if effects is not None:
                return effects
            self._may_iterate_unformed = False
        if self._may_iterate_formed:
            effects = self._iterate_formed(sums, tolerances)
            if effects is not None:
                return effects
            self._may_iterate_formed = False
        return self._solve_by_lu(sums, tolerances)

    def _iterate_unformed(self, sums: Floats, tolerances: Floats) -> Floats | None:
        """A few steps of conjugate gradients on the tables, if forming S would be costly."""
        if not self._is_costly_to_form:
            return None
        # Products are quickest when they run along the few long columns.
        self.tables = [table.tocsc() if issparse(table) else table for table in self.tables]

        def scaled_times(values: Floats) -> Floats:
            effects = np.zeros(len(self.other_weights))
            effects[self.free] = values * self._scale
            return self.times(effects)[self.free] * self._scale

        operator = LinearOperator((len(sums), len(sums)), scaled_times, dtype=float)
        return _conjugate_gradients(operator, None, sums, tolerances, _FEW_ITERATIONS)

    def _iterate_formed(self, sums: Floats, tolerances: Floats) -> Floats | None:
        """Conjugate gradients on S with Jacobi's preconditioner, unless sparse LU is cheap."""
        if self._banded_order is not None:
            return None
        jacobi = diags_array(1 / np.maximum(self._scaled.diagonal(), _LEAST_PIVOT))
        return _conjugate_gradients(self._scaled, jacobi, sums, tolerances, _MOST_ITERATIONS)

    def _solve_by_lu(self, sums: Floats, tolerances: Floats) -> Floats:
        effects = np.zeros_like(sums)
        for _ in range(_MOST_LU_ROUNDS):
            unexplained = sums - self._scaled @ effects
            correction = self._lu_solver(unexplained)
            effects += correction
            if (np.einsum("ij,ij->j", correction, unexplained) <= tolerances**2).all():
                break
        return effects

    @cached_property
    def _scale(self) -> Floats:
        """`(n_free,)`: what multiplies each row and column of S to give `_scaled`."""
        return np.asarray(1 / np.sqrt(self.other_weights[self.free]))

    @cached_property
    def _scaled(self) -> csr_array:
        scale = diags_array(self._scale)
        return scale @ self.matrix[self.free][:, self.free] @ scale

    def _dense_scaled(self, levels: Mask) -> Floats:
        scale = 1 / np.sqrt(self.other_weights[levels])
        return np.asarray(self.matrix[levels][:, levels].toarray() * np.outer(scale, scale))

    @cached_property
    def _cholesky(self) -> Floats:
        r, has_failed = dpotrf(self._dense_scaled(self.free))
        if has_failed:
            raise NotConverged
        return np.asarray(r)

    @cached_property
    def _is_costly_to_form(self) -> bool:
        """Whether forming S could cost far more than a product with the tables."""
        table = self.tables[0]
        if not issparse(table):
            return True
        row_entries = np.diff(table.indptr)
        return bool(np.square(row_entries, dtype=float).sum() > _MOST_FORMING_COST * table.nnz)

    @cached_property
    def _banded_order(self) -> Integers | None:
        """An order of the free levels in which sparse LU is sure to be cheap, if one is found.

        The first of the other factors forms a narrow band, and any later ones a dense border.
        """
        n_band = int(self.free[self.spans[0]].sum())
        n_border = len(self._scale) - n_band
        if not n_band:
            return None
        graph = self._scaled[:n_band, :n_band] + eye_array(n_band)
        order = reverse_cuthill_mckee(graph, symmetric_mode=True)
        positions = np.argsort(order)
        first_neighbours = np.minimum.reduceat(positions[graph.indices], graph.indptr[:-1])
        bandwidths = positions - first_neighbours
        flops = np.square(bandwidths + n_border, dtype=float).sum() + n_border**3
        if flops >= _MOST_FLOPS_PER_ENTRY * self._scaled.nnz:
            return None
        return np.concatenate([order, np.arange(n_band, n_band + n_border)])

    @cached_property
    def _lu_solver(self) -> Callable[[Floats], Floats]:
        n_free = len(self._scale)
        # A dependence among three factors would leave a zero pivot. Refinement undoes this ridge.
        ridge = _LEAST_PIVOT if len(self.others) > 1 else 0.0
        matrix = self._scaled + ridge * eye_array(n_free)
        order, reordering = self._banded_order, "NATURAL"
        if order is None:
            order, reordering = np.arange(n_free), "MMD_AT_PLUS_A"  # by minimum degree
        try:
            lu = splu(
                matrix[order][:, order].tocsc(),
                permc_spec=reordering,
                diag_pivot_thresh=0,
                options={"SymmetricMode": True},
            )
        except RuntimeError:
            raise NotConverged from None
        positions = np.argsort(order)
        return lambda sums: lu.solve(sums[order])[positions]


def _cross_tabulate(
    rows: Integers, columns: Integers, weights: Floats | None, shape: tuple[int, int]
) -> _Matrix:
    """The weight at each pair of codes. The table is sparse if most of it would be empty."""
    n_entries = shape[0] * shape[1]
    if n_entries <= _DENSE_ENTRIES_PER_ROW * len(rows) + _SMALL_TABLE:
        flat = np.bincount(rows * shape[1] + columns, weights, n_entries)
        return flat.astype(float, copy=False).reshape(shape)
    weights = np.ones(len(rows)) if weights is None else weights
    return coo_array((weights, (rows.astype(np.int32), columns.astype(np.int32))), shape).tocsr()


def _connected_sets(table: _Matrix) -> tuple[Integers, Integers]:
    """The number of the connected set of each of a table's rows, and of each of its columns."""
    n_rows, n_columns = table.shape
    if isinstance(table, np.ndarray) and n_columns <= _WIDEST_DENSE_GRAPH:
        # Two columns are joined if they meet the same row, and a row is in the set of any it meets.
        meets = (table > 0).astype(np.float32)
        n_sets, column_sets = connected_components(meets.T @ meets, directed=False)
        row_sets = column_sets[meets.argmax(axis=1)] if n_sets > 1 else np.zeros(n_rows, np.intp)
        return row_sets, column_sets
    # This graph has a node for each row and then for each column, and an edge for each entry.
    table, n_nodes = csr_array(table), n_rows + n_columns
    starts = np.pad(table.indptr, (0, n_columns), "edge")
    graph = csr_array((table.data, table.indices + n_rows, starts), (n_nodes, n_nodes))
    _, sets = connected_components(graph, directed=False)
    return sets[:n_rows], sets[n_rows:]


def _conjugate_gradients(
    matrix: _Matrix, preconditioner: _Matrix, sums: Floats, tolerances: Floats, most_steps: int
) -> Floats | None:
    """The solution for each column of `sums`, or None if one is not found in so many steps."""

    def solve(column: int) -> tuple[Floats, int]:
        result: tuple[Floats, int] = cg(
            matrix,
            sums[:, column],
            rtol=0,
            atol=tolerances[column],
            maxiter=most_steps,
            M=preconditioner,
        )
        return result

    solutions = []
    for solution, has_failed in ordered_map(solve, range(sums.shape[1])):
        if has_failed:
            return None
        solutions.append(solution)
    return np.array(solutions).T
