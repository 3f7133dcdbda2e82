"""Takes values of a transformed response, such as log(y), back to the units of its column.

The column is the first that the response names. The response is undone from the outside in, one
function or operator at a time, which needs that column to stand in it just once.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Floats
from ..errors import Problem, quoted
from ..formula.syntax import (
    Chain,
    FunctionCall,
    Name,
    Node,
    Signed,
    is_condition,
    names_in,
    unwrapped,
)
from .design import Design
from .frame import ModelFrame
from .transforms import COMPLEX_STEP, Learned, transform_of, with_complex_step
from .variables import count_evaluation, numeric

ResponseScale = Literal["model", "original"]

_LOG_OF_BASE = {"log": 1.0, "log1p": 1.0, "log2": math.log(2), "log10": math.log(10)}
_INVERSE_OPERATORS = {"+": np.subtract, "-": np.add, "*": np.divide, "/": np.multiply}

# A mean is reported only where Gauss-Hermite rules of these two sizes agree so closely.
_ROUGH_RULE, _FINE_RULE = 9, 16
_QUADRATURE_TOLERANCE = 1e-4


class OriginalScale(NamedTuple):
    """Takes one value of the response for each row of `frame` to the units of its column."""

    design: Design
    frame: ModelFrame
    """It holds any other column that the response uses, as the area in log(y / area)."""

    def median(self, values: Floats) -> Floats:
        """The column's median where the response has this median, or NaN if there is none.

        A monotone function keeps quantiles. A square root is never negative, so it stops at 0.
        """
        medians = self._undone(values)
        is_below_range = np.isnan(medians) & (values < 0)
        if is_below_range.any():
            medians = np.where(is_below_range, self._undone(np.zeros(len(values))), medians)
        return np.where(np.isfinite(medians), medians, np.nan)

    def interval(self, median: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """The response's interval in the units of the column, around the column's `median`.

        An end is NaN if it lies past infinity, as when an interval for 1 / y holds 0.
        """
        from_low, from_high = self.median(low), self.median(high)
        is_decreasing = self.rate(median) < 0
        lower = np.where(is_decreasing, from_high, from_low)
        upper = np.where(is_decreasing, from_low, from_high)
        return np.where(lower <= median, lower, np.nan), np.where(upper >= median, upper, np.nan)

    def rate(self, median: Floats) -> Floats:
        """The derivative of the column by the response, at these values of the column."""
        terms = self.design.terms
        columns = self.frame.columns | {terms.response_column: with_complex_step(median)}
        frame = self.frame._replace(columns=columns)
        response = numeric(terms.response, frame, self.design.learned, strict=False)
        return np.where(np.isnan(median), np.nan, COMPLEX_STEP / response.imag)

    def mean(self, values: Floats, sd: Floats) -> Floats:
        """The column's mean where the response is normal about `values`, or NaN if it has none."""
        log_of_base = log_base(self.design, of_column=True)
        if log_of_base is not None:  # the column is lognormal
            return self.median(values + log_of_base * sd**2 / 2)
        # Where the mean does not exist, as near the pole of 1 / y, the two rules disagree.
        rough = self._mean_by_quadrature(values, sd, _ROUGH_RULE)
        fine = self._mean_by_quadrature(values, sd, _FINE_RULE)
        return np.where(np.abs(rough - fine) <= _QUADRATURE_TOLERANCE * np.abs(fine), fine, np.nan)

    def _mean_by_quadrature(self, values: Floats, sd: Floats, n_nodes: int) -> Floats:
        nodes, weights = np.polynomial.hermite_e.hermegauss(n_nodes)
        responses = values + nodes[:, None] * sd
        undone = self._undone(responses)
        if np.isnan(undone).any():  # a negative square root is squared like any other
            undone = np.where(np.isnan(undone), self._undone(-responses), undone)
        return np.asarray(weights @ undone / weights.sum())

    def _undone(self, values: Floats) -> Floats:
        terms = self.design.terms
        return _undo(terms.response, terms.response_column, values, self.frame, self.design.learned)


def is_transformed(design: Design) -> bool:
    return not isinstance(unwrapped(design.terms.response), Name)


def log_base(design: Design, of_column: bool = False) -> float | None:
    """The natural log of the base, if the response is a logarithm, and otherwise None.

    With `of_column`, only the logarithm of a bare column counts, and not log(y / area).
    """
    node = unwrapped(design.terms.response)
    if not isinstance(node, FunctionCall) or (of_column and not isinstance(node.children[0], Name)):
        return None
    return _LOG_OF_BASE.get(node.function)


def invert(
    response: Node, name: str, values: Floats, frame: ModelFrame, learned: Learned
) -> Floats:
    """The values of column `name` at which the response takes `values`, of shape `(..., n)`."""
    undone = _undo(response, name, values, frame, learned)
    is_finite = np.isfinite(undone)
    if not is_finite.all():
        row = frame.describe_row(int(np.nonzero(~is_finite)[-1][0]))
        detail = f"No finite {quoted(name)} gives the {quoted(response.text)} that was drawn"
        raise Problem("out_of_domain", f"{detail} for {row}. Change the parameters.")
    return undone


def _undo(response: Node, name: str, values: Floats, frame: ModelFrame, learned: Learned) -> Floats:
    """As `invert`, but a value that the response never takes gives NaN or an infinity."""
    if names_in(response).count(name) != 1:
        raise _no_inverse(response)
    node = unwrapped(response)
    while not isinstance(node, Name):
        count_evaluation(node, values.size)
        unknown = next(child for child in node.children if name in names_in(child))
        match node:
            case Signed():
                values = -values if node.sign == "-" else values
            case Chain(operators=("^",)):
                values = _undo_power(node, unknown, values, frame, learned)
            case Chain() if not is_condition(node):
                values = _undo_sum_or_product(node, unknown, values, frame, learned)
            case _:
                arguments = transform_of(node, learned).for_rows(frame).invert(values)
                if arguments is None:
                    raise _no_inverse(response)
                values = arguments
        node = unwrapped(unknown)
    return values


def _undo_power(
    power: Chain, unknown: Node, values: Floats, frame: ModelFrame, learned: Learned
) -> Floats:
    """Solves `base ^ exponent = values` for whichever of the two is `unknown`."""
    base, exponent = power.children
    if unknown is exponent:
        return np.asarray(np.log(values) / np.log(numeric(base, frame, learned)))
    exponents = numeric(exponent, frame, learned)
    if (exponents % 2 == 0).any():  # an even power hides the sign
        raise _no_inverse(power)
    has_no_root = (values < 0) & (exponents % 2 != 1)
    signs = np.where(has_no_root, np.nan, np.sign(values))
    return np.asarray(signs * np.abs(values) ** (1 / exponents))


def _undo_sum_or_product(
    chain: Chain, unknown: Node, values: Floats, frame: ModelFrame, learned: Learned
) -> Floats:
    """Solves `chain = values` for the `unknown` operand, by taking away each of the others."""
    first_operator = "+" if chain.operators[0] in "+-" else "*"
    operator_of = dict(zip(chain.children, (first_operator, *chain.operators), strict=True))
    for operand, operator in operator_of.items():
        if operand is not unknown:
            values = _INVERSE_OPERATORS[operator](values, numeric(operand, frame, learned))
    if operator_of[unknown] == "-":
        return -values
    return 1 / values if operator_of[unknown] == "/" else values


def _no_inverse(response: Node) -> Problem:
    detail = f"The response {quoted(response.text)} has no inverse, so its column cannot be found."
    return Problem("no_inverse", f"{detail} Make it a plain column instead.")
