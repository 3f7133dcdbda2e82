"""Pydantic types for long lists, which take and give numpy arrays whole.

Validating a list cell by cell would cost more than the regression itself. So each type here has a
validator of its own, and a second, plain type that says what it is in the OpenAPI document.
"""

from collections.abc import Mapping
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

# A generator is validated under its column's name, so that a fault points at the column.
_BALANCED = TypeAdapter(dict[str, Balanced])
_DATE_STEPS = TypeAdapter(dict[str, DateSteps])
_GROUPS = TypeAdapter(dict[str, Groups])
_NORMAL = TypeAdapter(dict[str, Normal])
_STEPS = TypeAdapter(dict[str, Steps])
_STUDY_STEPS = TypeAdapter(dict[str, StudySteps])
_UNIFORM = TypeAdapter(dict[str, Uniform])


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


def _generator_adapter(description: dict[str, Any]) -> TypeAdapter[Any]:
    if "distribution" in description:
        return _UNIFORM if description["distribution"] == "uniform" else _NORMAL
    if "groups" in description:
        return _GROUPS
    return _BALANCED if "levels" in description else _STUDY_STEPS


def _data_with_generators(value: Any) -> dict[str, Any] | Records:
    data = _data(value)
    if not isinstance(data, dict):
        return data
    columns = dict(data)
    for name, column in data.items():
        if isinstance(column, dict):
            columns |= _generator_adapter(column).validate_python({name: column})
    return columns


def _data_with_steps(value: Any) -> dict[str, Any] | Records:
    data = _data(value)
    if not isinstance(data, dict):
        return data
    columns = dict(data)
    for name, column in data.items():
        if isinstance(column, dict) and "start" in column:
            adapter = _DATE_STEPS if isinstance(column["start"], str) else _STEPS
            columns |= adapter.validate_python({name: column})
    return columns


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
        _data_with_generators, dict[str, list[Cell] | Generator] | list[dict[str, Cell]]
    ),
]
GridData = Annotated[
    dict[str, Any] | Records,
    PlainValidator(
        _data_with_steps, dict[str, list[Cell] | Steps | DateSteps | Cell] | list[dict[str, Cell]]
    ),
]


def as_flags(values: Floats) -> Any:
    """Ones, zeros and NaNs as the true, false and null of a `FlagList`."""
    return with_nulls(values > 0, values)


def with_integers(columns: Mapping[str, Values]) -> Any:
    """The columns, with each array of whole numbers as integers."""
    return {name: as_integers(values) for name, values in columns.items()}


def _as_lists(value: Any) -> Any:
    """Arrays as lists with null for NaN, for when pydantic itself writes an answer."""
    if isinstance(value, dict):
        return {name: _as_lists(column) for name, column in value.items()}
    if not isinstance(value, np.ndarray):
        return to_jsonable_python(value, fallback=str)  # In the client, a kept column has any type.
    is_nan = value != value  # Unlike isnan, this takes an array of any type.
    return np.where(is_nan, np.array(None), value).tolist()


def _array_schema(list_type: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
    """Validates JSON as `list_type`, and takes any Python value unchecked."""
    return core_schema.json_or_python_schema(
        json_schema=handler.generate_schema(list_type),
        python_schema=core_schema.any_schema(),
        serialization=core_schema.plain_serializer_function_ser_schema(
            _as_lists, return_schema=handler.generate_schema(list_type), when_used="json"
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
