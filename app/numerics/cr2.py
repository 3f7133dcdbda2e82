"""CR2, the bias-reduced estimator for clustered errors, and its degrees of freedom.

docs/methods.md has the formulas.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Mask
from ..parallel import ordered_map, spans
from .clusters import (
    Batch,
    ClusterRows,
    adjust,
    gathered,
    is_interleaved,
    over_clusters,
    product,
)

_HIGH_LEVERAGE = 0.5
_HELD_CELLS = 2**23
_SLACK = 3
"""How many times their shortest form the clusters' rows may take before they are shortened."""
_ROUND_CELLS = 2**25
_CHUNK_CELLS = 2**21
_LOT_CLUSTERS = 256
_EXACT_WORK = 1e10


class ClusterDf(NamedTuple):
    """Satterthwaite's df for a t, and those of Tipton and Pustejovsky's HTZ for an F."""

    n_clusters: int
    bounds: Floats
    """Two small matrices that give approximate df, which are never too high."""
    batches: Sequence[Batch] = ()
    """What the exact df need. A model string leaves them out when they are large."""
    is_condensed: bool = False
    """Whether the batches have lost the rows from which a model string would restore them."""

    @property
    def row_work(self) -> int:
        """The multiply-adds for the exact df of one t."""
        width = self.batches[0].rows.shape[2] if self.batches else 0
        cells = sum(batch.rows.size for batch in self.batches)
        return 2 * cells + self.n_clusters * width * min(self.n_clusters, width)

    def approximate(self) -> "ClusterDf":
        return self._replace(batches=())

    def of_each(self, directions: Floats) -> Floats:
        """For t-tests along these unit rows."""
        return np.maximum(self._wishart_df(directions[:, None]), 1)

    def of_all(self, directions: Floats) -> float:
        """The df of the Wishart that matches the covariance along these orthonormal rows."""
        return float(self._wishart_df(directions[None])[0])

    def _wishart_df(self, tests: Floats) -> Floats:
        """`tests` is laid out by test, direction and coordinate."""
        count, size, _ = tests.shape
        if not self.batches:
            own, shared = (((tests @ bound) * tests).sum(axis=(1, 2)) for bound in self.bounds)
            return np.asarray(size * (size + 1) / (own + np.minimum(size * own, shared)))
        width = self.batches[0].rows.shape[2]
        tests = np.pad(tests, ((0, 0), (0, 0), (0, width - tests.shape[2])))
        is_exact = self.row_work * count * size**2 <= _EXACT_WORK
        lots = _lots(self.batches)
        held = max(size * width, *(sum(len(rows) for rows, _ in lot) for lot in lots))
        chunks = spans(count, max(_CHUNK_CELLS // (min(held, self.n_clusters) * width * size), 1))
        variance = partial(_variance if is_exact else _variance_if_independent, lots)
        variances = np.hstack(list(ordered_map(lambda chunk: variance(tests[chunk]), chunks)))
        return np.asarray(size * (size + 1) / variances)


def adjusted_scores(
    read: Callable[[int, int], Iterable[ClusterRows]], n: int, count: int, rank: int, width: int
) -> tuple[Floats, Floats, ClusterDf]:
    """Each cluster's score, the directions that rest on one cluster alone, and the df.

    `read(k, rounds)` gives the rows of the k-th part of the `count` clusters. The coefficients have
    the first `rank` of the `width` coordinates. Any others only add to the hat matrix.
    """
    held = min(n, _SLACK * count * width)
    rounds = min(math.ceil(held * width / _ROUND_CELLS), count) if width > rank else 1
    room = min(n, max(held // rounds, _HELD_CELLS // width))
    is_condensed = rounds > 1

    def step(_: Integers, rows: Floats) -> tuple[Batch, Floats, Floats, Floats]:
        batch, alone = adjust(rows[:, :, :-1].copy("K"))
        scores = np.einsum("gi,gij->gj", rows[:, :, -1], batch.adjusted[:, :, :rank])
        bounds = _bounds(batch.adjusted, rank)
        return _condensed(batch, rank) if is_condensed else batch, scores, alone[:, :rank], bounds

    batches, found, cells = [], [], 0
    for turn in range(rounds):
        for batch, *figures in over_clusters(gathered(read(turn, rounds), room, width), step):
            found.append(figures)
            batches.append(batch)
            cells += batch.rows.size
            if is_condensed and cells > _ROUND_CELLS:
                batches.clear()  # among so many clusters, the bounds give df that are as good
    scores, unknown, bounds = zip(*found, strict=True)
    df = ClusterDf(count, np.sum(bounds, axis=0), batches, is_condensed)
    return np.vstack(scores), np.vstack(unknown), df


def _condensed(batch: Batch, rank: int) -> Batch:
    """Only `rank` combinations of a cluster's rows bear on the df of the coefficients."""
    turn = np.linalg.qr(batch.rows[:, :, :rank]).Q.mT
    return Batch(turn @ batch.rows, turn @ batch.adjusted)


def _bounds(adjusted: Floats, rank: int) -> Floats:
    """With C the square of a cluster's adjusted rows: the sums of C C and of C times its trace."""
    own, traces = adjusted[:, :, :rank], np.einsum("gij,gij->g", adjusted, adjusted)
    if 2 * own.shape[1] < rank:  # C would be much larger than the rows
        scaled = product(product(adjusted, adjusted.mT), own), traces[:, None, None] * own
        return np.array([own.reshape(-1, rank).T @ rows.reshape(-1, rank) for rows in scaled])
    squares = product(adjusted.mT, own)
    stacked = squares.reshape(-1, rank)
    return np.array([stacked.T @ stacked, np.einsum("g,gij->ij", traces, squares[:, :rank])])


def _lots(batches: Sequence[Batch]) -> list[list[Batch]]:
    """Runs of batches that have enough clusters to be worth a matrix product."""
    lots: list[list[Batch]] = []
    count = _LOT_CLUSTERS
    for batch in batches:
        if count >= _LOT_CLUSTERS:
            lots.append([])
            count = 0
        lots[-1].append(batch)
        count += len(batch.rows)
    return lots


def _variance(lots: Sequence[Sequence[Batch]], tests: Floats) -> Floats:
    """For each test, the summed variances of the entries of its estimated covariance.

    The fit spills each cluster's errors into the others' residuals, so pairs of clusters count too.
    One cross-product of the spills gives the sum over all pairs, less each cluster with itself.
    That would cancel for a cluster of high leverage, so those are paired one by one.
    """
    count, size, width = tests.shape
    are_few = sum(len(rows) for lot in lots for rows, _ in lot) <= size * width

    def on_lot(lot: Sequence[Batch]) -> tuple[Floats, Floats, Floats | float]:
        own, spill, is_apart = (
            parts[0] if len(parts) == 1 else np.concatenate(parts)
            for parts in zip(*(_spills(batch, tests) for batch in lot), strict=True)
        )
        if are_few:
            return own.sum(axis=0), spill, 0.0
        pooled = spill[~is_apart] if is_apart.any() else spill
        total = own.sum(axis=0) - _moments(pooled, pooled).sum(axis=0)
        return total, spill[is_apart], _cross_product(pooled)

    total, spills = np.zeros(count), []
    pooled = np.zeros((count, 0, 0, 0, 0) if are_few else (count, size, width, size, width))
    for own, spill, crossed in ordered_map(on_lot, lots):
        total, pooled = total + own, pooled + crossed
        spills.append(spill)
    apart = np.concatenate(spills)
    for cluster in range(1, len(apart)):
        total += 2 * _moments(apart[:cluster], apart[cluster]).sum(axis=0)
    if are_few:
        return total
    pairs = (pooled + 2 * _cross_product(apart)) * (pooled + pooled.swapaxes(1, 3))
    return np.asarray(total + pairs.sum(axis=(1, 2, 3, 4)))


def _variance_if_independent(lots: Sequence[Sequence[Batch]], tests: Floats) -> Floats:
    """A little more than `_variance`, by about the share of the fit that one cluster has."""

    def on_batch(batch: Batch) -> Floats:
        along = _along(batch.adjusted, tests)
        return np.asarray(_moments(along, along).sum(axis=0))

    return np.asarray(sum(ordered_map(on_batch, list(chain(*lots)))))


def _spills(batch: Batch, tests: Floats) -> tuple[Floats, Floats, Mask]:
    """By cluster and test: its own part of the variance, and its spill. Then its high leverage."""
    rows, adjusted = batch
    along = _along(rows, tests)
    spill = product(along.reshape(len(rows), -1, rows.shape[1]), adjusted)
    is_high = np.einsum("gij,gij->g", adjusted, adjusted) > _HIGH_LEVERAGE / (1 - _HIGH_LEVERAGE)
    return _moments(along, along), spill.reshape(len(rows), *tests.shape), is_high


def _along(rows: Floats, tests: Floats) -> Floats:
    """The rows' parts along the tests' directions: by cluster, test, direction and row."""
    if is_interleaved(rows):
        return np.asarray(np.einsum("giw,tsw->gtsi", rows, tests, order="F"))
    flat = rows.reshape(-1, rows.shape[2]) @ tests.reshape(-1, rows.shape[2]).T
    return flat.reshape(*rows.shape[:2], *tests.shape[:2]).transpose(0, 2, 3, 1)


def _cross_product(spill: Floats) -> Floats:
    """Summed over the clusters: by test, and then by direction and coordinate twice."""
    clusters, count, size, width = spill.shape
    flat = spill.reshape(clusters, count, size * width).swapaxes(0, 1)
    return np.asarray(flat.mT @ flat).reshape(count, size, width, size, width)


def _moments(left: Floats, right: Floats) -> Floats:
    """Of each product of left and right transposed: its square's trace, plus its trace's square."""
    if left.shape[-2] == 1:
        return np.asarray(2 * np.einsum("...si,...si->...", left, right) ** 2)
    products = product(left, right.mT)
    squares = np.einsum("...st,...ts->...", products, products)
    return np.asarray(squares + np.einsum("...ss->...", products) ** 2)
