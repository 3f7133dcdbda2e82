"""The basis of a natural cubic spline, as R's `ns` has it, and a sample to place its knots from.

A natural spline is cubic between its knots and straight beyond the outer two. Its basis is made of
cubic B-splines, combined so that the second derivative is zero at both ends.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from ..arrays import Floats

_DEGREE = 3


def natural_spline(values: Floats, knots: tuple[float, ...]) -> Floats:
    """The basis at each value: `(n_knots - 1, n)`.

    A value beyond the outer knots follows the tangent there. So does the imaginary part of a
    complex value, which is how slopes are found.
    """
    basis, scaled = _natural_basis(knots), (values - knots[0]) / np.ptp(knots)
    inside = scaled.real.clip(0, 1)
    columns: Floats = basis(inside).T.astype(scaled.dtype, copy=False)
    beyond = np.flatnonzero(scaled != inside)
    columns[:, beyond] += basis(inside[beyond], nu=1).T * (scaled - inside)[beyond]
    return columns


@lru_cache(maxsize=32)
def _natural_basis(knots: tuple[float, ...]) -> Any:
    """The basis as a scipy `BSpline`, with the outer knots moved to 0 and 1. It is zero at 0.

    Tied values may put an inner knot on an end. It adds nothing there, so its column is zero.
    """
    from scipy.interpolate import BSpline

    inner = (np.array(knots[1:-1]) - knots[0]) / np.ptp(knots)
    inner = inner[(inner > 0) & (inner < 1)]
    all_knots = np.pad(inner, _DEGREE + 1, constant_values=(0, 1))
    b_splines = np.eye(len(inner) + _DEGREE + 1)[:, 1:]  # Only the first is not zero at 0.
    end_curvatures = BSpline(all_knots, b_splines, _DEGREE)([0, 1], nu=2)
    null_space = np.linalg.qr(end_curvatures.T, "complete").Q[:, 2:]
    n_tied = len(knots) - 2 - len(inner)
    return BSpline(all_knots, np.pad(b_splines @ null_space, [(0, 0), (0, n_tied)]), _DEGREE)


def thinned(stride: int, values: Floats, frequencies: Floats) -> tuple[Floats, Floats]:
    """Fewer values with nearly the same quantiles, and the frequency that each stands for.

    They are the two extremes, and the middle one of each run of `stride` sorted observations.
    """
    if stride == 1 or len(values) < 3:
        return values, frequencies
    order = values.argsort()
    cumulative = frequencies[order].cumsum()
    n = cumulative[-1]
    edges = np.r_[0, np.arange(1, n - 1, stride), n - 1, n]
    middles = cumulative.searchsorted((edges[:-1] + edges[1:]) / 2)
    return values[order[middles]], np.diff(edges)
