"""Tests of linear hypotheses about a model's coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..budget import claim
from ..errors import Notice, OutOfRange, Problem, enforce_limit, listing, quoted
from ..formula.linear import LinearReader
from ..numerics.covariance import standard_errors
from ..numerics.rank import independent_columns
from ..numerics.solution import coordinates, estimable
from ..numerics.student import Alternative, t_test
from ..numerics.summary import f_tail
from ..numerics.triangle import lengths, upper_factor
from ..numerics.wald import restrict, wald_statistic
from .model import Model, require_least_squares
from .notices import noise_notices, robust_notices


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
    p_value: float | None
    """Under the chosen alternative."""
    conf_low: float | None
    """The lower end of the left side's confidence interval. Null if it is open."""
    conf_high: float | None
    """The upper end of that interval. Null if it is open."""


@dataclass
class JointTest:
    """All the hypotheses at once, against any departure from them."""

    f_statistic: float | None
    """The Wald F under the model's covariance."""
    f_df: list[int]
    """Its numerator and denominator degrees of freedom."""
    p_value: float | None
    """The p-value of F."""
    rss: float
    """The least residual sum of squares under all the hypotheses."""


class Tests(NamedTuple):
    tests: list[HypothesisTest]
    joint: JointTest
    notices: list[Notice]


def check_hypotheses(
    model: Model, texts: Sequence[str], alternative: Alternative, level: float
) -> Tests:
    require_least_squares(model, "/test", "Ask /posterior with `questions` instead.")
    enforce_limit("max_columns", len(texts), "Hypotheses")
    solution, covariance, count = model.solution, model.covariance, len(texts)
    width = model.design.width
    claim(memory=200 * count * (width + count), work=20 * count * (width + count) ** 2)
    reader = LinearReader(model.design.names)
    rows, values = np.zeros((count, width)), np.zeros(count)
    for index, text in enumerate(texts):
        rows[index, solution.design], values[index] = reader.equation(text)
    _check_estimable(model, rows, texts)
    whitened = coordinates(solution, rows) @ solution.transform
    estimates = 0.0 - whitened[:, -1]
    rows[:, -1] = values
    _check_independent(rows, texts)
    errors = standard_errors(solution, covariance, whitened[:, :-1])
    # Subtracting the value before the response's centre is added back keeps the last digits.
    distances = -(coordinates(solution, rows) @ solution.transform[:, -1])
    if solution.is_perfect:
        distances[:] = np.nan
    tests = []
    figures = np.array([values, estimates, errors, distances]).T.tolist()
    for text, (value, estimate, error, distance) in zip(texts, figures, strict=True):
        tests.append(
            HypothesisTest(
                text, value, *t_test(estimate, error, distance, covariance.df, level, alternative)
            )
        )
    restriction = restrict(solution, rows)
    statistic = wald_statistic(solution, covariance, restriction) / count
    rss = solution.rss + float(restriction.gaps @ restriction.gaps)
    if not np.isfinite([rss, *estimates]).all() or np.isinf([statistic, *errors]).any():
        raise OutOfRange("The hypotheses' numbers")
    return Tests(
        tests,
        JointTest(statistic, [count, covariance.df], f_tail(statistic, count, covariance.df), rss),
        noise_notices(model) + robust_notices(model, bool(np.isnan([statistic, *errors]).any())),
    )


def _check_estimable(model: Model, rows: Floats, texts: Sequence[str]) -> None:
    if not (known := estimable(model.solution, rows)).all():
        detail = (
            f"The fit cannot estimate {quoted(texts[int(known.argmin())])}: the data do not tell"
        )
        raise Problem(
            "not_estimable", f"{detail} its terms apart from {listing(model.aliased_names)}."
        )


def _check_independent(rows: Floats, texts: Sequence[str]) -> None:
    index = _first_dependent(rows[:, :-1])
    if index is None:
        return
    if _first_dependent(rows[: index + 1]) is None:
        raise Problem(
            "contradictory_hypotheses",
            f"{quoted(texts[index])} contradicts the hypotheses before it.",
        )
    detail = (
        f"{quoted(texts[index])} is redundant: it follows from the hypotheses before it. Remove it."
    )
    raise Problem("redundant_hypothesis", detail)


def _first_dependent(rows: Floats) -> int | None:
    used = rows[:, rows.any(axis=0)]
    columns = (used / np.abs(used).max(axis=0)).T
    kept = independent_columns(
        upper_factor(columns.copy("F")), 1e-13 * lengths(columns), len(columns)
    )
    return next(
        (index for index in range(len(rows)) if index >= len(kept) or kept[index] != index), None
    )
