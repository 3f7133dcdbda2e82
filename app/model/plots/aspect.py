"""How rows are seen on a plane: one predictor along the axis, one by colour, the rest held."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.arrays import Floats, Integers
from app.budget import claim
from app.design.blueprint import Blueprint
from app.design.sample import Sample
from app.errors import Problem, quoted, unknown_name
from app.formula.variables import FACTORS, is_call, names_in, unwrapped
from app.tables.labels import as_categories, level_places, sorted_levels
from app.tables.table import Column, Numbers

MOST_GROUPS = 8
"""As many colours as a reader can tell apart."""

_BYTES_PER_ROW = 120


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


def choose_aspect(blueprint: Blueprint, sample: Sample, choice: Choice) -> Aspect:
    claim(memory=_BYTES_PER_ROW * len(sample.positions))
    inputs, discrete = blueprint.inputs, _discrete_inputs(blueprint)
    for name in choice:
        if name is not None and name not in inputs:
            raise unknown_name("predictor", name, inputs)
    ranked = sorted(inputs, key=lambda name: (name == choice.group, name in discrete))
    shown = choice.predictor or next(iter(ranked), None)
    if shown is None:
        along = Dimension("Row", np.arange(1.0, len(sample.positions) + 1))
    elif shown in discrete:
        along = _categorical(blueprint, sample, shown)
    else:
        values = np.asarray(sample.columns[shown][0], float)
        along = Dimension(shown, values, is_date=blueprint.kinds[shown] == "date")
    candidates = [name for name in inputs if name in discrete and name != shown]
    group = _grouping(blueprint, sample, candidates, choice.group)
    others = {
        name: _typical(sample, name, name in discrete)
        for name in inputs
        if name != shown and (group is None or name != group.name)
    }
    if group is None:
        return Aspect(along, np.zeros(len(along.values), np.intp), (), others)
    names = [f"{group.name} = {level}" for level in group.levels]
    return Aspect(along, group.values.astype(np.intp), names, others)


def held(sample: Sample, aspect: Aspect) -> Sample:
    """The same rows, with every predictor that is not shown at its typical value."""
    count = len(sample.positions)
    constants = {name: _repeated(column, count) for name, column in aspect.others.items()}
    return sample._replace(columns=sample.columns | constants)


def evenly(count: int, most: int) -> Integers:
    """The places of at most `most` of `count` things, the first and last among them."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def _discrete_inputs(blueprint: Blueprint) -> set[str]:
    factors = (node for node in blueprint.terms.variables if is_call(unwrapped(node), *FACTORS))
    categories = {name for name in blueprint.inputs if blueprint.kinds[name] == "category"}
    return categories.union(*map(names_in, factors))


def _categorical(blueprint: Blueprint, sample: Sample, name: str) -> Dimension:
    """With only the levels that these rows have."""
    column = as_categories(sample.columns[name])
    levels = blueprint.column_levels.get(name) or sorted_levels(column.labels, sample.from_file)
    places = level_places(column.labels, levels, sample.from_file)[column.codes]
    present = np.bincount(places) > 0
    names = [levels[place] for place in np.flatnonzero(present)]
    return Dimension(name, (np.cumsum(present, dtype=float) - 1)[places], names)


def _grouping(
    blueprint: Blueprint, sample: Sample, candidates: Sequence[str], asked: str | None
) -> Dimension | None:
    for name in candidates:
        if asked in (None, name):
            group = _categorical(blueprint, sample, name)
            if len(group.levels) <= MOST_GROUPS:
                return group
    if asked is not None:
        detail = f"`group` cannot be {quoted(asked)}. It takes a categorical predictor with"
        raise Problem("bad_option", f"{detail} at most {MOST_GROUPS} levels, not on the axis.")
    return None


def _typical(sample: Sample, name: str, is_discrete: bool) -> Column:
    """The mean, or the commonest level."""
    column = sample.columns[name]
    if isinstance(column, Numbers) and not is_discrete:
        mean = np.average(column.values, weights=sample.frequencies)
        return column._replace(values=np.array([mean]))
    codes = as_categories(column).codes
    row = int((codes == np.bincount(codes, sample.frequencies).argmax()).argmax())
    return column.take(slice(row, row + 1))


def _repeated(column: Column, count: int) -> Column:
    if isinstance(column, Numbers):
        return column._replace(values=np.broadcast_to(column.values, count))
    return column._replace(codes=np.broadcast_to(column.codes, count))
