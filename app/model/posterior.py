"""What a posterior says of each coefficient, of sigma, and of the caller's questions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..budget import claim
from ..errors import Notice, OutOfRange
from ..formula.linear import LinearReader
from ..numerics.bayes import posterior as bayes
from ..numerics.bayes.axes import along_axes
from ..numerics.bayes.mixtures import Marginals
from .model import Model
from .passes import claim_generated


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


class Beliefs(NamedTuple):
    model: Model
    coefficients: list[CoefficientPosterior]
    sigma: SigmaPosterior
    probabilities: list[Probability]
    notices: list[Notice]


def describe(model: Model, questions: Sequence[str], level: float) -> Beliefs:
    posterior, names = model.posterior, model.design.names
    assert posterior is not None
    count, nodes = len(names) + len(questions), len(posterior.weights)
    claim(
        memory=80 * count * (len(names) + nodes),
        work=count * (len(names) + 1e4) * (len(names) + nodes) / 10,
    )
    each = coefficient_marginals(model)
    table = np.array([each.mean(), each.sd(), *each.interval(level), each.between(0, math.inf)])
    low, median, high = bayes.sigma_quantiles(posterior, level).tolist()
    answers = _probabilities(model, questions) if questions else []
    if not np.isfinite([*table[2:].ravel(), high, *answers]).all():
        raise OutOfRange("The posterior's quantiles")
    notices = []
    if model.solution.is_perfect and model.solution.residual_df:
        message = "The residuals are no more than rounding, so only the prior keeps sigma above 0."
        notices.append(Notice("perfect_fit", message))
    if posterior.df <= 2:
        message = (
            f"The posterior is a t on {posterior.df:g} df, whose tails are too heavy for an sd"
        )
        notices.append(Notice("no_moment", message + (" or a mean." if posterior.df <= 1 else ".")))
    if posterior.ascent is not None and not posterior.ascent.converged:
        notices.append(
            Notice("not_converged", "The ascent did not converge. Use the exact method.")
        )
    return Beliefs(
        model,
        [
            CoefficientPosterior(name, *row)
            for name, row in zip(names, table.T.tolist(), strict=True)
        ],
        SigmaPosterior(median, low, high),
        list(map(Probability, questions, answers)),
        notices,
    )


def coefficient_marginals(model: Model) -> Marginals:
    assert model.posterior is not None
    return bayes.marginals(model.solution, model.posterior, _unit_rows(model))


def draw_parameters(model: Model, count: int, seed: int) -> tuple[Floats, Floats]:
    """A row of draws for each coefficient, and the draws of sigma."""
    posterior, size = model.posterior, len(model.design.names)
    assert posterior is not None
    claim_generated(count * (size + 1))
    claim(work=count * size**2)
    places, sigmas = bayes.draw(posterior, count, np.random.default_rng(seed))
    base, loadings = along_axes(model.solution, posterior.axes, _unit_rows(model))
    coefficients = base[:, None] + loadings @ places.T
    if not np.isfinite(coefficients).all():
        raise OutOfRange("The draws")
    return coefficients, sigmas


def _probabilities(model: Model, questions: Sequence[str]) -> list[float]:
    assert model.posterior is not None
    reader = LinearReader(model.design.names)
    weights, lows, highs = zip(*map(reader.inequality, questions), strict=True)
    rows = np.zeros((len(questions), model.design.width))
    rows[:, model.solution.design] = weights
    asked = bayes.marginals(model.solution, model.posterior, rows)
    return list(map(float, asked.between(np.array(lows), np.array(highs))))


def _unit_rows(model: Model) -> Floats:
    return np.eye(model.design.width)[model.solution.design]
