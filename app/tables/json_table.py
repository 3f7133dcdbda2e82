"""A table that came in JSON, as columns, as records or as a matrix."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any, Self

import numpy as np

from ..arrays import Floats
from ..errors import Problem, counted, quoted, unknown_name
from ..limits import require_worker
from .days import MILLISECONDS_PER_DAY
from .labels import BOOLEANS, encoded, relabelled, spell
from .missing import sentinel_notices, sentinels_in, without_declared_labels
from .reading import Cells, StoredColumn, TextColumn, are_words, bad_cell, read_table
from .table import (
    LARGEST_EXACT_INTEGER,
    Categories,
    Column,
    ColumnSpec,
    Conventions,
    Numbers,
    Table,
    numbers,
    row_number,
)

Values = Floats | list[Any]
"""A column's JSON values. In an array, NaN stands for null."""

_NUMBER_TYPES = {float, int, type(None)}
_NO_OPTIONS = Conventions()
_MOST_TEXTS_WITHOUT_WORKER = 5_000
_MOST_TEXTS_WITHOUT_POLARS = 50_000
# A table of more cells than this must have a value in its records for one cell in twenty.
_MOST_SPARSE_CELLS = 5_000_000
_MOST_CELLS_PER_VALUE = 20


@dataclass
class ParsedRecords:
    """A long list of records that the parser has already turned into columns."""

    columns: dict[str, Values]
    n: int


Records = list[dict[str, Any]] | ParsedRecords


class JsonTable:
    """A source of columns and perhaps of records, in which a key that is left out is missing."""

    def __init__(
        self,
        columns: Mapping[str, Values],
        records: Records | None = None,
        conventions: Conventions = _NO_OPTIONS,
    ) -> None:
        if isinstance(records, ParsedRecords):
            # Empty records remain, so that a key which none of them has is still missing values.
            columns, records = {**records.columns, **columns}, [{}] * records.n
        self.columns, self._records, self._conventions = columns, records, conventions
        self._names = None if records else list(columns)

    @property
    def names(self) -> list[str]:
        if self._names is None:  # This visits every record, which most requests never need.
            self._names = [*dict.fromkeys(chain.from_iterable(self._records or ())), *self.columns]
        return self._names

    def open(self, needed: Sequence[str], optional: Sequence[str] = ()) -> Self:
        first_record = self._records[0] if self._records else {}
        if {*self.columns, *first_record}.issuperset(needed):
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
                detail = f"{quoted(name)} has {len(values)} values, but {quoted(first)} has {n}."
                raise _lengths_differ(detail)
        return _table(columns, n, specs, self._conventions)

    def values(self, name: str) -> Values:
        if self._records is not None and name not in self.columns:
            return list(map(dict.get, self._records, repeat(name)))
        values = self.columns[name]
        if not is_column(values):
            raise Problem("bad_column", f"Column {quoted(name)} must be a flat list of values.")
        return values

    def as_sent(self, names: Collection[str], n: int) -> dict[str, Values]:
        """The named columns that have a plain value for each of `n` rows. Others are left out."""
        if self._records:
            self._check_density(self._records, names)
        flat = {}
        for name in names:
            values = self.columns[name] if name in self.columns else self.values(name)
            if _is_flat(values, n):
                flat[name] = values
        return flat

    def _check_density(self, records: list[dict[str, Any]], names: Collection[str]) -> None:
        """Refuses records that each have a few of many keys, as their table would dwarf them."""
        if len(records) * len(names) <= _MOST_SPARSE_CELLS:
            return
        n_cells = len(records) * len(set(names).difference(self.columns))
        n_values = sum(map(len, records))
        if n_cells > max(_MOST_SPARSE_CELLS, _MOST_CELLS_PER_VALUE * n_values):
            held = f"{len(records):,} records hold only {n_values:,} values"
            detail = f"{held} for {len(names):,} columns. Use the columns that most records have."
            raise Problem("over_limit", detail)


def json_source(
    data: Mapping[str, Values] | Records, lists: Mapping[str, Values], conventions: Conventions
) -> JsonTable:
    """A request's `data` in any form, with the `lists` that came beside it, such as weights."""
    if isinstance(data, list | ParsedRecords):
        return JsonTable(lists, data, conventions)
    return JsonTable({**data, **lists}, None, conventions)


class MatrixTable:
    """A source of the columns of a matrix, and of lists with a value for each of its rows."""

    def __init__(
        self,
        matrix: Numbers,
        names: Sequence[str],
        lists: Mapping[str, Values],
        conventions: Conventions = _NO_OPTIONS,
    ) -> None:
        n = len(matrix.values)
        for name, values in lists.items():
            if name in names:
                raise Problem("duplicate_name", f"A column of X cannot be named {quoted(name)}.")
            if len(values) != n:
                detail = f"X has {counted(n, 'row')}, but {name.strip('()')} has {len(values)}."
                raise _lengths_differ(detail)
        self._matrix, self._matrix_names, self._lists = matrix, names, lists
        self.names, self._conventions = [*names, *lists], conventions

    def open(self, needed: Sequence[str], optional: Sequence[str] = ()) -> Self:
        if needed:
            _check_names(needed, self.names)
        return self

    def read(self, specs: Mapping[str, ColumnSpec]) -> Table:
        rows = self._matrix.values
        in_order = map(Numbers, rows.T, repeat(self._matrix.complete))
        columns = dict(zip(self._matrix_names, in_order, strict=True))
        return _table({**columns, **self._lists}, len(rows), specs, self._conventions)


def as_json_values(column: Column) -> Values:
    """The JSON values that would be read as the same column."""
    if isinstance(column, Categories):
        labels: list[str | bool | None] = [*column.labels, None]  # The code -1 picks the None.
        if all(label.lower() in BOOLEANS for label in column.labels):
            labels = [*(label.lower() == "true" for label in column.labels), None]
        return list(map(labels.__getitem__, column.codes.tolist()))
    if column.kind == "numeric":
        return column.values
    times = np.round(column.values * MILLISECONDS_PER_DAY).astype("datetime64[ms]")
    texts = np.datetime_as_string(times, "ms" if (column.values % 1 > 0).any() else "D")
    return [None if text == "NaT" else text.removesuffix(".000") for text in texts.tolist()]


def is_column(value: object) -> bool:
    return value.ndim == 1 if isinstance(value, np.ndarray) else isinstance(value, list)


def _is_flat(values: Values, n: int) -> bool:
    if not is_column(values) or len(values) != n:
        return False
    return isinstance(values, np.ndarray) or {list, dict}.isdisjoint(map(type, values))


def _check_names(needed: Sequence[str], names: Sequence[str]) -> None:
    present = set(names)
    for name in needed:
        if name not in present:
            raise unknown_name("column", name, names)


def _lengths_differ(detail: str) -> Problem:
    return Problem("lengths_differ", f"{detail} Give each one value for each row.")


def _table(
    columns: Mapping[str, Values | Numbers],
    n: int,
    specs: Mapping[str, ColumnSpec],
    conventions: Conventions,
) -> Table:
    """The typed table. Most hold only plain numbers and words, which leave nothing to judge."""
    stored: dict[str, Any] = {}
    needs_judging = bool(conventions.missing_values)
    for name, spec in specs.items():
        column: Any = columns[name]
        if isinstance(column, list):
            column = _stored(name, spec, column, conventions)
            needs_judging = needs_judging or isinstance(column, TextColumn)
        elif not isinstance(column, Numbers):
            column = numbers(column)
        if not needs_judging and spec.kind is not None and spec.kind != column.kind:
            needs_judging = True
        stored[name] = column
    if needs_judging:
        return read_table(Cells(stored, n, locate=row_number, conventions=conventions), specs)
    notices = sentinel_notices(sentinels_in(stored, n), conventions, may_refuse=False)
    return Table(stored, n, locate=row_number, notices=notices)


def _stored(
    name: str, spec: ColumnSpec, values: list[Any], conventions: Conventions
) -> StoredColumn:
    """A list as numbers, as categories, or as text that may yet prove to be numbers or dates."""
    has_numbers = False
    text = _encoded_if_text(values)
    if text is None:
        types = set(map(type, values))
        if list in types or dict in types:
            row = next(row for row, value in enumerate(values) if type(value) in (list, dict))
            reason = "a cell holds a number, text, a boolean or null, not a list or object."
            raise bad_cell(name, row_number(row), reason)
        if types <= _NUMBER_TYPES:
            column = numbers(np.array(values, float))
            # As floats, long ids would lose digits.
            if spec.kind != "category" or not (abs(column.values) >= LARGEST_EXACT_INTEGER).any():
                return column
        if len(values) > _MOST_TEXTS_WITHOUT_WORKER:
            require_worker()
        has_numbers = int in types or float in types
        if has_numbers:  # Unless each cell is spelt first, true is taken for 1.
            values = [None if value is None else spell(value) for value in values]
        text = encoded(values)
        text = relabelled(text, map(spell, text.labels))
    text = without_declared_labels(text, conventions.missing_values)
    if spec.kind is None and text.labels and are_words(text.labels):
        return text
    if spec.kind == "category" and ".0" not in "".join(text.labels):  # 1.0 would be respelt as 1.
        return text
    return TextColumn(text, spec, conventions, has_typed_numbers=has_numbers)


def _encoded_if_text(values: list[Any]) -> Categories | None:
    """The list as categories if it starts with text, and holds only text and nulls."""
    if not values or type(values[0]) is not str:
        return None
    if len(values) > _MOST_TEXTS_WITHOUT_WORKER:
        require_worker()
    if len(values) > _MOST_TEXTS_WITHOUT_POLARS:
        from .sheets import encoded_series  # It loads polars, which a small request does without.

        return encoded_series(values) if set(map(type, values)) <= {str, type(None)} else None
    # Checking the types of only the distinct cells saves a pass. A list or an object has no hash.
    with suppress(TypeError):
        text = encoded(values)
        if set(map(type, text.labels)) == {str}:
            return text
    return None
