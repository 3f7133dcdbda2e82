"""A formula expanded to its terms, in R's order (Wilkinson and Rogers' notation)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_

from app.budget import claim
from app.cache import cached
from app.errors import Problem, enforce_limit, quoted
from app.formula import syntax
from app.formula.parser import parse
from app.formula.syntax import Call, Chain, Dot, Group, Misplaced, Name, Node, Number, Signed
from app.formula.variables import (
    PI,
    check_variable,
    is_call,
    is_comparison,
    learns,
    names_in,
    polynomial,
)

MAX_INTERACTION = 20
_MAX_PRODUCTS = 2_000_000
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
    expansion = _Expansion(others)
    try:
        found = sorted(expansion.terms(formula.predictors), key=int.bit_count)
    except Misplaced as fault:
        raise fault.within(formula.text, "formula") from None
    used = _members(reduce(or_, found, 0))
    place = {index: k for k, index in enumerate(used)}
    terms = tuple(tuple(place[index] for index in _members(term)) for term in found)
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


class _Expansion:
    """The algebra of terms. A term is a set of variables, held as the bits of an integer."""

    def __init__(self, others: tuple[str, ...]) -> None:
        self.others = others
        self.variables: list[Node] = []
        self.intercept = True
        self._bits: dict[str, int] = {}
        self._products = 0

    def terms(self, node: Node, adding: bool = True) -> list[int]:
        match node:
            case Group():
                return self.terms(node.children[0], adding)
            case Number(value=0 | 1):
                self.intercept = adding == bool(node.value)
                return []
            case Dot():
                enforce_limit("max_columns", len(self.others), "Columns that the dot stands for")
                self._spend(10 * len(self.others))
                return [self._variable(syntax.column(name)) for name in self.others]
            case Name() | Call():
                return [self._variable(node)]
            case Signed(sign=sign):
                inner = self.terms(node.children[0], adding == (sign == "+"))
                return inner if sign == "+" else []
            case Chain(operators=("^",)):
                return self._power(node, adding)
            case Chain() if not is_comparison(node):
                found = self.terms(node.children[0], adding)
                for operator, child in zip(node.operators, node.children[1:], strict=True):
                    found = self._join(operator, found, child, adding)
                return found
        raise Misplaced(node.position, "this is not a term. Arithmetic goes inside I(), as I(2*x).")

    def _join(self, operator: str, left: list[int], node: Node, adding: bool) -> list[int]:
        right = self.terms(node, adding != (operator == "-"))
        self._spend(len(left) // 10 + len(right))
        if operator == "+":
            return _bounded(left + right)
        if operator == "-":
            removed = set(right)
            return [term for term in left if term not in removed]
        if not left or not right:
            reason = f"{operator} joins two terms. Arithmetic goes inside I(), as I(1/x)."
            raise Misplaced(node.position, reason)
        if operator == "/":
            return _bounded(left + self._cross([reduce(or_, left)], right))
        crossed = self._cross(left, right)
        return crossed if operator == ":" else _bounded(left + right + crossed)

    def _power(self, node: Chain, adding: bool) -> list[int]:
        base, exponent = node.children
        found = terms = self.terms(base, adding)
        if len(terms) < 2 and not isinstance(syntax.ungrouped(base), Dot):
            reason = f"^ crosses terms here. For a power, write {quoted(f'I({node.text})')}."
            raise Misplaced(node.position, reason)
        if not (isinstance(exponent, Number) and exponent.value >= 1 and exponent.value % 1 == 0):
            reason = "terms are crossed to a whole order, as (a + b + c)^2. Powers go inside I()."
            raise Misplaced(exponent.position, reason)
        for _ in range(min(int(exponent.value), len(terms)) - 1):
            found = self._cross(terms, found)
        return found

    def _cross(self, left: list[int], right: list[int]) -> list[int]:
        found: dict[int, None] = {}
        for one in left:
            self._spend(len(right))
            found.update(dict.fromkeys(one | other for other in right))
            enforce_limit("max_columns", len(found), "Terms in the formula, at least")
        if any(term.bit_count() > MAX_INTERACTION for term in found):
            raise Problem("over_limit", f"A term may cross at most {MAX_INTERACTION} variables.")
        return list(found)

    def _variable(self, node: Node) -> int:
        if node.text not in self._bits:
            self._bits[node.text] = 1 << len(self.variables)
            self.variables.append(node)
        return self._bits[node.text]

    def _spend(self, products: int) -> None:
        claim(work=500 * products)
        self._products += products
        if self._products > _MAX_PRODUCTS:
            raise Problem("over_limit", "The formula crosses its terms too often to expand.")


def _leaves(node: Node) -> Iterable[Node]:
    if isinstance(node, Name | Call | Dot | syntax.Indexed):
        yield node
    else:
        for child in node.children:
            yield from _leaves(child)


def _bounded(terms: list[int]) -> list[int]:
    distinct = list(dict.fromkeys(terms))
    enforce_limit("max_columns", len(distinct), "Terms in the formula, at least")
    return distinct


def _members(term: int) -> list[int]:
    members = []
    while term:
        lowest = term & -term
        members.append(lowest.bit_length() - 1)
        term ^= lowest
    return members


def _spelt_out(
    response: Node, variables: Sequence[Node], terms: Sequence[Sequence[int]], intercept: bool
) -> str:
    parts = [":".join(variables[index].text for index in term) for term in terms]
    return f"{response.text} ~ {' + '.join(parts if intercept else ['0', *parts]) or '1'}"


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _weigh_text(text: str) -> int:
    return 2_000 + _NODE_BYTES * len(text)
