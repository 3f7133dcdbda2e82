"""Reads the rows of many fits, and in a first pass reduces them to a triangle for each fit.

There is a fit for each group and response, and its number is `group * n_responses + response`.
A row is unsafe if a transform refuses it, or if its values or weight are too extreme for the batch
solver. It is kept out of the triangles, and its fit is then made alone.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from ..arrays import Floats, Integers, Mask
from ..design.blocks import count_pass, design_block, response_values, width_for_levels
from ..design.centring import group_codes
from ..design.design import Design
from ..design.frame import ModelFrame, Rows, has_values, rows_where
from ..design.grouping import Grouping
from ..design.inputs import input_values
from ..design.rounding import inherited_errors, inherits_rounding, traced_rows
from ..design.sums import inputs_without_columns
from ..design.variables import OutOfDomain, numeric
from ..numerics.batch_solution import SAFE_SIZES
from ..numerics.stack import Stack, merge_any, present_levels, reduce_levels

T = TypeVar("T")

_MOST_SHARED_RESPONSES = 10
"""Responses with the same rows share one triangle. More in it would cost more than they save."""


class ResponseRows(NamedTuple):
    """The rows of a frame that have a value for one response."""

    block: Floats
    """The block of the safe rows."""
    safe: ModelFrame
    unsafe: ModelFrame


class BatchReader(NamedTuple):
    """Turns frames into blocks for each response, and tells which fit each row belongs to."""

    designs: Sequence[Design]
    """One for each response, in which a row has the centring of its own fit."""
    grouping: Grouping | None
    keys: Sequence[str]
    """The columns that name a row's group and cluster."""
    shares_predictors: bool
    """False if center() or scale() learned other constants for some response."""

    @property
    def n_groups(self) -> int:
        return 1 if self.grouping is None else self.grouping.size

    @property
    def n_fits(self) -> int:
        return self.n_groups * len(self.designs)

    def map(self, rows: Rows, step: Callable[[ModelFrame], T]) -> Iterable[T]:
        """A pass over the rows, in frames long enough to outweigh a triangle for each group."""
        design = self.designs[0]
        count_pass(design, rows, len(self.designs))
        return rows.map(step, width_for_levels(design, self.n_groups * design.width))

    def fit_numbers(self, frame: ModelFrame, response: int) -> Integers:
        """The number of each row's fit, for the response with this index."""
        groups = group_codes(self.grouping, frame)
        return groups if len(self.designs) == 1 else groups * len(self.designs) + response

    def by_response(self, frame: ModelFrame) -> Iterator[ResponseRows]:
        """Each response's rows in turn. Shared design columns are computed only once."""
        for design in self.designs:
            if design is self.designs[0] or not self.shares_predictors:
                predictors, has_safe_predictors = _predictors(design, frame)
            names = (*design.kinds, *self.keys)
            used = frame._replace(columns={name: frame.columns[name] for name in names})
            has_response = has_values(design.response_inputs, used)
            complete = rows_where(used, has_response)
            response = _nan_outside_domain(partial(_response_column, design), complete, width=1)
            block = predictors if design is self.designs[-1] else predictors.copy("F")
            # The last column already holds the offset, negated. A slice is quicker than a mask.
            block[slice(None) if has_response.all() else has_response, -1] += response[:, 0]
            is_safe = has_response & has_safe_predictors & _are_safe(block[:, -1:])
            yield ResponseRows(
                block=block_where(block, is_safe),
                safe=rows_where(complete, is_safe[has_response]),
                unsafe=rows_where(used, has_response & ~is_safe),
            )


class FirstPass(NamedTuple):
    """What the first pass learns of all the fits."""

    stack: Stack | None
    """A triangle for each fit that has a safe row, or None if none has."""
    counts: Floats
    """`(n_fits,)`: the observations, safe or not."""
    ranges: Floats
    """`(2, n_ranged_inputs, n_fits)`: the least and the greatest value of each input."""
    input_totals: Floats
    """`(k, n_fits)`: the weighted totals of the design's k `inputs_without_columns`."""
    value_rounding: Floats
    """`(width,)`: the rounding that one value of each column typically inherits from its inputs."""
    has_unsafe_row: Mask
    """`(n_fits,)`."""


class _Reduced(NamedTuple):
    """What one frame's safe rows add to a `FirstPass`, for the fits of one response."""

    stack: Stack
    ranges: Floats
    input_totals: Floats
    value_rounding: Floats | float


_UnsafeRows = tuple[Integers, Floats | None]
"""The rows' fit numbers and frequencies."""


def first_pass(reader: BatchReader, rows: Rows, *, is_weighted: bool = True) -> FirstPass:
    """Unless `is_weighted`, the rows' precisions are ignored."""
    design, n_fits = reader.designs[0], reader.n_fits
    found = FirstPass(
        stack=None,
        counts=np.zeros(n_fits),
        ranges=_empty_ranges(len(design.ranged_inputs), n_fits),
        input_totals=np.zeros((len(inputs_without_columns(design)), n_fits)),
        value_rounding=np.zeros(design.width),
        has_unsafe_row=np.zeros(n_fits, bool),
    )
    lows, highs = found.ranges

    def stacks() -> Iterator[Stack]:
        """Each frame's stacks. On the way, the rest of what it holds goes into `found`."""
        step = partial(_reduce_frame, reader, is_weighted=is_weighted)
        for reductions, unsafe_rows in reader.map(rows, step):
            for numbers, frequencies in unsafe_rows:
                found.has_unsafe_row[numbers] = True
                np.add.at(found.counts, numbers, 1 if frequencies is None else frequencies)
            for reduced in reductions:
                numbers = reduced.stack.levels
                found.counts[numbers] += reduced.stack.counts
                lows[:, numbers] = np.minimum(lows[:, numbers], reduced.ranges[0])
                highs[:, numbers] = np.maximum(highs[:, numbers], reduced.ranges[1])
                found.input_totals[:, numbers] += reduced.input_totals
                np.maximum(found.value_rounding, reduced.value_rounding, out=found.value_rounding)
                yield reduced.stack

    return found._replace(stack=merge_any(stacks()))


def block_where(block: Floats, is_chosen: Mask) -> Floats:
    """The chosen rows of a block, still in Fortran order."""
    return block if is_chosen.all() else block.T.compress(is_chosen, axis=1).T


def _reduce_frame(
    reader: BatchReader, frame: ModelFrame, *, is_weighted: bool
) -> tuple[list[_Reduced], list[_UnsafeRows]]:
    reduce = partial(_reduce_block, reader, is_weighted=is_weighted)
    n_responses = len(reader.designs)
    reductions: list[_Reduced] = []
    unsafe_rows = []
    waiting = {}  # the columns of the responses that use every row, which can share a triangle
    for response, (block, safe, unsafe) in enumerate(reader.by_response(frame)):
        if unsafe.n:
            unsafe_rows.append((reader.fit_numbers(unsafe, response), unsafe.frequencies))
        if safe.n == frame.n and n_responses > 1 and reader.shares_predictors:
            predictors = block.T[:-1]
            waiting[response] = block[:, -1].copy()
        elif safe.n:
            reductions += reduce(block, safe, [response])
        if waiting and (len(waiting) == _MOST_SHARED_RESPONSES or response == n_responses - 1):
            shared_block = np.vstack([predictors, *waiting.values()]).T
            reductions += reduce(shared_block, frame, list(waiting))
            waiting = {}
    return reductions, unsafe_rows


def _reduce_block(
    reader: BatchReader,
    block: Floats,
    frame: ModelFrame,
    responses: list[int],
    *,
    is_weighted: bool,
) -> Iterator[_Reduced]:
    """The reduction for each of some responses, whose columns end the block."""
    first_response = block.shape[1] - len(responses)
    groups, group_of_row = present_levels(group_codes(reader.grouping, frame))
    inputs = input_values(reader.designs[0], block[:, : first_response + 1], frame)
    ranges = _ranges(inputs, group_of_row, len(groups))
    totals = _input_totals(reader.designs[responses[0]], frame, group_of_row, len(groups))
    weighting = frame.weighting if is_weighted else frame.weighting._replace(precision=None)
    shared = reduce_levels(block, group_of_row, weighting, depth=block.shape[1])
    for column, response in enumerate(responses, first_response):
        stack = shared._replace(levels=groups * len(reader.designs) + response)
        if len(responses) > 1:
            columns = [*range(first_response), column]
            r = shared.r[: first_response + 1, columns]
            # What the other responses explain of this one is still part of its residual.
            r[-1, -1] = np.linalg.norm(shared.r[first_response:, column], axis=0)
            stack = stack._replace(r=r, centre=shared.centre[columns])
        rounding = _value_rounding(reader.designs[response], frame)
        yield _Reduced(stack=stack, ranges=ranges, input_totals=totals, value_rounding=rounding)


def _input_totals(
    design: Design, frame: ModelFrame, group_of_row: Integers, n_groups: int
) -> Floats:
    variables, weights = inputs_without_columns(design), frame.weighting.weights()
    totals = np.empty((len(variables), n_groups))
    for index, variable in enumerate(variables):
        values = numeric(variable, frame, design.learned)
        totals[index] = np.bincount(group_of_row, values if weights is None else values * weights)
    return totals


def _value_rounding(design: Design, frame: ModelFrame) -> Floats | float:
    if not inherits_rounding(design, frame):
        return 0.0
    return np.asarray(np.abs(inherited_errors(design, traced_rows(frame))).max(axis=0))


def _ranges(inputs: Floats, group_of_row: Integers, n_groups: int) -> Floats:
    """The range of each of `inputs`, `(n_inputs, n_rows)`, as `(2, n_inputs, n_groups)`."""
    if n_groups == 1:
        return np.array([inputs.min(axis=1), inputs.max(axis=1)])[:, :, None]
    ranges = _empty_ranges(len(inputs), n_groups)
    for lows, highs, values in zip(ranges[0], ranges[1], inputs, strict=True):
        np.minimum.at(lows, group_of_row, values)
        np.maximum.at(highs, group_of_row, values)
    return ranges


def _empty_ranges(n_inputs: int, n_groups: int) -> Floats:
    """Ranges from infinity down to minus infinity, which any value replaces."""
    return np.multiply.outer([np.inf, -np.inf], np.ones((n_inputs, n_groups)))


def _predictors(design: Design, frame: ModelFrame) -> tuple[Floats, Mask]:
    """The frame's block without the response, and whether each row and its weight are safe."""
    make_block = partial(design_block, design, with_response=False)
    block = _nan_outside_domain(make_block, frame, design.width)
    is_safe = _are_safe(block)
    weights = frame.weighting.weights()
    if weights is not None:
        is_safe &= (weights > SAFE_SIZES[0]) & (weights < SAFE_SIZES[1])
    return block, is_safe


def _response_column(design: Design, frame: ModelFrame) -> Floats:
    return response_values(design, frame)[:, None]


def _nan_outside_domain(
    make_columns: Callable[[ModelFrame], Floats], frame: ModelFrame, width: int
) -> Floats:
    """The columns, with NaN in each row that a transform refuses, so it spoils only its own fit."""
    try:
        return make_columns(frame) if frame.n else np.empty((0, width))
    except OutOfDomain as fault:
        columns = np.full((frame.n, width), np.nan, order="F")
        inside = rows_where(frame, fault.is_inside)
        columns[fault.is_inside] = _nan_outside_domain(make_columns, inside, width)
        return columns


def _are_safe(block: Floats) -> Mask:
    """Whether each row is free of NaN and of huge values. One sum usually clears them all."""
    values, largest = block.ravel("K"), SAFE_SIZES[1]
    if values @ values < largest**2:
        return np.ones(len(block), bool)
    return np.asarray((np.abs(block) < largest).all(axis=1))
