"""How a request carries rows (as a matrix, a table or a file), or a model of them.

The weights, frequencies and clusters may each be a column's name, or a list that comes beside the
rows. Such lists are `role_columns`, and join the table under names that no column can have.
"""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from ...analyses.options import Count
from ...analyses.subject import Subject
from ...design.design import Design, Levels, ReferenceOnly, reference_first
from ...design.generators import distinct_labels
from ...design.reading import (
    MatrixDesign,
    ModelData,
    Specification,
    matrix_design,
    matrix_names,
    prepare,
)
from ...design.roles import RoleOptions, listed_column
from ...design.variables import read_formula
from ...errors import Problem
from ...formula.terms import Formula
from ...models.estimators import Estimator, choose_estimator
from ...models.model import Model
from ...models.strings import decode, decode_predictor
from ...numerics.covariance import CovarianceType
from ...numerics.summary import VarianceMethod
from ...tables.files import File
from ...tables.json_table import MatrixTable, Records, Values, json_source
from ...tables.labels import spell
from ...tables.table import Conventions, DateOrder, Decimal, Numbers, Source, SummaryRows
from .arrays import Data, LabelsOrName, Matrix, NumbersOrName, Vector
from .base import ModelString, Names, Request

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
LevelList = Annotated[
    list[str | bool | int | float],
    Field(min_length=1, max_length=100_000, fail_fast=True),
    AfterValidator(distinct_labels),
]
ListedLevels = dict[str, LevelList] | None
ReferenceLevels = dict[str, str | bool | int | float] | None


class FileRequest(Request):
    """The options that settle a doubt about the cells."""

    json_only: ClassVar[tuple[str, ...]] = ("data", "X", "y", "names", "intercept")
    """The fields that carry rows in JSON, and so never come beside a file."""

    decimal: Decimal | None = None
    """For a file: its decimal mark, where its numbers leave a doubt."""
    date_order: DateOrder | None = None
    """For a file: whether the day or the month comes first, where its dates leave a doubt."""
    sheet: str | None = None
    """For a workbook: the name of the sheet to read, if not the first visible one."""
    encoding: Annotated[str, Field(max_length=50)] | None = None
    """For a text file: its encoding, such as `windows-1251`. A `charset` does the same."""
    missing_values: Annotated[list[str | int | float], Field(max_length=1000)] | None = None
    """Texts or numbers that stand for a missing value, such as -999, in a file or in JSON.
    `[]` says that no number does."""
    summary_rows: SummaryRows | None = None
    """For a file: whether rows that look like totals or statistics are data (`keep`) or not
    (`drop`). By default they are left out if their figures prove it, and refused if in doubt."""
    spellings: dict[str, Annotated[list[str], Field(max_length=100_000)]] | None = None
    """For a text file or workbook: by column, which to keep of labels that are spelt alike.
    `{"sex": ["Male"]}` joins `male` to `Male`. Listing both keeps them apart."""

    def conventions(self) -> Conventions:
        """How to read the cells, as this request's options say."""
        if self.model_fields_set.isdisjoint(_CONVENTION_FIELDS):
            return _NO_CONVENTIONS
        listed = self.missing_values
        return Conventions(
            decimal=self.decimal,
            date_order=self.date_order,
            sheet=self.sheet,
            encoding=self.encoding,
            missing_values=None if listed is None else tuple(map(spell, listed)),
            summary_rows=self.summary_rows,
            spellings=self.spellings or {},
        )

    def refuse_file_options(self) -> None:
        self.refuse_fields(_FILE_OPTIONS, "applies only to a file")

    def table_source(
        self,
        file: bytes | None,
        data: Mapping[str, Values] | Records | None,
        role_columns: Mapping[str, Values],
    ) -> Source:
        """The rows that came as a file or as `data`."""
        if file is not None:
            if data is not None or role_columns:
                raise Problem(
                    "bad_form", "With a file, name its columns instead of sending values."
                )
            return File(file, self.conventions())
        self.refuse_file_options()
        if data is None:
            raise Problem("bad_form", "There are no rows. Send `data`, `X` or a file.")
        return json_source(data, role_columns, self.conventions())

    def matrix_source(
        self,
        file: bytes | None,
        matrix: Numbers,
        design: Design | MatrixDesign,
        role_columns: Mapping[str, Values],
        y: Values | None,
    ) -> Source:
        """The rows that came as `X`, and as `y` if they have a response."""
        if file is not None:
            raise Problem("bad_form", "Send the rows once: as `X` or as a file.")
        self.refuse_fields(("data", *_FILE_OPTIONS), "does not go with `X`")
        names = matrix_names(matrix.values, design) if isinstance(design, Design) else design.names
        response = {} if y is None else {design.terms.response_column: y}
        return MatrixTable(matrix, names, {**response, **role_columns}, self.conventions())


_NO_CONVENTIONS = Conventions()
_CONVENTION_FIELDS = tuple(FileRequest.model_fields)
_FILE_OPTIONS = tuple(name for name in _CONVENTION_FIELDS if name != "missing_values")
"""The conventions that rows in JSON have no use for."""


class TableRequest(FileRequest):
    """A table or a file, with the order of its levels and the weights of its rows."""

    data: Data | None = None
    """The table: an object of columns, or a list of records. `null` is a missing value."""
    levels: ListedLevels = None
    """Fixes the levels of categorical columns, and their order. The first is the reference."""
    reference: ReferenceLevels = None
    """By column, the level that comes first. The others keep their order, and a column of numbers
    becomes categorical."""
    weights: Weights = None


class ObservationsRequest(TableRequest):
    """Observed rows: what each stands for, and how their errors are related."""

    missing: Literal["drop", "error"] = "drop"
    """What to do about a row with a missing value."""
    frequencies: NumbersOrName | None = None
    """Whole counts, as a column's name or a list. The same as repeating the rows."""
    within_sd: NumbersOrName | None = None
    """With `frequencies`: each row is the mean of that many observations, and this is their sample
    sd, as a column's name or a list. The fit is that of the observations."""
    covariance: CovarianceType | None = None
    """The estimator of the standard errors. `cluster` is CR2, and `CR1` is Stata's estimator. The
    default is classical, unless `cluster` is given or an absorbed factor has 10 levels or more,
    which then serve as the clusters."""
    cluster: LabelsOrName | None = None
    """Each row's cluster, within which errors may be correlated: a column's name or a list.
    `firm + year` clusters in two ways, and `firm:year` by their combination."""
    lags: Count | None = None
    """For HAC: how many rows apart errors may be correlated."""

    def roles(self) -> tuple[RoleOptions, dict[str, Values]]:
        return split_roles(
            weights=self.weights,
            frequencies=self.frequencies,
            cluster=self.cluster,
            within_sd=self.within_sd,
        )


class DesignRequest(TableRequest):
    """Rows, and the design to make of them."""

    formula: str | None = None
    """The model in R's notation, such as `mass ~ flipper + species`."""
    X: PredictorRows = None
    names: Names | None = None
    """The names of the columns of `X`: `x1`, `x2` and so on unless given."""
    intercept: bool = True
    """Whether to add an intercept to `X`."""

    def specification(
        self, like: Model | None, roles: RoleOptions, *, drop_missing: bool = True
    ) -> Specification:
        """What to read from the rows: the design of `like`, or else the request's own."""
        formula: Formula | MatrixDesign
        if like is not None:
            fixed = ("formula", "levels", "reference", "names", "intercept")
            self.refuse_fields(fixed, "is fixed by the model")
            return like.specification(roles, drop_missing)
        if self.X is not None:
            self.refuse_fields(
                ("formula", "levels", "reference"), "goes with `data` or a file, not with `X`"
            )
            formula = matrix_design(self.X.values, self.names, self.intercept)
        elif self.formula is not None:
            self.refuse_fields(
                ("names", "intercept"), "goes with `X`. With a formula, write it there"
            )
            formula = read_formula(self.formula)
        else:
            detail = "Send a `formula` with `data` or a file, or send the matrix `X`."
            raise Problem("bad_form", detail)
        levels = given_levels(self.levels, self.reference)
        return Specification(formula, roles=roles, levels=levels, drop_missing=drop_missing)

    def source(
        self,
        file: bytes | None,
        specification: Specification,
        role_columns: Mapping[str, Values],
        y: Values | None = None,
    ) -> Source:
        """The rows, in whichever form they came."""
        if self.X is None or isinstance(specification.formula, Formula):
            return self.table_source(file, self.data, role_columns)
        return self.matrix_source(file, self.X, specification.formula, role_columns, y)


class FittingRequest(ObservationsRequest, DesignRequest):
    """All that /fit takes to make a model."""

    y: Vector | None = None
    """The response, with one number for each row of `X`."""
    like: ModelString | None = None
    """A model whose frozen design to reuse in place of `formula`, so that the two can be merged."""
    method: VarianceMethod | None = None
    """For a formula with random terms: how their variances are estimated. `reml` unless given."""

    @property
    def variance_method(self) -> VarianceMethod | None:
        """The same as `method`, except in /posterior, which gives that name its own meaning."""
        return self.method

    def estimation(
        self, file: bytes | None, by: tuple[str, ...] | None = None
    ) -> tuple[Source, Specification, Estimator]:
        """The rows, what to read from them, and how to fit it. `by` is for many fits."""
        if (self.X is None) != (self.y is None):
            detail = "`X` and `y` go together. With a table, the formula names the response."
            raise Problem("bad_form", detail)
        roles, role_columns = self.roles()
        like = None if self.like is None else decode(self.like)
        specification = self.specification(like, roles, drop_missing=self.missing == "drop")
        if by is not None:
            specification = specification._replace(by=by)
        estimator = choose_estimator(
            specification, self.covariance, self.lags, self.variance_method
        )
        return self.source(file, specification, role_columns, self.y), specification, estimator


class QuestionRequest(FittingRequest):
    """What /means, /test or /posterior is asked about: a model, or the rows to fit one to."""

    model: ModelString | None = None
    """The `model` string of an earlier answer. Without it, send what `/fit` takes to make one."""

    def fitted(self, data: ModelData, estimator: Estimator) -> Subject:
        """Fits the request's rows. /posterior overrides this, to fit them under its prior."""
        return Subject.fitted_to(data, estimator)

    def subject(self, file: bytes | None) -> Subject:
        """The model that is asked about: decoded from `model`, or else fitted to the rows."""
        if self.model is None:
            if self.formula is None and self.X is None and self.like is None:
                detail = "Send a `model`, or else a `formula` with `data` or a file."
                raise Problem("bad_form", detail)
            source, specification, estimator = self.estimation(file)
            return self.fitted(prepare(source, specification), estimator)
        if file is not None:
            raise Problem("bad_form", "Send a `model` or a file to fit one to, not both.")
        reason = "is for fitting rows. Send a `model` or the rows, not both"
        self.refuse_fields(_FITTING_FIELDS, reason)
        if self.variance_method is not None:
            self.refuse_fields(("method",), reason)
        return Subject(decode_predictor(self.model))


_FITTING_FIELDS = tuple(name for name in FittingRequest.model_fields if name != "method")
"""The fields that cannot come with a `model`. `method` can, in /posterior."""


def given_levels(levels: ListedLevels, references: ReferenceLevels = None) -> dict[str, Levels]:
    """What `levels` and `reference` state of each column's levels."""
    stated = {name: tuple(map(str, labels)) for name, labels in (levels or {}).items()}
    for name, reference in (references or {}).items():
        if name in stated:
            stated[name] = reference_first(stated[name], spell(reference), name)
        else:
            stated[name] = ReferenceOnly([spell(reference)])
    return stated


def split_roles(**roles: Values | str | None) -> tuple[RoleOptions, dict[str, Values]]:
    """The name of each role's column, and the values of the roles that came as lists."""
    names: dict[str, str] = {}
    role_columns: dict[str, Values] = {}
    for role, value in roles.items():
        if isinstance(value, str):
            names[role] = value
        elif value is not None:
            names[role] = listed_column(role)
            role_columns[names[role]] = value
    return RoleOptions(**names).checked(), role_columns
