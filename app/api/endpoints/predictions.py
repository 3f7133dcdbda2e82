"""The endpoints that read a model forwards and backwards: /predict and /invert."""

from typing import Any

from ...analyses.invert import InvertOptions, Readings, Solutions, invert
from ...analyses.predict import Prediction, PredictOptions, Score, predict, usable_columns
from ...design.generators import spread
from ...errors import Problem, quoted
from ...models.strings import decode_predictor
from ...reports.plots.chart import Chart
from ...reports.plots.lines import prediction_chart
from ...reports.text import prediction_text, solutions_text
from ...tables.json_table import as_json_values, is_column
from ...tables.table import Numbers
from ..endpoint import Endpoint, picture_views, table_views
from ..examples import MODEL, NEW_ROWS, PENGUINS
from ..fields.arrays import ColumnLists, FlagList, GridData, NumberList, Vector, as_flags
from ..fields.base import (
    Answer,
    ModelString,
    Request,
    RowsPictureRequest,
    Warnings,
)
from ..fields.rows import FileRequest, PredictorRows, Weights, split_roles
from ..fields.tables import ColumnTable, Tabular
from ..media import TEXT


class PredictRequest(RowsPictureRequest, PredictOptions, FileRequest):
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


class Predictions(ColumnTable):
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


class PredictAnswer(Tabular, Answer):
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

    def flat_columns(self) -> dict[str, Any]:
        return _beside(self.kept or {}, self.predictions.flat_columns())


def _predict(request: PredictRequest, file: bytes | None) -> Prediction:
    """Predicts new rows, with a confidence interval for the mean and one for a new observation.

    With a model from `/posterior`, they are credible and posterior predictive intervals.
    If the rows carry the response, the predictions are scored against it.
    """
    model = decode_predictor(request.model).for_response(request.response)
    roles, role_columns = split_roles(weights=request.weights)
    if request.X is None:
        request.refuse_fields(("y",), "goes with `X`. In a table, the response is a column")
        data = request.data
        if isinstance(data, dict) and not all(map(is_column, data.values())):
            data = spread(data, {*usable_columns(model, roles.weights), *(request.keep or ())})
        source = request.table_source(file, data, role_columns)
    else:
        source = request.matrix_source(file, request.X, model.design, role_columns, request.y)
    return predict(model, source, roles.weights, request)


def _predict_fields(_: PredictRequest, result: Prediction) -> dict[str, Any]:
    fields: dict[str, Any] = {"predictions": _prediction_columns(result)}
    if result.kept:
        fields["kept"] = {name: column.as_json() for name, column in result.kept.items()}
    if result.score:
        fields["score"] = result.score
    return fields


def _prediction_columns(result: Prediction) -> dict[str, Any]:
    columns = result.figures._asdict()
    columns["extrapolated"] = as_flags(result.extrapolated)
    if result.mean is not None:
        columns["mean"] = result.mean
    if result.observed is not None:
        columns["residual"] = result.observed - result.figures.fit
    return columns


def _predict_table(_: PredictRequest, result: Prediction) -> dict[str, Any]:
    kept = {name: column.as_arrow() for name, column in result.kept.items()}
    return _beside(kept, _prediction_columns(result))


def _beside(kept: dict[str, Any], predictions: dict[str, Any]) -> dict[str, Any]:
    for name in kept:
        if name in predictions:
            detail = f"`keep` lists {quoted(name)}, which is a column of the answer too. Rename it."
            raise Problem("duplicate_name", detail)
    return kept | predictions


def _predict_text(request: PredictRequest, result: Prediction) -> str:
    return prediction_text(result, _prediction_columns(result), request.level)


def _predict_chart(request: PredictRequest, result: Prediction) -> Chart:
    return prediction_chart(result, request.predictor, request.group, request.level)


PREDICT = Endpoint(
    path="/predict",
    summary="Predict new rows",
    request=PredictRequest,
    compute=_predict,
    answer=PredictAnswer,
    answer_fields=_predict_fields,
    views={TEXT: _predict_text, **table_views(_predict_table), **picture_views(_predict_chart)},
    examples={
        "New rows": {"model": MODEL, "data": NEW_ROWS},
        "Scoring": {"model": MODEL, "data": PENGUINS},
    },
)


class InvertRequest(InvertOptions, Request):
    """A model, and readings of its response."""

    model: ModelString
    y: Vector
    """The readings, in the units of the response's own column."""
    response: str | None = None
    """For a model from `/fit-many` with several responses: the one that was read."""
    weights: Weights = None


class SolutionColumns(ColumnTable):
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


def _invert(request: InvertRequest, _: bytes | None) -> Solutions:
    """Reads a model backwards: finds the value of a predictor that gives each reading.

    Use it for a calibration curve, or for the time at which a mean reaches a limit.
    """
    roles, role_columns = split_roles(weights=request.weights)
    model = decode_predictor(request.model).for_response(request.response)
    return invert(model, Readings(request.y, roles.weights, role_columns), request)


def _invert_table(_: InvertRequest, result: Solutions) -> dict[str, Any]:
    columns = result.figures._asdict()
    columns["extrapolated"] = as_flags(result.figures.extrapolated)
    if result.is_date:
        for name in ("estimate", "conf_low", "conf_high"):
            dates = Numbers(columns[name], complete=False, kind="date")
            columns[f"{name}_date"] = as_json_values(dates)
    return columns


def _invert_text(request: InvertRequest, result: Solutions) -> str:
    columns = {"y": request.y, **_invert_table(request, result)}
    return solutions_text(columns, request, result.notices)


INVERT = Endpoint(
    path="/invert",
    summary="Solve for a predictor",
    request=InvertRequest,
    compute=_invert,
    answer=InvertAnswer,
    answer_fields=lambda request, result: {"solutions": _invert_table(request, result)},
    views={TEXT: _invert_text, **table_views(_invert_table)},
    examples={
        "Two readings": {
            "model": MODEL,
            "y": [4000, 5000],
            "solve_for": "flipper",
            "at": {"sex": "male"},
        }
    },
)
