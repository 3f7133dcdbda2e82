"""The rows that a computation can use, and the way that the engine passes over them."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from ..arrays import Floats, Integers, Mask
from ..errors import Notice, Problem, counted, listing
from ..numerics.triangle import Weighting
from ..parallel import block_rows, ordered_map, spans
from ..tables.table import Column, Locator, Numbers, Selection

T = TypeVar("T")


class ModelFrame(NamedTuple):
    """The columns that a model uses, on rows with no missing value."""

    columns: dict[str, Column]
    positions: range | Integers
    """The index of each row in the table that it came from."""
    locate: Locator
    from_file: bool
    precision: Floats | None = None
    frequencies: Floats | None = None

    @property
    def n(self) -> int:
        """The number of rows, whatever their frequencies."""
        return len(self.positions)

    @property
    def weighting(self) -> Weighting:
        return Weighting(self.precision, self.frequencies)

    def array(self, name: str) -> Floats | Integers:
        """The values of a column of numbers or dates, or the codes of a column of categories."""
        column = self.columns[name]
        return column.values if isinstance(column, Numbers) else column.codes

    def describe_row(self, row: int) -> str:
        """How a message names a row of this frame, as "line 7"."""
        return self.locate(int(self.positions[row]))

    def take(self, rows: Selection) -> "ModelFrame":
        positions = self.positions
        if isinstance(rows, slice):
            positions = positions[rows]
        elif isinstance(positions, range):
            positions = positions.start + positions.step * rows
        else:
            positions = positions[rows]
        return ModelFrame(
            columns={name: column.take(rows) for name, column in self.columns.items()},
            positions=positions,
            locate=self.locate,
            from_file=self.from_file,
            precision=None if self.precision is None else self.precision[rows],
            frequencies=None if self.frequencies is None else self.frequencies[rows],
        )


class Omissions(NamedTuple):
    """The rows that were left out of a table."""

    n_dropped: int = 0
    """The observations that were dropped for a missing value."""
    columns: tuple[str, ...] = ()
    """The columns in which a value was missing."""
    notices: tuple[Notice, ...] = ()
    """The warnings from reading the table."""
    n_weightless: int = 0
    """The rows that were left out for a precision of zero."""

    def dropped(self) -> str:
        where = f" in {listing(self.columns)}" if self.columns else ""
        return f"Dropped {counted(self.n_dropped, 'row')} with a missing value{where}."

    def warnings(self) -> list[Notice]:
        notices = list(self.notices)
        if self.n_dropped:
            notices.append(Notice("rows_dropped", self.dropped()))
        if self.n_weightless:
            message = f"Left out {counted(self.n_weightless, 'row')} of weight 0."
            notices.append(Notice("zero_weights", message))
        return notices

    def no_rows(self) -> Problem:
        """The refusal for when no row is left."""
        if not self.n_dropped:
            return Problem("no_rows", "There are no rows, or none with a weight above zero.")
        detail = "Every row lacks a value in at least one of these columns:"
        return Problem("no_rows", f"{detail} {listing(self.columns)}.")


NONE_OMITTED = Omissions()


class Rows(Protocol):
    """Rows that can be read again and again, a block at a time, wherever they are held."""

    @property
    def omissions(self) -> Omissions:
        """The rows that were left out, which are known only once a pass is complete."""
        ...

    def map(self, step: Callable[[ModelFrame], T], width: float) -> Iterable[T]:
        """One pass: the step's result for each block, in order.

        `width` is how many numbers the step makes for each row. The fewer, the longer the blocks.
        """
        ...


class HeldRows(NamedTuple):
    """Rows in memory."""

    frame: ModelFrame
    n_input: int
    """The number of rows in the table, before any were left out."""
    omissions: Omissions

    def map(self, step: Callable[[ModelFrame], T], width: float) -> Iterable[T]:
        frame = self.frame
        n_rows, block_length = frame.n, block_rows(width)
        if n_rows <= block_length:
            return (step(frame),) if n_rows else ()
        return ordered_map(lambda rows: step(frame.take(rows)), spans(n_rows, block_length))

    def on_input_rows(self, values: Floats) -> Floats:
        """Values of shape `(..., frame.n)` as `(..., n_input)`, with NaN on the rows left out."""
        if values.shape[-1] == self.n_input:
            return values
        padded = np.full((*values.shape[:-1], self.n_input), np.nan)
        padded[..., self.frame.positions] = values
        return padded


class Subset(NamedTuple):
    """Some of the `rows`, which are chosen again in each pass."""

    rows: Rows
    choose: Callable[[ModelFrame], Mask]
    omissions: Omissions

    def map(self, step: Callable[[ModelFrame], T], width: float) -> Iterator[T]:
        choose = self.choose  # the step may be sent to another process, and must not take the rows

        def step_unless_empty(frame: ModelFrame) -> list[T]:
            chosen = rows_where(frame, choose(frame))
            return [step(chosen)] if chosen.n else []

        return chain.from_iterable(self.rows.map(step_unless_empty, width))


def subset(
    rows: Rows, choose: Callable[[ModelFrame], Mask], omissions: Omissions = NONE_OMITTED
) -> Rows:
    """The rows for which `choose` is true. If they are in memory, they are chosen only once."""
    if isinstance(rows, HeldRows):
        return rows._replace(frame=rows_where(rows.frame, choose(rows.frame)), omissions=omissions)
    return Subset(rows, choose, omissions)


def rows_where(frame: ModelFrame, is_chosen: Mask) -> ModelFrame:
    return frame if is_chosen.all() else frame.take(np.flatnonzero(is_chosen))


def has_values(names: Collection[str], frame: ModelFrame) -> Mask:
    """Whether each row has a value in all these columns. Only many fits keep rows that do not."""
    is_complete = np.ones(frame.n, bool)
    for name in names:
        column = frame.columns[name]
        if not column.complete:
            is_complete &= ~column.missing()
    return is_complete
