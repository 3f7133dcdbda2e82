"""A chart along a predictor, with means and intervals: joined as bands, or apart as bars."""

from typing import Any

import numpy as np

from ...arrays import Floats, Integers
from .chart import (
    BLACK,
    BLUE,
    COLOURS,
    GREY,
    AxisRange,
    Chart,
    Style,
    darker,
    dots,
)
from .predictors import Positions, Predictors

Points = tuple[Floats, Floats]

_LEVEL_WIDTH = 0.7
_FEW_BARS = 40
_SECOND = 1 / 86_400


class PredictorChart(Chart):
    def __init__(self, title: str, predictors: Predictors, y: AxisRange, *notes: str) -> None:
        super().__init__(title, *notes)
        self.predictors, self.group_count = predictors, len(predictors.group_names)
        name, values, levels, is_date = predictors.x
        if levels:
            x = AxisRange.of_names(name, levels)
        elif is_date:
            margin = 2 * _SECOND if np.ptp(values) else 1
            ends = [values.min() - margin, values.max() + margin]
            x = AxisRange.around(name, ends)._replace(kind="date")
        else:
            x = AxisRange.around(name, values)
        self.axes = self.panel(x, y)
        for group, text in enumerate(predictors.group_names):
            self.group_keys.append((text, dots(COLOURS[group], group=group)))

    def dodged(self, x: Floats, groups: Integers) -> Floats:
        """At a level, the groups stand side by side."""
        if not (self.predictors.x.levels and self.group_count):
            return x
        return x + _LEVEL_WIDTH * ((groups + 0.5) / self.group_count - 0.5)

    def jittered(self) -> Floats:
        """Where each row is drawn. At a level the rows are spread out, the same way each time."""
        x = self.dodged(self.predictors.x.values, self.predictors.groups)
        if not self.predictors.x.levels:
            return x
        offsets = np.random.default_rng(0).random(len(x)) - 0.5
        return x + offsets * 0.6 * _LEVEL_WIDTH / (self.group_count or 1)

    def means(self, name: str, grid: Positions, means: Floats, **style: Any) -> None:
        """A curve for each group, or a dash at each level, in the group's colour unless given."""
        x = self.dodged(grid.x, grid.groups)
        line = self.key(name, {"color": BLACK, "linewidth": 2, "zorder": 2.1} | style)
        slots = (len(self.predictors.x.levels) or 4) * (self.group_count or 1)
        half = 0.4 * _LEVEL_WIDTH * np.ptp(self.axes.get_xlim()) / slots
        for group in np.unique(grid.groups).tolist():
            own = grid.groups == group
            if self.group_count and "color" not in style:
                line = line | {"color": darker(COLOURS[group])}
            if grid.is_joined:
                self.axes.plot(x[own], means[own], **line)
            else:
                self.segments((x[own] - half, means[own]), (x[own] + half, means[own]), **line)

    def intervals(self, name: str, grid: Positions, ends: Floats, is_wide: bool = False) -> None:
        """`ends` has the lows and the highs. A wide interval, as for a new row, is fainter."""
        if np.isnan(ends).all():
            return
        x, colour = self.dodged(grid.x, grid.groups), GREY if self.group_count else BLUE
        if grid.is_joined:
            edge = {"edgecolor": darker(colour), "linewidth": 0.8, "linestyle": (0, (4, 3))}
            self.key(f"{name} band", self._band(colour, is_wide) | (edge if is_wide else {}))
        else:
            bar = _bar(grid, colour, is_wide)
            upright = {"marker": "|", "ms": 10, "mew": bar["linewidth"], "linestyle": "none"}
            self.key(f"{name} interval", bar | upright)
        for group in np.unique(grid.groups).tolist():
            own, colour = grid.groups == group, COLOURS[group]
            low, high = ends[:, own]
            if not grid.is_joined:
                self.segments((x[own], low), (x[own], high), **_bar(grid, colour, is_wide))
                continue
            if (band := self._band(colour, is_wide))["facecolor"] != "none":
                self.axes.fill_between(x[own], low, high, **band)
            if is_wide:
                dashed: Style = {"color": (darker(colour), 0.8), "lw": 0.8, "dashes": (4, 3)}
                self.axes.plot(x[own], low, x[own], high, **dashed)

    def segments(self, starts: Points, ends: Points, **style: Any) -> None:
        """As one broken line. `vlines` would add an element to an SVG for each."""
        gaps = np.full(len(starts[0]), np.nan)
        x, y = (np.c_[start, end, gaps].ravel() for start, end in zip(starts, ends, strict=True))
        self.axes.plot(x, y, **style)

    def _band(self, colour: str, is_wide: bool) -> Style:
        if is_wide and self.group_count:  # several wide fills would blend into mud
            return {"facecolor": "none"}
        return {"facecolor": (colour, 0.08 if is_wide else 0.27)}


def _bar(grid: Positions, colour: str, is_wide: bool) -> Style:
    thick, thin = (8, 1.2) if len(grid.x) <= _FEW_BARS else (3.5, 0.5)
    alpha, width = (0.8, thin) if is_wide else (0.4, thick)
    return {"color": darker(colour), "alpha": alpha, "linewidth": width}
