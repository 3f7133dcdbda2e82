"""Rows and bytes from a Parquet footer, which is a struct in Thrift's compact protocol."""

import io
from collections import Counter
from typing import Any, BinaryIO, NamedTuple

from app.budget import claim

MAGIC = b"PAR1"

# Field numbers, from parquet.thrift.
_ROW_GROUPS = 4
_GROUP_COLUMNS, _GROUP_ROWS = 1, 3
_COLUMN_METADATA = 3
_PATH, _UNCOMPRESSED_SIZE = 3, 6

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET = range(1, 11)
_STRUCT = 12


class Footprint(NamedTuple):
    group_rows: list[int]
    column_bytes: dict[str, int]


def measure(file: BinaryIO) -> Footprint:
    size = file.seek(-8, io.SEEK_END)
    length, magic = int.from_bytes(file.read(4), "little"), file.read(4)
    if magic != MAGIC or length > size:
        raise ValueError("no footer")
    claim(memory=50 * length, work=1_000 * length)
    file.seek(size - length)
    groups = _Thrift(file.read(length)).read(_STRUCT).get(_ROW_GROUPS, [])
    column_bytes: Counter[str] = Counter()
    for group in groups:
        for column in group[_GROUP_COLUMNS]:
            metadata = column[_COLUMN_METADATA]
            column_bytes[str(metadata[_PATH][0], "utf-8")] += abs(metadata[_UNCOMPRESSED_SIZE])
    return Footprint([abs(group[_GROUP_ROWS]) for group in groups], column_bytes)


class _Thrift:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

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
        self._at += length
        if self._at > len(self._data):
            raise ValueError("cut short")
        return self._data[self._at - length : self._at]

    def _struct(self) -> dict[int, Any]:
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
        self._at += 1
        return self._data[self._at - 1]
