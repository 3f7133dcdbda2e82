"""What a compressed file will expand to, learned before it is expanded.

The reader libraries do not tell this, and a failed allocation inside one ends the process.
"""

import struct

MALFORMED = (ValueError, LookupError, TypeError, RecursionError, OverflowError, struct.error)
