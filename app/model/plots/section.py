"""A section through a linear model along one predictor: its rows, and where to trace its mean.

Each row is moved to where the model would put it if the other predictors were typical, and keeps
its residual. These are conditional partial residuals (Breheny and Burchett's visreg).
"""

from typing import NamedTuple

import numpy as np

from app.arrays import Floats, Integers
from app.budget import claim
from app.design.blocks import design_block, mean_of
from app.design.blueprint import Blueprint
from app.design.sample import HeldRows, Sample
from app.errors import Problem, quoted
from app.model.passes import claim_blocks, over_blocks
from app.model.plots.aspect import Aspect, Choice, choose_aspect, evenly, held
from app.regression.triangle import Weighting
from app.tables.table import Numbers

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


def section(blueprint: Blueprint, rows: HeldRows, coefficients: Floats, choice: Choice) -> Section:
    aspect = choose_aspect(blueprint, rows.sample, choice)

    def step(block: Floats, _: Weighting, sample: Sample) -> Floats:
        response, means = block[:, -1], mean_of(block, coefficients)
        if aspect.others:
            typical = mean_of(_held_block(blueprint, sample, aspect), coefficients)
            response, means = response - means + typical, typical
        return np.array([response, means])

    claim_blocks(blueprint, rows, copies=3, per_row=4)
    response, means = np.hstack(list(over_blocks(blueprint, rows, step, 0)))
    return Section(aspect, response, means, *_traced(blueprint, rows.sample, aspect))


def _traced(blueprint: Blueprint, sample: Sample, aspect: Aspect) -> tuple[Trace, Floats]:
    along = aspect.along
    is_curve = not along.levels and bool(np.ptp(along.values))
    if is_curve:
        try:
            return _on_grid(blueprint, sample, aspect)
        except Problem as problem:  # as sqrt(x^2 - 1) has no value between its rows
            if problem.code != "no_picture":
                raise
    order = np.lexsort((along.values, aspect.groups))
    is_new = (np.diff(along.values[order]) != 0) | (np.diff(aspect.groups[order]) != 0)
    cells = order[np.append(True, is_new)]
    cells = cells[evenly(len(cells), _MOST_CELLS)]
    trace = Trace(along.values[cells], aspect.groups[cells], is_curve)
    return trace, _held_block(blueprint, _stand_ins(blueprint, sample, cells), aspect)


def _on_grid(blueprint: Blueprint, sample: Sample, aspect: Aspect) -> tuple[Trace, Floats]:
    """Each group's curve spans that group's own rows."""
    steps = _CURVED_STEPS if blueprint.derived_terms else _STRAIGHT_STEPS
    members = [aspect.groups == group for group in range(len(aspect.group_names) or 1)]
    spans = (aspect.along.values[member] for member in members)
    x = np.concatenate([np.linspace(span.min(), span.max(), steps) for span in spans])
    firsts = np.repeat([member.argmax() for member in members], steps)
    grid = _stand_ins(blueprint, sample, firsts)
    grid.columns[aspect.along.name] = Numbers(x, True)
    return Trace(x, aspect.groups[firsts], True), _held_block(blueprint, grid, aspect)


def _stand_ins(blueprint: Blueprint, sample: Sample, rows: Integers) -> Sample:
    claim(memory=48 * len(rows) * blueprint.width, work=3 * len(rows) * blueprint.width**2)
    columns = {name: sample.columns[name].take(rows) for name in blueprint.inputs}
    return Sample(columns, rows, sample.locate, sample.from_file)


def _held_block(blueprint: Blueprint, sample: Sample, aspect: Aspect) -> Floats:
    try:
        return design_block(blueprint, held(sample, aspect), with_response=False)
    except Problem as problem:
        if problem.code not in _UNDEFINED:
            raise
        detail = f"The formula has no value along {quoted(aspect.along.name)} with the other"
        raise Problem(
            "no_picture", f"{detail} predictors held. Choose another `predictor` or picture."
        ) from None
