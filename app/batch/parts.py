"""Cuts a local file into parts that can each be read alone, in any process."""

from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ..arrays import count_byte
from ..errors import Problem
from ..tables.columnar import open_parquet
from ..tables.conventions import Conventions
from ..tables.delimited.dialect import SEPARATORS, as_utf8
from ..tables.delimited.quoting import end_of_rows
from ..tables.delimited.sheet import DelimitedSheet, open_delimited
from ..tables.files import File, is_delimited, is_parquet
from ..tables.table import Sheet

PART_BYTES = 2**22
PART_ROWS = 2**17

_LONGEST_ROW = 2**25
_WIDE_UNITS = {BOM_UTF16_LE: "<u2", BOM_UTF16_BE: ">u2"}


class Part(NamedTuple):
    path: Path
    sheet: Callable[[], Sheet]


class LocalFile(NamedTuple):
    path: Path
    conventions: Conventions

    def open(self, needed: Sequence[str], optional: Sequence[str] = ()) -> Sheet:
        return next(self.parts(needed, optional)).sheet()

    def parts(self, needed: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Part]:
        path, conventions = self
        if path.exists() and not path.is_file():
            raise Problem("unreadable_file", "This is a folder or a pipe. Name a file.", 400)
        with path.open("rb") as file:
            head = file.read(16)
            if conventions.sheet is None and is_parquet(head):
                sheet = open_parquet(path, conventions, needed, optional)
                for groups in _runs_of_groups(sheet.group_rows):
                    yield Part(path, partial(sheet._replace, groups=groups))
            elif conventions.sheet is None and is_delimited(head):
                yield from self._runs_of_lines(file, needed, optional)
            else:
                yield Part(path, partial(self._whole, needed, optional))

    def _whole(self, needed: Sequence[str], optional: Sequence[str]) -> Sheet:
        return File(self.path.read_bytes(), self.conventions).open(needed, optional)

    def _runs_of_lines(
        self, file: BinaryIO, needed: Sequence[str], optional: Sequence[str]
    ) -> Iterator[Part]:
        file.seek(0)
        mark = start if (start := file.read(2)) in _WIDE_UNITS else b""
        # Until the header is read, any separator may stand before a quote.
        stop, lines = _next_run(file, len(mark), mark, SEPARATORS)
        run = _Run(self.path, len(mark), stop, mark)
        sheet = open_delimited(run.content(), self.conventions, needed, optional)
        sheet = sheet._replace(content=b"")
        size = self.path.stat().st_size
        while True:
            yield Part(self.path, partial(run.sheet, sheet._replace(ends_file=run.stop >= size)))
            if run.stop >= size:
                return
            sheet = sheet._replace(
                dialect=sheet.dialect._replace(lines_above=0),
                lines_before=sheet.lines_before + lines,
            )
            stop, lines = _next_run(file, run.stop, mark, sheet.dialect.separator)
            run = run._replace(start=run.stop, stop=stop)


class _Run(NamedTuple):
    """Whole rows of a delimited file."""

    path: Path
    start: int
    stop: int
    mark: bytes
    """The byte-order mark of a file in UTF-16."""

    def content(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.start)
            return as_utf8(self.mark + file.read(self.stop - self.start))

    def sheet(self, template: DelimitedSheet) -> Sheet:
        return template._replace(content=self.content())


def _next_run(file: BinaryIO, start: int, mark: bytes, separators: str) -> tuple[int, int]:
    """Where the run of rows from `start` stops, and how many lines it has."""
    size = PART_BYTES
    while True:
        file.seek(start)
        text = file.read(size)
        if not file.read(1):
            return start + len(text), 0
        if mark:  # a byte for each unit, which keeps the quotes and line ends in their places
            text = np.frombuffer(text, _WIDE_UNITS[mark]).clip(max=255).astype(np.uint8).tobytes()
        if b"\n" not in text:
            text = text[:-1].replace(b"\r", b"\n")
        end = end_of_rows(text, separators)
        if not end and size >= _LONGEST_ROW:
            # Most likely a quote is never closed, and the reader will say where.
            end = text.rfind(b"\n") + 1
            if not end:
                raise Problem("unreadable_file", f"A line is longer than {size:,} bytes.", 400)
        if end:
            return start + end * (len(mark) or 1), count_byte(text, b"\n") - text.count(b"\n", end)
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
