"""The rows of local files, read again a part at a time for each pass of the engine."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from app.batch.parts import LocalFile, Part
from app.design.sample import Omissions, Roles, Sample, complete_rows
from app.errors import Problem, printable, quoted
from app.model.arithmetic import compute
from app.model.training import Specification, Training, plan, train
from app.tables.table import Kind, Wish

T = TypeVar("T")

Executor = Callable[[Callable[[Part], Any], Sequence[Part]], Iterable[Any]]
"""Runs a job on each part, and gives the results in order."""


class _Reader(NamedTuple):
    wishes: Mapping[str, Wish]
    kinds: Mapping[str, Kind]
    roles: Roles
    drop_missing: bool

    def apply(
        self, step: Callable[[Sample], T], width: int, part: Part
    ) -> tuple[list[T], Omissions]:
        with naming(part.path):
            table = part.sheet().read(self.wishes)
            for name, column in table.columns.items():
                if column.kind != self.kinds[name] and not column.missing().all():
                    detail = f"Column {quoted(name)} was text, but not from {table.locate(0)} on."
                    raise Problem(
                        "bad_column", f"{detail} Correct it, or write factor() around it."
                    )
            rows = complete_rows(table, self.roles, self.drop_missing)
            return list(rows.map(step, width)), rows.omissions


class FileRows:
    def __init__(self, parts: Sequence[Part], reader: _Reader, executor: Executor) -> None:
        self._parts, self._reader, self._executor = parts, reader, executor
        self.omissions = Omissions()

    def map(self, step: Callable[[Sample], T], width: int) -> Iterator[T]:
        total = Omissions()
        job = partial(self._reader.apply, step, width)
        for results, omitted in self._executor(partial(compute, job), self._parts):
            columns = tuple(dict.fromkeys(total.columns + omitted.columns))
            total = Omissions(
                total.n_dropped + omitted.n_dropped, columns, total.notices + omitted.notices
            )
            yield from results
        self.omissions = total


def prepare_files(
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
    rows = FileRows(
        parts, _Reader(wishes, kinds, specification.roles, specification.drop_missing), executor
    )
    terms = reading.terms[0]
    used = {
        name: kinds[name] for name in terms.response_names + terms.predictor_names if name in kinds
    }
    return train(specification, reading, used, rows)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except Problem as problem:
        raise Problem(
            problem.code, f"{printable(str(path))}: {problem.detail}", problem.status
        ) from None
    except OSError as error:
        raise Problem(
            "unreadable_file", f"{printable(str(path))}: {error.strerror}.", 400
        ) from None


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
