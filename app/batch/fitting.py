"""Fits local files as if they were one table, which is read again for each pass of the engine."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from ..design.frame import ModelFrame, Omissions
from ..design.reading import Learning, Specification, plan_reading
from ..design.roles import Roles, complete_rows
from ..errors import Notice, Problem
from ..numerics.floating import compute
from ..tables import missing
from ..tables.missing import Extremes
from ..tables.table import Conventions
from .parts import LocalFile, in_file, naming
from .scanning import (
    Executor,
    PartSummary,
    Scan,
    Schema,
    Specs,
    Task,
    guessed_schema,
    scanned_schema,
    summarize,
)

T = TypeVar("T")
Data = TypeVar("Data")
Fit = TypeVar("Fit")


def fit_files(
    paths: Sequence[Path],
    conventions: Conventions,
    specification: Specification,
    learning: Learning[Data],
    fit: Callable[[Data], Fit],
    executor: Executor,
) -> Fit:
    """The fit starts on a guess at how to read the files, and starts again if that was wrong."""
    with naming(paths[0]):
        plan = plan_reading(LocalFile(paths[0], conventions), specification)
    specs, roles, drop_missing = plan.specs, plan.roles, specification.drop_missing
    files = [LocalFile(path, conventions).parts(list(specs)) for path in paths]

    def fit_rows(schema: Schema, rows: FileRows) -> Fit:
        return fit(learning(specification, plan, schema.kinds, rows))

    rows = None
    try:
        schema = guessed_schema(files, specs)
        rows = FileRows(schema, roles, drop_missing, executor, Scan(files, specs))
        return fit_rows(schema, rows)
    except (Problem, WrongGuess):
        if rows and not rows.scan:  # the guess has been borne out, so the refusal stands
            raise
    schema = scanned_schema(files, specs, executor)
    return fit_rows(schema, FileRows(schema, roles, drop_missing, executor))


class WrongGuess(Exception):
    """The first part did not show how to read the others."""


class Reader(NamedTuple):
    """How each part becomes rows. It is sent to wherever the part is read."""

    specs: Specs
    n_totals: int
    roles: Roles
    drop_missing: bool
    reports: bool
    """Whether to say what each part shows, so that a guess can be checked."""

    def apply(
        self, step: Callable[[ModelFrame], T], width: float, task: Task
    ) -> list[tuple[list[T], Omissions, dict[str, Extremes], PartSummary | None]]:
        outcomes, totals = [], task.total_rows
        with task.part.reading():
            for cells, draft in task.drafts(self.specs):
                table = draft.table(totals[(totals >= 0) & (totals < cells.n)], self.n_totals)
                totals = totals - cells.n
                rows = complete_rows(table, self.roles, self.drop_missing)
                found = summarize(cells, draft) if self.reports else None
                results = list(rows.map(step, width))
                outcomes.append((results, rows.omissions, missing.extremes(table.columns), found))
        return outcomes


class FileRows:
    """With a `scan`, the schema is only a guess. The first pass fills the scan and checks it."""

    def __init__(
        self,
        schema: Schema,
        roles: Roles,
        drop_missing: bool,
        executor: Executor,
        scan: Scan | None = None,
    ) -> None:
        self._schema, self._executor, self.scan = schema, executor, scan
        self._reader = Reader(schema.specs, schema.n_totals, roles, drop_missing, False)
        self.omissions = Omissions()

    def map(self, step: Callable[[ModelFrame], T], width: float) -> Iterator[T]:
        n_dropped, n_weightless, lacking, notices = 0, 0, set[str](), dict[object, Notice]()
        extremes = dict.fromkeys(self._schema.specs, Extremes())
        reader, tasks = self._reader._replace(reports=bool(self.scan)), self._schema.tasks
        job = partial(compute, partial(reader.apply, step, width))
        for task, outcomes in zip(tasks, self._executor(job, tasks), strict=True):
            if self.scan:
                self.scan.add(found for *_, found in outcomes)
            for results, omitted, own, _ in outcomes:
                n_dropped += omitted.n_dropped
                n_weightless += omitted.n_weightless
                lacking.update(omitted.columns)
                extremes |= {name: extremes[name].joined(more) for name, more in own.items()}
                for notice in omitted.notices:
                    # One notice of totals speaks for every file.
                    key = notice.code, notice.code.endswith("totals_row") or task.part.path
                    notices.setdefault(
                        key, Notice(notice.code, in_file(task.part.path, notice.message))
                    )
                yield from results
        self._check_guess()
        columns = tuple(name for name in reader.specs if name in lacking)
        self.omissions = Omissions(
            n_dropped, columns, (*notices.values(), *missing.notices(extremes)), n_weightless
        )

    def _check_guess(self) -> None:
        if scan := self.scan:
            rules = scan.rules()
            is_right = rules == self._schema.rules and not scan.mixed_categories(rules)
            if not is_right or scan.schema(rules).n_totals:
                raise WrongGuess
            self.scan = None
