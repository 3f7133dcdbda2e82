"""The contents of a model string: named fields and named arrays. What comes back is untrusted."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from operator import attrgetter
from typing import Annotated, Any

import numpy as np
import orjson
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, TypeAdapter

from ..arrays import Floats, Integers, upper_mask
from ..cache import cached
from ..design.design import Design, assemble
from ..design.functions import learners
from ..design.grouping import ColumnLevels, Grouping, whole_numbers
from ..design.transforms import Learner
from ..design.variables import PI, check_response, check_variable, is_categorical
from ..errors import Problem, quoted
from ..formula.expansion import MAX_INTERACTION
from ..formula.parser import parse
from ..formula.syntax import Call, Misplaced, Name, is_offset
from ..formula.terms import Terms, expand, responses_of, split_formula
from ..limits import enforce_limit
from ..settings import settings
from ..tables.labels import NumberLabels
from ..tables.table import Kind

_Term = Annotated[tuple[int, ...], Field(min_length=1, max_length=MAX_INTERACTION)]
_SHAPES = dict[str, tuple[NonNegativeInt, ...]]
_GroupColumns = Annotated[
    list[tuple[str, list[str] | None]], Field(min_length=1, max_length=MAX_INTERACTION)
]


class Inconsistent(ValueError):
    """The parts of a model string do not agree."""


def expect(holds: object, fault: str) -> None:
    if not holds:
        raise Inconsistent(fault)


@contextmanager
def refusing_damage() -> Iterator[None]:
    try:
        yield
    except (ValueError, Misplaced, ArithmeticError) as error:
        fault = error if isinstance(error, Inconsistent) else "a part is malformed"
        raise Problem("bad_model", f"The model is inconsistent: {fault}. Fit it again.") from None


class Stored:
    def __init__(self, fields: dict[str, Any], arrays: dict[str, Floats]) -> None:
        self.fields, self.arrays = fields, arrays

    @classmethod
    def of(cls, header: Any, data: bytes) -> "Stored":
        """From its `header`, and its arrays end to end."""
        expect(isinstance(header, dict), "its header is not an object")
        return cls(header, named_arrays(_validated(_SHAPES, header.get("arrays")), data))

    def header(self) -> dict[str, Any]:
        shapes = map(attrgetter("shape"), self.arrays.values())
        return self.fields | {"arrays": dict(zip(self.arrays, shapes, strict=True))}

    def put(self, **arrays: Floats | None) -> None:
        for name, array in arrays.items():
            if array is not None:
                self.arrays[name] = array

    def put_triangles(self, **matrices: Floats | None) -> None:
        """Keeps the upper part of each."""
        for name, matrix in matrices.items():
            if matrix is not None:
                self.arrays[name] = matrix[upper_mask(len(matrix))]

    def field(self, name: str, kind: Any) -> Any:
        return _validated(kind, self.fields.get(name))

    def array(self, name: str, *shape: int | None, allow_nan: bool = False) -> Floats:
        """A size of None may be any."""
        expect(name in self.arrays, "it has too few numbers")
        array = self.arrays[name]
        fits = (size in (None, found) for size, found in zip(shape, array.shape, strict=True))
        expect(all(fits), "an array has the wrong size")
        is_wrong = np.isinf(array) if allow_nan else ~np.isfinite(array)
        expect(not is_wrong.any(), "a number is not finite")
        return array

    def optional(self, name: str, *shape: int | None) -> Floats | None:
        return self.array(name, *shape) if name in self.arrays else None

    def counts(self, name: str, size: int | None) -> list[int]:
        values = self.array(name, size)
        expect(((values >= 0) & (values < 2**53) & (values % 1 == 0)).all(), "a count is not whole")
        return list(values.astype(np.int64).tolist())

    def triangle(self, name: str, width: int) -> Floats:
        packed = self.array(name, width * (width + 1) // 2)
        matrix = np.zeros((width, width), order="F")
        matrix[upper_mask(width)] = packed
        return matrix

    def places(self, name: str, end: float, start: float = 0) -> Integers:
        """One or more whole numbers that rise, from `start` and below `end`."""
        values = self.array(name, None)
        is_within = len(values) and start <= values[0] and values[-1] < end
        expect(is_within and (np.diff(values) > 0).all(), "some places are out of order")
        expect(not (values % 1).any(), "a place is not whole")
        return values.astype(np.intp)

    def put_grouping(self, name: str, grouping: Grouping) -> None:
        """Levels that are whole numbers go as an array, which is quicker to write and read."""
        self.fields[name] = columns = []
        for place, column in enumerate(grouping.columns):
            numbers = whole_numbers(column.levels)
            columns.append((column.name, list(column.levels) if numbers is None else None))
            if numbers is not None:
                self.arrays[f"{name}_levels_{place}"] = numbers.astype(float)
        for place, cells in enumerate(grouping.cells):
            self.arrays[f"{name}_cells_{place}"] = cells.astype(float)

    def grouping(self, name: str) -> Grouping:
        grouping = Grouping(())
        for place, (column, texts) in enumerate(self.field(name, _GroupColumns)):
            expect(texts is None or 0 < len(texts) == len(set(texts)), "a level comes twice")
            levels = texts or NumberLabels(self.places(f"{name}_levels_{place}", 2**53, -(2**53)))
            cells = grouping.cells
            if place:
                cells += (self.places(f"{name}_cells_{place - 1}", grouping.size * len(levels)),)
            grouping = Grouping((*grouping.columns, ColumnLevels(column, levels)), cells)
        expect(len(set(grouping.names)) == len(grouping.names), "a grouping names a column twice")
        enforce_limit("max_levels", grouping.size, f"Levels of {quoted(grouping.name)}")
        return grouping


def named_arrays(shapes: Mapping[str, Sequence[int]], data: bytes) -> dict[str, Floats]:
    """The arrays that lie end to end in `data`."""
    numbers, arrays = np.frombuffer(data, "<f8"), {}
    for name, shape in shapes.items():
        expect(len(shape) <= 8 and 0 <= math.prod(shape) <= len(numbers), "it has too few numbers")
        array, numbers = np.split(numbers, [math.prod(shape)])
        arrays[name] = array.reshape(shape)
    expect(not len(numbers), "it has too many numbers")
    return arrays


class _Design(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    formula: str
    response: str
    variables: tuple[str, ...]
    terms: tuple[_Term, ...]
    intercept: bool
    kinds: dict[str, Kind]
    levels: dict[str, Annotated[tuple[str, ...], Field(min_length=1)]]
    learned: dict[str, dict[str, float | list[float]]]
    ones: str | None
    random: bool = False
    """Whether the formula has random terms, which are then read from it."""
    absorbed: tuple[Annotated[tuple[str, ...], Field(min_length=1)], ...] = ()


@cached(lambda text: 1_000 * len(text))  # an entry keeps its design alive
def design_json(design: Design) -> bytes:
    terms = design.terms
    return orjson.dumps(
        {
            "formula": terms.text,
            "response": terms.response.text,
            "variables": [variable.text for variable in terms.variables],
            "terms": terms.terms,
            "intercept": terms.intercept,
            "kinds": design.kinds,
            "levels": design.levels,
            "learned": {text: vars(state) for text, state in design.learned.items()},
            "ones": design.intercept_column,
        }
        | ({"random": True} if terms.random else {})
        | ({"absorbed": terms.absorbed} if terms.absorbed else {})
    )


def restore_design(value: Any) -> Design:
    """Raises `ValueError` or `Misplaced` if the parts do not agree."""
    stored: _Design = _validated(_Design, value)
    expect(len(stored.terms) <= settings().max_columns, "it has more terms than the limit")
    used = {index for term in stored.terms for index in term}
    random = split_formula(stored.formula).random if stored.random else ()
    varying = {node.text for term in random for node in expand(term.formula, ()).variables}
    expect(varying <= set(stored.variables), "its random terms and variables differ")
    used |= {place for place, text in enumerate(stored.variables) if text in varying}
    expect(all(sorted(set(term)) == list(term) for term in stored.terms), "a term is out of order")
    expect(stored.terms or stored.intercept or stored.absorbed or random, "it has no term")
    expect(not stored.absorbed or not (stored.intercept or random), "it absorbs its own terms")
    response, variables = parse(stored.response), tuple(map(parse, stored.variables))
    free = {place for place, variable in enumerate(variables) if not is_offset(variable)}
    expect(used == free, "its terms and variables differ")
    check_response(response)
    for variable in variables:
        expect(isinstance(variable, Name | Call), "a variable is neither a column nor a call")
        check_variable(variable)
    groups = random, stored.absorbed
    terms = Terms(stored.formula, response, variables, stored.terms, stored.intercept, *groups)
    names = set(terms.column_names)
    expect(names - {PI} <= stored.kinds.keys() <= names, "its columns and their kinds differ")
    expect(any(name in stored.kinds for name in terms.response_names), "it has no response")
    expect(stored.ones not in names, "its column of ones is a predictor too")
    factors = {variable.text for variable in variables if is_categorical(variable, stored.kinds)}
    expect(factors == stored.levels.keys(), "its factors and their levels differ")
    for term in random:
        own = responses_of(term.formula.response)
        expect(response.text in (one.text for one in own), "it has two responses")
    calls = learners(response, *variables)
    expect({call.text for call in calls} == stored.learned.keys(), "its transforms differ")
    learned = tuple(
        (call.text, _learned(blank, value["learned"][call.text])) for call, blank in calls.items()
    )
    kinds, levels = tuple(stored.kinds.items()), tuple(stored.levels.items())
    return assemble(terms, kinds, levels, learned, stored.ones)


def _learned(blank: Learner, state: dict[str, Any]) -> Learner:
    learned: Learner = _validated(type(blank), state)
    fits = state.keys() == vars(blank).keys() and blank.could_become(learned)
    expect(fits, "a transform's constants do not suit it")
    return learned


def _validated(kind: Any, value: Any) -> Any:
    # As JSON, because strict validation of Python values would not take a list for a tuple.
    return _adapter(kind).validate_json(orjson.dumps(value), strict=True)


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
