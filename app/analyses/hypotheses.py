"""Tests of linear hypotheses about a model's coefficients."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..errors import Notice, OutOfRange, Problem, listing, quoted
from ..formula.linear import LinearReader
from ..limits import enforce_limit
from ..models.model import Model
from ..numerics.distributions import Adjustment, Alternative, adjusted
from ..numerics.rank import independent_rows

_SAME_HYPOTHESIS = 1e-13


@dataclass
class HypothesisTest:
    """One hypothesis, with its terms moved to the left and its numbers to the right."""

    hypothesis: str
    """As it was written."""
    value: float
    """The right side."""
    estimate: float
    """The left side at the fitted coefficients."""
    std_error: float | None
    """Its standard error under the model's covariance."""
    statistic: float | None
    """The t statistic."""
    df: float | None
    """Its degrees of freedom, which may be fractional."""
    p_value: float | None
    """Under the chosen alternative."""
    adjusted_p_value: float | None
    """The same, adjusted as `adjust` says for being one of these hypotheses."""
    conf_low: float | None
    """The lower end of the left side's confidence interval. Null if it is open."""
    conf_high: float | None
    """The upper end of that interval. Null if it is open."""


@dataclass
class JointTest:
    """All the hypotheses at once, against any departure from them."""

    f_statistic: float | None
    """The Wald F under the model's covariance."""
    f_df: list[int | float | None]
    """Its degrees of freedom: how many hypotheses are independent, and then the denominator's."""
    p_value: float | None
    """The p-value of F."""
    rss: float
    """The least residual sum of squares under all the hypotheses."""


class Tests(NamedTuple):
    tests: list[HypothesisTest]
    joint: JointTest
    notices: list[Notice]


def check_hypotheses(
    model: Model, texts: Sequence[str], alternative: Alternative, level: float, adjust: Adjustment
) -> Tests:
    enforce_limit("max_columns", len(texts), "Hypotheses")
    design = model.design
    reader = LinearReader(design.names, design.is_reference)
    weights, values = zip(*map(reader.equation, texts), strict=True)
    contrasts = design.contrasts(np.array(weights))
    estimates = model.estimate(contrasts)
    if (unknown := np.isnan(estimates.value)).any() and model.aliased_names:
        detail = f"The fit cannot estimate {quoted(texts[int(unknown.argmax())])}, because the rows"
        raise Problem("not_estimable", f"{detail} do not determine {listing(model.aliased_names)}.")
    # The model subtracts the values itself, which keeps the last digits of a large estimate.
    contrasts[:, -1] = values
    joint = model.joint_test(_independent(contrasts, texts))
    statistics, p_values = model.estimate(contrasts).test(alternative)
    rss = model.rss + joint.sum_sq
    errors = estimates.std_error
    if not np.isfinite([rss, *estimates.value]).all() or np.isinf([joint.statistic, *errors]).any():
        raise OutOfRange("The hypotheses' numbers")
    before = (figures.tolist() for figures in (estimates.value, errors, statistics))
    after = p_values, adjusted(p_values, adjust), *estimates.interval(level, alternative)
    columns = *before, estimates.each_df(), *(figures.tolist() for figures in after)
    return Tests(
        list(map(HypothesisTest, texts, values, *columns)),
        JointTest(joint.statistic, [joint.df, joint.df_denominator], joint.p_value, rss),
        model.warnings(estimates.lacks_error() or math.isnan(joint.statistic)),
    )


def _independent(contrasts: Floats, texts: Sequence[str]) -> Floats:
    """Without the hypotheses that follow from those before them."""
    kept = independent_rows(contrasts[:, :-1], _SAME_HYPOTHESIS)
    with_values = independent_rows(contrasts, _SAME_HYPOTHESIS) if len(kept) < len(texts) else kept
    if clashes := set(with_values).difference(kept):
        detail = f"{quoted(texts[min(clashes)])} contradicts the hypotheses before it."
        raise Problem("contradictory_hypotheses", detail)
    return contrasts[kept]
