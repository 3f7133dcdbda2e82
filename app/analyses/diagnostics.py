"""Each fitted row's residual and influence, and checks of the model's assumptions."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats
from ..design.blocks import over_blocks
from ..design.frame import HeldRows, ModelFrame, Rows
from ..errors import Notice
from ..models.least_squares import sigma_without_row
from ..models.model import Model
from ..numerics import diagnostics
from ..numerics.diagnostics import MEASURES, ChiSquaredTest, ResidualSums

_MOST_REFITS = 3
"""Each refit reads all the rows, and few rows can each be nearly all of the RSS."""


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
    """Each of `MEASURES` for every input row. Adds to `notices` the reason for any null."""
    if not isinstance(rows, HeldRows):
        notices.append(Notice("needs_rows", "`rows` is null, because the rows are not kept."))
        return None
    measures = row_measures(model, rows)
    if not model.has_deletion_measures:
        message = "With instruments, studentized residuals and Cook's distances are null."
        notices.append(Notice("undefined_influence", message))
    elif np.isnan(measures).any() and not model.noise.is_perfect:
        cause = "A row of leverage 1, or without which the fit is perfect,"
        notices.append(Notice("undefined_influence", f"{cause} has no scaled residual."))
    if rows.frame.n < rows.n_input and not model.data.n_dropped:
        notices.append(Notice("zero_weight", "A row of weight 0 is not fitted, so it has nulls."))
    return dict(zip(MEASURES, rows.on_input_rows(measures), strict=True))


def row_measures(model: Model, rows: HeldRows) -> Floats:
    """The residuals and influence of the fitted rows, as `(len(MEASURES), n)`."""
    blocks = over_blocks(model.design, rows, model.influence, width=model.row_width)
    measures = np.hstack(list(blocks))
    is_plain_least_squares = model.has_deletion_measures and not model.groupings
    if model.noise.df > 1 and is_plain_least_squares:
        # A gross outlier is nearly all of the RSS, so subtracting its share leaves no digits of
        # the sigma without it. That sigma comes from a refit instead.
        standardized = measures[MEASURES.index("standardized_residual")]
        studentized = measures[MEASURES.index("studentized_residual")]
        outliers = np.flatnonzero(np.isnan(studentized) & ~np.isnan(standardized))
        for row in outliers[:_MOST_REFITS]:
            sigma_without = sigma_without_row(model.design, rows, row)
            studentized[row] = standardized[row] * model.noise.sigma / sigma_without
    return measures


def diagnose(model: Model, rows: Rows | None, notices: list[Notice]) -> Diagnostics:
    """Adds to `notices` the reason for any check that is null."""
    design = model.design
    inflation, condition_number = model.collinearity()
    slope_names = design.names[1:] if design.terms.intercept else design.names
    if math.isnan(condition_number) or np.isnan(inflation).sum() > len(model.aliased_names):
        cause = "without predictors, or for one that the others and a constant determine"
        notices.append(Notice("undefined_diagnostic", f"Collinearity is null {cause}."))
    breusch_pagan = jarque_bera = durbin_watson = None
    if rows is None:
        notices.append(Notice("needs_rows", "The tests of the residuals need the rows."))
    elif not model.noise.is_perfect:
        breusch_pagan, jarque_bera, durbin_watson = _residual_checks(model, rows, notices)
    return Diagnostics(
        breusch_pagan=breusch_pagan,
        jarque_bera=jarque_bera,
        durbin_watson=durbin_watson,
        vif=dict(zip(slope_names, inflation.tolist(), strict=True)),
        condition_number=condition_number,
    )


def _residual_checks(
    model: Model, rows: Rows, notices: list[Notice]
) -> tuple[ChiSquaredTest, ChiSquaredTest, float]:
    """Breusch and Pagan's test, Jarque and Bera's, and Durbin and Watson's statistic."""

    def step(block: Floats, frame: ModelFrame) -> ResidualSums:
        residuals = model.residuals(block.copy("F"), frame)
        scaled = frame.weighting.equalised(residuals) / model.noise.sigma
        return diagnostics.residual_sums(scaled, block, frame.weighting)

    sums = functools.reduce(diagnostics.joined, over_blocks(model.design, rows, step))
    breusch_pagan, jarque_bera = diagnostics.breusch_pagan(sums), diagnostics.jarque_bera(sums)
    if np.isnan(np.array([breusch_pagan.p_value, jarque_bera.p_value], float)).any():
        message = "A test of the residuals is null: it needs predictors and residuals that vary."
        notices.append(Notice("undefined_diagnostic", message))
    durbin_watson = diagnostics.durbin_watson(sums)
    if math.isnan(durbin_watson):
        message = "Durbin-Watson is null: it needs rows in order, which `frequencies` do not have."
        notices.append(Notice("undefined_diagnostic", message))
    return breusch_pagan, jarque_bera, durbin_watson
