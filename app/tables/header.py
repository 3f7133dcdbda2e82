"""Where a table lies in a file: its header below any titles, its names, and the notes under it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from ..errors import Problem, quoted, unknown_name
from .labels import folded, group_by, starts_as_number, tidied
from .missing import is_missing_mark

Row = Sequence[str]

SAMPLE_ROWS = 1_000
"""How many of a file's first rows are searched for the header."""
BODY_ROWS = 20
"""How many rows of data are enough to show what each column holds."""
_LONGEST_PREAMBLE = 100  # Further down, only a row that holds a needed name may be the header.

is_dashed_line = re.compile(r"(?=[+|:\s]*+---)[-+|:,;\s]*+").fullmatch
"""SQL clients and Markdown draw such lines around a table."""
starts_as_note = re.compile(
    r"# |```|\x1a|\(?[0-9,]+ rows?\b|(sources?|notes?|quelle|fuente) ?: ", re.IGNORECASE
).match


class Header(NamedTuple):
    """A row that may be the header, and how well it suits the rows below it."""

    row: int
    names: list[str]
    has_needed_names: bool
    is_wide_enough: bool
    """Whether it reaches the last column that the rows below fill, and names most of them."""
    has_unnamed_columns: bool
    is_comment: bool
    share_of_equal_width: float
    """The share of the rows below that have a cell for each name, and no more."""

    @property
    def score(self) -> tuple[bool, bool]:
        return self.has_needed_names, self.is_wide_enough


def find_header(
    rows: Sequence[Row], needed: Sequence[str], *, may_have_row_names: bool = False
) -> Header | None:
    """The first row that holds the needed names and is as wide as the rows that follow.

    If no row holds them, it is the likeliest header, whose names then go into the refusal.
    """
    best = None
    for header in _candidates(rows, set(map(folded, needed)), may_have_row_names):
        is_better = best is None or header.score > best.score
        if best is not None and header.score == best.score:
            is_better = _is_preamble(best, header, rows, needs_names=bool(needed))
        if best is None or is_better:
            best = header
        if all(best.score) and needed and not best.is_comment:
            break
    return best


def _is_preamble(upper: Header, lower: Header, rows: Sequence[Row], *, needs_names: bool) -> bool:
    """Whether the upper of two equally good rows is a comment, a heading or an export's details."""
    if upper.is_comment and (needs_names or rows[lower.row][0].startswith("# ")):
        return True
    if needs_names or lower.has_unnamed_columns or lower.names == upper.names:
        return False
    follows_blank_row = not _filled_columns(rows[lower.row - 1])
    if not (upper.is_comment or upper.has_unnamed_columns or follows_blank_row):
        return False
    # Only a row of words over a column of numbers is sure to be no row of data.
    if any(starts_as_number(name) or is_missing_mark(name) for name in lower.names if name):
        return False
    body = filter(_filled_columns, rows[lower.row + 1 : lower.row + BODY_ROWS])
    for name, cells in zip(lower.names, zip_longest(*body, fillvalue=""), strict=False):
        numbers = [cell for cell in cells if starts_as_number(cell.strip())]
        if name and 2 * len(numbers) > len(cells):
            return True
    return False


def _candidates(
    rows: Sequence[Row], needed: set[str], may_have_row_names: bool
) -> Iterator[Header]:
    """Each filled row as a header, judged against the last rows. `needed` has folded names."""
    filled_rows = [index for index, row in enumerate(rows) if "".join(row).strip()]
    last_rows = {index: _filled_columns(rows[index]) for index in filled_rows[-BODY_ROWS:]}
    for n_above, index in enumerate(filled_rows):
        text = " ".join(rows[index])
        if is_dashed_line(text):
            continue
        if n_above > _LONGEST_PREAMBLE and not (needed and min(needed) in folded(text)):
            continue
        names, is_comment = _as_names(rows[index], needed)
        body = [row for row in last_rows if row > index]
        counts = Counter(column for row in body for column in last_rows[row])
        usually_filled = {column for column, count in counts.items() if 2 * count > len(body)}
        width = max(usually_filled, default=-1) + 1
        first_cells_differ = len({rows[row][0] for row in body}) == len(body)
        if may_have_row_names and width == len(names) + 1 and first_cells_differ:
            names = ["", *names]  # R's write.table gives its row names no heading.
        usually_filled.discard(0)  # Nor do write.csv and pandas, though they leave room for one.
        unnamed = usually_filled - _filled_columns(names)
        equally_wide = [row for row in body if max(last_rows[row]) < len(names) <= len(rows[row])]
        yield Header(
            row=index,
            names=names,
            has_needed_names=needed <= set(map(folded, names)),
            is_wide_enough=width <= len(names) and 2 * len(unnamed) <= len(usually_filled),
            has_unnamed_columns=bool(unnamed),
            is_comment=is_comment,
            share_of_equal_width=len(equally_wide) / len(body) if body else 1,
        )


def _as_names(row: Row, needed: set[str]) -> tuple[list[str], bool]:
    """The row's cells as names, and whether the row is a comment, as numpy's header is."""
    first, *rest = map(tidied, row)
    without_hash = first.lstrip("# ")
    if not (first.startswith("#") and without_hash) or folded(first) in needed:
        return [first, *rest], False
    # In a name such as "# of cases", the hash is a word.
    starts_comment = first.startswith("# ") and not without_hash.startswith("of ")
    if starts_comment or folded(without_hash) in needed:
        first = without_hash
    return [first, *rest], True


def _filled_columns(row: Row) -> set[int]:
    return {index for index, cell in enumerate(row) if cell.strip()}


def count_notes(rows_upward: Iterable[Row], width: int) -> int:
    """How many of the last rows are blank, notes, or lone texts that a blank row sets apart."""
    n_notes = 0
    for count, row in enumerate(rows_upward, 1):
        filled = [cell.strip() for cell in row if cell.strip()]
        is_lone_text = len(filled) == 1 and width > 1 and not starts_as_number(filled[0])
        # In a note, a comma is followed by a space, so no later cell of it starts as a number.
        is_note = filled and starts_as_note(filled[0]) and not any(map(starts_as_number, row[1:]))
        if not filled or is_note or is_dashed_line(" ".join(row)):
            n_notes = count
        elif not is_lone_text:
            break
    return n_notes


class ColumnNames:
    """A file's column names. One that the request names takes its spelling, whatever the case."""

    def __init__(
        self, header: Sequence[str], needed: Sequence[str], optional: Sequence[str]
    ) -> None:
        names = [tidied(cell) for cell in header]
        exact, loose = _indices_by_name(names), _indices_by_name(list(map(folded, names)))
        requested = {*needed, *optional}
        for name in (*needed, *optional):
            matches = [
                index
                for index in exact.get(name) or loose.get(folded(name), [])
                if names[index] == name or names[index] not in requested
            ]
            if len(matches) > 1 and name in needed:
                raise named_twice(name)
            for index in matches:
                names[index] = name
        self._indices = _indices_by_name(names)
        self._indices.pop("", None)
        self.names = list(self._indices)
        self.repeated = {name for name, indices in self._indices.items() if len(indices) > 1}
        for name in needed:
            if name not in self._indices:
                raise unknown_name("column", name, self.names)

    def indices(self, names: Iterable[str]) -> list[int]:
        """The index in the file of each named column. A repeated name is refused."""
        indices = []
        for name in names:
            if name in self.repeated:
                raise named_twice(name)
            indices += self._indices[name]
        return indices


def _indices_by_name(names: Sequence[str]) -> dict[str, list[int]]:
    return group_by(range(len(names)), names.__getitem__)


def named_twice(name: str) -> Problem:
    detail = f"More than one column of the file is named {quoted(name)}. Rename or remove one."
    return Problem("duplicate_name", detail)
