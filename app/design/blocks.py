"""Replays a design on some rows. Fitted rows and new rows take this one path."""

from collections.abc import Mapping

import numpy as np

from ..arrays import Floats
from ..errors import Problem, listing, quoted
from ..formula.syntax import Name, label
from ..tables.labels import level_places
from ..tables.table import Numbers
from .design import Design, Part
from .evaluation import categories, numeric, numeric_columns
from .frame import ModelFrame


def design_block(
    design: Design,
    frame: ModelFrame,
    with_response: bool = True,
    given: Mapping[str, Floats] | None = None,
) -> Floats:
    """The constant, the design columns and the response (or zeros), laid out by column.

    `given` holds the columns of variables that are not to be computed, by their text.
    """
    columns = frame.columns
    block = np.empty((design.width, len(frame.positions)))
    block[0] = 1
    for name, place in design.plain_places.items():
        block[place] = columns[name][0]
    known = dict(given) if given else {}
    for term in design.derived_terms:
        product, *others = (_part_columns(part, design, frame, known) for part in term.parts)
        for other in others:
            product = (other[:, None] * product).reshape(-1, block.shape[1])
        block[term.places.start : term.places.stop] = product
    block[-1] = response_values(design, frame) if with_response else 0
    return block.T


def mean_of(block: Floats, coefficients: Floats) -> Floats:
    """X b. Without an intercept, the block's constant has no coefficient."""
    return np.asarray(block[:, -1 - len(coefficients) : -1] @ coefficients)


def response_values(design: Design, frame: ModelFrame) -> Floats:
    response = design.terms.response
    if isinstance(response, Name) and isinstance(
        column := frame.columns.get(response.name), Numbers
    ):
        return column.values
    return numeric(response, frame, design.learned)


def input_values(design: Design, frame: ModelFrame, block: Floats) -> Floats:
    """One row for each of the design's `ranged_inputs`."""
    if not design.derived_terms:
        return block.T[1:-1]  # already gathered, and in cache
    values = [frame.columns[name][0] for name in design.ranged_inputs]
    return np.array(values, float).reshape(-1, len(block))


def _part_columns(
    part: Part, design: Design, frame: ModelFrame, known: dict[str, Floats]
) -> Floats:
    variable, levels, first_level = part
    if variable.text not in known:
        if levels is None:
            known[variable.text] = numeric_columns(variable, frame, design.learned)
        else:
            known[variable.text] = _indicators(part, design, frame)
    return known[variable.text][first_level:]


def _indicators(part: Part, design: Design, frame: ModelFrame) -> Floats:
    assert part.levels is not None
    column = categories(part.variable, frame, design.learned)
    places = level_places(column.labels, part.levels, frame.from_file)[column.codes]
    if places[row := int(places.argmin())] < 0:
        cell, name = quoted(column.labels[column.codes[row]]), quoted(label(part.variable))
        detail = f"{cell}, on {frame.place(row)}, is not one of the levels of {name}:"
        raise Problem("unknown_level", f"{detail} {listing(part.levels, 25)}.")
    return np.asarray(places == np.arange(len(part.levels))[:, None])
