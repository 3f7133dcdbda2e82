"""A grouping of the rows, such as their clusters. It gives codes, and never makes columns.

A grouping may have millions of levels, so labels that are whole numbers are never spelt as text,
and no step looks at a label more than once for each table.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Mask
from ..errors import quoted
from ..formula.terms import Combination
from ..limits import enforce_limit
from ..tables.labels import NumberLabels, as_categories, in_order, level_indices, relabelled
from ..tables.table import Categories, Column, Numbers, row_number
from .blocks import unknown_level
from .design import ReferenceOnly, reference_first
from .frame import NONE_OMITTED, HeldRows, ModelFrame, Rows, Subset

_CODES_WIDTH = 1  # a step that only finds codes makes one number for each row
_LARGEST_EXACT_INTEGER = 2**53
_HELD_VALUES = 2**23  # how much `rows_of_groups` gathers into memory in one pass
_LOOKUP_SLOTS_PER_VALUE = 8  # a table with more slots than this costs more than a binary search
_BACKLOG_FACTOR = 3  # see `_sorted_union`


class ColumnLevels:
    """The levels of one grouping column, in order."""

    def __init__(self, name: str, levels: Sequence[str]) -> None:
        self.name, self.levels = name, levels
        # The blocks of one table share their labels, so the last translation is kept.
        self._last_translation: tuple[object, Integers] = (None, np.empty(0, np.intp))

    def codes(self, frame: ModelFrame) -> Integers:
        """Each row's index into the levels, or -1 where its label is missing or is no level."""
        column = as_categories(frame.columns[self.name])
        if column.labels is self.levels:
            return column.codes
        labels, translation = self._last_translation
        if column.labels is not labels:
            # The code of a missing label is -1, which picks the appended -1.
            translation = np.append(self._indexes(column.labels, from_file=frame.from_file), -1)
            self._last_translation = column.labels, translation
        return translation.take(column.codes)

    def _indexes(self, labels: Sequence[str], *, from_file: bool) -> Integers:
        label_numbers, level_numbers = whole_numbers(labels), whole_numbers(self.levels)
        if label_numbers is not None and level_numbers is not None:
            return _indexes_in_sorted(level_numbers, label_numbers)
        exact_matches = map(self._index_of_level.get, labels, repeat(-1))
        indexes = np.fromiter(exact_matches, np.intp, len(labels))
        unmatched = np.flatnonzero(indexes < 0)
        if len(unmatched):  # they may be other spellings of a level, as 1.0 is of 1
            indexes[unmatched] = level_indices(labels_at(labels, unmatched), self.levels, from_file)
        return indexes

    @cached_property
    def _index_of_level(self) -> dict[str, int]:
        return dict(zip(self.levels, range(len(self.levels)), strict=True))


class Grouping(NamedTuple):
    """The groups that a column, or a combination of columns, puts the fitted rows into.

    Columns are combined one at a time. A group g of the columns so far and a level l of the next
    column make the cell `g * n_levels + l`. The cells that have rows are the next groups.
    """

    columns: tuple[ColumnLevels, ...]
    cells: tuple[Integers, ...] = ()
    """For each column after the first, the cells that have rows, in ascending order."""

    @property
    def names(self) -> Combination:
        return tuple(column.name for column in self.columns)

    @property
    def name(self) -> str:
        return ":".join(self.names)

    @property
    def size(self) -> int:
        """The number of groups."""
        return len(self.cells[-1] if self.cells else self.columns[0].levels)

    def codes(self, frame: ModelFrame) -> Integers:
        """Each row's group, or -1 for one that was not fitted. The first column varies slowest."""
        codes = self.columns[0].codes(frame)
        for column, cells in zip(self.columns[1:], self.cells, strict=True):
            codes = _indexes_in_sorted(cells, _cells_of_rows(codes, column, frame))
        return codes

    def keys(self) -> dict[str, list[str]]:
        """For each column, its level in each group."""
        groups, last_first = np.arange(self.size), []
        for column, cells in zip(reversed(self.columns[1:]), reversed(self.cells), strict=True):
            groups, codes = np.divmod(cells[groups], len(column.levels))
            last_first.append(list(labels_at(column.levels, codes)))
        last_first.append(list(labels_at(self.columns[0].levels, groups)))
        return dict(zip(self.names, reversed(last_first), strict=True))

    def labels(self) -> list[str]:
        """The name of each group, such as `north:2024`."""
        return list(map(":".join, zip(*self.keys().values(), strict=True)))


def learn_grouping(
    names: Combination, rows: Rows, stated_levels: Mapping[str, Sequence[str]] | None = None
) -> Grouping:
    """The groups that have rows. `stated_levels` is the request's `levels` option."""
    stated_levels = stated_levels or {}
    columns = [_learn_column_levels(name, rows, stated_levels.get(name)) for name in names]
    grouping = Grouping((columns[0],))
    for column in columns[1:]:
        cells_by_block = rows.map(partial(_present_cells, grouping, column), _CODES_WIDTH)
        cells = _sorted_union(cells_by_block, ":".join(names))
        grouping = Grouping((*grouping.columns, column), (*grouping.cells, cells))
    return grouping


def labels_at(labels: Sequence[str], indexes: Integers) -> Sequence[str]:
    if isinstance(labels, NumberLabels):
        return NumberLabels(labels.values[indexes])
    return list(map(labels.__getitem__, indexes.tolist()))


def whole_numbers(labels: Sequence[str]) -> Integers | None:
    """The labels' values, if they are all whole numbers that a float holds exactly."""
    if not isinstance(labels, NumberLabels):
        return None
    values, limit = labels.values, _LARGEST_EXACT_INTEGER
    if len(values) and not -limit < values.min() <= values.max() < limit:
        return None
    if values.dtype.kind == "f" and (values % 1).any():
        return None
    return values.astype(np.intp, copy=False)


class _LabelUse(NamedTuple):
    """The labels of a column in one table, and which of them have rows."""

    labels: Sequence[str]
    ordered: bool
    has_rows: Mask

    def present(self) -> Sequence[str]:
        if self.has_rows.all():
            return self.labels
        return labels_at(self.labels, np.flatnonzero(self.has_rows))


def _learn_column_levels(name: str, rows: Rows, order: Sequence[str] | None) -> ColumnLevels:
    """The labels that have rows: in the stated `order`, or their file's, or else sorted."""
    if isinstance(order, ReferenceOnly):
        present = _learn_column_levels(name, rows, None).levels
        return ColumnLevels(name, reference_first(list(present), order[0], name))
    tables = _merged_by_table(rows.map(partial(_label_use, name), _CODES_WIDTH))
    first, second = next(tables, None), next(tables, None)
    if first is None:
        raise rows.omissions.no_rows()
    if second is None:
        levels, is_ordered = first.present(), first.ordered
    else:
        levels, is_ordered = _labels_of_all_tables(name, chain([first, second], tables))
        if not is_ordered and first.ordered and set(levels) <= set(first.labels):
            order = order or first.labels
    _check_level_count(name, len(levels))
    if order:
        indexes = level_indices(levels, order, False)
        if indexes.min() < 0:
            raise unknown_level(quoted(levels[int(indexes.argmin())]), name, order)
        levels = labels_at(order, np.unique(indexes))
    elif not is_ordered:
        levels = in_order(Categories(np.empty(0, np.intp), levels, complete=True)).labels
    return ColumnLevels(name, levels)


def _label_use(name: str, frame: ModelFrame) -> _LabelUse:
    column = as_categories(frame.columns[name])
    has_rows = np.zeros(len(column.labels), bool)
    has_rows[column.codes] = True
    return _LabelUse(column.labels, column.ordered, has_rows)


def _merged_by_table(blocks: Iterable[_LabelUse]) -> Iterator[_LabelUse]:
    """Merges the blocks of each table. They share one list of labels, so none is looked at."""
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


def _labels_of_all_tables(name: str, tables: Iterable[_LabelUse]) -> tuple[Sequence[str], bool]:
    """The labels that have rows in any table, and whether they are in order."""
    texts: set[str] = set()

    def numbers_by_table() -> Iterator[Integers]:
        """The labels of each table that has only whole numbers. The others' go into `texts`."""
        for table in tables:
            labels = table.present()
            numbers = whole_numbers(labels)
            if numbers is None:
                texts.update(labels)
                _check_level_count(name, len(texts))
            else:
                yield numbers

    numbers = NumberLabels(_sorted_union(numbers_by_table(), name))
    return (list(texts.union(numbers)), False) if texts else (numbers, True)


def _cells_of_rows(groups: Integers, column: ColumnLevels, frame: ModelFrame) -> Integers:
    """Each row's cell (see `Grouping`), or -1 if its group or its level is unknown."""
    codes = column.codes(frame)
    return np.where((groups < 0) | (codes < 0), -1, groups * len(column.levels) + codes)


def _present_cells(grouping: Grouping, column: ColumnLevels, frame: ModelFrame) -> Integers:
    return _sorted_distinct(_cells_of_rows(grouping.codes(frame), column, frame))


def _sorted_union(arrays: Iterable[Integers], name: str) -> Integers:
    """The distinct values of all the arrays, in order.

    Arrays wait until they far outnumber the values merged so far, so that the total time spent
    sorting stays in proportion to their length.
    """
    pending: list[Integers] = []
    for array in arrays:
        pending.append(array)
        if sum(map(len, pending)) > _BACKLOG_FACTOR * len(pending[0]):
            pending = [_sorted_distinct(np.concatenate(pending))]
            _check_level_count(name, len(pending[0]))
    union = _sorted_distinct(np.concatenate(pending)) if pending else np.empty(0, np.intp)
    _check_level_count(name, len(union))
    return union


def _sorted_distinct(values: Integers) -> Integers:
    # Asking for the counts makes numpy sort, which is far quicker than its hashing.
    return np.unique(values, return_counts=True)[0]


def _check_level_count(name: str, count: int) -> None:
    enforce_limit("max_levels", count, f"Levels of {quoted(name)}, at least")


def _indexes_in_sorted(ascending: Integers, values: Integers) -> Integers:
    """The index of each value in the ascending array, or -1 where it is not there."""
    low, high = ascending[0].item(), ascending[-1].item()
    span = high - low + 1
    if span <= _LOOKUP_SLOTS_PER_VALUE * len(values):
        # The table has a spare -1 at each end, to which values outside the span are clipped.
        table = np.full(span + 2, -1)
        table[ascending - (low - 1)] = np.arange(len(ascending))
        return np.asarray(table.take(values - (low - 1), mode="clip"))
    order, indexes = values.argsort(), np.empty_like(values)
    indexes[order] = ascending.searchsorted(values[order])  # in order, it stays in the cache
    return np.where(ascending.take(indexes, mode="clip") == values, indexes, -1)


def rows_of_groups(
    rows: Rows, grouping: Grouping, groups: Integers, names: Collection[str], piece: int = 1
) -> Iterator[Rows]:
    """The rows of each of these groups in turn, with only the named columns.

    Neighbouring groups come together until they fill about `piece` rows. One pass gathers as many
    groups as memory should hold, and a group that is larger by itself is left where it is.
    """
    max_rows = _HELD_VALUES // len(names)
    sizes = np.zeros(grouping.size, np.intp)
    for codes in rows.map(grouping.codes, _CODES_WIDTH):
        np.add.at(sizes, codes, 1)
    sizes = sizes[groups]
    ends, start = sizes.cumsum(), 0
    while start < len(groups):
        rows_before = ends[start] - sizes[start]
        stop = max(int(ends.searchsorted(rows_before + max_rows, "right")), start + 1)
        is_wanted = np.zeros(grouping.size, bool)
        is_wanted[groups[start:stop]] = True
        wanted = Subset(rows, partial(_is_in_groups, grouping, is_wanted), NONE_OMITTED)
        if sizes[start] > max_rows:
            yield wanted
        else:
            yield from _gathered_by_group(wanted, grouping, names, piece)
        start = stop


def _is_in_groups(grouping: Grouping, is_wanted: Mask, frame: ModelFrame) -> Mask:
    return is_wanted[grouping.codes(frame)]


def _gathered_by_group(
    rows: Rows, grouping: Grouping, names: Collection[str], piece: int
) -> Iterator[HeldRows]:
    def step(frame: ModelFrame) -> tuple[Integers, ModelFrame]:
        return grouping.codes(frame), _detached(frame, names)

    codes_by_block, frames = zip(*rows.map(step, len(names)), strict=True)
    codes, frame = np.concatenate(codes_by_block), _concatenated(frames)
    order = codes.argsort(kind="stable")
    group_starts = np.flatnonzero(np.diff(codes[order])) + 1
    starts_a_piece = np.diff(group_starts // piece, prepend=0) > 0
    for members in np.split(order, group_starts[starts_a_piece]):
        yield HeldRows(_detached(frame.take(members), names), len(members), NONE_OMITTED)


def _detached(frame: ModelFrame, names: Collection[str]) -> ModelFrame:
    """The named columns, without the labels of other rows or anything else of their table."""
    columns = {name: frame.columns[name] for name in names}
    for name, column in columns.items():
        if isinstance(column, Categories):
            old_codes, codes = np.unique(column.codes, return_inverse=True)
            if old_codes[0] < 0:  # a missing label keeps the code -1
                old_codes, codes = old_codes[1:], codes - 1
            columns[name] = column._replace(codes=codes, labels=labels_at(column.labels, old_codes))
    return frame._replace(columns=columns, positions=range(frame.n), locate=row_number)


def _concatenated(frames: Sequence[ModelFrame]) -> ModelFrame:
    columns = {}
    for name in frames[0].columns:
        columns[name] = _concatenated_column([frame.columns[name] for frame in frames])
    return frames[0]._replace(
        columns=columns,
        positions=np.arange(sum(frame.n for frame in frames)),
        precision=_concatenated_if_any([frame.precision for frame in frames]),
        frequencies=_concatenated_if_any([frame.frequencies for frame in frames]),
    )


def _concatenated_if_any(arrays: Sequence[Floats | None]) -> Floats | None:
    present = [array for array in arrays if array is not None]
    return np.concatenate(present) if present else None


def _concatenated_column(pieces: Sequence[Column]) -> Column:
    first, complete = pieces[0], all(piece.complete for piece in pieces)
    if len(pieces) == 1:
        return first
    if isinstance(first, Numbers):
        numbers = [piece for piece in pieces if isinstance(piece, Numbers)]
        return first._replace(
            values=np.concatenate([piece.values for piece in numbers], dtype=float),
            complete=complete,
            is_single=any(piece.is_single for piece in numbers),
        )
    codes, labels = [], list[str]()
    for piece in pieces:
        assert isinstance(piece, Categories)
        codes.append(np.where(piece.codes < 0, -1, piece.codes + len(labels)))
        labels += piece.labels
    return relabelled(Categories(np.concatenate(codes), (), complete), labels)
