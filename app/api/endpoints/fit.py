"""POST /fit"""

from typing import Annotated, Any, Literal, cast

from pydantic import Field

from ...analyses.anova import AnovaRow
from ...analyses.diagnostics import Diagnostics
from ...analyses.fit import Coefficient, Extra, Fit, FitOptions, ReportOptions, fit
from ...design.reading import Specification, prepare
from ...errors import Problem
from ...models.absorbed.model import AbsorbedFactor
from ...models.estimation import Estimator, choose_estimator
from ...models.linear import LinearModel
from ...models.mixed.factors import VarianceComponent
from ...models.strings import decode, encode
from ...numerics.summary import Method, Summary
from ...reports.plots import residuals
from ...reports.plots.chart import Chart
from ...reports.plots.lines import LINE_DASHES, fit_chart
from ...reports.plots.terms import coefficients_chart, effects_chart
from ...reports.text import summary_text
from ...tables.table import Source
from ..endpoint import Endpoint, picture_views, table_views
from ..examples import FIT, PENGUINS
from ..fields.arrays import NumberList, NumberRows, Vector
from ..fields.base import (
    Answer,
    Level,
    ModelString,
    NumberPerTerm,
    Request,
    ShownGroup,
    ShownPredictor,
    ShownTerms,
    Warnings,
    Whole,
    Width,
)
from ..fields.rows import (
    ChosenCovariance,
    Cluster,
    DesignRequest,
    Frequencies,
    Lags,
    Missing,
    split_roles,
)
from ..media import TEXT

Include = Annotated[
    Annotated[list[Extra], Field(fail_fast=True)] | None,
    Field(description="What to add to the answer."),
]
AnovaType = Annotated[
    int,
    Field(ge=1, le=3),
    Whole,
    Field(
        description="1 tests each term after those before it, 2 after all that do not contain it,"
        " and 3 averaged over the levels of the other factors."
    ),
]


class EstimationRequest(DesignRequest):
    """What to fit, and how."""

    y: Vector | None = None
    """The response, with one number for each row of `X`."""
    like: ModelString | None = None
    """A model whose frozen design to reuse in place of `formula`, so that the two can be merged."""
    missing: Missing = "drop"
    frequencies: Frequencies = None
    covariance: ChosenCovariance = None
    cluster: Cluster = None
    lags: Lags = None
    method: Method | None = None
    """For a formula with random terms: how their variances are estimated. `reml` unless given."""
    level: Level = 0.95

    def estimation(
        self, file: bytes | None, by: tuple[str, ...] | None = None
    ) -> tuple[Source, Specification, Estimator]:
        if (self.X is None) != (self.y is None):
            detail = "`X` and `y` go together. With a table, the formula names the response."
            raise Problem("bad_form", detail)
        roles, lists = split_roles(
            weights=self.weights, frequencies=self.frequencies, cluster=self.cluster
        )
        like = None if self.like is None else decode(self.like)
        specification = self.specification(like, roles, self.missing == "drop")
        if by is not None:
            specification = specification._replace(by=by)
        estimator = choose_estimator(specification, self.covariance, self.lags, self.method)
        return self.source(file, specification, lists, self.y), specification, estimator


class FitRequest(EstimationRequest):
    """A formula with `data` or a file, or else `X` and `y`."""

    include: Include = None
    anova_type: AnovaType = 2
    plot: Literal["fit", "residuals", "histogram", "qq", "leverage", "coefficients", "effects"] = (
        "fit"
    )
    """For a picture: which one."""
    lines: Annotated[list[NumberPerTerm], Field(max_length=len(LINE_DASHES))] | None = None
    """For the `fit` picture: other coefficient vectors to draw, each with its RSS."""
    segments: bool = False
    """For the `fit` picture: whether to draw each residual, from its point to the line."""
    predictor: ShownPredictor = None
    group: ShownGroup = None
    terms: ShownTerms = None
    width: Width = 640


class RowMeasures(Answer):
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


class LevelEffects(Answer):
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

    coefficients: list[Coefficient]
    """One entry for each design column, in order."""
    summary: Summary
    """How well the model fits, and the test of it as a whole."""
    absorbed: list[AbsorbedFactor] | None = None
    """With absorbed effects: each factor after the bar."""
    random: list[VarianceComponent] | None = None
    """For a mixed model: each random term, in the formula's order."""
    effects: list[LevelEffects] | None = None
    """If included: the effects of the groups' levels."""
    vcov: NumberRows | None = None
    """If included: the covariance of the coefficients, as rows."""
    rows: RowMeasures | None = None
    """If included: each row's fit and influence."""
    anova: list[AnovaRow] | None = None
    """If included: the analysis of variance, ending with `Residuals` unless the model is mixed."""
    diagnostics: Diagnostics | None = None
    """If included: checks of the assumptions."""
    warnings: Warnings
    model: str
    """The model, as one string to keep. The other endpoints take it."""

    def __repr__(self) -> str:
        """The summary, as the text answer gives it."""
        model = cast(LinearModel, decode(self.model))
        shown = Fit(model, self.coefficients, self.summary, self.warnings, dict(self))
        return summary_text(shown).rstrip()


def compute(request: FitRequest, file: bytes | None) -> Fit:
    """Fits a linear model, and tests each coefficient. It may have random or absorbed effects.

    The rows come as a matrix, as a table with a formula, or as a file. The service keeps
    nothing: the answer's `model` string is the fit, and goes to the other endpoints.
    """
    report = ReportOptions(request.level, request.include or (), request.anova_type)
    source, specification, estimator = request.estimation(file)
    return fit(prepare(source, specification), FitOptions(estimator, report))


def answer(_: Request | None, result: Fit) -> FitAnswer:
    fields = result.model.description() | result.extras
    if "effects" in fields:
        fields["effects"] = [LevelEffects(**one._asdict()) for one in fields["effects"]]
    return FitAnswer(
        coefficients=result.coefficients,
        summary=result.summary,
        warnings=result.notices,
        model=encode(result.model),
        **fields,
    )


def as_text(_: Request | None, result: Fit) -> bytes:
    return summary_text(result).encode()


def _columns(_: FitRequest, result: Fit) -> dict[str, list[Any]]:
    rows = list(map(vars, result.coefficients))
    return {name: [row[name] for row in rows] for name in Coefficient.__annotations__}


def _chart(request: FitRequest, result: Fit) -> Chart:
    match request.plot:
        case "fit":
            return fit_chart(
                result,
                request.predictor,
                request.group,
                request.lines or (),
                request.segments,
            )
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


ENDPOINT = Endpoint(
    "/fit",
    "Fit a model",
    FitRequest,
    compute,
    answer,
    {TEXT: as_text, **table_views(_columns), **picture_views(_chart)},
    examples={
        "A table and a formula": FIT,
        "A matrix": {"X": PENGUINS["flipper"], "y": PENGUINS["mass"], "names": ["flipper"]},
        "Robust errors and more": FIT
        | {"covariance": "HC3", "include": ["vcov", "anova", "diagnostics"]},
        "Absorbed effects": {"formula": "mass ~ flipper | sex", "data": PENGUINS},
    },
)
