"""The axes along which both the likelihood and a normal prior are independent.

They are the singular vectors of the design with each column scaled by its prior's width.
Along them, inference given sigma is one line of algebra for each axis.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, svd

from ...arrays import Floats
from ..solution import Solution, coordinates, departures

_EVEN_ENOUGH = 1e-5


class Axes(NamedTuple):
    rotation: Floats
    """From whitened coordinates."""
    widths: Floats
    """The prior's standard deviation along each axis. The likelihood's is sigma."""
    offsets: Floats
    """The prior's mean along each axis, measured from the least-squares estimate."""
    prior_mean: Floats
    prior_loadings: Floats
    """The coefficients along the axes, and then along those that the data do not see."""
    basis: Floats
    """The same axes as orthonormal columns, with each coefficient in units of its prior's width."""


def find_axes(solution: Solution, response_centre: float, mean: Floats, width: Floats) -> Axes:
    shifted, constant = (
        solution.projections[:, solution.coefficient_columns],
        solution.projections[:, 0],
    )
    centre = solution.centre[solution.coefficient_columns]
    scaled = (shifted + np.outer(constant, centre)) * width
    if not np.isfinite(scaled).all():
        raise OverflowError
    rotation, widths, back = _graded_svd(scaled)
    expected = shifted @ mean + constant * (centre @ mean - response_centre)
    offsets = (expected - solution.projections[:, -1]) @ rotation
    loadings = width[:, None] * back
    loadings[:, : len(widths)] /= widths
    return Axes(rotation, widths, offsets, mean, loadings, back)


def along_axes(solution: Solution, axes: Axes | None, rows: Floats) -> tuple[Floats, Floats]:
    """Combinations of coefficients, as their value at the axes' origin and their loadings."""
    whitened = coordinates(solution, rows) @ solution.transform
    base, loadings = -whitened[:, -1], whitened[:, :-1]
    if axes is None:
        return base, loadings
    if not (aliased := solution.aliased_coefficients):
        return base, loadings @ axes.rotation
    gaps = departures(solution, rows, loadings)
    total = gaps @ axes.prior_loadings[aliased]
    base += gaps @ axes.prior_mean[aliased] - total[:, : solution.rank] @ axes.offsets
    total[:, : solution.rank] += loadings @ axes.rotation
    return base, total


def given_sigma(axes: Axes, sigmas: Floats) -> tuple[Floats, Floats]:
    """The posterior's means and variances along the axes, a row for each sigma."""
    variance, widths = sigmas[:, None] ** 2, axes.widths**2
    prior_share = variance / (variance + widths)
    return axes.offsets * prior_share, widths * prior_share


def log_sigma_bounds(solution: Solution, axes: Axes) -> tuple[float, float]:
    """Log sigma if the data decide the coefficients, and at most if the prior does."""
    least = solution.residual_norm / math.sqrt(solution.n) or 1e-9 * axes.widths.min()
    most = math.hypot(solution.residual_norm, least, *axes.offsets.tolist())
    return float(np.log(least)), float(np.log(most))


def _graded_svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """U, s and V, with small singular values kept accurate beside huge ones.

    Offsets and wide priors scale rows and columns very unequally. Then sorting the rows and
    pivoting the columns keeps what a plain SVD would round away (Drmač's dgesvdq does the same).
    """
    left, values, right = np.linalg.svd(matrix)
    if values[-1] > _EVEN_ENOUGH * values[0]:
        return left, values, right.T
    order = np.argsort(-np.abs(matrix).max(axis=1))
    left, factor, pivots = qr(matrix[order], pivoting=True, check_finite=False)
    right, values, turn = svd(factor.T, lapack_driver="gesvd", check_finite=False)
    return (left @ turn.T)[np.argsort(order)], values, right[np.argsort(pivots)]
