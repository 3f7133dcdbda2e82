"""CR2, the bias-reduced estimator for clustered errors, and its degrees of freedom.

In whitened coordinates a cluster's part of the hat matrix is FF', where F is its rows, or any
shorter matrix with their cross-product. So no step needs a matrix as large as a cluster.
docs/methods.md has the formulas.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from ..arrays import Floats, Integers
from ..parallel import ordered_map, spans
from .rank import EPSILON, LEVERAGE_ONE
from .stack import padded_batches, present_levels

T = TypeVar("T")

_LOW_LEVERAGE = 0.01
_HIGH_LEVERAGE = 0.5
_MOST_CHOLESKY_ROWS = 32
_HELD_CELLS = 2**23
_SLACK = 3
_ROUND_CELLS = 2**25
_CHUNK_CELLS = 2**20
_EXACT_WORK = 1e10


class ClusterRows(NamedTuple):
    rows: Floats
    """Weighted rows in whitened coordinates, each followed by its residual."""
    codes: Integers


class Batch(NamedTuple):
    """Clusters that have the same number of rows, along the first axis."""

    rows: Floats
    adjusted: Floats
    """The same times the inverse square root of I - FF', which undoes the residuals' shrinkage."""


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
        chunks = spans(count, max(_CHUNK_CELLS // (self.n_clusters * width * size), 1))
        variance = partial(_variance if is_exact else _variance_if_independent, self.batches)
        variances = np.hstack(list(ordered_map(lambda chunk: variance(tests[chunk]), chunks)))
        return np.asarray(size * (size + 1) / variances)


def count_rounds(n: int, n_clusters: int, width: int) -> int:
    """Into how many lots to split the clusters, so that one lot's rows are few enough to hold."""
    cells = width * min(n, _SLACK * n_clusters * width)
    return min(math.ceil(cells / _ROUND_CELLS), n_clusters)


def bias_reduced(
    rounds: Sequence[Callable[[], Iterable[ClusterRows]]], rank: int
) -> tuple[Floats, Floats, ClusterDf]:
    """Each cluster's score, the directions that rest on one cluster alone, and the df.

    Each round reads all the rows of some clusters. The coefficients have the first `rank`
    coordinates. Any others only add to the hat matrix.
    """
    is_condensed = len(rounds) > 1

    def step(_: Integers, rows: Floats) -> tuple[Batch, Floats, Floats, Floats]:
        batch, alone = adjust(np.ascontiguousarray(rows[:, :, :-1]))
        scores = (rows[:, None, :, -1] @ batch.adjusted)[:, 0, :rank].copy()
        bounds = _bounds(batch.adjusted, rank)
        return _condensed(batch, rank) if is_condensed else batch, scores, alone[:, :rank], bounds

    batches, found, cells = [], [], 0
    for read in rounds:
        for batch, *figures in _over_clusters(_gathered(read()), step):
            found.append(figures)
            batches.append(batch)
            cells += batch.rows.size
            if is_condensed and cells > _ROUND_CELLS:
                batches.clear()  # among so many clusters, the bounds give df that are as good
    scores, unknown, bounds = zip(*found, strict=True)
    df = ClusterDf(sum(map(len, scores)), np.sum(bounds, axis=0), batches, is_condensed)
    return np.vstack(scores), np.vstack(unknown), df


def _condensed(batch: Batch, rank: int) -> Batch:
    """Only `rank` combinations of a cluster's rows bear on the df of the coefficients."""
    turn = np.linalg.qr(batch.rows[:, :, :rank]).Q.mT
    return Batch(turn @ batch.rows, turn @ batch.adjusted)


def adjust(rows: Floats) -> tuple[Batch, Floats]:
    """The batch of these clusters, and the directions in which one of them has a leverage of 1."""
    hat = _gram(rows)
    leverage = np.einsum("gii->g", hat)
    high = leverage > _LOW_LEVERAGE
    # Most clusters have little leverage, and for those a short binomial series beats eigenvalues.
    terms = math.ceil(math.log(1e-14) / math.log(leverage.max(where=~high, initial=1e-14)))
    adjusted = rows
    for term in range(terms - 1, 0, -1):
        adjusted = hat @ adjusted
        adjusted *= 1 - 0.5 / term
        adjusted += rows
    values, vectors = np.linalg.eigh(hat[high])
    alone = values > LEVERAGE_ONE
    turned = vectors.mT @ rows[high]
    adjusted = adjusted.copy() if adjusted is rows else adjusted
    adjusted[high] = vectors @ (turned / np.sqrt(np.where(alone, np.inf, 1 - values))[:, :, None])
    return Batch(rows, adjusted), turned[alone]


def _gathered(parts: Iterable[ClusterRows]) -> list[ClusterRows]:
    """Long clusters are shortened along the way, so memory grows with the clusters alone."""

    def flattened(codes: Integers, rows: Floats) -> ClusterRows:
        return ClusterRows(rows.reshape(-1, rows.shape[2]), codes.repeat(rows.shape[1]))

    pending: list[ClusterRows] = []
    held, most = 0, _HELD_CELLS
    for part in parts:
        pending.append(part)
        if (held := held + part.rows.size) > most:
            pending = list(_over_clusters(pending, flattened))
            held = sum(part.rows.size for part in pending)
            most = max(most, _SLACK * held)
    return pending


def _over_clusters(parts: list[ClusterRows], step: Callable[[Integers, Floats], T]) -> Iterator[T]:
    """Takes the parts, and applies a step to the codes and rows of each batch of whole clusters."""
    codes, places = present_levels(np.concatenate([part.codes for part in parts]))
    width = parts[0].rows.shape[1]
    rows = np.concatenate([*(part.rows for part in parts), np.zeros((1, width))])
    parts.clear()

    def on_batch(batch: tuple[Integers, Integers]) -> T:
        clusters, members = batch
        return step(codes[clusters], _shortened(rows.take(members, axis=0)))

    return ordered_map(on_batch, list(padded_batches(places, len(codes), width)))


def _shortened(rows: Floats) -> Floats:
    """Clusters with the same cross-products, and no more rows than coordinates."""
    if rows.shape[1] < (width := rows.shape[2]):
        return rows
    if rows.shape[1] > _MOST_CHOLESKY_ROWS:
        return np.asarray(np.linalg.qr(rows, mode="r"))[:, :-1]
    # Cholesky is faster, but needs a margin above the rounding of the sums, which grows with the
    # rows. Without it, a column that is constant within a cluster could give a negative pivot.
    gram = _gram(rows.mT)
    diagonal = np.einsum("gii->gi", gram)
    diagonal += 8 * width * EPSILON * diagonal + 1e-300
    return np.asarray(np.linalg.cholesky(gram, upper=True)[:, :-1])


def _gram(rows: Floats) -> Floats:
    # With a copy, numpy takes its general product, which is faster for small matrices.
    return np.asarray(rows @ rows.mT.copy())


def _bounds(adjusted: Floats, rank: int) -> Floats:
    """With C the square of a cluster's adjusted rows: the sums of C C and of C times its trace."""
    inner, own = _gram(adjusted), adjusted[:, :, :rank]
    scaled = inner @ own, np.einsum("gii->g", inner)[:, None, None] * own
    return np.array([own.reshape(-1, rank).T @ rows.reshape(-1, rank) for rows in scaled])


def _variance(batches: Sequence[Batch], tests: Floats) -> Floats:
    """For each test, the summed variances of the entries of its estimated covariance."""
    total, spills, sizes = np.zeros(len(tests)), [], []
    for rows, adjusted in batches:
        along = _along(tests, rows)
        total += _moments(along @ along.mT).sum(axis=1)
        spills.append(along @ adjusted)
        sizes.append(np.einsum("gij,gij->g", adjusted, adjusted))
    # The fit spreads each cluster's errors into the others' residuals, so pairs count too.
    spill = np.concatenate(spills, axis=1)
    count, width = spill.shape[1], spill.shape[3]
    direct = (np.concatenate(sizes) > _HIGH_LEVERAGE / (1 - _HIGH_LEVERAGE)) | (count <= width)
    for cluster in np.flatnonzero(direct):
        pairs = _moments(spill[:, [cluster]] @ spill.mT)
        pairs[:, cluster] = 0
        total += pairs @ np.where(direct, 1, 2)
    return total if direct.all() else total + _over_pairs(spill[:, ~direct])


def _variance_if_independent(batches: Sequence[Batch], tests: Floats) -> Floats:
    """A little more than `_variance`, by about the share of the fit that one cluster has."""
    total = np.zeros(len(tests))
    for rows, adjusted in batches:
        along = _along(tests, rows)
        spill = along @ adjusted
        total += _moments(along @ along.mT + spill @ spill.mT).sum(axis=1)
    return total


def _along(tests: Floats, rows: Floats) -> Floats:
    """The rows' parts along the tests' directions: by test, cluster, direction and row."""
    flat = tests.reshape(-1, rows.shape[2]) @ rows.reshape(-1, rows.shape[2]).T
    return flat.reshape(*tests.shape[:2], *rows.shape[:2]).transpose(0, 2, 1, 3)


def _over_pairs(spill: Floats) -> Floats:
    """The sum over pairs of clusters, in one sweep. It would cancel for those of high leverage."""
    tests, count, size, width = spill.shape
    total: Floats = -_moments(spill @ spill.mT).sum(axis=1)
    for direction in range(size):
        sums = spill[:, :, direction].mT @ spill.reshape(tests, count, -1)
        sums = sums.reshape(tests, width, size, width)
        total += (sums * (sums + sums.swapaxes(1, 3))).sum(axis=(1, 2, 3))
    return total


def _moments(matrices: Floats) -> Floats:
    """The trace of each one's square, plus the square of its trace."""
    squares = np.einsum("...st,...ts->...", matrices, matrices)
    return np.asarray(squares + np.einsum("...ss->...", matrices) ** 2)
