"""The value of a variable on some rows, from a fixed table of functions."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from ..arrays import Floats
from ..errors import Problem, quoted
from ..formula.syntax import Call, Chain, Name, Node, Number, Signed, Text, label
from ..formula.variables import FACTORS, is_call, is_comparison, learns, polynomial, unwrapped
from ..tables.labels import BOOLEANS, as_categories, level_places
from ..tables.table import Categories, Kind, Numbers
from . import polynomials
from .frame import ModelFrame
from .polynomials import Constants

Learned = Mapping[str, Constants]
"""What center, scale and poly learned from the fitted rows, by the text of their call."""

_ELEMENTWISE: dict[str, np.ufunc] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
}

_LEARNED = {
    "center": polynomials.centred,
    "scale": polynomials.standardised,
    "poly": polynomials.orthogonal,
}

OPERATORS: dict[str, Callable[[Floats, Floats], Floats]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}


def is_categorical(variable: Node, kinds: Mapping[str, Kind]) -> bool:
    node = unwrapped(variable)
    if isinstance(node, Name):
        return kinds.get(node.name) == "category"
    return is_call(node, *FACTORS) or is_comparison(node)


def categories(variable: Node, frame: ModelFrame, learned: Learned) -> Categories:
    node = unwrapped(variable)
    if is_call(node, *FACTORS):
        return categories(node.children[0], frame, learned)
    if isinstance(node, Name) and node.name in frame.columns:
        return as_categories(frame.columns[node.name])
    values = numeric(node, frame, learned)
    if is_comparison(node):
        return Categories(values.astype(np.intp), BOOLEANS, True)
    return as_categories(Numbers(values, True))


def numeric_columns(variable: Node, frame: ModelFrame, learned: Learned) -> Floats:
    """One row for each design column that a numeric variable makes."""
    values = _value(variable, frame, learned)
    return values if values.ndim == 2 else np.broadcast_to(values, (1, len(frame.positions)))


def numeric(variable: Node, frame: ModelFrame, learned: Learned) -> Floats:
    return np.broadcast_to(_value(variable, frame, learned), len(frame.positions))


def _value(variable: Node, frame: ModelFrame, learned: Learned) -> Floats:
    """A constant stays a single number, which numpy's powers are quicker with."""
    match node := unwrapped(variable):
        case Name(name=name):
            column = frame.columns.get(name)
            if column is None:
                return np.array(math.pi)  # the only name that need not be a column
            return column.values if isinstance(column, Numbers) else _truth(node, column, frame)
        case Number(value=value):
            return np.array(value)
        case Signed(sign=sign):
            values = _value(node.children[0], frame, learned)
            return -values if sign == "-" else values
        case Chain() if any(isinstance(child, Text) for child in node.children):
            return _text_comparison(node, frame)
        case Chain():
            values = _value(node.children[0], frame, learned)
            for operator, child in zip(node.operators, node.children[1:], strict=True):
                values = np.asarray(
                    OPERATORS[operator](values, _value(child, frame, learned)), float
                )
        case Call():
            values = function_of(node, learned)(numeric(node.children[0], frame, learned))
        case _:
            raise Problem("bad_formula", f"{quoted(node.text)} is not a number.")
    _check_domain(node, frame, values)
    return values


def function_of(call: Call, learned: Learned) -> Callable[[Floats], Floats]:
    if call.function in FACTORS:
        detail = f"{quoted(call.text)} gives categories, but numbers are needed."
        raise Problem("bad_formula", detail)
    if call.function in _ELEMENTWISE:
        return _ELEMENTWISE[call.function]
    if learns(call):
        return partial(_LEARNED[call.function], known=learned[call.text])
    return partial(polynomials.raw, degree=polynomial(call)[0])


def _truth(node: Node, column: Categories, frame: ModelFrame) -> Floats:
    """Booleans count as 0 and 1 where a number is needed. Other categories cannot."""
    values = level_places(column.labels, BOOLEANS, True)[column.codes]
    if (values < 0).any():
        row = int(values.argmin())
        cell = quoted(column.labels[column.codes[row]])
        detail = f"Column {quoted(label(node))} must be numeric here, but holds text: {cell}"
        raise Problem("bad_column", f"{detail} on {frame.place(row)}.")
    return values.astype(float)


def _text_comparison(node: Chain, frame: ModelFrame) -> Floats:
    text, other = sorted(node.children, key=lambda child: not isinstance(child, Text))
    inner = unwrapped(other)
    column = frame.columns.get(inner.name) if isinstance(inner, Name) else None
    if node.operators[0] not in ("==", "!=") or not isinstance(column, Categories):
        detail = f"In {quoted(node.text)}: text compares with a column of categories, by == or !=."
        raise Problem("bad_formula", detail)
    assert isinstance(text, Text)
    equal = level_places(column.labels, [text.value], frame.from_file)[column.codes] == 0
    return np.asarray(equal == (node.operators[0] == "=="), float)


def _check_domain(node: Node, frame: ModelFrame, values: Floats) -> None:
    if not (finite := np.isfinite(values)).all():
        row = int(np.atleast_2d(finite).all(axis=0).argmin())
        detail = f"{quoted(node.text)} has no finite value on {frame.place(row)}."
        raise Problem("out_of_domain", f"{detail} Remove the row, or choose another transform.")
