"""The one rule for a column's kind and labels, in JSON and in files.

Every row of a column counts. Each run of rows gives `Evidence`, which adds up across the parts of
a file and across files, and `settle` turns the sum into a `Rule` for reading each file.

The evidence is a count of signs, which are what cells look like. A filled cell shows one of these:

    number, date, word
    flagged           a number with a note, such as <1 or 12 kg
    missing mark      a mark, such as .., that stands for a missing value only among numbers
    total             a word such as Total
    label             a category by its stored type, which may also show "ordered"

A number or a date may show further signs:

    leading zero      007
    fraction          a number that is more than a sign and digits
    digits as text    "7" in JSON, Parquet or Arrow
    above one         a plain number that is larger than 1 in size
    percent, currency X
    decimal X         the mark X can only be a decimal mark, as the comma of 1,5
    ambiguous X       the mark X may also group thousands, as the comma of 1,500
    dmy, mdy          a date that exists in only one order
    ambiguous order   01/02/2024
    year NN           a year of two digits
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from ..errors import quoted
from .labels import is_plain_number, merged_spellings
from .missing import is_numeric_missing_mark
from .table import ColumnSpec, Conventions, DateOrder, Decimal, Kind

FIRST_ROWS = 200
"""How many rows are searched for a sign that would be slow to seek in every row."""
FIRST_SHORT_YEAR = 69
"""Years of two digits run from 1969 to 2068, as in POSIX."""

_DECIMAL_MARKS: tuple[Decimal, ...] = (".", ",")
_SIGNS_OF_NO_NUMBER = frozenset(("word", "flagged", "date", "label"))
_CURRENCIES_WITH_POINTS = frozenset(
    ["$", "US$", "A$", "C$", "£", "¥", "₹", "USD", "AUD", "CAD", "GBP", "JPY", "CNY", "INR", "CHF"]
)


class Tally(NamedTuple):
    """How many cells show a sign, and the first of them."""

    n_cells: int
    first_row: int
    first_text: str


Signs = dict[str, Tally]
Respellings = dict[str, str | None]
"""The new spelling of each label that changes. None makes a label missing."""


class Evidence(NamedTuple):
    signs: Signs
    labels: dict[str, None]
    """The labels of a column that may be categories, as a set in the order of their first rows."""

    def add(self, later: "Evidence", rows_before: int = 0) -> None:
        """Takes in the evidence of later rows, whose indices start after `rows_before`."""
        for sign, tally in later.signs.items():
            earlier = self.signs.get(sign)
            if earlier is None:
                self.signs[sign] = tally._replace(first_row=tally.first_row + rows_before)
            else:
                self.signs[sign] = earlier._replace(n_cells=earlier.n_cells + tally.n_cells)
        self.labels.update(later.labels)


class FileEvidence(NamedTuple):
    """One file's evidence on a column, with the decimal marks that any of its columns show."""

    evidence: Evidence
    conventions: Conventions
    sure_decimal_marks: frozenset[Decimal]


class Rule(NamedTuple):
    """How to read one column of one file."""

    kind: Kind
    decimal: Decimal = "."
    date_order: DateOrder = "dmy"
    respellings: Mapping[str, str | None] = {}
    level_order: tuple[str, ...] = ()
    """The levels of a column that was stored as ordered categories."""


class Doubt(Exception):
    """A cell that can be read in two ways. The caller, who can name its row, refuses it."""

    def __init__(self, tally: Tally, reason: str, option: str | None = None) -> None:
        self.row, self.option = tally.first_row, option
        self.reason = f"{quoted(tally.first_text)} {reason}"


def sure_decimal_marks(conventions: Conventions, columns: Sequence[Signs]) -> frozenset[Decimal]:
    """The decimal marks that a file is sure to use, in its first rows or in these columns."""
    numeric = [signs for signs in columns if kind_of(ColumnSpec(), signs) == "numeric"]
    return conventions.sure_decimal_marks.union(*map(_sure_marks, numeric))


def settle(name: str, spec: ColumnSpec, files: Sequence[FileEvidence]) -> list[Rule]:
    """The rule for a column in each file.

    The files share a kind, labels and a currency, but each has its decimal mark and date order.
    """
    combined = Evidence({}, {})
    for file in files:
        combined.add(Evidence(file.evidence.signs, {}))
    signs = combined.signs
    kind = kind_of(spec, signs)
    if len(files) > 1 and any(
        _has_decimal_commas(file) and not file.conventions.may_group_by_dots for file in files
    ):
        # Beside a file with decimal commas, the dot of another's 1.020 may group thousands.
        files = [
            file._replace(conventions=file.conventions._replace(may_group_by_dots=True))
            for file in files
        ]
    if kind == "category":
        return _category_rules(name, spec, signs, files)
    if kind == "date":
        _check_century(signs)
        return [Rule(kind, date_order=_date_order(file)) for file in files]
    _check_units(signs)
    if spec.use == "bare":
        _check_is_no_id(name, signs)
    return [Rule(kind, decimal=_decimal_mark(file)) for file in files]


def kind_of(spec: ColumnSpec, signs: Signs) -> Kind:
    """The kind that most cells have. A numeric column's other cells are refused when it is read."""
    if spec.kind is not None:
        return spec.kind
    if "label" in signs:
        return "category"
    n_numbers, n_flagged = _count(signs, "number"), _count(signs, "flagged")
    n_dates, n_words = _count(signs, "date"), _count(signs, "word")
    if n_dates > n_numbers + n_flagged + n_words:
        return "date"
    if n_numbers and n_numbers + n_flagged > n_dates + n_words:
        return "numeric"
    return "category" if signs.keys() - {"missing mark"} else "numeric"


def _count(signs: Signs, sign: str) -> int:
    return signs[sign].n_cells if sign in signs else 0


def _with_prefix(signs: Signs, prefix: str) -> Signs:
    """The signs that start with the prefix, keyed by the rest of their names."""
    return {sign.removeprefix(prefix): signs[sign] for sign in signs if sign.startswith(prefix)}


def _check_units(signs: Signs) -> None:
    currencies = _with_prefix(signs, "currency ")
    if len(currencies) > 1:
        first, second, *_ = sorted(currencies, key=lambda symbol: currencies[symbol].first_row)
        raise Doubt(currencies[second], f"is in another currency than the cells in {first}.")
    if "above one" in signs and 2 * _count(signs, "percent") > _count(signs, "number"):
        reason = "stands among percentages. Give it a % sign, or remove theirs."
        raise Doubt(signs["above one"], reason)


def _check_is_no_id(name: str, signs: Signs) -> None:
    """Doubts numbers that may name things: those with a leading zero, or all stored as text."""
    if "word" in signs or "flagged" in signs:
        return
    zero, digits = signs.get("leading zero"), signs.get("digits as text")
    # Among fractions, a leading zero is looked for only in the first rows, which is far quicker.
    if zero and (zero.first_row < FIRST_ROWS or "fraction" not in signs):
        suspect = zero
    elif digits and digits.n_cells == _count(signs, "number"):
        suspect = digits
    else:
        return
    in_formula = name if name.isidentifier() else f"`{name}`"
    advice = f"Write factor({in_formula}) for categories, or I({in_formula}) for numbers."
    raise Doubt(suspect, f"may be a code or a number. {advice}", "formula")


def _sure_marks(signs: Signs) -> list[Decimal]:
    return [mark for mark in _DECIMAL_MARKS if f"decimal {mark}" in signs]


def _has_decimal_commas(file: FileEvidence) -> bool:
    return "," in file.sure_decimal_marks or "decimal ," in file.evidence.signs


def _decimal_mark(file: FileEvidence) -> Decimal:
    """The mark of the whole file if it is known, or else of the column, or of the other columns."""
    signs, conventions = file.evidence.signs, file.conventions
    if conventions.decimal_mark:
        return conventions.decimal_mark
    sure_marks = _sure_marks(signs)
    if sure_marks:
        return max(sure_marks, key=lambda mark: _count(signs, f"decimal {mark}"))
    if len(file.sure_decimal_marks) == 1:
        return next(iter(file.sure_decimal_marks))
    other_currencies = _with_prefix(signs, "currency ").keys() - _CURRENCIES_WITH_POINTS
    ambiguous = signs.get("ambiguous ,")
    if not ambiguous and (
        file.sure_decimal_marks or conventions.may_group_by_dots or other_currencies
    ):
        ambiguous = signs.get("ambiguous .")
    if ambiguous:
        reason = "may hold a decimal mark or a thousands separator. Set `decimal` to '.' or ','."
        raise Doubt(ambiguous, reason, "decimal")
    return "."


def _date_order(file: FileEvidence) -> DateOrder:
    if file.conventions.date_order:
        return file.conventions.date_order
    signs = file.evidence.signs
    n_day_first, n_month_first = _count(signs, "dmy"), _count(signs, "mdy")
    if n_day_first == n_month_first and "ambiguous order" in signs:
        reason = "may have the day or the month first. Set `date_order` to dmy or mdy."
        raise Doubt(signs["ambiguous order"], reason, "date_order")
    return "dmy" if n_day_first >= n_month_first else "mdy"


def _check_century(signs: Signs) -> None:
    """Doubts years of two digits if they would lie closer together in another hundred years."""
    tallies = _with_prefix(signs, "year ")
    years = sorted(tallies, key=lambda year: (int(year) - FIRST_SHORT_YEAR) % 100)
    steps = [(int(later) - int(earlier)) % 100 for earlier, later in pairwise(years)]
    if steps and max(steps) > 100 - sum(steps):
        reason = "may be in either of two centuries. Write the years with four digits."
        raise Doubt(tallies[years[-1]], reason)


def _category_rules(
    name: str, spec: ColumnSpec, signs: Signs, files: Sequence[FileEvidence]
) -> list[Rule]:
    """Respells each file's numbers or dates plainly, and then merges spellings across the files."""
    levels = spec.levels or tuple(files[0].conventions.spellings.get(name, ()))
    has_one_currency = len(_with_prefix(signs, "currency ")) < 2
    are_numbers = "number" in signs and _SIGNS_OF_NO_NUMBER.isdisjoint(signs) and has_one_currency
    by_file: list[Respellings]
    if are_numbers:
        needs_mark = len(files) > 1 and any(map(_has_decimal_commas, files))
        by_file = [_number_respellings(file, levels, needs_mark=needs_mark) for file in files]
    elif "date" in signs and "word" not in signs and not levels:
        by_file = _date_respellings(files)
    else:
        by_file = [{} for _ in files]

    labels: dict[str, None] = {}
    for file, respellings in zip(files, by_file, strict=True):
        if respellings:
            respelt = (respellings.get(label, label) for label in file.evidence.labels)
            labels |= dict.fromkeys(filter(None, respelt))
        else:
            labels |= file.evidence.labels
    is_text = any(file.conventions.origin == "text" for file in files)
    merged = merged_spellings(name, list(labels), levels, is_text=is_text, are_numbers=are_numbers)

    order: tuple[str, ...] = ()
    filled = [file.evidence.signs for file in files if file.evidence.signs]
    if filled and all("ordered" in file_signs for file_signs in filled):
        order = tuple(dict.fromkeys(merged.get(label, label) for label in labels))
    rules = []
    for respellings in by_file:
        chained = {old: new and merged.get(new, new) for old, new in respellings.items()}
        rules.append(Rule("category", respellings=merged | chained, level_order=order))
    return rules


def _date_respellings(files: Sequence[FileEvidence]) -> list[Respellings]:
    """Each file's dates in ISO form if that joins two spellings of a day, and otherwise none."""
    from .dates import iso_spellings  # It loads polars, which plain JSON never needs.

    by_file: list[Respellings] = []
    days: set[tuple[str, str]] = set()
    for file in files:
        in_iso = {}
        if "date" in file.evidence.signs and file.conventions.origin == "text":
            with suppress(Doubt):
                in_iso = iso_spellings(list(file.evidence.labels), _date_order(file))
        by_file.append({**in_iso})
        days.update((label, in_iso.get(label, label)) for label in file.evidence.labels)
    has_two_spellings = len({day for _, day in days}) < len(days)
    return by_file if has_two_spellings else [{} for _ in files]


def _number_respellings(
    file: FileEvidence, levels: Sequence[str], *, needs_mark: bool
) -> Respellings:
    """The labels of numbers as a clean file has them: 0,5 is 0.5, and .. is missing.

    If the decimal mark is in doubt the labels stay as they are, unless the caller `needs_mark`
    to match them with those of other files. Labels that are listed as levels always stay.
    """
    signs, labels = file.evidence
    respellings: Respellings = {}
    if "missing mark" in signs:
        respellings = dict.fromkeys(filter(is_numeric_missing_mark, labels))
    if file.conventions.origin == "text" and "fraction" in signs:
        from .numerals import plain_spellings  # It loads polars, which plain JSON never needs.

        try:
            mark = _decimal_mark(file)
        except Doubt:
            if needs_mark:
                raise
        else:
            formatted = [label for label in labels if mark == "," or not is_plain_number(label)]
            respellings |= plain_spellings(formatted, mark)
    listed = set(levels)
    return {old: new for old, new in respellings.items() if old not in listed}
