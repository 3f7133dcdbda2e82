"""The marginal densities of a posterior's parameters, and of their priors, on grids for drawing."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ..arrays import Floats
from ..numerics.bayes.mixtures import Marginals
from ..numerics.bayes.posterior import Posterior, Prior
from .posterior import PosteriorSummary

_STEPS = 121
_LEAST_LEVEL = 0.95  # A grid reaches beyond this interval, even if a narrower one is reported.
_STIRLING_SHAPE = 1e6  # Above this, a gamma's constant cancels, and Stirling's formula is as good.


class Density(NamedTuple):
    """One parameter's posterior density at `x`, with its credible interval."""

    name: str
    x: Floats
    posterior: Floats
    cred_low: float
    cred_high: float
    prior: Callable[[Floats], Floats] | None
    """The prior's density function, if the prior is proper."""


def densities(summary: PosteriorSummary, indices: list[int], level: float) -> list[Density]:
    """The densities of the coefficients at these indices, and then that of sigma."""
    inference, level = summary.inference, max(level, _LEAST_LEVEL)
    posterior, prior = inference.posterior, inference.posterior.prior
    is_proper = prior.kind != "reference"
    marginals = inference.estimate(inference.design.contrasts()).marginals
    results = []
    for index in indices:
        row = summary.coefficients[index]
        marginal = marginals._replace(
            locations=marginals.locations[[index]], scales=marginals.scales[[index]]
        )
        (low,), (high,) = marginal.interval(level)
        x = np.linspace(low - (high - low) / 2, high + (high - low) / 2, _STEPS)
        density = Density(
            name=row.term,
            x=x,
            posterior=marginal.pdf(x[:, None])[:, 0],
            cred_low=row.cred_low,
            cred_high=row.cred_high,
            prior=partial(_coefficient_prior, prior, index) if is_proper else None,
        )
        results.append(density)

    low, _, high = inference.sigma_quantiles(level)
    widening = (high / low) ** 0.4
    x = np.geomspace(low / widening, high * min(widening, 2), _STEPS)
    sigma = Density(
        name="σ",
        x=x,
        posterior=_sigma_posterior(posterior, x),
        cred_low=summary.sigma.cred_low,
        cred_high=summary.sigma.cred_high,
        prior=partial(_sigma_prior, prior) if is_proper else None,
    )
    return [*results, sigma]


def _coefficient_prior(prior: Prior, index: int, x: Floats) -> Floats:
    """A normal density, or under the conjugate prior a t density, since sigma is unknown too."""
    scale, df = prior.width[[index], None], math.inf
    if prior.kind == "conjugate":
        shape, rate = prior.noise
        scale, df = scale * math.sqrt(rate / shape), 2 * shape
    return Marginals(prior.mean[[index], None], scale, np.ones(1), df).pdf(x[:, None])[:, 0]


def _sigma_prior(prior: Prior, sigma: Floats) -> Floats:
    if prior.kind == "conjugate":
        shape, rate = prior.noise
        return _root_inverse_gamma(sigma, shape, math.sqrt(rate / shape))
    return _log_normal(sigma, *prior.noise)


def _sigma_posterior(posterior: Posterior, sigma: Floats) -> Floats:
    ascent, quadrature = posterior.ascent, posterior.quadrature
    if ascent is not None:
        return _log_normal(sigma, ascent.mean, math.sqrt(ascent.variance))
    if quadrature is None:
        return _root_inverse_gamma(sigma, posterior.df / 2, posterior.sigmas.item())
    log_sigma = np.log(sigma)
    is_inside = (quadrature.nodes[0] < log_sigma) & (log_sigma < quadrature.nodes[-1])
    return np.asarray(np.where(is_inside, quadrature.pdf(log_sigma), 0).clip(0) / sigma)


def _log_normal(sigma: Floats, mean: float, sd: float) -> Floats:
    z = (np.log(sigma) - mean) / sd
    return np.asarray(np.exp(-(z**2) / 2) / (math.sqrt(2 * math.pi) * sd * sigma))


def _root_inverse_gamma(sigma: Floats, shape: float, centre: float) -> Floats:
    """The density of sigma, if sigma² is inverse gamma with a rate of `shape` times `centre`²."""
    log_ratio = 2 * np.log(centre / sigma)
    constant = shape * math.log(shape) - shape - gammaln(shape)
    if shape > _STIRLING_SHAPE:
        constant = math.log(shape / (2 * math.pi)) / 2
    return np.asarray(2 * np.exp(constant + shape * (log_ratio - np.expm1(log_ratio))) / sigma)
