"""The rows that a computation can use, and the way that the engine passes over them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from ..arrays import Floats, Integers
from ..errors import Notice, Problem, counted, listing
from ..numerics.triangle import Weighting
from ..parallel import block_rows, ordered_map, spans
from ..tables.table import Column, Locator, Selection

T = TypeVar("T")


class ModelFrame(NamedTuple):
    """The columns that a model uses, on rows with no missing value."""

    columns: dict[str, Column]
    positions: range | Integers
    """Where each row stood in its table."""
    locate: Locator
    from_file: bool
    precision: Floats | None = None
    frequencies: Floats | None = None

    @property
    def n(self) -> int:
        return len(self.positions)

    @property
    def weighting(self) -> Weighting:
        return Weighting(self.precision, self.frequencies)

    def describe_row(self, row: int) -> str:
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
            {name: column.take(rows) for name, column in self.columns.items()},
            positions,
            self.locate,
            self.from_file,
            None if self.precision is None else self.precision[rows],
            None if self.frequencies is None else self.frequencies[rows],
        )


class Omissions(NamedTuple):
    n_dropped: int = 0
    columns: tuple[str, ...] = ()
    """Those in which a value was missing."""
    notices: tuple[Notice, ...] = ()
    n_weightless: int = 0
    """Rows left out for a precision weight of zero."""

    def warnings(self) -> list[Notice]:
        notices = list(self.notices)
        if self.n_dropped:
            where = f" in {listing(self.columns)}" if self.columns else ""
            message = f"Dropped {counted(self.n_dropped, 'row')} with a missing value{where}."
            notices.append(Notice("rows_dropped", message))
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


class Rows(Protocol):
    """Rows that can be read again and again, a block at a time, wherever they are held."""

    @property
    def omissions(self) -> Omissions:
        """Known once a pass is complete."""
        ...

    def map(self, step: Callable[[ModelFrame], T], width: float) -> Iterable[T]:
        """The step's result for each block, in order. `width` is the numbers it makes per row."""
        ...


class HeldRows(NamedTuple):
    """Rows in memory."""

    frame: ModelFrame
    n_input: int
    omissions: Omissions

    def map(self, step: Callable[[ModelFrame], T], width: float) -> Iterable[T]:
        frame = self.frame
        count, size = frame.n, block_rows(width)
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
