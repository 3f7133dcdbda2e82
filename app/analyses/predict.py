"""Predictions for new rows, with their intervals, and their score if the response came too."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from ..arrays import Floats, Mask
from ..design.blocks import has_level, over_blocks
from ..design.design import Design
from ..design.frame import HeldRows, ModelFrame, rows_where
from ..design.inversion import OriginalScale, ResponseScale, is_transformed
from ..design.reading import open_sheet, with_roles
from ..design.roles import RoleOptions, precision_weights, rows_with
from ..design.variables import numeric
from ..errors import Notice, OutOfRange, counted, listing, quoted
from ..formula.syntax import column, label
from ..models.model import Predicted, Predictor
from ..models.parts import Remark, Remarks
from ..tables.kept import KeptColumn, read_keeping
from ..tables.table import Source, Table, is_complete
from .options import Level, Options

NO_INTERVALS = Notice(
    "no_intervals",
    "Absorbed effects have no standard errors, so there are no intervals."
    " To get them, write the factors as predictors, or as random terms such as (1 | firm).",
)


class PredictOptions(Options):
    level: Level = 0.95
    scale: ResponseScale = "model"
    """`original` undoes the response's transform, so that `fit` is the median of its column."""
    keep: Annotated[list[str], Field(max_length=1_000, fail_fast=True)] | None = None
    """Columns of the new rows, such as an id, to return beside the predictions."""
    unknown_levels: Literal["error", "null"] = "error"
    """Whether a row with a level that was not fitted is refused, or gives nulls."""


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


class PredictedFigures(NamedTuple):
    """Each row's prediction, with the intervals for its mean and for one new observation."""

    fit: Floats
    std_error: Floats
    conf_low: Floats
    conf_high: Floats
    pred_low: Floats
    pred_high: Floats


# A block's results travel as one array. Its rows are the figures, and then these.
_EXTRAPOLATED = len(PredictedFigures._fields)
_ORIGINAL_MEAN = _EXTRAPOLATED + 1


class Prediction(NamedTuple):
    """Each array has an entry for each input row, which is NaN if the row was left out."""

    model: Predictor
    table: Table
    figures: PredictedFigures
    extrapolated: Floats
    """1 where a predictor lies outside its fitted range, and otherwise 0."""
    mean: Floats | None
    """The mean of the response's own column, if the original scale was asked for."""
    response: str
    """The scale of the figures, such as `log(y)`."""
    kept: dict[str, KeptColumn]
    observed: Floats | None
    """The response on that scale, if the rows carry it."""
    score: Score | None
    notices: list[Notice]


def predict(
    model: Predictor, source: Source, weights: str | None, options: PredictOptions
) -> Prediction:
    """`weights` is the column or expression of the new rows' weights, if not the model's own."""
    design, is_original = model.design, options.scale == "original"
    table, rows, kept, has_response = _read_rows(model, source, weights, options)
    notices: list[Notice] = []
    if options.unknown_levels == "null":
        rows = _with_known_levels(design, rows, notices)
    results, row_counts = _predict_rows(model, rows, options.level, is_original=is_original)
    notices += _notices(model, rows, results, row_counts)
    results = rows.on_input_rows(results)
    figures = PredictedFigures._make(results[:_EXTRAPOLATED])
    response = column(design.terms.response_column) if is_original else design.terms.response
    observed = score = None
    if has_response:
        # With many fits, a response such as scale(y) depends on the row's group.
        keys = [name for grouping in model.groupings for name in grouping.names]
        scored = rows_with(table, design.response_inputs, optional=keys)
        observed = scored.on_input_rows(numeric(response, scored.frame, design.learned))
        score = _score(figures, observed)
        if not is_complete(observed) or not table.n:
            message = f"The score leaves out rows with no response, and rests on {score.n:,}."
            notices.append(Notice("missing_response", message))
    return Prediction(
        model=model,
        table=table,
        figures=figures,
        extrapolated=results[_EXTRAPOLATED],
        mean=results[_ORIGINAL_MEAN] if is_original else None,
        response=label(response),
        kept=kept,
        observed=observed,
        score=score,
        notices=notices,
    )


def usable_columns(model: Predictor, weights: str | None) -> list[str]:
    """The name of every column of new rows that a prediction might read."""
    certain, possible = RoleOptions(weights or model.data.weights).column_names()
    return [*model.input_specs, *model.design.response_inputs, *certain, *possible]


def _figures(predicted: Predicted, level: float) -> PredictedFigures:
    conf_low, conf_high = predicted.mean.interval(level)
    pred_low, pred_high = predicted.observation.interval(level)
    return PredictedFigures(
        fit=predicted.mean.value,
        std_error=predicted.mean.std_error,
        conf_low=conf_low,
        conf_high=conf_high,
        pred_low=pred_low,
        pred_high=pred_high,
    )


def _read_rows(
    model: Predictor, source: Source, weights: str | None, options: PredictOptions
) -> tuple[Table, HeldRows, dict[str, KeptColumn], bool]:
    """The table, its rows that can be predicted, the kept columns, and if it has the response."""
    design, optional, keep = model.design, model.optional_inputs, options.keep or ()
    specs = dict(model.input_specs)
    needed = [name for name in specs if name not in optional]
    if options.scale == "original":  # Undoing y / x takes the response's other column, x.
        needed += design.response_inputs[1:]
    wanted = [*design.response_inputs, *optional]
    role_options = RoleOptions(weights or model.data.weights)
    sheet, roles = open_sheet(source, role_options, [*needed, *keep], wanted, weights is None)
    absent = set(wanted).difference(sheet.names)
    has_response = absent.isdisjoint(design.response_inputs)
    for name in design.response_inputs:
        if has_response or name in needed:
            specs.setdefault(name, design.specs[name])
    for name in absent.intersection(optional):
        del specs[name]

    table, kept = read_keeping(sheet, with_roles(specs, roles, sheet), keep)
    rows = rows_with(table, needed, optional)
    precision = precision_weights(table, roles.weights, strict=False)
    if precision is not None:
        precision = np.where((precision > 0) & (precision < np.inf), precision, np.nan)
        rows = rows._replace(frame=rows.frame._replace(precision=precision[rows.frame.positions]))
    return table, rows, kept, has_response


def _with_known_levels(design: Design, rows: HeldRows, notices: list[Notice]) -> HeldRows:
    """The rows whose levels were all fitted. Adds to `notices` a count of the others."""
    is_known, factor_names = np.ones(rows.frame.n, bool), []
    for factor in design.factors:
        is_level = has_level(factor, design, rows.frame)
        if not is_level.all():
            is_known &= is_level
            factor_names.append(label(factor))
    if factor_names:
        count = counted(int((~is_known).sum()), "row")
        message = f"{count} gave nulls: a level of {listing(factor_names)} was not fitted."
        notices.append(Notice("unknown_level", message))
    return rows._replace(frame=rows_where(rows.frame, is_known))


def _predict_rows(
    model: Predictor, rows: HeldRows, level: float, *, is_original: bool
) -> tuple[Floats, Remarks]:
    """The results of all the blocks side by side, and the rows that each warning applies to."""
    step = partial(_predict_block, model, level, is_original)
    blocks = list(over_blocks(model.design, rows, step, with_response=False, width=model.row_width))
    if len(blocks) == 1:
        return blocks[0]
    if not blocks:
        return np.empty((_ORIGINAL_MEAN + 1, 0)), {}
    row_counts: Counter[Remark] = Counter()
    for _, block_counts in blocks:
        row_counts += Counter(block_counts)
    return np.hstack([results for results, _ in blocks]), row_counts


def _predict_block(
    model: Predictor, level: float, is_original: bool, block: Floats, frame: ModelFrame
) -> tuple[Floats, Remarks]:
    predicted = model.predict(block, frame)
    extrapolated: Floats | Mask | None = predicted.is_extrapolated
    if extrapolated is None:  # Only many fits have ranges other than those of all the rows.
        extrapolated = model.data.inputs.is_outside(model.design, block, frame)
    figures = _figures(predicted, level)
    if not is_original:
        return np.array([*figures, extrapolated]), predicted.remarks
    if not is_transformed(model.design):
        return np.array([*figures, extrapolated, figures.fit]), predicted.remarks
    scale = OriginalScale(model.design, frame)
    figures, mean, null_counts = _on_original_scale(scale, figures, predicted.noise_sd)
    return np.array([*figures, extrapolated, mean]), {**predicted.remarks, **null_counts}


def _on_original_scale(
    scale: OriginalScale, figures: PredictedFigures, noise: Floats
) -> tuple[PredictedFigures, Floats, Remarks]:
    """The figures with the transform undone, the mean, and the rows where either became null."""
    median, mean = scale.median(figures.fit), scale.mean(figures.fit, noise)
    conf_low, conf_high = scale.interval(median, figures.conf_low, figures.conf_high)
    pred_low, pred_high = scale.interval(median, figures.pred_low, figures.pred_high)
    original = PredictedFigures(
        fit=median,
        std_error=figures.std_error * np.abs(scale.rate(median)),
        conf_low=conf_low,
        conf_high=conf_high,
        pred_low=pred_low,
        pred_high=pred_high,
    )
    n_unbounded = int((np.isnan(original) & ~np.isnan(figures)).any(axis=0).sum())
    n_without_mean = int((np.isnan(mean) & ~np.isnan(median + noise)).sum())
    name = quoted(scale.design.terms.response_column)
    null_counts = {
        Remark("unbounded", f"had a figure that no finite {name} matches."): n_unbounded,
        Remark(
            "no_mean", f"gave no mean, since {name} has none under normal errors."
        ): n_without_mean,
    }
    return original, mean, null_counts


def _notices(
    model: Predictor, rows: HeldRows, results: Floats, row_counts: Remarks
) -> list[Notice]:
    """The warnings, which give the reason for every null. Refuses results that have overflowed."""
    omissions = rows.omissions
    notices = list(omissions.notices)
    if omissions.n_dropped:
        dropped = counted(omissions.n_dropped, "row")
        message = f"{dropped} with no value in {listing(omissions.columns)} gave nulls."
        notices.append(Notice("missing_input", message))
    n_extrapolated = int(np.count_nonzero(results[_EXTRAPOLATED] > 0))
    if n_extrapolated:
        message = f"A predictor is outside its fitted range in {counted(n_extrapolated, 'row')}."
        notices.append(Notice("extrapolation", message))
    for (code, words), count in row_counts.items():
        if count:
            notices.append(Notice(code, f"{counted(count, 'row')} {words}"))
    if math.isfinite(np.add.reduce(results, axis=None)):
        return notices + model.warnings()

    figures = PredictedFigures._make(results[:_EXTRAPOLATED])
    lacks_fit = np.isnan(figures.fit)
    if np.isinf(results).any() or lacks_fit.sum() > sum(row_counts.values()):
        raise OutOfRange("The predictions")
    if not model.has_intervals:
        return [*notices, NO_INTERVALS]
    if np.isnan(model.new_precision(rows.frame)).any():
        message = "A prediction interval needs `weights`, above zero."
        notices.append(Notice("weights_needed", message))
    has_null_error = bool((np.isnan(figures.std_error) & ~lacks_fit).any())
    return notices + model.warnings(has_null_error)


def _score(figures: PredictedFigures, observed: Floats) -> Score:
    residuals = observed - figures.fit
    residuals = residuals[~np.isnan(residuals)]
    n, rss = len(residuals), float(residuals @ residuals)
    if math.isinf(rss):
        raise OutOfRange("The squared residuals")
    has_interval = ~np.isnan(observed + figures.pred_low)
    is_covered = ((figures.pred_low <= observed) & (observed <= figures.pred_high))[has_interval]
    return Score(
        n=n,
        rss=rss,
        rmse=math.sqrt(rss / n) if n else None,
        coverage=float(is_covered.mean()) if len(is_covered) else None,
    )
