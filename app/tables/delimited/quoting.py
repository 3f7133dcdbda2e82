"""Quotes that break RFC 4180, which would make polars join rows without a word."""

import re
from functools import cache
from typing import NamedTuple

from ...errors import Problem


class _Grammar(NamedTuple):
    regular: re.Pattern[bytes]
    """Text up to the end of a run of well-quoted cells."""
    irregular: re.Pattern[bytes]
    """Any other cell that holds a quote, and can be read in only one way."""
    closed: re.Pattern[bytes]
    """Text up to a quote that opens a cell and is not closed."""


def mended(rows: bytes, separator: str, first_line: int) -> bytes:
    """The same cells on the same lines, with regular quoting."""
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
