"""Chooses among matplotlib's ticks: as many as have room for their labels, and at least two."""

# matplotlib.dates has no type annotations.
# mypy: allow-untyped-calls

import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import numpy as np
from matplotlib.dates import AutoDateFormatter, AutoDateLocator, date2num
from matplotlib.ticker import LogLocator, MaxNLocator

from .chart import Scale
from .lettering import NOTE, shortened_apart, width_of

Ticks = dict[float, str]
"""Each label by its place."""

_GAP = 6
_NARROWEST_NAME = 44
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CALENDAR_DAYS = (-719_162, 2_932_896)  # the years 1 to 9999


def y_ticks(scale: Scale, length: float, room: float) -> Ticks:
    if scale.names:
        return dict(enumerate(shortened_apart(scale.names, NOTE, room)))
    if _is_calendar(scale):
        return _dates(scale)
    return {} if scale.kind == "bare" else _numbers(scale, max(int(length // 32), 3))


def x_ticks(scale: Scale, length: float) -> Ticks:
    if scale.names:
        return _names(scale, length)
    for ticks in _candidates(scale, length):
        if len(ticks) < 2 or _have_room(ticks, scale, length):
            break
    return ticks


def _have_room(ticks: Ticks, scale: Scale, length: float) -> bool:
    places = np.array([scale.low, *ticks, scale.high])
    gaps = np.diff(np.log(places) if scale.kind == "log" else places)
    gaps /= gaps.sum()
    widest = max(width_of(text, NOTE) for text in ticks.values())
    length -= (widest / 2 - length * gaps[[0, -1]]).clip(0).sum()  # labels that overhang an end
    return bool(length * gaps[1:-1].min() >= widest + 2 * _GAP)


def _candidates(scale: Scale, length: float) -> Iterator[Ticks]:
    """From the most ticks to the fewest."""
    most = max(int(length // 55), 6)
    if scale.kind == "log":
        powers = LogLocator(numticks=20).tick_values(scale.low, scale.high)
        ticks = {
            power: f"{power:,.0f}" if power < 1e7 else f"1e{math.log10(power):.0f}"
            for power in powers
            if scale.low <= power <= scale.high
        }
    elif _is_calendar(scale):
        ticks = _dates(scale)
    else:
        yield from (_numbers(scale, count) for count in range(most, 2, -1))
        ticks = _numbers(scale, most)
    for stride in [step for step in (1, 2, 4, 8) if step < len(ticks)] + [max(len(ticks) - 1, 1)]:
        yield dict(list(ticks.items())[::stride])


def _numbers(scale: Scale, most: int) -> Ticks:
    """With the same number of decimals, and no offset that a reader would have to add."""
    places = MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(scale.low, scale.high)
    step = (places[-1] - places[0]) / (len(places) - 1)
    power = math.floor(math.log10(1.5 * step))
    size = math.floor(math.log10(max(abs(scale.low), abs(scale.high))))
    comma = "," if size > 3 else ""  # four digits may be a year
    is_plain = size >= -4 and power < 7
    form = f"{comma}.{max(-power, 0)}f" if is_plain else f".{max(size - power, 0)}e"
    return {
        place: format(place, form).replace("-", "−") if abs(place) > step / 2 else "0"
        for place in places
        if scale.low <= place <= scale.high
    }


def _is_calendar(scale: Scale) -> bool:
    return scale.kind == "date" and _CALENDAR_DAYS[0] < scale.low < scale.high < _CALENDAR_DAYS[1]


def _dates(scale: Scale) -> Ticks:
    locator = AutoDateLocator(UTC, minticks=3)
    places = locator.tick_values(*(_EPOCH + timedelta(end) for end in (scale.low, scale.high)))
    formatter = AutoDateFormatter(locator, UTC)
    origin = date2num(_EPOCH)  # not 0 if the program has set another epoch
    return {
        place - origin: formatter(place)
        for place in places
        if scale.low <= place - origin <= scale.high
    }


def _names(scale: Scale, length: float) -> Ticks:
    """All of them if they can be read when shortened, or else every so many."""
    names = scale.names
    widest = max(width_of(name[:20], NOTE) for name in names[:: len(names) // 50 + 1])
    stride = 1
    if len(names) * (min(widest, _NARROWEST_NAME) + _GAP) > length:
        stride = math.ceil(len(names) / max(length // (widest + _GAP), 2))
    texts = shortened_apart(names[::stride], NOTE, length * stride / len(names) - _GAP / 2)
    return dict(zip(range(0, len(names), stride), texts, strict=True))
