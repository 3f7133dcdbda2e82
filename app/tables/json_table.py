"""A table that came in JSON, as columns, as records or as a matrix."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import chain, repeat
from typing import Any, Self

import numpy as np

from ..arrays import Floats
from ..errors import Problem, counted, quoted, unknown_name
from ..limits import require_worker
from .labels import encoded, relabelled, spell
from .missing import code_notices, without_labels
from .reading import Cells, Stored, Text, are_words, bad_cell, read_whole
from .table import Categories, ColumnSpec, Conventions, Numbers, Table, numbers, row_number

Values = Floats | list[Any]
"""In an array, NaN stands for null."""

Records = list[dict[str, Any]]

_NUMBER_TYPES = {float, int, type(None)}
_FEW_LABELS, _MANY_LABELS = 5_000, 50_000
_EXACT = Conventions()
_MANY_CELLS = 5_000_000
_SPARSEST = 20


class ParsedRecords(dict[str, Values]):
    """Records that are columns already. A key that none of them has is still a missing value."""


class JsonTable:
    def __init__(
        self,
        columns: Mapping[str, Values],
        records: Records | ParsedRecords | None = None,
        conventions: Conventions = _EXACT,
    ) -> None:
        if isinstance(records, ParsedRecords):  # empty records stand for the keys that they lack
            columns, records = {**records, **columns}, [{}] * len(next(iter(records.values())))
        self.columns, self._records, self._conventions = columns, records, conventions
        self._names = None if records else list(columns)

    @property
    def names(self) -> list[str]:
        if self._names is None:  # it takes a visit to every record, which most requests spare
            self._names = [*dict.fromkeys(chain.from_iterable(self._records or ())), *self.columns]
        return self._names

    def open(self, needed: Sequence[str], optional: Sequence[str] = ()) -> Self:
        if {*self.columns, *(self._records[0] if self._records else ())}.issuperset(needed):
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
        if self._records:
            self._check_density(self._records, specs)
        columns = {}
        for name in specs:
            columns[name] = values = self.values(name)
            if len(values) != n:
                raise _lengths_differ(
                    f"{quoted(name)} has {len(values)} values, but {quoted(first)} has {n}."
                )
        return _table(columns, n, specs, self._conventions)

    def values(self, name: str) -> Values:
        if self._records is not None and name not in self.columns:
            return list(map(dict.get, self._records, repeat(name)))
        if not is_column(values := self.columns[name]):
            raise Problem("bad_column", f"Column {quoted(name)} must be a flat list of values.")
        return values

    def as_sent(self, names: Collection[str], n: int) -> dict[str, Values]:
        """Those of these columns that have a plain value for each of `n` rows."""
        if self._records:
            self._check_density(self._records, names)
        stated = self.columns  # one that is no list is passed over, not refused
        found = {name: stated[name] if name in stated else self.values(name) for name in names}
        return {name: values for name, values in found.items() if _is_flat(values, n)}

    def _check_density(self, records: Records, names: Collection[str]) -> None:
        """Records with a few each of many keys would make a table far larger than their text."""
        if len(records) * len(names) <= _MANY_CELLS:
            return
        cells = len(records) * len(set(names).difference(self.columns))
        if cells > _MANY_CELLS and cells > _SPARSEST * (members := sum(map(len, records))):
            held = f"{len(records):,} records hold only {members:,} values"
            detail = f"{held} for {len(names):,} columns. Use the columns that most records have."
            raise Problem("over_limit", detail)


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
                raise _lengths_differ(
                    f"X has {counted(n, 'row')}, but {name.strip('()')} has {len(values)}."
                )
        self._matrix, self._own_names, self._others = matrix, names, others
        self.names, self._conventions = [*names, *others], conventions

    def open(self, needed: Sequence[str], optional: Sequence[str] = ()) -> Self:
        if needed:
            _check_names(needed, self.names)
        return self

    def read(self, specs: Mapping[str, ColumnSpec]) -> Table:
        rows = self._matrix.values
        own = map(Numbers, rows.T, repeat(self._matrix.complete))
        columns = dict(zip(self._own_names, own, strict=True))
        return _table({**columns, **self._others}, len(rows), specs, self._conventions)


def is_column(value: object) -> bool:
    return value.ndim == 1 if isinstance(value, np.ndarray) else isinstance(value, list)


def _is_flat(values: Values, n: int) -> bool:
    if not is_column(values) or len(values) != n:
        return False
    return isinstance(values, np.ndarray) or {list, dict}.isdisjoint(map(type, values))


def _check_names(needed: Sequence[str], names: Sequence[str]) -> None:
    if absent := set(needed).difference(names):
        raise unknown_name("column", next(name for name in needed if name in absent), names)


def _lengths_differ(detail: str) -> Problem:
    return Problem("lengths_differ", f"{detail} Give each one value for each row.")


def _table(
    columns: Mapping[str, Values | Numbers],
    n: int,
    specs: Mapping[str, ColumnSpec],
    conventions: Conventions,
) -> Table:
    stored: dict[str, Any] = {}
    is_plain = not conventions.missing_values
    for name, spec in specs.items():
        column: Any = columns[name]
        if isinstance(column, list):
            column = _stored(name, spec, column, conventions)
            is_plain = is_plain and not isinstance(column, Text)
        elif not isinstance(column, Numbers):
            column = numbers(column)
        if is_plain and spec.kind != column.kind:
            is_plain = spec.kind is None
        stored[name] = column
    if is_plain:  # numbers and words leave nothing to judge
        return Table(stored, n, row_number, False, code_notices(stored, n))
    return read_whole(Cells(stored, n, row_number, conventions), specs)


def _stored(name: str, spec: ColumnSpec, values: list[Any], conventions: Conventions) -> Stored:
    is_mixed = False
    if (text := _all_text(values)) is None:
        types = set(map(type, values))
        if nested := types & {list, dict}:
            row = next(row for row, value in enumerate(values) if type(value) in nested)
            reason = "a cell holds a number, text, a boolean or null, not a list or object."
            raise bad_cell(name, row_number(row), reason)
        if types <= _NUMBER_TYPES:
            column = numbers(np.array(values, float))
            # As floats, long ids would lose digits.
            if spec.kind != "category" or not (abs(column.values) >= 2**53).any():
                return column
        if len(values) > _FEW_LABELS:
            require_worker()
        is_mixed = not types.isdisjoint((int, float))
        if is_mixed:  # true would be taken for 1
            values = [None if value is None else spell(value) for value in values]
        text = encoded(values)
        text = relabelled(text, map(spell, text.labels))
    text = without_labels(text, conventions.missing_values)
    if spec.kind is None and text.labels and are_words(text.labels):
        return text
    if spec.kind == "category" and ".0" not in "".join(text.labels):  # 1.0 would be spelt 1
        return text
    return Text(text, spec, conventions, is_mixed)


def _all_text(values: list[Any]) -> Categories | None:
    """A short list has only its distinct cells' types checked, which saves a pass."""
    if not values or type(values[0]) is not str:
        return None
    if len(values) > _FEW_LABELS:
        require_worker()
    if len(values) > _MANY_LABELS:
        from .frames import encode  # it loads polars, which a small request does without

        return encode(values) if set(map(type, values)) <= {str, type(None)} else None
    with suppress(TypeError):  # a list or an object has no hash
        text = encoded(values)
        if set(map(type, text.labels)) == {str}:
            return text
    return None
