"""The labels of a column of text as numbers or dates, and the signs of which they are."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from ..arrays import Floats, Mask
from ..forks import require_polars
from . import dates, numerals
from .labels import PLAIN_NUMBER
from .missing import GAP
from .numerals import matches
from .summaries import total_labels
from .table import Conventions, DateOrder, Decimal

# A limit, an estimate, a footnote or a unit beside a number: <1, ~5, 10 b, 3.2 (p), 12 kg.
# Or a laboratory's word for a reading past its limit: <LOD, ND.
_FLAGGED = (
    r"^(?:[<>≤≥~≈=*\[]{1,2} ?|(?i:ca?|approx)\.? ?)?[-+−]?\p{Sc}?[.,]?[0-9][0-9.,' ]*"
    r"(?:[eE][-+]?[0-9]+)?[^0-9]{0,12}$"
    r"|^[<>≤≥] ?[A-Za-z]{2,4}$|^(?i:n\.?d\.?|b[dq]l|blq)$"
)


class Values:
    """Most labels are plain numbers, so the patterns are tried only on the rest."""

    def __init__(self, labels: Sequence[str], conventions: Conventions, takes_months: bool) -> None:
        require_polars()
        self._labels = pl.Series(labels, dtype=pl.String)
        self._conventions, self._takes_months = conventions, takes_months
        self._is_exact = conventions.origin == "json"
        self._plain_by_mark: dict[Decimal, Floats] = {}

    def signs(self) -> Iterator[tuple[str, Mask]]:
        """Each sign, and the labels that show it."""
        rest = np.isnan(self._plain(self._conventions.mark or "."))
        dressed = self._among(rest & (not self._is_exact), numerals.ANY_NUMBER)
        yield from self._number_signs(~rest | dressed, dressed)
        if not (rest := rest & ~dressed).any():
            return
        is_date = self._is_date
        if is_date.any():
            yield from self._date_signs()
        flagged = self._among(rest & ~is_date, _FLAGGED)
        rest &= ~(is_date | flagged | self.gaps)
        totals = np.zeros_like(rest)
        if rest.any() and not self._is_exact:
            totals = self._labels.is_in(total_labels(self._labels.filter(rest))).to_numpy()
        yield from {"flagged": flagged, "gap": self.gaps, "total": totals}.items()
        yield "word", rest & ~totals

    @cached_property
    def gaps(self) -> Mask:
        rest = np.isnan(self._plain(self._conventions.mark or "."))
        return self._among(rest, "^$" if self._is_exact else f"^(?:{GAP})$")

    def numbers(self, mark: Decimal) -> Floats:
        """NaN for a label that is no number with this decimal mark."""
        found = self._plain(mark)
        if not self._is_exact and (rest := np.isnan(found)).any():
            found = found.copy()
            found[rest] = numerals.values(self._labels.filter(rest), mark)
        return found

    def days(self, order: DateOrder) -> Floats:
        """NaN for a label that is no day of the calendar."""
        return self._dates.day_first if order == "dmy" else self._dates.month_first

    def _plain(self, mark: Decimal) -> Floats:
        if mark not in self._plain_by_mark:
            text = self._labels
            if self._is_exact:
                text = text.set(pl.Series(~matches(text, f"^{PLAIN_NUMBER}$")), None)
            elif mark == ",":
                text = text.set(text.str.contains(".", literal=True), None)
                text = text.str.replace(",", ".", literal=True)
            self._plain_by_mark[mark] = text.cast(pl.Float64, strict=False).to_numpy()
        return self._plain_by_mark[mark]

    def _among(self, chosen: Mask, pattern: str) -> Mask:
        if chosen.all():
            return matches(self._labels, pattern)
        found = np.zeros_like(chosen)
        if chosen.any():
            found[chosen] = matches(self._labels.filter(chosen), pattern)
        return found

    def _number_signs(self, is_number: Mask, dressed: Mask) -> Iterator[tuple[str, Mask]]:
        yield "number", is_number
        fractions = self._among(is_number, r"[^-+0-9'=\x22]")
        yield "fraction", fractions
        yield "above one", abs(self._plain(self._conventions.mark or ".")) > 1
        yield "zero", self._among(is_number, r"^(?:'|=\x22)?0[0-9]")
        if self._conventions.origin != "text":
            yield "typed digits", is_number & ~fractions
        if not (self._conventions.mark or self._is_exact):
            point, comma = (self._among(fractions, form) for form in numerals.PATTERNS.values())
            yield from {"sure .": point & ~comma, "sure ,": comma & ~point}.items()
            for mark in ".,":
                yield f"either {mark}", self._among(point & comma, f"[0-9][{mark}][0-9]")
        if (percentages := self._among(dressed, "%")).any():
            yield "percent", percentages
        priced = self._among(dressed, numerals.CURRENCY)
        for _ in range(2):  # a second currency is enough for a refusal
            if priced.any():
                sign, pattern = numerals.currency_of(self._labels[int(priced.argmax())])
                yield f"currency {sign}", (same := self._among(priced, pattern))
                priced = priced & ~same

    @cached_property
    def _as_dates(self) -> pl.Series:
        return dates.with_first_days(self._labels) if self._takes_months else self._labels

    @cached_property
    def _is_date(self) -> Mask:
        return dates.recognised(self._as_dates, self._is_exact)

    @cached_property
    def _dates(self) -> dates.Dates:
        return dates.read(self._as_dates, self._is_exact)

    def _date_signs(self) -> Iterator[tuple[str, Mask]]:
        yield "date", self._is_date
        day_first, month_first, short_years = self._dates
        if month_first is not day_first:
            yield "dmy", np.isnan(month_first) & ~np.isnan(day_first)
            yield "mdy", np.isnan(day_first) & ~np.isnan(month_first)
            yield "either order", abs(day_first - month_first) > 0
        for year in np.unique(short_years[short_years >= 0]):
            yield f"year {year}", short_years == year
