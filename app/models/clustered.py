"""The passes over the rows that a clustered covariance takes, and the choice of its estimator.

An absorbed factor is *nested* if each of its levels lies within one cluster, and otherwise it is
*crossed*. Nested effects change no clustered covariance. Crossed ones add to each cluster's
leverage, which CR2 finds exactly from a column for each of their levels. Where those columns would
be too costly, there are two shortcuts:

- If every contrast rests on many clusters, their leverage hardly matters, and CR1 is used.
- Otherwise each crossed factor's leverage is taken as if it were the only factor. In a *cell*, the
  rows that a cluster and a level share, that is the cell's share of the level's weight. The rows
  are *stretched* for that leverage before CR2 adjusts them for the slopes'.

A cluster's *trace* is the sum of its rows' leverages. A *way* is one of the groupings by which a
fit is clustered. Where there are two, each is the other's *rival*, and the wider interval is given.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Mask
from ..design.blocks import over_blocks, width_for_levels
from ..design.frame import ModelFrame, Rows, subset
from ..design.grouping import Grouping, learn_grouping
from ..design.reading import ModelData
from ..errors import Problem, quoted
from ..limits import require_worker
from ..numerics import covariance as sandwich
from ..numerics import cr2
from ..numerics.absorption import DummyBasis
from ..numerics.covariance import Covariance, CovarianceType
from ..numerics.cr2 import ClusterRows
from ..numerics.rank import LEVERAGE_ONE
from ..numerics.schur import Schur
from ..numerics.stack import LevelSums
from ..numerics.triangle import scaled_rows
from ..numerics.wald import table_directions
from .absorbed_effects import MOST_DUMMIES
from .parts import Projection

_LEAST_PANEL_LEVELS = 10
"""An absorbed factor with fewer levels is taken for a control, and not for a panel's units."""
_MOST_QUICK_ROWS, _MOST_QUICK_WORK = 100_000, 2e9
"""Past so many rows or multiply-adds, a panel's default and two-way clusters take a shortcut."""
_MOST_CHEAP_WORK = 1e8
"""Past so many multiply-adds, they take CR1 if every trace is low."""
_MOST_INLINE_DUMMIES = 32
"""With more columns for crossed effects, the work is too slow for the event loop."""
_LOW_TRACE = 0.03
"""If no cluster's trace is higher, every contrast rests on over 30 clusters."""
_LEAST_SEARCHED_LEVERAGE = 0.25
"""A cluster whose slopes give it less leverage than this is not searched for a leverage of 1."""
_ROUGH_LEVERAGE_ONE = 0.9
"""The leverage of stretched rows is only rough, so it counts as 1 above this."""
_MOST_CELLS = 2**22
"""If there could be more cells than this, each row is taken for a cell."""
_LEAST_REGULAR_SCORES = 1e-4
"""Scores whose least singular value is above this many sigmas are plainly not singular."""


class AbsorbedFactors(NamedTuple):
    """A fit's absorbed factors, in the order of the formula, and how their levels meet."""

    groupings: list[Grouping]
    schur: Schur
    has_precision: bool
    """Whether the rows have weights, so that a level's weight is not its count."""


class _Leverage(NamedTuple):
    """How the leverage of the crossed effects is added to that of the slopes."""

    add_to: Callable[[Floats, ModelFrame], Floats]
    """Takes and gives whitened rows with their residuals last, before they are weighted."""
    n_added_columns: int = 0
    is_exact: bool = True

    @property
    def leverage_one_cutoff(self) -> float:
        return LEVERAGE_ONE if self.is_exact else _ROUGH_LEVERAGE_ONE


_SLOPES_ALONE = _Leverage(lambda whitened, frame: whitened)


class _ClusterSums(NamedTuple):
    scores: Floats
    """`(rank, n_clusters)`."""
    traces: Floats
    """`(n_clusters,)`: the sum of the leverage that the slopes give each row."""


def clustered_covariance(
    projection: Projection, data: ModelData, kind: CovarianceType, absorbed: AbsorbedFactors | None
) -> Covariance:
    """The covariance for the request's `cluster`. Two ways get the widest of three, unless CR1."""
    ways = [
        _Clustering(projection, data.rows, _learn_clusters(names, data.rows), absorbed)
        for names in data.roles.clusters
    ]
    solution = projection.solution
    if not solution.rank or solution.is_perfect:
        covariance = Covariance(kind, min(way.clusters.size for way in ways) - 1)
    elif kind == "CR1":
        covariance = sandwich.with_leverage_one(
            _cr1(ways),
            np.vstack([way.leverage_one_directions() for way in ways]),
            is_exact=all(way.has_exact_directions for way in ways),
        )
    elif len(ways) == 1:
        covariance = ways[0].cr2(must_be_quick=False)
    else:
        first, second = (way.cr2(must_be_quick=True) for way in ways)
        covariance = first._replace(rivals=(second, _cr1(ways)))
    return covariance._replace(cluster=" + ".join(way.clusters.name for way in ways))


def panel_covariance(
    projection: Projection, rows: Rows, absorbed: AbsorbedFactors
) -> Covariance | None:
    """The default covariance with absorbed effects, or None if no factor has enough levels.

    The first such factor is taken for the panel's units. A later one with more levels could as well
    be those, as in `| year + firm`, so the largest is the first one's rival.
    """
    eligible = [factor for factor in absorbed.groupings if factor.size >= _LEAST_PANEL_LEVELS]
    if not eligible:
        return None
    first, largest = eligible[0], max(eligible, key=lambda factor: factor.size)
    if not projection.solution.rank or projection.solution.is_perfect:
        return Covariance("cluster", first.size - 1, cluster=first.name)
    covariance = _Clustering(projection, rows, first, absorbed).cr2(must_be_quick=True)
    if largest is not first:
        rival = _Clustering(projection, rows, largest, absorbed).cr2(must_be_quick=True)
        covariance = covariance._replace(rivals=(rival._replace(cluster=largest.name),))
    return covariance._replace(cluster=first.name)


def _learn_clusters(names: tuple[str, ...], rows: Rows) -> Grouping:
    clusters = learn_grouping(names, rows)
    if clusters.size == 1:
        detail = f"Every row is in one cluster of {quoted(clusters.name)}, and clustered errors"
        raise Problem("single_cluster", f"{detail} need two. Check `cluster`, or use HC3.")
    return clusters


def _combination(first: Grouping, second: Grouping, rows: Rows) -> Grouping:
    return learn_grouping(tuple(dict.fromkeys(first.names + second.names)), rows)


@dataclass(eq=False)
class _Clustering:
    """One way to cluster a fit's rows.

    A step may be sent to another process, so none refers to this object, which holds the rows.
    """

    projection: Projection
    rows: Rows
    clusters: Grouping
    absorbed: AbsorbedFactors | None

    @cached_property
    def crossed(self) -> list[int]:
        """The indices of the crossed factors, from the most levels to the fewest."""
        if self.absorbed is None:
            return []
        groupings, schur = self.absorbed.groupings, self.absorbed.schur
        return [
            factor
            for factor in schur.order
            if not _is_nested(groupings[factor], self.clusters, self.rows)
        ]

    @cached_property
    def sums(self) -> _ClusterSums:
        projection, clusters = self.projection, self.clusters
        design, rank = projection.design, projection.solution.rank

        def step(block: Floats, frame: ModelFrame) -> LevelSums.Part:
            columns = projection.whiten(block, frame).T
            leverage = np.einsum("ij,ij->j", columns[:-1], columns[:-1])
            columns[:-1] *= columns[-1]
            columns[-1] = leverage
            weights = frame.weighting.weights()
            return LevelSums.part(columns, [clusters.codes(frame)], weights, [clusters.size])

        sums = LevelSums(rank + 1, [clusters.size])
        width = width_for_levels(design, clusters.size)
        for block_sums in over_blocks(design, self.rows, step, width=width):
            sums.add(block_sums)
        return _ClusterSums(scores=sums.totals[0][:-1], traces=sums.totals[0][-1])

    def cr2(self, *, must_be_quick: bool) -> Covariance:
        """CR2, or a shortcut if the exact one is out of reach."""
        solution = self.projection.solution
        is_in_reach = is_cheap = self._n_dummies <= MOST_DUMMIES
        if must_be_quick and self.absorbed is not None:
            is_in_reach = self._are_dummies_quick and solution.n <= _MOST_QUICK_ROWS
            is_cheap = is_in_reach and self._dummy_work <= _MOST_CHEAP_WORK
        if not is_cheap and self._has_low_traces():
            return _cr1([self])
        leverage = self._leverage(self.rows, exactly=is_in_reach)

        def read(round_index: int, n_rounds: int) -> Iterable[ClusterRows]:
            """The rows of every `n_rounds`-th cluster, since all of them may not fit in memory."""
            if n_rounds == 1:
                return self._cluster_rows(self.rows, leverage)
            is_chosen = np.arange(self.clusters.size) % n_rounds == round_index
            return self._cluster_rows(self._rows_of(is_chosen), leverage)

        scores, directions, cluster_df = cr2.adjusted_scores(
            read,
            n=solution.n,
            n_clusters=self.clusters.size,
            rank=solution.rank,
            n_coordinates=solution.rank + leverage.n_added_columns,
            leverage_one_cutoff=leverage.leverage_one_cutoff,
            is_stretched=not leverage.is_exact,
        )
        covariance = sandwich.bias_reduced(scores)
        covariance = sandwich.with_leverage_one(covariance, directions, is_exact=leverage.is_exact)
        cluster_df = cluster_df.with_table(*table_directions(solution, covariance))
        return covariance._replace(cluster_df=cluster_df)

    def leverage_one_directions(self) -> Floats:
        """`(k, rank)`: the directions in which a cluster has a leverage of 1."""
        solution, is_searched = (
            self.projection.solution,
            self.sums.traces > _LEAST_SEARCHED_LEVERAGE,
        )
        if not is_searched.any() or self._has_regular_scores():
            return np.empty((0, solution.rank))
        rows = self._rows_of(is_searched)

        def directions_above(least: float, leverage: _Leverage) -> Floats:
            return cr2.leverage_one_directions(
                self._cluster_rows(rows, leverage),
                n=solution.n,
                rank=solution.rank,
                n_coordinates=solution.rank + leverage.n_added_columns,
                leverage_one_cutoff=least,
            )

        # Many slopes add up to a high trace though none has a high leverage, which is quick to see.
        if self.crossed and not len(directions_above(_LEAST_SEARCHED_LEVERAGE, _SLOPES_ALONE)):
            return np.empty((0, solution.rank))
        leverage = self._leverage(rows, exactly=self.has_exact_directions)
        return directions_above(leverage.leverage_one_cutoff, leverage)

    @property
    def has_exact_directions(self) -> bool:
        return not self.crossed or self._are_dummies_quick

    def _has_low_traces(self) -> bool:
        # The traces add up to the rank, so with few clusters no pass is needed to tell.
        mean_trace = self.projection.solution.rank / self.clusters.size
        return mean_trace <= _LOW_TRACE and self.sums.traces.max() <= _LOW_TRACE

    def _has_regular_scores(self) -> bool:
        """Whether the scores rule out a leverage of 1, in whose direction all would be zero."""
        solution = self.projection.solution
        if self.crossed or self.clusters.size <= solution.rank:
            return False
        least = np.linalg.svdvals(self.sums.scores).min()
        return bool(least > _LEAST_REGULAR_SCORES * solution.sigma)

    @property
    def _n_dummies(self) -> int:
        if self.absorbed is None:
            return 0
        return sum(self.absorbed.groupings[factor].size for factor in self.crossed)

    @property
    def _dummy_work(self) -> int:
        return self.projection.solution.n * self._n_dummies**2

    @property
    def _are_dummies_quick(self) -> bool:
        return self._n_dummies <= MOST_DUMMIES and self._dummy_work <= _MOST_QUICK_WORK

    def _rows_of(self, is_chosen: Mask) -> Rows:
        """The rows of some of the clusters."""
        clusters = self.clusters
        return subset(self.rows, lambda frame: is_chosen[clusters.codes(frame)])

    def _cluster_rows(self, rows: Rows, leverage: _Leverage) -> Iterable[ClusterRows]:
        projection, clusters = self.projection, self.clusters

        def step(block: Floats, frame: ModelFrame) -> ClusterRows:
            whitened = leverage.add_to(projection.whiten(block, frame), frame)
            weighted = scaled_rows(whitened, frame.weighting.weights())
            return ClusterRows(weighted, clusters.codes(frame))

        width = projection.design.width + leverage.n_added_columns
        return over_blocks(projection.design, rows, step, width=width)

    def _leverage(self, rows: Rows, *, exactly: bool) -> _Leverage:
        """The crossed effects' leverage, for the rows of some whole clusters."""
        if self.absorbed is None or not self.crossed:
            return _SLOPES_ALONE
        if self._n_dummies > _MOST_INLINE_DUMMIES:
            require_worker()
        if exactly:
            return _by_dummies(self.absorbed, self.crossed)
        groupings, schur = self.absorbed.groupings, self.absorbed.schur
        stretches = [
            self._stretch(rows, groupings[factor], schur.crossing.level_weights[factor])
            for factor in self.crossed
        ]

        def add_to(whitened: Floats, frame: ModelFrame) -> Floats:
            whitened[:, :-1] += sum(stretch(whitened[:, :-1], frame) for stretch in stretches)
            return whitened

        return _Leverage(add_to, is_exact=False)

    def _stretch(
        self, rows: Rows, factor: Grouping, level_weights: Floats
    ) -> Callable[[Floats, ModelFrame], Floats]:
        """What to add to whitened rows Q, to make (I - H)^(-1/2) Q for one factor's hat matrix H.

        Within a cluster, H multiplies each cell's mean by the cell's share, and leaves the rest.
        """
        projection = self.projection
        design, solution = projection.design, projection.solution

        def gains(weights: Floats | None, frame: ModelFrame) -> Floats:
            shares = (1 if weights is None else weights) / level_weights[factor.codes(frame)]
            return sandwich.leverage_adjusted("HC2", np.ones(frame.n), shares)[:, None] - 1

        def stretch_each_row(whitened: Floats, frame: ModelFrame) -> Floats:
            return gains(frame.weighting.weights(), frame) * whitened

        if min(solution.n, self.clusters.size * factor.size) > _MOST_CELLS:
            return stretch_each_row
        cells = _combination(self.clusters, factor, rows)
        if cells.size == solution.n:
            return stretch_each_row

        def step(block: Floats, frame: ModelFrame) -> LevelSums.Part:
            columns = projection.whiten(block, frame).T
            columns[-1] = 1
            weights = frame.weighting.weights()
            return LevelSums.part(columns, [cells.codes(frame)], weights, [cells.size])

        sums = LevelSums(solution.rank + 1, [cells.size])
        width = width_for_levels(design, cells.size)
        for block_sums in over_blocks(design, rows, step, width=width):
            sums.add(block_sums)
        cell_weights = sums.totals[0][-1]
        cell_means = sums.totals[0][:-1] / cell_weights

        def stretch(whitened: Floats, frame: ModelFrame) -> Floats:
            codes = cells.codes(frame)
            return np.asarray(gains(cell_weights[codes], frame) * cell_means.take(codes, axis=1).T)

        return stretch


def _by_dummies(absorbed: AbsorbedFactors, crossed: list[int]) -> _Leverage:
    """The exact leverage, from orthonormal columns that span the crossed effects."""
    groupings, schur = absorbed.groupings, absorbed.schur
    nested, largest = [factor for factor in schur.order if factor not in crossed], schur.largest
    # A basis needs some factor to be given. If none is nested, the largest is, and then its own
    # dummies count too, scaled to a norm of 1.
    basis = DummyBasis(schur, given=nested or [largest])
    largest_dummies = np.zeros((0, 0)) if nested else np.diag(schur.largest_weights**-0.5)

    def add_to(whitened: Floats, frame: ModelFrame) -> Floats:
        codes = [grouping.codes(frame) for grouping in groupings]
        columns = [basis.rows(codes)]
        if not nested:
            columns.append(largest_dummies[codes[largest]])
        return np.hstack([whitened[:, :-1], *columns, whitened[:, -1:]])

    return _Leverage(add_to, n_added_columns=basis.width + len(largest_dummies))


def _is_nested(factor: Grouping, clusters: Grouping, rows: Rows) -> bool:
    """Whether each level of the factor lies within one cluster."""
    if factor.size < clusters.size:
        return False
    if set(clusters.names) <= set(factor.names):
        return True

    def step(frame: ModelFrame) -> tuple[Integers, Integers]:
        return factor.codes(frame), clusters.codes(frame)

    cluster_of_level = np.full(factor.size, -1)
    for level_codes, cluster_codes in rows.map(step, width=2):
        is_new = cluster_of_level[level_codes] < 0
        cluster_of_level[level_codes[is_new]] = cluster_codes[is_new]
        if (cluster_of_level[level_codes] != cluster_codes).any():
            return False
    return True


# CR1.


class _Counts(NamedTuple):
    """What CR1's correction for a small sample counts."""

    n: int
    n_clusters: int
    n_effects: int


def _cr1(ways: Sequence[_Clustering]) -> Covariance:
    """CR1 for one way to cluster, or for two."""
    first = ways[0]
    solution = first.projection.solution
    scores = [way.sums.scores for way in ways]
    if len(ways) == 2:
        both = _combination(first.clusters, ways[1].clusters, first.rows)
        scores.append(_Clustering(first.projection, first.rows, both, None).sums.scores)
    counts = _Counts(solution.n, min(way.clusters.size for way in ways), n_effects=0)
    if first.absorbed is not None:
        counts = _counts_with_effects(ways, first.absorbed)
    return sandwich.clustered(scores, counts.n, counts.n_clusters, solution.rank + counts.n_effects)


def _counts_with_effects(ways: Sequence[_Clustering], absorbed: AbsorbedFactors) -> _Counts:
    """The counts without the nested factors, and without any row that is alone in a level.

    Such a row is fitted exactly by its own effect, and so says nothing of the slopes.
    """
    groupings, schur = absorbed.groupings, absorbed.schur
    rows, solution = ways[0].rows, ways[0].projection.solution
    clusters = [way.clusters for way in ways]
    crossed = [factor for factor in schur.order if all(factor in way.crossed for way in ways)]
    # Without any crossed factor, the constant still counts.
    n_effects = min(schur.with_factors(crossed).rank if crossed else 1, solution.absorbed_rank)
    is_singleton = [counts == 1 for counts in _level_counts(absorbed, rows)]
    if not any(levels.any() for levels in is_singleton):
        return _Counts(solution.n, min(way.size for way in clusters), n_effects)

    def step(frame: ModelFrame) -> tuple[Mask, list[Integers]]:
        """Whether each row is alone in each factor, and the clusters of the other rows."""
        pairs = zip(is_singleton, groupings, strict=True)
        is_alone = np.array([levels[grouping.codes(frame)] for levels, grouping in pairs])
        counts_as_row = ~is_alone.any(axis=0)
        return is_alone, [way.codes(frame)[counts_as_row] for way in clusters]

    n, has_rows = solution.n, [np.zeros(way.size, bool) for way in clusters]
    for is_alone, codes_by_way in rows.map(step, width=len(groupings)):
        n -= int(is_alone.any(axis=0).sum())
        n_effects -= int(is_alone[crossed].any(axis=0).sum())
        for way_has_rows, codes in zip(has_rows, codes_by_way, strict=True):
            way_has_rows[codes] = True
    # With one cluster left, everything rests on it and is null.
    n_clusters = max(min(int(way_has_rows.sum()) for way_has_rows in has_rows), 2)
    return _Counts(n, n_clusters, max(n_effects, 1))


def _level_counts(absorbed: AbsorbedFactors, rows: Rows) -> list[Floats]:
    """For each absorbed factor, the number of observations at each level."""
    groupings, schur = absorbed.groupings, absorbed.schur
    if not absorbed.has_precision:
        return schur.crossing.level_weights
    sizes = [grouping.size for grouping in groupings]

    def step(frame: ModelFrame) -> LevelSums.Part:
        codes = [grouping.codes(frame) for grouping in groupings]
        return LevelSums.part(np.ones((1, frame.n)), codes, frame.frequencies, sizes)

    sums = LevelSums(1, sizes)
    for block_sums in rows.map(step, width=len(groupings)):
        sums.add(block_sums)
    return [totals[0] for totals in sums.totals]
