"""The further pass over the rows that a robust covariance takes.

The estimators themselves are in `numerics/covariance.py`. This file feeds them the fitted rows.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..design.blocks import over_blocks, width_for_levels
from ..design.frame import ModelFrame, Rows, subset
from ..design.grouping import Grouping, learn_grouping
from ..design.reading import ModelData
from ..errors import Problem, quoted
from ..numerics import covariance as sandwich
from ..numerics.covariance import BlockScores, Covariance, CovarianceType
from ..numerics.cr2 import ClusterRows, adjusted_scores
from ..numerics.stack import LevelSums
from ..numerics.triangle import scaled_rows
from ..numerics.wald import table_directions
from .parts import Projection


class UnnestedEffects(NamedTuple):
    """The absorbed effects whose levels cross the clusters, and so count in their covariance."""

    rank: int = 0
    columns: Callable[[ModelFrame], list[Floats]] = lambda frame: []
    """Gives orthonormal columns that span these effects, on some rows and before weighting."""
    width: int = 0
    """The number of those columns."""
    allow_cr2: bool = True
    """False if there are too many levels to make the columns."""


FindUnnested = Callable[[Sequence[Grouping]], UnnestedEffects]
"""Takes the ways in which the rows are clustered."""


def estimate_covariance(
    projection: Projection,
    data: ModelData,
    kind: CovarianceType,
    lags: int,
    find_unnested: FindUnnested | None = None,
) -> Covariance:
    """The covariance of the coefficients. A model with absorbed effects gives `find_unnested`."""
    solution = projection.solution
    if kind == "classical":
        return Covariance(kind, solution.residual_df)
    if data.roles.clusters:
        return _clustered(projection, data, kind, find_unnested)
    if kind == "HAC" and lags >= solution.n:
        raise Problem("bad_option", f"`lags` is {lags}, but must be below the {solution.n} rows.")
    if not solution.rank or solution.is_perfect:
        return Covariance(kind, solution.residual_df)
    if kind == "HAC":
        return _autocorrelated(projection, data.rows, lags)
    return _heteroskedastic(projection, data.rows, kind)


def _heteroskedastic(projection: Projection, rows: Rows, kind: CovarianceType) -> Covariance:
    def step(block: Floats, frame: ModelFrame) -> BlockScores:
        whitened = projection.whiten(block, frame)
        leverage = projection.effects_leverage(whitened, frame, exactly=kind in ("HC2", "HC3"))
        return sandwich.heteroskedastic_scores(kind, whitened, frame.weighting, leverage)

    scores = over_blocks(projection.design, rows, step)
    return sandwich.heteroskedastic(projection.solution, kind, scores)


def _autocorrelated(projection: Projection, rows: Rows, lags: int) -> Covariance:
    def step(block: Floats, frame: ModelFrame) -> Floats:
        weighted = frame.weighting.whitened(projection.whiten(block, frame))
        return weighted[:, :-1] * weighted[:, -1:]

    scores = over_blocks(projection.design, rows, step)
    return sandwich.autocorrelated(projection.solution, lags, scores)


def _clustered(
    projection: Projection,
    data: ModelData,
    kind: CovarianceType,
    find_unnested: FindUnnested | None,
) -> Covariance:
    solution = projection.solution
    ways = _ways_to_cluster(data)
    unnested = UnnestedEffects() if find_unnested is None else find_unnested(ways)
    if len(ways) > 1 or not unnested.allow_cr2:
        kind = "CR1"
    if not solution.rank or solution.is_perfect:
        return Covariance(kind, min(way.size for way in ways) - 1)
    if kind == "cluster":
        return _cr2(projection, data.rows, ways[0], unnested)
    totals = _cluster_totals(projection, data.rows, ways)
    return sandwich.clustered(solution._replace(absorbed_rank=unnested.rank), totals)


def _ways_to_cluster(data: ModelData) -> list[Grouping]:
    """One grouping, or for two-way clusters both groupings and then their combination."""
    ways = list(data.roles.clusters)
    if len(ways) == 2:
        ways.append(tuple(dict.fromkeys(ways[0] + ways[1])))
    groupings = [learn_grouping(columns, data.rows) for columns in ways]
    for grouping in groupings:
        if grouping.size == 1:
            detail = f"Every row is in one cluster of {quoted(grouping.name)}, and clustered errors"
            raise Problem("single_cluster", f"{detail} need two. Check `cluster`, or use HC3.")
    return groupings


def _cluster_totals(projection: Projection, rows: Rows, ways: Sequence[Grouping]) -> list[Floats]:
    """For each way, (rank, n_clusters): the sum of the scores in each cluster."""
    design = projection.design
    sizes = [way.size for way in ways]

    def step(block: Floats, frame: ModelFrame) -> LevelSums.Part:
        whitened = projection.whiten(block, frame).T
        weights = frame.weighting.weights()
        residuals = whitened[-1] if weights is None else whitened[-1] * weights
        return LevelSums.part(whitened[:-1], [way.codes(frame) for way in ways], residuals, sizes)

    sums = LevelSums(projection.solution.rank, sizes)
    for part in over_blocks(design, rows, step, width=width_for_levels(design, max(sizes[:2]))):
        sums.add(part)
    return sums.totals


def _cr2(
    projection: Projection, rows: Rows, clusters: Grouping, unnested: UnnestedEffects
) -> Covariance:
    design, solution = projection.design, projection.solution

    def step(block: Floats, frame: ModelFrame) -> ClusterRows:
        whitened = projection.whiten(block, frame)
        effect_columns = unnested.columns(frame)
        if effect_columns:
            whitened = np.hstack([whitened[:, :-1], *effect_columns, whitened[:, -1:]])
        return ClusterRows(scaled_rows(whitened, frame.weighting.weights()), clusters.codes(frame))

    def read_share(share: int, n_shares: int) -> Iterable[ClusterRows]:
        """The rows of every `n_shares`-th cluster, since all of them may not fit in memory."""
        chosen = rows
        if n_shares > 1:
            chosen = subset(rows, lambda frame: clusters.codes(frame) % n_shares == share)
        return over_blocks(design, chosen, step, width=design.width + unnested.width)

    width = solution.rank + unnested.width
    scores, leverage_one, cluster_df = adjusted_scores(
        read_share, solution.n, clusters.size, solution.rank, width
    )
    covariance = sandwich.bias_reduced(scores, leverage_one, cluster_df)
    cluster_df = cluster_df.with_table(*table_directions(solution, covariance))
    return covariance._replace(cluster_df=cluster_df)
