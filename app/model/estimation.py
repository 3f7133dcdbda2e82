"""The passes that turn rows into a model."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..design.blocks import input_values
from ..design.design import Design
from ..design.frame import ModelFrame
from ..design.learning import no_rows
from ..design.rounding import inherited_errors
from ..errors import OutOfRange, Problem, counted, quoted
from ..numerics import covariance as covariances
from ..numerics.covariance import Covariance, Estimator
from ..numerics.rank import INPUT_ROUNDING
from ..numerics.refinement import loses_digits, rebase, refine
from ..numerics.solution import Solution, solve, whiten, with_refinement
from ..numerics.triangle import Triangle, Weighting, lengths, merge, reduce_rows, scaled_rows
from ..parallel import block_rows
from .model import Model
from .passes import claim_blocks, over_blocks
from .training import Training

_TRACED_ROWS = 200
_RSS_RANGE = (1e-300, 1e300)


class Reduction(NamedTuple):
    """All that a classical fit needs of some rows."""

    triangle: Triangle
    ranges: Floats


def estimate(
    training: Training,
    estimator: Estimator = "classical",
    lags: int = 0,
    with_response: bool = True,
) -> Model:
    """Without the response, the model describes the design alone."""
    design, rows = training.design, training.rows
    claim_blocks(design, rows, copies=3, per_row=2)
    reductions = over_blocks(design, rows, partial(_reduce, design), 1, with_response)
    reduction = combine(reductions, design.width)
    if reduction is None:
        raise no_rows(rows)
    triangle, ranges = reduction
    if triangle.n < len(design.names) and not training.is_shard:
        raise _too_few_rows(training, triangle.n)
    solution = checked(solve(triangle, design.terms.intercept))
    if with_response and loses_digits(solution, triangle):
        claim_blocks(design, rows, copies=14, per_row=0)
        response_centre = triangle.centre.item(-1)
        parts = over_blocks(
            design,
            rows,
            lambda block, weighting, _: rebase(solution, response_centre, block, weighting),
            8,
        )
        solution = with_refinement(solution, refine(solution, parts))
    covariance = Covariance(estimator, solution.residual_df)
    if estimator != "classical":
        covariance = _robust(training, solution, covariance, lags)
    return Model(
        design,
        triangle,
        ranges,
        rows.omissions.n_dropped,
        training.weighted,
        solution,
        covariance,
    )


def combine(reductions: Iterable[Reduction], width: int) -> Reduction | None:
    """Merges in batches of about a block, so memory is flat however many there are."""
    batch: list[Reduction] = []
    for reduction in reductions:
        batch.append(reduction)
        if len(batch) * width >= block_rows(width) // 4 and len(batch) > 2:
            batch = [_merged(batch)]
    return (batch[0] if len(batch) == 1 else _merged(batch)) if batch else None


def checked(solution: Solution) -> Solution:
    least, most = _RSS_RANGE
    if not math.isfinite(solution.residual_noise):
        raise OutOfRange("The coefficients")
    if not solution.rss < most or (solution.rss < least and not solution.is_perfect):
        raise OutOfRange("The response's weighted sums of squares")
    return solution


def _reduce(design: Design, block: Floats, weighting: Weighting, frame: ModelFrame) -> Reduction:
    values = input_values(design, frame, block)
    ranges = np.array((np.minimum.reduce(values, 1), np.maximum.reduce(values, 1)))
    triangle = reduce_rows(block, weighting)
    if design.transforms:
        triangle = triangle._replace(inherited=_inherited(design, frame, triangle))
    return Reduction(triangle, ranges)


def _inherited(design: Design, frame: ModelFrame, triangle: Triangle) -> Floats:
    """A tolerance needs only its order of magnitude, so a few rows stand for the block."""
    few = frame.take(slice(None, None, 1 + len(frame.positions) // _TRACED_ROWS))
    mass = Weighting(few.precision, few.frequencies).mass()
    errors = scaled_rows(inherited_errors(design, few, INPUT_ROUNDING), mass)
    traced_mass = len(errors) if mass is None else float(mass.sum())
    return lengths(errors) * (abs(triangle.factor.item(0)) / math.sqrt(traced_mass))


def _merged(reductions: Sequence[Reduction]) -> Reduction:
    triangles, ranges = zip(*reductions, strict=True)
    return Reduction(merge(triangles), np.array([np.min(ranges, 0)[0], np.max(ranges, 0)[1]]))


def _robust(training: Training, solution: Solution, plain: Covariance, lags: int) -> Covariance:
    estimator = plain.estimator
    if estimator == "HAC" and lags >= solution.n:
        raise Problem("bad_option", f"`lags` is {lags}, but must be below the {solution.n} rows.")
    has_scores = solution.rank and not solution.is_perfect
    each_block = partial(over_blocks, training.design, training.rows, products=3)

    def scores(block: Floats, weighting: Weighting, _: ModelFrame) -> Floats:
        return covariances.row_scores(whiten(solution, block), weighting)

    def by_cluster(
        block: Floats, weighting: Weighting, frame: ModelFrame
    ) -> covariances.ClusterSums:
        assert frame.cluster is not None
        return covariances.cluster_sums(
            scores(block, weighting, frame), frame.cluster.labels, frame.cluster.codes
        )

    def by_row(block: Floats, weighting: Weighting, _: ModelFrame) -> covariances.Scores:
        return covariances.heteroskedastic_scores(estimator, whiten(solution, block), weighting)

    if estimator == "cluster" and solution.rank:
        found = covariances.clustered(solution, each_block(by_cluster))
        if not found.df:
            detail = "Every row is in one cluster, and clustered errors need at least two."
            raise Problem("single_cluster", f"{detail} Check `cluster`, or use HC3.")
        return found if has_scores else found._replace(factor=None)
    if not has_scores:
        return plain
    if estimator == "HAC":
        return covariances.autocorrelated(solution, lags, each_block(scores))
    return covariances.heteroskedastic(solution, estimator, each_block(by_row))


def _too_few_rows(training: Training, n: int) -> Problem:
    design, dropped = training.design, training.rows.omissions.n_dropped
    detail = f"There are {len(design.names)} design columns but only {counted(n, 'row')}"
    detail += f", after dropping {dropped:,} with a missing value." if dropped else "."
    widest = max(design.layout, key=lambda term: len(term.places))
    if len(widest.places) > 1:
        detail += f" The term {quoted(widest.label)} alone makes {len(widest.places)} columns."
    return Problem("too_few_rows", f"{detail} Add rows or remove terms.")
