"""Reads the used columns of a CSV or another delimited file, once its dialect is known.

polars parses the rows. A column whose first cells are plain numbers is tried as numbers, which is
the quickest way, and any other comes as text. The rows are first parsed as they stand, and their
quotes and line ends are rewritten only if the result shows that they may have misled polars.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse, islice, takewhile, zip_longest
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..arrays import Integers
from ..errors import Notice, Problem
from ..parallel import count_byte, map_parts
from . import numerals
from .dialect import (
    SAMPLE_BYTES,
    Dialect,
    as_utf8,
    find_dialect,
    split_line,
    with_line_feeds,
    with_regular_quotes,
    with_tabs,
)
from .header import BODY_ROWS, SAMPLE_ROWS, ColumnNames, Row, count_notes, starts_as_note
from .kinds import FIRST_ROWS
from .labels import PLAIN_NUMBER, starts_as_number
from .marks import names_statistic, total_labels
from .missing import MISSING_MARKS
from .reading import Cells
from .sheets import (
    MISSING_MARK_LIST,
    MOST_LABEL_COLUMNS,
    MOST_UNIT_ROWS,
    POLARS_ERRORS,
    FileSheet,
    blank_cells,
    check_cells,
    to_cells,
    unreadable_as,
)
from .table import ColumnSpec, Conventions

_CHUNK_BYTES = 2**18  # A chunk of this size stays in cache while it is searched.
_LAST_ROWS = 3  # So many of the last rows are searched for the labels of totals.
# Two fields beyond the header's are read, to find any row that has too many.
_SPARE_FIELDS = ("spare 1", "spare 2")
_SURPLUS = "surplus"
# polars would take text that starts so, as a column named x^2 does, for a zlib stream.
_ZLIB_STARTS = (b"x\x01", b"x^", b"x\xda")
_ENCODING_ADVICE = "If its letters look wrong, set `encoding`."

_are_plain_numbers = re.compile(rf"(?:\n(?!0[0-9]){PLAIN_NUMBER})*+\n?").fullmatch
"""Whether cells, each after a line feed, are all plain numbers without a leading zero."""


class _NumberColumn(NamedTuple):
    """How to try a column as numbers."""

    dtype: type[pl.DataType]
    missing_mark: str
    """polars takes one such text for each column. Any other sends the column the slower way."""


@dataclass(kw_only=True)
class DelimitedSheet(FileSheet):
    content: bytes
    dialect: Dialect
    header: ColumnNames
    conventions: Conventions
    lines_before: int = 0
    """How many lines of the file precede `content`, when that is one part of a large file."""
    ends_file: bool = True

    def cells(self, specs: Mapping[str, ColumnSpec]) -> Iterator[Cells]:
        dialect, used = self.dialect, self.header.indices(specs)
        content = self.content
        if dialect.aligning_spaces:
            content = with_tabs(content, dialect.aligning_spaces)
        body = _Body(content, dialect, first_line=self.lines_before + dialect.lines_above + 1)
        body, last_rows = body.without_notes() if self.ends_file else (body, [])
        check_cells(body.n_lines, len(used))

        labels = self._label_indices(last_rows)
        last = len(dialect.header) - 1
        indices = list(dict.fromkeys(used + labels + ([last] if dialect.aligning_spaces else [])))
        specs_by_index = dict(zip(used, specs.values(), strict=True))
        as_numbers = self._number_columns(body, specs_by_index, last_rows)
        if dialect.aligning_spaces:  # As text, the last column tells an NA from a short row.
            as_numbers.pop(last, None)
        frame, body = _parse(
            body, indices, as_numbers, decimal_comma=self.conventions.decimal_mark == ","
        )
        notices = body.swallowed_rows() if frame.height < body.n_lines else ()
        filled_rows = _filled_rows(frame, body)
        if filled_rows is not None:
            frame = frame[filled_rows]
        # Joining the chunks of all columns at once uses every core.
        columns = dict(zip(indices, frame.rechunk(), strict=True))

        def locate(row: int) -> str:
            return body.locate(row if filled_rows is None else filled_rows[row])

        # An empty cell leaves no trace between aligned columns, but its row then ends early.
        if dialect.aligning_spaces and columns[last].has_nulls():
            short_row = locate(columns[last].is_null().arg_true()[0])
            detail = f"The columns are aligned with spaces, but {short_row} has too few."
            raise Problem("ragged_row", f"{detail} Write NA for a missing value.")
        labels = [
            index for index in labels if index not in used or columns[index].dtype == pl.String
        ]
        cells = to_cells(
            specs,
            used=[columns[index] for index in used],
            label_columns=[columns[index] for index in labels],
            n=frame.height,
            locate=locate,
            conventions=self.conventions,
            follows_header=not self.lines_before,
        )
        yield cells._replace(notices=cells.notices + notices)

    def _label_indices(self, last_rows: Sequence[Row]) -> list[int]:
        """The first column, those of words, and any that says total at the foot of the table."""
        width = len(self.dialect.header)
        columns = islice(zip_longest(*self.dialect.sample[:BODY_ROWS], fillvalue=""), width)
        with_words = (
            index
            for index, cells in enumerate(columns)
            if index > 0 and not all(map(starts_as_number, set(cells) - MISSING_MARKS))
        )
        indices = [0, *islice(with_words, MOST_LABEL_COLUMNS - 1)]
        for row in last_rows:
            words = list(filterfalse(starts_as_number, row[:width]))
            indices += map(row.index, [*total_labels(words), *filter(names_statistic, words)])
        return list(dict.fromkeys(indices))

    def _number_columns(
        self, body: "_Body", specs: Mapping[int, ColumnSpec], last_rows: Sequence[Row]
    ) -> dict[int, _NumberColumn]:
        """The columns to try as numbers, because nothing would be learned from their text.

        This is only a guess at the quickest way. A column with a cell that does not fit is text.
        """
        decimal_mark = self.conventions.decimal_mark
        has_no_grouping_dots = decimal_mark == "." or not body.holds(b".")
        # Looking out for NA slows the parse by more than this search takes.
        usual_mark = "NA" if body.holds(b"N") else ""
        # The sample is of the file's start, whose rows of units say nothing of a later part.
        first_row = MOST_UNIT_ROWS if self.lines_before else 0
        rows = [*self.dialect.sample[first_row:FIRST_ROWS], *last_rows]
        cells_by_index = dict(enumerate(zip_longest(*rows, fillvalue="")))
        columns = {}
        for index, spec in specs.items():
            cells = set(cells_by_index.get(index, ())) - {""}
            marks = cells & MISSING_MARKS
            joined = "\n" + "\n".join(cells - marks)
            if decimal_mark == ",":
                joined = joined.replace(",", ".")
            if spec.kind == "date" or not _are_plain_numbers(joined):
                continue
            are_integers = "." not in joined and "e" not in joined.lower()
            as_labels = spec.kind == "category"
            if as_labels and (spec.levels or not are_integers):
                continue
            if are_integers and (as_labels or spec.use == "bare") and body.may_have_leading_zeros:
                continue
            missing_mark = min(marks, default=usual_mark)
            if has_no_grouping_dots and not as_labels:
                columns[index] = _NumberColumn(pl.Float64, missing_mark)
            elif are_integers:
                columns[index] = _NumberColumn(pl.Int64, missing_mark)
        return columns


def open_delimited(
    content: bytes, conventions: Conventions, needed: Sequence[str], optional: Sequence[str]
) -> DelimitedSheet:
    content = as_utf8(content, conventions.encoding)
    dialect = find_dialect(content, needed)
    try:
        header = ColumnNames(dialect.header, needed, optional)
    except Problem as problem:
        if problem.code != "unknown_column":
            raise
        raise Problem(problem.code, f"{problem.detail} {_ENCODING_ADVICE}") from None
    names_euros = dialect.separator != "," and "€" in "".join(dialect.header)
    conventions = conventions._replace(
        origin="text",
        sure_decimal_marks=numerals.sure_decimal_marks(dialect.sample),
        may_group_by_dots=dialect.separator == ";" or names_euros,
    )
    return DelimitedSheet(content=content, dialect=dialect, header=header, conventions=conventions)


class _Body:
    """The text below a header: where its rows lie, and on which lines of the file.

    `content` keeps the lines above the rows, since cutting them off would copy the rest.
    """

    def __init__(self, content: bytes, dialect: Dialect, first_line: int) -> None:
        self.content, self.dialect, self._first_line = content, dialect, first_line
        self._start = 0
        for _ in range(dialect.lines_above):
            line_end = content.find(b"\n", self._start)
            self._start = len(content) if line_end < 0 else line_end + 1

    @cached_property
    def n_lines(self) -> int:
        n_ends = count_byte(self.content, b"\n") - self.content.count(b"\n", 0, self._start)
        lacks_last_end = self._start < len(self.content) and not self.content.endswith(b"\n")
        return n_ends + 1 if lacks_last_end else n_ends

    def holds(self, text: bytes) -> bool:
        return self.content.find(text, self._start) >= 0

    def locate(self, row: int) -> str:
        return f"line {self._first_line + self._row_lines[row]}"

    @cached_property
    def may_have_leading_zeros(self) -> bool:
        """Whether any cell may start with a zero and another digit."""
        for chunk in self._chunks():
            before, first, second = chunk[:-2], chunk[1:-1], chunk[2:]
            # Line ends, tabs, spaces and the quote all come no later than the quote in ASCII.
            starts_cell = (before <= ord('"')) | (before == ord(self.dialect.separator))
            # Bytes are unsigned, so one below "0" wraps round to a large number.
            if (starts_cell & (first == ord("0")) & (second - ord("0") < 10)).any():
                return True
        return self._start == 0 and self.content[:1] == b"0" and self.content[1:2].isdigit()

    def has_harmless_quotes(self, n_rows: int) -> bool:
        """Whether a parse that found so many rows cannot have been misled by a quote."""
        if not self.holds(b'"'):
            return True
        last_line = self.content[self.content.rfind(b"\n", 0, -1) + 1 :]
        if n_rows != self.n_lines or last_line.count(b'"') % 2:
            return False
        if self.dialect.separator == " " or not self.holds(b" "):
            return True
        # polars does not take a quote after a space for the start of a quoted cell.
        pairs = ((chunk[:-1] == ord(" ")) & (chunk[1:] == ord('"')) for chunk in self._chunks())
        return not any(is_pair.any() for is_pair in pairs)

    def rewritten(self) -> "_Body":
        """The rows with regular quotes and line ends. It is this very object if they have them."""
        rows = self.content[self._start :]
        regular = with_line_feeds(rows) if b"\r" in rows else rows
        regular = with_regular_quotes(regular, self.dialect.separator, self._first_line)
        if regular == rows:
            return self
        return _Body(regular, self.dialect._replace(lines_above=0), self._first_line)

    def without_notes(self) -> tuple["_Body", list[Row]]:
        """The text without what stands below the table, and the table's last rows."""
        tail_start = max(self._start, len(self.content) - SAMPLE_BYTES)
        lines = self.content[tail_start:].splitlines(keepends=True)
        if tail_start > self._start:
            lines = lines[1:]  # The first line may be cut short.
        n_notes, width = 0, len(self.dialect.header)
        if width > 1:
            # A line with an odd number of quotes ends a cell that starts further up.
            upward = takewhile(lambda line: line.count(b'"') % 2 == 0, reversed(lines))
            n_notes = count_notes(map(self._split, upward), width)
        last_rows = [self._split(line) for line in lines[: len(lines) - n_notes][-_LAST_ROWS:]]
        if not n_notes:
            return self, last_rows
        content = self.content[: -sum(map(len, lines[-n_notes:]))]
        return _Body(content, self.dialect, self._first_line), last_rows

    def blank_among(self, rows: Integers) -> Integers:
        """Those of the rows that hold only separators, spaces and empty quotes."""
        # As the only cell of its row, "" is how a missing value is written.
        quote = '"' if len(self.dialect.header) > 1 else ""
        is_blank = re.compile(
            rf"[\s{re.escape(self.dialect.separator)}{quote}]*+".encode()
        ).fullmatch
        row_starts = self._line_starts[self._row_lines]
        bounds = zip(row_starts[rows], row_starts[rows + 1], strict=True)
        return rows[[bool(is_blank(self.content, start, stop)) for start, stop in bounds]]

    def swallowed_rows(self) -> tuple[Notice, ...]:
        """A warning if two stray quotes, such as ditto marks, make one cell of several rows."""
        separator, width = self.dialect.separator, len(self.dialect.header)
        for row in np.flatnonzero(np.diff(self._row_lines) > 1)[:SAMPLE_ROWS].tolist():
            start, stop = self._line_starts[self._row_lines[row : row + 2]]
            lines = self.content[start:stop].decode().splitlines()
            as_rows = (line.split(separator) for line in lines)
            if all(len(cells) >= width and any(map(starts_as_number, cells)) for cells in as_rows):
                message = (
                    f"A quoted cell that starts on {self.locate(row)} holds lines that look like "
                    "rows. They are read as its text. If they are rows, remove the quotes."
                )
                return (Notice("rows_in_quotes", message),)
        return ()

    def _split(self, line: bytes) -> Row:
        cells = split_line(line.decode().rstrip("\r\n"), self.dialect.separator)
        if self.dialect.aligning_spaces:  # The spaces of a note have become tabs too.
            has_number = any(map(starts_as_number, cells))
            is_prose = len(cells) != len(self.dialect.header) and not has_number
            if is_prose or starts_as_note(" ".join(cells)):
                return [" ".join(cells)]
        return cells

    def _chunks(self) -> Iterator[NDArray[np.uint8]]:
        """The rows' bytes in chunks, each of which overlaps its neighbours by one byte."""
        view = np.frombuffer(self.content, np.uint8)
        for start in range(max(self._start, 1), len(view), _CHUNK_BYTES):
            yield view[start - 1 : start + _CHUNK_BYTES + 1]

    @cached_property
    def _line_starts(self) -> Integers:
        """The offset at which each line starts, and then the end of the last."""
        starts = np.concatenate([[self._start], self._offsets(b"\n") + 1, [len(self.content)]])
        return starts[: self.n_lines + 1]

    @cached_property
    def _row_lines(self) -> Integers:
        """The index of the line on which each row starts, and then the number of lines."""
        quotes_before = self._offsets(b'"').searchsorted(self._line_starts)
        return np.flatnonzero(quotes_before % 2 == 0)

    def _offsets(self, byte: bytes) -> Integers:
        view = np.frombuffer(self.content, np.uint8)
        offsets = [
            start + np.flatnonzero(view[start : start + _CHUNK_BYTES] == byte[0])
            for start in range(self._start, len(view) + 1, _CHUNK_BYTES)
        ]
        return np.concatenate(offsets)


def _parse(
    body: _Body,
    indices: Sequence[int],
    as_numbers: Mapping[int, _NumberColumn],
    *,
    decimal_comma: bool,
) -> tuple[pl.DataFrame, _Body]:
    """The columns at these indices, and the text that they came from, rewritten if it had to be."""

    def try_as_numbers(body: _Body) -> pl.DataFrame | None:
        try:
            return _read_csv(body, indices, as_numbers, decimal_comma=decimal_comma)
        except POLARS_ERRORS:
            return None

    frame = try_as_numbers(body)
    if frame is None or len(_overlong_rows(frame)) or not body.has_harmless_quotes(frame.height):
        rewritten = body.rewritten()
        if rewritten is not body:
            body, frame = rewritten, try_as_numbers(rewritten)
    if frame is None:
        with unreadable_as("delimited text", advice=_ENCODING_ADVICE):
            frame = _read_csv(body, indices, {}, decimal_comma=False)
        frame = _cast_to_numbers(frame, as_numbers, decimal_comma=decimal_comma)
    overlong = _overlong_rows(frame)
    if len(overlong):
        dialect = body.dialect
        detail = f"There are more than the header's {len(dialect.header)} fields on"
        separator = " " if dialect.aligning_spaces else dialect.separator
        advice = f"Quote any cell that holds {separator!r}."
        raise Problem("ragged_row", f"{detail} {body.locate(overlong[0])}. {advice}")
    frame.drop_in_place(_SURPLUS)
    return frame, body


def _read_csv(
    body: _Body,
    indices: Sequence[int],
    as_numbers: Mapping[int, _NumberColumn],
    *,
    decimal_comma: bool,
) -> pl.DataFrame:
    """The columns, each named by its index, and then any cell beyond the header's last."""
    numeric = {str(index): column for index, column in as_numbers.items()}
    schema: dict[str, type[pl.DataType]] = {
        name: numeric[name].dtype if name in numeric else pl.String
        for name in map(str, range(len(body.dialect.header)))
    }
    # An empty field costs least as a boolean. A filled one then fails, and all are read as text.
    schema |= dict.fromkeys(_SPARE_FIELDS, pl.Boolean if numeric else pl.String)
    marks = {name: column.missing_mark for name, column in numeric.items() if column.missing_mark}
    extra_line = b"\n" if body.content.startswith(_ZLIB_STARTS) else b""
    scan = pl.scan_csv(
        extra_line + body.content,
        has_header=False,
        separator=body.dialect.separator,
        skip_lines=body.dialect.lines_above + len(extra_line),
        schema=schema,
        null_values=marks or None,
        decimal_comma=decimal_comma,
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
        raise_if_empty=False,
    )
    return scan.select(*map(str, indices), pl.coalesce(_SPARE_FIELDS).alias(_SURPLUS)).collect()


def _cast_to_numbers(
    frame: pl.DataFrame, as_numbers: Mapping[int, _NumberColumn], *, decimal_comma: bool
) -> pl.DataFrame:
    """Casts each column alone, so that a cell which is no number leaves only its own as text."""

    def cast(index: int) -> pl.Series:
        text = frame.get_column(str(index))
        with_points = text.str.replace(",", ".", literal=True) if decimal_comma else text
        values = with_points.cast(as_numbers[index].dtype, strict=False)
        return values if text.filter(values.is_null()).is_in(MISSING_MARK_LIST).all() else text

    return frame.with_columns(map_parts(cast, list(as_numbers), frame.height * len(as_numbers)))


def _overlong_rows(frame: pl.DataFrame) -> pl.Series:
    """The indices of the rows that have more filled cells than the header has."""
    surplus = frame.get_column(_SURPLUS)
    if surplus.null_count() == len(surplus):
        return surplus.clear()
    return (surplus.cast(pl.String).str.strip_chars() != "").arg_true()


def _filled_rows(frame: pl.DataFrame, body: _Body) -> Integers | None:
    """The rows that are not empty in every column of the file, or None if that is all of them."""
    if any(series.dtype != pl.String and not series.has_nulls() for series in frame):
        return None
    is_blank = np.ones(frame.height, bool)
    for series in frame:
        is_blank &= blank_cells(series)
        if not is_blank.any():
            return None
    blank_rows = body.blank_among(np.flatnonzero(is_blank))
    return np.delete(np.arange(frame.height), blank_rows) if len(blank_rows) else None
