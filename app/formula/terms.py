"""A formula expanded to its terms, in R's order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

from ..cache import cached
from ..errors import Problem, quoted
from . import syntax
from .expansion import Expansion, members
from .parser import parse
from .syntax import Call, Chain, Dot, Misplaced, Name, Node, is_bar, is_offset, names_in

_NODE_BYTES = 600

Combination = tuple[str, ...]
"""Columns whose values together name a group, as in sector:year."""


@dataclass(frozen=True, eq=False)
class Formula:
    """A formula as written, before any table is seen."""

    text: str
    response: Node
    predictors: Node
    variables: tuple[Node, ...]
    """Every column and function call in `predictors`."""
    has_dot: bool
    random: tuple["RandomTerm", ...] = ()
    absorbed: tuple[Combination, ...] = ()
    grouped_text: str = ""
    """The random terms and absorbed effects as text, ready to follow the other terms."""

    @property
    def parts(self) -> tuple["Formula", ...]:
        """Itself, and the formula of each random term."""
        return (self, *(term.formula for term in self.random))

    @cached_property
    def group_names(self) -> tuple[str, ...]:
        return _group_names(self.absorbed, self.random)

    @cached_property
    def response_names(self) -> tuple[str, ...]:
        return _distinct(names_in(self.response))

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        nodes = (self.response, *(node for part in self.parts for node in part.variables))
        return _distinct([*(name for node in nodes for name in names_in(node)), *self.group_names])

    @property
    def size(self) -> int:
        """A bound on the bytes that this holds."""
        return _weigh_text(self.text)


class RandomTerm(NamedTuple):
    """Such as (x | subject). One of (1 | a/b) is for a, and another for a:b."""

    formula: Formula
    """The response, against what varies between the groups."""
    group: Combination
    is_correlated: bool


@dataclass(frozen=True, eq=False)
class Terms:
    """Each term is a product of variables, given by their places in `variables`.

    The variables that only the random terms use come last. An offset is a variable that no
    term has, since its coefficient is not estimated.
    """

    text: str
    response: Node
    variables: tuple[Node, ...]
    terms: tuple[tuple[int, ...], ...]
    intercept: bool
    random: tuple[RandomTerm, ...] = ()
    absorbed: tuple[Combination, ...] = ()
    """These span the constant, so with them there is no intercept."""

    @cached_property
    def group_names(self) -> tuple[str, ...]:
        return _group_names(self.absorbed, self.random)

    @cached_property
    def predictor_names(self) -> tuple[str, ...]:
        return _distinct(name for variable in self.variables for name in names_in(variable))

    @cached_property
    def response_names(self) -> tuple[str, ...]:
        return _distinct(names_in(self.response))

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        return self.response_names + self.predictor_names

    @property
    def drawn_name(self) -> str:
        """The column that a simulation fills: the first that the response names."""
        return self.response_names[0]

    @cached_property
    def offsets(self) -> tuple[Node, ...]:
        return tuple(filter(is_offset, self.variables))

    @cached_property
    def is_plain(self) -> bool:
        """Whether every variable is a column as it stands."""
        return all(isinstance(variable, Name) for variable in self.variables)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        names = [syntax.label(variable) for variable in self.variables]
        return tuple(":".join(names[index] for index in term) for term in self.terms)

    @cached_property
    def size(self) -> int:
        """A bound on the bytes that this holds."""
        return _weigh_text(self.text) + 200 * sum(map(len, self.terms))


def split_formula(text: str) -> Formula:
    """Raises `Misplaced` for text that is not a formula."""
    tree = parse(text)
    if not (isinstance(tree, Chain) and tree.operators == ("~",)):
        raise Misplaced(0, "write the response, ~ and the predictors, as y ~ x.")
    response, predictors = syntax.ungrouped(tree.children[0]), tree.children[1]
    absorbed: tuple[Combination, ...] = ()
    after_bar = ""
    if is_bar(predictors):
        if predictors.operators[0] == "||":
            raise Misplaced(predictors.position, "put a random term in parentheses, as (x || g).")
        after_bar = f" | {predictors.children[1].text}"
        predictors, absorbed = _sides(predictors)
    predictors, bars = _split_sum(predictors)
    if absorbed and bars:
        reason = "random terms do not go with absorbed effects. Make the absorbed ones predictors."
        raise Misplaced(bars[0].position, reason)
    return replace(
        _formula(text, response, predictors),
        random=tuple(term for bar in bars for term in _random_terms(text, response, bar)),
        absorbed=absorbed,
        grouped_text="".join(f" + ({bar.text})" for bar in bars) + after_bar,
    )


@cached(lambda terms: terms.size)
def expand(formula: Formula, others: tuple[str, ...]) -> Terms:
    """`others` are the columns that the dot stands for."""
    expansion = Expansion(others)
    try:
        found = sorted(expansion.terms(formula.predictors), key=int.bit_count)
    except Misplaced as fault:
        raise fault.within(formula.text, "formula") from None
    used = members(reduce(or_, found, 0))  # without the variables that were only subtracted
    place = {index: k for k, index in enumerate(used)}
    terms = tuple(tuple(place[index] for index in members(term)) for term in found)
    variables = tuple(expansion.variables[index] for index in used)
    if any(len(term) > 1 and is_offset(variables[index]) for term in terms for index in term):
        raise Problem("bad_formula", "An offset is a term of its own, and cannot be crossed.")
    written, terms = terms, tuple(term for term in terms if not is_offset(variables[term[0]]))
    if any(variables[term[0]].text == formula.response.text for term in terms if len(term) == 1):
        detail = f"The response {quoted(formula.response.text)} cannot be a predictor too."
        raise Problem("bad_formula", detail)
    if not (terms or expansion.intercept or formula.random):
        raise Problem("bad_formula", "The formula has no term to fit. For the mean, write y ~ 1.")
    text = formula.text
    if formula.has_dot or len(used) < len(expansion.variables):
        # Spelt out, it needs no column besides those that it uses.
        text = _spelt_out(formula.response, variables, written, expansion.intercept)
        text += formula.grouped_text
    slopes = (node for term in formula.random for node in expand(term.formula, ()).variables)
    variables = tuple({node.text: node for node in (*variables, *slopes)}.values())
    intercept = expansion.intercept and not formula.absorbed
    groups = formula.random, formula.absorbed
    return Terms(text, formula.response, variables, terms, intercept, *groups)


@cached(lambda terms: terms.size)
def plain_terms(response: str, names: tuple[str, ...], intercept: bool) -> Terms:
    """The design in which each column is one term, as in the matrix form."""
    left, variables = syntax.column(response), tuple(map(syntax.column, names))
    terms = tuple((index,) for index in range(len(names)))
    return Terms(_spelt_out(left, variables, terms, intercept), left, variables, terms, intercept)


def responses_of(response: Node) -> tuple[Node, ...]:
    """The arguments of cbind(), or else the one response."""
    return tuple(map(syntax.ungrouped, response.children)) if is_several(response) else (response,)


def is_several(response: Node) -> bool:
    return syntax.is_call(response, "cbind")


def combinations(node: Node) -> tuple[Combination, ...]:
    """The groupings that `a + b:c` or `a/b` names, in order. Raises `Misplaced` for other text."""
    for leaf in syntax.walk(node):
        is_operator = isinstance(leaf, Chain) and set(leaf.operators) <= {"+", ":", "/"}
        # A group is always categories, so factor() around its name changes nothing.
        is_factor = syntax.is_call(leaf, "factor") and list(map(type, leaf.children)) == [Name]
        if not (is_operator or is_factor or isinstance(leaf, Name | syntax.Group)):
            raise Misplaced(leaf.position, "name columns here, as firm + year or sector:year.")
    expansion = Expansion(())
    return tuple(
        _distinct(names_in(expansion.variables[index])[0] for index in members(term))
        for term in expansion.terms(node)
    )


def _formula(text: str, response: Node, predictors: Node) -> Formula:
    leaves = list(_leaves(predictors))
    variables = tuple(node for node in leaves if not isinstance(node, Dot))
    return Formula(text, response, predictors, variables, has_dot=len(variables) < len(leaves))


def _split_sum(node: Node) -> tuple[Node, list[Chain]]:
    """The sum without its random terms, and those."""
    addends = [("+", node)]
    if isinstance(node, Chain) and node.operators[0] in "+-":
        addends = list(zip(("+", *node.operators), node.children, strict=True))
    rest, bars = [], []
    for sign, child in addends:
        if sign == "+" and is_bar(bar := syntax.ungrouped(child)):
            bars.append(bar)
        else:
            rest.append((sign, child))
    if not bars:
        return node, []
    one = syntax.Number("1", node.position, (), 1)
    text = " ".join([one.text, *(f"{sign} {child.text}" for sign, child in rest)])
    terms = (one, *(child for _, child in rest))
    return Chain(text, node.position, terms, tuple(sign for sign, _ in rest)) if rest else one, bars


def _sides(bar: Chain) -> tuple[Node, tuple[Combination, ...]]:
    if len(bar.children) > 2:
        raise Misplaced(bar.children[2].position, "write one bar, and join groups with +.")
    return bar.children[0], combinations(bar.children[1])


def _random_terms(text: str, response: Node, bar: Chain) -> list[RandomTerm]:
    varying, groups = _sides(bar)
    if (formula := _formula(text, response, varying)).has_dot:
        raise Misplaced(varying.position, "the dot cannot stand in a random term.")
    for offset in filter(is_offset, formula.variables):
        raise Misplaced(offset.position, "an offset cannot stand in a random term.")
    if not ((expansion := Expansion(())).terms(varying) or expansion.intercept):
        raise Misplaced(varying.position, "this random term has no effect. Write (1 | g).")
    return [RandomTerm(formula, group, bar.operators == ("|",)) for group in groups]


def _leaves(node: Node) -> Iterable[Node]:
    if isinstance(node, Name | Call | Dot | syntax.Indexed):
        yield node
    else:
        for child in node.children:
            yield from _leaves(child)


def _spelt_out(
    response: Node, variables: Sequence[Node], terms: Sequence[Sequence[int]], intercept: bool
) -> str:
    parts = [":".join(variables[index].text for index in term) for term in terms]
    return f"{response.text} ~ {' + '.join(parts if intercept else ['0', *parts]) or '1'}"


def _group_names(absorbed: Iterable[Combination], random: Iterable[RandomTerm]) -> tuple[str, ...]:
    groups = (*absorbed, *(term.group for term in random))
    return _distinct(name for group in groups for name in group)


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _weigh_text(text: str) -> int:
    return 2_000 + _NODE_BYTES * len(text)
