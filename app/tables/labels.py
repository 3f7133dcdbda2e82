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
from .table import LARGEST_EXACT_INTEGER, Categories, Column

T = TypeVar("T")

PLAIN_NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
BOOLEANS = ("false", "true")

_LOOKUP_ENTRIES_PER_ROW = 8  # Up to this size, a look-up table of integers is quicker than a sort.
_FIRST_WITH_EXPONENT = 1e16  # Python writes floats from here on with an exponent.
_MOST_BOOLEAN_SPELLINGS = 8  # A column with more labels is not searched for TRUE beside true.
_NO_BREAK_SPACES = re.compile("[\u00a0\u202f]")

starts_as_number = re.compile(r"[-+(]?[$€£]?[.,]?[0-9]").match
is_plain_number = re.compile(PLAIN_NUMBER).fullmatch
_is_integer = re.compile(r"[+-]?[0-9]{1,100}").fullmatch
_is_integer_with_point = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+").fullmatch
_has_leading_zero = re.compile("0[0-9]").match


def spell(value: str | float | bool) -> str:
    """The label of a JSON value. A whole number has no decimal point."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    is_integer = isinstance(value, int) or (abs(value) < _FIRST_WITH_EXPONENT and value % 1 == 0)
    return str(int(value)) if is_integer else repr(value)


def standard_spelling(label: str) -> str:
    """One spelling for each number, as 1.5 for 1.50 and 7 for 007. Any other label is unchanged."""
    if _is_integer(label):  # It may be an id, so it keeps every digit.
        return str(int(label))
    return spell(float(label)) if is_plain_number(label) else label


def folded(text: str) -> str:
    """The text without regard to case, padding or the way that its accents are stored."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _folded_label(label: str) -> str:
    """What the spellings of a label have in common. A stray full stop is a slip, as case is."""
    return folded(label).removesuffix(".")


def tidied(cell: str) -> str:
    """The cell without its padding and invisible characters."""
    if not cell.isascii():
        cell = _NO_BREAK_SPACES.sub(" ", unicodedata.normalize("NFC", cell))
    return cell.strip(" \t\r\n\0\ufeff\u200b")


def group_by(items: Iterable[T], key: Callable[[T], str]) -> dict[str, list[T]]:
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

    def __getitem__(self, index: Any) -> Any:
        selected = self.values[index]
        return NumberLabels(selected) if selected.ndim else spell(selected.item())

    def __iter__(self) -> Iterator[str]:
        return map(spell if self.values.dtype.kind == "f" else str, self.values.tolist())


def as_categories(column: Column) -> Categories:
    if isinstance(column, Categories):
        return column
    return encoded_numbers(column.values, None if column.complete else column.missing())


def encoded_numbers(values: NDArray[Any], is_missing: Mask | None = None) -> Categories:
    """Floats or integers as categories, with the labels in increasing order."""
    if is_missing is not None:
        filled = encoded_numbers(values[~is_missing])
        codes = np.full(len(values), -1)
        codes[~is_missing] = filled.codes
        return filled._replace(codes=codes, complete=False)
    low, high = (values.min().item(), values.max().item()) if len(values) else (0, math.inf)
    is_narrow = high - low < _LOOKUP_ENTRIES_PER_ROW * len(values)
    if is_narrow and max(-low, high) < LARGEST_EXACT_INTEGER:
        codes = values.astype(np.intp)
        if values.dtype.kind != "f" or (codes == values).all():
            codes -= int(low)
            is_used = np.zeros(int(high - low) + 1, bool)
            is_used[codes] = True
            distinct = np.flatnonzero(is_used) + int(low)
            if len(distinct) < len(is_used):
                codes = (is_used.cumsum() - 1).take(codes)
            return Categories(codes, NumberLabels(distinct), complete=True, ordered=True)
    distinct, codes = np.unique(values, return_inverse=True)
    return Categories(codes, NumberLabels(distinct), complete=True, ordered=True)


def encoded(cells: Sequence[str | None]) -> Categories:
    """Text as categories, with the labels in the order of their first rows."""
    code_of: dict[Any, int] = defaultdict(count().__next__, {None: -1})
    codes = np.fromiter(map(code_of.__getitem__, cells), np.intp, len(cells))
    is_complete = not len(codes) or codes.item(codes.argmin()) >= 0  # `min` is slower on few rows.
    return Categories(codes, list(code_of)[1:], is_complete)


def relabelled(
    column: Categories, labels: Iterable[str | None], order: Sequence[str] = ()
) -> Categories:
    """The column under new labels, which may coincide. None makes a label missing."""
    code_of = {label: code for code, label in enumerate(order)}
    recoded = [-1 if label is None else code_of.setdefault(label, len(code_of)) for label in labels]
    codes = np.array([*recoded, -1])[column.codes]  # A missing code, -1, picks the last entry.
    is_complete = column.complete and -1 not in recoded
    return Categories(codes, list(code_of), is_complete, ordered=bool(order))


def in_order(column: Categories) -> Categories:
    """The column with its labels in the order of levels: by value if all are numbers."""
    if column.ordered:
        return column
    labels = list(column.labels)
    keys = list(map(_numeric_key, labels)) if all(map(is_plain_number, labels)) else labels
    order = sorted(range(len(keys)), key=keys.__getitem__)
    recoded = np.full(len(order) + 1, -1)
    recoded[order] = np.arange(len(order))
    labels = [labels[code] for code in order]
    return Categories(recoded.take(column.codes), labels, column.complete, ordered=True)


def sorted_levels(labels: Collection[str]) -> tuple[str, ...]:
    """The levels that these labels give. Booleans have both levels, even if only one occurs."""
    if all(map(is_plain_number, labels)):
        return tuple(sorted(labels, key=_numeric_key))
    return BOOLEANS if all(label in BOOLEANS for label in labels) else tuple(sorted(labels))


def _numeric_key(label: str) -> tuple[float, str]:
    return int(label) if _is_integer(label) else float(label), label


def similar_pair(levels: Iterable[str]) -> list[str] | None:
    """The first two levels that differ only in case, padding, a last stop or stored accents."""
    groups = group_by(levels, _folded_label).values()
    return next((alike[:2] for alike in groups if len(alike) > 1), None)


def level_indices(labels: Sequence[str], levels: Sequence[str], from_file: bool) -> Integers:
    """The index of each label among the levels, or -1.

    A number matches however it is spelt, and in a file a word matches whatever its case, provided
    that only one level matches.
    """
    exact = {level: index for index, level in enumerate(levels)}
    indices = [exact.get(label, -1) for label in labels]
    for normalize in (standard_spelling, _folded_label) if from_file else (standard_spelling,):
        if -1 not in indices:
            break
        groups = group_by(levels, normalize)
        loose = {key: exact[alike[0]] for key, alike in groups.items() if len(alike) == 1}
        indices = [
            loose.get(normalize(label), -1) if index < 0 else index
            for label, index in zip(labels, indices, strict=True)
        ]
    return np.array(indices, np.intp)


class SimilarLabels(Problem):
    """The refusal of two labels that may be spellings of one."""

    spellings: list[list[str]]
    """Each set of the column's labels that are alike."""


def merged_spellings(
    name: str, labels: list[str], levels: Sequence[str], *, is_text: bool, are_numbers: bool
) -> dict[str, str]:
    """The new spelling of each label that changes, given all the labels of a column.

    1 and 1.0 are always one label. In a text file, two other spellings of a number or a word may
    be a slip or be meant, so `levels` must say. Anywhere else they are different labels.
    """
    has_few_labels = len(labels) <= _MOST_BOOLEAN_SPELLINGS
    if is_text and has_few_labels and all(label.lower() in BOOLEANS for label in labels):
        plain = {label: label.lower() for label in labels}
    else:
        plain = _without_zero_decimals(labels, are_numbers=are_numbers)
    listed = set(levels)
    merged = {old: new for old, new in plain.items() if old not in listed and old != new}
    if is_text and _may_be_alike(labels, are_numbers=are_numbers):
        remaining = labels
        if merged:
            remaining = list(dict.fromkeys(merged.get(label, label) for label in labels))
        chosen = _chosen_spellings(name, remaining, levels, are_numbers=are_numbers)
        merged = chosen | {old: chosen.get(new, new) for old, new in merged.items()}
    return {old: new for old, new in merged.items() if old != new}


def _without_zero_decimals(labels: list[str], *, are_numbers: bool) -> dict[str, str]:
    """The spelling 1 for each label such as 1.0. Among words, 1 must be a label already."""
    if ".0" not in "".join(labels):
        return {}
    integers = {match[0]: match[1] for match in map(_is_integer_with_point, labels) if match}
    # Ids such as 250.0 and 250.00 differ as 1.1 and 1.10 do, so neither is respelt.
    counts = Counter(integers.values())
    allowed = counts if are_numbers or all(map(is_plain_number, labels)) else set(labels)
    return {old: new for old, new in integers.items() if counts[new] == 1 and new in allowed}


def _may_be_alike(labels: list[str], *, are_numbers: bool) -> bool:
    """Whether two labels could be spellings of one. This quick test spares most the full search."""
    joined = "\n" + "\n".join(labels)
    has_zero_padding = "\n0" in joined and len(set(map(len, labels))) > 1
    variable_text = (".", "+", "  ", "e", "E") if are_numbers else (".", "+", "  ")
    if has_zero_padding or not joined.isascii() or any(text in joined for text in variable_text):
        return True
    has_one_case = joined.islower() or joined.isupper()
    return not has_one_case and len(set(map(str.casefold, labels))) < len(labels)


def _chosen_spellings(
    name: str, labels: list[str], levels: Sequence[str], *, are_numbers: bool
) -> dict[str, str]:
    """The spelling that `levels` chooses for labels that are alike. Without one, it refuses."""

    def normalize(label: str) -> str:
        # Among words, 1e3 is more likely an id than a number.
        text = _folded_label(label)
        return standard_spelling(text) if are_numbers or "e" not in text else text

    label_groups, level_groups = group_by(labels, normalize), group_by(levels, normalize)
    listed = set(levels)
    chosen: dict[str, str] = {}
    for normal_form, alike in label_groups.items():
        if listed.issuperset(alike):
            continue
        first = alike[0]
        if len(level_groups.get(normal_form, ())) == 1:
            chosen |= dict.fromkeys(alike, level_groups[normal_form][0])
        elif len(alike) > 1:
            detail = f"Column {quoted(name)} has the labels {quoted(first)} and {quoted(alike[1])}"
            advice = "In `levels`, list one spelling to join them, or both to keep them apart."
            problem = SimilarLabels("similar_levels", f"{detail}. {advice}")
            problem.spellings = [group for group in label_groups.values() if len(group) > 1]
            raise problem.settled_by("levels", column=name)
        elif are_numbers and is_plain_number(first) and not _has_leading_zero(first):
            chosen[first] = normal_form
    return chosen
