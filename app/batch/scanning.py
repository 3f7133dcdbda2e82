"""Decides how to read several files, as /fit would if they were joined.

No part can decide alone, since the cell that shows a column's kind or decimal mark may be anywhere.
So each part gives a small summary, a `Scan` adds these up, and the result is a `Schema`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Integers
from ..errors import Problem
from ..tables import kinds, totals
from ..tables.kinds import Doubt, Evidence, FileEvidence, Rule
from ..tables.reading import Cells, Draft, evidence_of
from ..tables.table import ColumnSpec, Conventions, Kind
from .parts import Part

Executor = Callable[[Callable[["Task"], Any], Sequence["Task"]], Iterable[Any]]
"""Runs a job on each task, and gives the results in order."""

Specs = Mapping[str, ColumnSpec]
Rules = dict[str, Rule]

_MOST_LABELS = 100_000  # of a predictor, which is refused long before it has so many


class PartSummary(NamedTuple):
    """What a run of rows shows of its columns' kinds, and of rows that may be totals."""

    n: int
    conventions: Conventions
    evidence: dict[str, Evidence]
    candidates: totals.Candidates | None = None


class Task(NamedTuple):
    """A part, and how to read it."""

    part: Part
    rules: Rules
    total_rows: Integers = np.zeros(0, np.intp)

    def drafts(self, specs: Specs) -> Iterator[tuple[Cells, Draft]]:
        for cells in self.part.cells(specs):
            draft = Draft(cells, specs)
            for name, rule in self.rules.items():
                draft.add(name, rule)
            yield cells, draft


class Schema(NamedTuple):
    """How to read every part of every file."""

    specs: Specs
    rules: list[Rules]
    """One set for each file."""
    tasks: list[Task]
    n_totals: int = 0

    @property
    def kinds(self) -> dict[str, Kind]:
        return {name: rule.kind for name, rule in self.rules[0].items()}


class Scan:
    """Takes in the summaries of each part in turn. It keeps their sum, and not the parts."""

    def __init__(self, files: Sequence[Sequence[Part]], specs: Specs) -> None:
        self._files, self._specs = files, specs
        self._parts = [(place, part) for place, parts in enumerate(files) for part in parts]
        self._evidence = [{name: Evidence({}, {}) for name in specs} for _ in files]
        self._conventions = [Conventions()] * len(files)
        self._ledger = totals.Ledger()
        self._starts = [0]  # the first row of each part so far, and of the next

    def add(self, summaries: Iterable[PartSummary]) -> None:
        file, part = self._parts[len(self._starts) - 1]
        n = self._starts[-1]
        for summary in summaries:
            self._conventions[file] = summary.conventions
            for name, evidence in summary.evidence.items():
                whole = self._evidence[file][name]
                is_full = self._specs[name].kind is None and len(whole.labels) > _MOST_LABELS
                whole.add(evidence._replace(labels={}) if is_full else evidence, n)
            if summary.candidates is not None:
                self._ledger.add(summary.candidates)
            n += summary.n
        self._starts.append(n)
        if part is self._files[file][-1]:
            self._ledger.end_file()

    def rules(self) -> list[Rules]:
        rules: list[Rules] = [{} for _ in self._files]
        shown = [
            kinds.marks_shown(conventions, [own.signs for own in columns.values()])
            for conventions, columns in zip(self._conventions, self._evidence, strict=True)
        ]
        for name, spec in self._specs.items():
            evidence = (columns[name] for columns in self._evidence)
            files = list(map(FileEvidence, evidence, self._conventions, shown))
            try:
                for own, rule in zip(rules, kinds.settle(name, spec, files), strict=True):
                    own[name] = rule
            except Doubt as doubt:
                raise self._refusal(name, doubt) from None
        return rules

    def schema(self, rules: list[Rules]) -> Schema:
        rows = self._ledger.totals()
        # A guess has seen only the first part, so the others count as empty.
        starts = self._starts + self._starts[-1:] * len(self._parts)
        by_part = np.split(rows, rows.searchsorted(starts[1 : len(self._parts)]))
        tasks = [
            Task(part, rules[file], own - start)
            for (file, part), own, start in zip(self._parts, by_part, starts, strict=False)
        ]
        return Schema(self._specs, rules, tasks, len(rows))

    def mixed_categories(self, rules: list[Rules]) -> list[str]:
        """Columns of words in which some parts were taken for numbers, and so gave no labels."""
        return [
            name
            for name, rule in rules[0].items()
            if (self._specs[name].kind, rule.kind) == (None, "category")
            and any({"number", "date"} & columns[name].signs.keys() for columns in self._evidence)
        ]

    def _refusal(self, name: str, doubt: Doubt) -> Problem:
        place = int(np.searchsorted(self._starts, doubt.row, "right")) - 1
        _, part = self._parts[place]
        with part.reading():
            cells = next(part.cells(self._specs))
            raise cells.refusal(name, doubt.row - self._starts[place], doubt.reason, doubt.option)


def summarize(cells: Cells, draft: Draft | None = None) -> PartSummary:
    evidence = {name: evidence_of(stored) for name, stored in cells.columns.items()}
    return PartSummary(cells.n, cells.conventions, evidence, draft.candidates() if draft else None)


def guessed_schema(files: Sequence[Sequence[Part]], specs: Specs) -> Schema:
    """How to read the files if they are all like the first part, which saves a pass."""
    scan = Scan(files, specs)
    scan.add(_summaries(specs, Task(files[0][0], {}), most=1))
    rules = scan.rules()
    for own, parts in zip(rules[1:], files[1:], strict=True):
        with parts[0].reading():
            mark = parts[0].sheet().conventions.mark or "."
        own |= {
            name: rule._replace(decimal=mark)
            for name, rule in own.items()
            if rule.kind == "numeric"
        }
    return scan.schema(rules)


def scanned_schema(files: Sequence[Sequence[Part]], specs: Specs, executor: Executor) -> Schema:
    """One pass settles how the cells are read, and a second finds the rows of totals."""

    def scan_all(tasks: Sequence[Task]) -> Scan:
        scan = Scan(files, specs)
        for summaries in executor(partial(_summaries, specs), tasks):
            scan.add(summaries)
        return scan

    scan = scan_all([Task(part, {}) for parts in files for part in parts])
    rules = scan.rules()
    if mixed := scan.mixed_categories(rules):
        as_labels = {name: specs[name]._replace(kind="category") for name in mixed}
        return scanned_schema(files, {**specs, **as_labels}, executor)
    return scan_all(scan.schema(rules).tasks).schema(rules)


def _summaries(specs: Specs, task: Task, most: int | None = None) -> list[PartSummary]:
    with task.part.reading(), np.errstate(all="ignore"):
        return [
            PartSummary(cells.n, cells.conventions, {}, draft.candidates())
            if task.rules
            else summarize(cells)
            for cells, draft in islice(task.drafts(specs), most)
        ]
