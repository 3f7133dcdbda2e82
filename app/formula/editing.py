"""Reads and rewrites a formula by its columns, as R's update() does. No rows are needed."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from ..limits import enforce_limit
from ..settings import settings
from .expansion import expand_sum, spell_terms
from .syntax import Chain, Name, Node, column, is_call, label, names_in, parse, walk
from .terms import Combination, Formula, Terms, expand, split_formula


class Edits(NamedTuple):
    """The changes to make in a formula. Each names columns, without backticks."""

    response: str | None = None
    add: Sequence[str] = ()
    drop: Sequence[str] = ()
    wrap: Mapping[str, str | None] = {}
    """The function to put around a column wherever it is a variable by itself.

    None takes factor() off it.
    """
    absorbed: Sequence[str] | None = None
    random: Sequence[str] | None = None
    """If this or `absorbed` is given, together they replace all the formula's groupings."""


def respelt(text: str, spellings: Mapping[str, str]) -> str:
    """The formula in standard spacing, with new spellings for some of its columns."""
    text = parse(text).text  # in standard spacing, each name's text is what stands at its position

    def pieces() -> Iterator[str]:
        start = 0
        for node in walk(parse(text)):
            if isinstance(node, Name):
                yield text[start : node.position]
                yield column(spellings.get(node.name, node.name)).text
                start = node.position + len(node.text)
        yield text[start:]

    return _joined("", pieces())


def predictor_names(formula: Formula, columns: Sequence[str]) -> tuple[str, ...]:
    """The columns that the terms use, once the dot is spelt out and terms are subtracted."""
    return expand(formula, _dot_columns(formula, columns)).predictor_names


def factor_names(formula: Formula) -> list[str]:
    """The columns that have factor() around them."""
    names = map(_column_in_factor, walk(parse(formula.text)))
    return list(dict.fromkeys(filter(None, names)))


def instrumented_names(formula: Formula) -> dict[str, list[str]]:
    """The columns of the `instrumented` terms and of the `instruments`, if there are any."""
    if formula.instrumented is None:
        return {}
    terms, instruments = (list(dict.fromkeys(names_in(side))) for side in formula.instrumented)
    return {"instrumented": terms, "instruments": instruments}


def edited(formula: Formula, columns: Sequence[str], edits: Edits) -> Formula:
    """The formula after the edits. What they do not touch stays as it was written."""
    response = formula.response.text
    unwanted = {*edits.drop, *(edits.absorbed or ()), *(edits.random or ())}
    if edits.response is not None:
        unwanted.add(edits.response)
        if formula.response_names != (edits.response,):
            response = column(edits.response).text
    groupings = _groupings_text(formula, edits, unwanted)
    groupings += _instrumented_text(formula, unwanted, edits.wrap)

    def with_terms(addends: Iterable[str]) -> Formula:
        # A formula with random terms starts with a 1 that its author did not write.
        right_side = _joined(" + ", addends).removeprefix("1 + ") or "1"
        return split_formula(f"{response} ~ {right_side}{groupings}")

    dot_columns = _dot_columns(with_terms([formula.predictors.text]), columns)
    addends = _addends(formula.predictors)
    rewritten = (_rewritten(addend, dot_columns, unwanted, edits.wrap) for addend in addends)
    kept = _joined(" + ", filter(None, rewritten))
    not_to_add = {*unwanted, *instrumented_names(formula).get("instrumented", ())}
    for variable in expand_sum(with_terms([kept]).predictors, dot_columns).variables:
        not_to_add.update(names_in(variable))
    new_names = [name for name in dict.fromkeys(edits.add) if name not in not_to_add]
    added = (_wrapped(column(name), edits.wrap) for name in new_names)
    return with_terms(chain([kept] if kept else [], added))


def with_random_slope(terms: Terms, group: Combination, name: str) -> tuple[str, str]:
    """The group's first random term as text, and that term with a slope for a main effect too."""
    term = next(term for term in terms.random if term.group == group)
    added = next(variable.text for variable in terms.variables if label(variable) == name)
    varying, bar = term.formula.predictors.text, "|" if term.is_correlated else "||"
    more_varying = f"{varying} + {added}".removeprefix("1 + ")
    end = f" {bar} {_group_text(group)})"
    return f"({varying}{end}", f"({more_varying}{end}"


def with_absorbed_group(terms: Terms, group: Combination) -> str:
    """The formula with this group's absorbed effects in place of all its random terms."""
    fixed = split_formula(terms.text).predictors.text.removeprefix("1 + ")
    return f"{terms.response.text} ~ {fixed} | {_group_text(group)}"


def _groupings_text(formula: Formula, edits: Edits, unwanted: set[str]) -> str:
    """The edited random terms and absorbed effects as text, ready to follow the other terms."""
    if edits.absorbed is not None or edits.random is not None:
        return _as_groupings(
            random=(f"1 | {column(name).text}" for name in edits.random or ()),
            absorbed=(column(name).text for name in edits.absorbed or ()),
        )
    slopes = {term.formula.predictors for term in formula.random}
    new_slopes = {node: _rewritten(node, (), unwanted, {}) or "1" for node in slopes}
    is_untouched = all(text == node.text for node, text in new_slopes.items())
    if is_untouched and edits.response not in formula.group_names:
        return formula.groupings_text

    def random_terms() -> Iterator[str]:
        for term in formula.random:
            varying, bar = new_slopes[term.formula.predictors], "|" if term.is_correlated else "||"
            if varying != "0" and edits.response not in term.group:
                yield f"{varying} {bar} {_group_text(term.group)}"

    absorbed = (_group_text(group) for group in formula.absorbed if edits.response not in group)
    return _as_groupings(random_terms(), absorbed)


def _instrumented_text(formula: Formula, unwanted: set[str], wrap: Mapping[str, str | None]) -> str:
    """The edited last part of the formula, which goes with its last instrumented term."""
    if formula.instrumented is None:
        return ""
    terms, instruments = (_rewritten(side, (), unwanted, wrap) for side in formula.instrumented)
    return f" | {terms} ~ {instruments or 1}" if terms else ""


def _as_groupings(random: Iterable[str], absorbed: Iterable[str]) -> str:
    random_text = _joined("", (f" + ({term})" for term in random))
    absorbed_text = _joined(" + ", absorbed)
    return f"{random_text} | {absorbed_text}" if absorbed_text else random_text


def _group_text(group: Combination) -> str:
    return ":".join(column(name).text for name in group)


def _dot_columns(formula: Formula, columns: Sequence[str]) -> tuple[str, ...]:
    if not formula.has_dot:
        return ()
    left_out = set(formula.claimed_names)
    return tuple(name for name in columns if name not in left_out)


def _addends(node: Node) -> Sequence[Node]:
    """The pieces of a sum, to rewrite one by one. A subtraction ties the whole sum together."""
    is_sum = isinstance(node, Chain) and set(node.operators) == {"+"}
    return node.children if is_sum else (node,)


def _rewritten(
    addend: Node,
    dot_columns: Sequence[str],
    unwanted: Collection[str],
    wrap: Mapping[str, str | None],
) -> str:
    """The addend without the terms that use an unwanted column. It is empty if none is left."""
    expansion = expand_sum(addend, dot_columns)
    texts = [_wrapped(variable, wrap) for variable in expansion.variables]
    dropped = set()
    for index, variable in enumerate(expansion.variables):
        if any(name in unwanted for name in names_in(variable)):
            dropped.add(index)
    if not dropped and texts == [variable.text for variable in expansion.variables]:
        return addend.text
    terms = spell_terms(texts, [term for term in expansion.terms if dropped.isdisjoint(term)])
    return _joined(" + ", terms if expansion.intercept else ["0", *terms])


def _wrapped(variable: Node, wrap: Mapping[str, str | None]) -> str:
    if isinstance(variable, Name) and wrap.get(variable.name):
        return f"{wrap[variable.name]}({variable.text})"
    name = _column_in_factor(variable)
    if name is not None and name in wrap and wrap[name] is None:
        return column(name).text
    return variable.text


def _column_in_factor(variable: Node) -> str | None:
    if is_call(variable, "factor", "C") and isinstance(variable.children[0], Name):
        return variable.children[0].name
    return None


def _joined(separator: str, pieces: Iterable[str]) -> str:
    """The pieces as one text, which is refused as soon as it is too long for a formula."""
    taken, length = [], 0
    for piece in pieces:
        taken.append(piece)
        length += len(piece)
        if length > settings().max_formula_length:
            enforce_limit("max_formula_length", length, "Characters in the new formula, at least")
    return separator.join(taken)
