"""Many fits of one design: one for each group of rows and each response.

Fit number `group * n_responses + response` is that of a group and a response. Most fits are solved
together as a batch, which is far quicker and gives the same answers. Each of the others is an
ordinary `Model`, or else was refused.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np

from ..arrays import Floats, Integers, Mask
from ..design.centring import centred, centred_by_group, group_codes
from ..design.design import Design
from ..design.frame import ModelFrame
from ..design.grouping import Grouping
from ..design.inputs import input_values
from ..design.sums import RowSums, inputs_without_columns, moment_roots
from ..errors import Notice, OutOfRange, Problem, listing, unknown_name
from ..formula.syntax import label
from ..limits import require_worker
from ..numerics.batch_covariance import contrast_df
from ..numerics.batch_solution import BatchSolution, FitBatch, solve_each
from ..numerics.distributions import Estimates
from ..numerics.floating import compute
from ..parallel import map_parts
from ..tables.table import ColumnSpec
from .inference import FEW_CLUSTERS
from .model import Model, Predicted, Predictor, random_group_inputs
from .parts import Remark

OK = "ok"
"""The status of a fit that /fit would give with no warning."""
MOST_INLINE_FITS = 8
"""More fits than this, taken one at a time, are no longer a small request."""

_UNKNOWN_GROUP = Remark("unknown_group", "gave nulls: the group was not fitted.")
_REFUSED = Remark("not_estimable", "gave nulls: the group's fit was refused.")
_NOT_ESTIMABLE = Remark("not_estimable", "gave nulls: the group's fit could not estimate a column.")
_ONE_SIGMA = Remark(
    "constant_variance_assumed",
    "got a prediction interval from one sigma for the whole group. A robust covariance allows for"
    " uneven noise only in the interval for the mean.",
)


class GroupedResults(NamedTuple):
    """What /fit would report of each fit. The figures of a fit that was refused are NaN."""

    statuses: list[str]
    """For each fit: `OK`, or the code of the refusal or the first warning that /fit would give."""
    df_residual: Floats
    """(n_fits,), as are the next three."""
    sigma: Floats
    r_squared: Floats
    is_testable: Mask
    """False for a perfect fit, whose standard errors are only rounding."""
    estimate: Floats
    """(n_fits, p), as are the next two."""
    std_error: Floats
    df: Floats


@dataclass(eq=False)
class Grouped(Predictor):
    """Its `design` is that of the response that it predicts, which `for_response` chooses."""

    designs: Sequence[Design]
    """One for each response, with what center() and scale() learned from all the rows."""
    centring: Floats
    """What those learned from each fit's rows, as in `design/centring.py`. Empty in format 2."""
    grouping: Grouping | None
    """None if all the rows are one group."""
    key_specs: Mapping[str, ColumnSpec]
    """How to read the columns that name a row's group."""
    counts: Floats
    """(n_fits,): the rows of each fit."""
    ranges: Floats
    """(2, n_ranged_inputs, n_fits): the least and greatest value of each input in each fit."""
    input_means: Floats
    """(k, n_fits): the weighted means of the k `inputs_without_columns`. Empty in format 2."""
    batch: FitBatch
    singles: Mapping[int, Model]
    """The fits that were made alone, by number."""
    response_index: int = 0

    def __post_init__(self) -> None:
        self.design = centred_by_group(
            self.designs, self.centring, self.grouping, self.response_index
        )

    @property
    def kind(self) -> str:
        return "many"

    @property
    def single_fit(self) -> None:
        return None

    @property
    def is_bayesian(self) -> bool:
        return False

    def for_response(self, response: str | None) -> Self:
        if response is None:
            if len(self.designs) == 1:
                return self
            detail = f"The model has several responses: {listing(self.responses)}."
            raise Problem("response_needed", f"{detail} Choose one with `response`.")
        for index, design in enumerate(self.designs):
            if design.has_response(response):
                return replace(self, response_index=index)
        raise unknown_name("response", response, self.responses)

    @property
    def input_specs(self) -> dict[str, ColumnSpec]:
        groups = dict.fromkeys(self.design.terms.group_names, ColumnSpec("category"))
        predictors = self.design.input_specs
        # The predictors come before the groups, and a column that is both is read as a predictor.
        return {**self.key_specs, **predictors, **groups, **predictors}

    @property
    def optional_inputs(self) -> list[str]:
        return [name for name in random_group_inputs(self.design) if name not in self.key_specs]

    @property
    def groupings(self) -> list[Grouping]:
        return [] if self.grouping is None else [self.grouping]

    @property
    def has_intervals(self) -> bool:
        return True

    @property
    def row_width(self) -> int:
        width, quartics = self.design.width, self.batch.quartics
        if self.batch.covariance_roots is None:
            return width
        return width**2 + (0 if quartics is None else len(quartics))

    def warnings(self, has_null_error: bool = False) -> list[Notice]:
        message = "Some intervals are null, because their groups' fits cannot give them."
        return [Notice("some_fits_degenerate", message)] if has_null_error else []

    @cached_property
    def solved_batch(self) -> BatchSolution:
        return solve_each(self.batch, self.counts, self.design.terms.intercept)

    # Questions to every fit.

    @property
    def n_fits(self) -> int:
        return len(self.counts)

    @property
    def response_designs(self) -> Sequence[Design]:
        return self.designs

    def fit_columns(self, entries_per_fit: int) -> dict[str, Any]:
        keys: list[dict[str, str]] = [{}]
        if self.grouping is not None:
            columns = self.grouping.keys()
            rows = zip(*columns.values(), strict=True)
            keys = [dict(zip(columns, levels, strict=True)) for levels in rows]
        responses = [response for response in self.responses for _ in range(entries_per_fit)]
        return {"key": [key for key in keys for _ in responses], "response": responses * len(keys)}

    def design_by_fit(self, response: int) -> Design:
        return centred(self.designs[response], self.centring, attrgetter("positions"))

    def row_sums(self) -> RowSums:
        design, batch = self.design_by_fit(0), self.batch
        roots = np.full((self.n_fits, design.width - 1, design.width - 1), np.nan)
        roots[batch.fit_numbers] = moment_roots(batch.r.transpose(2, 0, 1), batch.centres.T)
        for number, single in self._each_single():
            roots[number] = single.row_sums().roots[0]
        names = map(label, inputs_without_columns(design))
        return RowSums(
            design=design,
            roots=roots,
            input_means=dict(zip(names, self.input_means, strict=False)),
            inputs=self.data.inputs,
            is_weighted=self.data.weighted,
        )

    def estimate(self, contrasts: Floats) -> Estimates:
        """A fit that was refused, or that cannot answer, gives NaN."""
        rows_by_fit = np.arange(len(contrasts)).reshape(self.n_fits, -1)
        estimates = _null_estimates(len(contrasts))
        is_testable = np.zeros(len(contrasts), bool)

        fits, rows = self.solved_batch, rows_by_fit[self.batch.fit_numbers].ravel()
        if len(rows):
            indices = np.arange(len(self.batch.fit_numbers)).repeat(rows_by_fit.shape[1])
            _fill(estimates, rows, self._estimate_batch(contrasts[rows], indices))
            is_testable[rows] = fits.residual_norm[indices] > 0
        for number, single in self._each_single():
            rows = rows_by_fit[number]
            with suppress(OutOfRange):
                single_estimates = compute(single.estimate, contrasts[rows])
                _fill(estimates, rows, single_estimates)
                is_testable[rows] = single_estimates.is_testable
        df = np.where(np.isnan(estimates.value), np.nan, estimates.df)
        return Estimates(estimates.value, estimates.std_error, df, is_testable)

    @property
    def why_not_estimable(self) -> str:
        return "some fits were refused, or lack the rows that are needed"

    def _each_single(self) -> Iterable[tuple[int, Model]]:
        if len(self.singles) > MOST_INLINE_FITS:
            require_worker()
        return self.singles.items()

    def _estimate_batch(self, contrasts: Floats, indices: Integers) -> Estimates:
        """Each contrast, or new row, by the fit at its index in the batch."""
        fits = self.solved_batch
        whitened = fits.whiten(contrasts, indices)
        errors, is_estimable = fits.standard_errors(whitened[:-1], indices)
        values = np.where(is_estimable, 0.0 - whitened[-1], np.nan)
        return Estimates(values, errors, contrast_df(fits, whitened[:-1], indices, errors))

    # Predictions.

    def predict(self, block: Floats, frame: ModelFrame) -> Predicted:
        """Sends each new row to the fit of its group."""
        groups = group_codes(self.grouping, frame)
        fit_numbers = np.where(groups < 0, -1, groups * len(self.designs) + self.response_index)

        mean, observation = _null_estimates(frame.n), _null_estimates(frame.n)
        noise_sd = np.full(frame.n, np.nan)
        has_fit = np.zeros(frame.n, bool)
        remarks = Counter[Remark]()
        for rows, predicted in self._predict_by_fit(block, frame, fit_numbers):
            _fill(mean, rows, predicted.mean)
            _fill(observation, rows, predicted.observation)
            noise_sd[rows] = predicted.noise_sd
            has_fit[rows] = True
            remarks.update(predicted.remarks)
        remarks[_UNKNOWN_GROUP] = int((groups < 0).sum())
        remarks[_REFUSED] = int((~has_fit & (groups >= 0)).sum())

        inputs = input_values(self.design, block, frame)
        low, high = self.ranges[..., fit_numbers]
        is_outside = ((inputs < low) | (inputs > high)).any(axis=0)
        return Predicted(
            mean=mean,
            observation=observation,
            noise_sd=noise_sd,
            remarks=remarks,
            is_extrapolated=np.where(has_fit, is_outside, np.nan),
        )

    def _predict_by_fit(
        self, block: Floats, frame: ModelFrame, fit_numbers: Integers
    ) -> Iterator[tuple[Integers, Predicted]]:
        """Some rows and their predictions: all those of the batch, and then each single fit's."""
        batch_indices = self.batch.indices(self.n_fits)[fit_numbers]
        rows = np.flatnonzero(batch_indices >= 0)
        if len(rows):
            yield rows, self._predict_batch(block[rows], frame.take(rows), batch_indices[rows])
        others = np.flatnonzero((batch_indices < 0) & (fit_numbers >= 0))
        others = others[fit_numbers[others].argsort(kind="stable")]
        numbers, starts = np.unique(fit_numbers[others], return_index=True)
        for number, rows in zip(numbers.tolist(), np.split(others, starts)[1:], strict=True):
            if number in self.singles:
                yield rows, self.singles[number].predict(block[rows], frame.take(rows))

    def _predict_batch(self, block: Floats, frame: ModelFrame, indices: Integers) -> Predicted:
        """Each row by the fit at its index in the batch."""
        mean = self._estimate_batch(block, indices)
        noise_sd = self.solved_batch.sigma[indices] / np.sqrt(self.new_precision(frame))
        observation = mean.plus_noise(noise_sd)
        remarks = {_NOT_ESTIMABLE: int(np.isnan(mean.value).sum())}
        if self.batch.covariance_roots is not None:
            remarks[_ONE_SIGMA] = int((observation.std_error > 0).sum())
        return Predicted(mean=mean, observation=observation, noise_sd=noise_sd, remarks=remarks)

    # The fits' own results.

    def results(self, refusals: Mapping[int, str]) -> GroupedResults:
        """`refusals` has the code of each fit that was refused, which a string does not keep."""
        n_fits, p = self.n_fits, len(self.design.names)
        results = GroupedResults(
            statuses=self._batch_statuses(),
            df_residual=np.full(n_fits, np.nan),
            sigma=np.full(n_fits, np.nan),
            r_squared=np.full(n_fits, np.nan),
            is_testable=np.zeros(n_fits, bool),
            estimate=np.full((n_fits, p), np.nan),
            std_error=np.full((n_fits, p), np.nan),
            df=np.full((n_fits, p), np.nan),
        )
        self._fill_batch_results(results)
        for number, model in self.singles.items():
            try:
                compute(_fill_single_results, results, number, model)
            except Problem as problem:
                results.statuses[number] = problem.code
        for number, code in refusals.items():
            results.statuses[number] = code
        return results

    def _batch_statuses(self) -> list[str]:
        """The status of each fit in the batch, and `OK` for the others."""
        fits, batch = self.solved_batch, self.batch
        statuses = np.full(self.n_fits, OK, object)
        # These go from /fit's last warning to its first, so that the first is the one that stays.
        if batch.n_clusters is not None and batch.quartics is None:  # CR1
            statuses[batch.fit_numbers[batch.n_clusters < FEW_CLUSTERS]] = "few_clusters"
        statuses[batch.fit_numbers[fits.residual_norm == 0]] = "constant_response"
        statuses[batch.fit_numbers[fits.df == 0]] = "no_residual_df"
        statuses[batch.fit_numbers[fits.aliased.any(axis=0)]] = "aliased"
        return list(statuses)

    def _fill_batch_results(self, results: GroupedResults) -> None:
        fits, numbers = self.solved_batch, self.batch.fit_numbers
        results.df_residual[numbers] = fits.df
        results.sigma[numbers] = fits.sigma
        results.r_squared[numbers] = fits.r_squared
        results.is_testable[numbers] = fits.residual_norm > 0
        loadings = fits.loadings

        def fill_column(column: int) -> None:
            whitened, estimates = loadings[column, :-1], 0.0 - loadings[column, -1]
            errors, _ = fits.standard_errors(whitened, slice(None))
            df = contrast_df(fits, whitened, slice(None), errors)
            is_aliased = fits.aliased[column]
            results.estimate[numbers, column] = np.where(is_aliased, np.nan, estimates)
            results.std_error[numbers, column] = np.where(is_aliased, np.nan, errors)
            results.df[numbers, column] = np.where(is_aliased, np.nan, df)

        map_parts(fill_column, range(fits.n_columns), loadings.size)


def _fill_single_results(results: GroupedResults, number: int, model: Model) -> None:
    estimates, summary = model.estimate_coefficients(), model.summary()
    has_null_f = summary.f_df is not None and np.isnan(summary.f_statistic or 0)
    notices = model.fitting_warnings() + model.warnings(estimates.lacks_error() or bool(has_null_f))
    results.statuses[number] = notices[0].code if notices else OK
    results.df_residual[number] = summary.df_residual
    results.sigma[number] = summary.sigma
    results.r_squared[number] = summary.r_squared
    results.is_testable[number] = estimates.is_testable
    results.estimate[number] = model.coefficients
    results.std_error[number] = estimates.std_error
    results.df[number] = np.where(np.isnan(model.coefficients), np.nan, estimates.df)


def _null_estimates(count: int) -> Estimates:
    return Estimates(np.full(count, np.nan), np.full(count, np.nan), np.full(count, np.nan))


def _fill(target: Estimates, rows: Integers, source: Estimates) -> None:
    assert isinstance(target.df, np.ndarray)
    target.value[rows] = source.value
    target.std_error[rows] = source.std_error
    target.df[rows] = source.df
