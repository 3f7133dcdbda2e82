"""Fits local files as if they were one table, which is read again for each pass of the engine.

The files are cut into parts. No part can decide alone how it should be read, since the cell that
shows a column's kind or decimal mark may be anywhere. So each part gives its `Findings`, a `Scan`
adds these up, and the result is a `Schema`, which reads the files as /fit would read them joined.

A scan costs passes of its own. So the fit starts on a schema guessed from the first part, and its
first pass scans the rest on the way. Only if the guess was wrong does the fit start again.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..arrays import Floats, Integers
from ..design.frame import ModelFrame, Omissions
from ..design.reading import Learning, Specification, plan_reading
from ..design.roles import Roles, complete_rows
from ..errors import Notice, Problem, printable
from ..numerics.floating import compute
from ..tables import kinds, missing
from ..tables.kinds import Doubt, Evidence, FileEvidence, Rule
from ..tables.ledger import Ledger
from ..tables.reading import Cells, Draft, bad_cell, evidence_of
from ..tables.summaries import NO_ROWS, Verdict, judge
from ..tables.table import ColumnSpec, Conventions, Kind, Numbers
from .executors import Executor
from .parts import LocalFile, Part, in_file, naming

T = TypeVar("T")
Data = TypeVar("Data")
Fit = TypeVar("Fit")

Files = Sequence[Sequence[Part]]
"""The parts of each file, in order."""
Specs = Mapping[str, ColumnSpec]
Rules = dict[str, Rule]
"""How to read each used column of one file."""

# A predictor is refused long before it has so many labels, so a scan need not gather more.
_MOST_LABELS = 100_000


def fit_files(
    paths: Sequence[Path],
    conventions: Conventions,
    specification: Specification,
    learning: Learning[Data],
    fit: Callable[[Data], Fit],
    executor: Executor,
) -> Fit:
    """The fit of the files' rows. `learning` learns the design from them, and `fit` estimates."""
    with naming(paths[0]):
        plan = plan_reading(LocalFile(paths[0], conventions), specification)
    files = [LocalFile(path, conventions).parts(list(plan.specs)) for path in paths]
    rows_of = partial(FileRows, plan.roles, specification.drop_missing, executor)

    rows = None
    try:
        schema = _guessed_schema(files, plan.specs)
        rows = rows_of(schema, Scan(files, plan.specs))
        return fit(learning(specification, plan, schema.kinds, rows))
    except (Problem, WrongGuess):
        # A refusal may come from a wrong guess, unless a pass has already borne the guess out.
        if rows is not None and rows.scan is None:
            raise
    schema = _scanned_schema(files, plan.specs, executor)
    return fit(learning(specification, plan, schema.kinds, rows_of(schema, None)))


class WrongGuess(Exception):
    """The first part did not show how to read the others."""


class Task(NamedTuple):
    """A part, and how to read it."""

    part: Part
    rules: Rules
    left_out: Integers = NO_ROWS
    """The indices of the part's summary rows."""

    def drafts(self, specs: Specs) -> Iterator[tuple[Cells, Draft]]:
        """Each batch of the part's rows, both as it is stored and as the rules read it.

        A part is a single batch, unless it is a long row group of a Parquet file.
        """
        for cells in self.part.cells(specs):
            draft = Draft(cells, specs)
            for name, rule in self.rules.items():
                draft.add(name, rule)
            yield cells, draft


class Schema(NamedTuple):
    """How to read every part of every file."""

    specs: Specs
    rules_by_file: list[Rules]
    tasks: list[Task]
    n_left_out: int
    """The number of summary rows in all the files."""

    @property
    def kinds(self) -> dict[str, Kind]:
        """Each column's kind, which is the same in every file."""
        return {name: rule.kind for name, rule in self.rules_by_file[0].items()}


class Findings(NamedTuple):
    """What a batch of rows shows of its columns' kinds, and of rows that may be summaries."""

    n: int
    conventions: Conventions
    evidence: dict[str, Evidence]
    ledger: Ledger | None


class BatchOutcome(NamedTuple):
    """What one pass gets from a batch of rows."""

    results: list[Any]
    """The step's result for each block."""
    omissions: Omissions
    extremes: dict[str, Floats]
    """Each numeric column's least and greatest values, among which are any sentinels."""
    conventions: Conventions
    findings: Findings | None
    """Only while the schema is a guess."""


class PartReader(NamedTuple):
    """Turns a part into rows and applies a step to them, in whichever process runs the task."""

    specs: Specs
    n_left_out: int
    roles: Roles
    drop_missing: bool
    is_guess: bool

    def apply(
        self, step: Callable[[ModelFrame], T], width: float, task: Task
    ) -> list[BatchOutcome]:
        outcomes = []
        left_out = task.left_out  # counted from the first row of the current batch
        with task.part.reading():
            for cells, draft in task.drafts(self.specs):
                is_in_batch = (left_out >= 0) & (left_out < cells.n)
                table = draft.table(left_out[is_in_batch], self.n_left_out)
                left_out = left_out - cells.n
                rows = complete_rows(table, self.roles, self.drop_missing)
                findings = _findings(cells, _evidence(cells), draft) if self.is_guess else None
                outcome = BatchOutcome(
                    results=list(rows.map(step, width)),
                    omissions=rows.omissions,
                    extremes={
                        name: missing.extremes(column.values)
                        for name, column in table.columns.items()
                        if isinstance(column, Numbers) and column.kind == "numeric"
                    },
                    conventions=cells.conventions,
                    findings=findings,
                )
                outcomes.append(outcome)
        return outcomes


class FileRows:
    """The rows of all the files, as the engine's `Rows`.

    Given an empty `scan`, the schema is only a guess. The first pass fills the scan, and either
    raises `WrongGuess` or sets `scan` to None.
    """

    def __init__(
        self,
        roles: Roles,
        drop_missing: bool,
        executor: Executor,
        schema: Schema,
        scan: "Scan | None",
    ) -> None:
        self._roles, self._drop_missing, self._executor = roles, drop_missing, executor
        self._schema, self.scan = schema, scan
        self.omissions = Omissions()

    def map(self, step: Callable[[ModelFrame], T], width: float) -> Iterator[T]:
        schema = self._schema
        reader = PartReader(
            specs=schema.specs,
            n_left_out=schema.n_left_out,
            roles=self._roles,
            drop_missing=self._drop_missing,
            is_guess=self.scan is not None,
        )
        job = partial(compute, partial(reader.apply, step, width))
        tally = OmissionTally(schema.specs)
        for task, outcomes in zip(schema.tasks, self._executor(job, schema.tasks), strict=True):
            if self.scan is not None:
                self.scan.add_part(outcome.findings for outcome in outcomes)
            for outcome in outcomes:
                tally.add(task.part.path, outcome)
                yield from outcome.results
        if self.scan is not None and not self.scan.bears_out(schema):
            raise WrongGuess
        self.scan = None
        self.omissions = tally.omissions()


class OmissionTally:
    """Adds up what the batches of one pass left out, and what they warned of."""

    def __init__(self, specs: Specs) -> None:
        self._n_dropped = self._n_weightless = 0
        self._incomplete_columns: set[str] = set()
        self._notices: dict[tuple[str, Path | None], Notice] = {}
        self._extremes: dict[str, Floats] = dict.fromkeys(specs, np.zeros(0))
        self._conventions = Conventions()

    def add(self, path: Path, outcome: BatchOutcome) -> None:
        self._n_dropped += outcome.omissions.n_dropped
        self._n_weightless += outcome.omissions.n_weightless
        self._incomplete_columns.update(outcome.omissions.columns)
        for name, extremes in outcome.extremes.items():
            self._extremes[name] = missing.extremes(np.append(self._extremes[name], extremes))
        self._conventions = outcome.conventions
        for notice in outcome.omissions.notices:
            # Each file gives a notice once, but one notice of totals speaks for every file.
            key = (notice.code, None if notice.code == "totals_row" else path)
            self._notices.setdefault(key, Notice(notice.code, in_file(path, notice.message)))

    def omissions(self) -> Omissions:
        found = {name: missing.find_sentinels(values) for name, values in self._extremes.items()}
        sentinel_notices = missing.sentinel_notices(found, self._conventions, may_refuse=True)
        return Omissions(
            n_dropped=self._n_dropped,
            columns=tuple(name for name in self._extremes if name in self._incomplete_columns),
            notices=(*self._notices.values(), *sentinel_notices),
            n_weightless=self._n_weightless,
        )


class Scan:
    """The sum of the findings of the parts so far, from which a schema is settled.

    It counts rows from the start of the first file, across all the files.
    """

    def __init__(self, files: Files, specs: Specs) -> None:
        self._files, self._specs = files, specs
        self._parts: list[tuple[int, Part]] = []  # each with the index of its file
        self._evidence_by_file: list[dict[str, Evidence]] = []
        for file_index, parts in enumerate(files):
            self._parts += [(file_index, part) for part in parts]
            self._evidence_by_file.append({name: Evidence({}, {}) for name in specs})
        self._conventions_by_file = [Conventions()] * len(files)
        self._file_ledger: Ledger | None = None  # of the current file
        self._ledger: Ledger | None = None  # of the finished files
        self._verdicts: list[Verdict] = []  # on each finished file alone
        self._first_rows = [0]  # of each part so far, and of the next

    def add_part(self, batches: Iterable[Findings]) -> None:
        """Takes in the findings of the next part's batches."""
        file_index, part = self._parts[len(self._first_rows) - 1]
        rows_before = self._first_rows[-1]
        for batch in batches:
            self._conventions_by_file[file_index] = batch.conventions
            for name, evidence in batch.evidence.items():
                so_far = self._evidence_by_file[file_index][name]
                if self._specs[name].kind is None and len(so_far.labels) > _MOST_LABELS:
                    evidence = evidence._replace(labels={})
                so_far.add(evidence, rows_before)
            if batch.ledger is not None:
                ledger = batch.ledger._replace(rows=batch.ledger.rows + rows_before)
                self._file_ledger = _joined(self._file_ledger, ledger)
            rows_before += batch.n
        self._first_rows.append(rows_before)
        if part is self._files[file_index][-1] and self._file_ledger is not None:
            self._verdicts.append(judge(self._file_ledger))
            self._ledger, self._file_ledger = _joined(self._ledger, self._file_ledger), None

    def left_out(self) -> Integers:
        """The summaries to leave out, which may cover one file or all. A doubt is refused."""
        if self._ledger is None:
            return NO_ROWS
        verdicts = (
            self._verdicts if len(self._files) == 1 else [*self._verdicts, judge(self._ledger)]
        )
        proven = np.unique(np.concatenate([verdict.proven for verdict in verdicts]))
        doubtful = np.concatenate([verdict.doubtful for verdict in verdicts])
        is_partial = any(verdict.is_partial for verdict in verdicts)
        verdict = Verdict(proven, np.setdiff1d(doubtful, proven), is_partial)
        if verdict.is_open(self._conventions_by_file[0].summary_rows):
            raise verdict.doubt(self._locate)
        return verdict.left_out()

    def rules_by_file(self) -> list[Rules]:
        """How to read each file. A column that could be read in two ways is refused."""
        decimal_marks = []
        for conventions, columns in zip(
            self._conventions_by_file, self._evidence_by_file, strict=True
        ):
            signs = [evidence.signs for evidence in columns.values()]
            decimal_marks.append(kinds.sure_decimal_marks(conventions, signs))
        rules_by_file: list[Rules] = [{} for _ in self._files]
        for name, spec in self._specs.items():
            evidence = (columns[name] for columns in self._evidence_by_file)
            files = list(map(FileEvidence, evidence, self._conventions_by_file, decimal_marks))
            try:
                for rules, rule in zip(rules_by_file, kinds.settle(name, spec, files), strict=True):
                    rules[name] = rule
            except Doubt as doubt:
                raise self._refusal(name, doubt) from None
        return rules_by_file

    def schema(self, rules_by_file: list[Rules]) -> Schema:
        """The schema with these rules, and with the summary rows that this scan has found."""
        left_out = self.left_out()
        # A guess has seen only the first part, so the others count as empty.
        n_unseen = len(self._parts) + 1 - len(self._first_rows)
        first_rows = self._first_rows + [self._first_rows[-1]] * n_unseen
        bounds = left_out.searchsorted(first_rows)
        tasks = []
        for index, (file_index, part) in enumerate(self._parts):
            in_part = left_out[bounds[index] : bounds[index + 1]] - first_rows[index]
            tasks.append(Task(part, rules_by_file[file_index], in_part))
        return Schema(
            specs=self._specs, rules_by_file=rules_by_file, tasks=tasks, n_left_out=len(left_out)
        )

    def bears_out(self, guess: Schema) -> bool:
        """Whether a complete scan shows that the guess read the files rightly."""
        rules_by_file = self.rules_by_file()
        return (
            rules_by_file == guess.rules_by_file
            and not self.categories_with_values(rules_by_file)
            and not len(self.left_out())
        )

    def categories_with_values(self, rules_by_file: list[Rules]) -> list[str]:
        """The columns of categories of which some parts were taken for numbers or dates.

        Those parts gave no labels, so such a column must be scanned again as categories.
        """
        names = []
        for name, rule in rules_by_file[0].items():
            if self._specs[name].kind is None and rule.kind == "category":
                signs_by_file = (columns[name].signs for columns in self._evidence_by_file)
                if any("number" in signs or "date" in signs for signs in signs_by_file):
                    names.append(name)
        return names

    def _refusal(self, name: str, doubt: Doubt) -> Problem:
        """A doubt as a refusal that names the file and the line of its cell."""
        part, location = self._find(doubt.row)
        with naming(part.path):
            raise bad_cell(name, location, doubt.reason, doubt.option)

    def _locate(self, row: int) -> str:
        part, location = self._find(row)
        return f"{location} of {printable(str(part.path))}"

    def _find(self, row: int) -> tuple[Part, str]:
        """The part that holds a row, and the row's name within its file."""
        index = int(np.searchsorted(self._first_rows, row, "right")) - 1
        _, part = self._parts[index]
        with part.reading():
            return part, next(part.cells(self._specs)).locate(row - self._first_rows[index])


def _joined(earlier: Ledger | None, later: Ledger) -> Ledger:
    return later if earlier is None else earlier.joined(later)


def _guessed_schema(files: Files, specs: Specs) -> Schema:
    """How to read the files if they are all like the first batch, but for their decimal marks."""
    scan, first_part = Scan(files, specs), files[0][0]
    with first_part.reading(), np.errstate(all="ignore"):
        cells = next(first_part.cells(specs))
        scan.add_part([_findings(cells, _evidence(cells), draft=None)])
    rules_by_file = scan.rules_by_file()
    for rules, parts in zip(rules_by_file[1:], files[1:], strict=True):
        with parts[0].reading():
            mark = parts[0].sheet().conventions.decimal_mark or "."
        for name, rule in rules.items():
            if rule.kind == "numeric":
                rules[name] = rule._replace(decimal=mark)
    return scan.schema(rules_by_file)


def _scanned_schema(files: Files, specs: Specs, executor: Executor) -> Schema:
    """How to read the files. One pass settles the rules, and a second finds the summary rows."""

    def scan_all(tasks: Sequence[Task]) -> Scan:
        scan = Scan(files, specs)
        for batches in executor(partial(_scan_part, specs), tasks):
            scan.add_part(batches)
        return scan

    tasks_without_rules = []
    for parts in files:
        tasks_without_rules += [Task(part, rules={}) for part in parts]
    scan = scan_all(tasks_without_rules)
    rules_by_file = scan.rules_by_file()
    names = scan.categories_with_values(rules_by_file)
    if names:
        as_categories = {name: specs[name]._replace(kind="category") for name in names}
        return _scanned_schema(files, {**specs, **as_categories}, executor)
    return scan_all(scan.schema(rules_by_file).tasks).schema(rules_by_file)


def _scan_part(specs: Specs, task: Task) -> list[Findings]:
    """A part's evidence of kinds or, once it has rules, its rows that may be summaries."""
    with task.part.reading(), np.errstate(all="ignore"):
        if task.rules:
            return [_findings(cells, {}, draft) for cells, draft in task.drafts(specs)]
        return [_findings(cells, _evidence(cells), draft=None) for cells in task.part.cells(specs)]


def _findings(cells: Cells, evidence: dict[str, Evidence], draft: Draft | None) -> Findings:
    ledger = None if draft is None else draft.ledger()
    return Findings(n=cells.n, conventions=cells.conventions, evidence=evidence, ledger=ledger)


def _evidence(cells: Cells) -> dict[str, Evidence]:
    return {name: evidence_of(stored) for name, stored in cells.columns.items()}
