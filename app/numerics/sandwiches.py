"""Robust covariances for a batch of fits at once. `covariance` and `cr2` explain them.

Each function takes whitened rows, laid out by coordinate with the residual last, and the place of
each row's fit. It reduces rows of scores, whose cross-product in each fit is its covariance.
"""

import math
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from ..arrays import Floats, Integers
from .clusters import ClusterRows, adjust, over_clusters, product
from .covariance import CovarianceType, leverage_adjusted, moving_sums
from .fits import Fits
from .stack import Stack, padded_batches, present_levels, reduce_levels, summing
from .triangle import Weighting

WIDEST_CR2 = 10
"""The df of a fit take the fourth power of its columns."""

_HIGH_ROW_LEVERAGE = 1 - 1e-4
_HIGH_CLUSTER_LEVERAGE = 0.995
"""Beyond it, the sum over pairs of clusters would cancel to fewer than 11 digits."""


class Scores(NamedTuple):
    stack: Stack
    doubtful: Integers = np.empty(0, np.intp)
    """The fits that only the code for one fit can judge."""
    quartics: Floats | None = None
    """For CR2: what the df need, for each fit in the stack."""


def stacked(columns: Floats, places: Integers) -> Stack:
    block = np.vstack([np.ones(len(places)), columns])
    return reduce_levels(block.T, places, Weighting(), len(block))


def by_row(
    kind: CovarianceType, whitened: Floats, places: Integers, frequencies: Floats | None
) -> Scores:
    leverage = np.einsum("ij,ij->j", whitened[:-1], whitened[:-1])
    residuals = leverage_adjusted(kind, whitened[-1], leverage)
    scores = whitened[:-1] * (residuals if frequencies is None else residuals * frequencies**0.5)
    return Scores(stacked(scores, places), places[leverage > _HIGH_ROW_LEVERAGE])


def by_window(whitened: Floats, places: Integers, lags: int) -> Scores:
    """Each fit's rows are together and in order. Zeros between the fits keep the windows apart."""
    present, ranks = present_levels(places)
    padded = np.zeros((len(whitened) - 1, len(places) + lags * (len(present) + 1)))
    padded[:, np.arange(len(places)) + lags * (ranks + 1)] = whitened[:-1] * whitened[-1]
    sums = moving_sums(padded.T, lags + 1).T / math.sqrt(lags + 1)
    return Scores(stacked(sums, present.repeat(np.bincount(ranks) + lags)))


def by_cluster(whitened: Floats, cells: Integers, owners: Integers) -> Scores:
    """A cell is one fit's rows in one cluster, and `owners` has each cell's fit."""
    sums = [np.bincount(cells, column * whitened[-1]) for column in whitened[:-1]]
    return Scores(stacked(np.array(sums), owners))


def by_adjusted_cluster(fits: Fits, whitened: Floats, cells: Integers, owners: Integers) -> Scores:
    """CR2, for fits with an intercept."""
    width = fits.n_columns
    scores, leverage = np.empty((len(owners), width)), np.empty(len(owners))
    own, spills = np.zeros((2, len(owners) + 1, width, width))  # the last is padding

    def step(codes: Integers, rows: Floats) -> None:
        (factors, adjusted), _ = adjust(rows[:, :, :-1])
        scores[codes] = np.einsum("gi,gij->gj", rows[:, :, -1], adjusted)
        own[codes], spills[codes] = product(factors.mT, factors), product(factors.mT, adjusted)
        leverage[codes] = np.einsum("gii->g", own[codes])

    list(over_clusters(ClusterRows(whitened.T.copy(), cells), step))
    high = np.flatnonzero(leverage > _HIGH_CLUSTER_LEVERAGE)  # a trace bounds each eigenvalue
    doubtful = [owners[high[np.linalg.eigvalsh(own[high])[:, -1] > _HIGH_CLUSTER_LEVERAGE]]]
    present, ranks = present_levels(owners)
    quartics, packing = np.empty((quartic_size(width), len(present))), _packing(width)
    for some, members in padded_batches(ranks, len(present), width**3):
        moments = _moments(own[members], spills[members])
        quartics[:, some] = packing @ moments.reshape(len(some), -1).T
        # /fit warns if the overall F has no df. It tests each coordinate after the intercept's.
        size, slopes = (~fits.aliased[1:, present[some]]).sum(axis=0), moments[:, 1:, 1:, 1:, 1:]
        variance = np.einsum("gstts->g", slopes) + np.einsum("gsstt->g", slopes)
        doubtful.append(present[some][size * (size + 1) < (size - 0.999) * variance])
    return Scores(stacked(scores.T, owners), np.concatenate(doubtful), quartics)


def contrast_df(fits: Fits, whitened: Floats, places: Integers | slice, errors: Floats) -> Floats:
    """Of the t-test of each combination. For CR2 it is 1 over a quartic in the unit direction."""
    clusters, quartics = fits.batch.clusters, fits.batch.quartics
    if quartics is None:
        return np.asarray((fits.df if clusters is None else clusters - 1)[places])
    whitened = whitened * ~fits.aliased[:, places]
    unit, total = whitened / np.linalg.norm(whitened, axis=0), np.zeros(len(errors))
    terms = combinations_with_replacement(unit, 4)
    for coefficients, (first, second, third, fourth) in zip(quartics, terms, strict=True):
        total += coefficients[places] * first * second * third * fourth
    return np.where(errors > 0, np.maximum(1 / total, 1), np.nan)


def quartic_size(width: int) -> int:
    return math.comb(width + 3, 4)


def _moments(own: Floats, spills: Floats) -> Floats:
    """For each fit, the sum of N[i, j] N[k, l] over every pair of its clusters g and h.

    In the terms of docs/methods.md, N is B where g is h, and otherwise B D of g times D B of h.
    """
    count, clusters, width, _ = own.shape

    def products(matrices: Floats) -> Floats:
        flat = matrices.reshape(count, clusters, -1)
        return np.asarray(flat.mT @ flat).reshape(count, *[width] * 4)

    halves = products(spills).swapaxes(2, 3).reshape(count, width**2, width**2)
    all_pairs = (halves @ halves.mT).reshape(count, *[width] * 4).swapaxes(2, 3)
    return np.asarray(products(own) + all_pairs - products(spills @ spills.mT))


def _packing(width: int) -> csc_array:
    """Adds up the moments that multiply the same four coordinates."""
    indices = np.sort(np.indices([width] * 4).reshape(4, -1), axis=0)
    terms, places = present_levels(np.ravel_multi_index(tuple(indices), [width] * 4))
    return summing(places, np.ones(len(places)), len(terms))
