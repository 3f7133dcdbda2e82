"""The type that pictures are set in, and how to make any text fit."""

from bisect import bisect_right
from functools import cache, lru_cache
from itertools import accumulate
from typing import NamedTuple

from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.textpath import text_to_path

from ...errors import printable
from .chart import BLACK, GREY

_LONGEST_TEXT = 600
_INSTALLED = {font.name for font in fontManager.ttflist}
_WIDE_SCRIPTS = ("Noto Sans CJK JP", "WenQuanYi Zen Hei", "Arial Unicode MS")
# matplotlib ships the first and the last. Named here, the last draws a sign for any character
# that the others lack, and does not warn.
_FAMILIES = [
    "DejaVu Sans",
    "sans-serif",
    *(name for name in _WIDE_SCRIPTS if name in _INSTALLED),
    "Last Resort High-Efficiency",
]


class Style(NamedTuple):
    size: float
    colour: str


TITLE, BODY, NOTE = Style(15, BLACK), Style(11, BLACK), Style(10, GREY)


@cache
def font(size: float) -> FontProperties:
    return FontProperties(family=_FAMILIES, size=size)


def width_of(text: str, style: Style) -> float:
    return style.size * sum(map(_advance, text))


def shortened(text: str, style: Style, room: float) -> str:
    """On one line, without control characters. It loses its middle, as names differ at the ends."""
    half = _LONGEST_TEXT // 2
    text = printable(text if len(text) <= _LONGEST_TEXT else f"{text[:half]}…{text[-half:]}")
    if width_of(text, style) <= room:
        return text
    room -= width_of("…", style)
    head, tail = _fitting(text, style, 0.6 * room), _fitting(text[::-1], style, 0.4 * room)
    return f"{text[:head]}…{text[len(text) - tail :]}"


def wrapped(text: str, style: Style, room: float) -> list[str]:
    lines: list[str] = []
    for word in text.split():
        word = shortened(word, style, room)
        if lines and width_of(joined := f"{lines[-1]} {word}", style) <= room:
            lines[-1] = joined
        else:
            lines.append(word)
    return lines


def _fitting(text: str, style: Style, room: float) -> int:
    return bisect_right(list(accumulate(map(_advance, text))), room / style.size)


@lru_cache(4_096)
def _advance(character: str) -> float:
    """In ems. It is measured between bars, since a space alone has no extent."""
    between, bars = (
        text_to_path.get_text_width_height_descent(text, font(100), ismath=False)[0]
        for text in (f"|{character}|", "||")
    )
    return max(between - bars, 0) / 100
