"""What `include` adds to a fit."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Floats
from ..budget import claim
from ..design.frame import HeldRows, ModelFrame
from ..errors import Notice, OutOfRange
from ..numerics import anova, diagnostics
from ..numerics.covariance import covariance_matrix
from ..numerics.diagnostics import ChiSquaredTest
from ..numerics.influence import MEASURES
from ..numerics.summary import f_tail
from ..numerics.triangle import Weighting
from .influence import row_measures
from .model import Model
from .passes import over_blocks
from .training import Training

Extras = dict[str, Any]
"""By the name under which `include` asks for each."""


@dataclass
class AnovaRow:
    """What one term adds to the model."""

    term: str
    """The term, or `Residuals` in the last row."""
    df: int
    """Its degrees of freedom."""
    sum_sq: float
    """The fall in the weighted residual sum of squares that it brings."""
    f_statistic: float | None
    """F for the term. With a robust covariance, the Wald test under it."""
    p_value: float | None
    """The p-value of F."""


@dataclass
class Diagnostics:
    """Checks of the model's assumptions, on the weighted residuals."""

    breusch_pagan: ChiSquaredTest | None
    """Tests that the variance is constant (Koenker's studentized form)."""
    jarque_bera: ChiSquaredTest | None
    """Tests that the errors are normal."""
    durbin_watson: float | None
    """Near 2 when consecutive rows' errors are uncorrelated."""
    vif: dict[str, float | None]
    """The variance inflation factor of each design column but the intercept."""
    condition_number: float | None
    """Of the centred, unit-length design columns."""


def collect(
    model: Model,
    training: Training | None,
    include: Collection[str],
    anova_type: int,
    notices: list[Notice],
) -> Extras:
    """Adds to `notices` the reason for anything that is null."""
    found: Extras = {}
    if "vcov" in include:
        claim(memory=60 * model.design.width**2)
        found["vcov"] = covariance_matrix(model.solution, model.covariance)
        if np.isinf(found["vcov"]).any():
            raise OutOfRange("The coefficients' variances")
    if "rows" in include:
        found["rows"] = _rows(model, training, notices)
    if "anova" in include:
        found["anova"] = _anova(model, anova_type, notices)
    if "diagnostics" in include:
        found["diagnostics"] = _diagnostics(model, training, notices)
    return found


def _rows(
    model: Model, training: Training | None, notices: list[Notice]
) -> dict[str, Floats] | None:
    if training is None or not isinstance(training.rows, HeldRows):
        notices.append(Notice("needs_rows", "`rows` is null, because the rows are not kept."))
        return None
    measures = row_measures(model, training.rows)
    if np.isnan(measures).any() and not model.solution.is_perfect:
        message = (
            "A row of leverage 1, or without which the fit is perfect, has no scaled residual."
        )
        notices.append(Notice("undefined_influence", message))
    if len(training.rows.frame.positions) < training.rows.n_input and not model.n_dropped:
        notices.append(Notice("zero_weight", "A row of weight 0 is not fitted, so it has nulls."))
    return dict(zip(MEASURES, training.rows.scattered(measures), strict=True))


def _anova(model: Model, anova_type: int, notices: list[Notice]) -> list[AnovaRow]:
    solution, covariance = model.solution, model.covariance
    table = []
    parts = _contributions(model, anova_type)
    for term, (df, sum_sq, chi_squared) in zip(model.design.layout, parts, strict=True):
        if math.isinf(sum_sq):
            raise OutOfRange("The terms' sums of squares")
        statistic = chi_squared / (df or math.nan)
        table.append(
            AnovaRow(term.label, df, sum_sq, statistic, f_tail(statistic, df, covariance.df))
        )
    if covariance.factor is not None and any(
        part.df and math.isnan(part.chi_squared) for part in parts
    ):
        message = "A robust F needs type 2, no aliased column, and a covariance with an inverse."
        notices.append(Notice("anova_untested", message))
    return [*table, AnovaRow("Residuals", solution.residual_df, solution.rss, None, None)]


def _contributions(model: Model, anova_type: int) -> list[anova.Contribution]:
    fitted = model.triangle, model.solution, model.covariance
    places = [term.places for term in model.design.layout]
    if anova_type == 1:
        return [anova.after_earlier(*fitted, own) for own in places]
    claim(work=300 * len(places) ** 2)
    variables = list(map(frozenset, model.design.terms.terms))
    relatives = [
        [
            place
            for theirs, other in zip(variables, places, strict=True)
            if own < theirs
            for place in other
        ]
        for own in variables
    ]
    return anova.after_others(*fitted, list(zip(places, relatives, strict=True)))


def _diagnostics(model: Model, training: Training | None, notices: list[Notice]) -> Diagnostics:
    solution = model.solution
    claim(work=10 * model.design.width**3)
    inflation, condition_number = diagnostics.collinearity(model.triangle, solution)
    vif = dict(zip(model.design.names[solution.intercept :], inflation.tolist(), strict=True))
    if math.isnan(condition_number) or np.isnan(inflation).sum() > len(solution.aliased):
        message = (
            "Collinearity is null without predictors, or for one that the rest and a constant fix."
        )
        notices.append(Notice("undefined_diagnostic", message))
    if training is None:
        notices.append(Notice("needs_rows", "The tests of the residuals need the rows."))
    if training is None or solution.is_perfect:
        return Diagnostics(None, None, None, vif, condition_number)

    def step(block: Floats, weighting: Weighting, _: ModelFrame) -> diagnostics.ResidualSums:
        return diagnostics.residual_sums(solution, block, weighting)

    sums = diagnostics.joined(over_blocks(model.design, training.rows, step, 1))
    variance, normality = diagnostics.breusch_pagan(sums), diagnostics.jarque_bera(sums)
    if np.isnan(np.array([variance.p_value, normality.p_value], float)).any():
        message = "A test of the residuals is null: it needs predictors and residuals that vary."
        notices.append(Notice("undefined_diagnostic", message))
    return Diagnostics(variance, normality, diagnostics.durbin_watson(sums), vif, condition_number)
