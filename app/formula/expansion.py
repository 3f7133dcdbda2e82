"""Expands the right side of a formula into terms, by Wilkinson and Rogers' (1973) algebra.

A term is a set of variables. While a formula is expanded, a term is held as a bit mask: bit i is
set if the term has variable i. The interaction of two terms is then the `|` of their masks.
"""

from collections.abc import Sequence
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

from ..errors import Problem, quoted
from ..limits import count_formula_work, enforce_limit
from . import syntax
from .syntax import Chain, Dot, FunctionCall, Misplaced, Name, Node, Number, Parenthesised, Signed

MAX_INTERACTION = 20
"""The most variables in one term."""
_LONGEST_NAME = 500
_MAX_SPELT_LENGTH = 50_000_000  # more than the longest names in the most terms that can be fitted

# A step makes or looks up one bit mask. No formula that can be fitted needs so many.
_MAX_STEPS = 2_000_000
_WORK_PER_STEP = 200
_WORK_PER_VARIABLE = 2_000
_WORK_PER_CHARACTER = 10

Term = tuple[int, ...]
"""The indexes of a term's variables, in ascending order."""


class Expansion(NamedTuple):
    variables: tuple[Node, ...]
    """The variables of the terms, in the order in which they were first written."""
    terms: tuple[Term, ...]
    """The terms in the order in which they were written."""
    intercept: bool
    has_unused_variables: bool
    """Whether the text names a variable that no term has, since its terms were subtracted."""


def expand_sum(node: Node, dot_columns: Sequence[str] = ()) -> Expansion:
    """The terms of a formula's right side. Raises `Misplaced` where that is not made of terms."""
    expander = _Expander(dot_columns)
    masks = expander.masks(node, is_added=True)
    count_formula_work(_WORK_PER_VARIABLE * sum(mask.bit_count() for mask in masks))
    used = _set_bits(reduce(or_, masks, 0))
    variables = tuple(expander.variables[bit] for bit in used)
    if dot_columns:  # unlike the formula's own names, these may be of any length
        for variable in variables:
            if isinstance(variable, Name):
                check_name_length(variable.name, "A column's name")
    index_of_bit = {bit: index for index, bit in enumerate(used)}
    terms = []
    for mask in masks:
        terms.append(tuple(index_of_bit[bit] for bit in _set_bits(mask)))
    return Expansion(
        variables=variables,
        terms=tuple(terms),
        intercept=expander.intercept,
        has_unused_variables=len(used) < len(expander.variables),
    )


def spell_terms(names: Sequence[str], terms: Sequence[Term]) -> list[str]:
    """Each term as text, such as `a:b`, given a name for each variable.

    A short formula can repeat a long name in thousands of terms, so the length is checked first.
    """
    length = sum(len(names[index]) for term in terms for index in term)
    if length > _MAX_SPELT_LENGTH:
        detail = f"Spelt out, the formula's terms have over {_MAX_SPELT_LENGTH:,} characters."
        raise Problem("over_limit", detail)
    count_formula_work(_WORK_PER_CHARACTER * length)
    return [":".join(map(names.__getitem__, term)) for term in terms]


def check_name_length(name: str, what: str) -> None:
    """Refuses a long name of a column or level, which every design column's name may repeat."""
    if len(name) > _LONGEST_NAME:
        raise Problem("over_limit", f"{what}, {quoted(name)}, is over {_LONGEST_NAME} characters.")


class _Expander:
    """Gives each variable a bit as it is met, and counts the steps that it takes."""

    def __init__(self, dot_columns: Sequence[str]) -> None:
        self.variables: list[Node] = []
        self.intercept = True
        self._dot_columns = dot_columns
        self._mask_of_text: dict[str, int] = {}
        self._n_steps = 0

    def masks(self, node: Node, *, is_added: bool) -> list[int]:
        """The node's terms. `is_added` is false where the node is subtracted, as 1 is in x - 1."""
        match node:
            case Parenthesised() | Signed(sign="+"):
                return self.masks(node.children[0], is_added=is_added)
            case Signed():
                # A leading minus has no terms to take from, but may remove the intercept.
                self.masks(node.children[0], is_added=not is_added)
                return []
            case Number(value=0 | 1):
                self.intercept = is_added if node.value == 1 else not is_added
                return []
            case Dot():
                return self._dot_masks
            case FunctionCall() if syntax.is_offset(node) and not is_added:
                raise Misplaced(node.position, "an offset is added. To subtract, write offset(-x).")
            case Name() | FunctionCall():
                return [self._mask_of(node)]
            case Chain(operators=("^",)):
                return self._power(node, is_added=is_added)
            case Chain() if syntax.is_bar(node):
                reason = "a random term is added to the others in parentheses, as x + (1 | g)."
                raise Misplaced(node.position, reason)
            case Chain() if not syntax.is_condition(node):
                masks = self.masks(node.children[0], is_added=is_added)
                for operator, operand in node.operations():
                    masks = self._join(masks, operator, operand, is_added=is_added)
                return masks
        raise Misplaced(node.position, "this is not a term. Arithmetic goes inside I(), as I(2*x).")

    @cached_property
    def _dot_masks(self) -> list[int]:
        names = self._dot_columns
        enforce_limit("max_columns", len(names), "Columns that the dot stands for")
        n_characters = sum(map(len, names))
        count_formula_work(_WORK_PER_VARIABLE * len(names) + _WORK_PER_CHARACTER * n_characters)
        return [self._mask_of(syntax.column(name)) for name in names]

    def _join(self, left: list[int], operator: str, operand: Node, *, is_added: bool) -> list[int]:
        """The terms of `left`, joined by one of + - : * / to those of the operand."""
        right = self.masks(operand, is_added=not is_added if operator == "-" else is_added)
        self._count(len(left) // 10 + len(right))  # the terms on the left are mostly just copied
        if operator == "+":
            return _distinct(left + right)
        if operator == "-":
            removed = set(right)
            return [mask for mask in left if mask not in removed]
        if not left or not right:
            reason = f"{operator} joins two terms. Arithmetic goes inside I(), as I(1/x)."
            raise Misplaced(operand.position, reason)
        if operator == "/":
            all_on_left = reduce(or_, left)
            return _distinct(left + self._interactions([all_on_left], right))
        interactions = self._interactions(left, right)
        return interactions if operator == ":" else _distinct(left + right + interactions)

    def _power(self, node: Chain, *, is_added: bool) -> list[int]:
        """The terms of (a + b + c)^2: those of the base, crossed up to the given order."""
        base, order = node.children
        base_masks = self.masks(base, is_added=is_added)
        if len(base_masks) < 2 and not isinstance(syntax.without_parentheses(base), Dot):
            reason = f"^ crosses terms here. For a power, write {quoted(f'I({node.text})')}."
            raise Misplaced(node.position, reason)
        if not (isinstance(order, Number) and order.value >= 1 and order.value.is_integer()):
            reason = "terms are crossed to a whole order, as (a + b + c)^2. Powers go inside I()."
            raise Misplaced(order.position, reason)
        masks = base_masks
        for _ in range(min(int(order.value), len(base_masks)) - 1):
            masks = self._interactions(base_masks, masks)
        return masks

    def _interactions(self, left: list[int], right: list[int]) -> list[int]:
        """The interaction of each term on the left with each on the right, without repeats."""
        masks: dict[int, None] = {}
        for left_mask in left:
            self._count(len(right))
            masks.update(dict.fromkeys(left_mask | right_mask for right_mask in right))
            _check_term_count(len(masks))
        if any(mask.bit_count() > MAX_INTERACTION for mask in masks):
            raise Problem("over_limit", f"A term may cross at most {MAX_INTERACTION} variables.")
        return list(masks)

    def _mask_of(self, variable: Node) -> int:
        if variable.text not in self._mask_of_text:
            self._mask_of_text[variable.text] = 1 << len(self.variables)
            self.variables.append(variable)
        return self._mask_of_text[variable.text]

    def _count(self, n_steps: int) -> None:
        self._n_steps += n_steps
        if self._n_steps > _MAX_STEPS:
            raise Problem("over_limit", "The formula crosses its terms too often to expand.")
        count_formula_work(_WORK_PER_STEP * n_steps)


def _distinct(masks: list[int]) -> list[int]:
    distinct = list(dict.fromkeys(masks))
    _check_term_count(len(distinct))
    return distinct


def _check_term_count(n_terms: int) -> None:
    enforce_limit("max_columns", n_terms, "Terms in the formula, at least")


def _set_bits(mask: int) -> list[int]:
    """The indexes of the bits that are set, in ascending order."""
    indexes = []
    while mask:
        lowest_bit = mask & -mask
        indexes.append(lowest_bit.bit_length() - 1)
        mask ^= lowest_bit
    return indexes
