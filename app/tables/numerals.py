"""Numbers as people write them: decimal commas, thousands, currency, percent and brackets."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import polars as pl

from ..arrays import Floats, Mask
from .conventions import Conventions, Decimal
from .labels import PLAIN_NUMBER

_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CAD|AUD|[SDN][EKO]K|PLN|kr|zł|Kč|Ft)"
_MINUS = "\\-\u2212\u2013"
_SPACERS = " '\u2019\u2009\u00a0\u202f"
_GAP = "[ \u00a0\u202f]*"
_MANY_LABELS = 50_000


class Doubt(Exception):
    """Some labels cannot be read in one sure way. An option may settle it."""

    def __init__(self, labels: Mask, reason: str, option: str | None = None) -> None:
        super().__init__(labels, reason, option)


def _pattern(point: str, comma: str) -> str:
    # Groups of two digits are Indian lakhs and crores.
    grouped = rf"[1-9][0-9]{{0,2}}(?:{comma}[0-9]{{2,3}})*{comma}[0-9]{{3}}"
    spaced = rf"[1-9][0-9]{{0,2}}(?:[{_SPACERS}][0-9]{{3}})+"
    digits = rf"(?:(?:[0-9]+|{grouped}|{spaced})(?:{point}[0-9]*)?|{point}[0-9]+)"
    bare = rf"{digits}(?:[eE][+-]?[0-9]+)?"
    amount = rf"(?:(?:{_CURRENCY}{_GAP})?{bare}|{bare}{_GAP}(?:%|{_CURRENCY}))"
    signed = rf"[+{_MINUS}]?{_GAP}{amount}|{_CURRENCY}{_GAP}[{_MINUS}]{bare}|{amount}-"
    # Accountants put a loss in brackets, and write a dash for nothing.
    bracketed = rf"\( *{amount} *\)|{_CURRENCY} *\({bare}\)|\p{{Sc}} *-|-{_GAP}\p{{Sc}}"
    # A spreadsheet keeps a number as text by writing '12 or ="12".
    return rf"""^(?:'?(?:{signed})|{bracketed}|="{bare}")$"""


_PATTERNS: dict[Decimal, str] = {".": _pattern(r"\.", ","), ",": _pattern(",", r"\.")}


def recognised(labels: pl.Series, conventions: Conventions | None) -> Mask:
    if conventions is None:
        return matches(labels, f"^{PLAIN_NUMBER}$")
    return matches(labels, "|".join(_PATTERNS.values()))


def values(labels: pl.Series, conventions: Conventions | None) -> Floats:
    """The values of labels that are all recognised or empty."""
    if conventions is None:
        return labels.cast(pl.Float64, strict=False).to_numpy()
    currency = _currency(labels)
    thousands = "," if _decimal_mark(labels, conventions) == "." else "."
    ornaments = [*currency, *_SPACERS, thousands, *'%()="\u2212\u2013']
    plain = pl.first().str.replace_many(ornaments, [""]).str.strip_chars("+-")
    figures = plain.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    nothing = pl.when(pl.first() != "").then(0.0)
    signs = np.where(matches(labels, f"^[^0-9]*[({_MINUS}].*[0-9]|[0-9].*-$"), -1.0, 1.0)
    units = np.where(matches(labels, "%"), 100.0, 1.0)
    found = evaluate(labels, pl.coalesce(figures, nothing)).to_numpy()
    return np.asarray(found * signs / units)


def marks_shown(columns: Sequence[Sequence[str]]) -> frozenset[Decimal]:
    """The decimal marks that columns of numbers are sure to use."""
    labels = as_series(list(chain.from_iterable(columns))).str.strip_chars()
    point, comma, digit = (matches(labels, pattern) for pattern in (*_PATTERNS.values(), "[0-9]"))
    shown: set[Decimal] = set()
    stop = 0
    for column in columns:
        own = slice(stop, stop := stop + len(column))
        if 2 * (point[own] | comma[own]).sum() > digit[own].sum():
            shown |= _sure_marks(point[own], comma[own])
    return frozenset(shown)


def with_marks_shown(conventions: Conventions, frame: pl.DataFrame) -> Conventions:
    """Adds what the frame's text shows. Until a comma turns up, there is no doubt to settle."""
    texts = [series for series in frame if series.dtype == pl.String]
    if conventions.decimal or conventions.marks_shown:
        return conventions
    if not any(matches(text, "[0-9],[0-9]").any() for text in texts):
        return conventions
    columns = [text.drop_nulls().unique(maintain_order=True).head(_MANY_LABELS) for text in texts]
    return conventions._replace(marks_shown=marks_shown([text.to_list() for text in columns]))


def as_series(labels: Sequence[str]) -> pl.Series:
    return pl.Series(labels, dtype=pl.String)


def matches(labels: pl.Series, pattern: str) -> Mask:
    return evaluate(labels, pl.first().str.contains(pattern).fill_null(False)).to_numpy()


def evaluate(labels: pl.Series, expression: pl.Expr) -> pl.Series:
    """The streaming engine uses every core, which repays its start only for many labels."""
    query = labels.to_frame().lazy().select(expression)
    if len(labels) > _MANY_LABELS:
        return query.collect(engine="streaming").to_series()
    return query.collect(engine="in-memory", optimizations=pl.QueryOptFlags.none()).to_series()


def _sure_marks(point: Mask, comma: Mask) -> set[Decimal]:
    only: dict[Decimal, Mask] = {".": point & ~comma, ",": comma & ~point}
    return {mark for mark, labels in only.items() if labels.any()}


def _decimal_mark(labels: pl.Series, conventions: Conventions) -> Decimal:
    point, comma = (matches(labels, pattern) for pattern in _PATTERNS.values())
    sure = _sure_marks(point, comma)
    if conventions.decimal or sure:
        mark = conventions.decimal or ("." if point.sum() >= comma.sum() else ",")
        if sure - {mark}:
            cause = "`decimal` says" if conventions.decimal else "other cells show"
            reason = f"is not a number if the decimal mark is '{mark}', as {cause}."
            raise Doubt((point ^ comma) & (comma if mark == "." else point), reason)
        return mark
    if len(conventions.marks_shown) == 1:
        return next(iter(conventions.marks_shown))
    doubtful = matches(labels, "[.,]" if conventions.marks_shown else ",")
    if doubtful.any():
        reason = "may hold a decimal mark or a thousands separator. Set `decimal` to '.' or ','."
        raise Doubt(doubtful, reason, "decimal")
    return "."


def _currency(labels: pl.Series) -> list[str]:
    """The one currency that the labels are in, if any."""
    priced = matches(labels, _CURRENCY)
    if not priced.any():
        return []
    sign: str = labels.slice(int(priced.argmax()), 1).str.extract(_CURRENCY, 0).item()
    other = priced & ~matches(labels, f"(?:^|[^A-Z]){pl.escape_regex(sign)}")
    if other.any():
        raise Doubt(other, f"is in another currency than the cells in {sign}.")
    return [sign]
