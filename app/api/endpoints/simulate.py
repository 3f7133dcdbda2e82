"""POST /simulate"""

from typing import Annotated, Any

from pydantic import Field

from ...analyses.simulate import Simulation, dataset_columns, simulate
from ...design.random_terms import StatedVariance
from ...design.roles import listed_column
from ...reports.plots.chart import Chart
from ...reports.plots.lines import simulation_chart
from ...tables.json_table import Values
from ..endpoint import Endpoint, picture_views, table_views
from ..examples import MODEL, NEW_ROWS, TRUTH
from ..fields.arrays import ColumnLists, NumberList, NumberRows, with_wholes
from ..fields.base import (
    Answer,
    Request,
    ShownGroup,
    ShownPredictor,
    UsedSeed,
    Warnings,
    Whole,
    Width,
)
from ..fields.rows import StudyRequest


class RandomVariance(Request):
    """How the effects of one random term vary."""

    sd: list[Annotated[float, Field(ge=0)]] = Field(fail_fast=True)
    """The standard deviation of each effect, the intercept's first."""
    correlation: list[list[float | None]] | None = Field(None, fail_fast=True)
    """Their correlation matrix. They are uncorrelated unless it is given."""


class SimulateRequest(StudyRequest):
    """Rows, and either `coefficients` with `sigma` or a `model`."""

    random: list[RandomVariance] | None = Field(None, fail_fast=True)
    """With `coefficients`: one entry for each random term of the formula, in order."""
    replicates: Annotated[int, Field(ge=0, le=2**53), Whole] = 0
    """How many more response vectors to draw for the same rows."""
    predictor: ShownPredictor = None
    group: ShownGroup = None
    width: Width = 640


class Dataset(Answer):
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


class SimulateAnswer(Answer):
    """Data drawn from a linear model."""

    dataset: Dataset
    """The rows with their drawn response, ready for `/fit`."""
    mean: NumberList
    """The true mean of each row, X b, on the scale of the formula's response."""
    coefficients: dict[str, float | None]
    """The coefficients by term name. For a posterior, the centre of each."""
    sigma: float
    """The standard deviation of the errors. For a posterior, its median."""
    seed: UsedSeed
    replicates: NumberRows | None = None
    """If asked for: that many more response vectors."""
    warnings: Warnings


def compute(request: SimulateRequest, file: bytes | None) -> Simulation:
    """Draws `y = X b + Normal(error_mean, sigma)`, from stated parameters or from a model.

    A column of `data` may be a generator. With a model from `/posterior`, the parameters are
    drawn afresh for each replicate, as are the effects of any random terms.
    The answer's `dataset` goes into `/fit` unchanged.
    """
    if request.model is not None:
        request.refuse_fields(("random",), "is fixed by the model")
    stated = [StatedVariance(one.sd, one.correlation) for one in request.random or ()]
    return simulate(request.study(file)._replace(random=stated), request.replicates)


def answer(request: SimulateRequest, simulation: Simulation) -> SimulateAnswer:
    names = simulation.scenario.design.names
    return SimulateAnswer(
        dataset=Dataset(**_dataset(request, simulation)),
        mean=simulation.mean,
        coefficients=dict(zip(names, simulation.coefficients.tolist(), strict=True)),
        sigma=simulation.sigma,
        seed=simulation.scenario.seed,
        warnings=simulation.notices,
        **({"replicates": simulation.responses[1:]} if request.replicates else {}),
    )


def _dataset(request: SimulateRequest, simulation: Simulation) -> dict[str, Any]:
    design = simulation.scenario.design
    terms = design.terms
    weights = simulation.scenario.weights
    fields: dict[str, Any] = {} if weights is None else {"weights": weights}
    if (
        request.X is not None
        and not design.derived_terms
        and terms.response.text == terms.drawn_name
    ):
        names = list(design.matrix_names)
        if weights == listed_column("weights"):
            fields["weights"] = request.weights
        return fields | {
            "X": request.X.values,
            "y": simulation.responses[0],
            "names": names,
            "intercept": terms.intercept,
        }
    if levels := design.stated_levels:
        fields["levels"] = levels
    return fields | {"formula": terms.text, "data": with_wholes(dataset_columns(simulation))}


def _columns(_: SimulateRequest, simulation: Simulation) -> dict[str, Values]:
    return dataset_columns(simulation)


def _chart(request: SimulateRequest, simulation: Simulation) -> Chart:
    return simulation_chart(simulation, request.predictor, request.group)


ENDPOINT = Endpoint(
    "/simulate",
    "Draw data from a model",
    SimulateRequest,
    compute,
    answer,
    table_views(_columns) | picture_views(_chart),
    examples={
        "From stated parameters": TRUTH,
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
