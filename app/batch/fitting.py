"""Fits local files as if they were one table."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from ..design.reading import Learning, Specification, plan_reading
from ..errors import Problem
from ..tables.conventions import Conventions
from .file_rows import FileRows, WrongGuess
from .parts import LocalFile, naming
from .scanning import Executor, Scan, Schema, guessed_schema, scanned_schema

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
