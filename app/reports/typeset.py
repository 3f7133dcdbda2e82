"""Figures, tables and whole answers as plain text."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import repeat
from typing import Any

from ..errors import Notice, printable
from ..numerics.distributions import Alternative

Columns = list[tuple[str, str, Callable[[Any], str]]]
"""For each: its heading, the field that it shows, and how to write that."""


def document(sections: Iterable[Sequence[str]], notices: Iterable[Notice]) -> str:
    warnings = [f"Warning ({notice.code}): {notice.message}" for notice in notices]
    parts = ("\n".join(map(printable, lines)) for lines in (*sections, warnings) if lines)
    return "\n\n".join(parts) + "\n"


def table(
    headings: Sequence[str],
    names: Sequence[Sequence[str]],
    rows: Sequence[Any],
    figures: Columns,
    absent: str = "",
) -> list[str]:
    """Each row's names, and then its figures. None is `absent`, and a blank column is left out."""
    columns: list[Sequence[str]] = list(zip(headings, *names, strict=True))
    for heading, field, write in figures:
        values = (getattr(row, field) for row in rows)
        cells = [absent if value is None else write(value) for value in values]
        if absent or any(cells):
            columns.append([heading, *cells])
    return aligned(columns, len(headings))


def aligned(columns: Iterable[Sequence[str]], names: int) -> list[str]:
    """As lines. The first `names` columns go to the left, and the figures to the right."""
    padded = []
    for place, column in enumerate(columns):
        cells = list(map(printable, column))
        pad = str.ljust if place < names else str.rjust
        padded.append(map(pad, cells, repeat(max(map(len, cells)))))
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def estimates(level: float, alternative: Alternative = "two-sided") -> Columns:
    """The columns of an estimate, its standard error, its interval and its t."""
    low, high = tails(level, 2 if alternative == "two-sided" else 1)
    columns: Columns = [("Estimate", "estimate", number), ("Std. Error", "std_error", brief)]
    if alternative != "less":
        columns.append((low, "conf_low", partial(number, digits=5)))
    if alternative != "greater":
        columns.append((high, "conf_high", partial(number, digits=5)))
    return [*columns, ("t value", "statistic", brief)]


def tails(level: float, sides: int = 2) -> tuple[str, str]:
    """The headings of an interval's ends."""
    tail = 100 * (1 - level) / sides
    return f"{tail:.6g} %", f"{100 - tail:.6g} %"


def number(value: float | None, digits: int = 6) -> str:
    return "NA" if value is None or math.isnan(value) else f"{value:.{digits}g}"


def brief(value: float | None) -> str:
    return number(value, 4)


def share(value: float) -> str:
    return "NA" if math.isnan(value) else f"{100 * value:.4g}%"


def df(value: float | None) -> str:
    return str(value) if isinstance(value, int) else number(value and round(value, 2), 9)


def p_value(value: float | None) -> str:
    return "<2e-16" if value is not None and value < 2e-16 else number(value, 3)
