"""How much rounding a column inherits from its inputs, or from being stored in 32 bits.

center(kelvin) is small, but is only as exact as the large values that it came from. Judged by its
own size, it would seem to differ from center(celsius).
"""

from collections.abc import Callable

import numpy as np

from ..arrays import Floats
from ..formula.syntax import Call, Chain, Name, Node, Number, Signed, is_condition, unwrapped
from ..numerics.rank import INPUT_ROUNDING
from ..tables.table import Numbers
from .blocks import design_block
from .design import Design
from .frame import ModelFrame
from .functions import transform_of
from .transforms import Learned
from .variables import OPERATORS, numeric

_SINGLE_ROUNDING = float(np.finfo(np.float32).eps)
_TRACED_ROWS = 200

Traced = tuple[Floats, Floats]
"""Values, and a bound on the error of each."""


def inherits_rounding(design: Design, frame: ModelFrame) -> bool:
    """Whether any column is computed, or came as 32-bit floats, which only a file has."""
    return bool(design.computed or (frame.from_file and _singles(design, frame)))


def traced_rows(frame: ModelFrame) -> ModelFrame:
    """A tolerance needs only its order of magnitude, so a few rows stand for the block."""
    return frame.take(slice(None, None, 1 + frame.n // _TRACED_ROWS))


def inherited_errors(design: Design, frame: ModelFrame) -> Floats:
    """A block of errors, if each value that is not whole is off by `INPUT_ROUNDING` of its size."""
    tracer = _Tracer(frame, design.learned)
    traced = {
        node.text: tracer.trace(node) for node in (*design.computed, *_singles(design, frame))
    }
    # A response such as month(day) is a number, but among the terms it is still a factor.
    numbers = [(text, *pair) for text, pair in traced.items() if text not in design.levels]
    given = (
        {text: _rows(values + side * error, frame) for text, values, error in numbers}
        for side in (0, 1)
    )
    exact, nudged = (design_block(design, frame, False, columns) for columns in given)
    errors = nudged - exact
    for node in _singles(design, frame):
        if node.name in design.plain_columns:
            errors[:, design.plain_columns[node.name]] = traced[node.text][1]
    if (response := design.terms.response.text) in traced:
        errors[:, -1] = np.abs(errors[:, -1]) + traced[response][1]
    return errors


def _singles(design: Design, frame: ModelFrame) -> list[Name]:
    """The variables that are columns of 32-bit floats."""
    nodes = (*design.terms.variables, design.terms.response)
    return [node for node in nodes if isinstance(node, Name) and _is_single(node, frame)]


def _is_single(node: Name, frame: ModelFrame) -> bool:
    return isinstance(column := frame.columns.get(node.name), Numbers) and column.is_single


class _Tracer:
    def __init__(self, frame: ModelFrame, learned: Learned) -> None:
        self._frame, self._learned = frame, learned

    def trace(self, variable: Node) -> Traced:
        match node := unwrapped(variable):
            case Number(value=value):
                return np.array(value), np.array(0.0)
            case Signed(sign=sign):
                values, error = self.trace(node.children[0])
                return -values if sign == "-" else values, error
            case Call():
                values, error = self.trace(node.children[0])
                column = np.broadcast_to(values, self._frame.n)
                return self._through(transform_of(node, self._learned).apply, (column, error))
            case Chain() if not is_condition(node):
                traced = self.trace(node.children[0])
                for operator, child in zip(node.operators, node.children[1:], strict=True):
                    traced = self._through(OPERATORS[operator], traced, self.trace(child))
                return traced
        values = numeric(node, self._frame, self._learned)
        if isinstance(node, Name) and _is_single(node, self._frame):
            is_exact = (values % 1 == 0) & (np.abs(values) <= 2**24)
            return values, np.where(is_exact, 0, np.abs(values) * _SINGLE_ROUNDING)
        return values, self._own(values)

    def _through(self, function: Callable[..., Floats], *operands: Traced) -> Traced:
        values = [value for value, _ in operands]
        result = function(*values)
        total = self._own(result)
        for place, (value, error) in enumerate(operands):
            change = np.abs(function(*values[:place], value + error, *values[place + 1 :]) - result)
            total = total + np.where(np.isfinite(change), change, 0)
        return result, total

    def _own(self, values: Floats) -> Floats:
        size = np.abs(values)
        return np.where((size % 1 > 0) | (size >= 2**53), size * INPUT_ROUNDING, 0)


def _rows(values: Floats, frame: ModelFrame) -> Floats:
    return np.atleast_2d(values) * np.ones(frame.n)
