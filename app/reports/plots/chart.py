"""What every picture is drawn on: panels of matplotlib's axes, under a title, notes and a legend.

A chart only records whatever depends on the picture's width, and `render` finishes that part.
matplotlib is slow to import, so it is not loaded until a chart is made.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Floats, Integers
from ...design.design import Design
from ...formula.syntax import label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Style = dict[str, Any]
"""Keyword arguments for a matplotlib artist."""

POINTS_PER_INCH = 72

# Okabe and Ito's colours, which colour-blind readers tell apart, with a darker yellow.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#999933")
BLUE, VERMILION = COLOURS[:2]
BLACK, GREY, FAINT = "#1c2530", "#5b6672", "#e4e8ec"
GUIDE: Style = {"color": GREY, "linewidth": 1, "dashes": (4, 3)}
"""The style of a reference line, such as the one at zero."""

# Values of `zorder`. matplotlib puts the grid at 0.5, bands at 1 and lines at 2.
UNDER_POINTS, UNDER_BANDS, OVER_LINES = 0.7, 0.8, 2.1

# Each colour has a marker, so that groups differ in grey too. The sizes even out their areas.
_MARKERS = "o^sDvPX<"
_MARKER_SIZES = (1, 1.1, 0.9, 0.85, 1.1, 1.2, 1.2, 1.1)
_MOST_LARGE_DOTS, _MOST_DOTS = 200, 1_000
_SMALLEST_MARGIN, _LARGEST_MARGIN = 1e-280, 1e305  # Beyond these, matplotlib finds no ticks.


class AxisRange(NamedTuple):
    """The title and limits of an axis. Names stand at 0, 1, 2..., and dates are days from 1970."""

    title: str
    low: float
    high: float
    kind: Literal["number", "date", "log", "names", "unlabelled"] = "number"
    names: Sequence[str] = ()

    @classmethod
    def of_names(cls, title: str, names: Sequence[str]) -> "AxisRange":
        return cls(title, low=-0.5, high=len(names) - 0.5, kind="names", names=names)

    @classmethod
    def around(cls, title: str, values: ArrayLike, *extras: ArrayLike) -> "AxisRange":
        """A range that holds all the values, and as much of the extras as does not squash them."""
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        reach = 1.5 * (high - low) or math.inf
        wanted = np.concatenate([[low, high], *map(np.ravel, extras)])
        wanted = wanted[np.isfinite(wanted)].clip(low - reach, high + reach)
        low, high = float(wanted.min()), float(wanted.max())
        margin = 0.04 * (high - low)
        if margin <= 1e-15 * abs(low):  # The values differ only by rounding, if at all.
            margin = 0.05 * abs(low) or 1
        if not _SMALLEST_MARGIN < margin < _LARGEST_MARGIN:
            raise OverflowError
        return cls(title, low - margin, high + margin)

    def for_response(self, design: Design) -> "AxisRange":
        """The same range, labelled with dates if the design's response is a column of dates."""
        is_date = design.kinds.get(label(design.terms.response)) == "date"
        return self._replace(kind="date") if is_date else self


class Panel(NamedTuple):
    axes: "Axes"
    x: AxisRange
    y: AxisRange
    heading: str


class DensePoints(NamedTuple):
    """Points that are too many to draw one by one. `groups` is each one's index into `colours`."""

    x: Floats
    y: Floats
    groups: Integers
    colours: Sequence[str]
    zorder: float


class Chart:
    def __init__(self, title: str, *notes: str) -> None:
        from matplotlib.figure import Figure

        self.figure = Figure(dpi=POINTS_PER_INCH)  # A pixel is then a point.
        self.title, self.notes = title, list(notes)
        self.panels: list[Panel] = []
        self.keys: list[tuple[str, Style]] = []
        """The legend. A style with a `facecolor` is shown as an area, and any other as a line."""
        self.group_keys: list[tuple[str, Style]] = []
        """The legend's keys to the groups' colours, which stay together."""
        self.named_points: list[tuple[str, float, float]] = []
        """The name, x and y of each point that is labelled on the last panel."""
        self.dense_points: list[DensePoints] = []

    def panel(self, x: AxisRange, y: AxisRange, heading: str = "") -> "Axes":
        """Adds a panel, and returns the axes to draw on."""
        axes = self.figure.add_subplot(xlim=(x.low, x.high), ylim=(y.low, y.high))
        if x.kind == "log":
            axes.set_xscale("log")
            axes.minorticks_off()
        self.panels.append(Panel(axes=axes, x=x, y=y, heading=heading))
        return axes

    def key(self, text: str, style: Style) -> Style:
        """Adds a style to the legend, and returns the style to draw with."""
        self.keys.append((text, style))
        return style

    def scatter(
        self,
        x: Floats,
        y: Floats,
        groups: Integers | None = None,
        colours: Sequence[str] = COLOURS,
        zorder: float = UNDER_BANDS,
    ) -> None:
        """Draws points on the last panel: as dots if they are few, or else shaded by density."""
        if groups is None:
            groups = np.zeros(len(x), np.intp)
        is_finite = np.isfinite(y)
        if not is_finite.all():
            x, y, groups = x[is_finite], y[is_finite], groups[is_finite]
        if len(x) > _MOST_DOTS:
            points = DensePoints(x=x, y=y, groups=groups, colours=colours, zorder=zorder)
            self.dense_points.append(points)
            return
        alpha, size = (0.7, 5.5) if len(x) <= _MOST_LARGE_DOTS else (0.55, 4.2)
        for group in np.unique(groups).tolist():
            style, in_group = dots(colours[group], size, group), groups == group
            self.panels[-1].axes.plot(x[in_group], y[in_group], alpha=alpha, zorder=zorder, **style)


def dots(colour: str, size: float = 7, group: int = 0, *, is_hollow: bool = False) -> Style:
    """The style of points that are not joined, with the marker of their group."""
    style: Style = {"color": colour, "linestyle": "none", "snap": False}
    style |= {"marker": _MARKERS[group], "markersize": size * _MARKER_SIZES[group]}
    if is_hollow:
        style |= {"markerfacecolor": "white", "markeredgewidth": 1.2}
    return style


def darker(colour: str) -> str:
    """A darker shade of a colour, in which a line shows on top of many points of that colour."""
    return "#" + bytes(channel * 3 // 4 for channel in bytes.fromhex(colour[1:])).hex()


def percent(share: float) -> str:
    return f"{100 * share:.10g}%"


def share_decimals(share: float) -> int:
    """The decimals to give a share: 3, or up to 12 if fewer would round it up to 1."""
    return next((decimals for decimals in range(3, 13) if round(share, decimals) < 1), 3)


def number(value: float | None, digits: int = 4) -> str:
    """A number to so many significant digits. Below a billion, it keeps every whole digit."""
    assert value is not None
    if 10**digits <= abs(value) < 1e9:
        return f"{value:,.0f}".replace("-", "−")
    return f"{value:z,.{digits}g}".replace("-", "−")
