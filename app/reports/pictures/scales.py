"""The range of an axis, and round numbers, dates or names to mark along it."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Tick = tuple[float, str]
Unit = Literal["Y", "M", "D", "m", "s"]

_MARGIN = 0.04
_FARTHEST = 1.5
_CALENDAR_DAYS = (-719_162, 2_932_896)  # the years 1 to 9999
_UNIT_DAYS = {"s": 1 / 86_400, "m": 1 / 1_440, "D": 1, "M": 30.44, "Y": 365.25}
_DATE_STEPS: dict[Unit, tuple[int, ...]] = {
    "s": (1, 2, 5, 15, 30),
    "m": (1, 2, 5, 15, 30, 60, 120, 180, 360, 720),
    "D": (1, 2, 7, 14),
    "M": (1, 2, 3, 6),
    "Y": (1, 2, 5, 10, 20, 50, 100, 200, 500, 1_000, 2_000, 5_000, 10_000),
}


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    kind: Literal["number", "date", "log", "names", "bare"] = "number"
    """On a log axis, places are logarithms to base 10. Names stand at 0, 1, 2 and so on."""
    names: Sequence[str] = ()


def axis_over(title: str, values: ArrayLike, *extras: ArrayLike) -> Axis:
    """Holds all the values, and as much of the extras as does not squash them."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    reach = _FARTHEST * (high - low) or math.inf
    wanted = np.concatenate([[low, high], *(np.ravel(extra) for extra in extras)])
    wanted = wanted[np.isfinite(wanted)].clip(low - reach, high + reach)
    low, high = float(wanted.min()), float(wanted.max())
    margin = _MARGIN * (high - low)
    if margin <= 1e-16 * abs(low):  # nothing varies, or only by rounding
        margin = 0.05 * abs(low) or 1
    if not math.isfinite(high - low + 2 * margin):
        raise OverflowError
    return Axis(title, low - margin, high + margin)


def axis_of_names(title: str, names: Sequence[str]) -> Axis:
    return Axis(title, -0.5, len(names) - 0.5, "names", names)


def ticks(axis: Axis, most: int) -> list[Tick]:
    step = (axis.high - axis.low) / most
    if axis.kind == "bare":
        return []
    if axis.kind == "names":
        return [(place, axis.names[place]) for place in range(0, len(axis.names), math.ceil(step))]
    if axis.kind == "log":
        powers = range(math.ceil(axis.low), math.floor(axis.high) + 1, math.ceil(step))
        return [(power, f"{10**power:,}" if power < 7 else f"1e{power}") for power in powers]
    if axis.kind == "date" and _CALENDAR_DAYS[0] < axis.low < axis.high < _CALENDAR_DAYS[1]:
        return _dates(axis, step) or _numbers(axis, step)
    return _numbers(axis, step)


def _numbers(axis: Axis, least_step: float) -> list[Tick]:
    power = math.floor(math.log10(max(least_step, 1e-307)))
    multiple = next(size for size in (1, 2, 5, 10) if size * 10.0**power >= least_step * 0.999)
    step, power = multiple * 10.0**power, power + (multiple == 10)
    counts = range(math.ceil(axis.low / step), math.floor(axis.high / step) + 1)
    size = math.floor(math.log10(max(abs(axis.low), abs(axis.high))))
    form = f",.{max(-power, 0)}f" if size >= -4 and power < 7 else f".{max(size - power, 0)}e"
    return [
        (count * step, format(count * step, form).replace("-", "−") if count else "0")
        for count in counts
    ]


def _dates(axis: Axis, least_step: float) -> list[Tick]:
    unit, step = next(
        (unit, step)
        for unit, steps in _DATE_STEPS.items()
        for step in steps
        if step * _UNIT_DAYS[unit] >= least_step
    )
    origin = 1970 if unit == "Y" else 0  # so that years are round, not years since 1970
    first, last = (int((end / _UNIT_DAYS[unit] + origin) // step) for end in (axis.low, axis.high))
    moments = (np.arange(first, last + 2) * step - origin).astype(f"datetime64[{unit}]")
    days = moments.astype("datetime64[s]").astype(np.int64) / 86_400
    return [
        (day, str(moment).replace("T", " "))
        for day, moment in zip(days.tolist(), moments, strict=True)
        if axis.low <= day <= axis.high
    ]
