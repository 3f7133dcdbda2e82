"""The syntax tree that formulas, weights, hypotheses and questions share, and its parser.

Operators have R's precedence. Nothing is ever evaluated as Python.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeGuard, cast

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from ..errors import Problem, printable, quoted
from ..limits import count_formula_work, enforce_limit

HOW_TO_INSTRUMENT = "To instrument x by z, write y ~ w | x ~ z, or y ~ w | firm | x ~ z."
HOW_TO_CHOOSE_REFERENCE = (
    "Write the factor alone, as factor(year), or crossed, as factor(year) * treated. Choose its"
    ' first level beside the formula, as `reference: {"year": 3}`.'
)

_BARE_NAME = r"(?:[^\W\d]|\.(?=[^\W\d]|\.))[\w.]*"
"""A name that needs no backticks."""

_COMPARISONS = frozenset({"<", "<=", ">", ">=", "==", "!=", "="})
_CONDITIONS = _COMPARISONS | {"&", "&&", "|", "||"}
_EXCERPT_LENGTH = 25  # characters on each side of a fault

# The rules run from the loosest operator to the tightest. Each name after an arrow is a method of
# `_TreeBuilder`.
_GRAMMAR = rf"""
?start: bars | bars TILDE bars (TILDE bars)? -> chain
?bars: conjunction | conjunction (BAR conjunction)+ -> chain
?conjunction: comparison | comparison (AND comparison)+ -> chain
?comparison: sum | sum (COMPARE sum)+ -> chain
?sum: product | product (SIGN product)+ -> chain
?product: interaction | interaction (TIMES interaction)+ -> chain
?interaction: signed | signed (COLON signed)+ -> chain
?signed: power | SIGN signed -> with_sign
?power: atom | atom POWER signed -> chain
?atom: NAME -> name
     | BACKTICKED -> backticked
     | NUMBER -> number
     | STRING -> string
     | DOT -> dot
     | OPEN bars ")" -> parenthesised
     | NAME OPEN bars ("," bars)* ")" -> call
     | atom INDEX -> indexed

TILDE: "~"
BAR: /\|\|?/
AND: /&&?/
COMPARE: /[<>=!]=|[<>=]/
SIGN: /[+-]/
POWER.2: /\^|\*\*/
TIMES: /[*\/]/
COLON: ":"
OPEN: "("
NUMBER.2: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
NAME.2: /{_BARE_NAME}/
DOT: "."
BACKTICKED: /`([^`\\]|\\.)*`/s
STRING: /"([^"\\]|\\.)*"|'([^'\\]|\\.)*'/s
INDEX: /\[[^\]]*\]/
%ignore /\s+/
"""

_RESPONSE_LIST = re.compile(r"\s*cbind\s*\([^~]*~")
_RESPONSE_LIST_DISCOUNT = 100
"""So many characters of a `cbind()` count as one. By default, 100,000 genes' ids then fit."""
_WORK_PER_CHARACTER = 2_000
_UNSPACED_OPERATORS = frozenset("/^:")  # R prints these with no space on either side
_BACKTICK_HINT = "Put a name that holds spaces or symbols in backticks, as `body mass`."
_JOINING_HINT = f"Join terms with +. {_BACKTICK_HINT}"
_HINTS = {
    "!": "For not, turn the comparison round, or write I(done == 0).",
    "%": f'For %in%, write I(g == "a" | g == "b"), and for a within b, b / a. {_BACKTICK_HINT}',
}

_is_bare = re.compile(_BARE_NAME).fullmatch


@dataclass(frozen=True, eq=False)
class Node:
    text: str
    """The spelling that R would print. Nodes with the same text mean the same thing."""
    position: int
    """The index in the source text at which the node starts."""
    children: tuple["Node", ...] = ()

    @cached_property
    def depth(self) -> int:
        """How deeply the node nests. A sum or a product adds no level, however long it is."""
        if not self.children:
            return 0
        deepest = max(child.depth for child in self.children)
        is_flat = isinstance(self, Chain) and self.operators != ("^",)
        return deepest if is_flat else deepest + 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Name(Node):
    name: str
    """The name without any backticks."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Number(Node):
    value: float


@dataclass(frozen=True, eq=False, kw_only=True)
class QuotedText(Node):
    value: str


class Dot(Node):
    """The `.` that stands for every column without another use."""


class Parenthesised(Node):
    """One child in parentheses."""


class Indexed(Node):
    """A coefficient's name in a hypothesis, such as `arm[b]`. The one child is `arm`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Signed(Node):
    """One child after a unary + or -."""

    sign: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Chain(Node):
    """Children joined by operators of one precedence. It is flat, so a long sum is not deep."""

    operators: tuple[str, ...]

    def operations(self) -> Iterator[tuple[str, Node]]:
        """Each child after the first, with the operator that comes before it."""
        return zip(self.operators, self.children[1:], strict=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class FunctionCall(Node):
    """A function applied to its children."""

    function: str
    keywords: tuple[str | None, ...]
    """The keyword of each child, or None where it was given by position."""


def column(name: str, position: int = 0) -> Name:
    """The node for a column, whose text has backticks if the name needs them."""
    if _is_bare(name):
        return Name(name, position, name=name)
    escaped = name.replace("\\", "\\\\").replace("`", "\\`")
    return Name(f"`{escaped}`", position, name=name)


def label(node: Node) -> str:
    """How a variable is named in answers, where a bare column carries no backticks."""
    return node.name if isinstance(node, Name) else node.text


def unspaced(text: str) -> str:
    return "".join(text.split())


def without_parentheses(node: Node) -> Node:
    while isinstance(node, Parenthesised):
        node = node.children[0]
    return node


def unwrapped(node: Node) -> Node:
    """The node inside any parentheses and I(), which change nothing in arithmetic."""
    while isinstance(node, Parenthesised) or is_call(node, "I"):
        node = node.children[0]
    return node


def is_call(node: Node, *functions: str) -> bool:
    return isinstance(node, FunctionCall) and node.function in functions


def is_offset(node: Node) -> bool:
    return is_call(node, "offset")


def is_comparison(node: Node) -> bool:
    return isinstance(node, Chain) and node.operators[0] in _COMPARISONS


def is_condition(node: Node) -> bool:
    """Whether the node is true or false: a comparison, or several joined by & or |."""
    return isinstance(node, Chain) and node.operators[0] in _CONDITIONS


def is_bar(node: Node) -> TypeGuard[Chain]:
    """Whether the node has the form `x | g` or `x || g`."""
    return isinstance(node, Chain) and node.operators[0] in ("|", "||")


def names_in(node: Node) -> list[str]:
    """The columns that a node uses. A function's later arguments are options, not columns."""
    if isinstance(node, Name):
        return [node.name]
    has_options = isinstance(node, FunctionCall) and node.function != "cbind"
    operands = node.children[:1] if has_options else node.children
    return [name for operand in operands for name in names_in(operand)]


def walk(node: Node) -> Iterator[Node]:
    """Every node of the tree, with children before their parent."""
    for child in node.children:
        yield from walk(child)
    yield node


class Misplaced(Exception):
    """A fault at a position in the source text. Whoever holds that text makes it a `Problem`."""

    def __init__(self, position: int, reason: str) -> None:
        super().__init__(position, reason)
        self.position, self.reason = position, reason

    def within(self, source: str, what: str) -> Problem:
        """The refusal that points into `source`. `what` says what that is, such as "formula"."""
        before = source[max(self.position - _EXCERPT_LENGTH, 0) : self.position]
        after = source[self.position : self.position + _EXCERPT_LENGTH]
        excerpt = printable(f"{before}▸{after}")
        detail = f"At character {self.position + 1} of the {what} ({excerpt}): {self.reason}"
        return Problem(f"bad_{what}", detail)


def parse(text: str) -> Node:
    """The syntax tree of a formula or expression. Raises `Misplaced` for any other text."""
    _check_length(text)
    count_formula_work(_WORK_PER_CHARACTER * len(text))
    try:
        return cast(Node, _parser().parse(text))
    except UnexpectedCharacters as error:
        fault = "is never closed." if error.char in "`'\"[" else "is not allowed here."
        reason = f"{quoted(error.char)} {fault} {_HINTS.get(error.char, _BACKTICK_HINT)}"
        raise Misplaced(error.pos_in_stream or 0, reason) from None
    except UnexpectedToken as error:
        if error.token.type == "$END":
            reason = "it ends too soon. A term or a closing parenthesis is missing."
            raise Misplaced(len(text), reason) from None
        hint = "A term is missing before it." if "NAME" in error.expected else _JOINING_HINT
        if error.token.type in ("TILDE", "INDEX"):
            hint = HOW_TO_INSTRUMENT
        if text[: _start(error.token)].endswith("Treatment("):  # patsy's, with no argument
            hint = HOW_TO_CHOOSE_REFERENCE
        reason = f"{quoted(error.token)} was not expected. {hint}"
        raise Misplaced(_start(error.token), reason) from None


def _check_length(text: str) -> None:
    """A list of responses counts for little, since it is not multiplied out as terms are."""
    length, what = len(text), "Characters in a formula or hypothesis"
    response_list = _RESPONSE_LIST.match(text)
    if response_list:
        listed = response_list.end()
        length = length - listed + listed // _RESPONSE_LIST_DISCOUNT
        what = f"Characters in a formula, counting one in {_RESPONSE_LIST_DISCOUNT} of cbind()"
    enforce_limit("max_formula_length", length, what)


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=_TreeBuilder())


@v_args(inline=True)
class _TreeBuilder(Transformer[Token, Node]):
    """Makes a node of each rule that the parser matches."""

    def name(self, token: Token) -> Node:
        return column(str(token), _start(token))

    def backticked(self, token: Token) -> Node:
        return column(_unquoted(token), _start(token))

    def number(self, token: Token) -> Node:
        if math.isinf(float(token)):
            raise Misplaced(_start(token), "this number is too large.")
        return Number(str(token), _start(token), value=float(token))

    def string(self, token: Token) -> Node:
        return QuotedText(str(token), _start(token), value=_unquoted(token))

    def dot(self, token: Token) -> Node:
        return Dot(".", _start(token))

    def parenthesised(self, opening: Token, inner: Node) -> Node:
        return _depth_checked(Parenthesised(f"({inner.text})", _start(opening), (inner,)))

    def with_sign(self, sign: Token, operand: Node) -> Node:
        text = f"{sign}{operand.text}"
        return _depth_checked(Signed(text, _start(sign), (operand,), sign=str(sign)))

    def indexed(self, variable: Node, index: Token) -> Node:
        return _depth_checked(Indexed(f"{variable.text}{index}", _start(index), (variable,)))

    def chain(self, *operands_and_operators: Any) -> Node:
        operands, tokens = operands_and_operators[::2], operands_and_operators[1::2]
        operators = tuple("^" if token == "**" else str(token) for token in tokens)
        pieces = [operands[0].text]
        for operator, operand in zip(operators, operands[1:], strict=True):
            pieces.append(operator if operator in _UNSPACED_OPERATORS else f" {operator} ")
            pieces.append(operand.text)
        text = "".join(pieces)
        return _depth_checked(Chain(text, operands[0].position, operands, operators=operators))

    def call(self, function: Token, _opening: Token, *arguments: Node) -> Node:
        keywords, values = zip(*map(_keyword_and_value, arguments), strict=True)
        text = f"{function}({', '.join(argument.text for argument in arguments)})"
        call = FunctionCall(
            text, _start(function), values, function=str(function), keywords=keywords
        )
        return _depth_checked(call)


def _keyword_and_value(argument: Node) -> tuple[str | None, Node]:
    """Splits an argument such as `raw = TRUE`. A positional argument has no keyword."""
    match argument:
        case Chain(operators=("=",), children=(Name(name=keyword), value)):
            return keyword, value
    return None, argument


def _depth_checked(node: Node) -> Node:
    """The depth is checked as the tree grows, so that no later walk can overflow the stack."""
    enforce_limit("max_formula_depth", node.depth, "Levels of nesting in a formula or hypothesis")
    return node


def _start(token: Token) -> int:
    return token.start_pos or 0


def _unquoted(token: Token) -> str:
    return re.sub(r"""\\([\\`"'])""", r"\1", token[1:-1])
