"""The habits of a file that its reader allows for. JSON has none: it is read exactly."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

Decimal = Literal[".", ","]
DateOrder = Literal["dmy", "mdy"]

MISSING_MARKS = frozenset(
    {"", "NA", "N/A", "n/a", "NaN", "nan", "NAN", "null", "NULL", "?", "."}
    | {"<NA>", "NaT", "\\N", "-nan"}  # pandas, database dumps, and C
    | {"#N/A", "#NV", "#N/D", "#N/B"}  # Excel, in several languages
)

GAP = (
    r"\.\.\.?|…|:(?: ?[a-z]{1,3})?|\.[a-z_]|#[^#a-z]{2,20}[!?]|#GETTING_DATA|#\u041d/Д|Err:[0-9]{3}"
)
"""Missing only among numbers: the marks of the World Bank, Eurostat, Stata and spreadsheets."""

is_gap = re.compile(GAP).fullmatch
starts_as_number = re.compile(r"[-+(]?[$€£]?[.,]?[0-9]").match
is_rule = re.compile(r"(?=[+|:\s]*+---)[-+|:,;\s]*+").fullmatch
"""A line of dashes, as SQL clients and Markdown draw."""

_SPACES = re.compile("[\u00a0\u202f]")


class Conventions(NamedTuple):
    """What the request says of its rows, and then what their reader has found."""

    decimal: Decimal | None = None
    date_order: DateOrder | None = None
    sheet: str | None = None
    encoding: str | None = None
    missing_values: tuple[str, ...] = ()
    spellings: Mapping[str, Sequence[str]] = {}

    origin: Literal["json", "typed", "text"] = "json"
    """Parquet and Arrow are typed. A workbook counts as text, since people fill it in."""
    marks_shown: frozenset[Decimal] = frozenset()
    """The decimal marks that the file's first rows leave no doubt about."""
    may_group_by_dots: bool = False
    """Whether 1.020 may be a thousand though no comma shows it, as between semicolons."""

    @property
    def mark(self) -> Decimal | None:
        """The decimal mark of every column, if it is known before they are read."""
        return self.decimal or (min(self.marks_shown) if len(self.marks_shown) == 1 else None)


def tidied(cell: str) -> str:
    if not cell.isascii():
        cell = _SPACES.sub(" ", unicodedata.normalize("NFC", cell))
    return cell.strip(" \t\r\n\0\ufeff\u200b")


def is_missing_mark(cell: str) -> bool:
    return cell in MISSING_MARKS or not cell.strip("*")
