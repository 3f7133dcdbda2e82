"""Turns rows into blocks of `[1 X y]` by a design. Fitted rows and new rows take this one path."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from ..arrays import Floats, Integers, Mask
from ..errors import Problem, listing, quoted
from ..formula.syntax import Node, label
from ..limits import count_formula_work, enforce_limit
from ..parallel import block_rows
from ..settings import settings
from ..tables.labels import level_indices
from .design import Coding, Design
from .frame import HeldRows, ModelFrame, Rows
from .variables import categories, numeric

T = TypeVar("T")

# The blocks of a narrow design may be longer than usual, by these factors at most. Those of a
# wider design would take too much memory.
_WIDEST_LONG_BLOCK = 250
_LENGTHENING_FOR_LIGHT_STEP = 4
_LENGTHENING_FOR_LEVELS = 32

_LEVELS_IN_MESSAGE = 25


def over_blocks(
    design: Design,
    rows: Rows,
    step: Callable[[Floats, ModelFrame], T],
    with_response: bool = True,
    width: float | None = None,
) -> Iterable[T]:
    """One pass over the rows: the step's result for each block and its frame, in order.

    `width` is as in `Rows.map`, and is the design's width by default.
    """
    count_pass(design, rows)

    def on_frame(frame: ModelFrame) -> T:
        return step(design_block(design, frame, with_response=with_response), frame)

    return rows.map(on_frame, width or design.width)


def count_pass(design: Design, rows: Rows, times: int = 1) -> None:
    """Counts a pass towards the request's limits. Rows that stay in local files have none."""
    if not isinstance(rows, HeldRows):
        return
    n_rows = rows.frame.n
    work = times * n_rows * design.width**2
    enforce_limit("max_work", work, "Multiply-adds in a pass (rows times columns squared)")
    # Variables are counted as they are computed, but a pass that cannot finish is refused now.
    if n_rows * design.work_per_row > settings().max_formula_work:
        count_formula_work(n_rows * design.work_per_row)


def width_for_light_step(design: Design) -> float:
    """The `width` for a step that makes no arrays, whose threads gain from longer blocks."""
    if design.width > _WIDEST_LONG_BLOCK:
        return design.width
    return design.width / _LENGTHENING_FOR_LIGHT_STEP


def width_for_levels(design: Design, levels: int, rows_each: int = 4) -> float:
    """The `width` for a step that gives a result for each of so many levels.

    It aims at blocks with `rows_each` rows for each level, which then outweigh the results.
    """
    if design.width > _WIDEST_LONG_BLOCK:
        return design.width
    wanted = block_rows(1) / (rows_each * levels)
    return min(max(wanted, design.width / _LENGTHENING_FOR_LEVELS), width_for_light_step(design))


def design_block(
    design: Design,
    frame: ModelFrame,
    with_response: bool = True,
    given: Mapping[str, Floats] | None = None,
    dtype: type = float,
) -> Floats:
    """The frame's block, of shape `(n, width)` and stored by column.

    The last column is the response less any offset, and the response is 0 unless `with_response`.
    `given` holds values to use for some variables, by their text: `(n_columns, n)` for a numeric
    variable, and `(n_levels, n)` in place of a factor's indicators.
    """
    transposed: Floats = np.empty((design.width, frame.n), dtype)
    transposed[0] = 1
    by_variable = dict(given or {})
    if not given:  # Most columns of most designs are simply copied.
        for name, index in design.plain_columns.items():
            transposed[index] = frame.array(name)
    for term in design.layout if given else design.derived_terms:
        product = _coded_columns(term.codings[0], design, frame, by_variable)
        for coding in term.codings[1:]:
            columns = _coded_columns(coding, design, frame, by_variable)
            product = (columns[:, None] * product).reshape(-1, frame.n)
        transposed[term.columns.start : term.columns.stop] = product
    transposed[-1] = response_values(design, frame) if with_response else 0
    for offset in design.terms.offsets:
        transposed[-1] -= _coded_columns(Coding(offset), design, frame, by_variable)[0]
    return transposed.T


def mean_of(block: Floats, coefficients: Floats) -> Floats:
    """X b less the last column: the mean of a new row, or minus the residual of a fitted one."""
    # Without an intercept, the block's constant has no coefficient.
    return np.asarray(block[:, -1 - len(coefficients) : -1] @ coefficients - block[:, -1])


def response_values(design: Design, frame: ModelFrame) -> Floats:
    return numeric(design.terms.response, frame, design.learned)


def level_codes(factor: Node, design: Design, frame: ModelFrame) -> Integers:
    """Each row's index into the factor's levels. A label that is not a level is refused."""
    column, levels = categories(factor, frame, design.learned), design.levels[factor.text]
    codes = level_indices(column.labels, levels, frame.from_file)[column.codes]
    row = int(codes.argmin())
    if codes[row] < 0:
        cell = quoted(column.labels[column.codes[row]])
        raise unknown_level(f"{cell}, on {frame.describe_row(row)},", label(factor), levels)
    return codes


def has_level(factor: Node, design: Design, frame: ModelFrame) -> Mask:
    """Whether each row's label is one of the factor's levels."""
    column, levels = categories(factor, frame, design.learned), design.levels[factor.text]
    return np.asarray(level_indices(column.labels, levels, frame.from_file)[column.codes] >= 0)


def unknown_level(subject: str, factor_name: str, levels: Sequence[str]) -> Problem:
    """The refusal of a label. `subject` is the quoted label, perhaps with where it stands."""
    detail = f"{subject} is not one of the levels of {quoted(factor_name)}:"
    return Problem("unknown_level", f"{detail} {listing(levels, _LEVELS_IN_MESSAGE)}.")


def _coded_columns(
    coding: Coding, design: Design, frame: ModelFrame, by_variable: dict[str, Floats]
) -> Floats:
    """The coding's `(n_columns, n)` values. `by_variable` keeps them for the other terms."""
    variable = coding.variable
    if variable.text not in by_variable:
        if coding.levels is None:
            values = numeric(variable, frame, design.learned)
            by_variable[variable.text] = values if values.ndim == 2 else values[None]
        else:
            codes = level_codes(variable, design, frame)
            by_variable[variable.text] = codes == np.arange(len(coding.levels))[:, None]
    return by_variable[variable.text][coding.first_level :]
