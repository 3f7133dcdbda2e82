"""Rows reduced to a small triangular factor, and factors merged into one.

A block's first column is the constant 1, whether or not the model has an intercept, and its last
is the response. With the constant in the factor, the other columns can be shifted to their means
before any rounding happens, and shifted again exactly when factors merge.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgeqrf, dpotrf, dtrtri

from ..arrays import Floats, upper_mask

_LARGE_WHOLES = (2.0**32, 2.0**63)
_FEWEST_ROWS = 4_000
_MOST_INFLATION = 100


class Weighting(NamedTuple):
    precision: Floats | None = None
    frequencies: Floats | None = None

    def weights(self) -> Floats | None:
        """What each row's square counts for in a sum."""
        if self.precision is None or self.frequencies is None:
            return self.frequencies if self.precision is None else self.precision
        return self.precision * self.frequencies

    def count(self, rows: int) -> int:
        return rows if self.frequencies is None else int(self.frequencies.sum())

    def total(self, values: Floats) -> float:
        """The sum of one value per row, as if the rows were repeated."""
        return float(values.sum() if self.frequencies is None else self.frequencies @ values)

    def whitened(self, values: Floats) -> Floats:
        """Rows or residuals on the scale on which every error has the same variance."""
        return scaled_rows(values, self.precision)


class Triangle(NamedTuple):
    r: Floats
    """R, where R'R is the weighted cross-product of the shifted columns."""
    centre: Floats
    """What was taken from each column: 0 from the constant, about the mean from the rest."""
    n: int
    log_precision: float = 0.0
    """The sum of the logs of the precision weights, which the likelihood needs."""
    integer_columns: frozenset[int] = frozenset()
    """Columns of large whole numbers, such as timestamps, which were not saved to 15 digits."""
    inherited_rounding: Floats | None = None
    """For each column, the length of the rounding that it inherits from what it was made of."""
    rounding: Floats | None = None
    """For each column, the length of all its rounding, where the weights would overstate it."""


def reduce_rows(block: Floats, weighting: Weighting) -> Triangle:
    """Overwrites `block`, which has at least one row and is laid out by column."""
    mass = weighting.weights()
    sums = (block[:, 0] if mass is None else mass).dot(block)
    centre = sums / sums.item(0)
    centre[0] = 0
    whole = find_integer_columns(block, centre)
    block -= centre
    factor = _quick_factor(scaled_rows(block, mass))
    precision = weighting.precision
    log_precision = 0.0 if precision is None else weighting.total(np.log(precision))
    return Triangle(factor, centre, weighting.count(len(block)), log_precision, whole)


def merge(triangles: Sequence[Triangle]) -> Triangle:
    if len(triangles) == 1:
        return triangles[0]
    roots = np.array([triangle.r[0, 0] for triangle in triangles])
    centres = np.array([triangle.centre for triangle in triangles])
    shares = (roots / math.hypot(*roots)) ** 2
    centre = centres[0] + shares @ (centres - centres[0])
    inherited = [
        triangle.inherited_rounding
        for triangle in triangles
        if triangle.inherited_rounding is not None
    ]
    stack = _stacked([triangle.r for triangle in triangles])
    # The constant's row alone changes when a column is shifted.
    stack[:: len(centre)] += roots[:, None] * (centres - centre)
    return Triangle(
        upper_factor(stack),
        centre,
        sum(triangle.n for triangle in triangles),
        math.fsum(triangle.log_precision for triangle in triangles),
        frozenset.intersection(*(triangle.integer_columns for triangle in triangles)),
        norms(np.array(inherited)) if inherited else None,
    )


def select_columns(triangle: Triangle, places: Sequence[int]) -> Triangle:
    """The triangle of some columns, the constant first, without reading the rows again."""
    return Triangle(
        upper_factor(triangle.r[:, places]),
        triangle.centre[list(places)],
        triangle.n,
        triangle.log_precision,
        frozenset(new for new, old in enumerate(places) if old in triangle.integer_columns),
    )


def upper_factor(matrix: Floats, square: bool = True) -> Floats:
    """The R of a Householder QR. Overwrites `matrix`."""
    rows, width = matrix.shape
    # Of LAPACK's QR routines, scipy lets other threads run only during this one.
    packed: Floats = dgeqrf(matrix, 64 * width, True)[0]
    if rows < width and not square:
        return np.triu(packed)
    if rows < width:
        packed = np.vstack([packed, np.zeros((width - rows, width))])
    return packed[:width] * upper_mask(width)


def _quick_factor(matrix: Floats) -> Floats:
    """The same R, three times as fast if the columns are long and far from collinear."""
    rows = len(matrix)
    # A few of the rows foretell a failure at little cost.
    is_promising = rows > _FEWEST_ROWS and _cholesky_factor(matrix[: rows // 16]) is not None
    factor = _cholesky_factor(matrix) if is_promising else None
    return upper_factor(matrix) if factor is None else factor


def _cholesky_factor(matrix: Floats) -> Floats | None:
    """Of the cross-product. None if that would lose digits that a QR keeps.

    It magnifies rounding by about the sum of the columns' variance inflation factors.
    """
    products = matrix.T.dot(matrix)  # `@` lets no other thread run while it makes a small result
    if not _are_safe(squares := products.diagonal()):
        return None
    factor, has_failed = dpotrf(products)
    inflation = squares @ np.square(dtrtri(factor)[0]).sum(axis=1) - len(factor)
    return None if has_failed or not inflation < _MOST_INFLATION else np.asarray(factor)


def _are_safe(squares: Floats) -> bool:
    """Whether sums of squares are far from underflow and overflow."""
    return bool(squares.min() > 1e-280 and squares.max() < 1e280)


def joint_factor(first: Floats | None, second: Floats) -> Floats:
    """The factor of two factors' rows together."""
    return second if first is None else upper_factor(_stacked([first, second]))


def positive_diagonal(factor: Floats) -> Floats:
    """QR leaves each row's sign to rounding. Fixing it makes the factor the same everywhere."""
    return factor * np.where(factor.diagonal() < 0, -1.0, 1.0)[:, None]


def scaled_rows(values: Floats, mass: Floats | None) -> Floats:
    return values if mass is None else (values.T * np.sqrt(mass)).T


def norms(matrix: Floats, axis: int = 0) -> Floats:
    """Euclidean lengths along an axis, which neither overflow nor underflow."""
    if matrix.size > 1_000:
        squares = np.einsum("ij,ij->j" if axis == 0 else "ij,ij->i", matrix, matrix)
        if _are_safe(squares):
            return np.asarray(np.sqrt(squares))
    found: Floats = np.hypot.reduce(matrix, axis)
    return found


def _stacked(factors: Sequence[Floats]) -> Floats:
    return np.concatenate([factor.T for factor in factors], axis=1).T


def find_integer_columns(block: Floats, centre: Floats) -> frozenset[int]:
    low, high = _LARGE_WHOLES
    if centre.dot(centre) < low * low:
        return frozenset()
    large = (place for place, value in enumerate(centre.tolist()) if low <= abs(value) < high)
    return frozenset(place for place in large if _is_whole(block[:, place]))


def _is_whole(values: Floats) -> bool:
    """Past 2^52 every float is whole. There, times are told from amounts by their narrow range."""
    size = np.abs(values).max()
    return not (values % 1).any() and bool(size < 2**52 or np.ptp(values) < size / 16)
