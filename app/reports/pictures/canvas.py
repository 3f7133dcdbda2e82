"""A sheet to draw on, measured in points from its lower left corner.

It calls matplotlib's renderers directly. An `Axes` makes hundreds of artists for its ticks and
spines, which take several times as long as the picture itself.
"""

# The renderers have no type annotations.
# mypy: allow-untyped-calls

from io import StringIO
from typing import Literal, NamedTuple

import matplotlib
import numpy as np
from matplotlib.backend_bases import GraphicsContextBase
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.markers import MarkerStyle
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.transforms import Affine2D, Bbox
from numpy.typing import NDArray

from ...arrays import Floats
from .chart import WHITE, Ink
from .lettering import Style, font
from .png import png_file

Format = Literal["svg", "png"]

PNG_SCALE = 2

# Set once, as every thread shares them. SVG text stays text, and its ids are the same each time.
matplotlib.rcParams.update(
    {
        "svg.fonttype": "none",
        "svg.hashsalt": "leastwise",
        "svg.image_inline": True,
        "text.usetex": False,
        "text.parse_math": False,
        "font.sans-serif": ["DejaVu Sans", "Verdana"],
    }
)

_SHAPES = [
    marker.get_path().transformed(marker.get_transform() + Affine2D().scale(size))
    for marker, size in zip(
        map(MarkerStyle, "o^sDvPX<"), (1, 1.1, 0.9, 0.85, 1.1, 1.2, 1.2, 1.1), strict=True
    )
]


class Box(NamedTuple):
    left: float
    bottom: float
    width: float
    height: float


class Canvas:
    def __init__(self, width: int, height: int, title: str, form: Format) -> None:
        self._svg = StringIO()
        self._scale = PNG_SCALE if form == "png" else 1
        self._figure = Figure(dpi=72 * self._scale)  # text asks its figure for the resolution
        self._to_device = Affine2D().scale(self._scale)
        self._renderer: RendererAgg | RendererSVG
        if form == "png":
            self._renderer = RendererAgg(width * PNG_SCALE, height * PNG_SCALE, self._figure.dpi)
        else:
            unsaid = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            self._renderer = RendererSVG(
                width, height, self._svg, metadata={"Title": title, **unsaid}
            )
        self.fill(np.array([[0, 0], [width, 0], [width, height], [0, height]]), Ink(WHITE))

    def stroke(self, points: Floats, ink: Ink, clip: Box | None = None) -> None:
        pen = self._pen(ink, ink.width, clip)
        self._renderer.draw_path(pen, Path(points), self._to_device)

    def fill(self, outline: Floats, ink: Ink, clip: Box | None = None) -> None:
        path = Path(np.vstack([outline, outline[:1]]), closed=True)
        colour = to_rgba(ink.colour, ink.opacity)
        self._renderer.draw_path(self._pen(ink, 0, clip), path, self._to_device, colour)

    def dots(self, points: Floats, ink: Ink, shape: int, is_hollow: bool) -> None:
        pen = self._pen(ink, 1.2 if is_hollow else 0)
        pen.set_snap(False)
        size = Affine2D().scale(ink.width * self._scale)
        colour = to_rgba(WHITE if is_hollow else ink.colour, ink.opacity)
        self._renderer.draw_markers(
            pen, _SHAPES[shape], size, Path(points), self._to_device, colour
        )

    def image(self, pixels: NDArray[np.uint8], box: Box) -> None:
        """One RGBA pixel to the point, with the lowest row first."""
        scale = self._scale
        enlarged = pixels.repeat(scale, 0).repeat(scale, 1)
        pen = self._renderer.new_gc()
        self._renderer.draw_image(pen, box.left * scale, box.bottom * scale, enlarged)

    def write(
        self, x: float, y: float, text: str, style: Style, align: str = "left", turn: float = 0
    ) -> None:
        """`y` is the baseline. The text must have passed through `lettering.shortened`."""
        Text(
            x * self._scale,
            y * self._scale,
            text,
            color=style.colour,
            fontproperties=font(style.size),
            horizontalalignment=align,  # type: ignore[arg-type]
            rotation=turn,
            rotation_mode="anchor",
            figure=self._figure,
        ).draw(self._renderer)

    def finished(self) -> bytes:
        if isinstance(self._renderer, RendererSVG):
            self._renderer.finalize()
            return self._svg.getvalue().encode()
        return png_file(np.asarray(self._renderer.buffer_rgba()))

    def _pen(self, ink: Ink, width: float, clip: Box | None = None) -> GraphicsContextBase:
        pen = self._renderer.new_gc()
        pen.set_foreground(to_rgba(ink.colour, ink.opacity), isRGBA=True)
        pen.set_linewidth(width)
        if ink.dashes:
            pen.set_dashes(0, ink.dashes)
        if clip is not None:
            pen.set_clip_rectangle(Bbox.from_bounds(*(side * self._scale for side in clip)))
        return pen
