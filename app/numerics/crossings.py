"""Every place along one axis at which some curves cross zero, for many cases at once.

The curves are sampled closely over a range and ever more sparsely beyond it. Wherever a crossing
could hide between samples, they are sampled again.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Mask
from .roots import Brackets, narrowed

Curves = Callable[[Floats, Integers], Floats]
"""Takes a row of points for each of some cases. Gives values by curve, case and point, or NaN."""

_BEYOND = 2.0 ** np.r_[-5:4:0.5, 4:10, 10:32:2]
_TOWARDS_ZERO = 2.0 ** -np.r_[1:10, 10:64:4]
_CLOSER_LOOKS = 3
_WINDOW = np.linspace(0, 1, 65)


class Crossings(NamedTuple):
    case: Integers
    curve: Integers
    x: Floats
    is_jump: Mask
    """Whether the curve only steps over zero, or has a pole there."""


def sample_points(low: float, high: float, is_curved: bool) -> Floats:
    span = high - low or abs(high) or 1
    if not is_curved:  # a band around a line is a hyperbola, which holds no surprise
        beyond = span * _BEYOND[::2]
        return np.concatenate([low - beyond[::-1], np.linspace(low, high, 9), high + beyond])
    # A logarithm or a ratio does all its bending near zero.
    near_zero = np.outer([end for end in (min(low, 0), max(high, 0)) if end], _TOWARDS_ZERO).ravel()
    inside = np.linspace(low, high, 129)
    return np.unique(
        np.concatenate([low - span * _BEYOND, inside, high + span * _BEYOND, near_zero])
    )


def crossings(curves: Curves, cases: Integers, points: Floats) -> Crossings:
    x, found = np.broadcast_to(points, (len(cases), len(points))), []
    values = curves(x, cases)
    # From here on, each row of `x` and `values` follows one curve in one case.
    curve, rows = np.divmod(np.arange(len(values) * len(cases)), len(cases))
    case, x, values = cases[rows], x[rows], values.reshape(len(rows), -1)
    for look in range(_CLOSER_LOOKS + 1):
        known, is_above = np.isfinite(values), values > 0
        rows, left = np.nonzero(
            known[:, :-1] & known[:, 1:] & (is_above[:, :-1] != is_above[:, 1:])
        )
        ends = rows, np.array([left, left + 1])
        found.append((case[rows], curve[rows], x[ends], values[ends]))
        rows, first, last = _windows(values, known)
        if not len(rows) or look == _CLOSER_LOOKS:
            break
        case, curve, start, stop = case[rows], curve[rows], x[rows, first], x[rows, last]
        x = start[:, None] + (stop - start)[:, None] * _WINDOW
        values = curves(x, case)[curve, np.arange(len(x))]
    case, curve, x, values = (np.concatenate(parts, -1) for parts in zip(*found, strict=True))

    def own_curve(points: Floats, places: Integers) -> Floats:
        return np.asarray(curves(points, case[places])[curve[places], np.arange(len(places))])

    close = narrowed(own_curve, Brackets(x, values))
    is_root = np.ptp(close.values, axis=0) < 1e-3 * np.ptp(values, axis=0)
    is_root |= np.ptp(close.x, axis=0) > 1e-4 * np.ptp(x, axis=0)  # no digits were left to gain
    return Crossings(case, curve, close.secant(), ~is_root)


def _windows(values: Floats, known: Mask) -> tuple[Integers, Integers, Integers]:
    """The row, first and last sample of each turn close to zero, and of each edge of a domain."""
    before, here, after = (values[:, start : start + values.shape[1] - 2] for start in range(3))
    size, side = np.abs(here), np.sign(here)
    fall, rise = side * before - size, side * after - size
    turns = np.nonzero((fall > 0) & (rise >= 0) & (size < fall + rise))
    edges = np.nonzero(known[:, :-1] != known[:, 1:])
    rows, first = np.concatenate([turns, edges], axis=1)
    return rows, first, first + np.repeat([2, 1], [len(turns[0]), len(edges[0])])
