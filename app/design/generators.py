"""Columns that a request describes instead of listing.

Every generator has `values(n, random)`, which gives a value for each of n rows, or with `per` for
each of n levels. A random one also has `population`, which gives n values that follow its
distribution more evenly than draws would. The classes' docstrings are part of the API's reference.
"""

import hashlib
import math
import secrets
import sys
from collections.abc import Collection, Mapping
from decimal import Decimal
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator
from scipy.special import ndtri

from ..arrays import Floats, Integers
from ..errors import OutOfRange, Problem, listing, quoted, unknown_name
from ..limits import enforce_limit
from ..tables.days import iso_days
from ..tables.json_table import JsonTable, Values, as_json_values, is_column
from ..tables.labels import as_categories, in_order, spell
from ..tables.table import Categories, Numbers
from .roles import AS_LABELS

_FLOAT_DIGITS = 15
_SEED_BITS = 53  # JavaScript holds such an integer exactly
_MILLISECOND_IN_DAYS = 1e-8  # roughly


class _Description(BaseModel):
    model_config = ConfigDict(
        strict=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


class _StudyColumn(_Description):
    per: str | None = None
    """Another column of `data`. Each of its levels gets one value, which all its rows share."""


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
        return min(math.ceil((stop - start) / step), sys.maxsize)

    def values(self, n: int, random: object = None) -> Floats:
        values = self.start + self.step * np.arange(n, dtype=float)
        # Rounding to the decimals that were written makes 3 * 0.1 come out as 0.3.
        decimals = max(_decimals_in(self.start), _decimals_in(self.step))
        largest = max(abs(self.start), abs(self.stop))
        if 0 < decimals < _FLOAT_DIGITS and largest < 10 ** (_FLOAT_DIGITS - decimals):
            return values.round(decimals)
        return values


class StudySteps(_StudyColumn, Steps):
    """Evenly spaced numbers: one for each row or, with `per`, for each level in order."""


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
        self._in_days()  # this raises if the dates or the step are wrong
        return self

    def count(self) -> int:
        return self._in_days().count()

    def values(self, n: int) -> Values:
        return as_json_values(Numbers(self._in_days().values(n), complete=True, kind="date"))

    def _in_days(self) -> Steps:
        start, stop = iso_days(self.start), iso_days(self.stop)
        # A step such as 1/24 is rounded, so a value just short of `stop` is really `stop` itself.
        slack = math.copysign(_MILLISECOND_IN_DAYS, self.step)
        if start is None or stop is None or (stop - slack - start) * self.step <= 0:
            raise ValueError("`step` must lead from `start` to `stop`, two numbers or ISO dates")
        return Steps(start=start, stop=stop - slack, step=self.step)


class Normal(_StudyColumn):
    """Draws from a normal distribution."""

    distribution: Literal["normal"]
    """Names the distribution."""
    mean: float = 0
    """Its mean."""
    sd: float = Field(1, ge=0)
    """Its standard deviation."""

    def values(self, n: int, random: np.random.Generator) -> Floats:
        return random.normal(self.mean, abs(self.sd), n)  # numpy refuses an sd of -0.0

    def population(self, n: int, random: np.random.Generator) -> Floats:
        return np.asarray(self.mean + self.sd * ndtri(_even_probabilities(n, random)))


class Uniform(_StudyColumn):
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
        return self.low + (self.high - self.low) * _even_probabilities(n, random)


class Balanced(_StudyColumn):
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
        codes = self._unshuffled_codes(n)[random.permutation(n)]
        return list(map(self.levels.__getitem__, codes.tolist()))

    def population(self, n: int, random: np.random.Generator) -> Values:
        return self.values(n, random)

    def _unshuffled_codes(self, n: int) -> Integers:
        if self.shares is None:
            return np.arange(n) % len(self.levels)
        # The shares are scaled first, so that their sum cannot overflow.
        cumulative = np.cumsum(np.divide(self.shares, max(self.shares)))
        boundaries = cumulative[:-1] / cumulative[-1] * n
        return np.searchsorted(boundaries, np.arange(n) + 0.5)


class Groups(_StudyColumn):
    """Labels in runs of equal length, such as the subjects of repeated measures."""

    groups: int = Field(ge=1, le=2**53)
    """How many labels: g01, g02 and so on. Their runs differ by at most a row."""
    crossed: bool = False
    """Whether the labels take turns from row to row, as the items that every subject sees do."""

    def values(self, n: int, random: np.random.Generator) -> Values:
        if self.groups > n:
            units = "rows" if self.per is None else f"levels of {quoted(self.per)}"
            raise Problem(
                "bad_option", f"`groups` is {self.groups:,}, but there are {n:,} {units}."
            )
        digits = len(str(self.groups))
        labels = [f"g{number:0{digits}}" for number in range(1, self.groups + 1)]
        codes = np.arange(n) % self.groups if self.crossed else np.arange(n) * self.groups // n
        return list(map(labels.__getitem__, codes.tolist()))


RandomGenerator = Normal | Uniform | Balanced
Generator = StudySteps | Groups | RandomGenerator


def distinct_labels(levels: list[str | bool | int | float]) -> list[str]:
    labels = list(map(spell, levels))
    if len(set(labels)) < len(labels):
        raise ValueError("a level is listed twice")
    return labels


def check_generated(count: float) -> None:
    enforce_limit("max_generated_values", count, "Values to generate")


def chosen_seed(seed: int | None) -> int:
    return secrets.randbits(_SEED_BITS) if seed is None else seed


def stream(seed: int, name: str) -> np.random.Generator:
    """The random numbers for one named column, which no other column's draws can change."""
    digest = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=16).digest())
    return np.random.default_rng([seed, digest])


def implied_rows(data: Mapping[str, Values | Generator]) -> dict[str, int]:
    """The length of each column that steps by row or, if none does, of the first listed column."""
    steps = {
        name: column.count()
        for name, column in data.items()
        if isinstance(column, StudySteps) and column.per is None
    }
    if not steps:
        for name, column in data.items():
            if isinstance(column, list | np.ndarray):
                return {name: len(column)}
    return steps


def generate(
    data: Mapping[str, Values | Generator], n: int | None, seed: int
) -> tuple[dict[str, Values], int]:
    """The columns with every generator drawn, and how many values that made."""
    generators = {name: column for name, column in data.items() if isinstance(column, Generator)}
    lengths = implied_rows(data)
    if n is None and not lengths:
        detail = f"To draw {quoted(next(iter(generators)))}, send `n`, the number of rows."
        raise Problem("bad_option", detail)
    n_rows = n or next(iter(lengths.values()))
    check_generated(max([n_rows, *lengths.values()]) * len(generators))
    for name, length in lengths.items():
        if length != n_rows and name in generators:
            detail = f"{quoted(name)} gives {length} values, but there are {n_rows} rows."
            raise Problem("lengths_differ", detail)
    columns = {name: column for name, column in data.items() if not isinstance(column, Generator)}
    for name in _drawing_order(generators, data.keys()):
        generator, random = generators[name], stream(seed, name)
        if generator.per is None:
            columns[name] = _drawn(generator, n_rows, random)
        else:
            levels = _levels_of(generator.per, columns[generator.per], n_rows)
            columns[name] = _drawn_per_level(name, generator, levels, random)
    return {name: columns[name] for name in data}, n_rows * len(generators)


def _drawing_order(generators: Mapping[str, Generator], names: Collection[str]) -> list[str]:
    """The generators' names, each after that of the column which its `per` names."""
    order: TopologicalSorter[str] = TopologicalSorter()
    for name, generator in generators.items():
        if generator.per is None:
            order.add(name)
        elif generator.per in names:
            order.add(name, generator.per)
        else:
            raise unknown_name("column", generator.per, list(names))
    try:
        return [name for name in order.static_order() if name in generators]
    except CycleError as error:
        circle = listing(error.args[1][1:])
        raise Problem("bad_option", f"`per` leads in a circle, through {circle}.") from None


def _levels_of(name: str, values: Values, n_rows: int) -> Categories:
    table = JsonTable({name: values}).read({name: AS_LABELS})
    if table.n != n_rows:
        detail = f"{quoted(name)} has {table.n} values, but there are {n_rows} rows."
        raise Problem("lengths_differ", detail)
    return in_order(as_categories(table.columns[name]))


def _drawn_per_level(
    name: str, generator: Generator, levels: Categories, random: np.random.Generator
) -> Values:
    """A column with one value for each level. A row that has no level gets no value."""
    n_levels = len(levels.labels)
    if isinstance(generator, Steps) and generator.count() != n_levels:
        detail = f"{quoted(name)} gives {generator.count()} values, but its `per` has {n_levels}"
        raise Problem("lengths_differ", f"{detail} levels.")
    values = _drawn(generator, n_levels, random)
    # The code of a missing label is -1, which picks the appended value.
    if isinstance(values, np.ndarray):
        return np.append(values, np.nan)[levels.codes]
    return list(map([*values, None].__getitem__, levels.codes.tolist()))


def _drawn(generator: Generator, n: int, random: np.random.Generator) -> Values:
    values = generator.values(n, random)
    if isinstance(values, np.ndarray) and not np.isfinite(values).all():
        raise OutOfRange("A generator's values")
    return values


def spread(data: Mapping[str, Any], used: Collection[str]) -> dict[str, Values]:
    """New rows with each used column written out, where it came as steps or as a single value."""
    lengths = {}
    for name, column in data.items():
        if is_column(column):
            lengths[name] = len(column)
        elif isinstance(column, Steps | DateSteps):
            lengths[name] = column.count()
    # A single value is repeated to the length of the first used column, or else of any column.
    used_lengths = [length for name, length in lengths.items() if name in used]
    n_rows = (used_lengths or list(lengths.values()) or [1])[0]
    unlisted = [name for name in data if name in used and not is_column(data[name])]
    check_generated(sum(lengths.get(name, n_rows) for name in unlisted))
    columns = dict(data)
    for name in unlisted:
        is_steps = name in lengths
        columns[name] = data[name].values(lengths[name]) if is_steps else [data[name]] * n_rows
    return columns


def _decimals_in(number: float) -> int:
    return -int(Decimal(repr(number)).as_tuple().exponent)


def _even_probabilities(n: int, random: np.random.Generator) -> Floats:
    """Evenly spaced probabilities, shuffled. Their quantiles match a distribution closely."""
    return (random.permutation(n) + 0.5) / n
