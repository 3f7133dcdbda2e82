"""A pass over the rows, a block of the design at a time, and what it costs."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from app.arrays import Floats
from app.budget import claim
from app.design.blocks import design_block
from app.design.blueprint import Blueprint
from app.design.sample import HeldRows, Rows, Sample
from app.errors import enforce_limit
from app.parallel import block_rows
from app.regression.triangle import Weighting
from app.settings import settings

T = TypeVar("T")

_BYTES_PER_VALUE = 50  # as an array, and then as text

Step = Callable[[Floats, Weighting, Sample], T]


def over_blocks(
    blueprint: Blueprint, rows: Rows, step: Step[T], products: float, with_response: bool = True
) -> Iterable[T]:
    """`products` is the step's cost, in multiplications of a block by a square matrix."""
    width = blueprint.width
    if isinstance(rows, HeldRows):
        claim(work=len(rows.sample.positions) * (blueprint.row_work + products * width * width))

    def on_sample(sample: Sample) -> T:
        block = design_block(blueprint, sample, with_response)
        return step(block, Weighting(sample.precision, sample.frequencies), sample)

    return rows.map(on_sample, width)


def claim_blocks(blueprint: Blueprint, rows: Rows, copies: int, per_row: int) -> None:
    """Room for some copies of each block in flight, and for `per_row` numbers that are kept.

    It also covers the square matrices that any computation holds and solves.
    """
    if isinstance(rows, HeldRows):
        width = blueprint.width
        in_flight = min(rows.n_input, block_rows(width) * settings().threads)
        numbers = width * (copies * in_flight + 20 * width) + per_row * rows.n_input
        claim(memory=8 * numbers, work=3 * width**3)


def claim_generated(count: float, bytes_each: int = _BYTES_PER_VALUE) -> None:
    enforce_limit("max_generated_values", count, "Values to generate")
    claim(memory=bytes_each * count, work=300 * count)
