"""The Bayesian posterior of a linear model, as its inference and its noise.

The posterior of any contrast is a mixture, with one component for each value of sigma at which
`numerics/bayes` evaluates it. Under the reference and conjugate priors it is a single t.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..arrays import Floats
from ..design.blocks import over_blocks
from ..design.design import Design
from ..design.frame import HeldRows, ModelFrame
from ..design.generators import check_generated
from ..design.inputs import InputSummary
from ..errors import Notice, Problem, listing
from ..limits import require_worker
from ..numerics.bayes import posterior as bayes
from ..numerics.bayes.mixtures import Marginals
from ..numerics.bayes.posterior import Posterior, Prior, along_axes
from ..numerics.distributions import Alternative, Estimates
from ..numerics.solution import Solution
from .model import Model
from .parts import Inference, Noise, PredictedMean, TrueParameters

_WIDEST_PRIOR = 1e100
"""A prior's widths lie between this and its inverse, so that their squares can be multiplied."""
_NARROWEST_LOG_SIGMA = 1e-9
"""A narrower prior on log sigma would be lost in the rounding of the points that integrate it."""
_MOST_INLINE_COMPONENTS = 10_000
"""More components than this, over all the contrasts, are too slow for the event loop."""


class PosteriorEstimates(Estimates):
    """The value is the posterior's centre, the error its sd, and the interval a credible one."""

    def __init__(self, marginals: Marginals) -> None:
        centre = marginals.locations @ marginals.weights
        super().__init__(centre, marginals.sd(), marginals.df, is_testable=False)
        self.marginals = marginals

    def interval(
        self, level: float, alternative: Alternative = "two-sided"
    ) -> tuple[Floats, Floats]:
        if alternative == "two-sided":
            return self.marginals.interval(level)
        # A one-sided bound is one end of a two-sided interval. Below a level of 0.5, it is the
        # end that lies on the other side of the median.
        low, high = self.marginals.interval(abs(2 * level - 1))
        if level < 0.5:
            low, high = high, low
        open_end = np.full(len(low), np.nan)
        return (open_end, high) if alternative == "less" else (low, open_end)


@dataclass(eq=False, kw_only=True)
class PosteriorNoise(Noise):
    """Its `sigma` is the root of the posterior mean of σ², which heavy tails can make NaN."""

    sigmas: Floats
    """(n_components,): the scale of the noise in each component of the mixture."""

    def add_to(self, means: Estimates, relative_sd: Floats) -> Estimates:
        assert isinstance(means, PosteriorEstimates)
        noise_scales = np.reshape(relative_sd, (-1, 1)) * self.sigmas
        scales = np.hypot(means.marginals.scales, noise_scales)
        return PosteriorEstimates(means.marginals._replace(scales=scales))


@dataclass(eq=False)
class PosteriorInference(Inference):
    design: Design
    solution: Solution
    posterior: Posterior

    @cached_property
    def coefficients(self) -> Floats:
        return self.estimate(self.design.contrasts()).value

    @property
    def n_components(self) -> int:
        return len(self.posterior.weights)

    def estimate(self, contrasts: Floats) -> PosteriorEstimates:
        if len(contrasts) * self.n_components > _MOST_INLINE_COMPONENTS:
            require_worker()
        return PosteriorEstimates(bayes.marginals(self.solution, self.posterior, contrasts))

    def predict(self, block: Floats) -> PredictedMean:
        return PredictedMean(self.estimate(block), {})

    def sigma_quantiles(self, level: float) -> list[float]:
        """The lower end of sigma's credible interval, its median, and the upper end."""
        return list(bayes.sigma_quantiles(self.posterior, level).tolist())

    def draw(
        self, rows: HeldRows, count: int, random: np.random.Generator, sigma: float | None
    ) -> TrueParameters:
        """Each response has its own draw of the coefficients and sigma."""
        if sigma is not None:
            reason = "is fixed by the model"
            raise Problem("bad_form", f"`sigma` {reason}.", fields=[("/sigma", reason)])
        check_generated(count * self.design.width)
        draws, sigmas = bayes.draw(self.posterior, count, random)
        posterior_mean = self.posterior.weights @ self.posterior.means
        points = np.vstack([posterior_mean, draws])

        def step(block: Floats, frame: ModelFrame) -> Floats:
            return self._values_at(points, block).T

        means = np.hstack(list(over_blocks(self.design, rows, step, with_response=False)))
        _, median_sigma, _ = self.sigma_quantiles(0.5)
        return TrueParameters(
            mean=means[0],
            coefficients=self.coefficients,
            sigma=median_sigma,
            each_mean=means[1:],
            each_sigma=sigmas[:, None],
        )

    def draw_parameters(self, count: int, random: np.random.Generator) -> tuple[Floats, Floats]:
        """Draws of the coefficients, (p, count), and of sigma, (count,)."""
        draws, sigmas = bayes.draw(self.posterior, count, random)
        return self._values_at(draws, self.design.contrasts()), sigmas

    def _values_at(self, points: Floats, contrasts: Floats) -> Floats:
        """(k, n_points): each contrast's value at points along the posterior's independent axes."""
        at_origin, loadings = along_axes(self.solution, self.posterior.axes, contrasts)
        return np.asarray(at_origin[:, None] + loadings @ points.T)

    def aliasing_warnings(self, inputs: InputSummary) -> list[Notice]:
        """There are none, since the prior speaks for any column of which the data say nothing."""
        return []

    def warnings(self, *, has_null_error: bool) -> list[Notice]:
        df = self.posterior.df
        if not has_null_error or df > 2:
            return []
        moments = "an sd or a mean" if df <= 1 else "an sd"
        message = f"The posterior is a t on {df:g} df, whose tails are too heavy for {moments}."
        return [Notice("no_moment", message)]

    def updating_warnings(self) -> list[Notice]:
        """What goes with the report of the posterior, and not with every later answer."""
        notices = self.warnings(has_null_error=True)
        if self.solution.is_perfect and self.solution.residual_df:
            cause = "The residuals are no more than rounding"
            notices.append(
                Notice("perfect_fit", f"{cause}, so only the prior keeps sigma above 0.")
            )
        ascent = self.posterior.ascent
        if ascent is not None and not ascent.converged:
            message = "The ascent did not converge. Use the exact method."
            notices.append(Notice("not_converged", message))
        return notices

    def noise(self) -> PosteriorNoise:
        posterior = self.posterior
        centred_noise = Marginals(
            locations=np.zeros((1, self.n_components)),
            scales=posterior.sigmas[None],
            weights=posterior.weights,
            df=posterior.df,
        )
        sigma = centred_noise.sd().item()
        return PosteriorNoise(sigma=sigma, df=posterior.df, rss=math.nan, sigmas=posterior.sigmas)


def posterior_of(model: Model) -> PosteriorInference:
    """The posterior of a model that `is_bayesian`."""
    assert isinstance(model.inference, PosteriorInference)
    return model.inference


def with_prior(fit: Model, prior: Prior) -> Model:
    """Combines a fit with a prior, or says why the two give no posterior."""
    fit.require_ordinary("/posterior")
    log_sigma_mean, log_sigma_sd = prior.noise
    if math.isnan(log_sigma_mean):
        prior = prior._replace(noise=(_log_response_sd(fit), log_sigma_sd))
    _check_prior(prior)
    _check_proper(fit, prior)
    try:
        posterior = bayes.update(fit.triangle, fit.solution, prior)
    except ArithmeticError:
        detail = "The prior lies too far from the scale of the data to compute with in 64 bits."
        raise Problem("bad_prior", detail) from None
    inference = PosteriorInference(fit.design, fit.solution, posterior)
    return replace(fit, inference=inference, noise=inference.noise(), projection=None)


def _log_response_sd(fit: Model) -> float:
    """The log of the response's standard deviation, which suits a vague prior in any units."""
    solution = fit.solution
    centred_norm = solution.centred_norms.item(-1)
    if centred_norm <= solution.rounding.item(-1):  # a constant response has only its size
        return math.log(abs(fit.triangle.centre.item(-1)) or 1)
    return math.log(centred_norm / math.sqrt(solution.n))


def _check_prior(prior: Prior) -> None:
    _, log_sigma_sd = prior.noise
    width = "`scale`" if prior.kind == "conjugate" else "`sd`"
    if prior.method != "exact" and prior.kind != "normal":
        detail = f"{prior.method} is for the normal prior. The {prior.kind} one has a closed form."
    elif not ((prior.width >= 1 / _WIDEST_PRIOR) & (prior.width <= _WIDEST_PRIOR)).all():
        detail = f"Each {width} of the prior must be positive, from 1e-100 to 1e100."
    elif prior.kind == "conjugate" and min(prior.noise) <= 0:
        detail = "The prior's `shape` and `rate` must be positive."
    elif prior.kind == "normal" and not _NARROWEST_LOG_SIGMA <= log_sigma_sd <= _WIDEST_PRIOR:
        detail = "The prior's `log_sigma_sd` must be positive, from 1e-9 to 1e100."
    else:
        return
    raise Problem("bad_prior", detail)


def _check_proper(fit: Model, prior: Prior) -> None:
    solution = fit.solution
    if prior.kind == "reference" and solution.aliased:
        cause = f"the data say nothing of {listing(fit.aliased_names)}"
    elif prior.kind == "reference" and not solution.residual_df:
        cause = "there are no more rows than coefficients"
    elif prior.kind == "reference" and solution.is_perfect:
        cause = "the fit is perfect, which piles it up at sigma = 0"
    elif not solution.rank:
        detail = "Every design column is zero, so the prior is unchanged."
        raise Problem("improper_posterior", detail)
    else:
        return
    detail = f"The posterior under the reference prior is improper, because {cause}."
    raise Problem("improper_posterior", f"{detail} Use a proper prior.")
