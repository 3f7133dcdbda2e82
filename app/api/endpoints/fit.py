"""POST /fit"""

from typing import Annotated, Any, Literal

from pydantic import Field

from ...errors import Problem
from ...model.codec import decode, encode
from ...model.extras import AnovaRow, Diagnostics
from ...model.fitting import Coefficient, Extra, Fit, FitOptions, choose_estimator, fit
from ...model.training import Specification, prepare
from ...numerics.covariance import Estimator
from ...numerics.summary import Summary
from ...reports.pictures import residuals
from ...reports.pictures.chart import Chart
from ...reports.pictures.lines import MOST_RIVALS, fit_chart
from ...reports.pictures.terms import coefficients_chart
from ...reports.text import summary_text
from ...tables.table import Source
from ..endpoint import Endpoint, picture_views, table_views
from ..fields.arrays import LabelsOrName, NumberList, NumberRows, NumbersOrName, Vector
from ..fields.base import Answer, Level, ModelString, Request, Warnings, Whole
from ..fields.pictures import PredictorPictureRequest, TermPictureRequest
from ..fields.rows import DesignRequest
from ..fields.scenario import NumberPerTerm
from ..media import TEXT


class ReportRequest(Request):
    """How a fit is reported, whether its rows came at once or in shards."""

    level: Level = 0.95
    include: Annotated[list[Extra], Field(fail_fast=True)] | None = None
    """What to add to the answer."""
    anova_type: Annotated[int, Field(ge=1, le=2), Whole] = 2
    """1 tests each term after those before it. 2 tests it after all that do not contain it."""


class PlotRequest(TermPictureRequest, PredictorPictureRequest):
    """Which picture of a fit to draw, when `Accept` asks for one."""

    plot: Literal["fit", "residuals", "histogram", "qq", "leverage", "coefficients"] = "fit"
    """For a picture: which one."""
    lines: Annotated[list[NumberPerTerm], Field(max_length=MOST_RIVALS)] | None = None
    """For the `fit` picture: other coefficient vectors to draw, each with its RSS."""
    segments: bool = False
    """For the `fit` picture: whether to draw each residual, from its point to the line."""


class FitRequest(PlotRequest, ReportRequest, DesignRequest):
    """A formula with `data` or a file, or else `X` and `y`."""

    y: Vector | None = None
    """The response, with one number for each row of `X`."""
    like: ModelString | None = None
    """A model whose frozen design to reuse in place of `formula`, so that the two can be merged."""
    missing: Literal["drop", "error"] = "drop"
    """What to do about a row with a missing value."""
    frequencies: NumbersOrName | None = None
    """Whole counts, as a column's name or a list. The same as repeating the rows."""
    covariance: Estimator | None = None
    """The estimator of the standard errors: classical, unless `cluster` is given."""
    cluster: LabelsOrName | None = None
    """Each row's cluster, as a column's name or a list. Errors may be correlated within one."""
    lags: Annotated[int, Field(ge=0, le=2**53), Whole] | None = None
    """For HAC: how many rows apart errors may be correlated."""

    def options(self) -> FitOptions:
        estimator = choose_estimator(
            self.covariance, self.cluster is not None, self.frequencies is not None, self.lags
        )
        return FitOptions(
            self.level, estimator, self.lags or 0, self.include or (), self.anova_type
        )

    def rows(self, file: bytes | None) -> tuple[Source, Specification]:
        if (self.X is None) != (self.y is None):
            raise Problem(
                "bad_form", "`X` and `y` go together. With a table, the formula names the response."
            )
        frozen = None if self.like is None else decode(self.like).design
        roles = {"weights": self.weights, "frequencies": self.frequencies, "cluster": self.cluster}
        return self.specification(file, frozen, roles, self.y, self.missing == "drop")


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


class FitAnswer(Answer):
    """A fitted model."""

    coefficients: list[Coefficient]
    """One entry for each design column, in order."""
    summary: Summary
    """How well the model fits, and the test of it as a whole."""
    vcov: NumberRows | None = None
    """If included: the covariance of the coefficients, as rows."""
    rows: RowMeasures | None = None
    """If included: each row's fit and influence."""
    anova: list[AnovaRow] | None = None
    """If included: the analysis of variance, ending with `Residuals`."""
    diagnostics: Diagnostics | None = None
    """If included: checks of the assumptions."""
    warnings: Warnings
    model: str
    """The model, as one string to keep. The other endpoints take it."""


def compute(request: FitRequest, file: bytes | None) -> Fit:
    """Fits a linear model by least squares, and tests each coefficient.

    The rows come as a matrix, as a table with a formula, or as a file. The service keeps
    nothing: the answer's `model` string is the fit, and goes to the other endpoints.
    """
    options = request.options()
    return fit(prepare(*request.rows(file)), options)


def answer(_: ReportRequest, result: Fit) -> FitAnswer:
    return FitAnswer(
        coefficients=result.coefficients,
        summary=result.summary,
        warnings=result.notices,
        model=encode(result.model),
        **result.extras,
    )


def as_text(_: ReportRequest, result: Fit) -> bytes:
    return summary_text(result).encode()


def _columns(_: FitRequest, result: Fit) -> dict[str, list[Any]]:
    rows = list(map(vars, result.coefficients))
    return {name: [row[name] for row in rows] for name in rows[0]}


def _chart(request: FitRequest, result: Fit) -> Chart:
    match request.plot:
        case "fit":
            return fit_chart(result, request.choice(), request.lines or (), request.segments)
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


ENDPOINT = Endpoint(
    "/fit",
    "Fit a model",
    FitRequest,
    compute,
    answer,
    {TEXT: as_text, **table_views(_columns), **picture_views(_chart)},
)
