"""The notations of other programs that a formula lacks, each refused with our way to write it."""

from ..errors import printable
from .syntax import (
    FunctionCall,
    Indexed,
    Misplaced,
    Name,
    Node,
    QuotedText,
    is_bar,
    is_call,
    names_in,
    walk,
)

_LONGEST_SHOWN = 60
_LEVEL_KEYWORDS = (None, "ref", "reference")


def refuse_foreign_notation(tree: Node) -> None:
    for node in walk(tree):
        if isinstance(node, FunctionCall) and _chooses_reference(node):
            raise Misplaced(node.position, _with_reference(node))
        if is_bar(node):
            for group in walk(node.children[-1]):
                if isinstance(group, Indexed):
                    raise Misplaced(group.position, _with_slopes(group))


def _chooses_reference(call: FunctionCall) -> bool:
    """Whether it is R's relevel(), fixest's i() or patsy's C(x, Treatment())."""
    is_patsy = call.function == "C" and is_call(call.children[-1], "Treatment")
    return is_patsy or call.function in ("relevel", "i")


def _with_reference(call: FunctionCall) -> str:
    names = names_in(call)
    columns = [node for node in walk(call.children[0]) if isinstance(node, Name)]
    term = f"factor({_shown(columns[0].text) if columns else 'x'})"
    others = zip(call.keywords[1:], call.children[1:], strict=True)
    crossed = [node for keyword, node in others if keyword in (None, "var") and names_in(node)]
    if call.function == "i" and crossed:
        term += f" * {_shown(crossed[0].text)}"
    option = f'"{_shown(names[0]) if names else "x"}": "{_level(call)}"'
    return f"write {term}, and choose its first level beside the formula: reference: {{{option}}}."


def _level(call: FunctionCall) -> str:
    """The reference level that the call names, or else a stand-in."""
    for keyword, argument in zip(call.keywords, call.children, strict=True):
        if isinstance(argument, FunctionCall) and argument.function == "Treatment":
            return _level(argument)
        if keyword in _LEVEL_KEYWORDS and isinstance(argument, QuotedText):
            return _shown(argument.value)
        if keyword in _LEVEL_KEYWORDS and not names_in(argument):
            return _shown(argument.text)
    return "level"


def _with_slopes(group: Indexed) -> str:
    factor = _shown(group.children[0].text)
    slope = _shown(group.text.removeprefix(group.children[0].text)[1:-1])
    return (
        f"only intercepts are absorbed. For each level's slope, write y ~ x +"
        f" factor({factor}):{slope} | {factor}, or as a random term, ({slope} | {factor})."
    )


def _shown(text: str) -> str:
    return printable(text[:_LONGEST_SHOWN])
