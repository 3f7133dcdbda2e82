"""The basis of a natural cubic spline, and a sample to place its knots from."""

from functools import lru_cache
from typing import Any

import numpy as np

from ..arrays import Floats


def natural_spline(values: Floats, knots: tuple[float, ...]) -> Floats:
    """A row for each column. A step past an end, or off the real line, follows the tangent."""
    basis, places = _natural_basis(knots), (values - knots[0]) / np.ptp(knots)
    inside = places.real.clip(0, 1)
    columns: Floats = basis(inside).T.astype(places.dtype, copy=False)
    beyond = np.flatnonzero(places != inside)
    columns[:, beyond] += basis(inside[beyond], 1).T * (places - inside)[beyond]
    return columns


@lru_cache(maxsize=32)
def _natural_basis(knots: tuple[float, ...]) -> Any:
    """From 0 to 1: the mixtures of B-splines that start at 0 and have no curvature at the ends.

    Tied values may put an inner knot on an end. It adds nothing there, so its column is zero.
    """
    from scipy.interpolate import BSpline

    inner = (np.array(knots[1:-1]) - knots[0]) / np.ptp(knots)
    inner = inner[(inner > 0) & (inner < 1)]
    places, splines = np.pad(inner, 4, constant_values=(0, 1)), np.eye(len(inner) + 4)[:, 1:]
    curvature = BSpline(places, splines, 3)([0, 1], 2)
    mixtures = splines @ np.linalg.qr(curvature.T, "complete")[0][:, 2:]
    return BSpline(places, np.pad(mixtures, [(0, 0), (0, len(knots) - 2 - len(inner))]), 3)


def thinned(stride: int, values: Floats, frequencies: Floats) -> tuple[Floats, Floats]:
    """The block's two extremes, and a value in the middle of each run of `stride` in order."""
    if stride == 1 or len(values) < 3:
        return values, frequencies
    order = values.argsort()
    ends = frequencies[order].cumsum()
    edges = np.r_[0, np.arange(1, ends[-1] - 1, stride), ends[-1] - 1, ends[-1]]
    return values[order[ends.searchsorted((edges[:-1] + edges[1:]) / 2)]], np.diff(edges)
