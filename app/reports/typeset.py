"""Figures, tables and whole answers as plain text."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..errors import Notice, printable

Columns = Sequence[tuple[str, str, Callable[[Any], str]]]
"""For each: its heading, the field that it shows, and how to write that."""


def document(sections: Iterable[Sequence[str]], notices: Iterable[Notice]) -> str:
    warnings = [f"Warning ({notice.code}): {notice.message}" for notice in notices]
    parts = ("\n".join(map(printable, lines)) for lines in (*sections, warnings) if lines)
    return "\n\n".join(parts) + "\n"


def table(
    headings: Sequence[str], names: Sequence[Sequence[str]], rows: Sequence[Any], columns: Columns
) -> list[str]:
    """Each row's names, and then its figures. A field that is None is blank, or else left out."""
    lines = [list(headings), *map(list, names)]
    for heading, field, write in columns:
        values = [getattr(row, field) for row in rows]
        if any(value is not None for value in values):
            cells = ("" if value is None else write(value) for value in values)
            for line, cell in zip(lines, (heading, *cells), strict=True):
                line.append(cell)
    return list(map(str.rstrip, aligned(lines, len(headings))))


def aligned(rows: Sequence[Sequence[str]], names: int) -> list[str]:
    """The first `names` columns go to the left, and the figures to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.ljust(widths[k]) if k < names else cell.rjust(widths[k])
            for k, cell in enumerate(row)
        )
        for row in cells
    ]


def tails(level: float, sides: int = 2) -> tuple[str, str]:
    """The headings of an interval's ends."""
    tail = 100 * (1 - level) / sides
    return f"{tail:.6g} %", f"{100 - tail:.6g} %"


def number(value: float | None, digits: int = 6) -> str:
    return "NA" if value is None or math.isnan(value) else f"{value:.{digits}g}"


def share(value: float) -> str:
    return "NA" if math.isnan(value) else f"{100 * value:.4g}%"


def df(value: float | None) -> str:
    return str(value) if isinstance(value, int) else number(value and round(value, 2), 9)


def p_value(value: float | None) -> str:
    return "<2e-16" if value is not None and value < 2e-16 else number(value, 3)
