"""POST /posterior"""

import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ...analyses.options import Count, Level, NumberPerTerm, Seed
from ...analyses.posterior import (
    CoefficientPosterior,
    PosteriorSummary,
    Probability,
    SigmaPosterior,
    draw_parameters,
    summarise_posterior,
)
from ...design.design import Design
from ...models.posterior import with_prior
from ...models.strings import encode
from ...numerics.bayes.posterior import PosteriorMethod, Prior
from ...reports.plots.chart import Chart
from ...reports.plots.terms import posterior_chart
from ...reports.text import posterior_text
from ..endpoint import Endpoint, picture_views
from ..examples import MODEL
from ..fields.arrays import ColumnLists, NumberList
from ..fields.base import DEFAULT_WIDTH, Answer, Request, ShownTerms, Warnings, Width
from ..fields.rows import QuestionRequest
from ..media import TEXT


class ReferencePrior(Request):
    """p(b, sigma²) is proportional to 1 / sigma². Its intervals are the classical ones."""

    kind: Literal["reference"]
    """Names the prior."""

    def resolved(self, design: Design, method: PosteriorMethod) -> Prior:
        return Prior(self.kind, method)


class ConjugatePrior(Request):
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

    def resolved(self, design: Design, method: PosteriorMethod) -> Prior:
        mean, scale = design.in_order(self.mean, "mean"), design.in_order(self.scale, "scale")
        return Prior(self.kind, method, mean, scale, (self.shape, self.rate))


class NormalPrior(Request):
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

    def resolved(self, design: Design, method: PosteriorMethod) -> Prior:
        mean, sd = design.in_order(self.mean, "mean"), design.in_order(self.sd, "sd")
        centre = math.nan if self.log_sigma_mean is None else self.log_sigma_mean
        return Prior(self.kind, method, mean, sd, (centre, self.log_sigma_sd))


def _reference_by_default(prior: Any) -> Any:
    return {"kind": "reference"} if prior in (None, {}) else prior


class PosteriorRequest(QuestionRequest):
    """A model with the classical covariance, and what was believed before its data."""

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
    terms: ShownTerms = None
    width: Width = DEFAULT_WIDTH


class Draws(Answer):
    """Independent draws from the joint posterior."""

    coefficients: ColumnLists
    """The draws of each coefficient, by term name."""
    sigma: NumberList
    """The draws of sigma that go with them."""


class PosteriorAnswer(Answer):
    """What to believe, given the prior and the data."""

    coefficients: list[CoefficientPosterior]
    """One entry for each design column, in order."""
    sigma: SigmaPosterior
    """The posterior of the errors' standard deviation."""
    probabilities: list[Probability]
    """One entry for each question, in order."""
    log_evidence: float | None
    """The log marginal likelihood, or else the free energy. Null for the reference prior."""
    iterations: int | None = None
    """For variational_laplace: the steps of its ascent."""
    converged: bool | None = None
    """For variational_laplace: whether the ascent settled."""
    draws: Draws | None = None
    """If asked for: draws from the posterior."""
    seed: int | None = None
    """With `draws`: the seed that gives them again."""
    warnings: Warnings
    model: str
    """The posterior, as a string that `/predict` and `/simulate` take."""


def compute(request: PosteriorRequest, _: bytes | None) -> PosteriorSummary:
    """Gives the Bayesian posterior of a fitted model, and the probability of any linear claim.

    It works from the model string alone, so its cost does not depend on the number of rows.
    """
    model = request.fitted_model()
    prior = request.prior.resolved(model.design, request.method)
    return summarise_posterior(with_prior(model, prior), request.questions, request.level)


def answer(request: PosteriorRequest, result: PosteriorSummary) -> PosteriorAnswer:
    posterior = result.inference.posterior
    optional: dict[str, Any] = {}
    if (ascent := posterior.ascent) is not None:
        optional |= {"iterations": ascent.iterations, "converged": ascent.converged}
    if request.draws:
        by_term, sigmas, seed = draw_parameters(result.inference, request.draws, request.seed)
        optional |= {"draws": Draws(coefficients=by_term, sigma=sigmas), "seed": seed}
    return PosteriorAnswer(
        coefficients=result.coefficients,
        sigma=result.sigma,
        probabilities=result.probabilities,
        log_evidence=posterior.log_evidence,
        warnings=result.notices,
        model=encode(result.model),
        **optional,
    )


def _chart(request: PosteriorRequest, result: PosteriorSummary) -> Chart:
    return posterior_chart(result, request.terms, request.level)


POSTERIOR = Endpoint(
    "/posterior",
    "Find the Bayesian posterior",
    PosteriorRequest,
    compute,
    answer,
    {
        TEXT: lambda request, result: posterior_text(result, request.level).encode(),
        **picture_views(_chart),
    },
    examples={
        "The reference prior": {"model": MODEL, "questions": ["flipper > 40"]},
        "A normal prior": {
            "model": MODEL,
            "prior": {
                "kind": "normal",
                "mean": 0,
                "sd": [10_000, 50, 500],
                "log_sigma_mean": 5,
                "log_sigma_sd": 1,
            },
            "questions": ["0 < sex[male] < 500"],
        },
    },
)
