"""Two-stage least squares, read from one triangle of `[1 W X Z y]`.

W holds the exogenous columns, X the instrumented ones and Z the instruments. Every regression of
the method is among linear combinations of those columns, so none needs the rows again.

The first stage projects X on `[W Z]`, which gives P. The second regresses y on `[W P]`, which gives
the coefficients b of X, but the wrong residuals. So its response is then changed to y - (X - P) b.
That leaves every coefficient as it was, and makes the residuals the structural ones. The result
is an ordinary `Solution`, to which every test and covariance of least squares applies.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from ..arrays import Floats, identity
from .covariance import Covariance, rounding_floor
from .diagnostics import ChiSquaredTest
from .distributions import Estimates, FTest, critical_value, ratio_interval
from .rank import column_rounding
from .solution import Solution, solve
from .triangle import Triangle, norms, qr_triangle
from .wald import Restriction, f_test


class Regression(NamedTuple):
    """Least squares among some combinations of the columns of `[1 W X Z y]`."""

    combinations: Floats
    """`(wide, width)`: takes a centred row of all the columns to one of this regression."""
    triangle: Triangle
    solution: Solution


class AllColumns(NamedTuple):
    """The rows of `[1 W X Z y]`, reduced. Any absorbed effects have been swept out."""

    triangle: Triangle
    intercept: bool
    absorbed_rank: int

    @classmethod
    def of(cls, triangle: Triangle, *, intercept: bool, absorbed_rank: int) -> "AllColumns":
        triangle = triangle._replace(rounding=column_rounding(triangle, norms(triangle.r[1:])))
        if not intercept:  # A shift would change the model, so it is undone.
            r = triangle.r.copy()
            r[0] += r[0, 0] * triangle.centre
            triangle = triangle._replace(r=r, centre=np.zeros_like(triangle.centre))
        return cls(triangle, intercept, absorbed_rank)

    def regress(
        self,
        columns: list[int],
        combinations: Floats | None = None,
        kept: Sequence[int] | None = None,
    ) -> Regression:
        """The last of `columns` on the others, or the same for `combinations` in their place."""
        r, centre, rounding = self.triangle.r, self.triangle.centre, self.triangle.rounding
        assert rounding is not None
        if combinations is None:
            combinations = identity(len(r))[:, columns]
        triangle = Triangle(
            r=qr_triangle(r @ combinations),
            centre=centre[columns],
            n=self.triangle.n,
            rounding=np.maximum(rounding[columns], rounding @ np.abs(combinations)),
        )
        solution = solve(triangle, self.intercept, kept)
        absorbed_rank = min(self.absorbed_rank, triangle.n - solution.rank)
        return Regression(combinations, triangle, solution._replace(absorbed_rank=absorbed_rank))

    def with_response(self, predictors: list[int], response: Floats) -> Regression:
        """The regression of a combination of all the columns, `(wide,)`, on some of them."""
        combinations = np.column_stack([identity(len(response))[:, predictors], response])
        return self.regress([*predictors, -1], combinations)


def second_stage(
    rows: AllColumns, columns: list[int], ordinary: Regression, first_stages: dict[int, Regression]
) -> Regression | None:
    """None if the instruments do not identify every coefficient that `ordinary` estimates.

    `ordinary` is the regression among the model's `columns`. `first_stages` is by column of X.
    """
    projected = ordinary.combinations.copy()
    for column, stage in first_stages.items():
        projected[:, column] -= residual_of(stage)
    if rows.regress(columns, projected).solution.rank < ordinary.solution.rank:
        return None
    kept = ordinary.solution.kept
    to_residual = rows.regress(columns, projected, kept).solution.transform[:, -1]
    projected[:, -1] += (ordinary.combinations - projected) @ to_residual
    return rows.regress(columns, projected, kept)


def residual_of(regression: Regression) -> Floats:
    """`(wide,)`: the combination of all the columns that is this regression's residual."""
    return np.asarray(regression.combinations @ regression.solution.transform[:, -1])


def first_stage_test(solution: Solution, covariance: Covariance, n_instruments: int) -> FTest:
    """The test of the instruments, which come last, so that they span the last whitened columns."""
    added = slice(solution.rank - n_instruments, None)
    directions, gaps = identity(solution.rank)[added], solution.projections[added, -1]
    if covariance.root is not None:
        # x:g is zero outside its level, so there an instrument has neither a slope nor a robust
        # error. Such a direction says nothing, and would make the covariance singular.
        _, errors, axes = np.linalg.svd(covariance.root[:, added], full_matrices=False)
        floor = rounding_floor(solution)
        is_void = np.maximum(errors, np.abs(axes @ gaps) / math.sqrt(solution.n)) < floor
        if is_void.any():
            directions, gaps = axes[~is_void] @ directions, axes[~is_void] @ gaps
    return f_test(solution, covariance, Restriction(directions, gaps))


def apart_from_others(ordinary: Regression, second: Regression, column: int) -> Floats:
    """`(wide,)`: a column of X, less its own two-stage fit on the model's other columns."""
    inverse = second.solution.transform[:, :-1]
    row = inverse[column] / math.hypot(*inverse[column].tolist())
    multiples = inverse @ row
    return np.asarray(ordinary.combinations @ (multiples / multiples[column]))


def conditional_f(apart: Solution, df: int) -> float:
    """Sanderson and Windmeijer's F, from the regression of `apart_from_others` on `[W Z]`."""
    if apart.is_perfect:
        return math.nan
    return (math.hypot(*apart.projections[:, -1].tolist()) / apart.sigma) ** 2 / df


def sargan(residuals: Solution, df: int) -> ChiSquaredTest:
    """Sargan's test, from the regression of the structural residuals on `[W Z]`: n times its R²."""
    explained = math.hypot(*residuals.projections[:, -1].tolist())
    statistic = residuals.n * (explained / math.hypot(explained, residuals.residual_norm)) ** 2
    return ChiSquaredTest(statistic, df, float(chdtrc(df, statistic)))


def anderson_rubin(estimate: float, errors: Floats, level: float) -> tuple[float, float, float]:
    """The p-value that the coefficient is zero, and the ends of the interval, for one instrument.

    A value β is rejected if the instrument explains y - βx. That is e - (β - b) x, where e is the
    structural residual. So β - b is the ratio of the instrument's slope in e, which is estimated as
    0, to its slope in x, which is scaled to 1. `errors`, `(4, n_candidates)`, has the errors of the
    two slopes, their covariance and their df. Of rival covariances, the most cautious counts.
    """
    in_residual, in_x, covariance, df = errors
    zeros = np.zeros_like(df)
    slopes = Estimates(zeros, in_residual, df), Estimates(zeros + 1, in_x, df)
    low, high = ratio_interval(*slopes, covariance, np.asarray(critical_value(df, level)))
    in_y = np.sqrt(in_residual**2 + 2 * estimate * covariance + (estimate * in_x) ** 2)
    _, p_values = Estimates(zeros + estimate, in_y, df).test()
    return float(p_values.max()), estimate + float(low.min()), estimate + float(high.max())
