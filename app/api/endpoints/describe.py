"""POST /describe"""

from typing import Any, NamedTuple

from ...analyses.describe import (
    Description,
    Input,
    ResponseColumn,
    WeightColumns,
    describe,
)
from ...analyses.fit import Coefficient, Fit, ReportOptions, report
from ...analyses.posterior import CoefficientPosterior, PosteriorSummary, summarise_posterior
from ...errors import Notice
from ...models.absorbed.model import AbsorbedFactor
from ...models.bayesian import BayesianModel
from ...models.linear import LinearModel
from ...models.mixed.factors import VarianceComponent
from ...models.strings import decode
from ...numerics.summary import Summary
from ..endpoint import Endpoint
from ..examples import MODEL
from ..fields.base import Answer, Level, ModelString, Request, Warnings


class DescribeRequest(Request):
    """A model of any kind."""

    model: ModelString
    level: Level = 0.95


class DescribeAnswer(Answer):
    """What the model holds."""

    kind: str
    """`linear`, `posterior`, `absorbed`, `mixed` or `many`."""
    formula: str
    """Its formula, with a dot spelt out."""
    response: ResponseColumn
    """What it predicts, or the first of several."""
    responses: list[str]
    """The label of each response. Only a model from `/fit-many` can have several."""
    inputs: list[Input]
    """The columns that `/predict` takes, in the order of the formula."""
    weights: WeightColumns | None
    """Null unless the fit was weighted."""
    coefficients: list[Coefficient] | list[CoefficientPosterior] | None = None
    """For a single fit or a posterior: as `/fit` or `/posterior` gave them."""
    summary: Summary | None = None
    """For a single fit: as `/fit` gave it, without the residuals' quantiles."""
    random: list[VarianceComponent] | None = None
    """For a mixed model: as `/fit` gave them."""
    absorbed: list[AbsorbedFactor] | None = None
    """For a model with absorbed effects: as `/fit` gave them."""
    warnings: Warnings


class Described(NamedTuple):
    description: Description
    fit: Fit | PosteriorSummary | None
    """What `/fit` or `/posterior` reported. Many fits have no single report."""

    @property
    def notices(self) -> list[Notice]:
        return [] if self.fit is None else self.fit.notices


def compute(request: DescribeRequest, _: bytes | None) -> Described:
    """Says what a model string holds: its formula, the inputs that it takes, and its results.

    A client can keep the string alone, and build a form for `/predict` from this answer.
    """
    model = decode(request.model)
    if isinstance(model, BayesianModel):
        return Described(describe(model), summarise_posterior(model, (), request.level))
    fit = (
        report(model, ReportOptions(request.level), []) if isinstance(model, LinearModel) else None
    )
    return Described(describe(model), fit)


def answer(_: DescribeRequest, result: Described) -> DescribeAnswer:
    model, response, inputs, weights = result.description
    fitted: dict[str, Any] = {}
    if result.fit is not None:
        fitted["coefficients"] = result.fit.coefficients
    if isinstance(result.fit, Fit):
        fitted |= {"summary": result.fit.summary, **result.fit.model.description()}
    return DescribeAnswer(
        kind=model.kind,
        formula=model.design.terms.text,
        response=response,
        responses=model.responses,
        inputs=inputs,
        weights=weights,
        warnings=result.notices,
        **fitted,
    )


ENDPOINT = Endpoint(
    "/describe",
    "Describe a model",
    DescribeRequest,
    compute,
    answer,
    examples={"A fitted model": {"model": MODEL}},
)
