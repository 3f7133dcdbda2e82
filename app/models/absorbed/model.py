"""A linear model with absorbed effects. Its solution is that of the swept columns."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ...arrays import Floats, Integers, Mask
from ...design.design import INTERCEPT, Design
from ...design.frame import HeldRows, ModelFrame
from ...design.grouping import Grouping
from ...errors import Notice, Problem, listing
from ...numerics.absorption import Basis, Effects, sweep
from ...numerics.distributions import Estimates
from ...numerics.solution import coordinates
from ...numerics.summary import Summary
from ...numerics.triangle import norms
from ..linear import LinearModel
from ..linear_parts import restore_covariance, restore_solution
from ..model import DataSummary, Draws, GroupEffects, Predicted
from ..stored import Stored, expect

MOST_DUMMIES = 500
"""Leverage takes a column for each level of the factors after the largest."""

_UNLINKED = 1e-4
"""A sum of `Factor.links` above this is not the rounding of a zero."""
_HIGH_LEVERAGE = 0.05
"""Past `MOST_DUMMIES`, a row without a residual counts as of leverage 1 if the slopes give this."""


@dataclass
class AbsorbedFactor:
    """One factor after the bar."""

    group: str
    """Its column, or its columns as `sector:year`."""
    n_levels: int
    """Its levels that have rows."""


class Sweep(NamedTuple):
    """What it takes to read the fitted rows again. A model string does not keep it."""

    groupings: list[Grouping]
    rounds: list[Effects]
    basis: Basis | None = None

    def codes(self, frame: ModelFrame) -> list[Integers]:
        return [grouping.codes(frame) for grouping in self.groupings]

    def apply(self, block: Floats, frame: ModelFrame) -> Floats | None:
        """Sweeps the block in place. Gives what that rounded off, if it is worth keeping."""
        return sweep(block.T[1:], self.codes(frame), self.rounds)


class Factor(NamedTuple):
    """Each array has a number for each level, and is added up over a row's factors."""

    grouping: Grouping
    effects: Floats
    """What the level adds to a row whose predictors are at their means, less the mean response."""
    links: Floats | None
    """A row's add up to zero only if fitted rows connect its levels. None if they connect all."""
    implied: Floats | None
    """What the level implies for the model's `relation`."""


@dataclass(frozen=True, eq=False)
class AbsorbedModel(LinearModel):
    kind = "absorbed"
    has_intervals = False

    factors: list[Factor]
    means: Floats
    """Of each column of a block before the sweep, with 0 for the constant."""
    total_length: float
    """Of the response about its mean. It is 0 if that is only rounding."""
    relation: Floats | None
    """If columns are aliased, a combination of the columns that the effects explain.

    A new row is estimable if its combination is what its levels imply. The scale is such that
    rounding cannot part the two by more than 1.
    """
    swept: Sweep | None = None

    def estimate(self, contrasts: Floats) -> Estimates:
        """The constant stands for the mean effect of the fitted rows, which has no error."""
        estimates, constant = super().estimate(contrasts), contrasts[:, 0]
        estimates.value += constant * self.mean_effect(self.solution.coefficients)
        estimates.std_error[np.abs(constant) > 1e-12] = np.nan
        return estimates

    def mean_effect(self, coefficients: Floats) -> float:
        return float(self.means[-1] - self.means[1:-1] @ coefficients)

    def predict_overall(self, block: Floats, frame: ModelFrame) -> Predicted:
        mean = self.estimate(block)
        return Predicted(mean, mean)

    def predict(self, block: Floats, frame: ModelFrame) -> Predicted:
        codes = [factor.grouping.codes(frame) for factor in self.factors]
        is_unknown = np.any([places < 0 for places in codes], axis=0)
        centred = block - self.means
        fit = self._total("effects", codes) - self._residuals(centred)
        is_unlinked = (np.abs(self._total("links", codes)) > _UNLINKED) & ~is_unknown
        is_aliased = self._breaks_relation(block, centred, codes) & ~is_unknown & ~is_unlinked
        fit[is_unknown | is_unlinked | is_aliased] = np.nan
        names = listing(self.aliased_names)
        remarks = {
            ("unknown_group", "gave nulls: an absorbed level was not fitted."): is_unknown,
            ("not_estimable", "gave nulls: no fitted rows connect the levels."): is_unlinked,
            ("not_estimable", f"gave nulls: the fit could not estimate {names}."): is_aliased,
        }
        counts = {key: int(rows.sum()) for key, rows in remarks.items()}
        mean = Estimates(fit, np.full(len(fit), np.nan), self.covariance.df)
        return Predicted(mean, mean, counts, noise=self.noise(frame))

    def _total(self, field: str, codes: list[Integers]) -> Floats:
        total = np.zeros(len(codes[0]))
        for factor, places in zip(self.factors, codes, strict=True):
            if (values := getattr(factor, field)) is not None:
                total += values.take(places)
        return total

    def _residuals(self, rows: Floats) -> Floats:
        return np.asarray(coordinates(self.solution, rows) @ self.solution.transform[:, -1])

    def _breaks_relation(self, block: Floats, centred: Floats, codes: list[Integers]) -> Mask:
        if self.relation is None:
            return np.zeros(len(block), bool)
        gaps = centred @ self.relation - self._total("implied", codes)
        return np.asarray(np.abs(gaps) > 1 + 1e-14 * (np.abs(block) @ np.abs(self.relation)))

    def draw(
        self, rows: HeldRows, count: int, random: np.random.Generator, sigma: float | None
    ) -> Draws:
        detail = "A model with absorbed effects cannot be simulated. Fit its factors as predictors,"
        raise Problem("absorbed_model", f"{detail} or as random effects such as (1 | firm).")

    def summary(self, level: float = 0.95, quantiles: list[float] | None = None) -> Summary:
        solution, within = self.solution, super().summary(level, quantiles)
        left = (solution.residual_norm / (self.total_length or math.nan)) ** 2
        is_explained = solution.centred_norms[-1] <= solution.rounding[-1]
        return replace(
            within,
            baseline="mean",
            r_squared=1 - min(left, 1),
            adj_r_squared=1 - left * (solution.n - 1) / (solution.residual_df or math.nan),
            within_r_squared=math.nan if is_explained else within.r_squared,
        )

    @property
    def groupings(self) -> list[Grouping]:
        return [factor.grouping for factor in self.factors]

    def description(self) -> dict[str, Any]:
        return {"absorbed": [AbsorbedFactor(one.name, one.size) for one in self.groupings]}

    def effects(self) -> list[GroupEffects]:
        """The first factor carries the intercept."""
        intercept = self.mean_effect(self.solution.coefficients)
        return [
            GroupEffects(
                factor.grouping.name,
                factor.grouping.labels(),
                {INTERCEPT: factor.effects + (0 if place else intercept)},
                {INTERCEPT: np.full(factor.grouping.size, np.nan)},
            )
            for place, factor in enumerate(self.factors)
        ]

    def warnings(self, has_null_error: bool = False) -> list[Notice]:
        notices = super().warnings(has_null_error)
        if self.total_length:
            return notices
        constant = Notice("constant_response", "The response is constant, so nothing is explained.")
        return [constant if notice.code == "perfect_fit" else notice for notice in notices]

    def residuals(self, block: Floats, frame: ModelFrame) -> Floats:
        assert self.swept is not None
        if len(self.swept.rounds) > 1:
            return self.whitened(block, frame)[:, -1]
        block -= self.means
        residuals = block @ self.solution.loadings[:, -1]
        return np.asarray(residuals - self._total("effects", self.swept.codes(frame)))

    def whitened(self, block: Floats, frame: ModelFrame) -> Floats:
        assert self.swept is not None
        lost = self.swept.apply(block, frame)
        whitened = super().whitened(block, frame)
        return whitened if lost is None else whitened + lost.T @ self.solution.loadings[1:]

    def absorbed_leverage(self, whitened: Floats, frame: ModelFrame, is_needed: bool) -> Floats:
        assert self.swept is not None
        basis, weighted = self.swept.basis, frame.weighting.whitened(whitened)
        if is_needed and basis is None:
            raise too_many_dummies("The leverage of each row")
        # Only a row without a residual can have a leverage of 1.
        is_exact = np.abs(weighted[:, -1]) <= self.solution.residual_rounding
        rows = slice(None) if is_needed else np.flatnonzero(is_exact)
        leverage = np.zeros(frame.n)
        if basis is None:
            leverage[rows] = norms(weighted[rows, :-1], 1) ** 2 > _HIGH_LEVERAGE
            return leverage
        leverage[rows] = basis.leverage([codes[rows] for codes in self.swept.codes(frame)])
        return leverage if frame.precision is None else leverage * frame.precision

    def store(self, stored: Stored) -> None:
        super().store(stored)
        stored.put(
            absorbed=np.array([self.solution.absorbed_rank], float),
            total_length=np.array([self.total_length]),
            column_means=self.means,
            relation=self.relation,
        )
        for place, (grouping, *arrays) in enumerate(self.factors):
            stored.put_grouping(f"group_{place}", grouping)
            stored.put(**dict(zip(_array_names(place), arrays, strict=True)))

    @classmethod
    def restore(cls, design: Design, data: DataSummary, stored: Stored) -> Self:
        triangle, solution = restore_solution(stored, design, data.inputs.n)
        solution = solution._replace(absorbed_rank=stored.counts("absorbed", 1)[0])
        expect(solution.absorbed_rank and solution.residual_df >= 0, "its rank is impossible")
        expect(design.terms.absorbed, "it absorbs nothing")
        factors = []
        for place, names in enumerate(design.terms.absorbed):
            grouping = stored.grouping(f"group_{place}")
            expect(grouping.names == names, "its factors are not those of its formula")
            effects, *others = _array_names(place)
            links, implied = (stored.optional(name, grouping.size) for name in others)
            factors.append(Factor(grouping, stored.array(effects, grouping.size), links, implied))
        relation = stored.array("relation", design.width) if solution.aliased else None
        means = stored.array("column_means", design.width)
        total = abs(stored.array("total_length", 1).item())
        covariance = restore_covariance(stored, solution)
        return cls(design, data, triangle, solution, covariance, factors, means, total, relation)


def too_many_dummies(subject: str) -> Problem:
    detail = f"{subject} needs the absorbed factors after the largest to have at most"
    advice = "Use HC1 or `cluster` for robust errors, and /predict for fitted values."
    return Problem("over_limit", f"{detail} {MOST_DUMMIES} levels together. {advice}")


def _array_names(place: int) -> list[str]:
    return [f"{field}_{place}" for field in Factor._fields[1:]]
