"""Reads hypotheses and questions: linear equations and inequalities in the coefficients.

Each side is read as a linear form: a vector of shape `(p + 1,)`, with a weight for each of the p
coefficients and then a constant. So with the coefficients a and b, `2*a - 1` is `[2, 0, -1]`.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..errors import unknown_name
from ..limits import count_formula_work
from .syntax import (
    Chain,
    Indexed,
    Misplaced,
    Node,
    Number,
    Parenthesised,
    Signed,
    is_comparison,
    label,
    parse,
    unspaced,
)

# Rough costs in nanoseconds, which count towards the limit `max_formula_work`.
_WORK_PER_NODE = 5_000
_WORK_PER_WEIGHT = 3


class Inequality(NamedTuple):
    """The claim that `weights @ coefficients` lies between `low` and `high`."""

    weights: Floats
    low: float
    high: float


class LinearReader:
    """Reads equations and inequalities about the coefficients that have these `names`.

    `is_reference` says whether the pieces of an interaction, such as `["x", "arm[a]"]`, name an
    effect that has no coefficient because it is at a reference level. Such an effect is 0.
    """

    def __init__(self, names: Sequence[str], is_reference: Callable[[list[str]], bool]) -> None:
        self._names, self._is_reference = names, is_reference
        self._index_of_name = {name: index for index, name in enumerate(names)}
        # Spacing need not match, unless it is all that tells two names apart.
        self._index_of_unspaced: dict[str, int | None] = {}
        for index, name in enumerate(map(unspaced, names)):
            self._index_of_unspaced[name] = None if name in self._index_of_unspaced else index

    def equation(self, text: str) -> tuple[Floats, float]:
        """The weights and the value in the equivalent `weights @ coefficients = value`."""
        try:
            match parse(text):
                case Chain(operators=("=" | "==",), children=(left, right)):
                    return self._rearranged(left, right)
            raise Misplaced(0, "write one equation, as x = 0.5. For one side, set `alternative`.")
        except Misplaced as fault:
            raise fault.within(text, "hypothesis") from None

    def inequality(self, text: str) -> Inequality:
        try:
            return self._inequality(parse(text))
        except Misplaced as fault:
            raise fault.within(text, "question") from None

    def _inequality(self, tree: Node) -> Inequality:
        operators = tree.operators if isinstance(tree, Chain) else ()
        directions = {operator.removesuffix("=") for operator in operators}
        if directions not in ({"<"}, {">"}) or len(tree.children) > 3:
            raise Misplaced(0, "write an inequality, as x > 0 or 0.1 < x < 0.2.")
        ascending = tree.children if directions == {"<"} else tree.children[::-1]
        weights, low = self._rearranged(ascending[1], ascending[0])
        if len(ascending) == 2:
            return Inequality(weights, low, math.inf)
        upper_weights, high = self._rearranged(ascending[1], ascending[2])
        if not np.array_equal(weights, upper_weights) or low >= high:
            raise Misplaced(0, "put the terms between a smaller and a larger number.")
        return Inequality(weights, low, high)

    def _rearranged(self, left: Node, right: Node) -> tuple[Floats, float]:
        """The weights with all coefficients moved to the left, and the number on the right."""
        form = self._linear_form(left) - self._linear_form(right)
        if not np.isfinite(form).all():
            raise Misplaced(left.position, "its numbers are too large, or divide by zero.")
        if _is_constant(form):
            raise Misplaced(left.position, "no coefficient is left in it.")
        return form[:-1], 0.0 - float(form[-1])  # a plain minus would turn 0 into -0

    def _linear_form(self, node: Node) -> Floats:
        count_formula_work(_WORK_PER_NODE + _WORK_PER_WEIGHT * len(self._names))
        form = np.zeros(len(self._names) + 1)
        # a - b is a difference, even if a column is named `a - b`.
        is_arithmetic = isinstance(node, Chain) and ":" not in node.operators
        index = None if is_arithmetic else self._coefficient_index(label(node))
        match node:
            case Number():
                form[-1] = node.value
            case _ if index is not None:
                form[index] = 1
            case Parenthesised() | Signed(sign="+"):
                form = self._linear_form(node.children[0])
            case Signed():
                form = -self._linear_form(node.children[0])
            case Chain() if is_comparison(node):
                raise Misplaced(node.position, "a comparison cannot stand inside another.")
            case Chain() if is_arithmetic:
                form = self._linear_form(node.children[0])
                for operator, operand in node.operations():
                    form = _combine(form, operator, self._linear_form(operand), operand.position)
            case _ if not self._is_reference(_interaction_pieces(node)):
                raise unknown_name("term", label(node), self._names)
        return form  # An effect at a reference level matches no case, and so stays 0.

    def _coefficient_index(self, name: str) -> int | None:
        return self._index_of_name.get(name, self._index_of_unspaced.get(unspaced(name)))


def _is_constant(form: Floats) -> bool:
    return not form[:-1].any()


def _combine(left: Floats, operator: str, right: Floats, position: int) -> Floats:
    """One step of arithmetic on linear forms, which is refused unless the result is linear."""
    match operator:
        case "+":
            return left + right
        case "-":
            return left - right
        case "*" if _is_constant(left):
            return left[-1:] * right
        case "*" if _is_constant(right):
            return left * right[-1:]
        case "/" if _is_constant(right):
            return left / right[-1:]
        case "^" if _is_constant(left) and _is_constant(right):
            return np.append(left[:-1], left[-1] ** right[-1])
    raise Misplaced(position, "this is not linear. A coefficient may only be scaled by a number.")


def _interaction_pieces(node: Node) -> list[str]:
    """The names that colons join, without backticks, as in a design column's name."""
    pieces = []
    for piece in node.children if isinstance(node, Chain) else [node]:
        variable = piece.children[0] if isinstance(piece, Indexed) else piece
        pieces.append(label(variable) + piece.text.removeprefix(variable.text))
    return pieces
