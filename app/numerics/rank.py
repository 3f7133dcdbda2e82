"""Which design columns are aliased, judged against the rounding of the data.

No one tolerance suits all columns: a timestamp has fewer digits to spare than a dummy. So each
column gets its own rounding, the norm of a change that rounding alone could have made to it.
The columns are then taken from left to right. If the kept ones explain a column x best with
coefficients b, then x is aliased unless its residual's norm exceeds

    rounding(x) + sum over the kept columns j of |b_j| rounding(x_j).
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.linalg.lapack import dtpqrt

from ..arrays import Floats
from .floating import EPSILON
from .triangle import EXACT_INTEGERS, Triangle, norms, qr_triangle

INPUT_ROUNDING = 16 * EPSILON
"""A value's rounding as a share of its size. It covers the 15 digits that Excel and R save."""

LEVERAGE_ONE = 1 - 1e-11
"""A higher leverage counts as 1, since whitened coordinates are good to only about 13 digits."""

_MOST_SUMMED_ROWS = 1e6
"""Rounding grows as the root of the rows in one sum, and more than these are summed in blocks."""
_LAPACK_BLOCK = 16
"""The columns that LAPACK's `dtpqrt` takes at a time."""


def column_rounding(triangle: Triangle, centred_norms: Floats) -> Floats:
    """The norm of a change that rounding alone could have made to each column, `(width,)`."""
    if triangle.rounding is not None:
        return triangle.rounding
    offsets = np.abs(triangle.centre)
    if triangle.integer_columns:
        # An integer is exact until float64 has to round it, by half of its last bit at most.
        columns = list(triangle.integer_columns)
        is_exact = offsets[columns] < EXACT_INTEGERS
        offsets[columns] *= np.where(is_exact, 0, EPSILON / 2 / INPUT_ROUNDING)
    root_weight = abs(triangle.r.item(0))
    offset_rounding = offsets * (INPUT_ROUNDING * root_weight)
    rounding = centred_norms * relative_rounding(triangle.n) + offset_rounding
    if triangle.inherited_rounding is None:
        return rounding
    return np.maximum(rounding, triangle.inherited_rounding)


def relative_rounding(n: Floats | float) -> Floats | float:
    """The rounding of a centred column of n rows, saved and then summed, as a share of its norm."""
    return INPUT_ROUNDING + EPSILON * np.sqrt(np.minimum(n, _MOST_SUMMED_ROWS))


def independent_columns(matrix: Floats, rounding: Floats, max_rank: int) -> Sequence[int]:
    """The indices of the columns that are not aliased, by the rule at the top of this file.

    `matrix` is upper triangular, or has one more row above such a triangle, and is overwritten.
    """
    n_rows, width = matrix.shape
    extra_rows = n_rows - width
    kept: list[int] = []
    kept_inverse = np.zeros((width, width))  # the inverse of the kept columns' triangle
    for column in range(width):
        rank = len(kept)
        unexplained = matrix[rank : column + 1 + extra_rows, column:]
        residual_norm = math.hypot(*unexplained[:, 0].tolist())
        coefficients = kept_inverse[:rank, :rank] @ matrix[:rank, column]
        tolerance = rounding[column] + rounding[kept] @ np.abs(coefficients)
        if rank < max_rank and residual_norm > tolerance:
            if len(unexplained) > 1:
                _reflect(unexplained, residual_norm)
            kept_inverse[: rank + 1, rank] = np.append(-coefficients, 1) / unexplained[0, 0]
            kept.append(column)
    return kept


def independent_rows(rows: Floats, tolerance: float) -> list[int]:
    """The indices of the rows that those above do not determine, whatever the columns' units."""
    nonzero = rows[:, rows.any(axis=0)]
    if not nonzero.size:
        return []
    transposed = (nonzero / np.abs(nonzero).max(axis=0)).T
    r = qr_triangle(transposed.copy("F"))
    return list(independent_columns(r, tolerance * norms(transposed), max_rank=len(transposed)))


def without_spare_rows(triangle: Triangle, columns: Iterable[int], rounding: Floats) -> Floats:
    """An R with the same cross-product as the triangle's, which shows no row of the data.

    At a dependent column a QR has nothing to reflect, so it leaves a row of the data in R. For each
    of `columns` that is dependent, that row is merged into the rows below it and then cleared.
    """
    r = triangle.r.copy("F")
    # Only the arithmetic's own rounding is dropped, and not what the columns' offsets add to it.
    without_offsets = Triangle(r, np.zeros(len(r)), triangle.n)
    tolerances = np.minimum(rounding, column_rounding(without_offsets, norms(r)))
    for column in columns:
        later = slice(column + 1, None)
        below, spare_row = r[later, later], r[None, column, later]
        if abs(r[column, column]) <= tolerances[column] and spare_row.any():
            # This is the R of a triangle and further rows together.
            below[:] = dtpqrt(0, min(len(below), _LAPACK_BLOCK), below, spare_row)[0]
            spare_row[:] = 0
    return r


def _reflect(rows: Floats, first_column_norm: float) -> None:
    """Applies the Householder reflection that clears the first column below its first entry."""
    normal = rows[:, 0] / first_column_norm
    normal[0] += math.copysign(1, normal[0])
    rows -= np.outer(normal / abs(normal[0]), normal @ rows)
