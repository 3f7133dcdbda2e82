"""Matrix products to about twice the working precision, at the speed of a few ordinary ones.

Both matrices are cut into slices so narrow that BLAS sums their products without rounding
(Ozaki, Ogita, Oishi and Rump's error-free transformation).
"""

import math

import numpy as np

from ..arrays import Floats

Pair = tuple[Floats, Floats]
"""A value rounded to float64, and what the rounding left out."""


def precise_product(left: Floats, right: Floats) -> Pair:
    # Powers of two balance the units of the terms in each sum, and change no digit.
    sizes, inner = np.frexp(np.abs(left).max(axis=0))
    left, right = np.ldexp(left, -inner), np.ldexp(right * (sizes != 0)[:, None], inner[:, None])
    by_row = np.frexp(np.abs(left).max(axis=1, keepdims=True))[1]
    by_column = np.frexp(np.abs(right).max(axis=0))[1]
    left, right, outer = np.ldexp(left, -by_row), np.ldexp(right, -by_column), by_row + by_column
    bits = (53 - math.ceil(math.log2(len(right) + 1))) // 2
    left_1, left_2, left_rest = _slices(left, bits)
    right_1, right_2, right_rest = _slices(right, bits)
    high, low = two_sum(left_1 @ right_1, left_1 @ right_2)
    high, lower = two_sum(high, left_2 @ right_1)
    low += lower + left_1 @ right_rest + left_2 @ (right_2 + right_rest) + left_rest @ right
    high, low = two_sum(high, low)
    return np.ldexp(high, outer), np.ldexp(low, outer)


def two_sum(first: Floats, second: Floats) -> Pair:
    """Knuth's exact sum."""
    total = first + second
    part = total - first
    return total, (first - (total - part)) + (second - part)


def _slices(matrix: Floats, bits: int) -> tuple[Floats, Floats, Floats]:
    """Entries below 1 as multiples of 2^-bits, multiples of 2^-2bits, and the rest."""
    coarse, fine = 1.5 * 2.0 ** (52 - bits), 1.5 * 2.0 ** (52 - 2 * bits)
    first = (matrix + coarse) - coarse
    rest = matrix - first
    second = (rest + fine) - fine
    rest -= second
    return first, second, rest
