"""Absorbed effects, as in y ~ x | firm + year: a fixed effect for each level, with no column.

The coefficients are those of the swept columns (Frisch, Waugh and Lovell). The effects themselves
have no standard errors, so neither has any prediction.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Mask
from ..design.blocks import mean_of, over_blocks
from ..design.design import INTERCEPT
from ..design.frame import HeldRows, ModelFrame
from ..design.grouping import Grouping
from ..errors import Problem, quoted
from ..numerics import absorption
from ..numerics.absorption import DummyBasis
from ..numerics.distributions import Estimates
from ..numerics.solution import coordinates
from ..numerics.summary import Summary
from ..numerics.triangle import Triangle, norms
from ..tables.table import ColumnSpec
from .inference import LeastSquaresInference
from .model import DataSummary, Model
from .parts import (
    Effects,
    EffectsTable,
    Noise,
    PredictedMean,
    Projection,
    Remark,
    TrueParameters,
)

MOST_DUMMIES = 500
"""Leverage needs a column for each level of the factors after the largest. This is their limit."""

_LEAST_UNLINKED = 1e-4
"""A row's sum of `FactorEffects.links` above this is not the rounding of a zero."""
_LEAST_CONSTANT = 1e-12
"""A contrast's weight on the constant below this is the rounding of weights that cancel."""
_RELATIVE_ROUNDING = 1e-14
"""The share of the size of a sum's terms that rounding may add to the sum."""
_HIGH_LEVERAGE = 0.05
"""Past `MOST_DUMMIES`, a row with no residual is given leverage 1 if the slopes give it this."""

_UNKNOWN_LEVEL = Remark("unknown_group", "gave nulls: an absorbed level was not fitted.")
_UNLINKED = Remark("not_estimable", "gave nulls: no fitted rows connect the levels.")


@dataclass
class AbsorbedFactor:
    """One factor after the bar."""

    group: str
    """Its column, or its columns as `sector:year`."""
    n_levels: int
    """Its levels that have rows."""


class FactorEffects(NamedTuple):
    """One absorbed factor. Each array is (n_levels,), and is summed over a row's factors."""

    grouping: Grouping
    effects: Floats
    """What a level adds to the mean response, for a row whose predictors are at their means."""
    links: Floats | None
    """These sum to zero only for levels that fitted rows connect. None if all are connected."""
    implied: Floats | None
    """What a level adds to the combination of columns in `AbsorbedEffects.relation`."""
    error_variances: Floats | None = None
    """About the variance of each effect's error, over σ². Only a transformed response needs it."""


@dataclass(eq=False)
class AbsorbedEffects(Effects):
    kind = "absorbed"
    have_errors = False

    slopes: LeastSquaresInference
    factors: list[FactorEffects]
    column_means: Floats
    """(width,): the mean of each column of a block before the sweep, with 0 for the constant."""
    column_root: Floats | None
    """(width - 1, width - 1): a triangular root of the design columns' covariance before the sweep.

    The constant has a row and a column of zeros. It is None in a string of format 2.
    """
    total_norm: float
    """The norm of the response about its mean. It is 0 if that is only rounding."""
    relation: Floats | None
    """(width,): if columns are aliased, a combination of columns that the effects explain fully.

    A new row is estimable if its value of this combination is what its levels imply. The scale is
    such that rounding cannot part the two by more than 1.
    """

    @property
    def groupings(self) -> list[Grouping]:
        return [factor.grouping for factor in self.factors]

    @property
    def group_specs(self) -> dict[str, ColumnSpec]:
        return dict.fromkeys(self.slopes.design.terms.group_names, ColumnSpec("category"))

    def mean_effect(self, coefficients: Floats) -> float:
        return float(self.column_means[-1] - self.column_means[1:-1] @ coefficients)

    def unswept_moment_root(self) -> Floats:
        means = np.append(1, self.column_means[1:-1])
        if self.column_root is None:
            return np.vstack([means, np.full((len(means) - 1, len(means)), np.nan)])
        return np.vstack([means, self.column_root[1:]])

    def add_average(self, estimates: Estimates, contrasts: Floats) -> Estimates:
        """The mean effect has no standard error, so a contrast that uses it has none."""
        constants = contrasts[:, 0]
        estimates.value += constants * self.mean_effect(self.slopes.solution.coefficients)
        estimates.std_error[np.abs(constants) > _LEAST_CONSTANT] = np.nan
        return estimates

    def predict_population(self, block: Floats, frame: ModelFrame) -> PredictedMean:
        return PredictedMean(self.add_average(self.slopes.estimate(block), block), {})

    def predict(self, block: Floats, frame: ModelFrame) -> PredictedMean:
        solution = self.slopes.solution
        codes = [grouping.codes(frame) for grouping in self.groupings]
        centred = block - self.column_means
        # The response of a new row is 0, so its residual is minus what the slopes predict.
        residuals = coordinates(solution, centred) @ solution.transform[:, -1]
        means = self.sum_of_effects(codes) - residuals

        is_unknown = np.any([factor_codes < 0 for factor_codes in codes], axis=0)
        links = _sum_over_factors([factor.links for factor in self.factors], codes)
        is_unlinked = (np.abs(links) > _LEAST_UNLINKED) & ~is_unknown
        is_aliased = self._breaks_relation(block, centred, codes) & ~is_unknown & ~is_unlinked
        means[is_unknown | is_unlinked | is_aliased] = np.nan
        remarks = {
            _UNKNOWN_LEVEL: int(is_unknown.sum()),
            _UNLINKED: int(is_unlinked.sum()),
            self.slopes.not_estimable: int(is_aliased.sum()),
        }
        no_errors = np.full(len(means), np.nan)
        variance = _sum_over_factors([factor.error_variances for factor in self.factors], codes)
        estimates = Estimates(means, no_errors, self.slopes.covariance.df)
        return PredictedMean(estimates, remarks, effect_variance=-variance)

    def sum_of_effects(self, codes: list[Integers]) -> Floats:
        """(n,): the sum of each row's effects, given its code in each factor."""
        return _sum_over_factors([factor.effects for factor in self.factors], codes)

    def _breaks_relation(self, block: Floats, centred: Floats, codes: list[Integers]) -> Mask:
        if self.relation is None:
            return np.zeros(len(block), bool)
        implied = _sum_over_factors([factor.implied for factor in self.factors], codes)
        allowed = 1 + _RELATIVE_ROUNDING * (np.abs(block) @ np.abs(self.relation))
        return np.asarray(np.abs(centred @ self.relation - implied) > allowed)

    def add_draws(
        self, truth: TrueParameters, rows: HeldRows, count: int, random: np.random.Generator
    ) -> TrueParameters:
        """Each level keeps its fitted effect in every response, as a part of the true mean."""
        blocks = over_blocks(self.slopes.design, rows, self._known_effects, with_response=False)
        mean = truth.mean + np.hstack(list(blocks))
        return truth._replace(mean=mean, each_mean=mean)

    def _known_effects(self, block: Floats, frame: ModelFrame) -> Floats:
        """(n_rows,): what each row's levels add to the slopes' part. Refuses a row with no mean."""
        for grouping in self.groupings:
            is_unknown = grouping.codes(frame) < 0
            if is_unknown.any():
                row = frame.describe_row(int(is_unknown.argmax()))
                detail = f"The level of {quoted(grouping.name)} on {row} was not fitted."
                advice = "To draw new levels, fit them as random effects, such as (1 | firm)."
                raise Problem("unknown_level", f"{detail} {advice}")
        means = self.predict(block, frame).estimates.value
        if np.isnan(means).any():
            row = frame.describe_row(int(np.isnan(means).argmax()))
            raise Problem("not_estimable", f"The fitted rows do not determine the mean of {row}.")
        return means - mean_of(block, self.slopes.solution.coefficients)

    def tables(self) -> list[EffectsTable]:
        """The first factor's effects carry the intercept."""
        intercept = self.mean_effect(self.slopes.solution.coefficients)
        return [
            EffectsTable(
                group=factor.grouping.name,
                levels=factor.grouping.labels(),
                estimate={INTERCEPT: factor.effects + (intercept if index == 0 else 0)},
                std_error={INTERCEPT: np.full(factor.grouping.size, np.nan)},
            )
            for index, factor in enumerate(self.factors)
        ]

    def description(self) -> dict[str, Any]:
        factors = [AbsorbedFactor(grouping.name, grouping.size) for grouping in self.groupings]
        return {"absorbed": factors}

    def complete_summary(self, summary: Summary, triangle: Triangle) -> Summary:
        """The R² of the swept columns is the within R². The overall one counts the effects too."""
        solution = self.slopes.solution
        unexplained = (solution.residual_norm / (self.total_norm or math.nan)) ** 2
        effects_explain_all = solution.centred_norms[-1] <= solution.rounding[-1]
        return replace(
            summary,
            baseline="mean",
            # It is at least the within R², which is negative only with instruments.
            r_squared=max(1 - unexplained, min(0, summary.r_squared or 0)),
            adj_r_squared=1 - unexplained * (solution.n - 1) / (solution.residual_df or math.nan),
            within_r_squared=math.nan if effects_explain_all else summary.r_squared,
        )

    def model(
        self, data: DataSummary, triangle: Triangle, projection: Projection | None = None
    ) -> Model:
        """The model that these effects and their slopes make. `triangle` is of the swept rows."""
        noise = Noise.of(self.slopes.solution)
        return Model(
            design=self.slopes.design,
            data=data,
            triangle=triangle,
            inference=self.slopes,
            noise=replace(noise, is_constant=noise.is_constant or self.total_norm == 0),
            effects=self,
            projection=projection,
        )


def _sum_over_factors(by_factor: list[Floats | None], codes: list[Integers]) -> Floats:
    """(n,): for each row, the sum of its levels' values. A factor with None adds nothing."""
    total = np.zeros(len(codes[0]))
    for values, factor_codes in zip(by_factor, codes, strict=True):
        if values is not None:
            total += values.take(factor_codes)
    return total


class Sweep(NamedTuple):
    """How the effects were taken out of each column of the fitted rows."""

    groupings: list[Grouping]
    rounds: list[absorption.ColumnEffects]
    """The columns' effects. Each round after the first corrects what the earlier ones left."""

    def codes(self, frame: ModelFrame) -> list[Integers]:
        return [grouping.codes(frame) for grouping in self.groupings]

    def apply(self, block: Floats, frame: ModelFrame) -> Floats | None:
        """Sweeps the block in place. Returns the error of that subtraction, if it matters."""
        return absorption.sweep(block.T[1:], self.codes(frame), self.rounds)


@dataclass(eq=False)
class SweptProjection(Projection):
    """Sweeps the effects out of fitted rows before it projects them."""

    sweep: Sweep
    effects: AbsorbedEffects
    basis: DummyBasis | None
    """An orthonormal basis of the effects. None if they have more than `MOST_DUMMIES` levels."""

    def residuals(self, block: Floats, frame: ModelFrame) -> Floats:
        if len(self.sweep.rounds) > 1:
            return self.whiten(block, frame)[:, -1]
        # One round was accurate enough, so the residual's own effects can replace each column's.
        block -= self.effects.column_means
        residuals = block @ self.solution.loadings[:, -1]
        return np.asarray(residuals - self.effects.sum_of_effects(self.sweep.codes(frame)))

    def whiten(self, block: Floats, frame: ModelFrame) -> Floats:
        sweep_error = self.sweep.apply(block, frame)
        whitened = super().whiten(block, frame)
        if sweep_error is None:
            return whitened
        return np.asarray(whitened + sweep_error.T @ self.solution.loadings[1:])

    def effects_leverage(self, whitened: Floats, frame: ModelFrame, *, exactly: bool) -> Floats:
        if exactly and self.basis is None:
            raise too_many_dummies("The leverage of each row")
        weighted = frame.weighting.equalised(whitened)
        # Only a row without a residual can have a leverage of 1.
        lacks_residual = np.abs(weighted[:, -1]) <= self.solution.residual_rounding
        rows = slice(None) if exactly else np.flatnonzero(lacks_residual)
        leverage = np.zeros(frame.n)
        if self.basis is None:
            slopes_leverage = norms(weighted[rows, :-1], 1) ** 2
            leverage[rows] = np.where(slopes_leverage > _HIGH_LEVERAGE, 1, 0)
            return leverage
        leverage[rows] = self.basis.leverage([codes[rows] for codes in self.sweep.codes(frame)])
        return leverage if frame.precision is None else leverage * frame.precision


def too_many_dummies(subject: str) -> Problem:
    detail = f"{subject} needs the absorbed factors after the largest to have at most"
    advice = "Use HC1 or `cluster` for robust errors, and /predict for fitted values."
    return Problem("over_limit", f"{detail} {MOST_DUMMIES} levels together. {advice}")
