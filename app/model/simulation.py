"""Responses drawn from a linear model."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..design.blocks import mean_of
from ..design.frame import ModelFrame
from ..design.inversion import invert
from ..errors import Notice, OutOfRange, Problem, listing
from ..numerics.bayes import posterior as bayes
from ..numerics.bayes.axes import along_axes
from ..numerics.solution import estimable, residuals
from ..numerics.triangle import Weighting
from .model import Model
from .notices import aliasing_notices
from .passes import Step, claim_blocks, claim_generated, over_blocks
from .posterior import coefficient_marginals
from .scenario import Scenario


class Simulation(NamedTuple):
    scenario: Scenario
    mean: Floats
    responses: Floats
    """The dataset's response and then each replicate, as rows, on the scale of its column."""
    coefficients: Floats
    sigma: float
    seed: int
    notices: list[Notice]


class _Parameters(NamedTuple):
    """Those that are reported, and those of each response, which differ under a posterior."""

    mean: Floats
    coefficients: Floats
    sigma: float
    each_mean: Floats
    each_sigma: Floats | float


def simulate(scenario: Scenario, replicates: int, seed: int, generated: int) -> Simulation:
    """`generated` counts the values that were already drawn for the predictors."""
    design, rows, model = scenario.design, scenario.rows, scenario.model
    count = 1 + replicates
    claim_generated(generated + count * rows.n_input)
    echoed = 0 if generated else 4 * len(scenario.table.columns)
    claim_blocks(design, rows, copies=4, per_row=4 + echoed)
    random = np.random.default_rng(seed)
    drawn = random.standard_normal((count, len(rows.frame.positions)))
    if model is None or model.posterior is None:
        truth = _fixed(scenario)
    else:
        truth = _from_posterior(scenario, model, count, random)
    precision = rows.frame.precision
    drawn *= truth.each_sigma if precision is None else truth.each_sigma / np.sqrt(precision)
    drawn += truth.each_mean + scenario.error_mean
    if not np.isfinite(drawn).all():
        raise OutOfRange("The simulated responses")
    terms = design.terms
    responses = invert(terms.response, terms.drawn_name, drawn, rows.frame, design.learned)
    notices = scenario.notices + (aliasing_notices(model) if model and not model.posterior else [])
    mean, responses = rows.scattered(truth.mean), rows.scattered(responses)
    return Simulation(scenario, mean, responses, truth.coefficients, truth.sigma, seed, notices)


def _fixed(scenario: Scenario) -> _Parameters:
    model, coefficients = scenario.model, scenario.coefficients.copy()

    def step(block: Floats, _: Weighting, frame: ModelFrame) -> Floats:
        if model is None:
            return mean_of(block, coefficients)
        if not (known := estimable(model.solution, block)).all():
            row, names = frame.place(int(known.argmin())), listing(model.aliased_names)
            detail = f"The mean of {row} depends on {names}, which the fit could not estimate."
            raise Problem("not_estimable", detail)
        return 0.0 - residuals(model.solution, block)

    mean = _over_rows(scenario, step, products=0 if model is None else 2)
    if model is not None:
        coefficients[model.solution.aliased_coefficients] = np.nan
    return _Parameters(mean, coefficients, scenario.sigma, mean, scenario.sigma)


def _from_posterior(
    scenario: Scenario, model: Model, count: int, random: np.random.Generator
) -> _Parameters:
    posterior, width = model.posterior, scenario.design.width
    assert posterior is not None
    claim_generated(count * width, bytes_each=24)
    places, sigmas = bayes.draw(posterior, count, random)
    places = np.vstack([posterior.weights @ posterior.means, places])

    def step(block: Floats, _weighting: Weighting, _frame: ModelFrame) -> Floats:
        base, loadings = along_axes(model.solution, posterior.axes, block)
        return np.asarray(base + places @ loadings.T)

    means = _over_rows(scenario, step, products=2 + count / width)
    each = coefficient_marginals(model)
    _, median, _ = bayes.sigma_quantiles(posterior, 0.5).tolist()
    return _Parameters(means[0], each.locations @ each.weights, median, means[1:], sigmas[:, None])


def _over_rows(scenario: Scenario, step: Step[Floats], products: float) -> Floats:
    parts = over_blocks(scenario.design, scenario.rows, step, products, with_response=False)
    return np.hstack(list(parts))
