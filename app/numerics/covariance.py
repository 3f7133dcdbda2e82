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

from ..arrays import Floats, Integers, Mask
from .cr2 import ClusterDf
from .distributions import critical_value
from .rank import LEVERAGE_ONE
from .solution import Solution
from .triangle import Weighting, join_rows, joint_triangle, norms, qr_triangle, scaled_rows

CovarianceType = Literal["classical", "HC0", "HC1", "HC2", "HC3", "cluster", "CR1", "HAC"]

# Whitened coordinates are good to about 13 digits. These two leave a margin above that.
_LEAST_ERROR = 1e-11
"""A robust standard error below this share of the classical one is only rounding."""
_LEAST_COSINE = 1e-8
"""Two directions whose cosine is smaller are taken to be orthogonal."""
_LEAST_ROUGH_COSINE = 0.2
"""The same for a direction that is only roughly known. It holds 4% of a contrast's variance."""
_RIVALS_LEVEL = 0.95
"""Rivals are judged by their intervals at this level, so that no error depends on `level`."""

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
    has_rough_leverage: bool = False
    """Whether `leverage_one` holds only roughly known directions, whose leverage is near 1."""
    cluster: str | None = None
    """The name of the clusters, as `firm` or `firm + year`."""
    rivals: tuple["Covariance", ...] = ()
    """Other covariances. Of these and this, each contrast takes that of the widest interval."""

    @property
    def candidates(self) -> tuple["Covariance", ...]:
        return (self, *self.rivals)

    @property
    def is_two_way(self) -> bool:
        return self.overlap_root is not None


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
    least_cosine = _LEAST_ROUGH_COSINE if covariance.has_rough_leverage else _LEAST_COSINE
    return np.asarray(dependence > least_cosine * norms(whitened, axis=1))


def widest(candidates: Sequence[Covariance], errors: Floats, df: Floats) -> Integers:
    """For each of k contrasts, the index of the candidate whose interval is the widest.

    `errors` and `df` are `(n_candidates, k)`.
    """
    margins = errors * np.array([critical_value(row, _RIVALS_LEVEL) for row in df])
    return most_cautious(candidates, margins)


def most_cautious(candidates: Sequence[Covariance], caution: Floats) -> Integers:
    """For each column of `caution`, `(n_candidates, k)`, the index of its greatest entry.

    A NaN is the greatest, since nothing then limits the error. But a two-way variance is NaN when
    it is negative, so that one is passed over.
    """
    is_two_way = np.array([[candidate.is_two_way] for candidate in candidates])
    return np.asarray(np.where(is_two_way & np.isnan(caution), -np.inf, caution).argmax(axis=0))


def rounding_floor(solution: Solution) -> float:
    """The robust standard error that rounding alone could give a whitened contrast of norm 1."""
    return max(solution.residual_rounding / math.sqrt(solution.n), _LEAST_ERROR * solution.sigma)


def heteroskedastic_scores(
    kind: CovarianceType, whitened: Floats, weighting: Weighting, absorbed_leverage: Floats | float
) -> BlockScores:
    """One block's scores, from its whitened coordinates and residuals, `(n_rows, rank + 1)`."""
    weighted = weighting.equalised(whitened)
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


def clustered(totals: Sequence[Floats], n: int, n_clusters: int, n_parameters: int) -> Covariance:
    """CR1: Liang and Zeger's estimator, with the small-sample correction of Stata and vcovCL.

    Each of `totals`, `(rank, n_clusters)`, has the sums of the scores for one way to cluster. There
    is one way, or else there are two and then their combination (Cameron, Gelbach and Miller).
    """
    scale = math.sqrt(n_clusters / (n_clusters - 1) * (n - 1) / max(n - n_parameters, 1))
    return Covariance(
        kind="CR1",
        df=n_clusters - 1,
        root=qr_triangle(np.hstack(totals[:2]).T) * scale,
        overlap_root=qr_triangle(totals[2].T) * scale if len(totals) > 1 else None,
    )


def bias_reduced(scores: Floats) -> Covariance:
    """CR2: Bell and McCaffrey's estimator, from the scores of `cr2.adjusted_scores`."""
    return Covariance(kind="cluster", df=len(scores) - 1, root=qr_triangle(scores))


def with_leverage_one(covariance: Covariance, directions: Floats, *, is_exact: bool) -> Covariance:
    """A copy that gives no error to what rests on any of these directions, `(k, rank)`."""
    directions = _nonzero_directions(directions)
    if not len(directions):
        return covariance
    return covariance._replace(leverage_one=directions, has_rough_leverage=not is_exact)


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
