"""POST /columns"""

from ...tables.files import File
from ...tables.survey import ColumnSurvey, Survey, survey
from ..endpoint import Endpoint
from ..fields.base import Answer, Warnings
from ..fields.rows import FileRequest


class ColumnsRequest(FileRequest):
    """The options for reading a file."""


class ColumnsAnswer(Answer):
    """A file as the service reads it."""

    n: int
    """The number of rows."""
    columns: list[ColumnSurvey]
    """One entry for each named column, in order."""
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
    return survey(File(file, request.conventions()))


def answer(_: ColumnsRequest, result: Survey) -> ColumnsAnswer:
    return ColumnsAnswer(
        n=result.n,
        columns=result.columns,
        sheet=result.sheet,
        sheets=result.sheets,
        warnings=result.notices,
    )


ENDPOINT = Endpoint(
    "/columns", "See how a file is read", ColumnsRequest, compute, answer, takes_json=False
)
