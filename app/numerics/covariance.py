"""The covariance of the coefficients, as a factor in whitened coordinates.

There the sandwich's bread is the identity. Each estimator's meat is the cross-product of some
rows of scores, so the estimators differ only in the rows that they reduce to a triangle.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Mask
from ..budget import claim
from .solution import Solution
from .triangle import Weighting, joint_factor, lengths, scaled_rows, upper_factor

Estimator = Literal["classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"]

# Whitened coordinates are good to about 13 digits. These leave a margin above that.
LEVERAGE_ONE = 1 - 1e-11
_LEAST_ERROR = 1e-11
_LEAST_RELIANCE = 1e-8

_LEVERAGE_POWERS = {"HC2": 0.5, "HC3": 1.0}


class Covariance(NamedTuple):
    estimator: Estimator
    df: int
    factor: Floats | None = None
    """S, where S'S is the covariance. None stands for sigma times the identity."""
    unknown: Floats | None = None
    """Unit rows along which the variance cannot be estimated: those of leverage 1."""


class Scores(NamedTuple):
    factor: Floats
    unknown: Floats


class ClusterSums(NamedTuple):
    labels: Sequence[str]
    codes: Integers
    sums: Floats


def standard_errors(solution: Solution, covariance: Covariance, whitened: Floats) -> Floats:
    """Of the combinations of coefficients with these coordinates. NaN where there is none."""
    length = lengths(whitened, 1)
    if covariance.factor is None:
        return length * solution.sigma
    errors = lengths(whitened @ covariance.factor.T, 1)
    errors[
        (errors < rounding_floor(solution) * length) | rests_on_unknown(covariance, whitened)
    ] = np.nan
    return errors


def rests_on_unknown(covariance: Covariance, whitened: Floats) -> Mask:
    if covariance.unknown is None:
        return np.zeros(len(whitened), bool)
    return np.asarray(
        lengths(whitened @ covariance.unknown.T, 1) > _LEAST_RELIANCE * lengths(whitened, 1)
    )


def rounding_floor(solution: Solution) -> float:
    """The robust standard error, per unit of length, that rounding alone could give."""
    return max(solution.residual_noise / math.sqrt(solution.n), _LEAST_ERROR * solution.sigma)


def covariance_matrix(solution: Solution, covariance: Covariance) -> Floats:
    loadings = solution.loadings[solution.design, :-1]
    factor = covariance.factor
    root = loadings * solution.sigma if factor is None else loadings @ factor.T
    root[np.isnan(standard_errors(solution, covariance, loadings)) | ~loadings.any(axis=1)] = np.nan
    return root @ root.T


def row_scores(whitened: Floats, weighting: Weighting) -> Floats:
    """Each row's coordinates times its weighted residual."""
    mass = weighting.mass()
    return whitened[:, :-1] * (whitened[:, -1] if mass is None else whitened[:, -1] * mass)[:, None]


def heteroskedastic_scores(estimator: Estimator, whitened: Floats, weighting: Weighting) -> Scores:
    whitened = weighting.whitened(whitened)
    rows, residuals = whitened[:, :-1], whitened[:, -1]
    unknown = rows[:0]
    if power := _LEVERAGE_POWERS.get(estimator):
        leverage = np.einsum("ij,ij->i", rows, rows)
        alone = leverage > LEVERAGE_ONE
        unknown = rows[alone]
        residuals = np.where(alone, 0, residuals / (1 - leverage) ** power)
    scores = scaled_rows(rows * residuals[:, None], weighting.frequencies)
    return Scores(upper_factor(scores), unknown)


def heteroskedastic(
    solution: Solution, estimator: Estimator, parts: Iterable[Scores]
) -> Covariance:
    """White's estimator, and MacKinnon and White's corrections to it."""
    factor, unknown = None, []
    for part in parts:
        factor = joint_factor(factor, part.factor)
        unknown += list(part.unknown)
    assert factor is not None
    if estimator == "HC1":
        factor *= math.sqrt(solution.n / solution.residual_df)
    return Covariance(
        estimator, solution.residual_df, factor, np.array(unknown) if unknown else None
    )


def cluster_sums(scores: Floats, labels: Sequence[str], codes: Integers) -> ClusterSums:
    present, places = np.unique(codes, return_inverse=True)
    sums = np.array([np.bincount(places, column, len(present)) for column in scores.T], float)
    return ClusterSums(labels, present, sums.T)


def clustered(solution: Solution, parts: Iterable[ClusterSums]) -> Covariance:
    """Liang and Zeger's estimator, with the small-sample factor that Stata and vcovCL use."""
    slots: dict[str, int] = {}
    labels, places = None, np.empty(0, np.intp)
    sums, seen = np.zeros((0, solution.rank)), np.zeros(0, bool)
    for part in parts:
        if part.labels is not labels:  # the blocks of one table share their labels
            labels = part.labels
            places = np.array([slots.setdefault(label, len(slots)) for label in labels], np.intp)
        if (extra := len(slots) - len(sums)) > 0:
            extra = max(extra, len(sums) // 2)
            claim(memory=24 * extra * solution.rank)
            sums, seen = np.pad(sums, ((0, extra), (0, 0))), np.pad(seen, (0, extra))
        sums[places[part.codes]] += part.sums
        seen[places[part.codes]] = True
    count = int(seen.sum())
    scale = count / max(count - 1, 1) * (solution.n - 1) / max(solution.residual_df, 1)
    return Covariance("cluster", count - 1, upper_factor(sums[seen]) * math.sqrt(scale))


def autocorrelated(solution: Solution, lags: int, parts: Iterable[Floats]) -> Covariance:
    """Newey and West's estimator, from scores in time order.

    Bartlett's kernel is the overlap of two windows of lags + 1 rows, so the meat is the
    cross-product of moving sums. That takes the same time for any number of lags.
    """
    claim(memory=64 * lags * solution.rank)
    padding = np.zeros((lags, solution.rank))
    factor, pending = None, [padding]
    for scores in parts:
        pending.append(scores)
        if sum(map(len, pending)) > 2 * lags:
            rows = np.concatenate([part.T for part in pending], axis=1).T
            factor = joint_factor(factor, upper_factor(_moving_sums(rows, lags + 1)))
            pending = [rows[len(rows) - lags :]]
    if lags:
        rows = np.concatenate([*pending, padding])
        factor = joint_factor(factor, upper_factor(_moving_sums(rows, lags + 1)))
    assert factor is not None
    scale = solution.n / solution.residual_df / (lags + 1)
    return Covariance("HAC", solution.residual_df, factor * math.sqrt(scale))


def _moving_sums(rows: Floats, window: int) -> Floats:
    totals = np.cumsum(rows.T, axis=1).T
    sums = totals[window - 1 :].copy("F")
    sums[1:] -= totals[:-window]
    return sums
