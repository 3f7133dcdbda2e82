"""What every picture is drawn on: matplotlib's axes, under a title, notes and a legend.

Whatever depends on the picture's width is only noted here, and `render` finishes it. matplotlib
is slow to import, so it is not loaded until a chart is made.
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

# Okabe and Ito's colours, which colour-blind readers tell apart, with a darker yellow.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#999933")
BLUE, VERMILION = COLOURS[:2]
BLACK, GREY, FAINT = "#1c2530", "#5b6672", "#e4e8ec"
GUIDE: Style = {"color": GREY, "linewidth": 1, "dashes": (4, 3)}
BEHIND = 0.8
"""A `zorder` above the grid and below bands and lines."""

# Each colour has its marker, so that groups differ in grey too. The sizes even out their areas.
_MARKERS = tuple(zip("o^sDvPX<", (1, 1.1, 0.9, 0.85, 1.1, 1.2, 1.2, 1.1), strict=True))
_MOST_DOTS = 1_000


class Scale(NamedTuple):
    """The title and range of an axis. Names stand at 0, 1, 2 and so on; dates are days."""

    title: str
    low: float
    high: float
    kind: Literal["number", "date", "log", "names", "bare"] = "number"
    names: Sequence[str] = ()

    @classmethod
    def of_names(cls, title: str, names: Sequence[str]) -> "Scale":
        return cls(title, -0.5, len(names) - 0.5, "names", names)


class Panel(NamedTuple):
    axes: "Axes"
    x: Scale
    y: Scale
    heading: str


class Cloud(NamedTuple):
    """Too many points to draw one by one."""

    x: Floats
    y: Floats
    groups: Integers
    colours: Sequence[str]
    zorder: float


class Chart:
    def __init__(self, title: str, *notes: str) -> None:
        from matplotlib.figure import Figure

        self.figure = Figure(dpi=72)  # so that a pixel is a point
        self.title, self.notes = title, list(notes)
        self.panels: list[Panel] = []
        self.keys: list[tuple[str, Style]] = []
        """The legend. A style with a `facecolor` is shown as an area, and any other as a line."""
        self.group_keys: list[tuple[str, Style]] = []
        """The keys to the colours, which stay together."""
        self.labels: list[tuple[str, float, float]] = []
        """Names for points of the last panel."""
        self.clouds: list[Cloud] = []

    def panel(self, x: Scale, y: Scale, heading: str = "") -> "Axes":
        axes = self.figure.add_subplot(xlim=(x.low, x.high), ylim=(y.low, y.high))
        if x.kind == "log":
            axes.set_xscale("log")
            axes.minorticks_off()
        self.panels.append(Panel(axes, x, y, heading))
        return axes

    def key(self, text: str, style: Style) -> Style:
        """Adds a style to the legend, and gives it back to draw with."""
        self.keys.append((text, style))
        return style

    def scatter(
        self,
        x: Floats,
        y: Floats,
        groups: Integers | None = None,
        colours: Sequence[str] = COLOURS,
        zorder: float = BEHIND,
    ) -> None:
        """Rows on the last panel: dots if they are few, and shaded by density if they are many."""
        groups = np.zeros(len(x), np.intp) if groups is None else groups
        if not (known := np.isfinite(y)).all():
            x, y, groups = x[known], y[known], groups[known]
        if len(x) > _MOST_DOTS:
            self.clouds.append(Cloud(x, y, groups, colours, zorder))
            return
        alpha, size = (0.7, 5.5) if len(x) <= 200 else (0.55, 4.2)
        for group in np.unique(groups).tolist():
            style, own = dots(colours[group], size, group), groups == group
            self.panels[-1].axes.plot(x[own], y[own], alpha=alpha, zorder=zorder, **style)


def dots(colour: str, size: float = 7, group: int = 0, is_hollow: bool = False) -> Style:
    marker, factor = _MARKERS[group]
    style: Style = {"color": colour, "marker": marker, "markersize": size * factor}
    ring = {"markerfacecolor": "white", "markeredgewidth": 1.2} if is_hollow else {}
    return style | ring | {"linestyle": "none", "snap": False}


def darker(colour: str) -> str:
    """So that a line shows on top of very many points of its group."""
    return "#" + bytes(part * 3 // 4 for part in bytes.fromhex(colour[1:])).hex()


def scale_over(title: str, values: ArrayLike, *extras: ArrayLike) -> Scale:
    """Holds all the values, and as much of the extras as does not squash them."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    reach = 1.5 * (high - low) or math.inf
    wanted = np.concatenate([[low, high], *(np.ravel(extra) for extra in extras)])
    wanted = wanted[np.isfinite(wanted)].clip(low - reach, high + reach)
    low, high = float(wanted.min()), float(wanted.max())
    margin = 0.04 * (high - low)
    if margin <= 1e-15 * abs(low):  # nothing varies, or only by rounding
        margin = 0.05 * abs(low) or 1
    if not 1e-280 < margin < 1e305:  # beyond these, matplotlib finds no ticks
        raise OverflowError
    return Scale(title, low - margin, high + margin)


def in_kind(scale: Scale, design: Design) -> Scale:
    """The response's axis has dates if the response is a column of them."""
    is_date = design.kinds.get(label(design.terms.response)) == "date"
    return scale._replace(kind="date") if is_date else scale


def percent(share: float) -> str:
    return f"{100 * share:.10g}%"


def number(value: float | None, digits: int = 4) -> str:
    assert value is not None
    text = f"{value:,.0f}" if 10**digits <= abs(value) < 1e9 else f"{value + 0:,.{digits}g}"
    return text.replace("-", "−")
