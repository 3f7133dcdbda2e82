"""From the columns as a source stores them to a typed table.

    Cells -> evidence on each column -> a rule for it -> Draft -> summaries left out -> Table

`read_table` takes these steps for rows that are all in memory. The command line takes the same
steps a part at a time, and adds up the evidence and the ledgers in between.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..arrays import Floats, Integers, Mask
from ..errors import Notice, Problem, quoted
from ..limits import require_worker
from . import kinds, missing, summaries
from .kinds import Doubt, Evidence, Rule, Tally
from .labels import BOOLEANS, NumberLabels, as_categories, encoded, relabelled
from .ledger import SINGLE_ROWS, Ledger, ledger_of
from .marks import STATISTIC, total_labels
from .table import Categories, Column, ColumnSpec, Conventions, Locator, Numbers, Table, numbers

if TYPE_CHECKING:
    from .label_parser import LabelParser

# Every number and date has a digit that does not follow a letter, unlike "b2". The rest of the
# pattern finds the marks that are missing among numbers.
_may_be_value = re.compile(r"(?<![A-Za-z0-9])[0-9]|^[.:#…]|^Err:", re.MULTILINE).search
_NOUNS = {"numeric": "number", "date": "date"}

INFINITE_NUMBER = "the number is infinite. Correct or empty it."


class TextColumn:
    """A column of text, whose kind is yet to be judged. A label may occur twice among `cells`."""

    def __init__(
        self,
        cells: Categories,
        spec: ColumnSpec,
        conventions: Conventions,
        *,
        has_typed_numbers: bool = False,
    ) -> None:
        self.cells, self._spec, self._conventions = cells, spec, conventions
        self._has_typed_numbers = has_typed_numbers  # JSON may mix 7 with "8" in one column.

    @cached_property
    def parser(self) -> "LabelParser":
        require_worker()
        from .label_parser import LabelParser  # It loads polars, which plain JSON never needs.

        months_are_dates = self._spec.use == "value" or self._spec.kind == "date"
        return LabelParser(self.cells.labels, self._conventions, months_are_dates=months_are_dates)

    def evidence(self) -> Evidence:
        codes, labels = self.cells.codes, self.cells.labels
        if not len(labels):
            return Evidence({}, {})
        if isinstance(labels, list) and self._needs_no_parsing(labels):
            words = Tally(int(np.count_nonzero(codes >= 0)), 0, labels[0])
            return Evidence({"word": words}, dict.fromkeys(labels))
        rows_per_label = np.bincount(codes + 1, minlength=len(labels) + 1)[1:]
        signs = {}
        for sign, shows_sign in self.parser.signs():
            if shows_sign.any():
                first_code = int(shows_sign.argmax())  # Labels are in the order of first rows.
                first_row = int((codes == first_code).argmax())
                signs[sign] = Tally(int(rows_per_label @ shows_sign), first_row, labels[first_code])
        if self._has_typed_numbers:
            signs.pop("digits as text", None)
        is_category = kinds.kind_of(self._spec, signs) == "category"
        return Evidence(signs, dict.fromkeys(labels) if is_category else {})

    def _needs_no_parsing(self, labels: list[str]) -> bool:
        if self._spec.kind != "category":
            return are_words(labels)
        if self._conventions.origin == "json":
            return True
        # Categories are respelt only if all are numbers or dates, so one word is enough.
        return not (_may_be_value(labels[0]) or total_labels(labels[:1]))

    def by_row(self, by_label: Floats) -> Floats:
        """A value for each row, or NaN where it is missing, from a value for each label."""
        return np.append(by_label, np.nan)[self.cells.codes]


StoredColumn = Numbers | Categories | TextColumn | Problem
"""A column of a type that no model can use is stored as its refusal."""


class Cells(NamedTuple):
    """The used columns of a run of rows, as their source stores them."""

    columns: dict[str, StoredColumn]
    n: int
    locate: Locator
    conventions: Conventions
    marks: Integers | None = None
    """Each row's marks (`marks.py`), unless no row has any."""
    notices: tuple[Notice, ...] = ()

    def refusal(self, name: str, row: int, reason: str, option: str | None = None) -> Problem:
        return bad_cell(name, self.locate(row), reason, option)


def bad_cell(name: str, location: str, reason: str, option: str | None = None) -> Problem:
    """The refusal of a cell, with the option that would settle the matter if there is one."""
    problem = Problem("bad_cell", f"Column {quoted(name)}, {location}: {reason}")
    return problem.settled_by(option, column=name) if option else problem


def are_words(labels: Sequence[str]) -> bool:
    """Whether no label could be a number or a date. This quick test spares most words parsing."""
    return not _may_be_value("\n".join(labels))


def read_table(cells: Cells, specs: Mapping[str, ColumnSpec]) -> Table:
    """The typed table of cells that are all the rows there are."""
    evidence = {
        name: evidence_of(stored) for name, stored in cells.columns.items() if _has_text(stored)
    }
    signs = [column.signs for column in evidence.values()]
    decimal_marks = kinds.sure_decimal_marks(cells.conventions, signs)
    draft = Draft(cells, specs)
    for name, spec in specs.items():
        with draft.refusing(name):
            rule = None
            if name in evidence:
                file = kinds.FileEvidence(evidence[name], cells.conventions, decimal_marks)
                (rule,) = kinds.settle(name, spec, [file])
            draft.add(name, rule)
    # A request that tolerates any column only looks at the file, so it is warned and not refused.
    is_preview = all(spec.tolerant for spec in specs.values())
    left_out, notices = _summary_rows(draft, cells, is_preview=is_preview)
    table = draft.table(left_out, len(left_out))
    # Among other columns, a tolerant one is only passed on, so a sentinel in it does no harm.
    used = {name: table.columns[name] for name in specs if is_preview or not specs[name].tolerant}
    sentinels = missing.sentinels_in(used, table.n)
    notices += missing.sentinel_notices(sentinels, cells.conventions, may_refuse=not is_preview)
    return table._replace(notices=table.notices + notices)


def _summary_rows(
    draft: "Draft", cells: Cells, *, is_preview: bool
) -> tuple[Integers, tuple[Notice, ...]]:
    """The rows to leave out, and a preview's warning of any in doubt."""
    has_marks = cells.marks is not None and bool((cells.marks & ~STATISTIC).any())
    ledger = draft.ledger(only_first_rows=not has_marks)
    verdict = summaries.Verdict() if ledger is None else summaries.judge(ledger)
    if not verdict.is_open(cells.conventions.summary_rows):
        return verdict.left_out(), ()
    doubt = verdict.doubt(cells.locate)
    if not is_preview:
        raise doubt
    return verdict.proven, (Notice(doubt.code, doubt.detail),)


def _has_text(stored: StoredColumn) -> bool:
    if isinstance(stored, Categories):
        return not isinstance(stored.labels, NumberLabels)
    return isinstance(stored, TextColumn)


def evidence_of(stored: StoredColumn) -> Evidence:
    """A column's evidence. Even a typed one has some, since another file may hold it as text."""
    if isinstance(stored, TextColumn):
        return stored.evidence()
    if isinstance(stored, Problem):
        raise stored
    filled = stored if stored.complete else stored.take(np.flatnonzero(~stored.missing()))
    every_cell = Tally(len(filled.values if isinstance(filled, Numbers) else filled.codes), 0, "")
    if not every_cell.n_cells:
        return Evidence({}, {})
    if isinstance(filled, Numbers):
        signs = [_NOUNS[filled.kind]]
        if (filled.values[: kinds.FIRST_ROWS] % 1).any():
            signs.append("fraction")
        return Evidence(dict.fromkeys(signs, every_cell), {})
    if isinstance(filled.labels, NumberLabels):
        signs = ["number"]
    else:
        signs = ["label", "ordered"] if filled.ordered else ["label"]
    return Evidence(dict.fromkeys(signs, every_cell), dict.fromkeys(filled.labels))


class Draft:
    """A table that still has its rows of totals and other summaries.

    A stray cell, which is not of its column's kind, is refused only once those rows are known,
    since it may be the label of one.
    """

    def __init__(self, cells: Cells, specs: Mapping[str, ColumnSpec]) -> None:
        self.columns: dict[str, Column] = {}
        self._cells, self._specs = cells, specs
        # For each column with stray cells, this has their rows and a function that refuses one.
        self._strays: dict[str, tuple[Mask, Callable[[int], Problem]]] = {}
        self._unreadable: dict[str, Problem] = {}

    def add(self, name: str, rule: Rule | None) -> None:
        """Reads a column by its rule. Only a column that is stored with a type may have none."""
        stored, conventions = self._cells.columns[name], self._cells.conventions
        if isinstance(stored, Problem):
            raise stored
        if rule is None:
            assert not isinstance(stored, TextColumn)
            rule = Rule(self._specs[name].kind or stored.kind)
        if isinstance(stored, Numbers):
            values = missing.without_declared_numbers(stored, conventions)
            is_category = rule.kind == "category"
            column = as_categories(values) if is_category else self._as_kind(name, values, rule)
        elif rule.kind == "category":
            column = _respelt(stored.cells if isinstance(stored, TextColumn) else stored, rule)
        else:
            if isinstance(stored, Categories):  # The model or other files have numbers or dates.
                stored = TextColumn(stored, self._specs[name], conventions)
            column = missing.without_declared_numbers(self._parsed(name, stored, rule), conventions)
        self.columns[name] = column

    def ledger(self, *, only_first_rows: bool = False) -> Ledger | None:
        """The sums by which to judge summaries, or None if there is nothing to judge."""
        cells = self._cells
        numeric = [
            column.values
            for column in self.columns.values()
            if isinstance(column, Numbers) and column.kind == "numeric"
        ]
        if not (numeric and cells.n and cells.conventions.may_have_summaries):
            return None
        if only_first_rows:  # One more row shows that the table goes on.
            return ledger_of(numeric, None, min(cells.n, SINGLE_ROWS + 1))
        return ledger_of(numeric, cells.marks, cells.n)

    def table(self, left_out: Integers, n_left_out: int) -> Table:
        """The table without `left_out`. `n_left_out` also counts those of a file's other parts."""
        for name, (is_stray, refusal) in self._strays.items():
            is_stray[left_out] = False
            if is_stray.any():
                with self.refusing(name):
                    raise refusal(int(is_stray.argmax()))
        cells = self._cells
        table = Table(
            columns=self.columns,
            n=cells.n,
            locate=cells.locate,
            from_file=cells.conventions.origin != "json",
            notices=cells.notices,
            unreadable=self._unreadable,
        )
        return _without_summaries(table, left_out, n_left_out) if len(left_out) else table

    @contextmanager
    def refusing(self, name: str) -> Iterator[None]:
        """Turns a doubt about a column into a refusal that names its row."""
        try:
            yield
        except Doubt as doubt:
            self._refuse(name, self._cells.refusal(name, doubt.row, doubt.reason, doubt.option))
        except Problem as problem:
            self._refuse(name, problem)

    def _refuse(self, name: str, problem: Problem) -> None:
        """Raises the problem, unless the column is tolerant, in which case it is kept as text."""
        if not self._specs[name].tolerant:
            raise problem from None
        self._unreadable[name] = problem
        stored = self._cells.columns[name]
        if isinstance(stored, TextColumn):
            self.columns[name] = stored.cells
        else:
            self.columns[name] = encoded([None] * self._cells.n)

    def _as_kind(self, name: str, column: Numbers, rule: Rule) -> Numbers:
        """Refuses numbers where dates are needed, and dates where numbers are."""
        # JSON may give a date as days. In a file, they are as likely a spreadsheet's since 1900.
        is_days = rule.kind == "date" and self._cells.conventions.origin == "json"
        if rule.kind != column.kind and not is_days and not column.missing().all():
            reason = f"found a {_NOUNS[column.kind]}, but need a {_NOUNS[rule.kind]}."
            raise self._cells.refusal(name, int(column.missing().argmin()), reason)
        return column._replace(kind=rule.kind)

    def _parsed(self, name: str, text: TextColumn, rule: Rule) -> Numbers:
        """The text as numbers or dates. A stray cell is missing until `table` refuses it."""
        labels = text.cells.labels
        if rule.kind == "numeric" and all(label.lower() in BOOLEANS for label in labels):
            return numbers(text.by_row(np.array([label.lower() == "true" for label in labels])))
        parser = text.parser
        is_date = rule.kind == "date"
        values = parser.days(rule.date_order) if is_date else parser.numbers(rule.decimal)
        is_read = np.isfinite(values)
        if is_date and not is_read.any() and not np.isnan(parser.numbers(".")).any():
            return self._as_kind(name, numbers(text.by_row(parser.numbers("."))), rule)
        if not is_read.all():
            is_stray = ~(is_read | parser.is_missing_mark)
            if is_stray.any():
                refusal = partial(self._stray_refusal, name, text, rule, values)
                self._strays[name] = np.append(is_stray, False)[text.cells.codes], refusal
        return numbers(text.by_row(np.where(is_read, values, np.nan)), rule.kind)

    def _stray_refusal(
        self, name: str, text: TextColumn, rule: Rule, values: Floats, row: int
    ) -> Problem:
        code = int(text.cells.codes[row])
        if np.isinf(values[code]):
            return self._cells.refusal(name, row, INFINITE_NUMBER)
        fault = f"{quoted(text.cells.labels[code])} is not a {_NOUNS[rule.kind]}"
        with_other_mark = text.parser.numbers("," if rule.decimal == "." else ".")[code]
        if rule.kind == "numeric" and not np.isnan(with_other_mark):
            cause = "`decimal` says" if self._cells.conventions.decimal else "other cells show"
            reason = f"{fault} if the decimal mark is '{rule.decimal}', as {cause}."
            return self._cells.refusal(name, row, reason, "decimal")
        advice = "" if self._specs[name].kind else ", or write factor() around the column"
        reason = f"{fault}. Correct it, or list it in `missing_values`{advice}."
        return self._cells.refusal(name, row, reason, "missing_values")


def _respelt(column: Categories, rule: Rule) -> Categories:
    # Labels that were left in polars may repeat, and relabelling joins those too.
    if rule.respellings or rule.level_order or not isinstance(column.labels, list | NumberLabels):
        labels = (rule.respellings.get(label, label) for label in column.labels)
        return relabelled(column, labels, rule.level_order)
    return column


def _without_summaries(table: Table, left_out: Integers, n_left_out: int) -> Table:
    kept = np.delete(np.arange(table.n), left_out)
    first = table.locate(int(left_out[0]))
    message = f"Left out {n_left_out:,} rows of totals or statistics, from {first} on."
    if n_left_out == 1:
        message = f"Left out {first}, a row of totals or statistics."
    return table._replace(
        columns={name: column.take(kept) for name, column in table.columns.items()},
        n=len(kept),
        locate=lambda row: table.locate(int(kept[row])),
        notices=(*table.notices, Notice("totals_row", message)),
    )
