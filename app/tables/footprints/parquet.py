"""Rows and bytes from Parquet's footer and page heads, which are in Thrift's compact protocol."""

import io
from base64 import b64decode
from collections.abc import Collection, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

from ...budget import checkpoint, claim
from . import DEEPEST_TYPE, arrow

# Field numbers and values, from parquet.thrift.
_SCHEMA, _FILE_ROWS, _ROW_GROUPS, _NOTES = 2, 3, 4, 5
_CHILD_COUNT = 5
_KEY, _VALUE = 1, 2
_GROUP_COLUMNS, _GROUP_ROWS = 1, 3
_COLUMN_METADATA = 3
_PATH, _STORED_SIZE, _DATA_OFFSET, _DICTIONARY_OFFSET = 3, 7, 9, 11
_PAGE_SIZE, _PAGE_STORED_SIZE = 2, 3
_DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_V2 = 5, 7, 8
_PAGE_VALUES = 1
_ENCODING = {_DATA_PAGE: 2, _DATA_PAGE_V2: 4}
_DELTA_BYTE_ARRAY = 7

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET = range(1, 11)
_STRUCT = 12
_VALUE_BYTES = 16

Struct = dict[int, Any]


class RowGroup(NamedTuple):
    rows: int
    chunks: list[Struct]


def row_groups(file: BinaryIO) -> list[RowGroup]:
    size = file.seek(-8, io.SEEK_END)
    length, magic = int.from_bytes(file.read(4), "little"), file.read(4)
    if magic != b"PAR1" or length > size:
        raise ValueError("no footer")
    claim(memory=50 * length, work=1_000 * length)
    file.seek(size - length)
    footer = _Thrift(file.read(length)).read(_STRUCT)
    _check_schema(footer)
    groups = [
        RowGroup(group[_GROUP_ROWS], [chunk[_COLUMN_METADATA] for chunk in group[_GROUP_COLUMNS]])
        for group in footer.get(_ROW_GROUPS, [])
    ]
    if sum(abs(group.rows) for group in groups) != footer[_FILE_ROWS]:
        raise ValueError("the counts of rows differ")
    return groups


def expanded_bytes(content: bytes, groups: Sequence[RowGroup], names: Collection[str]) -> int:
    """The pages are asked, since it is their sizes that the reader trusts and not the footer's."""
    return sum(
        _page_bytes(page, group.rows)
        for group in groups
        for chunk in group.chunks
        if len(chunk[_PATH]) == 1 and str(chunk[_PATH][0], "utf-8") in names
        for page in _pages(content, chunk)
    )


def _check_schema(footer: Struct) -> None:
    awaited: list[int] = []  # the children yet to come, at each depth
    for element in footer[_SCHEMA]:
        while awaited and not awaited[-1]:
            awaited.pop()
        if awaited:
            awaited[-1] -= 1
        awaited.append(element.get(_CHILD_COUNT, 0))
        if len(awaited) > DEEPEST_TYPE or not 0 <= awaited[-1] < len(footer[_SCHEMA]):
            raise ValueError("too many fields, or too deep")
    for note in footer.get(_NOTES, []):
        if note[_KEY] == b"ARROW:schema":
            arrow.measure(b64decode(note[_VALUE]))


def _pages(content: bytes, chunk: Struct) -> Iterator[Struct]:
    start = chunk.get(_DICTIONARY_OFFSET) or chunk[_DATA_OFFSET]
    end = start + chunk[_STORED_SIZE]
    if not 0 <= start <= end <= len(content):
        raise ValueError("outside the file")
    reader = _Thrift(content, start)
    while reader.at < end:
        checkpoint()
        page = reader.read(_STRUCT)
        reader.at += abs(page[_PAGE_STORED_SIZE])
        yield page


def _page_bytes(page: Struct, group_rows: int) -> int:
    size: int = abs(page[_PAGE_SIZE])
    if _DICTIONARY_PAGE in page:
        return max(size, _VALUE_BYTES * abs(int(page[_DICTIONARY_PAGE][_PAGE_VALUES])))
    kind = _DATA_PAGE if _DATA_PAGE in page else _DATA_PAGE_V2
    count: int = page[kind][_PAGE_VALUES]
    if not 0 <= count <= group_rows:
        raise ValueError("more values than rows")
    # Here each text may repeat all of the one before it, so only a bound is known.
    return size * count if page[kind][_ENCODING[kind]] == _DELTA_BYTE_ARRAY else size


class _Thrift:
    def __init__(self, data: bytes, at: int = 0) -> None:
        self._data, self.at = data, at

    def read(self, kind: int) -> Any:
        if kind in (_I16, _I32, _I64):
            zigzag = self._varint()
            return (zigzag >> 1) ^ -(zigzag & 1)
        if kind == _STRUCT:
            return self._struct()
        if kind in (_LIST, _SET):
            head = self._byte()
            count = self._varint() if head >> 4 == 15 else head >> 4
            return [self.read(head & 15) for _ in range(count)]
        if kind in (_TRUE, _FALSE, _BYTE):
            return self._byte()
        if kind not in (_DOUBLE, _BINARY):
            raise ValueError("unknown type")
        length = 8 if kind == _DOUBLE else self._varint()
        self.at += length
        if self.at > len(self._data):
            raise ValueError("cut short")
        return self._data[self.at - length : self.at]

    def _struct(self) -> Struct:
        fields, number = {}, 0
        while head := self._byte():
            number = number + (head >> 4) if head >> 4 else self.read(_I16)
            kind = head & 15
            fields[number] = kind == _TRUE if kind in (_TRUE, _FALSE) else self.read(kind)
        return fields

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._byte()
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise ValueError("endless number")

    def _byte(self) -> int:
        self.at += 1
        return self._data[self.at - 1]
