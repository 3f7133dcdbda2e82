"""What a posterior's string keeps, besides the fit that `layouts.py` writes.

A linear model's posterior is kept as its prior, and is computed again when it is opened. A mixed
model's cannot be, so its string also has the mixture.
"""

import numpy as np

from ..design.design import Design
from ..numerics.bayes.cubature import MOST_REPRESENTATIVES
from ..numerics.bayes.levels import LevelRegression, TypicalLevel
from ..numerics.bayes.mixed import SCORES, Components, MixedPosterior
from ..numerics.bayes.posterior import Axes, PosteriorMethod, Prior, PriorKind
from ..numerics.triangle import Triangle
from .codec import Array, Contents, Field, Layout, expect
from .mixed_posterior import PosteriorEffects
from .posterior import checked_prior
from .random_effects import RandomEffects

_PRIOR: Layout = {"kind": Field("prior", PriorKind), "method": Field("method", PosteriorMethod)}
_MIXED_PRIOR: Layout = {**_PRIOR, "method": Field("posterior_method", PosteriorMethod)}
"""In a mixed model's string, `method` is taken by the fit."""
# Axes of equal width may point anywhere in their plane, so another machine could find others.
_AXES: Layout = {
    "rotation": Array("axes_rotation", ("rank", "rank")),
    "prior_sds": Array("axes_sds", ("rank",)),
    "offsets": Array("axes_offsets", ("rank",)),
    "loadings": Array("axes_loadings", ("p", "p")),
    "basis": Array("axes_basis", ("p", "p")),
}
_SUMMARY: Layout = {
    "quantiles": Array("quantiles", ("n_quantities", len(SCORES))),
    "converged": Field("converged", bool),
}
_COMPONENTS: Layout = {
    "weights": Array("component_weights", ("k",)),
    "sigmas": Array("component_sigmas", ("k",)),
    "means": Array("component_means", ("k", "p")),
    "roots": Array("component_roots", ("k", "p", "p")),
}
_REGRESSION: Layout = {
    "slopes": Array("typical_{}_slopes", ("k", "q", "n_covariates")),
    "intercepts": Array("typical_{}_intercepts", ("k", "q", "m")),
}


def write_prior(contents: Contents, prior: Prior, design: Design) -> None:
    contents.write(_MIXED_PRIOR if design.terms.random else _PRIOR, prior)
    if prior.kind != "reference":
        contents.arrays["prior"] = np.array([prior.mean, prior.width])
        of_sigma = [prior.log_sigma_mean, prior.log_sigma_sd]
        if prior.kind == "conjugate":
            of_sigma = [prior.shape, prior.rate]
        contents.arrays["prior_noise"] = np.array(of_sigma)


def read_prior(contents: Contents, design: Design) -> Prior:
    prior = Prior(**contents.read(_MIXED_PRIOR if design.terms.random else _PRIOR))
    if prior.kind == "reference":
        return prior
    mean, width = contents.array("prior", 2, len(design.names))
    first, second = contents.array("prior_noise", 2).tolist()
    if prior.kind == "conjugate":
        return prior._replace(mean=mean, width=width, shape=first, rate=second)
    return prior._replace(mean=mean, width=width, log_sigma_mean=first, log_sigma_sd=second)


def write_mixture(contents: Contents, effects: PosteriorEffects) -> None:
    if effects.posterior.axes is not None:
        contents.write(_AXES, effects.posterior.axes)
    contents.write(_SUMMARY, effects.posterior)
    contents.write(_COMPONENTS, effects.posterior.components)
    contents.arrays["typical_roots"], *regressions = effects.typical
    for index, regression in enumerate(regressions):
        contents.write(_REGRESSION, regression, index)


def read_mixture(
    contents: Contents, moments: RandomEffects, triangle: Triangle
) -> PosteriorEffects:
    design, ordinary = moments.population.design, moments.population.ordinary
    prior = checked_prior(read_prior(contents, design), design, triangle, ordinary)
    k, p = len(contents.array("component_weights", None)), len(design.names)
    components = Components(**contents.read(_COMPONENTS, k=k, p=p))
    is_sound = (components.weights > 0).all() and (components.sigmas > 0).all()
    expect(is_sound and k <= MOST_REPRESENTATIVES, "its mixture is impossible")
    expect(np.isclose(components.weights.sum(), 1), "its mixture is impossible")
    summary = contents.read(_SUMMARY, n_quantities=1 + moments.n_variances)
    expect((np.diff(summary["quantiles"]) >= 0).all(), "its quantiles are out of order")
    q = sum(len(fitted.effects.root) for fitted in moments.fitted_groupings)
    typical = TypicalLevel(
        roots=contents.array("typical_roots", k, q, q),
        means=LevelRegression(**contents.read(_REGRESSION, 0, k=k, q=q, m=1, n_covariates=2 * q)),
        slopes=LevelRegression(
            **contents.read(_REGRESSION, 1, k=k, q=q, m=ordinary.rank, n_covariates=q)
        ),
        covariances=LevelRegression(**contents.read(_REGRESSION, 2, k=k, q=q, m=q, n_covariates=q)),
    )
    axes = None
    if prior.kind != "reference":
        axes = Axes(prior_mean=prior.mean, **contents.read(_AXES, p=p, rank=ordinary.rank))
    posterior = MixedPosterior(prior=prior, axes=axes, components=components, **summary)
    return PosteriorEffects.of(moments, posterior, typical)
