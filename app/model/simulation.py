"""Responses drawn from a linear model."""

from typing import NamedTuple

import numpy as np

from app.arrays import Floats
from app.design.inversion import invert
from app.design.sample import Sample
from app.errors import Notice, OutOfRange, Problem, listing
from app.model.model import Model
from app.model.passes import claim_blocks, claim_generated, over_blocks
from app.model.posterior import coefficient_marginals
from app.model.scenario import Scenario
from app.regression.bayes import posterior as bayes
from app.regression.bayes.axes import along_axes
from app.regression.solution import estimable, residuals
from app.regression.triangle import Weighting


class Simulation(NamedTuple):
    scenario: Scenario
    mean: Floats
    responses: Floats
    """The dataset's response and then each replicate, as rows, on the scale of its column."""
    coefficients: Floats
    sigma: float
    notices: list[Notice]


def simulate(scenario: Scenario, replicates: int, seed: int, generated: int) -> Simulation:
    """`generated` counts the values that were already drawn for the predictors."""
    blueprint, rows, model = scenario.blueprint, scenario.rows, scenario.model
    count = 1 + replicates
    claim_generated(generated + count * rows.n_input)
    claim_blocks(blueprint, rows, copies=4, per_row=4 * blueprint.width if not generated else 4)
    random = np.random.default_rng(seed)
    noise = random.standard_normal((count, len(rows.sample.positions)))
    if model is None or model.posterior is None:
        mean = true_mean(scenario)
        coefficients, sigma, centres, sigmas = (
            scenario.coefficients,
            scenario.sigma,
            mean,
            np.array(scenario.sigma),
        )
        if model is not None and model.solution.aliased:
            coefficients = np.where(
                model.solution.loadings[model.solution.design].any(axis=1), coefficients, np.nan
            )
    else:
        mean, centres, sigmas = _from_posterior(scenario, model, count, random)
        marginals = coefficient_marginals(model)
        coefficients, sigma = (
            marginals.locations @ marginals.weights,
            bayes.sigma_quantiles(model.posterior, 0.5)[1],
        )
    precision = rows.sample.precision
    noise *= sigmas if precision is None else sigmas / np.sqrt(precision)
    noise += centres + scenario.error_mean
    if not np.isfinite(noise).all():
        raise OutOfRange("The simulated responses")
    terms = blueprint.terms
    responses = invert(terms.response, terms.drawn_name, noise, rows.sample, blueprint.learned)
    notices = scenario.notices.copy()
    if model is not None and np.isnan(coefficients).any():
        notices.append(
            Notice("aliased", f"The model does not estimate {listing(model.aliased_names)}.")
        )
    return Simulation(
        scenario,
        rows.scattered(mean),
        rows.scattered(responses),
        coefficients,
        float(sigma),
        notices,
    )


def true_mean(scenario: Scenario) -> Floats:
    """X b, on the complete rows."""
    model, coefficients = scenario.model, scenario.coefficients

    def step(block: Floats, _: Weighting, sample: Sample) -> Floats:
        if model is None:
            return np.asarray(block[:, -1 - len(coefficients) : -1] @ coefficients)
        if not (known := estimable(model.solution, block)).all():
            detail = f"The mean of {sample.place(int(known.argmin()))} depends on"
            raise Problem(
                "not_estimable",
                f"{detail} {listing(model.aliased_names)}, which the fit could not estimate.",
            )
        return 0.0 - residuals(model.solution, block)

    products = 0 if model is None else 2
    return np.concatenate(
        list(over_blocks(scenario.blueprint, scenario.rows, step, products, with_response=False))
    )


def _from_posterior(
    scenario: Scenario, model: Model, count: int, random: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """The posterior mean of each row, and for each response a fresh mean and sigma."""
    posterior, width = model.posterior, scenario.blueprint.width
    assert posterior is not None
    claim_generated(count * width, 24)
    places, sigmas = bayes.draw(posterior, count, random)
    places = np.vstack([posterior.weights @ posterior.means, places])

    def step(block: Floats, _weighting: Weighting, _sample: Sample) -> Floats:
        base, loadings = along_axes(model.solution, posterior.axes, block)
        return np.asarray(base + places @ loadings.T)

    means = np.hstack(
        list(
            over_blocks(
                scenario.blueprint, scenario.rows, step, 2 + count / width, with_response=False
            )
        )
    )
    return means[0], means[1:], sigmas[:, None]
