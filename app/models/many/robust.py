"""The pass that gives a batch of fits their HC covariances."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from ...arrays import Floats, Integers
from ...design.frame import ModelFrame, Rows
from ...design.subsets import rows_where
from ...numerics.covariance import CovarianceType, leverage_adjusted
from ...numerics.fits import Fits, solve_each, triangles
from ...numerics.stack import Stack, merge_stacks, reduce_levels
from ...numerics.triangle import Weighting
from .model import Batch
from .reader import Reader

_HIGH_LEVERAGE = 1 - 1e-4
_LEAST_PIVOT = 1e-6
"""Of a covariance's factor, as a share of sigma."""


def with_robust(
    batch: Batch, reader: Reader, rows: Rows, counts: Floats, kind: CovarianceType
) -> Batch:
    """A fit with a row of high leverage, or whose covariance may be singular, leaves the batch."""
    intercept = reader.designs[0].terms.intercept
    fits = solve_each(batch.factor, batch.centre, counts[batch.numbers], intercept)
    known, is_sound = np.full(len(counts), -1), np.ones(len(batch.numbers), bool)
    known[batch.numbers] = np.arange(len(batch.numbers))

    def step(frame: ModelFrame) -> list[tuple[Stack, Integers]]:
        found = []
        for response, (block, used, _) in enumerate(reader.blocks(frame)):
            places = known[reader.numbers(used, response)]
            if (is_known := places >= 0).any():
                block = block if is_known.all() else block[is_known]
                weighting = rows_where(used, is_known).weighting
                found.append(_scores(fits, kind, block, places[is_known], weighting))
        return found

    def stacks() -> Iterator[Stack]:
        for stack, doubtful in chain.from_iterable(reader.map(rows, step)):
            is_sound[doubtful] = False
            yield stack

    robust = triangles(merge_stacks(stacks()).about(np.zeros(fits.n_columns + 1))[:, 1:])
    has_variance = _LEAST_PIVOT * fits.sigma < np.abs(robust.diagonal()).T
    is_sound &= (has_variance | fits.aliased).all(axis=0) & (fits.sigma > 0)
    if kind == "HC1":
        robust = robust * np.sqrt(fits.n / fits.df)
    return batch._replace(robust=robust).where(is_sound)


def _scores(
    fits: Fits, kind: CovarianceType, block: Floats, places: Integers, weighting: Weighting
) -> tuple[Stack, Integers]:
    whitened = weighting.whitened(fits.whiten(block, places).T).T
    if fits.aliased.any():
        whitened[:-1] *= ~fits.aliased[:, places]
    leverage = np.einsum("ij,ij->j", whitened[:-1], whitened[:-1])
    scores = np.ones_like(whitened, order="C")
    scores[1:] = whitened[:-1] * leverage_adjusted(kind, whitened[-1], leverage)
    stack = reduce_levels(scores.T, places, Weighting(None, weighting.frequencies), len(scores))
    return stack, places[leverage > _HIGH_LEVERAGE]
