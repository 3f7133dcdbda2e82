"""How much rounding a design column inherits from its inputs, or from being stored in 32 bits.

center(kelvin) is small, but is only as exact as the large values that it came from. Judged by its
own size, it would seem to differ from center(celsius), and would not be found to be aliased.

The method is a running error analysis. Each value that is not a whole number is taken to be off by
`INPUT_ROUNDING` of its size. An operation passes on each operand's error, which is found by moving
that operand by its error and applying the operation again.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..formula.syntax import (
    Chain,
    FunctionCall,
    Name,
    Node,
    Number,
    Signed,
    is_condition,
    unwrapped,
)
from ..numerics.floating import precise_power
from ..numerics.rank import INPUT_ROUNDING
from ..tables.table import Numbers
from .blocks import design_block
from .design import Design
from .frame import ModelFrame
from .transforms import MAX_DEGREE, Learned, Powers, transform_of
from .variables import OPERATORS, count_evaluation, numeric

_FLOAT32_ROUNDING = float(np.finfo(np.float32).eps)
_LARGEST_EXACT_FLOAT32, _LARGEST_EXACT_FLOAT64 = 2**24, 2**53
_TRACED_ROWS = 200
_EVALUATIONS_PER_TRACE = 5  # tracing a node costs about as much as computing it so many times


class _Traced(NamedTuple):
    values: Floats
    errors: Floats
    """A bound on the rounding in each value."""


def inherits_rounding(design: Design, frame: ModelFrame) -> bool:
    """Whether any column is computed, or came as 32-bit floats, which only a file can hold."""
    return bool(design.computed or (frame.from_file and _float32_variables(design, frame)))


def traced_rows(frame: ModelFrame) -> ModelFrame:
    """A few rows that stand for the block, since a tolerance needs only its order of magnitude."""
    return frame.take(slice(None, None, 1 + frame.n // _TRACED_ROWS))


def inherited_errors(design: Design, frame: ModelFrame) -> Floats:
    """The rounding that each cell of the frame's block inherits, of shape `(n, width)`."""
    traced = {
        variable.text: _trace(variable, frame, design.learned)
        for variable in (*design.computed, *_float32_variables(design, frame))
    }
    as_computed, moved, each_row = {}, {}, np.ones(frame.n)
    for text, (values, errors) in traced.items():
        # A response such as month(day) is a number, but among the terms it is still a factor.
        if text not in design.levels:
            as_computed[text] = np.atleast_2d(values) * each_row
            moved[text] = np.atleast_2d(values + errors) * each_row
    block = design_block(design, frame, with_response=False, given=as_computed)
    block_errors = design_block(design, frame, with_response=False, given=moved) - block
    response = design.terms.response.text
    if response in traced:  # the last column already has the errors of any offsets
        block_errors[:, -1] = np.abs(block_errors[:, -1]) + traced[response].errors
    return block_errors


def rounded_off_powers(design: Design, block: Floats, frame: ModelFrame) -> Floats | None:
    """`(width - 1, n)`: what float64 left out of the terms that are whole powers, if any are.

    Powers of a year are so nearly collinear that their last bits decide the coefficients.
    """
    rounded_off = None
    for term in design.derived_terms:
        node = unwrapped(term.codings[0].variable)
        exponents = _whole_exponents(node) if len(term.codings) == 1 else ()
        if not exponents:
            continue
        if rounded_off is None:
            rounded_off = np.zeros((design.width - 1, frame.n))
        base = numeric(node.children[0], frame, design.learned)
        for column, exponent in zip(term.columns, exponents, strict=True):
            high, low = precise_power(base, exponent)
            # A value that is about to overflow cannot be split, and keeps its rounding.
            rounded_off[column - 1] = np.nan_to_num(high - block[:, column] + low)
    return rounded_off


def _whole_exponents(node: Node) -> Sequence[int]:
    """The exponent of each column of x^k or poly(x, k, raw = TRUE). Other variables have none."""
    transform = transform_of(node)
    if type(transform) is Powers:
        return range(1, transform.degree + 1)
    match node:
        case Chain(operators=("^",), children=(_, Number(value=exponent))):
            return [int(exponent)] if exponent in range(2, MAX_DEGREE + 1) else ()
    return ()


def _float32_variables(design: Design, frame: ModelFrame) -> list[Name]:
    nodes = (*design.terms.variables, design.terms.response)
    return [node for node in nodes if isinstance(node, Name) and _is_float32(node, frame)]


def _is_float32(node: Name, frame: ModelFrame) -> bool:
    column = frame.columns.get(node.name)
    return isinstance(column, Numbers) and column.is_single


def _trace(variable: Node, frame: ModelFrame, learned: Learned) -> _Traced:
    node = unwrapped(variable)
    if node.children:
        count_evaluation(node, frame.n, times=_EVALUATIONS_PER_TRACE)
    match node:
        case Number():
            return _Traced(np.array(node.value), errors=np.array(0.0))
        case Signed():
            values, errors = _trace(node.children[0], frame, learned)
            return _Traced(-values if node.sign == "-" else values, errors)
        case FunctionCall():
            values, errors = _trace(node.children[0], frame, learned)
            argument = _Traced(np.broadcast_to(values, frame.n), errors)
            return _propagate(transform_of(node, learned).for_rows(frame).apply, argument)
        case Chain() if not is_condition(node):
            result = _trace(node.children[0], frame, learned)
            for operator, operand in node.operations():
                result = _propagate(OPERATORS[operator], result, _trace(operand, frame, learned))
            return result
    values = numeric(node, frame, learned)
    if isinstance(node, Name) and _is_float32(node, frame):
        is_exact = (values % 1 == 0) & (np.abs(values) <= _LARGEST_EXACT_FLOAT32)
        return _Traced(values, np.where(is_exact, 0, np.abs(values) * _FLOAT32_ROUNDING))
    return _Traced(values, _rounding_of(values))


def _propagate(operation: Callable[..., Floats], *operands: _Traced) -> _Traced:
    """The operation's result. Its error is its own rounding plus the effect of each operand's."""
    arguments = [operand.values for operand in operands]
    result = operation(*arguments)
    errors = _rounding_of(result)
    for index, operand in enumerate(operands):
        moved = arguments.copy()
        moved[index] = operand.values + operand.errors
        change = np.abs(operation(*moved) - result)
        errors = errors + np.where(np.isfinite(change), change, 0)
    return _Traced(result, errors)


def _rounding_of(values: Floats) -> Floats:
    sizes = np.abs(values)
    is_inexact = (sizes % 1 > 0) | (sizes >= _LARGEST_EXACT_FLOAT64)
    return np.where(is_inexact, sizes * INPUT_ROUNDING, 0)
