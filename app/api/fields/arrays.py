"""Pydantic types for long lists, which take and give numpy arrays whole.

Validating a list cell by cell would cost more than the regression itself.
"""

from collections.abc import Mapping
from itertools import chain
from typing import Annotated, Any, cast

import numpy as np
from pydantic import GetCoreSchemaHandler, GetPydanticSchema, PlainValidator, TypeAdapter
from pydantic_core import core_schema

from ...arrays import Floats
from ...design.generators import Balanced, DateSteps, Generator, Groups, Normal, Steps, Uniform
from ...tables.json_table import ParsedRecords, Records, Values, is_column
from ...tables.table import Numbers, is_complete, numbers

Cell = float | str | bool | None

_NUMBER_TYPES = {float, int, type(None)}
_JSON_NAMES = {bool: "true or false", str: "text", list: "a list"}
_GROUPS = TypeAdapter(dict[str, Groups])
_STEPS, _BALANCED = TypeAdapter(dict[str, Steps]), TypeAdapter(dict[str, Balanced])
_DATE_STEPS = TypeAdapter(dict[str, DateSteps])
_NORMAL, _UNIFORM = TypeAdapter(dict[str, Normal]), TypeAdapter(dict[str, Uniform])


def _check_numbers(cells: list[Any], width: int = 0) -> None:
    if not set(map(type, cells)) <= _NUMBER_TYPES:
        place = next(place for place, cell in enumerate(cells) if type(cell) not in _NUMBER_TYPES)
        row, column = divmod(place, width or 1)
        where = f"row {row + 1}, column {column + 1}" if width else f"row {row + 1}"
        found = _JSON_NAMES.get(type(cells[place]), "an object")
        raise ValueError(f"{where} holds {found}, not a number or null")


def _vector(value: Any) -> Values:
    """A list stays one, since only a list may hold a missing value."""
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return value
    if not isinstance(value, list):
        raise ValueError("it must be a flat list of numbers")
    _check_numbers(value)
    return value


def _matrix(value: Any) -> Numbers:
    if isinstance(value, np.ndarray):
        return Numbers(value if value.ndim == 2 else value[:, None], complete=True)
    if not isinstance(value, list) or not value or value[0] == []:
        raise ValueError("it must be a list of one or more rows, each with one or more numbers")
    if not isinstance(value[0], list):
        return numbers(np.array(_vector(value), float)[:, None])
    width = len(value[0])
    for number, row in enumerate(value, 1):
        if not isinstance(row, list) or len(row) != width:
            found = f"has {len(row)} values" if isinstance(row, list) else "is not a list"
            raise ValueError(f"row {number} {found}, but row 1 has {width}")
    cells = list(chain.from_iterable(value))
    _check_numbers(cells, width)
    return numbers(np.array(cells, float).reshape(-1, width))


def _numbers_or_name(value: Any) -> Values | str:
    return value if isinstance(value, str) else _vector(value)


def _labels_or_name(value: Any) -> Values | str:
    if not (isinstance(value, str) or is_column(value)):
        raise ValueError("it must be a column's name, or a flat list with a label for each row")
    return cast(Values | str, value)


def _data(value: Any) -> dict[str, Values] | Records:
    """The cells are checked when their column is read, since only the used columns count."""
    if isinstance(value, dict | ParsedRecords):
        return value
    if not isinstance(value, list) or set(map(type, value)) - {dict}:
        raise ValueError("it must be an object of columns, or a list of records (objects)")
    return value


def _adapter(description: dict[str, Any]) -> TypeAdapter[Any]:
    if "distribution" in description:
        return _UNIFORM if description["distribution"] == "uniform" else _NORMAL
    if "groups" in description:
        return _GROUPS
    return _BALANCED if "levels" in description else _STEPS


def _with_generators(value: Any) -> dict[str, Values | Generator] | Records:
    data = _data(value)
    if not isinstance(data, dict):
        return data
    columns: dict[str, Values | Generator] = dict(data)
    for name, column in value.items():
        if isinstance(column, dict):
            # Validated under its name, so that a fault points at the column.
            columns |= _adapter(column).validate_python({name: column})
    return columns


def _with_steps(value: Any) -> dict[str, Any] | Records:
    data = _data(value)
    if not isinstance(data, dict):
        return data
    columns: dict[str, Any] = dict(data)
    for name, column in value.items():
        if isinstance(column, dict) and "start" in column:
            adapter = _DATE_STEPS if isinstance(column["start"], str) else _STEPS
            columns |= adapter.validate_python({name: column})
    return columns


def flags(values: Floats) -> Any:
    """Ones, zeros and NaNs as a `FlagList`."""
    return _with_nulls(values > 0, values)


def with_wholes(columns: Mapping[str, Values]) -> Any:
    """A long list or a file is read as floats, but an id should not come back as 7.0."""
    return {name: _wholes(values) for name, values in columns.items()}


def _wholes(values: Values) -> Any:
    if isinstance(values, list) or ((values > np.floor(values)) | (abs(values) >= 2**53)).any():
        return values
    return _with_nulls(np.nan_to_num(values).astype(np.int64), values)


def _with_nulls(shown: Any, values: Floats) -> Any:
    """Flags and whole numbers have no NaN, so they become a list if any value is missing."""
    if is_complete(values):
        return shown
    return np.where(np.isnan(values), np.array(None), shown).tolist()


def _as_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_lists(column) for name, column in value.items()}
    return (
        np.where(value != value, np.array(None), value).tolist()
        if isinstance(value, np.ndarray)
        else value
    )


def _array_schema(form: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
    return core_schema.json_or_python_schema(
        handler.generate_schema(form),
        core_schema.any_schema(),
        serialization=core_schema.plain_serializer_function_ser_schema(
            _as_lists, return_schema=handler.generate_schema(form), when_used="json"
        ),
    )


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
    PlainValidator(_with_generators, dict[str, list[Cell] | Generator] | list[dict[str, Cell]]),
]
GridData = Annotated[
    dict[str, Any] | Records,
    PlainValidator(
        _with_steps, dict[str, list[Cell] | Steps | DateSteps | Cell] | list[dict[str, Cell]]
    ),
]

# An answer is given an array, which goes to the JSON writer untouched. A client reads a list.
_FROM_ARRAY = GetPydanticSchema(_array_schema)
NumberList = Annotated[list[float | None], _FROM_ARRAY]
NumberRows = Annotated[list[list[float | None]], _FROM_ARRAY]
CountList = Annotated[list[int | None], _FROM_ARRAY]
TextList = Annotated[list[str], _FROM_ARRAY]
FlagList = Annotated[list[bool | None], _FROM_ARRAY]
ColumnLists = Annotated[dict[str, list[int | Cell]], _FROM_ARRAY]
