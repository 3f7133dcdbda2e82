"""A model's mean, or its slope, at chosen values of the predictors, and the differences.

The chosen values make a grid, each cell of the grid is one contrast, and each comparison is the
difference of two cells' contrasts. If the model holds many fits, everything comes fit by fit.
"""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from ..arrays import Floats, Mask
from ..design.averages import observed_contrasts
from ..design.design import Design
from ..design.generators import DateSteps, Steps
from ..design.grid import Average, ReferenceGrid, Value, check_continuous, make_grid
from ..design.inversion import OriginalScale, ResponseScale, is_transformed, log_base
from ..errors import Notice, OutOfRange, Problem, counted, listing, quoted
from ..formula.syntax import Chain, Node, Number, is_call, label, unwrapped
from ..limits import enforce_limit
from ..models.model import Predictor
from ..numerics.distributions import Estimates
from .estimates import EstimateTable, estimate_table
from .families import Compare, Families, FamilyAdjustment, families_of
from .nests import contrasts_within_nests
from .options import Level, Options
from .subject import Subject

_Predictors = Annotated[list[str], Field(max_length=20, fail_fast=True)]
_Values = Annotated[list[Value], Field(min_length=1, fail_fast=True)]

Estimand = Literal["means", "medians", "slopes"]


class MeansOptions(Options):
    of: _Predictors | None = None
    """The predictors whose values are compared: columns, or factors such as `month(day)`."""
    by: _Predictors | None = None
    """The predictors within whose values that is done. A category selects rows, a number is set."""
    at: dict[str, Value | _Values | Steps | DateSteps] | None = None
    """A list or steps for a predictor in `of` or `by`, and one value for any other."""
    average: Average = "observed"
    """`observed` averages over the fitted rows. `equal` holds the other numbers at their means, \
and counts the other categories' levels alike."""
    slope: str | None = None
    """A numeric predictor: gives the slope along it in place of the mean."""
    compare: Compare = "pairs"
    """Every pair of means, each against the first, or none."""
    adjust: FamilyAdjustment | None = None
    """How to allow for several comparisons: tukey for pairs and holm otherwise, unless given."""
    relative: bool = False
    """Whether to add each difference as a share of the size of the earlier mean."""
    scale: ResponseScale = "model"
    """`original` undoes the response's transform, so that the means are medians of its column."""
    level: Level = 0.95

    @property
    def of_names(self) -> list[str]:
        return self.of or []

    @property
    def by_names(self) -> list[str]:
        return self.by or []

    @property
    def adjustment(self) -> FamilyAdjustment:
        """`adjust`, or its default."""
        return self.adjust or ("tukey" if self.compare == "pairs" else "holm")


@dataclass
class Mean:
    """The model's mean, or its slope, at some values of the predictors."""

    at: dict[str, Value]
    """The values of `by` and `of`."""
    estimate: float | None
    """Null if the fit cannot estimate it."""
    std_error: float | None
    """Its standard error under the model's covariance."""
    df: float | None
    """Its degrees of freedom, which may be fractional."""
    conf_low: float | None
    """The lower end of its own confidence interval."""
    conf_high: float | None
    """The upper end of that interval."""
    statistic: float | None = None
    """For a slope: the t statistic that it is zero."""
    p_value: float | None = None
    """For a slope: the two-sided p-value."""
    key: dict[str, str] | None = None
    """For many fits: the fit's group, by column."""
    response: str | None = None
    """For many fits: what the fit explains."""


@dataclass
class Difference:
    """One mean less an earlier one."""

    at: dict[str, Value]
    """Where the later mean is."""
    versus: dict[str, Value]
    """Where the earlier mean is."""
    estimate: float | None
    """Null if the fit cannot estimate it."""
    std_error: float | None
    """Its standard error under the model's covariance."""
    df: float | None
    """Its degrees of freedom, which may be fractional."""
    statistic: float | None
    """The t statistic, on the model's scale."""
    p_value: float | None
    """The two-sided p-value of this comparison alone."""
    adjusted_p_value: float | None
    """The same, allowing for the answer's other comparisons, or for tukey those within its `by`."""
    conf_low: float | None
    """The lower end of an interval that holds together with theirs."""
    conf_high: float | None
    """The upper end of that interval."""
    relative: float | None = None
    """If asked for: the difference over the size of the earlier mean."""
    relative_low: float | None = None
    """The lower end of its interval. Null if the earlier mean could be zero."""
    relative_high: float | None = None
    """The upper end of that interval."""
    key: dict[str, str] | None = None
    """For many fits: the fit's group, by column."""
    response: str | None = None
    """For many fits: what the fit explains."""


class Means(NamedTuple):
    model: Predictor
    question: MeansOptions
    grid: ReferenceGrid
    estimand: Estimand
    response: str | None
    """The scale of the estimates, such as `log(y)`. None if there are several responses."""
    relative_of: str | None
    """What the relative changes compare, if they were asked for."""
    means: list[Mean]
    comparisons: list[Difference]
    notices: list[Notice]


class _Cells(NamedTuple):
    """The means or slopes of the grid's cells, fit by fit."""

    at: list[dict[str, Value]]
    contrasts: Floats
    """`(n_fits * n_cells, width)`, with NaN for a segment that has no rows."""
    estimates: Estimates
    """On the model's scale."""
    table: EstimateTable
    """On the scale that was asked for."""
    derivatives: Floats | None = None
    """The derivative of the original scale with respect to the model's, if that was asked for."""


def marginal_means(subject: Subject, question: MeansOptions) -> Means:
    model, designs = subject.predictor, subject.predictor.response_designs
    is_original = question.scale == "original" and any(map(is_transformed, designs))
    _check(model, question, is_original=is_original)
    grid = make_grid(
        model.row_sums(),
        by=question.by_names,
        of=question.of_names,
        at={name: _as_list(values) for name, values in (question.at or {}).items()},
        average=question.average,
        slope=question.slope,
    )
    families = _families(model, grid, question)
    cells, notices = _estimate_cells(subject, grid, question.level)
    if is_original:
        cells = _on_original_scale(model, grid, cells, notices)
    columns = model.fit_columns(grid.n_cells)
    if question.slope is None:  # That a mean is zero is seldom a hypothesis of any interest.
        columns |= {"statistic": None, "p_value": None}
    means = _with_null_rows(cells.table).records(Mean, at=cells.at, **columns)

    comparisons, has_null_error = [], cells.estimates.lacks_error()
    if families.comparisons_per_run:
        contrasts = families.differences(cells.contrasts)
        differences = _estimate(model, contrasts)
        notices += _not_estimable(model, differences, contrasts, "difference")
        notices += _fixed_by_formula(differences)
        comparisons = _comparisons(model, question, families, cells, differences, notices)
        has_null_error |= differences.lacks_error()
    if model.is_bayesian:
        message = "A posterior has intervals, but no p-values, and may have no df."
        notices.append(Notice("no_p_values", message))
    estimand: Estimand = "medians" if is_original else "means"
    terms = model.design.terms
    response = terms.response_column if is_original else label(terms.response)
    return Means(
        model=model,
        question=question,
        grid=grid,
        estimand=estimand if question.slope is None else "slopes",
        response=response if len(designs) == 1 else None,
        relative_of=_relative_of(model, question) if question.relative else None,
        means=means,
        comparisons=comparisons,
        notices=[*subject.notices, *notices, *model.warnings(has_null_error)],
    )


def _check(model: Predictor, question: MeansOptions, *, is_original: bool) -> None:
    """Refuses options that do not go together, or do not suit the model."""
    names = question.by_names + question.of_names
    if not question.of or question.compare == "none":
        unused = ("relative",) if question.adjust == "none" else ("relative", "adjust")
        question.refuse_fields(unused, "needs comparisons: `of`, with pairs or a reference")
    if question.slope is not None:
        check_continuous(model.design, question.slope, "slope")
    if len(set(names)) < len(names):
        raise Problem("bad_option", "A predictor is listed twice in `of` and `by`.")
    if is_original and question.slope is not None:
        detail = "A slope is on the model's scale. Leave out `scale`, or compare two values."
        raise Problem("bad_option", detail)
    if question.relative:
        for design in model.response_designs:
            _check_relative(design, is_original=is_original)


def _check_relative(design: Design, *, is_original: bool) -> None:
    response = design.terms.response
    if _is_shifted_log(unwrapped(response)):
        raise Problem(
            "bad_option",
            f"A relative change of {quoted(label(response))} would change with the units, as that"
            " of any log1p does. Use the column itself as the response, or its plain log.",
        )
    if is_original and is_transformed(design) and not log_base(design, of_column=True):
        detail = "On the original scale, `relative` needs the log of a column as the response."
        raise Problem("bad_option", detail)


def _is_shifted_log(response: Node) -> bool:
    """Whether the response is log1p(y), or is written out as log(y + 1) is."""
    if not is_call(response, "log", "log2", "log10"):
        return is_call(response, "log1p")
    argument = unwrapped(response.children[0])
    is_sum = isinstance(argument, Chain) and set(argument.operators) == {"+"}
    return is_sum and any(isinstance(operand, Number) for operand in argument.children)


def _relative_of(model: Predictor, question: MeansOptions) -> str:
    if question.slope is not None:
        return "slopes"
    is_log = [log_base(design) is not None for design in model.response_designs]
    if all(is_log):
        return "geometric means"
    return "means, or geometric means where the response is a log" if any(is_log) else "means"


def _as_list(values: Value | list[Value] | Steps | DateSteps) -> list[Value]:
    if isinstance(values, Steps | DateSteps):
        enforce_limit("max_columns", values.count(), "Steps in `at`")
        return list(np.asarray(values.values(values.count())).tolist())
    return values if isinstance(values, list) else [values]


def _families(model: Predictor, grid: ReferenceGrid, question: MeansOptions) -> Families:
    """The comparisons to make. Refuses them if they and the means are too much work."""
    means_per_run = math.prod(grid.shape[len(question.by_names) :])
    families = families_of(
        grid.n_cells, means_per_run, model.n_fits, question.compare, question.adjustment
    )
    n_contrasts = model.n_fits * grid.n_cells + len(families.later)
    n_values = n_contrasts * model.row_width
    enforce_limit("max_cells", n_values, "Means and differences times design columns")
    enforce_limit("max_work", n_contrasts * grid.design.width**2, "Multiply-adds")
    return families


def _estimate_cells(
    subject: Subject, grid: ReferenceGrid, level: float
) -> tuple[_Cells, list[Notice]]:
    """The cells on the model's scale, and their warnings."""
    model, notices = subject.predictor, []
    if grid.outside:
        message = f"`at` goes outside the fitted range of {listing(grid.outside)}."
        notices.append(Notice("extrapolation", message))

    def contrasts_of(grid: ReferenceGrid) -> Floats:
        if grid.average == "equal":
            return grid.equal_contrasts()
        return observed_contrasts(grid, None if subject.data is None else subject.data.rows)

    contrasts = contrasts_of(grid)
    estimates = _estimate(model, contrasts)
    if (np.isnan(estimates.value) & ~_lacks_rows(contrasts)).any():
        within_nests = contrasts_within_nests(model, grid, contrasts_of)
        if within_nests is not None:
            contrasts, nested = within_nests
            estimates = _estimate(model, contrasts)
            for name, notice in nested.items():
                grid.held.pop(name, None)  # its shares differ from nest to nest
                notices.append(notice)
    if grid.slope is None and grid.design.terms.absorbed:
        estimates = replace(estimates, value=estimates.value * np.nan)
        message = "The means are null, because absorbed effects leave only slopes and differences."
        notices.append(Notice("not_estimable", message))
    else:
        notices += _not_estimable(model, estimates, contrasts, "mean")
    combinations = product(*[axis.values for axis in grid.axes.values()])
    at = [dict(zip(grid.axes, values, strict=True)) for values in combinations] * model.n_fits
    table = estimate_table(estimates, level)
    return _Cells(at=at, contrasts=contrasts, estimates=estimates, table=table), notices


def _lacks_rows(contrasts: Floats) -> Mask:
    return np.isnan(contrasts[:, 0])


def _estimate(model: Predictor, contrasts: Floats) -> Estimates:
    """The estimates, with NaN for a contrast that had no rows to average."""
    lacks_rows = _lacks_rows(contrasts)
    if not lacks_rows.any():
        return model.estimate(contrasts)
    estimates = model.estimate(np.where(lacks_rows[:, None], 1, contrasts))
    estimates.value[lacks_rows] = estimates.std_error[lacks_rows] = np.nan
    return estimates


def _on_original_scale(
    model: Predictor, grid: ReferenceGrid, cells: _Cells, notices: list[Notice]
) -> _Cells:
    """The cells with the response's transform undone. The errors are by the delta method."""
    frame, table, n_responses = (
        grid.frame,
        _with_null_rows(cells.table),
        len(model.response_designs),
    )
    medians, derivatives, low, high = np.empty((4, frame.n))
    by_response = np.arange(frame.n).reshape(-1, n_responses, grid.n_cells)
    for response in range(n_responses):
        design, rows = model.design_by_fit(response), by_response[:, response].ravel()
        for name in design.response_inputs[1:]:
            if name not in frame.columns:
                raise Problem(
                    "bad_option",
                    f"The response also uses {quoted(name)}, which is not held at one value."
                    " Leave out `scale`, or use /predict.",
                )
        scale = OriginalScale(design, frame.take(rows))
        medians[rows] = scale.median(table.estimate[rows])
        derivatives[rows] = scale.rate(medians[rows])
        ends = table.conf_low[rows], table.conf_high[rows]
        low[rows], high[rows] = scale.interval(medians[rows], *ends)
    if (np.isnan(low + high) & ~np.isnan(table.std_error + table.estimate)).any():
        message = "Some values on the model's scale match no finite value of the response's column."
        notices.append(Notice("unbounded", message))
    std_error = table.std_error * np.abs(derivatives)
    table = table._replace(estimate=medians, std_error=std_error, conf_low=low, conf_high=high)
    return cells._replace(table=table, derivatives=derivatives)


def _comparisons(
    model: Predictor,
    question: MeansOptions,
    families: Families,
    cells: _Cells,
    differences: Estimates,
    notices: list[Notice],
) -> list[Difference]:
    """`differences` are on the model's scale, where the tests stay, since there they are exact."""
    reported = differences
    if cells.derivatives is not None:  # On the original scale, errors are by the delta method.
        gradients = np.nan_to_num(cells.derivatives)[:, None] * cells.contrasts
        linearised = _estimate(model, families.differences(gradients))
        values = families.differences(cells.table.estimate)
        errors = np.where(np.isnan(values), np.nan, linearised.std_error)
        reported = Estimates(values, errors, linearised.df)
    statistic, p_value = differences.test()
    low, high = families.intervals(reported, question.level)
    table = EstimateTable(
        estimate=reported.value,
        std_error=reported.std_error,
        statistic=statistic,
        df=differences.df,
        p_value=p_value,
        conf_low=low,
        conf_high=high,
    )
    relative, relative_low, relative_high = (
        _relative_changes(model, question, families, cells, differences, notices)
        if question.relative
        else (None, None, None)
    )
    return _with_null_rows(table).records(
        Difference,
        at=[cells.at[index] for index in families.later.tolist()],
        versus=[cells.at[index] for index in families.earlier.tolist()],
        adjusted_p_value=families.adjusted_p_values(differences, (statistic, p_value)),
        relative=relative,
        relative_low=relative_low,
        relative_high=relative_high,
        **model.fit_columns(len(families.later) // model.n_fits),
    )


def _relative_changes(
    model: Predictor,
    question: MeansOptions,
    families: Families,
    cells: _Cells,
    differences: Estimates,
    notices: list[Notice],
) -> Floats:
    """`(3, n_comparisons)`: the changes and their ends. Adds to `notices` why an end is null."""
    by_response = [log_base(design) or 0.0 for design in model.response_designs]
    per_fit = len(families.later) // model.n_fits
    log_of_base = np.resize(by_response, model.n_fits).repeat(per_fit)
    is_log = (log_of_base > 0) & (question.slope is None)
    changes = families.relative_changes(cells.estimates, differences, question.level)
    if is_log.any():  # A difference of logs is the log of a ratio.
        logs = np.array([differences.value, *families.intervals(differences, question.level)])
        changes[:, is_log] = np.expm1(log_of_base * logs)[:, is_log]
    changes[:, np.isnan(differences.value)] = np.nan
    has_errors = ~np.isnan(families.differences(cells.estimates.std_error) + differences.std_error)
    n_unbounded = int((np.isnan(changes).any(axis=0) & has_errors).sum())
    if n_unbounded:
        message = (
            f"In {counted(n_unbounded, 'comparison')} the earlier mean could be zero,"
            " so the relative change has no bounds."
        )
        notices.append(Notice("unbounded", message))
    return changes


def _with_null_rows(table: EstimateTable) -> EstimateTable:
    """The table with no df or interval where it has no estimate. Refuses an overflow."""
    if np.isinf([table.estimate, table.std_error]).any():
        raise OutOfRange("The means and their differences")
    is_null = np.isnan(table.estimate)
    if not is_null.any():
        return table
    return table._replace(
        df=np.where(is_null, np.nan, table.df),
        conf_low=np.where(is_null, np.nan, table.conf_low),
        conf_high=np.where(is_null, np.nan, table.conf_high),
    )


def _fixed_by_formula(differences: Estimates) -> list[Notice]:
    n_fixed = int(((differences.std_error == 0) & differences.is_testable).sum())
    if not n_fixed:
        return []
    message = (
        f"The formula itself fixes {counted(n_fixed, 'difference')}, so there is no test."
        " An interaction would free them."
    )
    return [Notice("fixed_by_formula", message)]


def _not_estimable(
    model: Predictor, estimates: Estimates, contrasts: Floats, noun: str
) -> list[Notice]:
    is_null, lacks_rows = np.isnan(estimates.value), _lacks_rows(contrasts)
    if not is_null.any():
        return []
    reasons = ["some have no fitted rows to average"] if lacks_rows.any() else []
    if (is_null & ~lacks_rows).any():
        reasons.append(model.why_not_estimable)
    message = f"The fit cannot estimate {counted(int(is_null.sum()), noun)}:"
    return [Notice("not_estimable", f"{message} {', and '.join(reasons)}.")]
