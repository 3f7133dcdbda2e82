"""Cuts a local file into parts that can each be read alone, in any process.

A part of a delimited file is a span of bytes that holds whole rows. A part of a Parquet file is a
range of row groups. A file of any other format is a single part.
"""

from codecs import BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_BE, BOM_UTF32_LE
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ..errors import Problem, printable
from ..parallel import count_byte
from ..tables.delimited import DelimitedSheet, open_delimited
from ..tables.dialect import SEPARATORS, as_utf8, codec_name, end_of_rows
from ..tables.files import File, is_delimited, is_parquet
from ..tables.reading import Cells
from ..tables.sheets import FileSheet
from ..tables.table import ColumnSpec, Conventions

# Parts of this size outweigh the cost of opening them, and still keep memory low.
PART_BYTES = 2**22
PART_ROWS = 2**17

_LONGEST_ROW_BYTES = 2**25
_MAGIC_BYTES = 32  # enough of a file's start to tell its format
_BYTE = np.dtype("u1")

SheetOpener = Callable[[], FileSheet]
"""Opens one part as a sheet. It holds no cells, so it is cheap to send to another process."""


class WideEncoding(NamedTuple):
    """An encoding in which even a line feed takes several bytes."""

    byte_order_mark: bytes
    code_unit: np.dtype[Any]


# UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
_WIDE_ENCODINGS = {
    "utf-32-le": WideEncoding(BOM_UTF32_LE, np.dtype("<u4")),
    "utf-32-be": WideEncoding(BOM_UTF32_BE, np.dtype(">u4")),
    "utf-16-le": WideEncoding(BOM_UTF16_LE, np.dtype("<u2")),
    "utf-16-be": WideEncoding(BOM_UTF16_BE, np.dtype(">u2")),
}


class Part(NamedTuple):
    """Some consecutive rows of a file."""

    path: Path
    version: tuple[int, int]
    """The file's size and time of change when it was cut."""
    sheet: SheetOpener

    def cells(self, specs: Mapping[str, ColumnSpec]) -> Iterator[Cells]:
        return self.sheet().cells(specs)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Names the file in any refusal, and refuses a file that has changed since it was cut."""
        with naming(self.path):
            try:
                yield
            except Exception:
                self._check_version()  # a change is the likelier cause of any other error
                raise
            self._check_version()

    def _check_version(self) -> None:
        if _version(self.path) != self.version:
            detail = "The file changed while it was being read. Fit it when it is complete."
            raise Problem("file_changed", detail)


class LocalFile(NamedTuple):
    """A file on disk. As a source it opens only its first part, which has the columns' names."""

    path: Path
    conventions: Conventions

    def open(self, needed: Sequence[str], optional: Sequence[str] = ()) -> FileSheet:
        open_first_part = next(self._openers(needed, optional))
        return open_first_part()

    def parts(self, needed: Sequence[str]) -> list[Part]:
        with naming(self.path):
            version = _version(self.path)
            return [Part(self.path, version, opener) for opener in self._openers(needed, ())]

    def _openers(self, needed: Sequence[str], optional: Sequence[str]) -> Iterator[SheetOpener]:
        if self.path.exists() and not self.path.is_file():
            raise Problem("unreadable_file", "This is a folder or a pipe. Name a file.", 400)
        # Only a workbook takes `sheet`, and the reader of whole files refuses it for any other.
        may_cut = self.conventions.sheet is None
        with self.path.open("rb") as file:
            magic = file.read(_MAGIC_BYTES)
            if may_cut and is_parquet(magic):
                from ..tables.columnar import open_parquet  # loads pyarrow

                sheet = open_parquet(self.path, self.conventions, needed, optional)
                for groups in _group_ranges(sheet.group_rows):
                    yield partial(replace, sheet, groups=groups, batch_rows=PART_ROWS)
            elif may_cut and is_delimited(magic):
                encoding = _encoding(self.conventions.encoding, magic)
                yield from self._delimited_openers(file, encoding, needed, optional)
            else:
                yield partial(self._open_whole, needed, optional)

    def _open_whole(self, needed: Sequence[str], optional: Sequence[str]) -> FileSheet:
        return File(self.path.read_bytes(), self.conventions).open(needed, optional)

    def _delimited_openers(
        self, file: BinaryIO, encoding: str | None, needed: Sequence[str], optional: Sequence[str]
    ) -> Iterator[SheetOpener]:
        """The first part shows the header and dialect, which a `template` carries to the others."""
        code_unit = _WIDE_ENCODINGS[encoding].code_unit if encoding in _WIDE_ENCODINGS else _BYTE
        # Until the header is read, any separator may stand before a quote.
        stop, n_lines = _end_of_part(file, 0, code_unit, SEPARATORS)
        span = _ByteSpan(self.path, start=0, stop=stop, encoding=encoding)
        conventions = self.conventions._replace(encoding="utf-8")  # which a span converts to
        first_sheet = open_delimited(span.content(), conventions, needed, optional)
        template = replace(first_sheet, content=b"")
        dialect = template.dialect._replace(lines_above=0)  # later parts have no header
        separators = " " if dialect.aligning_spaces else dialect.separator
        size = self.path.stat().st_size
        while True:
            yield partial(span.sheet, replace(template, ends_file=span.stop >= size))
            if span.stop >= size:
                return
            lines_before = template.lines_before + n_lines
            template = replace(template, dialect=dialect, lines_before=lines_before)
            stop, n_lines = _end_of_part(file, span.stop, code_unit, separators)
            if stop == span.stop:  # the file was cut short just now, which its parts will notice
                return
            span = span._replace(start=span.stop, stop=stop)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Puts the file's name before any refusal, and turns the system's errors into refusals."""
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


def _encoding(stated: str | None, magic: bytes) -> str | None:
    """The file's encoding with its byte order, which only the first part's mark would show."""
    encoding = codec_name(stated) if stated else None
    if encoding not in (None, "utf-16", "utf-32"):
        return encoding
    for name, wide in _WIDE_ENCODINGS.items():
        if magic.startswith(wide.byte_order_mark):
            return name
    return None if encoding is None else f"{encoding}-le"


class _ByteSpan(NamedTuple):
    """The bytes from `start` to `stop` of a delimited file, which hold whole rows."""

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


def _end_of_part(
    file: BinaryIO, start: int, code_unit: np.dtype[Any], separators: str
) -> tuple[int, int]:
    """The offset at which the part from `start` stops and, unless it is the last, its lines."""
    size = PART_BYTES
    while True:
        file.seek(start)
        text = file.read(size)
        # Notes under the table must all be in its last part, so a short rest joins this one.
        shortest_rest = size // 4
        rest = file.read(shortest_rest)
        if len(rest) < shortest_rest:
            return start + len(text) + len(rest), 0
        if code_unit != _BYTE:  # one byte for each unit keeps the quotes and line ends in order
            text = np.frombuffer(text, code_unit).clip(max=0xFF).astype(_BYTE).tobytes()
        if b"\n" not in text:  # lines end in a return, but the last may yet have a line feed
            text = text[:-1].replace(b"\r", b"\n")
        end = end_of_rows(text, separators)
        if not end and size >= _LONGEST_ROW_BYTES:
            # Most likely a quote is never closed, and the reader will say where.
            end = text.rfind(b"\n") + 1
            if not end:
                raise Problem("unreadable_file", f"A line is longer than {size:,} bytes.", 400)
        if end:
            n_lines = count_byte(text, b"\n") - text.count(b"\n", end)
            return start + end * code_unit.itemsize, n_lines
        size *= 2


def _group_ranges(group_rows: Sequence[int]) -> Iterator[range]:
    """The row groups of each part. Small groups are joined, up to `PART_ROWS` rows."""
    start = n_rows = 0
    for index, count in enumerate(group_rows):
        if n_rows and n_rows + count > PART_ROWS:
            yield range(start, index)
            start, n_rows = index, 0
        n_rows += count
    yield range(start, len(group_rows))
