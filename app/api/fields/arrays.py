"""Pydantic types for long lists, which take and give numpy arrays whole.

Validating a list cell by cell would cost more than the regression itself. So each type here has a
validator of its own, and a second, plain type that says what it is in the OpenAPI document.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import chain
from typing import Annotated, Any, cast

import numpy as np
from pydantic import GetCoreSchemaHandler, GetPydanticSchema, PlainValidator, TypeAdapter
from pydantic_core import core_schema, to_jsonable_python

from ...arrays import Floats
from ...design.generators import (
    Balanced,
    DateSteps,
    Generator,
    Groups,
    Normal,
    Steps,
    StudySteps,
    Uniform,
)
from ...tables.json_table import ParsedRecords, Records, Values, is_column
from ...tables.kept import as_integers, with_nulls
from ...tables.table import Numbers, numbers

Cell = float | str | bool | None

_NUMBER_TYPES = {float, int, type(None)}
_JSON_TYPE_NAMES = {bool: "true or false", str: "text", list: "a list"}


def _check_numbers(cells: list[Any], width: int | None = None) -> None:
    """Refuses a cell that is no number or null. With `width`, the cells are a matrix's, by row."""
    if set(map(type, cells)) <= _NUMBER_TYPES:
        return
    index = next(index for index, cell in enumerate(cells) if type(cell) not in _NUMBER_TYPES)
    row, column = divmod(index, width or 1)
    position = f"row {row + 1}, column {column + 1}" if width else f"row {row + 1}"
    type_name = _JSON_TYPE_NAMES.get(type(cells[index]), "an object")
    raise ValueError(f"{position} holds {type_name}, not a number or null")


def _vector(value: Any) -> Values:
    """A list is not made an array, since an array from a request is taken to have no null."""
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return value
    if not isinstance(value, list):
        raise ValueError("it must be a flat list of numbers")
    _check_numbers(value)
    return value


def _matrix(value: Any) -> Numbers:
    """Rows of numbers. A flat list is one column."""
    if isinstance(value, np.ndarray):
        return Numbers(value if value.ndim == 2 else value[:, None], complete=True)
    if not isinstance(value, list) or not value or value[0] == []:
        raise ValueError("it must be a list of one or more rows, each with one or more numbers")
    if not isinstance(value[0], list):
        return numbers(np.array(_vector(value), float)[:, None])
    width = len(value[0])
    for number, row in enumerate(value, 1):
        if not isinstance(row, list) or len(row) != width:
            fault = f"has {len(row)} values" if isinstance(row, list) else "is not a list"
            raise ValueError(f"row {number} {fault}, but row 1 has {width}")
    cells = list(chain.from_iterable(value))
    _check_numbers(cells, width)
    return numbers(np.array(cells, float).reshape(-1, width))


def _numbers_or_name(value: Any) -> Values | str:
    return value if isinstance(value, str) else _vector(value)


def _labels_or_name(value: Any) -> Values | str:
    if not (isinstance(value, str) or is_column(value)):
        raise ValueError("it must be a column's name, or a flat list with a label for each row")
    return cast(Values | str, value)


def _data(value: Any) -> dict[str, Any] | Records:
    """Columns or records. Cells are checked when they are read, since only used columns count."""
    if isinstance(value, dict | ParsedRecords):
        return value
    if not isinstance(value, list) or set(map(type, value)) - {dict}:
        raise ValueError("it must be an object of columns, or a list of records (objects)")
    return value


def _study_generator(description: dict[str, Any]) -> type:
    if "distribution" in description:
        return Uniform if description["distribution"] == "uniform" else Normal
    if "groups" in description:
        return Groups
    return Balanced if "levels" in description else StudySteps


def _grid_generator(description: dict[str, Any]) -> type | None:
    if "start" not in description:
        return None
    return DateSteps if isinstance(description["start"], str) else Steps


def _data_with_generators(
    generator_of: Callable[[dict[str, Any]], type | None], value: Any
) -> dict[str, Any] | Records:
    data = _data(value)
    if not isinstance(data, dict):
        return data
    columns = dict(data)
    for name, column in data.items():
        generator = generator_of(column) if isinstance(column, dict) else None
        if generator is not None:
            columns |= _named_adapter(generator).validate_python({name: column})
    return columns


@cache
def _named_adapter(generator: Any) -> TypeAdapter[Any]:
    """A generator is validated under its column's name, so that a fault points at the column."""
    return TypeAdapter(dict[str, generator])


Vector = Annotated[Values, PlainValidator(_vector, list[float | None])]
Matrix = Annotated[Numbers, PlainValidator(_matrix, list[list[float | None] | float | None])]
NumbersOrName = Annotated[Values | str, PlainValidator(_numbers_or_name, list[float | None] | str)]
LabelsOrName = Annotated[Values | str, PlainValidator(_labels_or_name, list[Cell] | str)]
Data = Annotated[
    dict[str, Values] | Records,
    PlainValidator(_data, dict[str, list[Cell]] | list[dict[str, Cell]]),
]
GeneratedData = Annotated[
    dict[str, Values | Generator] | Records,
    PlainValidator(
        partial(_data_with_generators, _study_generator),
        dict[str, list[Cell] | Generator] | list[dict[str, Cell]],
    ),
]
GridData = Annotated[
    dict[str, Any] | Records,
    PlainValidator(
        partial(_data_with_generators, _grid_generator),
        dict[str, list[Cell] | Steps | DateSteps | Cell] | list[dict[str, Cell]],
    ),
]


def as_flags(values: Floats) -> Any:
    """Ones, zeros and NaNs as the true, false and null of a `FlagList`."""
    return with_nulls(values > 0, values)


def with_integers(columns: Mapping[str, Values]) -> Any:
    """The columns, with each array of whole numbers as integers."""
    return {name: as_integers(values) for name, values in columns.items()}


def _as_json_values(column: Any) -> Any:
    """For `model_dump_json` of a client's answer, in which a kept column may have any type."""
    return to_jsonable_python(column, fallback=str)


def _array_schema(list_type: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
    """Validates JSON as `list_type`, and takes any Python value unchecked."""
    return core_schema.json_or_python_schema(
        json_schema=handler.generate_schema(list_type),
        python_schema=core_schema.any_schema(),
        serialization=core_schema.plain_serializer_function_ser_schema(
            _as_json_values, return_schema=handler.generate_schema(list_type), when_used="json"
        ),
    )


# An answer is given an array, which goes to the JSON writer untouched. A client reads a list.
_FROM_ARRAY = GetPydanticSchema(_array_schema)
NumberList = Annotated[list[float | None], _FROM_ARRAY]
NumberRows = Annotated[list[list[float | None]], _FROM_ARRAY]
CountList = Annotated[list[int | None], _FROM_ARRAY]
TextList = Annotated[list[str], _FROM_ARRAY]
FlagList = Annotated[list[bool | None], _FROM_ARRAY]
ColumnLists = Annotated[dict[str, list[int | Cell]], _FROM_ARRAY]
