"""The endpoints that fit models: /fit, /merge, /fit-many and /compare."""

from typing import Annotated, Any, Literal

from pydantic import Field

from ...analyses.anova import AnovaRow
from ...analyses.compare import ComparedModel, Comparison, compare
from ...analyses.diagnostics import Diagnostics
from ...analyses.fit import Coefficient, Fit, ReportOptions, fit
from ...analyses.fit_many import FitManyOptions, ManyFits, many_fits
from ...analyses.merge import merge_models
from ...analyses.options import NumberPerTerm
from ...design.reading import Specification, prepare, prepare_with
from ...design.responses import many_data
from ...design.variables import read_formula
from ...errors import Problem
from ...models.absorbed_effects import AbsorbedFactor
from ...models.estimators import choose_estimator
from ...models.instruments import Instruments
from ...models.random_effects import VarianceComponent
from ...models.strings import decode, encode
from ...numerics.summary import Summary
from ...reports.plots import residuals
from ...reports.plots.chart import Chart
from ...reports.plots.lines import LINE_DASHES, fit_chart
from ...reports.plots.terms import coefficients_chart, effects_chart
from ...reports.text import comparison_text, many_text, summary_text
from ..endpoint import Endpoint, picture_views, table_views
from ..examples import COURSE, FIT_REQUEST, PENGUINS, SHARDS
from ..fields.arrays import CountList, NumberList, NumberRows, TextList
from ..fields.base import (
    Answer,
    Request,
    RowsPictureRequest,
    TermsPictureRequest,
    Warnings,
)
from ..fields.rows import FittingRequest, ObservationsRequest, given_levels
from ..fields.tables import ColumnTable, Entries
from ..media import TEXT


class FitRequest(RowsPictureRequest, TermsPictureRequest, ReportOptions, FittingRequest):
    """A formula with `data` or a file, or else `X` and `y`."""

    plot: Literal["fit", "residuals", "histogram", "qq", "leverage", "coefficients", "effects"] = (
        "fit"
    )
    """For a picture: which one."""
    lines: Annotated[list[NumberPerTerm], Field(max_length=len(LINE_DASHES))] | None = None
    """For the `fit` picture: other coefficient vectors to draw, each with its RSS."""
    segments: bool = False
    """For the `fit` picture: whether to draw each residual, from its point to the line."""


class RowMeasures(ColumnTable):
    """One entry for each input row, null where the row was dropped."""

    fitted: NumberList
    """The fitted value."""
    residual: NumberList
    """The response less the fitted value."""
    leverage: NumberList
    """The row's pull on its own fitted value, from 0 to 1."""
    standardized_residual: NumberList
    """The residual over its classical standard error."""
    studentized_residual: NumberList
    """The same, with sigma estimated from the other rows."""
    cooks_distance: NumberList
    """How far the coefficients would move without the row."""


class LevelEffects(ColumnTable):
    """One term's effects at each level of its group."""

    group: str
    """The grouping column, or the combination of columns."""
    levels: list[str]
    """The labels of its levels."""
    estimate: dict[str, NumberList]
    """By the effect's name, its value at each level."""
    std_error: dict[str, NumberList]
    """The same for its standard error. A random effect's takes the coefficients as known."""


class FitAnswer(Answer):
    """A fitted model."""

    coefficients: Entries[Coefficient]
    """One entry for each design column, in order."""
    summary: Summary
    """How well the model fits, and the test of it as a whole."""
    absorbed: Entries[AbsorbedFactor] | None = None
    """With absorbed effects: each factor after the bar."""
    instruments: Instruments | None = None
    """With instruments: how strong they are, and whether they agree."""
    random: Entries[VarianceComponent] | None = None
    """For a mixed model: each random term, in the formula's order."""
    effects: Entries[LevelEffects] | None = None
    """If included: the effects of the groups' levels."""
    vcov: NumberRows | None = None
    """If included: the covariance of the coefficients, as rows."""
    rows: RowMeasures | None = None
    """If included: each row's fit and influence."""
    anova: Entries[AnovaRow] | None = None
    """If included: the analysis of variance, ending with `Residuals` unless the model is mixed."""
    anova_type: int | None = None
    """With `anova`: its type."""
    diagnostics: Diagnostics | None = None
    """If included: checks of the assumptions."""
    warnings: Warnings
    model: str
    """The model, as one string to keep. The other endpoints take it."""

    def __repr__(self) -> str:
        """The summary, as the text answer gives it."""
        try:
            model = decode(self.model)
        except Problem:  # A server may have higher limits than the process that shows its answer.
            return super().__repr__()
        shown = Fit(
            model=model,
            coefficients=list(self.coefficients),
            summary=self.summary,
            notices=self.warnings,
            extras=dict(self),
        )
        return summary_text(shown).rstrip()

    __str__ = __repr__


def _fit(request: FitRequest, file: bytes | None) -> Fit:
    """Fits a linear model, and tests each coefficient. It may have group effects, or instruments.

    The rows come as a matrix, as a table with a formula, or as a file. The service keeps
    nothing: the answer's `model` string is the fit, and goes to the other endpoints.
    """
    source, specification, estimator = request.estimation(file)
    return fit(prepare(source, specification), estimator, request)


def _fit_fields(_: Request, result: Fit) -> dict[str, Any]:
    fields = result.model.description() | result.extras | {"model": encode(result.model)}
    if "effects" in fields:
        fields["effects"] = _level_effects(result)
    return fields


def _level_effects(result: Fit) -> list[LevelEffects]:
    return [LevelEffects(**term._asdict()) for term in result.extras["effects"]]


def _fit_text(_: Request, result: Fit) -> str:
    return summary_text(result)


def _fit_table(request: FitRequest, result: Fit) -> dict[str, Any]:
    """The table that `include` asks for, or else the coefficients."""
    extras, names = result.extras, result.model.design.names
    match list(dict.fromkeys(request.include or ())):
        case []:
            return Entries(result.coefficients).flat_columns()
        case ["anova"]:
            return Entries(extras["anova"]).flat_columns()
        case ["rows"]:
            return RowMeasures.model_validate(extras["rows"]).flat_columns()
        case ["effects"]:
            return Entries(_level_effects(result)).flat_columns()
        case ["vcov"]:  # The first column has no heading, since any word could be a term's name.
            return {"": list(names), **dict(zip(names, extras["vcov"].T, strict=True))}
    detail = "CSV and Arrow hold one table, so `include` one of rows, anova, effects and vcov."
    raise Problem("bad_option", f"{detail} For more, or for diagnostics, ask for JSON.")


def _fit_chart(request: FitRequest, result: Fit) -> Chart:
    match request.plot:
        case "fit":
            lines = request.lines or ()
            return fit_chart(result, request.predictor, request.group, lines, request.segments)
        case "residuals":
            return residuals.residuals_chart(result)
        case "histogram":
            return residuals.histogram_chart(result)
        case "qq":
            return residuals.qq_chart(result)
        case "leverage":
            return residuals.leverage_chart(result)
        case "coefficients":
            return coefficients_chart(result, request.terms)
        case "effects":
            return effects_chart(result, request.group, request.terms)


FIT = Endpoint(
    path="/fit",
    summary="Fit a model",
    request=FitRequest,
    compute=_fit,
    answer=FitAnswer,
    answer_fields=_fit_fields,
    views={TEXT: _fit_text, **table_views(_fit_table), **picture_views(_fit_chart)},
    examples={
        "A table and a formula": FIT_REQUEST,
        "A matrix": {"X": PENGUINS["flipper"], "y": PENGUINS["mass"], "names": ["flipper"]},
        "Robust errors and more": FIT_REQUEST
        | {"covariance": "HC3", "include": ["vcov", "anova", "diagnostics"]},
        "Absorbed effects": {"formula": "mass ~ flipper | sex", "data": PENGUINS},
        "An instrument": {"formula": "score ~ 1 | attended ~ invited", "data": COURSE},
    },
)


class MergeRequest(ReportOptions, Request):
    """Models of one design, each fitted to different rows."""

    models: list[str] = Field(min_length=1, fail_fast=True)
    """Their `model` strings. Fit the first with `formula`, and the rest with `like`."""


def _merge(request: MergeRequest, _: bytes | None) -> Fit:
    """Combines fits of separate rows into the fit of them all, without seeing the rows again.

    Use it to fit more rows than one request holds, or to update a model as rows arrive.
    """
    return merge_models(request.models, request)


MERGE = Endpoint(
    path="/merge",
    summary="Merge fits of separate rows",
    request=MergeRequest,
    compute=_merge,
    answer=FitAnswer,
    answer_fields=_fit_fields,
    views={TEXT: _fit_text},
    examples={"Two shards": {"models": SHARDS}},
)


class FitManyRequest(FitManyOptions, FittingRequest):
    """A formula with `data` or a file. Its response may be several, as `cbind(a, log(b))`."""

    by: Annotated[list[str], Field(max_length=20, fail_fast=True)] | None = None
    """The columns whose values name a group. Each group gets a fit of its own."""


class FitColumns(ColumnTable):
    """One entry for each fit. Groups are sorted as levels are. The response varies fastest."""

    key: dict[str, TextList]
    """For each column of `by`: the fit's group."""
    response: TextList
    """What it explains."""
    status: TextList
    """`ok`, or the code with which `/fit` would refuse or warn of these rows."""
    n: CountList
    """Rows fitted, counting frequencies."""
    df_residual: CountList
    """Residual degrees of freedom."""
    sigma: NumberList
    """Residual standard error."""
    r_squared: NumberList
    """Share of the variation that the fit explains."""


class CoefficientColumns(ColumnTable):
    """One entry for each fit and design column."""

    fit: CountList
    """The fit's place in `fits`, from 0."""
    term: TextList
    """The design column's name."""
    estimate: NumberList
    """The estimate. Null for an aliased column, or a fit that was refused."""
    std_error: NumberList
    """Its standard error under the chosen covariance."""
    statistic: NumberList
    """The t statistic."""
    df: NumberList
    """Its degrees of freedom, which may be fractional."""
    p_value: NumberList
    """The two-sided p-value."""
    conf_low: NumberList
    """The lower end of the confidence interval."""
    conf_high: NumberList
    """The upper end of the confidence interval."""
    adjusted_p_value: NumberList | None = None
    """With `adjust`: the p-value, adjusted for being one of this term's many."""


class FitManyAnswer(Answer):
    """Many fitted models."""

    fits: FitColumns
    """The fits, as columns."""
    coefficients: CoefficientColumns
    """Their coefficients, as columns."""
    warnings: Warnings
    model: str
    """All the fits as one string. With it, `/predict` sends each row to its group's fit."""


def _fit_many(request: FitManyRequest, file: bytes | None) -> ManyFits:
    """Fits one formula to each group of rows, to each of several responses, or both.

    Each fit is what `/fit` gives on its own complete rows, except that levels, `poly` and `ns` are
    learned once from all the rows. A fit that fails has the reason as its `status`.
    """
    source, specification, estimator = request.estimation(file, tuple(request.by or ()))
    data = prepare_with(many_data, source, specification)
    return many_fits(data, estimator, request)


def _fit_many_fields(_: Request, result: ManyFits) -> dict[str, Any]:
    return {
        "fits": FitColumns(key=result.keys(), **result.fit_table()),
        "coefficients": CoefficientColumns(**result.coefficient_table()),
        "model": encode(result.model),
    }


FIT_MANY = Endpoint(
    path="/fit-many",
    summary="Fit a model to each group or response",
    request=FitManyRequest,
    compute=_fit_many,
    answer=FitManyAnswer,
    answer_fields=_fit_many_fields,
    views={
        TEXT: lambda _, result: many_text(result),
        **table_views(lambda _, result: result.long_table()),
    },
    examples={
        "A fit for each group": {"formula": "mass ~ flipper", "data": PENGUINS, "by": ["sex"]},
        "Several responses": {
            "formula": "cbind(mass, log(flipper)) ~ sex",
            "data": PENGUINS,
            "adjust": "holm",
        },
    },
)


class CompareRequest(ObservationsRequest):
    """Formulas with one response, and `data` or a file."""

    formulas: list[str] = Field(min_length=1, max_length=100, fail_fast=True)
    """The models, usually from the smallest to the largest."""


class CompareAnswer(Answer):
    """The models side by side."""

    n: int
    """The rows that all of them were fitted to."""
    models: Entries[ComparedModel]
    """One entry for each formula, in order."""
    warnings: Warnings


def _compare(request: CompareRequest, file: bytes | None) -> Comparison:
    """Fits several models to the rows that all can use, and tests each against the one before.

    Models are nested when one's columns lie in the span of the other's, however written.
    """
    roles, role_columns = request.roles()
    source = request.table_source(file, request.data, role_columns)
    levels = given_levels(request.levels, request.reference)
    drop_missing = request.missing == "drop"
    specifications = [
        Specification(read_formula(formula), roles=roles, levels=levels, drop_missing=drop_missing)
        for formula in request.formulas
    ]
    estimator = choose_estimator(specifications[0], request.covariance, request.lags)
    return compare(source, specifications, estimator)


COMPARE = Endpoint(
    path="/compare",
    summary="Compare models",
    request=CompareRequest,
    compute=_compare,
    answer=CompareAnswer,
    views={TEXT: lambda _, result: comparison_text(result)},
    examples={
        "Nested models": {"formulas": ["mass ~ flipper", "mass ~ flipper + sex"], "data": PENGUINS}
    },
)
