"""How well a model predicts rows that its fit has not seen, found without refitting.

The design stays as all the rows gave it, and so do a mixed model's variances.
"""

import math
from collections.abc import Iterator

import numpy as np

from ..arrays import Floats, Integers
from ..design.blocks import design_block, over_blocks
from ..design.frame import HeldRows, ModelFrame
from ..design.grouping import Grouping
from ..errors import Notice
from ..numerics.deletion import AbsorbedLevels, deleted_residuals
from ..numerics.diagnostics import MEASURES
from ..numerics.triangle import norms, scaled_rows
from ..parallel import block_rows
from .absorbed_effects import MOST_DUMMIES, SweptProjection
from .model import Model


def cv_rmse(
    model: Model, rows: HeldRows, clusters: Grouping | None, notices: list[Notice]
) -> float:
    """The root mean square error of predicting each observation from the others.

    With `clusters`, it is predicted from the other clusters. The mean counts frequencies but not
    precision. If the result is NaN, the reason is added to `notices`.
    """
    if isinstance(model.projection, SweptProjection) and model.projection.basis is None:
        need = f"the absorbed factors after the largest to have at most {MOST_DUMMIES} levels"
        notices.append(Notice("no_cv_rmse", f"`cv_rmse` is null, because it needs {need}."))
        return math.nan
    if clusters is None:
        error_norms = _without_each_row(model, rows)
    else:
        error_norms = _without_each_cluster(model, rows, clusters)
    rmse = math.hypot(*error_norms) / math.sqrt(model.data.inputs.n)
    if math.isnan(rmse):
        unit = "row" if clusters is None else "cluster"
        cause = f"some {unit} cannot be predicted from the others, as when no other has its level"
        notices.append(Notice("no_cv_rmse", f"`cv_rmse` is null, because {cause}."))
    return rmse


def _without_each_row(model: Model, rows: HeldRows) -> Iterator[float]:
    """The norm of each block's errors. An error is the residual over 1 less the leverage."""

    def step(block: Floats, frame: ModelFrame) -> float:
        measures = dict(zip(MEASURES, model.influence(block, frame), strict=True))
        leverage = measures["leverage"]
        return _norm(measures["residual"] / np.where(leverage < 1, 1 - leverage, np.nan), frame)

    return iter(over_blocks(model.design, rows, step, width=model.row_width))


def _without_each_cluster(model: Model, rows: HeldRows, clusters: Grouping) -> Iterator[float]:
    """The norm of the errors of each block of whole clusters. It stops at the first NaN."""
    projection = model.projection
    assert projection is not None
    basis = projection.basis if isinstance(projection, SweptProjection) else None
    codes = clusters.codes(rows.frame)
    width = model.design.width + (0 if basis is None else basis.width)
    for members in _whole_clusters(codes, block_rows(width)):
        frame = rows.frame.take(members)
        whitened, levels = projection.whiten(design_block(model.design, frame), frame), None
        if basis is not None:
            level_codes = [grouping.codes(frame) for grouping in model.groupings]
            whitened = np.hstack([basis.rows(level_codes), whitened])
            levels = AbsorbedLevels(level_codes[basis.largest], basis.largest_weights)
        weights = frame.weighting.weights()
        if weights is None:
            weights = np.ones(frame.n)
        errors = deleted_residuals(whitened, weights, codes[members] - codes[members[0]], levels)
        if errors is None:
            yield math.nan
            return
        yield _norm(errors, frame)


def _whole_clusters(codes: Integers, length: int) -> list[Integers]:
    """The rows in order of their clusters, cut between clusters into runs of about `length`."""
    order = codes.argsort(kind="stable")
    cluster_starts = np.flatnonzero(np.diff(codes[order])) + 1
    starts_a_run = np.diff(cluster_starts // length, prepend=0) > 0
    return np.split(order, cluster_starts[starts_a_run])


def _norm(errors: Floats, frame: ModelFrame) -> float:
    return float(norms(scaled_rows(errors, frame.frequencies)[:, None]).item())
