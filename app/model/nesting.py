"""Whether one model lies within another, however their formulas are written."""

import math

import numpy as np

from app.arrays import Floats
from app.design.blocks import design_block
from app.design.sample import HeldRows, Sample
from app.model.estimation import Reduction, combine
from app.model.model import Model
from app.model.passes import claim_blocks, over_blocks
from app.regression.solution import solve
from app.regression.triangle import Triangle, Weighting, reduce_rows


def are_nested(first: Model, second: Model, rows: HeldRows) -> bool:
    """They are if the smaller model's columns add nothing to the larger one's rank."""
    small, large = sorted((first, second), key=lambda model: model.solution.rank)
    if small.solution.spans_constant and not large.solution.spans_constant:
        return False
    known = set(large.blueprint.names)
    named = enumerate(small.blueprint.names, small.solution.design.start)
    if not (added := [place for place, name in named if place and name not in known]):
        return True
    joint = _side_by_side(large, small, [*added, -1], rows)
    return solve(joint, large.solution.spans_constant).rank <= large.solution.rank


def _side_by_side(large: Model, small: Model, places: list[int], rows: HeldRows) -> Triangle:
    """The triangle of the large design, and then of the small model's columns at `places`."""

    def step(block: Floats, weighting: Weighting, sample: Sample) -> Reduction:
        columns = np.vstack([block.T[:-1], design_block(small.blueprint, sample).T[places]])
        return Reduction(reduce_rows(columns.T, weighting), np.empty((2, 0)))

    inherited = np.append(_inherited(large)[:-1], _inherited(small)[places])
    growth = math.ceil(len(inherited) / large.blueprint.width)
    claim_blocks(large.blueprint, rows, copies=4 * growth, per_row=0)
    joint = combine(over_blocks(large.blueprint, rows, step, growth**2), len(inherited))
    assert joint is not None
    return joint.triangle._replace(inherited=inherited)


def _inherited(model: Model) -> Floats:
    inherited = model.triangle.inherited
    return np.zeros(model.blueprint.width) if inherited is None else inherited
