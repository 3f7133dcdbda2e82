"""A formula in two stages: as it was written (`Formula`), and expanded in R's order (`Terms`).

The second stage needs a table's column names, because the dot stands for those.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ..cache import cached
from ..errors import Problem, quoted
from . import syntax
from .expansion import Expansion, Term, expand_sum, spell_terms
from .syntax import (
    HOW_TO_INSTRUMENT,
    Chain,
    Dot,
    FunctionCall,
    Misplaced,
    Name,
    Node,
    is_bar,
    is_offset,
    names_in,
    parse,
)

# Generous sizes in memory, by which the caches are bounded.
_BYTES_PER_FORMULA = 2_000
_BYTES_PER_CHARACTER = 600
_BYTES_PER_TERM_VARIABLE = 200

_HOW_TO_VARY_SLOPES = (
    "only intercepts are absorbed. For each level's slope, write y ~ x + factor(firm):year | firm,"
    " or as a random term, (year | firm)."
)

Combination = tuple[str, ...]
"""Columns whose values together name a group, as in sector:year."""


@dataclass(frozen=True, eq=False)
class Formula:
    """A formula as it was written, before any table is seen."""

    text: str
    response: Node
    predictors: Node
    """The right side, without its random terms, absorbed effects and instrumented terms."""
    random: tuple["RandomTerm", ...] = ()
    absorbed: tuple[Combination, ...] = ()
    groupings_text: str = ""
    """The random terms and absorbed effects as text, ready to follow the other terms."""
    instrumented: "Instrumented | None" = None

    @property
    def instrumented_text(self) -> str:
        """The instrumented terms and their instruments as text, ready to follow the groupings."""
        if self.instrumented is None:
            return ""
        return f" | {self.instrumented.terms.text} ~ {self.instrumented.instruments.text}"

    @cached_property
    def claimed_names(self) -> tuple[str, ...]:
        """The columns that have a use outside the predictors, which the dot leaves out."""
        last_part = (leaf for side in self.instrumented or () for leaf in _leaves(side))
        return self.response_names + self.group_names + _column_names(last_part)

    @cached_property
    def has_dot(self) -> bool:
        return any(isinstance(leaf, Dot) for leaf in _leaves(self.predictors))

    @cached_property
    def variables(self) -> tuple[Node, ...]:
        """Every column and function call after the response, but for the groupings."""
        slopes = (formula.predictors for formula in _slope_formulas(self))
        sides = [self.predictors, *slopes, *(self.instrumented or ())]
        return tuple(leaf for side in sides for leaf in _leaves(side) if not isinstance(leaf, Dot))

    @cached_property
    def group_names(self) -> tuple[str, ...]:
        return _group_names(self.absorbed, self.random)

    @cached_property
    def response_names(self) -> tuple[str, ...]:
        return _column_names([self.response])

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        return _distinct(_column_names([self.response, *self.variables]) + self.group_names)

    @property
    def size(self) -> int:
        """A bound on the bytes that the formula holds."""
        return _BYTES_PER_FORMULA + _BYTES_PER_CHARACTER * len(self.text)


class Instrumented(NamedTuple):
    """The last part of y ~ w | x ~ z."""

    terms: Node
    instruments: Node


class RandomTerm(NamedTuple):
    """A term such as (x | subject). The text (1 | a/b) gives two: one for a, and one for a:b."""

    formula: Formula
    """The response, against what varies between the groups."""
    group: Combination
    is_correlated: bool


@dataclass(frozen=True, eq=False)
class Terms:
    """A formula expanded to its terms, each of which is a product of variables."""

    text: str
    response: Node
    variables: tuple[Node, ...]
    """The variables that only random terms use come last. An offset is here, but is in no term."""
    terms: tuple[Term, ...]
    intercept: bool
    random: tuple[RandomTerm, ...] = ()
    absorbed: tuple[Combination, ...] = ()
    """Absorbed effects span the constant, so with them there is no intercept."""
    n_instrumented: int = 0
    """How many of the terms are instrumented. They come last, after the exogenous ones."""
    first_stage: "Terms | None" = None
    """The exogenous terms and then the instruments. A model string does not keep it."""

    @property
    def n_exogenous(self) -> int:
        return len(self.terms) - self.n_instrumented

    @cached_property
    def group_names(self) -> tuple[str, ...]:
        return _group_names(self.absorbed, self.random)

    @cached_property
    def predictor_names(self) -> tuple[str, ...]:
        return _column_names(self.variables)

    @cached_property
    def response_names(self) -> tuple[str, ...]:
        return _column_names([self.response])

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        return self.response_names + self.predictor_names

    @property
    def response_column(self) -> str:
        """The first column that the response names, as `y` in `log(y)`. A simulation fills it."""
        return self.response_names[0]

    @cached_property
    def offsets(self) -> tuple[Node, ...]:
        return tuple(filter(is_offset, self.variables))

    @cached_property
    def is_plain(self) -> bool:
        """Whether every variable is a bare column, with no function around it."""
        return all(isinstance(variable, Name) for variable in self.variables)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The name of each term in answers."""
        return tuple(spell_terms(list(map(syntax.label, self.variables)), self.terms))

    @cached_property
    def size(self) -> int:
        """A bound on the bytes that the terms hold."""
        of_text = _BYTES_PER_FORMULA + _BYTES_PER_CHARACTER * len(self.text)
        of_first_stage = 0 if self.first_stage is None else self.first_stage.size
        return of_text + of_first_stage + _BYTES_PER_TERM_VARIABLE * sum(map(len, self.terms))


def split_formula(text: str) -> Formula:
    """Parses a formula into its parts. Raises `Misplaced` for text that is not a formula."""
    tree = parse(text)
    _refuse_foreign_references(tree)
    if not (isinstance(tree, Chain) and tree.operators[0] == "~"):
        raise Misplaced(0, "write the response, ~ and the predictors, as y ~ x.")
    response, right_side = syntax.without_parentheses(tree.children[0]), tree.children[1]
    parts = list(right_side.children) if is_bar(right_side) else [right_side]
    if is_bar(right_side) and "||" in right_side.operators:
        raise Misplaced(right_side.position, "put a random term in parentheses, as (x || g).")
    instrumented = None
    if len(tree.children) > 2:
        instrumented = _instrumented(parts, instruments=tree.children[2])
        parts.pop()
    try:
        absorbed = _groups_after_bar(parts) if len(parts) > 1 else ()
    except Misplaced as fault:  # Other programs put the instruments after a lone bar.
        raise Misplaced(fault.position, f"{fault.reason} {HOW_TO_INSTRUMENT}") from None
    absorbed_text = f" | {parts[1].text}" if absorbed else ""
    predictors, bars = _split_off_random_terms(parts[0])
    if absorbed and bars:
        reason = "random terms do not go with absorbed effects. Make the absorbed ones predictors."
        raise Misplaced(bars[0].position, reason)
    if instrumented and bars:
        reason = "random terms do not go with instruments. Absorb the groups, or cluster by them."
        raise Misplaced(bars[0].position, reason)
    formula = Formula(text, response, predictors, instrumented=instrumented)
    return replace(
        formula,
        random=tuple(term for bar in bars for term in _random_terms(formula, bar)),
        absorbed=absorbed,
        groupings_text="".join(f" + ({bar.text})" for bar in bars) + absorbed_text,
    )


@cached(lambda terms: terms.size)
def expand(formula: Formula, dot_columns: tuple[str, ...]) -> Terms:
    """The formula's terms, ordered by how many variables they cross and then as written."""
    expansion = _expansion(formula, formula.predictors, dot_columns)
    variables, terms_and_offsets = expansion.variables, sorted(expansion.terms, key=len)
    terms = tuple(term for term in terms_and_offsets if not is_offset(variables[term[0]]))
    if not (terms or expansion.intercept or formula.random or formula.instrumented):
        raise Problem("bad_formula", "The formula has no term to fit. For the mean, write y ~ 1.")
    text = formula.text
    if formula.has_dot or expansion.has_unused_variables:
        # Once it is spelt out, the formula names no column besides those that it uses.
        text = _spelt_out(
            formula.response, variables, terms_and_offsets, intercept=expansion.intercept
        )
        text += formula.groupings_text + formula.instrumented_text
    by_text = {variable.text: variable for variable in variables}
    for slopes in _slope_formulas(formula):
        by_text |= {variable.text: variable for variable in expand(slopes, ()).variables}
    expanded = Terms(
        text=text,
        response=formula.response,
        variables=tuple(by_text.values()),
        terms=terms,
        intercept=expansion.intercept and not formula.absorbed,
        random=formula.random,
        absorbed=formula.absorbed,
    )
    if formula.instrumented is None:
        return expanded
    instrumented, instruments = (_expansion(formula, side) for side in formula.instrumented)
    _check_instrumented(instrumented, expansion, instruments)
    return replace(
        _followed_by(expanded, instrumented),
        n_instrumented=len(instrumented.terms),
        first_stage=_followed_by(expanded, instruments),
    )


def _expansion(formula: Formula, side: Node, dot_columns: Sequence[str] = ()) -> Expansion:
    try:
        expansion = expand_sum(side, dot_columns)
    except Misplaced as fault:
        raise fault.within(formula.text, "formula") from None
    _check_terms(formula, expansion)
    return expansion


def _followed_by(first: Terms, later: Expansion) -> Terms:
    """The terms, and after them those of `later` that are new."""
    by_text = {variable.text: variable for variable in (*first.variables, *later.variables)}
    index_of_text = {text: index for index, text in enumerate(by_text)}
    indices = [index_of_text[variable.text] for variable in later.variables]
    added = [tuple(sorted(indices[index] for index in term)) for term in later.terms]
    terms = dict.fromkeys([*first.terms, *sorted(added, key=len)])
    return replace(first, variables=tuple(by_text.values()), terms=tuple(terms))


def _check_instrumented(
    instrumented: Expansion, exogenous: Expansion, instruments: Expansion
) -> None:
    def texts_by_variables(part: Expansion) -> dict[frozenset[str], str]:
        texts = [[part.variables[index].text for index in term] for term in part.terms]
        return {frozenset(term): ":".join(term) for term in texts}

    if not (instrumented.terms and instrumented.intercept and instruments.intercept):
        detail = "The last part of the formula takes terms, and a 0 goes before the first bar."
        raise Problem("bad_formula", f"{detail} {HOW_TO_INSTRUMENT}")
    others = texts_by_variables(exogenous) | texts_by_variables(instruments)
    for term, text in texts_by_variables(instrumented).items():
        if term in others:
            detail = f"{quoted(text)} is instrumented, so write it only between the last bar and ~."
            raise Problem("bad_formula", f"{detail} {HOW_TO_INSTRUMENT}")


@cached(lambda terms: terms.size)
def plain_terms(response_name: str, names: tuple[str, ...], intercept: bool) -> Terms:
    """Terms that are each one column, as in the matrix form."""
    response, variables = syntax.column(response_name), tuple(map(syntax.column, names))
    terms = tuple((index,) for index in range(len(names)))
    text = _spelt_out(response, variables, terms, intercept=intercept)
    return Terms(text, response, variables=variables, terms=terms, intercept=intercept)


def responses_of(response: Node) -> tuple[Node, ...]:
    """The arguments of cbind(), or else the one response."""
    if is_cbind(response):
        return tuple(map(syntax.without_parentheses, response.children))
    return (response,)


def is_cbind(response: Node) -> bool:
    return syntax.is_call(response, "cbind")


def combinations(tree: Node) -> tuple[Combination, ...]:
    """The groupings that `a + b:c` or `a/b` names, in order. Raises `Misplaced` for other text."""
    for node in syntax.walk(tree):
        if isinstance(node, syntax.Indexed):  # fixest's firm[year]
            raise Misplaced(node.position, _HOW_TO_VARY_SLOPES)
        is_operator = isinstance(node, Chain) and set(node.operators) <= {"+", ":", "/"}
        # A grouping column is always read as categories, so factor() around it changes nothing.
        is_factor = syntax.is_call(node, "factor") and list(map(type, node.children)) == [Name]
        if not (is_operator or is_factor or isinstance(node, Name | syntax.Parenthesised)):
            raise Misplaced(node.position, "name columns here, as firm + year or sector:year.")
    expansion = expand_sum(tree)
    return tuple(
        _column_names(map(expansion.variables.__getitem__, term)) for term in expansion.terms
    )


def _refuse_foreign_references(tree: Node) -> None:
    """R's relevel(), fixest's i() and patsy's Treatment() each choose a reference level."""
    for node in syntax.walk(tree):
        if syntax.is_call(node, "relevel", "i", "Treatment"):
            raise Misplaced(node.position, syntax.HOW_TO_CHOOSE_REFERENCE)


def _check_terms(formula: Formula, expansion: Expansion) -> None:
    crossed = {index for term in expansion.terms if len(term) > 1 for index in term}
    if any(is_offset(expansion.variables[index]) for index in crossed):
        raise Problem("bad_formula", "An offset is a term of its own, and cannot be crossed.")
    main_effects = {expansion.variables[term[0]].text for term in expansion.terms if len(term) == 1}
    if formula.response.text in main_effects:
        detail = f"The response {quoted(formula.response.text)} cannot be a predictor too."
        raise Problem("bad_formula", detail)


def _split_off_random_terms(right_side: Node) -> tuple[Node, list[Chain]]:
    """The sum without its random terms, and each random term without its parentheses."""
    addends = [("+", right_side)]
    if isinstance(right_side, Chain) and right_side.operators[0] in "+-":
        addends = [("+", right_side.children[0]), *right_side.operations()]
    # The sum starts with a 1, so that it stays a sum if its first terms, or all, are random.
    intercept = syntax.Number("1", right_side.position, value=1)
    signs, operands, bars = [], list[Node]([intercept]), []
    text = intercept.text
    for sign, addend in addends:
        inner = syntax.without_parentheses(addend)
        if sign == "+" and is_bar(inner):
            bars.append(inner)
        else:
            signs.append(sign)
            operands.append(addend)
            text += f" {sign} {addend.text}"
    if not bars:
        return right_side, []
    if not signs:
        return intercept, bars
    return Chain(text, right_side.position, tuple(operands), operators=tuple(signs)), bars


def _instrumented(parts: Sequence[Node], instruments: Node) -> Instrumented:
    """`parts` are what bars divide between the two tildes. The last has the instrumented terms."""
    if len(parts) == 1 or is_bar(instruments):
        reason = f"the instrumented terms and their instruments come last. {HOW_TO_INSTRUMENT}"
        raise Misplaced(instruments.position, reason)
    for leaf in (*_leaves(parts[-1]), *_leaves(instruments)):
        if isinstance(leaf, Dot) or is_offset(leaf):
            raise Misplaced(leaf.position, "the dot and offsets go before the first bar.")
    return Instrumented(parts[-1], instruments)


def _groups_after_bar(parts: Sequence[Node]) -> tuple[Combination, ...]:
    if len(parts) > 2:
        raise Misplaced(parts[2].position, "write one bar, and join groups with +.")
    return combinations(parts[1])


def _random_terms(formula: Formula, bar: Chain) -> list[RandomTerm]:
    varying, groups = bar.children[0], _groups_after_bar(bar.children)
    slopes = Formula(formula.text, formula.response, varying)
    if slopes.has_dot:
        raise Misplaced(varying.position, "the dot cannot stand in a random term.")
    for variable in slopes.variables:
        if is_offset(variable):
            raise Misplaced(variable.position, "an offset cannot stand in a random term.")
    expansion = expand_sum(varying)
    if not (expansion.terms or expansion.intercept):
        raise Misplaced(varying.position, "this random term has no effect. Write (1 | g).")
    return [RandomTerm(slopes, group, is_correlated=bar.operators == ("|",)) for group in groups]


def _slope_formulas(formula: Formula) -> Iterable[Formula]:
    """The formulas of the random terms. The groupings after one bar share a formula."""
    return dict.fromkeys(term.formula for term in formula.random)


def _leaves(node: Node) -> Iterator[Node]:
    """The operands of the algebra of terms, which does not look inside a function call."""
    if isinstance(node, Name | FunctionCall | Dot | syntax.Indexed):
        yield node
    else:
        for child in node.children:
            yield from _leaves(child)


def _spelt_out(
    response: Node, variables: Sequence[Node], terms: Sequence[Term], *, intercept: bool
) -> str:
    addends = spell_terms([variable.text for variable in variables], terms)
    if not intercept:
        addends.insert(0, "0")
    return f"{response.text} ~ {' + '.join(addends) or '1'}"


def _group_names(absorbed: Iterable[Combination], random: Iterable[RandomTerm]) -> tuple[str, ...]:
    groups = [*absorbed, *(term.group for term in random)]
    return _distinct(name for group in groups for name in group)


def _column_names(nodes: Iterable[Node]) -> tuple[str, ...]:
    return _distinct(name for node in nodes for name in names_in(node))


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
