"""The passes that turn rows into a model with instruments, by `numerics/instruments.py`.

The rows of `[1 W X Z y]` are reduced once, after any absorbed effects are swept out. Under a robust
covariance, each regression that is tested then takes its own passes, as a plain fit would.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..arrays import Floats, identity
from ..design.blocks import count_pass, design_block
from ..design.design import Design
from ..design.frame import ModelFrame
from ..design.instruments import n_exogenous_columns, with_instruments, without_instruments
from ..design.reading import ModelData
from ..errors import Problem, counted
from ..limits import enforce_limit
from ..numerics.covariance import CovarianceType
from ..numerics.diagnostics import MEASURES
from ..numerics.instruments import (
    AllColumns,
    Regression,
    apart_from_others,
    conditional_f,
    first_stage_test,
    residual_of,
    sargan,
    second_stage,
)
from ..numerics.solution import checked
from ..numerics.triangle import Triangle
from .absorbed_effects import AbsorbedEffects, Sweep
from .absorbed_fit import absorb_effects
from .inference import LeastSquaresInference
from .instruments import FirstStage, InstrumentedInference, InstrumentTests
from .least_squares import reduce, summarise_data
from .model import DataSummary, Model
from .parts import Noise, Projection
from .robust import estimate_covariance

_DELETION_MEASURES = [MEASURES.index("studentized_residual"), MEASURES.index("cooks_distance")]


@dataclass(eq=False)
class _StageProjection(Projection):
    """Whitens the rows for one regression. A block has no instruments, so it reads the frame."""

    wide: Design
    centre: Floats
    combinations: Floats
    sweep: Sweep | None
    structural: Projection
    """That of the model's own columns, which knows the leverage of any absorbed effects."""

    def whiten(self, block: Floats, frame: ModelFrame) -> Floats:
        wide_block = design_block(self.wide, frame)
        if self.sweep is not None:
            self.sweep.apply(wide_block, frame)
        wide_block -= self.centre
        return np.asarray(((self.combinations @ self.solution.transform).T @ wide_block.T).T)

    def residuals(self, block: Floats, frame: ModelFrame) -> Floats:
        return self.whiten(block, frame)[:, -1]

    def effects_leverage(
        self, whitened: Floats, frame: ModelFrame, *, exactly: bool
    ) -> Floats | float:
        swept = replace(self.structural, solution=self.solution)
        return swept.effects_leverage(whitened, frame, exactly=exactly)

    def influence(self, block: Floats, frame: ModelFrame) -> Floats:
        """Deleting a row would change the first stage too, which the usual formulas leave out."""
        measures = super().influence(block, frame)
        measures[_DELETION_MEASURES] = np.nan
        return measures


def fit_instrumented(
    data: ModelData, covariance_type: CovarianceType, lags: int, *, clusters_a_panel: bool
) -> Model:
    assert data.first_stage is not None
    design, wide = data.design, with_instruments(data.design, data.first_stage)
    n_instrumented = design.width - 1 - n_exogenous_columns(design)
    enforce_limit("max_work", n_instrumented * wide.width**3, "Multiply-adds in the first stages")
    if covariance_type != "classical" or (clusters_a_panel and design.terms.absorbed):
        count_pass(wide, data.rows, times=n_instrumented)

    absorbed = None
    if design.terms.absorbed:
        absorbed = absorb_effects(data._replace(design=wide), covariance_type)
        triangle, inputs = absorbed.triangle, absorbed.inputs
        absorbed_rank = absorbed.factors.schur.rank
    else:
        (triangle, inputs), absorbed_rank = reduce(wide, data.rows), 0
    rows = AllColumns.of(triangle, intercept=design.terms.intercept, absorbed_rank=absorbed_rank)
    stages = _solve_stages(design, wide, rows)
    solution = stages.second.solution

    effects, structural = None, Projection(design, solution)
    if absorbed is not None:
        structural = absorbed.of_columns(stages.columns).projection(design, solution)
        effects = structural.effects
    project = partial(
        _StageProjection,
        design=design,
        wide=wide,
        centre=rows.triangle.centre,
        sweep=None if absorbed is None else absorbed.sweep,
        structural=structural,
    )

    def infer(regression: Regression) -> LeastSquaresInference:
        projection = project(solution=regression.solution, combinations=regression.combinations)
        if absorbed is None:
            covariance = estimate_covariance(projection, data, covariance_type, lags)
        else:
            covariance = absorbed.covariance(
                projection, data, covariance_type, lags, clusters_a_panel=clusters_a_panel
            )
        return LeastSquaresInference(design, regression.solution, covariance)

    second = infer(stages.second)
    tests = _test_instruments(stages, second, infer)
    inference = InstrumentedInference(
        design, solution, second.covariance, projected=stages.second.triangle, tests=tests
    )
    summary = summarise_data(data, without_instruments(inputs, design))
    projection = project(solution=solution, combinations=stages.second.combinations)
    return instrumented_model(inference, effects, summary, stages.ordinary.triangle, projection)


def instrumented_model(
    inference: InstrumentedInference,
    effects: AbsorbedEffects | None,
    data: DataSummary,
    triangle: Triangle,
    projection: Projection | None = None,
) -> Model:
    if effects is not None:
        return replace(effects, slopes=inference).model(data, triangle, projection)
    return Model(
        design=inference.design,
        data=data,
        triangle=triangle,
        inference=inference,
        noise=Noise.of(inference.solution),
        projection=projection,
    )


@dataclass
class _Stages:
    """The regressions of one fit. A column is named by its index in `[1 W X Z y]`."""

    rows: AllColumns
    names: dict[int, str]
    columns: list[int]
    """The model's own: `[1 W X y]`."""
    predictors: list[int]
    """Those of every first stage: the constant, and what is not aliased of `[W Z]`."""
    is_kept: dict[int, bool]
    """For each instrument, whether it is among the `predictors`."""
    ordinary: Regression
    first: dict[int, Regression]
    """For each instrumented column that is not aliased."""
    second: Regression


def _solve_stages(design: Design, wide: Design, rows: AllColumns) -> _Stages:
    first_instrumented = n_exogenous_columns(design)
    instrumented = range(first_instrumented, design.width - 1)
    instruments = range(design.width - 1, wide.width - 1)
    columns = [*range(design.width - 1), wide.width - 1]
    ordinary = rows.regress(columns)
    checked(ordinary.solution)

    candidates = [*range(first_instrumented), *instruments]
    reduced_form = rows.regress([*candidates, wide.width - 1]).solution
    if not reduced_form.residual_df:
        raise Problem(
            "too_few_rows",
            f"With only {counted(reduced_form.n, 'row')}, the first stage fits any column exactly."
            " Add rows, or remove terms or instruments.",
        )
    predictors = sorted({0, *(candidates[index] for index in reduced_form.kept)})
    first = {column: rows.regress([*predictors, column]) for column in instrumented}
    second = second_stage(rows, columns, ordinary, first)
    if second is None:
        raise Problem(
            "too_few_instruments",
            "The instruments do not identify every instrumented term: the exogenous terms, any"
            " absorbed effects and the other instruments leave one of them nothing to explain.",
        )
    checked(second.solution)
    return _Stages(
        rows=rows,
        names=dict(enumerate(wide.names, wide.coefficient_columns.start)),
        columns=columns,
        predictors=predictors,
        is_kept={column: column in predictors for column in instruments},
        ordinary=ordinary,
        first={column: first[column] for column in first if column in second.solution.kept},
        second=second,
    )


def _test_instruments(
    stages: _Stages,
    second: LeastSquaresInference,
    infer: Callable[[Regression], LeastSquaresInference],
) -> InstrumentTests:
    n_instruments = sum(stages.is_kept.values())
    n_spare = n_instruments - len(stages.first)
    aliased = [stages.names[column] for column, is_kept in stages.is_kept.items() if not is_kept]
    tests = InstrumentTests(first_stage=[], sargan=None, slope_errors=[], aliased=aliased)
    residual = residual_of(stages.second)
    for column, regression in stages.first.items():
        first, solution = infer(regression), regression.solution
        test = first_stage_test(solution, first.covariance, n_instruments)
        tests.first_stage.append(
            FirstStage(
                term=stages.names[column],
                f_statistic=test.statistic,
                f_df=(test.df, test.df_denominator),
                p_value=test.p_value,
            )
        )
        if len(stages.first) > 1:
            apart = apart_from_others(stages.ordinary, stages.second, column)
            of_apart = stages.rows.with_response(stages.predictors, apart).solution
            tests.first_stage[-1].conditional_f = conditional_f(of_apart, n_spare + 1)
        if n_instruments == 1 and not second.solution.is_perfect:
            # The error of a sum gives the covariance of its parts, best if they are of like size.
            multiple = second.solution.sigma / (solution.sigma or math.inf)
            both = residual + multiple * regression.combinations[:, -1]
            of_sum = first
            if not solution.is_perfect:
                of_sum = infer(stages.rows.with_response(stages.predictors, both))
            tests.slope_errors = _slope_errors(second, first, of_sum, multiple)
    if n_spare and second.covariance.kind == "classical" and not second.solution.is_perfect:
        of_residual = stages.rows.with_response(stages.predictors, residual)
        tests.sargan = sargan(of_residual.solution, n_spare)
    return tests


def _slope_errors(
    second: LeastSquaresInference,
    first: LeastSquaresInference,
    of_sum: LeastSquaresInference,
    multiple: float,
) -> list[tuple[float | None, float | None, float | None, float | None]]:
    """For Anderson and Rubin's test. `of_sum` regresses the residual plus this `multiple` of x.

    With one instrument, the error of its slope in the residual is the second stage's own, once its
    slope in x is scaled to 1.
    """
    in_residual, df = _last_errors(second)
    in_x = covariance = np.zeros_like(df)
    if not first.solution.is_perfect:
        slope = abs(first.solution.coefficients.item(-1))
        in_x, in_sum = _last_errors(first)[0] / slope, _last_errors(of_sum)[0] / slope
        covariance = (in_sum**2 - in_residual**2 - (multiple * in_x) ** 2) / (2 * multiple)
    errors = np.column_stack([in_residual, in_x, covariance, df])
    # A two-way covariance that is not positive is passed over, as it is for any contrast.
    is_passed_over = np.array([rival.is_two_way for rival in second.covariance.candidates])
    is_passed_over &= ~(np.abs(covariance) <= in_residual * in_x)
    is_passed_over[0] = False
    return list(map(tuple, errors[~is_passed_over].tolist()))


def _last_errors(inference: LeastSquaresInference) -> Floats:
    """`(2, n_candidates)`: the error and the df of the last coefficient, under each covariance."""
    solution, figures = inference.solution, []
    contrast = identity(len(solution.centre))[[solution.kept[-1]]]
    for candidate in inference.covariance.candidates:
        estimates = replace(inference, covariance=candidate._replace(rivals=())).estimate(contrast)
        figures.append((0 if solution.is_perfect else estimates.std_error[0], *estimates.each_df()))
    return np.array(figures, float).T
