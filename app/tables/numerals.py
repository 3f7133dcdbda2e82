"""Numbers as people write them: decimal commas, thousands, currency, percent and brackets."""

import math
import re
from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np
import polars as pl

from ..arrays import Floats, Mask
from .labels import is_plain_number, spell, starts_as_number
from .table import Decimal

_CODES = (
    "USD EUR GBP CHF JPY CNY RMB CAD AUD NZD HKD SGD INR KRW BRL MXN ARS CLP COP ZAR SEK DKK NOK "
    "ISK PLN CZK HUF RON BGN TRY RUB UAH ILS AED SAR THB IDR MYR PHP VND NGN KES EGP"
)
CURRENCY = (
    rf"(?:[A-Z]{{0,2}}\p{{Sc}}|{_CODES.replace(' ', '|')}|(?:kr|Fr|Rs|руб|лв)\.?"  # noqa: RUF001
    "|zł|Kč|Ft|lei|Rp|TL|грн|円|元|원)"
)
_MINUS = "\\-\u2212\u2013"
_SPACERS = " '\u2019\u2009\u00a0\u202f"
_GAP = "[ \u00a0\u202f]*"
_MANY_LABELS = 50_000


def _pattern(point: str, comma: str) -> str:
    # Groups of two digits are Indian lakhs and crores.
    grouped = rf"[1-9][0-9]{{0,2}}(?:{comma}[0-9]{{2,3}})*{comma}[0-9]{{3}}"
    spaced = rf"[1-9][0-9]{{0,2}}(?:[{_SPACERS}][0-9]{{3}})+"
    fraction = rf"{point}(?:[0-9]*|[{_MINUS}]{{1,2}})"  # a price of 850,- has no cents
    digits = rf"(?:(?:[0-9]+|{grouped}|{spaced})(?:{fraction})?|{point}[0-9]+)"
    bare = rf"{digits}(?:[eE][+-]?[0-9]+)?"
    amount = rf"(?:(?:{CURRENCY}{_GAP})?{bare}|{bare}{_GAP}(?:%|{CURRENCY}))"
    signed = rf"[+{_MINUS}]?{_GAP}{amount}|{CURRENCY}{_GAP}[{_MINUS}]{bare}|{amount}-"
    # Accountants put a loss in brackets, and write a dash for nothing.
    bracketed = rf"\( *{amount} *\)|{CURRENCY} *\({bare}\)|\p{{Sc}} *-|-{_GAP}\p{{Sc}}"
    # A spreadsheet keeps a number as text by writing '12 or ="12".
    return rf"""^(?:'?(?:{signed})|{bracketed}|="{bare}")$"""


PATTERNS: dict[Decimal, str] = {".": _pattern(r"\.", ","), ",": _pattern(",", r"\.")}
ANY_NUMBER = "|".join(PATTERNS.values())

_is_sure_point = re.compile(
    r"(?![-+]?[1-9][0-9]{0,2}\.[0-9]{3}$)[-+]?[0-9]*\.[0-9]+(?:[eE][-+]?[0-9]+)?"
).fullmatch


def values(labels: pl.Series, mark: Decimal) -> Floats:
    """NaN for a label that is no number with this decimal mark."""
    found = np.full(len(labels), np.nan)
    if not (fits := matches(labels, PATTERNS[mark])).any():
        return found
    labels = labels.filter(fits)
    signs = {currency_of(label)[0] for label in labels.filter(matches(labels, CURRENCY)).head(1)}
    ornaments = [*signs, *_SPACERS, "," if mark == "." else ".", *'%()="\u2212\u2013']
    plain = pl.first().str.replace_many(ornaments, [""], leftmost=True).str.strip_chars("+-")
    figures = plain.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    nothing = pl.when(~pl.first().str.contains("[0-9]")).then(0.0)
    sides = np.where(matches(labels, f"^[^0-9]*[({_MINUS}].*[0-9]|[0-9][^.,]*-$"), -1.0, 1.0)
    units = np.where(matches(labels, "%"), 100.0, 1.0)
    found[fits] = evaluate(labels, pl.coalesce(figures, nothing)).to_numpy() * sides / units
    return found


def currency_of(label: str) -> tuple[str, str]:
    """The label's currency, and the pattern of any label in the same one."""
    sign: str = pl.Series([label]).str.extract(CURRENCY, 0).item()
    return sign, f"(?:^|[^A-Z]){pl.escape_regex(sign)}"


def plainly_spelt(labels: Sequence[str], mark: Decimal) -> dict[str, str]:
    """The labels that are numbers, in plain digits. 1,10 becomes 1.10, and so stays unlike 1,1."""
    found = values(pl.Series(labels, dtype=pl.String), mark).tolist()
    names = {}
    for label, value in zip(labels, found, strict=True):
        if math.isfinite(value):
            pointed = label.replace(",", ".")
            is_same = is_plain_number(pointed) and float(pointed) == value
            names[label] = pointed if is_same else spell(value)
    return {old: new for old, new in names.items() if old != new}


def marks_shown(rows: Sequence[Sequence[str]]) -> frozenset[Decimal]:
    """The decimal marks that the columns of numbers in these rows are sure to use."""
    if not any("," in "".join(row) for row in rows):
        return frozenset(["."] if _shows_point(rows) else [])
    columns = list(zip_longest(*rows, fillvalue=""))
    labels = pl.Series(list(chain.from_iterable(columns)), dtype=pl.String).str.strip_chars()
    point, comma, digit = (
        matches(labels, pattern).reshape(len(columns), -1)
        for pattern in (*PATTERNS.values(), "[0-9]")
    )
    numeric = 2 * (point | comma).sum(axis=1) > digit.sum(axis=1)
    only: dict[Decimal, Mask] = {".": point & ~comma, ",": comma & ~point}
    return frozenset(mark for mark, cells in only.items() if cells[numeric].any())


def _shows_point(rows: Sequence[Sequence[str]]) -> bool:
    """Without commas, the first sure point in a column that starts with numbers is enough."""
    for row in rows:
        for place, cell in enumerate(row):
            if "." in cell and _is_sure_point(cell.strip()):
                cells = [other[place].strip() for other in rows[:20] if place < len(other)]
                if 2 * sum(map(bool, map(starts_as_number, cells))) >= sum(map(bool, cells)):
                    return True
    return False


def matches(labels: pl.Series, pattern: str) -> Mask:
    return evaluate(labels, pl.first().str.contains(pattern).fill_null(False)).to_numpy()


def evaluate(labels: pl.Series, expression: pl.Expr) -> pl.Series:
    """The streaming engine uses every core, which repays its start only for many labels."""
    query = labels.to_frame().lazy().select(expression)
    if len(labels) > _MANY_LABELS:
        return query.collect(engine="streaming").to_series()
    return query.collect(engine="in-memory", optimizations=pl.QueryOptFlags.none()).to_series()
