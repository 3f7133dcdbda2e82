"""The warnings that say why part of a least-squares fit is null."""

import numpy as np

from ..design.design import Design
from ..design.inputs import InputSummary
from ..errors import Notice, counted, listing, quoted
from ..formula.syntax import label
from ..numerics.covariance import Covariance
from ..numerics.solution import Solution, estimable

FEW_CLUSTERS = 20
_LEAST_SHARE = 1e-6


def aliasing_notices(design: Design, solution: Solution, inputs: InputSummary) -> list[Notice]:
    if not solution.aliased:
        return []
    dropped = [design.names[place] for place in solution.aliased_coefficients]
    cause = (
        "the absorbed effects or earlier columns" if solution.absorbed_rank else "earlier columns"
    )
    sentences = [f"Not estimated, because {cause} determine them: {listing(dropped, 50)}."]
    counts = inputs.level_counts(design)
    for factor in design.factors if counts else ():
        levels = design.levels[factor.text]
        if empty := [levels[place] for place in np.flatnonzero(counts[factor.text] == 0)]:
            sentences.append(f"{quoted(label(factor))} has no rows at {listing(empty)}.")
    sentences += [_relation(design, solution, place) for place in solution.aliased[:3]]
    unknown = ~estimable(solution, design.contrasts())
    unknown[solution.aliased_coefficients] = False
    if untested := [design.names[place] for place in np.flatnonzero(unknown)]:
        reason = "These depend on which column was dropped, so they have no test:"
        sentences.append(f"{reason} {listing(untested, 50)}.")
    return [Notice("aliased", " ".join(sentences))]


def noise_notices(solution: Solution, covariance: Covariance) -> list[Notice]:
    """Why the fit has no estimate of its own noise, or a doubtful one."""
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
    if covariance.kind == "CR1" and covariance.df + 1 < FEW_CLUSTERS:
        message = f"With only {covariance.df + 1} clusters, standard errors tend to be too small."
        notices.append(Notice("few_clusters", message))
    return notices


def null_error_notices(covariance: Covariance) -> list[Notice]:
    """Why a robust standard error or F is null."""
    if covariance.root is None:
        return []
    if covariance.leverage_one is None:
        message = (
            f"The {covariance.kind} covariance is singular, or nearly: the residuals say too little"
            " of some combination of the coefficients. What needs it is null."
        )
        return [Notice("singular_covariance", message)]
    if covariance.cluster_df is None:
        cause = (
            f"The fit passes through {counted(len(covariance.leverage_one), 'row')} of leverage 1"
        )
    else:
        cause = "Part of the fit rests on one cluster alone"
    message = f"{cause}, so no residual shows its variance. What rests on that is null."
    return [Notice("leverage_one", message)]


def _relation(design: Design, solution: Solution, place: int) -> str:
    name = design.names[place - design.coefficient_columns.start]
    if solution.absorbed_rank and solution.centred_norms[place] <= solution.rounding[place]:
        return f"{quoted(name)} follows from the effects."
    weights = solution.loadings[:, :-1] @ solution.projections[:, place]
    # A column's share in the relation is its weight times its size, which noise is proportional to.
    shares = (
        np.abs(weights) * (solution.centred_norms if solution.has_intercept else solution.rounding)
    )[solution.coefficient_columns]
    if not shares.any() or (
        solution.has_intercept and solution.centred_norms[place] <= solution.rounding[place]
    ):
        return f"{quoted(name)} is constant."
    sources = np.flatnonzero(shares > _LEAST_SHARE * shares.max()).tolist()
    return f"{quoted(name)} follows from {listing([design.names[k] for k in sources], 6)}."
