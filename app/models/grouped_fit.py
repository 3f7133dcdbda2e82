"""Fits every group and response: together where that is safe, and otherwise one by one.

A first pass gives each fit a triangle, and the batch solver solves them all. A fit stays in the
batch only if it is sure to be what `/fit` would give. Each of the others is a single, which is made
by the code of `/fit`. `batch_reader.py` says how the fits are numbered.
"""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain

import numpy as np

from ..arrays import Floats, Mask
from ..design.centring import NO_CENTRING, centred_by_group, design_of_fit, learn_centring
from ..design.design import Design
from ..design.frame import Rows, has_values, subset
from ..design.grouping import learn_grouping, rows_of_groups
from ..design.inputs import InputSummary
from ..design.reading import ModelData
from ..design.responses import ManyData
from ..design.sums import inputs_without_columns
from ..errors import Problem
from ..formula.syntax import label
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
from .batch_passes import NEED_COMPLETE_GROUPS, refined, with_robust_covariance
from .batch_reader import BatchReader, FirstPass, first_pass
from .estimators import Estimator
from .grouped import MOST_INLINE_FITS, Grouped
from .least_squares import summarise_data
from .model import Model

_REQUEST_FAULTS = ("bad_option", "over_limit")
"""These refusals are faults of the whole request, and not of one group's rows."""
_SINGLES_PER_PASS, _ROWS_PER_SINGLE = 8, 5_000
"""A further pass costs about as much as 8 fits that are made alone, and one per 5,000 rows."""
_MOST_GATHERED_ROWS = 50_000
"""Clusters and lags need all of a fit's rows at once. A larger fit is made alone, in blocks."""
_WIDEST_BATCH = 200
"""A batch goes column by column. Past this width, each fit is quicker alone."""


def fit_many(data: ManyData, estimator: Estimator) -> tuple[Grouped, dict[int, str]]:
    """The fits, and by its number the code of each one that was refused."""
    common = data.common
    design, specification = common.design, common.specification
    estimator.check(design.terms)
    by = specification.by or ()
    grouping = learn_grouping(by, data.keyed, specification.levels) if by else None
    n_fits = len(data.designs) * (1 if grouping is None else grouping.size)
    enforce_limit("max_fits", n_fits, "Fits (groups times responses)")
    enforce_limit("max_generated_values", n_fits * design.width**2, "Fits times columns squared")
    centring = learn_centring(data.designs, grouping, common.rows)
    responses = range(len(data.designs))
    by_group_and_response = centring.reshape(-1, n_fits // len(responses), len(responses))
    reader = BatchReader(
        designs=[centred_by_group(data.designs, centring, grouping, index) for index in responses],
        grouping=grouping,
        keys=[*by, *chain(*common.roles.clusters)],
        shares_predictors=not np.ptp(by_group_and_response, axis=-1).any(),
    )

    reduced = first_pass(reader, common.rows)
    counts, ranges = reduced.counts, reduced.ranges
    batch = _fit_batch(reader, common, reduced, estimator)
    is_short = (counts < max(len(design.names), 1)) & ~reduced.has_unsafe_row
    short_codes = np.where(counts[is_short] > 0, "too_few_rows", "no_rows").tolist()
    refusals = dict(zip(np.flatnonzero(is_short).tolist(), short_codes, strict=True))
    is_single = ~is_short
    is_single[batch.fit_numbers] = False
    design_of = partial(design_of_fit, data.designs, centring)
    singles, single_refusals = _fit_singles(reader, design_of, common, estimator, is_single, counts)
    refusals |= single_refusals

    input_means = np.zeros(reduced.input_totals.shape)
    input_means[:, batch.fit_numbers] = reduced.input_totals[:, batch.fit_numbers]
    input_means[:, batch.fit_numbers] /= batch.r[0, 0] ** 2  # the total weight
    names = list(map(label, inputs_without_columns(design)))
    for fit_number, single in singles.items():  # A single's own figures include its unsafe rows.
        ranges[..., fit_number] = single.data.inputs.ranges
        own_means = single.row_sums().input_means
        input_means[:, fit_number] = [own_means[name].item() for name in names]
    overall_ranges = np.array([ranges[0].min(axis=1), ranges[1].max(axis=1)])
    overall_ranges[np.isinf(overall_ranges)] = 0  # no fit has rows
    # A refused fit may have had a single row, which its figures would give away.
    ranges[..., list(refusals)], centring[..., list(refusals)] = 0, NO_CENTRING
    inputs = InputSummary(n=int(counts.sum()), ranges=overall_ranges, means=None, counts=None)
    fits = Grouped(
        design=design,
        data=summarise_data(common, inputs),
        designs=data.designs,
        centring=centring,
        grouping=grouping,
        key_specs={name: ColumnSpec(common.kinds[name]) for name in by},
        counts=counts,
        ranges=ranges,
        input_means=input_means,
        batch=batch,
        singles=singles,
    )
    return fits, refusals


def _fit_batch(
    reader: BatchReader, data: ModelData, reduced: FirstPass, estimator: Estimator
) -> FitBatch:
    """The batch of the fits that are sure to be as `/fit` would give them."""
    design, stack = data.design, reduced.stack
    if stack is None or not _suits_batch(data, estimator):
        width = design.width
        return FitBatch(np.empty(0, np.intp), np.empty((width, width, 0)), np.empty((width, 0)))
    solve = partial(solve_each, counts=reduced.counts, intercept=design.terms.intercept)
    r = with_aliased_cleared(stack.r, stack.counts)
    fits = solve(FitBatch(stack.levels, r, stack.centre))

    stays = is_clear(fits, reduced.value_rounding) & ~reduced.has_unsafe_row[stack.levels]
    stays &= np.isfinite(reduced.input_totals[:, stack.levels]).all(axis=0)
    if estimator.covariance in NEED_COMPLETE_GROUPS:
        stays &= (estimator.lags < fits.n) & (fits.n <= _MOST_GATHERED_ROWS)
    if data.specification.roles.weights and fits.aliased[:, stays].any():
        # Uneven weights can make a column only seem aliased, so `/fit` judges it without them.
        unweighted = first_pass(reader, data.rows, is_weighted=False).stack
        assert unweighted is not None
        pivots = with_aliased_cleared(unweighted.r, unweighted.counts).diagonal().T[:-1]
        stays &= ~(fits.aliased & (pivots != 0)).any(axis=0)

    # The fits that lose digits are refined together, unless making each alone is quicker.
    needs_refining = loses_digits(fits)
    stays &= ~(needs_refining & needs_precise_gradient(fits))
    pass_cost_in_singles = _SINGLES_PER_PASS + reduced.counts.sum() / _ROWS_PER_SINGLE
    if (needs_refining & stays).sum() > pass_cost_in_singles:
        batch = refined(solve(fits.batch.where(stays)), reader, data.rows)
    else:
        batch = fits.batch.where(stays & ~needs_refining)
    if estimator.covariance == "classical" or not len(batch.fit_numbers):
        return batch
    return with_robust_covariance(solve(batch), reader, data, estimator)


def _suits_batch(data: ModelData, estimator: Estimator) -> bool:
    """Whether the batch solver handles this kind of model and covariance at all."""
    design, clusters = data.design, data.roles.clusters
    if design.terms.n_instrumented:
        return False
    if design.terms.group_names or len(clusters) > 1 or design.width > _WIDEST_BATCH:
        return False
    if not data.specification.by and estimator.covariance in NEED_COMPLETE_GROUPS:
        return False
    suits_cr2 = design.terms.intercept and len(design.names) <= WIDEST_CR2
    return suits_cr2 or estimator.covariance != "cluster"


def _fit_singles(
    reader: BatchReader,
    design_of: Callable[[int], Design],
    common: ModelData,
    estimator: Estimator,
    is_single: Mask,
    counts: Floats,
) -> tuple[dict[int, Model], dict[int, str]]:
    """By their numbers: the fits that are made alone, and the codes of those that are refused."""
    if is_single.sum() > MOST_INLINE_FITS:
        require_worker()
    n_responses = len(reader.designs)
    by_group_and_response = is_single.reshape(-1, n_responses)
    groups = np.flatnonzero(by_group_and_response.any(axis=1))
    rows_by_group: Iterable[Rows] = [common.rows] * len(groups)
    if reader.grouping is not None and len(groups):
        rows_by_group = rows_of_groups(common.rows, reader.grouping, groups, list(common.kinds))
    singles, refusals = {}, {}
    for group, rows in zip(groups.tolist(), rows_by_group, strict=True):
        for response in np.flatnonzero(by_group_and_response[group]).tolist():
            fit_number = group * n_responses + response
            design = design_of(fit_number)
            complete_rows = subset(rows, partial(has_values, design.response_inputs))
            data = common._replace(design=design, rows=complete_rows)
            try:
                singles[fit_number] = compute(estimator.fit, data)
            except Problem as problem:
                # A bad option refuses the request, unless it is only too many lags for this fit.
                if problem.code in _REQUEST_FAULTS and estimator.lags < counts[fit_number]:
                    raise
                refusals[fit_number] = problem.code
    return singles, refusals
