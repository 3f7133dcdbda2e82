"""The rows that a computation can use, and the way that the engine passes over them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from ..arrays import Floats, Integers, Mask
from ..errors import Notice, Problem, quoted
from ..parallel import block_rows, ordered_map, spans
from ..tables.labels import as_categories
from ..tables.table import Categories, Column, Locator, Numbers, Selection, Table

T = TypeVar("T")

_MOST_ROWS = 2.0**53


class Roles(NamedTuple):
    """The columns that say something about a row instead of being a predictor."""

    weights: str | None = None
    frequencies: str | None = None
    cluster: str | None = None


class ModelFrame(NamedTuple):
    """Rows with no missing value."""

    columns: dict[str, Column]
    positions: range | Integers
    """Where each row stood in its table."""
    locate: Locator
    from_file: bool
    precision: Floats | None = None
    frequencies: Floats | None = None
    cluster: Categories | None = None

    def place(self, row: int) -> str:
        return self.locate(int(self.positions[row]))

    def take(self, rows: Selection) -> "ModelFrame":
        positions = self.positions
        return ModelFrame(
            {name: column.take(rows) for name, column in self.columns.items()},
            positions[rows] if isinstance(rows, slice) else np.asarray(positions)[rows],
            self.locate,
            self.from_file,
            None if self.precision is None else self.precision[rows],
            None if self.frequencies is None else self.frequencies[rows],
            None if self.cluster is None else self.cluster.take(rows),
        )


class Omissions(NamedTuple):
    n_dropped: int = 0
    columns: tuple[str, ...] = ()
    """Those in which a value was missing."""
    notices: tuple[Notice, ...] = ()


class Rows(Protocol):
    """Rows that can be read again and again, a block at a time, wherever they are held."""

    @property
    def omissions(self) -> Omissions:
        """Known once a pass is complete."""
        ...

    def map(self, step: Callable[[ModelFrame], T], width: int) -> Iterable[T]:
        """The step's result for each block, in order. `width` is the numbers it makes per row."""
        ...


class HeldRows(NamedTuple):
    """Rows in memory."""

    frame: ModelFrame
    n_input: int
    omissions: Omissions

    def map(self, step: Callable[[ModelFrame], T], width: int) -> Iterable[T]:
        frame = self.frame
        count, size = len(frame.positions), block_rows(width)
        if count <= size:
            return (step(frame),) if count else ()
        return ordered_map(lambda rows: step(frame.take(rows)), spans(count, size))

    def scattered(self, values: Floats) -> Floats:
        """Values of the frame's rows (the last axis) at their input rows, with NaN elsewhere."""
        if values.shape[-1] == self.n_input:
            return values
        full = np.full((*values.shape[:-1], self.n_input), np.nan)
        full[..., self.frame.positions] = values
        return full


def complete_rows(table: Table, roles: Roles, drop: bool = True) -> HeldRows:
    """Leaves out rows of zero weight, and drops (or refuses) the rest that lack a value."""
    columns = table.columns
    frame = ModelFrame(columns, range(table.n), table.locate, table.from_file)
    ignored = None
    if any(roles):
        frame = frame._replace(
            precision=checked_weights(table, roles.weights),
            frequencies=_checked_counts(table, roles.frequencies),
            cluster=None if roles.cluster is None else as_categories(columns[roles.cluster]),
        )
        zeros = [
            values == 0 for values in (frame.precision, frame.frequencies) if values is not None
        ]
        ignored = np.any(zeros, axis=0) if any(zero.any() for zero in zeros) else None
    incomplete = [name for name, column in columns.items() if not column.complete]
    if not incomplete and ignored is None:
        return HeldRows(frame, table.n, Omissions(0, (), table.notices))
    counted = np.ones(table.n, bool) if ignored is None else ~ignored
    dropped, lacking = np.zeros(table.n, bool), []
    for name in incomplete:
        if (missing := columns[name].missing() & counted).any():
            if not drop:
                raise _missing_value(table, name, missing)
            dropped |= missing
            lacking.append(name)
    n_dropped = int(dropped.sum())
    if frame.frequencies is not None:
        n_dropped = int(np.nan_to_num(frame.frequencies[dropped], nan=1).sum())
    omissions = Omissions(n_dropped, tuple(lacking), table.notices)
    return HeldRows(frame.take(np.flatnonzero(counted & ~dropped)), table.n, omissions)


def checked_weights(table: Table, name: str | None) -> Floats | None:
    return (
        None
        if name is None
        else _checked(table, name, "A weight is zero or more", lambda values: values < 0)
    )


def _checked_counts(table: Table, name: str | None) -> Floats | None:
    if name is None:
        return None
    counts = _checked(
        table, name, "A frequency is a whole count", lambda values: (values < 0) | (values % 1 > 0)
    )
    if np.nansum(counts) >= _MOST_ROWS:
        raise Problem("bad_weight", "The frequencies add up to more than 2^53 rows.")
    return counts


def _checked(table: Table, name: str, rule: str, is_wrong: Callable[[Floats], Mask]) -> Floats:
    column = table.columns[name]
    if not isinstance(column, Numbers):
        raise Problem("bad_weight", f"{rule}, but the column {quoted(name)} is text.")
    if (wrong := is_wrong(column.values)).any():
        row = int(wrong.argmax())
        raise Problem(
            "bad_weight",
            f"{rule}, but {quoted(name)} is {column.values[row]:g} on {table.locate(row)}.",
        )
    return column.values


def _missing_value(table: Table, name: str, missing: Mask) -> Problem:
    detail = f"Column {quoted(name)} has no value on {table.locate(int(missing.argmax()))}."
    return Problem("missing_value", f"{detail} Fill it in, or set `missing` to drop.")
