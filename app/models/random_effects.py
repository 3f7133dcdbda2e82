"""Random effects: each grouping's fitted variances, and the effects of its levels.

In the notation of `numerics/mixed`, a level's effects are Λu, where the q spherical effects u each
have the residual's variance. A row z of Z has the loadings z'Λ, and gains z'Λu from its level.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Mask
from ..design.blocks import response_values
from ..design.frame import HeldRows, ModelFrame
from ..design.grouping import Grouping
from ..design.random_terms import RandomDesign, draw_effects
from ..errors import Notice, listing, quoted
from ..formula.terms import Combination
from ..numerics.diagnostics import influence
from ..numerics.distributions import Estimates
from ..numerics.mixed.between import MundlakTests
from ..numerics.mixed.bounds import ShiftBounds
from ..numerics.mixed.estimates import ConditionalModes, CrossCovariances
from ..numerics.mixed.products import runs
from ..numerics.summary import Summary
from ..numerics.triangle import Triangle, norms
from ..tables.table import ColumnSpec
from .model import DataSummary, Model
from .parts import (
    Effects,
    EffectsTable,
    Noise,
    PredictedMean,
    Projection,
    Remark,
    Remarks,
    RowEffects,
    TrueParameters,
)
from .satterthwaite import SatterthwaiteInference

_LOOSE_BOUND = 2
"""A bound on an error draws a warning if it may be this many times the exact error."""
_WIDE_ERROR = Remark(
    "wide_error",
    "had a `std_error` that is only an upper bound, and may be twice the exact one or more. For"
    ' exact errors, fit with `include: ["level_means"]`, which keeps the levels\' means.',
)


@dataclass
class VarianceComponent:
    """One random term: how its effects vary between the levels of its group."""

    group: str
    """The grouping column, or the combination of columns."""
    n_levels: int
    """How many levels have rows."""
    terms: list[str]
    """The names of the effects."""
    sd: list[float]
    """The standard deviation of each."""
    correlation: Sequence[Sequence[float | None]]
    """Their correlations. Null for an effect whose standard deviation is 0."""


class FittedGrouping(NamedTuple):
    """All the random terms of one grouping. Their effects lie side by side, q in all."""

    grouping: Grouping
    terms: Sequence[RandomDesign]
    effects: ConditionalModes
    shift_bounds: ShiftBounds | None = None
    """What a string keeps in place of the effects' shifts. A string that has those lacks this."""

    def fitted_terms(self) -> list["FittedTerm"]:
        spans = runs(len(term.names) for term in self.terms)
        return [FittedTerm(self, term, span) for term, span in zip(self.terms, spans, strict=True)]

    def loadings(self, frame: ModelFrame) -> Floats:
        """z'Λ for each row: `(n, q)`."""
        return np.hstack([term.columns(frame) for term in self.terms]) @ self.effects.root

    def shifts_at(self, codes: Integers, loadings: Floats) -> tuple[Floats, Floats]:
        """The known shift of each row, `(n, rank)`, and the greatest norm of the rest, `(n,)`."""
        shifts, bounds = self.effects.shifts, self.shift_bounds
        if shifts is not None:
            return np.einsum("can,an->nc", shifts.take(codes, 2), loadings), np.zeros(len(codes))
        assert bounds is not None
        return bounds.at(codes, loadings)

    def row_effects(self, frame: ModelFrame) -> Floats:
        """z'Λu for each row, all of whose levels must be fitted ones: `(n,)`."""
        modes = self.effects.modes.take(self.grouping.codes(frame), axis=1)
        summands = self.effects.root.dot(modes)
        for term in self.fitted_terms():
            if term.design.design.layout:  # A term with no slope has only a column of ones.
                summands[term.span] *= term.design.columns(frame).T
        return np.asarray(summands.sum(axis=0))


class FittedTerm(NamedTuple):
    """One random term of a formula, such as `(x | g)`."""

    fitted: FittedGrouping
    design: RandomDesign
    span: slice
    """Where the term's effects lie among those of its grouping."""

    @property
    def root(self) -> Floats:
        """The term's block of Λ."""
        return self.fitted.effects.root[self.span, self.span]

    def component(self, sigma: float) -> VarianceComponent:
        relative_sds = norms(self.root, 1)
        unit_rows = self.root / relative_sds[:, None]
        correlation = (
            unit_rows @ unit_rows.T if self.design.is_correlated else np.eye(len(unit_rows))
        )
        np.fill_diagonal(correlation, 1)
        return VarianceComponent(
            group=self.fitted.grouping.name,
            n_levels=self.fitted.grouping.size,
            terms=list(self.design.names),
            sd=(relative_sds * sigma).tolist(),
            correlation=correlation.clip(-1, 1).tolist(),
        )

    def level_effects(self, sigma: float) -> EffectsTable:
        """Each level's conditional modes, and their standard errors given the coefficients."""
        grouping, effects, names = self.fitted.grouping, self.fitted.effects, self.design.names
        root = effects.root[self.span]
        errors = sigma * np.sqrt(np.einsum("ea,abl,eb->el", root, effects.variances, root))
        return EffectsTable(
            group=grouping.name,
            levels=grouping.labels(),
            estimate=dict(zip(names, root @ effects.modes, strict=True)),
            std_error=dict(zip(names, errors, strict=True)),
        )


class _RowLoadings(NamedTuple):
    """How some rows depend on one grouping's effects."""

    codes: Integers
    """Each row's level, or -1 for a new one: `(n,)`."""
    loadings: Floats
    """z'Λ, with zeros for a new level: `(q, n)`."""
    variance: Floats
    """The variance of z'Λu given the coefficients, over σ²: `(n,)`."""
    sds: Floats
    """Each loading times the sd of its u, over σ: `(q, n)`."""


class LevelPrediction(NamedTuple):
    """What the levels of some rows add to their prediction. Every array is `(n,)`."""

    effect: Floats
    """The sum of z'Λu over the groupings."""
    error: Floats
    """The prediction error of the population's mean plus `effect`, over sigma."""
    least_error: Floats
    """A lower bound on that error. Where it differs from `error`, that is only an upper bound."""
    new_variance: Floats
    """The variance of the effects of levels that were not fitted, over σ²."""
    new_jacobian: Floats
    """The derivatives of that, as in `FixedEffects`: `(k, n)`."""
    effect_variance: Floats
    """The variance of `effect`'s error given the coefficients, over σ²."""
    n_new: list[int]
    """For each grouping, the number of rows whose level was not fitted."""
    by_grouping: list[_RowLoadings]


def by_group(terms: Sequence[RandomDesign]) -> dict[Combination, list[RandomDesign]]:
    """The terms of each grouping, in the formula's order."""
    grouped: dict[Combination, list[RandomDesign]] = {}
    for term in terms:
        grouped.setdefault(term.group, []).append(term)
    return grouped


@dataclass(eq=False)
class RandomEffects(Effects):
    kind = "mixed"
    have_errors = True

    population: SatterthwaiteInference
    """The fixed effects, which give the mean over all levels."""
    fitted_groupings: Sequence[FittedGrouping]
    cross_covariances: Mapping[tuple[int, int], CrossCovariances]
    """The covariances of two groupings' effects, by their indices, where they were kept."""
    correlation_ranges: Mapping[tuple[int, int], Floats]
    """The range of their correlations, `(2, q, q)`, which bounds those that were not kept."""
    mean_variance: float
    """What the random effects add to the variance of an average row."""
    is_identified: bool
    """False if other variances would fit exactly as well."""
    mean_error_variance: float | None = None
    """`effect_variance` for the average fitted row. Strings of format 2 lack it."""
    mundlak: Sequence[MundlakTests] = ()
    """For each grouping of a fit that is to be checked: do slopes differ between its levels?"""
    keeps_level_means: bool = False
    """Whether a string may keep what exact errors need: the shifts, and which levels meet."""

    @property
    def sigma(self) -> float:
        return self.population.fixed.sigma

    @cached_property
    def terms(self) -> list[FittedTerm]:
        """The random terms in the formula's order. The groupings are in the order of the stages."""
        remaining = {
            fitted.grouping.names: iter(fitted.fitted_terms()) for fitted in self.fitted_groupings
        }
        return [next(remaining[term.group]) for term in self.population.design.terms.random]

    @property
    def groupings(self) -> list[Grouping]:
        return [fitted.grouping for fitted in self.fitted_groupings]

    @property
    def group_specs(self) -> dict[str, ColumnSpec]:
        levels: dict[str, tuple[str, ...]] = {}
        for grouping in self.groupings:
            levels |= {column.name: tuple(column.levels) for column in grouping.columns}
        names = self.population.design.terms.group_names
        return {name: ColumnSpec("category", levels[name]) for name in names}

    @property
    def n_variances(self) -> int:
        return sum(term.design.n_variances for term in self.terms)

    @property
    def effects_per_level(self) -> int:
        return max(len(fitted.effects.root) for fitted in self.fitted_groupings)

    def predict(self, block: Floats, frame: ModelFrame) -> PredictedMean:
        return self._predict(block, frame, given=frame.columns.keys())

    def predict_population(self, block: Floats, frame: ModelFrame) -> PredictedMean:
        return self._predict(block, frame, given=())

    def _predict(self, block: Floats, frame: ModelFrame, given: Collection[str]) -> PredictedMean:
        """`given` names the grouping columns to heed. Any other grouping has a new level."""
        population = self.population.predict(block)
        levels = self.predict_levels(block, frame, given)
        values = population.estimates.value + levels.effect
        errors = np.where(np.isnan(values), np.nan, self.sigma * levels.error)
        means = Estimates(values, errors, population.estimates.df)
        remarks = {**population.remarks, **self._remarks(levels, ~np.isnan(values))}
        return PredictedMean(
            estimates=means,
            remarks=remarks,
            new_level_variance=levels.new_variance,
            effect_variance=levels.effect_variance,
            observation_df=self._observation_df(block, frame, levels, means.df),
        )

    def _observation_df(
        self, block: Floats, frame: ModelFrame, levels: LevelPrediction, mean_df: Floats | float
    ) -> Floats | None:
        """A new level's variance rests on the number of levels, however well the mean is known."""
        fixed, is_new = self.population.fixed, levels.new_variance > 0
        if fixed.sigma_jacobian is None or not is_new.any():
            return None
        whitened = self.population.whiten(block)
        scatter = levels.new_variance + (1 if frame.precision is None else 1 / frame.precision)
        jacobian = levels.new_jacobian + np.outer(fixed.sigma_jacobian, scatter)
        for row, derivative in zip(jacobian, fixed.vcov_jacobian, strict=True):
            row += np.einsum("ij,ij->i", whitened @ derivative, whitened)
        jacobian /= scatter + levels.error**2
        df = 2 / (2 / fixed.df + np.square(jacobian).sum(axis=0))
        return np.where(is_new, df, mean_df)

    def _remarks(self, levels: LevelPrediction, has_value: Mask) -> Remarks:
        remarks = {}
        for fitted, count in zip(self.fitted_groupings, levels.n_new, strict=True):
            name = quoted(fitted.grouping.name)
            words = f"had no fitted level of {name}, and got the mean of its population."
            remarks[Remark("new_group", words)] = count
        if not self.keeps_level_means:
            is_loose = levels.error > _LOOSE_BOUND * levels.least_error
            remarks[_WIDE_ERROR] = int((is_loose & has_value).sum())
        return remarks

    def predict_levels(
        self, block: Floats, frame: ModelFrame, given: Collection[str]
    ) -> LevelPrediction:
        """What the rows' levels add to their means, and the error of those means.

        That error has two independent parts. One is from the coefficients, less what the modes take
        back when the coefficients move. The other is from the effects, given the coefficients.
        Where a string lacks what either part needs, `numerics/mixed/bounds.py` bounds it.
        """
        whitened = self.population.whiten(block)
        effect, new_variance, unknown_shift = np.zeros((3, frame.n))
        new_jacobian = np.zeros((len(self.population.fixed.vcov_jacobian), frame.n))
        n_new, by_grouping = [], []
        for fitted in self.fitted_groupings:
            grouping, effects = fitted.grouping, fitted.effects
            is_given = all(name in given for name in grouping.names)
            codes = grouping.codes(frame) if is_given else np.full(frame.n, -1)
            loadings, is_new = fitted.loadings(frame).T, codes < 0
            new_loadings = np.where(is_new, loadings, 0)
            new_variance += np.square(new_loadings).sum(axis=0)
            if effects.jacobian is not None and is_new.any():
                new_jacobian += np.einsum(
                    "an,kab,bn->kn", new_loadings, effects.jacobian, new_loadings
                )
            n_new.append(int(is_new.sum()))
            loadings = np.where(is_new, 0, loadings)
            effect += (loadings * effects.modes.take(codes, 1)).sum(axis=0)
            shift, greatest_rest = fitted.shifts_at(codes, loadings)
            whitened = whitened - shift
            unknown_shift += greatest_rest
            variances = effects.variances.take(codes, 2)
            by_grouping.append(
                _RowLoadings(
                    codes=codes,
                    loadings=loadings,
                    variance=_bilinear(loadings, variances, loadings),
                    sds=loadings * np.sqrt(variances.diagonal().T),
                )
            )
        # Each of these two has the lower bound in its first row, and the upper in its second.
        variance = np.zeros((2, frame.n)) + sum(rows.variance for rows in by_grouping)
        for first, second in combinations(range(len(by_grouping)), 2):
            variance += 2 * self._covariance(by_grouping, first, second)
        from_coefficients = norms(whitened, 1) + np.array([-unknown_shift, unknown_shift])
        least_error, error = np.hypot(from_coefficients.clip(0), np.sqrt(variance.clip(0)))
        effect_variance = np.zeros(frame.n)
        if self.mean_error_variance is not None:  # The average stands in between the bounds.
            effect_variance = np.clip(self.mean_error_variance, *variance)
        return LevelPrediction(
            effect=effect,
            error=error,
            least_error=least_error,
            new_variance=new_variance,
            new_jacobian=new_jacobian,
            effect_variance=effect_variance,
            n_new=n_new,
            by_grouping=by_grouping,
        )

    def _covariance(self, by_grouping: Sequence[_RowLoadings], first: int, second: int) -> Floats:
        """The least and the most that two groupings' z'Λu could covary in each row: `(2, n)`."""
        left, right = by_grouping[first], by_grouping[second]
        greatest = np.sqrt(left.variance * right.variance)
        bounds = np.array([-greatest, greatest])
        if (first, second) in self.correlation_ranges:
            ranges = self.correlation_ranges[first, second]
            ends = np.einsum("eab,an,bn->eabn", ranges, left.sds, right.sds)
            sums = np.array([ends.min(axis=0), ends.max(axis=0)]).sum(axis=(1, 2))
            bounds = sums.clip(-greatest, greatest)
        kept = self.cross_covariances.get((first, second))
        if kept is None:
            return bounds
        pairs = left.codes * self.fitted_groupings[second].grouping.size + right.codes
        indices = kept.pairs.searchsorted(pairs).clip(max=len(kept.pairs) - 1)
        is_kept = kept.pairs[indices] == pairs
        exact = _bilinear(left.loadings, kept.covariances.take(indices, 2), right.loadings)
        return np.where(is_kept, exact, bounds)

    def shareable_covariances(self) -> Mapping[tuple[int, int], CrossCovariances]:
        """Those that a string may keep. The names of the levels of `a:b` say which levels meet."""
        if self.keeps_level_means:
            return self.cross_covariances
        names = [set(grouping.names) for grouping in self.groupings]
        return {
            (first, second): covariances
            for (first, second), covariances in self.cross_covariances.items()
            if any(names[first] | names[second] <= columns for columns in names)
        }

    def add_draws(
        self, truth: TrueParameters, rows: HeldRows, count: int, random: np.random.Generator
    ) -> TrueParameters:
        """Every level is new, and each response has its own effects."""
        designs = [term.design for term in self.terms]
        roots = [term.root * self.sigma for term in self.terms]
        effects = draw_effects(designs, roots, rows, count, random)
        return truth._replace(each_mean=truth.each_mean + effects)

    def of_first_grouping(self, frame: ModelFrame) -> RowEffects:
        fitted = self.terms[0].fitted
        return RowEffects(
            fitted.grouping.name, fitted.grouping.codes(frame), fitted.row_effects(frame)
        )

    def tables(self) -> list[EffectsTable]:
        return [term.level_effects(self.sigma) for term in self.terms]

    def description(self) -> dict[str, Any]:
        return {"random": [term.component(self.sigma) for term in self.terms]}

    def complete_summary(self, summary: Summary, triangle: Triangle) -> Summary:
        """Adds Nakagawa and Schielzeth's two R², and the criteria that count the variances."""
        solution, n = self.population.solution, summary.n
        total_weight = triangle.r.item(0) ** 2
        # These three variances are in units of σ².
        centred_fit = triangle.r[1:, solution.coefficient_columns] @ solution.coefficients
        fixed = float(np.square(centred_fit / self.sigma).sum()) / total_weight * n / (n - 1)
        random = self.mean_variance / self.sigma**2
        residual = n / total_weight
        n_parameters = solution.rank + self.n_variances + 1
        deviance = -2 * self.population.log_likelihood
        return replace(
            summary,
            r_squared=fixed / (fixed + random + residual),
            conditional_r_squared=(fixed + random) / (fixed + random + residual),
            adj_r_squared=None,
            aic=deviance + 2 * n_parameters,
            bic=deviance + math.log(n) * n_parameters,
        )

    def warnings(self) -> list[Notice]:
        notices = []
        # A column of zeros in a term's root is a direction in which its effects do not vary.
        singular = [term.design.text for term in self.terms if not term.root.any(axis=0).all()]
        if singular:
            message = (
                f"The best fit of {listing(singular)} is on the boundary: an effect, or a"
                " combination of effects, has an estimated variance of 0. The true one may be"
                " larger, so what compares its levels has no more df than they can give. To allow"
                " for every variance that suits the rows, send them to /posterior."
            )
            notices.append(Notice("singular_fit", message))
        if not self.is_identified:
            message = (
                "Other variances of the random effects would fit exactly as well, as when an effect"
                " is in two terms or a slope never varies within a level. The coefficients and"
                " their tests would be the same."
            )
            notices.append(Notice("unidentified_variances", message))
        return notices

    def model(self, data: DataSummary, triangle: Triangle) -> Model:
        """The model that these effects and their population make."""
        population = self.population
        return Model(
            design=population.design,
            data=data,
            triangle=triangle,
            inference=population,
            noise=Noise(self.sigma, df=population.solution.residual_df, rss=population.rss),
            effects=self,
            projection=MixedProjection(population.design, population.solution, self),
        )


@dataclass(eq=False)
class MixedProjection(Projection):
    """Takes each fitted row's residual from the mean of its own levels."""

    effects: RandomEffects

    def residuals(self, block: Floats, frame: ModelFrame) -> Floats:
        residuals = super().residuals(block, frame)
        for fitted in self.effects.fitted_groupings:
            residuals -= fitted.row_effects(frame)
        return residuals

    def influence(self, block: Floats, frame: ModelFrame) -> Floats:
        """With the variances held fixed, a leverage is the variance of a fitted mean over σ²."""
        levels = self.effects.predict_levels(block, frame, given=frame.columns)
        response = response_values(self.design, frame)
        # One coordinate whose square is the leverage stands for all of a row's coordinates.
        root_leverage = np.where(levels.least_error == levels.error, levels.error, np.nan)
        rows = np.column_stack([root_leverage, self.residuals(block, frame)])
        return influence(self.solution, rows, response, frame.weighting)


def _bilinear(left: Floats, matrices: Floats, right: Floats) -> Floats:
    """left' M right for each row, from `(a, n)`, `(a, b, n)` and `(b, n)`."""
    return np.asarray(np.einsum("an,abn,bn->n", left, matrices, right))
