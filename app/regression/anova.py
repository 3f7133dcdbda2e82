"""What a term adds to a model: its sum of squares, and the test that it is zero."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.arrays import Floats
from app.budget import claim
from app.regression.covariance import Covariance
from app.regression.solution import Solution, solve
from app.regression.triangle import Triangle, select_columns
from app.regression.wald import Restriction, restrict, wald_statistic


class Contribution(NamedTuple):
    df: int
    sum_sq: float
    chi_squared: float


def sequential(triangle: Triangle, solution: Solution, places: range) -> tuple[int, float]:
    """Degrees of freedom and sum of squares of the columns at `places`, after all before them."""
    first, last = np.searchsorted(solution.kept, [places.start, places.stop])
    effects = _effects(triangle, solution)[first:last]
    return len(effects), float(effects @ effects)


def after_others(
    triangle: Triangle,
    solution: Solution,
    covariance: Covariance,
    places: range,
    relatives: Sequence[int],
) -> Contribution:
    """Type II: the columns at `places`, after all others but those of terms that contain them."""
    if solution.aliased:
        return _by_refitting(triangle, solution, covariance, places, relatives)
    count = len(relatives) + len(places)
    claim(work=10 * count * len(triangle.centre) * (count + len(triangle.centre)))
    rows = np.zeros((count, len(triangle.centre)))
    rows[range(count), [*relatives, *places]] = 1
    directions, gaps = both = restrict(solution, rows)
    own = gaps[len(relatives) :]
    if covariance.factor is None:
        chi_squared = wald_statistic(
            solution, covariance, Restriction(directions[len(relatives) :], own)
        )
    else:
        # As in car::Anova, the part of the hypothesis that is uncorrelated with its relatives.
        chi_squared = wald_statistic(solution, covariance, both)
        if relatives:
            theirs = Restriction(directions[: len(relatives)], gaps[: len(relatives)])
            chi_squared = max(chi_squared - wald_statistic(solution, covariance, theirs), 0)
    return Contribution(len(places), float(own @ own), chi_squared)


def classical(solution: Solution, covariance: Covariance, df: int, sum_sq: float) -> Contribution:
    """A comparison of two fits, which has a test only under the classical covariance."""
    testable = df and covariance.factor is None and not solution.is_perfect
    return Contribution(
        df, sum_sq, (math.sqrt(sum_sq) / solution.sigma) ** 2 if testable else math.nan
    )


def _by_refitting(
    triangle: Triangle,
    solution: Solution,
    covariance: Covariance,
    places: range,
    relatives: Sequence[int],
) -> Contribution:
    """Leaving a term out may free a column that was aliased, so rank is judged afresh."""
    width = len(triangle.centre)
    claim(work=4 * width**3)
    others = sorted(set(range(width - 1)) - {*places, *relatives})
    smaller = select_columns(triangle, [*others, *places, width - 1])
    own = range(len(others), len(others) + len(places))
    return classical(
        solution, covariance, *sequential(smaller, solve(smaller, solution.intercept), own)
    )


def _effects(triangle: Triangle, solution: Solution) -> Floats:
    """The response in whitened coordinates. An intercept takes up its mean."""
    effects = solution.projections[:, -1]
    return (
        effects
        if solution.intercept
        else effects + triangle.centre[-1] * solution.projections[:, 0]
    )
