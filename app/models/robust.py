"""The further pass over the rows that a robust covariance takes.

The estimators themselves are in `numerics/covariance.py`. This file feeds them the fitted rows,
and `clustered.py` does so for clusters.
"""

from typing import TYPE_CHECKING

from ..arrays import Floats
from ..design.blocks import over_blocks
from ..design.frame import ModelFrame, Rows
from ..design.reading import ModelData
from ..errors import Problem
from ..numerics import covariance as sandwich
from ..numerics.covariance import BlockScores, Covariance, CovarianceType
from .parts import Projection

if TYPE_CHECKING:
    from .clustered import AbsorbedFactors


def estimate_covariance(
    projection: Projection,
    data: ModelData,
    kind: CovarianceType,
    lags: int,
    absorbed: "AbsorbedFactors | None" = None,
) -> Covariance:
    solution = projection.solution
    if kind == "classical":
        return Covariance(kind, solution.residual_df)
    if data.roles.clusters:
        from .clustered import clustered_covariance  # late, so that a plain fit starts quickly

        return clustered_covariance(projection, data, kind, absorbed)
    if kind == "HAC" and lags >= solution.n:
        raise Problem("bad_option", f"`lags` is {lags}, but must be below the {solution.n} rows.")
    if not solution.rank or solution.is_perfect:
        return Covariance(kind, solution.residual_df)
    if kind == "HAC":
        return autocorrelated(projection, data.rows, lags)
    return heteroskedastic(projection, data.rows, kind)


def heteroskedastic(projection: Projection, rows: Rows, kind: CovarianceType) -> Covariance:
    """HC0 to HC3."""

    def step(block: Floats, frame: ModelFrame) -> BlockScores:
        whitened = projection.whiten(block, frame)
        leverage = projection.effects_leverage(whitened, frame, exactly=kind in ("HC2", "HC3"))
        return sandwich.heteroskedastic_scores(kind, whitened, frame.weighting, leverage)

    scores = over_blocks(projection.design, rows, step)
    return sandwich.heteroskedastic(projection.solution, kind, scores)


def autocorrelated(projection: Projection, rows: Rows, lags: int) -> Covariance:
    """HAC."""

    def step(block: Floats, frame: ModelFrame) -> Floats:
        weighted = frame.weighting.equalised(projection.whiten(block, frame))
        return weighted[:, :-1] * weighted[:, -1:]

    scores = over_blocks(projection.design, rows, step)
    return sandwich.autocorrelated(projection.solution, lags, scores)
