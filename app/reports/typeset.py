"""Numbers, tables and whole answers as plain text.

A table is made in two steps: its values are written as columns of cells, which `aligned` then
pads into lines. Control characters are escaped, so that a user's text cannot steer a terminal.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from ..errors import Notice, printable
from ..limits import require_worker
from ..numerics.distributions import Alternative
from ..tables.labels import spell

_SMALLEST_P_VALUE = 2e-16  # As in R, which shows no p-value below the precision of a float.
_MOST_CELLS_ON_EVENT_LOOP = 5_000
_MOST_SHARE_DIGITS = 12  # Beyond this, a perfect fit would show its rounding.


class TextColumn(NamedTuple):
    heading: str
    field: str
    """The attribute of each row that the column shows."""
    write: Callable[[Any], str]


def document(sections: Iterable[Sequence[str]], notices: Iterable[Notice]) -> str:
    """The sections' lines and then the warnings, with a blank line between sections."""
    warnings = [f"Warning ({notice.code}): {notice.message}" for notice in notices]
    paragraphs = ["\n".join(map(printable, lines)) for lines in (*sections, warnings) if lines]
    return "\n\n".join(paragraphs) + "\n"


def table(
    names: Sequence[tuple[str, Sequence[str]]],
    rows: Sequence[Any],
    columns: Iterable[TextColumn],
    missing: str = "",
) -> list[str]:
    """The lines of a table: the `names`, each a heading with its cells, and then the numbers.

    None is written as `missing`. A column of numbers that is all blank is left out.
    """
    written = [[heading, *cells] for heading, cells in names]
    for column in columns:
        values = [getattr(row, column.field) for row in rows]
        cells = [missing if value is None else column.write(value) for value in values]
        if missing or any(cells):
            written.append([column.heading, *cells])
    return aligned(written, n_left=len(names))


def column_table(labels: Mapping[str, Any], figures: Mapping[str, Any]) -> list[str]:
    """The lines of a table of columns, each a list or an array, under their names in JSON.

    The `labels` come first, and keep all their digits.
    """
    if sum(map(len, (*labels.values(), *figures.values()))) > _MOST_CELLS_ON_EVENT_LOOP:
        require_worker()
    written = []
    for columns, write_float in ((labels, spell), (figures, number)):
        for name, values in columns.items():
            cells = values if isinstance(values, list) else values.tolist()
            written.append([name, *(_cell(value, write_float) for value in cells)])
    return aligned(written, n_left=len(labels))


def _cell(value: Any, write_float: Callable[[float], str]) -> str:
    if isinstance(value, float) and not math.isnan(value):
        return write_float(value)
    return "NA" if value is None or isinstance(value, float) else spell(value)


def aligned(columns: Iterable[Sequence[str]], n_left: int) -> list[str]:
    """Columns of cells as lines. The first `n_left` are aligned to the left, and the rest right."""
    padded = []
    for index, column in enumerate(columns):
        cells = list(map(printable, column))
        width = max(map(len, cells))
        pad = str.ljust if index < n_left else str.rjust
        padded.append([pad(cell, width) for cell in cells])
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def estimate_columns(level: float, alternative: Alternative = "two-sided") -> list[TextColumn]:
    """The columns of an estimate, its standard error, its interval and its t."""
    low, high = interval_headings(level, n_sides=2 if alternative == "two-sided" else 1)
    columns = [
        TextColumn("Estimate", "estimate", number),
        TextColumn("Std. Error", "std_error", four_digits),
    ]
    if alternative != "less":
        columns.append(TextColumn(low, "conf_low", partial(number, digits=5)))
    if alternative != "greater":
        columns.append(TextColumn(high, "conf_high", partial(number, digits=5)))
    return [*columns, TextColumn("t value", "statistic", four_digits)]


def interval_headings(level: float, n_sides: int = 2) -> tuple[str, str]:
    tail = 100 * (1 - level) / n_sides
    return f"{tail:.6g} %", f"{100 - tail:.6g} %"


def number(value: float | None, digits: int = 6) -> str:
    return "NA" if value is None or math.isnan(value) else f"{value:.{digits}g}"


def four_digits(value: float | None) -> str:
    return number(value, 4)


def share_text(share: float | None) -> str:
    """A share such as R² to four digits, or to as many as show that it is less than 1."""
    texts = (number(share, digits) for digits in range(4, _MOST_SHARE_DIGITS + 1))
    return next((text for text in texts if text != "1"), "1")


def percentage(share: float) -> str:
    return "NA" if math.isnan(share) else f"{100 * share:.4g}%"


def df_text(df: float | None) -> str:
    """Degrees of freedom, with up to two decimals."""
    if isinstance(df, int):
        return str(df)
    return "NA" if df is None else number(round(df, 2), 9)


def p_text(p_value: float | None) -> str:
    if p_value is not None and p_value < _SMALLEST_P_VALUE:
        return f"<{_SMALLEST_P_VALUE}"
    return number(p_value, 3)
