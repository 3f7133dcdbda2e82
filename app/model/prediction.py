"""Predictions for new rows, with their intervals, and their score if the response came too."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..budget import claim
from ..design.blocks import input_values, response_values
from ..design.frame import HeldRows, ModelFrame, Roles, checked_weights, complete_rows
from ..design.reading import replay_reading
from ..errors import Notice, OutOfRange, counted, listing
from ..numerics.bayes.posterior import marginals
from ..numerics.covariance import standard_errors
from ..numerics.solution import estimable, whiten
from ..numerics.student import critical_value
from ..numerics.triangle import Weighting
from ..tables.table import Source, Table, is_complete
from .model import Model
from .notices import noise_notices, robust_notices
from .passes import claim_blocks, over_blocks

FIGURES = ("fit", "std_error", "conf_low", "conf_high", "pred_low", "pred_high")

_NO_ROLES = Roles()
_MIXTURE_ROWS = 2_000
_QUANTILE_WORK = 1e4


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
    sheet, _, specs = replay_reading(source, design, Roles(weights), with_response=False)
    is_scored = all(name in sheet.names for name in design.response_inputs)
    table = sheet.read(design.specs | specs if is_scored else specs)
    rows = _complete(table, design.inputs)
    precision = checked_weights(table, weights)
    if precision is not None:
        precision = np.where(precision > 0, precision, np.nan)[rows.frame.positions]
        rows = rows._replace(frame=rows.frame._replace(precision=precision))
    claim_blocks(design, rows, copies=4, per_row=50)
    products = 1 if model.posterior is None else 2
    if model.posterior is not None:
        claim(work=_QUANTILE_WORK * table.n * len(model.posterior.weights))
    parts = list(
        over_blocks(design, rows, partial(_figures, model, level), products, with_response=False)
    )
    found = parts[0] if len(parts) == 1 else np.hstack([np.empty((len(FIGURES) + 1, 0)), *parts])
    notices = _notices(model, rows, found)
    figures = rows.scattered(found)
    if not is_scored:
        return Prediction(model, table, figures, None, None, notices)
    observed = _observed(model, table)
    score = _score(figures, observed)
    if not is_complete(observed) or not table.n:
        message = f"The score leaves out rows with no response, and rests on {score.n:,}."
        notices.append(Notice("missing_response", message))
    return Prediction(model, table, figures, observed, score, notices)


def intervals(model: Model, block: Floats, precision: Floats | None, level: float) -> list[Floats]:
    """Each of `FIGURES`, for a block with zeros for its response. Overwrites the block."""
    solution, posterior = model.solution, model.posterior
    unit = math.nan if model.weighted else 1.0
    if posterior is not None:
        precision = np.full(len(block), unit) if precision is None else precision
        pieces = [slice(at, at + _MIXTURE_ROWS) for at in range(0, len(block), _MIXTURE_ROWS)]
        return list(
            np.hstack([_credible(model, block[rows], precision[rows], level) for rows in pieces])
        )
    known = estimable(solution, block) if solution.rank < len(model.design.names) else None
    whitened = whiten(solution, block)
    fit = 0.0 - whitened[:, -1]
    error = standard_errors(solution, model.covariance, whitened[:, :-1])
    if known is not None:
        fit[~known] = error[~known] = np.nan
    noise = solution.sigma * unit if precision is None else solution.sigma / np.sqrt(precision)
    critical = critical_value(model.covariance.df, level)
    narrow, wide = error * critical, np.hypot(error, noise) * critical
    return [fit, error, fit - narrow, fit + narrow, fit - wide, fit + wide]


def _credible(model: Model, block: Floats, precision: Floats, level: float) -> list[Floats]:
    assert model.posterior is not None
    mean = marginals(model.solution, model.posterior, block)
    new = marginals(model.solution, model.posterior, block, precision)
    return [mean.locations @ mean.weights, mean.sd(), *mean.interval(level), *new.interval(level)]


def _figures(
    model: Model, level: float, block: Floats, weighting: Weighting, frame: ModelFrame
) -> Floats:
    values, ranges = input_values(model.design, frame, block).T, model.ranges
    outside = np.logical_or.reduce((values < ranges[0]) | (values > ranges[1]), 1)
    return np.array([*intervals(model, block, weighting.precision, level), outside])


def _complete(table: Table, names: tuple[str, ...]) -> HeldRows:
    if len(table.columns) > len(names):
        table = table._replace(
            columns={name: table.columns[name] for name in names if name in table.columns}
        )
    return complete_rows(table, _NO_ROLES)


def _notices(model: Model, rows: HeldRows, figures: Floats) -> list[Notice]:
    n_missing, lacking, notices_of_file = rows.omissions
    notices = [*notices_of_file, *([] if model.posterior else noise_notices(model))]
    *sums, extrapolated = np.add.reduce(figures, 1).tolist()
    if n_missing:
        message = f"{counted(n_missing, 'row')} with no value in {listing(lacking)} gave nulls."
        notices.append(Notice("missing_input", message))
    if extrapolated:
        message = f"A predictor is outside its fitted range in {counted(int(extrapolated), 'row')}."
        notices.append(Notice("extrapolation", message))
    if not math.isfinite(sum(sums)):
        notices += _reasons_for_nulls(model, rows.frame.precision, figures)
    return notices


def _reasons_for_nulls(model: Model, precision: Floats | None, figures: Floats) -> Iterator[Notice]:
    no_fit, no_error = np.isnan(figures[:2])
    if np.isinf(figures).any() or (no_fit.any() and not model.solution.aliased):
        raise OutOfRange("The predictions")
    if no_fit.any():
        rows, names = counted(int(no_fit.sum()), "row"), listing(model.aliased_names)
        yield Notice("not_estimable", f"{rows} gave nulls: the fit could not estimate {names}.")
    if model.weighted if precision is None else np.isnan(precision).any():
        yield Notice("weights_needed", "A prediction interval needs `weights`, above zero.")
    if model.posterior is not None and no_error.any():
        yield Notice("no_moment", "The posterior's tails are too heavy for it to have an sd.")
    yield from robust_notices(model, bool((no_error & ~no_fit).any()))


def _observed(model: Model, table: Table) -> Floats:
    rows = _complete(table, model.design.response_inputs)
    return rows.scattered(response_values(model.design, rows.frame))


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
