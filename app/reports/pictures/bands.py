"""Means and their intervals along a predictor: joined as bands, or apart as bars."""

from typing import Any

import numpy as np

from ...arrays import Floats, Integers
from ..plots.aspect import Aspect
from ..plots.section import Trace
from .chart import (
    BLACK,
    BLUE,
    COLOURS,
    GREY,
    Chart,
    Scale,
    Style,
    darker,
    dots,
    percent,
    scale_of_names,
    scale_over,
)

_LEVEL_WIDTH = 0.7
_FEW_BARS = 40
_SECOND = 1 / 86_400


def predictor_chart(title: str, aspect: Aspect, y: Scale) -> Chart:
    along, chart = aspect.along, Chart(title)
    if along.levels:
        x = scale_of_names(along.name, along.levels)
    elif along.is_date:
        margin = 2 * _SECOND if np.ptp(along.values) else 1
        ends = [along.values.min() - margin, along.values.max() + margin]
        x = scale_over(along.name, ends)._replace(kind="date")
    else:
        x = scale_over(along.name, along.values)
    chart.panel(x, y)
    chart.group_keys = [
        (name, dots(COLOURS[group], group=group)) for group, name in enumerate(aspect.group_names)
    ]
    return chart


def dodged(aspect: Aspect, x: Floats, groups: Integers) -> Floats:
    """At a level, the groups stand side by side."""
    count = len(aspect.group_names)
    if not (aspect.along.levels and count):
        return x
    return x + _LEVEL_WIDTH * ((groups + 0.5) / count - 0.5)


def jittered(aspect: Aspect) -> Floats:
    """Where each row is drawn. At a level the rows are spread out, the same way each time."""
    x = dodged(aspect, aspect.along.values, aspect.groups)
    if not aspect.along.levels:
        return x
    offsets = np.random.default_rng(0).random(len(x)) - 0.5
    return x + offsets * 0.6 * _LEVEL_WIDTH / (len(aspect.group_names) or 1)


def draw_means(
    chart: Chart, aspect: Aspect, trace: Trace, means: Floats, name: str, **style: Any
) -> None:
    """A curve for each group, or a dash at each level. Unless given, the colour is the group's."""
    axes, scale, *_ = chart.panels[-1]
    x = dodged(aspect, trace.x, trace.groups)
    line = chart.key(name, {"color": BLACK, "linewidth": 2} | style)
    slots = (len(aspect.along.levels) or 4) * (len(aspect.group_names) or 1)
    half = 0.4 * _LEVEL_WIDTH * (scale.high - scale.low) / slots
    for group in np.unique(trace.groups).tolist():
        own = trace.groups == group
        if aspect.group_names and "color" not in style:
            line = line | {"color": darker(COLOURS[group])}
        if trace.is_curve:
            axes.plot(x[own], means[own], zorder=2.1, **line)
        else:
            axes.hlines(means[own], x[own] - half, x[own] + half, zorder=2.1, **line)


def draw_intervals(
    chart: Chart, aspect: Aspect, trace: Trace, ends: Floats, level: float, is_posterior: bool
) -> None:
    """`ends` has the low and high ends for the mean, and then for a new row."""
    axes, x = chart.panels[-1].axes, dodged(aspect, trace.x, trace.groups)
    kinds = ("credible", "predictive") if is_posterior else ("confidence", "prediction")
    for kind, (low, high), is_wide in zip(kinds, (ends[:2], ends[2:]), (False, True), strict=True):
        if np.isnan(low).all():
            continue
        colour = GREY if aspect.group_names else BLUE
        if trace.is_curve:
            edge = {"edgecolor": darker(colour), "linewidth": 0.8, "linestyle": (0, (4, 3))}
            key = _band(aspect, colour, is_wide) | (edge if is_wide else {})
        else:
            key = _bar(trace, colour, is_wide)
            key |= {"marker": "|", "ms": 10, "mew": key["linewidth"], "linestyle": "none"}
        chart.key(f"{percent(level)} {kind} {'band' if trace.is_curve else 'interval'}", key)
        for group in np.unique(trace.groups).tolist():
            own, colour = trace.groups == group, COLOURS[group]
            if not trace.is_curve:
                axes.vlines(x[own], low[own], high[own], **_bar(trace, colour, is_wide))
                continue
            axes.fill_between(x[own], low[own], high[own], **_band(aspect, colour, is_wide))
            if is_wide:
                edges = np.c_[low[own], high[own]]
                axes.plot(x[own], edges, color=darker(colour), alpha=0.8, lw=0.8, dashes=(4, 3))


def _band(aspect: Aspect, colour: str, is_wide: bool) -> Style:
    if is_wide and aspect.group_names:  # several wide fills would blend into mud
        return {"facecolor": "none"}
    return {"facecolor": (colour, 0.08 if is_wide else 0.27)}


def _bar(trace: Trace, colour: str, is_wide: bool) -> Style:
    thick, thin = (8, 1.2) if len(trace.x) <= _FEW_BARS else (3.5, 0.5)
    alpha, width = (0.8, thin) if is_wide else (0.4, thick)
    return {"color": darker(colour), "alpha": alpha, "linewidth": width}
