"""The text below a header: where its rows lie, on which lines, and how they are quoted."""

import re
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...arrays import Integers
from ...errors import Notice, Problem
from ...parallel import count_byte
from ..header import SAMPLE_ROWS, Row, count_notes, starts_as_remark
from ..labels import starts_as_number
from .dialect import SAMPLE_BYTES, Dialect, split, with_line_feeds

_STRIDE = 2**18


class RowText:
    """The rows are not cut out of `content`, since that would copy them."""

    def __init__(self, content: bytes, dialect: Dialect, first_line: int) -> None:
        self.content, self.dialect, self._first_line = content, dialect, first_line
        self._start = 0
        for _ in range(dialect.lines_above):
            self._start = content.find(b"\n", self._start) + 1 or len(content)

    @cached_property
    def line_count(self) -> int:
        is_open = self._start < len(self.content) and not self.content.endswith(b"\n")
        above = self.content.count(b"\n", 0, self._start)
        return count_byte(self.content, b"\n") - above + is_open

    def holds(self, text: bytes) -> bool:
        return self.content.find(text, self._start) >= 0

    def may_have_leading_zeros(self) -> bool:
        """Whether any cell starts with a zero and another digit."""
        separator = ord(self.dialect.separator)
        for run in self._runs():
            is_first = (run[:-2] <= ord('"')) | (run[:-2] == separator)
            if (is_first & (run[1:-1] == ord("0")) & (run[2:] - ord("0") < 10)).any():
                return True
        return self._start == 0 and self.content[:1] == b"0" and self.content[1:2].isdigit()

    def is_regular(self, row_count: int) -> bool:
        """Whether a reading that found so many rows cannot have been misled by a quote."""
        if not self.holds(b'"'):
            return True
        last_line = self.content[self.content.rfind(b"\n", 0, -1) + 1 :]
        is_padded = (
            self.dialect.separator != " "
            and self.holds(b" ")
            and any(((run[:-1] == ord(" ")) & (run[1:] == ord('"'))).any() for run in self._runs())
        )
        return row_count == self.line_count and not is_padded and last_line.count(b'"') % 2 == 0

    def mended(self) -> "RowText":
        """With regular quoting and line ends. It is the same object if they already are."""
        rows = self.content[self._start :]
        regular = with_line_feeds(rows) if b"\r" in rows else rows
        regular = _with_regular_quotes(regular, self.dialect.separator, self._first_line)
        if regular == rows:
            return self
        return RowText(regular, self.dialect._replace(lines_above=0), self._first_line)

    def without_notes(self) -> tuple["RowText", list[Row]]:
        """The text without what stands below the table, and the table's last rows."""
        tail = max(self._start, len(self.content) - SAMPLE_BYTES)
        lines = self.content[tail:].splitlines(keepends=True)
        lines = lines[1:] if tail > self._start else lines  # the first may be cut short
        notes = 0
        if (width := len(self.dialect.header)) > 1:
            # A line with an odd number of quotes ends a cell that starts further up.
            whole = takewhile(lambda line: line.count(b'"') % 2 == 0, reversed(lines))
            notes = count_notes(map(self._cells, whole), width)
        last_rows = [self._cells(line) for line in lines[: len(lines) - notes][-3:]]
        if not notes:
            return self, last_rows
        table = self.content[: -sum(map(len, lines[-notes:]))]
        return RowText(table, self.dialect, self._first_line), last_rows

    def locate(self, row: int) -> str:
        return f"line {self._first_line + self._row_lines[row]}"

    def blank_among(self, rows: Integers) -> Integers:
        # As the only cell of its row, "" is how a missing value is written.
        quote = '"' if len(self.dialect.header) > 1 else ""
        fillers = r"\s" + re.escape(self.dialect.separator) + quote
        is_blank = re.compile(f"[{fillers}]*+".encode()).fullmatch
        bounds = self._line_starts[self._row_lines]
        places = zip(bounds[rows], bounds[rows + 1], strict=True)
        return rows[[bool(is_blank(self.content, start, stop)) for start, stop in places]]

    def swallowed_rows(self) -> tuple[Notice, ...]:
        """Two stray quotes, such as ditto marks, make one valid cell of the rows between them."""
        separator, width = self.dialect.separator, len(self.dialect.header)
        for row in np.flatnonzero(np.diff(self._row_lines) > 1)[:SAMPLE_ROWS].tolist():
            start, stop = self._line_starts[self._row_lines[row : row + 2]]
            lines = [
                line.split(separator) for line in self.content[start:stop].decode().splitlines()
            ]
            if all(len(line) >= width and any(map(starts_as_number, line)) for line in lines):
                message = (
                    f"A quoted cell that starts on {self.locate(row)} holds lines that look like "
                    "rows. They are read as its text. If they are rows, remove the quotes."
                )
                return (Notice("rows_in_quotes", message),)
        return ()

    def _runs(self) -> Iterator[NDArray[np.uint8]]:
        """The bytes in runs that stay in cache, each with a byte to spare on either side."""
        view = np.frombuffer(self.content, np.uint8)
        for at in range(max(self._start, 1), len(view), _STRIDE):
            yield view[at - 1 : at + _STRIDE + 1]

    def _cells(self, line: bytes) -> Row:
        cells = split(line.decode().rstrip("\r\n"), self.dialect.separator)
        if self.dialect.gap:  # the spaces of a note have become tabs too
            is_prose = len(cells) != len(self.dialect.header) and not any(
                map(starts_as_number, cells)
            )
            if is_prose or starts_as_remark(" ".join(cells)):
                return [" ".join(cells)]
        return cells

    @cached_property
    def _line_starts(self) -> Integers:
        """With the end of the last line."""
        starts = np.concatenate([[self._start], self._offsets(b"\n") + 1, [len(self.content)]])
        return starts[: self.line_count + 1]

    @cached_property
    def _row_lines(self) -> Integers:
        """The line that each row starts on, counted from 0, and then the number of lines."""
        quotes_before = self._offsets(b'"').searchsorted(self._line_starts)
        return np.flatnonzero(quotes_before % 2 == 0)

    def _offsets(self, byte: bytes) -> Integers:
        view = np.frombuffer(self.content, np.uint8)
        strides = range(self._start, len(view) + 1, _STRIDE)
        return np.concatenate(
            [np.flatnonzero(view[at : at + _STRIDE] == byte[0]) + at for at in strides]
        )


class _Grammar(NamedTuple):
    regular: re.Pattern[bytes]
    """Text up to the end of a run of well-quoted cells."""
    irregular: re.Pattern[bytes]
    """Any other cell that holds a quote, and can be read in only one way."""
    closed: re.Pattern[bytes]
    """Text up to a quote that opens a cell and is not closed."""


def _with_regular_quotes(rows: bytes, separator: str, first_line: int) -> bytes:
    """The same cells on the same lines. Quotes that break RFC 4180 make polars join rows."""
    regular, irregular, _ = _grammar(separator)
    done, at = bytearray(), 0
    while (quote := rows.find(b'"', at)) >= 0:
        start = max(at, *(rows.rfind(end, at, quote) + 1 for end in (separator.encode(), b"\n")))
        done += rows[at:start]
        if cells := regular.match(rows, start):
            done += cells[0]
        elif cells := irregular.match(rows, start):
            done += cells["padded"] or _quoted(
                cells["bare"] or cells["escaped"].replace(b'\\"', b'"')
            )
        else:
            line = first_line + rows.count(b"\n", 0, start)
            detail = f"A quote that opens a cell on line {line} is not closed where a cell ends."
            raise Problem("stray_quote", f"{detail} Remove it, or close it.")
        at = cells.end()
    return bytes(done + rows[at:]) if at else rows


def end_of_rows(text: bytes, separators: str) -> int:
    """Where the last whole row ends, or 0. A line break within quotes ends none."""
    end = text.rfind(b"\n") + 1
    while b'"' in text and (closed := _grammar(separators).closed.match(text, 0, end)):
        if closed.end() == end:
            break
        end = text.rfind(b"\n", 0, closed.end()) + 1
    return end


def _quoted(cell: bytes) -> bytes:
    return b'"%s"' % cell.replace(b'"', b'""')


@cache
def _grammar(separator: str) -> _Grammar:
    ends = re.escape(separator) + r"\n"
    at_end, padding = rf"(?![^{ends}])", "" if separator == " " else " *+"
    quoted = r'(?:"[^"]*+")++'
    # "a\" b" is one cell to R, which writes spaces. Elsewhere the standard's reading comes first.
    unescaped = r'(?<!\\")' if separator == " " else ""
    bare = rf'(?! *")[^{ends}]++|(?:[^"{ends}]*+"[^"{ends}]*+")++[^"{ends}]*+'
    patterns = (
        rf'(?:[^"]*+(?<![^{ends}]){quoted}{unescaped}{at_end})++',
        # R and MySQL write \" for a quote. People write 5" pipe, "Big" Jim, and a space first.
        rf'{padding}"(?P<escaped>(?:[^"\\\n]++|\\.)++)"{at_end}'
        rf"|{padding}(?P<padded>{quoted}){padding}{at_end}"
        rf"|(?P<bare>{bare}){at_end}",
        rf'(?:[^"]++|(?<=[^{ends} ])"|{quoted}(?!"))*+',
    )
    return _Grammar(*(re.compile(pattern.encode()) for pattern in patterns))
