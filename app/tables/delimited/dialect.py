"""Works out how a delimited file is written, from its first lines."""

import _csv
import codecs
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import module_from_spec
from itertools import islice
from typing import NamedTuple

from charset_normalizer import from_bytes

from ...errors import Problem, quoted
from ..header import SAMPLE_ROWS, Header, Row, find_header, is_rule
from ..labels import is_plain_number, starts_as_number

SAMPLE_BYTES = 2**16

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape")
SEPARATORS = "\t;|,"  # the comma is last, because it also turns up in numbers and prose
_NO_SEPARATOR = "\x1f"
_LONGEST_HEAD = 2**22
_MOST_FIELDS = 100_000
_FEWEST_LINES = 25

_has_lone_return = re.compile(rb"\r(?!\n|\Z)").search
_has_separator = re.compile(f"[{SEPARATORS}](?! )").search
_is_aligned = re.compile(r"  |^ | $", re.MULTILINE).search

# The limit on a field's size belongs to the module. A private copy of it leaves a caller's alone.
assert _csv.__spec__ is not None
assert _csv.__spec__.loader is not None
csv = module_from_spec(_csv.__spec__)
_csv.__spec__.loader.exec_module(csv)
csv.field_size_limit(_LONGEST_HEAD)


class Dialect(NamedTuple):
    separator: str
    header: list[str]
    lines_above: int
    """Lines before the first row of data, the header's included."""
    sample: list[list[str]]
    gap: int
    """In aligned columns, the fewest spaces that part two. They are read as tabs."""


def as_utf8(content: bytes, encoding: str | None) -> bytes:
    """UTF-8, in lines that end in a line feed."""
    if encoding is not None:
        try:
            content = content.decode(codec_name(encoding)).encode()
        except UnicodeError:
            detail = f"The file is not text in {quoted(encoding)}. Set `encoding` to its own."
            raise Problem("unreadable_file", detail, 400).settled_by("encoding") from None
    elif not content.isascii():
        # With no text to judge by, it takes the first encoding that fits every byte. Left to
        # judge, it garbles about one short file in thirty.
        match = from_bytes(
            content, 1, 1, threshold=100, cp_isolation=_ENCODINGS, preemptive_behaviour=False
        ).best()
        if match is None:
            raise _not_text()
        content = content if match.encoding == "utf_8" else str(match).encode()
    return with_line_feeds(content) if _has_lone_return(content, 0, SAMPLE_BYTES) else content


def codec_name(encoding: str) -> str:
    with suppress(LookupError, ValueError):
        if (name := codecs.lookup(encoding).name) not in _NOT_CHARSETS and "a".encode(name):
            return name
    detail = f"There is no `encoding` {quoted(encoding)}. Name one such as utf-8 or windows-1251."
    raise Problem("bad_option", detail)


def with_tabs(text: bytes, gap: int) -> bytes:
    """Aligned columns, with a tab for each run of `gap` or more spaces."""
    run = rb"[ \t]{%d,}|\t" % gap
    if b'"' in text:
        text = re.sub(rb'("[^"\n]*")|' + run, lambda found: found[1] or b"\t", text)
    else:
        text = re.sub(run, b"\t", text)
    # The # that starts numpy's header is no column.
    return re.sub(rb"\A#\t", b"# ", re.sub(rb"(?m)^\t|\t(?=\r?$)", b"", text))


def with_line_feeds(content: bytes) -> bytes:
    return content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def find_dialect(content: bytes, needed: Sequence[str]) -> Dialect:
    lines = _first_lines(content)
    text = "".join(lines)
    present = [separator for separator in SEPARATORS if separator in text]
    # Without one, the file is a single column, which may hold decimal commas.
    choices = [(separator, 0) for separator in (*present, _NO_SEPARATOR)]
    if " " in text:
        aligned = [("\t", 1), ("\t", 2)] if _is_aligned(text) else []
        choices += [*aligned, (" ", 0)] if lines[-1].startswith(" ") else [(" ", 0), *aligned]
    found = []
    for separator, gap in choices:
        own = [with_tabs(line.encode(), gap).decode() for line in lines] if gap else lines
        rows = _rows_by_line(own, separator)
        # With commas, one field too many is more likely a decimal comma than a row's name.
        may_name_rows = separator != "," or lines[-1].startswith('"') or "." in lines[-1]
        header = find_header(rows, needed, may_name_rows)
        if header and not (separator == " " and "  " in lines[header.row].strip()):
            merit = _merit(header, " " if gap else separator, rows)
            found.append((merit, header, separator, gap, own))
            if all(merit) and header.agreement == 1:
                break
    if not found:
        raise Problem("no_rows", "The file is empty.")
    _, header, separator, gap, lines = max(found, key=lambda choice: choice[0])
    if len(header.cells) > _MOST_FIELDS:
        raise Problem("over_limit", f"The header has more than {_MOST_FIELDS:,} fields.")
    reader = csv.reader(lines[header.row :], delimiter=separator, skipinitialspace=True)
    next(reader)
    lines_above, sample = header.row + reader.line_num, list(reader)
    if sample and is_rule(lines[lines_above]):
        lines_above, sample = lines_above + 1, sample[1:]
    return Dialect(separator, header.cells, lines_above, sample, gap)


def split(line: str, separator: str) -> list[str]:
    if '"' not in line and separator != " ":
        return line.rstrip("\n").split(separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _rows_by_line(lines: Sequence[str], separator: str) -> list[Row]:
    """The row that starts on each line. A title's stray quote must not swallow the header."""
    rows: list[Row] = []
    while (at := len(rows)) < len(lines):
        row, length = split(lines[at], separator), 1
        if lines[at].count('"') % 2:
            reader = csv.reader(islice(lines, at, None), delimiter=separator, strict=True)
            with suppress(csv.Error):
                row, length = next(reader), reader.line_num
        if separator == " " and len(row) > 1 and row[0] == "#":  # numpy's header
            row = [f"# {row[1]}", *row[2:]]
        rows += [row, *[()] * (length - 1)]
    return rows


def _merit(header: Header, separator: str, rows: Sequence[Row]) -> tuple[float, ...]:
    """How well a separator explains the file, most telling sign first."""
    named = [cell for cell in header.cells if cell]
    splits = len(header.cells) > 1
    if separator == " ":  # R's and numpy's default, but also what parts the words of one cell
        splits &= header.agreement == 1 and any(map(starts_as_number, rows[-1][1:]))
    return (
        header.holds_names,
        separator != _NO_SEPARATOR or set(SEPARATORS).isdisjoint(header.cells[0]),
        not all(map(is_plain_number, named)),
        header.is_wide,
        splits and header.agreement > 0,
        separator != " ",
        not any(map(_has_separator, named)),
        header.agreement,
    )


def _first_lines(content: bytes) -> list[str]:
    if b"\0" in content[:4]:
        raise _not_text()
    lines: list[str] = []
    size = 0
    for line in islice(io.BytesIO(content), SAMPLE_ROWS):
        size += len(line)
        if size > _LONGEST_HEAD and not lines:
            raise Problem("unreadable_file", "The first line is too long to be a header.", 400)
        if size > _LONGEST_HEAD or (size > SAMPLE_BYTES and len(lines) >= _FEWEST_LINES):
            break
        lines.append(line.decode().replace("\r", "").removeprefix("\ufeff"))
    return lines


def _not_text() -> Problem:
    detail = "The file is not text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark."
    advice = "Set `encoding`, or save it as CSV UTF-8."
    return Problem("unreadable_file", f"{detail} {advice}", 400).settled_by("encoding")
