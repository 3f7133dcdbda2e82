"""What a compressed file will expand to, learned before it is expanded.

The reader libraries do not tell this, and a failed allocation inside one ends the process.
"""

import struct

DEEPEST_TYPE = 64
"""Polars follows nested types by recursion, and an overflow of its stack ends the process."""

MALFORMED = (
    ValueError,
    LookupError,
    AttributeError,
    TypeError,
    RecursionError,
    OverflowError,
    struct.error,
)
