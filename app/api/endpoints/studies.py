"""The endpoints for a study that is yet to be run: /simulate and /power."""

from typing import Any

from ...analyses.power import Power, PowerOptions, TermPower, find_power
from ...analyses.scenario import Columns, Study, StudyOptions
from ...analyses.simulate import SimulateOptions, Simulation, dataset_columns, simulate
from ...design.generators import Generator
from ...design.roles import listed_column
from ...errors import Problem
from ...models.strings import decode
from ...reports.plots.chart import Chart
from ...reports.plots.lines import simulation_chart
from ...reports.plots.terms import power_chart
from ...reports.text import power_text
from ...tables.json_table import Values
from ...tables.table import Source
from ..endpoint import Endpoint, picture_views, table_views
from ..examples import MODEL, NEW_ROWS, STUDY_REQUEST
from ..fields.arrays import ColumnLists, GeneratedData, NumberList, NumberRows, with_integers
from ..fields.base import (
    Answer,
    ModelString,
    RowsPictureRequest,
    TermsPictureRequest,
    UsedSeed,
    Warnings,
)
from ..fields.rows import DesignRequest, split_roles
from ..fields.tables import ColumnTable, Entries
from ..media import TEXT


class StudyRequest(StudyOptions, DesignRequest):
    """Rows, and the truth about them."""

    data: GeneratedData | None = None  # type: ignore[assignment]
    """The predictors: an object of columns, each a list or a generator, or a list of records."""
    model: ModelString | None = None
    """A fitted model or a posterior, in place of `formula`, `coefficients` and `sigma`."""

    def study(self, file: bytes | None) -> Study:
        model = None if self.model is None else decode(self.model)
        if model is None and (self.coefficients is None or self.sigma is None):
            raise Problem("bad_form", "Send `coefficients` and `sigma`, or a `model`.")
        if model is not None:
            self.refuse_fields(("coefficients", "random"), "is fixed by the model")
        roles, role_columns = split_roles(weights=self.weights)
        specification = self.specification(model, roles)
        rows: Source | Columns
        columns = self.data if isinstance(self.data, dict) else {}
        has_generator = any(isinstance(column, Generator) for column in columns.values())
        if file is None and self.X is None and (has_generator or not self.data):
            self.refuse_file_options()
            rows = {**columns, **role_columns}
        else:
            rows = self.source(file, specification, role_columns)
        return Study(rows, specification, model)


class SimulateRequest(RowsPictureRequest, SimulateOptions, StudyRequest):
    """Rows, and either `coefficients` with `sigma` or a `model`."""


class Dataset(ColumnTable):
    """A body that `/fit` takes as it is, in the form that the rows came in."""

    formula: str | None = None
    """Table form: the formula."""
    data: ColumnLists | None = None
    """Table form: the predictors and the drawn response, as columns."""
    levels: dict[str, list[str]] | None = None
    """Table form: the levels of each factor, in order."""
    X: NumberRows | None = None
    """Matrix form: the predictors, as rows."""
    y: NumberList | None = None
    """Matrix form: the drawn response."""
    names: list[str] | None = None
    """Matrix form: the names of the columns of `X`."""
    intercept: bool | None = None
    """Matrix form: whether there is an intercept."""
    weights: NumberList | str | None = None
    """The precision weights, or their column or expression."""

    def flat_columns(self) -> dict[str, Any]:
        if self.data is not None:
            return self.data
        columns = map(list, zip(*self.X or (), strict=True))
        return {**dict(zip(self.names or (), columns, strict=True)), "y": self.y}


class SimulateAnswer(Answer):
    """Data drawn from a linear model."""

    dataset: Dataset
    """The rows with their drawn response, ready for `/fit`."""
    mean: NumberList
    """The true mean of each row, X b and any absorbed effects, on the scale of the response."""
    coefficients: dict[str, float | None]
    """The coefficients by term name. For a posterior, the centre of each."""
    sigma: float
    """The standard deviation of the errors. For a posterior, its median."""
    seed: UsedSeed
    replicates: NumberRows | None = None
    """If asked for: that many more response vectors."""
    warnings: Warnings


def _simulate(request: SimulateRequest, file: bytes | None) -> Simulation:
    """Draws `y = X b + Normal(error_mean, sigma)`, from stated parameters or from a model.

    A column of `data` may be a generator. With a model from `/posterior`, the parameters are
    drawn afresh for each replicate, as are the effects of any random terms.
    The answer's `dataset` goes into `/fit` unchanged.
    """
    return simulate(request.study(file), request)


def _simulate_fields(request: SimulateRequest, result: Simulation) -> dict[str, Any]:
    names = result.scenario.design.names
    fields: dict[str, Any] = {
        "dataset": _dataset_fields(request, result),
        "coefficients": dict(zip(names, result.coefficients.tolist(), strict=True)),
        "seed": result.scenario.seed,
    }
    if request.replicates:
        fields["replicates"] = result.responses[1:]
    return fields


def _dataset_fields(request: SimulateRequest, result: Simulation) -> dict[str, Any]:
    """The drawn rows as a matrix if they came as one and a matrix can say the model."""
    design, weights = result.scenario.design, result.scenario.weights
    terms = design.terms
    fields: dict[str, Any] = {} if weights is None else {"weights": weights}
    needs_formula = design.derived_terms or terms.response.text != terms.response_column
    if request.X is None or needs_formula:
        if design.stated_levels:
            fields["levels"] = design.stated_levels
        return fields | {"formula": terms.text, "data": with_integers(dataset_columns(result))}
    if weights == listed_column("weights"):
        fields["weights"] = request.weights
    return fields | {
        "X": request.X.values,
        "y": result.responses[0],
        "names": list(design.matrix_names),
        "intercept": terms.intercept,
    }


def _simulate_table(_: SimulateRequest, result: Simulation) -> dict[str, Values]:
    return dataset_columns(result)


def _simulate_chart(request: SimulateRequest, result: Simulation) -> Chart:
    return simulation_chart(result, request.predictor, request.group)


SIMULATE = Endpoint(
    path="/simulate",
    summary="Draw data from a model",
    request=SimulateRequest,
    compute=_simulate,
    answer=SimulateAnswer,
    answer_fields=_simulate_fields,
    views=table_views(_simulate_table) | picture_views(_simulate_chart),
    examples={
        "From stated parameters": STUDY_REQUEST,
        "With random predictors": {
            "formula": "y ~ arm + pre",
            "data": {
                "arm": {"levels": ["control", "treated"]},
                "pre": {"distribution": "normal", "mean": 50, "sd": 10},
            },
            "n": 8,
            "coefficients": [5, 2, 0.8],
            "sigma": 3,
        },
        "From a fitted model": {"model": MODEL, "data": NEW_ROWS, "replicates": 2},
    },
)


class PowerRequest(TermsPictureRequest, PowerOptions, StudyRequest):
    """What `/simulate` takes, and the power to reach."""


class PowerAnswer(Answer):
    """What a study with these rows can find."""

    terms: Entries[TermPower]
    """One entry for each design column, in order."""
    n: int
    """The number of rows: as given, or else enough for every effect but the intercept's."""
    replicates: int
    """How many responses were drawn and refitted. It is 0 if the rows are too many to draw."""
    seed: UsedSeed
    warnings: Warnings


def _power(request: PowerRequest, file: bytes | None) -> Power:
    """Gives each coefficient's power, and the number of rows or groups that reaches a target.

    It also draws many responses and refits them, which shows how the estimates vary.
    """
    return find_power(request.study(file), request)


def _power_chart(request: PowerRequest, result: Power) -> Chart:
    return power_chart(result, request.terms, request.target_power)


POWER = Endpoint(
    path="/power",
    summary="Find power and sample size",
    request=PowerRequest,
    compute=_power,
    answer=PowerAnswer,
    views={
        TEXT: lambda request, result: power_text(result, request),
        **picture_views(_power_chart),
    },
    examples={
        "A slope": STUDY_REQUEST | {"sigma": 5, "target_power": 0.9},
        "A treatment given to whole schools": {
            "formula": "y ~ arm + (1 | school)",
            "data": {
                "school": {"groups": 12},
                "arm": {"levels": ["control", "new"], "per": "school"},
            },
            "n": 120,
            "coefficients": [0, 0.5],
            "random": [{"sd": [0.5]}],
            "sigma": 1,
            "replicates": 200,
        },
    },
)
