"""POST /invert"""

from typing import Annotated, Any

from pydantic import Field

from ...analyses.invert import Interval, Readings, Solutions, invert
from ...design.grid import Value
from ...models.strings import decode
from ...numerics.distributions import Alternative
from ...tables.survey import plain_values
from ...tables.table import Numbers
from ..endpoint import Endpoint, table_views
from ..examples import MODEL
from ..fields.arrays import FlagList, NumberList, Vector, flags
from ..fields.base import Answer, Level, ModelString, Request, Warnings, Whole
from ..fields.rows import Weights, split_roles

_FIGURES = ("estimate", "conf_low", "conf_high")


class InvertRequest(Request):
    """A model, and readings of its response."""

    model: ModelString
    y: Vector
    """The readings, in the units of the response's own column."""
    response: str | None = None
    """For a model from `/fit-many` with several responses: the one that was read."""
    solve_for: str
    """The numeric predictor to find."""
    at: dict[str, Value] | None = None
    """The value of each other predictor, and of any column that the weights use."""
    replicates: Annotated[int, Field(ge=1, le=2**53), Whole] = 1
    """How many readings each one is the mean of."""
    weights: Weights = None
    interval: Interval = "prediction"
    """`prediction` for a noisy reading, and `confidence` for where the mean reaches a limit."""
    alternative: Alternative = "two-sided"
    """`greater` gives a lower bound alone, as for a shelf life, and `less` an upper bound."""
    level: Level = 0.95


class SolutionColumns(Answer):
    """One entry for each reading, in order. A date is in days since 1970, and also as text."""

    estimate: NumberList
    """Where the curve meets the reading: within the fitted range, or else nearest to it."""
    conf_low: NumberList
    """Where the reading leaves the band below that. Null if it never does."""
    conf_high: NumberList
    """Where it leaves the band above."""
    extrapolated: FlagList
    """Whether the estimate lies outside the range that was fitted."""
    estimate_date: list[str | None] | None = None
    """For a date: `estimate` as ISO text."""
    conf_low_date: list[str | None] | None = None
    """For a date: `conf_low` as ISO text."""
    conf_high_date: list[str | None] | None = None
    """For a date: `conf_high` as ISO text."""


class InvertAnswer(Answer):
    """The predictor's value for each reading."""

    solutions: SolutionColumns
    """The solutions, as columns."""
    warnings: Warnings


def compute(request: InvertRequest, _: bytes | None) -> Solutions:
    """Reads a model backwards: finds the value of a predictor that gives each reading.

    Use it for a calibration curve, or for the time at which a mean reaches a limit.
    """
    roles, lists = split_roles(weights=request.weights)
    readings = Readings(
        request.y,
        request.solve_for,
        request.at or {},
        roles.weights,
        lists,
        request.replicates,
        request.interval,
        request.alternative,
        request.level,
    )
    return invert(decode(request.model).for_response(request.response), readings)


def answer(request: InvertRequest, result: Solutions) -> InvertAnswer:
    solutions = SolutionColumns(**_columns(request, result))
    return InvertAnswer(solutions=solutions, warnings=result.notices)


def _columns(_: InvertRequest, result: Solutions) -> dict[str, Any]:
    columns: dict[str, Any] = dict(zip(_FIGURES, result.figures, strict=False))
    columns["extrapolated"] = flags(result.figures[-1])
    for name in _FIGURES if result.is_date else ():
        columns[f"{name}_date"] = plain_values(Numbers(columns[name], False, "date"))
    return columns


ENDPOINT = Endpoint(
    "/invert",
    "Solve for a predictor",
    InvertRequest,
    compute,
    answer,
    table_views(_columns),
    examples={
        "Two readings": {
            "model": MODEL,
            "y": [4000, 5000],
            "solve_for": "flipper",
            "at": {"sex": "male"},
        }
    },
)
