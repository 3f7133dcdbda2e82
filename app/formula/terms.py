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
from .syntax import Call, Chain, Dot, Misplaced, Name, Node
from .variables import (
    PI,
    check_variable,
    is_call,
    learns,
    names_in,
    polynomial,
)

_NODE_BYTES = 600


@dataclass(frozen=True, eq=False)
class Formula:
    """A formula as written, before any table is seen."""

    text: str
    response: Node
    predictors: Node
    response_names: tuple[str, ...]
    mentioned: tuple[str, ...]
    has_dot: bool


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
    def learning_calls(self) -> tuple[Call, ...]:
        """The calls that learn constants from the data, inner ones first."""
        nodes = (node for root in (self.response, *self.variables) for node in syntax.walk(root))
        return tuple({node.text: node for node in nodes if learns(node)}.values())

    @cached_property
    def labels(self) -> tuple[str, ...]:
        names = [syntax.label(variable) for variable in self.variables]
        return tuple(":".join(names[index] for index in term) for term in self.terms)

    @cached_property
    def size(self) -> int:
        """A bound on the bytes that this holds."""
        return _weigh_text(self.text) + 200 * sum(map(len, self.terms))


@cached(lambda formula: _weigh_text(formula.text))
def read_formula(text: str) -> Formula:
    try:
        tree = parse(text)
        if not (isinstance(tree, Chain) and tree.operators == ("~",)):
            raise Misplaced(0, "write the response, ~ and the predictors, as y ~ x.")
        response, predictors = syntax.ungrouped(tree.children[0]), tree.children[1]
        check_response(response)
        nodes = list(_leaves(predictors))
        for node in nodes:
            if not isinstance(node, Dot):
                check_variable(node)
    except Misplaced as fault:
        raise fault.within(text, "formula") from None
    mentioned = _distinct(name for node in (response, *nodes) for name in names_in(node))
    has_dot = any(isinstance(node, Dot) for node in nodes)
    response_names = _distinct(names_in(response))
    return Formula(text, response, predictors, response_names, mentioned, has_dot)


def check_response(response: Node) -> None:
    check_variable(response)
    if is_call(response, "poly") and polynomial(response)[0] > 1:
        raise Misplaced(response.position, "the response is one column.")
    if set(names_in(response)) <= {PI} and not isinstance(response, Name):
        raise Misplaced(response.position, "the response must use a column.")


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
