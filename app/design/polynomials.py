"""Orthogonal polynomials by the three-term recurrence. center() and scale() are its first steps.

What is learned is one tuple: the count, the mean, and then for each degree from 0 the
polynomial's root mean square and the mean of x under its square (Stieltjes' procedure).
"""

import math

import numpy as np

from ..arrays import Floats

Constants = tuple[float, ...]


def constants_needed(function: str, degree: int) -> int:
    return 4 if function == "center" else 4 + 2 * degree


def next_sums(values: Floats, frequencies: Floats | None, known: Constants) -> Floats:
    """The sums over some rows that give the next two constants."""
    counts = np.ones(len(values)) if frequencies is None else frequencies
    if not known:
        return np.array([counts.sum(), counts @ values])
    shifted = values - known[1]
    squares = counts * _polynomials(shifted, known)[-1] ** 2
    return np.array([squares.sum(), squares @ shifted])


def extended(known: Constants, sums: Floats) -> Constants:
    total, moment = sums.tolist()
    mean = moment / total if total else math.nan
    return (*known, math.sqrt(total / known[0]) if known else total, mean)


def has_collapsed(known: Constants) -> bool:
    """Whether the last polynomial is zero on the data, which has too few distinct values."""
    if len(known) < 6:
        return False
    floor = 1e-15 * abs(known[1]) + (1e-10 * known[4] if len(known) > 6 else 0)
    return not known[-2] > floor


def centred(values: Floats, known: Constants) -> Floats:
    return values - known[1] - known[3]


def standardised(values: Floats, known: Constants) -> Floats:
    return centred(values, known) / deviation(known)


def deviation(known: Constants) -> float:
    return known[4] * math.sqrt(known[0] / (known[0] - 1))


def orthogonal(values: Floats, known: Constants) -> Floats:
    """One row per degree from 1, each of unit length over the fitted rows, as R's poly()."""
    *lower, last = _polynomials(values - known[1], known[:-2])
    return _by_degree([*lower[1:], last / known[-2]]) / math.sqrt(known[0])


def raw(values: Floats, degree: int) -> Floats:
    return _by_degree([values**power for power in range(1, degree + 1)])


def _by_degree(columns: list[Floats]) -> Floats:
    """Degree 1 is a plain column, which may stand inside other functions."""
    return np.array(columns) if len(columns) > 1 else columns[0]


def _polynomials(shifted: Floats, known: Constants) -> list[Floats]:
    """Those that the constants define, normalised, and then the next one, not yet normalised."""
    found = [np.ones_like(shifted)]
    for size, middle in zip(known[2::2], known[3::2], strict=True):
        found[-1] = found[-1] / size
        below = found[-2] if len(found) > 1 else 0
        found.append((shifted - middle) * found[-1] - size * below)
    return found
