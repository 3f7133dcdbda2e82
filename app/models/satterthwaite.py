"""Inference for the fixed effects of a mixed model, as lmerTest makes it.

The estimates and their errors are those of generalised least squares at the fitted variances.
Satterthwaite's df then allow for the uncertainty of those variances.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Floats
from ..design.design import Design
from ..design.frame import HeldRows
from ..design.inputs import InputSummary
from ..errors import Notice
from ..numerics import diagnostics
from ..numerics.distributions import Estimates, FTest
from ..numerics.mixed.estimates import FixedEffects, corrected, f_test, satterthwaite
from ..numerics.solution import Solution, coordinates
from ..numerics.summary import Summary, VarianceMethod
from ..numerics.triangle import Triangle
from ..numerics.wald import Restriction, nested_restrictions, overall_restriction
from .inference import LeastSquaresInference
from .parts import PredictedMean, SamplingInference, TrueParameters


@dataclass(eq=False)
class SatterthwaiteInference(SamplingInference):
    design: Design
    ordinary: Solution
    """Ordinary least squares on the fixed terms. It settles the rank, and `fixed` corrects it."""
    fixed: FixedEffects
    method: VarianceMethod
    log_likelihood: float

    def __post_init__(self) -> None:
        self.solution = corrected(self.ordinary, self.fixed)
        self._gls = LeastSquaresInference.classical(self.design, self.solution)
        """Generalised least squares, which takes the fitted variances as known."""

    @property
    def coefficients(self) -> Floats:
        return self._gls.coefficients

    @property
    def rss(self) -> float:
        """The residual sum of squares, with the penalty on the random effects."""
        return self.fixed.sigma**2 * self.fixed.df

    @property
    def common_error_df(self) -> None:
        return None

    def whiten(self, contrasts: Floats) -> Floats:
        """(k, rank): the contrasts, in coordinates where the coefficients' covariance is σ² I."""
        return coordinates(self.solution, contrasts) @ self.solution.transform[:, :-1]

    def estimate(self, contrasts: Floats) -> Estimates:
        estimates = self._gls.estimate(contrasts)
        df = satterthwaite(self.fixed, self.whiten(contrasts))
        return replace(estimates, df=np.where(np.isnan(estimates.value), np.nan, df))

    def predict(self, block: Floats) -> PredictedMean:
        means = self._gls.predict(block)
        df = satterthwaite(self.fixed, self.whiten(block))
        return means._replace(estimates=replace(means.estimates, df=df))

    def nested_tests(self, contrasts: Floats, groups: Sequence[slice]) -> list[FTest]:
        return self._tests(contrasts, groups, sequentially=True)

    def joint_test(self, contrasts: Floats) -> FTest:
        return self._tests(contrasts, [slice(0, len(contrasts))], sequentially=False)[0]

    def _tests(
        self, contrasts: Floats, groups: Sequence[slice], *, sequentially: bool
    ) -> list[FTest]:
        """Satterthwaite's df depend on how a hypothesis is written, so `f_test` gets its rows.

        Taken `sequentially`, as in lmerTest's ANOVA, each row counts only for what it adds to the
        rows before it.
        """
        whitened = coordinates(self.ordinary, contrasts) @ self.ordinary.transform[:, :-1]
        restrictions = nested_restrictions(self.ordinary, contrasts, groups)
        tests = []
        for group, restriction in zip(groups, restrictions, strict=True):
            # These are the contrasts as combinations of the restriction's directions.
            rows = whitened[group] @ restriction.directions.T
            if sequentially:
                rows = np.diag(rows.diagonal())
            all_are_estimable = len(restriction.gaps) == len(whitened[group])
            tests.append(f_test(self.fixed, restriction, rows if all_are_estimable else None))
        return tests

    def restriction_test(self, restriction: Restriction) -> FTest:
        return f_test(self.fixed, restriction)

    def covariance_matrix(self) -> Floats:
        return self._gls.covariance_matrix()

    def collinearity(self, triangle: Triangle) -> tuple[Floats, float]:
        return diagnostics.collinearity(triangle, self.ordinary)

    def summary(
        self, triangle: Triangle, n_dropped: int, quantiles: list[float] | None, level: float
    ) -> Summary:
        ordinary = LeastSquaresInference.classical(self.design, self.ordinary)
        test = self.restriction_test(overall_restriction(self.ordinary, triangle.centre.item(-1)))
        return replace(
            ordinary.summary(triangle, n_dropped, quantiles, level),
            sigma=self.fixed.sigma,
            rss=self.rss,
            f_statistic=test.statistic,
            f_df=[test.df, test.df_denominator] if test.df else None,
            f_p_value=test.p_value,
            log_likelihood=self.log_likelihood,
            method=self.method,
        )

    def draw(
        self, rows: HeldRows, count: int, random: np.random.Generator, sigma: float | None
    ) -> TrueParameters:
        return self._gls.draw(rows, count, random, sigma)

    def aliasing_warnings(self, inputs: InputSummary) -> list[Notice]:
        return self._gls.aliasing_warnings(inputs)

    def warnings(self, *, has_null_error: bool) -> list[Notice]:
        return []
