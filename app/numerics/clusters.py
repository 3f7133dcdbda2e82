"""Each cluster's rows as a small matrix, for many clusters at once.

In whitened coordinates a cluster's part of the hat matrix is FF', where F is its rows, or any
shorter matrix with their cross-product. So no step needs a matrix as large as a cluster.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from ..arrays import Floats, Integers
from ..parallel import ordered_map
from .rank import EPSILON, LEVERAGE_ONE
from .stack import padded_batches, present_levels

T = TypeVar("T")

_LOW_LEVERAGE = 0.1
_SERIES_TOLERANCE = 3e-11
_MOST_CHOLESKY_ROWS = 32
_FEW_CLUSTERS = 64
_TINY_PRODUCT = 1_000


class ClusterRows(NamedTuple):
    rows: Floats
    """Weighted rows in whitened coordinates, each followed by its residual."""
    codes: Integers


class Batch(NamedTuple):
    """Clusters that have the same number of rows, along the first axis."""

    rows: Floats
    adjusted: Floats
    """The same times the inverse square root of I - FF', which undoes the residuals' shrinkage."""


def adjust(rows: Floats) -> tuple[Batch, Floats]:
    """The batch of these clusters, and the directions in which one of them has a leverage of 1."""
    hat = _gram(rows)
    leverage = np.sqrt(np.einsum("gij,gij->g", hat, hat))  # no eigenvalue is larger
    high = leverage > _LOW_LEVERAGE
    # Most clusters have little leverage, and for those a short binomial series beats eigenvalues.
    most = leverage.max(where=~high, initial=1e-6)
    terms = math.ceil(math.log(_SERIES_TOLERANCE, most)) - 1
    stretch = hat * (1 - 0.5 / terms)  # becomes the inverse square root of I - FF', less I
    for term in range(terms - 1, 0, -1):
        stretch = product(hat, stretch)
        stretch += hat
        stretch *= 1 - 0.5 / term
    values, vectors = np.linalg.eigh(hat[high])
    alone = values > LEVERAGE_ONE
    gains = 1 / np.sqrt(np.where(alone, np.inf, 1 - values)) - 1
    stretch[high] = (vectors * gains[:, None]) @ vectors.mT
    adjusted = product(stretch, rows)
    adjusted += rows
    return Batch(rows, adjusted), (vectors.mT @ rows[high])[alone]


def gathered(parts: Iterable[ClusterRows], room: int, width: int) -> ClusterRows:
    """When they outgrow their room, long clusters are shortened, so memory grows with clusters."""

    def flattened(codes: Integers, rows: Floats) -> ClusterRows:
        return ClusterRows(rows.reshape(-1, width + 1), codes.repeat(rows.shape[1]))

    rows, codes, used = np.empty((room, width + 1)), np.empty(room, np.intp), 0
    for part in parts:
        pieces = [part]
        if used + len(part.codes) > len(codes):
            if used:
                pieces += over_clusters(ClusterRows(rows[:used], codes[:used]), flattened)
            room = max(room, 2 * sum(len(piece.codes) for piece in pieces))
            rows, codes, used = np.empty((room, width + 1)), np.empty(room, np.intp), 0
        for piece in pieces:
            span = slice(used, used := used + len(piece.codes))
            rows[span], codes[span] = piece
    return ClusterRows(rows[:used], codes[:used])


def over_clusters(held: ClusterRows, step: Callable[[Integers, Floats], T]) -> Iterator[T]:
    """Applies a step to the codes and the shortened rows of each batch of whole clusters."""
    codes, places = present_levels(held.codes)

    def on_batch(batch: tuple[Integers, Integers]) -> T:
        clusters, members = batch
        rows = held.rows.take(members, axis=0)
        rows[members < 0] = 0
        return step(codes[clusters], _shortened(rows))

    return ordered_map(on_batch, list(padded_batches(places, len(codes), held.rows.shape[1])))


def _shortened(rows: Floats) -> Floats:
    """Clusters with the same cross-products, and no more rows than coordinates."""
    count, length, width = rows.shape
    is_tiny = count > _FEW_CLUSTERS and min(length, width) * width**2 <= _TINY_PRODUCT
    laid_out = np.asfortranarray if is_tiny else np.asarray  # see `product`
    if length < width:
        return laid_out(rows)
    if length > _MOST_CHOLESKY_ROWS:
        return laid_out(np.linalg.qr(rows, mode="r"))[:, :-1]
    # Cholesky is faster, but needs a margin above the rounding of the sums, which grows with the
    # rows. Without it, a column that is constant within a cluster could give a negative pivot.
    gram = _gram(laid_out(rows).mT)
    diagonal = np.einsum("gii->gi", gram)
    diagonal += 8 * width * EPSILON * diagonal + 1e-300
    return laid_out(np.linalg.cholesky(gram, upper=True))[:, :-1]


def canonical(factors: Floats) -> Floats:
    """Factors that depend on each cluster's cross-product alone, and so show no more of its rows.

    A plain QR would not do. After a dependent column, such as one that is constant in the cluster,
    it can leave a row as it was. So the triangle is that of some arbitrary mixtures of the columns.
    """
    _, length, width = factors.shape
    size = min(length, width)
    mixtures = factors @ np.random.default_rng(0).normal(size=(width, size))
    turned = np.asarray(np.linalg.qr(np.dstack([mixtures, factors]), mode="r"))[:, :size]
    return np.asarray(turned[:, :, size:] * np.copysign(1, turned.diagonal(0, 1, 2))[:, :, None])


def product(left: Floats, right: Floats) -> Floats:
    """Each cluster's matrix product.

    Threads wait for each other at every call of BLAS, so tiny matrices are laid out with the
    clusters next to each other in memory, and multiplied without it.
    """
    if is_interleaved(left):
        return np.asarray(np.einsum("...ij,...jk->...ik", left, right, order="F"))
    # With a copy, numpy never takes its symmetric product, which is slow for small matrices.
    return np.asarray(left @ (right.copy() if np.may_share_memory(left, right) else right))


def is_interleaved(matrices: Floats) -> bool:
    return matrices.strides[0] == matrices.itemsize


def _gram(rows: Floats) -> Floats:
    return product(rows, rows.mT)
