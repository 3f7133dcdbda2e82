"""A pass over the rows, a block of the design at a time, and what it costs."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from ..arrays import Floats
from ..budget import claim
from ..design.blocks import design_block
from ..design.design import Design
from ..design.frame import HeldRows, ModelFrame, Rows
from ..errors import enforce_limit
from ..numerics.triangle import Weighting
from ..parallel import block_rows
from ..settings import settings

T = TypeVar("T")

_BYTES_PER_VALUE = 50  # as an array, and then as text

Step = Callable[[Floats, Weighting, ModelFrame], T]


def over_blocks(
    design: Design, rows: Rows, step: Step[T], products: float, with_response: bool = True
) -> Iterable[T]:
    """`products` is the step's cost, in multiplications of a block by a square matrix."""
    width = design.width
    if isinstance(rows, HeldRows):
        claim(work=len(rows.frame.positions) * (design.row_work + products * width * width))

    def on_frame(frame: ModelFrame) -> T:
        block = design_block(design, frame, with_response)
        return step(block, Weighting(frame.precision, frame.frequencies), frame)

    return rows.map(on_frame, width)


def claim_blocks(design: Design, rows: Rows, copies: int, per_row: int) -> None:
    """Room for some copies of each block in flight, and for `per_row` numbers that are kept.

    It also covers the square matrices that any computation holds and solves.
    """
    if isinstance(rows, HeldRows):
        width = design.width
        in_flight = min(rows.n_input, block_rows(width) * settings().threads)
        numbers = width * (copies * in_flight + 20 * width) + per_row * rows.n_input
        claim(memory=8 * numbers, work=3 * width**3)


def claim_generated(count: float, bytes_each: int = _BYTES_PER_VALUE) -> None:
    enforce_limit("max_generated_values", count, "Values to generate")
    claim(memory=bytes_each * count, work=300 * count)
