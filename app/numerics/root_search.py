"""Every place along one axis at which some curves cross zero, for many cases at once.

The curves are sampled closely over a range and ever more sparsely beyond it, with more samples
wherever a function inside them bends sharply. Wherever a crossing could still hide between two
samples, they are sampled again.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Mask

Curves = Callable[[Floats, Integers], Floats]
"""Takes a row of points for each of some cases. Gives values by curve, case and point, or NaN."""

_BEYOND = 2.0 ** np.r_[-5:10:0.5, 10:32:2]
_TOWARDS_ZERO = 2.0 ** -np.r_[1:10, 10:64:4]
_MOST_POINTS = 50_000
_MOST_SPLITS = 10
_BEND = 0.02
"""How far a function may stray from a straight line within one step, as a share of its spread."""
_PROBES = np.array([0, 0.141, 0.318, 0.523, 0.657, 0.854, 1])[:, None]
"""Uneven, so that no wave can keep in step with them."""
_CLOSER_LOOKS = 3
_MOST_IN_WINDOW = 3
_WINDOW = np.linspace(0, 1, 65)
_RUNGS = 2.0 ** -np.array([1, 3, 6, 9, 12, 15, 19])
_LADDER = np.concatenate([-_RUNGS, [0], _RUNGS[::-1]])
_MANY_BRACKETS = 60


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
    # A logarithm or a ratio does all its bending near zero, which may lie outside the range.
    near_zero = [] if low <= 0 <= high else max(low, high, key=abs) * _TOWARDS_ZERO
    inside, beyond = np.linspace(low, high, 65), span * _BEYOND
    return np.unique(np.concatenate([low - beyond, inside, high + beyond, near_zero]))


def refined(
    functions: Callable[[Floats], Iterable[Floats]], points: Floats, low: float, high: float
) -> Floats:
    """More points, until the functions are nearly straight between any two that are adjacent.

    This finds the waves, poles, jumps and narrow bumps. A wave never ends, so if the points run
    out, those nearest to the range from `low` to `high` are kept.
    """
    left, right, spreads = points[:-1], points[1:], None
    for _ in range(_MOST_SPLITS):
        x = left * (1 - _PROBES) + right * _PROBES
        values = np.vstack([*functions(x.ravel())]).reshape(-1, *x.shape)
        is_inside = (left >= low) & (right <= high)
        if spreads is None:
            spreads = _spread(np.where(is_inside, values, np.nan), (1, 2))[:, None]
        has_room = right - left > 1000 * np.spacing(np.abs(left))  # or rounding would bend it
        x = x[:, has_room & _is_bent(values, spreads, is_inside)]
        if not x.size:
            break
        points = np.union1d(points, x)
        if len(points) > _MOST_POINTS:
            distance = np.abs(points - (low + high) / 2)
            points = points[distance < np.partition(distance, _MOST_POINTS)[_MOST_POINTS]]
            if points[0] > low or points[-1] < high:
                break  # they no longer span the range, and more would not mend that
        is_kept = (x[1:] > points[0]) & (x[:-1] < points[-1])
        left, right = x[:-1][is_kept], x[1:][is_kept]
    return points


def _spread(values: Floats, axis: int | tuple[int, ...]) -> Floats:
    finite = np.where(np.isinf(values), np.nan, values)
    return np.asarray(np.fmax.reduce(finite, axis) - np.fmin.reduce(finite, axis))


def _is_bent(values: Floats, spreads: Floats, is_inside: Mask) -> Mask:
    """For each step, from the values by function, probe and step."""
    chord = values[:, :1] * (1 - _PROBES) + values[:, -1:] * _PROBES
    bend = np.fmax.reduce(np.abs(values - chord), 1)
    # Beyond the range, powers bend at every step. Only one that turns back can hide a crossing.
    rises = np.diff(values, axis=1)
    turns = (rises > 0).any(axis=1) & (rises < 0).any(axis=1)
    rounding = 1e-13 * np.abs(values[:, 3])
    is_bent = bend > _BEND * np.fmax(spreads, _spread(values, 1)) + rounding
    return np.asarray((is_bent & (is_inside | turns)).any(axis=0))


def crossings(curves: Curves, cases: Integers, points: Floats) -> Crossings:
    x, found = np.broadcast_to(points, (len(cases), len(points))), []
    values = curves(x, cases)
    # From here on, each row of `x` and `values` follows one curve in one case.
    curve, rows = np.divmod(np.arange(len(values) * len(cases)), len(cases))
    case, x, values = cases[rows], x[rows], values.reshape(len(rows), -1)
    for look in range(_CLOSER_LOOKS + 1):
        known, changes = np.isfinite(values), np.diff(values > 0)
        rows, left = np.nonzero(known[:, :-1] & known[:, 1:] & changes)
        ends = rows, np.array([left, left + 1])
        found.append((case[rows], curve[rows], x[ends], values[ends]))
        rows, first, last = _windows(values, known)
        if look:  # a window that is full of turns or edges shows only rounding, which has no end
            is_real = np.bincount(rows)[rows] <= _MOST_IN_WINDOW
            rows, first, last = rows[is_real], first[is_real], last[is_real]
        if not len(rows) or look == _CLOSER_LOOKS:
            break
        case, curve, start, stop = case[rows], curve[rows], x[rows, first], x[rows, last]
        x = start[:, None] + (stop - start)[:, None] * _WINDOW
        values = curves(x, case)[curve, np.arange(len(x))]
    case, curve, x, values = (np.concatenate(parts, -1) for parts in zip(*found, strict=True))

    def own_curve(points: Floats, places: Integers) -> Floats:
        return np.asarray(curves(points, case[places])[curve[places], np.arange(len(places))])

    close_x, close_values = _narrowed(own_curve, x, values)
    is_root = np.ptp(close_values, axis=0) < 1e-3 * np.ptp(values, axis=0)
    is_root |= np.ptp(close_x, axis=0) > 1e-4 * np.ptp(x, axis=0)  # no digits were left to gain
    return Crossings(case, curve, _secant(close_x, close_values), ~is_root)


def _windows(values: Floats, known: Mask) -> tuple[Integers, Integers, Integers]:
    """The row, first and last sample of each turn close to zero, and of each edge of a domain."""
    before, here, after = (values[:, start : start + values.shape[1] - 2] for start in range(3))
    size, side = np.abs(here), np.sign(here)
    fall, rise = side * before - size, side * after - size
    turns = np.nonzero((fall > 0) & (rise >= 0) & (size < fall + rise))
    edges = np.nonzero(known[:, :-1] != known[:, 1:])
    rows, first = np.concatenate([turns, edges], axis=1)
    return rows, first, first + np.repeat([2, 1], [len(turns[0]), len(edges[0])])


def _narrowed(function: Curves, x: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Narrows brackets until their secants are roots to some 12 digits, or they show a jump.

    `x` and `values` have a row for each end. `function` takes the places of some brackets as cases.
    """
    x, values, start = x.copy(), values.copy(), x[1] - x[0]
    errors = np.full(len(start), 2.0**-8)
    for _ in range(100):
        width, size = x[1] - x[0], np.abs(x).max(axis=0)
        enough = np.maximum(3e-6 * size.clip(1e-9 * start, start), 4 * np.spacing(size))
        if not len(wide := np.flatnonzero(width > enough)):
            break
        (left, right), (before, after) = x[:, wide, None], values[:, wide, None]
        # For a few brackets a call costs more than its points, so it tries a whole ladder of them.
        # For many, it tries a point on each side of the secant's root, as far as its likely error.
        steps = _LADDER if len(wide) < _MANY_BRACKETS else errors[wide, None] * [-1, 1]
        points = (_secant(x, values)[wide, None] + (right - left) * steps).clip(left, right)
        found = np.hstack([before, function(points, wide), after])
        points = np.hstack([left, points, right])
        first = ((found > 0) != (before > 0)).argmax(axis=1)
        ends = np.arange(len(wide)), np.array([first - 1, first])
        x[:, wide], values[:, wide] = points[ends], found[ends]
        # The error falls as its square, but the next guess is wider if the root was not caught.
        guess = errors[wide]
        errors[wide] = np.where(first == 2, 2 * guess**2, 4 * guess).clip(1e-6, 0.3)
    return x, values


def _secant(x: Floats, values: Floats) -> Floats:
    return np.asarray(x[0] + (x[1] - x[0]) * (values[0] / (values[0] - values[1])))
