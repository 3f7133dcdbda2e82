"""CR2, the bias-reduced estimator for clustered errors, and its degrees of freedom.

In whitened coordinates a cluster's part of the hat matrix is FF', where F is its rows, or any
shorter matrix with their cross-product. So no step needs a matrix as large as a cluster.
docs/methods.md has the formulas.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Integers
from .rank import EPSILON, LEVERAGE_ONE
from .stack import padded_batches, present_levels

_LOW_LEVERAGE = 0.01
_HIGH_LEVERAGE = 0.5
_HELD_CELLS = 2**23
_CHUNK_CELLS = 2**21
_EXACT_WORK = 5e10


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
        if not self.batches or self.row_work * count * size**2 > _EXACT_WORK:
            own, shared = (((tests @ bound) * tests).sum(axis=(1, 2)) for bound in self.bounds)
            return np.asarray(size * (size + 1) / (own + np.minimum(size * own, shared)))
        width = self.batches[0].rows.shape[2]
        tests = np.pad(tests, ((0, 0), (0, 0), (0, width - tests.shape[2])))
        step = max(_CHUNK_CELLS // (self.n_clusters * width * size), 1)
        chunks = (tests[start : start + step] for start in range(0, count, step))
        variances = np.hstack([_variance(self.batches, part) for part in chunks])
        return np.asarray(size * (size + 1) / variances)


def bias_reduced(parts: Iterable[ClusterRows], rank: int) -> tuple[Floats, Floats, ClusterDf]:
    """Each cluster's score, the directions that rest on one cluster alone, and the df.

    The coefficients have the first `rank` coordinates. Any others only add to the hat matrix.
    """
    scores, unknown, batches, bounds = [], [], [], np.zeros((2, rank, rank))
    for rows in _by_size(parts):
        batch, alone = adjust(np.ascontiguousarray(rows[:, :, :-1]))
        scores.append((rows[:, None, :, -1] @ batch.adjusted)[:, 0, :rank])
        unknown.append(alone[:, :rank])
        bounds += _bounds(batch.adjusted, rank)
        batches.append(batch)
    return np.vstack(scores), np.vstack(unknown), ClusterDf(sum(map(len, scores)), bounds, batches)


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


def _by_size(parts: Iterable[ClusterRows]) -> Iterator[Floats]:
    """Whole clusters, by cluster, row and column. None has more rows than coordinates."""
    pending: list[ClusterRows] = []
    held, most = 0, _HELD_CELLS
    for part in parts:
        pending.append(part)
        if (held := held + part.rows.size) > most:
            pending = [
                ClusterRows(rows.reshape(-1, rows.shape[2]), codes.repeat(rows.shape[1]))
                for codes, rows in _shortened(pending)
            ]
            held = sum(part.rows.size for part in pending)
            most = max(most, 3 * held)
    return (rows for _, rows in _shortened(pending))


def _shortened(parts: Sequence[ClusterRows]) -> Iterator[tuple[Integers, Floats]]:
    codes, places = present_levels(np.concatenate([part.codes for part in parts]))
    width = parts[0].rows.shape[1]
    rows = np.zeros((len(places) + 1, width))
    np.concatenate([part.rows for part in parts], out=rows[:-1])
    for clusters, members in padded_batches(places, len(codes), width):
        batch = rows.take(members, axis=0)
        if members.shape[1] >= width:
            # The columns are orthonormal over all the rows, so their cross-products lose nothing.
            gram = _gram(batch.mT)
            diagonal = np.einsum("gii->gi", gram)
            diagonal += 8 * width * EPSILON * diagonal + 1e-300
            batch = np.asarray(np.linalg.cholesky(gram, upper=True)[:, :-1])
        yield codes[clusters], batch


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
    total, spills, leverages = np.zeros(len(tests)), [], []
    for rows, adjusted in batches:
        along = (tests @ rows.reshape(-1, rows.shape[2]).T).reshape(
            *tests.shape[:2], *rows.shape[:2]
        )
        along = along.transpose(0, 2, 1, 3)
        total += _moments(along @ along.mT).sum(axis=1)
        spills.append(along @ adjusted)
        leverages.append(np.einsum("gij,gij->g", rows, rows))
    # The fit spreads each cluster's errors into the others' residuals, so pairs count too.
    spill = np.concatenate(spills, axis=1)
    count, width = spill.shape[1], spill.shape[3]
    direct = (np.concatenate(leverages) > _HIGH_LEVERAGE) | (count <= width)
    for cluster in np.flatnonzero(direct):
        pairs = _moments(spill[:, [cluster]] @ spill.mT)
        pairs[:, cluster] = 0
        total += pairs @ np.where(direct, 1, 2)
    return total if direct.all() else total + _over_pairs(spill[:, ~direct])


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
