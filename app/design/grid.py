"""A reference grid: rows of the design at chosen values of some predictors.

The other predictors are held at their means, or are averaged over their levels. A term is a product
of its variables, so averaging it over independent factors is the same as giving each factor its
levels' shares in place of its indicators. Only a column that several variables use, as g does in
`g + I(g == "a"):x`, needs a row for each of its levels.

`make_grid` has two halves. `_asked_axes` reads what the request sets, and `_hold_others` decides
what becomes of every other predictor.
"""

import math
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Floats
from ..errors import Problem, quoted, unknown_name
from ..formula.syntax import Node, is_condition, names_in, unwrapped, walk
from ..limits import enforce_limit
from ..tables.json_table import JsonTable
from ..tables.labels import by_value, encoded, is_plain_number, level_places, spell
from ..tables.survey import plain_values
from ..tables.table import Categories, Column, Numbers
from .blocks import design_block, unknown_level
from .design import Design, Levels
from .frame import ModelFrame
from .generators import check_generated
from .inputs import InputSummary
from .transforms import COMPLEX_STEP, transform_of, with_complex_step
from .variables import is_factor_call, source_column

Value = bool | int | float | str
Average = Literal["observed", "equal"]
Held = Value | dict[str, float]
"""The one value at which a predictor is held, or the share of each level that is averaged over."""

_LARGEST_EXACT_INTEGER = 2**53


class Axis(NamedTuple):
    """The values that one predictor takes in a grid."""

    values: list[Value]
    """The values as an answer shows them."""
    column: Column
    """The same values as the design takes them."""
    shares: Floats | None = None
    """The share of each value, if the predictor is averaged over."""


class ReferenceGrid(NamedTuple):
    """A cell is one combination of the values of the `axes`, and has one mean."""

    design: Design
    axes: dict[str, Axis]
    """The chosen predictors. The first varies slowest."""
    held: dict[str, Held]
    """What became of each other predictor."""
    outside: list[str]
    """The predictors that were given a value beyond their fitted range."""
    frame: ModelFrame
    """The rows of each cell in turn."""
    row_shares: Floats
    """The share that each of a cell's rows has in its mean."""
    factor_columns: dict[str, Floats]
    """The `(n_levels, n)` shares or indicators of the factors that `frame` does not determine."""

    def contrasts(self) -> Floats:
        """The contrasts that give the cells' means, of shape `(n_cells, width)`."""
        return self._cell_means(self._block(self.frame, float))

    def slopes(self, name: str) -> Floats:
        """The contrasts that give the derivative of each cell's mean along a predictor."""
        self.contrasts()  # this refuses values outside a domain, which complex numbers would pass
        slopes = self._derivatives(name, COMPLEX_STEP)
        # A finite slope is the same for any tiny step. That of sqrt(x) at 0 is not.
        if self.design.computed and not np.allclose(
            slopes, self._derivatives(name, 4 * COMPLEX_STEP)
        ):
            detail = f"The slope along {quoted(name)} is infinite there. Choose another value."
            raise Problem("out_of_domain", detail)
        return self._cell_means(slopes)

    def cells(self) -> ModelFrame:
        """One row for each cell, without the columns that are averaged over."""
        frame = self.frame.take(slice(None, None, len(self.row_shares)))
        averaged = {name for name, held in self.held.items() if isinstance(held, dict)}
        columns = {name: column for name, column in frame.columns.items() if name not in averaged}
        return frame._replace(columns=columns)

    def _block(self, frame: ModelFrame, dtype: type) -> Floats:
        given = self.factor_columns
        return design_block(self.design, frame, with_response=False, given=given, dtype=dtype)

    def _derivatives(self, name: str, step: float) -> Floats:
        """The derivative of the frame's block along a predictor, by the complex step."""
        columns = dict(self.frame.columns)
        if name in columns:  # it is absent if only a factor such as month(day) uses it
            columns[name] = with_complex_step(self.frame.array(name), step)
        return self._block(self.frame._replace(columns=columns), complex).imag / step

    def _cell_means(self, block: Floats) -> Floats:
        by_cell = block.reshape(-1, len(self.row_shares), block.shape[1])
        return np.asarray((by_cell * self.row_shares[:, None]).sum(axis=1))


class _Others(NamedTuple):
    """What becomes of the predictors that a request does not set."""

    axes: dict[str, Axis]
    """The columns that are held at their means, or get a row for each level."""
    shares: dict[str, Floats]
    """The shares of the levels of each factor that is averaged over."""
    given_factors: dict[str, Node]
    """The factors whose columns are handed to the design, and not computed from the frame."""


def make_grid(
    design: Design,
    inputs: InputSummary,
    chosen: Sequence[str],
    at: Mapping[str, Sequence[Value]],
    average: Average,
    spelt_out: Sequence[str] = (),
) -> ReferenceGrid:
    """The grid with a cell for each combination of the `chosen` predictors' values.

    A predictor is named by its column, or by its text if it is a factor such as month(day). Its
    values are those in `at`, or else its levels. The factors that are `spelt_out` follow the chosen
    ones at every level, and their cells do not count towards the limit.
    """
    factors = {_predictor_name(design, factor): factor for factor in design.factors}
    predictors = dict.fromkeys([*design.inputs, *factors])
    for name in (*chosen, *at):
        if name not in predictors:
            raise unknown_name("predictor", name, predictors)
    axes = _asked_axes(design, factors, chosen, at)
    outside = [name for name, axis in axes.items() if _is_outside(design, inputs, name, axis)]
    axes |= {name: _level_axis(design, name, factors[name]) for name in spelt_out}
    others = _hold_others(design, inputs, factors, axes, average)
    axes |= others.axes
    frame, row_shares = _crossed(design, axes)

    factor_columns = {}
    for name, factor in others.given_factors.items():
        n_levels = len(design.levels[factor.text])
        if name in others.shares:
            columns = others.shares[name][:, None]
        else:
            columns = frame.array(name) == np.arange(n_levels)[:, None]
        factor_columns[factor.text] = np.broadcast_to(columns, (n_levels, frame.n))
    held: dict[str, Held] = {}
    for name in predictors:
        if name in others.shares:
            levels = design.levels[factors[name].text]
            held[name] = dict(zip(levels, others.shares[name].tolist(), strict=True))
        elif name in axes and name not in chosen:
            held[name] = axes[name].values[0]
    return ReferenceGrid(
        design=design,
        axes={name: axes[name] for name in chosen},
        held=held,
        outside=outside,
        frame=frame,
        row_shares=row_shares,
        factor_columns=factor_columns,
    )


def check_continuous(design: Design, name: str, field: str) -> None:
    """Refuses a predictor along which the mean is not a curve. `field` is the request's option."""
    if name not in design.inputs:
        raise unknown_name("predictor", name, design.inputs)
    in_factor_call = any(is_factor_call(node) and name in names_in(node) for node in design.factors)
    if design.kinds[name] == "category" or in_factor_call:
        detail = f"`{field}` takes a number or a date, but {quoted(name)} is used as categories."
        raise Problem("bad_option", detail)


def _predictor_name(design: Design, factor: Node) -> str:
    name = source_column(factor)
    return name if name and name in design.kinds else factor.text


def _asked_axes(
    design: Design,
    factors: Mapping[str, Node],
    chosen: Sequence[str],
    at: Mapping[str, Sequence[Value]],
) -> dict[str, Axis]:
    axes: dict[str, Axis] = {}
    for name in dict.fromkeys([*chosen, *at]):
        axes[name] = _asked_axis(design, name, factors.get(name), at.get(name))
        if name not in chosen and len(axes[name].values) > 1:
            detail = f"`at` gives several values for {quoted(name)}, so list it in `of` or `by`."
            raise Problem("bad_option", detail)
    n_cells = math.prod(len(axis.values) for axis in axes.values())
    enforce_limit("max_columns", n_cells, "Means in the grid")
    return axes


def _asked_axis(
    design: Design, name: str, factor: Node | None, values: Sequence[Value] | None
) -> Axis:
    enforce_limit("max_columns", len(values or ()), f"Values of {quoted(name)}")
    if factor is not None:
        axis = _level_axis(design, name, factor, values)
    elif values is None:
        detail = f"{quoted(name)} has no levels, so `at` must list the values to use."
        raise Problem("bad_option", detail)
    elif design.kinds[name] == "category":  # such a column is used only inside I()
        axis = Axis(list(values), encoded(list(map(spell, values))))
    else:
        column = JsonTable({name: list(values)}).read({name: design.specs[name]}).columns[name]
        axis = _numeric_axis(column)
        if None in axis.values or not column.complete:
            detail = f"`at` has a missing or impossible value for {quoted(name)}."
            raise Problem("bad_option", detail)
    if len(set(axis.values)) < len(axis.values):
        raise Problem("bad_option", f"`at` lists a value of {quoted(name)} twice.")
    return axis


def _level_axis(
    design: Design, name: str, factor: Node, values: Sequence[Value] | None = None
) -> Axis:
    """The axis of these values of a factor, or else of all its levels."""
    levels = design.levels[factor.text]
    labels = levels if values is None else list(map(spell, values))
    codes = level_places(labels, levels, False)
    if codes.min() < 0:
        raise unknown_level(quoted(labels[codes.argmin()]), name, levels)
    shown: list[Value] = [levels[code] for code in codes.tolist()]
    if design.kinds.get(name, "category") != "category":  # the formula uses it as a number too
        numbers = Numbers(np.array(shown, float), complete=True, kind=design.kinds[name])
        return _numeric_axis(numbers)
    if transform_of(factor).is_categorical and all(map(_is_json_number, levels)):
        shown = [int(number) if number.is_integer() else number for number in map(float, shown)]
    return Axis(shown, Categories(codes, levels, complete=True))


def _is_json_number(label: str) -> bool:
    """Whether a number in JSON would say all that the label does. That is not so for 007."""
    is_standard = bool(is_plain_number(label)) and by_value(label) == label
    return is_standard and abs(float(label)) < _LARGEST_EXACT_INTEGER


def _numeric_axis(column: Column) -> Axis:
    return Axis(np.asarray(plain_values(column)).tolist(), column)


def _is_outside(design: Design, inputs: InputSummary, name: str, axis: Axis) -> bool:
    if name not in design.ranged_inputs or not isinstance(axis.column, Numbers):
        return False
    low, high = inputs.ranges[:, design.ranged_inputs.index(name)]
    values = axis.column.values
    return bool(values.min() < low or values.max() > high)


def _hold_others(
    design: Design,
    inputs: InputSummary,
    factors: Mapping[str, Node],
    asked: Mapping[str, Axis],
    average: Average,
) -> _Others:
    """Averages over the factors that were not `asked` for, and holds numbers at their means."""
    n_uses = Counter(name for node in design.terms.variables for name in set(names_in(node)))
    counts = inputs.level_counts(design)
    others = _Others(axes={}, shares={}, given_factors={})
    for name, factor in factors.items():
        is_column = name in design.kinds
        if name in asked:
            if not is_column:  # no column of the frame gives month(day) the asked levels
                others.given_factors[name] = factor
        elif _is_averaged(design, factor, asked):
            levels = design.levels[factor.text]
            shares = _level_shares(counts.get(factor.text), name, levels, average)
            others.shares[name] = shares
            if is_column and n_uses[name] > 1:
                others.axes[name] = _level_axis(design, name, factor)._replace(shares=shares)
            else:
                others.given_factors[name] = factor
    given = set(others.given_factors.values())
    for variable in design.terms.variables:
        if variable in given:
            continue
        for name in names_in(variable):
            if name in design.kinds and name not in asked and name not in others.axes:
                others.axes[name] = _axis_at_mean(design, inputs, name)
    return others


def _is_averaged(design: Design, factor: Node, asked: Mapping[str, Axis]) -> bool:
    """Whether a factor that was not asked for is averaged over, and not computed from its columns.

    A column of categories is averaged over. So is month(day), unless the day was asked for. A
    condition such as x > 5 is computed from the value at which x is held.
    """
    names = set(names_in(factor)).intersection(design.kinds)
    if _predictor_name(design, factor) in names:
        return True
    can_be_held = all(
        name in design.ranged_inputs or name in design.column_levels for name in names
    )
    has_inner_factor = any(transform_of(node).is_categorical for node in walk(factor))
    if is_condition(unwrapped(factor)) and can_be_held and not has_inner_factor:
        return False
    return names.isdisjoint(asked)


def _level_shares(counts: Floats | None, name: str, levels: Levels, average: Average) -> Floats:
    """The share of each level in an average. A level that had no rows has none."""
    if counts is None:
        if average == "observed":
            raise _needs_value(name)
        counts = np.ones(len(levels))
    weights = counts if average == "observed" else np.sign(counts)
    return np.asarray(weights / weights.sum())


def _axis_at_mean(design: Design, inputs: InputSummary, name: str) -> Axis:
    if inputs.means is None or name not in design.ranged_inputs:
        raise _needs_value(name)
    mean = inputs.means[design.ranged_inputs.index(name)]
    return _numeric_axis(Numbers(np.array([mean]), complete=True, kind=design.kinds[name]))


def _needs_value(name: str) -> Problem:
    detail = f"The model holds no mean or shares of {quoted(name)}, so give its value in `at`."
    return Problem("value_needed", detail)


def _crossed(design: Design, axes: Mapping[str, Axis]) -> tuple[ModelFrame, Floats]:
    """A row for every combination of the axes' values, and the shares of one cell's rows.

    The first axis varies slowest, so the axes that are averaged over must follow the chosen ones.
    """
    n_rows = math.prod(len(axis.values) for axis in axes.values())
    check_generated(min(n_rows * design.width, sys.maxsize))  # the product may overflow a float
    columns, row_shares = {}, np.ones(1)
    rows, run_length = np.arange(n_rows), n_rows
    for name, axis in axes.items():
        run_length //= len(axis.values)
        columns[name] = axis.column.take(rows // run_length % len(axis.values))
        if axis.shares is not None:
            row_shares = np.outer(row_shares, axis.shares).ravel()
    frame = ModelFrame(
        columns=columns,
        positions=range(n_rows),
        locate=lambda _: "a row of the values that were given or held",
        from_file=False,
    )
    return frame, row_shares
