"""A fit as it is reported: the coefficient table, the summary and whatever else was asked for."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from ..arrays import Floats
from ..design.blocks import over_blocks, width_for_light_step
from ..design.frame import HeldRows, ModelFrame, Rows
from ..design.instruments import refuse_instruments
from ..design.reading import ModelData
from ..errors import Notice, OutOfRange, Problem
from ..models.checks import checks_of
from ..models.estimators import Estimator
from ..models.inference import APPROXIMATE_DF
from ..models.model import Model
from ..numerics.distributions import Estimates
from ..numerics.summary import Summary, five_numbers
from .anova import anova
from .diagnostics import diagnose, row_table
from .estimates import estimate_table
from .options import Level, Options, Whole

Extra = Literal["vcov", "rows", "anova", "diagnostics", "effects", "level_means"]

_MOST_STREAMED_RESIDUALS = 500_000
"""Quantiles need every residual at once, and the memory for a file must not grow with its rows."""


@dataclass
class Coefficient:
    """One design column's estimate, with the t-test that it is zero."""

    term: str
    """The design column's name."""
    estimate: float | None
    """The estimate. Null for an aliased column."""
    std_error: float | None
    """Its standard error under the chosen covariance."""
    statistic: float | None
    """The t statistic."""
    df: float | None
    """Its degrees of freedom, which may be fractional."""
    p_value: float | None
    """The two-sided p-value."""
    conf_low: float | None
    """The lower end of the confidence interval."""
    conf_high: float | None
    """The upper end of the confidence interval."""
    significant: bool | None
    """Whether `p_value` is below `1 - level`."""


class ReportOptions(Options):
    level: Level = 0.95
    include: Annotated[list[Extra], Field(fail_fast=True)] | None = None
    """What to add to the answer. `level_means` adds to a mixed model's string each level's means \
of the predictors, and which levels meet, so that its predictions have exact errors."""
    anova_type: Annotated[int, Field(ge=1, le=3), Whole] = 2
    """1 tests each term after those before it, 2 after all that do not contain it, \
and 3 averaged over the levels of the other factors."""

    def model_post_init(self, _: Any) -> None:
        if self.anova_type != 2 and "anova" not in (self.include or ()):
            raise Problem("bad_option", "`anova_type` applies only when `include` has anova.")


class Fit(NamedTuple):
    model: Model
    coefficients: list[Coefficient]
    summary: Summary
    notices: list[Notice]
    extras: dict[str, Any]
    """What `include` asked for, and any `instruments`, by name."""
    rows: Rows | None = None
    """The fitted rows. None for a model that came from a string, a merge or cell means."""

    def require_rows(self) -> HeldRows:
        if not isinstance(self.rows, HeldRows):
            detail = (
                "A picture of a fit shows single observations, which `within_sd` does not give."
            )
            raise Problem("needs_rows", f"{detail} Draw the model with /predict or /means.")
        return self.rows


def fit(data: ModelData, estimator: Estimator, options: ReportOptions) -> Fit:
    if options.include and "level_means" in options.include:
        estimator = estimator._replace(keeps_level_means=True)
    model = estimator.fit(data, is_checked=True)
    notices = data.notices + data.rows.omissions.warnings()
    if data.roles.within_sd is None:
        return report(model, options, notices, data.rows)
    message = "Residual quantiles are null, because cell means do not hold single observations."
    return report(model, options, [*notices, Notice("needs_rows", message)])


def report(
    model: Model, options: ReportOptions, notices: list[Notice], rows: Rows | None = None
) -> Fit:
    """The report's warnings are `notices`, and after them the reason for anything that is null."""
    estimates = model.estimate_coefficients()
    quantiles = None if rows is None else _read_residuals(model, rows, notices)
    summary = model.summary(options.level, quantiles)
    extras = _extras(model, options, rows, notices) if options.include else {}
    instruments = model.instruments(options.level, notices)
    if instruments is not None:
        extras["instruments"] = instruments
    f_statistics = [summary.f_statistic] if summary.f_df else []
    if "anova" in extras:
        f_statistics += [row.f_statistic for row in extras["anova"] if row.df]
    has_null_error = estimates.lacks_error() or any(map(math.isnan, filter(None, f_statistics)))
    return Fit(
        model=model,
        coefficients=_coefficients(model, estimates, options.level),
        summary=summary,
        notices=notices + model.fitting_warnings() + model.warnings(has_null_error),
        extras=extras,
        rows=rows,
    )


def report_stored(model: Model, level: float = 0.95) -> Fit:
    """The report of a model from a string, which keeps the exact df of this report alone."""
    stored = report(model, ReportOptions(level=level), [])
    notices = [notice for notice in stored.notices if notice != APPROXIMATE_DF]
    return stored._replace(notices=notices)


def _extras(
    model: Model, options: ReportOptions, rows: Rows | None, notices: list[Notice]
) -> dict[str, Any]:
    include = options.include or ()
    extras: dict[str, Any] = {}
    for name in sorted({"anova", "diagnostics"}.intersection(include)):
        advice = "Test terms with /test. The fit's `instruments` has its own checks."
        refuse_instruments(model.design.terms, f"`{name}`", advice)
    if "vcov" in include:
        extras["vcov"] = model.covariance_matrix()
        if np.isinf(extras["vcov"]).any():
            raise OutOfRange("The coefficients' variances")
    if "rows" in include:
        extras["rows"] = row_table(model, rows, notices)
    if "anova" in include:
        extras["anova"] = anova(model, options.anova_type)
        extras["anova_type"] = options.anova_type
    if "diagnostics" in include:
        extras["diagnostics"] = diagnose(model, rows, notices)
    if "effects" in include:
        extras["effects"] = model.effects_tables()
    return extras


def _coefficients(model: Model, estimates: Estimates, level: float) -> list[Coefficient]:
    """A coefficient that depends on which column was aliased has an estimate, but no test."""
    table = estimate_table(estimates, level)
    p_values, alpha = table.p_value.tolist(), 1 - level
    coefficients = table.records(
        Coefficient,
        term=model.design.names,
        estimate=model.coefficients,
        significant=[None if math.isnan(p_value) else p_value < alpha for p_value in p_values],
    )
    for coefficient in coefficients:
        if math.isnan(coefficient.estimate or 0):
            coefficient.df = math.nan
    return coefficients


def _read_residuals(model: Model, rows: Rows, notices: list[Notice]) -> list[float] | None:
    """The extremes and quartiles of the weighted residuals. Adds to `notices` what checks find."""
    if not isinstance(rows, HeldRows) and model.data.inputs.n > _MOST_STREAMED_RESIDUALS:
        most = f"{_MOST_STREAMED_RESIDUALS:,} rows of files"
        message = f"Residuals get their quantiles and checks for at most {most}."
        notices.append(Notice("needs_rows", message))
        return None
    checks = checks_of(model)

    def step(block: Floats, frame: ModelFrame) -> tuple[tuple[Floats, Floats | None], Any]:
        residuals, sums = checks.read(block, frame)
        return (residuals, frame.frequencies), sums

    blocks = over_blocks(model.design, rows, step, width=width_for_light_step(model.design))
    sample, block_sums = zip(*blocks, strict=True)
    notices += checks.warnings(block_sums, rows)
    return five_numbers(sample)
