"""The habits of a file that its reader allows for. JSON has none: it is read exactly."""

import re
import unicodedata
from typing import Literal, NamedTuple

Decimal = Literal[".", ","]
DateOrder = Literal["dmy", "mdy"]

MISSING_MARKS = frozenset(
    {"", "NA", "N/A", "n/a", "NaN", "nan", "NAN", "null", "NULL", "?", "."}
    | {"<NA>", "NaT", "\\N"}  # pandas, and database dumps
    | {"#N/A", "#NV", "#N/D", "#N/B"}  # Excel, in several languages
)

starts_as_number = re.compile(r"[-+(]?[$€£]?[.,]?[0-9]").match
is_rule = re.compile(r"(?=[+|:\s]*+---)[-+|:,;\s]*+").fullmatch
"""A line of dashes, as SQL clients and Markdown draw."""

_SPACES = re.compile("[\u00a0\u202f]")


class Conventions(NamedTuple):
    decimal: Decimal | None = None
    date_order: DateOrder | None = None
    sheet: str | None = None
    marks_shown: frozenset[Decimal] = frozenset()
    """The decimal marks that the file's columns leave no doubt about."""

    @property
    def has_decimal_commas(self) -> bool:
        return self.decimal == "," if self.decimal else "," in self.marks_shown


def tidied(cell: str) -> str:
    if not cell.isascii():
        cell = _SPACES.sub(" ", unicodedata.normalize("NFC", cell))
    return cell.strip(" \t\r\n\0\ufeff\u200b")


def is_missing_mark(cell: str) -> bool:
    return cell in MISSING_MARKS or not cell.strip("*")
