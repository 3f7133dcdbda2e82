"""What may stand inside a variable: the permitted functions, their arguments, and arithmetic."""

from typing import TypeGuard

from ..errors import quoted
from .syntax import (
    Call,
    Chain,
    Dot,
    Indexed,
    Misplaced,
    Name,
    Node,
    Number,
    Text,
    ungrouped,
    walk,
)

ELEMENTWISE = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")
FACTORS = ("factor", "C")
LEARNED = ("center", "scale", "poly")
FUNCTIONS = ("I", *ELEMENTWISE, *FACTORS, *LEARNED)

PI = "pi"
"""The constant, unless the data has a column of that name."""

MAX_DEGREE = 30

_FLAGS = {"TRUE": True, "T": True, "True": True, "true": True}
_FLAGS |= {"FALSE": False, "F": False, "False": False, "false": False}


def check_variable(variable: Node) -> None:
    """Raises `Misplaced` unless the variable can be computed from columns."""
    for node in walk(variable):
        match node:
            case Call():
                _check_call(node)
            case Dot():
                raise Misplaced(node.position, "the dot cannot stand inside a function.")
            case Indexed():
                raise Misplaced(node.position, "put a name that holds brackets in backticks.")
            case Chain(operators=operators) if {":", "=", "~"} & set(operators):
                reason = "arithmetic takes + - * / ^ and the comparisons < <= > >= == !=."
                raise Misplaced(node.position, reason)
            case Chain(operators=(operator, _, *_)) if operator[0] in "<>=!":
                reason = "comparisons do not chain. Multiply them: I((x > 1) * (x < 2))."
                raise Misplaced(node.position, reason)
        for child in node.children:
            if is_call(child, "poly") and polynomial(child)[0] > 1:
                reason = "poly() gives several columns, so it must be the outermost function."
                raise Misplaced(child.position, reason)
            if isinstance(child, Text) and not is_comparison(node):
                raise Misplaced(child.position, "put a column's name in backticks, not quotes.")


def is_call(node: Node, *functions: str) -> bool:
    return isinstance(node, Call) and node.function in functions


def learns(node: Node) -> TypeGuard[Call]:
    return is_call(node, *LEARNED) and not (is_call(node, "poly") and polynomial(node)[1])


def is_comparison(node: Node) -> bool:
    return isinstance(node, Chain) and node.operators[0][0] in "<>=!"


def unwrapped(node: Node) -> Node:
    """The node inside any parentheses and I(), which change nothing in arithmetic."""
    node = ungrouped(node)
    return unwrapped(node.children[0]) if is_call(node, "I") else node


def polynomial(call: Node) -> tuple[int, bool]:
    """The degree of a poly() call, and whether its powers are raw."""
    assert isinstance(call, Call)
    given = dict(zip(call.keywords[1:], call.children[1:], strict=True))
    repeated = len(given) < len(call.children) - 1
    degree = given.pop(None, None) or given.pop("degree", None)
    raw = given.pop("raw", None)
    if given or repeated or call.keywords[0] or (raw is not None and raw.text not in _FLAGS):
        raise Misplaced(call.position, "write poly(x, 2) or poly(x, 2, raw = TRUE).")
    if degree is not None and not (
        isinstance(degree, Number) and degree.value in range(1, MAX_DEGREE + 1)
    ):
        raise Misplaced(degree.position, f"the degree is a whole number from 1 to {MAX_DEGREE}.")
    return int(degree.value) if degree else 1, raw is not None and _FLAGS[raw.text]


def operands(node: Node) -> tuple[Node, ...]:
    """The children that are computed, which leaves out a function's options."""
    return node.children[:1] if isinstance(node, Call) else node.children


def names_in(node: Node) -> list[str]:
    if isinstance(node, Name):
        return [node.name]
    return [name for child in operands(node) for name in names_in(child)]


def _check_call(call: Call) -> None:
    if call.function not in FUNCTIONS:
        reason = f"{quoted(call.function)} is not one of the functions: {', '.join(FUNCTIONS)}."
        raise Misplaced(call.position, reason)
    if call.function == "poly":
        polynomial(call)
    elif call.keywords != (None,):
        hint = " Choose the reference level with `levels`." if call.function in FACTORS else ""
        raise Misplaced(call.position, f"{call.function}() takes one argument.{hint}")
