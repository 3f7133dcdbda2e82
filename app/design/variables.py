"""A formula's variables: what may stand inside one, and its value on some rows."""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ..arrays import Floats, Mask
from ..cache import cached
from ..errors import Problem, quoted
from ..formula.syntax import (
    Call,
    Chain,
    Dot,
    Indexed,
    Misplaced,
    Name,
    Node,
    Number,
    Signed,
    Text,
    is_comparison,
    is_condition,
    is_offset,
    label,
    names_in,
    unwrapped,
    walk,
)
from ..formula.terms import Formula, is_several, responses_of, split_formula
from ..tables.labels import BOOLEANS, as_categories, level_places
from ..tables.table import Categories, Kind, Numbers
from .frame import ModelFrame
from .functions import iso_days, transform_of
from .transforms import DatePart, Factor, Learned

PI = "pi"
"""The constant, unless the data has a column of that name."""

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
    "&": np.logical_and,
    "|": np.logical_or,
}


class OutOfDomain(Problem):
    """A transform has no value on some of a frame's rows."""

    is_inside: Mask


@cached(lambda formula: formula.size)
def read_formula(text: str) -> Formula:
    try:
        formula = split_formula(text)
        _check_responses(formula.response)
        for variable in (node for part in formula.parts for node in part.variables):
            check_variable(variable)
    except Misplaced as fault:
        raise fault.within(text, "formula") from None
    return formula


def _check_responses(response: Node) -> None:
    if is_several(response) and isinstance(response, Call) and any(response.keywords):
        raise Misplaced(response.position, "cbind() takes responses without names.")
    seen = set()
    for one in responses_of(response):
        check_response(one)
        if one.text in seen:
            raise Misplaced(one.position, "this response comes twice.")
        seen.add(one.text)


def check_response(response: Node) -> None:
    check_variable(response)
    if transform_of(response).width > 1:
        raise Misplaced(response.position, "the response is one column.")
    if is_offset(response):
        raise Misplaced(response.position, "an offset stands among the terms.")
    if set(names_in(response)) <= {PI} and not isinstance(response, Name):
        raise Misplaced(response.position, "the response must use a column.")


def check_variable(variable: Node) -> None:
    """Raises `Misplaced` unless the variable can be computed from columns."""
    for node in walk(variable):
        match node:
            case Call():
                transform_of(node)
            case Dot():
                raise Misplaced(node.position, "the dot cannot stand inside a function.")
            case Indexed():
                raise Misplaced(node.position, "put a name that holds brackets in backticks.")
            case Chain(operators=operators) if not set(operators) <= OPERATORS.keys():
                reason = f"the operators of arithmetic are {' '.join(OPERATORS)}."
                raise Misplaced(node.position, reason)
            case Chain(operators=(operator, _, *_)) if operator[0] in "<>=!":
                reason = "comparisons do not chain. Join them: I(x > 1 & x < 2)."
                raise Misplaced(node.position, reason)
        for child in node.children:
            if isinstance(child, Call) and transform_of(child).width > 1:
                reason = f"{child.function}() gives several columns, so it must stand outermost."
                raise Misplaced(child.position, reason)
            if is_offset(child):
                raise Misplaced(child.position, "offset() is a term, so it must stand outermost.")
            if isinstance(child, Text) and not is_comparison(node):
                raise Misplaced(child.position, "put a column's name in backticks, not quotes.")


def check_dates(variable: Node, kinds: Mapping[str, Kind]) -> None:
    """A number is not taken for a date, since 2024 would be a day in 1975."""
    for node in walk(variable):
        if isinstance(transform_of(node), DatePart) or Text in map(type, node.children):
            found = {kinds.get(name) for name in names_in(node)}
            if "date" not in found and (isinstance(node, Call) or "numeric" in found):
                detail = f"{quoted(node.text)} needs a column of dates"
                other = "." if isinstance(node, Call) else ", or of categories."
                raise Problem("bad_formula", detail + other)


def is_factor_call(variable: Node) -> bool:
    return isinstance(transform_of(unwrapped(variable)), Factor)


def source_column(variable: Node) -> str | None:
    """The column whose values are the variable's levels, if it is a column or factor(column)."""
    node = unwrapped(variable)
    if is_factor_call(node):
        return source_column(node.children[0])
    return node.name if isinstance(node, Name) else None


def compared_with_text(variable: Node) -> list[str]:
    """The columns that the variable tests for equality with text, as in arm == "b"."""
    nodes = (node for node in walk(variable) if Text in map(type, node.children))
    tests = (node for node in nodes if isinstance(node, Chain) and node.operators[0][0] in "=!")
    return [name for node in tests for name in names_in(node)]


def is_categorical(variable: Node, kinds: Mapping[str, Kind]) -> bool:
    node = unwrapped(variable)
    if isinstance(node, Name):
        return kinds.get(node.name) == "category"
    # Inside I(), a part of a date is a number.
    return transform_of(variable).is_categorical or is_factor_call(node) or is_condition(node)


def categories(variable: Node, frame: ModelFrame, learned: Learned) -> Categories:
    node = unwrapped(variable)
    if is_factor_call(node):
        return categories(node.children[0], frame, learned)
    if isinstance(node, Name) and node.name in frame.columns:
        return as_categories(frame.columns[node.name])
    values = numeric(node, frame, learned)
    if is_condition(node):
        return Categories(values.astype(np.intp), BOOLEANS, True)
    return as_categories(Numbers(values, True))


def numeric_columns(variable: Node, frame: ModelFrame, learned: Learned) -> Floats:
    """One row for each design column that a numeric variable makes."""
    values = _value(variable, frame, learned)
    return values if values.ndim == 2 else _for_each_row(values, frame)[None]


def numeric(variable: Node, frame: ModelFrame, learned: Learned, strict: bool = True) -> Floats:
    """A row outside the domain is refused, or unless `strict`, has a value that is not finite."""
    return _for_each_row(_value(variable, frame, learned, strict), frame)


def _for_each_row(values: Floats, frame: ModelFrame) -> Floats:
    return values if values.ndim else np.full(frame.n, values)


def has_value(variable: Node, frame: ModelFrame, learned: Learned) -> Mask:
    """Whether each row lies in the domain of every function in the variable."""
    found = np.ones(frame.n, bool)
    for values in inner_values(variable, frame, learned):
        found &= np.isfinite(values).all(axis=0)
    return found


def inner_values(variable: Node, frame: ModelFrame, learned: Learned) -> Iterator[Floats]:
    """The columns of each function and operation in the variable, unchecked for their domains."""
    for node in walk(variable):
        if isinstance(node, Call | Chain) and node is unwrapped(node) and not is_factor_call(node):
            values = np.atleast_2d(_value(node, frame, learned, False))
            yield np.broadcast_to(values, (len(values), frame.n))


def _value(variable: Node, frame: ModelFrame, learned: Learned, strict: bool = True) -> Floats:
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
            values = _value(node.children[0], frame, learned, strict)
            return -values if sign == "-" else values
        case Chain() if any(isinstance(child, Text) for child in node.children):
            return _text_comparison(node, frame)
        case Chain():
            values = _value(node.children[0], frame, learned, strict)
            for operator, child in zip(node.operators, node.children[1:], strict=True):
                other = _value(child, frame, learned, strict)
                if is_condition(node):
                    values, other = values.real, other.real
                values = np.asarray(
                    OPERATORS[operator](values, other), np.result_type(values, other)
                )
        case Call() if is_factor_call(node):
            detail = f"{quoted(node.text)} gives categories, but numbers are needed."
            raise Problem("bad_formula", detail)
        case Call():
            values = transform_of(node, learned).apply(
                numeric(node.children[0], frame, learned, strict)
            )
        case _:
            raise Problem("bad_formula", f"{quoted(node.text)} is not a number.")
    if strict:
        _check_domain(node, frame, values)
    return values


def _truth(node: Node, column: Categories, frame: ModelFrame) -> Floats:
    """Booleans count as 0 and 1 where a number is needed. Other categories cannot."""
    values = level_places(column.labels, BOOLEANS, True)[column.codes]
    if (values < 0).any():
        row = int(values.argmin())
        cell = quoted(column.labels[column.codes[row]])
        detail = f"Column {quoted(label(node))} must be numeric here, but holds text: {cell}"
        raise Problem("bad_column", f"{detail} on {frame.describe_row(row)}.")
    return values.astype(float)


def _text_comparison(node: Chain, frame: ModelFrame) -> Floats:
    text, other = sorted(node.children, key=lambda child: not isinstance(child, Text))
    assert isinstance(text, Text)
    inner = unwrapped(other)
    column = frame.columns.get(inner.name) if isinstance(inner, Name) else None
    if isinstance(column, Numbers) and (day := iso_days(text.value)) is not None:
        sides = (np.array(day) if side is text else column.values.real for side in node.children)
        return np.asarray(OPERATORS[node.operators[0]](*sides), float)
    if node.operators[0] not in ("==", "!=") or not isinstance(column, Categories):
        detail = f"In {quoted(node.text)}: text compares with a column of categories, by == or !=."
        raise Problem("bad_formula", f'{detail} A column of dates compares with "2024-06-01".')
    equal = level_places(column.labels, [text.value], frame.from_file)[column.codes] == 0
    return np.asarray(equal == (node.operators[0] == "=="), float)


def _check_domain(node: Node, frame: ModelFrame, values: Floats) -> None:
    if not (finite := np.isfinite(values)).all():
        is_inside = np.broadcast_to(np.atleast_2d(finite).all(axis=0), frame.n)
        place = frame.describe_row(int(is_inside.argmin()))
        detail = f"{quoted(node.text)} has no finite value on {place}. Remove the row,"
        fault = OutOfDomain("out_of_domain", f"{detail} or choose another transform.")
        fault.is_inside = is_inside
        raise fault
