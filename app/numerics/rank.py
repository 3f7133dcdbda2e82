"""Which columns the earlier ones determine, judged against the rounding of the inputs."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.linalg.lapack import dtpqrt

from ..arrays import Floats
from .triangle import Triangle, norms, upper_factor

EPSILON = float(np.finfo(float).eps)

INPUT_ROUNDING = 16 * EPSILON
"""Of a value, relative to its size. It covers data saved to 15 digits, as Excel and R save it."""

LEVERAGE_ONE = 1 - 1e-11
"""Whitened coordinates are good to about 13 digits. This leaves a margin above that."""


def column_rounding(triangle: Triangle, spread: Floats) -> Floats:
    """For each column, the length of a change that rounding alone could have made to it."""
    if triangle.rounding is not None:
        return triangle.rounding
    offset = np.abs(triangle.centre)
    if triangle.integer_columns:
        # A whole number is exact until float64 has to round it, by half a step at most.
        whole = list(triangle.integer_columns)
        offset[whole] *= (offset[whole] >= 2**52) * (EPSILON / 2 / INPUT_ROUNDING)
    root_mass = abs(triangle.r.item(0))
    noise = spread * spread_rounding(triangle.n) + offset * (INPUT_ROUNDING * root_mass)
    return (
        noise
        if triangle.inherited_rounding is None
        else np.maximum(noise, triangle.inherited_rounding)
    )


def spread_rounding(n: Floats | float) -> Floats | float:
    """The share of a column's spread that its inputs and the arithmetic on n rows may be off by."""
    return INPUT_ROUNDING + EPSILON * np.sqrt(np.minimum(n, 1e6))


def independent_columns(matrix: Floats, noise: Floats, most: int) -> Sequence[int]:
    """From left to right, the columns of which the kept ones leave more than noise.

    If a column is a combination of earlier ones, it inherits their noise in the same proportions.
    `matrix` is triangular, or has one row more at its top, and is overwritten.
    """
    rows, width = matrix.shape
    kept: list[int] = []
    inverse = np.zeros((width, width))
    for column in range(width):
        rank = len(kept)
        below = matrix[rank : column + 1 + rows - width, column:]
        leftover = math.hypot(*below[:, 0].tolist())
        combination = inverse[:rank, :rank] @ matrix[:rank, column]
        if rank == most or not leftover > noise[column] + noise[kept] @ np.abs(combination):
            continue
        if len(below) > 1:
            _reflect(below, leftover)
        inverse[: rank + 1, rank] = np.append(-combination, 1) / below[0, 0]
        kept.append(column)
    return kept


def without_spare_rows(triangle: Triangle, places: Iterable[int], noise: Floats) -> Floats:
    """The same factor, with zeros after the pivot of each of these columns that is dependent.

    A QR has nothing to reflect at such a column, and leaves a row of the data in its place.
    """
    factor = triangle.r.copy("F")
    # Only the arithmetic's own rounding is dropped, and not what the columns' offsets add to it.
    unshifted = Triangle(factor, np.zeros(len(factor)), triangle.n)
    tolerance = np.minimum(noise, column_rounding(unshifted, norms(factor)))
    for place in places:
        later = slice(place + 1, None)
        rest, row = factor[later, later], factor[None, place, later]
        if abs(factor[place, place]) <= tolerance[place] and row.any():
            rest[:] = dtpqrt(0, min(len(rest), 16), rest, row)[0]  # the QR of both together
            row[:] = 0
    return factor


def independent_rows(rows: Floats, tolerance: float) -> list[int]:
    """From the top, the rows that those before do not determine, whatever the columns' units."""
    used = rows[:, rows.any(axis=0)]
    if not used.size:
        return []
    columns = (used / np.abs(used).max(axis=0)).T
    factor = upper_factor(columns.copy("F"))
    return list(independent_columns(factor, tolerance * norms(columns), len(columns)))


def _reflect(rows: Floats, length: float) -> None:
    """A Householder reflection that gathers the first column into its first row."""
    normal = rows[:, 0] / length
    normal[0] += math.copysign(1, normal[0])
    rows -= np.outer(normal / abs(normal[0]), normal @ rows)
