"""Replays a design on some rows. Fitted rows and new rows take this one path."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import numpy as np

from ..arrays import Floats, Integers
from ..errors import Problem, listing, quoted
from ..formula.syntax import Name, Node, label
from ..limits import enforce_limit
from ..parallel import block_rows
from ..tables.labels import level_places
from ..tables.table import Numbers
from .design import Design, Part
from .frame import HeldRows, ModelFrame, Rows
from .variables import categories, numeric, numeric_columns

T = TypeVar("T")

_WIDEST_LONG_BLOCK = 250


def over_blocks(
    design: Design,
    rows: Rows,
    step: Callable[[Floats, ModelFrame], T],
    with_response: bool = True,
    width: float | None = None,
) -> Iterable[T]:
    """One pass over the rows: the step's result for each block of the design, in order.

    `width` is the numbers that the step makes for each row. The fewer, the longer the blocks.
    """
    count_pass(design, rows)

    def on_frame(frame: ModelFrame) -> T:
        return step(design_block(design, frame, with_response), frame)

    return rows.map(on_frame, width or design.width)


def count_pass(design: Design, rows: Rows, times: int = 1) -> None:
    if isinstance(rows, HeldRows):
        work = times * rows.frame.n * design.width**2
        enforce_limit("max_work", work, "Multiply-adds in a pass (rows times columns squared)")


def width_for_light_step(design: Design) -> float:
    """A `width` for a step that makes no arrays of its own, whose threads gain by long blocks."""
    return design.width if design.width > _WIDEST_LONG_BLOCK else design.width / 4


def width_for_levels(design: Design, levels: int, rows_each: int = 4) -> float:
    """A `width` that makes blocks long enough to outweigh a result for each of so many levels."""
    if design.width > _WIDEST_LONG_BLOCK:
        return design.width
    wanted = block_rows(1) / (rows_each * levels)
    return min(max(wanted, design.width / 32), width_for_light_step(design))


def design_block(
    design: Design,
    frame: ModelFrame,
    with_response: bool = True,
    given: Mapping[str, Floats] | None = None,
    dtype: type = float,
) -> Floats:
    """The constant, the design columns, and the response (or 0) less any offset, by column.

    `given` holds the columns of variables that are not to be computed, by their text.
    """
    columns = frame.columns
    block: Floats = np.empty((design.width, frame.n), dtype)
    block[0] = 1
    for name, place in design.plain_columns.items():
        block[place] = columns[name][0]
    known = dict(given) if given else {}
    for term in design.derived_terms:
        product, *others = (_part_columns(part, design, frame, known) for part in term.parts)
        for other in others:
            product = (other[:, None] * product).reshape(-1, block.shape[1])
        block[term.columns.start : term.columns.stop] = product
    block[-1] = response_values(design, frame) if with_response else 0
    for offset in design.terms.offsets:
        block[-1] -= _part_columns(Part(offset, None, 0), design, frame, known)[0]
    return block.T


def mean_of(block: Floats, coefficients: Floats) -> Floats:
    """X b less the last column: the mean of a new row, or minus the residual of a fitted one."""
    # Without an intercept, the block's constant has no coefficient.
    return np.asarray(block[:, -1 - len(coefficients) : -1] @ coefficients - block[:, -1])


def response_values(design: Design, frame: ModelFrame) -> Floats:
    response = design.terms.response
    if isinstance(response, Name) and isinstance(
        column := frame.columns.get(response.name), Numbers
    ):
        return column.values
    return numeric(response, frame, design.learned)


def level_codes(factor: Node, design: Design, frame: ModelFrame) -> Integers:
    """The place of each row's level among the factor's levels."""
    column, levels = categories(factor, frame, design.learned), design.levels[factor.text]
    places = level_places(column.labels, levels, frame.from_file)[column.codes]
    if places[row := int(places.argmin())] < 0:
        cell, name = quoted(column.labels[column.codes[row]]), quoted(label(factor))
        detail = f"{cell}, on {frame.describe_row(row)}, is not one of the levels of {name}:"
        raise Problem("unknown_level", f"{detail} {listing(levels, 25)}.")
    return places


def _part_columns(
    part: Part, design: Design, frame: ModelFrame, known: dict[str, Floats]
) -> Floats:
    variable, levels, first_level = part
    if variable.text not in known:
        if levels is None:
            known[variable.text] = numeric_columns(variable, frame, design.learned)
        else:
            codes = level_codes(variable, design, frame)
            known[variable.text] = codes == np.arange(len(levels))[:, None]
    return known[variable.text][first_level:]
