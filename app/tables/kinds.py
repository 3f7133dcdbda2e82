"""The one rule for a column's kind and labels, in JSON and in files.

A column is judged whole. Each run of its rows gives `Evidence`, which adds up across the parts of
a file and across files, and `settle` turns the sum into a `Rule` for reading each file.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from itertools import pairwise
from typing import NamedTuple

from ..errors import quoted
from .labels import is_plain_number, one_spelling
from .missing import is_gap
from .table import ColumnSpec, Conventions, DateOrder, Decimal, Kind

FIRST_ROWS = 200

_MARKS: tuple[Decimal, ...] = (".", ",")
_NOT_NUMBERS = frozenset(("word", "flagged", "date", "label"))
_WRITTEN_WITH_POINTS = frozenset(
    ["$", "US$", "A$", "C$", "£", "¥", "₹", "USD", "AUD", "CAD", "GBP", "JPY", "CNY", "INR", "CHF"]
)


class Seen(NamedTuple):
    """The cells that show a sign: how many there are, and the first of them."""

    cells: int
    row: int
    text: str


Signs = dict[str, Seen]
"""What a column's cells look like, by the name of each sign.

A filled cell shows one of: number, date, flagged (<1), word, label (by its stored type),
gap (a mark such as .. that is missing among numbers) and total (the word).
A number may also show: zero (007), fraction, "typed digits" ("7" in JSON), "currency X", percent,
"above one" (if it is plain), and for each decimal mark "sure ," (1,5) or "either ," (1,500).
A date may also show: dmy, mdy, "either order" (01/02/2024), and "year NN" if it has two digits.
"""


class Evidence(NamedTuple):
    signs: Signs
    labels: dict[str, None]
    """Those of a column that may be categories, in the order met."""

    def add(self, later: "Evidence", rows_before: int = 0) -> None:
        for sign, seen in later.signs.items():
            first = self.signs.get(sign, Seen(0, seen.row + rows_before, seen.text))
            self.signs[sign] = first._replace(cells=first.cells + seen.cells)
        self.labels.update(later.labels)


class FileEvidence(NamedTuple):
    evidence: Evidence
    conventions: Conventions
    marks_shown: frozenset[Decimal]


class Rule(NamedTuple):
    kind: Kind
    decimal: Decimal = "."
    date_order: DateOrder = "dmy"
    renamed: Mapping[str, str | None] = {}
    """None makes a label missing."""
    order: tuple[str, ...] = ()
    """The levels of an ordered dictionary."""


class Doubt(Exception):
    """A cell that can be read in two ways. Whoever holds the rows says where it stands."""

    def __init__(self, seen: Seen, reason: str, option: str | None = None) -> None:
        self.row, self.reason, self.option = seen.row, f"{quoted(seen.text)} {reason}", option


def marks_shown(conventions: Conventions, columns: Sequence[Signs]) -> frozenset[Decimal]:
    """The decimal marks that a file is sure to use, in its first rows or in these columns."""
    numeric = [signs for signs in columns if kind_of(ColumnSpec(), signs) == "numeric"]
    return conventions.marks_shown.union(*map(_sure_marks, numeric))


def settle(name: str, spec: ColumnSpec, files: Sequence[FileEvidence]) -> list[Rule]:
    """The kind, labels and currency belong to the column, and the conventions to each file."""
    whole = Evidence({}, {})
    for evidence, _, _ in files:
        whole.add(Evidence(evidence.signs, {}))
    kind = kind_of(spec, signs := whole.signs)
    if len(files) > 1 and any(
        _shows_commas(file) and not file.conventions.may_group_by_dots for file in files
    ):
        # Beside a file with decimal commas, another's 1.020 may be a thousand, so it is in doubt.
        files = [
            file._replace(conventions=file.conventions._replace(may_group_by_dots=True))
            for file in files
        ]
    if kind == "category":
        return _label_rules(name, spec, signs, files)
    if kind == "date":
        _check_century(signs)
        return [Rule(kind, date_order=_date_order(own.signs, given)) for own, given, _ in files]
    if len(currencies := _starting(signs, "currency ")) > 1:
        first, second, *_ = sorted(currencies, key=lambda sign: currencies[sign].row)
        raise Doubt(currencies[second], f"is in another currency than the cells in {first}.")
    percentages = signs["percent"].cells if "percent" in signs else 0
    if percentages and (seen := signs.get("above one")) and 2 * percentages > signs["number"].cells:
        raise Doubt(seen, "stands among percentages. Give it a % sign, or remove theirs.")
    if spec.use == "bare" and (seen := _may_be_code(signs)):
        shown = name if name.isidentifier() else f"`{name}`"
        advice = f"Write factor({shown}) for categories, or I({shown}) for numbers."
        raise Doubt(seen, f"may be a code or a number. {advice}", "formula")
    return [Rule(kind, _decimal_mark(own.signs, given, shown)) for own, given, shown in files]


def kind_of(spec: ColumnSpec, signs: Signs) -> Kind:
    """A column that is mostly numbers is numeric, and its other cells are refused when read."""
    if spec.kind is not None:
        return spec.kind
    numbers, dates, flagged, words = (
        signs[sign].cells if sign in signs else 0 for sign in ("number", "date", "flagged", "word")
    )
    if "label" in signs:
        return "category"
    if dates > numbers + flagged + words:
        return "date"
    if numbers and numbers + flagged > dates + words:
        return "numeric"
    return "category" if signs.keys() - {"gap"} else "numeric"


def _may_be_code(signs: Signs) -> Seen | None:
    if "word" in signs or "flagged" in signs:
        return None
    # Among fractions, a leading zero is looked for only in the first rows, which is far quicker.
    if (zero := signs.get("zero")) and (zero.row < FIRST_ROWS or "fraction" not in signs):
        return zero
    digits = signs.get("typed digits")
    return digits if digits and digits.cells == signs["number"].cells else None


def _starting(signs: Signs, prefix: str) -> Signs:
    return {sign[len(prefix) :]: seen for sign, seen in signs.items() if sign.startswith(prefix)}


def _sure_marks(signs: Signs) -> list[Decimal]:
    return [mark for mark in _MARKS if f"sure {mark}" in signs]


def _shows_commas(file: FileEvidence) -> bool:
    return "," in file.marks_shown or "sure ," in file.evidence.signs


def _decimal_mark(signs: Signs, conventions: Conventions, shown: frozenset[Decimal]) -> Decimal:
    if conventions.mark:
        return conventions.mark
    if sure := _sure_marks(signs):
        return max(sure, key=lambda mark: signs[f"sure {mark}"].cells)
    if len(shown) == 1:
        return min(shown)
    currencies = _starting(signs, "currency ").keys()
    dots_may_group = shown or conventions.may_group_by_dots or currencies - _WRITTEN_WITH_POINTS
    if seen := signs.get("either ,") or (signs.get("either .") if dots_may_group else None):
        reason = "may hold a decimal mark or a thousands separator. Set `decimal` to '.' or ','."
        raise Doubt(seen, reason, "decimal")
    return "."


def _date_order(signs: Signs, conventions: Conventions) -> DateOrder:
    if conventions.date_order:
        return conventions.date_order
    days, months = (signs[sign].cells if sign in signs else 0 for sign in ("dmy", "mdy"))
    if days == months and (seen := signs.get("either order")):
        reason = "may have the day or the month first. Set `date_order` to dmy or mdy."
        raise Doubt(seen, reason, "date_order")
    return "dmy" if days >= months else "mdy"


def _check_century(signs: Signs) -> None:
    """Two-digit years are read as 1969 to 2068. That is safe if no other start spans less."""
    short = _starting(signs, "year ")
    if years := sorted(short, key=lambda year: (int(year) - 69) % 100):
        gaps = [(int(later) - int(earlier)) % 100 for earlier, later in pairwise(years)]
        if max(gaps, default=0) > 100 - sum(gaps):
            reason = "may be in either of two centuries. Write the years with four digits."
            raise Doubt(short[years[-1]], reason)


def _label_rules(
    name: str,
    spec: ColumnSpec,
    signs: Signs,
    files: Sequence[FileEvidence],
) -> list[Rule]:
    if not spec.levels and files and (kept := files[0].conventions.spellings.get(name)):
        spec = spec._replace(levels=tuple(kept))
    has_one_currency = len(_starting(signs, "currency ")) < 2
    are_numbers = "number" in signs and _NOT_NUMBERS.isdisjoint(signs) and has_one_currency
    must_know = len(files) > 1 and any(map(_shows_commas, files))
    plain = [_plain_labels(file, spec, must_know) if are_numbers else {} for file in files]
    if "date" in signs and "word" not in signs and not spec.levels:
        plain = _one_label_a_day(files) or plain
    labels: dict[str, None] = {}
    for (own, _, _), names in zip(files, plain, strict=True):
        spelt = (names.get(label, label) for label in own.labels)
        labels |= dict.fromkeys(filter(None, spelt)) if names else own.labels
    is_text = any(conventions.origin == "text" for _, conventions, _ in files)
    common = one_spelling(name, list(labels), spec.levels, is_text, are_numbers)
    order: tuple[str, ...] = ()
    if "ordered" in signs and all("ordered" in own.signs for own, _, _ in files if own.signs):
        order = tuple(dict.fromkeys(common.get(label, label) for label in labels))
    renamed = (
        common | {old: new and common.get(new, new) for old, new in own.items()} for own in plain
    )
    return [Rule("category", renamed=names, order=order) for names in renamed]


def _one_label_a_day(files: Sequence[FileEvidence]) -> list[dict[str, str | None]]:
    """Each file's dates in ISO form, if that joins two spellings of a day. Otherwise nothing."""
    from .dates import in_iso  # it loads polars, which plain JSON never needs

    names: list[dict[str, str | None]] = [{} for _ in files]
    for own, ((signs, labels), conventions, _) in zip(names, files, strict=True):
        if "date" in signs and conventions.origin == "text":
            with suppress(Doubt):
                own |= in_iso(list(labels), _date_order(signs, conventions))
    pairs = {
        (label, own.get(label, label))
        for own, file in zip(names, files, strict=True)
        for label in file.evidence.labels
    }
    return names if len({day for _, day in pairs}) < len(pairs) else []


def _plain_labels(file: FileEvidence, spec: ColumnSpec, must_know: bool) -> dict[str, str | None]:
    """Among numbers, a gap is missing, and 0,5 gets the name that it has in a clean file.

    Labels whose decimal mark is in doubt stay as they are, unless those of other files change.
    """
    (signs, labels), conventions, shown = file
    names: dict[str, str | None] = dict.fromkeys(filter(is_gap, labels)) if "gap" in signs else {}
    if conventions.origin == "text" and "fraction" in signs:
        from .numerals import plainly_spelt  # it loads polars, which plain JSON never needs

        with nullcontext() if must_know else suppress(Doubt):
            mark = _decimal_mark(signs, conventions, shown)
            names |= plainly_spelt(
                [k for k in labels if mark == "," or not is_plain_number(k)], mark
            )
    listed = set(spec.levels)
    return {old: new for old, new in names.items() if old not in listed}
