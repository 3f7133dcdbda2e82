"""A model's mean, or its slope, at chosen values of the predictors, and the differences."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtr

from ..arrays import Floats, Integers
from ..design.grid import Average, Grid, Value, check_continuous, make_grid
from ..design.inversion import OriginalScale, Scale, is_transformed, log_base
from ..errors import Notice, OutOfRange, Problem, counted, listing, quoted
from ..formula.syntax import is_call, label, unwrapped
from ..limits import enforce_limit, require_worker
from ..models.model import Model
from ..numerics.distributions import Adjustment, Estimates, adjusted, ratio_interval
from ..numerics.tukey import tukey_quantile, tukey_tail

Compare = Literal["pairs", "reference", "none"]
Control = Literal["tukey", Adjustment]

MOST_COMPARISONS = 50_000
_INLINE_COMPARISONS = 200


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
    statistic: float | None
    """The t statistic, on the model's scale."""
    df: float | None
    """Its degrees of freedom, which may be fractional."""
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


class _Families(NamedTuple):
    """The comparisons. Those within one combination of `by` are a family."""

    later: Integers
    earlier: Integers
    n_means: int
    n_pairs: int
    """Of one family, as is `n_means`."""


def marginal_means(model: Model, question: Question) -> Means:
    design, slope, level = model.design, question.slope, question.level
    is_original = question.scale == "original" and is_transformed(design)
    _check(model, question, is_original)
    chosen = [*question.by, *question.of]
    grid = make_grid(design, model.data.inputs, chosen, question.at, question.average)
    cells = [
        dict(zip(chosen, values, strict=True))
        for values in product(*(axis.values for axis in grid.axes.values()))
    ]
    families = _families(
        len(cells), math.prod(len(grid.axes[name].values) for name in question.of), question.compare
    )
    later, earlier = families[:2]
    enforce_limit("max_work", (len(cells) + len(later)) * design.width**2, "Multiply-adds")
    rows = grid.contrasts() if slope is None else grid.slopes(slope)
    means = model.estimate(rows)
    if slope is None and not model.has_intervals:  # it has no intercept to give them a level
        means = replace(means, value=means.value * np.nan)
    ends = means.interval(level)
    tests = () if slope is None else means.test()
    figures, rates = [means.value, means.std_error, *ends], None
    if is_original:
        scale = _original_scale(grid)
        rates = scale.rate(median := scale.median(means.value))
        figures = [median, means.std_error * np.abs(rates), *scale.interval(median, *ends)]
    notices = _mean_notices(model, grid, means, figures)
    table = _listed(*figures[:2], means.df, *figures[2:], *tests)
    found, comparisons = list(map(Mean, cells, *table)), []
    lacks_error = means.lacks_error()
    if len(later):
        differences = model.estimate(rows[later] - rows[earlier])
        shown = differences
        if rates is not None:  # the delta method
            scaled = np.nan_to_num(rates)[:, None] * rows
            shown = model.estimate(scaled[later] - scaled[earlier])
            gaps = figures[0][later] - figures[0][earlier]
            shown = Estimates(gaps, shown.std_error + 0 * gaps, shown.df)
        table = _compared(model, question, families, means, differences, shown, notices)
        places = ([cells[place] for place in side.tolist()] for side in (later, earlier))
        comparisons = list(map(Difference, *places, *table))
        lacks_error |= differences.lacks_error()
    response = design.terms.drawn_name if is_original else label(design.terms.response)
    notices += model.warnings(lacks_error)
    if not means.is_testable and (slope or comparisons) and not model.warnings():
        notices.append(Notice("no_p_values", f"A {model.kind} has intervals, but no p-values."))
    return Means(model, question, grid, response, found, comparisons, notices)


def _check(model: Model, question: Question, is_original: bool) -> None:
    design, names = model.design, [*question.by, *question.of]
    _ = model.coefficients  # a model of many fits has none, and says so before any other fault
    if question.slope is not None:
        check_continuous(design, question.slope, "slope")
    is_log = log_base(design) and not is_call(unwrapped(design.terms.response), "log1p")
    if len(set(names)) < len(names):
        detail = "A predictor is listed twice in `of` and `by`."
    elif is_original and question.slope is not None:
        detail = (
            "A slope is on the model's scale. Leave out `scale`, or compare two values by `at`."
        )
    elif is_original and question.relative and not (is_log and log_base(design, of_column=True)):
        detail = "On the original scale, `relative` needs the log of a column as the response."
    else:
        return
    raise Problem("bad_option", detail)


def _families(n_cells: int, size: int, compare: Compare) -> _Families:
    pairs = {"pairs": math.comb(size, 2), "reference": size - 1, "none": 0}[compare]
    if (count := n_cells // size * pairs) > MOST_COMPARISONS:
        detail = f"Comparisons: {count:,}, and the limit is {MOST_COMPARISONS:,}."
        raise Problem("over_limit", f"{detail} Set `compare` to reference or none.")
    if count > _INLINE_COMPARISONS:
        require_worker()
    # The first mean's pairs come first, and are those with the reference.
    earlier, later = np.nonzero(
        np.arange(size if compare == "pairs" else 1)[:, None] < np.arange(size)
    )
    starts = np.arange(0, n_cells, size)[:, None]
    return _Families(
        (starts + later[:pairs]).ravel(), (starts + earlier[:pairs]).ravel(), size, pairs
    )


def _original_scale(grid: Grid) -> OriginalScale:
    cells, design = grid.cells(), grid.design
    if absent := [name for name in design.response_inputs[1:] if name not in cells.columns]:
        detail = f"The response also uses {quoted(absent[0])}, which is not held at one value."
        raise Problem("bad_option", f"{detail} Leave out `scale`, or use /predict.")
    return OriginalScale(design, cells)


def _compared(
    model: Model,
    question: Question,
    families: _Families,
    means: Estimates,
    differences: Estimates,
    shown: Estimates,
    notices: list[Notice],
) -> list[list[float]]:
    """The columns of `Difference`. `shown` are the differences on the scale that was asked for."""
    statistics, p_values = differences.test()
    if question.adjust == "tukey" and families.n_pairs > 1:
        joint = tukey_tail(statistics, families.n_means, differences.df).clip(min=p_values)
    elif question.adjust in ("tukey", "none"):
        joint = p_values
    else:
        # As in emmeans, a comparison that is null still counts in its family.
        each = np.nan_to_num(p_values, nan=1).reshape(-1, families.n_pairs)
        joint = np.hstack([adjusted(family, question.adjust) for family in each]) + 0 * p_values
    low, high = ends = _intervals(differences, question, families)
    if shown is not differences:
        ends = _intervals(shown, question, families)
    figures = [shown.value, shown.std_error, statistics, differences.df, p_values, joint, *ends]
    if unknown := int(np.isnan(differences.value).sum()):
        notices.append(_not_estimable(model, counted(unknown, "difference")))
    if differences.is_testable and (fixed := int((differences.std_error == 0).sum())):
        message = f"The formula itself fixes {counted(fixed, 'difference')}, so there is no test."
        notices.append(Notice("fixed_by_formula", f"{message} An interaction would free them."))
    if not question.relative:
        return _listed(*figures)
    if question.slope is None and (base := log_base(model.design)):
        return _listed(*figures, *np.expm1(base * np.array([differences.value, low, high])))
    bottom = Estimates(means.value[families.earlier], means.std_error[families.earlier], math.nan)
    errors = differences.std_error
    covariance = (means.std_error[families.later] ** 2 - bottom.std_error**2 - errors**2) / 2
    quantile = np.where(errors == 0, 0, (high - low) / 2 / errors)
    lifts = differences.value / np.where(bottom.value == 0, np.nan, bottom.value)
    low, high = ratio_interval(differences, bottom, covariance, quantile)
    if unbounded := int((np.isnan(low) & ~np.isnan(covariance)).sum()):
        message = f"In {counted(unbounded, 'comparison')} the earlier mean could be zero,"
        notices.append(Notice("unbounded", f"{message} so the relative change has no bounds."))
    return _listed(*figures, lifts, low, high)


def _intervals(each: Estimates, question: Question, families: _Families) -> tuple[Floats, Floats]:
    """Wide enough for those of a family to hold together."""
    tail = 1 - question.level
    if question.adjust == "none" or families.n_pairs == 1:
        return each.interval(question.level)
    if question.adjust != "tukey":
        return each.interval(1 - tail / families.n_pairs)
    quantile = tukey_quantile(tail, families.n_means, each.df)
    if isinstance(quantile, np.ndarray):
        return each.value - quantile * each.std_error, each.value + quantile * each.std_error
    # Through its level, so that a posterior can give its own kind of interval.
    return each.interval(1 - 2 * float(stdtr(float(each.df), -quantile)))


def _mean_notices(
    model: Model, grid: Grid, means: Estimates, figures: list[Floats]
) -> list[Notice]:
    notices = []
    if grid.outside:
        message = f"`at` goes outside the fitted range of {listing(grid.outside)}."
        notices.append(Notice("extrapolation", message))
    if unknown := int(np.isnan(means.value).sum()):
        notices.append(_not_estimable(model, counted(unknown, "mean")))
    if (np.isnan(sum(figures)) & ~np.isnan(means.std_error)).any():
        message = "Some values on the model's scale match no finite value of the response's column."
        notices.append(Notice("unbounded", message))
    return notices


def _not_estimable(model: Model, what: str) -> Notice:
    reasons = [] if model.has_intervals else ["absorbed effects leave only slopes and differences"]
    if model.aliased_names:
        reasons.append(f"the rows do not determine {listing(model.aliased_names)}")
    return Notice("not_estimable", f"The fit cannot estimate {what}: {', and '.join(reasons)}.")


def _listed(*columns: Floats | float) -> list[list[float]]:
    table = np.array(np.broadcast_arrays(*columns))
    if np.isinf(table[:2]).any():
        raise OutOfRange("The means and their differences")
    return list(table.tolist())
