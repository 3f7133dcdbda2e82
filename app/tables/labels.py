"""The labels of categories: how values are spelt as labels, ordered, and matched to levels."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..arrays import Integers, Mask
from ..errors import Problem, quoted
from .table import Categories, Column

T = TypeVar("T")

PLAIN_NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
BOOLEANS = ("false", "true")
_SLOTS_PER_ROW = 8

_SPACES = re.compile("[\u00a0\u202f]")

starts_as_number = re.compile(r"[-+(]?[$€£]?[.,]?[0-9]").match
is_plain_number = re.compile(PLAIN_NUMBER).fullmatch
_is_whole = re.compile(r"[+-]?[0-9]{1,100}").fullmatch
_is_whole_point = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+").fullmatch
_has_leading_zero = re.compile("0[0-9]").match


def spell(value: str | float | bool) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return BOOLEANS[value]
    is_whole = isinstance(value, int) or (abs(value) < 1e16 and value % 1 == 0)
    return str(int(value)) if is_whole else repr(value)


def by_value(label: str) -> str:
    """One spelling for each number. Whole numbers keep every digit, since they may be ids."""
    if _is_whole(label):
        return str(int(label))
    return spell(float(label)) if is_plain_number(label) else label


def folded(text: str) -> str:
    """Text without regard to case, padding or the way that its accents are stored."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def tidied(cell: str) -> str:
    """A cell without its padding and invisible marks."""
    if not cell.isascii():
        cell = _SPACES.sub(" ", unicodedata.normalize("NFC", cell))
    return cell.strip(" \t\r\n\0\ufeff\u200b")


def grouped(items: Iterable[T], key: Callable[[T], str]) -> dict[str, list[T]]:
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


class NumberLabels(Sequence[str]):
    """The labels of numbers, which are spelt only when they are looked at."""

    def __init__(self, values: NDArray[Any]) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, place: Any) -> Any:
        found = self.values[place]
        return NumberLabels(found) if found.ndim else spell(found.item())

    def __iter__(self) -> Iterator[str]:
        return map(spell if self.values.dtype.kind == "f" else str, self.values.tolist())


def as_categories(column: Column) -> Categories:
    if isinstance(column, Categories):
        return column
    return numbered(column.values, None if column.complete else column.missing())


def numbered(values: NDArray[Any], missing: Mask | None = None) -> Categories:
    """Floats or integers as categories, in order. Close whole numbers need no sort."""
    if missing is not None:
        filled, codes = numbered(values[~missing]), np.full(len(values), -1)
        codes[~missing] = filled.codes
        return filled._replace(codes=codes, complete=False)
    low, high = (values.min().item(), values.max().item()) if len(values) else (0, math.inf)
    if high - low < _SLOTS_PER_ROW * len(values) and max(-low, high) < 2**53:
        slots = values.astype(np.intp)
        if values.dtype.kind != "f" or (slots == values).all():
            slots -= int(low)
            is_used = np.zeros(int(high - low) + 1, bool)
            is_used[slots] = True
            used = np.flatnonzero(is_used)
            codes = slots if len(used) == len(is_used) else (is_used.cumsum() - 1).take(slots)
            return Categories(codes, NumberLabels(used + int(low)), True, ordered=True)
    distinct, codes = np.unique(values, return_inverse=True)
    return Categories(codes, NumberLabels(distinct), True, ordered=True)


def in_order(column: Categories) -> Categories:
    """The column with its labels in the order of levels."""
    if column.ordered:
        return column
    labels = list(column.labels)
    keys = list(map(_numeric_key, labels)) if all(map(is_plain_number, labels)) else labels
    order = sorted(range(len(keys)), key=keys.__getitem__)
    moves = np.full(len(order) + 1, -1)
    moves[order] = np.arange(len(order))
    labels = list(map(labels.__getitem__, order))
    return Categories(moves.take(column.codes), labels, column.complete, ordered=True)


def _numeric_key(label: str) -> tuple[float, str]:
    return int(label) if _is_whole(label) else float(label), label


def encoded(cells: Sequence[str | None]) -> Categories:
    """Each label takes the next code when it is first met."""
    places: dict[Any, int] = defaultdict(count().__next__, {None: -1})
    codes = np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
    return Categories(codes, list(places)[1:], not len(codes) or codes.item(codes.argmin()) >= 0)


def relabelled(
    column: Categories, labels: Iterable[str | None], order: Sequence[str] = ()
) -> Categories:
    """The column under new labels, which may coincide. None makes a label missing."""
    places = {label: place for place, label in enumerate(order)}
    moves = [-1 if label is None else places.setdefault(label, len(places)) for label in labels]
    codes = np.array([*moves, -1])[column.codes]
    return Categories(codes, list(places), column.complete and -1 not in moves, ordered=bool(order))


class SimilarLabels(Problem):
    """The refusal of two labels that may be one."""

    spellings: list[list[str]]
    """Each set of the column's labels that are alike."""


def one_spelling(
    name: str, labels: list[str], levels: Sequence[str], is_text: bool, are_numbers: bool
) -> dict[str, str]:
    """The labels that take another spelling, given all the labels of a column.

    1 and 1.0 are always one label. In typed text, every other spelling is a label of its own. In a
    text file, two spellings of a number or word may be a slip or be meant, so `levels` must say.
    """
    if is_text and len(labels) < 9 and all(label.lower() in BOOLEANS for label in labels):
        plain = {label: label.lower() for label in labels}
    else:
        plain = _without_points(labels, are_numbers)
    listed = set(levels)
    renamed = {old: new for old, new in plain.items() if old not in listed and old != new}
    spellings = list(dict.fromkeys(map(renamed.get, labels, labels))) if renamed else labels
    if is_text and _may_have_twins(labels, are_numbers):
        final = _join_twins(name, spellings, levels, are_numbers)
        renamed = final | {old: final.get(new, new) for old, new in renamed.items()}
    return {old: new for old, new in renamed.items() if old != new}


def _without_points(labels: list[str], are_numbers: bool) -> dict[str, str]:
    """1.0 as 1. Among words, that is only done to join the two."""
    if ".0" not in "".join(labels):
        return {}
    pointed = {whole[0]: whole[1] for whole in map(_is_whole_point, labels) if whole}
    counts = Counter(pointed.values())  # codes such as 250.0 and 250.00 differ as 1.1 and 1.10 do
    allowed = counts if are_numbers or all(map(is_plain_number, labels)) else set(labels)
    return {old: new for old, new in pointed.items() if counts[new] == 1 and new in allowed}


def _may_have_twins(labels: list[str], are_numbers: bool) -> bool:
    """A quick look that spares most columns the search for two spellings of one label."""
    joined = "\n" + "\n".join(labels)
    is_padded = "\n0" in joined and len(set(map(len, labels))) > 1
    marks = (".", "+", "  ", "e", "E") if are_numbers else (".", "+", "  ")
    if is_padded or not joined.isascii() or any(mark in joined for mark in marks):
        return True
    has_one_case = joined.islower() or joined.isupper()
    return not has_one_case and len(set(map(str.casefold, labels))) < len(labels)


def _join_twins(
    name: str, labels: list[str], levels: Sequence[str], are_numbers: bool
) -> dict[str, str]:
    """The spelling that `levels` chooses among labels that are alike, or else a refusal."""

    def key(label: str) -> str:
        # Among words, 1e3 is more likely an id than a number.
        loose = folded(label)
        return by_value(loose) if are_numbers or "e" not in loose else loose

    twins, chosen, listed = grouped(labels, key), grouped(levels, key), set(levels)
    final: dict[str, str] = {}
    for value, (first, *others) in twins.items():
        if listed.issuperset((first, *others)):
            continue
        if len(chosen.get(value, ())) == 1:
            final |= dict.fromkeys((first, *others), chosen[value][0])
        elif others:
            detail = f"Column {quoted(name)} has the labels {quoted(first)} and {quoted(others[0])}"
            advice = "In `levels`, list one spelling to join them, or both to keep them apart."
            problem = SimilarLabels("similar_levels", f"{detail}. {advice}")
            problem.spellings = [alike for alike in twins.values() if len(alike) > 1]
            raise problem.settled_by("levels", column=name)
        elif are_numbers and is_plain_number(first) and not _has_leading_zero(first):
            final[first] = value
    return final


def sorted_levels(labels: Collection[str]) -> tuple[str, ...]:
    if all(map(is_plain_number, labels)):
        return tuple(sorted(labels, key=_numeric_key))
    return BOOLEANS if all(label in BOOLEANS for label in labels) else tuple(sorted(labels))


def case_twins(levels: Iterable[str]) -> list[str] | None:
    return next((alike[:2] for alike in grouped(levels, folded).values() if alike[1:]), None)


def level_places(labels: Sequence[str], levels: Sequence[str], from_file: bool) -> Integers:
    """The place of each label among the levels, or -1. In a file, case may differ."""
    exact = {level: place for place, level in enumerate(levels)}
    places = [exact.get(label, -1) for label in labels]
    for loosen in (by_value, folded) if from_file else (by_value,):
        if -1 not in places:
            break
        alike = grouped(levels, loosen)
        loose = {key: exact[level] for key, (level, *others) in alike.items() if not others}
        places = [
            loose.get(loosen(label), -1) if place < 0 else place
            for label, place in zip(labels, places, strict=True)
        ]
    return np.array(places, np.intp)
