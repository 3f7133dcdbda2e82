"""The algebra of terms (Wilkinson and Rogers' notation), bounded at every step."""

from functools import reduce
from operator import or_

from ..errors import Problem, quoted
from ..limits import enforce_limit
from . import syntax
from .syntax import Call, Chain, Dot, Group, Misplaced, Name, Node, Number, Signed

MAX_INTERACTION = 20
_MAX_PRODUCTS = 2_000_000


class Expansion:
    """A term is a set of variables, held as the bits of an integer."""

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
            case Call() if syntax.is_offset(node) and not adding:
                raise Misplaced(node.position, "an offset is added. To subtract, write offset(-x).")
            case Name() | Call():
                return [self._variable(node)]
            case Signed(sign=sign):
                inner = self.terms(node.children[0], adding == (sign == "+"))
                return inner if sign == "+" else []
            case Chain(operators=("^",)):
                return self._power(node, adding)
            case Chain() if syntax.is_bar(node):
                reason = "a random term is added to the others in parentheses, as x + (1 | g)."
                raise Misplaced(node.position, reason)
            case Chain() if not syntax.is_condition(node):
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
        self._products += products
        if self._products > _MAX_PRODUCTS:
            raise Problem("over_limit", "The formula crosses its terms too often to expand.")


def _bounded(terms: list[int]) -> list[int]:
    distinct = list(dict.fromkeys(terms))
    enforce_limit("max_columns", len(distinct), "Terms in the formula, at least")
    return distinct


def members(term: int) -> list[int]:
    members = []
    while term:
        lowest = term & -term
        members.append(lowest.bit_length() - 1)
        term ^= lowest
    return members
