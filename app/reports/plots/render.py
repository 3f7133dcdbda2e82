"""Lays a chart out at a given width, in points, and saves it as SVG or PNG."""

import math
import threading
from collections.abc import Callable, Sequence
from io import BytesIO
from typing import Any, Literal

import matplotlib.style
import numpy as np
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from . import points
from .chart import BLACK, FAINT, GREY, Chart, Panel, Style
from .lettering import BODY, FONTS, NOTE, TITLE, shortened, shortened_apart, width_of, wrapped
from .ticks import x_ticks, y_ticks

_MARGIN, _FOOT = 16, 12
_GUTTER = 22
_SWATCH, _SWATCH_GAP, _KEY_GAP = 20, 5, 14
_NOTE_HEIGHT, _KEY_HEIGHT = 14, 17
_SMALL_WIDTH, _SMALL_HEIGHT = 180, 138

_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a name with dollar signs is not a formula
    "text.color": BLACK,
    "text.hinting": "no_hinting",  # so that a PNG's text is as wide as it was measured
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": BODY,
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "leastwise",  # ids are the same each time
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.labelcolor": BLACK,
    "axes.labelpad": 7,
    "axes.titlelocation": "left",
    "axes.titlesize": BODY,
    "axes.titley": 1,
    **{f"axes.spines.{side}": False for side in ("left", "right", "top")},
    "grid.color": FAINT,
    "xtick.bottom": False,
    "ytick.left": False,
    **{f"{axis}tick.labelcolor": GREY for axis in "xy"},
    **{f"{axis}tick.labelsize": NOTE for axis in "xy"},
    "lines.linewidth": 1.8,
    "lines.markeredgewidth": 0,
    "lines.scale_dashes": False,
    "lines.solid_capstyle": "butt",
    "patch.linewidth": 0,
    "image.aspect": "auto",
    "image.interpolation": "nearest",
    "image.origin": "lower",
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0,
    "legend.handlelength": _SWATCH / BODY,
    "legend.handleheight": 0.9,
    "legend.handletextpad": _SWATCH_GAP / BODY,
    "legend.columnspacing": _KEY_GAP / BODY,
    **{f"date.autoformatter.{unit}": "%Y-%m-%d %H:%M" for unit in ("hour", "minute")},
    "date.autoformatter.second": "%Y-%m-%d %H:%M:%S",
}
# matplotlib has one style for the whole process, so charts take turns to set it and put it back.
_STYLE_LOCK = threading.Lock()


def render(draw: Callable[[], Chart], width: int, form: Literal["svg", "png"]) -> bytes:
    # A generic family is for an SVG's viewer. In a PNG it would only slow every piece of text.
    fonts = [name for name in FONTS if form == "svg" or name != "sans-serif"]
    with _STYLE_LOCK, matplotlib.style.context(_STYLE | {"font.family": fonts}, after_reset=True):
        chart, file = draw(), BytesIO()
        title = shortened(chart.title, TITLE, width - 2 * _MARGIN)
        _lay_out(chart, title, width)
        for cloud in chart.clouds:
            points.shade(chart.panels[-1], cloud)
        if chart.labels:
            points.label(chart.panels[-1].axes, chart.labels)
        if form == "svg":
            unsaid = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            chart.figure.savefig(file, format=form, metadata={"Title": title, **unsaid})
        else:
            options = {"metadata": {"Software": None}, "pil_kwargs": {"compress_level": 3}}
            chart.figure.savefig(file, format=form, dpi=144, **options)  # type: ignore[arg-type]
        return file.getvalue()


def _lay_out(chart: Chart, title: str, width: int) -> None:
    """The heading takes the lines that it needs, and the panels share the rest."""
    figure, room = chart.figure, width - 2 * _MARGIN
    notes = wrapped(" ".join(chart.notes), NOTE, room)
    legend = _flowed(chart.keys + chart.group_keys, room)
    if len(legend) > 1:
        legend = _flowed(chart.keys, room) + _flowed(chart.group_keys, room)
    rows, columns, panel_height = _grid(chart.panels, room)
    body = rows * panel_height
    height = _FOOT + body + 50 + _NOTE_HEIGHT * len(notes) + _KEY_HEIGHT * len(legend)

    # The panels are laid out on a figure of their own size, which then grows around them.
    figure.set_size_inches(room / 72, body / 72)
    _arrange(chart, rows, columns)
    inner = figure.subplotpars
    x = _MARGIN + room * np.array([inner.left, inner.right])
    y = _FOOT + body * np.array([inner.bottom, inner.top])
    figure.set_size_inches(width / 72, height / 72)
    figure.subplots_adjust(x[0] / width, y[0] / height, x[1] / width, y[1] / height)

    left, top = _MARGIN / width, height - 30
    figure.text(left, (top + 3) / height, title, size=TITLE)
    for line in notes:
        top -= _NOTE_HEIGHT
        figure.text(left, top / height, line, size=NOTE, color=GREY)
    for row in legend:
        top -= _KEY_HEIGHT
        handles = [Patch(**key) if "facecolor" in key else Line2D([], [], **key) for _, key in row]
        texts = [text for text, _ in row]
        figure.legend(handles, texts, loc=(left, (top - 7) / height), ncols=len(row))


def _arrange(chart: Chart, rows: int, columns: int) -> None:
    figure = chart.figure
    grid = figure.add_gridspec(rows, columns)
    width, height = (figure.bbox.width + _GUTTER) / columns - _GUTTER, figure.bbox.height / rows
    headings = shortened_apart([panel.heading for panel in chart.panels], BODY, width - 10)
    for place, panel in enumerate(chart.panels):
        panel.axes.set_subplotspec(grid[place])
        panel.axes.set_title(headings[place])
        _mark_axes(panel, width, height - 36)
    # Given any `rect`, even the whole figure, it would measure everything twice.
    layout = TightLayoutEngine(pad=0, h_pad=1.2, w_pad=_GUTTER / BODY, rect=None)  # type: ignore[arg-type]
    layout.execute(figure)


def _grid(panels: Sequence[Panel], room: int) -> tuple[int, int, int]:
    """The numbers of rows and columns, and the height of a row."""
    if len(panels) > 1:
        rows = math.ceil(len(panels) / ((room + _GUTTER) // (_SMALL_WIDTH + _GUTTER)))
        height = max(_SMALL_HEIGHT, 60 + 14 * len(panels[0].y.names))
        return rows, math.ceil(len(panels) / rows), height
    if names := len(panels[0].y.names):
        return 1, 1, 50 + names * (28 if names < 10 else 18)
    return 1, 1, min(160 + room // 3, 420)


def _mark_axes(panel: Panel, width: float, height: float) -> None:
    axes, x, y, _ = panel
    beside = y_ticks(y, height, 0.4 * width)
    width -= max((width_of(text, NOTE) + 7 for text in beside.values()), default=0)
    width -= 20 * bool(y.title)
    below = x_ticks(x, width)
    axes.grid(axis="y" if x.names else "both")
    for axis, ticks in ((axes.xaxis, below), (axes.yaxis, beside)):
        axis.set_ticks(list(ticks), list(ticks.values()))
    axes.set_xlabel(shortened(x.title, BODY, width))
    axes.set_ylabel(shortened(y.title, BODY, height))


def _flowed(keys: Sequence[tuple[str, Style]], room: float) -> list[list[tuple[str, Style]]]:
    """In rows, like words. One legend's columns would each be as wide as their longest key."""
    rows: list[list[tuple[str, Style]]] = []
    used, swatch = math.inf, _SWATCH + _SWATCH_GAP
    texts = shortened_apart([text for text, _ in keys], BODY, room - swatch)
    for text, (_, style) in zip(texts, keys, strict=True):
        width = swatch + width_of(text, BODY)
        if used + width > room:
            rows.append([])
            used = 0
        rows[-1].append((text, style))
        used += width + _KEY_GAP
    return rows
