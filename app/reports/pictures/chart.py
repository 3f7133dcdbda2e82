"""A picture as a value: what it shows, in the units of its data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Floats, Integers
from .scales import Axis

# Okabe and Ito's colours, which colour-blind readers tell apart, with a darker yellow.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#999933")
BLUE, VERMILION = COLOURS[:2]
BLACK, GREY, FAINT, WHITE = "#1c2530", "#5b6672", "#e4e8ec", "#ffffff"


class Ink(NamedTuple):
    colour: str
    opacity: float = 1
    width: float = 1.8
    """Of a line, or of a dot."""
    dashes: tuple[float, ...] = ()


GUIDE = Ink(GREY, width=1, dashes=(4, 3))


class Line(NamedTuple):
    """Broken wherever a coordinate is NaN."""

    x: ArrayLike
    y: ArrayLike
    ink: Ink


class Area(NamedTuple):
    x: ArrayLike
    low: ArrayLike
    high: ArrayLike
    ink: Ink


class Dots(NamedTuple):
    x: ArrayLike
    y: ArrayLike
    ink: Ink
    shape: int = 0
    """Each colour has its shape, so that groups differ in grey too."""
    is_hollow: bool = False


class Cloud(NamedTuple):
    """Rows of data: dots if they are few, and shaded by their density if they are many."""

    x: Floats
    y: Floats
    groups: Integers | None = None
    colours: Sequence[str] = COLOURS


class Label(NamedTuple):
    x: float
    y: float
    text: str


Mark = Line | Area | Dots | Cloud | Label


class Key(NamedTuple):
    """An entry of the legend. Its marks are drawn in a unit square."""

    text: str
    marks: Sequence[Mark]


class Panel(NamedTuple):
    x: Axis
    y: Axis
    marks: Sequence[Mark]
    heading: str = ""


class Chart(NamedTuple):
    title: str
    notes: Sequence[str]
    keys: Sequence[Key]
    panels: Sequence[Panel]
    groups: Sequence[Key] = ()
    """The keys to the colours, which stay together."""


def strokes(start: tuple[ArrayLike, ArrayLike], end: tuple[ArrayLike, ArrayLike], ink: Ink) -> Line:
    """Separate straight lines, each from a point of `start` to its point of `end`."""
    x0, y0, x1, y1, gap = np.broadcast_arrays(*start, *end, np.nan)
    x, y = (np.stack([*pair, gap], -1).ravel()[:-1] for pair in ((x0, x1), (y0, y1)))
    return Line(x, y, ink)


def line_key(text: str, ink: Ink) -> Key:
    return Key(text, [Line([0, 1], [0.5, 0.5], ink)])


def area_key(text: str, ink: Ink) -> Key:
    return Key(text, [Area([0, 1], [0, 0], [1, 1], ink)])


def dot_key(text: str, ink: Ink, shape: int = 0, is_hollow: bool = False) -> Key:
    return Key(text, [Dots([0.5], [0.5], ink, shape, is_hollow)])


def ends(low: float, high: float) -> str:
    """With enough digits to tell them apart."""
    digits = next((count for count in range(2, 16) if number(low, count) != number(high, count)), 2)
    return f"{number(low, digits + 1)} to {number(high, digits + 1)}"


def percent(share: float) -> str:
    return f"{100 * share:.10g}%"


def number(value: float | None, digits: int = 4) -> str:
    assert value is not None
    text = f"{value:,.0f}" if 10**digits <= abs(value) < 1e9 else f"{value + 0:,.{digits}g}"
    return text.replace("-", "−")
