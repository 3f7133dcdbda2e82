"""POST /means"""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ...analyses.families import Compare, Control
from ...analyses.means import Difference, Mean, Means, Question, marginal_means
from ...design.generators import DateSteps, Steps
from ...design.grid import Average, Held, Value
from ...design.inversion import Scale
from ...limits import enforce_limit
from ...models.strings import decode
from ...reports.answers import means_text
from ...reports.plots.means import means_chart
from ..endpoint import Endpoint, picture_views, table_views
from ..examples import MODEL
from ..fields.base import Answer, Level, ModelString, Request, Warnings, Width
from ..media import TEXT

_Names = Annotated[list[str], Field(max_length=20, fail_fast=True)]
_Values = Annotated[list[Value], Field(min_length=1, fail_fast=True)]


class MeansRequest(Request):
    """A model, and the predictors whose values to compare."""

    model: ModelString
    of: _Names | None = None
    """The predictors whose values are compared: columns, or factors such as `month(day)`."""
    by: _Names | None = None
    """The predictors within whose values that is done."""
    at: dict[str, Value | _Values | Steps | DateSteps] | None = None
    """A list or steps for a predictor in `of` or `by`, and one value for any other."""
    average: Average = "observed"
    """Whether other categories count by their share of the fitted rows, or all alike."""
    slope: str | None = None
    """A numeric predictor: gives the slope along it in place of the mean."""
    compare: Compare = "pairs"
    """Every pair of means, each against the first, or none."""
    adjust: Control | None = None
    """How to allow for several comparisons: tukey for pairs and holm otherwise, unless given."""
    relative: bool = False
    """Whether to add each difference as a share of the earlier mean."""
    scale: Scale = "model"
    """`original` undoes the response's transform, so that the means are medians of its column."""
    level: Level = 0.95
    width: Width = 640

    def question(self) -> Question:
        if not self.of or self.compare == "none":
            unused = ("relative",) if self.adjust == "none" else ("relative", "adjust")
            self.refuse_fields(unused, "needs comparisons: `of`, with pairs or a reference")
        return Question(
            self.of or (),
            self.by or (),
            {name: _listed(values) for name, values in (self.at or {}).items()},
            self.average,
            self.slope,
            self.compare,
            self.adjust or ("tukey" if self.compare == "pairs" else "holm"),
            self.relative,
            self.scale,
            self.level,
        )


class MeansAnswer(Answer):
    """Means and their differences."""

    means: list[Mean]
    """The first of `by` changes slowest, and the last of `of` fastest."""
    comparisons: list[Difference]
    """Within each `by`, in the order b - a, c - a, c - b."""
    held: dict[str, Held]
    """For each other predictor: the value that it was held at, or the share of each level."""
    response: str
    """The scale of the estimates, such as `log(y)`."""
    adjust: Control
    """The adjustment that was made."""
    warnings: Warnings


def compute(request: MeansRequest, _: bytes | None) -> Means:
    """Gives the model's mean at chosen values of the predictors, and the differences between them.

    The other numbers are held at their means, and the other categories are averaged over.
    """
    return marginal_means(decode(request.model), request.question())


def answer(_: MeansRequest, result: Means) -> MeansAnswer:
    return MeansAnswer(
        means=result.means,
        comparisons=result.comparisons,
        held=result.grid.held,
        response=result.response,
        adjust=result.question.adjust,
        warnings=result.notices,
    )


def _listed(values: Value | list[Value] | Steps | DateSteps) -> list[Value]:
    if isinstance(values, Steps | DateSteps):
        enforce_limit("max_columns", values.count(), "Steps in `at`")
        return list(np.asarray(values.values(values.count())).tolist())
    return values if isinstance(values, list) else [values]


def _columns(_: MeansRequest, result: Means) -> dict[str, list[Any]]:
    """The means and then the comparisons. A predictor's columns are `at.x` and `versus.x`."""
    rows = [vars(row) for row in (*result.means, *result.comparisons)]
    columns: dict[str, list[Any]] = {"row": ["mean"] * len(result.means)}
    columns["row"] += ["comparison"] * len(result.comparisons)
    for field in rows[-1]:
        if field in ("at", "versus"):
            for name in result.grid.axes if field == "at" else result.question.of:
                columns[f"{field}.{name}"] = [row.get(field, {}).get(name) for row in rows]
        elif any(row.get(field) is not None for row in rows):
            columns[field] = [row.get(field) for row in rows]
    return columns


ENDPOINT = Endpoint(
    "/means",
    "Estimate and compare means",
    MeansRequest,
    compute,
    answer,
    {
        TEXT: lambda _, result: means_text(result).encode(),
        **table_views(_columns),
        **picture_views(lambda _, result: means_chart(result)),
    },
    examples={
        "Adjusted means and a lift": {"model": MODEL, "of": ["sex"], "relative": True},
        "A slope": {"model": MODEL, "slope": "flipper"},
    },
)
