"""The value of a variable on some rows, from a fixed table of functions."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from app.arrays import Floats
from app.design import polynomials
from app.design.polynomials import Constants
from app.design.sample import Sample
from app.errors import Problem, quoted
from app.formula.syntax import Call, Chain, Name, Node, Number, Signed, Text, label
from app.formula.variables import FACTORS, is_call, is_comparison, learns, polynomial, unwrapped
from app.tables.labels import BOOLEANS, as_categories, level_places
from app.tables.table import Categories, Kind, Numbers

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


def categories(variable: Node, sample: Sample, learned: Learned) -> Categories:
    node = unwrapped(variable)
    if is_call(node, *FACTORS):
        return categories(node.children[0], sample, learned)
    if isinstance(node, Name) and node.name in sample.columns:
        return as_categories(sample.columns[node.name])
    values = numeric(node, sample, learned)
    if is_comparison(node):
        return Categories(values.astype(np.intp), BOOLEANS, True)
    return as_categories(Numbers(values, True))


def numeric_columns(variable: Node, sample: Sample, learned: Learned) -> Floats:
    """One row for each design column that a numeric variable makes."""
    values = _value(variable, sample, learned)
    return values if values.ndim == 2 else np.broadcast_to(values, (1, len(sample.positions)))


def numeric(variable: Node, sample: Sample, learned: Learned) -> Floats:
    return np.broadcast_to(_value(variable, sample, learned), len(sample.positions))


def _value(variable: Node, sample: Sample, learned: Learned) -> Floats:
    """A constant stays a single number, which numpy's powers are quicker with."""
    match node := unwrapped(variable):
        case Name(name=name):
            column = sample.columns.get(name)
            if column is None:
                return np.array(math.pi)  # the only name that need not be a column
            return column.values if isinstance(column, Numbers) else _truth(node, column, sample)
        case Number(value=value):
            return np.array(value)
        case Signed(sign=sign):
            values = _value(node.children[0], sample, learned)
            return -values if sign == "-" else values
        case Chain() if any(isinstance(child, Text) for child in node.children):
            return _text_comparison(node, sample)
        case Chain():
            values = _value(node.children[0], sample, learned)
            for operator, child in zip(node.operators, node.children[1:], strict=True):
                values = np.asarray(
                    OPERATORS[operator](values, _value(child, sample, learned)), float
                )
        case Call():
            values = function_of(node, learned)(numeric(node.children[0], sample, learned))
        case _:
            raise Problem("bad_formula", f"{quoted(node.text)} is not a number.")
    _check_domain(node, sample, values)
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


def _truth(node: Node, column: Categories, sample: Sample) -> Floats:
    """Booleans count as 0 and 1 where a number is needed. Other categories cannot."""
    values = level_places(column.labels, BOOLEANS, True)[column.codes]
    if (values < 0).any():
        row = int(values.argmin())
        cell = quoted(column.labels[column.codes[row]])
        detail = f"Column {quoted(label(node))} must be numeric here, but holds text: {cell}"
        raise Problem("bad_column", f"{detail} on {sample.place(row)}.")
    return values.astype(float)


def _text_comparison(node: Chain, sample: Sample) -> Floats:
    text, other = sorted(node.children, key=lambda child: not isinstance(child, Text))
    inner = unwrapped(other)
    column = sample.columns.get(inner.name) if isinstance(inner, Name) else None
    if node.operators[0] not in ("==", "!=") or not isinstance(column, Categories):
        detail = f"In {quoted(node.text)}: text compares with a column of categories, by == or !=."
        raise Problem("bad_formula", detail)
    assert isinstance(text, Text)
    equal = level_places(column.labels, [text.value], sample.from_file)[column.codes] == 0
    return np.asarray(equal == (node.operators[0] == "=="), float)


def _check_domain(node: Node, sample: Sample, values: Floats) -> None:
    if not (finite := np.isfinite(values)).all():
        row = int(np.atleast_2d(finite).all(axis=0).argmin())
        detail = f"{quoted(node.text)} has no finite value on {sample.place(row)}."
        raise Problem("out_of_domain", f"{detail} Remove the row, or choose another transform.")
