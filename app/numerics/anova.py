"""What a term adds to a model: its sum of squares, and the test that it is zero."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..budget import checkpoint, claim
from .covariance import Covariance
from .solution import Solution, solve
from .triangle import Triangle, select_columns
from .wald import Restriction, restrict, wald_statistic

_TERM_WORK = 3e6


class Contribution(NamedTuple):
    df: int
    sum_sq: float
    chi_squared: float


def after_earlier(
    triangle: Triangle, solution: Solution, covariance: Covariance, places: range
) -> Contribution:
    """Type I: the columns at `places`, after all before them. Its test is the classical one."""
    first, last = np.searchsorted(solution.kept, [places.start, places.stop])
    return _classical(solution, covariance, _effects(triangle, solution)[first:last])


def after_others(
    triangle: Triangle,
    solution: Solution,
    covariance: Covariance,
    terms: Sequence[tuple[range, Sequence[int]]],
) -> list[Contribution]:
    """Type II: each term's columns, after all others but those of the terms that contain it."""
    width = len(triangle.centre)
    if solution.aliased:
        claim(work=len(terms) * (_TERM_WORK + 5 * width**3))
        return [_by_refitting(triangle, solution, covariance, *term) for term in terms]
    counts = [len(places) + len(relatives) for places, relatives in terms]
    claim(work=sum(_TERM_WORK + 10 * count * width * (count + width) for count in counts))
    return [_by_restricting(solution, covariance, *term) for term in terms]


def _by_restricting(
    solution: Solution, covariance: Covariance, places: range, relatives: Sequence[int]
) -> Contribution:
    checkpoint()
    count = len(relatives) + len(places)
    rows = np.zeros((count, len(solution.centre)))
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


def _classical(solution: Solution, covariance: Covariance, effects: Floats) -> Contribution:
    """A comparison of two fits, which has a test only under the classical covariance."""
    testable = len(effects) and covariance.factor is None and not solution.is_perfect
    chi_squared = float(np.square(effects / solution.sigma).sum()) if testable else math.nan
    return Contribution(len(effects), float(effects @ effects), chi_squared)


def _by_refitting(
    triangle: Triangle,
    solution: Solution,
    covariance: Covariance,
    places: range,
    relatives: Sequence[int],
) -> Contribution:
    """Leaving a term out may free a column that was aliased, so rank is judged afresh."""
    width = len(triangle.centre)
    checkpoint()
    others = sorted(set(range(width - 1)) - {*places, *relatives})
    smaller = select_columns(triangle, [*others, *places, width - 1])
    refit = solve(smaller, solution.intercept)
    first = np.searchsorted(refit.kept, len(others))
    return _classical(solution, covariance, _effects(smaller, refit)[first:])


def _effects(triangle: Triangle, solution: Solution) -> Floats:
    """The response in whitened coordinates. An intercept takes up its mean."""
    effects = solution.projections[:, -1]
    return (
        effects
        if solution.intercept
        else effects + triangle.centre[-1] * solution.projections[:, 0]
    )
