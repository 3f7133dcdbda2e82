"""From the columns as a source stores them to a typed table."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Mask
from ..errors import Notice, Problem, quoted
from ..limits import require_worker
from . import kinds, missing, totals
from .kinds import Doubt, Evidence, Rule, Seen
from .labels import BOOLEANS, NumberLabels, as_categories, encoded, relabelled
from .summaries import Labelled, total_labels
from .table import Categories, Column, ColumnSpec, Conventions, Locator, Numbers, Table, numbers

if TYPE_CHECKING:
    from .values import Values

# Every number and date has a digit that does not follow a plain letter, unlike "b2".
_may_be_value = re.compile(r"(?<![A-Za-z0-9])[0-9]|^[.:#…]|^Err:", re.MULTILINE).search
_NOUNS = {"numeric": "number", "date": "date"}
_NO_ROWS = np.zeros(0, np.intp)


class Text:
    """A column of text, whose kind is yet to be judged. Its labels may repeat."""

    def __init__(
        self, cells: Categories, spec: ColumnSpec, conventions: Conventions, is_mixed: bool = False
    ) -> None:
        self.cells, self._spec, self._conventions = cells, spec, conventions
        self._is_mixed = is_mixed  # some of its cells came typed as numbers

    @cached_property
    def values(self) -> "Values":
        require_worker()
        from .values import Values  # it loads polars, which plain JSON never needs

        takes_months = self._spec.use == "value" or self._spec.kind == "date"
        return Values(self.cells.labels, self._conventions, takes_months)

    def evidence(self) -> Evidence:
        codes, labels = self.cells[:2]
        if not len(labels):
            return Evidence({}, {})
        if isinstance(labels, list) and self._is_words(labels):
            words = Seen(int((codes >= 0).sum()), 0, labels[0])
            return Evidence({"word": words}, dict.fromkeys(labels))
        counts, signs = np.bincount(codes + 1, minlength=len(labels) + 1)[1:], {}
        for sign, shown in self.values.signs():
            if shown.any() and not (self._is_mixed and sign == "typed digits"):
                # Labels stand in the order in which they were met.
                first = int(shown.argmax())
                signs[sign] = Seen(
                    int(counts @ shown), int((codes == first).argmax()), labels[first]
                )
        is_labelled = kinds.kind_of(self._spec, signs) == "category"
        return Evidence(signs, dict.fromkeys(labels) if is_labelled else {})

    def _is_words(self, labels: list[str]) -> bool:
        if self._spec.kind != "category":
            return are_words(labels)
        if self._conventions.origin == "json":
            return True
        return not (_may_be_value(labels[0]) or total_labels(labels[:1]))

    def spread(self, values: Floats) -> Floats:
        """A value for each row, from one for each label."""
        return np.append(values, np.nan)[self.cells.codes]


Stored = Numbers | Categories | Text | Problem
"""A column of a type that no model can use is stored as its refusal."""


class Cells(NamedTuple):
    """The used columns of a run of rows, and the rows that are labelled like totals."""

    columns: dict[str, Stored]
    n: int
    locate: Locator
    conventions: Conventions
    labelled: Labelled | None = None
    notices: tuple[Notice, ...] = ()

    def refusal(self, name: str, row: int, reason: str, option: str | None = None) -> Problem:
        return bad_cell(name, self.locate(row), reason, option)


def bad_cell(name: str, place: str, reason: str, option: str | None = None) -> Problem:
    """`option` is the one that would settle the matter."""
    problem = Problem("bad_cell", f"Column {quoted(name)}, {place}: {reason}")
    return problem.settled_by(option, column=name) if option else problem


def are_words(labels: Sequence[str]) -> bool:
    """A quick test that spares most columns of words the search for numbers and dates."""
    return not _may_be_value("\n".join(labels))


def read_whole(cells: Cells, specs: Mapping[str, ColumnSpec]) -> Table:
    """For cells that are all the rows there are."""
    evidence = {
        name: evidence_of(stored)
        for name, stored in cells.columns.items()
        if isinstance(stored, Text)
        or (isinstance(stored, Categories) and not isinstance(stored.labels, NumberLabels))
    }
    shown = kinds.marks_shown(cells.conventions, [own.signs for own in evidence.values()])
    draft = Draft(cells, specs)
    for name, spec in specs.items():
        with draft.refusing(name):
            rule = None
            if name in evidence:
                file = kinds.FileEvidence(evidence[name], cells.conventions, shown)
                (rule,) = kinds.settle(name, spec, [file])
            draft.add(name, rule)
    rows = _NO_ROWS
    if cells.labelled:
        ledger = totals.Ledger()
        ledger.add(draft.candidates())
        ledger.end_file()
        rows = ledger.totals()
    table = draft.table(rows, len(rows))
    return table._replace(notices=table.notices + missing.code_notices(table.columns, table.n))


def evidence_of(stored: Stored) -> Evidence:
    """A typed column gives evidence too, since another file may hold the same column as text."""
    if isinstance(stored, Text):
        return stored.evidence()
    if isinstance(stored, Problem):
        raise stored
    filled = stored if stored.complete else stored.take(np.flatnonzero(~stored.missing()))
    if not (count := len(filled[0])):
        return Evidence({}, {})
    seen = Seen(count, 0, "")
    if isinstance(filled, Numbers):
        signs = {_NOUNS[filled.kind]: seen}
        has_fractions = (filled.values[: kinds.FIRST_ROWS] % 1).any()
        return Evidence(signs | {"fraction": seen} if has_fractions else signs, {})
    if isinstance(filled.labels, NumberLabels):
        return Evidence({"number": seen}, dict.fromkeys(filled.labels))
    signs = {"label": seen, "ordered": seen} if filled.ordered else {"label": seen}
    return Evidence(signs, dict.fromkeys(filled.labels))


class Draft:
    """A table that still has its rows of totals.

    A cell that is not of its column's kind is refused only once those rows are known, since it
    may be the label of one.
    """

    def __init__(self, cells: Cells, specs: Mapping[str, ColumnSpec]) -> None:
        self.columns: dict[str, Column] = {}
        self._cells, self._specs = cells, specs
        self._strays: dict[str, tuple[Mask, Callable[[int], Problem]]] = {}
        self._refusals: dict[str, Problem] = {}

    def add(self, name: str, rule: Rule | None) -> None:
        stored, conventions = self._cells.columns[name], self._cells.conventions
        if isinstance(stored, Problem):
            raise stored
        rule = rule or Rule(self._specs[name].kind or stored.kind)  # type: ignore[union-attr]
        if isinstance(stored, Categories) and rule.kind != "category":  # as other files have it
            stored = Text(stored, self._specs[name], conventions)
        if isinstance(stored, Numbers):
            column = self._as_kind(name, missing.without(stored, conventions), rule)
        elif isinstance(stored, Text) and rule.kind != "category":
            column = missing.without(self._values(name, stored, rule), conventions)
        else:
            column = _renamed(stored.cells if isinstance(stored, Text) else stored, rule)
        self.columns[name] = column

    def candidates(self) -> totals.Candidates:
        used = [
            column.values
            for column in self.columns.values()
            if isinstance(column, Numbers) and column.kind == "numeric"
        ]
        return totals.candidates(self._cells.labelled, used, self._cells.n)

    def table(self, total_rows: Integers, n_totals: int) -> Table:
        """`n_totals` also counts the rows of totals in the other parts."""
        _, n, locate, conventions, labelled, notices = self._cells
        for name, (is_stray, refusal) in self._strays.items():
            is_stray[total_rows] = False
            if is_stray.any():
                with self.refusing(name):
                    raise refusal(int(is_stray.argmax()))
        is_file = conventions.origin != "json"
        table = Table(self.columns, n, locate, is_file, notices, self._refusals)
        if labelled:
            table = table._replace(notices=notices + _doubtful_totals(table, labelled, total_rows))
        return _without_totals(table, total_rows, n_totals) if len(total_rows) else table

    @contextmanager
    def refusing(self, name: str) -> Iterator[None]:
        """Turns a doubt into a refusal that names its row. A tolerant column is kept as text."""
        try:
            try:
                yield
            except Doubt as doubt:
                raise self._cells.refusal(name, doubt.row, doubt.reason, doubt.option) from None
        except Problem as problem:
            if not self._specs[name].tolerant:
                raise
            self._refusals[name] = problem
            stored = self._cells.columns[name]
            is_text = isinstance(stored, Text)
            self.columns[name] = stored.cells if is_text else encoded([None] * self._cells.n)  # type: ignore[union-attr]

    def _as_kind(self, name: str, column: Numbers, rule: Rule) -> Column:
        if rule.kind == "category":
            return as_categories(column)
        # JSON may give a date as days. In a file, they are as likely a spreadsheet's since 1900.
        is_days = rule.kind == "date" and self._cells.conventions.origin == "json"
        if rule.kind != column.kind and not is_days and not column.missing().all():
            reason = f"found a {_NOUNS[column.kind]}, but need a {_NOUNS[rule.kind]}."
            raise self._cells.refusal(name, int(column.missing().argmin()), reason)
        return column._replace(kind=rule.kind)

    def _values(self, name: str, text: Text, rule: Rule) -> Numbers:
        codes, labels = text.cells[:2]
        if rule.kind == "numeric" and all(label.lower() in BOOLEANS for label in labels):
            return numbers(text.spread(np.array([label.lower() == "true" for label in labels])))
        values = text.values
        found = (
            values.days(rule.date_order) if rule.kind == "date" else values.numbers(rule.decimal)
        )
        is_read = np.isfinite(found)
        if rule.kind == "date" and not is_read.any() and not np.isnan(values.numbers(".")).any():
            column = self._as_kind(name, numbers(text.spread(values.numbers("."))), rule)
            assert isinstance(column, Numbers)
            return column

        def reason(row: int) -> tuple[str, str | None]:
            """Why the cell is refused, and the option that would settle it."""
            if np.isinf(found[code := int(codes[row])]):
                return "the number is infinite. Correct or empty it.", None
            start = f"{quoted(labels[code])} is not a {_NOUNS[rule.kind]}"
            other = values.numbers("," if rule.decimal == "." else ".")[code]
            if rule.kind == "numeric" and not np.isnan(other):
                cause = "`decimal` says" if self._cells.conventions.decimal else "other cells show"
                return f"{start} if the decimal mark is '{rule.decimal}', as {cause}.", "decimal"
            advice = "" if self._specs[name].kind else ", or write factor() around the column"
            return f"{start}. Correct it, or list it in `missing_values`{advice}.", "missing_values"

        if not is_read.all() and (is_stray := ~(is_read | values.gaps)).any():
            rows = np.append(is_stray, False)[codes]
            self._strays[name] = rows, lambda row: self._cells.refusal(name, row, *reason(row))
        return numbers(text.spread(np.where(is_read, found, np.nan)), rule.kind)


def _renamed(column: Categories, rule: Rule) -> Categories:
    if rule.renamed or rule.order or not isinstance(column.labels, list | NumberLabels):
        labels = (rule.renamed.get(label, label) for label in column.labels)
        return relabelled(column, labels, rule.order)
    return column


def _doubtful_totals(table: Table, labelled: Labelled, total_rows: Integers) -> tuple[Notice, ...]:
    """Warns of a row that is named as a sum, but stays since its numbers do not bear that out."""
    rows = np.setdiff1d(labelled.likely_summaries(table.n), total_rows)
    numeric = (column for column in table.columns.values() if column.kind == "numeric")
    rows = rows[np.any([rows < 0, *(~column.take(rows).missing() for column in numeric)], axis=0)]
    if not len(rows):
        return ()
    message = (
        f"The label on {table.locate(int(rows[0]))} says total or the like, but the row does not "
        "add up in every used column, so it is used as data. If it summarises other rows, remove "
        "it and any subtotals."
    )
    return (Notice("possible_totals_row", message),)


def _without_totals(table: Table, rows: Integers, count: int) -> Table:
    kept, place = np.delete(np.arange(table.n), rows), table.locate(int(rows[0]))
    what = (
        f"{place}, a row of totals" if count == 1 else f"{count:,} rows of totals, from {place} on"
    )
    return table._replace(
        columns={name: column.take(kept) for name, column in table.columns.items()},
        n=len(kept),
        locate=lambda row: table.locate(int(kept[row])),
        notices=(*table.notices, Notice("totals_row", f"Left out {what}.")),
    )
