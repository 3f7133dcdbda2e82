"""How likely a study is to find each effect, and how many rows it needs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Integers
from ..design.blocks import over_blocks
from ..design.design import INTERCEPT
from ..design.frame import ModelFrame
from ..design.generators import Balanced, RandomGenerator, check_generated, implied_rows, stream
from ..errors import Notice, OutOfRange, Problem, listing, quoted
from ..formula.terms import Formula
from ..limits import require_worker
from ..models.estimators import refuse_random_terms
from ..models.inference import aliasing_warnings
from ..models.least_squares import reduce, too_few_rows
from ..models.model import Model
from ..numerics.sample_size import PowerCurves, chance_in_design, exact_power, sample_estimates
from ..numerics.solution import Solution, solve, whiten
from ..numerics.triangle import norms
from ..settings import settings
from ..tables.json_table import JsonTable, Values
from ..tables.labels import as_categories
from .scenario import Scenario, Study, set_up

_USUAL_REPLICATES = 2_000
_TRIAL_ROWS, _MOST_CHOSEN_ROWS = 1_000, 100_000
_POPULATION_ROWS, _POPULATION_CELLS = 2**16, 2**23
_FEWEST_REPEATS = 20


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
    """The fewest rows that reach `target_power`, drawn afresh or spread as these are."""


class Power(NamedTuple):
    terms: list[TermPower]
    curves: PowerCurves
    n: int
    replicates: int
    seed: int
    notices: list[Notice]


class _Precision(NamedTuple):
    """How well some rows estimate the coefficients that are not aliased."""

    solution: Solution
    whitened: Floats
    loadings: Floats
    """The estimates' errors, from a standard normal in each whitened coordinate."""
    truth: Floats
    expected: Floats
    """The means of the estimates."""
    notices: list[Notice]

    @property
    def errors(self) -> Floats:
        return norms(self.loadings, 1)

    def for_every_column(self, values: Floats, fill: float = math.nan) -> Floats:
        places = self.solution.coefficient_columns
        full = np.full((*values.shape[:-1], places.stop), fill)
        full[..., self.solution.kept] = values
        return full[..., places]


def find_power(study: Study, replicates: int | None, level: float, target: float) -> Power:
    require_worker()
    formula = study.specification.formula
    terms = formula if isinstance(formula, Formula) else formula.terms
    refuse_random_terms(terms, "/power", "Draw such studies with /simulate, and fit each")
    if study.n is None and isinstance(study.rows, Mapping) and not implied_rows(study.rows):
        study = study._replace(n=_rows_needed(study, level, target))
    scenario = set_up(study)
    n, generated = scenario.rows.frame.n, scenario.generated
    if replicates is None:
        affordable = (settings().max_generated_values - generated) // n
        replicates = max(min(_USUAL_REPLICATES, affordable), 1)
    check_generated(generated + replicates * n)
    solution, whitened, loadings, truth, expected, notices = precision = _precision(scenario)
    curves = _curves(study, scenario, precision, notices)
    power = exact_power(expected / precision.errors, solution.residual_df, level)
    sampled = sample_estimates(
        whitened, loadings, expected, truth, replicates, level, scenario.seed
    )
    figures = precision.for_every_column(np.array([precision.errors, power, *sampled]))
    needs = [None if math.isnan(rows) else int(rows) for rows in curves.rows_for(target, level)]
    table = list(map(TermPower, scenario.design.names, *figures.tolist(), needs))
    if inert := [one.term for one in table if one.n_for_power is None and (one.std_error or 0) > 0]:
        message = f"No number of rows reaches the target without an effect: {listing(inert)}."
        notices.append(Notice("no_effect", message))
    if replicates == 1:
        notices.append(Notice("one_replicate", "One replicate gives no `sd_estimate`."))
    return Power(table, curves, n, replicates, scenario.seed, scenario.notices + notices)


def _rows_needed(study: Study, level: float, target: float) -> int:
    """For a study without `n`: enough for every effect but the intercept's, within reason."""
    trial = study._replace(n=_TRIAL_ROWS, seed=0)
    scenario = set_up(trial)
    for text, transform in scenario.design.learned.items():
        if transform.scales_with_count and not isinstance(study.truth, Model):
            detail = f"The coefficients of {quoted(text)} are on a scale that depends on the rows."
            raise Problem("bad_option", f"{detail} Send `n`, or write `raw = TRUE` in it.")
    needs = _curves(trial, scenario, _precision(scenario), []).rows_for(target, level)
    if len(needs) > 1 and scenario.design.names[0] == INTERCEPT:
        needs = needs[1:]
    return _TRIAL_ROWS if np.isnan(needs).all() else int(min(np.nanmax(needs), _MOST_CHOSEN_ROWS))


def _precision(scenario: Scenario) -> _Precision:
    design, rows = scenario.design, scenario.rows
    coefficients, sigma = _parameters(scenario)
    triangle, inputs = reduce(design, rows, with_response=False)
    if triangle.n < len(design.names):
        raise too_few_rows(design, triangle.n, rows.omissions.n_dropped)
    solution = solve(triangle, design.terms.intercept)
    if not solution.residual_df or not solution.rank:
        detail = f"A test needs more rows than coefficients, and there are {triangle.n}."
        raise Problem("no_residual_df", detail)

    def step(block: Floats, frame: ModelFrame) -> Floats:
        return frame.weighting.whitened(whiten(solution, block))[:, :-1]

    precision = _Precision(
        solution,
        np.vstack(list(over_blocks(design, rows, step, with_response=False))),
        solution.loadings[list(solution.kept), :-1] * sigma,
        *_targets(solution, coefficients, scenario.error_mean),
        aliasing_warnings(design, solution, inputs),
    )
    if not np.isfinite(precision.expected / precision.errors + precision.errors).all():
        raise OutOfRange("The coefficients and `sigma`")
    return precision


def _parameters(scenario: Scenario) -> tuple[Floats, float]:
    truth, sigma = scenario.truth, scenario.sigma
    if isinstance(truth, Model):
        noise = truth.require_ordinary("/power").noise
        truth = np.nan_to_num(truth.coefficients)
        if sigma is None and not noise.is_perfect:
            sigma = noise.sigma
    if not sigma:
        raise Problem("bad_option", "Power needs noise: `sigma` must be above zero.")
    return truth, sigma


def _targets(solution: Solution, coefficients: Floats, error_mean: float) -> tuple[Floats, Floats]:
    """The kept coefficients as stated, and the means of their estimates."""
    stated = np.zeros(len(solution.centre))
    stated[solution.coefficient_columns] = coefficients
    kept, aliased = list(solution.kept), solution.aliased
    if error_mean and not solution.spans_constant:
        raise Problem("bad_option", "With `error_mean`, power needs a design with an intercept.")
    # The kept columns absorb the aliased columns' effects, and the mean of the errors.
    constant = error_mean + stated[aliased] @ solution.centre[aliased]
    absorbed = solution.projections[:, aliased] @ stated[aliased]
    if solution.has_intercept:
        shift = solution.loadings[kept, :-1] @ absorbed
        shift[0] += constant
    else:
        shift = solution.loadings[kept, :-1] @ (absorbed + constant * solution.projections[:, 0])
    return stated[kept], stated[kept] + shift


def _curves(
    study: Study, scenario: Scenario, precision: _Precision, notices: list[Notice]
) -> PowerCurves:
    """With random predictors they come from the population, not from the few rows in hand."""
    lost = variability = np.zeros(precision.solution.rank)
    try:
        if (population := _population(study, scenario)) is not None:
            precision, strata = _precision(population[0]), population[1]
            directions = precision.loadings / precision.errors[:, None]
            lost, variability = chance_in_design(precision.whitened, directions, strata)
    except Problem:
        message = "The formula does not suit all that the generators may draw"
        notices.append(Notice("rows_in_hand", f"{message}, so `n_for_power` rests on these rows."))
    effects = precision.expected / precision.errors / math.sqrt(len(precision.whitened))
    return PowerCurves(
        precision.for_every_column(effects),
        precision.solution.rank,
        *precision.for_every_column(np.array([lost, variability]), 0.0),
    )


def _population(study: Study, scenario: Scenario) -> tuple[Scenario, list[Integers]] | None:
    """Very many rows of the study, and the strata whose shares do not vary by chance."""
    if not isinstance(study.rows, Mapping) or not isinstance(sheet := scenario.sheet, JsonTable):
        return None
    used = {name: study.rows[name] for name in scenario.table.columns}
    random = {name: column for name, column in used.items() if isinstance(column, RandomGenerator)}
    n, width = scenario.table.n, scenario.design.width
    repeats = -(-min(_POPULATION_ROWS, _POPULATION_CELLS // width) // n)
    if not random or repeats * n < _FEWEST_REPEATS * width:
        return None
    columns = {
        name: random[name].population(repeats * n, stream(0, name))
        if name in random
        else _repeated(sheet.values(name), repeats)
        for name in used
    }
    specification = study.specification._replace(levels=scenario.design.stated_levels)
    population = set_up(study._replace(rows=columns, n=None, specification=specification))
    # A transform keeps the scale that the study's own number of rows gives it.
    learned = {
        text: replace(transform, count=scenario.design.learned[text].count)
        for text, transform in population.design.learned.items()
    }
    frame = population.rows.frame
    strata = [
        as_categories(frame.columns[name]).codes
        for name, column in random.items()
        if isinstance(column, Balanced)
    ]
    if len(random) < len(used) and repeats >= _FEWEST_REPEATS:
        strata.append(np.asarray(frame.positions) % n)
    return population._replace(design=replace(population.design, learned=learned)), strata


def _repeated(values: Values, times: int) -> Values:
    return np.tile(values, times) if isinstance(values, np.ndarray) else values * times
