"""Answers in their other forms: text, tables and pictures."""

import warnings
from collections.abc import Callable
from types import MethodType
from typing import Any, Generic, TypeVar

import pyarrow as pa

from ..api.catalog import ENDPOINTS
from ..api.media import TEXT
from .calls import prepare
from .services import InProcess, Server

T = TypeVar("T")


class ServiceWarning(UserWarning):
    """A warning of the service's about a table or a picture, which has no place to hold it."""

    def __init__(self, code: str) -> None:
        super().__init__(code)
        self.code = code

    def __str__(self) -> str:
        return f"{self.code} (the plain method's answer explains it, in `warnings`)"


class Picture(bytes):
    """The bytes of a file, which a notebook shows as the picture."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} picture of {len(self):,} bytes>"


class Svg(Picture):
    __str__ = bytes.decode

    def _repr_svg_(self) -> str:
        return self.decode()


class Png(Picture):
    __str__ = Picture.__repr__

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        """At half its size, since it has two pixels to the point."""
        return bytes(self), {"width": int.from_bytes(self[16:20]) // 2}


def read_table(body: bytes) -> Any:
    return pa.ipc.open_stream(body).read_all()


class View(Generic[T]):
    """Has those of a client's methods whose endpoints answer in one media type."""

    def __init__(
        self, methods: type, service: InProcess | Server, media: str, read: Callable[[bytes], T]
    ) -> None:
        self._methods, self._service, self._media, self._read = methods, service, media, read

    def __dir__(self) -> list[str]:
        paths = (path for path, endpoint in ENDPOINTS.items() if self._media in endpoint.views)
        return [path.strip("/").replace("-", "_") for path in paths]

    def __getattr__(self, name: str) -> Callable[..., T]:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in (offered := dir(self)):
            raise AttributeError(f"Only these answer as {self._media}: {', '.join(offered)}.")
        # The client's own method, which now calls the `_post` below.
        return MethodType(getattr(self._methods, name), self)

    def _post(self, path: str, _: type, options: dict[str, Any], /, **named: Any) -> T:
        body, headers = self._service.post(prepare(ENDPOINTS[path], named | options), self._media)
        if self._media != TEXT:  # which prints its warnings
            for code in headers.get("leastwise-warnings", "").replace(",", " ").split():
                warnings.warn(ServiceWarning(code), stacklevel=3)
        return self._read(body)
