"""How a request carries rows: as a matrix, a table or a file."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from ...design.design import Design, Levels
from ...design.frame import Roles
from ...design.matrix import matrix_design, matrix_names
from ...errors import Problem, quoted
from ...formula.terms import read_formula
from ...model.training import Predictors, Specification
from ...tables.conventions import Conventions, DateOrder, Decimal
from ...tables.files import File
from ...tables.json_table import JsonTable, MatrixTable, Values
from ...tables.labels import spell
from ...tables.table import Source
from .arrays import Data, Matrix, NumbersOrName
from .base import Request

RoleFields = Mapping[str, Values | str | None]
"""By role: a column's name, or the values themselves."""


def distinct_labels(levels: list[str | bool | int | float]) -> list[str]:
    labels = list(map(spell, levels))
    if len(set(labels)) < len(labels):
        raise ValueError("a level is listed twice")
    return labels


LevelList = Annotated[
    list[str | bool | int | float],
    Field(min_length=1, max_length=100_000, fail_fast=True),
    AfterValidator(distinct_labels),
]


class FileRequest(Request):
    """The options that settle a doubt about a file."""

    json_only: ClassVar[tuple[str, ...]] = ()

    decimal: Decimal | None = None
    """For a file: its decimal mark, where its numbers leave a doubt."""
    date_order: DateOrder | None = None
    """For a file: whether the day or the month comes first, where its dates leave a doubt."""
    sheet: str | None = None
    """For a workbook: the name of the sheet to read, if not the first."""

    def conventions(self) -> Conventions:
        return Conventions(self.decimal, self.date_order, self.sheet)


class TableRequest(FileRequest):
    json_only: ClassVar[tuple[str, ...]] = ("data",)

    data: Data | None = None
    """The table: an object of columns, or a list of records. `null` is a missing value."""
    weights: NumbersOrName | None = None
    """Precision weights, as a column's name or a list. A row's variance is sigma² / weight."""

    def table_source(self, file: bytes | None, roles: RoleFields) -> tuple[Source, Roles]:
        names, lists = split_roles(roles)
        if file is not None:
            if self.data is not None or lists:
                raise Problem(
                    "bad_form", "With a file, name its columns instead of sending values."
                )
            return File(file, self.conventions()), names
        self.refuse_fields(("decimal", "date_order", "sheet"), "applies only to a file")
        if self.data is None:
            raise Problem("bad_form", "There are no rows. Send `data`, `X` or a file.")
        if isinstance(self.data, list):
            return JsonTable(lists, self.data), names
        return JsonTable(self.data | lists), names

    def refuse_fields(self, names: tuple[str, ...], reason: str) -> None:
        """A field at its default counts as absent, since generated clients send every default."""
        given = self.__pydantic_fields_set__
        for name in names:
            if name in given and getattr(self, name) is not type(self).model_fields[name].default:
                raise Problem("bad_form", f"`{name}` {reason}.", fields=[(f"/{name}", reason)])


class RowsRequest(TableRequest):
    json_only: ClassVar[tuple[str, ...]] = ("data", "X", "y", "names", "intercept")

    X: Matrix | None = None
    """Predictors as rows, or one as a flat list. A first column of ones is the intercept."""

    def matrix_source(
        self,
        file: bytes | None,
        names: tuple[str, ...],
        roles: RoleFields,
        response: Mapping[str, Values],
    ) -> tuple[Source, Roles]:
        assert self.X is not None
        if file is not None:
            raise Problem("bad_form", "Send the rows once: as `X` or as a file.")
        self.refuse_fields(("data", "decimal", "date_order", "sheet"), "does not go with `X`")
        given, lists = split_roles(roles)
        if len(lists) < len(given) - given.count(None):
            role = next(role for role, value in roles.items() if isinstance(value, str))
            raise Problem("bad_form", f"With `X`, `{role}` is a list with a value for each row.")
        return MatrixTable(self.X, names, {**response, **lists}), given

    def replayed_source(
        self, file: bytes | None, design: Design, roles: RoleFields, y: Values | None = None
    ) -> tuple[Source, Roles]:
        """Rows for a design that a model has frozen."""
        if self.X is None:
            return self.table_source(file, roles)
        response = {} if y is None else {design.terms.drawn_name: y}
        return self.matrix_source(file, matrix_names(self.X.values, design), roles, response)


class LevelsRequest(Request):
    levels: dict[str, LevelList] | None = None
    """Fixes the levels of categorical columns, and their order. The first is the reference."""

    def given_levels(self) -> dict[str, Levels]:
        return {name: tuple(map(str, levels)) for name, levels in (self.levels or {}).items()}


class DesignRequest(LevelsRequest, RowsRequest):
    """Rows, and the design to make of them."""

    formula: str | None = None
    """The model in R's notation, such as `mass ~ flipper + species`."""
    names: Annotated[list[str], Field(fail_fast=True)] | None = None
    """The names of the columns of `X`: `x1`, `x2` and so on unless given."""
    intercept: bool = True
    """Whether to add an intercept to `X`."""

    def specification(
        self,
        file: bytes | None,
        frozen: Design | None,
        roles: RoleFields,
        y: Values | None = None,
        drop_missing: bool = True,
    ) -> tuple[Source, Specification]:
        design: Predictors
        if frozen is not None:
            self.refuse_fields(("formula", "levels", "names", "intercept"), "is fixed by the model")
            design, (source, names) = frozen, self.replayed_source(file, frozen, roles, y)
        elif self.X is not None:
            self.refuse_fields(("formula", "levels"), "goes with `data` or a file, not with `X`")
            design = matrix_design(self.X.values, self.names, self.intercept)
            response = {} if y is None else {design.terms.drawn_name: y}
            source, names = self.matrix_source(file, design.names, roles, response)
        elif self.formula is not None:
            self.refuse_fields(
                ("names", "intercept"), "goes with `X`. With a formula, write it there"
            )
            design, (source, names) = read_formula(self.formula), self.table_source(file, roles)
        else:
            raise Problem(
                "bad_form", "Send a `formula` with `data` or a file, or send the matrix `X`."
            )
        return source, Specification(design, names, self.given_levels(), drop_missing)


def role_column(role: str) -> str:
    return f"({role})"


def split_roles(roles: RoleFields) -> tuple[Roles, dict[str, Values]]:
    """A role that came as a list becomes a column of its own."""
    names: dict[str, str] = {}
    lists: dict[str, Values] = {}
    for role, value in roles.items():
        if isinstance(value, str):
            if not value:
                raise Problem("bad_option", f"`{role}` must name a column, but is {quoted(value)}.")
            names[role] = value
        elif value is not None:
            names[role] = role_column(role)
            lists[names[role]] = value
    return Roles(**names), lists
