"""Fits local files as if they were one table."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from ..analyses.fit import Fit, FitOptions, fit
from ..design.reading import ModelData, Specification, model_data, plan_reading
from ..errors import Problem
from ..tables.conventions import Conventions, DateOrder, Decimal
from ..tables.table import ColumnSpec, Kind
from .file_rows import Executor, FileRows, Reader, naming
from .parts import LocalFile, Part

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
) -> ModelData:
    with naming(files[0].path):
        reading = plan_reading(files[0], specification)
    parts: list[Part] = []
    for file in files:
        with naming(file.path):
            parts += file.parts(list(reading.specs))
    kinds = _first_kinds(parts, reading.specs)
    # Text is left for each part to judge, so that numbers after a few stray words are noticed.
    specs = {
        name: spec if kinds[name] == "category" else spec._replace(kind=kinds[name])
        for name, spec in reading.specs.items()
    }
    reader = Reader(specs, kinds, reading.roles, specification.drop_missing)
    return model_data(specification, reading, kinds, FileRows(parts, reader, executor))


def _first_kinds(parts: Sequence[Part], specs: Mapping[str, ColumnSpec]) -> dict[str, Kind]:
    """Each column's kind in the first part that has a value for it."""
    kinds = {name: spec.kind for name, spec in specs.items() if spec.kind is not None}
    for part in parts:
        if not (unknown := {name: spec for name, spec in specs.items() if name not in kinds}):
            break
        with naming(part.path):
            columns = part.sheet().read(unknown).columns
        kinds |= {
            name: column.kind for name, column in columns.items() if not column.missing().all()
        }
    return {name: kinds.get(name, "numeric") for name in specs}
