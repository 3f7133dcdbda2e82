"""What people and programs put below a table: notes, a count of rows, and totals."""

import re
from collections.abc import Iterable

import numpy as np

from .conventions import is_rule, starts_as_number
from .header import Row
from .table import Column, Numbers

_is_remark = re.compile(
    r"# |```|\x1a|\(?[0-9,]+ rows?\b|(sources?|notes?|quelle|fuente) ?: ", re.IGNORECASE
).match
_is_total = re.compile(
    r"((grand|sub) ?)?(total[es]?|total g[eé]n[eé]ral|totaal|sum|summe|gesamt(ergebnis)?) ?:?",
    re.IGNORECASE,
).fullmatch


def count_notes(rows_upward: Iterable[Row], width: int) -> int:
    """How many of the last rows are blank, remarks, or lone texts that a blank row sets apart."""
    notes = 0
    for count, row in enumerate(rows_upward, 1):
        filled = [cell.strip() for cell in row if cell.strip()]
        is_lone_text = len(filled) == 1 < width and not starts_as_number(filled[0])
        # In a note, a comma is followed by a space, so no cell of it starts as a number.
        is_remark = filled and _is_remark(filled[0]) and not any(map(starts_as_number, row[1:]))
        if not filled or is_remark or is_rule(" ".join(row)):
            notes = count
        elif not is_lone_text:
            break
    return notes


def is_named_total(row: Row) -> bool:
    return any(_is_total(cell.strip()) for cell in row)


def adds_up(column: Column, total: Column, is_whole: bool) -> bool:
    """Of a part of a file, all that can be said is that a total would outgrow its values."""
    if not (isinstance(column, Numbers) and isinstance(total, Numbers)):
        return False
    if is_whole:
        return bool(np.isclose(np.nansum(column.values), total.values[0], 1e-3, 0))
    return bool(abs(total.values[0]) > np.nanmax(np.abs(column.values), initial=0))
