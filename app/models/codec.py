"""The contents of a model string, and how a record's attributes go into them and come out.

The contents are named fields, which are JSON, and named arrays of floats. A layout declares, for
each attribute of a record, its name in the string and its shape. Writing and reading both follow
the layout, and reading checks all that it declares, because a string is untrusted.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, NamedTuple

import numpy as np
import orjson
import pydantic

from ..arrays import Floats, Integers, upper_mask
from ..design.grouping import ColumnLevels, Grouping, whole_numbers
from ..errors import Problem, quoted
from ..formula.expansion import MAX_INTERACTION
from ..formula.syntax import Misplaced
from ..limits import enforce_limit
from ..tables.labels import NumberLabels

Size = int | str | None
"""The length of an axis: a number, the name of a size that the reader supplies, or None for any."""

_EXACT_INTEGERS = 2**53
"""A float holds every whole number below this."""
_MOST_AXES = 8
_Shapes = dict[str, tuple[pydantic.NonNegativeInt, ...]]
_GroupingColumns = Annotated[
    list[tuple[str, list[str] | None]], pydantic.Field(min_length=1, max_length=MAX_INTERACTION)
]


class Field(NamedTuple):
    """A JSON value of this type."""

    name: str
    type: Any


class Number(NamedTuple):
    """One number, kept as an array of length 1."""

    name: str
    is_count: bool = False


class Array(NamedTuple):
    """An array of finite numbers."""

    name: str
    shape: tuple[Size, ...]
    optional: bool = False
    """Whether the attribute may be None, and so absent from the string."""
    upper: bool = False
    """Whether its first two axes are an upper triangular matrix, whose zeros are not kept."""


Layout = Mapping[str, Field | Number | Array]
"""By the name of an attribute. A stored name may have `{}` where a record's index is filled in."""


class Inconsistent(ValueError):
    """The parts of a model string do not agree."""


def expect(condition: object, fault: str) -> None:
    if not condition:
        raise Inconsistent(fault)


@contextmanager
def refusing_damage() -> Iterator[None]:
    """Turns whatever goes wrong in opening a string into a refusal."""
    try:
        yield
    except (ValueError, Misplaced, ArithmeticError) as error:
        fault = error if isinstance(error, Inconsistent) else "a part is malformed"
        raise Problem("bad_model", f"The model is inconsistent: {fault}. Fit it again.") from None


@dataclass
class Contents:
    fields: dict[str, Any]
    arrays: dict[str, Floats]

    @classmethod
    def unpack(cls, header: Any, numbers: bytes) -> "Contents":
        """The inverse of `header` and `numbers`."""
        expect(isinstance(header, dict), "its header is not an object")
        return cls(header, split_arrays(validated(_Shapes, header.get("arrays")), numbers))

    def header(self) -> dict[str, Any]:
        """The fields, and the shape of each array."""
        return self.fields | {"arrays": {name: array.shape for name, array in self.arrays.items()}}

    def numbers(self) -> Floats:
        """All the arrays, end to end."""
        return np.concatenate(list(self.arrays.values()), axis=None, dtype="<f8")

    def add(self, prefix: str, other: "Contents") -> None:
        """Adds all of the other's fields and arrays, with a prefix before each name."""
        self.fields |= {prefix + name: value for name, value in other.fields.items()}
        self.arrays |= {prefix + name: array for name, array in other.arrays.items()}

    def under(self, prefix: str) -> "Contents":
        """The fields and arrays whose names have this prefix, without it."""

        def entries(named: dict[str, Any]) -> dict[str, Any]:
            names = [name for name in named if name.startswith(prefix)]
            return {name.removeprefix(prefix): named[name] for name in names}

        return Contents(entries(self.fields), entries(self.arrays))

    def write(self, layout: Layout, record: object, index: int = 0) -> None:
        """Adds the record's attributes. `index` tells it from others of the same layout."""
        for attribute, entry in layout.items():
            name, value = entry.name.format(index), getattr(record, attribute)
            if isinstance(entry, Field):
                self.fields[name] = value
            elif isinstance(entry, Number):
                self.arrays[name] = np.array([value], float)
            elif value is not None:
                self.arrays[name] = value[upper_mask(len(value))] if entry.upper else value

    def read(self, layout: Layout, index: int = 0, **sizes: int) -> dict[str, Any]:
        """A record's attributes by name, given the sizes that its layout names."""
        values: dict[str, Any] = {}
        for attribute, entry in layout.items():
            name = entry.name.format(index)
            if isinstance(entry, Field):
                values[attribute] = self.field(name, entry.type)
            elif isinstance(entry, Number):
                array = self.counts(name, 1) if entry.is_count else self.array(name, 1)
                values[attribute] = array.item()
            elif entry.optional and name not in self.arrays:
                values[attribute] = None
            else:
                shape = [sizes[size] if isinstance(size, str) else size for size in entry.shape]
                read_array = self._upper if entry.upper else self.array
                values[attribute] = read_array(name, *shape)
        return values

    def field(self, name: str, kind: Any) -> Any:
        return validated(kind, self.fields.get(name))

    def array(self, name: str, *shape: int | None) -> Floats:
        expect(name in self.arrays, "it has too few numbers")
        array = self.arrays[name]
        for wanted, size in zip(shape, array.shape, strict=True):
            expect(wanted in (None, size), "an array has the wrong size")
        expect(np.isfinite(array).all(), "a number is not finite")
        return array

    def _upper(self, name: str, *shape: Any) -> Floats:
        side, _, *later_axes = shape
        packed = self.array(name, side * (side + 1) // 2, *later_axes)
        # LAPACK takes a single matrix by column.
        matrix = np.zeros(shape, order="C" if later_axes else "F")
        matrix[upper_mask(side)] = packed
        return matrix

    def counts(self, name: str, size: int | None) -> Integers:
        values = self.array(name, size)
        are_counts = (values >= 0) & (values < _EXACT_INTEGERS) & (values % 1 == 0)
        expect(are_counts.all(), "a count is not whole")
        return values.astype(np.intp)

    def indices(self, name: str, stop: float, start: float = 0) -> Integers:
        """One or more whole numbers in rising order, each at least `start` and below `stop`."""
        values = self.array(name, None)
        are_within = len(values) and start <= values[0] and values[-1] < stop
        expect(are_within and (np.diff(values) > 0).all(), "some indices are out of order")
        expect(not (values % 1).any(), "an index is not whole")
        return values.astype(np.intp)

    def write_grouping(self, name: str, grouping: Grouping) -> None:
        """Levels that are whole numbers go as an array, which is quicker to write and read."""
        columns: list[tuple[str, list[str] | None]] = []
        for index, column in enumerate(grouping.columns):
            numbers = whole_numbers(column.levels)
            if numbers is None:
                columns.append((column.name, list(column.levels)))
            else:
                columns.append((column.name, None))
                self.arrays[f"{name}_levels_{index}"] = numbers.astype(float)
        self.fields[name] = columns
        # For each column after the first, its combinations with those before it that have rows.
        for index, cells in enumerate(grouping.cells):
            self.arrays[f"{name}_cells_{index}"] = cells.astype(float)

    def read_grouping(self, name: str) -> Grouping:
        grouping = Grouping(())
        for index, (column, texts) in enumerate(self.field(name, _GroupingColumns)):
            levels: Sequence[str] = texts
            if texts is None:
                numbers = self.indices(f"{name}_levels_{index}", _EXACT_INTEGERS, -_EXACT_INTEGERS)
                levels = NumberLabels(numbers)
            else:
                expect(0 < len(texts) == len(set(texts)), "a level comes twice")
            cells = grouping.cells
            if index > 0:
                cells += (self.indices(f"{name}_cells_{index - 1}", grouping.size * len(levels)),)
            grouping = Grouping((*grouping.columns, ColumnLevels(column, levels)), cells)
        expect(len(set(grouping.names)) == len(grouping.names), "a grouping names a column twice")
        enforce_limit("max_levels", grouping.size, f"Levels of {quoted(grouping.name)}")
        return grouping


def split_arrays(shapes: Mapping[str, Sequence[int]], numbers: bytes) -> dict[str, Floats]:
    """The arrays of these shapes, which lie end to end in `numbers`."""
    remaining = np.frombuffer(numbers, "<f8")
    arrays = {}
    for name, shape in shapes.items():
        expect(len(shape) <= _MOST_AXES, "an array has the wrong size")
        size = math.prod(shape)
        expect(0 <= size <= len(remaining), "it has too few numbers")
        arrays[name] = remaining[:size].reshape(shape)
        remaining = remaining[size:]
    expect(not len(remaining), "it has too many numbers")
    return arrays


def validated(kind: Any, value: Any) -> Any:
    """A JSON value as this type. Raises `ValueError` if it is not one."""
    # It goes through JSON, because strict validation of Python values takes no list for a tuple.
    return _adapter(kind).validate_json(orjson.dumps(value), strict=True)


@cache
def _adapter(kind: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(kind)
