"""POST /predict"""

from typing import Any

import numpy as np

from ...analyses.predict import FIGURES, Prediction, Score, predict
from ...formula.syntax import label
from ...models.strings import decode
from ...reports.plots.chart import Chart
from ...reports.plots.lines import prediction_chart
from ...tables.table import is_complete
from ..endpoint import Endpoint, picture_views, table_views
from ..fields.arrays import FlagList, NumberList, Vector
from ..fields.base import Answer, Level, ModelString, ShownGroup, ShownPredictor, Warnings, Width
from ..fields.rows import FileRequest, PredictorRows, TableData, Weights, split_roles


class PredictRequest(FileRequest):
    """A model, and new rows as `X`, as `data` or as a file."""

    model: ModelString
    data: TableData = None
    X: PredictorRows = None
    y: Vector | None = None
    """The observed response for the rows of `X`, to score the predictions against."""
    response: str | None = None
    """For a model from `/fit-many` with several responses: the one to predict."""
    weights: Weights = None
    level: Level = 0.95
    predictor: ShownPredictor = None
    group: ShownGroup = None
    width: Width = 640


class Predictions(Answer):
    """One entry for each input row, in order. A row that cannot be predicted has nulls."""

    fit: NumberList
    """The predicted mean."""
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
    residual: NumberList | None = None
    """If the rows carry the response: it, less `fit`."""


class PredictAnswer(Answer):
    """Predictions with their intervals."""

    predictions: Predictions
    """The predictions, as columns."""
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
    if request.X is None:
        request.refuse_fields(("y",), "goes with `X`. In a table, the response is a column")
        source = request.table_source(file, request.data, lists)
    else:
        source = request.matrix_source(file, request.X, model.design, lists, request.y)
    return predict(model, source, roles.weights, request.level)


def answer(request: PredictRequest, result: Prediction) -> PredictAnswer:
    return PredictAnswer(
        predictions=Predictions(**_columns(request, result)),
        response=label(result.model.design.terms.response),
        warnings=result.notices,
        **({} if result.score is None else {"score": result.score}),
    )


def _columns(_: PredictRequest, result: Prediction) -> dict[str, Any]:
    figures = result.figures
    columns: dict[str, Any] = dict(zip(FIGURES, figures, strict=False))
    columns["extrapolated"] = flags = figures[-1] > 0
    if not is_complete(figures[-1]):
        columns["extrapolated"] = np.where(np.isnan(figures[-1]), np.array(None), flags).tolist()
    if result.observed is not None:
        columns["residual"] = result.observed - figures[0]
    return columns


def _chart(request: PredictRequest, result: Prediction) -> Chart:
    return prediction_chart(result, request.predictor, request.group, request.level)


ENDPOINT = Endpoint(
    "/predict",
    "Predict new rows",
    PredictRequest,
    compute,
    answer,
    table_views(_columns) | picture_views(_chart),
)
