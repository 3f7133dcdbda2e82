"""A fit as it is reported: the coefficient table, the summary and whatever else was asked for."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..arrays import Floats
from ..design.frame import HeldRows, ModelFrame, Omissions
from ..errors import Notice, OutOfRange, Problem
from ..numerics.covariance import Estimator, standard_errors
from ..numerics.solution import residuals
from ..numerics.student import t_test
from ..numerics.summary import Summary, five_numbers, summarise
from ..numerics.triangle import Weighting
from . import extras
from .estimation import estimate
from .model import Model
from .notices import aliasing_notices, noise_notices, omission_notices, robust_notices
from .passes import over_blocks
from .training import Training

Extra = Literal["vcov", "rows", "anova", "diagnostics"]

_MOST_STREAMED_RESIDUALS = 500_000


@dataclass
class Coefficient:
    """One design column's estimate, with the t-test that it is zero."""

    term: str
    """The design column's name."""
    estimate: float | None
    """The least-squares estimate. Null for an aliased column."""
    std_error: float | None
    """Its standard error under the chosen covariance."""
    statistic: float | None
    """The t statistic."""
    p_value: float | None
    """The two-sided p-value."""
    conf_low: float | None
    """The lower end of the confidence interval."""
    conf_high: float | None
    """The upper end of the confidence interval."""
    significant: bool | None
    """Whether `p_value` is below `1 - level`."""


class FitOptions(NamedTuple):
    level: float = 0.95
    estimator: Estimator = "classical"
    lags: int = 0
    include: Collection[Extra] = ()
    anova_type: int = 2


class Fit(NamedTuple):
    model: Model
    coefficients: list[Coefficient]
    summary: Summary
    notices: list[Notice]
    extras: extras.Extras
    training: Training | None = None
    """The rows, which a merged model no longer has."""


def fit(training: Training, options: FitOptions) -> Fit:
    model = estimate(training, options.estimator, options.lags)
    notices = training.notices.copy()
    quantiles = None
    if isinstance(training.rows, HeldRows) or model.solution.n <= _MOST_STREAMED_RESIDUALS:
        quantiles = _residual_quantiles(training, model)
    else:
        message = (
            f"Residual quantiles are kept for at most {_MOST_STREAMED_RESIDUALS:,} rows of files."
        )
        notices.append(Notice("needs_rows", message))
    return report(model, options, training.rows.omissions, notices, quantiles, training)


def report(
    model: Model,
    options: FitOptions,
    omissions: Omissions,
    notices: list[Notice],
    quantiles: list[float] | None = None,
    training: Training | None = None,
) -> Fit:
    coefficients = coefficient_table(model, options.level)
    solution = model.solution
    summary = summarise(
        model.triangle, solution, model.covariance, model.n_dropped, quantiles, options.level
    )
    notices += omission_notices(omissions) + aliasing_notices(model) + noise_notices(model)
    if model.covariance.factor is not None:
        figures = [row.std_error for row in coefficients if not _is_null(row.estimate)]
        figures += [summary.f_statistic] if summary.f_df else []
        notices += robust_notices(model, any(map(_is_null, figures)))
    added = extras.collect(model, training, options.include, options.anova_type, notices)
    return Fit(model, coefficients, summary, notices, added, training)


def coefficient_table(model: Model, level: float) -> list[Coefficient]:
    solution, covariance = model.solution, model.covariance
    estimates = solution.coefficients.tolist()
    errors = standard_errors(solution, covariance, solution.loadings[solution.design, :-1]).tolist()
    for index in solution.aliased_coefficients:
        estimates[index] = errors[index] = math.nan
    is_testable = not solution.is_perfect
    if math.inf in errors or (is_testable and 0 in errors):
        raise OutOfRange("The standard errors")
    table = []
    for name, value, error in zip(model.design.names, estimates, errors, strict=True):
        test = t_test(value, error, value if is_testable else math.nan, covariance.df, level)
        significant = None if math.isnan(test.p_value) else test.p_value < 1 - level
        table.append(Coefficient(name, *test, significant))
    return table


def choose_estimator(
    covariance: Estimator | None, has_cluster: bool, has_frequencies: bool, lags: int | None
) -> Estimator:
    """Refuses the combinations of options that have no meaning."""
    estimator = covariance or ("cluster" if has_cluster else "classical")
    if has_cluster and estimator != "cluster":
        detail = f"`cluster` gives its own covariance, so `covariance` cannot be {estimator}."
    elif estimator == "cluster" and not has_cluster:
        detail = "The cluster covariance needs `cluster`, which says what cluster each row is in."
    elif estimator == "HAC" and lags is None:
        detail = "The HAC covariance needs `lags`: how many rows apart errors may be correlated."
    elif estimator != "HAC" and lags is not None:
        detail = "`lags` applies only when `covariance` is HAC."
    elif estimator == "HAC" and has_frequencies:
        detail = "HAC needs rows in time order, which `frequencies` do not have. Repeat the rows."
    else:
        return estimator
    raise Problem("bad_option", detail)


def _residual_quantiles(training: Training, model: Model) -> list[float]:
    solution = model.solution

    def step(block: Floats, weighting: Weighting, _: ModelFrame) -> tuple[Floats, Floats | None]:
        return weighting.whitened(residuals(solution, block)), weighting.frequencies

    products = 0 if solution.refinement is None else 6
    return five_numbers(list(over_blocks(model.design, training.rows, step, products)))


def _is_null(value: float | None) -> bool:
    return value is None or math.isnan(value)
