"""A linear model, fitted by least squares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..arrays import Floats, Integers
from ..design.blocks import over_blocks, response_values
from ..design.design import Design
from ..design.frame import HeldRows, ModelFrame
from ..errors import Notice, OutOfRange, Problem, listing
from ..numerics.covariance import Covariance, covariance_matrix, standard_errors
from ..numerics.diagnostics import influence
from ..numerics.distributions import Estimates, FTest
from ..numerics.solution import Solution, coordinates, estimable, residuals, whiten
from ..numerics.summary import Summary, summarise
from ..numerics.triangle import Triangle, norms
from ..numerics.wald import f_test, nested_restrictions
from .linear_parts import restore_covariance, restore_solution, store_covariance, store_solution
from .model import DataSummary, Draws, GroupEffects, Model, Predicted
from .notices import aliasing_notices, noise_notices, null_error_notices
from .stored import Stored

_EXACT_DF_ROW_WORK = 50_000


@dataclass(frozen=True, eq=False)
class LinearModel(Model):
    """Also the base of any kind that ends in least squares, on rows that it has transformed."""

    kind = "linear"

    triangle: Triangle
    solution: Solution
    covariance: Covariance

    @property
    def coefficients(self) -> Floats:
        coefficients = self.solution.coefficients
        if self.solution.aliased:
            coefficients[self.solution.aliased_coefficients] = np.nan
        return coefficients

    @property
    def rss(self) -> float:
        return self.solution.rss

    def estimate(self, contrasts: Floats) -> Estimates:
        return self._estimate(contrasts, self.covariance)

    def _estimate(self, contrasts: Floats, covariance: Covariance) -> Estimates:
        solution = self.solution
        whitened = solution.transform.T.dot(coordinates(solution, contrasts).T).T
        value, whitened = 0.0 - whitened[:, -1], whitened[:, :-1]
        errors = standard_errors(solution, covariance, whitened)
        if solution.aliased:
            if np.isnan(value).any():
                raise OutOfRange("The estimates")
            unknown = ~estimable(solution, contrasts)
            value[unknown] = errors[unknown] = np.nan
        df: Floats | float = covariance.df
        if covariance.cluster_df is not None:
            df, known = np.full(len(value), np.nan), errors > 0
            if known.any():
                directions = whitened[known] / norms(whitened[known], 1)[:, None]
                df[known] = covariance.cluster_df.of_each(directions)
        return Estimates(value, errors, df, not solution.is_perfect)

    def nested_tests(self, contrasts: Floats, groups: Sequence[slice]) -> list[FTest]:
        restrictions = nested_restrictions(self.solution, contrasts, groups)
        return [f_test(self.solution, self.covariance, part) for part in restrictions]

    def predict(self, block: Floats, frame: ModelFrame) -> Predicted:
        covariance, remarks = self.covariance, {}
        if (df := covariance.cluster_df) is not None and df.row_work > _EXACT_DF_ROW_WORK:
            covariance = covariance._replace(cluster_df=df.approximate())
        mean = self._estimate(block, covariance)
        response = mean.plus_noise(noise := self.noise(frame))
        if self.solution.aliased:
            words = f"gave nulls: the fit could not estimate {listing(self.aliased_names)}."
            remarks["not_estimable", words] = int(np.isnan(mean.value).sum())
        if covariance.root is not None:
            words = (
                f"got a prediction interval from one sigma for all rows. {covariance.kind} allows"
                " for uneven noise only in the interval for the mean."
            )
            remarks["constant_variance_assumed", words] = int((response.std_error > 0).sum())
        return Predicted(mean, response, remarks, noise=noise)

    def noise(self, frame: ModelFrame) -> Floats:
        """The sd of new rows about their means."""
        return np.asarray(self.solution.sigma / np.sqrt(self.new_precision(frame)))

    def predict_overall(self, block: Floats, frame: ModelFrame) -> Predicted:
        """For rows of no particular group."""
        return self.predict(block, frame)

    def mean_effect(self, coefficients: Floats) -> float:
        """What the absorbed effects would add to the average fitted row, with these slopes."""
        return 0.0

    def own_effects(self, frame: ModelFrame) -> tuple[str, Integers, Floats]:
        """The formula's first group: its name, each fitted row's level, and what that adds."""
        return "", np.zeros(frame.n, np.intp), np.zeros(frame.n)

    def draw(
        self, rows: HeldRows, count: int, random: np.random.Generator, sigma: float | None
    ) -> Draws:
        def step(block: Floats, frame: ModelFrame) -> Floats:
            if not (known := estimable(self.solution, block)).all():
                row, names = frame.describe_row(int(known.argmin())), listing(self.aliased_names)
                detail = f"The mean of {row} depends on {names}, which the fit could not estimate."
                raise Problem("not_estimable", detail)
            return 0.0 - residuals(self.solution, block)

        sigma = self.solution.sigma if sigma is None else sigma
        if math.isnan(sigma):
            detail = "The model has as many coefficients as rows, so it has no sigma. Send `sigma`."
            raise Problem("no_residual_df", detail)
        mean = np.hstack(list(over_blocks(self.design, rows, step, with_response=False)))
        return Draws(mean, self.coefficients, sigma, mean, sigma)

    def warnings(self, has_null_error: bool = False) -> list[Notice]:
        notices = noise_notices(self.solution, self.covariance)
        return notices + null_error_notices(self.covariance) if has_null_error else notices

    def aliasing_warnings(self) -> list[Notice]:
        return aliasing_notices(self.design, self.solution, self.data.inputs)

    def summary(self, level: float = 0.95, quantiles: list[float] | None = None) -> Summary:
        return summarise(
            self.triangle, self.solution, self.covariance, self.data.n_dropped, quantiles, level
        )

    def description(self) -> dict[str, Any]:
        """The fields that this kind adds to the report of a fit."""
        return {}

    def effects(self) -> list[GroupEffects] | None:
        return None

    @property
    def n_variances(self) -> int:
        """The variances and covariances that were estimated, besides the residual's."""
        return 0

    def residual_row(self) -> tuple[int, float] | None:
        """The df and sum of squares that end an analysis of variance, if all terms share them."""
        return self.solution.residual_df, self.rss

    def error_sum_sq(self, test: FTest) -> float:
        """What a test's own sum of squares is judged against."""
        return self.rss

    def covariance_matrix(self) -> Floats:
        """Of the coefficients, with NaN for those that have no standard error."""
        whitened = self.solution.loadings[self.solution.coefficient_columns, :-1]
        matrix = covariance_matrix(self.solution, self.covariance, whitened)
        unknown = np.isnan(self.estimate(self.design.contrasts()).std_error)
        matrix[unknown] = matrix[:, unknown] = np.nan
        return matrix

    def residuals(self, block: Floats, frame: ModelFrame) -> Floats:
        """Of fitted rows, unweighted. Overwrites `block`."""
        return residuals(self.solution, block)

    def whitened(self, block: Floats, frame: ModelFrame) -> Floats:
        """Fitted rows in whitened coordinates, and last their residuals. Overwrites `block`."""
        return whiten(self.solution, block)

    def influence(self, block: Floats, frame: ModelFrame) -> Floats:
        """Of fitted rows: one row for each of `diagnostics.MEASURES`. Overwrites `block`."""
        response = response_values(self.design, frame)
        whitened = self.whitened(block, frame)
        absorbed = self.absorbed_leverage(whitened, frame, is_needed=True)
        return influence(self.solution, whitened, response, frame.weighting, absorbed)

    def absorbed_leverage(
        self, whitened: Floats, frame: ModelFrame, is_needed: bool
    ) -> Floats | float:
        """What effects without a column add to each row's. Unless needed, only 1 must be told."""
        return 0.0

    def store(self, stored: Stored) -> None:
        store_solution(stored, self.triangle, self.solution)
        store_covariance(stored, self.covariance)

    @classmethod
    def restore(cls, design: Design, data: DataSummary, stored: Stored) -> Self:
        triangle, solution = restore_solution(stored, design, data.inputs.n)
        return cls(design, data, triangle, solution, restore_covariance(stored, solution))


def ordinary(model: Model, purpose: str) -> LinearModel:
    """The model, if it is a plain one with the classical covariance, as `purpose` needs."""
    if not isinstance(model, LinearModel) or model.kind != LinearModel.kind:
        detail = f"{purpose} takes a plain linear model from /fit or /merge,"
        raise Problem(f"{model.kind}_model", f"{detail} but this one's kind is '{model.kind}'.")
    if (kind := model.covariance.kind) != "classical":
        detail = f"The model's covariance is {kind}, but {purpose} needs the classical one."
        raise Problem("robust_model", f"{detail} Fit it again without `covariance` or `cluster`.")
    return model
