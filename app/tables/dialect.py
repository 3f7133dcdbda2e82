"""Works out how a delimited file is written, from its first lines."""

import _csv
import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from charset_normalizer import from_bytes

from app.budget import claim
from app.errors import Problem
from app.tables.header import SAMPLE_ROWS, Header, find_header

_SEPARATORS = "\t;|,"  # the comma is last, because it also turns up in numbers and prose
_SAMPLE_BYTES = 2**16
_LONGEST_HEAD = 2**24
_FEWEST_LINES = 25

_has_lone_return = re.compile(rb"\r(?!\n|\Z)").search

csv.field_size_limit(_LONGEST_HEAD)


class Dialect(NamedTuple):
    separator: str
    header: list[str]
    lines_above: int
    """Lines before the first row of data, the header's included."""
    sample: list[list[str]]


def as_utf8(content: bytes) -> bytes:
    """UTF-8 with no mark, in lines that end in a line feed."""
    if not content.isascii() or b"\0" in content[:4]:
        claim(memory=5 * len(content))
        encodings = ["utf_8", "utf_16", "utf_16_le", "cp1252"]
        match = from_bytes(
            content, cp_isolation=encodings, threshold=10, preemptive_behaviour=False
        ).best()
        if match is None:
            detail = "The file is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8."
            raise Problem("unreadable_file", detail, 400)
        content = str(match).removeprefix("\ufeff").encode()
    if _has_lone_return(content, 0, _SAMPLE_BYTES):
        return with_line_feeds(content)
    return content


def with_line_feeds(content: bytes) -> bytes:
    return re.sub(rb"\r\r?\n?", b"\n", content)


def find_dialect(content: bytes, needed: Sequence[str]) -> Dialect:
    lines = _first_lines(content)
    text = "".join(lines)
    found: list[tuple[Header, str]] = []
    # An absent separator reads the file as one column, which may hold decimal commas.
    absent = [separator for separator in _SEPARATORS + "\x1f" if separator not in text]
    for separator in [separator for separator in _SEPARATORS if separator in text] + absent[:1]:
        rows = [next(records(lines[at : at + 20], separator), []) for at in range(len(lines))]
        # With commas, one field too many is more likely a decimal comma than a row's name.
        may_name_rows = separator != "," or lines[-1].startswith('"')
        if header := find_header(rows, needed, may_name_rows):
            found.append((header, separator))
            if all(header.merit) and header.merit.agreement == 2:
                break
    if not found:
        raise Problem("no_rows", "The file is empty.")
    header, separator = max(found, key=lambda pair: pair[0].merit)
    reader = records(lines[header.row :], separator)
    next(reader)
    lines_above = header.row + reader.line_num
    return Dialect(separator, header.cells, lines_above, list(reader))


def records(lines: Iterator[str] | Sequence[str], separator: str) -> _csv.Reader:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def text_lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", newline=None)


def _first_lines(content: bytes) -> list[str]:
    lines: list[str] = []
    size = 0
    for line in islice(io.BytesIO(content), SAMPLE_ROWS):
        size += len(line)
        if size > _LONGEST_HEAD and not lines:
            raise Problem(
                "unreadable_file", "The file's first line is too long to be a header.", 400
            )
        if size > _LONGEST_HEAD or (size > _SAMPLE_BYTES and len(lines) >= _FEWEST_LINES):
            break
        lines.append(line.decode().replace("\r", ""))
    claim(memory=100 * size if size > _SAMPLE_BYTES else 0)
    return lines
