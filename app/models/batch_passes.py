"""The further passes over the rows of a batch of fits: for more digits, or a robust covariance."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain

import numpy as np

from ..arrays import Floats, Integers
from ..design.frame import HeldRows, ModelFrame, Rows
from ..design.grouping import learn_grouping
from ..design.reading import ModelData
from ..design.subsets import rows_of_groups, rows_where
from ..numerics import batch_covariance
from ..numerics.batch_covariance import BatchScores, quartic_size, stack_by_fit
from ..numerics.batch_solution import BatchSolution, FitBatch, precise_products, qr_triangles
from ..numerics.stack import Stack, present_levels
from ..numerics.triangle import scaled_rows
from ..parallel import block_rows
from .batch_reader import Reader, merged
from .estimators import Estimator

NEED_WHOLE_GROUPS = ("cluster", "CR1", "HAC")

_LEAST_PIVOT = 1e-6
"""Of a covariance's factor, as a share of sigma."""

_Step = Callable[[Floats, Integers, ModelFrame], BatchScores]
"""Takes a block of one response, the place of each row's fit, and the rows."""


def refined(fits: BatchSolution, reader: Reader, rows: Rows) -> FitBatch:
    """The first solution gives a basis in which no digits are lost, as in `numerics.refinement`."""
    bases = fits.loadings

    def step(block: Floats, places: Integers, frame: ModelFrame) -> BatchScores:
        rebased = precise_products(block.T[-len(bases) :], bases, places)
        return BatchScores(
            stack_by_fit(_weighted(fits, rebased, places, frame.weighting.weights()), places)
        )

    parts = reader.map(rows, partial(_each_response, reader, fits.batch.indices(reader.size), step))
    factors = _triangles(fits, len(bases), (part.stack for part in chain.from_iterable(parts)))
    return fits.batch._replace(bases=bases, refined_r=factors)


def with_robust(
    fits: BatchSolution, reader: Reader, data: ModelData, estimator: Estimator
) -> FitBatch:
    """A fit of high leverage, or whose covariance may be singular, leaves the batch."""
    kind, count = estimator.covariance, len(fits.n)
    clusters = learn_grouping(data.roles.clusters[0], data.rows) if data.roles.clusters else None
    # In these units, the rounding of one fit's moving sums is too small to reach the next fit's.
    units = np.where(fits.sigma > 0, fits.sigma, 1)

    def step(block: Floats, places: Integers, frame: ModelFrame) -> BatchScores:
        weights = frame.precision if clusters is None else frame.weighting.weights()
        whitened = _weighted(fits, fits.whiten(block, places), places, weights)
        whitened[-1] /= units[places]
        if clusters is not None:
            pairs, cells = present_levels(places * clusters.size + clusters.codes(frame))
            if kind == "CR1":
                return batch_covariance.cluster_scores(whitened, cells, pairs // clusters.size)
            return batch_covariance.adjusted_cluster_scores(
                fits, whitened, cells, pairs // clusters.size
            )
        if kind == "HAC":
            return batch_covariance.window_scores(whitened, places, estimator.lags)
        return batch_covariance.row_scores(kind, whitened, places, frame.frequencies)

    on_frame = partial(_each_response, reader, fits.batch.indices(reader.size), step)
    if kind in NEED_WHOLE_GROUPS:
        parts: Iterable[list[BatchScores]] = map(on_frame, _whole_groups(fits, reader, data))
    else:
        parts = reader.map(data.rows, on_frame)
    is_sound, sizes = np.ones(count, bool), np.zeros(count)
    quartics = np.zeros((quartic_size(fits.n_columns), count)) if kind == "cluster" else None

    def stacks() -> Iterator[Stack]:
        for stack, doubtful, found in chain.from_iterable(parts):
            is_sound[doubtful] = False
            sizes[stack.levels] += stack.counts
            if quartics is not None:
                quartics[:, stack.levels] = found
            yield stack

    robust = _triangles(fits, fits.n_columns, stacks())
    # /fit gives no standard error that the rounding of the residuals could explain.
    least = np.maximum(_LEAST_PIVOT, fits.whitened_rounding(fits.rounding)[-1] / units)
    has_variance = (np.abs(robust.diagonal().T) > least).all(axis=0) & (fits.sigma > 0)
    is_constant = (fits.sigma == 0) & (kind != "cluster")
    is_sound &= (has_variance | is_constant) & (sizes > 1)
    if kind == "CR1":
        units *= np.sqrt(sizes / (sizes - 1) * (fits.n - 1) / fits.df)
    elif kind in ("HC1", "HAC"):
        units *= np.sqrt(fits.n / fits.df)
    return fits.batch._replace(
        covariance_roots=robust * units, n_clusters=sizes if clusters else None, quartics=quartics
    ).where(is_sound)


def _weighted(
    fits: BatchSolution, whitened: Floats, places: Integers, weights: Floats | None
) -> Floats:
    """With zero for an aliased column, whose coordinate is only rounding."""
    if fits.aliased.any():
        whitened[:-1] *= ~fits.aliased[:, places]
    return scaled_rows(whitened.T, weights).T


def _whole_groups(fits: BatchSolution, reader: Reader, data: ModelData) -> Iterator[ModelFrame]:
    """A group that is too large to hold is passed over, and so leaves the batch."""
    assert reader.grouping is not None
    groups = present_levels(fits.batch.fit_numbers // len(reader.designs))[0]
    piece = block_rows(fits.n_columns + 2)
    pieces = rows_of_groups(data.rows, reader.grouping, groups, list(data.kinds), piece)
    return (rows.frame for rows in pieces if isinstance(rows, HeldRows))


def _each_response(
    reader: Reader, known: Integers, step: _Step, frame: ModelFrame
) -> list[BatchScores]:
    """`known` has each fit's place in the batch."""
    found = []
    for response, (block, used, _) in enumerate(reader.blocks(frame)):
        places = known[reader.numbers(used, response)]
        if (is_known := places >= 0).any():
            block = block if is_known.all() else block.T.compress(is_known, axis=1).T
            found.append(step(block, places[is_known], rows_where(used, is_known)))
    return found


def _triangles(fits: BatchSolution, width: int, stacks: Iterator[Stack]) -> Floats:
    """For each fit, the R of its scores. An aliased column gets a pivot of 1."""
    rows = np.zeros((2 * width + 1, width, len(fits.n)))
    if (stack := merged(stacks)) is not None:
        rows[width:, :, stack.levels] = stack.about(np.zeros(width + 1))[:, 1:]
    columns, places = np.nonzero(fits.aliased)
    rows[columns, columns, places] = 1
    return qr_triangles(rows)
