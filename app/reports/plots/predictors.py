"""Gives each predictor its part in a picture: along the x axis, as the colour, or not shown.

Those not shown are held at typical values. Each row is moved to where the model would then put it,
and keeps its residual. These are conditional partial residuals (Breheny and Burchett's visreg).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Integers
from ...design.blocks import design_block, mean_of, over_blocks, response_values
from ...design.design import Design
from ...design.frame import HeldRows, ModelFrame
from ...design.variables import is_factor_call
from ...errors import Problem, quoted, unknown_name
from ...formula.syntax import names_in
from ...tables.labels import as_categories, in_order, level_places, sorted_levels
from ...tables.table import Column, Numbers
from .chart import (
    COLOURS,
    evenly,
)

_STRAIGHT_STEPS = 60
_CURVED_STEPS = 300
_MOST_CELLS = 2_000


class Variable(NamedTuple):
    name: str
    values: Floats
    """One for each row. For a categorical predictor, the place of the row's level."""
    levels: Sequence[str] = ()
    is_date: bool = False


class Predictors(NamedTuple):
    x: Variable
    groups: Integers
    """The place of each row's colour."""
    group_names: Sequence[str]
    hidden: dict[str, Column]
    """Those that are not shown, each as one typical row."""

    def members(self) -> list[Integers]:
        """The rows of each group."""
        return [np.flatnonzero(self.groups == group) for group in range(len(self.group_names) or 1)]


class Positions(NamedTuple):
    """The places at which a mean is shown."""

    x: Floats
    groups: Integers
    is_joined: bool
    """Whether the places of a group lie on a curve."""


class Held(NamedTuple):
    """Rows whose hidden predictors are at their typical values, and their design."""

    block: Floats
    frame: ModelFrame


def choose_predictors(
    design: Design, frame: ModelFrame, predictor: str | None, group: str | None
) -> Predictors:
    """`predictor` and `group` are what the caller asked for, if anything."""
    inputs, discrete = design.inputs, _discrete_inputs(design)
    for name in (predictor, group):
        if name is not None and name not in inputs:
            raise unknown_name("predictor", name, inputs)
    ranked = sorted(inputs, key=lambda name: (name == group, name in discrete))
    shown = predictor or next(iter(ranked), None)
    if shown is None:
        x = Variable("Row", np.arange(1.0, frame.n + 1))
    elif shown in discrete:
        x = _categorical(design, frame, shown)
    else:
        values = np.asarray(frame.columns[shown][0], float)
        x = Variable(shown, values, is_date=design.kinds[shown] == "date")
    names = (name for name in inputs if name in discrete - {shown} and group in (None, name))
    factors = (_categorical(design, frame, name) for name in names)
    colour = next((factor for factor in factors if len(factor.levels) <= len(COLOURS)), None)
    if colour is None and group is not None:
        detail = f"`group` cannot be {quoted(group)}. It takes a categorical predictor with"
        raise Problem("bad_option", f"{detail} at most {len(COLOURS)} levels, not on the axis.")
    hidden = {
        name: _typical(frame, name, name in discrete)
        for name in inputs
        if name != shown and (colour is None or name != colour.name)
    }
    if colour is None:
        return Predictors(x, np.zeros(len(x.values), np.intp), (), hidden)
    group_names = [f"{colour.name} = {level}" for level in colour.levels]
    return Predictors(x, colour.values.astype(np.intp), group_names, hidden)


def with_groups(predictors: Predictors, columns: dict[str, Column]) -> Predictors:
    """Rows of different groups lie on different curves. The colours go to a group if it fits."""
    for name, column in columns.items():
        ordered = in_order(as_categories(column))
        present, places = np.unique(ordered.codes, return_inverse=True)
        if len(present) == 1:
            continue
        if predictors.group_names or len(present) > len(COLOURS) or present[0] < 0:
            predictors = predictors._replace(hidden=predictors.hidden | {name: column})
        else:
            names = [f"{name} = {ordered.labels[code]}" for code in present.tolist()]
            predictors = predictors._replace(groups=places, group_names=names)
    return predictors


def _discrete_inputs(design: Design) -> set[str]:
    factors = (node for node in design.terms.variables if is_factor_call(node))
    categories = {name for name in design.inputs if design.kinds[name] == "category"}
    return categories.union(*map(names_in, factors))


def _categorical(design: Design, frame: ModelFrame, name: str) -> Variable:
    """With only the levels that these rows have."""
    column = as_categories(frame.columns[name])
    levels = design.column_levels.get(name) or sorted_levels(column.labels)
    places = level_places(column.labels, levels, frame.from_file)[column.codes]
    present = np.bincount(places) > 0
    names = [levels[place] for place in np.flatnonzero(present)]
    return Variable(name, (np.cumsum(present, dtype=float) - 1)[places], names)


def _typical(frame: ModelFrame, name: str, is_discrete: bool) -> Column:
    """The mean, or the commonest level."""
    column = frame.columns[name]
    if isinstance(column, Numbers) and not is_discrete:
        mean = np.average(column.values, weights=frame.frequencies)
        return column._replace(values=np.array([mean]))
    codes = as_categories(column).codes
    row = int((codes == np.bincount(codes, frame.frequencies).argmax()).argmax())
    return column.take(slice(row, row + 1))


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


def grid_along(design: Design, frame: ModelFrame, predictors: Predictors) -> tuple[Positions, Held]:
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
    return Positions(x[cells], groups[cells], is_joined), held


def _even_grid(design: Design, frame: ModelFrame, predictors: Predictors) -> tuple[Positions, Held]:
    """Each group's curve spans that group's own rows."""
    steps = _CURVED_STEPS if design.derived_terms else _STRAIGHT_STEPS
    members = predictors.members()
    spans = (predictors.x.values[rows] for rows in members)
    x = np.concatenate([np.linspace(span.min(), span.max(), steps) for span in spans])
    firsts = np.repeat([rows[0] for rows in members], steps)
    frame = _taken(design, frame, firsts)
    frame.columns[predictors.x.name] = Numbers(x, True)
    return Positions(x, predictors.groups[firsts], True), held_rows(design, frame, predictors)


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
