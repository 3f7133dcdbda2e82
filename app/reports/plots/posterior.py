"""The picture of a posterior: each parameter's density, in front of its prior."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.special import gammaln

from ...analyses.posterior import PosteriorSummary
from ...arrays import Floats
from ...numerics.bayes.mixtures import Marginals
from ...numerics.bayes.update import Posterior, Prior, sigma_quantiles
from .chart import (
    BLUE,
    GUIDE,
    VERMILION,
    AxisRange,
    Chart,
    Style,
    number,
    percent,
)
from .terms import chosen_terms, selection_notes

Density = Callable[[Floats], Floats]

_MOST_DENSITIES = 11
_STEPS = 121
_CREDIBLE: Style = {"facecolor": (BLUE, 0.25)}
_PRIOR: Style = {"color": VERMILION, "linewidth": 1.2}


def posterior_chart(summary: PosteriorSummary, terms: Sequence[str] | None, level: float) -> Chart:
    design, posterior = summary.model.design, summary.model.posterior
    places = chosen_terms(design.names, terms, range(len(design.names)), _MOST_DENSITIES)
    chart = Chart(f"Posterior: {design.terms.text}", *selection_notes(places, design.names))
    chart.key(f"{percent(level)} credible interval", _CREDIBLE)
    prior, wide = posterior.prior, max(level, 0.95)
    if is_proper := prior.kind != "reference":
        chart.key("Prior", _PRIOR)

    each = summary.model.estimate(design.contrasts()).marginals
    for place in places:
        row = summary.coefficients[place]
        own = each._replace(locations=each.locations[[place]], scales=each.scales[[place]])
        (low,), (high,) = own.interval(wide)
        x = np.linspace(low - (high - low) / 2, high + (high - low) / 2, _STEPS)
        before = partial(_coefficient_prior, prior, place) if is_proper else None
        _draw(chart, row.term, x, own.pdf(x[:, None])[:, 0], row.cred_low, row.cred_high, before)

    low, _, high = sigma_quantiles(posterior, wide)
    x = np.geomspace(low * (low / high) ** 0.4, min(high * (high / low) ** 0.4, 2 * high), _STEPS)
    ends = summary.sigma.cred_low, summary.sigma.cred_high
    before = partial(_sigma_prior, prior) if is_proper else None
    _draw(chart, "σ", x, _sigma_posterior(posterior, x), *ends, before)  # noqa: RUF001
    return chart


def _draw(
    chart: Chart,
    name: str,
    x: Floats,
    density: Floats,
    low: float,
    high: float,
    prior: Density | None,
) -> None:
    """Both densities are on one scale, so a vague prior lies flat along the axis."""
    digits = next((count for count in range(2, 16) if number(low, count) != number(high, count)), 2)
    title, peak = f"{number(low, digits + 1)} to {number(high, digits + 1)}", density.max()
    around = np.linspace(x[0] - np.ptp(x) / 2, x[-1] + np.ptp(x) / 2, 2 * _STEPS)
    before = np.zeros(len(around)) if prior is None else prior(around) / peak
    scale = AxisRange.around(title, x, around[before > 0.05])  # wider where the prior can be seen
    top = np.nanmax(np.append(before, 1)).clip(1, 3)
    axes = chart.panel(scale, AxisRange("", 0, 1.05 * top, "unlabelled"), name)
    inside = np.concatenate([[low], x[(low < x) & (x < high)], [high]])
    axes.fill_between(inside, np.interp(inside, x, density / peak), **_CREDIBLE)
    axes.axvline(0, **GUIDE)
    if prior is not None:
        axes.plot(around, before, **_PRIOR)
    axes.plot(x, density / peak, color=BLUE)


def _coefficient_prior(prior: Prior, place: int, x: Floats) -> Floats:
    """A normal, or under the conjugate prior a t, since sigma is unknown too."""
    width, df = prior.width[[place], None], math.inf
    if prior.kind == "conjugate":
        shape, rate = prior.noise
        width, df = width * math.sqrt(rate / shape), 2 * shape
    return Marginals(prior.mean[[place], None], width, np.ones(1), df).pdf(x[:, None])[:, 0]


def _sigma_prior(prior: Prior, sigma: Floats) -> Floats:
    first, second = prior.noise
    if prior.kind == "conjugate":
        return _root_inverse_gamma(sigma, first, math.sqrt(second / first))
    return _log_normal(sigma, first, second)


def _sigma_posterior(posterior: Posterior, sigma: Floats) -> Floats:
    if (ascent := posterior.ascent) is not None:
        return _log_normal(sigma, ascent.mean, math.sqrt(ascent.variance))
    if (grid := posterior.grid) is None:
        return _root_inverse_gamma(sigma, posterior.df / 2, posterior.sigmas.item())
    logs = np.log(sigma)
    inside = (grid.nodes[0] < logs) & (logs < grid.nodes[-1])
    return np.asarray(np.where(inside, grid.pdf(logs), 0).clip(0) / sigma)


def _log_normal(sigma: Floats, mean: float, sd: float) -> Floats:
    z = (np.log(sigma) - mean) / sd
    return np.asarray(np.exp(-(z**2) / 2) / (math.sqrt(2 * math.pi) * sd * sigma))


def _root_inverse_gamma(sigma: Floats, shape: float, centre: float) -> Floats:
    """The density of sigma, if sigma² is inverse gamma with a rate of `shape` times `centre`²."""
    log_ratio = 2 * np.log(centre / sigma)
    constant = shape * math.log(shape) - shape - gammaln(shape)
    if shape > 1e6:  # those terms cancel, and Stirling's formula is as good
        constant = math.log(shape / (2 * math.pi)) / 2
    return np.asarray(2 * np.exp(constant + shape * (log_ratio - np.expm1(log_ratio))) / sigma)
