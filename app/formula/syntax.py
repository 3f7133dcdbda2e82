"""The syntax tree that formulas, hypotheses and questions share.

Each node carries `text`, its spelling as R would print it, which names it and identifies it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeGuard

from ..errors import Problem, printable

BARE_NAME = r"(?:[^\W\d]|\.(?=[^\W\d]|\.))[\w.]*"

_is_bare = re.compile(BARE_NAME).fullmatch


@dataclass(frozen=True, eq=False)
class Node:
    text: str
    position: int
    children: tuple["Node", ...]

    @cached_property
    def depth(self) -> int:
        """How deeply it nests. A sum or a product adds no level, however long it is."""
        is_flat = isinstance(self, Chain) and self.operators != ("^",)
        return max((child.depth + (not is_flat) for child in self.children), default=0)


@dataclass(frozen=True, eq=False)
class Name(Node):
    name: str


@dataclass(frozen=True, eq=False)
class Number(Node):
    value: float


@dataclass(frozen=True, eq=False)
class Text(Node):
    value: str


@dataclass(frozen=True, eq=False)
class Dot(Node):
    """Every other column."""


@dataclass(frozen=True, eq=False)
class Group(Node):
    """Its child, in parentheses."""


@dataclass(frozen=True, eq=False)
class Signed(Node):
    sign: str


@dataclass(frozen=True, eq=False)
class Chain(Node):
    """Children joined by operators of one precedence. Flat, so that a long sum is not deep."""

    operators: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Call(Node):
    function: str
    keywords: tuple[str | None, ...]


@dataclass(frozen=True, eq=False)
class Indexed(Node):
    """A coefficient's name in a hypothesis, such as `arm[b]`."""


def column(name: str, position: int = 0) -> Name:
    escaped = name.replace("\\", "\\\\").replace("`", "\\`")
    return Name(name if _is_bare(name) else f"`{escaped}`", position, (), name)


def label(node: Node) -> str:
    """How a variable is named in answers: a bare column carries no backticks."""
    return node.name if isinstance(node, Name) else node.text


def ungrouped(node: Node) -> Node:
    while isinstance(node, Group):
        node = node.children[0]
    return node


def is_call(node: Node, *functions: str) -> bool:
    return isinstance(node, Call) and node.function in functions


def is_comparison(node: Node) -> bool:
    return isinstance(node, Chain) and node.operators[0][0] in "<>=!"


def is_condition(node: Node) -> bool:
    """Whether it is true or false: a comparison, or some joined by & or |."""
    return isinstance(node, Chain) and node.operators[0][0] in "<>=!&|"


def is_offset(node: Node) -> bool:
    return is_call(node, "offset")


def is_bar(node: Node) -> TypeGuard[Chain]:
    return isinstance(node, Chain) and node.operators[0][0] == "|"


def unwrapped(node: Node) -> Node:
    """The node inside any parentheses and I(), which change nothing in arithmetic."""
    node = ungrouped(node)
    return unwrapped(node.children[0]) if is_call(node, "I") else node


def names_in(node: Node) -> list[str]:
    """The columns that a node uses. A function's later arguments are options, not columns."""
    if isinstance(node, Name):
        return [node.name]
    has_options = isinstance(node, Call) and node.function != "cbind"
    operands = node.children[:1] if has_options else node.children
    return [name for child in operands for name in names_in(child)]


def walk(node: Node) -> Iterator[Node]:
    """Every node, children before their parent."""
    for child in node.children:
        yield from walk(child)
    yield node


class Misplaced(Exception):
    """A fault at a place in the text. Whoever holds the text turns it into a `Problem`."""

    def __init__(self, position: int, reason: str) -> None:
        super().__init__(position, reason)
        self.position, self.reason = position, reason

    def within(self, source: str, what: str) -> Problem:
        before = source[max(self.position - 25, 0) : self.position]
        excerpt = printable(f"{before}▸{source[self.position : self.position + 25]}")
        detail = f"At character {self.position + 1} of the {what} ({excerpt}): {self.reason}"
        return Problem(f"bad_{what}", detail)
