"""Reads the rows of many fits: a block for each response, and each fit's triangle."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from ..arrays import Floats, Integers, Mask
from ..design.blocks import count_pass, design_block, response_values, width_for_levels
from ..design.design import Design
from ..design.frame import ModelFrame, Rows
from ..design.grouping import Grouping
from ..design.inputs import input_values
from ..design.rounding import inherited_errors, inherits_rounding, traced_rows
from ..design.subsets import has_values, rows_where
from ..design.variables import OutOfDomain
from ..numerics.batch_solution import SAFE_SIZES
from ..numerics.stack import Stack, merge_stacks, present_levels, reduce_levels

T = TypeVar("T")

_SHARED_RESPONSES = 10
"""More in one triangle would cost more than they save."""


class Reader(NamedTuple):
    designs: Sequence[Design]
    grouping: Grouping | None
    keys: Sequence[str]
    """The columns that name a row's group and cluster."""

    @property
    def size(self) -> int:
        """The number of fits."""
        return len(self.designs) * (1 if self.grouping is None else self.grouping.size)

    def map(self, rows: Rows, step: Callable[[ModelFrame], T]) -> Iterable[T]:
        design, responses = self.designs[0], len(self.designs)
        count_pass(design, rows, responses)
        return rows.map(step, width_for_levels(design, self.size // responses * design.width))

    def numbers(self, frame: ModelFrame, response: int) -> Integers:
        """The fit that each row belongs to."""
        groups = np.zeros(frame.n, np.intp) if self.grouping is None else self.grouping.codes(frame)
        return groups if len(self.designs) == 1 else groups * len(self.designs) + response

    def blocks(self, rows: ModelFrame) -> Iterator[tuple[Floats, ModelFrame, ModelFrame]]:
        """For each response: its block, the rows in it, and its rows that would spoil a batch."""
        first = self.designs[0]
        make = partial(design_block, first, with_response=False)
        predictors = _within_domain(make, rows, first.width)
        is_safe = _is_safe(predictors)
        if (mass := rows.weighting.weights()) is not None:
            is_safe &= (mass > SAFE_SIZES[0]) & (mass < SAFE_SIZES[1])
        for design in self.designs:
            names = *design.kinds, *self.keys
            frame = rows._replace(columns={name: rows.columns[name] for name in names})
            own = has_values(design.response_inputs, frame)
            block = predictors if design is self.designs[-1] else predictors.copy("F")
            complete = rows_where(frame, own)
            response = _within_domain(partial(_response, design), complete, 1)
            block[slice(None) if own.all() else own, -1] += response[:, 0]
            is_used = own & is_safe & _is_safe(block[:, -1:])
            block = block if is_used.all() else block.T.compress(is_used, axis=1).T
            yield block, rows_where(complete, is_used[own]), rows_where(frame, own & ~is_used)


class Survey(NamedTuple):
    """What the first pass learns."""

    stack: Stack | None
    counts: Floats
    ranges: Floats
    """By end, ranged input and fit."""
    rounding: Floats
    """What a value of each column typically inherits from its inputs."""
    is_unsafe: Mask
    """Whether a fit has a row that only the code for one fit can judge."""


class _Part(NamedTuple):
    """What one block holds for one response."""

    stack: Stack
    ranges: Floats
    rounding: Floats | float


def survey(reader: Reader, rows: Rows, is_weighted: bool = True) -> Survey:
    design, size = reader.designs[0], reader.size
    counts, is_unsafe, rounding = np.zeros(size), np.zeros(size, bool), np.zeros(design.width)
    ranges = _no_ranges(len(design.ranged_inputs), size)

    def stacks() -> Iterator[Stack]:
        for parts, unsafe in reader.map(rows, partial(_parts, reader, is_weighted)):
            for numbers, frequencies in unsafe:
                is_unsafe[numbers] = True
                np.add.at(counts, numbers, 1 if frequencies is None else frequencies)
            for stack, (low, high), inherited in parts:
                numbers = stack.levels
                counts[numbers] += stack.counts
                ranges[0][:, numbers] = np.minimum(ranges[0][:, numbers], low)
                ranges[1][:, numbers] = np.maximum(ranges[1][:, numbers], high)
                np.maximum(rounding, inherited, out=rounding)
                yield stack

    return Survey(merged(stacks()), counts, ranges, rounding, is_unsafe)


def merged(stacks: Iterator[Stack]) -> Stack | None:
    first = next(stacks, None)
    return None if first is None else merge_stacks(chain([first], stacks))


def _parts(
    reader: Reader, is_weighted: bool, frame: ModelFrame
) -> tuple[list[_Part], list[tuple[Integers, Floats | None]]]:
    """Also gives the fit and the frequency of each unsafe row."""
    reduce = partial(_reduced, reader, is_weighted)
    parts: list[_Part] = []
    unsafe, waiting = [], {}
    for response, (block, used, others) in enumerate(reader.blocks(frame)):
        if others.n:
            unsafe.append((reader.numbers(others, response), others.frequencies))
        if used.n == frame.n and len(reader.designs) > 1:
            predictors, waiting[response] = block.T[:-1], block[:, -1].copy()
        elif used.n:
            parts += reduce(block, used, [response])
        if waiting and (len(waiting) == _SHARED_RESPONSES or response == len(reader.designs) - 1):
            parts += reduce(np.vstack([predictors, *waiting.values()]).T, frame, list(waiting))
            waiting = {}
    return parts, unsafe


def _reduced(
    reader: Reader, is_weighted: bool, block: Floats, frame: ModelFrame, responses: list[int]
) -> Iterator[_Part]:
    """The block ends with these responses, which share the work on the predictors."""
    last = block.shape[1] - len(responses)
    numbers, places = present_levels(reader.numbers(frame, 0))
    values = input_values(reader.designs[0], block[:, : last + 1], frame)
    ranges = _ranges(values, places, len(numbers))
    weighting = frame.weighting if is_weighted else frame.weighting._replace(precision=None)
    stack = reduce_levels(block, places, weighting, block.shape[1])
    for place, response in enumerate(responses, last):
        own = stack
        if len(responses) > 1:
            columns = [*range(last), place]
            own = stack._replace(r=stack.r[: last + 1, columns], centre=stack.centre[columns])
            own.r[-1, -1] = np.linalg.norm(stack.r[last:, place], axis=0)
        rounding = _rounding(reader.designs[response], frame)
        yield _Part(own._replace(levels=numbers + response), ranges, rounding)


def _rounding(design: Design, frame: ModelFrame) -> Floats | float:
    if not inherits_rounding(design, frame):
        return 0.0
    return np.asarray(np.abs(inherited_errors(design, traced_rows(frame))).max(axis=0))


def _ranges(values: Floats, places: Integers, count: int) -> Floats:
    if count == 1:
        return np.array([values.min(axis=1), values.max(axis=1)])[:, :, None]
    ranges = _no_ranges(len(values), count)
    for low, high, column in zip(*ranges, values, strict=True):
        np.minimum.at(low, places, column)
        np.maximum.at(high, places, column)
    return ranges


def _no_ranges(inputs: int, count: int) -> Floats:
    return np.multiply.outer([np.inf, -np.inf], np.ones((inputs, count)))


def _response(design: Design, frame: ModelFrame) -> Floats:
    return response_values(design, frame)[:, None]


def _within_domain(make: Callable[[ModelFrame], Floats], frame: ModelFrame, width: int) -> Floats:
    """With NaN for each row that a transform refuses, so that it spoils only its own group."""
    try:
        return make(frame) if frame.n else np.empty((0, width))
    except OutOfDomain as fault:
        values = np.full((frame.n, width), np.nan, order="F")
        values[fault.is_inside] = _within_domain(make, rows_where(frame, fault.is_inside), width)
        return values


def _is_safe(block: Floats) -> Mask:
    if (cells := block.ravel("K")) @ cells < SAFE_SIZES[1] ** 2:
        return np.ones(len(block), bool)
    return np.asarray((np.abs(block) < SAFE_SIZES[1]).all(axis=1))
