"""Sets a chart on the page: its title, notes and legend, and then its panels."""

import math
from collections.abc import Sequence

from ...budget import claim
from .canvas import PNG_SCALE, Box, Canvas, Format
from .chart import Chart, Key, Panel
from .frame import Frame
from .lettering import BODY, NOTE, TITLE, shortened, width_of, wrapped
from .panels import LINE_HEIGHT, draw_panel
from .scales import Axis

_MARGIN = 16
_NOTE_HEIGHT = 14
_SWATCH = 20
_GUTTER = 22
_SMALL_PANEL = Box(0, 0, 180, 130)
_BYTES_PER_PIXEL = 50
_UNIT = Axis("", 0, 1)


def render(chart: Chart, width: int, form: Format) -> bytes:
    room = width - 2 * _MARGIN
    title = shortened(chart.title, TITLE, room)
    notes = wrapped(" ".join(chart.notes), NOTE, room)
    legend = _legend_rows([*chart.keys, *chart.groups], room)
    if len(legend) > 1:
        legend = _legend_rows(chart.keys, room) + _legend_rows(chart.groups, room)
    spaces = _panel_spaces(chart.panels, room)
    heading = _MARGIN + 34 + _NOTE_HEIGHT * len(notes) + (LINE_HEIGHT + 1) * len(legend)
    height = int(spaces[0].bottom + spaces[0].height + heading)
    claim(memory=_BYTES_PER_PIXEL * width * height * PNG_SCALE**2, work=1e8)
    canvas = Canvas(width, height, title, form)
    baseline = height - _MARGIN - 11
    canvas.write(_MARGIN, baseline, title, TITLE)
    baseline -= 3
    for line in notes:
        baseline -= _NOTE_HEIGHT
        canvas.write(_MARGIN, baseline, line, NOTE)
    baseline -= 4
    for row in legend:
        baseline -= LINE_HEIGHT + 1
        for left, key in row:
            Frame(canvas, Box(left, baseline - 1, _SWATCH, 10), _UNIT, _UNIT).draw(key.marks)
            canvas.write(left + _SWATCH + 5, baseline, key.text, BODY)
    for panel, space in zip(chart.panels, spaces, strict=True):
        draw_panel(canvas, panel, space)
    return canvas.finished()


def _legend_rows(keys: Sequence[Key], room: int) -> list[list[tuple[float, Key]]]:
    """Each key with its left edge, flowed like words."""
    rows: list[list[tuple[float, Key]]] = []
    used = math.inf
    for key in keys:
        text = shortened(key.text, BODY, room - _SWATCH - 5)
        width = _SWATCH + 5 + width_of(text, BODY)
        if used + width > room:
            rows.append([])
            used = 0
        rows[-1].append((_MARGIN + used, key._replace(text=text)))
        used += width + 14
    return rows


def _panel_spaces(panels: Sequence[Panel], room: int) -> list[Box]:
    """In reading order."""
    if len(panels) == 1:
        names = len(panels[0].y.names)
        height = 50 + names * (28 if names < 10 else 18) if names else min(160 + room // 3, 420)
        return [Box(_MARGIN, _MARGIN - 4, room, height)]
    most_columns = int((room + _GUTTER) // (_SMALL_PANEL.width + _GUTTER))
    rows = math.ceil(len(panels) / most_columns)
    columns = math.ceil(len(panels) / rows)
    across, down = (room + _GUTTER) // columns, _SMALL_PANEL.height + _GUTTER / 2
    return [
        _SMALL_PANEL._replace(
            left=_MARGIN + across * (place % columns),
            bottom=_MARGIN - 4 + down * (rows - 1 - place // columns),
            width=across - _GUTTER,
        )
        for place in range(len(panels))
    ]
