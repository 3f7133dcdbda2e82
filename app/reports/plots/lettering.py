"""Fits text into the room that it has, measured in points."""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import permutations
from os.path import commonprefix

from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.textpath import text_to_path

from ...errors import printable

TITLE, BODY, NOTE = 15, 11, 10

_INSTALLED = {font.name for font in fontManager.ttflist}
_WIDE_SCRIPTS = ("Noto Sans CJK JP", "WenQuanYi Zen Hei", "Arial Unicode MS")
# matplotlib ships the first and the last. Named here, the last draws a sign for any character
# that the others lack, and does not warn.
FONTS = [
    "DejaVu Sans",
    "sans-serif",
    *(name for name in _WIDE_SCRIPTS if name in _INSTALLED),
    "Last Resort High-Efficiency",
]
_MOST_CHARACTERS = 600


def width_of(text: str, size: float) -> float:
    return size * sum(map(_advance, text))


def shortened(text: str, size: float, room: float, keep: Collection[int] = ()) -> str:
    """On one line, without control characters. It keeps its ends, and the places in `keep`."""

    def excerpt(reach: int) -> str:
        spans = [(place - reach // 3, place + 1 + reach // 2) for place in sorted(keep)]
        shown, end = "", 0
        for start, stop in [(0, reach), *spans, (len(text) - 2 * reach // 3, len(text))]:
            shown += "…" * (start > end) + text[max(start, end) : stop]
            end = max(end, stop)
        return printable(shown)

    if len(text) <= _MOST_CHARACTERS and width_of(printable(text), size) <= room:
        return printable(text)
    reaches = range(1, min(len(text), _MOST_CHARACTERS // 2))
    return excerpt(bisect_right(reaches, room, key=lambda reach: width_of(excerpt(reach), size)))


def shortened_apart(names: Sequence[str], size: float, room: float) -> list[str]:
    """Names that would be shortened to one text keep the places at which they differ."""
    forks: dict[str, set[int]] = {name: set() for name in names}
    for _ in range(4):  # making room for one difference may hide another
        texts = {name: shortened(name, size, room, keep) for name, keep in forks.items()}
        twins = [pair for pair in permutations(texts, 2) if texts[pair[0]] == texts[pair[1]]]
        if not twins and all(width_of(text, size) <= room for text in texts.values()):
            return [texts[name] for name in names]
        for pair in twins:
            forks[pair[0]].add(len(commonprefix(pair)))  # noqa: RUF071
    # Where even the differences do not fit, numbers tell the names apart.
    room -= width_of(f"{len(names)}: ", size)
    return [f"{place}: {shortened(name, size, room)}" for place, name in enumerate(names, 1)]


def wrapped(text: str, size: float, room: float) -> list[str]:
    lines: list[str] = []
    for word in text.split():
        word = shortened(word, size, room)
        if lines and width_of(joined := f"{lines[-1]} {word}", size) <= room:
            lines[-1] = joined
        else:
            lines.append(word)
    return lines


@lru_cache(4_096)
def _advance(character: str) -> float:
    """In ems. It is measured between bars, since a space alone has no extent."""
    font = FontProperties(family=FONTS, size=100)
    between, bars = (
        text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]
        for text in (f"|{character}|", "||")
    )
    return max(between - bars, 0) / 100
