"""The endpoints that say how the service reads an input: /describe, /columns and /formula."""

from itertools import chain
from typing import Any, Literal, NamedTuple

from ...analyses.describe import Description, Input, ResponseColumn, WeightColumns, describe
from ...analyses.fit import Coefficient
from ...analyses.options import Level
from ...analyses.posterior import CoefficientPosterior, VariancePosterior
from ...design.variables import read_formula
from ...errors import Notice, Problem
from ...formula.editing import (
    Edits,
    edited,
    factor_names,
    instrumented_names,
    predictor_names,
    respelt,
)
from ...formula.syntax import Misplaced, column
from ...formula.terms import Formula
from ...limits import require_worker
from ...models.absorbed_effects import AbsorbedFactor
from ...models.instruments import Instruments
from ...models.random_effects import VarianceComponent
from ...models.strings import decode_predictor
from ...numerics.summary import Summary
from ...reports.text import description_text
from ...tables.files import File
from ...tables.labels import folded
from ...tables.preview import ColumnSurvey, Preview, preview
from ..endpoint import Endpoint
from ..examples import MODEL, PENGUINS
from ..fields.base import (
    Answer,
    ModelString,
    Names,
    Request,
    Warnings,
)
from ..fields.rows import FileRequest
from ..fields.tables import Entries
from ..media import TEXT

_MOST_NAMES_ON_EVENT_LOOP = 2_000


class DescribeRequest(Request):
    """A model of any kind."""

    model: ModelString
    level: Level = 0.95


class DescribeAnswer(Answer):
    """What the model holds."""

    kind: str
    """`linear`, `posterior`, `absorbed`, `instrumented`, `mixed` or `many`."""
    formula: str
    """Its formula, with a dot spelt out."""
    response: ResponseColumn
    """What it predicts, or the first of several."""
    responses: list[str]
    """The label of each response. Only a model from `/fit-many` can have several."""
    inputs: Entries[Input]
    """The columns that `/predict` takes, in the order of the formula."""
    weights: WeightColumns | None
    """Null unless the fit was weighted."""
    coefficients: Entries[Coefficient] | Entries[CoefficientPosterior] | None = None
    """For a single fit or a posterior: as `/fit` or `/posterior` gave them."""
    summary: Summary | None = None
    """For a single fit: as `/fit` gave it, without the residuals' quantiles."""
    random: Entries[VarianceComponent] | Entries[VariancePosterior] | None = None
    """For a mixed model: as `/fit` or `/posterior` gave them."""
    absorbed: Entries[AbsorbedFactor] | None = None
    """For a model with absorbed effects: as `/fit` gave them."""
    instruments: Instruments | None = None
    """For a model with instruments: as `/fit` gave them."""
    warnings: Warnings


def _describe(request: DescribeRequest, _: bytes | None) -> Description:
    """Says what a model string holds: its formula, the inputs that it takes, and its results.

    A client can keep the string alone, and build a form for `/predict` from this answer.
    """
    return describe(decode_predictor(request.model), request.level)


DESCRIBE = Endpoint(
    path="/describe",
    summary="Describe a model",
    request=DescribeRequest,
    compute=_describe,
    answer=DescribeAnswer,
    answer_fields=lambda _, result: result.fields,
    views={TEXT: lambda request, result: description_text(result, request.level)},
    examples={"A fitted model": {"model": MODEL}},
)


class ColumnsRequest(FileRequest):
    """The options for reading a file."""

    categories: Names | None = None
    """Columns to read as categories, as `factor()`, `cluster` or a grouping would."""


class ColumnsAnswer(Answer):
    """A file as the service reads it."""

    n: int
    """The number of rows."""
    columns: Entries[ColumnSurvey]
    """One entry for each named column, in order."""
    spellings: dict[str, list[list[str]]]
    """By column, each set of labels that are spelt alike, with the commonest first."""
    sheet: str | None
    """The sheet that was read, if the file is a workbook."""
    sheets: list[str] | None
    """All the sheets of a workbook, hidden ones included."""
    warnings: Warnings


def _columns(request: ColumnsRequest, file: bytes | None) -> Preview:
    """Shows how a file is read: its rows, and the name, kind and first values of each column.

    A column that a fit would refuse is listed as `unreadable`, and a warning gives the reason.
    """
    assert file is not None  # The endpoint takes no JSON body.
    return preview(File(file, request.conventions()), request.categories or ())


COLUMNS = Endpoint(
    path="/columns",
    summary="See how a file is read",
    request=ColumnsRequest,
    compute=_columns,
    answer=ColumnsAnswer,
    takes_json=False,
)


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
    wrap: dict[str, Literal["factor", "I"] | None] | None = None
    """Columns to read as categories (`factor`) or as numbers (`I`) where they stand alone. \
Null takes `factor()` off."""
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
    factors: list[str]
    """The columns that have `factor()` around them."""
    absorbed: list[str]
    """The columns whose effects are absorbed."""
    random: list[str]
    """The columns that group a random term."""
    instrumented: list[str] | None = None
    """With instruments: those of the `predictors` that the instrumented terms use."""
    instruments: list[str] | None = None
    """With instruments: the columns that they use."""
    warnings: Warnings


class _EditedFormula(NamedTuple):
    formula: Formula
    predictors: tuple[str, ...]
    notices: list[Notice]


def _formula(request: FormulaRequest, _: bytes | None) -> _EditedFormula:
    """Says which columns a formula uses, and adds or removes some, without any rows.

    A client can keep a list of columns and a typed formula in step, and never parse one itself.
    """
    columns = request.columns or []
    name_lists = (columns, request.add, request.drop, request.absorbed, request.random)
    if sum(len(names or ()) for names in name_lists) > _MOST_NAMES_ON_EVENT_LOOP:
        require_worker()
    formula = _starting_formula(request, columns)
    changes = request.model_dump(exclude={"formula", "columns"}, exclude_none=True)
    if changes:
        try:
            formula = edited(formula, columns, Edits(**changes))
        except Misplaced as fault:
            raise fault.within(formula.text, "formula") from None
    return _EditedFormula(formula, predictor_names(formula, columns), notices=[])


def _starting_formula(request: FormulaRequest, columns: list[str]) -> Formula:
    """The formula before any change, with its names spelt as the table's columns are."""
    text = (request.formula or "").rstrip()
    if not text:
        if request.response is None:
            raise Problem("bad_form", "Send a `formula`, or a `response` to start one.")
        text = f"{column(request.response).text} ~"
    formula = read_formula(f"{text} 1" if text.endswith("~") else text)
    spellings = {folded(name): name for name in columns}
    unmatched = set(formula.column_names).difference(columns)
    renamed = {name: spellings.get(folded(name), name) for name in unmatched}
    return read_formula(respelt(formula.text, renamed))


def _formula_fields(_: FormulaRequest, result: _EditedFormula) -> dict[str, Any]:
    formula = result.formula
    random_groups = [term.group for term in formula.random]
    return {
        "formula": formula.text,
        "response": formula.response_names,
        "factors": factor_names(formula),
        "absorbed": list(dict.fromkeys(chain.from_iterable(formula.absorbed))),
        "random": list(dict.fromkeys(chain.from_iterable(random_groups))),
        **instrumented_names(formula),
    }


FORMULA = Endpoint(
    path="/formula",
    summary="Read or edit a formula",
    request=FormulaRequest,
    compute=_formula,
    answer=FormulaAnswer,
    answer_fields=_formula_fields,
    examples={
        "Adding a predictor": {
            "formula": "log(mass) ~ flipper",
            "columns": list(PENGUINS),
            "add": ["sex"],
        }
    },
)
