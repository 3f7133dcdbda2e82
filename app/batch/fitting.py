"""Fits local files as if they were one table."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from ..design.reading import Learning, Specification, plan_reading
from ..errors import Problem
from ..tables.conventions import Conventions
from .file_rows import FileRows, WrongGuess
from .judging import Executor, Inquiry, Verdict, guess, judge
from .parts import LocalFile, naming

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

    def fit_rows(verdict: Verdict, rows: FileRows) -> Fit:
        return fit(learning(specification, plan, verdict.kinds, rows))

    rows = None
    try:
        verdict = guess(files, specs)
        rows = FileRows(verdict, roles, drop_missing, executor, Inquiry(files, specs))
        return fit_rows(verdict, rows)
    except (Problem, WrongGuess):
        if rows and not rows.inquiry:  # the guess has been borne out, so the refusal stands
            raise
    verdict = judge(files, specs, executor)
    return fit_rows(verdict, FileRows(verdict, roles, drop_missing, executor))
