"""Numbers as people write them: decimal commas, thousands, currency, percent and brackets."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from app.arrays import Floats, Mask
from app.tables.conventions import Conventions, Decimal
from app.tables.labels import PLAIN_NUMBER

_CURRENCY = r"[A-Z]{0,2}\p{Sc}"
_MINUS = "\\-\u2212\u2013"
_SPACERS = " '\u2019\u2009"


class Doubt(Exception):
    """Some labels cannot be read in one sure way."""

    def __init__(self, labels: Mask, reason: str) -> None:
        self.labels, self.reason = labels, reason


def _pattern(point: str, comma: str) -> str:
    # Groups of two digits are Indian lakhs and crores.
    grouped = rf"[1-9][0-9]{{0,2}}(?:{comma}[0-9]{{2,3}})*{comma}[0-9]{{3}}"
    spaced = rf"[1-9][0-9]{{0,2}}(?:[{_SPACERS}][0-9]{{3}})+"
    digits = rf"(?:(?:[0-9]+|{grouped}|{spaced})(?:{point}[0-9]*)?|{point}[0-9]+)"
    bare = rf"{digits}(?:[eE][+-]?[0-9]+)?"
    amount = rf"(?:(?:{_CURRENCY} *)?{bare}|{bare} *(?:%|\p{{Sc}}))"
    signed = rf"[+{_MINUS}]? *{amount}|{_CURRENCY} *[{_MINUS}]{bare}|{amount}-"
    bracketed = rf"\( *{amount} *\)|{_CURRENCY} *\({bare}\)"
    # A spreadsheet keeps a number as text by writing '12 or ="12".
    return rf"""^(?:'?(?:{signed})|{bracketed}|="{bare}")$"""


_PATTERNS: dict[Decimal, str] = {".": _pattern(r"\.", ","), ",": _pattern(",", r"\.")}


def recognised(labels: Sequence[str], conventions: Conventions | None) -> Mask:
    if conventions is None:
        return matches(labels, f"^{PLAIN_NUMBER}$")
    return matches(labels, "|".join(_PATTERNS.values()))


def values(labels: Sequence[str], conventions: Conventions | None) -> Floats:
    """The values of labels that are all recognised or empty."""
    text = pl.Series(labels, dtype=pl.String)
    if conventions is None:
        return text.cast(pl.Float64, strict=False).to_numpy()
    _check_currency(text)
    decimal = _decimal_mark(text, conventions)
    ornament = f"^[^0-9.,]+|[^0-9]+$|[{_SPACERS}{',' if decimal == '.' else '.'}]"
    digits = text.str.replace_all(ornament, "").str.replace(",", ".", literal=True)
    signs = np.where(matches(text, f"^[^0-9]*[({_MINUS}]|-$"), -1.0, 1.0)
    units = np.where(matches(text, "%"), 100.0, 1.0)
    return np.asarray(digits.cast(pl.Float64, strict=False).to_numpy() * signs / units)


def marks_shown(columns: Iterable[Sequence[str] | pl.Series]) -> frozenset[Decimal]:
    """The decimal marks that columns of numbers are sure to use."""
    shown: set[Decimal] = set()
    for labels in columns:
        point, comma = (matches(labels, pattern) for pattern in _PATTERNS.values())
        if 2 * (point | comma).sum() > matches(labels, "[0-9]").sum():
            shown |= _sure_marks(point, comma)
    return frozenset(shown)


def matches(labels: Sequence[str] | pl.Series, pattern: str) -> Mask:
    text = pl.Series(labels, dtype=pl.String)
    return text.str.contains(pattern).fill_null(False).to_numpy()


def _sure_marks(point: Mask, comma: Mask) -> set[Decimal]:
    only: dict[Decimal, Mask] = {".": point & ~comma, ",": comma & ~point}
    return {mark for mark, labels in only.items() if labels.any()}


def _decimal_mark(text: pl.Series, conventions: Conventions) -> Decimal:
    point, comma = (matches(text, pattern) for pattern in _PATTERNS.values())
    sure = _sure_marks(point, comma)
    if conventions.decimal or sure:
        mark = conventions.decimal or ("." if point.sum() >= comma.sum() else ",")
        if sure - {mark}:
            cause = "`decimal` says" if conventions.decimal else "other cells show"
            reason = f"is not a number if the decimal mark is '{mark}', as {cause}."
            raise Doubt(~(point if mark == "." else comma), reason)
        return mark
    if len(conventions.marks_shown) == 1:
        return next(iter(conventions.marks_shown))
    doubtful = matches(text, "[.,]" if conventions.marks_shown else ",")
    if doubtful.any():
        reason = "may hold a decimal mark or a thousands separator. Set `decimal` to '.' or ','."
        raise Doubt(doubtful, reason)
    return "."


def _check_currency(text: pl.Series) -> None:
    signs = text.filter(text.str.contains(r"\p{Sc}")).str.extract(_CURRENCY, 0)
    if signs.n_unique() > 1:
        other = text.str.extract(_CURRENCY, 0).fill_null(signs[0]) != signs[0]
        raise Doubt(other.to_numpy(), f"is in another currency than the cells in {signs[0]}.")
