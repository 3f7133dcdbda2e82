"""Reads and rewrites a formula by its columns, as R's update() does. No rows are needed."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from .expansion import Expansion, members
from .parser import parse
from .syntax import Chain, Name, Node, column, names_in, walk
from .terms import Combination, Formula, expand, split_formula


class Edits(NamedTuple):
    """Each names columns, without backticks."""

    response: str | None = None
    add: Sequence[str] = ()
    drop: Sequence[str] = ()
    wrap: Mapping[str, str] = {}
    """The function to put around a column where it stands alone."""
    absorbed: Sequence[str] | None = None
    random: Sequence[str] | None = None


def respelt(text: str, spellings: Mapping[str, str]) -> str:
    """The formula in standard spacing, with other names for some of its columns."""
    text = parse(text).text  # now each name's text is just what stands at its position
    names = [node for node in walk(parse(text)) if isinstance(node, Name)]
    for node in reversed(names):
        name = column(spellings.get(node.name, node.name)).text
        text = text[: node.position] + name + text[node.position + len(node.text) :]
    return text


def predictor_names(formula: Formula, columns: Sequence[str]) -> tuple[str, ...]:
    """Those that are left once the dot is spelt out and terms are subtracted."""
    return expand(formula, _dot(formula, columns)).predictor_names


def edited(formula: Formula, columns: Sequence[str], edits: Edits) -> Formula:
    """What the edits do not touch stays as it was written."""
    response, unwanted = formula.response.text, set(edits.drop)
    if edits.response is not None:
        unwanted.add(edits.response)
        if formula.response_names != (edits.response,):
            response = column(edits.response).text
    unwanted.update(edits.absorbed or (), edits.random or ())
    grouping = _grouping(formula, edits, unwanted)

    def with_terms(texts: Sequence[str]) -> Formula:
        # A formula with random terms starts with a 1 that its author did not write.
        right = " + ".join(texts).removeprefix("1 + ") or "1"
        return split_formula(f"{response} ~ {right}{grouping}")

    others = _dot(with_terms([formula.predictors.text]), columns)
    texts = [
        text
        for addend in _addends(formula.predictors)
        for text in _rewritten(addend, others, unwanted, edits.wrap)
    ]
    present = {*unwanted, *_used(with_terms(texts).predictors, others)}
    added = [column(name) for name in dict.fromkeys(edits.add) if name not in present]
    return with_terms(texts + [_wrapped(node, edits.wrap) for node in added])


def _grouping(formula: Formula, edits: Edits, unwanted: set[str]) -> str:
    """The random terms and absorbed effects as text, ready to follow the other terms."""
    if edits.absorbed is not None or edits.random is not None:
        random = [f"(1 | {column(name).text})" for name in edits.random or ()]
        absorbed = [column(name).text for name in edits.absorbed or ()]
    else:
        slopes = {term.formula.predictors for term in formula.random}
        kept = {node: " + ".join(_rewritten(node, (), unwanted, {})) or "1" for node in slopes}
        is_untouched = all(text == node.text for node, text in kept.items())
        if is_untouched and edits.response not in formula.group_names:
            return formula.grouped_text
        random = [
            f"({kept[inner.predictors]} {'|' if is_correlated else '||'} {_joined(group)})"
            for inner, group, is_correlated in formula.random
            if kept[inner.predictors] != "0" and edits.response not in group
        ]
        absorbed = [_joined(group) for group in formula.absorbed if edits.response not in group]
    after_bar = f" | {' + '.join(absorbed)}" if absorbed else ""
    return "".join(f" + {term}" for term in random) + after_bar


def _joined(group: Combination) -> str:
    return ":".join(column(name).text for name in group)


def _dot(formula: Formula, columns: Sequence[str]) -> tuple[str, ...]:
    left_out = {*formula.response_names, *formula.group_names}
    return tuple(name for name in columns if name not in left_out) if formula.has_dot else ()


def _addends(node: Node) -> Sequence[Node]:
    """The parts that can be rewritten one by one. What is subtracted bears on all before it."""
    is_sum = isinstance(node, Chain) and set(node.operators) == {"+"}
    return node.children if is_sum else (node,)


def _terms(node: Node, others: tuple[str, ...]) -> tuple[list[list[Node]], bool]:
    """The variables of each term, and whether there is an intercept."""
    expansion = Expansion(others)
    terms = [[expansion.variables[at] for at in members(term)] for term in expansion.terms(node)]
    return terms, expansion.intercept


def _used(node: Node, others: tuple[str, ...]) -> list[str]:
    return [name for term in _terms(node, others)[0] for part in term for name in names_in(part)]


def _rewritten(
    addend: Node, others: tuple[str, ...], unwanted: Collection[str], wrap: Mapping[str, str]
) -> list[str]:
    terms, has_intercept = _terms(addend, others)
    kept = [
        ":".join(_wrapped(variable, wrap) for variable in term)
        for term in terms
        if not any(name in unwanted for variable in term for name in names_in(variable))
    ]
    if kept == [":".join(variable.text for variable in term) for term in terms]:
        return [addend.text]
    return kept if has_intercept else ["0", *kept]


def _wrapped(variable: Node, wrap: Mapping[str, str]) -> str:
    if isinstance(variable, Name) and variable.name in wrap:
        return f"{wrap[variable.name]}({variable.text})"
    return variable.text
