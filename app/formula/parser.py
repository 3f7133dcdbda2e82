"""Text to a syntax tree, with R's precedence. Nothing is ever evaluated as Python."""

import math
import re
from functools import cache
from typing import Any, cast

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from ..errors import quoted
from ..limits import enforce_limit
from . import syntax
from .syntax import Chain, Misplaced, Node

_GRAMMAR = rf"""
?start: bars | bars TILDE bars -> chain
?bars: both | both (BAR both)+ -> chain
?both: comparison | comparison (AND comparison)+ -> chain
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
     | OPEN bars ")" -> group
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
NAME.2: /{syntax.BARE_NAME}/
DOT: "."
BACKTICKED: /`([^`\\]|\\.)*`/s
STRING: /"([^"\\]|\\.)*"|'([^'\\]|\\.)*'/s
INDEX: /\[[^\]]*\]/
%ignore /\s+/
"""

_TIGHT_OPERATORS = frozenset("/^:")
_BACKTICK_HINT = "Put a name that holds spaces or symbols in backticks, as `body mass`."
_JOINING_HINT = f"Join terms with +, which is %2B in a URL. {_BACKTICK_HINT}"
_HINTS = {
    "!": "For not, turn the comparison round, or write I(done == 0).",
    "%": f'For %in%, write I(g == "a" | g == "b"), and for a within b, b / a. {_BACKTICK_HINT}',
}


def parse(text: str) -> Node:
    """Raises `Misplaced` for text that is not in the grammar."""
    enforce_limit("max_formula_length", len(text), "Characters in a formula or hypothesis")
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
        reason = f"{quoted(error.token)} was not expected. {hint}"
        raise Misplaced(_start(error.token), reason) from None


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=_Builder())


@v_args(inline=True)
class _Builder(Transformer[Token, Node]):
    def name(self, token: Token) -> Node:
        return syntax.column(str(token), _start(token))

    def backticked(self, token: Token) -> Node:
        return syntax.column(_unquoted(token), _start(token))

    def number(self, token: Token) -> Node:
        if math.isinf(float(token)):
            raise Misplaced(_start(token), "this number is too large.")
        return syntax.Number(str(token), _start(token), (), float(token))

    def string(self, token: Token) -> Node:
        return syntax.Text(str(token), _start(token), (), _unquoted(token))

    def dot(self, token: Token) -> Node:
        return syntax.Dot(".", _start(token), ())

    def group(self, opening: Token, inner: Node) -> Node:
        return _shallow(syntax.Group(f"({inner.text})", _start(opening), (inner,)))

    def with_sign(self, sign: Token, inner: Node) -> Node:
        return _shallow(syntax.Signed(f"{sign}{inner.text}", _start(sign), (inner,), str(sign)))

    def indexed(self, inner: Node, index: Token) -> Node:
        return _shallow(syntax.Indexed(f"{inner.text}{index}", _start(index), (inner,)))

    def chain(self, *parts: Any) -> Node:
        nodes = parts[::2]
        operators = tuple("^" if token == "**" else str(token) for token in parts[1::2])
        text = nodes[0].text + "".join(
            (operator if operator in _TIGHT_OPERATORS else f" {operator} ") + node.text
            for operator, node in zip(operators, nodes[1:], strict=True)
        )
        return _shallow(Chain(text, nodes[0].position, nodes, operators))

    def call(self, function: Token, _: Token, *arguments: Node) -> Node:
        keywords, values = zip(*map(_keyword_and_value, arguments), strict=True)
        text = f"{function}({', '.join(node.text for node in arguments)})"
        return _shallow(syntax.Call(text, _start(function), values, str(function), keywords))


def _keyword_and_value(argument: Node) -> tuple[str | None, Node]:
    match argument:
        case Chain(operators=("=",), children=(syntax.Name(name=keyword), value)):
            return keyword, value
    return None, argument


def _shallow(node: Node) -> Node:
    """Checked as the tree grows, so that no later walk of it can overflow the stack."""
    enforce_limit("max_formula_depth", node.depth, "Levels of nesting in a formula or hypothesis")
    return node


def _start(token: Token) -> int:
    return token.start_pos or 0


def _unquoted(token: Token) -> str:
    return re.sub(r"""\\([\\`"'])""", r"\1", token[1:-1])
