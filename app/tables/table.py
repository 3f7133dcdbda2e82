"""Typed columns, what is known of them before they are read, and what their source must offer."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np

from ..arrays import Floats, Integers, Mask
from ..errors import Notice, Problem

Kind = Literal["numeric", "date", "category"]
Decimal = Literal[".", ","]
DateOrder = Literal["dmy", "mdy"]
SummaryRows = Literal["keep", "drop"]
Selection = slice | Integers

Locator = Callable[[int], str]
"""A function that names a row as its author sees it: "row 3" in JSON, "line 7" in a file."""

LARGEST_EXACT_INTEGER = 2**53
"""Beyond this, a float no longer holds every digit of a whole number, such as an id."""


class Numbers(NamedTuple):
    """A column of finite values, with NaN where one is missing. Dates are days since 1970-01-01."""

    values: Floats
    complete: bool
    """Whether no value is missing."""
    kind: Kind = "numeric"
    is_single: bool = False
    """Whether the values were stored in single precision, and so carry its rounding."""

    def missing(self) -> Mask:
        return np.isnan(self.values)

    def take(self, rows: Selection) -> "Numbers":
        return Numbers(self.values[rows], self.complete, kind=self.kind, is_single=self.is_single)


class Categories(NamedTuple):
    """A column of codes. Each is an index into `labels`, or -1 where the value is missing."""

    codes: Integers
    labels: Sequence[str]
    complete: bool
    """Whether no value is missing."""
    kind: Kind = "category"
    ordered: bool = False
    """Whether the labels already stand in the order of levels."""

    def missing(self) -> Mask:
        return self.codes < 0

    def take(self, rows: Selection) -> "Categories":
        return Categories(self.codes[rows], self.labels, self.complete, ordered=self.ordered)


Column = Numbers | Categories


class Table(NamedTuple):
    columns: dict[str, Column]
    n: int
    locate: Locator
    from_file: bool = False
    notices: tuple[Notice, ...] = ()
    unreadable: Mapping[str, Problem] = {}
    """The refusal that each tolerant column was spared, by the column's name."""


class ColumnSpec(NamedTuple):
    """What is known of a column before it is read. Without a kind, its cells decide."""

    kind: Kind | None = None
    levels: tuple[str, ...] = ()
    tolerant: bool = False
    """Whether the column is only shown or passed on. If it cannot be read it is then kept as text,
    and is not refused."""
    use: Literal["bare", "value", "response"] | None = None
    """How the formula uses it: "bare" as in `y ~ x`, as a "value" as in `y ~ log(x)`, or as the
    "response". Only a bare 007 may be an id, and only a value takes a month for a date."""


IN_MEMORY_MARK = b"leastwise.in_memory"
"""The key in an Arrow schema's metadata by which the Python client marks a table in memory."""
NAMES_ONLY = b"names only"
"""The value of that key when the client holds back all cells, to learn which it must send."""


class Conventions(NamedTuple):
    """How the cells are written: the request's options, and then what the reader has found."""

    decimal: Decimal | None = None
    date_order: DateOrder | None = None
    sheet: str | None = None
    encoding: str | None = None
    missing_values: tuple[str, ...] | None = None
    """An empty list, unlike None, says that no number is a code for a missing value."""
    summary_rows: SummaryRows | None = None
    spellings: Mapping[str, Sequence[str]] = {}
    """By column, which to keep of labels that are spelt alike."""

    origin: Literal["json", "memory", "typed", "text"] = "json"
    """Parquet, Arrow and Stata files are typed. A workbook counts as text, as people fill it in.
    A table in the Python client's memory comes as Arrow, but like JSON it holds only data."""
    sure_decimal_marks: frozenset[Decimal] = frozenset()
    """The decimal marks that the file's first rows leave no doubt about."""
    may_group_by_dots: bool = False
    """Whether 1.020 may exceed a thousand though no decimal comma is seen, as with semicolons."""

    @property
    def may_have_summaries(self) -> bool:
        return self.origin in ("typed", "text") and self.summary_rows != "keep"

    @property
    def decimal_mark(self) -> Decimal | None:
        """The decimal mark of every column, if it is known before they are read."""
        if self.decimal is None and len(self.sure_decimal_marks) == 1:
            return next(iter(self.sure_decimal_marks))
        return self.decimal


class Sheet(Protocol):
    """A table whose names are known, and whose cells are read only when asked for."""

    @property
    def names(self) -> Sequence[str]: ...

    def read(self, specs: Mapping[str, ColumnSpec]) -> Table: ...


class Source(Protocol):
    def open(self, needed: Sequence[str], optional: Sequence[str] = ()) -> Sheet:
        """The sheet, with these columns spelt as they are here. A needed one must be present."""
        ...


def numbers(values: Floats, kind: Kind = "numeric") -> Numbers:
    """The values as a column, once they have been searched for NaN."""
    return Numbers(values, is_complete(values), kind)


def is_complete(values: Floats) -> bool:
    # A sum of squares is NaN only if a value is, and takes no temporary array.
    flat = values.ravel("K")
    return not math.isnan(flat.dot(flat))


def row_number(index: int) -> str:
    return f"row {index + 1}"
