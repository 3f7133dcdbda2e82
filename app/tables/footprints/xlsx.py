"""Holds a workbook to the limits while it is inflated a piece at a time."""

import io
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from zipfile import BadZipFile, ZipFile, ZipInfo

from ...budget import checkpoint, claim
from ...errors import Problem
from ...settings import settings
from ..guards import check_expansion, claim_cells

MALFORMED = (BadZipFile, zlib.error, ValueError, RuntimeError, EOFError)

# The reader would take these too, but they expand in ways that are not measured here.
_OTHER_FORMATS = frozenset(("mimetype", "workbook.bin"))
_PIECE_BYTES = 2**20
_GRID_CELL_BYTES = 32
_READ_CELL_BYTES = 100

# A cell that closes itself is only formatted, and takes no room.
_column_letters = re.compile(rb"""c r=["']([A-Z]++)[^>]*+(?<!/)>""").findall
_row_numbers = re.compile(rb"""c r=["'][A-Z]++([0-9]++)[^>]*+(?<!/)>""").findall
_tags = re.compile(rb"<(?:\w+:)?(row|c)\b([^<>]*+)>").findall
_place = re.compile(rb"""\sr\s*=\s*["']([A-Za-z]*+)([0-9]++)""").search
_has_unusual_cell = re.compile(rb"""c(?<=[<:]c)(?! r=["'][A-Z]{1,3}[0-9]{1,7}["'])[\s>/]""").search
# Where the index does not follow in the usual way, it is found as empty.
_shared_indexes = re.compile(
    rb"""t\s*+=\s*+["']s["'](?:[^<>]*+>\s*+<(?:\w+:)?v>([0-9]{1,10})</[\w:]*+>\s*+</)?"""
).findall
_stated_counts = re.compile(rb"""uniqueCount\s*=\s*["']\+?([0-9]++)""").findall
_string_ends = re.compile(rb"</(?:\w+:)?si\s*>")


def check_workbook(content: bytes) -> None:
    """The reader lays a sheet out as a full grid, and copies a shared string into each cell."""
    inflated = cells = 0
    string_bytes = [0]
    string_uses: Counter[bytes] = Counter()
    with ZipFile(io.BytesIO(content)) as archive:
        check_expansion(sum(member.file_size for member in archive.infolist()))
        if _OTHER_FORMATS.intersection(name.lower().split("/")[-1] for name in archive.namelist()):
            detail = "This is an OpenDocument or binary workbook. Save it as xlsx or CSV."
            raise Problem("unreadable_file", detail, 400)
        for member in archive.infolist():
            grid = _Grid()
            for piece in _pieces(archive, member):
                check_expansion(inflated := inflated + len(piece))
                if member.filename.lower().endswith("sharedstrings.xml"):
                    for count in _stated_counts(piece):  # room for so many is taken at once
                        check_expansion(_GRID_CELL_BYTES * int(count))
                    rest, *others = map(len, _string_ends.split(piece))
                    string_bytes[-1] += rest
                    string_bytes += others
                else:
                    grid.add(piece)
                    string_uses.update(_shared_indexes(piece))
            cells = max(cells, grid.cells)
    claim_cells(cells, 1, cell_bytes=0)
    sizes, longest = (
        {b"%d" % index: size for index, size in enumerate(string_bytes)},
        max(string_bytes),
    )
    inflated += sum(sizes.get(index, longest) * uses for index, uses in string_uses.items())
    check_expansion(max(inflated, _GRID_CELL_BYTES * cells))
    claim(memory=inflated + _READ_CELL_BYTES * cells)


class _Grid:
    """How far the cells of a sheet reach."""

    def __init__(self) -> None:
        self._has_begun = False
        self._row = self._column = self._rows = self._columns = 0

    @property
    def cells(self) -> int:
        return self._rows * self._columns

    def add(self, piece: bytes) -> None:
        self._has_begun = self._has_begun or b"sheetData" in piece
        if not self._has_begun:
            return
        if _has_unusual_cell(piece):
            self._walk(piece)
        elif letters := set(_column_letters(piece)):
            self._columns = max(self._columns, *map(_column_number, letters))
            self._rows = max(self._rows, *map(int, set(_row_numbers(piece))))
            self._row, self._column = self._rows, self._columns

    def _walk(self, piece: bytes) -> None:
        """The slow way. A row or cell that does not say where it is follows the one before it."""
        for name, attributes in _tags(piece):
            letters, number = place.groups() if (place := _place(attributes)) else (b"", b"")
            if name == b"row":
                self._row, self._column = int(number or self._row + 1), 0
                continue
            self._column = _column_number(letters) or self._column + 1
            if not attributes.endswith(b"/"):
                self._rows = max(self._rows, int(number or self._row))
                self._columns = max(self._columns, self._column)


def _pieces(archive: ZipFile, member: ZipInfo) -> Iterator[bytes]:
    """Pieces that end where a cell does, so that no pattern is split."""
    member.file_size = settings().max_body_bytes + 1  # the stated size may be false
    rest = b""
    with archive.open(member) as stream:
        while piece := stream.read(_PIECE_BYTES):
            checkpoint()
            piece = rest + piece
            cut = piece.rfind(b"c>") + 2 if b"c>" in piece[-_PIECE_BYTES:] else len(piece)
            rest = piece[cut:]
            yield piece[:cut]
    yield rest


def _column_number(letters: bytes) -> int:
    if len(letters) > 7:
        raise ValueError("no such column")
    return sum((letter - 64) * 26**power for power, letter in enumerate(letters.upper()[::-1]))
