"""The further pass over the rows that a robust covariance takes."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..design.blocks import over_blocks, width_for_levels
from ..design.frame import ModelFrame
from ..design.grouping import Grouping, learn_grouping
from ..design.reading import ModelData
from ..design.subsets import subset
from ..errors import Problem, quoted
from ..numerics import covariance as estimators
from ..numerics.clusters import ClusterRows, count_rounds
from ..numerics.covariance import ClusterSums, Covariance, CovarianceType, Scores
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
        return estimators.row_scores(model.whitened(block, frame), frame.weighting)

    def by_row(block: Floats, frame: ModelFrame) -> Scores:
        whitened = model.whitened(block, frame)
        absorbed = model.absorbed_leverage(whitened, frame, is_needed=kind in ("HC2", "HC3"))
        return estimators.heteroskedastic_scores(kind, whitened, frame.weighting, absorbed)

    def by_cluster(block: Floats, frame: ModelFrame) -> list[ClusterSums]:
        found = scores(block, frame)
        return [estimators.cluster_sums(found, way.codes(frame)) for way in ways]

    def cluster_rows(block: Floats, frame: ModelFrame) -> ClusterRows:
        whitened = model.whitened(block, frame)
        if others := effects.columns(frame):
            whitened = np.hstack([whitened[:, :-1], *others, whitened[:, -1:]])
        whitened = scaled_rows(whitened, frame.weighting.mass())
        return ClusterRows(np.ascontiguousarray(whitened), ways[0].codes(frame))

    def read_lot(lot: int, count: int) -> Iterable[ClusterRows]:
        own = subset(rows, lambda frame: ways[0].codes(frame) % count == lot) if count > 1 else rows
        return over_blocks(design, own, cluster_rows, width=design.width + effects.width)

    match kind:
        case "cluster":
            width = design.width + effects.width
            count = count_rounds(solution.n, ways[0].size, width) if effects.width else 1
            rounds = [partial(read_lot, lot, count) for lot in range(count)]
            return estimators.bias_reduced_clustered(solution, rounds)
        case "CR1":
            sizes = [way.size for way in ways]
            sums = over_blocks(design, rows, by_cluster, width=width_for_levels(design, max(sizes)))
            return estimators.clustered(solution._replace(absorbed=effects.rank), sizes, sums)
        case "HAC":
            return estimators.autocorrelated(solution, lags, over_blocks(design, rows, scores))
    return estimators.heteroskedastic(solution, kind, over_blocks(design, rows, by_row))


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
