"""Where a table lies in a file: its header below any titles, its names, and notes under it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from ..errors import Problem, quoted, unknown_name
from .labels import folded, grouped, starts_as_number, tidied
from .missing import is_missing_mark

Row = Sequence[str]

SAMPLE_ROWS = 1_000
_BODY_ROWS = 20
_PREAMBLE_ROWS = 100

is_rule = re.compile(r"(?=[+|:\s]*+---)[-+|:,;\s]*+").fullmatch
"""A line of dashes, as SQL clients and Markdown draw."""
starts_as_remark = re.compile(
    r"# |```|\x1a|\(?[0-9,]+ rows?\b|(sources?|notes?|quelle|fuente) ?: ", re.IGNORECASE
).match


class Header(NamedTuple):
    row: int
    cells: list[str]
    holds_names: bool
    is_wide: bool
    """Whether it names most of the columns that the rows below it fill."""
    has_gaps: bool
    is_comment: bool
    agreement: float
    """The share of the rows below it that have a cell for each name, and no more."""


def find_header(
    rows: Sequence[Row], needed: Sequence[str], may_name_rows: bool = False
) -> Header | None:
    """The first row that holds the needed names and is as wide as the rows that follow.

    If no row holds them, it is the likeliest header, whose names then go into the refusal.
    """
    best = None
    for header in _candidates(rows, set(map(folded, needed)), may_name_rows):
        if (
            best is None
            or _merit(header) > _merit(best)
            or (_merit(header) == _merit(best) and _is_preamble(best, header, rows, bool(needed)))
        ):
            best = header
        if all(_merit(best)) and needed and not best.is_comment:
            break
    return best


def _merit(header: Header) -> tuple[bool, bool]:
    return header.holds_names, header.is_wide


def _is_preamble(upper: Header, lower: Header, rows: Sequence[Row], has_names: bool) -> bool:
    """Comments, headings over groups of columns and export details can be as wide as a table."""
    if upper.is_comment and (has_names or rows[lower.row][0].startswith("# ")):
        return True
    is_apart = not "".join(rows[lower.row - 1]).strip()
    if has_names or lower.has_gaps or not (upper.is_comment or upper.has_gaps or is_apart):
        return False
    # Only a row of words over a column of numbers is sure to be no row of data.
    below = [row for row in rows[lower.row + 1 : lower.row + _BODY_ROWS] if _filled(row)]
    columns = ([cell.strip() for cell in cells] for cells in zip_longest(*below, fillvalue=""))
    return (
        lower.cells != upper.cells
        and not any(starts_as_number(cell) or is_missing_mark(cell) for cell in lower.cells if cell)
        and any(
            name and 2 * sum(map(bool, map(starts_as_number, cells))) > len(cells)
            for name, cells in zip(lower.cells, columns, strict=False)
        )
    )


def _candidates(rows: Sequence[Row], wanted: set[str], may_name_rows: bool) -> Iterator[Header]:
    filled = [index for index, row in enumerate(rows) if "".join(row).strip()]
    last_rows = {index: _filled(rows[index]) for index in filled[-_BODY_ROWS:]}
    first_name = min(wanted, default=None)
    for order, index in enumerate(filled):
        text = " ".join(rows[index])
        if is_rule(text) or (
            order > _PREAMBLE_ROWS and (first_name is None or first_name not in folded(text))
        ):
            continue
        cells, is_comment = _names(rows[index], wanted)
        body = [row for row in last_rows if row > index]
        counts = Counter(place for row in body for place in last_rows[row])
        usual = {place for place, count in counts.items() if 2 * count > len(body)}
        width = max(usual, default=-1) + 1
        row_names = {rows[row][0] for row in body}
        if may_name_rows and width == len(cells) + 1 and len(row_names) == len(body):
            cells = ["", *cells]  # R's write.table gives its row names no heading
        usual.discard(0)  # nor do write.csv and pandas, though they leave room for one
        gaps = usual - _filled(cells)
        alike = sum(max(last_rows[row]) < len(cells) <= len(rows[row]) for row in body)
        yield Header(
            index,
            cells,
            holds_names=wanted <= set(map(folded, cells)),
            is_wide=width <= len(cells) and 2 * len(gaps) <= len(usual),
            has_gaps=bool(gaps),
            is_comment=is_comment,
            agreement=alike / len(body) if body else 1,
        )


def _names(row: Row, wanted: set[str]) -> tuple[list[str], bool]:
    """The row's cells as names, and whether it is a comment, as numpy writes its header."""
    first, *others = map(tidied, row)
    bare = first.lstrip("# ")
    if not (first.startswith("#") and bare) or folded(first) in wanted:
        return [first, *others], False
    is_marked = folded(bare) in wanted or (first.startswith("# ") and not bare.startswith("of "))
    return [bare if is_marked else first, *others], True


def _filled(row: Row) -> set[int]:
    return {place for place, cell in enumerate(row) if cell.strip()}


def count_notes(rows_upward: Iterable[Row], width: int) -> int:
    """How many of the last rows are blank, remarks, or lone texts that a blank row sets apart."""
    notes = 0
    for count, row in enumerate(rows_upward, 1):
        filled = [cell.strip() for cell in row if cell.strip()]
        is_lone_text = len(filled) == 1 < width and not starts_as_number(filled[0])
        # In a note, a comma is followed by a space, so no cell of it starts as a number.
        is_remark = (
            filled and starts_as_remark(filled[0]) and not any(map(starts_as_number, row[1:]))
        )
        if not filled or is_remark or is_rule(" ".join(row)):
            notes = count
        elif not is_lone_text:
            break
    return notes


class Names:
    """A file's column names. Those asked for take the asker's spelling, whatever their case."""

    def __init__(
        self, cells: Sequence[str], needed: Sequence[str], optional: Sequence[str]
    ) -> None:
        spelt = [tidied(cell) for cell in cells]
        loose = _places([folded(name) for name in spelt])
        exact = _places(spelt)
        asked = {*needed, *optional}
        for name in (*needed, *optional):
            matches = exact.get(name) or loose.get(folded(name), [])
            matches = [
                place for place in matches if spelt[place] == name or spelt[place] not in asked
            ]
            if len(matches) > 1 and name in needed:
                raise named_twice(name)
            for place in matches:
                spelt[place] = name
        self._places = _places(spelt)
        self._places.pop("", None)
        self.names = list(self._places)
        self.repeated = {name for name, places in self._places.items() if len(places) > 1}
        for name in needed:
            if name not in self._places:
                raise unknown_name("column", name, self.names)

    def places(self, names: Iterable[str]) -> list[int]:
        found = []
        for name in names:
            if name in self.repeated:
                raise named_twice(name)
            found += self._places[name]
        return found


def _places(names: Sequence[str]) -> dict[str, list[int]]:
    return grouped(range(len(names)), names.__getitem__)


def named_twice(name: str) -> Problem:
    detail = f"More than one column of the file is named {quoted(name)}. Rename or remove one."
    return Problem("duplicate_name", detail)
