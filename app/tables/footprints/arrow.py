"""Cells and bytes from the messages of an Arrow stream or file, whose heads are FlatBuffers."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from ...budget import checkpoint
from . import DEEPEST_TYPE

_FILE_MAGIC = b"ARROW1"
_CONTINUATION = b"\xff\xff\xff\xff"

# Field numbers and kinds of message, from Message.fbs and Schema.fbs.
_HEADER_TYPE, _HEADER, _BODY_LENGTH = 1, 2, 3
_SCHEMA, _DICTIONARY_BATCH, _RECORD_BATCH = 1, 2, 3
_FIELDS = 1
_NAME, _CHILDREN = 0, 5
_DICTIONARY_DATA = 1
_NODES, _BUFFERS, _COMPRESSION = 1, 2, 3


class Footprint(NamedTuple):
    stream: bytes
    """The messages that were measured, so that nothing else is read."""
    cells: int
    expanded_bytes: int


def measure(content: bytes) -> Footprint:
    start, end = 0, len(content)
    if content.startswith(_FILE_MAGIC):
        if not content.endswith(_FILE_MAGIC):
            raise ValueError("cut short")
        start, end = content.index(_CONTINUATION), end - 10 - _number("<I", content, end - 10)
    cells = expanded = 0
    at = start
    while at < end:
        checkpoint()
        at += 8 if content[at : at + 4] == _CONTINUATION else 4
        if not (length := _number("<I", content, at - 4)):
            break
        message, body = _Table(content, at), at + length
        at = body + message.number(_BODY_LENGTH, "<Q")
        if at > end:
            raise ValueError("cut short")
        if message.number(_HEADER_TYPE, "<B") == _SCHEMA:
            _check_schema(message.table(_HEADER), length)
        if (batch := _batch(message)) is None:
            continue
        cells += sum(values for values, _ in batch.pairs(_NODES))
        for offset, size in batch.pairs(_BUFFERS):
            # A compressed buffer starts with its full length, or -1 if it was left as it was.
            compressed = size and batch.place(_COMPRESSION)
            expanded += max(size, _number("<q", content, body + offset) if compressed else 0)
    return Footprint(content[start:end], cells, expanded)


def _check_schema(schema: "_Table", length: int) -> None:
    """Fields are pointed at, so a few bytes could stand for any number of them."""
    pending, room = [(schema.tables(_FIELDS), 0)], length
    while pending:
        fields, depth = pending.pop()
        for field in fields:
            checkpoint()
            room -= 8 + len(field.items(_NAME, 1))
            if room < 0 or depth > DEEPEST_TYPE:
                raise ValueError("too many fields, or too deep")
            pending.append((field.tables(_CHILDREN), depth + 1))


def _batch(message: "_Table") -> "_Table | None":
    kind = message.number(_HEADER_TYPE, "<B")
    if kind == _DICTIONARY_BATCH:
        return message.table(_HEADER).table(_DICTIONARY_DATA)
    return message.table(_HEADER) if kind == _RECORD_BATCH else None


class _Table:
    def __init__(self, content: bytes, pointer: int) -> None:
        self._content, self._at = content, pointer + _number("<I", content, pointer)

    def place(self, field: int) -> int:
        """Where a field lies, or 0 if it is absent."""
        index = self._at - _number("<i", self._content, self._at)
        if 4 + 2 * field >= _number("<H", self._content, index):
            return 0
        offset = _number("<H", self._content, index + 4 + 2 * field)
        return offset and self._at + offset

    def number(self, field: int, form: str) -> int:
        return (at := self.place(field)) and _number(form, self._content, at)

    def table(self, field: int) -> "_Table":
        return _Table(self._content, self.place(field))

    def items(self, field: int, size: int) -> range:
        """Where the items of a vector lie."""
        if not (pointer := self.place(field)):
            return range(0)
        start = pointer + _number("<I", self._content, pointer) + 4
        return range(start, start + size * _number("<I", self._content, start - 4), size)

    def tables(self, field: int) -> Iterator["_Table"]:
        return (_Table(self._content, at) for at in self.items(field, 4))

    def pairs(self, field: int) -> Iterator[tuple[int, ...]]:
        return (struct.unpack_from("<QQ", self._content, at) for at in self.items(field, 16))


def _number(form: str, content: bytes, at: int) -> int:
    return int(struct.unpack_from(form, content, at)[0])
