"""Reads a picture back from its SVG."""

import re
from xml.etree import ElementTree

import numpy as np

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

    def dots(self):
        places = [(use.get("x"), use.get("y")) for use in self.root.findall(".//{*}use")]
        return self._in_units(np.array(places, float))

    def last(self, style):
        """The corners of the last path drawn in this style, which comes after the legend's."""
        return self._in_units(self._paths(style)[-1])

    def _paths(self, style):
        paths = (path for path in self.root.findall(".//{*}path") if style in path.get("style", ""))
        return [np.array(re.findall(r"[ML] (\S+) (\S+)", path.get("d")), float) for path in paths]

    def _in_units(self, places):
        level, upright = self._paths("stroke: #e4e8ec")
        x = self._scale(upright[::2, 0], "middle")(places[:, 0])
        return x, self._scale(level[::2, 1], "end")(places[:, 1])

    def _scale(self, grid, anchor):
        labels = [
            float(text.text.replace("−", "-").replace(",", ""))
            for text in self.root.findall(".//{*}text")
            if f"text-anchor: {anchor}" in text.get("style")
            and re.fullmatch(r"[−\d.,]+", text.text)
        ]
        return np.polynomial.Polynomial.fit(grid, labels, 1)
