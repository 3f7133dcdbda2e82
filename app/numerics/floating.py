"""Floating-point arithmetic: how the engine treats overflow, and sums that keep extra digits.

An extended number is a pair of floats, `high` and `low`, whose sum has about twice the digits of
either. It is made by error-free transformations: ordinary operations, arranged so that what one
of them rounds off is recovered exactly by the next.
"""

import math
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import numpy as np

from ..arrays import Floats
from ..errors import OutOfRange, Problem

Arguments = TypeVarTuple("Arguments")
T = TypeVar("T")

Extended = tuple[Floats, Floats]
"""Values rounded to float64, and what the rounding left out."""

EPSILON = float(np.finfo(float).eps)

TINY = 1e-300
"""A positive number near the smallest, to stand for a zero that would be divided by."""

_SIGNIFICANT_BITS = 53


@np.errstate(all="ignore")  # NaN stands for a value that does not exist, so it needs no warning
def compute(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """The function's result, or a refusal if it overflows. Every call of the engine uses this."""
    try:
        return function(*arguments)
    except (ArithmeticError, np.linalg.LinAlgError) as error:
        what = error.subject if isinstance(error, OutOfRange) else "The numbers"
        detail = f"{what} are too large or too small for 64 bits. Bring their units closer to 1."
        raise Problem("out_of_range", detail) from None


def two_sum(first: Floats, second: Floats) -> Extended:
    """The exact sum, by Knuth's method."""
    total = first + second
    second_in_total = total - first
    first_in_total = total - second_in_total
    return total, (first - first_in_total) + (second - second_in_total)


def split_in_halves(values: Floats) -> Extended:
    """Each value as the sum of two numbers of 26 bits, whose products are exact (Veltkamp)."""
    scaled = values * (2**27 + 1)
    head = scaled - (scaled - values)
    return head, values - head


def precise_power(values: Floats, exponent: int) -> Extended:
    """A positive whole power, by Dekker's exact products."""
    high, low = values, np.zeros_like(values)
    head, tail = split_in_halves(values)
    for _ in range(exponent - 1):
        high_head, high_tail = split_in_halves(high)
        high = high * values
        error = (high_head * head - high) + high_head * tail + high_tail * head + high_tail * tail
        low = low * values + error
    return high, low


def precise_product(left: Floats, right: Floats) -> Extended:
    """`left @ right` to about twice the usual digits, at the cost of a few ordinary products.

    Both matrices are cut into slices of so few bits that BLAS sums the products of the leading
    slices without any rounding (Ozaki, Ogita, Oishi and Rump).
    """
    # Scaling by powers of two changes no digit. First it balances the terms of each sum.
    mantissas, inner_exponents = np.frexp(np.abs(left).max(axis=0))
    left = np.ldexp(left, -inner_exponents)
    # A row that meets only zeros is cleared, or its size would decide how the others are sliced.
    right = np.ldexp(right * (mantissas != 0)[:, None], inner_exponents[:, None])
    # Then it brings each row of `left` and each column of `right` just below 1.
    row_exponents = np.frexp(np.abs(left).max(axis=1, keepdims=True))[1]
    column_exponents = np.frexp(np.abs(right).max(axis=0))[1]
    left, right = np.ldexp(left, -row_exponents), np.ldexp(right, -column_exponents)

    carry_bits = math.ceil(math.log2(len(right) + 1))
    bits = (_SIGNIFICANT_BITS - carry_bits) // 2
    left_1, left_2, left_rest = _slices(left, bits)
    right_1, right_2, right_rest = _slices(right, bits)
    high, low = two_sum(left_1 @ right_1, left_1 @ right_2)
    high, error = two_sum(high, left_2 @ right_1)
    low += error + left_1 @ right_rest + left_2 @ (right_2 + right_rest) + left_rest @ right
    high, low = two_sum(high, low)
    exponents = row_exponents + column_exponents
    return np.ldexp(high, exponents), np.ldexp(low, exponents)


def _slices(matrix: Floats, bits: int) -> tuple[Floats, Floats, Floats]:
    """A matrix of entries below 1 as a sum: multiples of 2^-bits, of 2^-2bits, and the rest."""
    # Adding a large number and subtracting it again rounds to a multiple of that number's last bit.
    coarse = 1.5 * 2.0 ** (_SIGNIFICANT_BITS - 1 - bits)
    fine = coarse / 2.0**bits
    first = (matrix + coarse) - coarse
    rest = matrix - first
    second = (rest + fine) - fine
    rest -= second
    return first, second, rest
