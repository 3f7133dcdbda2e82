"""Many fits as they are reported: a table of the fits, and a long one of their coefficients."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats
from ..design.responses import ManyData
from ..errors import Notice, Problem, counted
from ..models.estimation import Estimator
from ..models.many.fitting import fit_many
from ..models.many.model import ManyModel
from ..models.notices import FEW_CLUSTERS
from ..numerics.distributions import Adjustment, Estimates, adjusted
from ..numerics.floating import compute
from ..numerics.sandwiches import contrast_df
from ..parallel import map_parts
from .fit import ReportOptions, report

FIGURES = ("estimate", "std_error", "statistic", "df", "p_value", "conf_low", "conf_high")
STATISTICS = ("df_residual", "sigma", "r_squared")

OK = "ok"


class ManyFits(NamedTuple):
    model: ManyModel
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
    count = len(model.counts)
    statuses, statistics = _batch_statuses(model), np.full((len(STATISTICS), count), np.nan)
    figures = np.full((len(FIGURES), count, len(model.design.names)), np.nan)
    _add_batch(model, level, statistics, figures)
    for number, single in model.singles.items():
        try:
            fit = compute(report, single, ReportOptions(level), [])
        except Problem as problem:
            refusals[number] = problem.code
            continue
        statuses[number] = fit.notices[0].code if fit.notices else OK
        statistics[:, number] = [getattr(fit.summary, name) for name in STATISTICS]
        figures[:, number] = [[getattr(row, name) for row in fit.coefficients] for name in FIGURES]
    for number, code in refusals.items():
        statuses[number] = code
    table = dict(zip(FIGURES, figures, strict=True))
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


def _batch_statuses(model: ManyModel) -> list[str]:
    """The first warning that /fit would give. A fit outside the batch is `OK` so far."""
    fits, statuses = model.fits, np.full(len(model.counts), OK, object)
    clusters = model.batch.clusters if model.batch.quartics is None else None
    faults = {
        "few_clusters": np.zeros(len(fits.n), bool)
        if clusters is None
        else clusters < FEW_CLUSTERS,
        "constant_response": fits.residual_norm == 0,
        "no_residual_df": fits.df == 0,
        "aliased": fits.aliased.any(axis=0),
    }
    for code, has_fault in faults.items():
        statuses[model.batch.numbers[has_fault]] = code
    return list(statuses)


def _add_batch(model: ManyModel, level: float, statistics: Floats, figures: Floats) -> None:
    fits, numbers = model.fits, model.batch.numbers
    statistics[:, numbers] = fits.df, fits.sigma, fits.r_squared
    each_loadings, is_testable = fits.loadings, fits.residual_norm > 0

    def add_term(term: int) -> None:
        loadings = each_loadings[term]
        errors, _ = fits.errors(loadings[:-1], slice(None))
        df = contrast_df(fits, loadings[:-1], slice(None), errors)
        found = Estimates(0.0 - loadings[-1], errors, df)
        statistic, p_value = np.where(is_testable, found.test(), np.nan)
        ends = found.interval(level)
        figures[:, numbers, term] = found.value, errors, statistic, df, p_value, *ends
        figures[:, numbers[fits.aliased[term]], term] = np.nan

    map_parts(add_term, range(fits.n_columns), figures.size)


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
