"""The habits of a file that its reader allows for. JSON has none: it is read exactly."""

import re
import unicodedata
from typing import Literal, NamedTuple

Decimal = Literal[".", ","]
DateOrder = Literal["dmy", "mdy"]

MISSING_MARKS = frozenset(
    ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "null", "NULL", "\\N", "?", ".")
)

_SPACES = re.compile("[\u00a0\u202f]")


class Conventions(NamedTuple):
    decimal: Decimal | None = None
    date_order: DateOrder | None = None
    sheet: str | None = None
    marks_shown: frozenset[Decimal] = frozenset()
    """The decimal marks that the file's columns leave no doubt about."""


def tidied(cell: str) -> str:
    if not cell.isascii():
        cell = _SPACES.sub(" ", unicodedata.normalize("NFC", cell))
    return cell.strip(" \t\r\n\0\ufeff\u200b")


def is_missing_mark(cell: str) -> bool:
    return cell in MISSING_MARKS or not cell.strip("*")
