"""The Bayesian posterior of a linear or mixed model, as its inference and its noise.

The posterior of any contrast is a mixture, with one component for each value of sigma at which
`numerics/bayes` evaluates it. Under the reference and conjugate priors it is a single t. In a
mixed model a component has variances too, and `mixed_posterior.py` has the effects.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..design.blocks import over_blocks
from ..design.design import Design
from ..design.frame import HeldRows, ModelFrame
from ..design.generators import check_generated
from ..design.inputs import InputSummary
from ..design.random_terms import random_designs
from ..errors import Notice, Problem, listing
from ..limits import require_worker
from ..numerics.bayes import posterior as bayes
from ..numerics.bayes.mixed import HIGHEST_LEVEL, MixedPosterior
from ..numerics.bayes.mixtures import Marginals
from ..numerics.bayes.posterior import Posterior, Prior, along_axes
from ..numerics.distributions import Alternative, Estimates
from ..numerics.solution import Solution
from ..numerics.triangle import Triangle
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
    shares: Floats
    """(n_components,): each component's share in the posterior mean of σ²."""

    def sd(self, relative_sd: Floats) -> Floats:
        # With random effects in it, it has a row for each component.
        if np.ndim(relative_sd) == 2:
            relative_sd = np.sqrt(self.shares @ relative_sd**2)
        return super().sd(relative_sd)

    def add_to(self, means: Estimates, relative_sd: Floats) -> Estimates:
        assert isinstance(means, PosteriorEstimates)
        noise_scales = np.atleast_2d(relative_sd).T * self.sigmas
        scales = np.hypot(means.marginals.scales, noise_scales)
        return PosteriorEstimates(means.marginals._replace(scales=scales))


@dataclass(eq=False)
class PosteriorInference(Inference):
    design: Design
    solution: Solution
    posterior: Posterior | MixedPosterior

    @cached_property
    def coefficients(self) -> Floats:
        return self.estimate(self.design.contrasts()).value

    @property
    def n_components(self) -> int:
        return len(self.posterior.weights)

    def estimate(self, contrasts: Floats) -> PosteriorEstimates:
        if len(contrasts) * self.n_components > _MOST_INLINE_COMPONENTS:
            require_worker()
        return PosteriorEstimates(self.posterior.marginals(self.solution, contrasts))

    def predict(self, block: Floats) -> PredictedMean:
        return PredictedMean(self.estimate(block), {})

    def sigma_quantiles(self, level: float) -> list[float]:
        """The lower end of sigma's credible interval, its median, and the upper end."""
        return list(self.posterior.sigma_quantiles(level).tolist())

    def draw(
        self, rows: HeldRows, count: int, random: np.random.Generator, sigma: float | None
    ) -> TrueParameters:
        """Each response has its own draw of the coefficients and sigma."""
        if sigma is not None:
            reason = "is fixed by the model"
            raise Problem("bad_form", f"`sigma` {reason}.", fields=[("/sigma", reason)])
        check_generated(count * self.design.width)
        draws = self.posterior.draw(count, random)
        posterior_mean = self.posterior.weights @ self.posterior.means
        points = np.vstack([posterior_mean, draws.positions])

        def step(block: Floats, frame: ModelFrame) -> Floats:
            return self._values_at(points, block).T

        means = np.hstack(list(over_blocks(self.design, rows, step, with_response=False)))
        _, median_sigma, _ = self.sigma_quantiles(0.5)
        return TrueParameters(
            mean=means[0],
            coefficients=self.coefficients,
            sigma=median_sigma,
            each_mean=means[1:],
            each_sigma=draws.sigmas[:, None],
            components=draws.components,
        )

    def draw_parameters(self, count: int, random: np.random.Generator) -> tuple[Floats, Floats]:
        """Draws of the coefficients, (p, count), and of sigma, (count,)."""
        draws = self.posterior.draw(count, random)
        return self._values_at(draws.positions, self.design.contrasts()), draws.sigmas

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

    def updating_warnings(self, level: float) -> list[Notice]:
        """What goes with the report of the posterior, and not with every later answer."""
        notices = self.warnings(has_null_error=True)
        if self.solution.is_perfect and self.solution.residual_df:
            cause = "The residuals are no more than rounding"
            notices.append(
                Notice("perfect_fit", f"{cause}, so only the prior keeps sigma above 0.")
            )
        if not self.posterior.converged:
            message = "The ascent did not converge. Use the exact method."
            if self.posterior.prior.method == "exact":
                message = (
                    "The integral over the variances did not settle, so the intervals may be less"
                    " accurate than usual. Use fewer random effects, || for |, or a lower `level`."
                )
            notices.append(Notice("not_converged", message))
        elif self.design.terms.random and level > HIGHEST_LEVEL:
            cause = f"Few points of the integral lie beyond a `level` of {HIGHEST_LEVEL}"
            notices.append(Notice("not_converged", f"{cause}, so these intervals are rough."))
        return notices

    def noise(self) -> PosteriorNoise:
        posterior = self.posterior
        centred_noise = Marginals(
            locations=np.zeros((1, self.n_components)),
            scales=posterior.sigmas[None],
            weights=posterior.weights,
            df=posterior.df,
        )
        variances = posterior.weights * posterior.sigmas**2
        return PosteriorNoise(
            sigma=centred_noise.sd().item(),
            df=posterior.df,
            rss=math.nan,
            sigmas=posterior.sigmas,
            shares=variances / variances.sum(),
        )


def posterior_of(model: Model) -> PosteriorInference:
    """The posterior of a model that `is_bayesian`."""
    assert isinstance(model.inference, PosteriorInference)
    return model.inference


class VarianceRows(NamedTuple):
    """Which rows of `MixedPosterior.quantiles` describe one random term."""

    group: str
    names: tuple[str, ...]
    sds: list[int]
    correlations: dict[tuple[str, str], int]
    """For each pair of the term's effects, row by row below the diagonal."""


def variance_rows(model: Model) -> list[VarianceRows]:
    """One entry for each random term, in the formula's order."""
    terms, by_position, next_row = random_designs(model.design), {}, itertools.count(1)
    for grouping in model.groupings:
        for position, term in enumerate(terms):
            if term.group != grouping.names:
                continue
            rows = by_position[position] = VarianceRows(grouping.name, term.names, [], {})
            for index, name in enumerate(term.names):
                for earlier in term.names[:index] if term.is_correlated else ():
                    rows.correlations[earlier, name] = next(next_row)
                rows.sds.append(next(next_row))
    return [by_position[position] for position in range(len(terms))]


def with_prior(fit: Model, prior: Prior) -> Model:
    """Combines a fit with a prior, or says why the two give no posterior."""
    if fit.design.terms.random:
        detail = "The posterior of a mixed model needs its rows. In place of `model`, send the"
        raise Problem("mixed_model", f"{detail} `formula` with `data` or a file.")
    fit.require_ordinary("/posterior", "Fit a plain linear one in its place.")
    prior = checked_prior(prior, fit.design, fit.triangle, fit.solution)
    with refusing_far_prior():
        posterior = bayes.update(fit.triangle, fit.solution, prior)
    inference = PosteriorInference(fit.design, fit.solution, posterior)
    return replace(fit, inference=inference, noise=inference.noise(), projection=None)


def checked_prior(prior: Prior, design: Design, triangle: Triangle, solution: Solution) -> Prior:
    """The prior with its default filled in, unless it is malformed or gives no posterior."""
    if math.isnan(prior.log_sigma_mean):
        prior = prior._replace(log_sigma_mean=_log_response_sd(triangle, solution))
    _check_prior(prior, design)
    _check_proper(prior, design, solution)
    return prior


@contextmanager
def refusing_far_prior() -> Iterator[None]:
    try:
        yield
    except (ArithmeticError, np.linalg.LinAlgError):
        detail = "The prior lies too far from the scale of the data to compute with in 64 bits."
        raise Problem("bad_prior", detail) from None


def _log_response_sd(triangle: Triangle, solution: Solution) -> float:
    """The log of the response's standard deviation, which suits a vague prior in any units."""
    centred_norm = solution.centred_norms.item(-1)
    if centred_norm <= solution.rounding.item(-1):  # a constant response has only its size
        return math.log(abs(triangle.centre.item(-1)) or 1)
    return math.log(centred_norm / math.sqrt(solution.n))


def _check_prior(prior: Prior, design: Design) -> None:
    width = "`scale`" if prior.kind == "conjugate" else "`sd`"
    if prior.method != "exact" and prior.kind != "normal" and not design.terms.random:
        detail = f"{prior.method} is for the normal prior. The {prior.kind} one has a closed form."
    elif not ((prior.width >= 1 / _WIDEST_PRIOR) & (prior.width <= _WIDEST_PRIOR)).all():
        detail = f"Each {width} of the prior must be positive, from 1e-100 to 1e100."
    elif prior.kind == "conjugate" and min(prior.shape, prior.rate) <= 0:
        detail = "The prior's `shape` and `rate` must be positive."
    elif prior.kind == "normal" and not _NARROWEST_LOG_SIGMA <= prior.log_sigma_sd <= _WIDEST_PRIOR:
        detail = "The prior's `log_sigma_sd` must be positive, from 1e-9 to 1e100."
    else:
        return
    raise Problem("bad_prior", detail)


def _check_proper(prior: Prior, design: Design, solution: Solution) -> None:
    if prior.kind == "reference" and solution.aliased:
        names = [design.names[index] for index in solution.aliased_coefficients]
        cause = f"the data say nothing of {listing(names)}"
    elif prior.kind == "reference" and not solution.residual_df:
        cause = "there are no more rows than coefficients"
    elif prior.kind == "reference" and solution.is_perfect:
        cause = "the fit is perfect, which piles it up at sigma = 0"
    elif not solution.rank and (design.names or not design.terms.random):
        detail = "No design column differs from zero, so the data say nothing of any coefficient."
        raise Problem("improper_posterior", detail)
    else:
        return
    detail = f"The posterior under the reference prior is improper, because {cause}."
    raise Problem("improper_posterior", f"{detail} Use a proper prior.")
