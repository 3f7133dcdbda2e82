"""Draws one panel: its grid, the labels of its axes, and its marks."""

import numpy as np

from .canvas import Box, Canvas
from .chart import FAINT, GREY, Ink, Panel, strokes
from .frame import Frame
from .lettering import BODY, NOTE, shortened, width_of
from .scales import Axis, Tick, ticks

LINE_HEIGHT = 16

_GRID = Ink(FAINT, width=0.8)
_BASELINE = Ink(GREY, width=0.8)
_GAP = 6
_NARROWEST_NAME = 44


def draw_panel(canvas: Canvas, panel: Panel, space: Box) -> None:
    x, y = panel.x, panel.y
    below = LINE_HEIGHT * (2.25 if x.title else 1)
    height = int(space.height - below - LINE_HEIGHT * bool(panel.heading))
    y_ticks = [
        (place, shortened(text, NOTE, 0.4 * space.width))
        for place, text in ticks(y, len(y.names) or max(height // 32, 3))
    ]
    widths = [width_of(text, NOTE) + _GAP for _, text in y_ticks]
    beside = int(max(widths, default=0) + 1.4 * LINE_HEIGHT * bool(y.title))
    box = Box(space.left + beside, int(space.bottom + below), space.width - beside, height)
    frame, x_ticks = Frame(canvas, box, x, y), _ticks_that_fit(x, box.width)
    across, up = (np.array([place for place, _ in marked]) for marked in (x_ticks, y_ticks))
    grid = [strokes((x.low, up), (x.high, up), _GRID)] if y_ticks else []
    if x_ticks and x.kind != "names":
        grid.append(strokes((across, y.low), (across, y.high), _GRID))
    frame.draw([*grid, *panel.marks])
    canvas.stroke(frame.points([x.low, x.high], y.low), _BASELINE)
    for (_, text), (left, _) in zip(x_ticks, frame.points(across, y.low), strict=True):
        half = width_of(text, NOTE) / 2
        if space.left - _GAP <= left - half and left + half <= space.left + space.width + 2 * _GAP:
            canvas.write(left, box.bottom - 14, text, NOTE, "center")
    for (_, text), (_, level) in zip(y_ticks, frame.points(x.low, up), strict=True):
        canvas.write(box.left - _GAP, level - 3.5, text, NOTE, "right")
    middle, top = box.left + box.width / 2, box.bottom + box.height
    canvas.write(middle, space.bottom + 3, shortened(x.title, BODY, box.width), BODY, "center")
    y_title = shortened(y.title, BODY, box.height)
    canvas.write(space.left + 9, top - box.height / 2, y_title, BODY, "center", turn=90)
    canvas.write(box.left, top + 5, shortened(panel.heading, BODY, box.width), BODY)


def _ticks_that_fit(axis: Axis, length: float) -> list[Tick]:
    """As many as have room for their labels side by side."""
    if axis.names:
        widest = max(width_of(name[:20], NOTE) for name in axis.names[:: len(axis.names) // 50 + 1])
        all_fit = len(axis.names) * (min(widest, _NARROWEST_NAME) + _GAP) <= length
        marked = ticks(axis, len(axis.names) if all_fit else int(length // (widest + _GAP)) or 1)
        room = length / len(marked) - _GAP / 2
        return [(place, shortened(name, NOTE, room)) for place, name in marked]
    for most in range(max(int(length // 55), 6), 1, -1):
        marked = ticks(axis, most)
        if len(marked) < 2:
            break
        room = length * (marked[1][0] - marked[0][0]) / (axis.high - axis.low) - 2 * _GAP
        if all(width_of(text, NOTE) <= room for _, text in marked):
            break
    return marked
