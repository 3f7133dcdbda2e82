"""How likely a study is to find each effect, and how many rows it needs.

For given rows the power is exact, from the noncentral t. For other numbers of rows it comes from
the information in one row. Where predictors are drawn at random, that is taken from a population
of very many rows, and not from the few that happened to be drawn.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from pydantic import Field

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
from .estimates import Column, records
from .options import Level, PositiveCount
from .scenario import Scenario, Study, StudyOptions, set_up

_USUAL_REPLICATES = 2_000
_TRIAL_ROWS = 1_000
"""The size of the first study, from which the size that is needed is worked out."""
_MOST_CHOSEN_ROWS = 100_000
_POPULATION_ROWS = 2**16
_MOST_POPULATION_CELLS = 2**23
"""A wide design gets a population of fewer rows, so that it takes at most 64 MB."""
_FEWEST_ROWS_PER_MOMENT = 20
"""A population needs this many rows for each design column, and in each stratum."""


class PowerOptions(StudyOptions):
    replicates: PositiveCount | None = None
    """How many responses to draw and refit: 2,000, or as many as the limit allows."""
    level: Level = 0.95
    target_power: float = Field(0.8, gt=0, lt=1)
    """The power for which `n_for_power` is found."""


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


class _SamplingDistribution(NamedTuple):
    """How the estimates of the kept coefficients vary between responses drawn for the same rows."""

    solution: Solution
    whitened: Floats
    """`(n, rank)`: the weighted design, in whitened coordinates."""
    root: Floats
    """`(rank, rank)`: a root of the estimates' covariance."""
    truth: Floats
    expected: Floats
    """The estimates' means. Aliased columns and the errors' mean move these from `truth`."""
    notices: list[Notice]

    @property
    def std_errors(self) -> Floats:
        return norms(self.root, 1)

    def for_every_column(self, values: Floats, fill: float = math.nan) -> Floats:
        """From a value for each kept column, one for each design column: `fill` if aliased."""
        columns = self.solution.coefficient_columns
        filled = np.full(columns.stop, fill, float)
        filled[list(self.solution.kept)] = values
        return filled[columns]


def find_power(study: Study, options: PowerOptions) -> Power:
    require_worker()
    formula = study.specification.formula
    terms = formula if isinstance(formula, Formula) else formula.terms
    refuse_random_terms(terms, "/power", "Draw such studies with /simulate, and fit each")
    if options.n is None and isinstance(study.rows, Mapping) and not implied_rows(study.rows):
        options = options.model_copy(update={"n": _rows_needed(study, options)})
    scenario = set_up(study, options)
    replicates = _replicates(scenario, options)
    sampling = _sampling_distribution(scenario)
    curves, curve_notices = _power_curves(study, scenario, sampling)
    table = _term_powers(scenario, options, sampling, curves, replicates)

    notices = scenario.notices + sampling.notices + curve_notices
    no_effect = [row.term for row in table if row.n_for_power is None and (row.std_error or 0) > 0]
    if no_effect:
        message = f"No number of rows reaches the target without an effect: {listing(no_effect)}."
        notices.append(Notice("no_effect", message))
    if replicates == 1:
        notices.append(Notice("one_replicate", "One replicate gives no `sd_estimate`."))
    return Power(
        terms=table,
        curves=curves,
        n=scenario.rows.frame.n,
        replicates=replicates,
        seed=scenario.seed,
        notices=notices,
    )


def _rows_needed(study: Study, options: PowerOptions) -> int:
    """Enough rows for every effect but the intercept's, up to `_MOST_CHOSEN_ROWS`."""
    trial = set_up(study, options.model_copy(update={"n": _TRIAL_ROWS, "seed": 0}))
    for text, transform in trial.design.learned.items():
        if transform.scales_with_count and study.model is None:
            detail = f"The coefficients of {quoted(text)} are on a scale that depends on the rows."
            raise Problem("bad_option", f"{detail} Send `n`, or write `raw = TRUE` in it.")
    curves, _ = _power_curves(study, trial, _sampling_distribution(trial))
    needed = curves.rows_for(options.target_power, options.level)
    if len(needed) > 1 and trial.design.names[0] == INTERCEPT:
        needed = needed[1:]
    return _TRIAL_ROWS if np.isnan(needed).all() else int(min(np.nanmax(needed), _MOST_CHOSEN_ROWS))


def _replicates(scenario: Scenario, options: PowerOptions) -> int:
    """How many responses to draw. Refuses more than the limit on drawn values allows."""
    n = scenario.rows.frame.n
    affordable = (settings().max_generated_values - scenario.n_generated) // n
    replicates = options.replicates or max(min(_USUAL_REPLICATES, affordable), 1)
    check_generated(scenario.n_generated + replicates * n)
    return replicates


def _term_powers(
    scenario: Scenario,
    options: PowerOptions,
    sampling: _SamplingDistribution,
    curves: PowerCurves,
    replicates: int,
) -> list[TermPower]:
    effects = sampling.expected / sampling.std_errors
    refits = sample_estimates(
        whitened=sampling.whitened,
        loadings=sampling.root,
        expected=sampling.expected,
        truth=sampling.truth,
        replicates=replicates,
        level=options.level,
        seed=scenario.seed,
    )
    figures = {
        "std_error": sampling.std_errors,
        "power": exact_power(effects, sampling.solution.residual_df, options.level),
        "rejection_rate": refits.rejection_rate,
        "coverage": refits.coverage,
        "mean_estimate": refits.mean,
        "sd_estimate": refits.sd,
    }
    needed = curves.rows_for(options.target_power, options.level)
    columns: dict[str, Column] = {
        "term": scenario.design.names,
        "n_for_power": [None if math.isnan(rows) else int(rows) for rows in needed],
        **{name: sampling.for_every_column(values) for name, values in figures.items()},
    }
    return records(TermPower, columns)


def _sampling_distribution(scenario: Scenario) -> _SamplingDistribution:
    design, rows = scenario.design, scenario.rows
    coefficients, sigma = _true_parameters(scenario)
    triangle, inputs = reduce(design, rows, with_response=False)
    if triangle.n < len(design.names):
        raise too_few_rows(design, triangle.n, rows.omissions.n_dropped)
    solution = solve(triangle, design.terms.intercept)
    if not solution.residual_df or not solution.rank:
        detail = f"A test needs more rows than coefficients, and there are {triangle.n}."
        raise Problem("no_residual_df", detail)

    def step(block: Floats, frame: ModelFrame) -> Floats:
        return frame.weighting.whitened(whiten(solution, block))[:, :-1]

    kept = list(solution.kept)
    truth = np.zeros(design.width)
    truth[solution.coefficient_columns] = coefficients
    sampling = _SamplingDistribution(
        solution=solution,
        whitened=np.vstack(list(over_blocks(design, rows, step, with_response=False))),
        root=solution.loadings[kept, :-1] * sigma,
        truth=truth[kept],
        expected=truth[kept] + _bias(solution, truth, scenario.options.error_mean),
        notices=aliasing_warnings(design, solution, inputs),
    )
    if not np.isfinite([sampling.std_errors, sampling.expected / sampling.std_errors]).all():
        raise OutOfRange("The coefficients and `sigma`")
    return sampling


def _true_parameters(scenario: Scenario) -> tuple[Floats, float]:
    """The coefficients and sigma."""
    truth, sigma = scenario.truth, scenario.options.sigma
    if isinstance(truth, Model):
        noise = truth.require_ordinary("/power").noise
        truth = np.nan_to_num(truth.coefficients)
        if sigma is None and not noise.is_perfect:
            sigma = noise.sigma
    if not sigma:
        raise Problem("bad_option", "Power needs noise: `sigma` must be above zero.")
    return truth, sigma


def _bias(solution: Solution, truth: Floats, error_mean: float) -> Floats:
    """What the kept coefficients take up of the aliased columns' effects and the errors' mean.

    `truth` has the true coefficient of each column of a block.
    """
    if error_mean and not solution.spans_constant:
        raise Problem("bad_option", "With `error_mean`, power needs a design with an intercept.")
    aliased, loadings = solution.aliased, solution.loadings[list(solution.kept), :-1]
    # What is left out is a constant, and the centred aliased columns in whitened coordinates.
    constant = error_mean + truth[aliased] @ solution.centre[aliased]
    centred = solution.projections[:, aliased] @ truth[aliased]
    if not solution.has_intercept:
        return np.asarray(loadings @ (centred + constant * solution.projections[:, 0]))
    bias = loadings @ centred
    bias[0] += constant
    return np.asarray(bias)


def _power_curves(
    study: Study, scenario: Scenario, sampling: _SamplingDistribution
) -> tuple[PowerCurves, list[Notice]]:
    """How power grows with the rows: of a population if there is one, or else of those in hand."""
    lost = variability = np.zeros(sampling.solution.rank)
    notices = []
    try:
        population = _population(study, scenario)
        if population is not None:
            sampling = _sampling_distribution(population)
            directions = sampling.root / sampling.std_errors[:, None]
            strata = _strata(study, population, scenario.table.n)
            lost, variability = chance_in_design(sampling.whitened, directions, strata)
    except Problem:
        cause = "The formula does not suit all that the generators may draw"
        notices.append(Notice("rows_in_hand", f"{cause}, so `n_for_power` rests on these rows."))
    effects = sampling.expected / sampling.std_errors / math.sqrt(len(sampling.whitened))
    curves = PowerCurves(
        effects=sampling.for_every_column(effects),
        rank=sampling.solution.rank,
        lost=sampling.for_every_column(lost, fill=0),
        variability=sampling.for_every_column(variability, fill=0),
    )
    return curves, notices


def _random_columns(study: Study, scenario: Scenario) -> dict[str, RandomGenerator]:
    """The generators of the used columns that are drawn at random."""
    if not isinstance(study.rows, Mapping):
        return {}
    used = {name: study.rows[name] for name in scenario.table.columns}
    return {name: column for name, column in used.items() if isinstance(column, RandomGenerator)}


def _population(study: Study, scenario: Scenario) -> Scenario | None:
    """The study with very many rows: its random columns drawn afresh, and the rest repeated.

    Returns None if no column is random, or if the design is too wide for enough rows.
    """
    random, sheet = _random_columns(study, scenario), scenario.sheet
    n, width = scenario.table.n, scenario.design.width
    repeats = math.ceil(min(_POPULATION_ROWS, _MOST_POPULATION_CELLS // width) / n)
    if not random or repeats * n < _FEWEST_ROWS_PER_MOMENT * width:
        return None
    assert isinstance(sheet, JsonTable)  # Generators come only in JSON.
    columns: dict[str, Values] = {}
    for name in scenario.table.columns:
        if name in random:
            columns[name] = random[name].population(repeats * n, stream(0, name))
        else:
            columns[name] = _tiled(sheet.values(name), repeats)
    specification = study.specification._replace(levels=scenario.design.stated_levels)
    population = set_up(
        study._replace(rows=columns, specification=specification),
        scenario.options.model_copy(update={"n": None}),
    )
    # A transform keeps the scale that the study's own number of rows gives it.
    learned = {
        text: replace(transform, count=scenario.design.learned[text].count)
        for text, transform in population.design.learned.items()
    }
    return population._replace(design=replace(population.design, learned=learned))


def _strata(study: Study, population: Scenario, n_study_rows: int) -> list[Integers]:
    """The codes in the population of each factor whose shares do not vary by chance.

    These are the balanced factors, and the study's own rows if they fix some of the columns.
    """
    random, frame = _random_columns(study, population), population.rows.frame
    strata = [
        as_categories(frame.columns[name]).codes
        for name, column in random.items()
        if isinstance(column, Balanced)
    ]
    has_fixed_columns = len(random) < len(population.table.columns)
    if has_fixed_columns and population.table.n >= _FEWEST_ROWS_PER_MOMENT * n_study_rows:
        strata.append(np.asarray(frame.positions) % n_study_rows)
    return strata


def _tiled(values: Values, times: int) -> Values:
    return np.tile(values, times) if isinstance(values, np.ndarray) else values * times
