"""The posterior of the coefficients and sigma, under each prior, and the Bayes factor."""

import math
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import gammainccinv, gammaincinv, gammaln, ndtri

from ...arrays import Floats
from ..distributions import find_quantile
from ..solution import Solution
from ..triangle import Triangle, norms
from . import variational
from .axes import Axes, along_axes, find_axes, given_sigma, log_sigma_bounds
from .mixtures import Marginals
from .quadrature import Grid, integrate

PriorKind = Literal["reference", "conjugate", "normal"]
Method = Literal["exact", "variational_laplace"]

_ONE = np.ones(1)
_TIGHT = 1e-4
_ZELLNER_SIOW_SCALE = math.sqrt(2) / 4


class Prior(NamedTuple):
    kind: PriorKind
    method: Method
    mean: Floats = np.empty(0)
    width: Floats = np.empty(0)
    """The coefficients' standard deviations: in units of sigma if conjugate."""
    noise: tuple[float, float] = (0, 0)
    """Shape and rate of sigma² if conjugate, or else the mean and sd of log sigma.

    A mean of NaN is left for the data's own scale to set.
    """


class Posterior(NamedTuple):
    """Independent along the axes given sigma. `means` and `variances` have a row per sigma.

    With finite `df`, sigma² is `sigmas²` times df over a chi-squared, and one row describes a t.
    """

    prior: Prior
    axes: Axes | None
    sigmas: Floats
    means: Floats
    variances: Floats
    df: float
    grid: Grid | None = None
    log_evidence: float = math.nan
    ascent: variational.Ascent | None = None

    @property
    def weights(self) -> Floats:
        return _ONE if self.grid is None else self.grid.weights


def update(triangle: Triangle, solution: Solution, prior: Prior) -> Posterior:
    """Raises OverflowError if the prior is too far from the data's scale for float64."""
    if prior.kind == "reference":
        sigmas, flat = np.array([solution.sigma]), np.zeros((1, solution.rank))
        return Posterior(prior, None, sigmas, flat, flat + sigmas**2, solution.residual_df)
    axes = find_axes(solution, triangle.centre.item(-1), prior.mean, prior.width)
    constant = (triangle.log_precision - solution.n * math.log(2 * math.pi)) / 2
    if prior.kind == "conjugate":
        found = _conjugate(solution, prior, axes)
    else:
        found = (_exact if prior.method == "exact" else _variational)(solution, prior, axes)
    if not np.isfinite([found.means, found.variances]).all() or not np.isfinite(found.log_evidence):
        raise OverflowError
    # Where the data are silent, the prior stands.
    unseen = np.zeros((len(found.sigmas), len(prior.mean) - solution.rank))
    prior_variance = found.sigmas[:, None] ** 2 if prior.kind == "conjugate" else 1
    return found._replace(
        means=np.hstack([found.means, unseen]),
        variances=np.hstack([found.variances, unseen + prior_variance]),
        log_evidence=float(found.log_evidence + constant),
    )


def marginals(
    solution: Solution, posterior: Posterior, rows: Floats, noise_weights: Floats | None = None
) -> Marginals:
    """Of combinations of the coefficients, or with `noise_weights`, of new responses."""
    base, loadings = along_axes(solution, posterior.axes, rows)
    locations = base[:, None] + loadings @ posterior.means.T
    if (axes := posterior.axes) is not None:
        # A very tight prior leaves a spread that the least-squares estimate's rounding would swamp.
        weights = rows[:, solution.coefficient_columns]
        widths = norms(weights * posterior.prior.width, 1)
        if (tight := widths < _TIGHT * norms(loadings, 1) * _noise_unit(posterior)).any():
            loadings[tight] = weights[tight] @ axes.prior_loadings
            pulls = loadings[tight, : solution.rank] @ _pulls(posterior, axes).T
            locations[tight] = (weights[tight] @ axes.prior_mean - rows[tight, -1])[:, None] + pulls
    variances = loadings**2 @ posterior.variances.T
    if noise_weights is not None:
        variances += posterior.sigmas**2 / noise_weights[:, None]
    return Marginals(locations, np.sqrt(variances), posterior.weights, posterior.df)


def _noise_unit(posterior: Posterior) -> float:
    """Sigma, in the units that the prior's widths are in."""
    return 1 if posterior.prior.kind == "conjugate" else float(posterior.sigmas.min())


def _pulls(posterior: Posterior, axes: Axes) -> Floats:
    """How far the data move the mean along each axis, measured from the prior's mean."""
    ascent = posterior.ascent
    sigmas = posterior.sigmas if ascent is None else np.array([ascent.effective_sigma])
    return -axes.offsets * posterior.variances[:, : len(axes.offsets)] / sigmas[:, None] ** 2


def sigma_quantiles(posterior: Posterior, level: float) -> Floats:
    """The lower end of the credible interval, the median and the upper end."""
    tail = (1 - level) / 2
    if posterior.ascent is not None:
        margin = math.sqrt(posterior.ascent.variance) * float(ndtri(tail))
        return np.array([math.exp(posterior.ascent.mean + side * margin) for side in (1, 0, -1)])
    if (grid := posterior.grid) is None:
        shape = posterior.df / 2
        gammas = np.array([*gammainccinv(shape, [tail, 0.5]), gammaincinv(shape, tail)])
        return np.asarray(posterior.sigmas * np.sqrt(shape / gammas))
    targets = np.array([tail, 0.5, 1 - tail])
    start = np.interp(targets, np.cumsum(grid.weights) - grid.weights / 2, grid.nodes)
    ends = grid.nodes[:1], grid.nodes[-1:]
    return np.exp(find_quantile(grid.cdf, grid.pdf, targets, *ends, start))


def draw(posterior: Posterior, count: int, random: np.random.Generator) -> tuple[Floats, Floats]:
    """Places along the axes, a row per draw, and the sigma of each."""
    normal = random.standard_normal((count, posterior.means.shape[1]))
    if posterior.axes is not None:
        # Axes of equal width may point anywhere in their plane. This makes the square root of the
        # covariance the symmetric one, which is the same however they point.
        normal = normal @ posterior.axes.basis
    if (grid := posterior.grid) is None:
        stretch = np.sqrt(posterior.df / random.chisquare(posterior.df, count))
        normal *= np.sqrt(posterior.variances) * stretch[:, None]
        return posterior.means + normal, posterior.sigmas * stretch
    if (ascent := posterior.ascent) is not None:
        sigmas = np.exp(random.normal(ascent.mean, math.sqrt(ascent.variance), count))
        return posterior.means[0] + normal * np.sqrt(posterior.variances[0]), sigmas
    assert posterior.axes is not None
    sigmas = np.exp(grid.draw(count, random))
    means, variances = given_sigma(posterior.axes, sigmas)
    normal[:, : means.shape[1]] *= np.sqrt(variances)
    normal[:, : means.shape[1]] += means
    return normal, sigmas


def log_bayes_factor(solution: Solution) -> float:
    """Against the mean alone, under Zellner and Siow's prior (Liang and others, 2008)."""
    if solution.is_perfect or not solution.spans_constant:
        return math.nan
    if not (predictors := solution.rank - 1):
        return 0.0
    unexplained = min((solution.residual_norm / solution.centred_norms.item(-1)) ** 2, 1)
    n, rate = solution.n, _ZELLNER_SIOW_SCALE**2 * solution.n / 2

    def log_density(log_g: Floats) -> Floats:
        prior = (math.log(rate / math.pi) - log_g) / 2 - rate * np.exp(-log_g)
        whole, shrunk = np.logaddexp(0, log_g), np.logaddexp(0, log_g + math.log(unexplained))
        return np.asarray(prior + ((n - 1 - predictors) * whole - (n - 1) * shrunk) / 2)

    low, high = math.log(rate / (predictors + 1)), math.log(2 * n / unexplained)
    return integrate(log_density, low - 1, high + 1).log_integral


def _conjugate(solution: Solution, prior: Prior, axes: Axes) -> Posterior:
    shape, rate = prior.noise
    means, shares = given_sigma(axes, _ONE)
    misfit = (solution.rss + float(axes.offsets @ means[0])) / 2
    new_shape, new_rate = shape + solution.n / 2, rate + misfit
    evidence = gammaln(new_shape) - gammaln(shape) - np.log1p(axes.widths**2).sum() / 2
    evidence -= shape * np.log1p(misfit / rate) + solution.n / 2 * math.log(new_rate)
    variance = new_rate / new_shape
    sigmas, df = np.sqrt([variance]), 2 * new_shape
    return Posterior(prior, axes, sigmas, means, shares * variance, df, log_evidence=evidence)


def _exact(solution: Solution, prior: Prior, axes: Axes) -> Posterior:
    """Given sigma the coefficients integrate out, which leaves one dimension."""
    middle, spread = prior.noise
    widths, offsets, rss = axes.widths**2, axes.offsets**2, solution.rss

    def log_density(log_sigma: Floats) -> Floats:
        variance = np.exp(2 * log_sigma)
        totals = variance[:, None] + widths
        penalty = (np.log(totals) + offsets / totals).sum(axis=1) + rss / variance
        penalty += ((log_sigma - middle) / spread) ** 2 + math.log(2 * math.pi * spread**2)
        return np.asarray(-penalty / 2 - solution.residual_df * log_sigma)

    # Outside these bounds the likelihood and the prior slope the same way.
    least, most = log_sigma_bounds(solution, axes)
    # With no residual, only the prior keeps sigma from zero.
    pull = 0 if rss else solution.residual_df * spread**2
    grid = integrate(log_density, min(middle, least) - 1 - pull, max(middle, most))
    sigmas = np.exp(grid.nodes)
    means, variances = given_sigma(axes, sigmas)
    return Posterior(prior, axes, sigmas, means, variances, math.inf, grid, grid.log_integral)


def _variational(solution: Solution, prior: Prior, axes: Axes) -> Posterior:
    ascent = variational.ascend(solution, axes, *prior.noise)
    evidence, mean, variance, *_ = ascent
    grid = integrate(lambda log_sigma: -((log_sigma - mean) ** 2) / (2 * variance), mean, mean)
    moments = given_sigma(axes, np.full(len(grid.nodes), ascent.effective_sigma))
    return Posterior(prior, axes, np.exp(grid.nodes), *moments, math.inf, grid, evidence, ascent)
