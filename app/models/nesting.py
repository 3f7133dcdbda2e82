"""Whether one model lies within another, however their formulas are written, and its test."""

import math
from functools import reduce

import numpy as np

from ..arrays import Floats
from ..design.blocks import design_block, over_blocks
from ..design.frame import ModelFrame, Rows
from ..numerics.distributions import FTest
from ..numerics.solution import solve
from ..numerics.triangle import Triangle, merge, reduce_rows, scaled_rows
from ..numerics.wald import Restriction, f_test, fitted_coordinates
from .linear import LinearModel


def contains(large: LinearModel, small: LinearModel, rows: Rows) -> bool:
    """It does if the small model's columns add nothing to its rank."""
    if small.solution.spans_constant and not large.solution.spans_constant:
        return False
    known = set(large.design.names)
    named = enumerate(small.design.names, small.solution.design.start)
    if not (added := [place for place, name in named if place and name not in known]):
        return True
    joint = _side_by_side(large, small, [*added, -1], rows)
    return solve(joint, large.solution.spans_constant).rank <= large.solution.rank


def nested_test(small: LinearModel, large: LinearModel, largest: LinearModel, rows: Rows) -> FTest:
    """R's F, scaled by `largest`. Under a robust covariance, the Wald test in `large`."""
    df = large.solution.rank - small.solution.rank
    if large.covariance.factor is None:
        scale, gain = largest.solution, max(small.rss - large.rss, 0)
        statistic = math.nan if scale.is_perfect else gain / df / scale.sigma**2
        return FTest(statistic, df, scale.residual_df, gain)

    def overlap(block: Floats, frame: ModelFrame) -> Floats:
        other = small.whitened(design_block(small.design, frame), frame)
        own, other = (
            scaled_rows(whitened[:, :-1], frame.weighting.mass())
            for whitened in (large.whitened(block, frame), other)
        )
        return np.asarray(own.T @ other)

    # The hypothesis is that the fit has no part in the directions that the small model lacks.
    shared = sum(over_blocks(large.design, rows, overlap), np.zeros(()))
    directions = np.linalg.qr(shared, mode="complete")[0].T[-df:]
    fitted = fitted_coordinates(large.solution, large.triangle.centre.item(-1))
    return f_test(large.solution, large.covariance, Restriction(directions, directions @ fitted))


def _side_by_side(
    large: LinearModel, small: LinearModel, places: list[int], rows: Rows
) -> Triangle:
    """The triangle of the large design, and then of the small model's columns at `places`."""

    def step(block: Floats, frame: ModelFrame) -> Triangle:
        columns = np.vstack([block.T[:-1], design_block(small.design, frame).T[places]])
        return reduce_rows(columns.T, frame.weighting)

    joint = reduce(lambda *pair: merge(pair), over_blocks(large.design, rows, step))
    return joint._replace(inherited=np.append(_inherited(large)[:-1], _inherited(small)[places]))


def _inherited(model: LinearModel) -> Floats:
    inherited = model.triangle.inherited
    return np.zeros(model.design.width) if inherited is None else inherited
