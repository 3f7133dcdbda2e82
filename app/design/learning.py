"""Learns a design from the rows to be fitted: the transforms' constants and the levels."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from ..budget import claim
from ..errors import Notice, Problem, enforce_limit, listing, quoted
from ..formula.syntax import Call, Node, label
from ..formula.terms import Terms
from ..formula.variables import is_call, polynomial
from ..tables.labels import case_twins, sorted_levels
from ..tables.table import Kind
from . import polynomials
from .design import Design, Levels, assemble, source_column
from .evaluation import Learned, categories, is_categorical, numeric
from .frame import ModelFrame, Rows
from .polynomials import Constants

_SURVEY_WIDTH = 4


def learn(
    terms: Terms,
    kinds: Mapping[str, Kind],
    given: Mapping[str, Levels],
    rows: Rows,
    ones: str | None = None,
) -> tuple[Design, list[Notice]]:
    learned: dict[str, Constants] = {}
    for call in terms.learning_calls:
        learned[call.text] = _constants(call, rows, learned)
    levels: dict[str, Levels] = {}
    notices: list[Notice] = []
    if not terms.is_plain or "category" in kinds.values():
        for variable in terms.variables:
            if is_categorical(variable, kinds):
                listed = given.get(variable.text) or given.get(source_column(variable) or "")
                levels[variable.text] = listed or _levels(variable, rows, learned, notices)
    pairs = tuple(kinds.items()), tuple(levels.items()), tuple(learned.items())
    return assemble(terms, *pairs, ones), notices


def constants_needed(call: Call) -> int:
    degree = polynomial(call)[0] if is_call(call, "poly") else 1
    return polynomials.constants_needed(call.function, degree)


def no_rows(rows: Rows) -> Problem:
    omissions = rows.omissions
    if not omissions.n_dropped:
        return Problem("no_rows", "There are no rows, or none with a weight above zero.")
    detail = (
        f"Every row lacks a value in at least one of these columns: {listing(omissions.columns)}."
    )
    return Problem("no_rows", detail)


def _constants(call: Call, rows: Rows, learned: Learned) -> Constants:
    known: Constants = ()
    while len(known) < constants_needed(call):
        parts = list(rows.map(partial(_sums, call, learned, known), _SURVEY_WIDTH + len(known)))
        if not parts:
            raise no_rows(rows)
        known = polynomials.extended(known, np.sum(parts, axis=0))
        if polynomials.has_collapsed(known):
            detail = f"{quoted(call.text)} needs more than the {len(known) // 2 - 2} distinct"
            raise Problem("too_few_values", f"{detail} value(s) that these rows have.")
        if not np.isfinite(known).all():
            raise Problem("out_of_range", f"The values in {quoted(call.text)} are too large.")
    return known


def _sums(call: Call, learned: Learned, known: Constants, frame: ModelFrame) -> Sequence[float]:
    claim(work=50 * len(frame.positions) * (len(known) + len(call.text)))
    values = numeric(call.children[0], frame, learned)
    return list(polynomials.next_sums(values, frame.frequencies, known))


def _levels(variable: Node, rows: Rows, learned: Learned, notices: list[Notice]) -> Levels:
    name = quoted(label(variable))
    found: set[str] = set()
    for labels, from_file in rows.map(partial(_labels, variable, learned), _SURVEY_WIDTH):  # noqa: B007
        found.update(labels)
        enforce_limit(
            "max_columns", len(found), f"Levels of {name}, each a design column, at least"
        )
    if not found:
        raise no_rows(rows)
    levels = sorted_levels(found, from_file)
    if twins := case_twins(levels):
        detail = f"{name} has the levels {quoted(twins[0])} and {quoted(twins[1])}."
        if from_file:
            advice = "In `levels`, list one spelling to join them, or both to keep them apart."
            raise Problem("similar_levels", f"{detail} {advice}")
        notices.append(Notice("similar_levels", f"{detail} They are kept apart."))
    return levels


def _labels(variable: Node, learned: Learned, frame: ModelFrame) -> tuple[list[str], bool]:
    claim(work=50 * len(frame.positions) * len(variable.text))
    column = categories(variable, frame, learned)
    present = np.bincount(column.codes).nonzero()[0]
    return [column.labels[code] for code in present.tolist()], frame.from_file
