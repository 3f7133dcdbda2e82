"""Holds a workbook to the limits while it is inflated a piece at a time."""

import io
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from zipfile import ZipFile, ZipInfo

from app.budget import checkpoint, claim
from app.errors import enforce_limit
from app.settings import settings

MAGIC = b"PK\x03\x04"

_PIECE_BYTES = 2**20
_CELL_BYTES = 100

_column_letters = re.compile(rb"""r\s*=\s*["']([A-Za-z]{1,7})[0-9]""").findall
_row_numbers = re.compile(rb"""r\s*=\s*["'][A-Za-z]*([0-9]{1,10})""").findall
_shared_indexes = re.compile(rb"""t=["']s["'][^>]*>\s*<(?:\w+:)?v>([0-9]{1,10})<""").findall
_string_ends = re.compile(rb"</(?:\w+:)?si>")


def check_workbook(content: bytes) -> None:
    """The reader lays a sheet out as a full grid, and copies a shared string into each cell."""
    inflated = cells = 0
    string_bytes = [0]
    string_uses: Counter[bytes] = Counter()
    with ZipFile(io.BytesIO(content)) as archive:
        _check_bytes(sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            rows = columns = 0
            for piece in _pieces(archive, member):
                _check_bytes(inflated := inflated + len(piece))
                if member.filename.lower().endswith("sharedstrings.xml"):
                    rest, *others = map(len, _string_ends.split(piece))
                    string_bytes[-1] += rest
                    string_bytes += others
                elif letters := set(_column_letters(piece)):
                    columns = max(columns, *map(_column_number, letters))
                    rows = max(rows, *map(int, set(_row_numbers(piece))))
                    string_uses.update(_shared_indexes(piece))
            cells = max(cells, rows * columns)
    enforce_limit("max_cells", cells, "Cells in the sheet, up to its last row and column")
    sizes = dict(enumerate(string_bytes))
    inflated += sum(sizes.get(int(index), 0) * uses for index, uses in string_uses.items())
    _check_bytes(inflated)
    claim(memory=inflated + _CELL_BYTES * cells)


def _pieces(archive: ZipFile, member: ZipInfo) -> Iterator[bytes]:
    """Pieces that end where a cell does, so that no pattern is split."""
    member.file_size = settings().max_body_bytes + 1  # the stated size may be false
    rest = b""
    with archive.open(member) as stream:
        while True:
            checkpoint()
            try:
                piece = stream.read(_PIECE_BYTES)
            except zlib.error as error:
                raise ValueError("damaged") from error
            if not piece:
                break
            piece = rest + piece
            cut = piece.rfind(b"c>") + 2 if b"c>" in piece[-_PIECE_BYTES:] else len(piece)
            rest = piece[cut:]
            yield piece[:cut]
    yield rest


def _check_bytes(size: int) -> None:
    enforce_limit("max_body_bytes", size, "Bytes in the workbook once it is decompressed", 413)


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(letters.upper()[::-1]))
