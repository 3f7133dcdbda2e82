"""How much rounding a transformed column inherits from its inputs.

center(kelvin) is small, but is only as exact as the large values that it came from. Judged by its
own size, it would seem to differ from center(celsius).
"""

from collections.abc import Callable

import numpy as np

from ..arrays import Floats
from ..formula.syntax import Call, Chain, Node, Number, Signed, is_comparison, unwrapped
from .blocks import design_block
from .design import Design
from .frame import ModelFrame
from .transforms import Learned, transform_of
from .variables import OPERATORS, numeric

Traced = tuple[Floats, Floats]
"""Values, and a bound on the error of each."""


def inherited_errors(design: Design, frame: ModelFrame, rounding: float) -> Floats:
    """A block of errors, if each value that is not whole is off by `rounding` of its size."""
    tracer = _Tracer(frame, design.learned, rounding)
    traced = {call.text: tracer.trace(call) for call in design.computed}
    exact, nudged = (
        design_block(
            design,
            frame,
            False,
            {text: _rows(values + side * error, frame) for text, (values, error) in traced.items()},
        )
        for side in (0, 1)
    )
    errors = nudged - exact
    if (response := design.terms.response.text) in traced:
        errors[:, -1] = traced[response][1]
    return errors


class _Tracer:
    def __init__(self, frame: ModelFrame, learned: Learned, rounding: float) -> None:
        self._frame, self._learned, self._rounding = frame, learned, rounding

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
            case Chain() if not is_comparison(node):
                traced = self.trace(node.children[0])
                for operator, child in zip(node.operators, node.children[1:], strict=True):
                    traced = self._through(OPERATORS[operator], traced, self.trace(child))
                return traced
        values = numeric(node, self._frame, self._learned)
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
        return np.where((size % 1 > 0) | (size >= 2**53), size * self._rounding, 0)


def _rows(values: Floats, frame: ModelFrame) -> Floats:
    return np.atleast_2d(values) * np.ones(frame.n)
