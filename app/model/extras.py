"""What `include` adds to a fit."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from app.arrays import Floats
from app.budget import checkpoint, claim
from app.design.sample import HeldRows, Sample
from app.errors import Notice
from app.model.model import Model
from app.model.passes import claim_blocks, over_blocks
from app.model.training import Training
from app.regression import anova, diagnostics
from app.regression.covariance import covariance_matrix
from app.regression.diagnostics import ChiSquaredTest
from app.regression.influence import MEASURES, influence
from app.regression.solution import whiten
from app.regression.summary import f_tail
from app.regression.triangle import Weighting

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
        claim(memory=60 * model.blueprint.width**2)
        found["vcov"] = covariance_matrix(model.solution, model.covariance)
        if np.isinf(found["vcov"]).any():
            raise OverflowError
    if "rows" in include:
        found["rows"] = _rows(model, training, notices)
    if "anova" in include:
        found["anova"] = _anova(model, anova_type, notices)
    if "diagnostics" in include:
        found["diagnostics"] = _diagnostics(model, training, notices)
    return found


def row_measures(model: Model, rows: HeldRows) -> Floats:
    """One row for each of `MEASURES`, and a column for each fitted row."""
    solution = model.solution

    def step(block: Floats, weighting: Weighting, _: Sample) -> Floats:
        response = block[:, -1].copy()
        return influence(solution, whiten(solution, block), response, weighting)

    claim_blocks(model.blueprint, rows, copies=3, per_row=8 * len(MEASURES))
    return np.hstack(list(over_blocks(model.blueprint, rows, step, 1)))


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
    return dict(zip(MEASURES, training.rows.scattered(measures), strict=True))


def _anova(model: Model, anova_type: int, notices: list[Notice]) -> list[AnovaRow]:
    triangle, solution, covariance = model.triangle, model.solution, model.covariance
    layout = model.blueprint.layout
    variables = [frozenset(term) for term in model.blueprint.terms.terms]
    claim(work=3e6 * len(layout))
    table = []
    for term, own in zip(layout, variables, strict=True):
        checkpoint()
        if anova_type == 1:
            part = anova.classical(
                solution, covariance, *anova.sequential(triangle, solution, term.places)
            )
        else:
            containing = (
                other for other, theirs in zip(layout, variables, strict=True) if own < theirs
            )
            relatives = [place for other in containing for place in other.places]
            part = anova.after_others(triangle, solution, covariance, term.places, relatives)
        statistic = part.chi_squared / (part.df or math.nan)
        table.append(
            AnovaRow(
                term.label,
                part.df,
                part.sum_sq,
                statistic,
                f_tail(statistic, part.df, covariance.df),
            )
        )
    if covariance.factor is not None and any(
        row.df and math.isnan(row.f_statistic or 0) for row in table
    ):
        message = (
            "A robust F needs type 2, no aliased column, and a covariance that has an inverse."
        )
        notices.append(Notice("anova_untested", message))
    return [*table, AnovaRow("Residuals", solution.residual_df, solution.rss, None, None)]


def _diagnostics(model: Model, training: Training | None, notices: list[Notice]) -> Diagnostics:
    solution = model.solution
    claim(work=10 * model.blueprint.width**3)
    inflation, condition_number = diagnostics.collinearity(model.triangle, solution)
    vif = dict(zip(model.blueprint.names[solution.intercept :], inflation.tolist(), strict=True))
    if training is None:
        notices.append(Notice("needs_rows", "The tests of the residuals need the rows."))
    if training is None or solution.is_perfect:
        return Diagnostics(None, None, None, vif, condition_number)
    sums = diagnostics.joined(
        over_blocks(
            model.blueprint,
            training.rows,
            lambda block, weighting, _: diagnostics.residual_sums(solution, block, weighting),
            1,
        )
    )
    tests = diagnostics.breusch_pagan(sums), diagnostics.jarque_bera(sums)
    figures = [
        condition_number,
        *inflation[np.subtract(solution.kept, 1)[solution.intercept :]],
        *(test.p_value for test in tests),
    ]
    if np.isnan(np.array(figures, float)).any():
        message = "A diagnostic is null: it needs predictors and squared residuals that vary."
        notices.append(Notice("undefined_diagnostic", message))
    return Diagnostics(*tests, diagnostics.durbin_watson(sums), vif, condition_number)
