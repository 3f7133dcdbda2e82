"""Text to a syntax tree, with R's precedence. Nothing is ever evaluated as Python."""

import math
import re
from functools import cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken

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


def parse(text: str) -> Node:
    """Raises `Misplaced` for text that is not in the grammar."""
    enforce_limit("max_formula_length", len(text), "Characters in a formula or hypothesis")
    try:
        tree, _ = _parser().parse(text)  # type: ignore[misc]
    except UnexpectedCharacters as error:
        reason = f"{quoted(error.char)} is not allowed here, or is never closed. {_BACKTICK_HINT}"
        raise Misplaced(error.pos_in_stream or 0, reason) from None
    except UnexpectedToken as error:
        if error.token.type == "$END":
            reason = "it ends too soon. A term or a closing parenthesis is missing."
            raise Misplaced(len(text), reason) from None
        reason = f"{quoted(error.token)} was not expected. {_BACKTICK_HINT}"
        raise Misplaced(_start(error.token), reason) from None
    assert isinstance(tree, Node)  # type: ignore[has-type]
    return tree  # type: ignore[has-type]


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=_Builder())


Built = tuple[Node, int]
"""A node and how deeply it nests, which is checked while the tree is still shallow."""


class _Builder(Transformer[Token, Built]):
    def name(self, parts: list[Token]) -> Built:
        return syntax.column(str(parts[0]), _start(parts[0])), 0

    def backticked(self, parts: list[Token]) -> Built:
        return syntax.column(_unquoted(parts[0]), _start(parts[0])), 0

    def number(self, parts: list[Token]) -> Built:
        (token,) = parts
        if math.isinf(float(token)):
            raise Misplaced(_start(token), "this number is too large.")
        return syntax.Number(str(token), _start(token), (), float(token)), 0

    def string(self, parts: list[Token]) -> Built:
        return syntax.Text(str(parts[0]), _start(parts[0]), (), _unquoted(parts[0])), 0

    def dot(self, parts: list[Token]) -> Built:
        return syntax.Dot(".", _start(parts[0]), ()), 0

    def group(self, parts: list[Any]) -> Built:
        opening, (inner, depth) = parts
        return syntax.Group(f"({inner.text})", _start(opening), (inner,)), _deeper(depth)

    def with_sign(self, parts: list[Any]) -> Built:
        sign, (inner, depth) = parts
        return syntax.Signed(f"{sign}{inner.text}", _start(sign), (inner,), str(sign)), _deeper(
            depth
        )

    def indexed(self, parts: list[Any]) -> Built:
        (inner, depth), index = parts
        return syntax.Indexed(f"{inner.text}{index}", _start(index), (inner,)), _deeper(depth)

    def chain(self, parts: list[Any]) -> Built:
        nodes, depths = zip(*parts[::2], strict=True)
        operators = tuple("^" if token == "**" else str(token) for token in parts[1::2])
        text = nodes[0].text + "".join(
            (operator if operator in _TIGHT_OPERATORS else f" {operator} ") + node.text
            for operator, node in zip(operators, nodes[1:], strict=True)
        )
        depth = _deeper(max(depths)) if operators == ("^",) else max(depths)
        return Chain(text, nodes[0].position, nodes, operators), depth

    def call(self, parts: list[Any]) -> Built:
        function, _, *arguments = parts
        nodes, depths = zip(*arguments, strict=True)
        keywords, values = zip(*map(_keyword_and_value, nodes), strict=True)
        text = f"{function}({', '.join(node.text for node in nodes)})"
        call = syntax.Call(text, _start(function), values, str(function), keywords)
        return call, _deeper(max(depths))


def _keyword_and_value(argument: Node) -> tuple[str | None, Node]:
    match argument:
        case Chain(operators=("=",), children=(syntax.Name(name=keyword), value)):
            return keyword, value
    return None, argument


def _deeper(depth: int) -> int:
    enforce_limit("max_formula_depth", depth + 1, "Levels of nesting in a formula or hypothesis")
    return depth + 1


def _start(token: Token) -> int:
    return token.start_pos or 0


def _unquoted(token: Token) -> str:
    return re.sub(r"""\\([\\`"'])""", r"\1", token[1:-1])
