"""Fits local files as if they were one table."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from app.batch.file_rows import Executor, FileRows, Reader, naming
from app.batch.parts import LocalFile, Part
from app.errors import Problem
from app.model.fitting import Fit, FitOptions, fit
from app.model.training import Specification, Training, plan, train
from app.tables.conventions import Conventions, DateOrder, Decimal
from app.tables.table import Kind, Wish

_SETTLEMENTS: dict[str, list[dict[str, Any]]] = {
    "/decimal": [{"decimal": mark} for mark in get_args(Decimal)],
    "/date_order": [{"date_order": order} for order in get_args(DateOrder)],
}


def fit_files(
    paths: Sequence[Path],
    conventions: Conventions,
    specification: Specification,
    options: FitOptions,
    executor: Executor,
) -> Fit:
    """What one part leaves in doubt, such as 01/02/2024, the others may settle."""
    try:
        files = [LocalFile(path, conventions) for path in paths]
        return fit(_prepare(files, specification, executor), options)
    except Problem as problem:
        fits = []
        for pointer, _ in problem.fields:
            for choice in _SETTLEMENTS.get(pointer, ()):
                with suppress(Problem):
                    settled = conventions._replace(**choice)
                    fits.append(fit_files(paths, settled, specification, options, executor))
        if len(fits) != 1:
            raise
        return fits[0]


def _prepare(
    files: Sequence[LocalFile], specification: Specification, executor: Executor
) -> Training:
    with naming(files[0].path):
        reading = plan(files[0], specification)
    parts: list[Part] = []
    for file in files:
        with naming(file.path):
            parts += file.parts(list(reading.wishes))
    kinds = _first_kinds(parts, reading.wishes)
    # Text is left for each part to judge, so that numbers after a few stray words are noticed.
    wishes = {
        name: wish if kinds[name] == "category" else wish._replace(kind=kinds[name])
        for name, wish in reading.wishes.items()
    }
    reader = Reader(wishes, kinds, specification.roles, specification.drop_missing)
    used = {name: kinds[name] for name in reading.terms[0].column_names if name in kinds}
    return train(specification, reading, used, FileRows(parts, reader, executor))


def _first_kinds(parts: Sequence[Part], wishes: Mapping[str, Wish]) -> dict[str, Kind]:
    """Each column's kind in the first part that has a value for it."""
    kinds = {name: wish.kind for name, wish in wishes.items() if wish.kind is not None}
    for part in parts:
        if not (unknown := {name: wish for name, wish in wishes.items() if name not in kinds}):
            break
        with naming(part.path):
            columns = part.sheet().read(unknown).columns
        kinds |= {
            name: column.kind for name, column in columns.items() if not column.missing().all()
        }
    return {name: kinds.get(name, "numeric") for name in wishes}
