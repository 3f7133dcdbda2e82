"""How a request carries rows: as a matrix, a table or a file."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from ...analyses.scenario import Study
from ...design.design import Design, Levels
from ...design.generators import Generator, distinct_labels
from ...design.matrix import MatrixDesign, matrix_design, matrix_names
from ...design.reading import Specification
from ...design.roles import RoleOptions, listed_column
from ...design.variables import read_formula
from ...errors import Problem
from ...formula.terms import Formula
from ...models.model import Model
from ...models.strings import decode
from ...numerics.covariance import CovarianceType
from ...tables.files import File
from ...tables.json_table import MatrixTable, Records, Values, json_source
from ...tables.labels import spell
from ...tables.table import Conventions, DateOrder, Decimal, Numbers, Source
from .arrays import Data, GeneratedData, LabelsOrName, Matrix, NumbersOrName
from .base import ModelString, NumberPerTerm, Request, Seed, Whole

TableData = Annotated[
    Data | None,
    Field(
        description="The table: an object of columns, or a list of records."
        " `null` is a missing value."
    ),
]
PredictorRows = Annotated[
    Matrix | None,
    Field(
        description="Predictors as rows, or one as a flat list."
        " A first column of ones is the intercept."
    ),
]
Weights = Annotated[
    NumbersOrName | None,
    Field(
        description="Precision weights: a column's name, an expression such as `1/conc^2`, or a"
        " list. A row's variance is sigma² / weight. A model remembers the name or expression."
    ),
]
Frequencies = Annotated[
    NumbersOrName | None,
    Field(
        description="Whole counts, as a column's name or a list. The same as repeating the rows."
    ),
]
Cluster = Annotated[
    LabelsOrName | None,
    Field(
        description="Each row's cluster, within which errors may be correlated: a column's name"
        " or a list. `firm + year` clusters in two ways, and `firm:year` by their combination."
    ),
]
ChosenCovariance = Annotated[
    CovarianceType | None,
    Field(
        description="The estimator of the standard errors: classical, unless `cluster` is given."
        " `cluster` is CR2, and `CR1` is Stata's estimator."
    ),
]
Lags = Annotated[
    Annotated[int, Field(ge=0, le=2**53), Whole] | None,
    Field(description="For HAC: how many rows apart errors may be correlated."),
]
Missing = Annotated[
    Literal["drop", "error"], Field(description="What to do about a row with a missing value.")
]
LevelList = Annotated[
    list[str | bool | int | float],
    Field(min_length=1, max_length=100_000, fail_fast=True),
    AfterValidator(distinct_labels),
]
ListedLevels = Annotated[
    dict[str, LevelList] | None,
    Field(
        description="Fixes the levels of categorical columns, and their order."
        " The first is the reference."
    ),
]


class FileRequest(Request):
    """The options that settle a doubt about the cells."""

    json_only: ClassVar[tuple[str, ...]] = ("data", "X", "y", "names", "intercept")

    decimal: Decimal | None = None
    """For a file: its decimal mark, where its numbers leave a doubt."""
    date_order: DateOrder | None = None
    """For a file: whether the day or the month comes first, where its dates leave a doubt."""
    sheet: str | None = None
    """For a workbook: the name of the sheet to read, if not the first visible one."""
    encoding: Annotated[str, Field(max_length=50)] | None = None
    """For a text file: its encoding, such as `windows-1251`. A `charset` does the same."""
    missing_values: Annotated[list[str | int | float], Field(max_length=1000)] | None = None
    """Texts or numbers that stand for a missing value, such as -999, in a file or in JSON."""
    spellings: dict[str, Annotated[list[str], Field(max_length=100_000)]] | None = None
    """For a text file or workbook: by column, which to keep of labels that are spelt alike.
    `{"sex": ["Male"]}` joins `male` to `Male`. Listing both keeps them apart."""

    def conventions(self) -> Conventions:
        marks = tuple(map(spell, self.missing_values or ()))
        spellings = self.spellings or {}
        return Conventions(
            self.decimal, self.date_order, self.sheet, self.encoding, marks, spellings
        )

    def table_source(
        self,
        file: bytes | None,
        data: Mapping[str, Values] | Records | None,
        lists: Mapping[str, Values],
    ) -> Source:
        """`lists` are the columns that came beside the table, such as weights."""
        if file is not None:
            if data is not None or lists:
                raise Problem(
                    "bad_form", "With a file, name its columns instead of sending values."
                )
            return File(file, self.conventions())
        self.refuse_fields(_FILE_OPTIONS, "applies only to a file")
        if data is None:
            raise Problem("bad_form", "There are no rows. Send `data`, `X` or a file.")
        return json_source(data, lists, self.conventions())

    def matrix_source(
        self,
        file: bytes | None,
        matrix: Numbers,
        design: Design | MatrixDesign,
        lists: Mapping[str, Values],
        y: Values | None,
    ) -> Source:
        if file is not None:
            raise Problem("bad_form", "Send the rows once: as `X` or as a file.")
        self.refuse_fields(("data", *_FILE_OPTIONS), "does not go with `X`")
        names = matrix_names(matrix.values, design) if isinstance(design, Design) else design.names
        response = {} if y is None else {design.terms.drawn_name: y}
        return MatrixTable(matrix, names, {**response, **lists}, self.conventions())


_FILE_OPTIONS = tuple(name for name in FileRequest.model_fields if name != "missing_values")


class DesignRequest(FileRequest):
    """Rows, and the design to make of them."""

    formula: str | None = None
    """The model in R's notation, such as `mass ~ flipper + species`."""
    data: TableData = None
    X: PredictorRows = None
    names: Annotated[list[str], Field(fail_fast=True)] | None = None
    """The names of the columns of `X`: `x1`, `x2` and so on unless given."""
    intercept: bool = True
    """Whether to add an intercept to `X`."""
    levels: ListedLevels = None
    weights: Weights = None

    def specification(
        self, like: Model | None, roles: RoleOptions, drop_missing: bool = True
    ) -> Specification:
        formula: Formula | MatrixDesign
        if like is not None:
            self.refuse_fields(("formula", "levels", "names", "intercept"), "is fixed by the model")
            return like.specification(roles, drop_missing)
        if self.X is not None:
            self.refuse_fields(("formula", "levels"), "goes with `data` or a file, not with `X`")
            formula = matrix_design(self.X.values, self.names, self.intercept)
        elif self.formula is not None:
            self.refuse_fields(
                ("names", "intercept"), "goes with `X`. With a formula, write it there"
            )
            formula = read_formula(self.formula)
        else:
            detail = "Send a `formula` with `data` or a file, or send the matrix `X`."
            raise Problem("bad_form", detail)
        return Specification(formula, roles, given_levels(self.levels), drop_missing)

    def source(
        self,
        file: bytes | None,
        specification: Specification,
        lists: Mapping[str, Values],
        y: Values | None = None,
    ) -> Source:
        if self.X is None or isinstance(specification.formula, Formula):
            return self.table_source(file, self.data, lists)
        return self.matrix_source(file, self.X, specification.formula, lists, y)


class StudyRequest(DesignRequest):
    """Rows, and the truth about them."""

    data: GeneratedData | None = None  # type: ignore[assignment]
    """The predictors: an object of columns, each a list or a generator, or a list of records."""
    n: Annotated[int, Field(ge=1, le=2**53), Whole] | None = None
    """The number of rows for generators to draw. /power finds it, unless given."""
    coefficients: NumberPerTerm | None = None
    """The true coefficients: a list in design order, intercept first, or an object by term name."""
    sigma: Annotated[float, Field(ge=0)] | None = None
    """The standard deviation of the errors. With a fitted `model`, it replaces the model's."""
    model: ModelString | None = None
    """A fitted model or a posterior, in place of `formula`, `coefficients` and `sigma`."""
    error_mean: float = 0
    """The mean of the errors."""
    seed: Seed = None

    def study(self, file: bytes | None) -> Study:
        model = None if self.model is None else decode(self.model)
        truth = model or self.coefficients
        if truth is None or (model is None and self.sigma is None):
            raise Problem("bad_form", "Send `coefficients` and `sigma`, or a `model`.")
        if model is not None:
            self.refuse_fields(("coefficients",), "is fixed by the model")
        roles, lists = split_roles(weights=self.weights)
        specification = self.specification(model, roles)
        rows: Source | Mapping[str, Values | Generator]
        columns = self.data if isinstance(self.data, dict) else {}
        has_generator = any(isinstance(column, Generator) for column in columns.values())
        if file is None and self.X is None and (has_generator or not self.data):
            self.refuse_fields(_FILE_OPTIONS, "applies only to a file")
            rows = {**columns, **lists}
        else:
            rows = self.source(file, specification, lists)
        return Study(rows, self.n, specification, truth, self.sigma, self.error_mean, self.seed)


def given_levels(levels: ListedLevels) -> dict[str, Levels]:
    return {name: tuple(map(str, labels)) for name, labels in (levels or {}).items()}


def split_roles(**roles: Values | str | None) -> tuple[RoleOptions, dict[str, Values]]:
    """A role that came as a list becomes a column of its own."""
    names: dict[str, str] = {}
    lists: dict[str, Values] = {}
    for role, value in roles.items():
        if isinstance(value, str):
            names[role] = value
        elif value is not None:
            names[role] = listed_column(role)
            lists[names[role]] = value
    return RoleOptions(**names).checked(), lists
