"""The warnings that say why part of an answer is null."""

import numpy as np

from ..design.frame import Omissions
from ..errors import Notice, counted, listing, quoted
from .model import Model

_FEW_CLUSTERS = 20
_LEAST_SHARE = 1e-6


def omission_notices(omissions: Omissions) -> list[Notice]:
    if not omissions.n_dropped:
        return list(omissions.notices)
    where = f" in {listing(omissions.columns)}" if omissions.columns else ""
    message = f"Dropped {counted(omissions.n_dropped, 'row')} with a missing value{where}."
    return [*omissions.notices, Notice("rows_dropped", message)]


def aliasing_notices(model: Model) -> list[Notice]:
    solution = model.solution
    if solution.rank == len(model.design.names):
        return []
    names = model.aliased_names
    relations = [
        _relation(model, place, name)
        for place, name in zip(solution.aliased[:3], names, strict=False)
    ]
    message = f"Not estimated, because earlier columns determine them: {listing(names, 50)}."
    return [Notice("aliased", " ".join([message, *relations]))]


def noise_notices(model: Model) -> list[Notice]:
    """Why the fit has no estimate of its own noise, or a doubtful one."""
    solution, covariance = model.solution, model.covariance
    notices = []
    if solution.is_perfect:
        if not solution.residual_df:
            message = "There are as many coefficients as rows, so nothing measures the noise."
            notices.append(Notice("no_residual_df", message))
        if solution.is_constant:
            message = "The response is constant, so there is nothing to explain or test."
            notices.append(Notice("constant_response", message))
        elif solution.residual_df:
            message = "The residuals are no more than rounding, so nothing can be tested."
            notices.append(Notice("perfect_fit", message))
    if covariance.estimator == "cluster" and covariance.df + 1 < _FEW_CLUSTERS:
        message = f"With only {covariance.df + 1} clusters, standard errors tend to be too small."
        notices.append(Notice("few_clusters", message))
    return notices


def robust_notices(model: Model, has_null: bool) -> list[Notice]:
    """Why a robust standard error or F is null."""
    covariance = model.covariance
    if covariance.factor is None or not has_null:
        return []
    if covariance.unknown is not None:
        rows = counted(len(covariance.unknown), "row")
        message = (
            f"The fit passes through {rows} of leverage 1, whose variance {covariance.estimator}"
        )
        return [Notice("leverage_one", f"{message} cannot estimate. What rests on them is null.")]
    message = f"The {covariance.estimator} covariance is singular: the residuals say nothing of"
    return [
        Notice(
            "singular_covariance",
            f"{message} some combination of the coefficients. What needs it is null.",
        )
    ]


def _relation(model: Model, place: int, name: str) -> str:
    solution = model.solution
    weights = solution.loadings[:, :-1] @ solution.projections[:, place]
    # A column's share in the relation is its weight times its size, which noise is proportional to.
    shares = (np.abs(weights) * (solution.spread if solution.intercept else solution.noise))[
        solution.design
    ]
    if not shares.any() or (solution.intercept and solution.spread[place] <= solution.noise[place]):
        return f"{quoted(name)} is constant."
    sources = np.flatnonzero(shares > _LEAST_SHARE * shares.max()).tolist()
    return f"{quoted(name)} follows from {listing([model.design.names[k] for k in sources], 6)}."
