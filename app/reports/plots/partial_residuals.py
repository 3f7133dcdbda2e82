"""Shows a model of several predictors along one, with the others held at typical values.

Each row is moved to where the model would put it if the other predictors were typical, and keeps
its residual. These are conditional partial residuals (Breheny and Burchett's visreg).
"""

from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Integers
from ...design.blocks import design_block, mean_of, over_blocks, response_values
from ...design.design import Design
from ...design.frame import HeldRows, ModelFrame
from ...errors import Problem, quoted
from ...tables.table import Numbers
from .bands import Grid
from .predictors import Predictors, evenly

_STRAIGHT_STEPS = 60
_CURVED_STEPS = 300
_MOST_CELLS = 2_000


class Held(NamedTuple):
    """Rows whose hidden predictors are at their typical values, and their design."""

    block: Floats
    frame: ModelFrame


def adjusted_rows(
    design: Design, rows: HeldRows, coefficients: Floats, predictors: Predictors
) -> Floats:
    """Each row's response, and then its mean, with the hidden predictors held."""

    def step(block: Floats, frame: ModelFrame) -> Floats:
        response = response_values(design, frame)
        means = response + mean_of(block, coefficients)
        if predictors.hidden:
            typical = mean_of(held_rows(design, frame, predictors).block, coefficients)
            response, means = response - means + typical, typical
        return np.array([response, means])

    return np.hstack(list(over_blocks(design, rows, step)))


def grid_along(design: Design, frame: ModelFrame, predictors: Predictors) -> tuple[Grid, Held]:
    """Where to show the mean, and the rows there."""
    x, groups = predictors.x.values, predictors.groups
    is_joined = not predictors.x.levels and bool(np.ptp(x))
    if is_joined:
        try:
            return _even_grid(design, frame, predictors)
        except Problem as problem:  # as sqrt(x^2 - 1) has no value between its rows
            if problem.code != "no_picture":
                raise
    order = np.lexsort((x, groups))
    cells = order[np.append(True, (np.diff(x[order]) != 0) | (np.diff(groups[order]) != 0))]
    cells = cells[evenly(len(cells), _MOST_CELLS)]
    held = held_rows(design, _taken(design, frame, cells), predictors)
    return Grid(x[cells], groups[cells], is_joined), held


def _even_grid(design: Design, frame: ModelFrame, predictors: Predictors) -> tuple[Grid, Held]:
    """Each group's curve spans that group's own rows."""
    steps = _CURVED_STEPS if design.derived_terms else _STRAIGHT_STEPS
    members = predictors.members()
    spans = (predictors.x.values[rows] for rows in members)
    x = np.concatenate([np.linspace(span.min(), span.max(), steps) for span in spans])
    firsts = np.repeat([rows[0] for rows in members], steps)
    frame = _taken(design, frame, firsts)
    frame.columns[predictors.x.name] = Numbers(x, True)
    return Grid(x, predictors.groups[firsts], True), held_rows(design, frame, predictors)


def _taken(design: Design, frame: ModelFrame, rows: Integers) -> ModelFrame:
    columns = {name: frame.columns[name].take(rows) for name in design.inputs}
    return ModelFrame(columns, rows, frame.locate, frame.from_file)


def held_rows(design: Design, frame: ModelFrame, predictors: Predictors) -> Held:
    first = np.zeros(frame.n, np.intp)
    held = {name: column.take(first) for name, column in predictors.hidden.items()}
    try:
        frame = frame._replace(columns=frame.columns | held)
        return Held(design_block(design, frame, with_response=False), frame)
    except Problem as problem:
        if problem.code not in ("out_of_domain", "unknown_level"):
            raise
        detail = f"The formula has no value along {quoted(predictors.x.name)} with the other"
        raise Problem(
            "no_picture", f"{detail} predictors held. Choose another `predictor` or picture."
        ) from None
