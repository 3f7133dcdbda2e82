"""Learns a design from the rows to be fitted: the transforms' constants and the levels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Floats
from ..errors import Notice, quoted
from ..formula.syntax import Call, Node, label
from ..formula.terms import Terms
from ..limits import enforce_limit
from ..tables.labels import NumberLabels, case_twins, sorted_levels
from ..tables.table import Kind
from .design import MANY_LEVELS, Design, Levels, assemble
from .frame import HeldRows, ModelFrame, Rows
from .functions import learners
from .transforms import Argument, Learned, Learner
from .variables import categories, is_categorical, numeric, source_column

_SURVEY_WIDTH = 8


def learn(
    terms: Terms,
    kinds: Mapping[str, Kind],
    given: Mapping[str, Levels],
    rows: Rows,
    ones: str | None = None,
) -> tuple[Design, list[Notice]]:
    """`kinds` may hold more columns than the terms use. `given` is the `levels` option."""
    kinds = {name: kinds[name] for name in terms.column_names if name in kinds}
    learned: Learned = {}
    if not terms.is_plain or terms.response.children:
        learned = learn_transforms([terms.response, *terms.variables], rows, learned)
    levels: dict[str, Levels] = {}
    notices: list[Notice] = []
    if not terms.is_plain or "category" in kinds.values():
        for variable in terms.variables:
            if is_categorical(variable, kinds):
                listed = given.get(variable.text) or given.get(source_column(variable) or "")
                levels[variable.text] = listed or _levels(variable, rows, learned, notices)
    pairs = tuple(kinds.items()), tuple(levels.items()), tuple(learned.items())
    return assemble(terms, *pairs, ones), notices


def learn_transforms(variables: Sequence[Node], rows: Rows, known: Learned) -> dict[str, Learner]:
    """What is already `known`, and what the variables' other transforms learn from the rows."""
    learned = dict(known)
    for call, transform in learners(*variables).items():
        if call.text not in learned:
            argument = Argument(
                call, partial(_over_argument, call, learned, rows), isinstance(rows, HeldRows)
            )
            learned[call.text] = transform.learn(argument)
    return learned


def _over_argument(
    call: Call, learned: Learned, rows: Rows, step: Callable[[Floats, Floats], Any]
) -> Iterator[Any]:
    def on_frame(frame: ModelFrame) -> Any:
        frequencies = np.ones(frame.n) if frame.frequencies is None else frame.frequencies
        return step(numeric(call.children[0], frame, learned), frequencies)

    is_empty = True
    for result in rows.map(on_frame, _SURVEY_WIDTH):
        is_empty = False
        yield result
    if is_empty:
        raise rows.omissions.no_rows()


def _levels(variable: Node, rows: Rows, learned: Learned, notices: list[Notice]) -> Levels:
    name = quoted(label(variable))
    found: set[str] = set()
    for labels, order in rows.map(partial(_labels, variable, learned), _SURVEY_WIDTH):  # noqa: B007
        found.update(labels)
        what = f"Levels of {name}, each a design column, at least"
        enforce_limit("max_columns", len(found), what, advice=MANY_LEVELS)
    if not found:
        raise rows.omissions.no_rows()
    levels = tuple(filter(found.__contains__, order)) or sorted_levels(found)
    if twins := case_twins(levels):  # in a text file, its reader has refused them
        detail = f"{name} has the levels {quoted(twins[0])} and {quoted(twins[1])}."
        notices.append(Notice("similar_levels", f"{detail} They are kept apart."))
    return levels


def _labels(variable: Node, learned: Learned, frame: ModelFrame) -> tuple[list[str], Sequence[str]]:
    """Those that the rows have, and the order of an ordered dictionary."""
    column = categories(variable, frame, learned)
    present = np.bincount(column.codes).nonzero()[0]
    has_order = column.ordered and not isinstance(column.labels, NumberLabels)
    return [column.labels[code] for code in present.tolist()], column.labels if has_order else ()
