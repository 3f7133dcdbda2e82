"""The kinds of array that pass between the layers."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.intp]
Mask = NDArray[np.bool_]

_STRIDE = 2**18


def count_byte(content: bytes, byte: bytes) -> int:
    """`bytes.count`, several times faster on a large body and without holding the interpreter."""
    if len(content) < 4096:
        return content.count(byte)
    view = np.frombuffer(content, np.uint8)
    starts = range(0, len(view), _STRIDE)
    return sum(int(np.count_nonzero(view[at : at + _STRIDE] == byte[0])) for at in starts)
