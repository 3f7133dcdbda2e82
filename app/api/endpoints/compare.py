"""POST /compare"""

from typing import Literal

from pydantic import Field

from ...model.comparison import ComparedModel, Comparison, compare
from ..endpoint import Endpoint
from ..fields.arrays import NumbersOrName
from ..fields.base import Answer, Warnings
from ..fields.rows import LevelsRequest, TableRequest


class CompareRequest(LevelsRequest, TableRequest):
    """Formulas with one response, and `data` or a file."""

    formulas: list[str] = Field(min_length=1, max_length=100, fail_fast=True)
    """The models, usually from the smallest to the largest."""
    frequencies: NumbersOrName | None = None
    """Whole counts, as a column's name or a list. The same as repeating the rows."""
    missing: Literal["drop", "error"] = "drop"
    """What to do about a row that lacks a value which any of the models needs."""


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
    source, roles = request.table_source(
        file, {"weights": request.weights, "frequencies": request.frequencies}
    )
    return compare(
        source, request.formulas, roles, request.given_levels(), request.missing == "drop"
    )


def answer(_: CompareRequest, result: Comparison) -> CompareAnswer:
    return CompareAnswer(n=result.n, models=result.models, warnings=result.notices)


ENDPOINT = Endpoint("/compare", "Compare models", CompareRequest, compute, answer)
