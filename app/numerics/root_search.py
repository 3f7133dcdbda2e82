"""Every x at which some curves cross zero, for many cases at once.

The curves are evaluated on a grid that is dense over the fitted range and sparse beyond it. A
change of sign between two neighbours brackets a crossing, and the bracket is narrowed until it
holds a root or shows a jump. Two crossings between the same neighbours would hide each other, so
the grid is made finer where a function of the formula bends, and where a curve turns close to zero.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Mask

Curves = Callable[[Floats, Integers], Floats]
"""Takes x, `(n, n_points)`, and the case of each row. Gives `(n_curves, n, n_points)`, or NaN."""

_BEYOND = 2.0 ** np.r_[-5:10:0.5, 10:32:2]
"""The grid's distances from the fitted range, as multiples of its length."""
_TOWARDS_ZERO = 2.0 ** -np.r_[1:10, 10:64:4]
_SUBGRID = np.linspace(0, 1, 65)
_MOST_POINTS = 50_000
_MOST_SPLITS = 10
_PROBES = np.array([0, 0.141, 0.318, 0.523, 0.657, 0.854, 1])[:, None]
"""Where a cell of the grid is split. They are uneven, so that no wave keeps in step with them."""
_MOST_BEND = 0.02
"""How far a function may stray from a straight line within a cell, as a share of its spread."""
_FEWEST_FLOATS = 1000
"""A cell that holds fewer floats is not split, since rounding alone would bend it."""
_ROUNDING = 1e-13
_MOST_ZOOMS = 3
_MOST_SUSPECTS = 3
"""A subgrid with more turns or gaps than this shows only rounding, which no zoom would resolve."""
_ENDS = np.arange(2)
_MOST_ROUNDS = 100
_MANY_BRACKETS = 60
_FIRST_ERROR, _ERROR_RANGE = 2.0**-8, (1e-6, 0.3)
"""Guesses at how far a secant misses the root, as a share of the bracket's width."""
_OFFSETS = 2.0 ** -np.array([1, 3, 6, 9, 12, 15, 19])
_AROUND_SECANT = np.concatenate([-_OFFSETS, [0], _OFFSETS[::-1]])
_NARROW = 3e-6
"""The secant of a bracket that has shrunk by this much is a root to about 12 digits."""


class Roots(NamedTuple):
    """The crossings of zero, in no order. Every array is `(n_crossings,)`."""

    case: Integers
    curve: Integers
    x: Floats
    is_jump: Mask
    """Whether the curve only steps over zero, or has a pole there."""


class _Sampled(NamedTuple):
    """Each row follows one curve of one case. `x` and `values` are `(n, n_points)`."""

    case: Integers
    curve: Integers
    x: Floats
    values: Floats


def sample_points(low: float, high: float, is_curved: bool) -> Floats:
    """The grid for a predictor that was fitted from `low` to `high`."""
    span = high - low or abs(high) or 1
    if not is_curved:  # The band around a line is a hyperbola, so a few points are enough.
        beyond = span * _BEYOND[::2]
        return np.concatenate([low - beyond[::-1], np.linspace(low, high, 9), high + beyond])
    # A logarithm or a ratio does all its bending near zero, which may lie outside the range.
    near_zero = [] if low <= 0 <= high else max(low, high, key=abs) * _TOWARDS_ZERO
    inside, beyond = np.linspace(low, high, len(_SUBGRID)), span * _BEYOND
    return np.unique(np.concatenate([low - beyond, inside, high + beyond, near_zero]))


def refined(
    functions: Callable[[Floats], Iterable[Floats]], points: Floats, low: float, high: float
) -> Floats:
    """The grid, with its cells split until the functions are nearly straight in each.

    A periodic function would need points without end. If there are too many, those nearest to the
    range from `low` to `high` are kept, and they may then no longer span it.
    """
    left, right, spreads = points[:-1], points[1:], None
    for _ in range(_MOST_SPLITS):
        x = left * (1 - _PROBES) + right * _PROBES
        values = np.vstack([*functions(x.ravel())]).reshape(-1, *x.shape)
        is_inside = (left >= low) & (right <= high)
        if spreads is None:
            spreads = _spread(np.where(is_inside, values, np.nan), axis=(1, 2))[:, None]
        has_room = right - left > _FEWEST_FLOATS * np.spacing(np.abs(left))
        x = x[:, has_room & _is_bent(values, spreads, is_inside)]
        if not x.size:
            break
        points = np.union1d(points, x)
        if len(points) > _MOST_POINTS:
            distance = np.abs(points - (low + high) / 2)
            points = points[distance < np.partition(distance, _MOST_POINTS)[_MOST_POINTS]]
            if points[0] > low or points[-1] < high:
                break
        is_kept = (x[1:] > points[0]) & (x[:-1] < points[-1])
        left, right = x[:-1][is_kept], x[1:][is_kept]
    return points


def _spread(values: Floats, axis: int | tuple[int, ...]) -> Floats:
    """The greatest finite value less the least."""
    finite = np.where(np.isinf(values), np.nan, values)
    return np.asarray(np.fmax.reduce(finite, axis) - np.fmin.reduce(finite, axis))


def _is_bent(values: Floats, spreads: Floats, is_inside: Mask) -> Mask:
    """Whether any function bends in each cell. `values` is `(n_functions, n_probes, n_cells)`."""
    chord = values[:, :1] * (1 - _PROBES) + values[:, -1:] * _PROBES
    bend = np.fmax.reduce(np.abs(values - chord), 1)
    rounding = _ROUNDING * np.abs(values[:, len(_PROBES) // 2])
    is_bent = bend > _MOST_BEND * np.fmax(spreads, _spread(values, axis=1)) + rounding
    # Beyond the range, a power bends in every cell. Only one that turns back can hide a crossing.
    rises = np.diff(values, axis=1)
    turns_back = (rises > 0).any(axis=1) & (rises < 0).any(axis=1)
    return np.asarray((is_bent & (is_inside | turns_back)).any(axis=0))


def crossings(curves: Curves, cases: Integers, points: Floats) -> Roots:
    """Every crossing of each curve in each case, between the first of `points` and the last."""
    wide = _all_brackets(curves, cases, points)
    narrow = _narrowed(curves, wide)
    # At a root the values shrink with the bracket. If it could hardly shrink, it counts as a root.
    is_root = _width(narrow.values) < 1e-3 * _width(wide.values)
    is_root |= _width(narrow.x) > 1e-4 * _width(wide.x)
    x = _secant(narrow.x, narrow.values)
    return Roots(case=wide.case, curve=wide.curve, x=x, is_jump=~is_root)


def _all_brackets(curves: Curves, cases: Integers, points: Floats) -> _Sampled:
    """The changes of sign on the grid, and on finer grids wherever one could hide."""
    x = np.broadcast_to(points, (len(cases), len(points)))
    values = curves(x, cases)
    curve, rows = np.divmod(np.arange(len(values) * len(cases)), len(cases))
    values = values.reshape(len(rows), -1)
    samples = _Sampled(case=cases[rows], curve=curve, x=x[rows], values=values)
    by_zoom = [_brackets(samples)]
    for zoom in range(_MOST_ZOOMS):
        rows, x = _subgrids(samples, is_zoomed=zoom > 0)
        if not len(rows):
            break
        case, curve = samples.case[rows], samples.curve[rows]
        samples = _Sampled(case=case, curve=curve, x=x, values=_evaluate(curves, x, case, curve))
        by_zoom.append(_brackets(samples))
    return _Sampled(*map(np.concatenate, zip(*by_zoom, strict=True)))


def _evaluate(curves: Curves, x: Floats, case: Integers, curve: Integers) -> Floats:
    return np.asarray(curves(x, case)[curve, np.arange(len(x))])


def _brackets(samples: _Sampled) -> _Sampled:
    """A row of two points for each change of sign."""
    is_finite, changes_sign = np.isfinite(samples.values), np.diff(samples.values > 0)
    rows, left = np.nonzero(is_finite[:, :-1] & is_finite[:, 1:] & changes_sign)
    ends = rows[:, None], left[:, None] + _ENDS
    case, curve = samples.case[rows], samples.curve[rows]
    return _Sampled(case=case, curve=curve, x=samples.x[ends], values=samples.values[ends])


def _subgrids(samples: _Sampled, *, is_zoomed: bool) -> tuple[Integers, Floats]:
    """The row of each turn close to zero or edge of a curve's domain, and a finer grid over it."""
    turn_rows, before_turn = _turns_near_zero(samples.values)
    is_finite = np.isfinite(samples.values)
    edge_rows, before_edge = np.nonzero(is_finite[:, :-1] != is_finite[:, 1:])
    rows = np.concatenate([turn_rows, edge_rows])
    start = samples.x[rows, np.concatenate([before_turn, before_edge])]
    stop = samples.x[rows, np.concatenate([before_turn + 2, before_edge + 1])]
    if is_zoomed:
        is_real = np.bincount(rows)[rows] <= _MOST_SUSPECTS
        rows, start, stop = rows[is_real], start[is_real], stop[is_real]
    return rows, start[:, None] + (stop - start)[:, None] * _SUBGRID


def _turns_near_zero(values: Floats) -> tuple[Integers, Integers]:
    """The row and first index of each three values that turn away so near zero as to hide it."""
    falls, rises = values[:, 1:] < values[:, :-1], values[:, 1:] > values[:, :-1]
    rows, first = np.nonzero((falls[:, :-1] & ~falls[:, 1:]) | (rises[:, :-1] & ~rises[:, 1:]))
    middle = values[rows, first + 1]
    size, sign = np.abs(middle), np.sign(middle)
    approach, retreat = sign * values[rows, first] - size, sign * values[rows, first + 2] - size
    is_near = (approach > 0) & (retreat >= 0) & (size < approach + retreat)
    return rows[is_near], first[is_near]


def _narrowed(curves: Curves, brackets: _Sampled) -> _Sampled:
    """The brackets, narrowed until the secant of each is a root, unless it holds a jump.

    Each round tries points on both sides of the secant's root. scipy's `find_root` tries one point
    in each call of `curves`, and would make a small request three times as slow.
    """
    case, curve = brackets.case, brackets.curve
    x, values = brackets.x.copy(order="F"), brackets.values.copy(order="F")
    first_width = _width(x)
    errors = np.full(len(x), _FIRST_ERROR)
    for _ in range(_MOST_ROUNDS):
        size = np.abs(x).max(axis=1)
        # A root near zero needs a narrower bracket, to have as many digits.
        tolerance = _NARROW * size.clip(1e-9 * first_width, first_width)
        wide = np.flatnonzero(_width(x) > np.maximum(tolerance, 4 * np.spacing(size)))
        if not len(wide):
            break
        left, right = x[wide, :1], x[wide, 1:]
        # For a few brackets a call costs more than its points, so many offsets are tried at once.
        offsets = _AROUND_SECANT if len(wide) < _MANY_BRACKETS else errors[wide, None] * [-1, 1]
        trials = (_secant(x, values)[wide, None] + (right - left) * offsets).clip(left, right)
        at_trials = _evaluate(curves, trials, case[wide], curve[wide])
        all_values = np.hstack([values[wide, :1], at_trials, values[wide, 1:]])
        change = np.diff(all_values > 0).argmax(axis=1)
        ends = np.arange(len(wide))[:, None], change[:, None] + _ENDS
        x[wide], values[wide] = np.hstack([left, trials, right])[ends], all_values[ends]
        # The secant's error falls as its square, unless the root escaped the two trial points.
        error = errors[wide]
        errors[wide] = np.where(change == 1, 2 * error**2, 4 * error).clip(*_ERROR_RANGE)
    return brackets._replace(x=x, values=values)


def _width(ends: Floats) -> Floats:
    return np.abs(ends[:, 1] - ends[:, 0])


def _secant(x: Floats, values: Floats) -> Floats:
    """Where the straight line through the two ends of each bracket crosses zero."""
    (left, right), (at_left, at_right) = x.T, values.T
    return np.asarray(left + (right - left) * (at_left / (at_left - at_right)))
