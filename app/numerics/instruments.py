"""Two-stage least squares, read from one triangle of the wide block `[1 W X Z y]`.

W holds the exogenous columns, X the instrumented ones and Z the instruments. Every regression of
the method is among linear combinations of those columns, so none needs the rows again.

The first stage projects X on `[W Z]`, which gives P. The second regresses y on `[W P]`, which gives
the coefficients b of X, but the wrong residuals. So its response is then changed to y - (X - P) b.
That leaves every coefficient as it was, and makes the residuals the structural ones, y - Wa - Xb.
The result is an ordinary `Solution`, to which every test and covariance of least squares applies.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, identity
from ..errors import Problem, counted
from .covariance import Covariance, rounding_floor
from .diagnostics import ChiSquaredTest, chi_squared_test
from .distributions import Estimates, FTest, critical_value, ratio_interval
from .rank import column_rounding
from .solution import Solution, checked, solve
from .triangle import Triangle, norms, qr_triangle
from .wald import Restriction, f_test

_MOST_MAGNIFICATION = 1e9
"""If whitening magnifies the columns' rounding by more, fewer than about six digits are left."""


class Regression(NamedTuple):
    """Least squares among some combinations of the wide block's columns."""

    combinations: Floats
    """`(wide_width, width)`: takes a centred row of the wide block to a row of this regression."""
    triangle: Triangle
    solution: Solution

    @property
    def residual(self) -> Floats:
        """`(wide_width,)`: the combination that is its residual."""
        return np.asarray(self.combinations @ self.solution.transform[:, -1])


class TwoStages:
    """The regressions of one fit. A column is known by its index in the wide block."""

    def __init__(
        self, triangle: Triangle, instrumented: range, *, intercept: bool, absorbed_rank: int
    ) -> None:
        """`triangle` is of the wide block, with any absorbed effects swept out."""
        self._intercept, self._absorbed_rank, self._n = intercept, absorbed_rank, triangle.n
        self._rounding = column_rounding(triangle, norms(triangle.r[1:]))
        # Without an intercept, centring would change the model, so it is undone.
        self.centre = triangle.centre if intercept else np.zeros_like(triangle.centre)
        self._r = triangle.r.copy()
        self._r[0] += self._r[0, 0] * (triangle.centre - self.centre)

        response = len(self.centre) - 1
        self.model_columns = [*range(instrumented.stop), response]
        self.ordinary = self._regress(self.model_columns)
        """The model as least squares would fit it, with no instruments."""
        _require_digits(self.ordinary)

        w_and_z = [*range(instrumented.start), *range(instrumented.stop, response)]
        reduced_form = self._regress([*w_and_z, response])
        _require_digits(reduced_form)
        if not reduced_form.solution.residual_df:
            detail = f"With only {counted(triangle.n, 'row')}, the first stage fits any column"
            raise Problem("too_few_rows", f"{detail} exactly. Add rows, or remove instruments.")
        kept_w_and_z = [w_and_z[index] for index in reduced_form.solution.kept]
        self._first_stage_columns = sorted({0, *kept_w_and_z})
        """The constant, and the columns of `[W Z]` that are not aliased."""
        self.instruments = [
            column for column in self._first_stage_columns if column >= instrumented.stop
        ]

        first = {
            column: self._regress([*self._first_stage_columns, column]) for column in instrumented
        }
        self.second = self._second_stage(first)
        kept = self.second.solution.kept
        self.first = {column: first[column] for column in first if column in kept}
        """The first stage of each instrumented column that is not aliased."""

    def _second_stage(self, first: dict[int, Regression]) -> Regression:
        projected, kept = self.ordinary.combinations.copy(), self.ordinary.solution.kept
        for column, stage in first.items():
            projected[:, column] -= stage.residual
        if self._regress(self.model_columns, projected).solution.rank < len(kept):
            raise Problem(
                "too_few_instruments",
                "The instruments do not identify every instrumented term: the exogenous terms, any"
                " absorbed effects and the other instruments leave one of them nothing to explain.",
            )
        # This fit has the right coefficients. They turn its response y into y - (X - P) b.
        naive = self._regress(self.model_columns, projected, kept).solution
        projected[:, -1] += (self.ordinary.combinations - projected) @ naive.transform[:, -1]
        return self._regress(self.model_columns, projected, kept)

    def regress_on_w_and_z(self, response: Floats) -> Regression:
        """The regression on `[W Z]` of any combination, `(wide_width,)`."""
        combinations = np.column_stack(
            [identity(len(response))[:, self._first_stage_columns], response]
        )
        # The response is no one column, so it takes the centre, 0, and rounding of the constant.
        return self._regress([*self._first_stage_columns, 0], combinations)

    def _regress(
        self,
        columns: list[int],
        combinations: Floats | None = None,
        kept: Sequence[int] | None = None,
    ) -> Regression:
        """The last of `columns` on the others. Any `combinations` stand in for the columns."""
        if combinations is None:
            combinations = identity(len(self._r))[:, columns]
        triangle = Triangle(
            r=qr_triangle(self._r @ combinations),
            centre=self.centre[columns],
            n=self._n,
            rounding=np.maximum(self._rounding[columns], self._rounding @ np.abs(combinations)),
        )
        solution = checked(solve(triangle, self._intercept, kept))
        absorbed_rank = min(self._absorbed_rank, self._n - solution.rank)
        return Regression(combinations, triangle, solution._replace(absorbed_rank=absorbed_rank))

    @property
    def n_overidentifying(self) -> int:
        """The number of overidentifying restrictions: instruments less instrumented columns."""
        return len(self.instruments) - len(self.first)

    def first_stage_test(self, column: int, covariance: Covariance) -> FTest:
        """The test of the instruments. They come last, so they span the last whitened columns."""
        solution = self.first[column].solution
        last = slice(solution.rank - len(self.instruments), None)
        directions, gaps = identity(solution.rank)[last], solution.projections[last, -1]
        if covariance.root is not None:
            # x:g is zero outside its level, so there an instrument has neither a slope nor a robust
            # error. Such a direction says nothing, and would make the covariance singular.
            _, errors, axes = np.linalg.svd(covariance.root[:, last], full_matrices=False)
            slopes = np.abs(axes @ gaps) / math.sqrt(solution.n)
            is_empty = np.maximum(errors, slopes) < rounding_floor(solution)
            if is_empty.any():
                directions, gaps = axes[~is_empty] @ directions, axes[~is_empty] @ gaps
        return f_test(solution, covariance, Restriction(directions, gaps))

    def conditional_f(self, column: int) -> float:
        """Sanderson and Windmeijer's F: the test of `[W Z]` on what other columns leave of this.

        What they leave is the residual of its own two-stage fit on the model's other columns. Up to
        a scale, the weights of that residual are its column of the second stage's (P'P)^-1.
        """
        root = self.second.solution.transform[:, :-1]
        weights = root @ (root[column] / math.hypot(*root[column].tolist()))
        fit = self.regress_on_w_and_z(self.ordinary.combinations @ weights).solution
        if fit.is_perfect:
            return math.nan
        return (_explained_norm(fit) / fit.sigma) ** 2 / (self.n_overidentifying + 1)

    def sargan(self) -> ChiSquaredTest:
        """n times the share of the structural residuals' sum of squares that `[W Z]` explains."""
        explained_norm = _explained_norm(self.regress_on_w_and_z(self.second.residual).solution)
        statistic = self._n * (explained_norm / self.second.solution.residual_norm) ** 2
        return chi_squared_test(statistic, self.n_overidentifying)


def _explained_norm(solution: Solution) -> float:
    return math.hypot(*solution.projections[:, -1].tolist())


def _require_digits(regression: Regression) -> None:
    """Refuses an ill-conditioned regression.

    A plain fit would read the rows again in extended precision, which two stages do not.
    """
    column_norms = norms(regression.triangle.r)[:, None]
    magnification = norms(regression.solution.transform[:, :-1] * column_norms)
    if magnification.max(initial=0) > _MOST_MAGNIFICATION:
        raise Problem(
            "ill_conditioned",
            "Some terms or instruments are so nearly collinear that two stages might keep fewer"
            " than six digits. For powers of a year or a time, write poly(t, 4), or center(t).",
        )


def anderson_rubin(estimate: float, errors: Floats, level: float) -> tuple[float, float, float]:
    """The p-value that the coefficient is zero, and the ends of the interval, for one instrument.

    A value β is rejected if the instrument explains y - βx. That is e - (β - b) x, where e is the
    structural residual. So β - b is the ratio of the instrument's slope in e, which is estimated as
    0, to its slope in x, which is scaled to 1. `errors`, `(4, n_candidates)`, has the errors of the
    two slopes, their covariance and their df. Of rival covariances, the most cautious counts.
    """
    error_in_e, error_in_x, covariance, df = errors
    zeros = np.zeros_like(df)
    slopes = Estimates(zeros, error_in_e, df), Estimates(zeros + 1, error_in_x, df)
    low, high = ratio_interval(*slopes, covariance, np.asarray(critical_value(df, level)))
    error_in_y = np.sqrt(error_in_e**2 + 2 * estimate * covariance + (estimate * error_in_x) ** 2)
    _, p_values = Estimates(zeros + estimate, error_in_y, df).test()
    return float(p_values.max()), estimate + float(low.min()), estimate + float(high.max())
