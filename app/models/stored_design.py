"""A design as the JSON that a model string keeps, and back. What comes back is untrusted."""

from collections.abc import Mapping
from typing import Annotated, Any

import orjson
from pydantic import BaseModel, ConfigDict, Field

from ..cache import cached
from ..design.design import Design, assemble
from ..design.responses import with_response
from ..design.transforms import Learner, learners
from ..design.variables import PI, check_response, check_variable, is_categorical
from ..formula.expansion import MAX_INTERACTION
from ..formula.syntax import FunctionCall, Name, Node, is_offset, names_in, parse
from ..formula.terms import Terms, expand, responses_of, split_formula
from ..settings import settings
from ..tables.table import Kind
from .codec import expect, validated

_Term = Annotated[tuple[int, ...], Field(min_length=1, max_length=MAX_INTERACTION)]
_Names = Annotated[tuple[str, ...], Field(min_length=1)]
_Constants = dict[str, dict[str, int | float | list[float]]]
"""What each transform learned, by the text of its call."""
_CACHED_BYTES_PER_CHARACTER = 1_000
"""A cached text keeps its whole design alive."""


class _StoredDesign(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    formula: str
    response: str
    variables: tuple[str, ...]
    terms: tuple[_Term, ...]
    intercept: bool
    kinds: dict[str, Kind]
    levels: dict[str, _Names]
    learned: _Constants
    ones: str | None
    """The design's `intercept_column`."""
    random: bool = False
    """Whether the formula has random terms, which are then read from it."""
    absorbed: tuple[_Names, ...] = ()
    instrumented: Annotated[int, Field(ge=0)] = 0
    """How many of the last terms are instrumented."""


class _StoredResponse(BaseModel):
    """A further response of many fits. Format 2 also repeats the formula, which is ignored."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    response: str
    kinds: dict[str, Kind] = {}
    """Left out if all the response's columns are numeric."""
    learned: _Constants = {}


@cached(lambda text: _CACHED_BYTES_PER_CHARACTER * len(text))
def design_json(design: Design) -> bytes:
    terms = design.terms
    fields = {
        "formula": terms.text,
        "response": terms.response.text,
        "variables": [variable.text for variable in terms.variables],
        "terms": terms.terms,
        "intercept": terms.intercept,
        "kinds": design.kinds,
        "levels": design.levels,
        "learned": {text: vars(transform) for text, transform in design.learned.items()},
        "ones": design.intercept_column,
    }
    if terms.random:
        fields["random"] = True
    if terms.absorbed:
        fields["absorbed"] = terms.absorbed
    if terms.n_instrumented:
        fields["instrumented"] = terms.n_instrumented
    return orjson.dumps(fields)


def response_fields(design: Design) -> dict[str, Any]:
    """What tells this design from those of the other responses of many fits."""
    response = design.terms.response
    fields: dict[str, Any] = {"response": response.text}
    kinds = {name: design.kinds[name] for name in design.response_inputs}
    if kinds != _usual_kinds(response):
        fields["kinds"] = kinds
    learned = {call.text: vars(design.learned[call.text]) for call in learners(response)}
    if learned:
        fields["learned"] = learned
    return fields


def restore_design(value: Any) -> Design:
    """The inverse of `design_json`. Raises `ValueError` or `Misplaced` if the parts disagree."""
    stored: _StoredDesign = validated(_StoredDesign, value)
    terms = _restore_terms(stored)
    names = set(terms.column_names)
    expect(names - {PI} <= stored.kinds.keys() <= names, "its columns and their kinds differ")
    expect(any(name in stored.kinds for name in terms.response_names), "it has no response")
    expect(stored.ones not in names, "its column of ones is a predictor too")
    factors = {node.text for node in terms.variables if is_categorical(node, stored.kinds)}
    expect(factors == stored.levels.keys(), "its factors and their levels differ")
    learned = _restore_transforms([terms.response, *terms.variables], stored.learned)
    expect(learned.keys() == stored.learned.keys(), "its transforms differ")
    kinds, levels = tuple(stored.kinds.items()), tuple(stored.levels.items())
    return assemble(terms, kinds, levels, tuple(learned.items()), stored.ones)


def restore_responses(first: Design, values: Any) -> list[Design]:
    """The design of each further response, from a list of `response_fields`."""
    designs = []
    for stored in validated(list[_StoredResponse], values):
        response = parse(stored.response)
        check_response(response)
        kinds = stored.kinds or _usual_kinds(response)
        expect(kinds.keys() >= _usual_kinds(response).keys(), "its columns and their kinds differ")
        expect(kinds.keys() & set(names_in(response)), "it has no response")
        learned = _restore_transforms([response], stored.learned)
        designs.append(with_response(first, response, kinds, learned))
    return designs


def _usual_kinds(response: Node) -> dict[str, Kind]:
    return {name: "numeric" for name in names_in(response) if name != PI}


def _restore_terms(stored: _StoredDesign) -> Terms:
    expect(len(stored.terms) <= settings().max_columns, "it has more terms than the limit")
    expect(all(sorted(set(term)) == list(term) for term in stored.terms), "a term is out of order")
    response = parse(stored.response)
    check_response(response)
    variables = tuple(map(parse, stored.variables))
    for variable in variables:
        expect(
            isinstance(variable, Name | FunctionCall), "a variable is neither a column nor a call"
        )
        check_variable(variable)

    random = split_formula(stored.formula).random if stored.random else ()
    expect(stored.terms or stored.intercept or stored.absorbed or random, "it has no term")
    expect(not stored.absorbed or not (stored.intercept or random), "it absorbs its own terms")
    expect(stored.instrumented <= (0 if random else len(stored.terms)), "it instruments no term")
    used = {index for term in stored.terms for index in term}
    for term in random:
        responses = [node.text for node in responses_of(term.formula.response)]
        expect(response.text in responses, "it has two responses")
        # `index` raises ValueError for a variable that the design lacks.
        used |= {stored.variables.index(node.text) for node in expand(term.formula, ()).variables}
    in_terms = {index for index, variable in enumerate(variables) if not is_offset(variable)}
    expect(used == in_terms, "its terms and variables differ")
    return Terms(
        text=stored.formula,
        response=response,
        variables=variables,
        terms=stored.terms,
        intercept=stored.intercept,
        random=random,
        absorbed=stored.absorbed,
        n_instrumented=stored.instrumented,
    )


def _restore_transforms(nodes: list[Node], constants: Mapping[str, Any]) -> dict[str, Learner]:
    """Each transform in these variables that learns from rows, with what it learned."""
    transforms = {}
    for call, blank in learners(*nodes).items():
        expect(call.text in constants, "its transforms differ")
        transform: Learner = validated(type(blank), constants[call.text])
        is_complete = constants[call.text].keys() == vars(blank).keys()
        expect(is_complete and blank.could_become(transform), "a transform's constants are wrong")
        transforms[call.text] = transform
    return transforms
