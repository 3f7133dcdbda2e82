"""The one place that decides a column's kind, for JSON and for files."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Mask
from ..errors import Problem, quoted
from .conventions import Conventions, is_missing_mark, tidied
from .labels import BOOLEANS, as_categories, is_plain_number, relabelled
from .table import Categories, Column, ColumnSpec, Kind, Locator, Numbers, numbers

# Every number and date has a digit that does not follow a plain letter, unlike "b2".
_may_be_value = re.compile(r"(?<![A-Za-z0-9])[0-9]").search
_NOUNS = {"numeric": "number", "date": "date"}


class Cells(NamedTuple):
    """One column of one source, with what is needed to read it and to say what is wrong."""

    name: str
    spec: ColumnSpec
    locate: Locator
    conventions: Conventions | None = None

    def refusal(self, row: int, reason: str, option: str | None = None) -> Problem:
        """`option` is the one that would settle the matter."""
        detail = f"Column {quoted(self.name)}, {self.locate(row)}: {reason}"
        return Problem("bad_cell", detail, fields=[(f"/{option}", detail)] if option else ())


def from_numbers(cells: Cells, column: Numbers) -> Column:
    """A column that came typed as numbers or dates, as the kind that is asked for."""
    kind = cells.spec.kind
    if kind == "category":
        return as_categories(column)
    if kind is None or kind == column.kind:
        return column
    # JSON may give a date as days. In a file, they are as likely a spreadsheet's days since 1900.
    if (kind == "numeric" or cells.conventions is not None) and not column.missing().all():
        reason = f"found a {_NOUNS[column.kind]}, but need a {_NOUNS[kind]}."
        raise cells.refusal(int(np.argmin(column.missing())), reason)
    return column._replace(kind=kind)


def from_labels(cells: Cells, column: Categories) -> Column:
    """A column that came typed as categories stays so, unless another kind is asked for."""
    return column if cells.spec.kind in (None, "category") else from_text(cells, column)


def from_text(cells: Cells, text: Categories) -> Column:
    kind, levels, _ = cells.spec
    if cells.conventions is not None:
        listed = set(levels)
        text = relabelled(text, (_label(cell, listed) for cell in map(tidied, text.labels)))
    if kind == "category":
        return text if cells.conventions is None else _with_plain_numbers(cells, text)
    if kind is None and text.labels and not any(map(_may_be_value, text.labels)):
        return text
    if kind == "numeric" and all(label.lower() in BOOLEANS for label in text.labels):
        return _spread(text, np.array([label.lower() == "true" for label in text.labels], float))
    return by_majority(cells, text)


def _label(cell: str, levels: set[str]) -> str | None:
    return None if is_missing_mark(cell) and cell not in levels else cell


def by_majority(cells: Cells, text: Categories) -> Column:
    """Numbers or dates if every filled cell is one, and a refusal if only most are."""
    from . import dates, numerals  # they load polars, which plain JSON never needs

    labels, wanted = numerals.as_series(text.labels), cells.spec.kind
    counts = np.bincount(text.codes + 1, minlength=len(labels) + 1)[1:]
    filled = (labels != "").to_numpy()
    total = counts[filled].sum()
    readers: list[tuple[Kind, Callable[..., Mask], Callable[..., Floats]]] = [
        ("numeric", numerals.recognised, numerals.values),
        ("date", dates.recognised, dates.values),
    ]
    for kind, recognised, values in readers[: 1 if wanted == "numeric" else 2]:
        fits = recognised(labels, cells.conventions)
        share = counts[fits].sum()
        if share < total and 2 * share <= total and kind != wanted:
            continue
        if share == total:
            try:
                found = values(labels, cells.conventions)
            except numerals.Doubt as doubt:
                raise _refuse_label(cells, text, *doubt.args) from None
            fits = np.isfinite(found)
            if (fits == filled).all():
                return from_numbers(cells, _spread(text, found, kind))
        reason = f"is not a {_NOUNS[kind]}. Correct it"
        reason += "." if wanted else ", or write factor() around the column to use categories."
        raise _refuse_label(cells, text, filled & ~fits, reason)
    return text


def _with_plain_numbers(cells: Cells, text: Categories) -> Categories:
    """Levels such as 0,5 get the names that they would have in a clean file."""
    listed = set(cells.spec.levels)
    if all(label in listed or is_plain_number(label) for label in text.labels) or not all(
        map(_may_be_value, text.labels)
    ):
        return text
    try:
        column = by_majority(cells._replace(spec=ColumnSpec("numeric")), text)
    except Problem:
        return text
    plain = as_categories(column)
    # Labels such as "1,1" and "1,10" are codes rather than numbers, and stay apart.
    return plain if len(plain.labels) == len(text.labels) else text


def _spread(text: Categories, values: Floats, kind: Kind = "numeric") -> Numbers:
    return numbers(np.append(values, np.nan)[text.codes], kind)


def _refuse_label(
    cells: Cells, text: Categories, at_fault: Mask, reason: str, option: str | None = None
) -> Problem:
    row = int(np.argmax(np.append(at_fault, False)[text.codes]))
    return cells.refusal(row, f"{quoted(text.labels[int(text.codes[row])])} {reason}", option)
