"""Where functions reach a value, for many at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Integers

_RUNGS = 2.0 ** -np.array([1, 3, 6, 9, 12, 15, 19])
_LADDER = np.concatenate([-_RUNGS, [0], _RUNGS[::-1]])


def invert(
    function: Callable[[Floats], Floats],
    slope: Callable[[Floats], Floats],
    target: Floats | float,
    low: Floats,
    high: Floats,
    start: Floats,
) -> Floats:
    """Where rising functions reach a target: Newton's method, bisecting when it overshoots."""
    points = start
    for _ in range(200):
        excess = function(points) - target
        low, high = np.where(excess < 0, points, low), np.where(excess > 0, points, high)
        newton = points - excess / slope(points)
        moved = np.where((newton >= low) & (newton <= high), newton, (low + high) / 2)
        # The step just taken doubles the digits that the test sees.
        if not ((np.abs(excess) > 1e-7 * np.abs(target)) & (moved != points)).any():
            return np.where(np.isnan(excess), np.nan, np.where(moved == newton, moved, points))
        points = moved
    return points


class Brackets(NamedTuple):
    """Intervals over which functions change sign. Each array has the left and the right ends."""

    x: Floats
    values: Floats

    def secant(self) -> Floats:
        (left, right), (before, after) = self
        return np.asarray(left + (right - left) * (before / (before - after)))


def narrowed(function: Callable[[Floats, Integers], Floats], brackets: Brackets) -> Brackets:
    """Close enough for their secants to be roots to some 12 digits, or to show a jump.

    `function` takes a row of points for each of some brackets, and the places of those. A call
    costs far more than a point does, so each tries a ladder of points around the secant's root.
    """
    x, values = brackets.x.copy(), brackets.values.copy()
    start = x[1] - x[0]
    for _ in range(100):
        width, size = x[1] - x[0], np.abs(x).max(axis=0)
        enough = np.maximum(3e-6 * size.clip(1e-9 * start, start), 4 * np.spacing(size))
        if not len(open_ := np.flatnonzero(width > enough)):
            break
        own, rows = Brackets(x[:, open_], values[:, open_]), np.arange(len(open_))
        points = own.secant()[:, None] + width[open_, None] * _LADDER
        points = points.clip(own.x[0, :, None], own.x[1, :, None])
        found = np.column_stack([own.values[0], function(points, open_), own.values[1]])
        points = np.column_stack([own.x[0], points, own.x[1]])
        first = ((found > 0) != (found[:, :1] > 0)).argmax(axis=1)
        x[:, open_], values[:, open_] = (one[rows, [first - 1, first]] for one in (points, found))
    return Brackets(x, values)
