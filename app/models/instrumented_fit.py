"""The passes that turn rows into a model with instruments, by `numerics/instruments.py`.

The wide blocks, `[1 W X Z y]`, are reduced once, after any absorbed effects are swept out. Under a
robust covariance, each regression that is tested then takes its own passes, as a plain fit would.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Floats, identity
from ..design.blocks import count_pass, design_block
from ..design.design import Design
from ..design.frame import ModelFrame
from ..design.instruments import n_exogenous_columns, wide_design, without_instruments
from ..design.reading import ModelData
from ..limits import enforce_limit
from ..numerics.diagnostics import MEASURES
from ..numerics.instruments import Regression, TwoStages
from ..numerics.triangle import Triangle
from .absorbed_effects import AbsorbedEffects, Sweep
from .absorbed_fit import absorb_effects
from .estimators import Estimator
from .inference import LeastSquaresInference
from .instruments import FirstStage, InstrumentedInference, InstrumentTests, SlopeErrors
from .least_squares import reduce, summarise_data
from .model import DataSummary, Model
from .parts import Projection
from .robust import estimate_covariance

_DELETION_MEASURES = [MEASURES.index("studentized_residual"), MEASURES.index("cooks_distance")]

_Infer = Callable[[Regression], LeastSquaresInference]
"""Gives a regression the fit's kind of covariance."""


@dataclass(eq=False)
class _StageProjection(Projection):
    """Whitens the rows for one regression. A block has no instruments, so it reads the frame."""

    wide: Design
    wide_centre: Floats
    wide_sweep: Sweep | None
    combinations: Floats
    ordinary: Projection
    """That of the model's own columns, which knows the leverage of any absorbed effects."""

    def whiten(self, block: Floats, frame: ModelFrame) -> Floats:
        wide_block = design_block(self.wide, frame)
        if self.wide_sweep is not None:
            self.wide_sweep.apply(wide_block, frame)
        wide_block -= self.wide_centre
        return np.asarray(((self.combinations @ self.solution.transform).T @ wide_block.T).T)

    def residuals(self, block: Floats, frame: ModelFrame) -> Floats:
        return self.whiten(block, frame)[:, -1]

    def effects_leverage(
        self, whitened: Floats, frame: ModelFrame, *, exactly: bool
    ) -> Floats | float:
        swept = replace(self.ordinary, solution=self.solution)
        return swept.effects_leverage(whitened, frame, exactly=exactly)

    def influence(self, block: Floats, frame: ModelFrame) -> Floats:
        """Deleting a row would change the first stage too, which the usual formulas leave out."""
        measures = super().influence(block, frame)
        measures[_DELETION_MEASURES] = np.nan
        return measures


def fit_instrumented(data: ModelData, estimator: Estimator) -> Model:
    covariance_type, lags = estimator.covariance, estimator.lags
    assert data.first_stage is not None
    design, wide = data.design, wide_design(data.design, data.first_stage)
    instrumented = range(n_exogenous_columns(design), design.width - 1)
    enforce_limit("max_work", len(instrumented) * wide.width**3, "Multiply-adds in first stages")
    may_cluster = estimator.may_cluster_by_absorbed and design.terms.absorbed
    if covariance_type != "classical" or may_cluster:
        count_pass(wide, data.rows, times=len(instrumented))

    absorbed, absorbed_rank = None, 0
    if design.terms.absorbed:
        absorbed = absorb_effects(data._replace(design=wide), covariance_type)
        triangle, inputs = absorbed.triangle, absorbed.inputs
        absorbed_rank = absorbed.factors.schur.rank
    else:
        triangle, inputs = reduce(wide, data.rows)
    intercept = design.terms.intercept
    stages = TwoStages(triangle, instrumented, intercept=intercept, absorbed_rank=absorbed_rank)
    solution = stages.second.solution

    effects, ordinary = None, Projection(design, solution)
    if absorbed is not None:
        ordinary = absorbed.of_columns(stages.model_columns).projection(design, solution)
        effects = ordinary.effects

    def project(regression: Regression) -> Projection:
        return _StageProjection(
            design=design,
            solution=regression.solution,
            wide=wide,
            wide_centre=stages.centre,
            wide_sweep=None if absorbed is None else absorbed.sweep,
            combinations=regression.combinations,
            ordinary=ordinary,
        )

    def infer(regression: Regression) -> LeastSquaresInference:
        if absorbed is None:
            covariance = estimate_covariance(project(regression), data, covariance_type, lags)
        else:
            covariance = absorbed.covariance(project(regression), data, estimator)
        return LeastSquaresInference(design, regression.solution, covariance)

    second = infer(stages.second)
    tests = _test_instruments(stages, wide, second, infer)
    inference = InstrumentedInference(
        design, solution, second.covariance, projected=stages.second.triangle, tests=tests
    )
    summary = summarise_data(data, without_instruments(inputs, design))
    projection = project(stages.second)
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
    return Model.without_effects(inference, data, triangle, projection)


def _test_instruments(
    stages: TwoStages, wide: Design, second: LeastSquaresInference, infer: _Infer
) -> InstrumentTests:
    names = dict(enumerate(wide.names, wide.coefficient_columns.start))
    offered = range(second.design.width - 1, wide.width - 1)
    aliased = [names[column] for column in offered if column not in stages.instruments]
    tests = InstrumentTests(first_stage=[], sargan=None, slope_errors=[], aliased=aliased)
    has_noise = not second.solution.is_perfect
    for column, regression in stages.first.items():
        first = infer(regression)
        test = stages.first_stage_test(column, first.covariance)
        tests.first_stage.append(
            FirstStage(
                term=names[column],
                f_statistic=test.statistic,
                f_df=[test.df, test.df_denominator],
                p_value=test.p_value,
                conditional_f=stages.conditional_f(column) if len(stages.first) > 1 else None,
            )
        )
        if has_noise and len(stages.instruments) == 1:
            tests.slope_errors = _slope_errors(stages, second, first, infer)
    if has_noise and stages.n_overidentifying and second.covariance.kind == "classical":
        tests.sargan = stages.sargan()
    return tests


def _slope_errors(
    stages: TwoStages, second: LeastSquaresInference, first: LeastSquaresInference, infer: _Infer
) -> list[SlopeErrors]:
    """For Anderson and Rubin's test of one instrument, whose slope in x is scaled to 1.

    The error of its slope in the structural residual e is then the second stage's own. The two
    slopes' covariance follows from the error of its slope in a sum, e + multiple * x.
    """
    error_in_e, df = _last_errors(second)
    error_in_x = covariance = np.zeros_like(df)
    if not first.solution.is_perfect:
        (first_stage,) = stages.first.values()
        multiple = second.solution.sigma / first.solution.sigma  # Like sizes cancel fewest digits.
        weighted_sum = stages.second.residual + multiple * first_stage.combinations[:, -1]
        slope = abs(first.solution.coefficients.item(-1))
        error_in_x = _last_errors(first)[0] / slope
        error_in_sum = _last_errors(infer(stages.regress_on_w_and_z(weighted_sum)))[0] / slope
        excess = error_in_sum**2 - error_in_e**2 - (multiple * error_in_x) ** 2
        covariance = excess / (2 * multiple)
    errors = np.column_stack([error_in_e, error_in_x, covariance, df])
    # A two-way rival that is not positive definite is passed over, as it is for any contrast.
    is_passed_over = np.array([False, *(rival.is_two_way for rival in second.covariance.rivals)])
    is_passed_over &= ~(np.abs(covariance) <= error_in_e * error_in_x)
    return list(map(tuple, errors[~is_passed_over].tolist()))


def _last_errors(inference: LeastSquaresInference) -> Floats:
    """`(2, n_candidates)`: the error and the df of the last coefficient, under each covariance."""
    solution, figures = inference.solution, []
    contrast = identity(len(solution.centre))[[solution.kept[-1]]]
    for candidate in inference.covariance.candidates:
        estimates = replace(inference, covariance=candidate._replace(rivals=())).estimate(contrast)
        figures.append((0 if solution.is_perfect else estimates.std_error[0], *estimates.each_df()))
    return np.array(figures, float).T
