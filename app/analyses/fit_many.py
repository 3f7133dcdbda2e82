"""Many fits as they are reported: a table of the fits, and a long one of their coefficients."""

from collections import Counter
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from ..arrays import Floats
from ..design.responses import ManyData
from ..errors import Notice, counted
from ..models.estimators import Estimator
from ..models.grouped import OK, Grouped, GroupedResults
from ..models.grouped_fit import fit_many
from ..numerics.distributions import Adjustment, Estimates, adjusted
from ..parallel import map_parts
from .estimates import EstimateTable, estimate_table
from .options import Level, Options

Columns = dict[str, Any]
"""A table, as a list or an array for each column's name."""


class FitManyOptions(Options):
    level: Level = 0.95
    adjust: Adjustment = "none"
    """Adds `adjusted_p_value`, taking each term across all the fits as one family."""
    include: Annotated[list[Literal["level_means"]], Field(fail_fast=True)] | None = None
    """As in `/fit`, `level_means` gives a mixed model's predictions exact errors."""


class ManyFits(NamedTuple):
    """The fits are in the order of their groups, and within a group of their responses."""

    model: Grouped
    results: GroupedResults
    figures: dict[str, Floats]
    """The columns of an `EstimateTable` and any adjusted p-values, each as `(n_fits, p)`."""
    notices: list[Notice]

    def keys(self) -> dict[str, list[str]]:
        """For each column of `by`, each fit's level."""
        grouping, n_responses = self.model.grouping, len(self.model.responses)
        keys = {} if grouping is None else grouping.keys()
        return {name: _repeat_each(levels, n_responses) for name, levels in keys.items()}

    def fit_table(self) -> Columns:
        """A row for each fit, without its keys."""
        responses, results = self.model.responses, self.results
        return {
            "response": responses * (len(results.statuses) // len(responses)),
            "status": results.statuses,
            "n": _as_integers(self.model.counts),
            "df_residual": _as_integers(results.df_residual),
            "sigma": results.sigma,
            "r_squared": results.r_squared,
        }

    def coefficient_table(self) -> Columns:
        """A row for each fit and design column."""
        names, n_fits = list(self.model.design.names), len(self.results.statuses)
        table = {"fit": np.arange(n_fits).repeat(len(names)), "term": names * n_fits}
        return table | {name: figures.ravel() for name, figures in self.figures.items()}

    def long_table(self) -> Columns:
        """A row for each coefficient, with its fit's keys and statistics beside it."""
        p = len(self.model.design.names)
        fits = {name: _repeat_each(column, p) for name, column in self.fit_table().items()}
        table = {"response": fits.pop("response"), **self.coefficient_table(), **fits}
        del table["fit"]
        keys: Columns = {}
        for name, levels in self.keys().items():
            while name in table or name in keys:  # A column of `by` may be called `term` or `n`.
                name += "_"
            keys[name] = _repeat_each(levels, p)
        return keys | table


def many_fits(data: ManyData, estimator: Estimator, options: FitManyOptions) -> ManyFits:
    model, refusals = fit_many(data, estimator._replace(keeps_level_means=bool(options.include)))
    results = model.results(refusals)
    figures = _coefficient_figures(results, options.level)
    if options.adjust != "none":  # A design column's tests in all the fits are one family.
        families = [adjusted(p_values, options.adjust) for p_values in figures["p_value"].T]
        figures["adjusted_p_value"] = np.column_stack(families)
    notices = data.common.notices + _omission_notices(data) + _status_notices(results.statuses)
    return ManyFits(model=model, results=results, figures=figures, notices=notices)


def _coefficient_figures(results: GroupedResults, level: float) -> dict[str, Floats]:
    """Each column of an `EstimateTable`, as `(n_fits, p)`."""
    figures = {name: np.empty_like(results.estimate) for name in EstimateTable._fields}

    def fill_column(column: int) -> None:
        errors, df = results.std_error[:, column], results.df[:, column]
        estimates = Estimates(results.estimate[:, column], errors, df)
        tested = Estimates(estimates.value, np.where(results.is_testable, errors, np.nan), df)
        for name, values in estimate_table(estimates, level, tested=tested)._asdict().items():
            figures[name][:, column] = values

    map_parts(fill_column, range(results.estimate.shape[1]), len(figures) * results.estimate.size)
    return figures


def _omission_notices(data: ManyData) -> list[Notice]:
    notices = data.common.rows.omissions.warnings()
    for index, notice in enumerate(notices):
        if notice.code == "rows_dropped" and len(data.designs) > 1:
            addition = "A row that lacks one response still counts in the fits of the others."
            notices[index] = Notice(notice.code, f"{notice.message} {addition}")
    return notices


def _status_notices(statuses: list[str]) -> list[Notice]:
    faults = Counter(statuses)
    del faults[OK]
    if not faults:
        return []
    reasons = ", ".join(f"{code} ({count:,})" for code, count in faults.most_common())
    message = (
        f"/fit would refuse or warn of {faults.total():,} of the {counted(len(statuses), 'fit')}:"
        f" {reasons}. See each fit's `status`."
    )
    return [Notice("some_fits_degenerate", message)]


def _repeat_each(column: Any, times: int) -> Any:
    """A list or an array with each entry repeated in place, as `a, a, b, b`."""
    if isinstance(column, np.ndarray):
        return column.repeat(times)
    return column if times == 1 else np.array(column, object).repeat(times).tolist()


def _as_integers(counts: Floats) -> Any:
    """Counts that are written without a decimal point: a list if any is null, or else an array."""
    integers, is_null = counts.astype(np.int64), np.isnan(counts)
    return np.where(is_null, np.array(None), integers).tolist() if is_null.any() else integers
