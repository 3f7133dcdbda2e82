"""POST /posterior"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ...model.by_term import in_design_order
from ...model.codec import decode, encode
from ...model.posterior import (
    Beliefs,
    CoefficientPosterior,
    Probability,
    SigmaPosterior,
    describe,
    draw_parameters,
)
from ...model.priors import posterior_of
from ...numerics.bayes.posterior import Method, Prior
from ...reports.pictures.chart import Chart
from ...reports.pictures.terms import posterior_chart
from ..endpoint import Endpoint, picture_views
from ..fields.arrays import ColumnLists, NumberList
from ..fields.base import (
    Answer,
    Level,
    ModelString,
    Request,
    Seed,
    Warnings,
    Whole,
    chosen_seed,
)
from ..fields.pictures import TermPictureRequest
from ..fields.scenario import NumberPerTerm

PriorMean = Annotated[
    float | NumberPerTerm,
    Field(
        description="Prior means: one number, a list in design order, or an object by term name."
    ),
]


class ReferencePrior(Request):
    """p(b, sigma²) is proportional to 1 / sigma². Its intervals are the classical ones."""

    kind: Literal["reference"]
    """Names the prior."""

    def resolved(self, names: Sequence[str], method: Method) -> Prior:
        return Prior(self.kind, method)


class ConjugatePrior(Request):
    """b given sigma is Normal(mean, (sigma scale)²), and sigma² is InverseGamma(shape, rate)."""

    kind: Literal["conjugate"]
    """Names the prior."""
    mean: PriorMean
    scale: float | NumberPerTerm
    """Prior standard deviations in units of sigma, in any form that `mean` takes."""
    shape: float = Field(gt=0)
    """The shape of the prior on sigma²."""
    rate: float = Field(gt=0)
    """The rate of the prior on sigma²."""

    def resolved(self, names: Sequence[str], method: Method) -> Prior:
        mean, scale = (
            in_design_order(self.mean, names, "mean"),
            in_design_order(self.scale, names, "scale"),
        )
        return Prior(self.kind, method, mean, scale, (self.shape, self.rate))


class NormalPrior(Request):
    """b is Normal(mean, sd²) and, independently, log sigma is normal."""

    kind: Literal["normal"]
    """Names the prior."""
    mean: PriorMean
    sd: float | NumberPerTerm
    """The coefficients' prior standard deviations, in any form that `mean` takes."""
    log_sigma_mean: float
    """The prior mean of the natural log of sigma."""
    log_sigma_sd: float = Field(gt=0)
    """Its prior standard deviation."""

    def resolved(self, names: Sequence[str], method: Method) -> Prior:
        mean, sd = in_design_order(self.mean, names, "mean"), in_design_order(self.sd, names, "sd")
        return Prior(self.kind, method, mean, sd, (self.log_sigma_mean, self.log_sigma_sd))


def _reference_by_default(prior: Any) -> Any:
    return {"kind": "reference"} if prior in (None, {}) else prior


class PosteriorRequest(TermPictureRequest):
    """A model with the classical covariance, and what was believed before its data."""

    model: ModelString
    prior: Annotated[
        ReferencePrior | ConjugatePrior | NormalPrior,
        Field(discriminator="kind"),
        BeforeValidator(_reference_by_default),
    ] = Field(default_factory=lambda: ReferencePrior(kind="reference"))
    """The prior: the reference prior unless given."""
    method: Method = "exact"
    """The closed form or quadrature, or (for the normal prior) a Gaussian approximation."""
    questions: list[str] = Field(default_factory=list, max_length=2_000, fail_fast=True)
    """Linear inequalities over term names, such as `x > 0`, `0.15 < x < 0.25` or `a - b > 1`."""
    level: Level = 0.95
    draws: Annotated[int, Field(ge=0, le=2**53), Whole] = 0
    """How many draws of the parameters to give."""
    seed: Seed = None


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


def compute(request: PosteriorRequest, _: bytes | None) -> Beliefs:
    """Gives the Bayesian posterior of a fitted model, and the probability of any linear claim.

    It works from the model string alone, so its cost does not depend on the number of rows.
    """
    model = decode(request.model)
    prior = request.prior.resolved(model.design.names, request.method)
    return describe(posterior_of(model, prior), request.questions, request.level)


def answer(request: PosteriorRequest, result: Beliefs) -> PosteriorAnswer:
    posterior = result.model.posterior
    assert posterior is not None
    optional: dict[str, Any] = {}
    if posterior.ascent is not None:
        optional |= {
            "iterations": posterior.ascent.iterations,
            "converged": posterior.ascent.converged,
        }
    if request.draws:
        seed = chosen_seed(request.seed)
        coefficients, sigmas = draw_parameters(result.model, request.draws, seed)
        by_term = dict(zip(result.model.design.names, coefficients, strict=True))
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


def _chart(request: PosteriorRequest, result: Beliefs) -> Chart:
    return posterior_chart(result, request.terms, request.level)


ENDPOINT = Endpoint(
    "/posterior",
    "Find the Bayesian posterior",
    PosteriorRequest,
    compute,
    answer,
    picture_views(_chart),
)
