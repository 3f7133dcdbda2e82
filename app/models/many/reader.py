"""The block of each response, from rows that have every predictor."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from ...arrays import Floats, Integers, Mask
from ...design.blocks import count_pass, design_block, response_values, width_for_levels
from ...design.design import Design
from ...design.frame import ModelFrame, Rows
from ...design.grouping import Grouping
from ...design.subsets import has_values, rows_where
from ...design.variables import OutOfDomain
from ...numerics.fits import SAFE_SIZES

T = TypeVar("T")


class Reader(NamedTuple):
    designs: Sequence[Design]
    grouping: Grouping | None

    def map(self, rows: Rows, step: Callable[[ModelFrame], T]) -> Iterable[T]:
        design, groups = self.designs[0], 1 if self.grouping is None else self.grouping.size
        count_pass(design, rows, len(self.designs))
        return rows.map(step, width_for_levels(design, groups * design.width))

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
        if (mass := rows.weighting.mass()) is not None:
            is_safe &= (mass > SAFE_SIZES[0]) & (mass < SAFE_SIZES[1])
        keys = () if self.grouping is None else self.grouping.names
        for design in self.designs:
            frame = rows._replace(
                columns={name: rows.columns[name] for name in (*design.kinds, *keys)}
            )
            own = has_values(design.response_inputs, frame)
            block = predictors if design is self.designs[-1] else predictors.copy("F")
            response = _within_domain(partial(_response, design), rows_where(frame, own), 1)
            block[slice(None) if own.all() else own, -1:] += response
            is_used = own & is_safe & _is_safe(block[:, -1:])
            block = block if is_used.all() else block.T.compress(is_used, axis=1).T
            yield block, rows_where(frame, is_used), rows_where(frame, own & ~is_used)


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
