"""Inference for a model with instruments, and what is reported of the instruments themselves."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..design.inputs import InputSummary
from ..design.instruments import endogeneity_warnings
from ..errors import Notice, listing, quoted
from ..numerics.diagnostics import ChiSquaredTest
from ..numerics.instruments import anderson_rubin
from ..numerics.summary import Summary
from ..numerics.triangle import Triangle
from .inference import LeastSquaresInference

_WEAK_F = 10
"""Staiger and Stock's rule: below this first-stage F, an instrument is weak."""

SlopeErrors = tuple[float | None, float | None, float | None, float | None]
"""The four `errors` that `anderson_rubin` takes. A model string reads NaN back as None."""


@dataclass
class FirstStage:
    """The test that the instruments explain nothing of one column, under the fit's covariance."""

    term: str
    """The instrumented column."""
    f_statistic: float | None
    """Below 10, the instruments are weak."""
    f_df: list[int | float | None]
    """Its numerator and denominator degrees of freedom."""
    p_value: float | None
    """The p-value of F."""
    conditional_f: float | None = None
    """With several such columns: Sanderson and Windmeijer's classical F, given the others."""


@dataclass
class AndersonRubin:
    """A test and an interval for the instrumented coefficient, which hold for a weak instrument."""

    p_value: float | None
    """The two-sided p-value that the coefficient is zero."""
    conf_low: float | None
    """The lower end of its confidence interval. Null if that is unbounded."""
    conf_high: float | None
    """The upper end of that interval."""


@dataclass
class Instruments:
    """How far the instruments can be relied on."""

    first_stage: list[FirstStage]
    """One entry for each instrumented column that is not aliased."""
    anderson_rubin: AndersonRubin | None
    """Null unless there is just one instrument."""
    sargan: ChiSquaredTest | None
    """Tests that the instruments agree. Null without a spare one, or under a robust covariance."""


@dataclass
class InstrumentTests:
    """What the rows showed of the instruments. A model string keeps these fields by their names."""

    first_stage: list[FirstStage]
    sargan: ChiSquaredTest | None
    slope_errors: list[SlopeErrors]
    """Under each candidate covariance. Empty unless there is just one instrument."""
    aliased: list[str]
    """The instruments that add nothing to the columns before them."""


@dataclass(eq=False)
class InstrumentedInference(LeastSquaresInference):
    """Least squares on the projected predictors, with the structural residuals."""

    projected: Triangle
    """The triangle that `solution` solves. The model's own is of the predictors as they are."""
    tests: InstrumentTests

    def summary(
        self, triangle: Triangle, n_dropped: int, quantiles: list[float] | None, level: float
    ) -> Summary:
        """R² is that of the structural residuals, and may be negative. There is no likelihood."""
        summary = super().summary(self.projected, n_dropped, quantiles, level)
        solution = self.solution
        n_baseline = int(solution.spans_constant)
        # Without an intercept, the triangle is not centred.
        total_norm = math.hypot(*triangle.r[n_baseline:, -1].tolist())
        unexplained = math.nan
        if total_norm and not solution.is_constant:
            unexplained = (solution.residual_norm / total_norm) ** 2
        df_ratio = (solution.n - n_baseline) / (solution.residual_df or math.nan)
        return replace(
            summary,
            r_squared=1 - unexplained,
            adj_r_squared=1 - unexplained * df_ratio,
            log_likelihood=None,
            aic=None,
            bic=None,
        )

    def instruments(self, level: float, notices: list[Notice]) -> Instruments:
        """Adds to `notices` the reason for anything that is null."""
        tests, interval = self.tests, None
        if np.isnan(np.array([stage.f_statistic for stage in tests.first_stage], float)).any():
            message = (
                "A first stage's F is null: the instruments fit that column exactly, or the"
                " covariance cannot test them all, as when they outnumber the clusters."
            )
            notices.append(Notice("undefined_diagnostic", message))
        if tests.slope_errors:
            estimate = -self.solution.loadings.item(self.solution.kept[-1], -1)
            errors = np.array(tests.slope_errors, float).T
            p_value, low, high = anderson_rubin(estimate, errors, level)
            if math.isnan(low) and not math.isnan(p_value):
                message = "The instrument may have no effect, so Anderson and Rubin's interval is"
                notices.append(Notice("unbounded", f"{message} unbounded."))
            interval = AndersonRubin(p_value, low, high)
        return Instruments(tests.first_stage, interval, tests.sargan)

    def aliasing_warnings(self, inputs: InputSummary) -> list[Notice]:
        notices = super().aliasing_warnings(inputs) + endogeneity_warnings(self.design.terms)
        if self.tests.aliased:
            message = "These instruments are left out, because earlier columns or absorbed effects"
            notices.append(
                Notice("aliased", f"{message} determine them: {listing(self.tests.aliased)}.")
            )
        return notices

    def warnings(self, *, has_null_error: bool) -> list[Notice]:
        return self._weak_instruments() + super().warnings(has_null_error=has_null_error)

    def _weak_instruments(self) -> list[Notice]:
        remedy = "Use `anderson_rubin` in the fit's `instruments`, which holds anyway."
        if not self.tests.slope_errors:
            remedy = "With one instrument alone, `anderson_rubin` would hold anyway."
        for stage in self.tests.first_stage:
            for name, f in (("an F", stage.f_statistic), ("a conditional F", stage.conditional_f)):
                if f is not None and f < _WEAK_F:
                    message = (
                        f"The first stage of {quoted(stage.term)} has {name} of {f:.3g}, below"
                        f" {_WEAK_F}, so estimates may be biased and intervals too short. {remedy}"
                    )
                    return [Notice("weak_instruments", message)]
        return []
