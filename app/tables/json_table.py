"""A table that came in JSON, as columns or as records."""

from collections.abc import Container, Mapping, Sequence
from itertools import chain
from typing import Any, Self

import numpy as np

from app.arrays import Floats
from app.budget import claim
from app.errors import Problem, quoted, unknown_name
from app.tables.kinds import Cells, from_numbers, from_text
from app.tables.labels import encoded, spell
from app.tables.table import Column, Numbers, Table, Wish, numbers, row_number

Values = Floats | list[Any]

Records = list[dict[str, Any]]

_NULL = type(None)


class JsonTable:
    """An array has no missing value, unless `gaps` names it."""

    def __init__(
        self,
        columns: Mapping[str, Values],
        records: Records | None = None,
        gaps: Container[str] = (),
    ) -> None:
        self.columns, self._records, self._gaps = columns, records or [], gaps
        self._is_records = records is not None
        self.names = (
            [*dict.fromkeys(chain.from_iterable(records)), *columns] if records else [*columns]
        )

    def open(self, needed: Sequence[str], optional: Sequence[str] = ()) -> Self:
        known = set(self.names)
        # A key that no record has is a missing value, unless some other key may be its misspelling.
        if self._is_records and known <= {*needed, *optional}:
            return self
        for name in needed:
            if name not in known:
                raise unknown_name("column", name, self.names)
        return self

    def read(self, wishes: Mapping[str, Wish]) -> Table:
        if not self.names and not self._is_records:
            raise Problem("no_rows", "The data is empty.")
        first = next(iter(wishes or self.names), "")
        n = len(self._records) if self._is_records else len(self.values(first))
        columns = {}
        for name, wish in wishes.items():
            if len(values := self.values(name)) != n:
                detail = f"{quoted(name)} has {len(values)} values, but {quoted(first)} has {n}."
                raise Problem("lengths_differ", f"{detail} Give each one value for each row.")
            columns[name] = _column(name, wish, values, name not in self._gaps)
        return Table(columns, n, row_number)

    def values(self, name: str) -> Values:
        if name in self.columns:
            values = self.columns[name]
            if not (
                values.ndim == 1 if isinstance(values, np.ndarray) else isinstance(values, list)
            ):
                raise Problem("bad_column", f"Column {quoted(name)} must be a flat list of values.")
            return values
        claim(memory=16 * len(self._records), work=500 * len(self._records))
        return [record.get(name) for record in self._records]


def _column(name: str, wish: Wish, values: Values, complete: bool) -> Column:
    if isinstance(values, np.ndarray) and wish.kind in (None, "numeric"):
        return Numbers(values, complete)
    cells = Cells(name, wish, row_number)
    if isinstance(values, np.ndarray):
        return from_numbers(cells, Numbers(values, complete))
    types = set(map(type, values))
    if nested := types & {list, dict}:
        row = next(row for row, value in enumerate(values) if type(value) in nested)
        raise cells.refusal(
            row, "a cell holds a number, text, a boolean or null, not a list or object."
        )
    if types <= {float, int, _NULL} and wish.kind != "category":
        return from_numbers(cells, numbers(np.array(values, float)))
    if not types <= {str, _NULL}:
        values = [None if value is None else spell(value) for value in values]
    return from_text(cells, encoded(values))
