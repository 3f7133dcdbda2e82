"""The further pass over the rows that a robust covariance takes."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..design.blocks import over_blocks, width_for_levels
from ..design.frame import ModelFrame, Rows
from ..design.grouping import Grouping, learn_grouping
from ..design.reading import ModelData
from ..design.subsets import subset
from ..errors import Problem, quoted
from ..numerics import covariance as estimators
from ..numerics.clusters import ClusterRows
from ..numerics.covariance import Covariance, CovarianceType, Scores
from ..numerics.cr2 import adjusted_scores
from ..numerics.stack import LevelSums
from ..numerics.triangle import scaled_rows
from .linear import LinearModel


class Unnested(NamedTuple):
    """The absorbed effects that count in a clustered covariance."""

    rank: int = 0
    columns: Callable[[ModelFrame], list[Floats]] = lambda _: []
    """Orthonormal columns for them, on some rows and before weighting."""
    width: int = 0
    has_cr2: bool = True


def robust_covariance(
    model: LinearModel,
    data: ModelData,
    kind: CovarianceType,
    lags: int,
    unnested: Callable[[Sequence[Grouping]], Unnested] = lambda _: Unnested(),
) -> Covariance:
    solution, design, rows = model.solution, model.design, data.rows
    if kind == "HAC" and lags >= solution.n:
        raise Problem("bad_option", f"`lags` is {lags}, but must be below the {solution.n} rows.")
    ways, df = _ways_to_cluster(data), solution.residual_df
    effects = unnested(ways) if ways else Unnested()
    if ways:
        kind = kind if len(ways) == 1 and effects.has_cr2 else "CR1"
        df = min(way.size for way in ways) - 1
    if not solution.rank or solution.is_perfect:
        return Covariance(kind, df)

    def scores(block: Floats, frame: ModelFrame) -> Floats:
        whitened = frame.weighting.whitened(model.whitened(block, frame))
        return whitened[:, :-1] * whitened[:, -1:]

    def by_row(block: Floats, frame: ModelFrame) -> Scores:
        whitened = model.whitened(block, frame)
        absorbed = model.absorbed_leverage(whitened, frame, is_needed=kind in ("HC2", "HC3"))
        return estimators.heteroskedastic_scores(kind, whitened, frame.weighting, absorbed)

    match kind:
        case "cluster":
            return _cr2(model, rows, ways[0], effects)
        case "CR1":
            totals = _cluster_totals(model, rows, ways)
            return estimators.clustered(solution._replace(absorbed_rank=effects.rank), totals)
        case "HAC":
            return estimators.autocorrelated(solution, lags, over_blocks(design, rows, scores))
    return estimators.heteroskedastic(solution, kind, over_blocks(design, rows, by_row))


def _cluster_totals(model: LinearModel, rows: Rows, ways: Sequence[Grouping]) -> list[Floats]:
    design, sizes = model.design, [way.size for way in ways]

    def step(block: Floats, frame: ModelFrame) -> LevelSums.Part:
        whitened, mass = model.whitened(block, frame).T, frame.weighting.weights()
        residuals = whitened[-1] if mass is None else whitened[-1] * mass
        return LevelSums.part(whitened[:-1], [way.codes(frame) for way in ways], residuals, sizes)

    sums = LevelSums(model.solution.rank, sizes)
    for part in over_blocks(design, rows, step, width=width_for_levels(design, max(sizes[:2]))):
        sums.add(part)
    return sums.totals


def _cr2(model: LinearModel, rows: Rows, clusters: Grouping, effects: Unnested) -> Covariance:
    def step(block: Floats, frame: ModelFrame) -> ClusterRows:
        whitened = model.whitened(block, frame)
        if others := effects.columns(frame):
            whitened = np.hstack([whitened[:, :-1], *others, whitened[:, -1:]])
        return ClusterRows(scaled_rows(whitened, frame.weighting.weights()), clusters.codes(frame))

    def read(turn: int, rounds: int) -> Iterable[ClusterRows]:
        own = rows
        if rounds > 1:
            own = subset(rows, lambda frame: clusters.codes(frame) % rounds == turn)
        return over_blocks(model.design, own, step, width=model.design.width + effects.width)

    n, rank = model.solution.n, model.solution.rank
    found = adjusted_scores(read, n, clusters.size, rank, rank + effects.width)
    return estimators.bias_reduced(*found)


def _ways_to_cluster(data: ModelData) -> list[Grouping]:
    """None, one, or two and then their combination."""
    ways = list(data.roles.clusters)
    if len(ways) == 2:
        ways.append(tuple(dict.fromkeys(ways[0] + ways[1])))
    groupings = [learn_grouping(columns, data.rows) for columns in ways]
    for grouping in groupings:
        if grouping.size == 1:
            detail = f"Every row is in one cluster of {quoted(grouping.name)}, and clustered errors"
            raise Problem("single_cluster", f"{detail} need two. Check `cluster`, or use HC3.")
    return groupings
