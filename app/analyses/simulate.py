"""Responses drawn from a model, or from stated coefficients."""

from collections.abc import Sequence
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
from ..tables.json_table import JsonTable, Values
from ..tables.survey import plain_values
from .scenario import Scenario, Study, set_up


class Simulation(NamedTuple):
    scenario: Scenario
    mean: Floats
    responses: Floats
    """The dataset's response and then each replicate, as rows, on the scale of its column."""
    coefficients: Floats
    sigma: float
    notices: list[Notice]

    @property
    def is_from_posterior(self) -> bool:
        """Whether each response had its own parameters, of which `coefficients` is the mean."""
        return isinstance(self.scenario.truth, Model) and self.scenario.truth.is_bayesian


def simulate(study: Study, replicates: int) -> Simulation:
    scenario, count = set_up(study), 1 + replicates
    design, rows, notices = scenario.design, scenario.rows, scenario.notices
    check_generated(scenario.generated + count * rows.n_input)
    random = np.random.default_rng(scenario.seed)
    drawn = random.standard_normal((count, rows.frame.n))
    if isinstance(scenario.truth, Model):
        truth = scenario.truth.draw(rows, count, random, scenario.sigma)
        notices = notices + scenario.truth.aliasing_warnings()
    else:
        truth = _stated(scenario, scenario.truth, study.random, count, random)
    precision = rows.frame.precision
    drawn *= truth.each_sigma if precision is None else truth.each_sigma / np.sqrt(precision)
    drawn += truth.each_mean + scenario.error_mean
    if not np.isfinite(drawn).all():
        raise OutOfRange("The simulated responses")
    terms = design.terms
    responses = invert(terms.response, terms.drawn_name, drawn, rows.frame, design.learned)
    mean, responses = rows.scattered(truth.mean), rows.scattered(responses)
    return Simulation(scenario, mean, responses, truth.coefficients, truth.sigma, notices)


def dataset_columns(simulation: Simulation) -> dict[str, Values]:
    """The rows as they came, and the response that was drawn for them."""
    design, sheet, table = simulation.scenario[:3]
    if isinstance(sheet, JsonTable):
        # A column that the model does not use, such as an id, stays with its rows.
        columns = sheet.as_sent(dict.fromkeys([*sheet.names, *table.columns]), table.n)
    else:
        columns = {name: plain_values(column) for name, column in table.columns.items()}
    return columns | {design.terms.drawn_name: simulation.responses[0]}


def _stated(
    scenario: Scenario,
    coefficients: Floats,
    variances: Sequence[StatedVariance],
    count: int,
    random: np.random.Generator,
) -> TrueParameters:
    assert scenario.sigma is not None
    parts = over_blocks(
        scenario.design, scenario.rows, lambda block, _: mean_of(block, coefficients), False
    )
    mean = np.hstack(list(parts))
    terms = random_designs(scenario.design)
    effects = draw_effects(terms, stated_roots(terms, variances), scenario.rows, count, random)
    return TrueParameters(mean, coefficients, scenario.sigma, mean + effects, scenario.sigma)
