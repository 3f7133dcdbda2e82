"""Fits every group and response: together where that is safe, and otherwise one by one."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Integers, Mask
from ...design.design import Design
from ...design.frame import ModelFrame, Rows
from ...design.grouping import Grouping, learn_grouping
from ...design.inputs import InputSummary, input_values
from ...design.responses import ManyData
from ...design.rounding import inherited_errors, singles
from ...design.subsets import has_values, rows_of_groups, subset
from ...errors import Problem
from ...limits import enforce_limit, require_worker
from ...numerics.fits import is_clear, solve_each, with_aliased_cleared
from ...numerics.floating import compute
from ...numerics.rank import INPUT_ROUNDING
from ...numerics.stack import Stack, merge_stacks, present_levels, reduce_levels
from ...tables.table import ColumnSpec
from ..estimation import Estimator, data_summary
from ..kinds import check_method, fit_model
from ..linear import LinearModel
from .model import Batch, ManyModel
from .reader import Reader
from .robust import with_robust
from .singles import MOST_INLINE

_BATCHED = ("classical", "HC0", "HC1", "HC2", "HC3")
_OF_THE_REQUEST = ("bad_option", "over_limit")
_TRACED_ROWS = 200


class _Part(NamedTuple):
    """What one block holds for one response."""

    stack: Stack | None
    ranges: Floats
    rounding: Floats
    unsafe: Integers
    """The fit of each row that only the code for one fit can judge."""
    unsafe_counts: Floats


def fit_many(data: ManyData, estimator: Estimator) -> tuple[ManyModel, dict[int, str]]:
    """The model, and the code of each fit that was refused."""
    common, designs, keyed = data
    check_method(common, estimator)
    design, specification = common.design, common.specification
    by = specification.by or ()
    grouping = learn_grouping(by, keyed, specification.levels) if by else None
    size = len(designs) * (1 if grouping is None else grouping.size)
    enforce_limit("max_fits", size, "Fits (groups times responses)")
    enforce_limit("max_generated_values", size * design.width**2, "Fits times columns squared")
    reader = Reader(designs, grouping)
    stack, counts, ranges, rounding, is_unsafe = _reduce(reader, common.rows, size)
    batch = _no_batch(design)
    if stack is not None and estimator.covariance in _BATCHED and not design.terms.group_names:
        factor, intercept = stack.factor, design.terms.intercept
        if intercept:
            factor = with_aliased_cleared(stack, specification.roles.weights is not None)
        fits = solve_each(factor, stack.centre, stack.counts, intercept)
        clear = is_clear(fits, factor, stack.centre, rounding) & ~is_unsafe[stack.levels]
        batch = Batch(stack.levels, factor, stack.centre, None).where(clear)
    if estimator.covariance != "classical" and len(batch.numbers):
        batch = with_robust(batch, reader, common.rows, counts, estimator.covariance)
    is_left = np.ones(size, bool)
    is_left[batch.numbers] = False
    is_short = (counts < max(len(design.names), 1)) & ~is_unsafe
    codes = np.where(counts[is_short], "too_few_rows", "no_rows").tolist()
    refusals = dict(zip(np.flatnonzero(is_short).tolist(), codes, strict=True))
    apart = _one_by_one(data, grouping, estimator, is_left & ~is_short, counts, refusals)
    for number, single in apart.items():
        ranges[..., number] = single.data.inputs.ranges
    overall = np.array([ranges[0].min(axis=1), ranges[1].max(axis=1)])
    for ends in (ranges, overall):
        ends[np.isinf(ends)] = 0  # of a fit without rows
    inputs = InputSummary(int(counts.sum()), overall, None, None)
    keys = {name: ColumnSpec(common.kinds[name]) for name in by}
    summary = data_summary(common, inputs)
    model = ManyModel(design, summary, designs, grouping, keys, counts, ranges, batch, apart)
    return model, refusals


def _reduce(
    reader: Reader, rows: Rows, size: int
) -> tuple[Stack | None, Floats, Floats, Floats, Mask]:
    design = reader.designs[0]
    counts, is_unsafe, rounding = np.zeros(size), np.zeros(size, bool), np.zeros(design.width)
    ranges = _no_ranges(len(design.ranged_inputs), size)

    def stacks() -> Iterator[Stack]:
        for parts in reader.map(rows, partial(_parts, reader)):
            for part in parts:
                is_unsafe[part.unsafe] = True
                np.add.at(counts, part.unsafe, part.unsafe_counts)
                if part.stack is not None:
                    numbers = part.stack.levels
                    counts[numbers] += part.stack.counts
                    ranges[0][:, numbers] = np.minimum(ranges[0][:, numbers], part.ranges[0])
                    ranges[1][:, numbers] = np.maximum(ranges[1][:, numbers], part.ranges[1])
                    np.maximum(rounding, part.rounding, out=rounding)
                    yield part.stack

    parts = stacks()
    first = next(parts, None)
    stack = None if first is None else merge_stacks(chain([first], parts))
    return stack, counts, ranges, rounding, is_unsafe


def _parts(reader: Reader, frame: ModelFrame) -> list[_Part]:
    parts, shared = [], None
    for response, (block, used, others) in enumerate(reader.blocks(frame)):
        design = reader.designs[response]
        unsafe = reader.numbers(others, response)
        counts = np.ones(others.n) if others.frequencies is None else others.frequencies
        part = _Part(None, np.empty(0), np.zeros(design.width), unsafe, counts)
        if used.n:
            numbers, places = present_levels(reader.numbers(used, response))
            ranges = shared if used.n == frame.n else None
            if ranges is None:
                ranges = _ranges(input_values(design, block, used), places, len(numbers))
            if used.n == frame.n:  # the responses that have every row have the same ranges
                shared = ranges
            stack = reduce_levels(block, places, used.weighting, design.width)
            part = part._replace(stack=stack._replace(levels=numbers), ranges=ranges)
        if used.n and (design.computed or singles(design, used)):
            few = used.take(slice(None, None, 1 + used.n // _TRACED_ROWS))
            part.rounding[:] = np.abs(inherited_errors(design, few, INPUT_ROUNDING)).max(axis=0)
        parts.append(part)
    return parts


def _ranges(values: Floats, places: Integers, count: int) -> Floats:
    ranges = _no_ranges(len(values), count)
    for low, high, column in zip(*ranges, values, strict=True):
        np.minimum.at(low, places, column)
        np.maximum.at(high, places, column)
    return ranges


def _no_ranges(inputs: int, count: int) -> Floats:
    return np.multiply.outer([np.inf, -np.inf], np.ones((inputs, count)))


def _one_by_one(
    data: ManyData,
    grouping: Grouping | None,
    estimator: Estimator,
    is_wanted: Mask,
    counts: Floats,
    refusals: dict[int, str],
) -> dict[int, LinearModel]:
    """Adds to `refusals` the code of each fit that /fit would refuse."""
    common, designs, _ = data
    wanted = is_wanted.reshape(-1, len(designs))
    groups, fitted = np.flatnonzero(wanted.any(axis=1)), {}
    if is_wanted.sum() > MOST_INLINE:
        require_worker()
    each: Iterable[Rows] = [common.rows] * len(groups)
    if grouping is not None and len(groups):
        each = rows_of_groups(common.rows, grouping, groups, list(common.kinds))
    for group, rows in zip(groups.tolist(), each, strict=True):
        for response in np.flatnonzero(wanted[group]).tolist():
            design, number = designs[response], group * len(designs) + response
            own = subset(rows, partial(has_values, design.response_inputs))
            alone = common._replace(design=design, rows=own)
            try:
                fitted[number] = compute(fit_model, alone, estimator)
            except Problem as problem:
                # An option is wrong for the whole request, unless it is too many lags for a group.
                if problem.code in _OF_THE_REQUEST and estimator.lags < counts[number]:
                    raise
                refusals[number] = problem.code
    return fitted


def _no_batch(design: Design) -> Batch:
    width = design.width
    return Batch(np.empty(0, np.intp), np.empty((width, width, 0)), np.empty((width, 0)), None)
