"""The covariance of the coefficients, as a root in whitened coordinates.

There the sandwich's bread is the identity. Each estimator's meat is the cross-product of some
rows of scores, so the estimators differ only in the rows that they reduce to a triangle. An
observation's score is its whitened coordinates times its residual, each of them weighted.

    HC0 to HC3    each observation's score, which HC2 and HC3 enlarge for its leverage
    CR1           the sum of the scores in each cluster
    cluster       the same, enlarged for the cluster's leverage: CR2, which `cr2.py` explains
    HAC           moving sums of the scores
"""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Floats, Mask
from .cr2 import ClusterDf
from .rank import LEVERAGE_ONE
from .solution import Solution
from .triangle import Weighting, join_rows, joint_triangle, norms, qr_triangle, scaled_rows

CovarianceType = Literal["classical", "HC0", "HC1", "HC2", "HC3", "cluster", "CR1", "HAC"]

# Whitened coordinates are good to about 13 digits. These two leave a margin above that.
_LEAST_ERROR = 1e-11
"""A robust standard error below this share of the classical one is only rounding."""
_LEAST_COSINE = 1e-8
"""Two directions whose cosine is smaller are taken to be orthogonal."""

_LEVERAGE_POWERS = {"HC2": 0.5, "HC3": 1.0}
"""A residual is divided by this power of 1 less its leverage."""


class Covariance(NamedTuple):
    """A covariance in whitened coordinates, and the degrees of freedom that go with it."""

    kind: CovarianceType
    df: int
    """The df of every t and F, unless `cluster_df` gives each test its own."""
    root: Floats | None = None
    """`(rank, rank)`: S, where S'S is the covariance. None stands for sigma times the identity."""
    leverage_one: Floats | None = None
    """`(k, rank)`: the directions in which a row or a cluster has a leverage of 1.

    The fit matches such a row exactly, so no residual tells the variance in that direction.
    """
    overlap_root: Floats | None = None
    """`(rank, rank)`: for two-way clusters, a root of what S'S counts twice. It is subtracted."""
    cluster_df: ClusterDf | None = None


class BlockScores(NamedTuple):
    """What one block adds to a heteroskedastic covariance."""

    r: Floats
    """`(rank, rank)`: the R of the block's scores."""
    leverage_one: Floats
    """`(k, rank)`: the whitened coordinates of the block's rows of leverage 1."""


def standard_errors(solution: Solution, covariance: Covariance, whitened: Floats) -> Floats:
    """The standard errors of whitened contrasts, `(k, rank)`, with NaN where there is none."""
    contrast_norms = norms(whitened, axis=1)
    if covariance.root is None:
        return contrast_norms * solution.sigma
    errors = norms(whitened @ covariance.root.T, axis=1)
    if covariance.overlap_root is not None:
        overlaps = norms(whitened @ covariance.overlap_root.T, axis=1)
        errors *= np.sqrt(1 - (overlaps / errors) ** 2)
    is_rounding = errors < rounding_floor(solution) * contrast_norms
    errors[is_rounding | rests_on_leverage_one(covariance, whitened)] = np.nan
    return errors


def covariance_matrix(solution: Solution, covariance: Covariance, whitened: Floats) -> Floats:
    """The covariance, `(k, k)`, of whitened contrasts, `(k, rank)`."""
    root = whitened * solution.sigma if covariance.root is None else whitened @ covariance.root.T
    matrix: Floats = root @ root.T
    if covariance.overlap_root is not None:
        overlap = whitened @ covariance.overlap_root.T
        matrix -= overlap @ overlap.T
    return matrix


def rests_on_leverage_one(covariance: Covariance, whitened: Floats) -> Mask:
    """Whether each whitened contrast depends on a row or a cluster whose leverage is 1."""
    if covariance.leverage_one is None:
        return np.zeros(len(whitened), bool)
    dependence = norms(whitened @ covariance.leverage_one.T, axis=1)
    return np.asarray(dependence > _LEAST_COSINE * norms(whitened, axis=1))


def rounding_floor(solution: Solution) -> float:
    """The robust standard error that rounding alone could give a whitened contrast of norm 1."""
    return max(solution.residual_rounding / math.sqrt(solution.n), _LEAST_ERROR * solution.sigma)


def heteroskedastic_scores(
    kind: CovarianceType, whitened: Floats, weighting: Weighting, absorbed_leverage: Floats | float
) -> BlockScores:
    """One block's scores, from its whitened coordinates and residuals, `(n_rows, rank + 1)`."""
    weighted = weighting.whitened(whitened)
    rows, residuals = weighted[:, :-1], weighted[:, -1]
    leverage = np.einsum("ij,ij->i", rows, rows) + absorbed_leverage
    residuals = leverage_adjusted(kind, residuals, leverage)
    scores = scaled_rows(rows * residuals[:, None], weighting.frequencies)
    return BlockScores(qr_triangle(scores), _nonzero_directions(rows[leverage > LEVERAGE_ONE]))


def leverage_adjusted(kind: CovarianceType, residuals: Floats, leverage: Floats) -> Floats:
    """The residuals, enlarged under HC2 and HC3 to make up for how the fit shrinks them."""
    if kind not in _LEVERAGE_POWERS:
        return residuals
    enlarged = residuals / (1 - leverage) ** _LEVERAGE_POWERS[kind]
    return np.where(leverage > LEVERAGE_ONE, 0, enlarged)


def heteroskedastic(
    solution: Solution, kind: CovarianceType, blocks: Iterable[BlockScores]
) -> Covariance:
    """HC0 to HC3: White's estimator, and MacKinnon and White's corrections to it."""
    root, leverage_one = None, []
    for block in blocks:
        root = joint_triangle(root, block.r)
        leverage_one += list(block.leverage_one)
    assert root is not None
    if kind == "HC1":
        root *= math.sqrt(solution.n / solution.residual_df)
    return Covariance(
        kind=kind,
        df=solution.residual_df,
        root=root,
        leverage_one=np.array(leverage_one) if leverage_one else None,
    )


def clustered(solution: Solution, totals: Sequence[Floats]) -> Covariance:
    """CR1: Liang and Zeger's estimator, with the small-sample correction of Stata and vcovCL.

    Each of `totals`, `(rank, n_clusters)`, has the sums of the scores for one way to cluster. There
    is one way, or else there are two and then their combination (Cameron, Gelbach and Miller).
    """
    n_clusters = min(total.shape[1] for total in totals)
    scale = math.sqrt(n_clusters / (n_clusters - 1) * (solution.n - 1) / solution.residual_df)
    return Covariance(
        kind="CR1",
        df=n_clusters - 1,
        root=qr_triangle(np.hstack(totals[:2]).T) * scale,
        overlap_root=qr_triangle(totals[2].T) * scale if len(totals) > 1 else None,
    )


def bias_reduced(scores: Floats, leverage_one: Floats, cluster_df: ClusterDf) -> Covariance:
    """CR2: Bell and McCaffrey's estimator, from the results of `cr2.adjusted_scores`."""
    leverage_one = _nonzero_directions(leverage_one)
    return Covariance(
        kind="cluster",
        df=cluster_df.n_clusters - 1,
        root=qr_triangle(scores),
        leverage_one=leverage_one if len(leverage_one) else None,
        cluster_df=cluster_df,
    )


def autocorrelated(solution: Solution, lags: int, blocks: Iterable[Floats]) -> Covariance:
    """HAC: Newey and West's estimator, from blocks of scores, `(n_rows, rank)`, in time order.

    Bartlett's kernel is the overlap of two windows of lags + 1 rows, so the meat is the
    cross-product of moving sums. That takes the same time for any number of lags.
    """
    window = lags + 1
    # Zeros at both ends let the window slide on to the first row and off the last.
    padding = np.zeros((lags, solution.rank))
    root, pending = None, [padding]
    for scores in blocks:
        pending.append(scores)
        if sum(map(len, pending)) > 2 * lags:
            rows = join_rows(pending)
            root = joint_triangle(root, qr_triangle(moving_sums(rows, window)))
            pending = [rows[len(rows) - lags :]]
    if lags:
        rows = np.concatenate([*pending, padding])
        root = joint_triangle(root, qr_triangle(moving_sums(rows, window)))
    assert root is not None
    scale = solution.n / solution.residual_df / window
    return Covariance("HAC", solution.residual_df, root * math.sqrt(scale))


def moving_sums(rows: Floats, window: int) -> Floats:
    """The sum of each run of `window` consecutive rows, in Fortran order."""
    running_totals = np.cumsum(rows.T, axis=1).T
    sums = running_totals[window - 1 :].copy("F")
    sums[1:] -= running_totals[:-window]
    return sums


def _nonzero_directions(directions: Floats) -> Floats:
    """The directions that bear on a coefficient. One that lies in the absorbed effects is zero."""
    return np.asarray(directions[np.square(directions).sum(axis=1) > _LEAST_COSINE**2])
