"""CR2, Bell and McCaffrey's bias-reduced covariance for clustered errors, and its df.

Let Q and e be one cluster's weighted rows, in whitened coordinates, and its residuals. The
cluster's part of the hat matrix is QQ', and the fit shrinks the variance of e to I - QQ'. CR2
undoes that by the adjusted rows A = (I - QQ')^(-1/2) Q. The cluster's score is A'e, and the
covariance is the cross-product of the scores. All of this depends on [Q e] only through its
cross-product, so a long cluster is first shortened to its R.

A test has q orthonormal directions, the rows of L. Its estimated covariance is taken for a
Wishart matrix whose entries have the same total variance, which gives it the df

    eta = q (q + 1) / variance,
    variance = sum over g of m(b_g) + sum over g != h of m(U_g U_h'),

for clusters g and h, where b = L Q'Q L', U = L Q'A and m(M) = tr(MM) + tr(M)^2. For q = 1 these
are Satterthwaite's df, and otherwise those of Tipton and Pustejovsky's HTZ test. U is called the
cluster's spill, since through it the fit spreads the cluster's errors to the others' residuals.

The sum over pairs of clusters is found in two ways. *Pairwise* takes each pair by itself. The
*pool* is one sum of the spills' outer products, whose product with itself gives every pair at once.
A cluster of high leverage would cancel in the pool, so it is kept *apart* and taken pairwise.

A *batch* is many clusters along the first axis. In `einsum`, g counts them. `n_coordinates` is the
rank, plus any columns for absorbed effects, which follow the design's and only add leverage.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from ..arrays import Floats, Integers, Mask
from ..parallel import ordered_map, spans
from . import quartic
from .floating import EPSILON, TINY
from .quartic import moments_of_pairs, summed_outer_products
from .rank import LEVERAGE_ONE
from .stack import padded_batches, present_levels

T = TypeVar("T")

_LOW_LEVERAGE = 0.1
"""Up to this leverage, a short series gives the adjustment more quickly than eigenvalues do."""
_SERIES_TOLERANCE = 3e-11
"""The series stops before the first power of the leverage that is below this."""
_HIGH_LEVERAGE = 0.5
"""Above this leverage, a cluster is kept apart from the pool."""
_MOST_CHOLESKY_ROWS = 32
"""A longer cluster is shortened by QR, since the rounding of its cross-product grows."""
_LEAST_INTERLEAVED, _MOST_INTERLEAVED_WORK = 65, 1_000
"""The fewest clusters, and most multiply-adds for each, to interleave: see `batch_product`."""
_RUN_CLUSTERS = 256
"""Batches are joined into runs of so many clusters, which are worth a matrix product."""
_MOST_EXACT_WORK = 1e10
"""The most multiply-adds for exact df. Past it, the clusters' scores are taken as independent."""
_MOST_MOMENT_WORK = 5e10
"""The same for the moments, whose large matrix products run several times as fast."""
_UNDONE_STRETCH = 0.75
"""The power of the rows' stretch that is undone. The rest allows for levels that clusters share.

With 1 the df are often too high. With 0.5 they suit the worst case, of clusters in matched pairs.
"""
_SAME_TEST_SQUARED_COSINE = 1 - 1e-14
"""Two tests are the same if the mean squared cosine between their directions is above this."""

# These bound the memory.
_HELD_NUMBERS = 2**23
"""Rows of so many numbers may always be held before their clusters are shortened."""
_MOST_HELD_RATIO = 3
"""Beyond that, the rows may take this many times the room of their shortest form."""
_NUMBERS_PER_ROUND = 2**25
"""The most that is held of rows with absorbed columns. More are read in rounds, a pass each."""
_CHUNK_NUMBERS = 2**21
"""Tests are taken in chunks, whose spills have about this many numbers."""
_POOL_NUMBERS = 2**23
"""The largest pool from which the moments are found."""


class ClusterRows(NamedTuple):
    """Rows of any clusters, in any order."""

    rows: Floats
    """`(n_rows, n_coordinates + 1)`: [Q e]."""
    codes: Integers
    """`(n_rows,)`: each row's cluster."""


class ClusterBatch(NamedTuple):
    """Some clusters, padded to one length. Both arrays are `(k, length, n_coordinates)`."""

    rows: Floats
    """Q."""
    adjusted: Floats
    """A."""


class TableDf(NamedTuple):
    """The exact eta of the tests that the report of a fit shows."""

    coefficient_directions: Floats
    """`(p, rank)`: each coefficient's unit direction, or zeros for an aliased column."""
    overall_directions: Floats
    """`(q, rank)`: those of the overall F."""
    etas: Floats
    """`(p + 1,)`: for each coefficient, and last for the overall F."""


class ClusterDf(NamedTuple):
    """What is needed to find eta. A test uses the table, or else the most exact of the rest."""

    n_clusters: int
    bounds: Floats
    """`(2, rank, rank)`: the sums of CC and of tr(C) C, where C = A'A. They bound eta below."""
    batches: Sequence[ClusterBatch] = ()
    """The clusters themselves, which make any test exact. A model string leaves them out."""
    moments: Floats | None = None
    """`(rank, rank, rank, rank)`: as exact as the batches, and left out of a string too."""
    quartic: Floats | None = None
    """`(n_terms,)`: what makes any t-test exact. `quartic.py` explains this and the moments."""
    table: TableDf | None = None

    @property
    def t_test_work(self) -> int:
        """The multiply-adds for the exact df of one t-test."""
        n_coordinates = self.batches[0].rows.shape[2] if self.batches else 0
        size = sum(batch.rows.size for batch in self.batches)
        return 2 * size + self.n_clusters * n_coordinates * min(self.n_clusters, n_coordinates)

    @property
    def least_inexact_df(self) -> float:
        """A lower bound on the df of any t-test whose df may err low. Infinite if there is none."""
        if self.batches or self.quartic is not None:
            return math.inf
        return float(1 / np.linalg.eigvalsh(self.bounds[0])[-1])

    def without_batches(self) -> "ClusterDf":
        """A copy that is quick, but whose df may err low."""
        return self._replace(batches=())

    def with_table(self, coefficient_directions: Floats, overall_directions: Floats) -> "ClusterDf":
        """A copy that remembers the exact eta of these tests."""
        kept = np.flatnonzero(coefficient_directions.any(axis=1))
        etas = np.ones(len(coefficient_directions) + 1)
        etas[kept] = self.t_test_df(coefficient_directions[kept])
        if len(overall_directions):
            etas[-1] = self.joint_eta(overall_directions)
        return self._replace(table=TableDf(coefficient_directions, overall_directions, etas))

    def t_test_df(self, directions: Floats) -> Floats:
        """The df of a t-test along each of some unit directions, `(n_tests, rank)`."""
        etas = np.full(len(directions), np.nan)
        if self.table is not None:
            squared_cosines = np.square(directions @ self.table.coefficient_directions.T)
            tests, coefficients = np.nonzero(squared_cosines > _SAME_TEST_SQUARED_COSINE)
            etas[tests] = self.table.etas[coefficients]
        is_new = np.isnan(etas)
        if is_new.any():
            etas[is_new] = self._t_test_etas(directions[is_new])
        return etas.clip(min=1)

    def joint_eta(self, directions: Floats) -> float:
        """Eta for the joint test along some orthonormal directions, `(q, rank)`."""
        q = len(directions)
        if self.table is not None and self._is_overall_test(directions):
            return self.table.etas.item(-1)
        if q == 1:
            return self.t_test_df(directions).item()
        if self.moments is not None:
            variance = quartic.joint_variance(self.moments, directions.T @ directions).item()
        elif self.batches:
            variance = self._variances(directions[None]).item()
        else:
            variance = self._variance_bounds(directions[None]).item()
            if self.quartic is not None:
                variance = min(variance, quartic.joint_variance_bound(self.quartic, directions))
        return q * (q + 1) / variance

    def is_exact_for_joint_test(self, directions: Floats) -> bool:
        return bool(self.batches) or self.moments is not None or self._is_overall_test(directions)

    def _is_overall_test(self, directions: Floats) -> bool:
        if self.table is None or len(directions) != len(self.table.overall_directions):
            return False
        squared_cosines = np.square(directions @ self.table.overall_directions.T)
        return bool(squared_cosines.sum() > _SAME_TEST_SQUARED_COSINE * len(directions))

    def _t_test_etas(self, directions: Floats) -> Floats:
        if self.batches:
            return 2 / self._variances(directions[:, None])
        if self.quartic is None:
            return 2 / self._variance_bounds(directions[:, None])
        chunks = spans(len(directions), _CHUNK_NUMBERS // directions.shape[1] ** 2)
        inverses = [quartic.inverse_df(self.quartic, directions[chunk]) for chunk in chunks]
        return 1 / np.hstack(inverses)

    def _variance_bounds(self, tests: Floats) -> Floats:
        """Upper bounds on the sum of m(L C L'), which is the variance if scores are independent."""
        q = tests.shape[1]
        trace_of_square = ((tests @ self.bounds[0]) * tests).sum(axis=(1, 2))
        square_of_trace = ((tests @ self.bounds[1]) * tests).sum(axis=(1, 2))
        return np.asarray(trace_of_square + np.minimum(q * trace_of_square, square_of_trace))

    def _variances(self, tests: Floats) -> Floats:
        """Eta's `variance` for each test, from the batches. `tests` is `(n_tests, q, rank)`."""
        n_tests, q, rank = tests.shape
        n_coordinates = self.batches[0].rows.shape[2]
        tests = np.pad(tests, ((0, 0), (0, 0), (0, n_coordinates - rank)))
        is_affordable = self.t_test_work * n_tests * q**2 <= _MOST_EXACT_WORK
        variance = _exact_variance if is_affordable else _variance_if_independent
        runs = _runs(self.batches)
        spill_size = q * n_coordinates
        longest_run = max(map(_count_clusters, runs))
        held_spills = min(max(spill_size, longest_run), self.n_clusters)
        chunks = spans(n_tests, max(_CHUNK_NUMBERS // (held_spills * spill_size), 1))
        return np.hstack(list(ordered_map(lambda chunk: variance(runs, tests[chunk]), chunks)))


# The scores.


def adjusted_scores(
    read: Callable[[int, int], Iterable[ClusterRows]],
    n: int,
    n_clusters: int,
    rank: int,
    n_coordinates: int,
    leverage_one_cutoff: float,
    is_stretched: bool,
) -> tuple[Floats, Floats, ClusterDf]:
    """The scores, `(n_clusters, rank)`, any directions of leverage 1, `(k, rank)`, and the df.

    `read(round_index, n_rounds)` gives the rows of one of `n_rounds` disjoint sets of the clusters.
    They are *stretched* if they come already scaled up for the leverage of absorbed effects. A
    leverage above `leverage_one_cutoff` is taken to be 1.
    """
    held_rows = min(n, _MOST_HELD_RATIO * n_clusters * n_coordinates)
    n_rounds = 1
    if n_coordinates > rank:
        n_rounds = min(math.ceil(held_rows * n_coordinates / _NUMBERS_PER_ROUND), n_clusters)
    capacity = min(n, max(held_rows // n_rounds, _HELD_NUMBERS // n_coordinates))
    is_condensed = n_rounds > 1  # or else the batches would hold what the rounds are to avoid
    batches, scores, leverage_one, bounds = [], [], [], []

    def step(_codes: Integers, rows: Floats) -> tuple[ClusterBatch, Floats, Floats, Floats]:
        # The order "K" keeps interleaved clusters interleaved.
        batch, directions = adjust(rows[:, :, :-1].copy("K"), leverage_one_cutoff)
        batch_scores = np.einsum("gi,gij->gj", rows[:, :, -1], batch.adjusted[:, :, :rank])
        batch_bounds = _bounds(batch.adjusted, rank)
        if is_condensed:
            batch = _condensed(batch, rank)
        return batch, batch_scores, directions[:, :rank], batch_bounds

    n_numbers_so_far = 0
    for round_index in range(n_rounds):
        results = over_clusters(_gather(read(round_index, n_rounds), capacity, n_coordinates), step)
        for batch, batch_scores, directions, batch_bounds in results:
            batches.append(batch)
            scores.append(batch_scores)
            leverage_one.append(directions)
            bounds.append(batch_bounds)
            n_numbers_so_far += batch.rows.size
            if is_condensed and n_numbers_so_far > _NUMBERS_PER_ROUND:
                batches.clear()  # among so many clusters, the bounds give df that are as good
    if is_stretched and batches:
        _undo_stretch(batches)
    df = ClusterDf(n_clusters, np.sum(bounds, axis=0), batches)
    if batches and rank <= quartic.WIDEST_QUARTIC:
        df = _with_quartic(df, rank)
    return np.vstack(scores), np.vstack(leverage_one), df


def leverage_one_directions(
    blocks: Iterable[ClusterRows], n: int, rank: int, n_coordinates: int, leverage_one_cutoff: float
) -> Floats:
    """`(k, rank)`: the directions in which any of these clusters has a leverage of 1."""

    def step(_codes: Integers, rows: Floats) -> Floats:
        _, directions = adjust(rows[:, :, :-1], leverage_one_cutoff)
        return directions[:, :rank]

    held = _gather(blocks, min(n, _HELD_NUMBERS // n_coordinates), n_coordinates)
    return np.vstack(list(over_clusters(held, step)))


def adjust(rows: Floats, leverage_one_cutoff: float = LEVERAGE_ONE) -> tuple[ClusterBatch, Floats]:
    """Q and A for some clusters' Q, and any directions in which one of them has a leverage of 1."""
    hat = batch_product(rows, rows.mT)
    leverage_bounds = np.sqrt(np.einsum("gij,gij->g", hat, hat))  # no eigenvalue is larger
    is_high = leverage_bounds > _LOW_LEVERAGE

    # The correction is (I - QQ')^(-1/2) - I. This is its binomial series, summed by Horner's rule.
    most_leverage = leverage_bounds.max(where=~is_high, initial=1e-6)  # for at least one term
    n_terms = math.ceil(math.log(_SERIES_TOLERANCE, most_leverage)) - 1
    correction = hat * (1 - 0.5 / n_terms)
    for term in range(n_terms - 1, 0, -1):
        correction = batch_product(hat, correction)
        correction += hat
        correction *= 1 - 0.5 / term

    # For high leverage the eigenvalues give it. An eigenvalue of 1 is dropped, as in a
    # pseudo-inverse.
    leverages, vectors = np.linalg.eigh(hat[is_high])
    is_one = leverages > leverage_one_cutoff
    gains = 1 / np.sqrt(np.where(is_one, np.inf, 1 - leverages)) - 1
    correction[is_high] = (vectors * gains[:, None]) @ vectors.mT

    adjusted = batch_product(correction, rows)
    adjusted += rows
    return ClusterBatch(rows, adjusted), (vectors.mT @ rows[is_high])[is_one]


def over_clusters(held: ClusterRows, step: Callable[[Integers, Floats], T]) -> Iterator[T]:
    """The results of a step on each batch of k complete clusters.

    The step takes their codes, `(k,)`, and their shortened [Q e], `(k, length, n_coordinates + 1)`.
    """
    codes, cluster_of_row = present_levels(held.codes)

    def on_batch(batch: tuple[Integers, Integers]) -> T:
        clusters, row_indices = batch
        rows = held.rows.take(row_indices, axis=0)
        rows[row_indices < 0] = 0
        return step(codes[clusters], _shortened(rows))

    batches = padded_batches(cluster_of_row, len(codes), held.rows.shape[1])
    return ordered_map(on_batch, list(batches))


def batch_product(left: Floats, right: Floats) -> Floats:
    """`left @ right`, for each cluster.

    Threads wait for each other at every call of BLAS. So tiny matrices are interleaved, with the
    clusters next to each other in memory, and multiplied without it.
    """
    if _is_interleaved(left):
        return np.asarray(np.einsum("...ij,...jk->...ik", left, right, order="F"))
    # With a copy, numpy never takes its symmetric product, which is slow for small matrices.
    return np.asarray(left @ (right.copy() if np.may_share_memory(left, right) else right))


def _is_interleaved(matrices: Floats) -> bool:
    return matrices.strides[0] == matrices.itemsize


def _gather(blocks: Iterable[ClusterRows], capacity: int, n_coordinates: int) -> ClusterRows:
    """All the blocks' rows, in a buffer that at first holds `capacity` of them.

    Whenever it is full the clusters are shortened, so memory grows with clusters and not with rows.
    """
    width = n_coordinates + 1

    def as_rows(codes: Integers, rows: Floats) -> ClusterRows:
        return ClusterRows(rows.reshape(-1, width), codes.repeat(rows.shape[1]))

    rows, codes, used = np.empty((capacity, width)), np.empty(capacity, np.intp), 0
    for block in blocks:
        pieces = [block]
        if used + len(block.codes) > capacity:
            if used:
                pieces += over_clusters(ClusterRows(rows[:used], codes[:used]), as_rows)
            capacity = max(capacity, 2 * sum(len(piece.codes) for piece in pieces))
            rows, codes, used = np.empty((capacity, width)), np.empty(capacity, np.intp), 0
        for piece in pieces:
            end = used + len(piece.codes)
            rows[used:end], codes[used:end] = piece.rows, piece.codes
            used = end
    return ClusterRows(rows[:used], codes[:used])


def _shortened(rows: Floats) -> Floats:
    """Each cluster's [Q e] with the same Q'Q and Q'e, but no more rows than Q has columns."""
    n_clusters, length, width = rows.shape
    work = min(length, width) * width**2
    are_tiny = n_clusters >= _LEAST_INTERLEAVED and work <= _MOST_INTERLEAVED_WORK
    lay_out = np.asfortranarray if are_tiny else np.asarray
    if length < width:
        return lay_out(rows)
    if length > _MOST_CHOLESKY_ROWS:
        return lay_out(np.linalg.qr(rows, mode="r"))[:, :-1]
    # Cholesky is faster, but needs a margin above the rounding of the sums. Without one, a column
    # that is constant within a cluster could give a negative pivot.
    rows = lay_out(rows)
    products = batch_product(rows.mT, rows)
    diagonal = np.einsum("gii->gi", products)  # a view that can be written to
    diagonal += 8 * width * EPSILON * diagonal + TINY
    return lay_out(np.linalg.cholesky(products, upper=True))[:, :-1]


def _condensed(batch: ClusterBatch, rank: int) -> ClusterBatch:
    """Shorter still: the `rank` combinations of a cluster's rows that bear on the coefficients."""
    combinations = np.linalg.qr(batch.rows[:, :, :rank]).Q.mT
    return ClusterBatch(combinations @ batch.rows, combinations @ batch.adjusted)


def _undo_stretch(batches: Sequence[ClusterBatch]) -> None:
    """Shrinks Q towards orthonormal, in place. The stretch belongs to A, and in Q it costs df."""
    gram = sum(np.tensordot(batch.rows, batch.rows, axes=([0, 1], [0, 1])) for batch in batches)
    squared_stretches, axes = np.linalg.eigh(gram)
    shrink = (axes / np.sqrt(squared_stretches) ** _UNDONE_STRETCH) @ axes.T
    for batch in batches:
        batch.rows[:] = batch.rows @ shrink


# The moments of a narrow design, which `quartic.py` explains.


def _with_quartic(df: ClusterDf, rank: int) -> ClusterDf:
    """A copy with the quartic, and with the moments in place of the batches if they are exact."""
    n_clusters, n_coordinates = df.n_clusters, df.batches[0].rows.shape[2]
    pool_size = (rank * n_coordinates) ** 2
    pooled_work = (n_clusters + rank**2) * pool_size if pool_size <= _POOL_NUMBERS else math.inf
    paired_work = (n_clusters * rank) ** 2 * (n_coordinates + rank**2)
    if min(pooled_work, paired_work) > _MOST_MOMENT_WORK:
        return df._replace(quartic=quartic.quartic_of(_moments_if_independent(df.batches, rank)))
    moments = _exact_moments(df.batches, rank, is_pairwise=paired_work < pooled_work)
    return df._replace(batches=(), moments=moments, quartic=quartic.quartic_of(moments))


def _exact_moments(batches: Sequence[ClusterBatch], rank: int, *, is_pairwise: bool) -> Floats:
    """The pairs of clusters are summed as in `_exact_variance`."""

    def on_batch(batch: ClusterBatch) -> tuple[Floats, Floats, Floats | float]:
        """The batch's share of the moments so far, its spills to keep apart, and its pool."""
        design_part = batch.rows[:, :, :rank]
        share = summed_outer_products(batch_product(design_part.mT, design_part))
        spills = batch_product(design_part.mT, batch.adjusted)
        if is_pairwise:
            return share, spills, 0.0
        is_apart = _has_high_leverage(batch.adjusted)
        pooled = spills[~is_apart] if is_apart.any() else spills
        share -= summed_outer_products(batch_product(pooled, pooled.mT))
        return share, spills[is_apart], summed_outer_products(pooled)

    moments, pool, apart_by_batch = np.zeros((rank,) * 4), np.zeros(()), []
    for share, batch_apart, batch_pool in ordered_map(on_batch, batches):
        moments += share
        pool = pool + batch_pool
        apart_by_batch.append(batch_apart)
    apart = np.concatenate(apart_by_batch)
    one_order = np.zeros_like(moments)  # This has each pair (g, h), but not (h, g).
    for cluster in range(1, len(apart)):
        one_order += summed_outer_products(apart[:cluster] @ apart[cluster].T)
    if not is_pairwise:
        moments += moments_of_pairs(pool, pool)
        one_order += moments_of_pairs(summed_outer_products(apart), pool)
    # In the other order, a pair's N is transposed.
    return moments + one_order + one_order.transpose(1, 0, 3, 2)


def _moments_if_independent(batches: Sequence[ClusterBatch], rank: int) -> Floats:
    """The moments that go with `_variance_if_independent`."""

    def on_batch(batch: ClusterBatch) -> Floats:
        design_part = batch.adjusted[:, :, :rank]
        return summed_outer_products(batch_product(design_part.mT, design_part))

    return np.asarray(sum(ordered_map(on_batch, batches)))


def _has_high_leverage(adjusted: Floats) -> Mask:
    # A leverage of h adds h / (1 - h) to the trace of C.
    traces = np.einsum("gij,gij->g", adjusted, adjusted)
    return np.asarray(traces > _HIGH_LEVERAGE / (1 - _HIGH_LEVERAGE))


# The degrees of freedom. From here on, `tests` is `(n_tests, q, n_coordinates)`.


def _bounds(adjusted: Floats, rank: int) -> Floats:
    """What some clusters add to `ClusterDf.bounds`."""
    design_part, length = adjusted[:, :, :rank], adjusted.shape[1]
    traces = np.einsum("gij,gij->g", adjusted, adjusted)
    if 2 * length < rank:  # C would be much larger than A, so it is not formed
        times_c = batch_product(batch_product(adjusted, adjusted.mT), design_part)
        times_trace = traces[:, None, None] * design_part
        columns = design_part.reshape(-1, rank).T
        return np.array([columns @ rows.reshape(-1, rank) for rows in (times_c, times_trace)])
    c = batch_product(adjusted.mT, design_part)
    c_rows = c.reshape(-1, rank)
    return np.array([c_rows.T @ c_rows, np.einsum("g,gij->ij", traces, c[:, :rank])])


class _ClusterTerms(NamedTuple):
    """What each of k clusters brings to the variance of each test."""

    diagonal: Floats
    """`(k, n_tests)`: m(b)."""
    spills: Floats
    """`(k, n_tests, q, n_coordinates)`: U."""
    has_high_leverage: Mask
    """`(k,)`."""


def _runs(batches: Sequence[ClusterBatch]) -> list[list[ClusterBatch]]:
    """The batches in consecutive runs, each but the last with `_RUN_CLUSTERS` clusters or more."""
    runs: list[list[ClusterBatch]] = []
    for batch in batches:
        if not runs or _count_clusters(runs[-1]) >= _RUN_CLUSTERS:
            runs.append([])
        runs[-1].append(batch)
    return runs


def _count_clusters(batches: Iterable[ClusterBatch]) -> int:
    return sum(len(batch.rows) for batch in batches)


def _exact_variance(runs: Sequence[Sequence[ClusterBatch]], tests: Floats) -> Floats:
    """The variance in the formula for eta, `(n_tests,)`.

    The pool also pairs each cluster with itself, which is subtracted. With few clusters it is
    quicker to take them all pairwise.
    """
    n_tests, q, n_coordinates = tests.shape
    is_pairwise = _count_clusters(chain(*runs)) <= q * n_coordinates

    def on_run(run: Sequence[ClusterBatch]) -> tuple[Floats, Floats, Floats | float]:
        """The run's share of the variance so far, its spills to keep apart, and its pool."""
        diagonal, spills, is_apart = _cluster_terms(run, tests)
        if is_pairwise:
            return diagonal.sum(axis=0), spills, 0.0
        pooled = spills[~is_apart] if is_apart.any() else spills
        share = diagonal.sum(axis=0) - _m_of_product(pooled, pooled).sum(axis=0)
        return share, spills[is_apart], _cross_product(pooled)

    variance, apart_by_run = np.zeros(n_tests), []
    pool = np.zeros(0 if is_pairwise else (n_tests, q, n_coordinates, q, n_coordinates))
    for share, run_apart, run_pool in ordered_map(on_run, runs):
        variance += share
        pool += run_pool
        apart_by_run.append(run_apart)
    apart = np.concatenate(apart_by_run)
    for cluster in range(1, len(apart)):
        variance += 2 * _m_of_product(apart[:cluster], apart[cluster]).sum(axis=0)
    if is_pairwise:
        return variance
    # These are the pairs within the pool, and in both orders those of a cluster apart with it.
    pairs = (pool + 2 * _cross_product(apart)) * (pool + pool.swapaxes(1, 3))
    return np.asarray(variance + pairs.sum(axis=(1, 2, 3, 4)))


def _variance_if_independent(runs: Sequence[Sequence[ClusterBatch]], tests: Floats) -> Floats:
    """The sum of m(L C L'), which exceeds the variance by about one cluster's share of the fit."""

    def on_batch(batch: ClusterBatch) -> Floats:
        projected = _project(batch.adjusted, tests)
        return np.asarray(_m_of_product(projected, projected).sum(axis=0))

    return np.asarray(sum(ordered_map(on_batch, list(chain(*runs)))))


def _cluster_terms(run: Sequence[ClusterBatch], tests: Floats) -> _ClusterTerms:
    terms = []
    for rows, adjusted in run:
        n_clusters, length, _ = rows.shape
        projected = _project(rows, tests)
        spills = batch_product(projected.reshape(n_clusters, -1, length), adjusted)
        batch_terms = _ClusterTerms(
            diagonal=_m_of_product(projected, projected),
            spills=spills.reshape(n_clusters, *tests.shape),
            has_high_leverage=_has_high_leverage(adjusted),
        )
        terms.append(batch_terms)
    if len(terms) == 1:
        return terms[0]
    return _ClusterTerms(*map(np.concatenate, zip(*terms, strict=True)))


def _project(rows: Floats, tests: Floats) -> Floats:
    """L times each cluster's transposed rows, `(k, n_tests, q, length)`."""
    if _is_interleaved(rows):
        return np.asarray(np.einsum("giw,tsw->gtsi", rows, tests, order="F"))
    n_clusters, length, n_coordinates = rows.shape
    flat = rows.reshape(-1, n_coordinates) @ tests.reshape(-1, n_coordinates).T
    return flat.reshape(n_clusters, length, *tests.shape[:2]).transpose(0, 2, 3, 1)


def _cross_product(spills: Floats) -> Floats:
    """The sum over clusters of U[i, j] U[k, l], `(n_tests, q, n_coordinates, q, n_coordinates)`."""
    n_clusters, n_tests, q, n_coordinates = spills.shape
    flat = spills.reshape(n_clusters, n_tests, q * n_coordinates).swapaxes(0, 1)
    return np.asarray(flat.mT @ flat).reshape(n_tests, q, n_coordinates, q, n_coordinates)


def _m_of_product(left: Floats, right: Floats) -> Floats:
    """m(left right'), for each pair of matrices in the last two axes."""
    if left.shape[-2] == 1:
        return np.asarray(2 * np.einsum("...si,...si->...", left, right) ** 2)
    products = batch_product(left, right.mT)
    trace_of_square = np.einsum("...st,...ts->...", products, products)
    return np.asarray(trace_of_square + np.einsum("...ss->...", products) ** 2)
