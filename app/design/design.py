"""A design: all that is needed to turn any rows into the same design columns.

`learn` finds the levels and the transforms' constants from the rows that are to be fitted.
`assemble` then codes the factors and lays out the columns, as R's model.matrix does. A model
string holds only what was learned, and is assembled again when it is opened.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, identity
from ..cache import cached
from ..errors import Notice, Problem, counted, listing, quoted, unknown_name
from ..formula.expansion import check_name_length
from ..formula.syntax import FunctionCall, Name, Node, label, unspaced, walk
from ..formula.terms import Terms
from ..limits import count_formula_work, enforce_limit
from ..tables.labels import NumberLabels, level_indices, similar_pair, sorted_levels
from ..tables.table import ColumnSpec, Kind
from .frame import HeldRows, ModelFrame, Rows
from .transforms import Argument, Learned, Learner, learners, transform_of
from .variables import (
    categories,
    check_dates,
    count_evaluation,
    is_categorical,
    numeric,
    source_column,
    work_per_row,
)

INTERCEPT = "(Intercept)"

_MANY_LEVELS = 20
_MANY_LEVELS_ADVICE = (
    "A factor of many levels needs no columns: absorb it, as in y ~ x | firm, make it a random"
    " effect, as in y ~ x + (1 | firm), or fit each level with /fit-many and `by`."
)
_LEARNING_WIDTH = 8  # about how many numbers a learning step makes for each row
_WORK_PER_TERM_COMPARED = 50
_WORK_PER_NAME_COMPARED = 1_000

# Generous sizes in memory, by which the cache of designs is bounded.
_BYTES_PER_NAME = 300
_BYTES_PER_CHARACTER = 12

Levels = tuple[str, ...]
ByTerm = float | Sequence[float] | Mapping[str, float]
"""A request's number for each coefficient: one for all, a list in design order, or by name."""


class ReferenceOnly(Levels):
    """Stated levels that name only the reference. The rows give the others, and their order."""


def reference_first(levels: Sequence[str], reference: str, name: str) -> Levels:
    """The levels of the factor `name`, with the reference moved to the front."""
    index = level_indices([reference], levels, True).item()
    if index < 0:
        detail = f"The `reference` {quoted(reference)} is not one of the levels of {quoted(name)}:"
        raise Problem("unknown_level", f"{detail} {listing(levels)}.")
    return (levels[index], *levels[:index], *levels[index + 1 :])


class Coding(NamedTuple):
    """The columns that one variable contributes to a term."""

    variable: Node
    levels: Levels | None = None
    """None for a numeric variable."""
    first_level: int = 0
    """The first level with a column: 1 for contrasts with the reference level, or else 0."""

    @property
    def n_columns(self) -> int:
        if self.levels is None:
            return transform_of(self.variable).width
        return len(self.levels) - self.first_level

    def names(self) -> list[str]:
        """The names of the columns, such as `x`, `arm[b]` or `poly(x, 2)[1]`."""
        name = label(self.variable)
        if self.levels is not None:
            return [f"{name}[{level}]" for level in self.levels[self.first_level :]]
        if self.n_columns == 1:
            return [name]
        return [f"{name}[{number}]" for number in range(1, self.n_columns + 1)]


class TermColumns(NamedTuple):
    """A term's design columns, which are the products of one column from each coding."""

    label: str
    codings: tuple[Coding, ...]
    columns: range
    """The indexes in a row of a block, where the constant is 0 and the response is last."""


@dataclass(frozen=True, eq=False)
class Design:
    terms: Terms
    kinds: Mapping[str, Kind]
    """The kind of each column that the terms use. The constant pi is not among them."""
    levels: Mapping[str, Levels]
    """The levels of each factor, by the factor's text."""
    learned: Learned
    intercept_column: str | None
    """In the matrix form, the name of the first column of X if that was all ones."""
    layout: tuple[TermColumns, ...]
    names: tuple[str, ...]
    """The name of each coefficient."""
    width: int
    """The columns of a block: the constant, the other design columns, and the response."""

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The columns that the predictors are made from."""
        return tuple(name for name in self.terms.predictor_names if name in self.kinds)

    @cached_property
    def response_inputs(self) -> tuple[str, ...]:
        return tuple(name for name in self.terms.response_names if name in self.kinds)

    @cached_property
    def ranged_inputs(self) -> tuple[str, ...]:
        """The inputs that have a range: numbers and dates."""
        return tuple(name for name in self.inputs if self.kinds[name] != "category")

    @cached_property
    def plain_columns(self) -> dict[str, int]:
        """The inputs that are copied unchanged into a block, each with its index there."""
        return {term.label: term.columns[0] for term in self.layout if self._is_plain(term)}

    @cached_property
    def derived_terms(self) -> tuple[TermColumns, ...]:
        """The terms that are not among the `plain_columns`."""
        return tuple(term for term in self.layout if not self._is_plain(term))

    @cached_property
    def computed(self) -> tuple[Node, ...]:
        """The numeric variables that are not bare columns.

        The response comes last, unless it is a bare column and has no offset to subtract.
        """
        calls = (node for node in self.terms.variables if not isinstance(node, Name))
        variables = tuple(call for call in calls if call.text not in self.levels)
        if isinstance(self.terms.response, Name) and not self.terms.offsets:
            return variables
        return (*variables, self.terms.response)

    @cached_property
    def work_per_row(self) -> int:
        """The operations that it takes to compute every variable on one row."""
        variables = (self.terms.response, *self.terms.variables)
        return sum(work_per_row(node) for variable in variables for node in walk(variable))

    @cached_property
    def factors(self) -> tuple[Node, ...]:
        return tuple(node for node in self.terms.variables if node.text in self.levels)

    @cached_property
    def stated_levels(self) -> dict[str, Levels]:
        """The `levels` option that would give every factor the levels that it has here."""
        return {source_column(node) or node.text: self.levels[node.text] for node in self.factors}

    @cached_property
    def column_levels(self) -> dict[str, Levels]:
        """The levels of each column x that is a factor, by itself or as factor(x)."""
        sources = ((source_column(node), self.levels[node.text]) for node in self.factors)
        return {name: levels for name, levels in sources if name and name in self.kinds}

    @cached_property
    def matrix_names(self) -> tuple[str, ...]:
        """What the columns of a matrix of new rows stand for."""
        if self.intercept_column is None:
            return self.inputs
        return (self.intercept_column, *self.inputs)

    @cached_property
    def specs(self) -> dict[str, ColumnSpec]:
        """How to read new rows: each column as the kind that it was in the fit."""
        levels = self.column_levels
        return {name: ColumnSpec(kind, levels.get(name, ())) for name, kind in self.kinds.items()}

    @cached_property
    def input_specs(self) -> dict[str, ColumnSpec]:
        return {name: self.specs[name] for name in self.inputs}

    @cached_property
    def coefficient_columns(self) -> slice:
        """The indexes in a row of a block that have a coefficient."""
        return slice(0 if self.terms.intercept else 1, self.width - 1)

    @cached_property
    def size(self) -> int:
        """A bound on the bytes that the design holds."""
        names = list(self.names)
        for levels in self.levels.values():
            names += levels
        of_names = _BYTES_PER_NAME * len(names) + _BYTES_PER_CHARACTER * sum(map(len, names))
        return self.terms.size + of_names

    def contrasts(self, weights: Floats | None = None) -> Floats:
        """Weights of shape `(k, p)` as contrasts, `(k, width)`. By default, each coefficient."""
        if weights is None:
            return identity(self.width)[self.coefficient_columns]
        contrasts = np.zeros((len(weights), self.width))
        contrasts[:, self.coefficient_columns] = weights
        return contrasts

    def has_response(self, text: str) -> bool:
        """Whether the text names the response, with or without backticks and spaces."""
        response = self.terms.response
        return unspaced(text) in (unspaced(response.text), unspaced(label(response)))

    def is_reference(self, pieces: Sequence[str]) -> bool:
        """Whether pieces such as `["x", "arm[a]"]` would name a column, if every level had one."""
        count_formula_work(_WORK_PER_NAME_COMPARED * len(self.names))
        for term in self.layout:
            if len(term.codings) == len(pieces) and all(
                piece in coding._replace(first_level=0).names()
                for piece, coding in zip(pieces, term.codings, strict=True)
            ):
                return True
        return False

    def in_order(self, numbers: ByTerm, field: str) -> Floats:
        """The numbers that a request's `field` gives for the coefficients, in design order."""
        names = self.names
        if isinstance(numbers, float | int):
            return np.full(len(names), float(numbers))
        if isinstance(numbers, Mapping):
            numbers = self._listed_by_name(numbers, field)
        if len(numbers) != len(names):
            detail = f"`{field}` has {counted(len(numbers), 'number')}, for {len(names)} design"
            raise Problem("lengths_differ", f"{detail} columns: {listing(names)}.")
        return np.array(numbers, float)

    def _listed_by_name(self, numbers: Mapping[str, float], field: str) -> list[float]:
        exact_names, spellings = set(self.names), {unspaced(name): name for name in self.names}
        by_name = {}
        for key, number in numbers.items():
            name = key if key in exact_names else spellings.get(unspaced(key))
            if name is None:
                raise unknown_name("term", key, self.names)
            by_name[name] = number
        absent = [name for name in self.names if name not in by_name]
        if absent:
            raise Problem("missing_term", f"`{field}` gives no number for {listing(absent)}.")
        return [by_name[name] for name in self.names]

    def _is_plain(self, term: TermColumns) -> bool:
        coding = term.codings[0]
        is_bare_number = coding.levels is None and isinstance(coding.variable, Name)
        return len(term.codings) == 1 and is_bare_number and term.label in self.kinds


def learn(
    terms: Terms,
    kinds: Mapping[str, Kind],
    stated_levels: Mapping[str, Levels],
    rows: Rows,
    intercept_column: str | None = None,
) -> tuple[Design, list[Notice]]:
    """The design for these rows. `stated_levels` is the request's `levels` option."""
    kinds = {name: kinds[name] for name in terms.column_names if name in kinds}
    learned: Learned = {}
    if not (terms.is_plain and isinstance(terms.response, Name)):
        learned = learn_transforms([terms.response, *terms.variables], rows, learned)
    levels: dict[str, Levels] = {}
    notices: list[Notice] = []
    if not terms.is_plain or "category" in kinds.values():
        for factor in (node for node in terms.variables if is_categorical(node, kinds)):
            column = source_column(factor) or ""
            stated = stated_levels.get(factor.text) or stated_levels.get(column)
            if stated and not isinstance(stated, ReferenceOnly):
                levels[factor.text] = stated
                continue
            present = _learn_levels(factor, rows, learned)
            notices += _similar_levels(factor, present)
            if stated:
                present = reference_first(present, stated[0], label(factor))
            levels[factor.text] = present
    pairs = tuple(kinds.items()), tuple(levels.items()), tuple(learned.items())
    try:
        design = assemble(terms, *pairs, intercept_column)
    except Problem as problem:
        if problem.code == "single_level" and rows.omissions.n_dropped:
            detail = f"{rows.omissions.dropped()} In the rest, {problem.detail}"
            raise Problem(problem.code, detail) from None
        raise
    return design, notices


def learn_transforms(variables: Sequence[Node], rows: Rows, already: Learned) -> dict[str, Learner]:
    """What was `already` learned, and what the variables' other transforms learn from the rows."""
    learned = dict(already)
    for call, transform in learners(*variables).items():
        if call.text not in learned:
            make_pass = partial(_over_argument, call, learned, rows)
            argument = Argument(call, make_pass, is_held=isinstance(rows, HeldRows))
            learned[call.text] = transform.learn(argument)
    return learned


def _over_argument(
    call: FunctionCall, learned: Learned, rows: Rows, step: Callable[[Floats, Floats], Any]
) -> Iterator[Any]:
    """One pass, in which the step is given the call's argument and the rows' frequencies."""

    def on_frame(frame: ModelFrame) -> Any:
        count_evaluation(call, frame.n)
        frequencies = np.ones(frame.n) if frame.frequencies is None else frame.frequencies
        return step(numeric(call.children[0], frame, learned), frequencies)

    is_empty = True
    for result in rows.map(on_frame, _LEARNING_WIDTH):
        is_empty = False
        yield result
    if is_empty:
        raise rows.omissions.no_rows()


def _learn_levels(factor: Node, rows: Rows, learned: Learned) -> Levels:
    """The labels that have rows. They are sorted, unless their file gives them an order."""
    what = f"Levels of {quoted(label(factor))}, each a design column, at least"
    present: set[str] = set()
    order: Sequence[str] = ()
    for labels, block_order in rows.map(partial(_block_labels, factor, learned), _LEARNING_WIDTH):
        present.update(labels)
        order = block_order
        enforce_limit("max_columns", len(present), what, advice=_MANY_LEVELS_ADVICE)
    if not present:
        raise rows.omissions.no_rows()
    return tuple(level for level in order if level in present) or sorted_levels(present)


def _block_labels(
    factor: Node, learned: Learned, frame: ModelFrame
) -> tuple[list[str], Sequence[str]]:
    """The labels that the block's rows have, and all the labels if the file orders them."""
    column = categories(factor, frame, learned)
    codes = np.bincount(column.codes).nonzero()[0]
    has_order = column.ordered and not isinstance(column.labels, NumberLabels)
    return [column.labels[code] for code in codes.tolist()], column.labels if has_order else ()


def _similar_levels(factor: Node, levels: Levels) -> list[Notice]:
    """A warning of levels that differ only in case. The reader of a text file refuses those."""
    twins = similar_pair(levels)
    if not twins:
        return []
    detail = f"{quoted(label(factor))} has the levels {quoted(twins[0])} and {quoted(twins[1])}."
    return [Notice("similar_levels", f"{detail} They are kept apart.")]


@cached(lambda design: design.size)
def assemble(
    terms: Terms,
    kinds: tuple[tuple[str, Kind], ...],
    levels: tuple[tuple[str, Levels], ...],
    learned: tuple[tuple[str, Learner], ...],
    intercept_column: str | None,
) -> Design:
    """The design with these parts. Its mappings come as pairs, which the cache can hash."""
    kind_of, levels_of = dict(kinds), dict(levels)
    for name in kind_of:
        check_name_length(name, "A column's name")
    for variable in (terms.response, *terms.variables):
        check_dates(variable, kind_of)
    codings_by_term = _code_terms(terms, kind_of, levels_of)
    layout, n_columns = [], 1  # the constant comes first
    for term_label, codings in zip(terms.labels, codings_by_term, strict=True):
        stop = n_columns + math.prod(coding.n_columns for coding in codings)
        layout.append(TermColumns(term_label, codings, range(n_columns, stop)))
        n_columns = stop
    has_many_levels = any(len(labels) > _MANY_LEVELS for labels in levels_of.values())
    advice = _MANY_LEVELS_ADVICE if has_many_levels else ""
    p = n_columns if terms.intercept else n_columns - 1
    enforce_limit("max_columns", p, "Design columns", advice=advice)
    return Design(
        terms=terms,
        kinds=kind_of,
        levels=levels_of,
        learned=dict(learned),
        intercept_column=intercept_column,
        layout=tuple(layout),
        names=_coefficient_names(layout, intercept=terms.intercept),
        width=n_columns + 1,
    )


def _code_terms(
    terms: Terms, kinds: Mapping[str, Kind], levels: Mapping[str, Levels]
) -> list[tuple[Coding, ...]]:
    """Codes each term's variables by R's rule.

    A factor gets contrasts with its reference level if the rest of its term is empty, or is
    contained in an earlier term. Otherwise it gets a column for every level, as the first factor
    also does when nothing else spans the constant.
    """
    is_factor = [is_categorical(variable, kinds) for variable in terms.variables]
    is_constant_spanned = terms.intercept or bool(terms.absorbed)
    codings_by_term, earlier_terms = [], [frozenset[int]()]
    for term in terms.terms:
        codings = []
        for index in term:
            variable = terms.variables[index]
            if not is_factor[index]:
                codings.append(Coding(variable))
                continue
            count_formula_work(_WORK_PER_TERM_COMPARED * len(earlier_terms))
            rest = frozenset(term) - {index}
            has_contrasts = is_constant_spanned and any(map(rest.issubset, earlier_terms))
            codings.append(_code_factor(variable, levels[variable.text], contrasts=has_contrasts))
            is_constant_spanned = True
        codings_by_term.append(tuple(codings))
        earlier_terms.append(frozenset(term))
    return codings_by_term


def _code_factor(factor: Node, levels: Levels, *, contrasts: bool) -> Coding:
    name = quoted(label(factor))
    count_formula_work(_WORK_PER_TERM_COMPARED * len(levels))
    check_name_length(max(levels, key=len), f"A level of {name}")
    if contrasts and len(levels) == 1:
        detail = f"{name} has only the level {quoted(levels[0])}."
        raise Problem("single_level", f"{detail} Leave it out, or list every level in `levels`.")
    return Coding(factor, levels, first_level=1 if contrasts else 0)


def _coefficient_names(layout: Sequence[TermColumns], *, intercept: bool) -> tuple[str, ...]:
    names = [INTERCEPT] if intercept else []
    for term in layout:
        count_formula_work(len(term.label) * len(term.columns))
        # The first variable's columns vary fastest, as in R, where `product` varies the last.
        choices = product(*(coding.names() for coding in reversed(term.codings)))
        names += [":".join(reversed(choice)) for choice in choices]
    if len(set(names)) < len(names):
        name = quoted(first_repeat(names))
        detail = f"Two design columns would be named {name}. Rename a column or a level."
        raise Problem("duplicate_name", detail)
    return tuple(names)


def first_repeat(names: Sequence[str]) -> str:
    return next(name for index, name in enumerate(names) if name in names[:index])
