"""A file of any supported format, as a source of tables.

To read a new format, add its first bytes here, and a function that opens it as a `FileSheet`.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..errors import Problem
from ..forks import require_polars
from .table import Conventions

if TYPE_CHECKING:
    from .frames import FileSheet

_ZIP_MAGIC = b"PK\x03\x04"
# These include the byte that follows the name, so that a column named PAR1 is still text.
_PARQUET_MAGIC = b"PAR1\x15"
_ARROW_MAGICS = (b"ARROW1\0", b"\xff\xff\xff\xff")
# An older Stata file starts with its version and its byte order.
_STATA_MAGICS = (
    b"<stata_dta>",
    *(bytes([version, order, 1, 0]) for version in range(104, 116) for order in (1, 2)),
)
_SPSS_MAGICS = (b"$FL2", b"$FL3")
_SAS_MAGICS = (bytes(12) + b"\xc2\xea\x81\x60", b"HEADER RECORD***")

_REFUSALS: dict[bytes | tuple[bytes, ...], str] = {
    b"\xd0\xcf\x11\xe0": "This is an .xls or password-protected workbook. Save it as xlsx or CSV.",
    b"\x1f\x8b": "The file is gzipped. Unpack it, or send it with Content-Encoding: gzip.",
    b"%PDF-": "This is a PDF. Save its table as xlsx or CSV.",
    _STATA_MAGICS: "This is a Stata file. Save it as CSV or xlsx, with export delimited.",
    _SPSS_MAGICS: "This is an SPSS file. Save it as CSV or xlsx, with File > Export.",
    _SAS_MAGICS: "This is a SAS file. Save it as CSV or xlsx, with PROC EXPORT.",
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
        if content.startswith(_ZIP_MAGIC):
            from .workbooks import WorkbookSheet

            return WorkbookSheet(content, conventions, needed, optional)
        if conventions.sheet is not None:
            raise Problem("bad_option", "`sheet` applies only to an xlsx workbook.")
        if is_parquet(content):
            from .columnar import open_parquet

            return open_parquet(content, conventions, needed, optional)
        if content.startswith(_ARROW_MAGICS):
            from .columnar import open_arrow

            return open_arrow(content, conventions, needed, optional)
        for magic, detail in _REFUSALS.items():
            if content.startswith(magic):
                raise Problem("unreadable_file", detail, 400)
        from .delimited import open_delimited

        return open_delimited(content, conventions, needed, optional)


def is_parquet(start: bytes) -> bool:
    return start.startswith(_PARQUET_MAGIC)


def is_delimited(start: bytes) -> bool:
    """Whether a file that starts with these bytes is of no other known format."""
    return not any(map(start.startswith, (_ZIP_MAGIC, _PARQUET_MAGIC, _ARROW_MAGICS, *_REFUSALS)))
