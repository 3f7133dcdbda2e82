"""Predictions, laid out along one predictor."""

from typing import NamedTuple

import numpy as np

from ...analyses.predict import Prediction
from ...arrays import Floats, Integers, Mask
from ...design.frame import ModelFrame
from ...errors import Problem
from .aspect import Aspect, Choice, choose_aspect, evenly
from .section import Trace

_FEWEST_FOR_BANDS = 25
_MOST_INTERVALS = 200


class Forecast(NamedTuple):
    """Of the rows that have a prediction."""

    aspect: Aspect
    figures: Floats
    observed: Floats | None
    extrapolated: Mask
    traced: Integers
    """The rows whose intervals are shown."""
    trace: Trace


def forecast(prediction: Prediction, choice: Choice) -> Forecast:
    model, table = prediction.model, prediction.table
    known = np.flatnonzero(~np.isnan(prediction.figures[0]))
    if not len(known):
        detail = "No row has a prediction, so there is nothing to draw."
        raise Problem("no_picture", f"{detail} The JSON answer's warnings say why.")
    columns = {name: table.columns[name].take(known) for name in model.design.inputs}
    frame = ModelFrame(columns, known, table.locate, table.from_file)
    aspect = choose_aspect(model.design, frame, choice)
    x, groups = aspect.along.values, aspect.groups
    members = [np.flatnonzero(groups == group) for group in range(len(aspect.group_names) or 1)]
    members = [rows[x[rows].argsort()] for rows in members]
    # Rows lie on one curve only if nothing but the shown predictor tells them apart.
    is_curve = not (aspect.others or aspect.along.levels or model.data.weighted) and all(
        np.count_nonzero(np.diff(x[rows])) >= _FEWEST_FOR_BANDS for rows in members
    )
    most = _MOST_INTERVALS // (1 if is_curve else len(members))
    traced = np.concatenate([_spread(rows, x[rows], most) for rows in members])
    figures = prediction.figures[:, known]
    observed = None if prediction.observed is None else prediction.observed[known]
    trace = Trace(x[traced], groups[traced], is_curve)
    return Forecast(aspect, figures[:-1], observed, figures[-1] > 0, traced, trace)


def _spread(rows: Integers, x: Floats, most: int) -> Integers:
    """Some of the rows, which are sorted by x: half by rank, and half by place on the axis."""
    if len(rows) <= most:
        return rows
    by_place = np.searchsorted(x[:-1], np.linspace(x[0], x[-1], most // 2))
    return rows[np.union1d(by_place, evenly(len(rows), most // 2))]
