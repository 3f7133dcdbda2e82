"""A study with very many rows, which stands for all that its generators could draw.

The information in one row is taken from it, and not from the few rows that happened to be drawn.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..arrays import Integers
from ..design.generators import Balanced, RandomGenerator, stream
from ..tables.json_table import JsonTable, Values
from ..tables.labels import as_categories
from .scenario import Scenario, Study, set_up

_POPULATION_ROWS = 2**16
_MOST_POPULATION_NUMBERS = 2**23
"""A wide design gets a population of fewer rows, so that it takes at most 64 MB."""
_FEWEST_ROWS_PER_MOMENT = 20
"""A population needs this many rows for each design column, and in each stratum."""


def _random_columns(study: Study, scenario: Scenario) -> dict[str, RandomGenerator]:
    """The generators of the used columns that are drawn at random for each row."""
    if not isinstance(study.rows, Mapping):
        return {}
    used = {name: study.rows[name] for name in scenario.table.columns}
    return {
        name: column
        for name, column in used.items()
        if isinstance(column, RandomGenerator) and column.per is None
    }


def population_of(study: Study, scenario: Scenario) -> Scenario | None:
    """The study with very many rows: its random columns drawn afresh, and the rest repeated.

    Returns None if no column is random, or if the design is too wide for enough rows.
    """
    random, sheet = _random_columns(study, scenario), scenario.sheet
    n, width = scenario.table.n, scenario.design.width
    repeats = math.ceil(min(_POPULATION_ROWS, _MOST_POPULATION_NUMBERS // width) / n)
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


def fixed_strata(study: Study, population: Scenario, n_study_rows: int) -> list[Integers]:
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
