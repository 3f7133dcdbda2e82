"""The types of the arrays that pass between the layers, and two constant matrices."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.intp]
Mask = NDArray[np.bool_]

# For a small model, making these anew would cost more than the algebra that uses them.
_SMALL = 64
_IDENTITY, _UPPER = np.eye(_SMALL, order="F"), np.tri(_SMALL, dtype=bool).T
_IDENTITY.flags.writeable = _UPPER.flags.writeable = False


def identity(size: int) -> Floats:
    """The identity matrix, `(size, size)`. It may be shared, so it must not be written to."""
    return _IDENTITY[:size, :size] if size <= _SMALL else np.eye(size, order="F")


def upper_mask(size: int) -> Mask:
    """A mask, `(size, size)`, that is true on and above the diagonal. It may be shared too."""
    return _UPPER[:size, :size] if size <= _SMALL else np.tri(size, dtype=bool).T


def spaced_indices(count: int, most: int) -> Integers:
    """At most `most` evenly spaced indices into `count` things, from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)
