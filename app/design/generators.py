"""Columns that a request describes instead of listing."""

import hashlib
import math
import secrets
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator
from scipy.special import ndtri

from ..arrays import Floats, Integers
from ..errors import OutOfRange, Problem, quoted
from ..limits import enforce_limit
from ..tables.json_table import Values, is_column
from ..tables.labels import spell
from ..tables.survey import plain_values
from ..tables.table import Numbers
from .functions import iso_days


class _Description(BaseModel):
    model_config = ConfigDict(
        strict=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


class Steps(_Description):
    """Evenly spaced numbers."""

    start: float
    """The first value."""
    stop: float
    """Where the values end. It is not one of them."""
    step: float = 1
    """The distance between values."""

    @model_validator(mode="after")
    def _leads_to_stop(self) -> Self:
        if not self.step or self.count() < 1:
            raise ValueError("`step` must lead from `start` towards `stop`")
        return self

    def count(self) -> int:
        # In decimals, as they were written: in binary, 1 to 1.3 by 0.1 would have four values.
        start, stop, step = (Decimal(repr(value)) for value in (self.start, self.stop, self.step))
        return min(math.ceil((stop - start) / step), 10**18)

    def values(self, n: int, random: object = None) -> Floats:
        values = self.start + self.step * np.arange(n, dtype=float)
        places = max(
            -int(Decimal(repr(value)).as_tuple().exponent) for value in (self.start, self.step)
        )
        is_short = 0 < places < 15 and max(abs(self.start), abs(self.stop)) < 10 ** (15 - places)
        return values.round(places) if is_short else values


class DateSteps(_Description):
    """Evenly spaced dates."""

    start: str
    """The first one, as ISO text."""
    stop: str
    """Where the dates end. It is not one of them."""
    step: float = 1
    """The days between them."""

    @model_validator(mode="after")
    def _leads_to_stop(self) -> Self:
        self._days()
        return self

    def count(self) -> int:
        return self._days().count()

    def values(self, n: int) -> Values:
        return plain_values(Numbers(self._days().values(n), True, "date"))

    def _days(self) -> Steps:
        start, stop = iso_days(self.start), iso_days(self.stop)
        slack = math.copysign(1e-8, self.step)  # a millisecond, as a step such as 1/24 is rounded
        if start is None or stop is None or (stop - slack - start) * self.step <= 0:
            raise ValueError("`step` must lead from `start` to `stop`, two numbers or ISO dates")
        return Steps(start=start, stop=stop - slack, step=self.step)


class Normal(_Description):
    """Draws from a normal distribution."""

    distribution: Literal["normal"]
    """Names the distribution."""
    mean: float = 0
    """Its mean."""
    sd: float = Field(1, ge=0)
    """Its standard deviation."""

    def values(self, n: int, random: np.random.Generator) -> Floats:
        return random.normal(self.mean, abs(self.sd), n)

    def population(self, n: int, random: np.random.Generator) -> Floats:
        return np.asarray(self.mean + self.sd * ndtri(_even_shares(n, random)))


class Uniform(_Description):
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

    def population(self, n: int, random: np.random.Generator) -> Floats:
        return self.low + (self.high - self.low) * _even_shares(n, random)


class Balanced(_Description):
    """Categories in fixed shares, shuffled."""

    levels: list[str | bool | int | float] = Field(min_length=1, fail_fast=True)
    """The levels, in order. The first is the reference."""
    shares: list[Annotated[float, Field(gt=0)]] | None = Field(None, fail_fast=True)
    """The levels' shares of the rows, on any scale: [90, 10] or [0.9, 0.1]. Equal unless given."""

    @model_validator(mode="after")
    def _are_distinct(self) -> Self:
        distinct_labels(self.levels)
        if self.shares is not None and len(self.shares) != len(self.levels):
            raise ValueError("`shares` needs one number for each level")
        return self

    def values(self, n: int, random: np.random.Generator) -> Values:
        return list(map(self.levels.__getitem__, self._in_turn(n)[random.permutation(n)].tolist()))

    def population(self, n: int, random: np.random.Generator) -> Values:
        return self.values(n, random)

    def _in_turn(self, n: int) -> Integers:
        if self.shares is None:
            return np.arange(n) % len(self.levels)
        ends = np.cumsum(np.divide(self.shares, max(self.shares)))  # scaled, so as not to overflow
        return np.searchsorted(ends[:-1] / ends[-1] * n, np.arange(n) + 0.5)


class Groups(_Description):
    """Labels in runs of equal length, such as the subjects of repeated measures."""

    groups: int = Field(ge=1, le=2**53)
    """How many labels: g01, g02 and so on. Their runs differ by at most a row."""

    def values(self, n: int, random: np.random.Generator) -> Values:
        if self.groups > n:
            raise Problem("bad_option", f"`groups` is {self.groups:,}, but there are {n:,} rows.")
        digits = len(str(self.groups))
        labels = [f"g{number:0{digits}}" for number in range(1, self.groups + 1)]
        return list(map(labels.__getitem__, (np.arange(n) * self.groups // n).tolist()))


RandomGenerator = Normal | Uniform | Balanced
Generator = Steps | Groups | RandomGenerator


def distinct_labels(levels: list[str | bool | int | float]) -> list[str]:
    labels = list(map(spell, levels))
    if len(set(labels)) < len(labels):
        raise ValueError("a level is listed twice")
    return labels


def check_generated(count: float) -> None:
    enforce_limit("max_generated_values", count, "Values to generate")


def chosen_seed(seed: int | None) -> int:
    """Below 2^53, so that JavaScript holds it exactly."""
    return secrets.randbits(53) if seed is None else seed


def stream(seed: int, name: str) -> np.random.Generator:
    """Each column has its own, so the order of the columns does not matter."""
    digest = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=16).digest())
    return np.random.default_rng([seed, digest])


def implied_rows(data: Mapping[str, Values | Generator]) -> dict[str, int]:
    """The lengths of the columns of steps or, without any, of the first listed column."""
    steps = {name: column.count() for name, column in data.items() if isinstance(column, Steps)}
    listed = [(name, len(one)) for name, one in data.items() if isinstance(one, list | np.ndarray)]
    return steps or dict(listed[:1])


def generate(
    data: Mapping[str, Values | Generator], n: int | None, seed: int
) -> tuple[dict[str, Values], int]:
    """The columns with every generator drawn, and how many values that made."""
    generators = [name for name, column in data.items() if isinstance(column, Generator)]
    sizes = implied_rows(data)
    if n is None and not sizes:
        detail = f"To draw {quoted(generators[0])}, send `n`, the number of rows."
        raise Problem("bad_option", detail)
    count = n or next(iter(sizes.values()))
    check_generated(max([count, *sizes.values()]) * len(generators))
    for name, size in sizes.items():
        if size != count and name in generators:
            detail = f"{quoted(name)} gives {size} values, but there are {count} rows."
            raise Problem("lengths_differ", detail)
    columns: dict[str, Values] = {}
    for name, column in data.items():
        if isinstance(column, Generator):
            column = column.values(count, stream(seed, name))
            if isinstance(column, np.ndarray) and not np.isfinite(column).all():
                raise OutOfRange("A generator's values")
        columns[name] = column
    return columns, count * len(generators)


def spread(data: Mapping[str, Any], used: Collection[str]) -> dict[str, Values]:
    """With the used columns written out, if they are steps or a single value for every row."""
    sizes = {
        name: len(column) if is_column(column) else column.count()
        for name, column in data.items()
        if is_column(column) or isinstance(column, Steps | DateSteps)
    }
    n = next((size for name, size in sizes.items() if name in used), next(iter(sizes.values()), 1))
    short = [name for name in data if name in used and not is_column(data[name])]
    check_generated(sum(sizes.get(name, n) for name in short))
    return dict(data) | {
        name: data[name].values(sizes[name]) if name in sizes else [data[name]] * n
        for name in short
    }


def _even_shares(n: int, random: np.random.Generator) -> Floats:
    """Shuffled, evenly spaced shares. Their quantiles match a distribution better than draws do."""
    return (random.permutation(n) + 0.5) / n
