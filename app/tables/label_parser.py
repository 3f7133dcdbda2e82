"""The labels of a column of text as numbers or dates, and the signs of which they are.

`kinds.py` lists the signs. Every array here has one entry for each label.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from ..arrays import Floats, Mask
from ..forks import require_polars
from . import dates, numerals
from .labels import PLAIN_NUMBER
from .marks import total_labels
from .missing import NUMERIC_MISSING_MARK
from .numerals import matches
from .table import Conventions, DateOrder, Decimal

# A flagged number has a limit, an estimate, a footnote or a unit beside it: <1, ~5, 10 b, 12 kg.
# A laboratory's word for a reading past its limit counts too: <LOD, ND.
_FLAGGED = (
    r"^(?:[<>≤≥~≈=*\[]{1,2} ?|(?i:ca?|approx)\.? ?)?[-+−]?\p{Sc}?[.,]?[0-9][0-9.,' ]*"
    r"(?:[eE][-+]?[0-9]+)?[^0-9]{0,12}$"
    r"|^[<>≤≥] ?[A-Za-z]{2,4}$|^(?i:n\.?d\.?|b[dq]l|blq)$"
)
# Both allow for the '12 and ="12" with which a spreadsheet keeps a number as text.
_NOT_ONLY_DIGITS = r"[^-+0-9'=\x22]"
_LEADING_ZERO = r"^(?:'|=\x22)?0[0-9]"


class LabelParser:
    """A column's labels, parsed on demand. JSON may hold only plain numbers and ISO dates.

    Most labels are plain numbers, such as 1234.5, so the patterns are tried only on the rest.
    """

    def __init__(
        self, labels: Sequence[str], conventions: Conventions, *, months_are_dates: bool
    ) -> None:
        require_polars()
        self._labels = pl.Series(labels, dtype=pl.String)
        self._conventions, self._months_are_dates = conventions, months_are_dates
        self._is_json = conventions.origin == "json"
        self._likely_mark = conventions.decimal_mark or "."
        self._plain_by_mark: dict[Decimal, Floats] = {}

    def signs(self) -> Iterator[tuple[str, Mask]]:
        """Each sign, and the labels that show it."""
        is_plain = ~np.isnan(self._plain_numbers(self._likely_mark))
        is_formatted = np.zeros_like(is_plain)
        if not self._is_json:
            is_formatted = self._matches_among(~is_plain, numerals.ANY_NUMBER)
        is_number = is_plain | is_formatted
        yield from self._number_signs(is_number)
        yield from self._unit_signs(is_formatted)
        if is_number.all():
            return
        is_date = dates.is_date(self._date_labels, only_iso=self._is_json)
        if is_date.any():
            yield "date", is_date
            yield from self._date_signs()
        is_flagged = self._matches_among(~(is_number | is_date), _FLAGGED)
        is_word = ~(is_number | is_date | is_flagged | self.is_missing_mark)
        is_total = np.zeros_like(is_word)
        if is_word.any() and not self._is_json:
            is_total = self._labels.is_in(total_labels(self._labels.filter(is_word))).to_numpy()
        yield "flagged", is_flagged
        yield "missing mark", self.is_missing_mark
        yield "total", is_total
        yield "word", is_word & ~is_total

    @cached_property
    def is_missing_mark(self) -> Mask:
        """Which labels stand for a missing value if the column holds numbers or dates."""
        pattern = "^$" if self._is_json else f"^(?:{NUMERIC_MISSING_MARK})$"
        return self._matches_among(np.isnan(self._plain_numbers(self._likely_mark)), pattern)

    def numbers(self, mark: Decimal) -> Floats:
        """The number that each label spells with this decimal mark, or NaN."""
        values = self._plain_numbers(mark)
        is_unread = np.isnan(values)
        if is_unread.any() and not self._is_json:
            values = values.copy()
            values[is_unread] = numerals.parse(self._labels.filter(is_unread), mark)
        return values

    def days(self, order: DateOrder) -> Floats:
        """The date that each label spells, as days since 1970-01-01, or NaN."""
        return self._dates.days(order)

    def _plain_numbers(self, mark: Decimal) -> Floats:
        if mark not in self._plain_by_mark:
            text = self._labels
            if self._is_json:
                text = text.set(pl.Series(~matches(text, f"^{PLAIN_NUMBER}$")), None)
            elif mark == ",":
                text = text.set(text.str.contains(".", literal=True), None)
                text = text.str.replace(",", ".", literal=True)
            self._plain_by_mark[mark] = text.cast(pl.Float64, strict=False).to_numpy()
        return self._plain_by_mark[mark]

    def _matches_among(self, is_candidate: Mask, pattern: str) -> Mask:
        if is_candidate.all():
            return matches(self._labels, pattern)
        is_match = np.zeros_like(is_candidate)
        if is_candidate.any():
            is_match[is_candidate] = matches(self._labels.filter(is_candidate), pattern)
        return is_match

    def _number_signs(self, is_number: Mask) -> Iterator[tuple[str, Mask]]:
        is_fraction = self._matches_among(is_number, _NOT_ONLY_DIGITS)
        yield "number", is_number
        yield "fraction", is_fraction
        yield "above one", abs(self._plain_numbers(self._likely_mark)) > 1
        yield "leading zero", self._matches_among(is_number, _LEADING_ZERO)
        if self._conventions.origin != "text":
            yield "digits as text", is_number & ~is_fraction
        if not (self._conventions.decimal_mark or self._is_json):
            fits_point = self._matches_among(is_fraction, numerals.PATTERNS["."])
            fits_comma = self._matches_among(is_fraction, numerals.PATTERNS[","])
            yield "decimal .", fits_point & ~fits_comma
            yield "decimal ,", fits_comma & ~fits_point
            yield "ambiguous .", self._matches_among(fits_point & fits_comma, "[0-9][.][0-9]")
            yield "ambiguous ,", self._matches_among(fits_point & fits_comma, "[0-9],[0-9]")

    def _unit_signs(self, is_formatted: Mask) -> Iterator[tuple[str, Mask]]:
        yield "percent", self._matches_among(is_formatted, "%")
        is_money = self._matches_among(is_formatted, numerals.CURRENCY)
        for _ in range(2):  # A second currency is enough for a refusal.
            if is_money.any():
                symbol = numerals.currency_of(self._labels[int(is_money.argmax())])
                has_symbol = self._matches_among(is_money, f"(?:^|[^A-Z]){pl.escape_regex(symbol)}")
                yield f"currency {symbol}", has_symbol
                is_money = is_money & ~has_symbol

    @cached_property
    def _date_labels(self) -> pl.Series:
        return dates.with_first_days(self._labels) if self._months_are_dates else self._labels

    @cached_property
    def _dates(self) -> dates.Dates:
        return dates.parse(self._date_labels, only_iso=self._is_json)

    def _date_signs(self) -> Iterator[tuple[str, Mask]]:
        day_first, month_first, short_years = self._dates
        if month_first is not day_first:
            yield "dmy", np.isnan(month_first) & ~np.isnan(day_first)
            yield "mdy", np.isnan(day_first) & ~np.isnan(month_first)
            yield "ambiguous order", abs(day_first - month_first) > 0
        for year in np.unique(short_years[short_years >= 0]):
            yield f"year {year}", short_years == year
