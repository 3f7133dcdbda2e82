"""Hypotheses and questions: linear equations and inequalities over the coefficients' names."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..errors import unknown_name
from .parser import parse
from .syntax import Chain, Group, Indexed, Misplaced, Node, Number, Signed, is_comparison, label


class Interval(NamedTuple):
    """The claim that `weights @ coefficients` lies from `low` to `high`."""

    weights: Floats
    low: float
    high: float


class LinearReader:
    """Reads each side as a vector: a weight for each coefficient, and then a constant."""

    def __init__(self, names: Sequence[str], is_reference: Callable[[list[str]], bool]) -> None:
        self._names, self._is_reference = names, is_reference
        self._exact = {name: index for index, name in enumerate(names)}
        self._unspaced: dict[str, int | None] = {}
        for index, name in enumerate(map(_unspaced, names)):
            self._unspaced[name] = None if name in self._unspaced else index

    def equation(self, text: str) -> tuple[Floats, float]:
        """The weights and the value, with terms moved to the left and numbers to the right."""
        try:
            match parse(text):
                case Chain(operators=("=" | "==",), children=(left, right)):
                    return self._difference(left, right)
            raise Misplaced(0, "write one equation, as x = 0.5. For one side, set `alternative`.")
        except Misplaced as fault:
            raise fault.within(text, "hypothesis") from None

    def inequality(self, text: str) -> Interval:
        try:
            return self._interval(parse(text))
        except Misplaced as fault:
            raise fault.within(text, "question") from None

    def _interval(self, tree: Node) -> Interval:
        signs = {operator[0] for operator in tree.operators} if isinstance(tree, Chain) else set()
        if signs not in ({"<"}, {">"}) or len(tree.children) > 3:
            raise Misplaced(0, "write an inequality, as x > 0 or 0.1 < x < 0.2.")
        rising = tree.children if signs == {"<"} else tree.children[::-1]
        weights, low = self._difference(rising[1], rising[0])
        if len(rising) == 2:
            return Interval(weights, low, math.inf)
        upper_weights, high = self._difference(rising[1], rising[2])
        if not np.array_equal(weights, upper_weights) or low >= high:
            raise Misplaced(0, "put the terms between a smaller and a larger number.")
        return Interval(weights, low, high)

    def _difference(self, left: Node, right: Node) -> tuple[Floats, float]:
        vector = self._vector(left) - self._vector(right)
        if not np.isfinite(vector).all():
            raise Misplaced(left.position, "its numbers are too large, or divide by zero.")
        if not vector[:-1].any():
            raise Misplaced(left.position, "no coefficient is left in it.")
        return vector[:-1], 0.0 - float(vector[-1])

    def _vector(self, node: Node) -> Floats:
        vector = np.zeros(len(self._names) + 1)
        match node:
            case Number():
                vector[-1] = node.value
            case _ if (index := self._index(node)) is not None:
                vector[index] = 1
            case Group() | Signed(sign="+"):
                return self._vector(node.children[0])
            case Signed():
                return -self._vector(node.children[0])
            case Chain() if is_comparison(node):
                raise Misplaced(node.position, "a comparison cannot stand inside another.")
            case Chain() if ":" not in node.operators:
                vector = self._vector(node.children[0])
                for operator, child in zip(node.operators, node.children[1:], strict=True):
                    vector = _combine(operator, vector, self._vector(child), child.position)
            case _ if self._is_reference(_pieces(node)):
                pass  # the effect of a reference level is 0
            case _:
                raise unknown_name("term", label(node), self._names)
        return vector

    def _index(self, node: Node) -> int | None:
        if isinstance(node, Chain) and ":" not in node.operators:
            return None  # a - b is a difference, even beside a column named `a - b`
        name = label(node)
        return self._exact.get(name, self._unspaced.get(_unspaced(name)))


def _combine(operator: str, left: Floats, right: Floats, position: int) -> Floats:
    left_is_number, right_is_number = not left[:-1].any(), not right[:-1].any()
    if operator in "+-":
        return left + right if operator == "+" else left - right
    if operator == "*" and (left_is_number or right_is_number):
        return left[-1:] * right if left_is_number else left * right[-1:]
    if operator == "/" and right_is_number:
        return left / right[-1:]
    if operator == "^" and left_is_number and right_is_number:
        return np.append(left[:-1], left[-1] ** right[-1])
    raise Misplaced(position, "this is not linear. A coefficient may only be scaled by a number.")


def _pieces(node: Node) -> list[str]:
    """The names that an interaction joins."""
    return [_name(part) for part in (node.children if isinstance(node, Chain) else [node])]


def _name(node: Node) -> str:
    if not isinstance(node, Indexed):
        return label(node)
    return label(node.children[0]) + node.text.removeprefix(node.children[0].text)


def _unspaced(name: str) -> str:
    return "".join(name.split())
