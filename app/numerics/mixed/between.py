"""What a grouping's levels, as against the rows within them, say about the coefficients.

Two things come from each level's sums. A variance that is estimated as 0 is not known to be 0, so
a contrast that compares levels can have no more df than the levels give. And a predictor's slope
between levels may differ from that within them, which Mundlak's test finds by adding the levels'
means of that predictor to the model.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from ...arrays import Floats
from ..solution import Solution
from . import blocks
from .bounds import revealed, stage_rows
from .products import Products
from .search import Point

_RIDGE = 1e-10
"""Each level's Z'Z is about 1, and gains this so that a singular one has an inverse."""
_WHOLLY_BETWEEN = 0.99
"""A combination of columns that is this much between levels uses up one of their df."""
_NO_SHARE = 1e-8
"""A share of a sum of squares that could be rounding alone."""
_LEAST_Z = 2
"""A grouping whose statistics are all below this shows nothing, so its tests are not finished."""
_LEAST_TESTED_DF = 5
"""With fewer df than this, the levels' variance is too uncertain for Mundlak's test."""


class LevelDf(NamedTuple):
    """The limit that a grouping with a variance of 0 puts on the df."""

    between: Floats
    """The cross-product of the ordinary fit's whitened columns, between levels: `(rank, rank)`."""
    df: int
    """The number of levels, less the columns that vary only between them."""

    def limit(self, directions: Floats) -> Floats:
        """The most df for each unit contrast, `(n, rank)`, in the ordinary fit's coordinates.

        One that is mostly between levels gets `df`. Any other gets Satterthwaite's df, as if only
        its share between levels were uncertain.
        """
        shares = np.einsum("ij,ij->i", directions @ self.between, directions)
        return np.where(shares > 1 / 2, self.df, self.df / shares.clip(_NO_SHARE) ** 2)


class MundlakTests(NamedTuple):
    """For one grouping, what adding each design column's level means would do. Each is `(p,)`."""

    p_value: Floats
    """That of the means' coefficient, which is the slope between levels less that within them."""
    change: Floats
    """How far the column's own coefficient would move, in its standard errors."""


def level_df(products: Products, grouping: int) -> LevelDf:
    layout = products.groupings[grouping]
    zz, zx = _level_sums(products, grouping)
    inverse, _ = blocks.invert(zz, _RIDGE)
    between = zx.T @ blocks.times(inverse, zx)
    n_between = np.count_nonzero(np.linalg.eigvalsh(between) > _WHOLLY_BETWEEN)
    # The columns are shared among a level's q effects, and a part of a df counts as a whole one.
    df = max(int(layout.n_levels - n_between / layout.q), 1)
    rotation = products.to_ordinary[:-1, :-1]
    return LevelDf(rotation @ between @ rotation.T, df)


def mundlak_tests(point: Point, grouping: int, ordinary: Solution) -> MundlakTests:
    """The tests at the fitted variances. They are NaN where the two slopes cannot be told apart."""
    products, criterion = point.space.products, point.criterion
    untested = np.full(len(ordinary.coefficients), np.nan)
    if not _ones(products, grouping).any() or not ordinary.rank:
        return MundlakTests(untested, untested)
    columns = ordinary.projections[:, ordinary.coefficient_columns]
    columns = columns / np.abs(columns).max(axis=0).clip(np.finfo(float).tiny)
    means, level_weights = _level_means(products, grouping, columns)

    # A column of means is F v for some v, so all that is needed of it is in the equations.
    index, rows = stage_rows(products)[grouping]
    span = point.space.grouping_spans[grouping]
    regressions = (criterion.whitening.T @ criterion.regressions[index, criterion.xy].T).T
    v = np.zeros((len(regressions), means.shape[1]), order="F")
    per_effect = _ones(products, grouping) @ point.axes[span, span] / point.sds[span]
    v[rows] = (per_effect[:, None, None] * means).reshape(-1, means.shape[1])
    sum_sq = np.einsum("ij,ij->j", v, revealed(criterion, index, v))
    overlaps, scores = regressions[:, :-1].T @ v, regressions[:, -1] @ v
    information = sum_sq - np.square(overlaps).sum(axis=0)
    is_told_apart = (information > _NO_SHARE * sum_sq) & (level_weights @ means**2 > _NO_SHARE)
    information = np.where(is_told_apart, information, np.nan)
    z = scores / np.sqrt(information * criterion.rss / criterion.df)
    if not (np.abs(z) > _LEAST_Z).any():
        return MundlakTests(untested, untested)

    loadings = ordinary.loadings[ordinary.coefficient_columns, :-1]
    contrasts = loadings @ products.to_ordinary[:-1, :-1] @ criterion.whitening[:-1, :-1]
    scales = np.abs(contrasts).max(axis=1, keepdims=True)
    contrasts /= np.where(scales > 0, scales, np.nan)
    pulls = np.einsum("jc,cj->j", contrasts, overlaps) / np.linalg.norm(contrasts, axis=1)
    # Of the variance of the difference of the slopes, this share is from that between levels.
    between_share = information / (information + pulls**2)
    # The levels' variance was estimated with the difference still in it, so z² / df is a beta.
    levels_df = level_df(products, grouping).df
    df = np.minimum(levels_df / between_share**2, criterion.df)
    p_value = betainc((df - 1) / 2, 0.5, (1 - z**2 / df).clip(0))
    if levels_df < _LEAST_TESTED_DF:
        p_value = untested
    return MundlakTests(p_value, -z * pulls / np.sqrt(information))


def _ones(products: Products, grouping: int) -> Floats:
    """A grouping's random intercept in the columns of `Products`, or zeros if it has none."""
    z_columns = [column for term in products.groupings[grouping].terms for column in term]
    if 0 not in z_columns:
        return np.zeros(len(z_columns))
    return np.asarray(np.linalg.inv(products.to_effects[grouping])[:, z_columns.index(0)])


def _level_means(products: Products, grouping: int, columns: Floats) -> tuple[Floats, Floats]:
    """Each level's means of some columns, `(n_levels, m)`, and its weight, `(n_levels,)`.

    The columns are given in the ordinary fit's whitened coordinates: `(rank, m)`.
    """
    ones, (zz, zx) = _ones(products, grouping), _level_sums(products, grouping)
    weights = np.einsum("a,abl,b->l", ones, zz, ones)
    # With the levels along the last axis, numpy's inner loops are long.
    totals = np.einsum("a,cal->cl", ones, zx.T.reshape(len(columns), len(ones), len(weights)))
    means = columns.T @ products.to_ordinary[:-1, :-1] @ totals / weights
    return means.T, weights


def _level_sums(products: Products, grouping: int) -> tuple[Floats, Floats]:
    """Z'Z at each level, `(q, q, n_levels)`, and Z'X, `(q * n_levels, rank)`."""
    if grouping == 0:
        z = products.stack_z
        zx = blocks.times(z.transpose(1, 0, 2), products.stack_xy[:, :-1])
        return np.einsum("ral,rbl->abl", z, z), zx
    index, rows = stage_rows(products)[grouping]
    zz = products.cross_products[index, index][rows, rows]
    zx = products.cross_products[index, len(products.stages)][rows, :-1]
    return blocks.diagonal_blocks(zz, products.groupings[grouping].n_levels), zx
