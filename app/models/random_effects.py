"""Random effects: each grouping's fitted variances, and the effects of its levels."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Mask
from ..design.blocks import response_values
from ..design.frame import HeldRows, ModelFrame
from ..design.grouping import Grouping
from ..design.random_terms import RandomDesign, draw_effects
from ..errors import Notice, listing, quoted
from ..formula.terms import Combination
from ..numerics.diagnostics import influence
from ..numerics.distributions import Estimates
from ..numerics.mixed import estimates as optimum
from ..numerics.mixed.estimates import Shared
from ..numerics.mixed.stages import runs
from ..numerics.summary import Summary
from ..numerics.triangle import Triangle, norms
from ..tables.table import ColumnSpec
from .model import DataSummary, Model
from .parts import Effects, EffectsTable, Noise, PredictedMean, Projection, Remark, RowEffects
from .satterthwaite import SatterthwaiteInference

SharedErrors = Mapping[tuple[int, int], Shared]
"""By the places of two factors."""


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


class RandomFactor(NamedTuple):
    """All the random terms of one grouping, side by side."""

    grouping: Grouping
    terms: Sequence[RandomDesign]
    effects: optimum.Effects

    def placed_terms(self) -> list["FittedTerm"]:
        spans = runs(len(term.names) for term in self.terms)
        return [FittedTerm(self, *pair) for pair in zip(self.terms, spans, strict=True)]

    def loadings(self, frame: ModelFrame) -> Floats:
        """What each row takes from each of its level's independent effects."""
        return np.hstack([term.columns(frame) for term in self.terms]) @ self.effects.root

    def fitted(self, frame: ModelFrame) -> Floats:
        """What the effects add to fitted rows."""
        parts = self.effects.root.dot(self.effects.modes.take(self.grouping.codes(frame), axis=1))
        for _, term, span in self.placed_terms():
            if term.design.layout:
                parts[span] *= term.columns(frame).T
        return np.asarray(parts.sum(axis=0))


class FittedTerm(NamedTuple):
    factor: RandomFactor
    design: RandomDesign
    span: slice
    """Its place among the factor's effects."""

    @property
    def root(self) -> Floats:
        return self.factor.effects.root[self.span, self.span]

    def component(self, sigma: float) -> VarianceComponent:
        grouping, sizes = self.factor.grouping, norms(self.root, 1)
        axes = self.root / sizes[:, None]
        correlation = axes @ axes.T if self.design.is_correlated else np.eye(len(axes))
        np.fill_diagonal(correlation, 1)
        figures = (sizes * sigma).tolist(), correlation.clip(-1, 1).tolist()
        return VarianceComponent(grouping.name, grouping.size, list(self.design.names), *figures)

    def level_effects(self, sigma: float) -> EffectsTable:
        grouping, _, (root, modes, variances, _) = self.factor
        root = root[self.span]
        errors = sigma * np.sqrt(np.einsum("ea,abl,eb->el", root, variances, root))
        named = (dict(zip(self.design.names, rows, strict=True)) for rows in (root @ modes, errors))
        return EffectsTable(grouping.name, grouping.labels(), *named)


class LevelMeans(NamedTuple):
    """For some rows. Errors and variances are in units of the residual's."""

    effect: Floats
    """What their levels add to the population's mean."""
    error: Floats
    """Of the two together, as a prediction of the true mean."""
    is_exact: Mask
    """For a row of fitted levels: false if its error is only an upper bound."""
    new_variance: Floats
    """Of the effects of levels that were not fitted."""
    n_new: list[int]
    """For each factor, the rows that have such a level."""


def by_group(terms: Sequence[RandomDesign]) -> dict[Combination, list[RandomDesign]]:
    found: dict[Combination, list[RandomDesign]] = {}
    for term in terms:
        found.setdefault(term.group, []).append(term)
    return found


def level_means(
    factors: Sequence[RandomFactor],
    shared: SharedErrors,
    frame: ModelFrame,
    given: Collection[str],
    whitened: Floats,
) -> LevelMeans:
    """`whitened` is the rows' design, and `given` the grouping columns to heed."""
    effect, variance, unknown = np.zeros((3, frame.n))
    is_exact, n_new, rows = np.ones(frame.n, bool), [], []
    for factor in factors:
        grouping, (_, modes, variances, shifts) = factor.grouping, factor.effects
        is_given = all(name in given for name in grouping.names)
        codes = grouping.codes(frame) if is_given else np.full(frame.n, -1)
        loadings, is_new = factor.loadings(frame).T, codes < 0
        unknown += np.square(loadings).sum(axis=0) * is_new
        loadings = loadings * ~is_new
        effect += (loadings * modes.take(codes, 1)).sum(axis=0)
        whitened = whitened - np.einsum("can,an->nc", shifts.take(codes, 2), loadings)
        own = np.einsum("an,abn,bn->n", loadings, variances.take(codes, 2), loadings)
        variance += own
        n_new.append(int(is_new.sum()))
        rows.append((codes, loadings, own))
    for first, second in combinations(range(len(factors)), 2):
        (codes, loadings, own), (other_codes, other_loadings, other) = rows[first], rows[second]
        # Where a covariance was not kept, the most that it could be stands in.
        covariance, is_kept = np.sqrt(own * other), np.zeros(frame.n, bool)
        if (first, second) in shared:
            kept, covariances = shared[first, second]
            pairs = codes * factors[second].grouping.size + other_codes
            places = kept.searchsorted(pairs).clip(max=len(kept) - 1)
            exact = np.einsum("an,abn,bn->n", loadings, covariances.take(places, 2), other_loadings)
            is_kept = kept[places] == pairs
            covariance[is_kept] = exact[is_kept]
        variance += 2 * covariance
        is_exact &= is_kept
    error = np.hypot(norms(whitened, 1), np.sqrt(variance.clip(0)))
    return LevelMeans(effect, error, is_exact, unknown, n_new)


@dataclass(eq=False)
class RandomEffects(Effects):
    kind = "mixed"
    have_errors = True

    population: SatterthwaiteInference
    """The fixed effects, which give the mean over all levels."""
    factors: Sequence[RandomFactor]
    shared: SharedErrors
    mean_variance: float
    """What the random effects add to the variance of an average row."""
    is_identified: bool
    """False if other variances would fit exactly as well."""

    @property
    def sigma(self) -> float:
        return self.population.fixed.sigma

    @cached_property
    def terms(self) -> list[FittedTerm]:
        """The random terms in the formula's order. The factors are in order of size."""
        remaining = {factor.grouping.names: iter(factor.placed_terms()) for factor in self.factors}
        return [next(remaining[term.group]) for term in self.population.design.terms.random]

    @property
    def groupings(self) -> list[Grouping]:
        return [factor.grouping for factor in self.factors]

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
        return max(len(factor.effects.root) for factor in self.factors)

    def mean_effect(self, coefficients: Floats) -> float:
        """Random effects have a mean of zero."""
        return 0.0

    def add_average(self, estimates: Estimates, contrasts: Floats) -> Estimates:
        return estimates

    def predict(self, block: Floats, frame: ModelFrame) -> PredictedMean:
        return self._predict(block, frame, given=frame.columns.keys())

    def predict_population(self, block: Floats, frame: ModelFrame) -> PredictedMean:
        return self._predict(block, frame, given=())

    def _predict(self, block: Floats, frame: ModelFrame, given: Collection[str]) -> PredictedMean:
        """`given` names the grouping columns to heed. Any other grouping has a new level."""
        population = self.population.predict(block)
        whitened = self.population.whiten(block)
        levels = level_means(self.factors, self.shared, frame, given, whitened)
        values = population.estimates.value + levels.effect
        errors = np.where(np.isnan(values), np.nan, self.sigma * levels.error)
        remarks = dict(population.remarks)
        for factor, count in zip(self.factors, levels.n_new, strict=True):
            name = quoted(factor.grouping.name)
            words = f"had no fitted level of {name}, and got the mean of its population."
            remarks[Remark("new_group", words)] = count
        means = Estimates(values, errors, population.estimates.df)
        return PredictedMean(means, remarks, levels.new_variance)

    def draw(self, rows: HeldRows, count: int, random: np.random.Generator) -> Floats:
        """Every level is new, and each response has its own effects."""
        designs = [term.design for term in self.terms]
        roots = [term.root * self.sigma for term in self.terms]
        return np.asarray(draw_effects(designs, roots, rows, count, random))

    def of_first_grouping(self, frame: ModelFrame) -> RowEffects:
        factor = self.terms[0].factor
        return RowEffects(factor.grouping.name, factor.grouping.codes(frame), factor.fitted(frame))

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
                " combination of effects, has a variance of 0. The tests are valid."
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
        for factor in self.effects.factors:
            residuals -= factor.fitted(frame)
        return residuals

    def influence(self, block: Floats, frame: ModelFrame) -> Floats:
        """With the variances held fixed, a leverage is the variance of a fitted mean over σ²."""
        effects = self.effects
        whitened = effects.population.whiten(block)
        levels = level_means(effects.factors, effects.shared, frame, frame.columns, whitened)
        response = response_values(self.design, frame)
        # One coordinate whose square is the leverage stands for all of a row's coordinates.
        root_leverage = np.where(levels.is_exact, levels.error, np.nan)
        rows = np.column_stack([root_leverage, self.residuals(block, frame)])
        return influence(self.solution, rows, response, frame.weighting)
