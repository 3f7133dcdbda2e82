"""Combines a model with a prior, or says why the two give no posterior."""

from ..errors import Problem, listing
from ..numerics.bayes.posterior import Prior, update
from .model import Model, require_classical, require_least_squares

_WIDEST = 1e100
_NARROWEST_LOG_SIGMA = 1e-9


def posterior_of(model: Model, prior: Prior) -> Model:
    require_least_squares(model, "/posterior", "To add rows, merge the fits first.")
    require_classical(model, "a posterior")
    _check_prior(prior)
    _check_proper(model, prior)
    try:
        return model._replace(posterior=update(model.triangle, model.solution, prior))
    except ArithmeticError:
        detail = "The prior lies too far from the scale of the data to compute with in 64 bits."
        raise Problem("bad_prior", detail) from None


def _check_prior(prior: Prior) -> None:
    first, second = prior.noise
    width = "`scale`" if prior.kind == "conjugate" else "`sd`"
    if prior.method != "exact" and prior.kind != "normal":
        detail = (
            f"The {prior.kind} prior has a closed form. {prior.method} is for the normal prior."
        )
    elif not ((prior.width >= 1 / _WIDEST) & (prior.width <= _WIDEST)).all():
        detail = f"Each {width} of the prior must be positive, from 1e-100 to 1e100."
    elif prior.kind == "conjugate" and min(first, second) <= 0:
        detail = "The prior's `shape` and `rate` must be positive."
    elif prior.kind == "normal" and not _NARROWEST_LOG_SIGMA <= second <= _WIDEST:
        detail = "The prior's `log_sigma_sd` must be positive, from 1e-9 to 1e100."
    else:
        return
    raise Problem("bad_prior", detail)


def _check_proper(model: Model, prior: Prior) -> None:
    solution = model.solution
    if prior.kind == "reference" and solution.aliased:
        cause = f"the data say nothing of {listing(model.aliased_names)}"
    elif prior.kind == "reference" and not solution.residual_df:
        cause = "there are no more rows than coefficients"
    elif prior.kind == "reference" and solution.is_perfect:
        cause = "the fit is perfect, which piles it up at sigma = 0"
    elif not solution.rank:
        raise Problem(
            "improper_posterior", "Every design column is zero, so the prior is unchanged."
        )
    else:
        return
    detail = f"The posterior under the reference prior is improper, because {cause}."
    raise Problem("improper_posterior", f"{detail} Use a proper prior.")
