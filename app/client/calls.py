"""A method's arguments as a request: a file with its options, or else one JSON object."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
from pydantic import BaseModel

from ..api.endpoint import Endpoint
from ..api.forms import option_shapes
from ..design.roles import RoleOptions, listed_column
from ..errors import Problem
from ..tables.labels import folded
from .frames import arrow_column, arrow_table, has_method, is_column, stream

_JSON_CELLS = {float, int, str, bool, type(None)}
_WORD = re.compile(r"\w+")
_DOT_OR_ESCAPE = re.compile(r"(?<!\w)\.(?!\w)|\\")


class Call(NamedTuple):
    path: str
    body: bytes
    options: dict[str, str] | None
    """As text, if the body is a file. None if it is JSON."""


def prepare(endpoint: Endpoint[Any, Any], arguments: Mapping[str, Any]) -> Call:
    fields = {name: value for name, value in arguments.items() if value is not None}
    request: type = endpoint.request
    for name, shape in option_shapes(request).items():
        if shape in ("words", "texts") and name in fields and not _is_several(fields[name]):
            fields[name] = [fields[name]]
    data = _loaded(fields.pop("data", None))
    listed = {role: fields.pop(role) for role in RoleOptions._fields if is_column(fields.get(role))}
    options = _plain_fields(fields)
    if data is None or not endpoint.takes_files or (file := _file(data, listed, options)) is None:
        rows = listed if data is None else listed | {"data": data}
        return Call(endpoint.path, _json(options | _plain_fields(rows)), None)
    # Beside a file a role must name a column, so its values have become one.
    options |= {role: listed_column(role) for role in listed}
    for name, value in options.items():
        if not isinstance(value, str):
            options[name] = _json(value).decode()
        elif not value:  # a form's empty field counts as absent
            raise Problem("bad_option", f"`{name}` is empty. Fill it in, or leave it out.")
    return Call(endpoint.path, file, options)


def _is_several(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | BaseModel)


def _file(data: Any, listed: Mapping[str, Any], options: Mapping[str, Any]) -> bytes | None:
    """The rows with the `listed` roles, such as weights. None if they can only go as JSON."""
    if isinstance(data, bytes):
        if listed:
            raise Problem("bad_form", f"With a file, `{min(listed)}` must name one of its columns.")
        return data
    if (table := arrow_table(data, _column_filter(options))) is None:
        return None
    for role, values in listed.items():
        if len(column := arrow_column(values)) != len(table):
            detail = f"`{role}` has {len(column):,} values, but `data` has {len(table):,} rows."
            advice = " To cluster by two columns, write 'a + b'." if role == "cluster" else ""
            raise Problem("lengths_differ", detail + advice)
        table = table.append_column(listed_column(role), column)
    return stream(table)


def _loaded(data: Any) -> Any:
    """A path or an open file as its bytes, and a lazy frame as its rows."""
    if isinstance(data, str | os.PathLike):
        return Path(data).expanduser().read_bytes()
    if has_method(data, "read"):
        return content.encode() if isinstance(content := data.read(), str) else content
    return data.collect() if has_method(data, "collect") else data


def _column_filter(options: Mapping[str, Any]) -> Callable[[str], bool]:
    """Whether a request may use a column, so that a wide frame costs no more than a narrow one.

    It may if it has all the words of the column's name, or does not spell out its columns.
    """
    text = folded(_json(options).decode())
    if options.keys().isdisjoint({"formula", "formulas"}) or _DOT_OR_ESCAPE.search(text):
        return lambda _: True
    words = set(_WORD.findall(text))
    return lambda name: words.issuperset(_WORD.findall(folded(name)))


def _plain_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _plain(value, name) for name, value in fields.items()}


def _plain(value: Any, field: str) -> Any:
    """What JSON can hold. A fit stands for its model string."""
    if isinstance(value, BaseModel):
        if field in ("formula", "formulas"):
            raise TypeError(f"`{field}` takes text such as 'y ~ x', not a fit.")
        return getattr(value, "model", None) or value.model_dump(exclude_unset=True)
    if isinstance(value, Mapping):
        return {str(name): _plain(item, field) for name, item in value.items()}
    if _is_several(value):
        return _plain_list(value, field)
    if type(value) not in _JSON_CELLS:
        value = arrow_column([value])[0].as_py()  # numpy's and pandas' scalars become Python's
    _check_finite([value], field)
    if isinstance(value, date):
        return value.isoformat()
    return float(value) if isinstance(value, Decimal) else value


def _plain_list(values: Any, field: str) -> Any:
    if np.ma.isMaskedArray(values):
        values = values.tolist()
    elif hasattr(values, "__array__"):
        array = np.asarray(values)
        if array.dtype.kind == "f":
            _check_finite(array[np.isinf(array)], field)
            return np.ascontiguousarray(array, float)
        values = arrow_column(values).to_pylist() if array.ndim == 1 else array.tolist()
    items = list(values)
    if set(map(type, items)) <= _JSON_CELLS:
        _check_finite(items, field)
        return items
    return [_plain(item, field) for item in items]


def _check_finite(values: Any, field: str) -> None:
    """JSON has no infinity. Written as null, it would pass for a missing value."""
    if math.inf in values or -math.inf in values:
        reason = "it holds an infinite number."
        raise Problem("invalid_request", f"`{field}`: {reason}", fields=[(f"/{field}", reason)])


def _json(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)
