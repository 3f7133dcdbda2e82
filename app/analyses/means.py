"""A model's mean, or its slope, at chosen values of the predictors, and the differences."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..design.grid import Average, Grid, Value, check_continuous, make_grid
from ..design.inversion import OriginalScale, Scale, is_transformed, log_base
from ..errors import Notice, OutOfRange, Problem, counted, listing, quoted
from ..formula.syntax import is_call, label, unwrapped
from ..limits import enforce_limit
from ..models.model import Model
from ..numerics.distributions import Estimates
from .families import Compare, Control, Families, families_of
from .nests import within_nests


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


class Question(NamedTuple):
    of: Sequence[str]
    by: Sequence[str]
    at: Mapping[str, Sequence[Value]]
    average: Average
    slope: str | None
    compare: Compare
    adjust: Control
    relative: bool
    scale: Scale
    level: float


class Means(NamedTuple):
    model: Model
    question: Question
    grid: Grid
    response: str
    """The scale of the estimates."""
    means: list[Mean]
    comparisons: list[Difference]
    notices: list[Notice]


class _Shown(NamedTuple):
    """The means on the scale that was asked for."""

    estimates: Estimates
    ends: tuple[Floats, Floats]
    rates: Floats | None = None
    """On the original scale, how fast each changes with the model's."""


def marginal_means(model: Model, question: Question) -> Means:
    design, slope, chosen = model.design, question.slope, [*question.by, *question.of]
    is_original = question.scale == "original" and is_transformed(design)
    _check(model, question, is_original)
    grid = make_grid(design, model.data.inputs, chosen, question.at, question.average)
    combinations = product(*(axis.values for axis in grid.axes.values()))
    cells = [dict(zip(chosen, values, strict=True)) for values in combinations]
    size = math.prod(len(grid.axes[name].values) for name in question.of)
    families = families_of(len(cells), size, question.compare, question.adjust)
    count = len(cells) + len(families.later)
    enforce_limit("max_cells", count * design.width, "Means and differences times design columns")
    enforce_limit("max_work", count * design.width**2, "Multiply-adds")

    rows, means, notices = _estimated(model, question, grid)
    if slope is None and not model.has_intervals:
        # Without an error for the overall level, only slopes and differences can be reported.
        means = replace(means, value=means.value * np.nan)
    shown = _Shown(means, means.interval(question.level))
    if is_original:
        shown = _on_original_scale(grid, shown)
    notices += _mean_notices(model, grid, means, shown)
    lacks_error = means.lacks_error()
    tests = () if slope is None else means.test()
    found = list(map(Mean, cells, *_listed(shown.estimates, *shown.ends, *tests)))

    comparisons = []
    if families.n_pairs:
        differences = model.estimate(families.gaps(rows))
        figures = _differences(model, families, rows, differences, shown, question.level)
        notices += _difference_notices(model, differences)
        lacks_error |= differences.lacks_error()
        if question.relative:
            figures += _lifts(model, question, families, means, differences, notices)
        sides = ([cells[place] for place in side.tolist()] for side in families[:2])
        comparisons = list(map(Difference, *sides, *figures))
    if not means.is_testable and not model.warnings():
        message = f"A {model.kind} has intervals, but no p-values, and may have no df."
        notices.append(Notice("no_p_values", message))
    response = design.terms.drawn_name if is_original else label(design.terms.response)
    notices += model.warnings(lacks_error)
    return Means(model, question, grid, response, found, comparisons, notices)


def _check(model: Model, question: Question, is_original: bool) -> None:
    design, names = model.design, [*question.by, *question.of]
    _ = model.coefficients  # a model of many fits has none, and says so before any other fault
    if question.slope is not None:
        check_continuous(design, question.slope, "slope")
    is_log = log_base(design, of_column=True) and not is_call(
        unwrapped(design.terms.response), "log1p"
    )
    if len(set(names)) < len(names):
        detail = "A predictor is listed twice in `of` and `by`."
    elif is_original and question.slope is not None:
        detail = "A slope is on the model's scale. Leave out `scale`, or compare two values."
    elif is_original and question.relative and not is_log:
        detail = "On the original scale, `relative` needs the log of a column as the response."
    else:
        return
    raise Problem("bad_option", detail)


def _estimated(
    model: Model, question: Question, grid: Grid
) -> tuple[Floats, Estimates, list[Notice]]:
    """The contrast for each cell, and its estimate."""

    def contrasts(grid: Grid) -> Floats:
        return grid.contrasts() if question.slope is None else grid.slopes(question.slope)

    means = model.estimate(rows := contrasts(grid))
    if np.isnan(means.value).any() and (
        nested := within_nests(model, grid, question.at, question.average, contrasts)
    ):
        return nested[0], model.estimate(nested[0]), nested[1]
    return rows, means, []


def _on_original_scale(grid: Grid, shown: _Shown) -> _Shown:
    cells, design, means = grid.cells(), grid.design, shown.estimates
    if absent := [name for name in design.response_inputs[1:] if name not in cells.columns]:
        detail = f"The response also uses {quoted(absent[0])}, which is not held at one value."
        raise Problem("bad_option", f"{detail} Leave out `scale`, or use /predict.")
    scale = OriginalScale(design, cells)
    rates = scale.rate(medians := scale.median(means.value))
    estimates = Estimates(medians, means.std_error * np.abs(rates), means.df)
    return _Shown(estimates, scale.interval(medians, *shown.ends), rates)


def _differences(
    model: Model, families: Families, rows: Floats, tested: Estimates, shown: _Shown, level: float
) -> list[list[float]]:
    """The columns of `Difference`. The tests stay on the model's scale, where they are exact."""
    own = tested
    if shown.rates is not None:  # the delta method
        tangent = model.estimate(families.gaps(np.nan_to_num(shown.rates)[:, None] * rows))
        gaps = families.gaps(shown.estimates.value)
        own = Estimates(gaps, np.where(np.isnan(gaps), np.nan, tangent.std_error), tangent.df)
    figures = *tested.test(), families.adjusted(tested), *families.intervals(own, level)
    return _listed(Estimates(own.value, own.std_error, tested.df), *figures)


def _lifts(
    model: Model,
    question: Question,
    families: Families,
    means: Estimates,
    differences: Estimates,
    notices: list[Notice],
) -> list[list[float]]:
    if question.slope is None and (base := log_base(model.design)):
        logs = np.array([differences.value, *families.intervals(differences, question.level)])
        return list(np.expm1(base * logs).tolist())
    lifts = families.lifts(means, differences, question.level)
    has_errors = ~np.isnan(families.gaps(means.std_error) + differences.std_error)
    if unbounded := int((np.isnan(lifts[1]) & has_errors).sum()):
        message = f"In {counted(unbounded, 'comparison')} the earlier mean could be zero,"
        notices.append(Notice("unbounded", f"{message} so the relative change has no bounds."))
    return [column.tolist() for column in lifts]


def _mean_notices(model: Model, grid: Grid, means: Estimates, shown: _Shown) -> list[Notice]:
    notices = []
    if grid.outside:
        message = f"`at` goes outside the fitted range of {listing(grid.outside)}."
        notices.append(Notice("extrapolation", message))
    notices += _not_estimable(model, means, "mean")
    if (np.isnan(shown.ends) & ~np.isnan(means.std_error)).any():
        message = "Some values on the model's scale match no finite value of the response's column."
        notices.append(Notice("unbounded", message))
    return notices


def _difference_notices(model: Model, differences: Estimates) -> list[Notice]:
    notices = _not_estimable(model, differences, "difference")
    if differences.is_testable and (fixed := int((differences.std_error == 0).sum())):
        message = f"The formula itself fixes {counted(fixed, 'difference')}, so there is no test."
        notices.append(Notice("fixed_by_formula", f"{message} An interaction would free them."))
    return notices


def _not_estimable(model: Model, estimates: Estimates, noun: str) -> list[Notice]:
    if not (unknown := int(np.isnan(estimates.value).sum())):
        return []
    reasons = [] if model.has_intervals else ["absorbed effects leave only slopes and differences"]
    if model.aliased_names:
        reasons.append(f"the rows do not determine {listing(model.aliased_names)}")
    message = f"The fit cannot estimate {counted(unknown, noun)}: {', and '.join(reasons)}."
    return [Notice("not_estimable", message)]


def _listed(estimates: Estimates, *others: Floats) -> list[list[float]]:
    """The value, the error and the df of each, and then its other figures."""
    df = np.where(np.isnan(estimates.value), np.nan, estimates.df)
    table = np.array([estimates.value, estimates.std_error, df, *others])
    if np.isinf(table[:2]).any():
        raise OutOfRange("The means and their differences")
    return list(table.tolist())
