"""POST /compare"""

from pydantic import Field

from ...analyses.compare import ComparedModel, Comparison, compare
from ...design.reading import Specification
from ...design.variables import read_formula
from ...models.estimation import choose_estimator
from ...reports.answers import comparison_text
from ..endpoint import Endpoint
from ..examples import PENGUINS
from ..fields.base import Answer, Warnings
from ..fields.rows import (
    ChosenCovariance,
    Cluster,
    FileRequest,
    Frequencies,
    Lags,
    ListedLevels,
    Missing,
    TableData,
    Weights,
    given_levels,
    split_roles,
)
from ..media import TEXT


class CompareRequest(FileRequest):
    """Formulas with one response, and `data` or a file."""

    formulas: list[str] = Field(min_length=1, max_length=100, fail_fast=True)
    """The models, usually from the smallest to the largest."""
    data: TableData = None
    levels: ListedLevels = None
    weights: Weights = None
    missing: Missing = "drop"
    frequencies: Frequencies = None
    covariance: ChosenCovariance = None
    cluster: Cluster = None
    lags: Lags = None


class CompareAnswer(Answer):
    """The models side by side."""

    n: int
    """The rows that all of them were fitted to."""
    models: list[ComparedModel]
    """One entry for each formula, in order."""
    warnings: Warnings


def compute(request: CompareRequest, file: bytes | None) -> Comparison:
    """Fits several models to the rows that all can use, and tests each against the one before.

    Models are nested when one's columns lie in the span of the other's, however written.
    """
    roles, lists = split_roles(
        weights=request.weights, frequencies=request.frequencies, cluster=request.cluster
    )
    source, levels = request.table_source(file, request.data, lists), given_levels(request.levels)
    specifications = [
        Specification(read_formula(text), roles, levels, request.missing == "drop")
        for text in request.formulas
    ]
    estimator = choose_estimator(specifications[0], request.covariance, request.lags)
    return compare(source, specifications, estimator)


def answer(_: CompareRequest, result: Comparison) -> CompareAnswer:
    return CompareAnswer(n=result.n, models=result.models, warnings=result.notices)


ENDPOINT = Endpoint(
    "/compare",
    "Compare models",
    CompareRequest,
    compute,
    answer,
    {TEXT: lambda _, result: comparison_text(result).encode()},
    examples={
        "Nested models": {"formulas": ["mass ~ flipper", "mass ~ flipper + sex"], "data": PENGUINS}
    },
)
