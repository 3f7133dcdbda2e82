"""Dates as days since 1970-01-01, in UTC: ISO everywhere, and in files as people write them."""

import re
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from ..arrays import Floats, Integers, Mask
from .numerals import evaluate, matches
from .table import DateOrder

MICROSECONDS_PER_DAY = 86_400e6

_MONTHS = {
    # English, German, French, Spanish, Italian, Portuguese and Dutch.
    name: str(month)
    for month, names in enumerate(
        (
            "jan january januar janv janvier ene enero gen gennaio janeiro januari",
            "feb february februar févr février febrero febbraio fev fevereiro februari",
            "mar march mär mrz märz mars marzo março mrt maart",
            "apr april avr avril abr abril aprile",
            "may mai mayo mag maggio maio mei",
            "jun june juni juin junio giu giugno junho",
            "jul july juli juil juillet julio lug luglio julho",
            "aug august août ago agosto augustus",
            "sep sept september septembre septiembre set settembre setembro",
            "oct october okt oktober octobre octubre ott ottobre out outubro",
            "nov november novembre noviembre novembro",
            "dec december dez dezember déc décembre dic diciembre dicembre dezembro",
        ),
        1,
    )
    for name in names.split()
}
_MONTH = f"(?P<month>{'|'.join(_MONTHS)})"
_WEEKDAY = (
    r"(?:[a-zà-ü-]{2,13}\.?, |(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.? |[a-z]+di |dimanche )?"
)
_DAY = "(?P<day>[0-9]{1,2})(?:st|nd|rd|th|er)?"
_YEAR = "(?P<year>[0-9]{4}|[0-9]{2})"
_TIME = (
    r"(?:(?:t|:|,? +| at )(?P<hour>[0-9]{1,2})[:.](?P<minute>[0-5][0-9])"
    r"(?:[:.](?P<second>[0-5][0-9](?:\.[0-9]+)?))? ?(?:(?P<half>[ap])\.? ?m\.?)?"
    r" ?(?:z|utc|gmt|(?P<local_zone>[a-z]{2,3}t))?"
    r"(?:(?P<side>[+-])(?P<zone_hour>[0-9]{2}):?(?P<zone_minute>[0-9]{2})?)?)?"
)

_ISO = "(?P<year>[0-9]{4})-(?P<month>[0-9]{2})-(?P<day>[0-9]{2})"
_EITHER_FIRST = rf"(?P<day>[0-9]{{1,2}})[-/.] ?(?P<month>[0-9]{{1,2}})[-/.] ?{_YEAR}\.?"
_IN_FILES = (
    "(?P<year>[0-9]{4})[-/.年] ?(?P<month>[0-9]{1,2})[-/.月] ?(?P<day>[0-9]{1,2})[.日]?",
    _EITHER_FIRST,
    rf"{_WEEKDAY}{_DAY}\.?(?:[- /]| de )?{_MONTH}\.?,?(?:[- /]| de )?{_YEAR}",
    rf"{_WEEKDAY}{_MONTH}\.?[- /]{_DAY}(?:, ?|[- /]){_YEAR}",
    rf"(?P<year>[0-9]{{4}})[- /]{_MONTH}[- /]{_DAY}",
)
# What programs write, by its length, is read far more quickly than the forms above.
_PLAIN_ISO = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[ T][0-9]{2}:[0-9]{2}:[0-5][0-9](?:\.[0-9]{1,6})?Z?)?$"
_PLAIN_FORMATS = {10: "%Y-%m-%d", 19: "%Y-%m-%d %H:%M:%S", 20: "%Y-%m-%d %H:%M:%S"}


class Dates(NamedTuple):
    """NaN for a label that is no day of the calendar."""

    day_first: Floats
    month_first: Floats
    short_years: Integers
    """The year where it has two digits, and otherwise -1."""


def recognised(labels: pl.Series, only_iso: bool) -> Mask:
    return matches(labels, _any_form((_ISO,) if only_iso else _IN_FILES))


def with_first_days(labels: pl.Series) -> pl.Series:
    """A month, such as 2023-01 or Jan 2023, becomes its first day."""
    full = pl.first().str.replace("^([0-9]{4})[-/M]([0-9]{2})$", "${1}-${2}-01")
    return evaluate(labels, full.str.replace(rf"(?i)^{_MONTH}\.?[- ][0-9]{{4}}$", "1 $0"))


def read(labels: pl.Series, only_iso: bool) -> Dates:
    years = np.full(len(labels), -1)
    if len(labels) and matches(labels, _PLAIN_ISO).all():
        plain = pl.first().str.replace("T", " ", literal=True).str.strip_suffix("Z")
        layout = _PLAIN_FORMATS.get(len(labels[0]), "%Y-%m-%d %H:%M:%S%.f")
        times = plain.str.to_datetime(layout, time_unit="us", strict=False, cache=False)
        days = evaluate(labels, times.cast(pl.Float64)).to_numpy() / MICROSECONDS_PER_DAY
        if not np.isnan(days).any():
            return Dates(days, days, years)
    days, swapped = np.full(len(labels), np.nan), None
    for form in (_ISO,) if only_iso else _IN_FILES:
        if not (chosen := matches(labels, _whole(form))).any():
            continue
        groups = pl.first().str.extract_groups(_whole(form))
        parts = evaluate(labels.filter(chosen), groups).struct.unnest()
        days[chosen], year = _days(parts), parts["year"]
        years[chosen] = np.where(year.str.len_bytes() == 2, year.cast(pl.Int64), -1)
        if form == _EITHER_FIRST:
            swapped = chosen, _days(parts.rename({"day": "month", "month": "day"}))
        if chosen.all():
            break
    if swapped is None:
        return Dates(days, days, years)
    month_first = days.copy()
    month_first[swapped[0]] = swapped[1]
    return Dates(days, month_first, years)


def in_iso(labels: list[str], order: DateOrder) -> dict[str, str]:
    """The ISO spelling of each label that is a day, with no time or at midnight."""
    day_first, month_first, _ = read(pl.Series(labels, dtype=pl.String), False)
    days = (day_first if order == "dmy" else month_first).tolist()
    pairs = zip(labels, days, strict=True)
    return {label: str(np.datetime64(int(day), "D")) for label, day in pairs if day % 1 == 0}


def _whole(form: str) -> str:
    return f"(?i:^{form}{_TIME}$)"


@cache
def _any_form(forms: tuple[str, ...]) -> str:
    return re.sub(r"\?P<\w+>", "?:", _whole(f"(?:{'|'.join(forms)})"))


def _days(parts: pl.DataFrame) -> Floats:
    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64).fill_null(0)

    # Two-digit years run from 1969 to 2068, as in POSIX.
    century = pl.when(pl.col("year").str.len_chars() == 4).then(0)
    year = number("year") + century.when(number("year") < 69).then(2000).otherwise(1900)
    month = pl.col("month").str.to_lowercase().replace(_MONTHS)
    date = pl.concat_str(year.cast(pl.Int32), month, "day", separator="-")
    half = pl.col("half").str.to_lowercase()
    hour = (number("hour") % 12 + 12 * (half == "p").cast(pl.Int8)).fill_null(number("hour"))
    zone = 60 * number("zone_hour") + number("zone_minute")
    minutes = (
        60 * hour + number("minute") - pl.when(pl.col("side") == "-").then(-zone).otherwise(zone)
    )
    seconds = date.str.to_date("%Y-%m-%d", strict=False).cast(pl.Float64) * 86_400 + 60 * minutes
    # A zone's letters do not tell its offset: CST is in Chicago, Havana and Shanghai.
    is_known = (number("hour") <= 24) & pl.col("local_zone").is_null()
    microseconds = pl.when(is_known).then(seconds * 1e6 + number("second") * 1e6)
    return np.asarray(parts.select(microseconds).to_series().to_numpy() / MICROSECONDS_PER_DAY)
