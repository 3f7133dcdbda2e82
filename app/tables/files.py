"""A file of any supported format, as a source of tables."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..errors import Problem
from ..forks import require_polars
from .table import Conventions

if TYPE_CHECKING:
    from .frames import FileSheet

_ZIP_MAGIC = b"PK\x03\x04"
# With the byte that follows each, so that a column named PAR1 is still text.
_PARQUET_MAGIC = b"PAR1\x15"
_ARROW_MAGICS = (b"ARROW1\0", b"\xff\xff\xff\xff")
_FOREIGN = "This is {}. Save it as CSV or xlsx, with {}."
_NOT_READ = {
    b"\xd0\xcf\x11\xe0": "This is an .xls or password-protected workbook. Save it as xlsx or CSV.",
    b"\x1f\x8b": "The file is gzipped. Unpack it, or send it with Content-Encoding: gzip.",
    b"<stata_dta>": _FOREIGN.format("a Stata file", "export delimited"),
    **{
        bytes([version, order, 1, 0]): _FOREIGN.format("a Stata file", "export delimited")
        for version in range(104, 116)
        for order in (1, 2)
    },
    **dict.fromkeys((b"$FL2", b"$FL3"), _FOREIGN.format("an SPSS file", "File > Export")),
    **dict.fromkeys(
        (bytes(12) + b"\xc2\xea\x81\x60", b"HEADER RECORD***"),
        _FOREIGN.format("a SAS file", "PROC EXPORT"),
    ),
    b"%PDF-": "This is a PDF. Save its table as xlsx or CSV.",
}


class File(NamedTuple):
    """Its first bytes tell its format, since browsers and clients often mislabel it."""

    content: bytes
    conventions: Conventions

    def open(self, needed: Sequence[str], optional: Sequence[str] = ()) -> "FileSheet":
        content, conventions = self
        if not content.startswith(_ARROW_MAGICS):  # which may hold a table in memory
            require_polars()
        # Each reader loads a large library, which is left until a file needs it.
        from .delimited.sheet import open_delimited

        if content.startswith(_ZIP_MAGIC):
            from .workbooks import WorkbookSheet

            return WorkbookSheet(content, conventions, needed, optional)
        if conventions.sheet is not None:
            raise Problem("bad_option", "`sheet` applies only to an xlsx workbook.")
        if is_delimited(content):
            return open_delimited(content, conventions, needed, optional)
        from . import columnar

        if is_parquet(content):
            return columnar.open_parquet(content, conventions, needed, optional)
        if content.startswith(_ARROW_MAGICS):
            return columnar.open_arrow(content, conventions, needed, optional)
        detail = next(advice for magic, advice in _NOT_READ.items() if content.startswith(magic))
        raise Problem("unreadable_file", detail, 400)


def is_parquet(start: bytes) -> bool:
    return start.startswith(_PARQUET_MAGIC)


def is_delimited(start: bytes) -> bool:
    return not start.startswith((_ZIP_MAGIC, _PARQUET_MAGIC, *_ARROW_MAGICS, *_NOT_READ))
