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
from ..design.reading import ModelData
from ..errors import Notice, OutOfRange
from ..formula.linear import LinearReader
from ..limits import enforce_limit
from ..models.estimators import Estimator
from ..models.mixed_posterior import fit_posterior
from ..models.model import Model
from ..models.posterior import PosteriorInference, posterior_of, variance_rows, with_prior
from ..numerics.bayes.mixed import MixedPosterior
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
        return Prior(self.kind, method, mean=mean, width=scale, shape=self.shape, rate=self.rate)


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
        return Prior(
            self.kind,
            method,
            mean=mean,
            width=sd,
            log_sigma_mean=log_sigma,
            log_sigma_sd=self.log_sigma_sd,
        )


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
    """The exact posterior, or a Gaussian approximation for the normal prior or a mixed model."""
    questions: list[str] = Field(default_factory=list, max_length=2_000, fail_fast=True)
    """Linear inequalities over term names, such as `x > 0`, `0.15 < x < 0.25` or `a - b > 1`."""
    level: Level = 0.95
    draws: Count = 0
    """How many draws of the parameters to give."""
    seed: Seed = None
    include: Annotated[list[Literal["level_means"]], Field(fail_fast=True)] | None = None
    """As in `/fit`, `level_means` gives a mixed model's predictions exact errors."""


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
class SdPosterior:
    """The posterior of a standard deviation."""

    median: float
    """Its median."""
    cred_low: float
    """The lower end of the credible interval, which has equal tails."""
    cred_high: float
    """The upper end of the credible interval."""


@dataclass
class CorrelationPosterior:
    """The posterior of the correlation of two random effects."""

    terms: list[str]
    """The names of the two effects."""
    median: float
    """Its median."""
    cred_low: float
    """The lower end of the credible interval, which has equal tails."""
    cred_high: float
    """The upper end of the credible interval."""


@dataclass
class VariancePosterior:
    """The posterior of how one random term's effects vary between the levels of its group."""

    group: str
    """The grouping column, or the combination of columns."""
    terms: list[str]
    """The names of the effects."""
    sd: list[SdPosterior]
    """The standard deviation of each."""
    correlation: list[CorrelationPosterior]
    """Each pair of effects, row by row below the diagonal. Empty if they are uncorrelated."""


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
    sigma: SdPosterior
    random: list[VariancePosterior]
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


def posterior_from_rows(
    data: ModelData, estimator: Estimator, options: PosteriorOptions
) -> Subject:
    estimator = estimator._replace(keeps_level_means=bool(options.include))
    prior = options.prior.for_design(data.design, options.method)
    notices = data.notices + data.rows.omissions.warnings()
    if data.design.terms.random:
        estimator.check(data.design.terms)
        _read_questions(data.design, options.questions)  # A faulty one is refused before the work.
        model = fit_posterior(data, prior, options.level, keeps_level_means=bool(options.include))
        return Subject(model, data, notices)
    fit = Subject.fitted_to(data, estimator)
    # A proper prior determines the coefficients that the rows do not.
    aliasing = fit.model.aliasing_warnings()
    notices = [notice for notice in fit.notices if notice not in aliasing]
    return Subject(with_prior(fit.model, prior), data, notices)


def find_posterior(subject: Subject, options: PosteriorOptions) -> PosteriorSummary:
    """A subject that has rows must come from `posterior_from_rows`, and so has its prior."""
    model = subject.model
    if subject.data is None:
        model = with_prior(model, options.prior.for_design(model.design, options.method))
    summary = summarise_posterior(model, options.questions, options.level)
    return summary._replace(notices=[*subject.notices, *summary.notices])


def summarise_posterior(model: Model, questions: Sequence[str], level: float) -> PosteriorSummary:
    """The summary of a model that already has its prior."""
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
        sigma=SdPosterior(median=sigma_median, cred_low=sigma_low, cred_high=sigma_high),
        random=_variances(model, level),
        probabilities=list(map(Probability, questions, probabilities)),
        prior_kind=inference.posterior.prior.kind,
        log_evidence=inference.posterior.log_evidence,
        is_variational=inference.posterior.prior.method != "exact",
        notices=inference.updating_warnings(level),
    )


def draw_parameters(inference: PosteriorInference, options: PosteriorOptions) -> ParameterDraws:
    names = inference.design.names
    check_generated(options.draws * (len(names) + 1))
    seed = chosen_seed(options.seed)
    coefficients, sigmas = inference.draw_parameters(options.draws, np.random.default_rng(seed))
    if not np.isfinite(coefficients).all():
        raise OutOfRange("The draws")
    return ParameterDraws(dict(zip(names, coefficients, strict=True)), sigmas, seed)


def _variances(model: Model, level: float) -> list[VariancePosterior]:
    posterior = posterior_of(model).posterior
    if not isinstance(posterior, MixedPosterior):
        return []
    terms = []
    for rows in variance_rows(model):
        term = VariancePosterior(group=rows.group, terms=list(rows.names), sd=[], correlation=[])
        for row in rows.sds:
            low, median, high = np.exp(posterior.interval(row, level)).tolist()
            term.sd.append(SdPosterior(median=median, cred_low=low, cred_high=high))
        for pair, row in rows.correlations.items():
            low, median, high = np.tanh(posterior.interval(row, level)).tolist()
            term.correlation.append(
                CorrelationPosterior(terms=list(pair), median=median, cred_low=low, cred_high=high)
            )
        terms.append(term)
    return terms


def _read_questions(design: Design, questions: Sequence[str]) -> list[tuple[Floats, float, float]]:
    """Each question asks whether a contrast lies between two limits, which may be infinite."""
    enforce_limit("max_columns", len(questions), "Questions")
    return list(map(LinearReader(design.names, design.is_reference).inequality, questions))


def _probabilities(inference: PosteriorInference, questions: Sequence[str]) -> list[float]:
    design = inference.design
    weights, lows, highs = zip(*_read_questions(design, questions), strict=True)
    marginals = inference.estimate(design.contrasts(np.array(weights))).marginals
    return list(map(float, marginals.between(np.array(lows), np.array(highs))))
