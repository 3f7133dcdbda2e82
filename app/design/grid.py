"""A reference grid: a cell for each combination of chosen values of some predictors.

With the `observed` average, the grid holds only what the request sets, and `averages.py` averages
the rest over the fitted rows.

With the `equal` average, as in emmeans, the other numbers are held at their means, and the other
factors are averaged over their levels. A term is a product of its variables, so averaging it over
independent factors is the same as giving each factor its levels' shares in place of its indicators.
Only a column that several variables use, as g does in `g + I(g == "a"):x`, needs a row for each of
its levels.
"""

import math
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Floats, Integers
from ..errors import Problem, quoted, unknown_name
from ..formula.syntax import Node, column, is_condition, names_in, unwrapped, walk
from ..limits import enforce_limit
from ..tables.json_table import JsonTable, as_json_values
from ..tables.labels import encoded, is_plain_number, level_indices, spell, standard_spelling
from ..tables.table import Categories, Column, Numbers
from .blocks import design_block, unknown_level
from .design import Design
from .frame import ModelFrame
from .generators import check_generated
from .sums import RowSums
from .transforms import COMPLEX_STEP, transform_of, with_complex_step
from .variables import is_factor_call, source_column

Value = bool | int | float | str
Average = Literal["observed", "equal"]
Held = Value | dict[str, float]
"""The one value at which a predictor is held, or the share of each level that is averaged over."""

_LARGEST_EXACT_INTEGER = 2**53


class GridQuestion(NamedTuple):
    """A predictor is named by its column, or by its text if it is a factor such as month(day)."""

    by: Sequence[str]
    of: Sequence[str]
    at: Mapping[str, Sequence[Value]]
    """The values of some predictors. A factor in `by` or `of` otherwise takes all its levels."""
    average: Average
    slope: str | None


class Axis(NamedTuple):
    """The values that one predictor takes in a grid."""

    values: list[Value]
    """The values as an answer shows them."""
    column: Column
    """The same values as the design takes them."""
    labels: Sequence[str] | None = None
    """The same values as labels, if the predictor has categories."""
    shares: Floats | None = None
    """The share of each value, if the predictor is averaged over."""


class Selector(NamedTuple):
    """A category in `by`. A segment is the rows that have one label of each selector."""

    variable: Node
    labels: Sequence[str]


class ReferenceGrid(NamedTuple):
    """A cell is one combination of the values of the `axes`, and has one mean in each fit."""

    design: Design
    axes: dict[str, Axis]
    """The chosen predictors. The first varies slowest."""
    selectors: dict[str, Selector]
    held: dict[str, Held]
    """The values or shares of the other predictors, where they are the same in every cell."""
    averaged: list[str]
    """The predictors that are averaged over."""
    outside: list[str]
    """The predictors that were given a value beyond their fitted range."""
    frame: ModelFrame
    """The rows of each cell, fit by fit. A row's position is the number of its fit."""
    row_shares: Floats
    """The share that each of a cell's rows has in its mean."""
    factor_columns: dict[str, Floats]
    """The `(n_levels, n)` shares or indicators of the factors that `frame` does not determine."""

    @property
    def shape(self) -> list[int]:
        return [len(axis.values) for axis in self.axes.values()]

    def equal_contrasts(self, slope: str | None) -> Floats:
        """`(n_fits * n_cells, width)`: each cell's mean or slope, under the `equal` average."""
        block = design_rows(self.design, self.frame, self.factor_columns, slope)
        by_cell = block.reshape(-1, len(self.row_shares), block.shape[1])
        return np.asarray((by_cell * self.row_shares[:, None]).sum(axis=1))

    def segments(self) -> Integers:
        """`(n_cells,)`: the index of each cell's segment. The first selector varies slowest."""
        sizes = [
            len(axis.values) if name in self.selectors else 1 for name, axis in self.axes.items()
        ]
        return np.broadcast_to(np.arange(math.prod(sizes)).reshape(sizes), self.shape).ravel()

    def cells(self) -> ModelFrame:
        """One row for each fit and cell, without the columns that are averaged over."""
        frame = self.frame.take(slice(None, None, len(self.row_shares)))
        names = [name for name in frame.columns if name not in self.averaged]
        return frame._replace(columns={name: frame.columns[name] for name in names})


class _Others(NamedTuple):
    """What becomes of the predictors that a request does not set."""

    means: dict[str, Floats]
    """`(n_fits,)` for each number that is held at its mean."""
    shares: dict[str, Floats]
    """The shares of the levels of each factor that is averaged over, where those are known."""
    axes: dict[str, Axis]
    """The columns that get a row for each level."""
    shared_factors: list[str]
    """The factors whose shares are handed to the design in place of their indicators."""


def make_grid(
    sums: RowSums, question: GridQuestion, spelt_out: Sequence[str] = ()
) -> ReferenceGrid:
    """The factors that are `spelt_out` are set at every level within each cell."""
    design, chosen = sums.design, [*question.by, *question.of]
    factors = {_predictor_name(design, factor): factor for factor in design.factors}
    predictors = dict.fromkeys([*design.inputs, *factors])
    for name in (*chosen, *question.at):
        if name not in predictors:
            raise unknown_name("predictor", name, predictors)
    axes = _asked_axes(design, factors, chosen, question.at)
    outside = [name for name, axis in axes.items() if _is_outside(sums, name, axis)]
    axes |= {name: _level_axis(design, name, factors[name]) for name in spelt_out}
    selectors = {}
    if question.average == "observed":
        for name in question.by:
            labels = axes[name].labels
            if labels is not None:
                selectors[name] = Selector(factors.get(name) or column(name), labels)
        others = _observed_others(sums, factors, axes, question.slope)
    else:
        others = _equal_others(sums, factors, axes)
    frame, row_shares = _crossed(sums, axes | others.axes, others.means)

    factor_columns = {}
    for name, factor in factors.items():
        n_levels = len(design.levels[factor.text])
        if name in others.shared_factors:
            shares = others.shares[name][:, None]
            factor_columns[factor.text] = np.broadcast_to(shares, (n_levels, frame.n))
        elif name in axes and name not in design.kinds:  # no column gives month(day) these levels
            factor_columns[factor.text] = frame.array(name) == np.arange(n_levels)[:, None]
    held: dict[str, Held] = {}
    for name in predictors:
        if name in others.shares and not selectors:
            levels = design.levels[factors[name].text]
            held[name] = dict(zip(levels, others.shares[name].tolist(), strict=True))
        elif name in others.means and sums.n_fits == 1:
            held[name] = _numeric_axis(frame.columns[name].take(slice(1))).values[0]
        elif name in axes and name not in chosen:
            held[name] = axes[name].values[0]
    averaged = list(others.shares)
    if question.average == "observed":
        averaged = _averaged_inputs(design, frame, factor_columns)
    return ReferenceGrid(
        design=design,
        axes={name: axes[name] for name in (*chosen, *spelt_out)},
        selectors=selectors,
        held=held,
        averaged=averaged,
        outside=outside,
        frame=frame,
        row_shares=row_shares,
        factor_columns=factor_columns,
    )


def design_rows(
    design: Design, frame: ModelFrame, given: Mapping[str, Floats], slope: str | None
) -> Floats:
    """The frame's block, or its derivative along the predictor `slope`, by the complex step."""
    # This also refuses values outside a domain, which complex numbers would pass.
    block = design_block(design, frame, with_response=False, given=given)
    if slope is None:
        return block

    def derivatives(step: float) -> Floats:
        columns = dict(frame.columns)
        if slope in columns:  # it is absent if only a factor such as month(day) uses it
            columns[slope] = with_complex_step(frame.array(slope), step)
        moved = frame._replace(columns=columns)
        return (
            design_block(design, moved, with_response=False, given=given, dtype=complex).imag / step
        )

    slopes = derivatives(COMPLEX_STEP)
    # A finite slope is the same for any tiny step. That of sqrt(x) at 0 is not.
    if design.computed and not np.allclose(slopes, derivatives(4 * COMPLEX_STEP)):
        detail = f"The slope along {quoted(slope)} is infinite there. Choose another value."
        raise Problem("out_of_domain", detail)
    return slopes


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
        labels = list(map(spell, values))
        axis = Axis(list(values), encoded(labels), labels)
    else:
        numbers = JsonTable({name: list(values)}).read({name: design.specs[name]}).columns[name]
        axis = _numeric_axis(numbers)
        if None in axis.values or not numbers.complete:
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
    codes = level_indices(labels, levels, False)
    if codes.min() < 0:
        raise unknown_level(quoted(labels[codes.argmin()]), name, levels)
    labels = [levels[code] for code in codes.tolist()]
    shown: list[Value] = list(labels)
    if design.kinds.get(name, "category") != "category":  # the formula uses it as a number too
        numbers = Numbers(np.array(shown, float), complete=True, kind=design.kinds[name])
        return _numeric_axis(numbers)._replace(labels=labels)
    if transform_of(factor).is_categorical and all(map(_is_json_number, levels)):
        shown = [int(number) if number.is_integer() else number for number in map(float, shown)]
    return Axis(shown, Categories(codes, levels, complete=True), labels)


def _is_json_number(label: str) -> bool:
    """Whether a number in JSON would say all that the label does. That is not so for 007."""
    is_standard = bool(is_plain_number(label)) and standard_spelling(label) == label
    return is_standard and abs(float(label)) < _LARGEST_EXACT_INTEGER


def _numeric_axis(numbers: Column) -> Axis:
    return Axis(np.asarray(as_json_values(numbers)).tolist(), numbers)


def _is_outside(sums: RowSums, name: str, axis: Axis) -> bool:
    ranged_inputs = sums.design.ranged_inputs
    if name not in ranged_inputs or not isinstance(axis.column, Numbers):
        return False
    low, high = sums.inputs.ranges[:, ranged_inputs.index(name)]
    values = axis.column.values
    return bool(values.min() < low or values.max() > high)


def _observed_others(
    sums: RowSums, factors: Mapping[str, Node], asked: Mapping[str, Axis], slope: str | None
) -> _Others:
    """Only the predictor of a slope is held. The shares are for the answer to show."""
    others = _Others(means={}, shares={}, axes={}, shared_factors=[])
    if slope is not None and slope not in asked:
        others.means[slope] = _mean_of(sums, slope, by_weight=True)
    for name, factor in factors.items():
        is_free = {*asked, *others.means}.isdisjoint([name, *names_in(factor)])
        shares = sums.shares(factor) if is_free else None
        if shares is not None:
            others.shares[name] = shares
    return others


def _averaged_inputs(design: Design, frame: ModelFrame, given: Mapping[str, Floats]) -> list[str]:
    """The inputs that are not set, of the variables that are not `given`."""
    variables = [variable for variable in design.terms.variables if variable.text not in given]
    used = {name for variable in variables for name in names_in(variable)}
    return [name for name in design.inputs if name in used and name not in frame.columns]


def _equal_others(sums: RowSums, factors: Mapping[str, Node], asked: Mapping[str, Axis]) -> _Others:
    """Averages over the factors that were not `asked` for, and holds numbers at their means."""
    design = sums.design
    n_uses = Counter(name for node in design.terms.variables for name in set(names_in(node)))
    counts = sums.inputs.level_counts(design)
    others = _Others(means={}, shares={}, axes={}, shared_factors=[])
    for name, factor in factors.items():
        if name not in asked and _is_averaged(design, factor, asked):
            # A level that had no rows has no share.
            has_rows = np.sign(counts.get(factor.text, np.ones(len(design.levels[factor.text]))))
            shares = others.shares[name] = has_rows / has_rows.sum()
            if name in design.kinds and n_uses[name] > 1:
                others.axes[name] = _level_axis(design, name, factor)._replace(shares=shares)
            else:
                others.shared_factors.append(name)
    settled = {factors[name] for name in factors if name in asked or name in others.shares}
    for variable in design.terms.variables:
        for name in () if variable in settled else names_in(variable):
            if name in design.kinds and name not in asked and name not in others.axes:
                others.means[name] = _mean_of(sums, name, by_weight=False)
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


def _mean_of(sums: RowSums, name: str, *, by_weight: bool) -> Floats:
    """`(n_fits,)`. A fit that was refused gets the middle of the range, and later a null."""
    ranged_inputs = sums.design.ranged_inputs
    means = sums.input_mean(name, by_weight=by_weight) if name in ranged_inputs else None
    if means is None:
        detail = f"The model holds no mean or shares of {quoted(name)}, so give its value in `at`"
        advice = ", or send the rows." if name in ranged_inputs else "."
        raise Problem("value_needed", detail + advice)
    ends = sums.inputs.ranges[:, ranged_inputs.index(name)]
    return np.where(np.isnan(means), (ends / 2).sum(), means)


def _crossed(
    sums: RowSums, axes: Mapping[str, Axis], means: Mapping[str, Floats]
) -> tuple[ModelFrame, Floats]:
    """A row for every fit and combination of the axes' values, and the shares of one cell's rows.

    The first axis varies slowest, so the axes that are averaged over must follow the chosen ones.
    """
    run_length = math.prod(len(axis.values) for axis in axes.values())
    n_rows = sums.n_fits * run_length
    check_generated(min(n_rows * sums.design.width, sys.maxsize))  # it may overflow a float
    rows = np.arange(n_rows)
    fit_numbers = rows // run_length
    columns: dict[str, Column] = {}
    row_shares = np.ones(1)
    for name, axis in axes.items():
        run_length //= len(axis.values)
        columns[name] = axis.column.take(rows // run_length % len(axis.values))
        if axis.shares is not None:
            row_shares = np.outer(row_shares, axis.shares).ravel()
    for name, mean in means.items():
        columns[name] = Numbers(mean[fit_numbers], complete=True, kind=sums.design.kinds[name])
    frame = ModelFrame(
        columns=columns,
        positions=fit_numbers,
        locate=lambda _: "a row of the values that were given or held",
        from_file=False,
    )
    return frame, row_shares
