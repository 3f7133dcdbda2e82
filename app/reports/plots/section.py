"""A section through a linear model along one predictor: its rows, and where to trace its mean.

Each row is moved to where the model would put it if the other predictors were typical, and keeps
its residual. These are conditional partial residuals (Breheny and Burchett's visreg).
"""

from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Integers
from ...design.blocks import design_block, mean_of, over_blocks
from ...design.design import Design
from ...design.frame import HeldRows, ModelFrame
from ...errors import Problem, quoted
from ...tables.table import Numbers
from .aspect import Aspect, Choice, choose_aspect, evenly, held

_STRAIGHT_STEPS = 60
_CURVED_STEPS = 300
_MOST_CELLS = 2_000
_UNDEFINED = ("out_of_domain", "unknown_level")


class Trace(NamedTuple):
    """The places at which a mean is shown."""

    x: Floats
    groups: Integers
    is_curve: bool
    """Whether the places of a group are to be joined."""


class Section(NamedTuple):
    aspect: Aspect
    response: Floats
    """Of each row, adjusted for the predictors that are not shown."""
    means: Floats
    """Of each row, adjusted in the same way."""
    trace: Trace
    block: Floats
    """The design at the places of the trace."""


def section(design: Design, rows: HeldRows, coefficients: Floats, choice: Choice) -> Section:
    aspect = choose_aspect(design, rows.frame, choice)

    def step(block: Floats, frame: ModelFrame) -> Floats:
        response, means = block[:, -1], mean_of(block, coefficients)
        if aspect.others:
            typical = mean_of(_held_block(design, frame, aspect), coefficients)
            response, means = response - means + typical, typical
        return np.array([response, means])

    response, means = np.hstack(list(over_blocks(design, rows, step)))
    return Section(aspect, response, means, *_traced(design, rows.frame, aspect))


def _traced(design: Design, frame: ModelFrame, aspect: Aspect) -> tuple[Trace, Floats]:
    along = aspect.along
    is_curve = not along.levels and bool(np.ptp(along.values))
    if is_curve:
        try:
            return _on_grid(design, frame, aspect)
        except Problem as problem:  # as sqrt(x^2 - 1) has no value between its rows
            if problem.code != "no_picture":
                raise
    order = np.lexsort((along.values, aspect.groups))
    is_new = (np.diff(along.values[order]) != 0) | (np.diff(aspect.groups[order]) != 0)
    cells = order[np.append(True, is_new)]
    cells = cells[evenly(len(cells), _MOST_CELLS)]
    trace = Trace(along.values[cells], aspect.groups[cells], is_curve)
    return trace, _held_block(design, _stand_ins(design, frame, cells), aspect)


def _on_grid(design: Design, frame: ModelFrame, aspect: Aspect) -> tuple[Trace, Floats]:
    """Each group's curve spans that group's own rows."""
    steps = _CURVED_STEPS if design.derived_terms else _STRAIGHT_STEPS
    members = [aspect.groups == group for group in range(len(aspect.group_names) or 1)]
    spans = (aspect.along.values[member] for member in members)
    x = np.concatenate([np.linspace(span.min(), span.max(), steps) for span in spans])
    firsts = np.repeat([member.argmax() for member in members], steps)
    grid = _stand_ins(design, frame, firsts)
    grid.columns[aspect.along.name] = Numbers(x, True)
    return Trace(x, aspect.groups[firsts], True), _held_block(design, grid, aspect)


def _stand_ins(design: Design, frame: ModelFrame, rows: Integers) -> ModelFrame:
    columns = {name: frame.columns[name].take(rows) for name in design.inputs}
    return ModelFrame(columns, rows, frame.locate, frame.from_file)


def _held_block(design: Design, frame: ModelFrame, aspect: Aspect) -> Floats:
    try:
        return design_block(design, held(frame, aspect), with_response=False)
    except Problem as problem:
        if problem.code not in _UNDEFINED:
            raise
        detail = f"The formula has no value along {quoted(aspect.along.name)} with the other"
        raise Problem(
            "no_picture", f"{detail} predictors held. Choose another `predictor` or picture."
        ) from None
