"""The passes that turn rows into a linear model."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..design.blocks import over_blocks, width_for_light_step
from ..design.design import Design
from ..design.frame import ModelFrame, Rows
from ..design.inputs import InputSummary, merge_inputs, summarise_inputs
from ..design.reading import ModelData, Specification
from ..design.roles import remembered_weights
from ..design.rounding import inherited_errors, inherits_rounding, traced_rows
from ..errors import Problem, counted, quoted
from ..numerics.covariance import Covariance, CovarianceType
from ..numerics.refinement import loses_digits, rebase, refine
from ..numerics.solution import Solution, checked, solve, with_refinement
from ..numerics.summary import Method
from ..numerics.triangle import Triangle, merge, norms, reduce_rows, scaled_rows
from ..parallel import block_rows
from .linear import LinearModel
from .model import DataSummary
from .robust import robust_covariance


class Estimator(NamedTuple):
    """How to fit, once the rows and the design are settled."""

    covariance: CovarianceType = "classical"
    lags: int = 0
    method: Method | None = None
    """Of a mixed model."""


class Reduction(NamedTuple):
    """All that a classical fit needs of some rows."""

    triangle: Triangle
    inputs: InputSummary


def choose_estimator(
    specification: Specification,
    covariance: CovarianceType | None,
    lags: int | None,
    method: Method | None = None,
) -> Estimator:
    """Refuses the combinations of options that have no meaning."""
    has_cluster = specification.roles.cluster is not None
    kind = covariance or ("cluster" if has_cluster else "classical")
    if has_cluster and kind not in ("cluster", "CR1"):
        detail = f"With `cluster`, `covariance` is cluster or CR1. It cannot be {kind}."
    elif kind in ("cluster", "CR1") and not has_cluster:
        detail = f"The {kind} covariance needs `cluster`, which says what cluster each row is in."
    elif kind == "HAC" and lags is None:
        detail = "The HAC covariance needs `lags`: how many rows apart errors may be correlated."
    elif kind != "HAC" and lags is not None:
        detail = "`lags` applies only when `covariance` is HAC."
    elif kind == "HAC" and specification.roles.frequencies is not None:
        detail = "HAC needs rows in time order, which `frequencies` do not have. Repeat the rows."
    else:
        return Estimator(kind, lags or 0, method)
    raise Problem("bad_option", detail)


def fit_linear(data: ModelData, estimator: Estimator) -> LinearModel:
    design, rows = data.design, data.rows
    triangle, inputs = reduce(design, rows)
    is_shard = isinstance(data.specification.formula, Design)
    if triangle.n < len(design.names) and not is_shard:
        raise too_few_rows(design, triangle.n, rows.omissions.n_dropped)
    triangle, solution = least_squares(design, rows, triangle)
    classical = Covariance("classical", solution.residual_df)
    model = LinearModel(design, data_summary(data, inputs), triangle, solution, classical)
    if estimator.covariance == "classical":
        return model
    return replace(model, covariance=robust_covariance(model, data, *estimator[:2]))


def data_summary(data: ModelData, inputs: InputSummary) -> DataSummary:
    weights = data.specification.roles.weights
    remembered = None if weights is None else remembered_weights(weights, data.roles)
    return DataSummary(inputs, data.rows.omissions.n_dropped, weights is not None, remembered)


def reduce(design: Design, rows: Rows, with_response: bool = True) -> Reduction:
    """The first pass. Without the response, it describes the design alone."""
    step = partial(reduce_block, design)
    parts = over_blocks(design, rows, step, with_response, width_for_light_step(design))
    if (reduction := combine(parts)) is None:
        raise rows.omissions.no_rows()
    return reduction


def combine(reductions: Iterable[Reduction]) -> Reduction | None:
    """Merges in batches of about a block, so memory is flat however many there are."""
    batch: list[Reduction] = []
    for reduction in reductions:
        batch.append(reduction)
        width = len(reduction.triangle.centre)
        if len(batch) > 2 and len(batch) * width >= block_rows(width) // 4:
            batch = [_merged(batch)]
    return (batch[0] if len(batch) == 1 else _merged(batch)) if batch else None


def least_squares(design: Design, rows: Rows, triangle: Triangle) -> tuple[Triangle, Solution]:
    """Solves the rows' triangle, and reads them again if that alone would lose digits."""
    solution = checked(solve(triangle, design.terms.intercept))
    if triangle.log_precision and (solution.is_perfect or solution.aliased):
        triangle, solution = _judged_without_weights(design, rows, triangle, solution)
    if triangle.rounding is not None or loses_digits(solution, triangle):
        rough, centre = solution, triangle.centre.item(-1)
        parts = over_blocks(
            design, rows, lambda block, frame: rebase(rough, centre, block, frame.weighting)
        )
        solution = with_refinement(rough, refine(rough, parts))
    return triangle, solution


def too_few_rows(design: Design, n: int, dropped: int) -> Problem:
    detail = f"There are {len(design.names)} design columns but only {counted(n, 'row')}"
    detail += f", after dropping {dropped:,} with a missing value." if dropped else "."
    widest = max(design.layout, key=lambda term: len(term.columns))
    if len(widest.columns) > 1:
        detail += f" The term {quoted(widest.label)} alone makes {len(widest.columns)} columns."
    return Problem("too_few_rows", f"{detail} Add rows or remove terms.")


def _judged_without_weights(
    design: Design, rows: Rows, triangle: Triangle, solution: Solution
) -> tuple[Triangle, Solution]:
    """The rounding of one very heavy row can dwarf the other rows, though the fit absorbs it.

    Weights do not change the rank, or make a fit perfect or constant. So all are judged without.
    """

    def step(block: Floats, frame: ModelFrame) -> tuple[Reduction, float]:
        assert frame.precision is not None
        return reduce_block(design, block, frame._replace(precision=None)), frame.precision.min()

    reductions, lightest = zip(*over_blocks(design, rows, step), strict=True)
    plain = solve(_merged(reductions).triangle, design.terms.intercept)
    seems_perfect = solution.is_perfect and not plain.is_perfect
    seems_constant = solution.is_constant and not plain.is_constant
    if plain.rank <= solution.rank and not seems_perfect and not seems_constant:
        return triangle, solution
    if not plain.is_perfect:
        triangle = triangle._replace(rounding=plain.rounding * math.sqrt(min(lightest)))
    elif seems_constant:  # its spread is not rounding, though its residuals are
        noise = np.append(solution.rounding[:-1], solution.centred_norms[-1] / 2)
        triangle = triangle._replace(rounding=noise)
    return triangle, checked(solve(triangle, design.terms.intercept, plain.kept))


def reduce_block(design: Design, block: Floats, frame: ModelFrame) -> Reduction:
    inputs = summarise_inputs(design, block, frame)
    triangle = reduce_rows(block, frame.weighting)
    if inherits_rounding(design, frame):
        triangle = triangle._replace(inherited_rounding=_inherited(design, frame, triangle))
    return Reduction(triangle, inputs)


def _inherited(design: Design, frame: ModelFrame, triangle: Triangle) -> Floats:
    few = traced_rows(frame)
    mass = few.weighting.weights()
    errors = scaled_rows(inherited_errors(design, few), mass)
    traced_mass = len(errors) if mass is None else float(mass.sum())
    return norms(errors) * (abs(triangle.r.item(0)) / math.sqrt(traced_mass))


def _merged(reductions: Sequence[Reduction]) -> Reduction:
    triangles, inputs = zip(*reductions, strict=True)
    return Reduction(merge(triangles), merge_inputs(inputs))
