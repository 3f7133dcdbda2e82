"""POST /formula"""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from ...design.variables import read_formula
from ...errors import Notice, Problem
from ...formula.editing import Edits, edited, predictor_names, respelt
from ...formula.syntax import Misplaced, column
from ...formula.terms import Formula
from ...limits import require_worker
from ...tables.labels import folded
from ..endpoint import Endpoint
from ..examples import PENGUINS
from ..fields.base import Answer, Request, Warnings

Names = Annotated[list[str], Field(fail_fast=True)]

_MANY_NAMES = 2_000


class FormulaRequest(Request):
    """A formula, and any changes to make in it. Columns are named without backticks."""

    formula: str | None = None
    """The formula to start from. Without one, it is `response ~ 1`."""
    columns: Names | None = None
    """The table's column names, which the dot stands for. Names in the formula take their case."""
    response: str | None = None
    """The column to predict. Its terms are removed."""
    add: Names | None = None
    """Columns to add as predictors, unless a term already uses them."""
    drop: Names | None = None
    """Columns whose terms to remove, interactions included."""
    wrap: dict[str, Literal["factor", "I"]] | None = None
    """Columns to read as categories (`factor`) or as numbers (`I`) where they stand alone."""
    absorbed: Names | None = None
    """Columns whose effects to absorb. With `random`, it replaces the formula's grouping."""
    random: Names | None = None
    """Columns to give random intercepts. With `absorbed`, it replaces the formula's grouping."""


class FormulaAnswer(Answer):
    """The formula after the changes, and the part that each column plays in it."""

    formula: str
    """In standard spacing."""
    response: list[str]
    """The columns that the response is made from."""
    predictors: list[str]
    """The columns that the terms use."""
    absorbed: list[str]
    """The columns whose effects are absorbed."""
    random: list[str]
    """The columns that group a random term."""
    warnings: Warnings


class _Outline(NamedTuple):
    formula: Formula
    predictors: tuple[str, ...]
    notices: list[Notice]


def compute(request: FormulaRequest, _: bytes | None) -> _Outline:
    """Says which columns a formula uses, and adds or removes some, without any rows.

    A client can keep a list of columns and a typed formula in step, and never parse one itself.
    """
    columns = request.columns or []
    lists = (columns, request.add, request.drop, request.absorbed, request.random)
    if sum(len(names or ()) for names in lists) > _MANY_NAMES:
        require_worker()
    formula = _starting_formula(request, columns)
    changes = request.model_dump(exclude={"formula", "columns"}, exclude_none=True)
    try:
        formula = edited(formula, columns, Edits(**changes)) if changes else formula
    except Misplaced as fault:
        raise fault.within(formula.text, "formula") from None
    return _Outline(formula, predictor_names(formula, columns), [])


def _starting_formula(request: FormulaRequest, columns: list[str]) -> Formula:
    text = (request.formula or "").rstrip()
    if not text and request.response is None:
        raise Problem("bad_form", "Send a `formula`, or a `response` to start one.")
    text = text or f"{column(request.response or '').text} ~"
    formula = read_formula(f"{text} 1" if text.endswith("~") else text)
    spellings = {folded(name): name for name in columns}
    loose = set(formula.column_names).difference(columns)
    renamed = {name: spellings.get(folded(name), name) for name in loose}
    return read_formula(respelt(formula.text, renamed))


def answer(_: FormulaRequest, result: _Outline) -> FormulaAnswer:
    formula = result.formula
    return FormulaAnswer(
        formula=formula.text,
        response=list(formula.response_names),
        predictors=list(result.predictors),
        absorbed=list(dict.fromkeys(name for group in formula.absorbed for name in group)),
        random=list(dict.fromkeys(name for term in formula.random for name in term.group)),
        warnings=result.notices,
    )


ENDPOINT = Endpoint(
    "/formula",
    "Read or edit a formula",
    FormulaRequest,
    compute,
    answer,
    examples={
        "Adding a predictor": {
            "formula": "log(mass) ~ flipper",
            "columns": list(PENGUINS),
            "add": ["sex"],
        }
    },
)
