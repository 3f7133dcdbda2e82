"""Robust covariances for a batch of many fits at once. `covariance.py` and `cr2.py` explain them.

`whitened`, `(p + 1, n_rows)`, holds each row's weighted whitened coordinates, and last its
residual. `fit_of_row`, `(n_rows,)`, holds the index in the batch of each row's fit. A cluster here
is one fit's rows in one of the data's clusters, so each belongs to a single fit.

Each estimator makes rows of scores and reduces them to a stack with a level for each fit. The
cross-product of a fit's scores is its covariance.
Under CR2, a batch keeps each fit's quartic for the df, as `quartic.py` explains.
"""

import math
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Mask
from .batch_solution import BatchSolution
from .covariance import CovarianceType, leverage_adjusted, moving_sums
from .cr2 import ClusterRows, adjust, batch_product, over_clusters
from .quartic import joint_variance, moments_of_pairs, quartic_of, summed_outer_products
from .quartic import quartic_size as quartic_size
from .stack import Stack, padded_batches, present_levels, reduce_levels
from .triangle import Weighting

WIDEST_CR2 = 10
"""The most design columns under CR2, since a quartic's size grows as their fourth power."""

_HIGH_ROW_LEVERAGE = 1 - 1e-4
"""Above this, a row's leverage is too near to 1 for a batch to judge."""
_HIGH_CLUSTER_LEVERAGE = 0.995
"""Above this, the sum over pairs of clusters would cancel to fewer than 11 digits."""
_LEAST_DF = 1e-3
"""With fewer denominator df than this, a batch cannot be sure that the overall F has any."""


class BatchScores(NamedTuple):
    """What some rows add to the covariances of their fits."""

    stack: Stack
    doubtful: Integers = np.empty(0, np.intp)
    """The indices of the fits that only the code for one fit can judge."""
    quartics: Floats | None = None
    """`(n_terms, n_levels)`: under CR2, the quartic of each fit in the stack."""


def stack_by_fit(columns: Floats, fit_of_row: Integers) -> Stack:
    """The stack of a constant and some columns, `(n_columns, n_rows)`, with a level for a fit."""
    block = np.vstack([np.ones(len(fit_of_row)), columns]).T
    return reduce_levels(block, fit_of_row, Weighting(), depth=block.shape[1])


def row_scores(
    kind: CovarianceType, whitened: Floats, fit_of_row: Integers, frequencies: Floats | None
) -> BatchScores:
    """The scores of HC0 to HC3."""
    leverage = np.einsum("ij,ij->j", whitened[:-1], whitened[:-1])
    residuals = leverage_adjusted(kind, whitened[-1], leverage)
    if frequencies is not None:
        residuals = residuals * np.sqrt(frequencies)
    stack = stack_by_fit(whitened[:-1] * residuals, fit_of_row)
    return BatchScores(stack, doubtful=fit_of_row[leverage > _HIGH_ROW_LEVERAGE])


def window_scores(whitened: Floats, fit_of_row: Integers, lags: int) -> BatchScores:
    """The scores of HAC. The rows must be sorted by fit, and within each fit by time."""
    fits, level_of_row = present_levels(fit_of_row)
    p, n_rows = len(whitened) - 1, len(fit_of_row)
    # Runs of `lags` zeros around each fit keep its windows from reaching another's rows.
    padded = np.zeros((p, n_rows + lags * (len(fits) + 1)))
    padded[:, np.arange(n_rows) + lags * (level_of_row + 1)] = whitened[:-1] * whitened[-1]
    sums = moving_sums(padded.T, lags + 1).T / math.sqrt(lags + 1)
    fit_of_window = fits.repeat(np.bincount(level_of_row) + lags)
    return BatchScores(stack_by_fit(sums, fit_of_window))


def cluster_scores(
    whitened: Floats, cluster_of_row: Integers, fit_of_cluster: Integers
) -> BatchScores:
    """The scores of CR1."""
    sums = [np.bincount(cluster_of_row, column * whitened[-1]) for column in whitened[:-1]]
    return BatchScores(stack_by_fit(np.array(sums), fit_of_cluster))


def adjusted_cluster_scores(
    fits: BatchSolution, whitened: Floats, cluster_of_row: Integers, fit_of_cluster: Integers
) -> BatchScores:
    """The scores and the quartics of CR2, for fits with an intercept."""
    p, n_clusters = fits.n_columns, len(fit_of_cluster)
    scores, traces = np.empty((n_clusters, p)), np.empty(n_clusters)
    # Each cluster's Q'Q and Q'A. The zeros at the end are picked by the padding's index of -1.
    squares, spills = np.zeros((2, n_clusters + 1, p, p))

    def fill_in(clusters: Integers, rows: Floats) -> None:
        batch, _ = adjust(rows[:, :, :-1])
        scores[clusters] = np.einsum("gi,gij->gj", rows[:, :, -1], batch.adjusted)
        squares[clusters] = batch_product(batch.rows.mT, batch.rows)
        spills[clusters] = batch_product(batch.rows.mT, batch.adjusted)
        traces[clusters] = np.einsum("gii->g", squares[clusters])

    list(over_clusters(ClusterRows(whitened.T.copy(), cluster_of_row), fill_in))
    # A cluster's leverage is the largest eigenvalue of Q'Q, which is no more than its trace.
    suspects = np.flatnonzero(traces > _HIGH_CLUSTER_LEVERAGE)
    leverage = np.linalg.eigvalsh(squares[suspects])[:, -1]
    doubtful = [fit_of_cluster[suspects[leverage > _HIGH_CLUSTER_LEVERAGE]]]

    present, level_of_cluster = present_levels(fit_of_cluster)
    quartics = np.empty((quartic_size(p), len(present)))
    for levels, clusters in padded_batches(level_of_cluster, len(present), p**3):
        moments = _fourth_moments(squares[clusters], spills[clusters])
        quartics[:, levels] = quartic_of(moments)
        indices = present[levels]
        doubtful.append(indices[_lacks_overall_df(moments, fits.aliased[:, indices])])
    return BatchScores(stack_by_fit(scores.T, fit_of_cluster), np.concatenate(doubtful), quartics)


def contrast_df(
    fits: BatchSolution, whitened: Floats, fit_of_row: Integers | slice, errors: Floats
) -> Floats:
    """The df of the t-test of each whitened contrast, `(p, k)`, given its standard error."""
    n_clusters, quartics = fits.batch.n_clusters, fits.batch.quartics
    if quartics is None:
        df = fits.df if n_clusters is None else n_clusters - 1
        return np.asarray(df[fit_of_row])
    whitened = np.where(fits.aliased[:, fit_of_row], 0, whitened)
    direction = whitened / np.linalg.norm(whitened, axis=0)
    inverse_df = np.zeros(len(errors))
    terms = combinations_with_replacement(direction, 4)
    for coefficients, (first, second, third, fourth) in zip(quartics, terms, strict=True):
        inverse_df += coefficients[fit_of_row] * first * second * third * fourth
    return np.where(errors > 0, np.maximum(1 / inverse_df, 1), np.nan)


def _fourth_moments(squares: Floats, spills: Floats) -> Floats:
    """Each fit's moments, from its clusters' Q'Q and Q'A, `(n_fits, n_clusters, p, p)`."""
    pool = summed_outer_products(spills)
    self_pairs = summed_outer_products(spills @ spills.mT)
    return summed_outer_products(squares) + moments_of_pairs(pool, pool) - self_pairs


def _lacks_overall_df(moments: Floats, aliased: Mask) -> Mask:
    """Whether each fit's overall F may have no denominator df, of which a single fit would warn."""
    # That test takes each kept coordinate after the intercept's, and has eta - q + 1 df.
    q = (~aliased[1:]).sum(axis=0)
    variance = joint_variance(moments[:, 1:, 1:, 1:, 1:], np.eye(len(aliased) - 1))
    return np.asarray(q * (q + 1) < (q - 1 + _LEAST_DF) * variance)
