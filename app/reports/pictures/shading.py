"""Very many points as an image, whose size does not depend on their number."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import to_rgba_array
from numpy.typing import NDArray

from ...arrays import Floats, Integers

_LONE_OPACITY = 0.35
_FULL_OPACITY = 0.85
_SHADES = 32  # few enough to compress well


def shaded(
    columns: Floats, rows: Floats, groups: Integers, colours: Sequence[str], size: tuple[int, int]
) -> NDArray[np.uint8]:
    """A pixel takes the colour of its commonest group, and darkens with the log of its count."""
    width, height = size
    cells = (groups * height + rows.astype(np.intp)) * width + columns.astype(np.intp)
    layers = int(groups.max()) + 1
    counts = np.bincount(cells, minlength=layers * height * width).astype(np.float32)
    counts = _widened(counts.reshape(layers, height, width))
    total = counts.sum(axis=0)
    depth = np.log(np.maximum(total, 1)) / np.log(max(total.max(), 8))
    opacity = _LONE_OPACITY * np.minimum(total, 1) + (_FULL_OPACITY - _LONE_OPACITY) * depth
    palette = (255 * to_rgba_array(list(colours))).round().astype(np.uint8)
    pixels = palette.take(counts.argmax(axis=0) if layers > 1 else np.zeros(size[::-1], int), 0)
    pixels[..., 3] = np.rint(opacity * _SHADES) * (255 / _SHADES)
    return np.asarray(pixels)


def _widened(counts: NDArray[np.float32]) -> NDArray[np.float32]:
    """Spreads each point to a small disc, so that a lone outlier can still be seen."""
    for _ in range(2):
        sides = 0.75 * counts
        counts[:, 1:] += sides[:, :-1]
        counts[:, :-1] += sides[:, 1:]
        counts = counts.swapaxes(1, 2)
    return counts
