"""Draws marks inside a box whose sides stand for two axes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Floats
from .canvas import Box, Canvas
from .chart import Area, Cloud, Dots, Ink, Label, Line, Mark
from .lettering import BODY, shortened, width_of
from .scales import Axis
from .shading import shaded

_MOST_DOTS = 1_000
_FAR_OUTSIDE = 1_000  # in box lengths. The renderers overflow well beyond it.
_LABEL_GAP = 7


class Frame(NamedTuple):
    canvas: Canvas
    box: Box
    x: Axis
    y: Axis

    def draw(self, marks: Iterable[Mark]) -> None:
        labelled: list[Box] = []
        for mark in marks:
            match mark:
                case Line():
                    self.canvas.stroke(self.points(mark.x, mark.y), mark.ink, self.box)
                case Area():
                    self._area(mark)
                case Dots():
                    points = self.points(mark.x, mark.y)
                    self.canvas.dots(points, mark.ink, mark.shape, mark.is_hollow)
                case Cloud():
                    self._cloud(mark)
                case Label():
                    labelled.append(self._label(mark, labelled))

    def points(self, x: ArrayLike, y: ArrayLike) -> Floats:
        left, bottom, width, height = self.box
        placed = np.broadcast_arrays(
            left + width * _share(self.x, x), bottom + height * _share(self.y, y)
        )
        return np.column_stack(placed).round(2)  # further digits would only lengthen an SVG

    def _area(self, area: Area) -> None:
        outline = np.vstack([self.points(area.x, area.low), self.points(area.x, area.high)[::-1]])
        if len(outline := outline[np.isfinite(outline).all(axis=1)]):
            self.canvas.fill(outline, area.ink, self.box)

    def _cloud(self, cloud: Cloud) -> None:
        x, y = cloud.x, cloud.y
        groups = np.zeros(len(x), np.intp) if cloud.groups is None else cloud.groups
        if not (known := np.isfinite(y)).all():
            x, y, groups = x[known], y[known], groups[known]
        if len(x) > _MOST_DOTS:
            width, height = int(self.box.width), int(self.box.height)
            columns = (width * _share(self.x, x)).clip(0, width - 1)
            rows = (height * _share(self.y, y)).clip(0, height - 1)
            pixels = shaded(columns, rows, groups, cloud.colours, (width, height))
            self.canvas.image(pixels, self.box)
            return
        opacity, size = (0.7, 5.5) if len(x) <= 200 else (0.55, 4.2)
        for group in np.unique(groups).tolist():
            ink, members = Ink(cloud.colours[group], opacity, size), groups == group
            self.canvas.dots(self.points(x[members], y[members]), ink, group, is_hollow=False)

    def _label(self, label: Label, taken: list[Box]) -> Box:
        """Beside its point, and moved towards the middle until it is clear of earlier labels."""
        text = shortened(label.text, BODY, self.box.width / 3)
        (x, y), width = self.points(label.x, label.y)[0], width_of(text, BODY)
        has_room = x + _LABEL_GAP + width < self.box.left + self.box.width
        left = x + _LABEL_GAP if has_room else x - _LABEL_GAP - width
        place = Box(left, y - 4, width, BODY.size + 1)
        step = place.height * (1 if y < self.box.bottom + self.box.height / 2 else -1)
        while any(_overlap(place, other) for other in taken):
            place = place._replace(bottom=place.bottom + step)
        self.canvas.write(place.left, place.bottom, text, BODY)
        return place


def _share(axis: Axis, values: ArrayLike) -> Floats:
    share = (np.asarray(values, float) - axis.low) / (axis.high - axis.low)
    return np.asarray(share.clip(-_FAR_OUTSIDE, _FAR_OUTSIDE))


def _overlap(one: Box, other: Box) -> bool:
    is_beside = one.left > other.left + other.width or other.left > one.left + one.width
    return not is_beside and abs(one.bottom - other.bottom) < one.height - 0.1
