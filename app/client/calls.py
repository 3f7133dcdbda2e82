"""Turns a method's arguments into a request: a file with its options, or else one JSON object.

Of a table in memory, only the columns that the request uses are sent. To learn which those are,
the request is first tried on the columns' names alone. So the engine decides, and the client needs
no knowledge of formulas or models. That trial runs in this process, unless it is over a limit here.
"""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from decimal import Decimal
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import orjson
import pyarrow as pa
from pydantic import BaseModel

from ..api import media
from ..api.catalog import ENDPOINTS
from ..design.roles import RoleOptions, listed_column
from ..errors import Problem, quoted
from ..tables.table import NAMES_ONLY
from .answers import CallerRows
from .frames import (
    NamedValues,
    arrow_array,
    arrow_stream,
    columns_of,
    common_length,
    has_method,
    is_pandas,
    is_vector,
    shared_index,
)
from .services import Call, InProcess, Service

Fields = dict[str, Any]
TextOptions = tuple[tuple[str, str], ...]
Need = Literal["cells", "name"]
"""What a request needs of a column. `y ~ . - pay` needs only the name of `pay`."""

_JSON_SCALARS = {float, int, str, bool, type(None)}
_REMEMBERED_TRIALS = 8  # a loop repeats a few requests, and each may hold a long model string
_LIMIT_CODES = ("over_limit", "body_too_large", "bad_model")
"""The refusals that may be due to this process's limits. A server's may be higher."""


def prepare(service: Service, path: str, arguments: Mapping[str, Any]) -> tuple[Call, CallerRows]:
    """The request for the endpoint at `path`, and what its answer takes from the caller's rows.

    An argument of None is left out.
    """
    fields = {name: value for name, value in arguments.items() if value is not None}
    data = _loaded(fields.pop("data", None))
    if data is None:
        return _json_call(path, fields), CallerRows(_index_of_arrays(fields))
    if not ENDPOINTS[path].takes_files:  # The endpoint refuses the field, whatever it holds.
        return _json_call(path, fields | {"data": {}}), CallerRows()
    # A role such as `weights` either names a column or, as here, lists a value for each row.
    roles = {role: fields.pop(role) for role in RoleOptions._fields if is_vector(fields.get(role))}
    options = _plain_fields(fields)
    if not isinstance(data, bytes):
        return _table_call(service, path, data, roles, options)
    if roles:
        raise Problem("bad_form", f"With a file, `{min(roles)}` must name one of its columns.")
    return Call(path, data, _as_text_options(options)), CallerRows()


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | BaseModel)


def _loaded(data: Any) -> Any:
    """A path or an open file as its bytes, a lazy frame as its rows, and any other as it is."""
    if isinstance(data, str | os.PathLike):
        return Path(data).expanduser().read_bytes()
    if has_method(data, "read"):
        content = data.read()
        return content.encode() if isinstance(content, str) else content
    return data.collect() if has_method(data, "collect") else data


def _index_of_arrays(fields: Fields) -> Any:
    """The pandas index of the fields that are matched row by row when there is no table."""
    names = ["x", "y"] if fields.get("paired") else ["X", "y", "replicates", *RoleOptions._fields]
    return shared_index(NamedValues(name, fields.get(name)) for name in names)


def _table_call(
    service: Service, path: str, data: Any, roles: Fields, options: Fields
) -> tuple[Call, CallerRows]:
    """The request for a table in memory: Arrow if it has a plain value in each cell, or JSON."""
    columns = columns_of(data)
    if not columns:  # As JSON, an empty list of records is a table of no rows.
        empty = data if isinstance(data, Sequence) else {}
        return _json_call(path, options | roles | {"data": empty}), CallerRows()
    # Beside a file a role must name a column, so its values become one more column.
    role_names = {role: listed_column(role) for role in roles}
    text_options = _as_text_options(options | role_names)
    names = (*(column.name for column in columns), *role_names.values())
    try:
        needs = _column_needs(service, path, text_options, names)
    except Problem as problem:
        if problem.code == "unknown_column" and is_pandas(data, "DataFrame"):
            _refuse_column_in_index(problem, data.index)
        raise
    used = [column for index, column in enumerate(columns) if needs.get(index) == "cells"]
    listed_roles = [NamedValues(role, values) for role, values in roles.items()]
    pandas_index = shared_index([NamedValues("data", data), *used, *listed_roles])

    n = common_length(columns)
    keep = options.get("keep", [])
    kept_names = set(map(str, keep if isinstance(keep, list) else [keep]))
    kept = {name: values for name, values in used if name in kept_names and is_vector(values)}
    rows = CallerRows(pandas_index, kept)
    if n is None:
        # From JSON, /simulate answers with every column that it was sent, so it uses them all.
        data = dict(columns) if path == "/simulate" else _needed_as_json(columns, needs)
        return _json_call(path, options | roles | {"data": data}), rows
    for role, values in roles.items():
        _check_role_length(role, len(values), n)
    columns = columns + [NamedValues(role_names[role], values) for role, values in roles.items()]
    return Call(path, _needed_as_arrow(columns, needs, n), text_options), rows


def _refuse_column_in_index(problem: Problem, index: Any) -> None:
    """Raises a refusal that says what to do, if the unknown column is a level of the index."""
    for name in index.names:
        missing = f"There is no column {quoted(str(name))}."
        if name is not None and missing.casefold() in problem.detail.casefold():
            detail = f"{missing} It is in the index, so use reset_index() to make it a column."
            raise Problem(problem.code, detail) from None


def _column_needs(
    service: Service, path: str, options: TextOptions, names: tuple[str, ...]
) -> dict[int, Need]:
    """What the request needs of each column, by its index. The others are not listed.

    A request that can be refused without its cells, as for a misspelt name, is refused here.
    """
    if path == "/columns":  # It also lists the columns that it cannot read.
        return dict.fromkeys(range(len(names)), "cells")
    if isinstance(service, InProcess):
        return _trial_in_process(path, options, names)
    try:
        return _trial_in_process(path, options, names)
    except Problem as problem:
        if problem.code not in _LIMIT_CODES:
            raise
    except SystemExit:  # A LEASTWISE_* variable is wrong here, which is no matter to a server.
        pass
    return _trial(service, path, options, names)


def _trial(
    service: Service, path: str, options: TextOptions, names: tuple[str, ...]
) -> dict[int, Need]:
    """The needs that the service lists when it refuses a table of names without cells."""
    names_only = arrow_stream(names, [pa.nulls(0)] * len(names), NAMES_ONLY)
    needs: dict[int, Need] = {}
    try:
        service.post(Call(path, names_only, options), media.JSON)
    except Problem as problem:
        if problem.code != "cells_needed":
            raise
        for pointer, need in problem.fields:  # such as ("/file/3", "cells") for the fourth column
            needs[int(pointer.removeprefix("/file/"))] = "cells" if need == "cells" else "name"
    return needs


# The same names and options always give the same needs.
_trial_in_process = lru_cache(_REMEMBERED_TRIALS)(partial(_trial, InProcess()))


def _needed_as_arrow(columns: Sequence[NamedValues], needs: Mapping[int, Need], n: int) -> bytes:
    names, arrays = [], []
    for index, need in sorted(needs.items()):
        name, values = columns[index]
        names.append(name)
        arrays.append(arrow_array(values) if need == "cells" else pa.nulls(n))
    if not needs:  # a model of the mean alone still has to know the number of rows
        names, arrays = [""], [pa.nulls(n)]
    return arrow_stream(names, arrays)


def _needed_as_json(columns: Sequence[NamedValues], needs: Mapping[int, Need]) -> Fields:
    """The columns of a dict that holds generators, single values or lists of unequal length."""
    generators = {
        name: dict(values) for name, values in columns if isinstance(values, Mapping | BaseModel)
    }
    # The trial sees no generator, so it does not know of the column that one reads.
    read_by_generators = [generator.get("per") for generator in generators.values()]
    data = {}
    for index, (name, values) in enumerate(columns):
        if needs.get(index) == "cells" or name in generators or name in read_by_generators:
            data[name] = values
        elif is_vector(values):  # its length may be all that gives the number of rows
            data.setdefault(name if index in needs else "(unused)", [None] * len(values))
        elif index in needs:
            data[name] = None
    return data


def _check_role_length(role: str, length: int, n: int) -> None:
    if length != n:
        detail = f"`{role}` has {length:,} values, but `data` has {n:,} rows."
        advice = " To cluster by two columns, write 'a + b'." if role == "cluster" else ""
        raise Problem("lengths_differ", detail + advice)


def _as_text_options(options: Fields) -> TextOptions:
    """The options as a form carries them: text as it is, and any other value as JSON."""
    pairs = []
    for name, value in options.items():
        if not isinstance(value, str):
            value = _to_json(value).decode()
        elif not value:  # the service would take a form's empty field for an absent one
            raise Problem("bad_option", f"`{name}` is empty. Fill it in, or leave it out.")
        pairs.append((name, value))
    return tuple(pairs)


def _json_call(path: str, fields: Fields) -> Call:
    return Call(path, _to_json(_plain_fields(fields)), options=None)


def _to_json(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def _plain_fields(fields: Fields) -> Fields:
    return {name: _plain(value, name) for name, value in fields.items()}


def _plain(value: Any, field: str) -> Any:
    """A value of the given field, in types that JSON can hold. A fit becomes its model string."""
    if isinstance(value, BaseModel):
        if field in ("formula", "formulas"):
            raise TypeError(f"`{field}` takes text such as 'y ~ x', not a fit.")
        return getattr(value, "model", None) or value.model_dump(exclude_unset=True)
    if isinstance(value, Mapping):
        return {str(name): _plain(item, field) for name, item in value.items()}
    if _is_collection(value):
        return _plain_list(value, field)
    if type(value) not in _JSON_SCALARS:
        value = arrow_array([value])[0].as_py()  # numpy's and pandas' scalars become Python's
    _check_finite([value], field)
    if isinstance(value, date):
        return value.isoformat()
    return float(value) if isinstance(value, Decimal) else value


def _plain_list(values: Any, field: str) -> Any:
    """A collection as a list. An array of floats stays an array, which orjson writes directly."""
    if np.ma.isMaskedArray(values):
        values = values.tolist()
    elif hasattr(values, "__array__"):
        array = np.asarray(values)
        if array.dtype.kind == "f":
            _check_finite(array[np.isinf(array)], field)
            return np.ascontiguousarray(array, float)
        values = arrow_array(values).to_pylist() if array.ndim == 1 else array.tolist()
    items = list(values)
    if set(map(type, items)) <= _JSON_SCALARS:
        _check_finite(items, field)
        return items
    return [_plain(item, field) for item in items]


def _check_finite(values: Any, field: str) -> None:
    """Refuses infinity. JSON would write it as null, and it would pass for a missing value."""
    if math.inf in values or -math.inf in values:
        reason = "it holds an infinite number."
        raise Problem("invalid_request", f"`{field}`: {reason}", fields=[(f"/{field}", reason)])
