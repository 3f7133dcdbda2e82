"""Many fits as they are reported: a table of the fits, and a long one of their coefficients."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats
from ..design.responses import ManyData
from ..errors import Notice, counted
from ..models.estimators import Estimator
from ..models.grouped import OK, Grouped, GroupedResults
from ..models.grouped_fit import fit_many
from ..numerics.distributions import Adjustment, Estimates, adjusted
from ..parallel import map_parts
from .estimates import estimate_table

FIGURES = ("estimate", "std_error", "statistic", "df", "p_value", "conf_low", "conf_high")
STATISTICS = ("df_residual", "sigma", "r_squared")


class ManyFits(NamedTuple):
    model: Grouped
    statuses: list[str]
    statistics: Floats
    """By each of `STATISTICS`, and fit."""
    figures: dict[str, Floats]
    """Each by fit and term."""
    notices: list[Notice]

    def fit_table(self) -> dict[str, Any]:
        """Without the keys."""
        model = self.model
        responses = model.responses * (len(self.statuses) // len(model.responses))
        table: dict[str, Any] = {"response": responses, "status": self.statuses}
        table["n"] = _whole(model.counts)
        table |= dict(zip(STATISTICS, self.statistics, strict=True))
        return table | {"df_residual": _whole(table["df_residual"])}

    def keys(self) -> dict[str, list[str]]:
        """For each column of `by`, each fit's level."""
        grouping, count = self.model.grouping, len(self.model.designs)
        keys = {} if grouping is None else grouping.keys()
        return {name: repeated(levels, count) for name, levels in keys.items()}

    def coefficient_table(self) -> dict[str, Any]:
        names, count = list(self.model.design.names), len(self.statuses)
        table = {"fit": np.arange(count).repeat(len(names)), "term": names * count}
        return table | {name: figures.ravel() for name, figures in self.figures.items()}

    def long_table(self) -> dict[str, Any]:
        """A row for each coefficient, beside its fit's. A key whose name is taken gets a _."""
        size = len(self.model.design.names)
        fits = {name: repeated(column, size) for name, column in self.fit_table().items()}
        table = {"response": fits.pop("response"), **self.coefficient_table(), **fits}
        del table["fit"]
        keys: dict[str, Any] = {}
        for name, levels in self.keys().items():
            while name in table or name in keys:
                name += "_"
            keys[name] = repeated(levels, size)
        return keys | table


def many_fits(data: ManyData, estimator: Estimator, level: float, adjust: Adjustment) -> ManyFits:
    model, refusals = fit_many(data, estimator)
    results = model.results(refusals)
    statuses, table = results.statuses, _coefficient_figures(results, level)
    statistics = np.array([results.df_residual, results.sigma, results.r_squared])
    if adjust != "none":
        table["adjusted_p_value"] = found = np.empty_like(table["p_value"])
        for term, family in enumerate(table["p_value"].T):
            found[:, term] = adjusted(family, adjust)
    notices = data.common.notices + _omissions(data) + _degenerate(statuses)
    return ManyFits(model, statuses, statistics, table, notices)


def repeated(column: Any, count: int) -> Any:
    """Each entry of a list or an array so many times in turn."""
    if isinstance(column, np.ndarray):
        return column.repeat(count)
    return column if count == 1 else np.array(column, object).repeat(count).tolist()


def _whole(counts: Floats) -> Any:
    """So that they are written without a decimal point."""
    whole, is_null = counts.astype(np.int64), np.isnan(counts)
    return np.where(is_null, np.array(None), whole).tolist() if is_null.any() else whole


def _coefficient_figures(results: GroupedResults, level: float) -> dict[str, Floats]:
    """Each of `FIGURES`, as (n_fits, p)."""
    figures = {name: np.empty_like(results.estimate) for name in FIGURES}

    def fill_column(column: int) -> None:
        errors, df = results.std_error[:, column], results.df[:, column]
        estimates = Estimates(results.estimate[:, column], errors, df)
        tested = Estimates(estimates.value, np.where(results.is_testable, errors, np.nan), df)
        for name, values in estimate_table(estimates, level, tested=tested)._asdict().items():
            figures[name][:, column] = values

    map_parts(fill_column, range(results.estimate.shape[1]), len(FIGURES) * results.estimate.size)
    return figures


def _omissions(data: ManyData) -> list[Notice]:
    notices = data.common.rows.omissions.warnings()
    for place, notice in enumerate(notices):
        if notice.code == "rows_dropped" and len(data.designs) > 1:
            more = "A row that lacks one response still counts in the fits of the others."
            notices[place] = Notice(notice.code, f"{notice.message} {more}")
    return notices


def _degenerate(statuses: list[str]) -> list[Notice]:
    counts = Counter(statuses)
    if not (count := len(statuses) - counts.pop(OK, 0)):
        return []
    reasons = ", ".join(f"{code} ({each:,})" for code, each in counts.most_common())
    message = f"/fit would refuse or warn of {count:,} of the {counted(len(statuses), 'fit')}:"
    return [Notice("some_fits_degenerate", f"{message} {reasons}. See each fit's `status`.")]
