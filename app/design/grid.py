"""Rows of the design at chosen values of some predictors, with the others held or averaged.

A term is a product of its variables, so averaging it over independent factors is the same as giving
each factor its shares in place of its indicators. Only a column that several variables use has to
be spelt out level by level.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Floats
from ..errors import Problem, listing, quoted, unknown_name
from ..formula.syntax import Node, is_condition, names_in, unwrapped, walk
from ..limits import enforce_limit
from ..tables.json_table import JsonTable
from ..tables.labels import by_value, encoded, is_plain_number, level_places, spell
from ..tables.survey import plain_values
from ..tables.table import Categories, Column, Numbers
from .blocks import design_block
from .design import Design, Levels
from .frame import ModelFrame
from .functions import COMPLEX_STEP, stepped, transform_of
from .generators import check_generated
from .inputs import InputSummary
from .variables import is_factor_call, source_column

Value = bool | int | float | str
Average = Literal["observed", "equal"]
Held = Value | dict[str, float]
"""One value, or the share of each level."""


class Axis(NamedTuple):
    """The values that one predictor takes."""

    values: list[Value]
    """As an answer shows them."""
    column: Column
    shares: Floats | None = None
    """If it is averaged over."""


class Grid(NamedTuple):
    design: Design
    axes: dict[str, Axis]
    """The chosen predictors, the slowest first."""
    held: dict[str, Held]
    outside: list[str]
    """The predictors that were given a value beyond their fitted range."""
    frame: ModelFrame
    """For each cell of the grid, a row for each of `shares`."""
    shares: Floats
    given: dict[str, Floats]
    """The columns of the factors that do not come from `frame`: their shares, or indicators."""

    def contrasts(self) -> Floats:
        """For each cell, the one that gives its mean."""
        return self._averaged(design_block(self.design, self.frame, False, self.given))

    def slopes(self, name: str) -> Floats:
        """For each cell, the contrast that gives the mean's derivative along a predictor."""
        self.contrasts()  # refuses values outside a domain, which complex numbers do not have
        slopes = self._stepped(name, COMPLEX_STEP)
        if self.design.computed and not np.allclose(slopes, self._stepped(name, 4 * COMPLEX_STEP)):
            detail = f"The slope along {quoted(name)} is infinite there. Choose another value."
            raise Problem("out_of_domain", detail)
        return self._averaged(slopes)

    def cells(self) -> ModelFrame:
        """A row for each, without the columns that are averaged over."""
        frame = self.frame.take(slice(None, None, len(self.shares)))
        averaged = {name for name, held in self.held.items() if isinstance(held, dict)}
        columns = {name: one for name, one in frame.columns.items() if name not in averaged}
        return frame._replace(columns=columns)

    def _stepped(self, name: str, step: float) -> Floats:
        columns = dict(self.frame.columns)
        if name in columns:  # it is not if only a factor such as month(day) uses it
            columns[name] = stepped(columns[name][0], step)
        frame = self.frame._replace(columns=columns)
        return design_block(self.design, frame, False, self.given, complex).imag / step

    def _averaged(self, block: Floats) -> Floats:
        by_cell = block.reshape(-1, len(self.shares), block.shape[1])
        return np.asarray((by_cell * self.shares[:, None]).sum(axis=1))


def make_grid(
    design: Design,
    inputs: InputSummary,
    chosen: Sequence[str],
    at: Mapping[str, Sequence[Value]],
    average: Average,
    spelt_out: Sequence[str] = (),
) -> Grid:
    """A name is that of a column, or the text of a factor that is computed, as month(day).

    Factors that are `spelt_out` follow the chosen ones at every level, with no limit on the cells.
    """
    factors = {_name(design, factor): factor for factor in design.factors}
    known = dict.fromkeys([*design.inputs, *factors])
    for name in (*chosen, *at):
        if name not in known:
            raise unknown_name("predictor", name, known)
    axes = _asked_axes(design, factors, chosen, at)
    outside = [name for name, axis in axes.items() if _is_outside(design, inputs, name, axis)]
    axes |= {name: _axis(design, name, factors[name], None) for name in spelt_out}

    uses = Counter(name for node in design.terms.variables for name in set(names_in(node)))
    counts = inputs.level_counts(design)
    shares = {
        name: _shares(counts.get(factor.text), name, design.levels[factor.text], average)
        for name, factor in factors.items()
        if name not in axes and _is_averaged(design, factor, axes)
    }
    # A column that several variables use gets a row for each level. Others need only their shares.
    for name in shares:
        if name in design.kinds and uses[name] > 1:
            axes[name] = _axis(design, name, factors[name], None)._replace(shares=shares[name])
    direct = {name: factors[name] for name in shares if name not in axes}
    direct |= {name: factors[name] for name in axes if name not in design.kinds}
    computed = (node for node in design.terms.variables if node not in direct.values())
    numbers = [name for node in computed for name in names_in(node) if name in design.kinds]
    axes |= {name: _at_mean(design, inputs, name) for name in numbers if name not in axes}

    frame, weights = _crossed(design, axes)
    given = {}
    for name, factor in direct.items():
        levels = np.arange(len(design.levels[factor.text]))[:, None]
        rows = shares[name][:, None] if name in shares else frame.columns[name][0] == levels
        given[factor.text] = np.broadcast_to(rows, (len(levels), frame.n))
    held: dict[str, Held] = {name: axes[name].values[0] for name in axes if name not in chosen}
    for name, own in shares.items():
        held[name] = dict(zip(design.levels[factors[name].text], own.tolist(), strict=True))
    held = {name: held[name] for name in known if name in held}
    return Grid(design, {name: axes[name] for name in chosen}, held, outside, frame, weights, given)


def check_continuous(design: Design, name: str, field: str) -> None:
    """Refuses a predictor along which the mean is not a curve."""
    if name not in design.inputs:
        raise unknown_name("predictor", name, design.inputs)
    labelled = (names_in(node) for node in design.factors if is_factor_call(node))
    if design.kinds[name] == "category" or any(name in names for names in labelled):
        detail = f"`{field}` takes a number or a date, but {quoted(name)} is used as categories."
        raise Problem("bad_option", detail)


def _asked_axes(
    design: Design,
    factors: Mapping[str, Node],
    chosen: Sequence[str],
    at: Mapping[str, Sequence[Value]],
) -> dict[str, Axis]:
    axes: dict[str, Axis] = {}
    for name in dict.fromkeys([*chosen, *at]):
        axes[name] = _axis(design, name, factors.get(name), at.get(name))
        if name not in chosen and len(axes[name].values) > 1:
            detail = f"`at` gives several values for {quoted(name)}, so list it in `of` or `by`."
            raise Problem("bad_option", detail)
    n_cells = math.prod(len(axis.values) for axis in axes.values())
    enforce_limit("max_columns", min(n_cells, 1e18), "Means in the grid")
    return axes


def _name(design: Design, factor: Node) -> str:
    name = source_column(factor)
    return name if name and name in design.kinds else factor.text


def _is_averaged(design: Design, factor: Node, axes: Mapping[str, Axis]) -> bool:
    """Whether a factor that was not asked for is averaged, or else computed from its columns.

    A plain one is averaged. So is month(day), unless the day is given. x > 5 follows x to its mean.
    """
    names = set(names_in(factor)).intersection(design.kinds)
    if _name(design, factor) in names:
        return True
    has_values = all(name in design.ranged_inputs or name in design.column_levels for name in names)
    has_cycle = any(transform_of(node).is_categorical for node in walk(factor))
    follows = is_condition(unwrapped(factor)) and has_values and not has_cycle
    return not follows and names.isdisjoint(axes)


def _axis(design: Design, name: str, factor: Node | None, values: Sequence[Value] | None) -> Axis:
    enforce_limit("max_columns", len(values or ()), f"Values of {quoted(name)}")
    if factor is not None:
        axis = _of_levels(design, name, factor, values)
    elif values is None:
        detail = f"{quoted(name)} has no levels, so `at` must list the values to use."
        raise Problem("bad_option", detail)
    elif design.kinds[name] == "category":
        axis = Axis(list(values), encoded(list(map(spell, values))))
    else:
        column = JsonTable({name: list(values)}).read({name: design.specs[name]}).columns[name]
        if None in (axis := _of_numbers(column)).values or not column.complete:
            detail = f"`at` has a missing or impossible value for {quoted(name)}."
            raise Problem("bad_option", detail)
    if len(set(axis.values)) < len(axis.values):
        raise Problem("bad_option", f"`at` lists a value of {quoted(name)} twice.")
    return axis


def _of_levels(design: Design, name: str, factor: Node, values: Sequence[Value] | None) -> Axis:
    levels = design.levels[factor.text]
    labels = levels if values is None else list(map(spell, values))
    if (codes := level_places(labels, levels, False)).min() < 0:
        detail = f"{quoted(labels[codes.argmin()])} is not one of the levels of {quoted(name)}:"
        raise Problem("unknown_level", f"{detail} {listing(levels, 25)}.")
    shown: list[Value] = [levels[code] for code in codes.tolist()]
    if design.kinds.get(name, "category") != "category":  # the formula uses it as a number too
        return _of_numbers(Numbers(np.array(shown, float), True, design.kinds[name]))
    if transform_of(factor).is_categorical and all(map(_is_number, levels)):
        shown = [float(level) if float(level) % 1 else int(float(level)) for level in shown]
    return Axis(shown, Categories(codes, levels, True))


def _is_number(label: str) -> bool:
    """Whether JSON's number for it would say all that the label does."""
    return bool(is_plain_number(label)) and by_value(label) == label and abs(float(label)) < 2**53


def _of_numbers(column: Column) -> Axis:
    return Axis(np.asarray(plain_values(column)).tolist(), column)


def _at_mean(design: Design, inputs: InputSummary, name: str) -> Axis:
    if inputs.means is None or name not in design.ranged_inputs:
        raise _needs_value(name)
    mean = inputs.means[[design.ranged_inputs.index(name)]]
    return _of_numbers(Numbers(mean, True, design.kinds[name]))


def _shares(counts: Floats | None, name: str, levels: Levels, average: Average) -> Floats:
    """A level without rows has no share."""
    if counts is None and average == "observed":
        raise _needs_value(name)
    counts = np.ones(len(levels)) if counts is None else counts
    weights = counts if average == "observed" else np.sign(counts)
    return np.asarray(weights / weights.sum())


def _needs_value(name: str) -> Problem:
    detail = f"The model holds no mean or shares of {quoted(name)}, so give its value in `at`."
    return Problem("value_needed", detail)


def _is_outside(design: Design, inputs: InputSummary, name: str, axis: Axis) -> bool:
    if name not in design.ranged_inputs:
        return False
    low, high = inputs.ranges[:, design.ranged_inputs.index(name)]
    return bool(axis.column[0].min() < low or axis.column[0].max() > high)


def _crossed(design: Design, axes: Mapping[str, Axis]) -> tuple[ModelFrame, Floats]:
    """Every combination, the first axis slowest, and the shares of those that make one cell."""
    n = stride = math.prod(len(axis.values) for axis in axes.values())
    check_generated(min(n * design.width, 1e18))
    columns, shares, rows = {}, np.ones(1), np.arange(n)
    for name, axis in axes.items():
        stride //= len(axis.values)
        columns[name] = axis.column.take(rows // stride % len(axis.values))
        if axis.shares is not None:
            shares = np.outer(shares, axis.shares).ravel()
    place = "a row of the values that were given or held"
    return ModelFrame(columns, range(n), lambda _: place, False), shares
