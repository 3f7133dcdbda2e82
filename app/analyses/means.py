"""A model's mean, or its slope, at chosen values of the predictors, and the differences.

These are the estimated marginal means of emmeans. The chosen values make a grid, each cell of the
grid is one contrast, and each comparison is the difference of two cells' contrasts.
"""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from ..arrays import Floats
from ..design.generators import DateSteps, Steps
from ..design.grid import Average, ReferenceGrid, Value, check_continuous, make_grid
from ..design.inversion import OriginalScale, ResponseScale, is_transformed, log_base
from ..errors import Notice, OutOfRange, Problem, counted, listing, quoted
from ..formula.syntax import is_call, label, unwrapped
from ..limits import enforce_limit
from ..models.model import Model
from ..numerics.distributions import Estimates
from .estimates import EstimateTable, estimate_table
from .families import Compare, Families, FamilyAdjustment, RelativeChanges, families_of
from .nests import contrasts_within_nests
from .options import Level, Options
from .subject import Subject

_Predictors = Annotated[list[str], Field(max_length=20, fail_fast=True)]
_Values = Annotated[list[Value], Field(min_length=1, fail_fast=True)]


class MeansOptions(Options):
    of: _Predictors | None = None
    """The predictors whose values are compared: columns, or factors such as `month(day)`."""
    by: _Predictors | None = None
    """The predictors within whose values that is done."""
    at: dict[str, Value | _Values | Steps | DateSteps] | None = None
    """A list or steps for a predictor in `of` or `by`, and one value for any other."""
    average: Average = "observed"
    """Whether other categories count by their share of the fitted rows, or all alike."""
    slope: str | None = None
    """A numeric predictor: gives the slope along it in place of the mean."""
    compare: Compare = "pairs"
    """Every pair of means, each against the first, or none."""
    adjust: FamilyAdjustment | None = None
    """How to allow for several comparisons: tukey for pairs and holm otherwise, unless given."""
    relative: bool = False
    """Whether to add each difference as a share of the earlier mean."""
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
    """The same, allowing for the other comparisons within its `by`."""
    conf_low: float | None
    """The lower end of an interval that holds together with theirs."""
    conf_high: float | None
    """The upper end of that interval."""
    relative: float | None = None
    """If asked for: the later mean over the earlier, less 1."""
    relative_low: float | None = None
    """The lower end of its interval. Null if the earlier mean could be zero."""
    relative_high: float | None = None
    """The upper end of that interval."""


class Means(NamedTuple):
    model: Model
    question: MeansOptions
    grid: ReferenceGrid
    response: str
    """The scale of the estimates, such as `log(y)`."""
    means: list[Mean]
    comparisons: list[Difference]
    notices: list[Notice]


class _Cells(NamedTuple):
    """The cells of the grid, with the mean or the slope in each."""

    at: list[dict[str, Value]]
    contrasts: Floats
    """`(n_cells, width)`."""
    estimates: Estimates
    """On the model's scale."""
    table: EstimateTable
    """On the scale that was asked for."""
    derivatives: Floats | None
    """The derivative of the original scale with respect to the model's, if that was asked for."""


def marginal_means(subject: Subject, question: MeansOptions) -> Means:
    model = subject.model
    design = model.design
    is_original = question.scale == "original" and is_transformed(design)
    _check(model, question, is_original=is_original)
    at = {name: _as_list(values) for name, values in (question.at or {}).items()}
    chosen = question.by_names + question.of_names
    grid = make_grid(design, model.data.inputs, chosen, at, question.average)
    families = _families(grid, question)

    cells, notices = _estimate_cells(model, question, grid, at)
    if is_original:
        cells = _on_original_scale(grid, cells)
    notices += _mean_notices(model, grid, cells)
    table = _checked(cells.table)
    if question.slope is None:  # That a mean is zero is seldom a hypothesis of any interest.
        means = table.records(Mean, at=cells.at, statistic=None, p_value=None)
    else:
        means = table.records(Mean, at=cells.at)

    comparisons, has_null_error = [], cells.estimates.lacks_error()
    if families.comparisons_per_family:
        differences = model.estimate(families.differences(cells.contrasts))
        notices += _difference_notices(model, differences)
        comparisons = _comparisons(model, question, families, cells, differences, notices)
        has_null_error |= differences.lacks_error()
    if model.is_bayesian:
        message = "A posterior has intervals, but no p-values, and may have no df."
        notices.append(Notice("no_p_values", message))
    return Means(
        model=model,
        question=question,
        grid=grid,
        response=design.terms.drawn_name if is_original else label(design.terms.response),
        means=means,
        comparisons=comparisons,
        notices=[*subject.notices, *notices, *model.warnings(has_null_error)],
    )


def _check(model: Model, question: MeansOptions, *, is_original: bool) -> None:
    """Refuses options that do not go together, or do not suit the model."""
    design, names = model.design, question.by_names + question.of_names
    if not question.of or question.compare == "none":
        unused = ("relative",) if question.adjust == "none" else ("relative", "adjust")
        question.refuse_fields(unused, "needs comparisons: `of`, with pairs or a reference")
    if question.slope is not None:
        check_continuous(design, question.slope, "slope")
    if len(set(names)) < len(names):
        raise Problem("bad_option", "A predictor is listed twice in `of` and `by`.")
    if is_original and question.slope is not None:
        detail = "A slope is on the model's scale. Leave out `scale`, or compare two values."
        raise Problem("bad_option", detail)
    if is_original and question.relative:
        is_log1p = is_call(unwrapped(design.terms.response), "log1p")
        if is_log1p or not log_base(design, of_column=True):
            detail = "On the original scale, `relative` needs the log of a column as the response."
            raise Problem("bad_option", detail)


def _as_list(values: Value | list[Value] | Steps | DateSteps) -> list[Value]:
    if isinstance(values, Steps | DateSteps):
        enforce_limit("max_columns", values.count(), "Steps in `at`")
        return list(np.asarray(values.values(values.count())).tolist())
    return values if isinstance(values, list) else [values]


def _families(grid: ReferenceGrid, question: MeansOptions) -> Families:
    """The comparisons to make. Refuses them if they and the means are too much work."""
    sizes = {name: len(axis.values) for name, axis in grid.axes.items()}
    n_means = math.prod(sizes.values())
    means_per_family = math.prod(sizes[name] for name in question.of_names)
    families = families_of(n_means, means_per_family, question.compare, question.adjustment)
    n_contrasts, width = n_means + len(families.later), grid.design.width
    enforce_limit("max_cells", n_contrasts * width, "Means and differences times design columns")
    enforce_limit("max_work", n_contrasts * width**2, "Multiply-adds")
    return families


def _estimate_cells(
    model: Model, question: MeansOptions, grid: ReferenceGrid, at: dict[str, list[Value]]
) -> tuple[_Cells, list[Notice]]:
    """The cells on the model's scale, and a warning for each nested factor."""

    def contrasts_of(grid: ReferenceGrid) -> Floats:
        return grid.contrasts() if question.slope is None else grid.slopes(question.slope)

    contrasts = contrasts_of(grid)
    estimates = model.estimate(contrasts)
    notices: list[Notice] = []
    if np.isnan(estimates.value).any():
        nested = contrasts_within_nests(model, grid, at, question.average, contrasts_of)
        if nested is not None:
            contrasts, notices = nested
            estimates = model.estimate(contrasts)
    if question.slope is None and not model.has_intervals:
        # Without an error for the overall level, only slopes and differences can be reported.
        estimates = replace(estimates, value=estimates.value * np.nan)
    combinations = product(*[axis.values for axis in grid.axes.values()])
    cells = _Cells(
        at=[dict(zip(grid.axes, values, strict=True)) for values in combinations],
        contrasts=contrasts,
        estimates=estimates,
        table=estimate_table(estimates, question.level),
        derivatives=None,
    )
    return cells, notices


def _on_original_scale(grid: ReferenceGrid, cells: _Cells) -> _Cells:
    """The cells with the response's transform undone. The errors are by the delta method."""
    frame, table = grid.cells(), cells.table
    for name in grid.design.response_inputs[1:]:
        if name not in frame.columns:
            raise Problem(
                "bad_option",
                f"The response also uses {quoted(name)}, which is not held at one value."
                " Leave out `scale`, or use /predict.",
            )
    scale = OriginalScale(grid.design, frame)
    medians = scale.median(table.estimate)
    derivatives = scale.rate(medians)
    low, high = scale.interval(medians, table.conf_low, table.conf_high)
    std_error = table.std_error * np.abs(derivatives)
    table = table._replace(estimate=medians, std_error=std_error, conf_low=low, conf_high=high)
    return cells._replace(table=table, derivatives=derivatives)


def _comparisons(
    model: Model,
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
        linearised = model.estimate(families.differences(gradients))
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
    table = _checked(table)
    if question.relative:
        changes = _relative_changes(model, question, families, cells, differences, notices)
        relative_columns = changes._asdict()
    else:
        relative_columns = dict.fromkeys(RelativeChanges._fields)
    return table.records(
        Difference,
        at=[cells.at[index] for index in families.later.tolist()],
        versus=[cells.at[index] for index in families.earlier.tolist()],
        adjusted_p_value=families.adjusted_p_values(statistic, p_value, differences.df),
        **relative_columns,
    )


def _relative_changes(
    model: Model,
    question: MeansOptions,
    families: Families,
    cells: _Cells,
    differences: Estimates,
    notices: list[Notice],
) -> RelativeChanges:
    """Adds to `notices` the reason for a change that has no bounds."""
    log_of_base = log_base(model.design)
    if log_of_base and question.slope is None:  # A difference of logs is the log of a ratio.
        low, high = families.intervals(differences, question.level)
        return RelativeChanges(*np.expm1(log_of_base * np.array([differences.value, low, high])))
    changes = families.relative_changes(cells.estimates, differences, question.level)
    has_errors = ~np.isnan(families.differences(cells.estimates.std_error) + differences.std_error)
    n_unbounded = int((np.isnan(changes.relative_low) & has_errors).sum())
    if n_unbounded:
        message = (
            f"In {counted(n_unbounded, 'comparison')} the earlier mean could be zero,"
            " so the relative change has no bounds."
        )
        notices.append(Notice("unbounded", message))
    return changes


def _checked(table: EstimateTable) -> EstimateTable:
    """The table with no df where it has no estimate. Refuses figures that have overflowed."""
    if np.isinf([table.estimate, table.std_error]).any():
        raise OutOfRange("The means and their differences")
    return table._replace(df=np.where(np.isnan(table.estimate), np.nan, table.df))


def _mean_notices(model: Model, grid: ReferenceGrid, cells: _Cells) -> list[Notice]:
    notices = []
    if grid.outside:
        message = f"`at` goes outside the fitted range of {listing(grid.outside)}."
        notices.append(Notice("extrapolation", message))
    notices += _not_estimable(model, cells.estimates, "mean")
    lacks_end = np.isnan(cells.table.conf_low) | np.isnan(cells.table.conf_high)
    if (lacks_end & ~np.isnan(cells.estimates.std_error)).any():
        message = "Some values on the model's scale match no finite value of the response's column."
        notices.append(Notice("unbounded", message))
    return notices


def _difference_notices(model: Model, differences: Estimates) -> list[Notice]:
    notices = _not_estimable(model, differences, "difference")
    n_fixed = int((differences.std_error == 0).sum())
    if n_fixed and differences.is_testable:
        message = (
            f"The formula itself fixes {counted(n_fixed, 'difference')}, so there is no test."
            " An interaction would free them."
        )
        notices.append(Notice("fixed_by_formula", message))
    return notices


def _not_estimable(model: Model, estimates: Estimates, noun: str) -> list[Notice]:
    n_null = int(np.isnan(estimates.value).sum())
    if not n_null:
        return []
    reasons = [] if model.has_intervals else ["absorbed effects leave only slopes and differences"]
    if model.aliased_names:
        reasons.append(f"the rows do not determine {listing(model.aliased_names)}")
    message = f"The fit cannot estimate {counted(n_null, noun)}: {', and '.join(reasons)}."
    return [Notice("not_estimable", message)]
