"""Finishes a chart at a given width, and saves it as SVG or PNG. Lengths are in points.

matplotlib's locators choose the ticks, and its tight layout fits the panels into the figure. The
title, notes and legend stand above the figure, and the saved area is widened to take them in.
"""

# matplotlib.dates has no type annotations.
# mypy: allow-untyped-calls

import math
import threading
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from io import BytesIO
from itertools import product
from typing import Any, Literal

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.dates import AutoDateFormatter, AutoDateLocator, date2num
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator
from matplotlib.transforms import Bbox

from ...arrays import Floats, Integers
from .chart import BLACK, FAINT, GREY, POINTS_PER_INCH, AxisRange, Chart, DensePoints, Panel, Style
from .lettering import (
    BODY_SIZE,
    FONTS,
    NOTE_SIZE,
    TITLE_SIZE,
    shortened,
    shortened_apart,
    title_lines,
    width_of,
    wrap,
)

Ticks = dict[float, str]
"""The labels of an axis, by their positions."""

_SIDE_MARGIN, _BOTTOM_MARGIN, _PANEL_GAP = 16, 12, 22
_TITLE_HEIGHT, _NOTE_HEIGHT, _KEY_HEIGHT, _HEADER_GAP = 30, 14, 17, 20
_TITLE_LINE_HEIGHT = 19
_SWATCH_WIDTH, _SWATCH_GAP, _KEY_GAP = 20, 5, 14
_SMALL_PANEL_WIDTH, _SMALL_PANEL_HEIGHT = 180, 138
_X_AXIS_HEIGHT, _Y_TITLE_WIDTH = 36, 20

_X_TICK_SPACING, _Y_TICK_SPACING, _LABEL_GAP = 55, 32, 8
_SLANT = 40  # In degrees.
_LEAST_SLANTED_SPACING = 22
_LINE_SPACING = 1.1  # In ems, between labels that stand upright.
_LONGEST_SLANTED_NAME = 130
_SMALLEST_FONT = 5
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896  # Python's dates run from the year 1 to 9999.

_LONE_OPACITY, _FULL_OPACITY = 0.35, 0.85
_OPACITY_STEPS = 32  # Few enough that the image compresses well.
_NAME_DIRECTIONS = ((1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1))
_NAME_DISTANCES = (7, 18, 32, 48)

_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # A name with dollar signs is not a formula.
    "text.color": BLACK,
    "text.hinting": "no_hinting",  # Text in a PNG is then as wide as it was measured.
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": BODY_SIZE,
    "svg.fonttype": "none",  # Text is saved as text, and not as outlines.
    "svg.hashsalt": "leastwise",  # The ids are then the same each time.
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.labelcolor": BLACK,
    "axes.labelpad": 7,
    "axes.titlelocation": "left",
    "axes.titlesize": BODY_SIZE,
    "axes.titley": 1,
    **{f"axes.spines.{side}": False for side in ("left", "right", "top")},
    "grid.color": FAINT,
    "xtick.bottom": False,
    "ytick.left": False,
    **{f"{axis}tick.labelcolor": GREY for axis in "xy"},
    **{f"{axis}tick.labelsize": NOTE_SIZE for axis in "xy"},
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
    "legend.handlelength": _SWATCH_WIDTH / BODY_SIZE,
    "legend.handleheight": 0.9,
    "legend.handletextpad": _SWATCH_GAP / BODY_SIZE,
    "legend.columnspacing": _KEY_GAP / BODY_SIZE,
    **{f"date.autoformatter.{unit}": "%Y-%m-%d %H:%M" for unit in ("hour", "minute")},
    "date.autoformatter.second": "%Y-%m-%d %H:%M:%S",
}
# matplotlib has one style for the whole process, so charts take turns to set it and put it back.
_STYLE_LOCK = threading.Lock()


def render(draw: Callable[[], Chart], width: int, form: Literal["svg", "png"]) -> bytes:
    # A generic family is for an SVG's viewer. In a PNG it would only slow every piece of text.
    fonts = [name for name in FONTS if form == "svg" or name != "sans-serif"]
    with _STYLE_LOCK, matplotlib.style.context(_STYLE | {"font.family": fonts}, after_reset=True):
        chart, room = draw(), width - 2 * _SIDE_MARGIN
        title = title_lines(chart.title, room)
        _arrange_panels(chart, room)
        top = _add_header(chart, title, room)
        for points in chart.dense_points:
            _shade(chart.panels[-1], points)
        if chart.named_points:
            _name_points(chart.panels[-1].axes, chart.named_points)

        options: dict[str, Any]
        if form == "svg":
            left_out = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            options = {"metadata": {"Title": " ".join(title), **left_out}}
        else:
            options = {"metadata": {"Software": None}, "pil_kwargs": {"compress_level": 3}}
            options["dpi"] = 2 * POINTS_PER_INCH
        corners = np.array([(-_SIDE_MARGIN, -_BOTTOM_MARGIN), (room + _SIDE_MARGIN, top)])
        page, file = Bbox(corners / POINTS_PER_INCH), BytesIO()
        chart.figure.savefig(file, format=form, bbox_inches=page, **options)
        return file.getvalue()


def _arrange_panels(chart: Chart, room: int) -> None:
    """Labels the panels, and sizes the figure to hold them in a grid that is `room` wide."""
    figure, panels = chart.figure, chart.panels
    most_columns = (room + _PANEL_GAP) // (_SMALL_PANEL_WIDTH + _PANEL_GAP)
    n_rows = math.ceil(len(panels) / most_columns)
    n_columns = math.ceil(len(panels) / n_rows)
    width, height = (room + _PANEL_GAP) / n_columns - _PANEL_GAP, _panel_height(panels, room)

    grid, slant_height = figure.add_gridspec(n_rows, n_columns), 0
    headings = shortened_apart([panel.heading for panel in panels], BODY_SIZE, width - _LABEL_GAP)
    for index, panel in enumerate(panels):
        panel.axes.set_subplotspec(grid[index])
        panel.axes.set_title(headings[index])
        panel.axes.grid(axis="y" if panel.x.names else "both")
        y_axis_width = _label_y_axis(panel, width, height - _X_AXIS_HEIGHT)
        slant_height = max(slant_height, _label_x_axis(panel, width - y_axis_width))
    figure.set_size_inches(np.array([room, n_rows * (height + slant_height)]) / POINTS_PER_INCH)
    # Given any `rect`, even the whole figure, the engine would measure everything twice.
    engine = TightLayoutEngine(pad=0, h_pad=1.2, w_pad=_PANEL_GAP / BODY_SIZE, rect=None)  # type: ignore[arg-type]
    engine.execute(figure)


def _panel_height(panels: Sequence[Panel], room: int) -> int:
    """The height of each panel, which gives a line to each name on its y axis."""
    n_names = len(panels[0].y.names)
    if len(panels) > 1:
        return max(_SMALL_PANEL_HEIGHT, 60 + 14 * n_names)
    if n_names:
        return 50 + n_names * (28 if n_names < 10 else 18)
    return min(160 + room // 3, 420)


def _add_header(chart: Chart, title: Sequence[str], room: int) -> float:
    """Writes the title, the notes and the legend above the figure. Returns the y of their top."""
    words = [shortened(word, NOTE_SIZE, room) for word in " ".join(chart.notes).split()]
    notes = wrap([width_of(word, NOTE_SIZE) for word in words], width_of(" ", NOTE_SIZE), room)
    legend = _legend_lines(chart.keys + chart.group_keys, room)
    if len(legend) > 1:
        legend = _legend_lines(chart.keys, room) + _legend_lines(chart.group_keys, room)

    figure, height = chart.figure, chart.figure.bbox.height
    y = height + _HEADER_GAP + _NOTE_HEIGHT * len(notes) + _KEY_HEIGHT * len(legend)
    top = y + _TITLE_HEIGHT + _TITLE_LINE_HEIGHT * (len(title) - 1)
    for index, text in enumerate(title):
        baseline = top - _TITLE_HEIGHT - _TITLE_LINE_HEIGHT * index + 3
        figure.text(0, baseline / height, text, size=TITLE_SIZE)
    for line in notes:
        y -= _NOTE_HEIGHT
        text = " ".join(words[index] for index in line)
        figure.text(0, y / height, text, size=NOTE_SIZE, color=GREY)
    for keys in legend:
        y -= _KEY_HEIGHT
        figure.legend(
            [
                Patch(**style) if "facecolor" in style else Line2D([], [], **style)
                for _, style in keys
            ],
            [text for text, _ in keys],
            ncols=len(keys),
            loc="center left",
            bbox_to_anchor=(0, y / height),
            bbox_transform=figure.transFigure,
        )
    return top


def _legend_lines(keys: Sequence[tuple[str, Style]], room: float) -> list[list[tuple[str, Style]]]:
    """The keys, wrapped like words. One legend's columns would be as wide as their longest keys."""
    swatch = _SWATCH_WIDTH + _SWATCH_GAP
    texts = shortened_apart([text for text, _ in keys], BODY_SIZE, room - swatch)
    lines = wrap([swatch + width_of(text, BODY_SIZE) for text in texts], _KEY_GAP, room)
    return [[(texts[index], keys[index][1]) for index in line] for line in lines]


def _label_y_axis(panel: Panel, panel_width: float, length: float) -> float:
    """Sets the ticks and title of the y axis, and returns the width that they take."""
    y = panel.y
    if y.names:
        ticks: Ticks = dict(enumerate(shortened_apart(y.names, NOTE_SIZE, 0.4 * panel_width)))
    else:
        ticks = _ticks(y, max(int(length // _Y_TICK_SPACING), 3))
    panel.axes.set_yticks(list(ticks), list(ticks.values()))
    panel.axes.set_ylabel(shortened(y.title, BODY_SIZE, length))
    return _widest(ticks) + _LABEL_GAP + (_Y_TITLE_WIDTH if y.title else 0)


def _label_x_axis(panel: Panel, length: float) -> int:
    """Sets the ticks and title of the x axis, and returns the height that any slant adds.

    Labels that would touch are slanted. If they would still touch, they stand upright and shrink.
    """
    x, title = panel.x, panel.x.title
    if x.names:
        # Hundreds of names cannot be read at any angle, so the title says how many are shown.
        stride, ems_per_point = 1, len(x.names) * _LINE_SPACING / length
        if _SMALLEST_FONT * ems_per_point > 1:
            stride = math.ceil(NOTE_SIZE * ems_per_point)
            title += f" (1 in {stride} is named)"
        spacing = stride * length / len(x.names)
        room = max(spacing - _LABEL_GAP, _LONGEST_SLANTED_NAME)
        names = shortened_apart(x.names[::stride], NOTE_SIZE, room)
        ticks: Ticks = {stride * index: name for index, name in enumerate(names)}
    else:
        most = max(int(length // _X_TICK_SPACING), 6)
        widest = _widest(_ticks(x, most))
        usable = length - widest / 2  # The label at an end may overhang the axis.
        ticks = _ticks(x, int(np.clip(usable // (widest + _LABEL_GAP), 2, most)))
        positions = np.array([x.low, *ticks, x.high])
        gaps = np.diff(np.log(positions) if x.kind == "log" else positions)
        spacing = usable * min(gaps[1:-1] / gaps.sum(), default=1)

    angle, size = 0, float(NOTE_SIZE)
    if _widest(ticks) + _LABEL_GAP > spacing:
        angle = _SLANT if spacing >= _LEAST_SLANTED_SPACING else 90
        size = min(size, spacing / _LINE_SPACING)
    slant: Style = {"rotation": angle, "rotation_mode": "xtick", "size": size} if angle else {}
    panel.axes.set_xticks(list(ticks), list(ticks.values()), **slant)
    panel.axes.set_xlabel(shortened(title, BODY_SIZE, length))
    return round(_widest(ticks) * size / NOTE_SIZE * math.sin(math.radians(angle)))


def _widest(ticks: Ticks) -> float:
    return max((width_of(text, NOTE_SIZE) for text in ticks.values()), default=0)


def _ticks(axis: AxisRange, most: int) -> Ticks:
    """Round values within the range. Numbers divide it into at most about `most` steps."""
    if axis.kind == "unlabelled":
        return {}
    if axis.kind == "log":
        powers = LogLocator(numticks=most + 1).tick_values(axis.low, axis.high)
        ticks = {
            power: f"{power:,.0f}" if power < 1e7 else f"1e{math.log10(power):.0f}"
            for power in powers
        }
    elif axis.kind == "date" and _FIRST_DAY < axis.low < axis.high < _LAST_DAY:
        # Unless `maxticks` is well above `minticks`, the locator has no interval for some ranges.
        locator = AutoDateLocator(UTC, minticks=3 if most >= 8 else 2, maxticks=max(most, 6))
        days = locator.tick_values(_EPOCH + timedelta(axis.low), _EPOCH + timedelta(axis.high))
        write = AutoDateFormatter(locator, UTC)
        origin = date2num(_EPOCH)  # This is 0, unless the host program has set another epoch.
        ticks = {day - origin: write(day) for day in days}
    else:
        ticks = _number_ticks(axis, most)
    return {value: text for value, text in ticks.items() if axis.low <= value <= axis.high}


def _number_ticks(axis: AxisRange, most: int) -> Ticks:
    """Numbers with equal decimals. matplotlib's labels would leave an offset for readers to add."""
    values = MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(axis.low, axis.high)
    step = (values[-1] - values[0]) / (len(values) - 1)
    # These are powers of ten. The 1.5 keeps a step of 0.0999... from counting as one of 0.01.
    last_digit = math.floor(math.log10(1.5 * step))
    first_digit = math.floor(math.log10(max(abs(axis.low), abs(axis.high))))
    if first_digit < -4 or last_digit >= 7:
        spec = f".{max(first_digit - last_digit, 0)}e"
    else:
        comma = "," if first_digit > 3 else ""  # Four digits may be a year.
        spec = f"{comma}.{max(-last_digit, 0)}f"
    return {
        value: format(value, spec).replace("-", "−") if abs(value) > step / 2 else "0"
        for value in values
    }


def _shade(panel: Panel, points: DensePoints) -> None:
    """Draws points as one image, whose size does not depend on their number.

    A pixel takes the colour of its commonest group, and darkens with the log of its count.
    """
    width, height = map(round, panel.axes.bbox.size)
    columns, rows = _pixels(points.x, panel.x, width), _pixels(points.y, panel.y, height)
    shape = int(points.groups.max()) + 1, height, width
    cells = (points.groups * height + rows) * width + columns
    counts = np.bincount(cells, minlength=np.prod(shape)).astype(np.float32).reshape(shape)
    # Each count spreads to its neighbours along both axes, so that a lone outlier shows as a dot.
    for view in (counts, counts.swapaxes(1, 2)):
        spill = 0.75 * view
        view[:, 1:] += spill[:, :-1]
        view[:, :-1] += spill[:, 1:]
    total = counts.sum(axis=0)
    darkness = np.log(np.maximum(total, 1)) / np.log(max(total.max(), 8))
    opacity = _LONE_OPACITY * np.minimum(total, 1) + (_FULL_OPACITY - _LONE_OPACITY) * darkness
    palette = (255 * to_rgba_array(list(points.colours))).round().astype(np.uint8)
    image = palette.take(counts.argmax(axis=0), axis=0)
    image[..., 3] = np.rint(opacity * _OPACITY_STEPS) * (255 / _OPACITY_STEPS)
    axes = panel.axes
    axes.imshow(image, extent=(0, 1, 0, 1), transform=axes.transAxes, zorder=points.zorder)


def _pixels(values: Floats, axis: AxisRange, n_pixels: int) -> Integers:
    shares = (values - axis.low) / (axis.high - axis.low)
    return (n_pixels * shares).clip(0, n_pixels - 1).astype(np.intp)


def _name_points(axes: Axes, named_points: Sequence[tuple[str, float, float]]) -> None:
    """Puts each name where it hides least, with a line to its point if it could be misread."""
    named = axes.transData.transform([(x, y) for _, x, y in named_points])
    drawn = [line.get_xydata() for line in axes.lines if line.get_linestyle() == "None"]
    dots = axes.transData.transform(np.vstack(drawn))
    taken: list[Bbox] = []
    for (name, x, y), point in zip(named_points, named, strict=True):
        text = shortened(name, BODY_SIZE, axes.bbox.width / 3)
        half_size = np.array([width_of(text, BODY_SIZE), BODY_SIZE]) / 2
        candidates = []
        for distance, direction in product(_NAME_DISTANCES, _NAME_DIRECTIONS):
            centre = point + direction * (half_size + distance / np.hypot(*direction))
            box = Bbox([centre - half_size, centre + half_size])
            gaps = _distances(box, named)
            needs_line = distance > _NAME_DISTANCES[0] or (gaps < distance + _LABEL_GAP).sum() > 1
            # The costs are compared in order, so each matters more than all that follow it.
            leaves_panel = axes.bbox.count_contains(box.corners()) < 4
            n_clashes = box.padded(1).count_overlaps(taken) + (gaps < 6).sum()
            clutter = (_distances(box, dots) < 3).sum() + distance / 20 + (1 if needs_line else 0)
            candidates.append(((leaves_panel, n_clashes, clutter), box, needs_line))
        _, box, needs_line = min(candidates, key=lambda candidate: candidate[0])
        taken.append(box)
        line = {"arrowstyle": "-", "color": GREY, "linewidth": 0.7, "shrinkA": 0, "shrinkB": 3}
        axes.annotate(
            text,
            (x, y),
            (box.x0 - point[0], box.y0 + 2 - point[1]),
            textcoords="offset points",
            arrowprops=line if needs_line else None,
            bbox={"visible": False, "pad": 1},  # The line stops at this box.
        )


def _distances(box: Bbox, points: Floats) -> Floats:
    """The distance from a box to each of the `(n, 2)` points, which is zero inside the box."""
    return np.asarray(np.hypot(*(points - points.clip(box.min, box.max)).T))
