"""The axes along which both the likelihood and a normal prior are independent.

Let the prior be β ~ N(m, W²), with W diagonal, and let R be the design in whitened coordinates, so
that the data say Rβ ~ N(Rb, sigma² I) about the least-squares estimate b. With the singular value
decomposition RW = USV', the axes are the entries of z = U'R(β - b). Along each, the likelihood is
N(0, sigma²) and the prior is N(offset, s²), so inference given sigma is one line of algebra.

An aliased design has p - rank further axes that the data do not see. Those come last, and the prior
along each is N(0, 1).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, svd

from ...arrays import Floats
from ..solution import Solution, coordinates, departures

_WELL_CONDITIONED = 1e-5
"""A plain SVD keeps enough digits if its least singular value is this share of its greatest."""
_TINY_SIGMA = 1e-9
"""Stands for a perfect fit's sigma, as a share of the prior's least standard deviation."""


class Axes(NamedTuple):
    rotation: Floats
    """U, which takes whitened coordinates to the axes: `(rank, rank)`."""
    prior_sds: Floats
    """S, the prior's standard deviation along each axis: `(rank,)`."""
    offsets: Floats
    """The prior's mean along each axis, measured from the least-squares estimate: `(rank,)`."""
    prior_mean: Floats
    """m, the prior's mean of the coefficients: `(p,)`."""
    loadings: Floats
    """The change in each coefficient for a unit step along each axis: `(p, p)`."""
    basis: Floats
    """V, the axes as orthonormal columns, in units of the prior's widths: `(p, p)`."""


def find_axes(solution: Solution, response_centre: float, mean: Floats, width: Floats) -> Axes:
    """The axes for a prior with this mean and standard deviation of each coefficient."""
    shifted = solution.projections[:, solution.coefficient_columns]
    constant = solution.projections[:, 0]
    centre = solution.centre[solution.coefficient_columns]
    scaled_design = (shifted + np.outer(constant, centre)) * width
    if not np.isfinite(scaled_design).all():
        raise OverflowError
    rotation, prior_sds, basis = _graded_svd(scaled_design)
    prior_fit = shifted @ mean + constant * (centre @ mean - response_centre)
    loadings = width[:, None] * basis
    loadings[:, : len(prior_sds)] /= prior_sds
    return Axes(
        rotation=rotation,
        prior_sds=prior_sds,
        offsets=(prior_fit - solution.projections[:, -1]) @ rotation,
        prior_mean=mean,
        loadings=loadings,
        basis=basis,
    )


def along_axes(solution: Solution, axes: Axes | None, contrasts: Floats) -> tuple[Floats, Floats]:
    """Each contrast's value at the axes' origin, `(n,)`, and its slope along each axis, `(n, p)`.

    The reference prior has no `axes`, and the whitened coordinates serve in their place.
    """
    transformed = coordinates(solution, contrasts) @ solution.transform
    values, whitened = -transformed[:, -1], transformed[:, :-1]
    if axes is None:
        return values, whitened
    aliased = solution.aliased_coefficients
    if not aliased:
        return values, whitened @ axes.rotation
    # What the data cannot estimate of a contrast is a combination of the aliased coefficients.
    gaps = departures(solution, contrasts, whitened)
    slopes = gaps @ axes.loadings[aliased]
    values += gaps @ axes.prior_mean[aliased] - slopes[:, : solution.rank] @ axes.offsets
    slopes[:, : solution.rank] += whitened @ axes.rotation
    return values, slopes


def given_sigma(axes: Axes, sigmas: Floats) -> tuple[Floats, Floats]:
    """The posterior's means and variances along the axes, each `(n_sigmas, rank)`."""
    noise_variance, prior_variances = sigmas[:, None] ** 2, axes.prior_sds**2
    prior_share = noise_variance / (noise_variance + prior_variances)
    return axes.offsets * prior_share, prior_variances * prior_share


def log_sigma_bounds(solution: Solution, axes: Axes) -> tuple[float, float]:
    """Log sigma if the data decide the coefficients, and the most it can be if the prior does."""
    least = solution.residual_norm / math.sqrt(solution.n) or _TINY_SIGMA * axes.prior_sds.min()
    most = math.hypot(solution.residual_norm, least, *axes.offsets.tolist())
    return float(np.log(least)), float(np.log(most))


def _graded_svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """U, S and V, with small singular values kept accurate beside huge ones.

    Offsets and wide priors scale rows and columns very unequally. Then sorting the rows and
    pivoting the columns keeps what a plain SVD would round away (Drmač's dgesvdq does the same).
    """
    u, s, v_transposed = np.linalg.svd(matrix)
    if s[-1] > _WELL_CONDITIONED * s[0]:
        return u, s, v_transposed.T
    order = np.argsort(-np.abs(matrix).max(axis=1))
    q, r, pivots = qr(matrix[order], pivoting=True, check_finite=False)
    v, s, u_transposed = svd(r.T, lapack_driver="gesvd", check_finite=False)
    return (q @ u_transposed.T)[np.argsort(order)], s, v[np.argsort(pivots)]
