"""The posterior of a linear model under a prior."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..arrays import Floats
from ..design.blocks import over_blocks
from ..design.design import Design
from ..design.frame import HeldRows, ModelFrame
from ..design.generators import check_generated
from ..errors import Notice, Problem, listing
from ..limits import require_worker
from ..numerics.bayes import update as bayes
from ..numerics.bayes.axes import along_axes
from ..numerics.bayes.mixtures import Marginals
from ..numerics.bayes.update import Method, Posterior, Prior, PriorKind
from ..numerics.distributions import Alternative, Estimates, FTest
from .linear import LinearModel, ordinary
from .model import DataSummary, Draws, Model, Predicted
from .stored import Stored

_WIDEST = 1e100
_NARROWEST_LOG_SIGMA = 1e-9
_INLINE_MIXTURES = 10_000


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
        low, high = self.marginals.interval(abs(2 * level - 1))[:: 1 if level >= 0.5 else -1]
        return (low * np.nan, high) if alternative == "less" else (low, high * np.nan)


@dataclass(frozen=True, eq=False)
class BayesianModel(Model):
    kind = "posterior"

    fit: LinearModel
    posterior: Posterior

    @classmethod
    def of(cls, model: Model, prior: Prior) -> Self:
        """Combines a fit with a prior, or says why the two give no posterior."""
        fit = ordinary(model, "/posterior")
        if math.isnan(prior.noise[0]):
            prior = prior._replace(noise=(_log_spread(fit), prior.noise[1]))
        _check_prior(prior)
        _check_proper(fit, prior)
        try:
            return cls(fit.design, fit.data, fit, bayes.update(fit.triangle, fit.solution, prior))
        except ArithmeticError:
            detail = "The prior lies too far from the scale of the data to compute with in 64 bits."
            raise Problem("bad_prior", detail) from None

    @cached_property
    def coefficients(self) -> Floats:
        return self.estimate(self.design.contrasts()).value

    def estimate(self, contrasts: Floats, precision: Floats | None = None) -> PosteriorEstimates:
        """With `precision`, of new responses that have these weights."""
        if len(contrasts) * len(self.posterior.weights) > _INLINE_MIXTURES:
            require_worker()
        marginals = bayes.marginals(self.fit.solution, self.posterior, contrasts, precision)
        return PosteriorEstimates(marginals)

    def nested_tests(self, contrasts: Floats, groups: Sequence[slice]) -> list[FTest]:
        detail = "This model is a posterior, which has no tests. Ask /posterior with `questions`."
        raise Problem("posterior_model", detail)

    def predict(self, block: Floats, frame: ModelFrame) -> Predicted:
        precision = np.broadcast_to(self.new_precision(frame), len(block))
        return Predicted(self.estimate(block), self.estimate(block, precision))

    def draw(
        self, rows: HeldRows, count: int, random: np.random.Generator, sigma: float | None
    ) -> Draws:
        if sigma is not None:
            reason = "is fixed by the model"
            raise Problem("bad_form", f"`sigma` {reason}.", fields=[("/sigma", reason)])
        check_generated(count * self.design.width)
        posterior = self.posterior
        places, sigmas = bayes.draw(posterior, count, random)
        places = np.vstack([posterior.weights @ posterior.means, places])

        def step(block: Floats, _: ModelFrame) -> Floats:
            return self._at(places, block).T

        means = np.hstack(list(over_blocks(self.design, rows, step, with_response=False)))
        _, median, _ = bayes.sigma_quantiles(posterior, 0.5).tolist()
        return Draws(means[0], self.coefficients, median, means[1:], sigmas[:, None])

    def draw_parameters(self, count: int, random: np.random.Generator) -> tuple[Floats, Floats]:
        """A row of draws for each coefficient, and the draws of sigma."""
        places, sigmas = bayes.draw(self.posterior, count, random)
        return self._at(places, self.design.contrasts()), sigmas

    def _at(self, places: Floats, contrasts: Floats) -> Floats:
        """A row for each contrast, with its value at each of the places along the axes."""
        base, loadings = along_axes(self.fit.solution, self.posterior.axes, contrasts)
        return np.asarray(base[:, None] + loadings @ places.T)

    def warnings(self, has_null_error: bool = False) -> list[Notice]:
        df = self.posterior.df
        if not has_null_error or df > 2:
            return []
        message = f"The posterior is a t on {df:g} df, whose tails are too heavy for an sd"
        return [Notice("no_moment", message + (" or a mean." if df <= 1 else "."))]

    @property
    def row_width(self) -> int:
        return self.design.width + len(self.posterior.weights)

    def store(self, stored: Stored) -> None:
        self.fit.store(stored)
        prior = self.posterior.prior
        stored.fields |= {"prior": prior.kind, "method": prior.method}
        if prior.kind != "reference":
            stored.put(prior=np.array([prior.mean, prior.width]), prior_noise=np.array(prior.noise))

    @classmethod
    def restore(cls, design: Design, data: DataSummary, stored: Stored) -> Self:
        prior = Prior(stored.field("prior", PriorKind), stored.field("method", Method))
        if prior.kind != "reference":
            mean, width = stored.array("prior", 2, len(design.names))
            first, second = stored.array("prior_noise", 2).tolist()
            prior = prior._replace(mean=mean, width=width, noise=(first, second))
        return cls.of(LinearModel.restore(design, data, stored), prior)


def _log_spread(fit: LinearModel) -> float:
    """The log of the response's standard deviation, which suits a vague prior in any units."""
    solution = fit.solution
    if solution.centred_norms.item(-1) <= solution.rounding.item(-1):
        return math.log(abs(fit.triangle.centre.item(-1)) or 1)
    return math.log(solution.centred_norms.item(-1) / math.sqrt(solution.n))


def _check_prior(prior: Prior) -> None:
    first, second = prior.noise
    width = "`scale`" if prior.kind == "conjugate" else "`sd`"
    if prior.method != "exact" and prior.kind != "normal":
        detail = f"{prior.method} is for the normal prior. The {prior.kind} one has a closed form."
    elif not ((prior.width >= 1 / _WIDEST) & (prior.width <= _WIDEST)).all():
        detail = f"Each {width} of the prior must be positive, from 1e-100 to 1e100."
    elif prior.kind == "conjugate" and min(first, second) <= 0:
        detail = "The prior's `shape` and `rate` must be positive."
    elif prior.kind == "normal" and not _NARROWEST_LOG_SIGMA <= second <= _WIDEST:
        detail = "The prior's `log_sigma_sd` must be positive, from 1e-9 to 1e100."
    else:
        return
    raise Problem("bad_prior", detail)


def _check_proper(model: LinearModel, prior: Prior) -> None:
    solution = model.solution
    if prior.kind == "reference" and solution.aliased:
        cause = f"the data say nothing of {listing(model.aliased_names)}"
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
