"""A grouping of the rows, such as their clusters. It holds codes, and never makes columns."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Integers
from ..formula.terms import Combination
from ..tables.labels import as_categories, level_places, sorted_levels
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
        labels, places = self._last
        if column.labels is not labels:  # the blocks of one table share their labels
            places = level_places(column.labels, self.levels, frame.from_file)
            self._last = column.labels, places
        return places[column.codes]


class Grouping(NamedTuple):
    """The groups that a column, or a combination of columns, puts the fitted rows into."""

    columns: tuple[ColumnLevels, ...]
    cells: tuple[Integers, ...] = ()
    """For each column after the first, its pairs with the groups so far that have rows."""

    @property
    def name(self) -> str:
        return ":".join(column.name for column in self.columns)

    @property
    def size(self) -> int:
        return len(self.cells[-1] if self.cells else self.columns[0].levels)

    def codes(self, frame: ModelFrame) -> Integers:
        """Each row's group, or -1 for one that was not fitted. The first column varies slowest."""
        codes = self.columns[0].codes(frame)
        for column, cells in zip(self.columns[1:], self.cells, strict=True):
            pairs = _pairs(codes, column, frame)
            places = cells.searchsorted(pairs).clip(max=len(cells) - 1)
            codes = np.where(cells[places] == pairs, places, -1)
        return codes


def learn_grouping(names: Combination, rows: Rows) -> Grouping:
    first, *others = (_column_levels(name, rows) for name in names)
    grouping = Grouping((first,))
    for column in others:
        parts = rows.map(partial(_present_pairs, grouping, column), _SURVEY_WIDTH)
        cells = np.unique(np.concatenate(list(parts)))
        grouping = Grouping((*grouping.columns, column), (*grouping.cells, cells))
    return grouping


def _column_levels(name: str, rows: Rows) -> ColumnLevels:
    found: set[str] = set()
    for labels, from_file in rows.map(partial(_present_labels, name), _SURVEY_WIDTH):  # noqa: B007
        found.update(labels)
    if not found:
        raise rows.omissions.no_rows()
    return ColumnLevels(name, sorted_levels(found, from_file))


def _present_labels(name: str, frame: ModelFrame) -> tuple[list[str], bool]:
    column = as_categories(frame.columns[name])
    present = np.bincount(column.codes).nonzero()[0]
    return [column.labels[code] for code in present.tolist()], frame.from_file


def _present_pairs(grouping: Grouping, column: ColumnLevels, frame: ModelFrame) -> Integers:
    return np.unique(_pairs(grouping.codes(frame), column, frame))


def _pairs(groups: Integers, column: ColumnLevels, frame: ModelFrame) -> Integers:
    """One number for each pair of a group and a level, and -1 if either is unknown."""
    codes = column.codes(frame)
    return np.where((groups < 0) | (codes < 0), -1, groups * len(column.levels) + codes)
