"""Some of the rows: those that have certain values, or that belong to certain groups."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import accumulate, chain
from typing import NamedTuple, TypeVar

import numpy as np

from ..arrays import Integers, Mask
from ..tables.labels import relabelled
from ..tables.table import Categories, Column, Numbers, row_number
from .frame import HeldRows, ModelFrame, Omissions, Rows
from .grouping import Grouping, labels_at

T = TypeVar("T")

_HELD_CELLS = 2**23
_NONE_OMITTED = Omissions()


class Subset(NamedTuple):
    rows: Rows
    choose: Callable[[ModelFrame], Mask]
    omissions: Omissions

    def map(self, step: Callable[[ModelFrame], T], width: float) -> Iterator[T]:
        choose = self.choose

        def on_chosen(frame: ModelFrame) -> list[T]:
            frame = rows_where(frame, choose(frame))
            return [step(frame)] if frame.n else []

        return chain.from_iterable(self.rows.map(on_chosen, width))


def rows_where(frame: ModelFrame, is_chosen: Mask) -> ModelFrame:
    return frame if is_chosen.all() else frame.take(np.flatnonzero(is_chosen))


def has_values(names: Collection[str], frame: ModelFrame) -> Mask:
    is_complete = np.ones(frame.n, bool)
    for name in names:
        if not (column := frame.columns[name]).complete:
            is_complete &= ~column.missing()
    return is_complete


def subset(
    rows: Rows, choose: Callable[[ModelFrame], Mask], omissions: Omissions = _NONE_OMITTED
) -> Rows:
    """Rows in memory are chosen once, and others again in each pass."""
    if isinstance(rows, HeldRows):
        return rows._replace(frame=rows_where(rows.frame, choose(rows.frame)), omissions=omissions)
    return Subset(rows, choose, omissions)


def rows_of_groups(
    rows: Rows, grouping: Grouping, groups: Integers, names: Collection[str], piece: int = 1
) -> Iterator[Rows]:
    """These columns of each group's rows, or of as many whole groups as fill a `piece` of rows.

    One pass gathers as many groups as memory should hold. A larger group is left where it is.
    """
    most, start = _HELD_CELLS // len(names), 0
    sizes = np.zeros(grouping.size, np.intp)
    for codes in rows.map(grouping.codes, 1):
        np.add.at(sizes, codes, 1)
    sizes = sizes[groups]
    ends = sizes.cumsum()
    while start < len(groups):
        stop = max(int(ends.searchsorted(ends[start] - sizes[start] + most, "right")), start + 1)
        is_wanted = np.zeros(grouping.size, bool)
        is_wanted[groups[start:stop]] = True
        wanted = Subset(rows, _in_groups(grouping, is_wanted), _NONE_OMITTED)
        yield from [wanted] if sizes[start] > most else _gathered(wanted, grouping, names, piece)
        start = stop


def _in_groups(grouping: Grouping, is_wanted: Mask) -> Callable[[ModelFrame], Mask]:
    return lambda frame: is_wanted[grouping.codes(frame)]


def _gathered(
    rows: Rows, grouping: Grouping, names: Collection[str], piece: int
) -> Iterator[HeldRows]:
    def step(frame: ModelFrame) -> tuple[Integers, ModelFrame]:
        return grouping.codes(frame), _alone(frame, names)

    parts, frames = zip(*rows.map(step, len(names)), strict=True)
    codes, frame = np.concatenate(parts), _joined(frames)
    order = codes.argsort(kind="stable")
    starts = np.flatnonzero(np.diff(codes[order])) + 1
    for members in np.split(order, starts[np.diff(starts // piece, prepend=0) > 0]):
        yield HeldRows(_alone(frame.take(members), names), len(members), _NONE_OMITTED)


def _alone(frame: ModelFrame, names: Collection[str]) -> ModelFrame:
    """These columns, without the labels of other rows or a tie to their table."""
    columns = {name: frame.columns[name] for name in names}
    for name, column in columns.items():
        if isinstance(column, Categories):
            used, codes = np.unique(column.codes, return_inverse=True)
            lacks = int(used[0] < 0)
            labels = labels_at(column.labels, used[lacks:])
            columns[name] = column._replace(codes=codes - lacks, labels=labels)
    return frame._replace(columns=columns, positions=range(frame.n), locate=row_number)


def _joined(frames: Sequence[ModelFrame]) -> ModelFrame:
    first = frames[0]
    precision, frequencies = (
        None if values[0] is None else np.concatenate(values)
        for values in zip(*(frame.weighting for frame in frames), strict=True)
    )
    return first._replace(
        columns={name: _column([one.columns[name] for one in frames]) for name in first.columns},
        positions=np.arange(sum(frame.n for frame in frames)),
        precision=precision,
        frequencies=frequencies,
    )


def _column(parts: Sequence[Column]) -> Column:
    first, complete = parts[0], all(part.complete for part in parts)
    if len(parts) == 1:
        return first
    if isinstance(first, Numbers):
        values = np.concatenate([part[0] for part in parts], dtype=float)
        is_single = any(part.is_single for part in parts if isinstance(part, Numbers))
        return Numbers(values, complete, first.kind, is_single)
    pieces = [part for part in parts if isinstance(part, Categories)]
    starts = accumulate((len(piece.labels) for piece in pieces), initial=0)
    codes = [
        np.where(piece.codes < 0, -1, piece.codes + start)
        for piece, start in zip(pieces, starts, strict=False)
    ]
    labels = chain.from_iterable(piece.labels for piece in pieces)
    return relabelled(Categories(np.concatenate(codes), (), complete), labels)
