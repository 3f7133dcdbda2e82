"""Takes values of a transformed response, such as log(y), back to the units of its column."""

import math
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Floats
from ..errors import Problem, quoted
from ..formula.syntax import Call, Chain, Name, Node, Signed, is_condition, names_in, unwrapped
from .design import Design
from .frame import ModelFrame
from .functions import COMPLEX_STEP, stepped, transform_of
from .transforms import Learned
from .variables import numeric

Scale = Literal["model", "original"]

_LOG_BASES = {"log": 1.0, "log1p": 1.0, "log2": math.log(2), "log10": math.log(10)}


class OriginalScale(NamedTuple):
    """For some rows, which hold any other column that the response uses, as in log(y / area)."""

    design: Design
    frame: ModelFrame

    def median(self, values: Floats) -> Floats:
        """A monotone function keeps quantiles. A root cannot be negative, so it stops at 0."""
        found = self._undone(values)
        if (beyond := np.isnan(found) & (values < 0)).any():
            found = np.where(beyond, self._undone(np.zeros(len(values))), found)
        return np.where(np.isfinite(found), found, np.nan)

    def interval(self, median: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """An end is NaN if it lies past infinity, as when an interval for 1 / y holds 0."""
        first, second, falls = self.median(low), self.median(high), self.rate(median) < 0
        low, high = np.where(falls, second, first), np.where(falls, first, second)
        return np.where(low <= median, low, np.nan), np.where(high >= median, high, np.nan)

    def rate(self, median: Floats) -> Floats:
        """How fast the column changes with the response, at these values of the column."""
        terms = self.design.terms
        frame = self.frame._replace(
            columns=self.frame.columns | {terms.drawn_name: stepped(median)}
        )
        slope = numeric(terms.response, frame, self.design.learned, strict=False).imag
        return np.where(np.isnan(median), np.nan, COMPLEX_STEP / slope)

    def mean(self, values: Floats, noise: Floats) -> Floats:
        """Of the column, if the response is normal with sd `noise`. NaN if there is none."""
        if base := log_base(self.design, of_column=True):
            return self.median(values + base * noise**2 / 2)
        # Where the mean does not exist, as near the pole of 1 / y, the two rules disagree.
        rough, fine = (self._quadrature(values, noise, size) for size in (9, 16))
        return np.where(np.abs(rough - fine) <= 1e-4 * np.abs(fine), fine, np.nan)

    def _quadrature(self, values: Floats, noise: Floats, size: int) -> Floats:
        nodes, weights = np.polynomial.hermite_e.hermegauss(size)
        points = values + nodes[:, None] * noise
        found = self._undone(points)
        if np.isnan(found).any():  # a negative root is squared like any other
            found = np.where(np.isnan(found), self._undone(-points), found)
        return np.asarray(weights @ found / weights.sum())

    def _undone(self, values: Floats) -> Floats:
        terms = self.design.terms
        return _undo(terms.response, terms.drawn_name, values, self.frame, self.design.learned)


def is_transformed(design: Design) -> bool:
    return not isinstance(unwrapped(design.terms.response), Name)


def log_base(design: Design, of_column: bool = False) -> float | None:
    """For a response that is a logarithm, or else that of its column: the base's natural log."""
    node = unwrapped(design.terms.response)
    if not isinstance(node, Call) or (of_column and not isinstance(node.children[0], Name)):
        return None
    return _LOG_BASES.get(node.function)


def invert(
    response: Node, name: str, values: Floats, frame: ModelFrame, learned: Learned
) -> Floats:
    """The values of column `name` at which the response takes `values` (rows on the last axis)."""
    values = _undo(response, name, values, frame, learned)
    if not (finite := np.isfinite(values)).all():
        row = int(np.nonzero(~finite)[-1][0])
        detail = f"No finite {quoted(name)} gives the {quoted(response.text)} that was drawn"
        raise Problem(
            "out_of_domain", f"{detail} for {frame.describe_row(row)}. Change the parameters."
        )
    return values


def _undo(response: Node, name: str, values: Floats, frame: ModelFrame, learned: Learned) -> Floats:
    if names_in(response).count(name) != 1:
        raise _no_inverse(response)
    node = unwrapped(response)
    while not isinstance(node, Name):
        inner = next(child for child in node.children if name in names_in(child))
        match node:
            case Signed():
                values = -values if node.sign == "-" else values
            case Chain() if not is_condition(node):
                values = _undo_chain(node, inner, values, frame, learned)
            case _ if (undone := transform_of(node, learned).invert(values)) is not None:
                values = undone
            case _:
                raise _no_inverse(response)
        node = unwrapped(inner)
    return values


def _undo_chain(
    chain: Chain, inner: Node, values: Floats, frame: ModelFrame, learned: Learned
) -> Floats:
    def known(node: Node) -> Floats:
        return numeric(node, frame, learned)

    if chain.operators == ("^",):
        base, exponent = chain.children
        if inner is exponent:
            return np.asarray(np.log(values) / np.log(known(base)))
        power = known(exponent)
        if (power % 2 == 0).any():
            raise _no_inverse(chain)
        signs = np.where((values < 0) & (power % 2 != 1), np.nan, np.sign(values))
        return np.asarray(signs * np.abs(values) ** (1 / power))
    is_sum = chain.operators[0] in "+-"
    operators = dict(zip(chain.children, ("+" if is_sum else "*", *chain.operators), strict=True))
    undo = {"+": np.subtract, "-": np.add, "*": np.divide, "/": np.multiply}
    for child, operator in operators.items():
        if child is not inner:
            values = undo[operator](values, known(child))
    return -values if operators[inner] == "-" else 1 / values if operators[inner] == "/" else values


def _no_inverse(response: Node) -> Problem:
    detail = f"The response {quoted(response.text)} has no inverse, so its column cannot be found."
    return Problem("no_inverse", f"{detail} Make it a plain column instead.")
