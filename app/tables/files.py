"""A file of any supported format, as a source of tables.

To read a new format, add its first bytes here, and a function that opens it as a `FileSheet`.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..errors import Problem
from ..forks import require_polars
from .table import Conventions

if TYPE_CHECKING:
    from .sheets import FileSheet

_WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # Only .xls is not a zip archive.
# These include the byte that follows the name, so that a column named PAR1 is still text.
_PARQUET_MAGIC = b"PAR1\x15"
_ARROW_MAGICS = (b"ARROW1\0", b"\xff\xff\xff\xff")
# An older Stata file starts with its version and its byte order.
_STATA_MAGICS = (
    b"<stata_dta>",
    *(bytes([version, order, 1, 0]) for version in range(104, 116) for order in (1, 2)),
)
_PROGRAMS: dict[bytes | tuple[bytes, ...], str] = {
    _STATA_MAGICS: "Stata",
    (b"$FL2", b"$FL3"): "SPSS",
    bytes(12) + b"\xc2\xea\x81\x60": "SAS",
    b"HEADER RECORD***": "SAS transport",
}
_REFUSALS = {
    b"\x1f\x8b": "The file is gzipped. Unpack it, or send it with Content-Encoding: gzip.",
    b"%PDF-": "This is a PDF. Save its table as xlsx or CSV.",
}


class File(NamedTuple):
    """A file whose first bytes tell its format, since browsers and clients often mislabel it."""

    content: bytes
    conventions: Conventions

    def open(self, needed: Sequence[str], optional: Sequence[str] = ()) -> "FileSheet":
        content, conventions = self
        if not content.startswith(_ARROW_MAGICS):  # Arrow may hold a table in the client's memory.
            require_polars()
        # Each reader loads a large library, which is left until a file needs it.
        if content.startswith(_WORKBOOK_MAGICS):
            from .workbooks import WorkbookSheet

            return WorkbookSheet(content, conventions, needed, optional)
        if conventions.sheet is not None:
            raise Problem("bad_option", "`sheet` applies only to a workbook.")
        if is_parquet(content):
            from .columnar import open_parquet

            return open_parquet(content, conventions, needed, optional)
        if content.startswith(_ARROW_MAGICS):
            from .columnar import open_arrow

            return open_arrow(content, conventions, needed, optional)
        for magics, program in _PROGRAMS.items():
            if content.startswith(magics):
                from .statistical import StatisticalSheet

                return StatisticalSheet(content, program, conventions, needed, optional)
        for magic, detail in _REFUSALS.items():
            if content.startswith(magic):
                raise Problem("unreadable_file", detail, 400)
        from .delimited import open_delimited

        return open_delimited(content, conventions, needed, optional)


def is_parquet(start: bytes) -> bool:
    return start.startswith(_PARQUET_MAGIC)


def is_delimited(start: bytes) -> bool:
    """Whether a file that starts with these bytes is of no other known format."""
    magics = (_WORKBOOK_MAGICS, _PARQUET_MAGIC, _ARROW_MAGICS, *_PROGRAMS, *_REFUSALS)
    return not any(map(start.startswith, magics))
