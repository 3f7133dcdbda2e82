"""How rows are seen on a plane: one predictor along the axis, one by colour, the rest held."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Integers
from ...design.design import Design
from ...design.frame import ModelFrame
from ...design.variables import is_factor_call
from ...errors import Problem, quoted, unknown_name
from ...formula.syntax import names_in
from ...tables.labels import as_categories, level_places, sorted_levels
from ...tables.table import Column, Numbers

MOST_GROUPS = 8
"""As many colours as a reader can tell apart."""


class Choice(NamedTuple):
    """What the caller asked to see. None leaves it to the service."""

    predictor: str | None
    group: str | None


class Dimension(NamedTuple):
    name: str
    values: Floats
    """One for each row. For a categorical predictor, the place of the row's level."""
    levels: Sequence[str] = ()
    is_date: bool = False


class Aspect(NamedTuple):
    along: Dimension
    groups: Integers
    """The place of each row's colour."""
    group_names: Sequence[str]
    others: dict[str, Column]
    """The predictors that are not shown, each as one typical row."""


def choose_aspect(design: Design, frame: ModelFrame, choice: Choice) -> Aspect:
    inputs, discrete = design.inputs, _discrete_inputs(design)
    for name in choice:
        if name is not None and name not in inputs:
            raise unknown_name("predictor", name, inputs)
    ranked = sorted(inputs, key=lambda name: (name == choice.group, name in discrete))
    shown = choice.predictor or next(iter(ranked), None)
    if shown is None:
        along = Dimension("Row", np.arange(1.0, frame.n + 1))
    elif shown in discrete:
        along = _categorical(design, frame, shown)
    else:
        values = np.asarray(frame.columns[shown][0], float)
        along = Dimension(shown, values, is_date=design.kinds[shown] == "date")
    candidates = [name for name in inputs if name in discrete and name != shown]
    group = _grouping(design, frame, candidates, choice.group)
    others = {
        name: _typical(frame, name, name in discrete)
        for name in inputs
        if name != shown and (group is None or name != group.name)
    }
    if group is None:
        return Aspect(along, np.zeros(len(along.values), np.intp), (), others)
    names = [f"{group.name} = {level}" for level in group.levels]
    return Aspect(along, group.values.astype(np.intp), names, others)


def held(frame: ModelFrame, aspect: Aspect) -> ModelFrame:
    """The same rows, with every predictor that is not shown at its typical value."""
    count = frame.n
    constants = {name: _repeated(column, count) for name, column in aspect.others.items()}
    return frame._replace(columns=frame.columns | constants)


def evenly(count: int, most: int) -> Integers:
    """The places of at most `most` of `count` things, the first and last among them."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def _discrete_inputs(design: Design) -> set[str]:
    factors = (node for node in design.terms.variables if is_factor_call(node))
    categories = {name for name in design.inputs if design.kinds[name] == "category"}
    return categories.union(*map(names_in, factors))


def _categorical(design: Design, frame: ModelFrame, name: str) -> Dimension:
    """With only the levels that these rows have."""
    column = as_categories(frame.columns[name])
    levels = design.column_levels.get(name) or sorted_levels(column.labels, frame.from_file)
    places = level_places(column.labels, levels, frame.from_file)[column.codes]
    present = np.bincount(places) > 0
    names = [levels[place] for place in np.flatnonzero(present)]
    return Dimension(name, (np.cumsum(present, dtype=float) - 1)[places], names)


def _grouping(
    design: Design, frame: ModelFrame, candidates: Sequence[str], asked: str | None
) -> Dimension | None:
    for name in candidates:
        if asked in (None, name):
            group = _categorical(design, frame, name)
            if len(group.levels) <= MOST_GROUPS:
                return group
    if asked is not None:
        detail = f"`group` cannot be {quoted(asked)}. It takes a categorical predictor with"
        raise Problem("bad_option", f"{detail} at most {MOST_GROUPS} levels, not on the axis.")
    return None


def _typical(frame: ModelFrame, name: str, is_discrete: bool) -> Column:
    """The mean, or the commonest level."""
    column = frame.columns[name]
    if isinstance(column, Numbers) and not is_discrete:
        mean = np.average(column.values, weights=frame.frequencies)
        return column._replace(values=np.array([mean]))
    codes = as_categories(column).codes
    row = int((codes == np.bincount(codes, frame.frequencies).argmax()).argmax())
    return column.take(slice(row, row + 1))


def _repeated(column: Column, count: int) -> Column:
    if isinstance(column, Numbers):
        return column._replace(values=np.broadcast_to(column.values, count))
    return column._replace(codes=np.broadcast_to(column.codes, count))
