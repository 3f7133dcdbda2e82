"""Finishes the points once the size of their panel is known: shades many, and names a few."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.transforms import Bbox

from ...arrays import Floats
from .chart import GREY, Cloud, Panel
from .lettering import BODY, shortened, width_of

_LONE_OPACITY = 0.35
_FULL_OPACITY = 0.85
_SHADES = 32  # few enough to compress well
_SIDES = ((1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1))
_DISTANCES = (7, 18, 32, 48)


def shade(panel: Panel, cloud: Cloud) -> None:
    """As one image, whose size does not depend on the number of points.

    A pixel takes the colour of its commonest group, and darkens with the log of its count.
    """
    width, height = map(round, panel.axes.bbox.size)
    columns, rows = (
        (size * ((values - scale.low) / (scale.high - scale.low))).clip(0, size - 1).astype(np.intp)
        for size, values, scale in ((width, cloud.x, panel.x), (height, cloud.y, panel.y))
    )
    shape = int(cloud.groups.max()) + 1, height, width
    cells = (cloud.groups * height + rows) * width + columns
    counts = np.bincount(cells, minlength=np.prod(shape)).astype(np.float32).reshape(shape)
    for _ in range(2):  # each point is spread to a small disc, so that a lone outlier shows
        sides = 0.75 * counts
        counts[:, 1:] += sides[:, :-1]
        counts[:, :-1] += sides[:, 1:]
        counts = counts.swapaxes(1, 2)
    total = counts.sum(axis=0)
    depth = np.log(np.maximum(total, 1)) / np.log(max(total.max(), 8))
    opacity = _LONE_OPACITY * np.minimum(total, 1) + (_FULL_OPACITY - _LONE_OPACITY) * depth
    palette = (255 * to_rgba_array(list(cloud.colours))).round().astype(np.uint8)
    pixels = palette.take(counts.argmax(axis=0), axis=0)
    pixels[..., 3] = np.rint(opacity * _SHADES) * (255 / _SHADES)
    panel.axes.imshow(
        pixels, extent=(0, 1, 0, 1), transform=panel.axes.transAxes, zorder=cloud.zorder
    )


def label(axes: Axes, labels: Sequence[tuple[str, float, float]]) -> None:
    """Puts each name where it hides least. One that could be misread gets a line to its point."""
    named = axes.transData.transform([point for _, *point in labels])
    drawn = [line.get_xydata() for line in axes.lines if line.get_linestyle() == "None"]
    dots = axes.transData.transform(np.vstack(drawn))
    taken: list[Bbox] = []
    for (text, x, y), point in zip(labels, named, strict=True):
        text = shortened(text, BODY, axes.bbox.width / 3)
        half = np.array([width_of(text, BODY), BODY]) / 2
        options = []
        for distance, side in product(_DISTANCES, _SIDES):
            centre = point + side * (half + distance / np.hypot(*side))
            box = Bbox([centre - half, centre + half])
            gaps = _distances(box, named)
            is_unclear = distance > _DISTANCES[0] or (gaps < distance + 8).sum() > 1
            faults = (
                axes.bbox.count_contains(box.corners()) < 4,
                box.padded(1).count_overlaps(taken) + (gaps < 6).sum(),
                (_distances(box, dots) < 3).sum() + distance / 20 + is_unclear,
            )
            options.append((faults, box, is_unclear))
        _, box, is_unclear = min(options, key=lambda option: option[0])
        taken.append(box)
        line = {"arrowstyle": "-", "color": GREY, "linewidth": 0.7, "shrinkA": 0, "shrinkB": 3}
        axes.annotate(
            text,
            (x, y),
            (box.x0 - point[0], box.y0 + 2 - point[1]),
            textcoords="offset points",
            arrowprops=line if is_unclear else None,
            bbox={"visible": False, "pad": 1},  # where the line stops
        )


def _distances(box: Bbox, points: Floats) -> Floats:
    return np.asarray(np.hypot(*(points - points.clip(box.min, box.max)).T))
