"""A grouping of the rows, such as their clusters. It holds codes, and never makes columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from ..arrays import Integers, Mask
from ..errors import Problem, listing, quoted
from ..formula.terms import Combination
from ..limits import enforce_limit
from ..tables.labels import NumberLabels, as_categories, in_order, level_places
from ..tables.table import Categories
from .frame import ModelFrame, Rows

_SURVEY_WIDTH = 1


class ColumnLevels:
    """The levels of one grouping column, in order."""

    def __init__(self, name: str, levels: Sequence[str]) -> None:
        self.name, self.levels = name, levels
        self._last: tuple[object, Integers] = (None, np.empty(0, np.intp))

    def codes(self, frame: ModelFrame) -> Integers:
        """The place of each row's level, or -1 for one that is not known."""
        column = as_categories(frame.columns[self.name])
        if column.labels is self.levels:
            return column.codes
        labels, places = self._last
        if column.labels is not labels:  # the blocks of one table share their labels
            places = np.append(self._places(column.labels, frame.from_file), -1)
            self._last = column.labels, places
        return places.take(column.codes)

    def _places(self, labels: Sequence[str], from_file: bool) -> Integers:
        numbers, known = whole_numbers(labels), whole_numbers(self.levels)
        if numbers is not None and known is not None:
            return _found(known, numbers)
        places = np.fromiter(map(self._index.get, labels, repeat(-1)), np.intp, len(labels))
        if len(others := np.flatnonzero(places < 0)):
            places[others] = level_places(labels_at(labels, others), self.levels, from_file)
        return places

    @cached_property
    def _index(self) -> dict[str, int]:
        return dict(zip(self.levels, range(len(self.levels)), strict=True))


class Grouping(NamedTuple):
    """The groups that a column, or a combination of columns, puts the fitted rows into."""

    columns: tuple[ColumnLevels, ...]
    cells: tuple[Integers, ...] = ()
    """For each column after the first, its pairs with the groups so far that have rows."""

    @property
    def names(self) -> Combination:
        return tuple(column.name for column in self.columns)

    @property
    def name(self) -> str:
        return ":".join(self.names)

    @property
    def size(self) -> int:
        return len(self.cells[-1] if self.cells else self.columns[0].levels)

    def codes(self, frame: ModelFrame) -> Integers:
        """Each row's group, or -1 for one that was not fitted. The first column varies slowest."""
        codes = self.columns[0].codes(frame)
        for column, cells in zip(self.columns[1:], self.cells, strict=True):
            codes = _found(cells, _pairs(codes, column, frame))
        return codes

    def keys(self) -> dict[str, list[str]]:
        """For each column, its level in each group."""
        groups, keys = np.arange(self.size), []
        for column, cells in zip(self.columns[:0:-1], self.cells[::-1], strict=True):
            groups, places = np.divmod(cells[groups], len(column.levels))
            keys.append(list(labels_at(column.levels, places)))
        keys.append(list(labels_at(self.columns[0].levels, groups)))
        return dict(zip(self.names, reversed(keys), strict=True))

    def labels(self) -> list[str]:
        """Of each group, as `north:2024`."""
        return list(map(":".join, zip(*self.keys().values(), strict=True)))


def learn_grouping(
    names: Combination, rows: Rows, listed: Mapping[str, Sequence[str]] | None = None
) -> Grouping:
    """`listed` is the `levels` option. A level that has no rows is not a group."""
    first, *others = (_column_levels(name, rows, (listed or {}).get(name)) for name in names)
    grouping = Grouping((first,))
    for column in others:
        parts = rows.map(partial(_present_pairs, grouping, column), _SURVEY_WIDTH)
        cells = _union(parts, ":".join(names))
        grouping = Grouping((*grouping.columns, column), (*grouping.cells, cells))
    return grouping


def labels_at(labels: Sequence[str], places: Integers) -> Sequence[str]:
    if isinstance(labels, NumberLabels):
        return NumberLabels(labels.values[places])
    return list(map(labels.__getitem__, places.tolist()))


def whole_numbers(labels: Sequence[str]) -> Integers | None:
    """The labels' values, if they are whole numbers that a float holds exactly."""
    if not isinstance(labels, NumberLabels):
        return None
    values = labels.values
    is_exact = not len(values) or -(2**53) < values.min() <= values.max() < 2**53
    if not is_exact or (values.dtype.kind == "f" and (values % 1).any()):
        return None
    return values.astype(np.intp, copy=False)


class _Seen(NamedTuple):
    labels: Sequence[str]
    ordered: bool
    has_rows: Mask

    def present(self) -> Sequence[str]:
        places = np.flatnonzero(self.has_rows)
        return self.labels if len(places) == len(self.labels) else labels_at(self.labels, places)


def _column_levels(name: str, rows: Rows, listed: Sequence[str] | None) -> ColumnLevels:
    tables = _by_table(rows.map(partial(_seen, name), _SURVEY_WIDTH))
    if (first := next(tables, None)) is None:
        raise rows.omissions.no_rows()
    levels, ordered = first.present(), first.ordered
    if (second := next(tables, None)) is not None:
        levels, ordered = _of_all_tables(name, chain([first, second], tables))
        if not ordered and first.ordered and set(levels) <= set(first.labels):
            listed = listed or first.labels
    _check_count(name, len(levels))
    if listed:
        places = level_places(levels, listed, False)
        if places[stray := int(places.argmin())] < 0:
            detail = f"{quoted(levels[stray])} is not one of the levels of {quoted(name)}:"
            raise Problem("unknown_level", f"{detail} {listing(listed, 25)}.")
        levels = labels_at(listed, np.unique(places))
    elif not ordered:
        levels = in_order(Categories(np.empty(0, np.intp), levels, True)).labels
    return ColumnLevels(name, levels)


def _seen(name: str, frame: ModelFrame) -> _Seen:
    column = as_categories(frame.columns[name])
    has_rows = np.zeros(len(column.labels), bool)
    has_rows[column.codes] = True
    return _Seen(column.labels, column.ordered, has_rows)


def _by_table(blocks: Iterable[_Seen]) -> Iterator[_Seen]:
    """The blocks of one table share their labels, so they are joined without looking at any."""
    table = None
    for block in blocks:
        if table is not None and block.labels is table.labels:
            table.has_rows[:] |= block.has_rows
            continue
        if table is not None:
            yield table
        table = block
    if table is not None:
        yield table


def _of_all_tables(name: str, tables: Iterable[_Seen]) -> tuple[Sequence[str], bool]:
    """The labels that have rows, and whether they are in order."""
    texts: set[str] = set()

    def numbered_tables() -> Iterator[Integers]:
        yield np.empty(0, np.intp)
        for labels in map(_Seen.present, tables):
            if (values := whole_numbers(labels)) is not None:
                yield values
            else:
                texts.update(labels)
                _check_count(name, len(texts))

    numbers = NumberLabels(_union(numbered_tables(), name))
    return (list(texts.union(numbers)), False) if texts else (numbers, True)


def _present_pairs(grouping: Grouping, column: ColumnLevels, frame: ModelFrame) -> Integers:
    return _distinct(_pairs(grouping.codes(frame), column, frame))


def _union(parts: Iterable[Integers], name: str) -> Integers:
    """Parts wait until they outnumber what is known, so that the sorting stays in proportion."""
    pending: list[Integers] = []
    for part in parts:
        pending.append(part)
        if sum(map(len, pending)) > 3 * len(pending[0]):
            pending = [_distinct(np.concatenate(pending))]
            _check_count(name, len(pending[0]))
    found = _distinct(np.concatenate(pending))
    _check_count(name, len(found))
    return found


def _distinct(values: Integers) -> Integers:
    """Asking for the counts makes numpy sort, which is far quicker than its hashing."""
    return np.unique(values, return_counts=True)[0]


def _check_count(name: str, count: int) -> None:
    enforce_limit("max_levels", count, f"Levels of {quoted(name)}, at least")


def _pairs(groups: Integers, column: ColumnLevels, frame: ModelFrame) -> Integers:
    """One number for each pair of a group and a level, and -1 if either is unknown."""
    codes = column.codes(frame)
    return np.where((groups < 0) | (codes < 0), -1, groups * len(column.levels) + codes)


def _found(known: Integers, values: Integers) -> Integers:
    """The place of each value among the known ones, which are in order, or -1."""
    low, span = known[0].item(), known[-1].item() - known[0].item() + 1
    if span <= 8 * len(values):
        slots = np.full(span + 2, -1)
        slots[known - (low - 1)] = np.arange(len(known))
        return np.asarray(slots.take(values - (low - 1), mode="clip"))
    order, places = values.argsort(), np.empty_like(values)
    places[order] = known.searchsorted(values[order])  # in order, the search stays in the cache
    return np.where(known.take(places, mode="clip") == values, places, -1)
