"""The posterior of a mixed model: how it is found from the rows, and its random effects.

Its inference and its noise are those of any posterior, over the mixture of `bayes/mixed.py`. Its
effects are those of a mixed fit that has the posterior's moments, so that a known level's error is
bounded as a fit's is. The mixture then gives each prediction its shape.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, fields
from functools import partial
from typing import Self

import numpy as np

from ..arrays import Floats
from ..design.frame import HeldRows, ModelFrame, Rows
from ..design.random_terms import RandomDesign, draw_effects
from ..design.reading import ModelData
from ..limits import enforce_limit
from ..numerics.bayes import mixed
from ..numerics.bayes.cubature import MOST_REPRESENTATIVES
from ..numerics.bayes.joint import JointDensity
from ..numerics.bayes.levels import LevelCovariates, TypicalLevel, Whitening, level_posterior
from ..numerics.bayes.mixed import MixedPosterior
from ..numerics.bayes.mixtures import Marginals
from ..numerics.bayes.posterior import Prior, along_axes, find_axes, log_constant
from ..numerics.bayes.variances import StandardColumns, VariancePrior
from ..numerics.mixed.batch import BatchCriterion
from ..numerics.mixed.products import runs
from ..numerics.triangle import Triangle, norms
from ..settings import settings
from . import least_squares
from .mixed_fit import ReducedRows, find_optimum, reduce_mixed
from .model import DataSummary, Model
from .parts import PredictedMean, TrueParameters
from .posterior import PosteriorEstimates, PosteriorInference, checked_prior, refusing_far_prior
from .random_effects import LevelPrediction, RandomEffects
from .satterthwaite import SatterthwaiteInference

_SETTLING_SHARE = 0.75
"""The share of the limit on work that a sample may use up in trying to settle."""


@dataclass(eq=False, kw_only=True)
class PosteriorEffects(RandomEffects):
    """The inherited fields are those of the fit that has the posterior's means and covariances."""

    posterior: MixedPosterior
    typical: TypicalLevel

    @classmethod
    def of(cls, moments: RandomEffects, posterior: MixedPosterior, typical: TypicalLevel) -> Self:
        inherited = {field.name: getattr(moments, field.name) for field in fields(moments)}
        return cls(**inherited, posterior=posterior, typical=typical)

    @property
    def _spans(self) -> list[slice]:
        """Where each grouping's effects lie among those of `typical`."""
        return runs(len(fitted.effects.root) for fitted in self.fitted_groupings)

    def _predict(self, block: Floats, frame: ModelFrame, given: Collection[str]) -> PredictedMean:
        levels = self.predict_levels(block, frame, given)
        all_loadings = np.hstack([fitted.loadings(frame) for fitted in self.fitted_groupings])
        loadings = np.vstack([rows.loadings for rows in levels.by_grouping]).T
        new_variances = [
            np.square((all_loadings - loadings) @ root).sum(axis=1) for root in self.typical.roots
        ]
        shape = self._typical_mean(block, loadings, self._level_covariates(levels))

        population = self.posterior.marginals(self.population.ordinary, block)
        variances = (self.sigma * levels.error) ** 2
        # Where a row is not estimable, the prior adds a variance that the fit knows nothing of.
        if self.population.ordinary.aliased:
            estimable = self.sigma * norms(self.population.whiten(block), 1)
            variances += (population.sd() ** 2 - estimable**2).clip(0)
        # The shape is moved and stretched to the row's own mean and sd.
        stretch = np.where(loadings.any(axis=1), np.sqrt(variances) / shape.sd(), 1)[:, None]
        centres = population.mean() + levels.effect
        locations = centres[:, None] + stretch * (shape.locations - shape.mean()[:, None])
        means = PosteriorEstimates(
            shape._replace(locations=locations, scales=stretch * shape.scales)
        )
        remarks = self._remarks(levels, np.ones(frame.n, bool))
        return PredictedMean(means, remarks, np.array(new_variances), levels.effect_variance)

    def _level_covariates(self, levels: LevelPrediction) -> LevelCovariates:
        """The covariates of each row's levels, with zeros for a new one."""
        size = self._spans[-1].stop
        modes, shifts, covariances = [], [], np.zeros((size, size, len(levels.effect)))
        for fitted, rows, span in zip(
            self.fitted_groupings, levels.by_grouping, self._spans, strict=True
        ):
            codes, is_known = rows.codes, rows.codes >= 0
            modes.append(fitted.effects.modes[:, codes] * is_known)
            covariances[span, span] = fitted.effects.variances[:, :, codes] * is_known
            for effect in np.eye(len(rows.loadings)):
                shifts.append(fitted.shifts_at(codes, np.outer(effect, is_known))[0])
        slopes = -self.sigma * np.array(shifts).transpose(2, 0, 1)
        return LevelCovariates.of(np.vstack(modes), slopes, covariances)

    def _typical_mean(
        self, block: Floats, loadings: Floats, covariates: LevelCovariates
    ) -> Marginals:
        """The posterior of each row's mean, if its fitted levels were typical.

        `loadings` is `(n, Q)`, with zeros for a new level.
        """
        posterior, typical, rank = self.posterior, self.typical, self.population.ordinary.rank
        t_roots = Whitening.of(posterior.components, rank).t_roots
        values, slopes = along_axes(self.population.ordinary, posterior.axes, block)
        locations = values[:, None] + slopes @ posterior.means.T
        variances = np.empty_like(locations)
        for index, root in enumerate(posterior.components.roots):
            locations[:, index] += typical.means.at(index, loadings, covariates.means)[:, 0]
            on_delta = typical.slopes.at(index, loadings, covariates.slopes)
            on_normals = slopes @ root
            on_normals[:, :rank] += on_delta @ t_roots[index, :-1, :-1]
            covariances = typical.covariances.at(index, loadings, covariates.covariances)
            given_delta = (covariances * loadings).sum(axis=1).clip(0)
            variances[:, index] = np.square(on_normals).sum(axis=1) + given_delta
        return Marginals(locations, np.sqrt(variances), posterior.weights, math.inf)

    def add_draws(
        self, truth: TrueParameters, rows: HeldRows, count: int, random: np.random.Generator
    ) -> TrueParameters:
        """Every level is new, and each response has the variances that go with its coefficients."""
        relative_roots = self.typical.roots[truth.components]
        all_roots = relative_roots * self.posterior.sigmas[truth.components, None, None]
        designs: list[RandomDesign] = []
        roots: list[Floats] = []
        for fitted, span in zip(self.fitted_groupings, self._spans, strict=True):
            root = fitted.effects.root @ all_roots[:, span, span]
            designs += fitted.terms
            roots += [root[:, term.span, term.span] for term in fitted.fitted_terms()]
        effects = draw_effects(designs, roots, rows, count, random)
        return truth._replace(each_mean=truth.each_mean + effects)

    def model(self, data: DataSummary, triangle: Triangle) -> Model:
        design = self.population.design
        inference = PosteriorInference(design, self.population.ordinary, self.posterior)
        return Model(
            design=design,
            data=data,
            triangle=triangle,
            inference=inference,
            noise=inference.noise(),
            effects=self,
        )


def fit_posterior(data: ModelData, prior: Prior, level: float, *, keeps_level_means: bool) -> Model:
    """The posterior of a formula with random terms. It is settled for intervals of this level."""
    reduced = reduce_mixed(data.design, data.rows, data.specification.levels)
    triangle, ordinary = reduced.triangle, reduced.ordinary
    prior = checked_prior(prior, data.design, triangle, ordinary)
    with refusing_far_prior():
        axes = None
        if prior.kind != "reference":
            axes = find_axes(ordinary, triangle.centre.item(-1), prior.mean, prior.width)
        variances = VariancePrior(reduced.products, _standard_columns(data.rows, reduced))
        joint = JointDensity(BatchCriterion(reduced.products), variances, prior, axes)
        _check_work(joint)
        fit = find_optimum(reduced.products, "reml", triangle)
        starts = joint.starts([modes.root for modes in fit.conditional_modes], fit.fixed.sigma)
        most_work = _SETTLING_SHARE * settings().max_work
        posterior, points = mixed.update(joint, ordinary, starts, level, most_work)
        moments, typical = level_posterior(joint, posterior.components, points)
    population = SatterthwaiteInference(
        design=data.design, ordinary=ordinary, fixed=moments.fixed, method="reml", log_likelihood=0
    )
    effects = PosteriorEffects(
        population=population,
        fitted_groupings=reduced.fitted_groupings(moments.conditional_modes),
        cross_covariances=moments.cross_covariances,
        correlation_ranges=moments.correlation_ranges,
        mean_variance=0,
        mean_error_variance=moments.effects_df / triangle.r.item(0) ** 2,
        is_identified=True,
        keeps_level_means=keeps_level_means,
        posterior=posterior._replace(log_evidence=posterior.log_evidence + log_constant(triangle)),
        typical=typical,
    )
    return effects.model(least_squares.summarise_data(data, reduced.inputs), triangle)


def _check_work(joint: JointDensity) -> None:
    advice = "Use fewer random effects, or || for |."
    if joint.prior.method == "exact":
        advice = 'The `method` "variational_laplace" takes far fewer.'
    what = "Multiply-adds to integrate over the variances"
    enforce_limit("max_work", mixed.least_work(joint), what, advice=advice)
    n_numbers = MOST_REPRESENTATIVES * max(joint.rank, len(joint.prior.mean)) ** 2
    enforce_limit("max_cells", n_numbers, "Numbers in the posterior's covariances")


def _standard_columns(rows: Rows, reduced: ReducedRows) -> list[StandardColumns]:
    """For each grouping, the centres and scales on which the variances' prior is stated."""
    mean_weight = reduced.triangle.r.item(0) ** 2 / reduced.triangle.n
    standard = []
    for terms in reduced.terms:
        centres, scales = np.hstack([_centres_and_scales(term, rows) for term in terms])
        standard.append(StandardColumns(centres, scales * math.sqrt(mean_weight)))
    return standard


def _centres_and_scales(term: RandomDesign, rows: Rows) -> Floats:
    """`(2, k)`, for one term's columns. A row counts by its frequency, but not by its precision."""
    if not term.design.layout:  # It has only a column of ones.
        return np.array([[0.0], [1.0]])
    blocks = rows.map(partial(_moments, term), term.design.width)
    counts, means, variances = map(np.array, zip(*blocks, strict=True))
    mean = np.average(means, 0, counts)
    centres = np.zeros_like(mean)
    if term.is_correlated and term.design.terms.intercept:
        centres[1:] = mean[1:]
    mean_squares = np.average(variances + (means - centres) ** 2, 0, counts)
    return np.array([centres, np.sqrt(mean_squares)])


def _moments(term: RandomDesign, frame: ModelFrame) -> tuple[int, Floats, Floats]:
    """A block's number of observations, and the mean and variance of each of the term's columns."""
    columns = term.columns(frame)
    means = np.average(columns, 0, frame.frequencies)
    variances = np.average((columns - means) ** 2, 0, frame.frequencies)
    return frame.weighting.count(frame.n), means, variances
