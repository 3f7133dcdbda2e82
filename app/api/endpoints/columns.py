"""POST /columns"""

from typing import Annotated

from pydantic import Field

from ...tables.files import File
from ...tables.survey import ColumnSurvey, Survey, survey
from ..endpoint import Endpoint
from ..fields.base import Answer, Warnings
from ..fields.rows import FileRequest


class ColumnsRequest(FileRequest):
    """The options for reading a file."""

    categories: Annotated[list[str], Field(fail_fast=True)] | None = None
    """Columns to read as categories, as `factor()`, `cluster` or a grouping would."""


class ColumnsAnswer(Answer):
    """A file as the service reads it."""

    n: int
    """The number of rows."""
    columns: list[ColumnSurvey]
    """One entry for each named column, in order."""
    spellings: dict[str, list[list[str]]]
    """By column, each set of labels that are spelt alike, with the commonest first."""
    sheet: str | None
    """The sheet that was read, if the file is a workbook."""
    sheets: list[str] | None
    """All the sheets of a workbook, hidden ones included."""
    warnings: Warnings


def compute(request: ColumnsRequest, file: bytes | None) -> Survey:
    """Shows how a file is read: its rows, and the name, kind and first values of each column.

    A column that a fit would refuse is listed as `unreadable`, and a warning gives the reason.
    """
    assert file is not None
    return survey(File(file, request.conventions()), request.categories or ())


def answer(_: ColumnsRequest, result: Survey) -> ColumnsAnswer:
    return ColumnsAnswer(
        n=result.n,
        columns=result.columns,
        spellings=result.spellings,
        sheet=result.sheet,
        sheets=result.sheets,
        warnings=result.notices,
    )


ENDPOINT = Endpoint(
    "/columns", "See how a file is read", ColumnsRequest, compute, answer, takes_json=False
)
