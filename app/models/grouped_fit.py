"""Fits every group and response: together where that is safe, and otherwise one by one."""

from collections.abc import Iterable
from functools import partial
from itertools import chain

import numpy as np

from ..arrays import Floats, Mask
from ..design.frame import Rows
from ..design.grouping import learn_grouping
from ..design.inputs import InputSummary
from ..design.reading import ModelData
from ..design.responses import ManyData
from ..design.subsets import has_values, rows_of_groups, subset
from ..errors import Problem
from ..limits import enforce_limit, require_worker
from ..numerics.batch_covariance import WIDEST_CR2
from ..numerics.batch_solution import (
    FitBatch,
    is_clear,
    loses_digits,
    needs_precise_gradient,
    solve_each,
    with_aliased_cleared,
)
from ..numerics.floating import compute
from ..tables.table import ColumnSpec
from .batch_passes import NEED_WHOLE_GROUPS, refined, with_robust
from .batch_reader import Reader, Survey, survey
from .estimators import Estimator
from .grouped import MOST_INLINE_FITS, Grouped
from .least_squares import summarise_data
from .model import Model

_OF_THE_REQUEST = ("bad_option", "over_limit")
_ROWS_PER_SINGLE = 5_000
"""A fit that is made alone costs about as much as a further pass over so many rows."""
_MOST_GATHERED_ROWS = 50_000
"""Clusters and lags need all of a fit's rows at once. A larger fit is made alone, in blocks."""
_WIDEST_BATCH = 200
"""A batch goes column by column. Past this, each fit is quicker alone."""


def fit_many(data: ManyData, estimator: Estimator) -> tuple[Grouped, dict[int, str]]:
    """The model, and the code of each fit that was refused."""
    common, designs, keyed = data
    estimator.check(common.design.terms)
    design, specification = common.design, common.specification
    by = specification.by or ()
    grouping = learn_grouping(by, keyed, specification.levels) if by else None
    reader = Reader(designs, grouping, [*by, *chain(*common.roles.clusters)])
    size = reader.size
    enforce_limit("max_fits", size, "Fits (groups times responses)")
    enforce_limit("max_generated_values", size * design.width**2, "Fits times columns squared")
    found = survey(reader, common.rows)
    batch, counts, ranges = _together(reader, common, found, estimator), found.counts, found.ranges
    is_short = (counts < max(len(design.names), 1)) & ~found.is_unsafe
    codes = np.where(counts[is_short], "too_few_rows", "no_rows").tolist()
    refusals = dict(zip(np.flatnonzero(is_short).tolist(), codes, strict=True))
    is_left = (batch.indices(size)[:-1] < 0) & ~is_short
    singles = _one_by_one(reader, common, estimator, is_left, counts, refusals)
    for number, single in singles.items():
        ranges[..., number] = single.data.inputs.ranges
    overall = np.array([ranges[0].min(axis=1), ranges[1].max(axis=1)])
    for ends in (ranges, overall):
        ends[np.isinf(ends)] = 0  # of a fit without rows
    summary = summarise_data(common, InputSummary(int(counts.sum()), overall, None, None))
    keys = {name: ColumnSpec(common.kinds[name]) for name in by}
    model = Grouped(
        design=design,
        data=summary,
        designs=designs,
        grouping=grouping,
        key_specs=keys,
        counts=counts,
        ranges=ranges,
        batch=batch,
        singles=singles,
    )
    return model, refusals


def _together(reader: Reader, data: ModelData, found: Survey, estimator: Estimator) -> FitBatch:
    """The fits that are sure to be as /fit would give them."""
    design, stack = reader.designs[0], found.stack
    if stack is None or not _suits_batch(data, estimator):
        width = design.width
        return FitBatch(np.empty(0, np.intp), np.empty((width, width, 0)), np.empty((width, 0)))
    solve = partial(solve_each, counts=found.counts, intercept=design.terms.intercept)
    factors = with_aliased_cleared(stack.r, stack.counts)
    fits = solve(FitBatch(stack.levels, factors, stack.centre))
    is_kept = is_clear(fits, found.rounding) & ~found.is_unsafe[stack.levels]
    if estimator.covariance in NEED_WHOLE_GROUPS:
        is_kept &= (estimator.lags < fits.n) & (fits.n <= _MOST_GATHERED_ROWS)
    if data.specification.roles.weights and fits.aliased[:, is_kept].any():
        # Uneven weights can make a column only seem aliased, so /fit judges it without them.
        plain = survey(reader, data.rows, is_weighted=False).stack
        assert plain is not None
        pivots = with_aliased_cleared(plain.r, plain.counts).diagonal().T[:-1]
        is_kept &= ~(fits.aliased & (pivots != 0)).any(axis=0)
    is_rough = loses_digits(fits)
    is_kept &= ~(is_rough & needs_precise_gradient(fits))
    if (is_rough & is_kept).sum() > MOST_INLINE_FITS + found.counts.sum() / _ROWS_PER_SINGLE:
        batch = refined(solve(fits.batch.where(is_kept)), reader, data.rows)
    else:
        batch = fits.batch.where(is_kept & ~is_rough)
    if estimator.covariance == "classical" or not len(batch.fit_numbers):
        return batch
    return with_robust(solve(batch), reader, data, estimator)


def _suits_batch(data: ModelData, estimator: Estimator) -> bool:
    design, clusters = data.design, data.roles.clusters
    if design.terms.group_names or len(clusters) > 1 or design.width > _WIDEST_BATCH:
        return False
    if not data.specification.by and estimator.covariance in NEED_WHOLE_GROUPS:
        return False
    is_narrow = design.terms.intercept and len(design.names) <= WIDEST_CR2
    return is_narrow or estimator.covariance != "cluster"


def _one_by_one(
    reader: Reader,
    common: ModelData,
    estimator: Estimator,
    is_wanted: Mask,
    counts: Floats,
    refusals: dict[int, str],
) -> dict[int, Model]:
    """Adds to `refusals` the code of each fit that /fit would refuse."""
    designs, grouping, _ = reader
    wanted = is_wanted.reshape(-1, len(designs))
    groups, fitted = np.flatnonzero(wanted.any(axis=1)), {}
    if is_wanted.sum() > MOST_INLINE_FITS:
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
                fitted[number] = compute(estimator.fit, alone)
            except Problem as problem:
                # An option is wrong for the whole request, unless it is too many lags for a group.
                if problem.code in _OF_THE_REQUEST and estimator.lags < counts[number]:
                    raise
                refusals[number] = problem.code
    return fitted
