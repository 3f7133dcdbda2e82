"""Predictions for new rows, with their intervals, and their score if the response came too."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..design.blocks import over_blocks, response_values
from ..design.frame import HeldRows, ModelFrame
from ..design.reading import open_sheet, with_roles
from ..design.roles import RoleOptions, precision_weights, rows_with
from ..errors import Notice, OutOfRange, counted, listing
from ..models.model import Model, Predicted
from ..tables.table import Source, Table, is_complete

FIGURES = ("fit", "std_error", "conf_low", "conf_high", "pred_low", "pred_high")


@dataclass
class Score:
    """How well the predictions did on the rows that carry the response."""

    n: int
    """Rows that have both a prediction and a response."""
    rss: float
    """Sum of their squared residuals, unweighted."""
    rmse: float | None
    """Root of their mean squared residual."""
    coverage: float | None
    """Share of those with a prediction interval whose response lies inside it."""


class Prediction(NamedTuple):
    model: Model
    table: Table
    figures: Floats
    """A row for each of `FIGURES`, and then 1 where extrapolated. A column for each input row."""
    observed: Floats | None
    score: Score | None
    notices: list[Notice]


def predict(model: Model, source: Source, weights: str | None, level: float) -> Prediction:
    design = model.design
    options, optional = RoleOptions(weights or model.data.weights), model.optional_inputs
    needed = [name for name in model.input_specs if name not in optional]
    wanted = [*design.response_inputs, *optional]
    sheet, roles = open_sheet(source, options, needed, wanted, weights is None)
    is_scored = all(name in sheet.names for name in design.response_inputs)
    specs = design.specs | model.input_specs if is_scored else model.input_specs
    absent = set(optional).difference(sheet.names)
    specs = {name: spec for name, spec in specs.items() if name not in absent}
    table = sheet.read(with_roles(specs, roles, sheet))
    rows = rows_with(table, needed, optional)
    if (precision := precision_weights(table, roles.weights, strict=False)) is not None:
        precision = np.where((precision > 0) & (precision < np.inf), precision, np.nan)
        rows = rows._replace(frame=rows.frame._replace(precision=precision[rows.frame.positions]))
    step = partial(_predict_block, model, level)
    parts = list(over_blocks(design, rows, step, with_response=False, width=model.row_width))
    found, remarks = parts[0] if len(parts) == 1 else _joined(parts)
    notices = _notices(model, rows, found, remarks)
    figures = rows.scattered(found)
    if not is_scored:
        return Prediction(model, table, figures, None, None, notices)
    with_response = rows_with(table, design.response_inputs)
    observed = with_response.scattered(response_values(design, with_response.frame))
    score = _score(figures, observed)
    if not is_complete(observed) or not table.n:
        message = f"The score leaves out rows with no response, and rests on {score.n:,}."
        notices.append(Notice("missing_response", message))
    return Prediction(model, table, figures, observed, score, notices)


def figures_of(predicted: Predicted, level: float) -> list[Floats]:
    """Each of `FIGURES`."""
    mean, response = predicted.mean, predicted.response
    return [mean.value, mean.std_error, *mean.interval(level), *response.interval(level)]


_Remarks = Mapping[tuple[str, str], int]


def _predict_block(
    model: Model, level: float, block: Floats, frame: ModelFrame
) -> tuple[Floats, _Remarks]:
    overall = model.data.inputs.is_outside(model.design, block, frame)
    predicted = model.predict(block, frame)
    outside = overall if predicted.outside is None else predicted.outside
    return np.array([*figures_of(predicted, level), outside]), predicted.remarks


def _joined(parts: list[tuple[Floats, _Remarks]]) -> tuple[Floats, _Remarks]:
    remarks = sum((Counter(remarks) for _, remarks in parts), Counter[tuple[str, str]]())
    return np.hstack([np.empty((len(FIGURES) + 1, 0)), *(part for part, _ in parts)]), remarks


def _notices(model: Model, rows: HeldRows, figures: Floats, remarks: _Remarks) -> list[Notice]:
    omissions, precision = rows.omissions, model.new_precision(rows.frame)
    notices, lacks_error = list(omissions.notices), False
    sums, extrapolated = np.add.reduce(figures[:-1], 1).tolist(), np.count_nonzero(figures[-1] > 0)
    if omissions.n_dropped:
        lacking = (
            f"{counted(omissions.n_dropped, 'row')} with no value in {listing(omissions.columns)}"
        )
        notices.append(Notice("missing_input", f"{lacking} gave nulls."))
    if extrapolated:
        message = f"A predictor is outside its fitted range in {counted(int(extrapolated), 'row')}."
        notices.append(Notice("extrapolation", message))
    for (code, words), count in remarks.items():
        if count:
            notices.append(Notice(code, f"{counted(count, 'row')} {words}"))
    if not math.isfinite(sum(sums)):
        no_fit, no_error = np.isnan(figures[:2])
        if np.isinf(figures).any() or no_fit.sum() > sum(remarks.values()):
            raise OutOfRange("The predictions")
        if not model.has_intervals:
            message = f"A model of the kind {model.kind} predicts without errors or intervals."
            return [*notices, Notice("no_intervals", message)]
        if np.isnan(precision).any():
            message = "A prediction interval needs `weights`, above zero."
            notices.append(Notice("weights_needed", message))
        lacks_error = bool((no_error & ~no_fit).any())
    return notices + model.warnings(lacks_error)


def _score(figures: Floats, observed: Floats) -> Score:
    residuals = observed - figures[0]
    residuals = residuals[~np.isnan(residuals)]
    low, high = figures[4:6]
    has_interval = ~np.isnan(observed + low)
    inside = ((low <= observed) & (observed <= high))[has_interval]
    n, rss = len(residuals), float(residuals @ residuals)
    if math.isinf(rss):
        raise OutOfRange("The squared residuals")
    return Score(
        n, rss, math.sqrt(rss / n) if n else None, float(inside.mean()) if len(inside) else None
    )
