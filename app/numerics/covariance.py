"""The covariance of the coefficients, as a factor in whitened coordinates.

There the sandwich's bread is the identity. Each estimator's meat is the cross-product of some
rows of scores, so the estimators differ only in the rows that they reduce to a triangle.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Floats, Mask
from .cr2 import ClusterDf
from .rank import LEVERAGE_ONE
from .solution import Solution
from .triangle import Weighting, joint_factor, norms, scaled_rows, upper_factor

CovarianceType = Literal["classical", "HC0", "HC1", "HC2", "HC3", "cluster", "CR1", "HAC"]

# Whitened coordinates are good to about 13 digits. These leave a margin above that.
_LEAST_ERROR = 1e-11
_LEAST_RELIANCE = 1e-8

_LEVERAGE_POWERS = {"HC2": 0.5, "HC3": 1.0}


class Covariance(NamedTuple):
    kind: CovarianceType
    df: int
    """Of every t and F, unless `cluster_df` gives each its own."""
    root: Floats | None = None
    """S, where S'S is the covariance. None stands for sigma times the identity."""
    leverage_one: Floats | None = None
    """Unit rows along which the variance cannot be estimated: those of leverage 1."""
    overlap_root: Floats | None = None
    """For two-way clusters, a factor of what S'S counts twice. It is subtracted."""
    cluster_df: ClusterDf | None = None


class Scores(NamedTuple):
    factor: Floats
    unknown: Floats


def standard_errors(solution: Solution, covariance: Covariance, whitened: Floats) -> Floats:
    """Of the combinations of coefficients with these coordinates. NaN where there is none."""
    length = norms(whitened, 1)
    if covariance.root is None:
        return length * solution.sigma
    errors = norms(whitened @ covariance.root.T, 1)
    if covariance.overlap_root is not None:
        errors *= np.sqrt(1 - (norms(whitened @ covariance.overlap_root.T, 1) / errors) ** 2)
    is_rounding = errors < rounding_floor(solution) * length
    errors[is_rounding | rests_on_unknown(covariance, whitened)] = np.nan
    return errors


def rests_on_unknown(covariance: Covariance, whitened: Floats) -> Mask:
    if covariance.leverage_one is None:
        return np.zeros(len(whitened), bool)
    return np.asarray(
        norms(whitened @ covariance.leverage_one.T, 1) > _LEAST_RELIANCE * norms(whitened, 1)
    )


def rounding_floor(solution: Solution) -> float:
    """The robust standard error, per unit of length, that rounding alone could give."""
    return max(solution.residual_rounding / math.sqrt(solution.n), _LEAST_ERROR * solution.sigma)


def covariance_matrix(solution: Solution, covariance: Covariance, whitened: Floats) -> Floats:
    """Of the combinations of coefficients with these coordinates."""
    factor, excess = covariance.root, covariance.overlap_root
    root = whitened * solution.sigma if factor is None else whitened @ factor.T
    if excess is None:
        return np.asarray(root @ root.T)
    twice = whitened @ excess.T
    return np.asarray(root @ root.T - twice @ twice.T)


def heteroskedastic_scores(
    kind: CovarianceType, whitened: Floats, weighting: Weighting, absorbed: Floats | float
) -> Scores:
    """`absorbed` is the leverage of the effects that have no column."""
    whitened = weighting.whitened(whitened)
    rows, residuals = whitened[:, :-1], whitened[:, -1]
    leverage = np.einsum("ij,ij->i", rows, rows) + absorbed
    residuals = leverage_adjusted(kind, residuals, leverage)
    scores = scaled_rows(rows * residuals[:, None], weighting.frequencies)
    return Scores(upper_factor(scores), _bearing(rows[leverage > LEVERAGE_ONE]))


def leverage_adjusted(kind: CovarianceType, residuals: Floats, leverage: Floats) -> Floats:
    if (power := _LEVERAGE_POWERS.get(kind)) is None:
        return residuals
    return np.where(leverage > LEVERAGE_ONE, 0, residuals / (1 - leverage) ** power)


def _bearing(directions: Floats) -> Floats:
    """Those that bear on a coefficient. One of an absorbed effect alone does not."""
    return np.asarray(directions[np.square(directions).sum(axis=1) > _LEAST_RELIANCE**2])


def heteroskedastic(
    solution: Solution, kind: CovarianceType, parts: Iterable[Scores]
) -> Covariance:
    """White's estimator, and MacKinnon and White's corrections to it."""
    factor, unknown = None, []
    for part in parts:
        factor = joint_factor(factor, part.factor)
        unknown += list(part.unknown)
    assert factor is not None
    if kind == "HC1":
        factor *= math.sqrt(solution.n / solution.residual_df)
    return Covariance(kind, solution.residual_df, factor, np.array(unknown) if unknown else None)


def clustered(solution: Solution, totals: Sequence[Floats]) -> Covariance:
    """CR1: Liang and Zeger's estimator, with the small-sample factor of Stata and vcovCL.

    `totals` has the scores by coordinate and cluster, for one way to cluster, or else for two and
    their combination (Cameron, Gelbach and Miller).
    """
    count = min(total.shape[1] for total in totals)
    scale = math.sqrt(count / (count - 1) * (solution.n - 1) / solution.residual_df)
    factor = upper_factor(np.hstack(totals[:2]).T) * scale
    excess = upper_factor(totals[2].T) * scale if len(totals) > 1 else None
    return Covariance("CR1", count - 1, factor, overlap_root=excess)


def bias_reduced(scores: Floats, unknown: Floats, df: ClusterDf) -> Covariance:
    """CR2: Bell and McCaffrey's estimator, from `cr2.adjusted_scores`."""
    factor, unknown = upper_factor(scores), _bearing(unknown)
    return Covariance(
        "cluster", df.n_clusters - 1, factor, unknown if len(unknown) else None, None, df
    )


def autocorrelated(solution: Solution, lags: int, parts: Iterable[Floats]) -> Covariance:
    """Newey and West's estimator, from scores in time order.

    Bartlett's kernel is the overlap of two windows of lags + 1 rows, so the meat is the
    cross-product of moving sums. That takes the same time for any number of lags.
    """
    padding = np.zeros((lags, solution.rank))
    factor, pending = None, [padding]
    for scores in parts:
        pending.append(scores)
        if sum(map(len, pending)) > 2 * lags:
            rows = np.concatenate([part.T for part in pending], axis=1).T
            factor = joint_factor(factor, upper_factor(moving_sums(rows, lags + 1)))
            pending = [rows[len(rows) - lags :]]
    if lags:
        rows = np.concatenate([*pending, padding])
        factor = joint_factor(factor, upper_factor(moving_sums(rows, lags + 1)))
    assert factor is not None
    scale = solution.n / solution.residual_df / (lags + 1)
    return Covariance("HAC", solution.residual_df, factor * math.sqrt(scale))


def moving_sums(rows: Floats, window: int) -> Floats:
    totals = np.cumsum(rows.T, axis=1).T
    sums = totals[window - 1 :].copy("F")
    sums[1:] -= totals[:-window]
    return sums
