"""Takes simulated values of a transformed response, such as log(y), back to its column."""

import numpy as np

from ..arrays import Floats
from ..errors import Problem, quoted
from ..formula.syntax import Chain, Name, Node, Signed, is_comparison, names_in, unwrapped
from .frame import ModelFrame
from .transforms import Learned, transform_of
from .variables import numeric


def invert(
    response: Node, name: str, values: Floats, frame: ModelFrame, learned: Learned
) -> Floats:
    """The values of column `name` at which the response takes `values` (rows on the last axis)."""
    if names_in(response).count(name) != 1:
        raise _no_inverse(response)
    node = unwrapped(response)
    while not isinstance(node, Name):
        inner = next(child for child in node.children if name in names_in(child))
        match node:
            case Signed():
                values = -values if node.sign == "-" else values
            case Chain() if not is_comparison(node):
                values = _undo_chain(node, inner, values, frame, learned)
            case _ if (undone := transform_of(node, learned).invert(values)) is not None:
                values = undone
            case _:
                raise _no_inverse(response)
        node = unwrapped(inner)
    if not (finite := np.isfinite(values)).all():
        row = int(np.nonzero(~finite)[-1][0])
        detail = f"No finite {quoted(name)} gives the {quoted(response.text)} that was drawn"
        raise Problem("out_of_domain", f"{detail} for {frame.place(row)}. Change the parameters.")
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
    detail = f"The response {quoted(response.text)} has no inverse, so its column cannot be drawn."
    return Problem("no_inverse", f"{detail} Simulate a plain column instead.")
