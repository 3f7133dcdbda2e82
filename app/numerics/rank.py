"""Which columns the earlier ones determine, judged against the rounding of the inputs."""

import math
from collections.abc import Sequence

import numpy as np

from ..arrays import Floats
from .triangle import Triangle, lengths, upper_factor

EPSILON = float(np.finfo(float).eps)

INPUT_ROUNDING = 16 * EPSILON
"""Of a value, relative to its size. It covers data saved to 15 digits, as Excel and R save it."""

LEVERAGE_ONE = 1 - 1e-11
"""Whitened coordinates are good to about 13 digits. This leaves a margin above that."""


def column_noise(triangle: Triangle, spread: Floats) -> Floats:
    """For each column, the length of a change that rounding alone could have made to it."""
    if triangle.noise is not None:
        return triangle.noise
    offset = np.abs(triangle.centre)
    if triangle.whole:
        # A whole number is exact until float64 has to round it, by half a step at most.
        whole = list(triangle.whole)
        offset[whole] *= (offset[whole] >= 2**52) * (EPSILON / 2 / INPUT_ROUNDING)
    arithmetic = EPSILON * math.sqrt(min(triangle.n, 1e6))
    root_mass = abs(triangle.factor.item(0))
    noise = spread * (INPUT_ROUNDING + arithmetic) + offset * (INPUT_ROUNDING * root_mass)
    return noise if triangle.inherited is None else np.maximum(noise, triangle.inherited)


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


def independent_rows(rows: Floats, tolerance: float) -> list[int]:
    """From the top, the rows that those before do not determine, whatever the columns' units."""
    used = rows[:, rows.any(axis=0)]
    if not used.size:
        return []
    columns = (used / np.abs(used).max(axis=0)).T
    factor = upper_factor(columns.copy("F"))
    return list(independent_columns(factor, tolerance * lengths(columns), len(columns)))


def _reflect(rows: Floats, length: float) -> None:
    """A Householder reflection that gathers the first column into its first row."""
    normal = rows[:, 0] / length
    normal[0] += math.copysign(1, normal[0])
    rows -= np.outer(normal / abs(normal[0]), normal @ rows)
