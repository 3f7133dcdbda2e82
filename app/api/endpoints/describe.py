"""POST /describe"""

from ...analyses.describe import Description, Input, ResponseColumn, WeightColumns, describe
from ...analyses.fit import Coefficient
from ...analyses.posterior import CoefficientPosterior
from ...models.absorbed.model import AbsorbedFactor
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


def compute(request: DescribeRequest, _: bytes | None) -> Description:
    """Says what a model string holds: its formula, the inputs that it takes, and its results.

    A client can keep the string alone, and build a form for `/predict` from this answer.
    """
    return describe(decode(request.model), request.level)


def answer(_: DescribeRequest, result: Description) -> DescribeAnswer:
    return DescribeAnswer(**result.fields, warnings=result.notices)


ENDPOINT = Endpoint(
    "/describe",
    "Describe a model",
    DescribeRequest,
    compute,
    answer,
    examples={"A fitted model": {"model": MODEL}},
)
