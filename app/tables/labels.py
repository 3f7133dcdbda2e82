"""The labels of categories: how values are spelt as labels, ordered, and matched to levels."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Integers, Mask
from .table import Categories, Column

PLAIN_NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
BOOLEANS = ("false", "true")
_SLOTS_PER_ROW = 8

is_plain_number = re.compile(PLAIN_NUMBER).fullmatch
_is_whole = re.compile(r"[+-]?[0-9]{1,100}").fullmatch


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
    distinct = dict.fromkeys(cells)
    labels = [label for label in distinct if label is not None]
    places: dict[str | None, int] = {label: place for place, label in enumerate(labels)}
    places[None] = -1
    codes = np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
    return Categories(codes, labels, None not in distinct)


def relabelled(column: Categories, labels: Iterable[str | None]) -> Categories:
    """The column under new labels, which may coincide. None makes a label missing."""
    places: dict[str, int] = {}
    moves = [-1 if label is None else places.setdefault(label, len(places)) for label in labels]
    codes = np.array([*moves, -1])[column.codes]
    return Categories(codes, list(places), column.complete and -1 not in moves)


def sorted_levels(labels: Collection[str], from_file: bool) -> tuple[str, ...]:
    if all(map(is_plain_number, labels)):
        values = set(map(by_value, labels))
        # JSON is read exactly, so "1.1" and "1.10" stay apart there.
        levels = values if from_file or len(values) == len(labels) else labels
        return tuple(sorted(levels, key=_numeric_key))
    if all((label.lower() if from_file else label) in BOOLEANS for label in labels):
        return BOOLEANS
    return tuple(sorted(labels))


def case_twins(levels: Iterable[str]) -> tuple[str, str] | None:
    seen: dict[str, str] = {}
    for level in levels:
        if (first := seen.setdefault(folded(level), level)) != level:
            return first, level
    return None


def level_places(labels: Sequence[str], levels: Sequence[str], from_file: bool) -> Integers:
    """The place of each label among the levels, or -1. In a file, case may differ."""
    exact = {level: place for place, level in enumerate(levels)}
    places = [exact.get(label, -1) for label in labels]
    for loosen in (by_value, folded) if from_file else (by_value,):
        if -1 not in places:
            break
        loose: dict[str, int] = {}
        for place, level in enumerate(map(loosen, levels)):
            loose[level] = -1 if level in loose else place
        places = [
            loose.get(loosen(label), -1) if place < 0 else place
            for label, place in zip(labels, places, strict=True)
        ]
    return np.array(places, np.intp)
