"""Means and their intervals along a predictor: joined as bands, or apart as bars."""

import numpy as np

from ...arrays import Floats, Integers
from ...model.plots.aspect import Aspect
from ...model.plots.section import Trace
from .chart import (
    BLACK,
    COLOURS,
    GREY,
    Area,
    Ink,
    Key,
    Line,
    Mark,
    dot_key,
    percent,
    strokes,
)
from .scales import Axis, axis_of_names, axis_over

_LEVEL_WIDTH = 0.7
_FEW_BARS = 40


def predictor_axis(aspect: Aspect) -> Axis:
    along = aspect.along
    if along.levels:
        return axis_of_names(along.name, along.levels)
    if not along.is_date:
        return axis_over(along.name, along.values)
    days = along.values if np.ptp(along.values) else along.values[0] + np.array([-1, 1])
    return axis_over(along.name, days)._replace(kind="date")


def dodged(aspect: Aspect, x: Floats, groups: Integers) -> Floats:
    """At a level, the groups stand side by side."""
    count = len(aspect.group_names)
    if not (aspect.along.levels and count):
        return x
    return x + _LEVEL_WIDTH * ((groups + 0.5) / count - 0.5)


def scattered(aspect: Aspect) -> Floats:
    """Where each row is drawn. At a level the rows are spread out, the same way each time."""
    x = dodged(aspect, aspect.along.values, aspect.groups)
    if not aspect.along.levels:
        return x
    offsets = np.random.default_rng(0).random(len(x)) - 0.5
    return x + offsets * 0.6 * _LEVEL_WIDTH / (len(aspect.group_names) or 1)


def group_keys(aspect: Aspect) -> list[Key]:
    return [
        dot_key(name, Ink(COLOURS[group], width=7), group)
        for group, name in enumerate(aspect.group_names)
    ]


def mean_marks(aspect: Aspect, trace: Trace, means: Floats, ink: Ink) -> list[Mark]:
    """A curve for each group, or a dash at each level. An ink of no colour takes the group's."""
    marks: list[Mark] = []
    x = dodged(aspect, trace.x, trace.groups)
    axis = predictor_axis(aspect) if not trace.is_curve else None
    for group in np.unique(trace.groups).tolist():
        own = trace.groups == group
        usual = darker(COLOURS[group]) if aspect.group_names else BLACK
        coloured = ink._replace(colour=ink.colour or usual)
        if axis is None:
            marks.append(Line(x[own], means[own], coloured))
        else:
            slots = (len(aspect.along.levels) or 4) * (len(aspect.group_names) or 1)
            half = 0.4 * _LEVEL_WIDTH * (axis.high - axis.low) / slots
            marks.append(
                strokes((x[own] - half, means[own]), (x[own] + half, means[own]), coloured)
            )
    return marks


def interval_marks(aspect: Aspect, trace: Trace, figures: Floats) -> list[Mark]:
    marks: list[Mark] = []
    x = dodged(aspect, trace.x, trace.groups)
    for group in np.unique(trace.groups).tolist():
        own = trace.groups == group
        narrow, wide = figures[2:4, own], figures[4:6, own]
        marks += _wide(aspect, trace, x[own], wide, COLOURS[group])
        marks += _narrow(trace, x[own], narrow, COLOURS[group])
    return marks


def interval_keys(
    aspect: Aspect, trace: Trace, figures: Floats, level: float, is_posterior: bool = False
) -> list[Key]:
    kinds = ("credible", "predictive") if is_posterior else ("confidence", "prediction")
    colour = GREY if aspect.group_names else COLOURS[0]
    noun, x, span = "interval", np.array([0.5]), np.array([[0.0], [1.0]])
    if trace.is_curve:
        noun, x, span = "band", np.array([0.0, 1.0]), np.array([[0.05, 0.05], [0.95, 0.95]])
    samples = _narrow(trace, x, span, colour), _wide(aspect, trace, x, span, colour)
    return [
        Key(f"{percent(level)} {kind} {noun}", marks)
        for kind, marks, ends in zip(kinds, samples, figures[2:6:2], strict=True)
        if not np.isnan(ends).all()
    ]


def _narrow(trace: Trace, x: Floats, ends: Floats, colour: str) -> list[Mark]:
    """The interval of the mean."""
    if trace.is_curve:
        return [Area(x, ends[0], ends[1], Ink(colour, 0.27))]
    width = 8 if len(trace.x) <= _FEW_BARS else 3.5
    return [strokes((x, ends[0]), (x, ends[1]), Ink(darker(colour), 0.4, width))]


def _wide(aspect: Aspect, trace: Trace, x: Floats, ends: Floats, colour: str) -> list[Mark]:
    """The interval of a new row."""
    if not trace.is_curve:
        width = 1.2 if len(trace.x) <= _FEW_BARS else 0.5
        return [strokes((x, ends[0]), (x, ends[1]), Ink(darker(colour), 0.8, width))]
    edges: list[Mark] = [Line(x, end, Ink(darker(colour), 0.8, 0.8, (4, 3))) for end in ends]
    # Several wide fills would blend into mud.
    return edges if aspect.group_names else [Area(x, ends[0], ends[1], Ink(colour, 0.08)), *edges]


def darker(colour: str) -> str:
    """So that a line shows on top of very many points of its group."""
    return "#" + bytes(part * 3 // 4 for part in bytes.fromhex(colour[1:])).hex()
