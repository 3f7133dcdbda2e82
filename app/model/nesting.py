"""Whether one model lies within another, however their formulas are written."""

import math

import numpy as np

from ..arrays import Floats
from ..design.blocks import design_block
from ..design.frame import HeldRows, ModelFrame
from ..numerics.solution import solve
from ..numerics.triangle import Triangle, Weighting, reduce_rows
from .estimation import Reduction, combine
from .model import Model
from .passes import claim_blocks, over_blocks


def are_nested(first: Model, second: Model, rows: HeldRows) -> bool:
    """They are if the smaller model's columns add nothing to the larger one's rank."""
    small, large = sorted((first, second), key=lambda model: model.solution.rank)
    if small.solution.spans_constant and not large.solution.spans_constant:
        return False
    known = set(large.design.names)
    named = enumerate(small.design.names, small.solution.design.start)
    if not (added := [place for place, name in named if place and name not in known]):
        return True
    joint = _side_by_side(large, small, [*added, -1], rows)
    return solve(joint, large.solution.spans_constant).rank <= large.solution.rank


def _side_by_side(large: Model, small: Model, places: list[int], rows: HeldRows) -> Triangle:
    """The triangle of the large design, and then of the small model's columns at `places`."""

    def step(block: Floats, weighting: Weighting, frame: ModelFrame) -> Reduction:
        columns = np.vstack([block.T[:-1], design_block(small.design, frame).T[places]])
        return Reduction(reduce_rows(columns.T, weighting), np.empty((2, 0)))

    inherited = np.append(_inherited(large)[:-1], _inherited(small)[places])
    growth = math.ceil(len(inherited) / large.design.width)
    claim_blocks(large.design, rows, copies=4 * growth, per_row=0)
    joint = combine(over_blocks(large.design, rows, step, growth**2), len(inherited))
    assert joint is not None
    return joint.triangle._replace(inherited=inherited)


def _inherited(model: Model) -> Floats:
    inherited = model.triangle.inherited
    return np.zeros(model.design.width) if inherited is None else inherited
