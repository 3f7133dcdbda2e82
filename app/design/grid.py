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
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from ..arrays import Floats, Integers
from ..errors import Problem, quoted, unknown_name
from ..formula.syntax import Node, column, is_condition, names_in, unwrapped, walk
from ..limits import enforce_limit
from ..tables.json_table import JsonTable, as_json_values
from ..tables.labels import encoded, is_plain_number, level_indices, spell, standard_spelling
from ..tables.table import Categories, Column, Numbers
from .blocks import design_block, unknown_level
from .design import Coding, Design
from .frame import ModelFrame
from .generators import check_generated
from .sums import NotInSums, RowSums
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
    labels: Sequence[str] = ()
    """The same values as labels, if the predictor has categories."""


@dataclass
class ReferenceGrid:
    """A cell is one combination of the values of the `axes`, and has one mean in each fit.

    A predictor is named by its column, or by its text if it is a factor such as month(day).
    """

    sums: RowSums
    average: Average
    slope: str | None
    axes: dict[str, Axis]
    """The predictors in `by` and `of`. The first varies slowest."""
    selectors: dict[str, Node]
    """The categories in `by`, where they select rows, each with its variable."""
    constants: dict[str, Column]
    """`(n_fits,)` for each predictor that has one value in all the cells of a fit."""
    shares: dict[str, Floats]
    """`(n_fits, n_levels)` for each factor that is averaged over, or NaN if they are not known."""
    held: dict[str, Held]
    """Those of the `constants` and `shares` that are the same in every mean, for an answer."""
    outside: list[str]
    """The predictors that were given a value beyond their fitted range."""

    @property
    def design(self) -> Design:
        return self.sums.design

    @property
    def shape(self) -> list[int]:
        return [len(axis.values) for axis in self.axes.values()]

    @cached_property
    def n_cells(self) -> int:
        return math.prod(self.shape)

    def indices(self, name: str) -> Integers:
        """`(n_cells,)`: each cell's index along this axis."""
        n_values, *later_sizes = self.shape[list(self.axes).index(name) :]
        return np.arange(self.n_cells) // math.prod(later_sizes) % n_values

    def cells_by_segment(self) -> Integers:
        """`(n_segments, cells in each)`. The first selector varies slowest."""
        selecting = [list(self.axes).index(name) for name in self.selectors]
        cells = np.arange(self.n_cells).reshape(self.shape)
        n_segments = math.prod(self.shape[axis] for axis in selecting)
        return np.moveaxis(cells, selecting, range(len(selecting))).reshape(n_segments, -1)

    @cached_property
    def frame(self) -> ModelFrame:
        """A row for each fit and cell. Its position is the number of its fit."""
        n_rows = self.sums.n_fits * self.n_cells
        check_generated(min(n_rows * self.design.width, sys.maxsize))  # it may overflow a float
        fits, cells = np.divmod(np.arange(n_rows), self.n_cells)
        columns = {name: values.take(fits) for name, values in self.constants.items()}
        for name, axis in self.axes.items():
            columns[name] = axis.column.take(self.indices(name)[cells])
        return ModelFrame(
            columns=columns,
            positions=fits,
            locate=lambda _: "a row of the values that were given or held",
            from_file=False,
        )

    @cached_property
    def indicators(self) -> dict[str, Floats]:
        """`(n_levels, frame.n)` for each factor such as month(day) that is set by its own name."""
        return {
            text: self.frame.array(text) == np.arange(len(levels))[:, None]
            for text, levels in self.design.levels.items()
            if text in self.frame.columns and text not in self.design.kinds
        }

    @property
    def averaged(self) -> list[str]:
        """The predictors that are averaged over."""
        if self.average == "equal":
            return list(self.shares)
        design = self.design
        variables = [node for node in design.terms.variables if node.text not in self.indicators]
        used = {name for variable in variables for name in names_in(variable)}
        return [name for name in design.inputs if name in used and name not in self.frame.columns]

    def crossed_with(self, names: Sequence[str]) -> Self:
        """The grid with each cell divided by the levels of some factors that were averaged over."""
        factors = _factors(self.design)
        axes = {name: _level_axis(self.design, name, factors[name]) for name in names}
        shares = {name: shares for name, shares in self.shares.items() if name not in axes}
        return replace(self, axes=self.axes | axes, shares=shares)

    def equal_contrasts(self) -> Floats:
        """`(n_fits * n_cells, width)`: each cell's mean or slope, under the `equal` average."""
        design, factors = self.design, _factors(self.design)
        n_uses = Counter(name for node in design.terms.variables for name in set(names_in(node)))
        reused = [name for name in self.shares if n_uses[name] > 1]
        grid, weights = self.crossed_with(reused), np.ones(1)
        for name in reused:
            weights = np.outer(weights, self.shares[name][0]).ravel()
        given = dict(grid.indicators)
        for name, shares in grid.shares.items():
            given[factors[name].text] = shares[grid.frame.positions].T
        block = design_rows(design, grid.frame, given, self.slope)
        return np.asarray(weights @ block.reshape(-1, len(weights), design.width))


def make_grid(
    sums: RowSums,
    *,
    by: Sequence[str],
    of: Sequence[str],
    at: Mapping[str, Sequence[Value]],
    average: Average,
    slope: str | None,
) -> ReferenceGrid:
    """A factor in `by` or `of` takes all its levels, unless `at` lists some."""
    design, factors, chosen = sums.design, _factors(sums.design), [*by, *of]
    predictors = dict.fromkeys([*design.inputs, *factors])
    for name in (*chosen, *at):
        if name not in predictors:
            raise unknown_name("predictor", name, predictors)
    asked = _asked_axes(design, factors, chosen, at)
    if average == "equal":
        selectors = {}
        shares, means = _equal_shares_and_means(sums, factors, asked)
    else:
        selectors = {name: factors.get(name) or column(name) for name in by if asked[name].labels}
        means = {} if slope is None or slope in asked else {slope: _mean_of(sums, slope)}
        set_names = {*asked, *means}
        shares = {
            name: sums.shares(factor)
            for name, factor in factors.items()
            if set_names.isdisjoint([name, *names_in(factor)])
        }

    constants: dict[str, Column] = {}
    held: dict[str, Held] = {}
    for name in predictors:
        if name in means:
            constants[name] = Numbers(means[name], complete=True, kind=design.kinds[name])
            if _is_same_in_every_fit(means[name]):
                held[name] = _numeric_axis(constants[name].take(slice(1))).values[0]
        elif name in asked and name not in chosen:
            constants[name] = asked[name].column.take(np.zeros(sums.n_fits, np.intp))
            held[name] = asked[name].values[0]
        elif name in shares and _is_same_in_every_fit(shares[name]) and not selectors:
            levels = design.levels[factors[name].text]
            held[name] = dict(zip(levels, shares[name][0].tolist(), strict=True))
    return ReferenceGrid(
        sums=sums,
        average=average,
        slope=slope,
        axes={name: asked[name] for name in chosen},
        selectors=selectors,
        constants=constants,
        shares=shares,
        held=held,
        outside=[name for name, axis in asked.items() if _is_outside(sums, name, axis)],
    )


def _is_same_in_every_fit(by_fit: Floats) -> bool:
    """False for figures that are not known, which are NaN."""
    return bool((by_fit == by_fit[0]).all())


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


def _factors(design: Design) -> dict[str, Node]:
    """The factors, by their names as predictors."""
    return {_predictor_name(design, factor): factor for factor in design.factors}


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


def _equal_shares_and_means(
    sums: RowSums, factors: Mapping[str, Node], asked: Mapping[str, Axis]
) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """The shares of the factors that were not `asked` for, and the means of the other numbers."""
    design, shares, means = sums.design, {}, {}
    counts = sums.inputs.level_counts(design)
    for name, factor in factors.items():
        if name not in asked and _is_averaged(design, factor, asked):
            # A level that had no rows has no share.
            has_rows = np.sign(counts.get(factor.text, np.ones(len(design.levels[factor.text]))))
            shares[name] = np.tile(has_rows / has_rows.sum(), (sums.n_fits, 1))
    settled = {factors[name] for name in factors if name in asked or name in shares}
    for variable in design.terms.variables:
        for name in () if variable in settled else names_in(variable):
            if name in design.kinds and name not in asked and name not in shares:
                means[name] = _mean_of(sums, name, ignores_precision=True)
    return shares, means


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


def _mean_of(sums: RowSums, name: str, *, ignores_precision: bool = False) -> Floats:
    """`(n_fits,)`. A fit that was refused gets the middle of the range, and later a null."""
    detail = f"The model holds no mean or shares of {quoted(name)}, so give its value in `at`."
    if name not in sums.design.ranged_inputs:
        raise Problem("value_needed", detail)
    index = sums.design.ranged_inputs.index(name)
    if ignores_precision and sums.is_weighted:
        if sums.inputs.means is None:
            raise Problem("value_needed", detail)
        return sums.inputs.means[[index]]
    try:
        means = sums.average([Coding(column(name))])[:, 0]
    except NotInSums:
        raise Problem("value_needed", detail) from None
    return np.where(np.isnan(sums.roots[:, 0, 0]), (sums.inputs.ranges[:, index] / 2).sum(), means)
