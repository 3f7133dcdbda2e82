"""Numbers as people write them: decimal commas, thousands, currency, percent and brackets."""

import math
import re
from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np
import polars as pl

from ..arrays import Floats, Mask
from .header import BODY_ROWS, Row
from .labels import is_plain_number, spell, starts_as_number
from .table import Decimal

_CURRENCY_CODES = (
    "USD EUR GBP CHF JPY CNY RMB CAD AUD NZD HKD SGD INR KRW BRL MXN ARS CLP COP ZAR SEK DKK NOK "
    "ISK PLN CZK HUF RON BGN TRY RUB UAH ILS AED SAR THB IDR MYR PHP VND NGN KES EGP"
).replace(" ", "|")
CURRENCY = (
    rf"(?:[A-Z]{{0,2}}\p{{Sc}}|{_CURRENCY_CODES}|(?:kr|Fr|Rs|руб|лв)\.?"  # noqa: RUF001
    "|zł|Kč|Ft|lei|Rp|TL|грн|円|元|원)"
)
_MINUS_SIGNS = "\\-\u2212\u2013"
_GROUP_SPACES = " '\u2019\u2009\u00a0\u202f"  # These group digits beside either decimal mark.
_SPACES = "[ \u00a0\u202f]*"
_NEGATIVE = f"^[^0-9]*[({_MINUS_SIGNS}].*[0-9]|[0-9][^.,]*-$"
_FEWEST_STREAMED_LABELS = 50_000  # Streaming uses every core, but is slow to start.


def _number_pattern(decimal: str, thousands: str) -> str:
    # Groups of two digits are Indian lakhs and crores.
    grouped = rf"[1-9][0-9]{{0,2}}(?:{thousands}[0-9]{{2,3}})*{thousands}[0-9]{{3}}"
    spaced = rf"[1-9][0-9]{{0,2}}(?:[{_GROUP_SPACES}][0-9]{{3}})+"
    fraction = rf"{decimal}(?:[0-9]*|[{_MINUS_SIGNS}]{{1,2}})"  # A price of 850,- has no cents.
    digits = rf"(?:(?:[0-9]+|{grouped}|{spaced})(?:{fraction})?|{decimal}[0-9]+)"
    bare = rf"{digits}(?:[eE][+-]?[0-9]+)?"
    amount = rf"(?:(?:{CURRENCY}{_SPACES})?{bare}|{bare}{_SPACES}(?:%|{CURRENCY}))"
    minus = f"[{_MINUS_SIGNS}]"
    signed = rf"[+{_MINUS_SIGNS}]?{_SPACES}{amount}|{CURRENCY}{_SPACES}{minus}{bare}|{amount}-"
    # Accountants put a loss in brackets, and write a dash for zero.
    accounting = rf"\( *{amount} *\)|{CURRENCY} *\({bare}\)|\p{{Sc}} *-|-{_SPACES}\p{{Sc}}"
    # A spreadsheet keeps a number as text by writing '12 or ="12".
    return rf"""^(?:'?(?:{signed})|{accounting}|="{bare}")$"""


PATTERNS: dict[Decimal, str] = {
    ".": _number_pattern(decimal=r"\.", thousands=","),
    ",": _number_pattern(decimal=",", thousands=r"\."),
}
ANY_NUMBER = "|".join(PATTERNS.values())

# This matches a plain number whose dot cannot be one that groups thousands, as that of 1.020 can.
_has_sure_point = re.compile(
    r"(?![-+]?[1-9][0-9]{0,2}\.[0-9]{3}$)[-+]?[0-9]*\.[0-9]+(?:[eE][-+]?[0-9]+)?"
).fullmatch


def parse(labels: pl.Series, mark: Decimal) -> Floats:
    """The number that each label spells with this decimal mark, or NaN."""
    values = np.full(len(labels), np.nan)
    is_number = matches(labels, PATTERNS[mark])
    if not is_number.any():
        return values
    labels = labels.filter(is_number)
    # A column has only one currency, so the first is the only one to remove.
    currency = map(currency_of, labels.filter(matches(labels, CURRENCY)).head(1))
    formatting = [*currency, *_GROUP_SPACES, "," if mark == "." else ".", *'%()="\u2212\u2013']
    digits = pl.first().str.replace_many(formatting, [""], leftmost=True).str.strip_chars("+-")
    parsed = digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    dash_as_zero = pl.when(~pl.first().str.contains("[0-9]")).then(0.0)
    magnitudes = evaluate(labels, pl.coalesce(parsed, dash_as_zero)).to_numpy()
    signs = np.where(matches(labels, _NEGATIVE), -1.0, 1.0)
    values[is_number] = signs * magnitudes / np.where(matches(labels, "%"), 100.0, 1.0)
    return values


def currency_of(label: str) -> str:
    return str(pl.Series([label]).str.extract(CURRENCY, 0).item())


def plain_spellings(labels: Sequence[str], mark: Decimal) -> dict[str, str]:
    """The plain spelling of each formatted number. 1,10 becomes 1.10, and so stays unlike 1,1."""
    values = parse(pl.Series(labels, dtype=pl.String), mark).tolist()
    spellings = {}
    for label, value in zip(labels, values, strict=True):
        if math.isfinite(value):
            with_point = label.replace(",", ".")
            is_same_number = is_plain_number(with_point) and float(with_point) == value
            spellings[label] = with_point if is_same_number else spell(value)
    return {old: new for old, new in spellings.items() if old != new}


def sure_decimal_marks(rows: Sequence[Row]) -> frozenset[Decimal]:
    """The decimal marks that the columns of numbers in these rows are sure to use."""
    if not any("," in "".join(row) for row in rows):
        return frozenset(["."] if _shows_point(rows) else [])
    columns = list(zip_longest(*rows, fillvalue=""))
    cells = pl.Series(list(chain.from_iterable(columns)), dtype=pl.String).str.strip_chars()
    shape = len(columns), len(rows)
    fits_point = matches(cells, PATTERNS["."]).reshape(shape)
    fits_comma = matches(cells, PATTERNS[","]).reshape(shape)
    has_digit = matches(cells, "[0-9]").reshape(shape)
    is_numeric = 2 * (fits_point | fits_comma).sum(axis=1) > has_digit.sum(axis=1)
    is_sure: dict[Decimal, Mask] = {".": fits_point & ~fits_comma, ",": fits_comma & ~fits_point}
    return frozenset(mark for mark in is_sure if is_sure[mark][is_numeric].any())


def _shows_point(rows: Sequence[Row]) -> bool:
    """Whether a sure decimal point stands in a column whose first cells are mostly numbers."""
    for row in rows:
        for index, cell in enumerate(row):
            if "." in cell and _has_sure_point(cell.strip()):
                first_cells = (top[index].strip() for top in rows[:BODY_ROWS] if index < len(top))
                filled = list(filter(None, first_cells))
                if 2 * len(list(filter(starts_as_number, filled))) >= len(filled):
                    return True
    return False


def matches(labels: pl.Series, pattern: str) -> Mask:
    """Which labels contain the pattern."""
    return evaluate(labels, pl.first().str.contains(pattern).fill_null(False)).to_numpy()


def evaluate(labels: pl.Series, expression: pl.Expr) -> pl.Series:
    """The value of an expression in which `pl.first()` stands for the labels."""
    query = labels.to_frame().lazy().select(expression)
    if len(labels) > _FEWEST_STREAMED_LABELS:
        return query.collect(engine="streaming").to_series()
    return query.collect(engine="in-memory", optimizations=pl.QueryOptFlags.none()).to_series()
