"""What a posterior says of each coefficient, of sigma, and of the caller's questions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..design.generators import check_generated, chosen_seed
from ..errors import Notice, OutOfRange
from ..formula.linear import LinearReader
from ..limits import enforce_limit
from ..models.model import Model
from ..models.posterior import PosteriorInference, posterior_of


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


def summarise_posterior(model: Model, questions: Sequence[str], level: float) -> PosteriorSummary:
    enforce_limit("max_columns", len(questions), "Questions")
    inference = posterior_of(model)
    each = inference.estimate(model.design.contrasts()).marginals
    table = np.array([each.mean(), each.sd(), *each.interval(level), each.between(0, math.inf)])
    low, median, high = inference.sigma_quantiles(level)
    answers = _probabilities(inference, questions) if questions else []
    if not np.isfinite([*table[2:].ravel(), high, *answers]).all():
        raise OutOfRange("The posterior's quantiles")
    posterior = inference.posterior
    return PosteriorSummary(
        model=model,
        inference=inference,
        coefficients=list(map(CoefficientPosterior, model.design.names, *table.tolist())),
        sigma=SigmaPosterior(median, low, high),
        probabilities=list(map(Probability, questions, answers)),
        prior_kind=posterior.prior.kind,
        log_evidence=posterior.log_evidence,
        is_variational=posterior.ascent is not None,
        notices=inference.updating_warnings(),
    )


def draw_parameters(
    model: PosteriorInference, count: int, seed: int | None
) -> tuple[dict[str, Floats], Floats, int]:
    """The draws of each coefficient by name, those of sigma, and the seed that gave them."""
    check_generated(count * (len(model.design.names) + 1))
    seed = chosen_seed(seed)
    coefficients, sigmas = model.draw_parameters(count, np.random.default_rng(seed))
    if not np.isfinite(coefficients).all():
        raise OutOfRange("The draws")
    return dict(zip(model.design.names, coefficients, strict=True)), sigmas, seed


def _probabilities(model: PosteriorInference, questions: Sequence[str]) -> list[float]:
    reader = LinearReader(model.design.names, model.design.is_reference)
    weights, lows, highs = zip(*map(reader.inequality, questions), strict=True)
    asked = model.estimate(model.design.contrasts(np.array(weights))).marginals
    return list(map(float, asked.between(np.array(lows), np.array(highs))))
