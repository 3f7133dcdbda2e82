"""The marginal densities of a posterior's parameters, and of their priors, on grids for drawing."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..models.posterior import variance_rows
from ..numerics.bayes.mixed import MixedPosterior
from ..numerics.bayes.mixtures import Marginals
from ..numerics.bayes.posterior import Prior
from .posterior import PosteriorSummary

_STEPS = 121
_LEAST_LEVEL = 0.95  # A grid reaches beyond this interval, even if a narrower one is reported.
_MOST_VARIANCES = 12  # More panels than this would be too small to read.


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
    """The densities of the coefficients at these indices, of sigma, and of any variances."""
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
        posterior=posterior.sigma_density(x),
        cred_low=summary.sigma.cred_low,
        cred_high=summary.sigma.cred_high,
        prior=prior.sigma_density if is_proper else None,
    )
    return [*results, sigma, *islice(_variance_densities(summary, level), _MOST_VARIANCES)]


def _coefficient_prior(prior: Prior, index: int, x: Floats) -> Floats:
    """A normal density, or under the conjugate prior a t density, since sigma is unknown too."""
    scale, df = prior.width[[index], None], math.inf
    if prior.kind == "conjugate":
        scale, df = scale * math.sqrt(prior.rate / prior.shape), 2 * prior.shape
    return Marginals(prior.mean[[index], None], scale, np.ones(1), df).pdf(x[:, None])[:, 0]


def _variance_densities(summary: PosteriorSummary, level: float) -> Iterator[Density]:
    """The density of each sd and correlation, from those of their logs and inverse tanh."""
    posterior = summary.inference.posterior
    if not isinstance(posterior, MixedPosterior):
        return
    for term, rows in zip(summary.random, variance_rows(summary.model), strict=True):
        for name, sd, row in zip(term.terms, term.sd, rows.sds, strict=True):
            low, _, high = np.exp(posterior.interval(row, level))
            x = np.linspace(max(low - (high - low) / 3, low / 2), high + (high - low) / 3, _STEPS)
            yield Density(
                name=f"sd: {name} | {term.group}",
                x=x,
                posterior=posterior.density(row, np.log(x)) / x,
                cred_low=sd.cred_low,
                cred_high=sd.cred_high,
                prior=None,
            )
        for correlation, row in zip(term.correlation, rows.correlations.values(), strict=True):
            low, _, high = posterior.interval(row, level)
            angles = np.linspace(low - (high - low) / 4, high + (high - low) / 4, _STEPS)
            yield Density(
                name=f"cor: {', '.join(correlation.terms)} | {term.group}",
                x=np.tanh(angles),
                posterior=posterior.density(row, angles) * np.cosh(angles) ** 2,
                cred_low=correlation.cred_low,
                cred_high=correlation.cred_high,
                prior=None,
            )
