"""Means with their intervals, joined as an interaction plot."""

import math

import numpy as np

from ...analyses.means import Means
from ...errors import Problem, listing
from ...tables.labels import spell
from ...tables.table import Numbers
from .bands import PredictorChart
from .chart import (
    BLUE,
    COLOURS,
    GUIDE,
    AxisRange,
    Style,
    darker,
    dots,
    percent,
)
from .predictors import Positions, Predictors, Variable

_MOST_NAMES = 100
_FEWEST_FOR_BANDS = 12


def means_chart(result: Means) -> PredictorChart:
    question, terms = result.question, result.model.design.terms
    figures = np.array([(row.estimate, row.conf_low, row.conf_high) for row in result.means]).T
    if np.isnan(figures[0]).all():
        detail = "The fit estimates none of these means, so there is nothing to draw."
        raise Problem("no_picture", f"{detail} The JSON answer's warnings say why.")
    predictors = _predictors(result)
    name = result.response + (f" per {question.slope}" if question.slope else "")
    title = f"{'Slopes' if question.slope else 'Means'}: {terms.text}"
    y = AxisRange.around(name, figures)
    y = y if question.slope else y.for_response(result.model.design)
    chart = PredictorChart(title, predictors, y)
    order = predictors.x.values.argsort(kind="stable")
    x, groups, figures = predictors.x.values[order], predictors.groups[order], figures[:, order]
    is_curve = not predictors.x.levels and len(np.unique(x)) >= _FEWEST_FOR_BANDS
    kind = "credible" if result.model.kind == "posterior" else "confidence"
    chart.intervals(
        f"{percent(question.level)} {kind}", Positions(x, groups, is_curve), figures[1:]
    )
    if question.slope:
        chart.axes.axhline(0, **GUIDE)
    x = chart.dodged(x, groups)
    for group in np.unique(groups).tolist():
        own, colour = groups == group, darker(COLOURS[group])
        style: Style = {"color": colour} if is_curve else dots(colour, group=group)
        style |= {"linestyle": "-", "linewidth": 1.4}
        chart.axes.plot(x[own], figures[0, own], **style)
    if not predictors.group_names:
        chart.key("Slope" if question.slope else "Mean", dots(darker(BLUE)))
    held = result.grid.held
    if averaged := [name for name, value in held.items() if isinstance(value, dict)]:
        chart.notes.append(f"Averaged over {listing(averaged, 4)}.")
    if fixed := [name for name in held if name not in averaged]:
        chart.notes.append(f"With {listing(fixed, 4)} held.")
    if np.isnan(figures[0]).any():
        chart.notes.append("What the fit cannot estimate is left out.")
    if result.comparisons:
        chart.notes.append("Means may differ though their intervals overlap.")
    return chart


def _predictors(result: Means) -> Predictors:
    """The last of `of` goes along the axis, and the rest are colours unless they are too many."""
    axes, count = result.grid.axes, len(result.means)
    if not axes:
        return Predictors(Variable("", np.zeros(1), ["All rows"]), np.zeros(1, np.intp), (), {})
    *others, last = axes
    if math.prod(len(axes[name].values) for name in others) > len(COLOURS):
        others = []
    along = list(axes)[len(others) :]
    size = math.prod(len(axes[name].values) for name in along)
    groups, places = np.divmod(np.arange(count), size)
    if along == [last] and isinstance(column := axes[last].column, Numbers):
        x = Variable(last, column.values[places], is_date=column.kind == "date")
    elif size <= _MOST_NAMES:
        names = [", ".join(spell(row.at[name]) for name in along) for row in result.means[:size]]
        x = Variable(", ".join(along), places.astype(float), names)
    else:
        detail = f"A picture names at most {_MOST_NAMES} means along its axis, not {size:,}."
        raise Problem("no_picture", f"{detail} Choose some with `at`.")
    keys = [
        ", ".join(f"{name} = {spell(row.at[name])}" for name in others)
        for row in result.means[::size]
    ]
    return Predictors(x, groups, keys if others else (), {})
