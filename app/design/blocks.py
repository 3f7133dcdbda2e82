"""Replays a blueprint on some rows. Fitted rows and new rows take this one path."""

from collections.abc import Mapping

import numpy as np

from app.arrays import Floats
from app.design.blueprint import Blueprint, Part
from app.design.evaluation import categories, numeric, numeric_columns
from app.design.sample import Sample
from app.errors import Problem, listing, quoted
from app.formula.syntax import Name, label
from app.tables.labels import level_places
from app.tables.table import Numbers


def design_block(
    blueprint: Blueprint,
    sample: Sample,
    with_response: bool = True,
    given: Mapping[str, Floats] | None = None,
) -> Floats:
    """The constant, the design columns and the response (or zeros), laid out by column.

    `given` holds the columns of variables that are not to be computed, by their text.
    """
    columns = sample.columns
    block = np.empty((blueprint.width, len(sample.positions)))
    block[0] = 1
    for name, place in blueprint.plain_places.items():
        block[place] = columns[name][0]
    known = dict(given) if given else {}
    for term in blueprint.derived_terms:
        product, *others = (_part_columns(part, blueprint, sample, known) for part in term.parts)
        for other in others:
            product = (other[:, None] * product).reshape(-1, block.shape[1])
        block[term.places.start : term.places.stop] = product
    block[-1] = response_values(blueprint, sample) if with_response else 0
    return block.T


def mean_of(block: Floats, coefficients: Floats) -> Floats:
    """X b. Without an intercept, the block's constant has no coefficient."""
    return np.asarray(block[:, -1 - len(coefficients) : -1] @ coefficients)


def response_values(blueprint: Blueprint, sample: Sample) -> Floats:
    response = blueprint.terms.response
    if isinstance(response, Name) and isinstance(
        column := sample.columns.get(response.name), Numbers
    ):
        return column.values
    return numeric(response, sample, blueprint.learned)


def input_values(blueprint: Blueprint, sample: Sample, block: Floats) -> Floats:
    """One row for each of the blueprint's `ranged_inputs`."""
    if not blueprint.derived_terms:
        return block.T[1:-1]  # already gathered, and in cache
    values = [sample.columns[name][0] for name in blueprint.ranged_inputs]
    return np.array(values, float).reshape(-1, len(block))


def _part_columns(
    part: Part, blueprint: Blueprint, sample: Sample, known: dict[str, Floats]
) -> Floats:
    variable, levels, first_level = part
    if variable.text not in known:
        if levels is None:
            known[variable.text] = numeric_columns(variable, sample, blueprint.learned)
        else:
            known[variable.text] = _indicators(part, blueprint, sample)
    return known[variable.text][first_level:]


def _indicators(part: Part, blueprint: Blueprint, sample: Sample) -> Floats:
    assert part.levels is not None
    column = categories(part.variable, sample, blueprint.learned)
    places = level_places(column.labels, part.levels, sample.from_file)[column.codes]
    if places[row := int(places.argmin())] < 0:
        cell, name = quoted(column.labels[column.codes[row]]), quoted(label(part.variable))
        detail = f"{cell}, on {sample.place(row)}, is not one of the levels of {name}:"
        raise Problem("unknown_level", f"{detail} {listing(part.levels, 25)}.")
    return np.asarray(places == np.arange(len(part.levels))[:, None])
