"""The least-squares estimator: the passes that reduce rows to a triangle, and solve it.

One pass is enough for most fits. Another is made only if the solution would otherwise lose
digits, if uneven weights leave its rank in doubt, or for a robust covariance.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..design.blocks import over_blocks, width_for_light_step
from ..design.design import Design
from ..design.frame import HeldRows, ModelFrame, Rows
from ..design.inputs import InputSummary, merge_inputs, summarise_inputs
from ..design.reading import ModelData
from ..design.roles import remembered_weights
from ..design.rounding import inherited_errors, inherits_rounding, rounded_off_powers, traced_rows
from ..errors import Problem, counted, quoted
from ..numerics.covariance import CovarianceType
from ..numerics.refinement import Rebased, loses_digits, merge_may_lose_digits, rebase, refine
from ..numerics.solution import Solution, checked, solve, with_refinement
from ..numerics.triangle import Triangle, merge, norms, reduce_rows, scaled_rows
from ..parallel import block_rows
from .inference import LeastSquaresInference
from .model import DataSummary, Model
from .parts import Projection
from .robust import estimate_covariance


class Reduction(NamedTuple):
    """All that a classical fit needs of some rows."""

    triangle: Triangle
    inputs: InputSummary


def fit_least_squares(data: ModelData, covariance_type: CovarianceType, lags: int) -> Model:
    design = data.design
    triangle, inputs = reduce(design, data.rows)
    # A shard has the design of an earlier model. It may be short, since it is yet to be merged.
    is_shard = isinstance(data.specification.formula, Design)
    if triangle.n < len(design.names) and not is_shard:
        raise too_few_rows(design, triangle.n, data.rows.omissions.n_dropped)
    triangle, solution = solve_accurately(design, data.rows, triangle, is_shard=is_shard)
    projection = Projection(design, solution)
    covariance = estimate_covariance(projection, data, covariance_type, lags)
    inference = LeastSquaresInference(design, solution, covariance)
    return Model.without_effects(inference, summarise_data(data, inputs), triangle, projection)


def summarise_data(data: ModelData, inputs: InputSummary) -> DataSummary:
    weights = data.specification.roles.weights
    return DataSummary(
        inputs=inputs,
        n_dropped=data.rows.omissions.n_dropped,
        weighted=weights is not None,
        weights=None if weights is None else remembered_weights(weights, data.roles),
    )


def too_few_rows(design: Design, n: int, n_dropped: int) -> Problem:
    detail = f"There are {len(design.names)} design columns but only {counted(n, 'row')}"
    detail += f", after dropping {n_dropped:,} with a missing value." if n_dropped else "."
    widest = max(design.layout, key=lambda term: len(term.columns))
    if len(widest.columns) > 1:
        detail += f" The term {quoted(widest.label)} alone makes {len(widest.columns)} columns."
    return Problem("too_few_rows", f"{detail} Add rows or remove terms.")


def reduce(design: Design, rows: Rows, *, with_response: bool = True) -> Reduction:
    """The first pass. Without the response, it describes the design alone."""
    step = partial(reduce_block, design)
    reduction = combine(
        over_blocks(design, rows, step, with_response, width=width_for_light_step(design))
    )
    if reduction is None:
        raise rows.omissions.no_rows()
    return reduction


def reduce_block(design: Design, block: Floats, frame: ModelFrame) -> Reduction:
    """Overwrites `block`."""
    inputs = summarise_inputs(design, block, frame)
    triangle = reduce_rows(block, frame.weighting)
    if inherits_rounding(design, frame):
        rounding = _inherited_rounding(design, frame, triangle)
        triangle = triangle._replace(inherited_rounding=rounding)
    return Reduction(triangle, inputs)


def _inherited_rounding(design: Design, frame: ModelFrame, triangle: Triangle) -> Floats:
    """(width,): the norm of the rounding that each column inherits from its inputs.

    It is traced through the formula on a sample of the rows, and scaled up to them all.
    """
    sample = traced_rows(frame)
    weights = sample.weighting.weights()
    errors = scaled_rows(inherited_errors(design, sample), weights)
    sample_weight = len(errors) if weights is None else float(weights.sum())
    root_total_weight = abs(triangle.r.item(0))
    return norms(errors) * (root_total_weight / math.sqrt(sample_weight))


def combine(reductions: Iterable[Reduction]) -> Reduction | None:
    """The reduction of all their rows together, or None if there are no reductions."""
    pending: list[Reduction] = []
    for reduction in reductions:
        pending.append(reduction)
        width = len(reduction.triangle.centre)
        # Merging once they fill a quarter of a block keeps memory flat, however many there are.
        if len(pending) > 2 and len(pending) * width >= block_rows(width) // 4:
            pending = [_merged(pending)]
    if not pending:
        return None
    return pending[0] if len(pending) == 1 else _merged(pending)


def _merged(reductions: Sequence[Reduction]) -> Reduction:
    triangles, inputs = zip(*reductions, strict=True)
    return Reduction(merge(triangles), merge_inputs(inputs))


def solve_accurately(
    design: Design, rows: Rows, triangle: Triangle, *, is_shard: bool = False
) -> tuple[Triangle, Solution]:
    """Solves the rows' triangle, and reads the rows again if that alone would lose digits.

    The triangle comes back too, since its record of the columns' rounding may have been corrected.
    """
    solution = checked(solve(triangle, design.terms.intercept))
    is_weighted = triangle.log_precision != 0
    if is_weighted and (solution.is_perfect or solution.aliased):
        triangle, solution = _judge_without_weights(design, rows, triangle, solution)
    needs_second_pass = (
        triangle.rounding is not None
        or loses_digits(solution, triangle)
        or merge_may_lose_digits(solution, triangle, is_shard=is_shard)
    )
    if not needs_second_pass:
        return triangle, solution
    response_centre = triangle.centre.item(-1)

    def step(block: Floats, frame: ModelFrame) -> Rebased:
        rounded_off = rounded_off_powers(design, block, frame)
        return rebase(solution, response_centre, block, frame.weighting, rounded_off)

    return triangle, with_refinement(solution, refine(solution, over_blocks(design, rows, step)))


def sigma_without_row(design: Design, rows: HeldRows, row: np.intp) -> float:
    """The sigma of the fit to all the rows but one. NaN if that fit is perfect."""
    remaining = rows._replace(frame=rows.frame.take(np.delete(np.arange(rows.frame.n), row)))
    _, solution = solve_accurately(design, remaining, reduce(design, remaining).triangle)
    return math.nan if solution.is_perfect else solution.sigma


def _judge_without_weights(
    design: Design, rows: Rows, triangle: Triangle, solution: Solution
) -> tuple[Triangle, Solution]:
    """Checks a weighted fit that seems aliased, perfect or constant against the unweighted fit.

    The rounding of one very heavy row can dwarf all the other rows, and so make a fit seem any of
    those. Weights cannot truly do that, so the unweighted fit has the last word.
    """

    def step(block: Floats, frame: ModelFrame) -> tuple[Reduction, float]:
        assert frame.precision is not None
        return reduce_block(design, block, frame._replace(precision=None)), frame.precision.min()

    reductions, least_precisions = zip(*over_blocks(design, rows, step), strict=True)
    unweighted = solve(_merged(reductions).triangle, design.terms.intercept)
    only_seems_aliased = solution.rank < unweighted.rank
    only_seems_perfect = solution.is_perfect and not unweighted.is_perfect
    only_seems_constant = solution.is_constant and not unweighted.is_constant
    if not (only_seems_aliased or only_seems_perfect or only_seems_constant):
        return triangle, solution
    if not unweighted.is_perfect:
        rounding = unweighted.rounding * math.sqrt(min(least_precisions))
        triangle = triangle._replace(rounding=rounding)
    elif only_seems_constant:
        # The residuals are rounding, but the response's own spread must count as more than that.
        rounding = np.append(solution.rounding[:-1], solution.centred_norms[-1] / 2)
        triangle = triangle._replace(rounding=rounding)
    return triangle, checked(solve(triangle, design.terms.intercept, unweighted.kept))
