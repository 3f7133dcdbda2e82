"""Rows reduced to a small triangle, and triangles merged into one.

Let A be a block `[1 X y]`, with each column after the constant shifted by about its mean, and
each row multiplied by the root of its weight. Its QR decomposition A = QR gives an upper
triangular R with R'R = A'A, so R can stand for the rows in any least-squares problem:

    R = | r00  ~0   ~0  |     r00 is the root of the total weight, up to its sign.
        |      Rxx  rxy |     The slopes b solve Rxx b = rxy.
        |           ryy |     ryy is the norm of the residuals, up to its sign.

The shift comes before any other arithmetic, so a large offset costs no digits. The constant is
there even if the model has no intercept, because a different shift then changes only the first
row of R. That lets triangles with different centres merge: shift them alike, put one above the
other, and decompose again.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgeqrf, dpotrf, dtrtri

from ..arrays import Floats, upper_mask

EXACT_INTEGERS = 2.0**52
"""Below this size a float holds any integer with room to spare. Above it, every float is one."""

_LARGE_INTEGERS = (2.0**32, 2.0**63)
"""The sizes of timestamps, in anything from milliseconds to nanoseconds."""
_TIMESTAMP_RANGE = 1 / 16
"""The largest range that timestamps are taken to have, as a share of their size."""
_SAFE_SQUARES = (1e-280, 1e280)
"""A sum of squares between these is far from underflow and overflow."""
_LEAST_CHOLESKY_ROWS = 4_000
"""With fewer rows, Cholesky saves too little time to be worth trying."""
_MOST_INFLATION = 100
"""Cholesky magnifies rounding by about the sum of the variance inflation factors."""
_MOST_HYPOT_NUMBERS = 1_000
"""Past this size, summing squares and checking their range is quicker than `hypot`."""
_QR_WORKSPACE = 64
"""The numbers for each column that LAPACK needs to use its blocked algorithm."""


class Weighting(NamedTuple):
    """The precisions and frequencies of some rows. Each is `(n_rows,)`, or None if all are 1."""

    precision: Floats | None = None
    frequencies: Floats | None = None

    def weights(self) -> Floats | None:
        """Each row's precision times its frequency, or None if all are 1."""
        if self.precision is None:
            return self.frequencies
        if self.frequencies is None:
            return self.precision
        return self.precision * self.frequencies

    def count(self, n_rows: int) -> int:
        """The number of observations that the rows stand for."""
        return n_rows if self.frequencies is None else int(self.frequencies.sum())

    def total(self, values: Floats) -> float:
        """The sum of one value for each row, as if each row were repeated by its frequency."""
        return float(values.sum() if self.frequencies is None else self.frequencies @ values)

    def log_precision(self) -> float:
        """The sum of the logs of the observations' precisions."""
        return 0.0 if self.precision is None else self.total(np.log(self.precision))

    def equalised(self, values: Floats) -> Floats:
        """Rows or residuals times the roots of their precisions, which evens out their noise."""
        return scaled_rows(values, self.precision)


class Triangle(NamedTuple):
    """All that least squares needs of some rows."""

    r: Floats
    """`(width, width)`: R, where R'R is the weighted cross-product of the shifted columns."""
    centre: Floats
    """`(width,)`: the shift of each column. It is 0 for the constant, and else about the mean."""
    n: int
    log_precision: float = 0.0
    """The sum of the logs of the precisions, which the likelihood needs."""
    integer_columns: frozenset[int] = frozenset()
    """The columns of large integers, such as timestamps, which were saved with all their digits."""
    inherited_rounding: Floats | None = None
    """`(width,)`: the norm of the rounding that each column inherits from its inputs."""
    rounding: Floats | None = None
    """`(width,)`: the norm of all of each column's rounding, if `r` would misjudge it."""


def reduce_rows(block: Floats, weighting: Weighting) -> Triangle:
    """The triangle of a block, which has a row or more, is in Fortran order, and is overwritten."""
    weights = weighting.weights()
    sums = (block[:, 0] if weights is None else weights).dot(block)
    centre = sums / sums.item(0)
    centre[0] = 0
    integer_columns = find_integer_columns(block, centre)
    block -= centre
    return Triangle(
        r=_quickest_triangle(scaled_rows(block, weights)),
        centre=centre,
        n=weighting.count(len(block)),
        log_precision=weighting.log_precision(),
        integer_columns=integer_columns,
    )


def merge(triangles: Sequence[Triangle]) -> Triangle:
    """The triangle of all these triangles' rows together."""
    if len(triangles) == 1:
        return triangles[0]
    root_weights = np.array([triangle.r[0, 0] for triangle in triangles])
    centres = np.array([triangle.centre for triangle in triangles])
    weight_shares = (root_weights / math.hypot(*root_weights)) ** 2
    centre = centres[0] + weight_shares @ (centres - centres[0])
    rows = join_rows([triangle.r for triangle in triangles])
    # Moving to the common centre changes only the first row of each triangle.
    rows[:: len(centre)] += root_weights[:, None] * (centres - centre)
    inherited = [
        triangle.inherited_rounding
        for triangle in triangles
        if triangle.inherited_rounding is not None
    ]
    integer_columns = [triangle.integer_columns for triangle in triangles]
    return Triangle(
        r=qr_triangle(rows),
        centre=centre,
        n=sum(triangle.n for triangle in triangles),
        log_precision=math.fsum(triangle.log_precision for triangle in triangles),
        integer_columns=frozenset.intersection(*integer_columns),
        inherited_rounding=norms(np.array(inherited)) if inherited else None,
    )


def select_columns(triangle: Triangle, columns: Sequence[int]) -> Triangle:
    """The triangle of some of the columns, of which the constant must be the first."""
    integer_columns = [new for new, old in enumerate(columns) if old in triangle.integer_columns]
    return Triangle(
        r=qr_triangle(triangle.r[:, columns]),
        centre=triangle.centre[list(columns)],
        n=triangle.n,
        log_precision=triangle.log_precision,
        integer_columns=frozenset(integer_columns),
    )


def qr_triangle(matrix: Floats, *, square: bool = True) -> Floats:
    """The R of a Householder QR. Overwrites `matrix`.

    A matrix with fewer rows than columns gets rows of zeros to make R square, unless told not to.
    """
    n_rows, width = matrix.shape
    # Of LAPACK's QR routines, scipy lets other threads run only during this one.
    packed: Floats = dgeqrf(matrix, _QR_WORKSPACE * width, overwrite_a=True)[0]
    if n_rows < width and not square:
        return np.triu(packed)
    if n_rows < width:
        packed = np.vstack([packed, np.zeros((width - n_rows, width))])
    return packed[:width] * upper_mask(width)


def joint_triangle(first: Floats | None, second: Floats) -> Floats:
    """The R of the rows of two upper triangular matrices together. None has no rows."""
    return second if first is None else qr_triangle(join_rows([first, second]))


def positive_diagonal(r: Floats) -> Floats:
    """R with no negative pivot. QR leaves each row's sign to rounding, which varies by machine."""
    return r * np.where(r.diagonal() < 0, -1.0, 1.0)[:, None]


def join_rows(matrices: Sequence[Floats]) -> Floats:
    """Matrices one above another, as by `np.vstack`, but keeping the Fortran order of LAPACK."""
    return np.concatenate([matrix.T for matrix in matrices], axis=1).T


def scaled_rows(values: Floats, weights: Floats | None) -> Floats:
    """Each row, or each entry of a vector, times the root of its weight."""
    return values if weights is None else (values.T * np.sqrt(weights)).T


def norms(matrix: Floats, axis: int = 0) -> Floats:
    """The norm of each column, or with `axis=1` of each row, without overflow or underflow."""
    if matrix.size > _MOST_HYPOT_NUMBERS:
        squares = np.einsum("ij,ij->j" if axis == 0 else "ij,ij->i", matrix, matrix)
        if _are_safe(squares):
            return np.asarray(np.sqrt(squares))
    safe_norms: Floats = np.hypot.reduce(matrix, axis)
    return safe_norms


def find_integer_columns(block: Floats, typical_row: Floats) -> frozenset[int]:
    """The columns of large integers. Only those that are large in `typical_row` are read."""
    least, most = _LARGE_INTEGERS
    if typical_row.dot(typical_row) < least * least:
        return frozenset()
    sizes = np.abs(typical_row)
    large_columns = np.flatnonzero((least <= sizes) & (sizes < most)).tolist()
    return frozenset(column for column in large_columns if _are_integers(block[:, column]))


def _are_integers(values: Floats) -> bool:
    if (values % 1).any():
        return False
    # Where every float is an integer, timestamps are told from amounts by their narrow range.
    size = np.abs(values).max()
    return bool(size < EXACT_INTEGERS or np.ptp(values) < _TIMESTAMP_RANGE * size)


def _quickest_triangle(matrix: Floats) -> Floats:
    """R by Cholesky, which is three times as fast, if that loses no digits, and otherwise by QR."""
    n_rows = len(matrix)
    # A sixteenth of the rows foretells a failure at little cost.
    if n_rows > _LEAST_CHOLESKY_ROWS and _cholesky_triangle(matrix[: n_rows // 16]) is not None:
        r = _cholesky_triangle(matrix)
        if r is not None:
            return r
    return qr_triangle(matrix)


def _cholesky_triangle(matrix: Floats) -> Floats | None:
    """R from the matrix's cross-product, or None if the columns are too near to collinear."""
    products = matrix.T.dot(matrix)  # `@` lets no other thread run while it makes a small result
    squares = products.diagonal()
    if not _are_safe(squares):
        return None
    r, has_failed = dpotrf(products)
    inverse_diagonal = np.square(dtrtri(r)[0]).sum(axis=1)
    excess_inflation = squares @ inverse_diagonal - len(r)
    return np.asarray(r) if not has_failed and excess_inflation < _MOST_INFLATION else None


def _are_safe(squares: Floats) -> bool:
    least, most = _SAFE_SQUARES
    return bool(squares.min() > least and squares.max() < most)
