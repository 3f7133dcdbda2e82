"""Dates as days since 1970-01-01, in UTC: ISO everywhere, and in files as people write them."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from app.arrays import Floats, Mask
from app.tables.conventions import Conventions
from app.tables.numerals import Doubt, matches

MICROSECONDS_PER_DAY = 86_400e6

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAY = "(?P<day>[0-9]{1,2})(?:st|nd|rd|th)?"
_YEAR = "(?P<year>[0-9]{4}|[0-9]{2})"
_TIME = (
    r"(?:(?:t|,? +| at )(?P<hour>[0-9]{1,2}):(?P<minute>[0-5][0-9])"
    r"(?::(?P<second>[0-5][0-9](?:\.[0-9]+)?))? ?(?P<half>am|pm)?"
    r" ?(?:z|utc|gmt)?(?:(?P<side>[+-])(?P<zone_hour>[0-9]{2}):?(?P<zone_minute>[0-9]{2})?)?)?"
)

_ISO = "(?P<year>[0-9]{4})-(?P<month>[0-9]{2})-(?P<day>[0-9]{2})"
_EITHER_FIRST = f"(?P<day>[0-9]{{1,2}})[-/.] ?(?P<month>[0-9]{{1,2}})[-/.] ?{_YEAR}"
_IN_FILES = (
    "(?P<year>[0-9]{4})[-/.](?P<month>[0-9]{1,2})[-/.](?P<day>[0-9]{1,2})",
    _EITHER_FIRST,
    rf"{_WEEKDAY}{_DAY}\.?[- /]?(?P<month>{_MONTH})\.?,?[- /]?{_YEAR}",
    rf"{_WEEKDAY}(?P<month>{_MONTH})\.?[- /]{_DAY}(?:, ?|[- /]){_YEAR}",
)


def recognised(labels: Sequence[str], conventions: Conventions | None) -> Mask:
    text = pl.Series(labels, dtype=pl.String)
    return matches(text, "|".join(_whole(form, named=False) for form in _forms(conventions)))


def values(labels: Sequence[str], conventions: Conventions | None) -> Floats:
    """NaN for a label that is no day of the calendar."""
    text = pl.Series(labels, dtype=pl.String)
    days = np.full(len(text), np.nan)
    for form in _forms(conventions):
        if not (chosen := matches(text, _whole(form))).any():
            continue
        parts = text.filter(chosen).str.extract_groups(_whole(form)).struct.unnest()
        days[chosen] = _days(parts)
        if conventions is not None and form == _EITHER_FIRST:
            month_first = days.copy()
            month_first[chosen] = _days(parts.rename({"day": "month", "month": "day"}))
            days = _settle_order(days, month_first, chosen, conventions)
    return days


def _forms(conventions: Conventions | None) -> Sequence[str]:
    return (_ISO,) if conventions is None else _IN_FILES


def _whole(form: str, named: bool = True) -> str:
    pattern = f"(?i:^{form}{_TIME}$)"
    return pattern if named else re.sub(r"\?P<\w+>", "?:", pattern)


def _settle_order(
    day_first: Floats, month_first: Floats, chosen: Mask, given: Conventions
) -> Floats:
    if given.date_order:
        return day_first if given.date_order == "dmy" else month_first
    against_day, against_month = (np.isnan(days[chosen]).sum() for days in (day_first, month_first))
    differing = chosen & (day_first != month_first) & ~np.isnan(day_first + month_first)
    if against_day == against_month and differing.any():
        raise Doubt(
            differing, "may have the day or the month first. Set `date_order` to dmy or mdy."
        )
    return day_first if against_day <= against_month else month_first


def _days(parts: pl.DataFrame) -> Floats:
    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64).fill_null(0)

    # Two-digit years run from 1969 to 2068, as in POSIX.
    century = pl.when(pl.col("year").str.len_chars() == 4).then(0)
    year = number("year") + century.when(number("year") < 69).then(2000).otherwise(1900)
    named = {name: str(month) for month, name in enumerate(_MONTHS, 1)}
    month = pl.col("month").str.to_lowercase().str.head(3).replace(named)
    date = pl.concat_str(year.cast(pl.Int32), month, "day", separator="-")
    half = pl.col("half").str.to_lowercase()
    hour = (number("hour") % 12 + 12 * (half == "pm").cast(pl.Int8)).fill_null(number("hour"))
    zone = 60 * number("zone_hour") + number("zone_minute")
    minutes = (
        60 * hour + number("minute") - pl.when(pl.col("side") == "-").then(-zone).otherwise(zone)
    )
    seconds = date.str.to_date("%Y-%m-%d", strict=False).cast(pl.Float64) * 86_400 + 60 * minutes
    microseconds = pl.when(number("hour") <= 24).then(seconds * 1e6 + number("second") * 1e6)
    return np.asarray(parts.select(microseconds).to_series().to_numpy() / MICROSECONDS_PER_DAY)
