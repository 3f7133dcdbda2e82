"""Cuts a local file into parts that can each be read alone, in any process."""

from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from app.arrays import count_byte
from app.errors import Problem
from app.parallel import spans
from app.tables.columnar import scan_parquet
from app.tables.conventions import Conventions
from app.tables.delimited import DelimitedSheet, open_delimited
from app.tables.dialect import as_utf8
from app.tables.files import File, is_delimited, is_parquet
from app.tables.footprints import MALFORMED, parquet
from app.tables.frames import unreadable_as
from app.tables.table import Sheet

PART_BYTES = 2**23
PART_ROWS = 2**16

_MOST_ROWS = 2**21
_LONGEST_RECORD = 2**20
_WIDE_ENCODINGS = {BOM_UTF16_LE: "utf-16-le", BOM_UTF16_BE: "utf-16-be"}


class Part(Protocol):
    @property
    def path(self) -> Path: ...

    def sheet(self) -> Sheet: ...


class LocalFile(NamedTuple):
    path: Path
    conventions: Conventions

    def open(self, needed: Sequence[str], optional: Sequence[str] = ()) -> Sheet:
        return next(self.parts(needed, optional)).sheet()

    def parts(self, needed: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Part]:
        with self.path.open("rb") as file:
            start = file.read(16)
        if is_parquet(start) and self.conventions.sheet is None:
            return (_RowGroups(self, rows, needed, optional) for rows in _row_groups(self.path))
        if is_delimited(start) and self.conventions.sheet is None:
            return _runs_of_lines(self, needed, optional)
        return iter([_Whole(self, needed, optional)])


class _Whole(NamedTuple):
    """A workbook or an Arrow file, which is read in one piece."""

    file: LocalFile
    needed: Sequence[str]
    optional: Sequence[str]

    @property
    def path(self) -> Path:
        return self.file.path

    def sheet(self) -> Sheet:
        return File(self.path.read_bytes(), self.file.conventions).open(self.needed, self.optional)


class _RowGroups(NamedTuple):
    file: LocalFile
    rows: range
    needed: Sequence[str]
    optional: Sequence[str]

    @property
    def path(self) -> Path:
        return self.file.path

    def sheet(self) -> Sheet:
        return scan_parquet(self.path, self.rows, self.file.conventions, self.needed, self.optional)


class _Lines(NamedTuple):
    path: Path
    span: slice
    mark: bytes
    """The byte-order mark that the start of the file gave."""
    template: DelimitedSheet

    def sheet(self) -> Sheet:
        with self.path.open("rb") as file:
            file.seek(self.span.start)
            content = file.read(self.span.stop - self.span.start)
        return self.template._replace(content=as_utf8(self.mark + content))


def _row_groups(path: Path) -> Iterator[range]:
    """A row group is decoded whole, so parts end where groups do."""
    with path.open("rb") as file, unreadable_as("Parquet", *MALFORMED):
        *groups, last = parquet.measure(file).group_rows or [0]
    start = stop = 0
    for count, is_last in [*((count, False) for count in groups), (last, True)]:
        stop += count
        if is_last or stop - start >= PART_ROWS:
            yield from (range(start, stop)[span] for span in spans(stop - start, _MOST_ROWS))
            start = stop


def _runs_of_lines(
    local: LocalFile, needed: Sequence[str], optional: Sequence[str]
) -> Iterator[Part]:
    size = local.path.stat().st_size
    with local.path.open("rb") as file:
        content = file.read(PART_BYTES)
        mark = content[:2] if content[:2] in _WIDE_ENCODINGS else b""
        quote, feed, back = (char.encode(_WIDE_ENCODINGS.get(mark, "ascii")) for char in '"\n\r')
        newline = feed if feed in content else back
        start, template = 0, None
        while True:
            is_last = start + len(content) >= size
            if not is_last:
                content = content[: _last_record_end(content, newline, quote)]
            if template is None:
                template = open_delimited(content, local.conventions, needed, optional)._replace(
                    content=b""
                )
            span = slice(start, start + len(content))
            yield _Lines(
                local.path, span, mark if start else b"", template._replace(ends_file=is_last)
            )
            if is_last:
                return
            lines = template.lines_before + _count(content, newline)
            template = template._replace(
                dialect=template.dialect._replace(lines_above=0), lines_before=lines
            )
            start = file.seek(span.stop)
            content = file.read(PART_BYTES)


def _last_record_end(content: bytes, newline: bytes, quote: bytes) -> int:
    """The last line end outside quotes. If none is near, a stray quote has upset the count."""
    last = end = content.rfind(newline)
    if last < 0:
        raise Problem("unreadable_file", f"A line is longer than {PART_BYTES:,} bytes.", 400)
    quotes = _count(content[:end], quote) if quote in content else 0
    while quotes % 2:
        earlier = content.rfind(newline, 0, end)
        if earlier < max(last - _LONGEST_RECORD, 0):
            return last + len(newline)
        quotes -= content.count(quote, earlier, end)
        end = earlier
    return end + len(newline)


def _count(content: bytes, char: bytes) -> int:
    return count_byte(content, char) if len(char) == 1 else content.count(char)
