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
from ..numerics.wald import Restriction, f_test
from .linear import LinearModel


def contains(large: LinearModel, small: LinearModel, rows: Rows) -> bool:
    """It does if the small model's columns, and any change of offset, add nothing to its rank."""
    if small.solution.spans_constant and not large.solution.spans_constant:
        return False
    known = set(large.design.names)
    named = enumerate(small.design.names, small.solution.design.start)
    added = [place for place, name in named if place and name not in known]
    if not added and same_offsets(large, small):
        return True
    joint = _side_by_side(large, small, added, rows)
    return solve(joint, large.solution.spans_constant).rank <= large.solution.rank


def same_offsets(*models: LinearModel) -> bool:
    return len({frozenset(one.text for one in model.design.terms.offsets) for model in models}) == 1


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
            scaled_rows(whitened, frame.weighting.mass())
            for whitened in (large.whitened(block, frame)[:, :-1], other)
        )
        return np.asarray(own.T @ other)

    # The hypothesis is that the small model's residuals have no part in the directions it lacks.
    shared = sum(over_blocks(large.design, rows, overlap), np.zeros(()))
    directions = np.linalg.qr(shared[:, :-1], mode="complete")[0].T[-df:]
    gaps = directions @ shared[:, -1]
    return f_test(large.solution, large.covariance, Restriction(directions, gaps))


def _side_by_side(
    large: LinearModel, small: LinearModel, places: list[int], rows: Rows
) -> Triangle:
    """The triangle of the large design, and then of the small model's columns at `places`.

    Those are followed by the difference of the two offsets, and by the response.
    """

    def step(block: Floats, frame: ModelFrame) -> Triangle:
        other = design_block(small.design, frame).T
        columns = np.vstack([block.T[:-1], other[places], other[-1] - block.T[-1], other[-1]])
        return reduce_rows(columns.T, frame.weighting)

    joint = reduce(lambda *pair: merge(pair), over_blocks(large.design, rows, step))
    own, other = _inherited(large), _inherited(small)
    shift = large.solution.noise[-1] + small.solution.noise[-1]
    return joint._replace(inherited=np.r_[own[:-1], other[places], shift, other[-1]])


def _inherited(model: LinearModel) -> Floats:
    inherited = model.triangle.inherited
    return np.zeros(model.design.width) if inherited is None else inherited
