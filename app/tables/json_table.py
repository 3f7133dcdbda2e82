"""A table that came in JSON, as columns, as records or as a matrix."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain, repeat
from operator import itemgetter
from typing import Any, Self

import numpy as np

from ..arrays import Floats
from ..errors import Problem, counted, quoted, unknown_name
from ..limits import require_worker
from ..parallel import spans
from .conventions import Conventions
from .labels import encoded, spell
from .missing import without_labels
from .reading import Cells, Stored, Text, read_whole
from .table import ColumnSpec, Numbers, Table, numbers, row_number

Values = Floats | list[Any]
"""In an array, NaN stands for null."""

Records = list[dict[str, Any]]

_NULL = type(None)
_NUMBER_TYPES = {float, int, _NULL}
_RUN_CELLS = 2**13
_FEW_LABELS, _MANY_LABELS = 5_000, 50_000
_EXACT = Conventions()
# Records that each have a few of many keys would make a table far larger than their text.
_MANY_CELLS = 5_000_000
_SPARSEST = 20


class JsonTable:
    def __init__(
        self,
        columns: Mapping[str, Values],
        records: Records | None = None,
        conventions: Conventions = _EXACT,
    ) -> None:
        self.columns, self._records, self._conventions = columns, records, conventions

    @cached_property
    def names(self) -> list[str]:
        return [*dict.fromkeys(chain.from_iterable(self._records or ())), *self.columns]

    def open(self, needed: Sequence[str], optional: Sequence[str] = ()) -> Self:
        if self._records and {*self._records[0], *self.columns}.issuperset(needed):
            return self
        # A key that no record has is a missing value, unless another key may be its misspelling.
        if self._records is None or not {*needed, *optional}.issuperset(self.names):
            _check_names(needed, self.names)
        return self

    def read(self, specs: Mapping[str, ColumnSpec]) -> Table:
        if self._records is None and not self.columns:
            raise Problem("no_rows", "The data is empty.")
        first = next(iter(specs or self.columns), "")
        n = len(self.values(first) if self._records is None else self._records)
        keys = {name: spec for name, spec in specs.items() if name not in self.columns}
        gathered = _gather(self._records, keys) if self._records else {}
        columns = {}
        for name in specs:
            if len(values := gathered[name] if name in gathered else self.values(name)) != n:
                detail = f"{quoted(name)} has {len(values)} values, but {quoted(first)} has {n}."
                raise Problem("lengths_differ", f"{detail} Give each one value for each row.")
            columns[name] = values
        return _table(columns, n, specs, self._conventions)

    def values(self, name: str) -> Values:
        if self._records is not None and name not in self.columns:
            return list(map(dict.get, self._records, repeat(name)))
        if not is_column(values := self.columns[name]):
            raise Problem("bad_column", f"Column {quoted(name)} must be a flat list of values.")
        return values


class MatrixTable:
    """The columns of a matrix, and other lists of the same length."""

    def __init__(
        self,
        matrix: Numbers,
        names: Sequence[str],
        others: Mapping[str, Values],
        conventions: Conventions = _EXACT,
    ) -> None:
        for name, values in others.items():
            if name in names:
                raise Problem("duplicate_name", f"A column of X cannot be named {quoted(name)}.")
            if len(values) != (n := len(matrix.values)):
                detail = f"X has {counted(n, 'row')}, but {name.strip('()')} has {len(values)}."
                raise Problem("lengths_differ", f"{detail} Give one value for each row.")
        self._matrix, self._own_names, self._others = matrix, names, others
        self.names, self._conventions = [*names, *others], conventions

    def open(self, needed: Sequence[str], optional: Sequence[str] = ()) -> Self:
        _check_names(needed, self.names)
        return self

    def read(self, specs: Mapping[str, ColumnSpec]) -> Table:
        rows, complete, *_ = self._matrix
        own = {name: Numbers(rows[:, k], complete) for k, name in enumerate(self._own_names)}
        return _table({**own, **self._others}, len(rows), specs, self._conventions)


def is_column(value: object) -> bool:
    return value.ndim == 1 if isinstance(value, np.ndarray) else isinstance(value, list)


def _gather(records: Records, specs: Mapping[str, ColumnSpec]) -> dict[str, Values]:
    """The columns that are all numbers, taken in one visit to each record."""
    cells = len(records) * len(specs)
    if cells > _MANY_CELLS and cells > _SPARSEST * (members := sum(map(len, records))):
        detail = (
            f"{len(records):,} records hold only {members:,} values for {len(specs):,} columns."
        )
        raise Problem("over_limit", f"{detail} Use the columns that most records have.")
    names = [
        name
        for name, spec in specs.items()
        if spec.kind != "category" and type(records[0].get(name)) in _NUMBER_TYPES
    ]
    if len(names) < 2:
        return {}
    matrix = np.empty((len(names), len(records)))
    for rows in spans(len(records), _RUN_CELLS // len(names) + 1):
        try:
            run = list(chain.from_iterable(map(itemgetter(*names), records[rows])))
        except KeyError:
            run = [record.get(name) for record in records[rows] for name in names]
        if not set(map(type, run)) <= _NUMBER_TYPES:
            return {}
        matrix[:, rows] = np.array(run, float).reshape(-1, len(names)).T
    return dict(zip(names, matrix, strict=True))


def _check_names(needed: Sequence[str], names: Sequence[str]) -> None:
    if needed and (absent := set(needed).difference(names)):
        raise unknown_name("column", next(name for name in needed if name in absent), names)


def _table(
    columns: Mapping[str, Values | Numbers],
    n: int,
    specs: Mapping[str, ColumnSpec],
    given: Conventions,
) -> Table:
    cells = Cells({}, n, row_number, given)
    for name, spec in specs.items():
        values = columns[name]
        cells.columns[name] = (
            values if isinstance(values, Numbers) else _stored(name, spec, values, cells)
        )
    return read_whole(cells, specs)


def _stored(name: str, spec: ColumnSpec, values: Values, cells: Cells) -> Stored:
    if isinstance(values, np.ndarray):
        return numbers(values)
    types = set(map(type, values))
    if nested := types & {list, dict}:
        row = next(row for row, value in enumerate(values) if type(value) in nested)
        reason = "a cell holds a number, text, a boolean or null, not a list or object."
        raise cells.refusal(name, row, reason)
    if types <= _NUMBER_TYPES:
        column = numbers(np.array(values, float))
        # As floats, long ids would lose digits.
        if spec.kind != "category" or not (abs(column.values) >= 2**53).any():
            return column
    if len(values) > _FEW_LABELS:
        require_worker()
    if not types <= {str, _NULL}:
        values = [None if value is None else spell(value) for value in values]
    if len(values) > _MANY_LABELS:
        from .frames import encode  # it loads polars, which a small request does without

        text = encode(values)
    else:
        text = encoded(values)
    text = without_labels(text, cells.conventions.missing_values)
    return Text(text, spec, cells.conventions, is_mixed=not types.isdisjoint((int, float)))
