"""A formula's variables: what may stand inside one, and its values on some rows.

Values are complex while a slope is being found by the complex step, which `transforms.py` explains.
"""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ..arrays import Floats, Mask
from ..cache import cached
from ..errors import Problem, quoted
from ..formula.syntax import (
    Chain,
    Dot,
    FunctionCall,
    Indexed,
    Misplaced,
    Name,
    Node,
    Number,
    QuotedText,
    Signed,
    is_comparison,
    is_condition,
    is_offset,
    names_in,
    unwrapped,
    walk,
)
from ..formula.terms import Formula, is_cbind, responses_of, split_formula
from ..limits import count_formula_work
from ..tables.days import iso_days
from ..tables.labels import BOOLEANS, as_categories, level_indices
from ..tables.table import Categories, Kind, Numbers
from .frame import ModelFrame
from .transforms import AsFactor, DatePart, Learned, transform_of

PI = "pi"
"""The name of the constant, unless the data has a column of that name."""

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

# Rough costs in nanoseconds, which count towards the limit `max_formula_work`. An array's is the
# overhead of one call of numpy.
_WORK_PER_ARRAY = 5_000
_WORK_PER_ARITHMETIC_VALUE = 2
_WORK_PER_FUNCTION_VALUE = 15
_WORK_PER_SORTED_VALUE = 50
_WORK_PER_LABEL = 200


class OutOfDomain(Problem):
    """The refusal of rows on which a transform has no finite value."""

    is_inside: Mask
    """`(n,)`: whether each row of the frame lies inside the transform's domain."""


@cached(weigh=lambda formula: formula.size)
def read_formula(text: str) -> Formula:
    """The parsed formula, once its functions and their options are seen to be right."""
    try:
        formula = split_formula(text)
        _check_responses(formula.response)
        for variable in formula.variables:
            check_variable(variable)
    except Misplaced as fault:
        raise fault.within(text, "formula") from None
    return formula


def _check_responses(left_side: Node) -> None:
    if is_cbind(left_side) and isinstance(left_side, FunctionCall) and any(left_side.keywords):
        raise Misplaced(left_side.position, "cbind() takes responses without names.")
    seen = set()
    for response in responses_of(left_side):
        check_response(response)
        if response.text in seen:
            raise Misplaced(response.position, "this response comes twice.")
        seen.add(response.text)


def check_response(response: Node) -> None:
    """Raises `Misplaced` unless the response is one column that can be computed from columns."""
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
            case FunctionCall():
                transform_of(node)  # this checks the function's name and options
            case Dot():
                raise Misplaced(node.position, "the dot cannot stand inside a function.")
            case Indexed():
                raise Misplaced(node.position, "put a name that holds brackets in backticks.")
            case Chain() if not set(node.operators) <= OPERATORS.keys():
                reason = f"the operators of arithmetic are {' '.join(OPERATORS)}."
                raise Misplaced(node.position, reason)
            case Chain() if is_comparison(node) and len(node.operators) > 1:
                reason = "comparisons do not chain. Join them: I(x > 1 & x < 2)."
                raise Misplaced(node.position, reason)
        for child in node.children:
            if isinstance(child, FunctionCall) and transform_of(child).width > 1:
                reason = f"{child.function}() gives several columns, so it must stand outermost."
                raise Misplaced(child.position, reason)
            if is_offset(child):
                raise Misplaced(child.position, "offset() is a term, so it must stand outermost.")
            if isinstance(child, QuotedText) and not is_comparison(node):
                raise Misplaced(child.position, "put a column's name in backticks, not quotes.")


def check_dates(variable: Node, kinds: Mapping[str, Kind]) -> None:
    """Refuses numbers where dates are needed. Dates are days since 1970, so 2024 is in 1975."""
    for node in walk(variable):
        is_date_part = isinstance(transform_of(node), DatePart)
        if not (is_date_part or _compares_with_text(node)):
            continue
        kinds_used = {kinds.get(name) for name in names_in(node)}
        if "date" not in kinds_used and (is_date_part or "numeric" in kinds_used):
            needed = "dates" if is_date_part else "dates, or of categories"
            raise Problem("bad_formula", f"{quoted(node.text)} needs a column of {needed}.")


def is_factor_call(variable: Node) -> bool:
    return isinstance(transform_of(unwrapped(variable)), AsFactor)


def source_column(variable: Node) -> str | None:
    """The name x, if the variable is x or factor(x), whose levels are that column's labels."""
    node = unwrapped(variable)
    if is_factor_call(node):
        return source_column(node.children[0])
    return node.name if isinstance(node, Name) else None


def compared_with_text(variable: Node) -> list[str]:
    """The columns that the variable tests for equality with text, as in arm == "b"."""
    names = []
    for node in walk(variable):
        is_equality = isinstance(node, Chain) and node.operators[0] in ("==", "!=")
        if is_equality and _compares_with_text(node):
            names += names_in(node)
    return names


def _compares_with_text(node: Node) -> bool:
    return QuotedText in map(type, node.children)


def is_categorical(variable: Node, kinds: Mapping[str, Kind]) -> bool:
    node = unwrapped(variable)
    if isinstance(node, Name):
        return kinds.get(node.name) == "category"
    # The transform is that of the outermost call, because I(month(day)) is a number.
    return transform_of(variable).is_categorical or is_factor_call(node) or is_condition(node)


def categories(variable: Node, frame: ModelFrame, learned: Learned) -> Categories:
    """The values of a categorical variable."""
    node = unwrapped(variable)
    if is_factor_call(node):
        return categories(node.children[0], frame, learned)
    if isinstance(node, Name) and node.name in frame.columns:
        return as_categories(frame.columns[node.name])
    values = numeric(node, frame, learned)
    if is_condition(node):
        return Categories(values.astype(np.intp), BOOLEANS, complete=True)
    count_formula_work(_WORK_PER_SORTED_VALUE * frame.n)
    return as_categories(Numbers(values, complete=True))


def numeric(variable: Node, frame: ModelFrame, learned: Learned, strict: bool = True) -> Floats:
    """The `(n,)` values of a numeric variable, or `(width, n)` if it makes several columns.

    A row outside a function's domain raises `OutOfDomain` if `strict`. Otherwise that function
    gives NaN or an infinity there.
    """
    values = _evaluate(variable, frame, learned, strict=strict)
    return values if values.ndim else np.full(frame.n, values)


def has_value(variable: Node, frame: ModelFrame, learned: Learned) -> Mask:
    """Whether each row lies in the domain of every function in the variable."""
    is_inside = np.ones(frame.n, bool)
    for values in inner_values(variable, frame, learned):
        is_inside &= np.isfinite(values).all(axis=0)
    return is_inside


def inner_values(variable: Node, frame: ModelFrame, learned: Learned) -> Iterator[Floats]:
    """The `(width, n)` values of each function and operation in the variable, finite or not."""
    for node in walk(variable):
        is_operation = isinstance(node, FunctionCall | Chain) and node is unwrapped(node)
        if is_operation and not is_factor_call(node):
            yield np.atleast_2d(numeric(node, frame, learned, strict=False))


def work_per_row(node: Node) -> int:
    """The operations that a node takes for each row, apart from those of its children."""
    match node:
        case FunctionCall():
            return _WORK_PER_FUNCTION_VALUE * transform_of(node).width
        case Chain(operators=("^",)):
            return _WORK_PER_FUNCTION_VALUE
    return _WORK_PER_ARITHMETIC_VALUE * len(node.children)


def count_evaluation(node: Node, n_rows: int, times: int = 1) -> None:
    """Counts the work of a node on `n_rows` rows. Call it first, since it may refuse that work."""
    count_formula_work(times * (_WORK_PER_ARRAY * len(node.children) + n_rows * work_per_row(node)))


def _evaluate(variable: Node, frame: ModelFrame, learned: Learned, *, strict: bool) -> Floats:
    """As `numeric`, but a constant stays a single number, which numpy's powers are quicker with."""
    node = unwrapped(variable)
    if isinstance(node, Name):
        return _column_values(node.name, frame)
    if isinstance(node, Number):
        return np.array(node.value)
    count_evaluation(node, frame.n)
    match node:
        case Signed():
            values = _evaluate(node.children[0], frame, learned, strict=strict)
            return -values if node.sign == "-" else values
        case Chain() if _compares_with_text(node):
            return _text_comparison(node, frame)
        case Chain():
            values = _evaluate(node.children[0], frame, learned, strict=strict)
            for operator, operand in node.operations():
                right = _evaluate(operand, frame, learned, strict=strict)
                if is_condition(node):  # Its slope is 0, so any complex step is dropped.
                    values, right = values.real, right.real
                dtype = np.result_type(values, right)  # so true and false become 1 and 0
                values = np.asarray(OPERATORS[operator](values, right), dtype)
        case FunctionCall() if is_factor_call(node):
            detail = f"{quoted(node.text)} gives categories, but numbers are needed."
            raise Problem("bad_formula", detail)
        case FunctionCall():
            argument = numeric(node.children[0], frame, learned, strict=strict)
            values = transform_of(node, learned).for_rows(frame).apply(argument)
        case _:
            raise Problem("bad_formula", f"{quoted(node.text)} is not a number.")
    if strict:
        _check_domain(node, frame, values)
    return values


def _column_values(name: str, frame: ModelFrame) -> Floats:
    """A column where numbers are needed. Booleans count as 0 and 1, and other text is refused."""
    column = frame.columns.get(name)
    if column is None:
        return np.array(math.pi)  # the only name that need not be a column
    if isinstance(column, Numbers):
        return column.values
    # As in a file, true and false match whatever their case.
    values = level_indices(column.labels, BOOLEANS, from_file=True)[column.codes]
    if (values < 0).any():
        row = int(values.argmin())
        cell = quoted(column.labels[column.codes[row]])
        detail = f"Column {quoted(name)} must be numeric here, but holds text: {cell}"
        raise Problem("bad_column", f"{detail} on {frame.describe_row(row)}.")
    return values.astype(float)


def _text_comparison(node: Chain, frame: ModelFrame) -> Floats:
    """The values, as 0 or 1, of a condition such as arm == "b" or day >= "2024-06-01"."""
    operator, (left, right) = node.operators[0], node.children
    text, operand = (left, right) if isinstance(left, QuotedText) else (right, left)
    assert isinstance(text, QuotedText)
    operand = unwrapped(operand)
    column = frame.columns.get(operand.name) if isinstance(operand, Name) else None
    day = iso_days(text.value)
    if isinstance(column, Numbers) and day is not None:
        days, date = column.values.real, np.array(day)
        sides = (date, days) if text is left else (days, date)
        return np.asarray(OPERATORS[operator](*sides), float)
    if operator not in ("==", "!=") or not isinstance(column, Categories):
        detail = f"In {quoted(node.text)}: text compares with a column of categories, by == or !=."
        raise Problem("bad_formula", f'{detail} A column of dates compares with "2024-06-01".')
    count_formula_work(_WORK_PER_LABEL * len(column.labels))
    is_equal = level_indices(column.labels, [text.value], frame.from_file)[column.codes] == 0
    return np.asarray(is_equal if operator == "==" else ~is_equal, float)


def _check_domain(node: Node, frame: ModelFrame, values: Floats) -> None:
    is_finite = np.isfinite(values)
    if is_finite.all():
        return
    is_inside = np.broadcast_to(np.atleast_2d(is_finite).all(axis=0), frame.n)
    row = frame.describe_row(int(is_inside.argmin()))
    detail = f"{quoted(node.text)} has no finite value on {row}. Remove the row,"
    fault = OutOfDomain("out_of_domain", f"{detail} or choose another transform.")
    fault.is_inside = is_inside
    raise fault
