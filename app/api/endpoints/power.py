"""POST /power"""

from typing import Annotated

from pydantic import Field

from ...analyses.power import Power, TermPower, find_power
from ...reports.plots.chart import Chart
from ...reports.plots.terms import power_chart
from ..endpoint import Endpoint, picture_views
from ..examples import TRUTH
from ..fields.base import Answer, Level, ShownTerms, UsedSeed, Warnings, Whole, Width
from ..fields.rows import StudyRequest


class PowerRequest(StudyRequest):
    """What `/simulate` takes, and the power to reach."""

    replicates: Annotated[int, Field(ge=1, le=2**53), Whole] | None = None
    """How many responses to draw and refit: 2,000, or as many as the limit allows."""
    level: Level = 0.95
    target_power: float = Field(0.8, gt=0, lt=1)
    """The power for which `n_for_power` is found."""
    terms: ShownTerms = None
    width: Width = 640


class PowerAnswer(Answer):
    """What a study with these rows can find."""

    terms: list[TermPower]
    """One entry for each design column, in order."""
    n: int
    """The number of rows: as given, or else enough for every effect but the intercept's."""
    replicates: int
    """How many responses were drawn and refitted."""
    seed: UsedSeed
    warnings: Warnings


def compute(request: PowerRequest, file: bytes | None) -> Power:
    """Gives each coefficient's exact power, and the number of rows that reaches a target.

    It also draws many responses and refits them, which shows how the estimates vary.
    """
    return find_power(request.study(file), request.replicates, request.level, request.target_power)


def answer(_: PowerRequest, power: Power) -> PowerAnswer:
    return PowerAnswer(
        terms=power.terms,
        n=power.n,
        replicates=power.replicates,
        seed=power.seed,
        warnings=power.notices,
    )


def _chart(request: PowerRequest, power: Power) -> Chart:
    return power_chart(power, request.terms, request.level, request.target_power)


ENDPOINT = Endpoint(
    "/power",
    "Find power and sample size",
    PowerRequest,
    compute,
    answer,
    picture_views(_chart),
    examples={"A slope": TRUTH | {"sigma": 5, "target_power": 0.9}},
)
