"""POST /fit-many"""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from ...analyses.fit_many import ManyFits, many_fits
from ...design.reading import prepare_with
from ...design.responses import many_data
from ...models.strings import encode
from ...numerics.distributions import Adjustment
from ...reports.text import many_text
from ..endpoint import Endpoint, table_views
from ..examples import PENGUINS
from ..fields.arrays import CountList, NumberList, TextList
from ..fields.base import Answer, Request, Warnings
from ..media import TEXT
from .fit import EstimationRequest

Keys = Annotated[
    list[str],
    Field(max_length=20, fail_fast=True),
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]


class FitManyRequest(EstimationRequest):
    """A formula with `data` or a file. Its response may be several, as `cbind(a, log(b))`."""

    by: Keys | None = None
    """The columns whose values name a group. Each group gets a fit of its own."""
    adjust: Adjustment = "none"
    """Adds `adjusted_p_value`, taking each term across all the fits as one family."""


class FitColumns(Answer):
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


class CoefficientColumns(Answer):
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


def compute(request: FitManyRequest, file: bytes | None) -> ManyFits:
    """Fits one formula to each group of rows, to each of several responses, or both.

    Each fit is what `/fit` gives on its own complete rows, except that levels and transforms are
    learned once from all the rows. A fit that fails has the reason as its `status`.
    """
    source, specification, estimator = request.estimation(file, tuple(request.by or ()))
    data = prepare_with(many_data, source, specification)
    return many_fits(data, estimator, request.level, request.adjust)


def answer(_: Request | None, result: ManyFits) -> FitManyAnswer:
    return FitManyAnswer(
        fits=FitColumns(key=result.keys(), **result.fit_table()),
        coefficients=CoefficientColumns(**result.coefficient_table()),
        warnings=result.notices,
        model=encode(result.model),
    )


def as_text(_: Request | None, result: ManyFits) -> bytes:
    return many_text(result).encode()


def _columns(_: Request, result: ManyFits) -> dict[str, Any]:
    return result.long_table()


ENDPOINT = Endpoint(
    "/fit-many",
    "Fit a model to each group or response",
    FitManyRequest,
    compute,
    answer,
    {TEXT: as_text, **table_views(_columns)},
    examples={
        "A fit for each group": {"formula": "mass ~ flipper", "data": PENGUINS, "by": ["sex"]},
        "Several responses": {
            "formula": "cbind(mass, log(flipper)) ~ sex",
            "data": PENGUINS,
            "adjust": "holm",
        },
    },
)
