"""Each fitted row's residual and influence, and checks of the model's assumptions."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats
from ..design.blocks import over_blocks
from ..design.frame import HeldRows, ModelFrame, Rows
from ..errors import Notice
from ..models.least_squares import reduce, solve_accurately
from ..models.model import Model
from ..numerics import diagnostics
from ..numerics.diagnostics import MEASURES, ChiSquaredTest, ResidualSums

_MOST_REFITS = 3


@dataclass
class Diagnostics:
    """Checks of the model's assumptions, on the weighted residuals."""

    breusch_pagan: ChiSquaredTest | None
    """Tests that the variance is constant (Koenker's studentized form)."""
    jarque_bera: ChiSquaredTest | None
    """Tests that the errors are normal."""
    durbin_watson: float | None
    """Near 2 when consecutive rows' errors are uncorrelated. Null with `frequencies`."""
    vif: dict[str, float | None]
    """The variance inflation factor of each design column but the intercept."""
    condition_number: float | None
    """Of the centred, unit-length design columns."""


def row_table(model: Model, rows: Rows | None, notices: list[Notice]) -> dict[str, Floats] | None:
    """Each of `MEASURES`, for every input row."""
    if not isinstance(rows, HeldRows):
        notices.append(Notice("needs_rows", "`rows` is null, because the rows are not kept."))
        return None
    measures = row_measures(model, rows)
    if np.isnan(measures).any() and not model.noise.is_perfect:
        cause = "A row of leverage 1, or without which the fit is perfect,"
        notices.append(Notice("undefined_influence", f"{cause} has no scaled residual."))
    if rows.frame.n < rows.n_input and not model.data.n_dropped:
        notices.append(Notice("zero_weight", "A row of weight 0 is not fitted, so it has nulls."))
    return dict(zip(MEASURES, rows.scattered(measures), strict=True))


def row_measures(model: Model, rows: HeldRows) -> Floats:
    """One row for each of `MEASURES`, and a column for each fitted row."""
    noise = model.noise
    parts = over_blocks(model.design, rows, model.influence, width=model.row_width)
    measures = np.hstack(list(parts))
    *_, standardized, studentized, _ = measures
    if noise.df > 1 and not model.design.terms.group_names:
        for row in np.flatnonzero(np.isnan(studentized) & ~np.isnan(standardized))[:_MOST_REFITS]:
            studentized[row] = standardized[row] * noise.sigma / _sigma_without(model, rows, row)
    return measures


def diagnose(model: Model, rows: Rows | None, notices: list[Notice]) -> Diagnostics:
    noise = model.noise
    inflation, condition_number = model.collinearity()
    vif = dict(
        zip(model.design.names[model.design.terms.intercept :], inflation.tolist(), strict=True)
    )
    if math.isnan(condition_number) or np.isnan(inflation).sum() > len(model.aliased_names):
        cause = "without predictors, or for one that the others and a constant determine"
        notices.append(Notice("undefined_diagnostic", f"Collinearity is null {cause}."))
    if rows is None:
        notices.append(Notice("needs_rows", "The tests of the residuals need the rows."))
    if rows is None or noise.is_perfect:
        return Diagnostics(None, None, None, vif, condition_number)

    def step(block: Floats, frame: ModelFrame) -> ResidualSums:
        errors = frame.weighting.whitened(model.residuals(block.copy("F"), frame)) / noise.sigma
        return diagnostics.residual_sums(errors, block, frame.weighting)

    sums = functools.reduce(diagnostics.joined, over_blocks(model.design, rows, step))
    variance, normality = diagnostics.breusch_pagan(sums), diagnostics.jarque_bera(sums)
    if np.isnan(np.array([variance.p_value, normality.p_value], float)).any():
        message = "A test of the residuals is null: it needs predictors and residuals that vary."
        notices.append(Notice("undefined_diagnostic", message))
    if math.isnan(serial := diagnostics.durbin_watson(sums)):
        message = "Durbin-Watson is null: it needs rows in order, which `frequencies` do not have."
        notices.append(Notice("undefined_diagnostic", message))
    return Diagnostics(variance, normality, serial, vif, condition_number)


def _sigma_without(model: Model, rows: HeldRows, row: np.intp) -> float:
    """A gross outlier is nearly all of the RSS, so subtracting its share would leave no digits."""
    others = rows._replace(frame=rows.frame.take(np.delete(np.arange(rows.frame.n), row)))
    _, solution = solve_accurately(model.design, others, reduce(model.design, others).triangle)
    return math.nan if solution.is_perfect else solution.sigma
