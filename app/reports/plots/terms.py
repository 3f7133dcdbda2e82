"""What is shown term by term: estimates, posterior densities and power."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...analyses.fit import Coefficient, Fit
from ...analyses.posterior import PosteriorSummary
from ...analyses.power import Power, TermPower
from ...arrays import Floats
from ...design.design import INTERCEPT
from ...errors import Problem, unknown_name
from ...numerics.bayes.update import Posterior, sigma_quantiles
from .aspect import MOST_GROUPS
from .residuals import Curve

_MOST_ESTIMATES = 40
_MOST_DENSITIES = 11
_STEPS = 120
_USUAL_LEVEL = 0.95


class Density(NamedTuple):
    name: str
    curve: Curve
    """Scaled to a greatest height of 1."""
    low: float
    high: float


def shown_estimates(fit: Fit, asked: Sequence[str] | None) -> list[Coefficient]:
    """Unless asked otherwise, the slopes. Of very many, those with the largest t."""
    names, rows = fit.model.design.names, fit.coefficients
    sizes = np.nan_to_num(np.abs(np.array([row.statistic for row in rows], float)))
    strongest = sorted(_slopes(names), key=lambda place: -sizes[place])[:_MOST_ESTIMATES]
    return [rows[place] for place in _chosen(names, asked, sorted(strongest), _MOST_ESTIMATES)]


def densities(
    beliefs: PosteriorSummary, asked: Sequence[str] | None, level: float
) -> list[Density]:
    """Of the coefficients, and then of sigma."""
    names, posterior = beliefs.model.design.names, beliefs.model.posterior
    places = _chosen(names, asked, range(len(names)), _MOST_DENSITIES)
    each = beliefs.model.estimate(beliefs.model.design.contrasts()).marginals
    each = each._replace(locations=each.locations[places], scales=each.scales[places])
    low, high = each.interval(wide := max(level, _USUAL_LEVEL))
    x = np.linspace(low - (high - low) / 2, high + (high - low) / 2, _STEPS + 1)
    rows = [beliefs.coefficients[place] for place in places]
    found = [
        Density(row.term, _scaled(points, heights), row.cred_low, row.cred_high)
        for row, points, heights in zip(rows, x.T, each.pdf(x).T, strict=True)
    ]
    sigma = beliefs.sigma
    return [*found, Density("σ", _sigma_density(posterior, wide), sigma.cred_low, sigma.cred_high)]  # noqa: RUF001


def power_curves(
    power: Power, asked: Sequence[str] | None, level: float
) -> tuple[Floats, list[tuple[TermPower, Floats]]]:
    """Numbers of rows that reach past every term's need, and each term's power with them."""
    names = [term.term for term in power.terms]
    usual = [place for place in _slopes(names) if not math.isnan(power.curves.effects[place])]
    places = _chosen(names, asked, usual or [0], MOST_GROUPS)
    needs = [power.terms[place].n_for_power or 0 for place in places]
    rows = np.unique(
        np.geomspace(power.curves.rank + 1, 1.6 * max(power.n, *needs), 2 * _STEPS).round()
    )
    curves = power.curves.select(places).at(rows[:, None], level).T
    return rows, [(power.terms[place], curve) for place, curve in zip(places, curves, strict=True)]


def _slopes(names: Sequence[str]) -> range:
    """An intercept is seldom of interest, and its size would swamp the rest."""
    return range(len(names) > 1 and names[0] == INTERCEPT, len(names))


def _chosen(
    names: Sequence[str], asked: Sequence[str] | None, usual: Sequence[int], most: int
) -> list[int]:
    if not asked:
        return list(usual[:most])
    if len(asked) > most:
        raise Problem("bad_option", f"`terms` has {len(asked)} names. This picture holds {most}.")
    for name in asked:
        if name not in names:
            raise unknown_name("term", name, names)
    return [names.index(name) for name in dict.fromkeys(asked)]


def _sigma_density(posterior: Posterior, level: float) -> Curve:
    low, _, high = sigma_quantiles(posterior, level)
    sigma = np.geomspace(
        low * (low / high) ** 0.4, min(high * (high / low) ** 0.4, 2 * high), _STEPS
    )
    logs = np.log(sigma)
    if posterior.ascent is not None:
        log_density = -((logs - posterior.ascent.mean) ** 2) / (2 * posterior.ascent.variance)
    elif posterior.grid is not None:
        inside = (posterior.grid.nodes[0] < logs) & (logs < posterior.grid.nodes[-1])
        log_density = np.log(np.where(inside, posterior.grid.pdf(logs), 0).clip(0))
    else:  # the precision has a gamma distribution
        log_ratio = 2 * (np.log(posterior.sigmas) - logs)
        log_density = posterior.df / 2 * (log_ratio - np.expm1(log_ratio))
    return _scaled(sigma, np.exp(log_density - log_density.max()) / sigma)


def _scaled(x: Floats, heights: Floats) -> Curve:
    return Curve(x, heights / heights.max())
