"""Finds a file's header among its first rows, and matches its names to those asked for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from app.errors import Problem, quoted, unknown_name
from app.tables.conventions import tidied
from app.tables.labels import folded, is_plain_number

Row = Sequence[str]

SAMPLE_ROWS = 1_000
_BODY_ROWS = 20


class Merit(NamedTuple):
    """How much a row looks like the header, most telling sign first."""

    holds_names: bool
    is_text: bool
    spans_rows: bool
    several: bool
    covers_rows: bool
    agreement: float


class Header(NamedTuple):
    merit: Merit
    row: int
    cells: list[str]


def find_header(rows: Sequence[Row], needed: Sequence[str], may_name_rows: bool) -> Header | None:
    """The first row that holds the needed names and is as wide as the rows that follow.

    If no row holds them, it is the likeliest header, whose names then go into the refusal.
    """
    wanted = set(map(folded, needed))
    best = None
    for header in _candidates(rows, wanted, may_name_rows):
        if best is None or header.merit[:-1] > best.merit[:-1]:
            best = header
        if all(best.merit):
            break
    return best


def _candidates(rows: Sequence[Row], wanted: set[str], may_name_rows: bool) -> Iterator[Header]:
    filled = [index for index, row in enumerate(rows) if "".join(row).strip()]
    tail = {index: _filled(rows[index]) for index in filled[-_BODY_ROWS:]}
    first_name = min(wanted, default="")
    for order, index in enumerate(filled):
        if order > 100 and first_name not in folded(" ".join(rows[index])):
            continue
        cells = [tidied(cell) for cell in rows[index]]
        keys = set(map(folded, cells))
        is_comment = cells[0].startswith("#") and folded(cells[0]) not in wanted
        if is_comment and (name := cells[0].lstrip("# ")) and folded(name) in wanted:
            cells[0] = name  # numpy writes its header as a comment
            keys.add(folded(name))
        body = {row: places for row, places in tail.items() if row > index}
        counts = Counter(place for places in body.values() for place in places)
        usual = {place for place, count in counts.items() if 2 * count > len(body)}
        width = max(usual, default=-1) + 1
        if may_name_rows and width == len(cells) + 1 and _are_names([rows[row][0] for row in body]):
            cells = ["", *cells]  # R's write.table gives its row names no heading
        named = _filled(cells)
        merit = Merit(
            holds_names=wanted <= keys,
            is_text=bool(wanted and wanted <= keys) or not _are_numbers(cells),
            spans_rows=width <= len(cells),
            several=len(cells) > 1 and len(named | {0}) > 1,
            covers_rows=usual - {0} <= named and not (is_comment and cells[0].startswith("# ")),
            agreement=sum(len(rows[row]) == len(cells) for row in body) / max(len(body), 1) + 1,
        )
        yield Header(merit, index, cells)


def _filled(row: Row) -> set[int]:
    return {place for place, cell in enumerate(row) if cell.strip()}


def _are_names(cells: Row) -> bool:
    return len(set(cells)) == len(cells)


def _are_numbers(cells: Row) -> bool:
    return all(is_plain_number(cell) for cell in cells if cell)


class Names:
    """A file's column names. Those asked for take the asker's spelling, whatever their case."""

    def __init__(self, cells: Row, needed: Sequence[str], optional: Sequence[str]) -> None:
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
                raise _twice(name)
            for place in matches:
                spelt[place] = name
        self._places = _places(spelt)
        self._places.pop("", None)
        self.names = list(self._places)
        for name in needed:
            if name not in self._places:
                raise unknown_name("column", name, self.names)

    def place(self, name: str) -> int:
        first, *others = self._places[name]
        if others:
            raise _twice(name)
        return first


def _places(names: Row) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        places.setdefault(name, []).append(place)
    return places


def _twice(name: str) -> Problem:
    detail = f"More than one column of the file is named {quoted(name)}. Rename or remove one."
    return Problem("duplicate_name", detail)
