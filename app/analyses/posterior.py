"""The priors that a caller may state, and what the posterior says of each quantity."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field

from ..arrays import Floats
from ..design.design import Design
from ..design.generators import check_generated, chosen_seed
from ..errors import Notice, OutOfRange
from ..formula.linear import LinearReader
from ..limits import enforce_limit
from ..models.model import Model
from ..models.posterior import PosteriorInference, posterior_of, with_prior
from ..numerics.bayes.posterior import PosteriorMethod, Prior
from .estimates import Column, records
from .options import Count, Level, NumberPerTerm, Options, Seed
from .subject import Subject


class ReferencePrior(Options):
    """p(b, sigma²) is proportional to 1 / sigma². Its intervals are the classical ones."""

    kind: Literal["reference"]
    """Names the prior."""

    def for_design(self, design: Design, method: PosteriorMethod) -> Prior:
        return Prior(self.kind, method)


class ConjugatePrior(Options):
    """b given sigma is Normal(mean, (sigma scale)²), and sigma² is InverseGamma(shape, rate)."""

    kind: Literal["conjugate"]
    """Names the prior."""
    mean: float | NumberPerTerm
    """Prior means: one number, a list in design order, or an object by term name."""
    scale: float | NumberPerTerm
    """Prior standard deviations in units of sigma, in any form that `mean` takes."""
    shape: float = Field(gt=0)
    """The shape of the prior on sigma²."""
    rate: float = Field(gt=0)
    """The rate of the prior on sigma²."""

    def for_design(self, design: Design, method: PosteriorMethod) -> Prior:
        mean, scale = design.in_order(self.mean, "mean"), design.in_order(self.scale, "scale")
        return Prior(self.kind, method, mean=mean, width=scale, noise=(self.shape, self.rate))


class NormalPrior(Options):
    """b is Normal(mean, sd²) and, independently, log sigma is normal."""

    kind: Literal["normal"]
    """Names the prior."""
    mean: float | NumberPerTerm
    """Prior means: one number, a list in design order, or an object by term name."""
    sd: float | NumberPerTerm
    """The coefficients' prior standard deviations, in any form that `mean` takes."""
    log_sigma_mean: float | None = None
    """The prior mean of the natural log of sigma. The log of the response's sd unless given."""
    log_sigma_sd: float = Field(5, gt=0)
    """Its prior standard deviation."""

    def for_design(self, design: Design, method: PosteriorMethod) -> Prior:
        mean, sd = design.in_order(self.mean, "mean"), design.in_order(self.sd, "sd")
        log_sigma = math.nan if self.log_sigma_mean is None else self.log_sigma_mean
        return Prior(self.kind, method, mean=mean, width=sd, noise=(log_sigma, self.log_sigma_sd))


def _reference_by_default(prior: Any) -> Any:
    return {"kind": "reference"} if prior in (None, {}) else prior


class PosteriorOptions(Options):
    prior: Annotated[
        ReferencePrior | ConjugatePrior | NormalPrior,
        Field(discriminator="kind"),
        BeforeValidator(_reference_by_default),
    ] = Field(default_factory=lambda: ReferencePrior(kind="reference"))
    """The prior: the reference prior unless given."""
    method: PosteriorMethod = "exact"
    """The closed form or quadrature, or (for the normal prior) a Gaussian approximation."""
    questions: list[str] = Field(default_factory=list, max_length=2_000, fail_fast=True)
    """Linear inequalities over term names, such as `x > 0`, `0.15 < x < 0.25` or `a - b > 1`."""
    level: Level = 0.95
    draws: Count = 0
    """How many draws of the parameters to give."""
    seed: Seed = None


@dataclass
class CoefficientPosterior:
    """The posterior of one coefficient."""

    term: str
    """The design column's name."""
    mean: float | None
    """Null if the tails are too heavy for it to exist."""
    sd: float | None
    """The standard deviation. Null if the tails are too heavy for it to exist."""
    cred_low: float
    """The lower end of the credible interval, which has equal tails."""
    cred_high: float
    """The upper end of the credible interval."""
    prob_positive: float
    """The probability that the coefficient is above zero."""


@dataclass
class SigmaPosterior:
    """The posterior of the noise's standard deviation."""

    median: float
    """Its median."""
    cred_low: float
    """The lower end of the credible interval, which has equal tails."""
    cred_high: float
    """The upper end of the credible interval."""


@dataclass
class Probability:
    """The answer to one question."""

    question: str
    """As it was written."""
    probability: float
    """The posterior probability that it holds."""


class PosteriorSummary(NamedTuple):
    model: Model
    inference: PosteriorInference
    coefficients: list[CoefficientPosterior]
    sigma: SigmaPosterior
    probabilities: list[Probability]
    prior_kind: str
    log_evidence: float
    """NaN under the reference prior, which is improper."""
    is_variational: bool
    """If so, `log_evidence` is the free energy, which is a lower bound."""
    notices: list[Notice]


class ParameterDraws(NamedTuple):
    coefficients: dict[str, Floats]
    sigma: Floats
    seed: int


def find_posterior(subject: Subject, options: PosteriorOptions) -> PosteriorSummary:
    fit = subject.model
    prior = options.prior.for_design(fit.design, options.method)
    summary = summarise_posterior(with_prior(fit, prior), options.questions, options.level)
    # A proper prior determines the coefficients that the rows do not.
    aliasing = fit.aliasing_warnings()
    notices = [notice for notice in subject.notices if notice not in aliasing]
    return summary._replace(notices=notices + summary.notices)


def summarise_posterior(model: Model, questions: Sequence[str], level: float) -> PosteriorSummary:
    """The summary of a model that already has its prior."""
    enforce_limit("max_columns", len(questions), "Questions")
    inference = posterior_of(model)
    marginals = inference.estimate(model.design.contrasts()).marginals
    cred_low, cred_high = marginals.interval(level)
    prob_positive = marginals.between(0, math.inf)
    sigma_low, sigma_median, sigma_high = inference.sigma_quantiles(level)
    probabilities = _probabilities(inference, questions) if questions else []
    if not np.isfinite([*cred_low, *cred_high, *prob_positive, sigma_high, *probabilities]).all():
        raise OutOfRange("The posterior's quantiles")
    columns: dict[str, Column] = {
        "term": model.design.names,
        "mean": marginals.mean(),
        "sd": marginals.sd(),
        "cred_low": cred_low,
        "cred_high": cred_high,
        "prob_positive": prob_positive,
    }
    return PosteriorSummary(
        model=model,
        inference=inference,
        coefficients=records(CoefficientPosterior, columns),
        sigma=SigmaPosterior(median=sigma_median, cred_low=sigma_low, cred_high=sigma_high),
        probabilities=list(map(Probability, questions, probabilities)),
        prior_kind=inference.posterior.prior.kind,
        log_evidence=inference.posterior.log_evidence,
        is_variational=inference.posterior.ascent is not None,
        notices=inference.updating_warnings(),
    )


def draw_parameters(inference: PosteriorInference, options: PosteriorOptions) -> ParameterDraws:
    names = inference.design.names
    check_generated(options.draws * (len(names) + 1))
    seed = chosen_seed(options.seed)
    coefficients, sigmas = inference.draw_parameters(options.draws, np.random.default_rng(seed))
    if not np.isfinite(coefficients).all():
        raise OutOfRange("The draws")
    return ParameterDraws(dict(zip(names, coefficients, strict=True)), sigmas, seed)


def _probabilities(inference: PosteriorInference, questions: Sequence[str]) -> list[float]:
    """Each question asks whether a contrast lies between two limits, which may be infinite."""
    design = inference.design
    reader = LinearReader(design.names, design.is_reference)
    weights, lows, highs = zip(*map(reader.inequality, questions), strict=True)
    marginals = inference.estimate(design.contrasts(np.array(weights))).marginals
    return list(map(float, marginals.between(np.array(lows), np.array(highs))))
