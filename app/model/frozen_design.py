"""A blueprint as the JSON in a model string, and back. What comes back is untrusted."""

from typing import Annotated

import orjson
from pydantic import BaseModel, ConfigDict, Field

from app.design.blueprint import Blueprint, assemble
from app.design.evaluation import is_categorical
from app.design.learning import constants_needed
from app.formula.expansion import MAX_INTERACTION
from app.formula.parser import parse
from app.formula.syntax import Call, Name
from app.formula.terms import Terms, check_response
from app.formula.variables import PI, check_variable
from app.settings import settings
from app.tables.table import Kind

_Term = Annotated[tuple[int, ...], Field(min_length=1, max_length=MAX_INTERACTION)]


class Inconsistent(ValueError):
    """The parts of a model string do not agree."""


class _Design(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    formula: str
    response: str
    variables: tuple[str, ...]
    terms: tuple[_Term, ...]
    intercept: bool
    kinds: dict[str, Kind]
    levels: dict[str, Annotated[tuple[str, ...], Field(min_length=1)]]
    learned: dict[str, tuple[float, ...]]
    ones: str | None


def freeze_design(blueprint: Blueprint) -> bytes:
    terms = blueprint.terms
    return orjson.dumps(
        {
            "formula": terms.text,
            "response": terms.response.text,
            "variables": [variable.text for variable in terms.variables],
            "terms": terms.terms,
            "intercept": terms.intercept,
            "kinds": blueprint.kinds,
            "levels": blueprint.levels,
            "learned": blueprint.learned,
            "ones": blueprint.ones,
        }
    )


def thaw_design(text: bytes) -> Blueprint:
    """Raises ValueError or `Misplaced` if the parts do not agree."""
    design = _Design.model_validate_json(text)
    expect(len(design.terms) <= settings().max_columns, "it has more terms than the limit")
    used = {index for term in design.terms for index in term}
    expect(used == set(range(len(design.variables))), "its terms and variables differ")
    expect(all(sorted(set(term)) == list(term) for term in design.terms), "a term is out of order")
    expect(bool(design.terms) or design.intercept, "it has no term")
    response, variables = parse(design.response), tuple(map(parse, design.variables))
    check_response(response)
    for variable in variables:
        expect(isinstance(variable, Name | Call), "a variable is neither a column nor a call")
        check_variable(variable)
    terms = Terms(design.formula, response, variables, design.terms, design.intercept)
    names = set(terms.column_names)
    expect(names - {PI} <= design.kinds.keys() <= names, "its columns and their kinds differ")
    expect(any(name in design.kinds for name in terms.response_names), "it has no response")
    expect(design.ones not in names, "its column of ones is a predictor too")
    factors = {variable.text for variable in variables if is_categorical(variable, design.kinds)}
    expect(factors == design.levels.keys(), "its factors and their levels differ")
    sizes = {call.text: constants_needed(call) for call in terms.learning_calls}
    stated = {name: len(constants) for name, constants in design.learned.items()}
    expect(sizes == stated, "its transforms and their constants differ")
    expect(all(known[0] >= 1 for known in design.learned.values()), "a transform saw no rows")
    kinds, levels, learned = design.kinds.items(), design.levels.items(), design.learned.items()
    return assemble(terms, tuple(kinds), tuple(levels), tuple(learned), design.ones)


def expect(holds: object, fault: str) -> None:
    if not holds:
        raise Inconsistent(fault)
