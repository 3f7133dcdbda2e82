"""How a delimited file is written: its encoding, its separator, its header and its quotes.

The separator is found by splitting the first lines with each one in turn, looking for a header, and
keeping the split that explains the lines best.
"""

import _csv
import codecs
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.util import module_from_spec
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from charset_normalizer import from_bytes

from ..errors import Problem, quoted
from .header import SAMPLE_ROWS, Header, Row, find_header, is_dashed_line
from .labels import is_plain_number, starts_as_number

SAMPLE_BYTES = 2**16
"""How much of either end of a file is searched for what surrounds its table."""
SEPARATORS = "\t;|,"  # The comma is last, because it also turns up in numbers and prose.

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape")
_NO_SEPARATOR = "\x1f"  # A file of one column is split at a character that it does not hold.
_FEWEST_SAMPLE_LINES = 25  # A wide file's sample runs past SAMPLE_BYTES until it has so many.
_MOST_SAMPLE_BYTES = 2**22
_MOST_FIELDS = 100_000

_has_lone_return = re.compile(rb"\r(?!\n|\Z)").search
_has_separator = re.compile(f"[{SEPARATORS}](?! )").search  # In prose, a space would follow.
_may_be_aligned = re.compile(r"  |^ | $", re.MULTILINE).search

# The limit on a field's size belongs to the module. A private copy of it leaves a caller's alone.
assert _csv.__spec__ is not None
assert _csv.__spec__.loader is not None
csv = module_from_spec(_csv.__spec__)
_csv.__spec__.loader.exec_module(csv)
csv.field_size_limit(_MOST_SAMPLE_BYTES)


class Dialect(NamedTuple):
    separator: str
    aligning_spaces: int
    """The fewest spaces between aligned columns, or 0. Each such run of spaces is read as a tab."""
    header: list[str]
    lines_above: int
    """How many lines precede the first row of data, the header's included."""
    sample: list[list[str]]
    """The first rows of data."""


def as_utf8(content: bytes, encoding: str | None) -> bytes:
    """The text in UTF-8, in lines that end in a line feed."""
    if encoding is not None:
        try:
            content = content.decode(codec_name(encoding)).encode()
        except UnicodeError:
            detail = f"The file is not text in {quoted(encoding)}. Set `encoding` to its own."
            raise Problem("unreadable_file", detail, 400).settled_by("encoding") from None
    elif not content.isascii():
        # With a sample of one byte, the library takes the first encoding that fits every byte.
        # Left to judge by the words, it garbles about one short file in thirty.
        match = from_bytes(
            content,
            steps=1,
            chunk_size=1,
            threshold=100,
            cp_isolation=_ENCODINGS,
            preemptive_behaviour=False,
        ).best()
        if match is None:
            raise _not_text()
        content = content if match.encoding == "utf_8" else str(match).encode()
    return with_line_feeds(content) if _has_lone_return(content, 0, SAMPLE_BYTES) else content


def codec_name(encoding: str) -> str:
    """Python's name for an encoding. A codec that is no character set is refused."""
    with suppress(LookupError, ValueError):
        name = codecs.lookup(encoding).name
        if name not in _NOT_CHARSETS and "a".encode(name):
            return name
    detail = f"There is no `encoding` {quoted(encoding)}. Name one such as utf-8 or windows-1251."
    raise Problem("bad_option", detail)


def _not_text() -> Problem:
    detail = "The file is not text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark."
    advice = "Set `encoding`, or save it as CSV UTF-8."
    return Problem("unreadable_file", f"{detail} {advice}", 400).settled_by("encoding")


def with_line_feeds(content: bytes) -> bytes:
    return content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def with_tabs(text: bytes, n_spaces: int) -> bytes:
    """Aligned columns, with a tab for each run of `n_spaces` or more outside quotes."""
    run = rb"[ \t]{%d,}|\t" % n_spaces
    if b'"' in text:
        text = re.sub(rb'("[^"\n]*")|' + run, lambda match: match[1] or b"\t", text)
    else:
        text = re.sub(run, b"\t", text)
    text = re.sub(rb"(?m)^\t|\t(?=\r?$)", b"", text)
    return re.sub(rb"\A#\t", b"# ", text)  # The hash that starts numpy's header is no column.


def split_line(line: str, separator: str) -> list[str]:
    if '"' not in line and separator != " ":
        return line.rstrip("\n").split(separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


class _Score(NamedTuple):
    """How well a separator explains a file. Scores compare field by field, in this order."""

    has_needed_names: bool
    ignores_no_separator: bool
    has_words_in_header: bool
    is_wide_enough: bool
    gives_columns: bool
    is_not_space: bool
    has_no_separator_in_names: bool
    share_of_equal_width: float


class _Split(NamedTuple):
    """The first lines, as one separator splits them."""

    separator: str
    aligning_spaces: int
    lines: list[str]
    header: Header
    score: _Score


def find_dialect(content: bytes, needed: Sequence[str]) -> Dialect:
    lines = _first_lines(content)
    splits = []
    for separator, aligning_spaces in _possible_separators(lines):
        split = _try_split(lines, separator, aligning_spaces, needed)
        if split is not None:
            splits.append(split)
            if all(split.score) and split.score.share_of_equal_width == 1:
                break
    if not splits:
        raise Problem("no_rows", "The file is empty.")
    best = max(splits, key=attrgetter("score"))
    if len(best.header.names) > _MOST_FIELDS:
        raise Problem("over_limit", f"The header has more than {_MOST_FIELDS:,} fields.")
    from_header = best.lines[best.header.row :]
    reader = csv.reader(from_header, delimiter=best.separator, skipinitialspace=True)
    next(reader)  # A header with a line break in a name takes several lines.
    lines_above, sample = best.header.row + reader.line_num, list(reader)
    if sample and is_dashed_line(best.lines[lines_above]):
        lines_above, sample = lines_above + 1, sample[1:]
    return Dialect(
        separator=best.separator,
        aligning_spaces=best.aligning_spaces,
        header=best.header.names,
        lines_above=lines_above,
        sample=sample,
    )


def _first_lines(content: bytes) -> list[str]:
    if b"\0" in content[:4]:
        raise _not_text()
    lines: list[str] = []
    size = 0
    for line in islice(io.BytesIO(content), SAMPLE_ROWS):
        size += len(line)
        if size > _MOST_SAMPLE_BYTES and not lines:
            raise Problem("unreadable_file", "The first line is too long to be a header.", 400)
        if size > _MOST_SAMPLE_BYTES or (
            size > SAMPLE_BYTES and len(lines) >= _FEWEST_SAMPLE_LINES
        ):
            break
        lines.append(line.decode().replace("\r", "").removeprefix("\ufeff"))
    return lines


def _possible_separators(lines: list[str]) -> list[tuple[str, int]]:
    """Each separator to try, with its `aligning_spaces`. The first wins a tie."""
    text = "".join(lines)
    present = [separator for separator in SEPARATORS if separator in text]
    # Without a separator, the file is a single column, which may hold decimal commas.
    choices = [(separator, 0) for separator in (*present, _NO_SEPARATOR)]
    if " " in text:
        has_tabs_only_below = "\t" in lines[-1] and "\t" not in lines[0]
        aligned = [("\t", 1), ("\t", 2)] if _may_be_aligned(text) or has_tabs_only_below else []
        choices += [*aligned, (" ", 0)] if lines[-1].startswith(" ") else [(" ", 0), *aligned]
    return choices


def _try_split(
    lines: list[str], separator: str, aligning_spaces: int, needed: Sequence[str]
) -> _Split | None:
    # With commas, one field too many is more likely a decimal comma than a row's name.
    may_have_row_names = separator != "," or lines[-1].startswith('"') or "." in lines[-1]
    if aligning_spaces:
        lines = [with_tabs(line.encode(), aligning_spaces).decode() for line in lines]
    rows = _rows_by_line(lines, separator)
    header = find_header(rows, needed, may_have_row_names=may_have_row_names)
    if header is None or (separator == " " and _has_padding(lines[header.row :], header)):
        return None
    is_space = separator == " " or aligning_spaces > 0
    gives_columns = len(header.names) > 1 and header.share_of_equal_width > 0
    if is_space:  # This is R's and numpy's default, but it also parts the words of one cell.
        ends_in_numbers = any(map(starts_as_number, rows[-1][1:]))
        gives_columns = gives_columns and header.share_of_equal_width == 1 and ends_in_numbers
    names = [name for name in header.names if name]
    ignores_separator = separator == _NO_SEPARATOR and set(SEPARATORS) & set(header.names[0])
    score = _Score(
        has_needed_names=header.has_needed_names,
        ignores_no_separator=not ignores_separator,
        has_words_in_header=not all(map(is_plain_number, names)),
        is_wide_enough=header.is_wide_enough,
        gives_columns=gives_columns,
        is_not_space=not is_space,
        has_no_separator_in_names=not any(map(_has_separator, names)),
        share_of_equal_width=header.share_of_equal_width,
    )
    return _Split(separator, aligning_spaces, lines=lines, header=header, score=score)


def _has_padding(lines: Sequence[str], header: Header) -> bool:
    """Whether the header or a row below it has more spaces than it takes to part its cells."""
    unquoted = (re.sub('"[^"]*"', "text", line).rstrip() for line in lines[1:])
    padded = filter(_may_be_aligned, unquoted)
    return "  " in lines[0].strip() or any(line.count(" ") >= len(header.names) for line in padded)


def _rows_by_line(lines: Sequence[str], separator: str) -> list[Row]:
    """The row that starts on each line, which is empty if the line only continues a row."""
    rows: list[Row] = []
    while len(rows) < len(lines):
        line = lines[len(rows)]
        row, n_lines = split_line(line, separator), 1
        if line.count('"') % 2:
            # The reader is strict, so that a title's stray quote does not swallow the header.
            reader = csv.reader(islice(lines, len(rows), None), delimiter=separator, strict=True)
            with suppress(csv.Error):
                row, n_lines = next(reader), reader.line_num
        if separator == " " and len(row) > 1 and row[0] == "#":  # This is numpy's header.
            row = [f"# {row[1]}", *row[2:]]
        rows += [row] + [()] * (n_lines - 1)
    return rows


class _Quoting(NamedTuple):
    regular: re.Pattern[bytes]
    """Text up to the end of a run of cells that are quoted as RFC 4180 says."""
    irregular: re.Pattern[bytes]
    """Any other cell that holds a quote, and can be read in only one way."""
    closed: re.Pattern[bytes]
    """Text up to a quote that opens a cell and is not closed."""


@cache
def _quoting(separators: str) -> _Quoting:
    cell_ends = re.escape(separators) + r"\n"
    at_start, at_end = rf"(?<![^{cell_ends}])", rf"(?![^{cell_ends}])"
    padding = "" if separators == " " else " *+"
    in_quotes = r'(?:"[^"]*+")++'
    # "a\" b" is one cell to R, which writes spaces. Elsewhere the standard's reading comes first.
    not_escaped = r'(?<!\\")' if separators == " " else ""
    unquoted = rf'[^"{cell_ends}]*+'
    bare = rf'(?! *")[^{cell_ends}]++|(?:{unquoted}"{unquoted}")++{unquoted}'
    regular = rf'(?:[^"]*+{at_start}{in_quotes}{not_escaped}{at_end})++'
    # R and MySQL write \" for a quote. People write 5" pipe, "Big" Jim, and a space first.
    irregular = (
        rf'{padding}"(?P<escaped>(?:[^"\\\n]++|\\.)++)"{at_end}'
        rf"|{padding}(?P<padded>{in_quotes}){padding}{at_end}"
        rf"|(?P<bare>{bare}){at_end}"
    )
    closed = rf'(?:[^"]++|(?<=[^{cell_ends} ])"|{in_quotes}(?!"))*+'
    return _Quoting(*(re.compile(pattern.encode()) for pattern in (regular, irregular, closed)))


def with_regular_quotes(rows: bytes, separator: str, first_line: int) -> bytes:
    """The same cells on the same lines, quoted as RFC 4180 says. Otherwise polars joins rows."""
    quoting, separator_byte = _quoting(separator), separator.encode()
    rewritten, done = bytearray(), 0
    while (quote := rows.find(b'"', done)) >= 0:
        boundary = max(rows.rfind(separator_byte, done, quote), rows.rfind(b"\n", done, quote))
        start = max(done, boundary + 1)
        match = quoting.regular.match(rows, start) or quoting.irregular.match(rows, start)
        if match is None:
            line = first_line + rows.count(b"\n", 0, start)
            detail = f"A quote that opens a cell on line {line} is not closed where a cell ends."
            raise Problem("stray_quote", f"{detail} Remove it, or close it.")
        rewritten += rows[done:start]
        rewritten += match[0] if match.re is quoting.regular else _requoted(match)
        done = match.end()
    return bytes(rewritten + rows[done:]) if done else rows


def _requoted(irregular: re.Match[bytes]) -> bytes:
    if irregular["padded"]:
        return irregular["padded"]
    text = irregular["bare"] or irregular["escaped"].replace(b'\\"', b'"')
    return b'"%s"' % text.replace(b'"', b'""')


def end_of_rows(text: bytes, separators: str) -> int:
    """The offset at which the last whole row ends, or 0. A line break within quotes ends no row."""
    end = text.rfind(b"\n") + 1
    while b'"' in text:
        closed = _quoting(separators).closed.match(text, 0, end)
        if closed is None or closed.end() == end:
            break
        end = text.rfind(b"\n", 0, closed.end()) + 1
    return end
