"""Columns that a request describes instead of listing."""

import hashlib
import math
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PlainValidator, TypeAdapter, model_validator

from ...arrays import Floats
from ...budget import claim
from ...errors import OutOfRange, Problem, quoted
from ...model.passes import claim_generated
from ...tables.json_table import Records, Values
from .arrays import Cell, check_data
from .base import Request
from .rows import distinct_labels


class Steps(Request):
    """Evenly spaced numbers."""

    start: float
    """The first value."""
    stop: float
    """Where the values end. It is not one of them."""
    step: float = 1
    """The distance between values."""

    @model_validator(mode="after")
    def _leads_to_stop(self) -> Self:
        if not self.step or (self.stop > self.start) != (self.step > 0) or self.stop == self.start:
            raise ValueError("`step` must lead from `start` towards `stop`")
        return self

    def count(self) -> int:
        # In decimals, as they were written: in binary, 1 to 1.3 by 0.1 would have four values.
        start, stop, step = (Decimal(repr(value)) for value in (self.start, self.stop, self.step))
        return min(math.ceil((stop - start) / step), 10**18)

    def values(self, n: int, random: np.random.Generator) -> Floats:
        values = self.start + self.step * np.arange(n, dtype=float)
        places = max(
            -int(Decimal(repr(value)).as_tuple().exponent) for value in (self.start, self.step)
        )
        is_short = 0 < places < 15 and max(abs(self.start), abs(self.stop)) < 10 ** (15 - places)
        return values.round(places) if is_short else values


class Normal(Request):
    """Draws from a normal distribution."""

    distribution: Literal["normal"]
    """Names the distribution."""
    mean: float = 0
    """Its mean."""
    sd: float = Field(1, ge=0)
    """Its standard deviation."""

    def values(self, n: int, random: np.random.Generator) -> Floats:
        return random.normal(self.mean, abs(self.sd), n)


class Uniform(Request):
    """Draws from a uniform distribution."""

    distribution: Literal["uniform"]
    """Names the distribution."""
    low: float = 0
    """Its lower end."""
    high: float = 1
    """Its upper end."""

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        if self.low > self.high:
            raise ValueError("`low` is above `high`")
        return self

    def values(self, n: int, random: np.random.Generator) -> Floats:
        return self.low + (self.high - self.low) * random.random(n)


class Balanced(Request):
    """Categories in equal numbers, shuffled."""

    levels: list[str | bool | int | float] = Field(min_length=1, fail_fast=True)
    """The levels, in order. The first is the reference."""

    @model_validator(mode="after")
    def _are_distinct(self) -> Self:
        self.labels()
        return self

    def labels(self) -> list[str]:
        return distinct_labels(self.levels)

    def values(self, n: int, random: np.random.Generator) -> Values:
        # Each row spells its level out in the answer.
        claim(memory=3 * n * max(map(len, self.labels())))
        return list(
            map(self.levels.__getitem__, (random.permutation(n) % len(self.levels)).tolist())
        )


Generator = Steps | Normal | Uniform | Balanced


_STEPS, _BALANCED = TypeAdapter(dict[str, Steps]), TypeAdapter(dict[str, Balanced])
_NORMAL, _UNIFORM = TypeAdapter(dict[str, Normal]), TypeAdapter(dict[str, Uniform])


def _adapter(description: dict[str, Any]) -> TypeAdapter[Any]:
    if "distribution" in description:
        return _UNIFORM if description["distribution"] == "uniform" else _NORMAL
    return _BALANCED if "levels" in description else _STEPS


def _with_generators(value: Any) -> dict[str, Values | Generator] | Records:
    data = check_data(value)
    if isinstance(data, list):
        return data
    columns: dict[str, Values | Generator] = dict(data)
    for name, column in value.items():
        if isinstance(column, dict):
            # Validated under its name, so that a fault points at the column.
            columns |= _adapter(column).validate_python({name: column})
    return columns


GeneratedData = Annotated[
    dict[str, Values | Generator] | Records,
    PlainValidator(_with_generators, dict[str, list[Cell] | Generator] | list[dict[str, Cell]]),
]


def generate(
    data: dict[str, Values | Generator], n: int | None, seed: int
) -> tuple[dict[str, Values], int]:
    """The columns with every generator drawn, and how many values that made."""
    generators = {name: column for name, column in data.items() if isinstance(column, Generator)}
    sizes = {
        name: column.count() for name, column in generators.items() if isinstance(column, Steps)
    }
    if n is None and not sizes:
        sizes = {
            name: len(column)
            for name, column in data.items()
            if isinstance(column, list | np.ndarray)
        }
        sizes = dict(list(sizes.items())[:1])
    if n is None and generators and not sizes:
        raise Problem(
            "bad_option", f"To draw {quoted(next(iter(generators)))}, send `n`, the number of rows."
        )
    count = n or next(iter(sizes.values()), 0)
    claim_generated(max([count, *sizes.values()]) * len(generators))
    claim(work=3e5 * len(generators))
    for name, size in sizes.items():
        if size != count:
            raise Problem(
                "lengths_differ", f"{quoted(name)} gives {size} values, but there are {count} rows."
            )
    columns: dict[str, Values] = {}
    for name, column in data.items():
        if isinstance(column, Generator):
            # Each column has its own stream, so the order of the keys does not matter.
            digest = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=16).digest())
            column = column.values(count, np.random.default_rng([seed, digest]))
            if isinstance(column, np.ndarray) and not np.isfinite(column).all():
                raise OutOfRange("A generator's values")
        columns[name] = column
    return columns, count * len(generators)
