"""A fit as it is reported: the coefficient table, the summary and whatever else was asked for."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from ..arrays import Floats
from ..design.blocks import over_blocks, width_for_light_step
from ..design.frame import HeldRows, ModelFrame, Rows
from ..design.reading import ModelData
from ..errors import Notice, OutOfRange, Problem
from ..models.estimators import Estimator
from ..models.model import Model
from ..numerics.distributions import Estimates
from ..numerics.summary import Summary, five_numbers
from .anova import anova
from .diagnostics import diagnose, row_table

Extra = Literal["vcov", "rows", "anova", "diagnostics", "effects"]

_MOST_STREAMED_RESIDUALS = 500_000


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


@dataclass
class ReportOptions:
    level: float = 0.95
    include: Collection[Extra] = ()
    anova_type: int = 2

    def __post_init__(self) -> None:
        if self.anova_type != 2 and "anova" not in self.include:
            raise Problem("bad_option", "`anova_type` applies only when `include` has anova.")


class FitOptions(NamedTuple):
    estimator: Estimator
    report: ReportOptions


class Fit(NamedTuple):
    model: Model
    coefficients: list[Coefficient]
    summary: Summary
    notices: list[Notice]
    extras: dict[str, Any]
    """What `include` asked for, by name."""
    rows: Rows | None = None
    """A merged model no longer has them."""


def fit(data: ModelData, options: FitOptions) -> Fit:
    model = options.estimator.fit(data)
    return report(model, options.report, data.notices + data.rows.omissions.warnings(), data.rows)


def report(
    model: Model, options: ReportOptions, notices: list[Notice], rows: Rows | None = None
) -> Fit:
    """Adds to `notices` the reason for anything that is null."""
    estimates = model.estimate_coefficients()
    quantiles = None if rows is None else _residual_quantiles(model, rows, notices)
    summary = model.summary(options.level, quantiles)
    tests = [summary.f_statistic] if summary.f_df else []
    extras: dict[str, Any] = {}
    if "vcov" in options.include:
        extras["vcov"] = model.covariance_matrix()
        if np.isinf(extras["vcov"]).any():
            raise OutOfRange("The coefficients' variances")
    if "rows" in options.include:
        extras["rows"] = row_table(model, rows, notices)
    if "anova" in options.include:
        extras["anova"] = anova(model, options.anova_type)
        tests += [row.f_statistic for row in extras["anova"] if row.df]
    if "diagnostics" in options.include:
        extras["diagnostics"] = diagnose(model, rows, notices)
    if "effects" in options.include:
        extras["effects"] = model.effects_tables()
    has_null = estimates.lacks_error() or math.isnan(sum(filter(None, tests)))
    notices += model.fitting_warnings() + model.warnings(has_null)
    table = coefficient_table(model, estimates, options.level)
    return Fit(model, table, summary, notices, extras, rows)


def coefficient_table(model: Model, estimates: Estimates, level: float) -> list[Coefficient]:
    """A coefficient that an aliased fit does not determine keeps its estimate, and has no test."""
    errors = estimates.std_error.tolist()
    figures = model.coefficients, *estimates.test(), *estimates.interval(level)
    rows = zip(
        model.design.names, errors, estimates.each_df(), *np.array(figures).tolist(), strict=True
    )
    return [
        Coefficient(
            name,
            value,
            error,
            statistic,
            math.nan if math.isnan(value) else df,
            p_value,
            low,
            high,
            None if math.isnan(p_value) else p_value < 1 - level,
        )
        for name, error, df, value, statistic, p_value, low, high in rows
    ]


def _residual_quantiles(model: Model, rows: Rows, notices: list[Notice]) -> list[float] | None:
    if not isinstance(rows, HeldRows) and model.data.inputs.n > _MOST_STREAMED_RESIDUALS:
        most = f"{_MOST_STREAMED_RESIDUALS:,} rows of files"
        notices.append(Notice("needs_rows", f"Residual quantiles are kept for at most {most}."))
        return None

    def step(block: Floats, frame: ModelFrame) -> tuple[Floats, Floats | None]:
        return frame.weighting.whitened(model.residuals(block, frame)), frame.frequencies

    parts = over_blocks(model.design, rows, step, width=width_for_light_step(model.design))
    return five_numbers(list(parts))
