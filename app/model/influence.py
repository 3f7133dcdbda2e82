"""Each fitted row's residual and influence."""

import math

import numpy as np

from ..arrays import Floats
from ..design.frame import HeldRows, ModelFrame
from ..numerics.influence import MEASURES, influence
from ..numerics.solution import whiten
from ..numerics.triangle import Weighting
from .estimation import estimate
from .model import Model
from .passes import claim_blocks, over_blocks
from .training import Training

_MOST_REFITS = 3


def row_measures(model: Model, rows: HeldRows) -> Floats:
    """One row for each of `MEASURES`, and a column for each fitted row."""
    solution = model.solution

    def step(block: Floats, weighting: Weighting, _: ModelFrame) -> Floats:
        response = block[:, -1].copy()
        return influence(solution, whiten(solution, block), response, weighting)

    claim_blocks(model.design, rows, copies=3, per_row=8 * len(MEASURES))
    measures = np.hstack(list(over_blocks(model.design, rows, step, 1)))
    *_, standardized, studentized, _ = measures
    if solution.residual_df > 1:
        for row in np.flatnonzero(np.isnan(studentized) & ~np.isnan(standardized))[:_MOST_REFITS]:
            studentized[row] = standardized[row] * solution.sigma / _sigma_without(model, rows, row)
    return measures


def _sigma_without(model: Model, rows: HeldRows, row: np.intp) -> float:
    """A gross outlier is nearly all of the RSS, so subtracting its share would leave no digits."""
    claim_blocks(model.design, rows, copies=0, per_row=len(rows.frame.columns) + 4)
    others = rows.frame.take(np.delete(np.arange(len(rows.frame.positions)), row))
    training = Training(
        model.design, rows._replace(frame=others), model.weighted, [], is_shard=True
    )
    solution = estimate(training).solution
    return math.nan if solution.is_perfect else solution.sigma
