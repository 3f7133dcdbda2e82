"""Reads a picture back from its SVG."""

import re
from xml.etree import ElementTree

import numpy as np
from matplotlib.path import Path
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

SVG = "image/svg+xml"


class Picture:
    """An SVG, with its marks turned back into the units of its axes."""

    def __init__(self, response):
        assert response.status_code == 200, response.text
        assert response.headers["content-type"] == SVG
        assert len(response.content) < 1e6
        self.root = ElementTree.fromstring(response.content)
        self.texts = [text.text for text in self.root.findall(".//{*}text")]
        self.words = " ".join(self.texts)
        self.axes = self.root.find(".//{*}g[@id='axes_1']")

    def dots(self):
        places = [(use.get("x"), use.get("y")) for use in self.axes.findall(".//{*}use")]
        return self._in_units(np.array(places, float))

    def heights(self):
        """Those of the dots, where the x axis has names and so no scale."""
        return self._scale(1)(
            np.array([use.get("y") for use in self.axes.findall(".//{*}use")], float)
        )

    def last(self, style):
        """The corners of the last path drawn in this style."""
        return self._in_units(_paths(self.axes, style)[-1])

    def curve(self, panel, style):
        """In a panel that has no y axis: x in its units, and heights in points."""
        self.axes = self.root.find(f".//{{*}}g[@id='axes_{panel}']")
        floor = _paths(self.axes, "fill: #ffffff")[0][0, 1]
        x, y = _paths(self.axes, style)[-1].T
        return self._scale(0)(x), floor - y

    def ticks(self, axis):
        return [group.find(".//{*}text") for group in self._tick_groups(axis)]

    def _tick_groups(self, axis):
        groups = self.axes.findall(".//{*}g[@id]")
        return [group for group in groups if group.get("id").startswith(f"{axis}tick")]

    def _in_units(self, places):
        return self._scale(0)(places[:, 0]), self._scale(1)(places[:, 1])

    def _scale(self, side):
        """From the grid's lines and their labels."""
        grid = [_paths(group, "")[0][0, side] for group in self._tick_groups("xy"[side])]
        labels = [tick.text.replace("−", "-").replace(",", "") for tick in self.ticks("xy"[side])]
        return np.polynomial.Polynomial.fit(grid, list(map(float, labels)), 1)


def outline_of(text):
    """The rectangle that a text covers on the page, whether it is level or slanted."""
    style, transform = text.get("style"), text.get("transform")
    size = float(re.search(r"font-size: ([\d.]+)px", style)[1])
    width = TextPath((0, 0), text.text, size=size).get_extents().x1
    anchor = re.search(r"text-anchor: (\w+)", style)
    left = -width * {"start": 0, "middle": 0.5, "end": 1}[anchor[1] if anchor else "start"]
    moved = re.search(r"translate\((\S+) (\S+)\)", transform)
    x, y = map(float, moved.groups() if moved else (text.get("x"), text.get("y")))
    angle = float(re.search(r"rotate\(([-\d.]+)", transform)[1])
    placed = Affine2D().scale(width, -0.75 * size).translate(left, 0).rotate_deg(angle)
    return Path.unit_rectangle().transformed(placed.translate(x, y))


def _paths(group, style):
    """A path that is defined once and then used lies at an offset."""
    found = []
    for element in group.findall(".//*[@style]"):
        if style in element.get("style") and (path := _path_of(element, group)) is not None:
            corners = np.array(re.findall(r"[ML] (\S+) (\S+)", path.get("d")), float)
            found.append(corners + np.array([element.get("x", 0), element.get("y", 0)], float))
    return found


def _path_of(element, group):
    if link := element.get("{http://www.w3.org/1999/xlink}href"):
        path = group.find(f".//*[@id='{link[1:]}']")
        return None if "C" in path.get("d") else path  # a dot
    return element if element.get("d") and not element.get("id") else None
