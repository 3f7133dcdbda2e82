"""Tests of linear hypotheses about a model's coefficients: a t-test of each, and an F of all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import Field

from ..arrays import Floats
from ..errors import Notice, OutOfRange, Problem, counted, listing, quoted
from ..formula.linear import LinearReader
from ..limits import enforce_limit
from ..models.inference import APPROXIMATE_DF
from ..models.model import Model
from ..numerics.distributions import Adjustment, Alternative, adjusted
from ..numerics.rank import independent_rows
from .estimates import estimate_table
from .options import Level, Options
from .subject import Subject, check_entries

_REDUNDANCY_TOLERANCE = 1e-13
"""A hypothesis follows from earlier ones if they reproduce it to about its rounding."""


class HypothesesOptions(Options):
    hypotheses: list[str] = Field(min_length=1, fail_fast=True)
    """Linear equations over term names, such as `x = 0.5`, `2*a - b = 0` or `arm[b] = arm[c]`."""
    alternative: Alternative = "two-sided"
    """For each t-test: whether the left side differs from the right, is less, or is greater."""
    level: Level = 0.95
    adjust: Adjustment = "none"
    """How `adjusted_p_value` allows for testing several hypotheses. `fdr` is Benjamini-Hochberg."""


@dataclass
class HypothesisTest:
    """One hypothesis, with its terms moved to the left and its numbers to the right."""

    hypothesis: str
    """As it was written."""
    value: float
    """The right side."""
    estimate: float | None
    """The left side at the fitted coefficients. Null only where one of many fits has none."""
    std_error: float | None
    """Its standard error under the model's covariance."""
    statistic: float | None
    """The t statistic."""
    df: float | None
    """Its degrees of freedom, which may be fractional."""
    p_value: float | None
    """Under the chosen alternative."""
    adjusted_p_value: float | None
    """The same, adjusted as `adjust` says for being one of all these tests."""
    conf_low: float | None
    """The lower end of the left side's confidence interval. Null if it is open."""
    conf_high: float | None
    """The upper end of that interval. Null if it is open."""
    key: dict[str, str] | None = None
    """For many fits: the fit's group, by column."""
    response: str | None = None
    """For many fits: what the fit explains."""


@dataclass
class JointTest:
    """All the hypotheses at once, against any departure from them."""

    f_statistic: float | None
    """The Wald F under the model's covariance."""
    f_df: list[int | float | None]
    """Its degrees of freedom: how many hypotheses are independent, and then the denominator's."""
    p_value: float | None
    """The p-value of F."""
    rss: float | None
    """The least residual sum of squares under all the hypotheses. Null with instruments."""


class Tests(NamedTuple):
    tests: list[HypothesisTest]
    joint: JointTest | None
    """None for many fits."""
    notices: list[Notice]


def check_hypotheses(subject: Subject, options: HypothesesOptions) -> Tests:
    model, hypotheses = subject.predictor, options.hypotheses
    design, n_tests = model.design, model.n_fits * len(hypotheses)
    enforce_limit("max_columns", len(hypotheses), "Hypotheses")
    check_entries(n_tests)
    enforce_limit("max_cells", n_tests * model.row_width, "Tests times design columns")
    reader = LinearReader(design.names, design.is_reference)
    weights, right_sides = zip(*map(reader.equation, hypotheses), strict=True)
    contrasts = np.tile(design.contrasts(np.array(weights)), (model.n_fits, 1))
    left_sides = model.estimate(contrasts)

    # The model subtracts the right sides itself, which keeps the last digits of a large estimate.
    contrasts[:, -1] = right_sides * model.n_fits
    joint, joint_notices = None, list[Notice]()
    if model.single_fit is not None:
        _require_estimable(model.single_fit, left_sides.value, hypotheses)
        joint, joint_notices = _joint_test(model.single_fit, _independent(contrasts, hypotheses))
    departures = model.estimate(contrasts)
    table = estimate_table(left_sides, options.level, options.alternative, tested=departures)
    if np.isinf([table.estimate, table.std_error]).any():
        raise OutOfRange("The hypotheses' numbers")
    tests = table.records(
        HypothesisTest,
        hypothesis=hypotheses * model.n_fits,
        value=right_sides * model.n_fits,
        adjusted_p_value=adjusted(table.p_value, options.adjust),
        **model.fit_columns(len(hypotheses)),
    )

    notices = [*subject.notices, *model.warnings(left_sides.lacks_error())]
    notices += [notice for notice in joint_notices if notice not in notices]
    n_null = int(np.isnan(table.estimate).sum())
    if n_null:
        message = f"No answer for {counted(n_null, 'test')}: {model.why_not_estimable}."
        notices.append(Notice("not_estimable", message))
    return Tests(tests, joint, notices)


def _joint_test(model: Model, contrasts: Floats) -> tuple[JointTest, list[Notice]]:
    f_test = model.joint_test(contrasts)
    rss = model.noise.rss + f_test.sum_sq
    if not math.isfinite(rss) or math.isinf(f_test.statistic):
        raise OutOfRange("The hypotheses' numbers")
    joint = JointTest(
        f_statistic=f_test.statistic,
        f_df=[f_test.df, f_test.df_denominator],
        p_value=f_test.p_value,
        rss=None if model.design.terms.n_instrumented else rss,  # Two stages do not minimise it.
    )
    notices = model.warnings(has_null_error=True) if math.isnan(f_test.statistic) else []
    if f_test.has_approximate_df and APPROXIMATE_DF not in notices:
        notices.append(APPROXIMATE_DF)
    return joint, notices


def _require_estimable(model: Model, estimates: Floats, hypotheses: Sequence[str]) -> None:
    is_null = np.isnan(estimates)
    if is_null.any() and model.aliased_names:
        raise Problem(
            "not_estimable",
            f"The fit cannot estimate {quoted(hypotheses[int(is_null.argmax())])}, because the rows"
            f" do not determine {listing(model.aliased_names)}.",
        )
    if is_null.any():
        raise OutOfRange("The hypotheses' numbers")


def _independent(contrasts: Floats, hypotheses: Sequence[str]) -> Floats:
    """The contrasts, without any that follows from those before it. Refuses a contradiction."""
    kept = independent_rows(contrasts[:, :-1], _REDUNDANCY_TOLERANCE)
    if len(kept) < len(hypotheses):
        # A left side that follows from earlier ones must have the right side that they imply.
        contradictions = set(independent_rows(contrasts, _REDUNDANCY_TOLERANCE)).difference(kept)
        if contradictions:
            first = quoted(hypotheses[min(contradictions)])
            detail = f"{first} contradicts the hypotheses before it."
            raise Problem("contradictory_hypotheses", detail)
    return contrasts[kept]
