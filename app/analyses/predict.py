"""Predictions for new rows, with their intervals, and their score if the response came too."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..design.blocks import over_blocks
from ..design.frame import HeldRows, ModelFrame
from ..design.inversion import OriginalScale, Scale, is_transformed
from ..design.reading import open_sheet, with_roles
from ..design.roles import RoleOptions, precision_weights, rows_with
from ..design.variables import numeric
from ..errors import Notice, OutOfRange, Problem, counted, listing, quoted, unknown_name
from ..formula.syntax import column, label
from ..models.model import Model, Predicted
from ..tables.json_table import JsonTable, Values
from ..tables.survey import plain_values
from ..tables.table import ColumnSpec, Numbers, Sheet, Source, Table, is_complete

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
    """A column for each input row. The rows are `FIGURES`, on the original scale the mean, and
    last 1 where extrapolated."""
    response: str
    """The scale of the figures."""
    kept: dict[str, Values]
    observed: Floats | None
    score: Score | None
    notices: list[Notice]


def predict(
    model: Model,
    source: Source,
    weights: str | None,
    level: float,
    scale: Scale,
    keep: Sequence[str],
) -> Prediction:
    design, is_original = model.design, scale == "original"
    options, optional = RoleOptions(weights or model.data.weights), model.optional_inputs
    specs = dict(model.input_specs)
    needed = list(filterfalse(optional.__contains__, specs))
    if is_original:  # the response's other columns take part in undoing its transform
        needed += design.response_inputs[1:]
    wanted = [*design.response_inputs, *optional]
    sheet, roles = open_sheet(source, options, [*needed, *keep], wanted, weights is None)
    absent = set(wanted).difference(sheet.names)
    is_scored = absent.isdisjoint(design.response_inputs)
    for name in design.response_inputs:
        if is_scored or name in needed:
            specs.setdefault(name, design.specs[name])
    for name in absent.intersection(optional):
        del specs[name]
    table, kept = _read(sheet, with_roles(specs, roles, sheet), keep)
    rows = rows_with(table, needed, optional)
    if (precision := precision_weights(table, roles.weights, strict=False)) is not None:
        precision = np.where((precision > 0) & (precision < np.inf), precision, np.nan)
        rows = rows._replace(frame=rows.frame._replace(precision=precision[rows.frame.positions]))
    step = partial(_predict_block, model, level, is_original)
    parts = list(over_blocks(design, rows, step, with_response=False, width=model.row_width))
    found, remarks = parts[0] if len(parts) == 1 else _joined(parts, len(FIGURES) + 1 + is_original)
    notices = _notices(model, rows, found, remarks)
    figures = rows.scattered(found)
    response = column(design.terms.drawn_name) if is_original else design.terms.response
    if not is_scored:
        return Prediction(model, table, figures, label(response), kept, None, None, notices)
    with_response = rows_with(table, design.response_inputs)
    observed = with_response.scattered(numeric(response, with_response.frame, design.learned))
    score = _score(figures, observed)
    if not is_complete(observed) or not table.n:
        message = f"The score leaves out rows with no response, and rests on {score.n:,}."
        notices.append(Notice("missing_response", message))
    return Prediction(model, table, figures, label(response), kept, observed, score, notices)


def usable_columns(model: Model, weights: str | None) -> list[str]:
    """All that new rows may be read for."""
    certain, possible = RoleOptions(weights or model.data.weights).column_names()
    return [*model.input_specs, *model.design.response_inputs, *certain, *possible]


def figures_of(predicted: Predicted, level: float) -> list[Floats]:
    """Each of `FIGURES`."""
    mean, response = predicted.mean, predicted.response
    return [mean.value, mean.std_error, *mean.interval(level), *response.interval(level)]


_Remarks = Mapping[tuple[str, str], int]


def _read(
    sheet: Sheet, specs: dict[str, ColumnSpec], keep: Sequence[str]
) -> tuple[Table, dict[str, Values]]:
    """A kept column comes back as it was sent. In a file, an id keeps its zeros and its digits."""
    if not keep:
        return sheet.read(specs), {}
    if isinstance(sheet, JsonTable):
        table = sheet.read(specs)
        return table, _kept(sheet, keep, table.n)
    extra = dict.fromkeys(set(keep) - specs.keys(), ColumnSpec(tolerant=True, use="bare"))
    table = sheet.read(specs | extra)
    numbers = (name for name in extra if isinstance(table.columns[name], Numbers))
    if long := [name for name in numbers if (np.abs(table.columns[name][0]) >= 2**53).any()]:
        table = sheet.read(specs | extra | dict.fromkeys(long, ColumnSpec("category")))
    if all(table.columns[name].complete or name not in table.unreadable for name in extra):
        table = table._replace(
            notices=tuple(one for one in table.notices if one.code != "unreadable_column")
        )
    return table, {name: plain_values(table.columns[name]) for name in keep}


def _kept(sheet: JsonTable, names: Sequence[str], n: int) -> dict[str, Values]:
    kept = sheet.as_sent(names, n)
    for name in names:
        if n and name not in sheet.names:
            raise unknown_name("column", name, sheet.names)
        if name not in kept:
            detail = f"To be kept, {quoted(name)} needs a plain value for each of the {n:,} rows."
            raise Problem("bad_column", detail)
    return kept


def _predict_block(
    model: Model, level: float, is_original: bool, block: Floats, frame: ModelFrame
) -> tuple[Floats, _Remarks]:
    overall = model.data.inputs.is_outside(model.design, block, frame)
    predicted = model.predict(block, frame)
    outside = overall if predicted.outside is None else predicted.outside
    figures, remarks = figures_of(predicted, level), predicted.remarks
    if is_original and is_transformed(model.design):
        figures, lost = _on_original_scale(OriginalScale(model.design, frame), predicted, figures)
        remarks = {**remarks, **lost}
    elif is_original:
        figures.append(figures[0])
    return np.array([*figures, outside]), remarks


def _on_original_scale(
    scale: OriginalScale, predicted: Predicted, figures: list[Floats]
) -> tuple[list[Floats], _Remarks]:
    fit, error, *ends = figures
    noise = predicted.deviation()
    median, mean = scale.median(fit), scale.mean(fit, noise)
    intervals = *scale.interval(median, *ends[:2]), *scale.interval(median, *ends[2:])
    found = [median, error * np.abs(scale.rate(median)), *intervals]
    name = quoted(scale.design.terms.drawn_name)
    lost = {
        ("unbounded", f"had a figure that no finite {name} matches."): (
            np.isnan(found) & ~np.isnan(figures)
        ).any(axis=0),
        ("no_mean", f"gave no mean, since {name} has none under normal errors."): np.isnan(mean)
        & ~np.isnan(median + noise),
    }
    return [*found, mean], {remark: int(rows.sum()) for remark, rows in lost.items()}


def _joined(parts: list[tuple[Floats, _Remarks]], height: int) -> tuple[Floats, _Remarks]:
    remarks = sum((Counter(remarks) for _, remarks in parts), Counter[tuple[str, str]]())
    return np.hstack([np.empty((height, 0)), *(part for part, _ in parts)]), remarks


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
            return [*notices, no_intervals()]
        if np.isnan(precision).any():
            message = "A prediction interval needs `weights`, above zero."
            notices.append(Notice("weights_needed", message))
        lacks_error = bool((no_error & ~no_fit).any())
    return notices + model.warnings(lacks_error)


def no_intervals() -> Notice:
    message = "Absorbed effects have no standard errors, so there are no intervals."
    advice = "To get them, write the factors as predictors, or as random terms such as (1 | firm)."
    return Notice("no_intervals", f"{message} {advice}")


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
