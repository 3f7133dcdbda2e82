"""Pixels as a PNG file. Pillow is slower, as it tries every filter on every row."""

import struct
import zlib

import numpy as np
from numpy.typing import NDArray

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_RGBA = 6
_QUICK = 3


def png_file(pixels: NDArray[np.uint8]) -> bytes:
    """From RGBA rows, the highest first."""
    height, width, _ = pixels.shape
    rows = np.zeros((height, 1 + 4 * width), np.uint8)  # each starts with its filter: none
    rows[:, 1:] = pixels.reshape(height, -1)
    header = struct.pack(">IIBBxxx", width, height, 8, _RGBA)
    chunks = (b"IHDR", header), (b"IDAT", zlib.compress(rows.data, _QUICK)), (b"IEND", b"")
    return _SIGNATURE + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks
    )
