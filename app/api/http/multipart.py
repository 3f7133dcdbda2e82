"""The parts of an upload, in memory: nothing from a request may reach the disk."""

from python_multipart import MultipartParser
from python_multipart.multipart import parse_options_header

from ...budget import claim


def named_parts(body: bytes, content_type: str, most: int) -> list[tuple[str, bytes]]:
    """Raises `KeyError` or `ValueError` if the form is malformed or has too many parts."""
    claim(memory=len(body))
    return _Parts(most).parse(body, parse_options_header(content_type)[1][b"boundary"])


class _Parts:
    """Collects what the parser reports. Given the whole body, it reports each header whole."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._parts: list[tuple[str, bytes]] = []
        self._header = b""
        self._headers: dict[bytes, bytes] = {}
        self._pieces: list[memoryview] = []
        self._has_ended = False

    def parse(self, body: bytes, boundary: bytes) -> list[tuple[str, bytes]]:
        MultipartParser(
            boundary,
            {
                "on_header_field": self._on_header,
                "on_header_value": self._on_value,
                "on_part_data": self._on_data,
                "on_part_end": self._on_part_end,
                "on_end": self._on_end,
            },
        ).write(body)
        if not self._has_ended:
            raise ValueError("cut short")
        return self._parts

    def _on_header(self, data: bytes, start: int, end: int) -> None:
        self._header = data[start:end].lower()

    def _on_value(self, data: bytes, start: int, end: int) -> None:
        self._headers[self._header] = data[start:end]

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        self._pieces.append(memoryview(data)[start:end])

    def _on_part_end(self) -> None:
        if len(self._parts) == self._most:
            raise ValueError("too many parts")
        name = parse_options_header(self._headers[b"content-disposition"])[1][b"name"]
        self._parts.append((name.decode(), b"".join(self._pieces)))
        self._headers, self._pieces = {}, []

    def _on_end(self) -> None:
        self._has_ended = True
