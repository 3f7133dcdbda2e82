"""How likely a study is to find each effect, and how many rows it needs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..budget import claim
from ..design.frame import ModelFrame
from ..errors import Notice, OutOfRange, Problem, listing
from ..numerics.power import exact_power, rows_for_power, sample_estimates
from ..numerics.solution import whiten
from ..numerics.triangle import Weighting, lengths
from ..settings import settings
from .estimation import estimate
from .model import Model, require_classical, require_least_squares
from .notices import aliasing_notices
from .passes import claim_generated, over_blocks
from .scenario import Scenario

_USUAL_REPLICATES = 2_000


@dataclass
class TermPower:
    """The power of one coefficient's two-sided t-test, and how its estimate varies."""

    term: str
    """The design column's name."""
    std_error: float | None
    """The true standard error of its estimate."""
    power: float | None
    """The exact probability that the test rejects zero."""
    rejection_rate: float | None
    """Share of the replicates in which it did."""
    coverage: float | None
    """Share of the replicates whose confidence interval held the true coefficient."""
    mean_estimate: float | None
    """Mean of the estimate over the replicates."""
    sd_estimate: float | None
    """Standard deviation of the estimate over the replicates."""
    n_for_power: int | None
    """The fewest rows, spread as these are, that reach `target_power`. Null for no effect."""


class Power(NamedTuple):
    terms: list[TermPower]
    effects: Floats
    """Each coefficient in standard errors, with these rows."""
    n: int
    rank: int
    replicates: int
    seed: int
    notices: list[Notice]


def find_power(
    scenario: Scenario,
    replicates: int | None,
    level: float,
    target: float,
    seed: int,
    generated: int,
) -> Power:
    _check_truth(scenario)
    n, names = len(scenario.rows.frame.positions), scenario.design.names
    if replicates is None:
        affordable = (settings().max_generated_values - generated) // n
        replicates = max(min(_USUAL_REPLICATES, affordable), 1)
    claim_generated(generated + replicates * n, bytes_each=0)
    claim(memory=8 * n * (2 * len(names) + 16), work=replicates * n * len(names))
    layout = estimate(scenario.training(), with_response=False)
    solution = layout.solution
    if not solution.residual_df or not solution.rank:
        detail = f"A test needs more rows than coefficients, and there are {n}."
        raise Problem("no_residual_df", detail)
    loadings = solution.loadings[list(solution.kept), :-1] * scenario.sigma
    truth, expected = _targets(scenario, layout)
    errors = lengths(loadings, 1)
    if not np.isfinite(expected / errors + errors).all():
        raise OutOfRange("The coefficients and `sigma`")
    whitened = _orthonormal(scenario, layout)
    figures = np.full((8, len(names)), np.nan)
    figures[:, np.subtract(solution.kept, solution.design.start)] = [
        effects := expected / errors,
        errors,
        exact_power(effects, solution.residual_df, level),
        *sample_estimates(whitened, loadings, expected, truth, replicates, level, seed),
        rows_for_power(effects, n, solution.rank, level, target),
    ]
    terms = list(map(_term, names, figures[1:].T.tolist()))
    notices = scenario.notices + _notices(layout, terms, replicates)
    return Power(terms, figures[0], n, solution.rank, replicates, seed, notices)


def _check_truth(scenario: Scenario) -> None:
    has_noise = scenario.sigma > 0
    if (model := scenario.model) is not None:
        require_least_squares(model, "/power")
        require_classical(model, "/power")
        has_noise &= not (model.solution.is_perfect and scenario.sigma == model.solution.sigma)
    if not has_noise:
        raise Problem("bad_option", "Power needs noise: `sigma` must be above zero.")


def _term(name: str, figures: list[float]) -> TermPower:
    error, power, rejected, covered, mean, sd, needed = figures
    rows = None if math.isnan(needed) else int(needed)
    return TermPower(name, error, power, rejected, covered, mean, sd, rows)


def _notices(layout: Model, terms: list[TermPower], replicates: int) -> list[Notice]:
    notices, aliased = aliasing_notices(layout), set(layout.aliased_names)
    if inert := [one.term for one in terms if one.n_for_power is None and one.term not in aliased]:
        message = f"No number of rows reaches the target without an effect: {listing(inert)}."
        notices.append(Notice("no_effect", message))
    if replicates == 1:
        notices.append(Notice("one_replicate", "One replicate gives no `sd_estimate`."))
    return notices


def _targets(scenario: Scenario, layout: Model) -> tuple[Floats, Floats]:
    """The kept coefficients as stated, and the means of their estimates."""
    solution = layout.solution
    stated = np.zeros(layout.design.width)
    stated[solution.design] = scenario.coefficients
    kept, aliased = list(solution.kept), solution.aliased
    if scenario.error_mean and not solution.spans_constant:
        raise Problem(
            "bad_option", "With `error_mean`, power needs a design that has an intercept."
        )
    # The kept columns absorb the aliased columns' effects, and the mean of the errors.
    constant = scenario.error_mean + stated[aliased] @ solution.centre[aliased]
    absorbed = solution.projections[:, aliased] @ stated[aliased]
    if solution.intercept:
        shift = solution.loadings[kept, :-1] @ absorbed
        shift[0] += constant
    else:
        shift = solution.loadings[kept, :-1] @ (absorbed + constant * solution.projections[:, 0])
    return stated[kept], stated[kept] + shift


def _orthonormal(scenario: Scenario, layout: Model) -> Floats:
    def step(block: Floats, weighting: Weighting, _: ModelFrame) -> Floats:
        return weighting.whitened(whiten(layout.solution, block))[:, :-1]

    return np.vstack(
        list(over_blocks(scenario.design, scenario.rows, step, 1, with_response=False))
    )
