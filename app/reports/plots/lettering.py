"""Fits text into the room that it has, by shortening or wrapping it. Lengths are in points."""

import math
from bisect import bisect_right
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import pairwise
from os.path import commonprefix

from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.textpath import text_to_path

from ...errors import printable

TITLE_SIZE, BODY_SIZE, NOTE_SIZE = 15, 11, 10

_INSTALLED = {font.name for font in fontManager.ttflist}
_CJK_FONTS = ("Noto Sans CJK JP", "WenQuanYi Zen Hei", "Arial Unicode MS")
# matplotlib ships the first font and the last. The last draws a placeholder for any character
# that the others lack, and naming it here stops matplotlib from warning of that.
FONTS = [
    "DejaVu Sans",
    "sans-serif",
    *(name for name in _CJK_FONTS if name in _INSTALLED),
    "Last Resort High-Efficiency",
]
_MOST_TITLE_LINES = 3
_MOST_CHARACTERS = 600  # No line holds more, so a longer text need not be measured.


def width_of(text: str, size: float) -> float:
    return size * sum(map(_character_width, text))


def shortened(text: str, size: float, room: float, keep: Collection[int] = ()) -> str:
    """The text as one printable line that fits. It keeps both ends, and the indices in `keep`."""

    def excerpt(head: int) -> str:
        """The first `head` characters, and fewer around each kept index and at the end."""
        middles = [(index - head // 3, index + 1 + head // 2) for index in sorted(keep)]
        tail = len(text) - 2 * head // 3, len(text)
        shown, end = text[:head], head
        for start, stop in [*middles, tail]:
            if start > end:
                shown += "…"
            shown += text[max(start, end) : stop]
            end = max(end, stop)
        return printable(shown)

    if len(text) <= _MOST_CHARACTERS and width_of(printable(text), size) <= room:
        return printable(text)
    # Bisection finds the longest head whose excerpt fits.
    heads = range(1, min(len(text), _MOST_CHARACTERS // 2))
    return excerpt(bisect_right(heads, room, key=lambda head: width_of(excerpt(head), size)))


def shortened_apart(names: Sequence[str], size: float, room: float) -> list[str]:
    """The names, shortened so that each fits and different names still look different."""
    texts = [shortened(name, size, room) for name in names]
    if len(set(texts)) == len(set(names)):
        return texts
    texts = []
    for name in names:
        # These are the indices at which the name first differs from each of the others.
        differences = {len(commonprefix([name, other])) for other in names}  # noqa: RUF071
        texts.append(shortened(name, size, room, keep=differences - {len(name)}))
    if len(set(texts)) == len(set(names)) and all(width_of(text, size) <= room for text in texts):
        return texts
    # Where even the differences do not fit, numbers tell the names apart.
    room -= width_of(f"{len(names)}: ", size)
    return [f"{index}: {shortened(name, size, room)}" for index, name in enumerate(names, 1)]


def title_lines(title: str, room: float) -> list[str]:
    """The title, broken at spaces. The last line takes all that is left, shortened."""
    words = title.split(" ")
    widths = [width_of(printable(word[:_MOST_CHARACTERS]), TITLE_SIZE) for word in words]
    lines = wrap(widths, width_of(" ", TITLE_SIZE), room)
    starts = [line[0] for line in lines[:_MOST_TITLE_LINES]]
    texts = [" ".join(words[start:stop]) for start, stop in pairwise([*starts, len(words)])]
    return [shortened(text, TITLE_SIZE, room) for text in texts]


def wrap(widths: Sequence[float], gap: float, room: float) -> list[list[int]]:
    """Sets things of these widths in lines, like words, and returns the indices on each line."""
    lines: list[list[int]] = []
    used = math.inf  # so that the first item starts a line
    for index, width in enumerate(widths):
        if used + width > room:
            lines.append([])
            used = 0
        lines[-1].append(index)
        used += width + gap
    return lines


@lru_cache(4_096)
def _character_width(character: str) -> float:
    """A character's width in ems. It is measured between bars, since a lone space has no extent."""
    size = 100
    font = FontProperties(family=FONTS, size=size)
    with_bars = text_to_path.get_text_width_height_descent(f"|{character}|", font, ismath=False)[0]
    bars = text_to_path.get_text_width_height_descent("||", font, ismath=False)[0]
    return max(with_bars - bars, 0) / size
