"""Cuts a local file into parts that can each be read alone, in any process."""

from codecs import BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_BE, BOM_UTF32_LE
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ..errors import Problem, printable
from ..parallel import count_byte
from ..tables.delimited import DelimitedSheet, open_delimited
from ..tables.dialect import SEPARATORS, as_utf8, codec_name, end_of_rows
from ..tables.files import File, is_delimited, is_parquet
from ..tables.frames import FileSheet
from ..tables.reading import Cells
from ..tables.table import ColumnSpec, Conventions

PART_BYTES = 2**22
PART_ROWS = 2**17

_LONGEST_ROW = 2**25
# The encodings whose line feed is wider than a byte: their byte-order mark, and their unit.
_WIDE = {
    "utf-32-le": (BOM_UTF32_LE, "<u4"),
    "utf-32-be": (BOM_UTF32_BE, ">u4"),
    "utf-16-le": (BOM_UTF16_LE, "<u2"),
    "utf-16-be": (BOM_UTF16_BE, ">u2"),
}


class Part(NamedTuple):
    path: Path
    version: tuple[int, int]
    """The file's size and time of change when it was cut."""
    sheet: Callable[[], FileSheet]

    def cells(self, specs: Mapping[str, ColumnSpec]) -> Iterator[Cells]:
        return self.sheet().cells(specs)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Names the file in a refusal. A change to it outweighs whatever that has caused."""
        with naming(self.path):
            try:
                yield
            except Exception:
                self._check_version()
                raise
            self._check_version()

    def _check_version(self) -> None:
        if _version(self.path) != self.version:
            detail = "The file changed while it was being read. Fit it when it is complete."
            raise Problem("file_changed", detail)


class LocalFile(NamedTuple):
    path: Path
    conventions: Conventions

    def open(self, needed: Sequence[str], optional: Sequence[str] = ()) -> FileSheet:
        return next(self._sheets(needed, optional))()

    def parts(self, needed: Sequence[str]) -> list[Part]:
        with naming(self.path):
            version = _version(self.path)
            return [Part(self.path, version, sheet) for sheet in self._sheets(needed, ())]

    def _sheets(
        self, needed: Sequence[str], optional: Sequence[str]
    ) -> Iterator[Callable[[], FileSheet]]:
        path, conventions = self
        if path.exists() and not path.is_file():
            raise Problem("unreadable_file", "This is a folder or a pipe. Name a file.", 400)
        with path.open("rb") as file:
            start = file.read(32)
            if conventions.sheet is None and is_parquet(start):
                from ..tables.columnar import open_parquet

                sheet = open_parquet(path, conventions, needed, optional)
                for groups in _runs_of_groups(sheet.group_rows):
                    yield partial(replace, sheet, groups=groups, batch_rows=PART_ROWS)
            elif conventions.sheet is None and is_delimited(start):
                yield from self._runs_of_lines(file, start, needed, optional)
            else:
                yield partial(self._whole, needed, optional)

    def _whole(self, needed: Sequence[str], optional: Sequence[str]) -> FileSheet:
        return File(self.path.read_bytes(), self.conventions).open(needed, optional)

    def _runs_of_lines(
        self, file: BinaryIO, start: bytes, needed: Sequence[str], optional: Sequence[str]
    ) -> Iterator[Callable[[], FileSheet]]:
        encoding = self.conventions.encoding and codec_name(self.conventions.encoding)
        if encoding in (None, "utf-16", "utf-32"):
            marked = (name for name, (mark, _) in _WIDE.items() if start.startswith(mark))
            encoding = next(marked, encoding and f"{encoding}-le")
        unit = _WIDE[encoding][1] if encoding in _WIDE else "u1"
        # Until the header is read, any separator may stand before a quote.
        stop, lines = _next_run(file, 0, PART_BYTES, unit, SEPARATORS)
        run = _Run(self.path, 0, stop, encoding)
        conventions = self.conventions._replace(encoding="utf-8")
        sheet = replace(open_delimited(run.content(), conventions, needed, optional), content=b"")
        size = self.path.stat().st_size
        while True:
            yield partial(run.sheet, replace(sheet, ends_file=run.stop >= size))
            if run.stop >= size:
                return
            dialect = sheet.dialect._replace(lines_above=0)
            sheet = replace(sheet, dialect=dialect, lines_before=sheet.lines_before + lines)
            separators = " " if dialect.aligning_spaces else dialect.separator
            stop, lines = _next_run(file, run.stop, PART_BYTES, unit, separators)
            if stop == run.stop:  # it was cut short just now, which its parts will notice
                return
            run = run._replace(start=run.stop, stop=stop)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except Problem as problem:
        detail = in_file(path, problem.detail)
        raise Problem(problem.code, detail, problem.status, problem.fields) from None
    except OSError as error:
        raise Problem("unreadable_file", in_file(path, f"{error.strerror}."), 400) from None


def in_file(path: Path, message: str) -> str:
    return f"{printable(str(path))}: {message}"


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


class _Run(NamedTuple):
    """Whole rows of a delimited file."""

    path: Path
    start: int
    stop: int
    encoding: str | None

    def content(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.start)
            return as_utf8(file.read(self.stop - self.start), self.encoding)

    def sheet(self, template: DelimitedSheet) -> FileSheet:
        return replace(template, content=self.content())


def _next_run(file: BinaryIO, start: int, size: int, unit: str, separators: str) -> tuple[int, int]:
    """Where the run of rows from `start` stops, and how many lines it has."""
    width = np.dtype(unit).itemsize
    while True:
        file.seek(start)
        text = file.read(size)
        # Notes under the table must all be in its last part, so that part is never short.
        if len(rest := file.read(size // 4)) < size // 4:
            return start + len(text) + len(rest), 0
        if width > 1:  # a byte for each unit, which keeps the quotes and line ends in their places
            text = np.frombuffer(text, unit).clip(max=255).astype(np.uint8).tobytes()
        if b"\n" not in text:
            text = text[:-1].replace(b"\r", b"\n")
        end = end_of_rows(text, separators)
        if not end and size >= _LONGEST_ROW:
            # Most likely a quote is never closed, and the reader will say where.
            end = text.rfind(b"\n") + 1
            if not end:
                raise Problem("unreadable_file", f"A line is longer than {size:,} bytes.", 400)
        if end:
            return start + end * width, count_byte(text, b"\n") - text.count(b"\n", end)
        size *= 2


def _runs_of_groups(counts: Sequence[int]) -> Iterator[range]:
    """Small row groups are joined."""
    start = rows = 0
    for stop, count in enumerate(counts):
        if rows and rows + count > PART_ROWS:
            yield range(start, stop)
            start, rows = stop, 0
        rows += count
    yield range(start, len(counts))
