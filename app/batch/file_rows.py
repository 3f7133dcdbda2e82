"""The rows of local files, read again a part at a time for each pass of the engine."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..design.frame import ModelFrame, Omissions
from ..design.roles import Roles, complete_rows
from ..errors import Notice, Problem, printable, quoted
from ..numerics.floating import compute
from ..tables.table import ColumnSpec, Kind
from .parts import Part

T = TypeVar("T")

Executor = Callable[[Callable[[Part], Any], Sequence[Part]], Iterable[Any]]
"""Runs a job on each part, and gives the results in order."""


class Reader(NamedTuple):
    """How each part becomes rows. It is sent to wherever the part is read."""

    specs: Mapping[str, ColumnSpec]
    kinds: Mapping[str, Kind]
    roles: Roles
    drop_missing: bool

    def apply(
        self, step: Callable[[ModelFrame], T], width: int, part: Part
    ) -> tuple[list[T], Omissions]:
        with naming(part.path):
            table = part.sheet().read(self.specs)
            for name, column in table.columns.items():
                if column.kind != self.kinds[name] and not (missing := column.missing()).all():
                    place = table.locate(int(missing.argmin()))
                    detail = f"Column {quoted(name)} is text in earlier rows, but not on {place}."
                    advice = "Correct it, or write factor() around the column to use categories."
                    raise Problem("bad_column", f"{detail} {advice}")
            rows = complete_rows(table, self.roles, self.drop_missing)
            results = list(rows.map(step, width))
        notices = tuple(
            Notice(notice.code, _in_file(part.path, notice.message)) for notice in table.notices
        )
        return results, rows.omissions._replace(notices=notices)


class FileRows:
    def __init__(self, parts: Sequence[Part], reader: Reader, executor: Executor) -> None:
        self._parts, self._reader, self._executor = parts, reader, executor
        self.omissions = Omissions()

    def map(self, step: Callable[[ModelFrame], T], width: int) -> Iterator[T]:
        n_dropped, n_weightless, lacking, notices = 0, 0, set[str](), list[Notice]()
        job = partial(compute, partial(self._reader.apply, step, width))
        for results, omitted in self._executor(job, self._parts):
            n_dropped += omitted.n_dropped
            n_weightless += omitted.n_weightless
            lacking.update(omitted.columns)
            notices += omitted.notices
            yield from results
        columns = tuple(name for name in self._reader.specs if name in lacking)
        self.omissions = Omissions(n_dropped, columns, tuple(notices), n_weightless)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except Problem as problem:
        detail = _in_file(path, problem.detail)
        raise Problem(problem.code, detail, problem.status, problem.fields) from None
    except OSError as error:
        raise Problem("unreadable_file", _in_file(path, f"{error.strerror}."), 400) from None


def _in_file(path: Path, message: str) -> str:
    return f"{printable(str(path))}: {message}"
