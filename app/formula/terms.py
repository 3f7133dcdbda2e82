"""A formula expanded to its terms, in R's order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_

from ..cache import cached
from ..errors import Problem, quoted
from . import syntax
from .expansion import Expansion, members
from .parser import parse
from .syntax import Call, Chain, Dot, Misplaced, Name, Node, names_in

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
    """Every column and function call on the right side."""
    has_dot: bool

    @cached_property
    def response_names(self) -> tuple[str, ...]:
        return _distinct(names_in(self.response))

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        nodes = (self.response, *self.variables)
        return _distinct(name for node in nodes for name in names_in(node))

    @property
    def size(self) -> int:
        """A bound on the bytes that this holds."""
        return _weigh_text(self.text)


@dataclass(frozen=True, eq=False)
class Terms:
    """Each term is a product of variables, given by their places in `variables`."""

    text: str
    response: Node
    variables: tuple[Node, ...]
    terms: tuple[tuple[int, ...], ...]
    intercept: bool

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
    leaves = list(_leaves(predictors))
    variables = tuple(node for node in leaves if not isinstance(node, Dot))
    return Formula(text, response, predictors, variables, has_dot=len(variables) < len(leaves))


@cached(lambda terms: terms.size)
def expand(formula: Formula, others: tuple[str, ...]) -> Terms:
    """`others` are the columns that the dot stands for."""
    expansion = Expansion(others)
    try:
        found = sorted(expansion.terms(formula.predictors), key=int.bit_count)
    except Misplaced as fault:
        raise fault.within(formula.text, "formula") from None
    used = members(reduce(or_, found, 0))
    place = {index: k for k, index in enumerate(used)}
    terms = tuple(tuple(place[index] for index in members(term)) for term in found)
    variables = tuple(expansion.variables[index] for index in used)
    if any(variables[term[0]].text == formula.response.text for term in terms if len(term) == 1):
        detail = f"The response {quoted(formula.response.text)} cannot be a predictor too."
        raise Problem("bad_formula", detail)
    if not terms and not expansion.intercept:
        raise Problem("bad_formula", "The formula has no term to fit. For the mean, write y ~ 1.")
    text = formula.text
    if formula.has_dot or len(used) < len(expansion.variables):
        # Spelt out, it needs no column besides those that it uses.
        text = _spelt_out(formula.response, variables, terms, expansion.intercept)
    return Terms(text, formula.response, variables, terms, expansion.intercept)


@cached(lambda terms: terms.size)
def plain_terms(response: str, names: tuple[str, ...], intercept: bool) -> Terms:
    """The design in which each column is one term, as in the matrix form."""
    left, variables = syntax.column(response), tuple(map(syntax.column, names))
    terms = tuple((index,) for index in range(len(names)))
    return Terms(_spelt_out(left, variables, terms, intercept), left, variables, terms, intercept)


def combinations(node: Node) -> tuple[Combination, ...]:
    """The groupings that `a + b:c` or `a/b` names, in order. Raises `Misplaced` for other text."""
    for leaf in syntax.walk(node):
        is_operator = isinstance(leaf, Chain) and set(leaf.operators) <= {"+", ":", "/"}
        if not (is_operator or isinstance(leaf, Name | syntax.Group)):
            raise Misplaced(leaf.position, "name columns here, as firm + year or sector:year.")
    expansion = Expansion(())
    return tuple(
        tuple(syntax.label(expansion.variables[index]) for index in members(term))
        for term in expansion.terms(node)
    )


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


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _weigh_text(text: str) -> int:
    return 2_000 + _NODE_BYTES * len(text)
