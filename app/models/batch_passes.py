"""The further passes over the rows of a batch of fits: for more digits, or a robust covariance."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain

import numpy as np

from ..arrays import Floats, Integers, Mask
from ..design.frame import HeldRows, ModelFrame, Rows, rows_where
from ..design.grouping import Grouping, learn_grouping, rows_of_groups
from ..design.reading import ModelData
from ..numerics import batch_covariance
from ..numerics.batch_covariance import BatchScores, quartic_size, stack_by_fit
from ..numerics.batch_solution import BatchSolution, FitBatch, precise_products, qr_triangles
from ..numerics.covariance import CovarianceType
from ..numerics.stack import Stack, merge_any, present_levels
from ..numerics.triangle import scaled_rows
from ..parallel import block_rows
from .batch_reader import BatchReader, block_where
from .estimators import Estimator

NEED_COMPLETE_GROUPS = ("cluster", "CR1", "HAC")
"""For these covariances, a batch must see all of a fit's rows at once."""

_LEAST_PIVOT = 1e-6
"""A covariance may be singular if its root has a pivot below this share of sigma."""

_Step = Callable[[Floats, Integers, ModelFrame], BatchScores]
"""Takes a block of one response, the index in the batch of each row's fit, and the rows."""


def refined(fits: BatchSolution, reader: BatchReader, rows: Rows) -> FitBatch:
    """The batch with its triangles in a better basis, as `numerics/refinement.py` explains."""
    bases = fits.loadings

    def step(block: Floats, fit_of_row: Integers, frame: ModelFrame) -> BatchScores:
        # Without an intercept, the bases have no row for the constant.
        rebased = precise_products(block.T[-len(bases) :], bases, fit_of_row)
        weighted = _weighted(fits, rebased, fit_of_row, frame.weighting.weights())
        return BatchScores(stack_by_fit(weighted, fit_of_row))

    by_frame = reader.map(rows, _on_each_response(reader, fits.batch, step))
    stacks = (scores.stack for scores in chain.from_iterable(by_frame))
    return fits.batch._replace(bases=bases, refined_r=_triangle_of_each(fits, len(bases), stacks))


def with_robust_covariance(
    fits: BatchSolution, reader: BatchReader, data: ModelData, estimator: Estimator
) -> FitBatch:
    """The batch with its robust covariances, less the fits of high leverage or a singular one."""
    kind, n_fits = estimator.covariance, len(fits.n)
    clusters = learn_grouping(data.roles.clusters[0], data.rows) if data.roles.clusters else None
    # In these units, the rounding of one fit's moving sums is too small to reach the next fit's.
    units = np.where(fits.sigma > 0, fits.sigma, 1)
    step = partial(_scores, fits, units, estimator, clusters)
    on_frame = _on_each_response(reader, fits.batch, step)
    if kind in NEED_COMPLETE_GROUPS:
        by_frame: Iterable[list[BatchScores]] = map(on_frame, _complete_groups(fits, reader, data))
    else:
        by_frame = reader.map(data.rows, on_frame)

    is_doubtful, n_scores = np.zeros(n_fits, bool), np.zeros(n_fits)
    quartics = np.zeros((quartic_size(fits.n_columns), n_fits)) if kind == "cluster" else None

    def stacks() -> Iterator[Stack]:
        """Each stack of scores. On the way, what comes with it goes into the arrays above."""
        for scores in chain.from_iterable(by_frame):
            is_doubtful[scores.doubtful] = True
            n_scores[scores.stack.levels] += scores.stack.counts
            if quartics is not None:
                quartics[:, scores.stack.levels] = scores.quartics
            yield scores.stack

    roots = _triangle_of_each(fits, fits.n_columns, stacks())
    is_sound = _has_clear_covariance(fits, kind, roots, units) & ~is_doubtful & (n_scores > 1)
    if kind == "CR1":
        units *= np.sqrt(n_scores / (n_scores - 1) * (fits.n - 1) / fits.df)
    elif kind in ("HC1", "HAC"):
        units *= np.sqrt(fits.n / fits.df)
    batch = fits.batch._replace(
        covariance_roots=roots * units,
        n_clusters=None if clusters is None else n_scores,
        quartics=quartics,
    )
    return batch.where(is_sound)


def _scores(
    fits: BatchSolution,
    units: Floats,
    estimator: Estimator,
    clusters: Grouping | None,
    block: Floats,
    fit_of_row: Integers,
    frame: ModelFrame,
) -> BatchScores:
    """The scores of one block, with each fit's residuals in its `units`."""
    kind = estimator.covariance
    # A row's copies fall in one cluster. Without clusters, each copy has a score of its own.
    weights = frame.precision if clusters is None else frame.weighting.weights()
    whitened = _weighted(fits, fits.whiten(block, fit_of_row), fit_of_row, weights)
    whitened[-1] /= units[fit_of_row]
    if kind == "HAC":
        return batch_covariance.window_scores(whitened, fit_of_row, estimator.lags)
    if clusters is None:
        return batch_covariance.row_scores(kind, whitened, fit_of_row, frame.frequencies)
    # Each pair of a fit and one of the data's clusters is a cluster of the batch.
    pairs, cluster_of_row = present_levels(fit_of_row * clusters.size + clusters.codes(frame))
    fit_of_cluster = pairs // clusters.size
    if kind == "CR1":
        return batch_covariance.cluster_scores(whitened, cluster_of_row, fit_of_cluster)
    return batch_covariance.adjusted_cluster_scores(fits, whitened, cluster_of_row, fit_of_cluster)


def _has_clear_covariance(
    fits: BatchSolution, kind: CovarianceType, roots: Floats, units: Floats
) -> Mask:
    """Whether each covariance is plainly regular, or is zero because the fit has no residuals."""
    # A single fit gives no standard error that the rounding of the residuals could explain.
    residual_rounding = fits.whitened_rounding(fits.rounding)[-1]
    least_pivots = np.maximum(_LEAST_PIVOT, residual_rounding / units)
    is_regular = (np.abs(roots.diagonal().T) > least_pivots).all(axis=0) & (fits.sigma > 0)
    return np.asarray(is_regular if kind == "cluster" else is_regular | (fits.sigma == 0))


def _weighted(
    fits: BatchSolution, whitened: Floats, fit_of_row: Integers, weights: Floats | None
) -> Floats:
    """Whitened rows, `(p + 1, n_rows)`, times the roots of their weights.

    An aliased column's coordinate is only rounding, so it is set to zero.
    """
    if fits.aliased.any():
        whitened[:-1] *= ~fits.aliased[:, fit_of_row]
    return scaled_rows(whitened.T, weights).T


def _complete_groups(
    fits: BatchSolution, reader: BatchReader, data: ModelData
) -> Iterator[ModelFrame]:
    """Frames that each hold all the rows of some groups.

    A group that is too large to hold is passed over. Its fits get no scores, and leave the batch.
    """
    assert reader.grouping is not None
    groups, _ = present_levels(fits.batch.fit_numbers // len(reader.designs))
    frame_rows = block_rows(fits.n_columns + 2)
    pieces = rows_of_groups(data.rows, reader.grouping, groups, list(data.kinds), frame_rows)
    return (rows.frame for rows in pieces if isinstance(rows, HeldRows))


def _on_each_response(
    reader: BatchReader, batch: FitBatch, step: _Step
) -> Callable[[ModelFrame], list[BatchScores]]:
    """A function that applies the step to a frame's rows in the batch, a response at a time."""
    batch_indices = batch.indices(reader.n_fits)

    def on_frame(frame: ModelFrame) -> list[BatchScores]:
        results = []
        for response, rows in enumerate(reader.by_response(frame)):
            fit_of_row = batch_indices[reader.fit_numbers(rows.safe, response)]
            in_batch = fit_of_row >= 0
            if in_batch.any():
                block = block_where(rows.block, in_batch)
                results.append(step(block, fit_of_row[in_batch], rows_where(rows.safe, in_batch)))
        return results

    return on_frame


def _triangle_of_each(fits: BatchSolution, n_columns: int, stacks: Iterator[Stack]) -> Floats:
    """Each fit's R, `(n_columns, n_columns, n_fits)`, of the stacks' columns without the constant.

    The columns are not centred. An aliased one gets a pivot of 1, from a row that is put on top.
    """
    rows = np.zeros((2 * n_columns + 1, n_columns, len(fits.n)))
    aliased_columns, aliased_fits = np.nonzero(fits.aliased)
    rows[aliased_columns, aliased_columns, aliased_fits] = 1
    stack = merge_any(stacks)
    if stack is not None:
        rows[n_columns:, :, stack.levels] = stack.about(np.zeros(n_columns + 1))[:, 1:]
    return qr_triangles(rows)
