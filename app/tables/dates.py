"""Dates as days since 1970-01-01, in UTC: ISO everywhere, and in files as people write them."""

import re
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from ..arrays import Floats, Integers, Mask
from .kinds import FIRST_SHORT_YEAR
from .numerals import evaluate, matches
from .table import DateOrder

_SECONDS_PER_DAY = 86_400
_MICROSECONDS_PER_DAY = 86_400e6

# The months are named in English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTH_NAMES = (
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
)
_MONTH_NUMBERS = {
    name: str(number) for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()
}
_MONTH = f"(?P<month>{'|'.join(_MONTH_NUMBERS)})"
_WEEKDAY = (
    r"(?:[a-zà-ü-]{2,13}\.?, |(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.? |[a-z]+di |dimanche )?"
)
_DAY = "(?P<day>[0-9]{1,2})(?:st|nd|rd|th|er)?"
_YEAR = "(?P<year>[0-9]{4}|[0-9]{2})"
_TIME = (
    r"(?:(?:t|:|,? +| at )(?P<hour>[0-9]{1,2})[:.](?P<minute>[0-5][0-9])"
    r"(?:[:.](?P<second>[0-5][0-9](?:\.[0-9]+)?))? ?(?:(?P<am_pm>[ap])\.? ?m\.?)?"
    r" ?(?:z|utc|gmt|(?P<zone_name>[a-z]{2,3}t))?"
    r"(?:(?P<zone_sign>[+-])(?P<zone_hour>[0-9]{2}):?(?P<zone_minute>[0-9]{2})?)?)?"
)

_ISO = "(?P<year>[0-9]{4})-(?P<month>[0-9]{2})-(?P<day>[0-9]{2})"
_EITHER_ORDER = rf"(?P<day>[0-9]{{1,2}})[-/.] ?(?P<month>[0-9]{{1,2}})[-/.] ?{_YEAR}\.?"
_FORMS_IN_FILES = (
    "(?P<year>[0-9]{4})[-/.年] ?(?P<month>[0-9]{1,2})[-/.月] ?(?P<day>[0-9]{1,2})[.日]?",
    _EITHER_ORDER,
    rf"{_WEEKDAY}{_DAY}\.?(?:[- /]| de )?{_MONTH}\.?,?(?:[- /]| de )?{_YEAR}",
    rf"{_WEEKDAY}{_MONTH}\.?[- /]{_DAY}(?:, ?|[- /]){_YEAR}",
    rf"(?P<year>[0-9]{{4}})[- /]{_MONTH}[- /]{_DAY}",
)
# The ISO dates that programs write are read far more quickly, in a format that their length tells.
_PLAIN_ISO = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[ T][0-9]{2}:[0-9]{2}:[0-5][0-9](?:\.[0-9]{1,6})?Z?)?$"
_FORMAT_BY_LENGTH = {10: "%Y-%m-%d", 19: "%Y-%m-%d %H:%M:%S", 20: "%Y-%m-%d %H:%M:%S"}


class Dates(NamedTuple):
    """Each label's date under both readings of 01/02/2024. It is NaN if no such day exists."""

    day_first: Floats
    month_first: Floats
    """This is the very same array as `day_first` if no label has such a form."""
    short_years: Integers
    """The year where it has two digits, and otherwise -1."""

    def days(self, order: DateOrder) -> Floats:
        return self.day_first if order == "dmy" else self.month_first


def is_date(labels: pl.Series, *, only_iso: bool) -> Mask:
    """Which labels have the form of a date, whether or not the day exists."""
    return matches(labels, _any_form((_ISO,) if only_iso else _FORMS_IN_FILES))


def with_first_days(labels: pl.Series) -> pl.Series:
    """The labels with each month (2023-01, Jan 2023) or quarter (2023Q1) as its first day."""
    in_digits = pl.first().str.replace("^([0-9]{4})[-/M]([0-9]{2})$", "${1}-${2}-01")
    for quarter, month in enumerate(("01", "04", "07", "10"), 1):
        forms = f"(?i)^(?:([0-9]{{4}})[- :]?Q{quarter}|Q{quarter}[- /]([0-9]{{4}}))$"
        in_digits = in_digits.str.replace(forms, f"${{1}}${{2}}-{month}-01")
    return evaluate(labels, in_digits.str.replace(rf"(?i)^{_MONTH}\.?[- ][0-9]{{4}}$", "1 $0"))


def parse(labels: pl.Series, *, only_iso: bool) -> Dates:
    short_years = np.full(len(labels), -1)
    if len(labels) and matches(labels, _PLAIN_ISO).all():
        days = _plain_iso_days(labels)
        if not np.isnan(days).any():
            return Dates(days, days, short_years)
    day_first = month_first = np.full(len(labels), np.nan)
    for form in (_ISO,) if only_iso else _FORMS_IN_FILES:
        has_form = matches(labels, _with_time(form))
        if not has_form.any():
            continue
        groups = pl.first().str.extract_groups(_with_time(form))
        fields = evaluate(labels.filter(has_form), groups).struct.unnest()
        day_first[has_form] = month_first[has_form] = _days(fields)
        if form == _EITHER_ORDER:
            month_first = day_first.copy()
            month_first[has_form] = _days(fields.rename({"day": "month", "month": "day"}))
        year = fields["year"]
        short_years[has_form] = np.where(year.str.len_bytes() == 2, year.cast(pl.Int64), -1)
        if has_form.all():
            break
    return Dates(day_first, month_first, short_years)


def iso_spellings(labels: list[str], order: DateOrder) -> dict[str, str]:
    """The ISO spelling of each label that is a day, with no time or at midnight."""
    days = parse(pl.Series(labels, dtype=pl.String), only_iso=False).days(order)
    pairs = zip(labels, days.tolist(), strict=True)
    return {label: str(np.datetime64(int(day), "D")) for label, day in pairs if day % 1 == 0}


def _with_time(form: str) -> str:
    """The pattern of a whole label: a date in this form, and perhaps a time."""
    return f"(?i:^{form}{_TIME}$)"


@cache
def _any_form(forms: tuple[str, ...]) -> str:
    """One pattern for all the forms. Its groups lose their names, which must not repeat."""
    return re.sub(r"\?P<\w+>", "?:", _with_time(f"(?:{'|'.join(forms)})"))


def _plain_iso_days(labels: pl.Series) -> Floats:
    text = pl.first().str.replace("T", " ", literal=True).str.strip_suffix("Z")
    layout = _FORMAT_BY_LENGTH.get(len(labels[0]), "%Y-%m-%d %H:%M:%S%.f")
    times = text.str.to_datetime(layout, time_unit="us", strict=False, cache=False)
    return np.asarray(evaluate(labels, times.cast(pl.Float64)).to_numpy() / _MICROSECONDS_PER_DAY)


def _days(fields: pl.DataFrame) -> Floats:
    """The days since 1970-01-01, from a column of text for each named group of a form."""

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64).fill_null(0)

    century = pl.when(number("year") < FIRST_SHORT_YEAR).then(2000).otherwise(1900)
    year = number("year") + pl.when(pl.col("year").str.len_chars() == 4).then(0).otherwise(century)
    month = pl.col("month").str.to_lowercase().replace(_MONTH_NUMBERS)
    date = pl.concat_str(year.cast(pl.Int32), month, "day", separator="-")
    days = date.str.to_date("%Y-%m-%d", strict=False).cast(pl.Float64)

    am_pm = pl.col("am_pm").str.to_lowercase()
    from_twelve = number("hour") % 12 + pl.when(am_pm == "p").then(12).otherwise(0)
    hour = pl.when(am_pm.is_null()).then(number("hour")).otherwise(from_twelve)
    zone_sign = pl.when(pl.col("zone_sign") == "-").then(-1).otherwise(1)
    zone_minutes = zone_sign * (60 * number("zone_hour") + number("zone_minute"))
    seconds = days * _SECONDS_PER_DAY + 60 * (60 * hour + number("minute") - zone_minutes)
    # A zone's name does not tell its offset: CST is in Chicago, Havana and Shanghai.
    is_valid = (number("hour") <= 24) & pl.col("zone_name").is_null()
    microseconds = pl.when(is_valid).then(seconds * 1e6 + number("second") * 1e6)
    return np.asarray(fields.select(microseconds).to_series().to_numpy() / _MICROSECONDS_PER_DAY)
