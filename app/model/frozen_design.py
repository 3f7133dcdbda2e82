"""A design as the JSON in a model string, and back. What comes back is untrusted."""

from typing import Annotated

import orjson
from pydantic import BaseModel, ConfigDict, Field

from ..design.design import Design, assemble
from ..design.evaluation import is_categorical
from ..design.learning import constants_needed
from ..formula.expansion import MAX_INTERACTION
from ..formula.parser import parse
from ..formula.syntax import Call, Name
from ..formula.terms import Terms, check_response
from ..formula.variables import PI, check_variable
from ..settings import settings
from ..tables.table import Kind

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


def freeze_design(design: Design) -> bytes:
    terms = design.terms
    return orjson.dumps(
        {
            "formula": terms.text,
            "response": terms.response.text,
            "variables": [variable.text for variable in terms.variables],
            "terms": terms.terms,
            "intercept": terms.intercept,
            "kinds": design.kinds,
            "levels": design.levels,
            "learned": design.learned,
            "ones": design.ones,
        }
    )


def thaw_design(text: bytes) -> Design:
    """Raises ValueError or `Misplaced` if the parts do not agree."""
    stored = _Design.model_validate_json(text)
    expect(len(stored.terms) <= settings().max_columns, "it has more terms than the limit")
    used = {index for term in stored.terms for index in term}
    expect(used == set(range(len(stored.variables))), "its terms and variables differ")
    expect(all(sorted(set(term)) == list(term) for term in stored.terms), "a term is out of order")
    expect(bool(stored.terms) or stored.intercept, "it has no term")
    response, variables = parse(stored.response), tuple(map(parse, stored.variables))
    check_response(response)
    for variable in variables:
        expect(isinstance(variable, Name | Call), "a variable is neither a column nor a call")
        check_variable(variable)
    terms = Terms(stored.formula, response, variables, stored.terms, stored.intercept)
    names = set(terms.column_names)
    expect(names - {PI} <= stored.kinds.keys() <= names, "its columns and their kinds differ")
    expect(any(name in stored.kinds for name in terms.response_names), "it has no response")
    expect(stored.ones not in names, "its column of ones is a predictor too")
    factors = {variable.text for variable in variables if is_categorical(variable, stored.kinds)}
    expect(factors == stored.levels.keys(), "its factors and their levels differ")
    sizes = {call.text: constants_needed(call) for call in terms.learning_calls}
    stated = {name: len(constants) for name, constants in stored.learned.items()}
    expect(sizes == stated, "its transforms and their constants differ")
    expect(all(known[0] >= 1 for known in stored.learned.values()), "a transform saw no rows")
    kinds, levels, learned = stored.kinds.items(), stored.levels.items(), stored.learned.items()
    return assemble(terms, tuple(kinds), tuple(levels), tuple(learned), stored.ones)


def expect(holds: object, fault: str) -> None:
    if not holds:
        raise Inconsistent(fault)
