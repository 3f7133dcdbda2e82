"""Responses drawn from a model, or from stated coefficients."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..design.blocks import mean_of, over_blocks
from ..design.generators import check_generated
from ..design.inversion import invert
from ..design.random_terms import StatedVariance, draw_effects, random_designs, stated_roots
from ..errors import Notice, OutOfRange
from ..models.model import Model
from ..models.parts import TrueParameters
from ..tables.json_table import JsonTable, Values, as_json_values
from .options import Count
from .scenario import Scenario, Study, StudyOptions, set_up


class SimulateOptions(StudyOptions):
    replicates: Count = 0
    """How many more response vectors to draw for the same rows."""


class Simulation(NamedTuple):
    """The arrays have an entry for each input row, which is NaN if nothing was drawn for it."""

    scenario: Scenario
    mean: Floats
    """The true mean, on the scale of the formula's response."""
    responses: Floats
    """`(1 + replicates, n)`, on the scale of the response's column. The dataset's comes first."""
    coefficients: Floats
    sigma: float
    notices: list[Notice]

    @property
    def is_from_posterior(self) -> bool:
        """Whether each response had its own parameters, of which `coefficients` is the mean."""
        return isinstance(self.scenario.truth, Model) and self.scenario.truth.is_bayesian


def simulate(study: Study, options: SimulateOptions) -> Simulation:
    scenario, n_responses = set_up(study, options), 1 + options.replicates
    design, rows, notices = scenario.design, scenario.rows, scenario.notices
    check_generated(scenario.n_generated + n_responses * rows.n_input)
    random = np.random.default_rng(scenario.seed)
    drawn = random.standard_normal((n_responses, rows.frame.n))
    if isinstance(scenario.truth, Model):
        truth = scenario.truth.draw(rows, n_responses, random, options.sigma)
        notices = notices + scenario.truth.aliasing_warnings()
    else:
        truth = _stated_parameters(scenario, scenario.truth, options, random)
    precision = rows.frame.precision
    drawn *= truth.each_sigma if precision is None else truth.each_sigma / np.sqrt(precision)
    drawn += truth.each_mean + options.error_mean
    if not np.isfinite(drawn).all():
        raise OutOfRange("The simulated responses")
    terms = design.terms
    responses = invert(terms.response, terms.response_column, drawn, rows.frame, design.learned)
    return Simulation(
        scenario=scenario,
        mean=rows.on_input_rows(truth.mean),
        responses=rows.on_input_rows(responses),
        coefficients=truth.coefficients,
        sigma=truth.sigma,
        notices=notices,
    )


def dataset_columns(simulation: Simulation) -> dict[str, Values]:
    """The rows as they came, and the response that was drawn for them."""
    scenario = simulation.scenario
    sheet, table = scenario.sheet, scenario.table
    if isinstance(sheet, JsonTable):
        # A column that the model does not use, such as an id, stays with its rows.
        columns = sheet.as_sent(dict.fromkeys([*sheet.names, *table.columns]), table.n)
    else:
        columns = {name: as_json_values(column) for name, column in table.columns.items()}
    return columns | {scenario.design.terms.response_column: simulation.responses[0]}


def _stated_parameters(
    scenario: Scenario, coefficients: Floats, options: SimulateOptions, random: np.random.Generator
) -> TrueParameters:
    """The means that the coefficients give, with random effects drawn afresh for each response."""
    assert options.sigma is not None  # A study without a model must state it.
    design, rows = scenario.design, scenario.rows
    blocks = over_blocks(
        design, rows, lambda block, _: mean_of(block, coefficients), with_response=False
    )
    mean = np.hstack(list(blocks))
    terms = random_designs(design)
    variances = [StatedVariance(term.sd, term.correlation) for term in options.random or ()]
    roots = stated_roots(terms, variances)
    return TrueParameters(
        mean=mean,
        coefficients=coefficients,
        sigma=options.sigma,
        each_mean=mean + draw_effects(terms, roots, rows, 1 + options.replicates, random),
        each_sigma=options.sigma,
    )
