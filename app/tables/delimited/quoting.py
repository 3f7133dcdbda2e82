"""Quotes that break RFC 4180, which would make polars join rows without a word."""

import re
from functools import cache
from typing import NamedTuple

from app.budget import checkpoint, claim
from app.errors import Problem


class _Grammar(NamedTuple):
    regular: re.Pattern[bytes]
    """A stretch of text with nothing to mend."""
    irregular: re.Pattern[bytes]
    """A cell that holds a quote."""
    closed: re.Pattern[bytes]
    """Text up to a quote that opens a cell and is not closed."""


def mended(rows: bytes, separator: str, first_line: int) -> bytes:
    """The same cells on the same lines, with regular quoting."""
    claim(memory=2 * len(rows))
    regular, irregular, _ = _grammar(separator)
    done, at, boundary = bytearray(), 0, separator.encode()
    while at < len(rows):
        checkpoint()
        if (stop := _end(regular, rows, at, len(rows))) > at:
            done += rows[at:stop]
            at = stop
            continue
        while at and rows[at - 1] not in boundary + b"\n":  # back to the start of the cell
            at -= 1
            done.pop()
        cell = irregular.match(rows, at)
        if cell is None:
            line = first_line + rows.count(b"\n", 0, at)
            detail = f"A quote that opens a cell on line {line} is not closed where a cell ends."
            raise Problem("stray_quote", f"{detail} Remove it, or close it.")
        done += cell["padded"] or _quoted(cell["bare"] or cell["escaped"].replace(b'\\"', b'"'))
        at = cell.end()
    return bytes(done)


def end_of_rows(text: bytes, separator: str) -> int:
    """Where the last whole row ends, or 0. A line break within quotes ends none."""
    end = text.rfind(b"\n") + 1
    while b'"' in text and (stop := _end(_grammar(separator).closed, text, 0, end)) < end:
        end = text.rfind(b"\n", 0, stop) + 1
    return end


def _quoted(cell: bytes) -> bytes:
    return b'"%s"' % cell.replace(b'"', b'""')


def _end(pattern: re.Pattern[bytes], text: bytes, start: int, stop: int) -> int:
    match = pattern.match(text, start, stop)
    return match.end() if match else start


@cache
def _grammar(separator: str) -> _Grammar:
    ends = re.escape(separator) + r"\n"
    at_end, padding = rf"(?![^{ends}])", "" if separator == " " else " *+"
    quoted = r'(?:"[^"]*+")++'
    bare = rf'(?! *")[^{ends}]++|(?:[^"{ends}]*+"[^"{ends}]*+")++[^"{ends}]*+'
    patterns = (
        # Bounded, so that other requests get their turn at the interpreter.
        rf'(?:[^"]++|(?<![^{ends}])(?:"[^"]*+(?<!\\)")++{at_end}){{0,10000}}+',
        # R and MySQL write \" for a quote. People write 5" pipe, "Big" Jim, and a space first.
        rf'{padding}"(?P<escaped>(?:[^"\\\n]++|\\.)++)"{at_end}'
        rf"|{padding}(?P<padded>{quoted}){padding}{at_end}"
        rf"|(?P<bare>{bare}){at_end}",
        rf'(?:[^"]++|(?<=[^{ends} ])"|{quoted}(?!"))*+',
    )
    return _Grammar(*(re.compile(pattern.encode()) for pattern in patterns))
