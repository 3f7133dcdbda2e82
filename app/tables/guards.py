"""What stands between a file and a reader library: the limits, and one refusal for damage."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from ..errors import Problem
from ..limits import enforce_limit

READ_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


def check_cells(rows: int, columns: int) -> None:
    cells = rows * max(columns, 1)
    enforce_limit("max_cells", cells, "Cells to read from the file")


def check_expansion(size: int) -> None:
    enforce_limit("max_body_bytes", size, "Bytes in the file once it is decompressed", 413)


@contextmanager
def unreadable_as(kind: str, *errors: type[Exception]) -> Iterator[None]:
    """The libraries' own messages may quote the data, so they are not passed on."""
    failures: tuple[type[BaseException], ...] = (*READ_ERRORS, OSError, *errors)
    try:
        yield
    except failures:
        detail = f"The file cannot be read as {kind}: it is damaged, cut short or of another type."
        raise Problem("unreadable_file", detail, 400) from None
