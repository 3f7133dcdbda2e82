"""POST /predict"""

from typing import Annotated, Any

from pydantic import Field

from ...analyses.predict import FIGURES, Prediction, Score, predict, usable_columns
from ...design.generators import spread
from ...design.inversion import Scale
from ...errors import Problem, quoted
from ...models.strings import decode
from ...reports.plots.chart import Chart
from ...reports.plots.lines import prediction_chart
from ..endpoint import Endpoint, picture_views, table_views
from ..examples import MODEL, NEW_ROWS, PENGUINS
from ..fields.arrays import ColumnLists, FlagList, GridData, NumberList, Vector, flags, with_wholes
from ..fields.base import Answer, Level, ModelString, ShownGroup, ShownPredictor, Warnings, Width
from ..fields.rows import FileRequest, PredictorRows, Weights, split_roles


class PredictRequest(FileRequest):
    """A model, and new rows as `X`, as `data` or as a file."""

    model: ModelString
    data: GridData | None = None
    """An object of columns, or a list of records. A column may be steps, or one value for all."""
    X: PredictorRows = None
    y: Vector | None = None
    """The observed response for the rows of `X`, to score the predictions against."""
    response: str | None = None
    """For a model from `/fit-many` with several responses: the one to predict."""
    weights: Weights = None
    level: Level = 0.95
    scale: Scale = "model"
    """`original` undoes the response's transform, so that `fit` is the median of its column."""
    keep: Annotated[list[str], Field(max_length=1_000, fail_fast=True)] | None = None
    """Columns of the new rows, such as an id, to return beside the predictions."""
    predictor: ShownPredictor = None
    group: ShownGroup = None
    width: Width = 640


class Predictions(Answer):
    """One entry for each input row, in order. A row that cannot be predicted has nulls."""

    fit: NumberList
    """The predicted mean, or on the original scale the median."""
    std_error: NumberList
    """The standard error of that mean, or its posterior standard deviation."""
    conf_low: NumberList
    """The lower end of the confidence (or credible) interval for the mean."""
    conf_high: NumberList
    """The upper end of that interval."""
    pred_low: NumberList
    """The lower end of the interval for one new observation."""
    pred_high: NumberList
    """The upper end of that interval."""
    extrapolated: FlagList
    """Whether a predictor lies outside the range that was fitted."""
    mean: NumberList | None = None
    """On the original scale: the mean of the response's column, if the errors are normal."""
    residual: NumberList | None = None
    """If the rows carry the response: it, less `fit`."""


class PredictAnswer(Answer):
    """Predictions with their intervals."""

    predictions: Predictions
    """The predictions, as columns."""
    kept: ColumnLists | None = None
    """The columns that `keep` lists. In CSV and Arrow they come first."""
    response: str
    """The scale that they are on, such as `log(y)`."""
    score: Score | None = None
    """If the rows carry the response: how well it was predicted."""
    warnings: Warnings


def compute(request: PredictRequest, file: bytes | None) -> Prediction:
    """Predicts new rows, with a confidence interval for the mean and one for a new observation.

    With a model from `/posterior`, they are credible and posterior predictive intervals.
    If the rows carry the response, the predictions are scored against it.
    """
    model = decode(request.model).for_response(request.response)
    roles, lists = split_roles(weights=request.weights)
    keep = request.keep or ()
    if request.X is None:
        request.refuse_fields(("y",), "goes with `X`. In a table, the response is a column")
        data = request.data
        if isinstance(data, dict):
            data = spread(data, {*usable_columns(model, roles.weights), *keep})
        source = request.table_source(file, data, lists)
    else:
        source = request.matrix_source(file, request.X, model.design, lists, request.y)
    return predict(model, source, roles.weights, request.level, request.scale, keep)


def answer(request: PredictRequest, result: Prediction) -> PredictAnswer:
    predictions = Predictions(**_columns(request, result))
    found = PredictAnswer(
        predictions=predictions, response=result.response, warnings=result.notices
    )
    if result.kept:
        found.kept = with_wholes(result.kept)
    if result.score:
        found.score = result.score
    return found


def _columns(request: PredictRequest, result: Prediction) -> dict[str, Any]:
    figures = result.figures
    columns: dict[str, Any] = dict(zip(FIGURES, figures, strict=False))
    columns["extrapolated"] = flags(figures[-1])
    if request.scale == "original":
        columns["mean"] = figures[len(FIGURES)]
    if result.observed is not None:
        columns["residual"] = result.observed - figures[0]
    return columns


def _table(request: PredictRequest, result: Prediction) -> dict[str, Any]:
    columns = _columns(request, result)
    for name in result.kept.keys() & columns.keys():
        detail = f"`keep` lists {quoted(name)}, which is a column of the answer too. Rename it."
        raise Problem("duplicate_name", detail)
    return result.kept | columns


def _chart(request: PredictRequest, result: Prediction) -> Chart:
    return prediction_chart(result, request.predictor, request.group, request.level)


ENDPOINT = Endpoint(
    "/predict",
    "Predict new rows",
    PredictRequest,
    compute,
    answer,
    table_views(_table) | picture_views(_chart),
    examples={
        "New rows": {"model": MODEL, "data": NEW_ROWS},
        "Scoring": {"model": MODEL, "data": PENGUINS},
    },
)
