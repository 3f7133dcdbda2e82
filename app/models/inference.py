"""Inference for least squares, under the classical covariance or a robust one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats
from ..design.blocks import over_blocks
from ..design.design import Design
from ..design.frame import HeldRows, ModelFrame
from ..design.inputs import InputSummary
from ..errors import Notice, OutOfRange, Problem, listing, quoted
from ..formula.syntax import label
from ..numerics import diagnostics
from ..numerics.covariance import Covariance, covariance_matrix, standard_errors, widest
from ..numerics.distributions import Estimates, FTest
from ..numerics.solution import Solution, coordinates, estimable, residuals
from ..numerics.summary import Summary, summarise
from ..numerics.triangle import Triangle, norms
from ..numerics.wald import AMPLE_DF, f_test, nested_restrictions
from .parts import PredictedMean, Remark, Remarks, SamplingInference, TrueParameters

FEW_CLUSTERS = 20
"""With fewer clusters than this, CR1's standard errors tend to be too small."""

APPROXIMATE_DF = Notice(
    "approximate_df",
    "A model string keeps no cluster, so these degrees of freedom may be too low, and the answer"
    " too cautious. For exact ones, send the rows in place of `model` to /test or /means.",
)

_MOST_DF_WORK_PER_ROW = 50_000
"""The multiply-adds that a predicted row may take for CR2's exact df. Past it, a bound is used."""
_LEAST_SHARE = 1e-6
"""A column with less than this share in an aliased column is not named as one of its causes."""
_MOST_EXPLAINED = 3
"""How many aliased columns a warning explains."""
_MOST_COLUMNS_NAMED, _MOST_CAUSES_NAMED = 50, 6
"""How many columns a warning lists as aliased or untested, and as the causes of one."""


@dataclass(eq=False)
class LeastSquaresInference(SamplingInference):
    design: Design
    solution: Solution
    covariance: Covariance

    @classmethod
    def classical(cls, design: Design, solution: Solution) -> "LeastSquaresInference":
        return cls(design, solution, Covariance("classical", solution.residual_df))

    @property
    def coefficients(self) -> Floats:
        coefficients = self.solution.coefficients
        if self.solution.aliased:
            coefficients[self.solution.aliased_coefficients] = np.nan
        return coefficients

    @property
    def aliased_names(self) -> list[str]:
        return [self.design.names[index] for index in self.solution.aliased_coefficients]

    @property
    def common_error_df(self) -> int:
        return self.solution.residual_df

    @property
    def robust_kind(self) -> str | None:
        return None if self.covariance.kind == "classical" else self.covariance.kind

    def estimate(self, contrasts: Floats) -> Estimates:
        return self._estimate(contrasts, self.covariance)

    def _estimate(self, contrasts: Floats, covariance: Covariance) -> Estimates:
        solution = self.solution
        transformed = solution.transform.T.dot(coordinates(solution, contrasts).T).T
        whitened = transformed[:, :-1]
        # The last coordinate is the contrast's residual as a row, which is minus its value.
        # Subtracting that from 0 avoids a -0.0.
        values = 0.0 - transformed[:, -1]
        df: Floats | float
        if covariance.rivals:
            errors, df = self._widest(whitened, covariance.candidates)
        else:
            errors, df = self._errors_and_df(whitened, covariance)
        if solution.aliased:
            # A NaN from overflow would be mistaken for a contrast that is not estimable.
            if np.isnan(values).any():
                raise OutOfRange("The estimates")
            is_undetermined = ~estimable(solution, contrasts)
            values[is_undetermined] = errors[is_undetermined] = np.nan
            if isinstance(df, np.ndarray):
                df[is_undetermined] = np.nan
        return Estimates(values, errors, df, is_testable=not solution.is_perfect)

    def _errors_and_df(
        self, whitened: Floats, covariance: Covariance
    ) -> tuple[Floats, Floats | float]:
        errors = standard_errors(self.solution, covariance, whitened)
        if covariance.cluster_df is None:
            return errors, covariance.df
        df, has_error = np.full(len(errors), np.nan), errors > 0
        if has_error.any():
            directions = whitened[has_error] / norms(whitened[has_error], 1)[:, None]
            df[has_error] = covariance.cluster_df.t_test_df(directions)
        return errors, df

    def _widest(self, whitened: Floats, candidates: Sequence[Covariance]) -> tuple[Floats, Floats]:
        """Each contrast's error and df under the candidate that gives it the widest interval."""
        errors, df = np.empty((2, len(candidates), len(whitened)))
        for index, candidate in enumerate(candidates):
            errors[index], df[index] = self._errors_and_df(whitened, candidate)
        chosen = widest(candidates, errors, df), np.arange(len(whitened))
        return errors[chosen], df[chosen]

    def nested_tests(self, contrasts: Floats, groups: Sequence[slice]) -> list[FTest]:
        restrictions = nested_restrictions(self.solution, contrasts, groups)
        return [f_test(self.solution, self.covariance, restriction) for restriction in restrictions]

    def joint_test(self, contrasts: Floats) -> FTest:
        return self.nested_tests(contrasts, [slice(0, len(contrasts))])[0]

    def covariance_matrix(self) -> Floats:
        whitened = self.solution.loadings[self.solution.coefficient_columns, :-1]
        matrix = covariance_matrix(self.solution, self.covariance, whitened)
        errors = self.estimate(self.design.contrasts()).std_error
        if self.covariance.rivals:
            # The correlations are the first candidate's, and the variances are the table's.
            scale = errors / np.sqrt(matrix.diagonal())
            matrix *= np.outer(scale, scale)
        lacks_error = np.isnan(errors)
        matrix[lacks_error] = matrix[:, lacks_error] = np.nan
        return matrix

    def summary(
        self, triangle: Triangle, n_dropped: int, quantiles: list[float] | None, level: float
    ) -> Summary:
        return summarise(triangle, self.solution, self.covariance, n_dropped, quantiles, level)

    def collinearity(self, triangle: Triangle) -> tuple[Floats, float]:
        return diagnostics.collinearity(triangle, self.solution)

    def predict(self, block: Floats) -> PredictedMean:
        covariance = self.covariance
        cluster_df = covariance.cluster_df
        if cluster_df is not None and cluster_df.t_test_work > _MOST_DF_WORK_PER_ROW:
            covariance = covariance._replace(cluster_df=cluster_df.without_batches())
        means = self._estimate(block, covariance)
        if not self.solution.aliased:
            return PredictedMean(means, {})
        return PredictedMean(means, {self.not_estimable: int(np.isnan(means.value).sum())})

    @property
    def not_estimable(self) -> Remark:
        """The remark on new rows whose means depend on an aliased column."""
        words = f"gave nulls: the fit could not estimate {listing(self.aliased_names)}."
        return Remark("not_estimable", words)

    def remarks_on_noise(self, observations: Estimates) -> Remarks:
        """A robust covariance suggests uneven noise, which a prediction interval cannot follow."""
        if self.covariance.root is None:
            return {}
        words = (
            f"got a prediction interval from one sigma for all rows. {self.covariance.kind} allows"
            " for uneven noise only in the interval for the mean."
        )
        return {Remark("constant_variance_assumed", words): int((observations.std_error > 0).sum())}

    def draw(
        self, rows: HeldRows, count: int, random: np.random.Generator, sigma: float | None
    ) -> TrueParameters:
        if sigma is None:
            sigma = self.solution.sigma
        if math.isnan(sigma):
            detail = "The model has as many coefficients as rows, so it has no sigma. Send `sigma`."
            raise Problem("no_residual_df", detail)
        mean = np.hstack(list(over_blocks(self.design, rows, self._means, with_response=False)))
        return TrueParameters(
            mean=mean, coefficients=self.coefficients, sigma=sigma, each_mean=mean, each_sigma=sigma
        )

    def _means(self, block: Floats, frame: ModelFrame) -> Floats:
        is_estimable = estimable(self.solution, block)
        # With absorbed effects a row's levels matter too, so `AbsorbedEffects` does this check.
        if not is_estimable.all() and not self.design.terms.absorbed:
            row = frame.describe_row(int(is_estimable.argmin()))
            names = listing(self.aliased_names)
            detail = f"The mean of {row} depends on {names}, which the fit could not estimate."
            raise Problem("not_estimable", detail)
        return 0.0 - residuals(self.solution, block)  # A new row's response is 0.

    def aliasing_warnings(self, inputs: InputSummary) -> list[Notice]:
        return aliasing_warnings(self.design, self.solution, inputs)

    def warnings(self, *, has_null_error: bool) -> list[Notice]:
        covariance = self.covariance
        notices = []
        n_clusters = covariance.df + 1  # CR1's df are one less than its clusters.
        if covariance.kind == "CR1" and n_clusters < FEW_CLUSTERS:
            message = f"With only {n_clusters} clusters, standard errors tend to be too small."
            notices.append(Notice("few_clusters", message))
        if any(map(_has_approximate_df, covariance.candidates)):
            notices.append(APPROXIMATE_DF)
        if has_null_error and covariance.root is not None:
            notices.append(_why_null(covariance))
        return notices


def _has_approximate_df(covariance: Covariance) -> bool:
    """Whether some t-test's df may err low, by enough to matter."""
    return covariance.cluster_df is not None and covariance.cluster_df.least_inexact_df < AMPLE_DF


def _why_null(covariance: Covariance) -> Notice:
    """Why a robust standard error or F is null."""
    with_leverage_one = [
        candidate for candidate in covariance.candidates if candidate.leverage_one is not None
    ]
    advice = ""
    if covariance.rivals:
        advice = " The rows are clustered in two ways. If one will do, name it in `cluster`."
    if not with_leverage_one:
        message = (
            f"The {covariance.kind} covariance is singular, or nearly: the residuals say too little"
            " of some combination of the coefficients. What needs it is null."
        )
        return Notice("singular_covariance", message + advice)
    code, cause = "leverage_one", "Part of the fit rests on one cluster alone"
    if covariance.kind not in ("cluster", "CR1"):
        cause = "The fit passes through a row of leverage 1"
    elif with_leverage_one[0].has_rough_leverage and with_leverage_one[0].kind == "cluster":
        code, cause = "few_clusters", "Part of the fit rests on one cluster, or nearly"
    message = f"{cause}, so no residual shows its variance. What rests on that is null."
    return Notice(code, message + advice)


def aliasing_warnings(design: Design, solution: Solution, inputs: InputSummary) -> list[Notice]:
    """Which columns are aliased, why, and which other coefficients lose their tests by it."""
    if not solution.aliased:
        return []
    names = [design.names[index] for index in solution.aliased_coefficients]
    cause = "earlier columns"
    if solution.absorbed_rank:
        cause = "the absorbed effects or earlier columns"
    listed = listing(names, _MOST_COLUMNS_NAMED)
    sentences = [f"Not estimated, because {cause} determine them: {listed}."]
    sentences += _empty_levels(design, inputs)
    for column in solution.aliased[:_MOST_EXPLAINED]:
        sentences.append(_why_aliased(design, solution, column))
    is_untested = ~estimable(solution, design.contrasts())
    is_untested[solution.aliased_coefficients] = False
    if is_untested.any():
        untested = [design.names[index] for index in np.flatnonzero(is_untested)]
        reason = "These depend on which column was dropped, so they have no test:"
        sentences.append(f"{reason} {listing(untested, _MOST_COLUMNS_NAMED)}.")
    return [Notice("aliased", " ".join(sentences))]


def _empty_levels(design: Design, inputs: InputSummary) -> list[str]:
    """A sentence for each factor that has a level without rows."""
    counts = inputs.level_counts(design)
    if not counts:
        return []
    sentences = []
    for factor in design.factors:
        levels = design.levels[factor.text]
        empty = [levels[code] for code in np.flatnonzero(counts[factor.text] == 0)]
        if empty:
            sentences.append(f"{quoted(label(factor))} has no rows at {listing(empty)}.")
    return sentences


def _why_aliased(design: Design, solution: Solution, column: int) -> str:
    """A sentence that names the columns from which this column of a block follows."""
    name = quoted(design.names[column - design.coefficient_columns.start])
    is_flat = solution.centred_norms[column] <= solution.rounding[column]
    if is_flat and solution.absorbed_rank:
        return f"{name} follows from the effects."
    # Regress it on the kept columns. Each one's share is its coefficient times its size. Without
    # an intercept the uncentred size is wanted, and a column's rounding is in proportion to that.
    coefficients = solution.loadings[:, :-1] @ solution.projections[:, column]
    sizes = solution.centred_norms if solution.has_intercept else solution.rounding
    shares = (np.abs(coefficients) * sizes)[solution.coefficient_columns]
    if not shares.any() or (is_flat and solution.has_intercept):
        return f"{name} is constant."
    causes = [design.names[index] for index in np.flatnonzero(shares > _LEAST_SHARE * shares.max())]
    return f"{name} follows from {listing(causes, _MOST_CAUSES_NAMED)}."
